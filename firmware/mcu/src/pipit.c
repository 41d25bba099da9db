#include "pipit.h"

#include <string.h>

#define ABANDON 0x18 /* takes back the line under way */
#define CRC_START 0xFFFFu
#define SEAL_BYTES 5 /* '*' and four digits */

/* CRC-16/CCITT-FALSE. */
static uint16_t crc_add(uint16_t crc, uint8_t byte) {
    crc ^= (uint16_t)((uint16_t)byte << 8);
    for (uint8_t bit = 0; bit < 8; bit++) {
        crc = (uint16_t)((crc << 1) ^ (crc & 0x8000u ? 0x1021u : 0u));
    }
    return crc;
}

static void write_hex(char *out, uint16_t value, uint8_t digits) {
    for (out[digits] = '\0'; digits > 0; value >>= 4) {
        uint8_t digit = value & 15;
        out[--digits] = (char)(digit < 10 ? '0' + digit : 'A' - 10 + digit);
    }
}

/* Returns the value of four digits, or -1. It stops at a NUL. */
static int32_t read_hex(const char *s) {
    int32_t value = 0;
    for (uint8_t i = 0; i < 4; i++) {
        int letter = s[i] | 0x20;
        if (s[i] >= '0' && s[i] <= '9') value = value * 16 + (s[i] - '0');
        else if (letter >= 'a' && letter <= 'f') value = value * 16 + (letter - 'a' + 10);
        else return -1;
    }
    return value;
}

void pipit_init(pipit *p, char *buffer, size_t size, void (*put)(uint8_t)) {
    memset(p, 0, sizeof *p);
    p->text = "";
    p->buffer = buffer;
    p->size = size;
    p->put = put;
}

/* Writing */

static void put(pipit *p, char c) {
    p->crc = crc_add(p->crc, (uint8_t)c);
    p->put((uint8_t)c);
}

/* Control characters become spaces, so that the line stays one. */
static void put_plain(pipit *p, const char *s) {
    for (; *s; s++) put(p, (uint8_t)*s < ' ' ? ' ' : *s);
}

static void put_hex(pipit *p, uint16_t value) {
    char digits[5];
    write_hex(digits, value, 4);
    put_plain(p, digits);
}

/* The agent may hold half a line from before a reset. */
static void begin_line(pipit *p) {
    p->put(ABANDON);
    p->crc = CRC_START;
}

static void end_line(pipit *p) {
    uint16_t crc = p->crc;
    put(p, '*');
    put_hex(p, crc);
    put(p, '\n');
}

/* Each field ends with a comma, since the id comes last. A text is closed by the next field. */
static void begin_field(pipit *p, const char *name) {
    if (p->quoting) put_plain(p, "\",");
    p->quoting = false;
    put(p, '"');
    pipit_more(p, name);
    put_plain(p, "\":");
}

void pipit_begin(pipit *p) {
    p->quoting = p->waiting = false;
    begin_line(p);
    put(p, '{');
    pipit_number(p, "max_reply", (long)p->size);
}

void pipit_text(pipit *p, const char *name, const char *utf8) {
    begin_field(p, name);
    put(p, '"');
    p->quoting = true;
    pipit_more(p, utf8);
}

void pipit_more(pipit *p, const char *utf8) {
    for (; *utf8; utf8++) {
        bool control = (uint8_t)*utf8 < ' ';
        if (control || *utf8 == '"' || *utf8 == '\\') put(p, '\\');
        put(p, control ? 'u' : *utf8);
        if (control) put_hex(p, (uint8_t)*utf8);
    }
}

void pipit_more_number(pipit *p, long value) {
    unsigned long rest = value < 0 ? 0ul - (unsigned long)value : (unsigned long)value;
    unsigned long unit = 1;
    if (value < 0) put(p, '-');
    while (rest / unit >= 10) unit *= 10;
    for (; unit > 0; unit /= 10) put(p, (char)('0' + rest / unit % 10));
}

void pipit_number(pipit *p, const char *name, long value) {
    begin_field(p, name);
    pipit_more_number(p, value);
    put(p, ',');
}

void pipit_json(pipit *p, const char *name, const char *json) {
    begin_field(p, name);
    put_plain(p, json);
    put(p, ',');
}

/* The id is a count and the job's CRC so far. The count starts over at a reset,
 * and the CRC then keeps a late reply to a different job from matching. */
void pipit_end(pipit *p) {
    write_hex(p->id, ++p->jobs, 2);
    write_hex(p->id + 2, p->crc, 4);
    pipit_text(p, "id", p->id);
    put_plain(p, "\"}");
    end_line(p);
    p->chunks = 0;
    p->waiting = true;
}

void pipit_reading(pipit *p, const char *line) {
    begin_line(p);
    put_plain(p, line);
    end_line(p);
}

/* JSON */

static bool starts(const char *s, const char *start) { return s && strncmp(s, start, strlen(start)) == 0; }

static const char *skip_spaces(const char *s) { return s + strspn(s, " \t\r\n"); }

/* Returns the closing quote of the string at s, or the NUL. */
static const char *string_end(const char *s) {
    for (s++; *s && *s != '"'; s++) {
        if (*s == '\\' && s[1]) s++;
    }
    return s;
}

const char *pipit_find(const char *object, const char *name) {
    size_t depth = 0, length = strlen(name);
    if (!object || *(object = skip_spaces(object)) != '{') return NULL;
    for (const char *s = object; *s; s++) {
        if (*s == '{' || *s == '[') depth++;
        if ((*s == '}' || *s == ']') && --depth == 0) break;
        if (*s != '"') continue;
        const char *key = s + 1;
        if (!*(s = string_end(s))) break;
        const char *next = skip_spaces(s + 1);
        if (depth == 1 && *next == ':' && (size_t)(s - key) == length && starts(key, name)) return skip_spaces(next + 1);
    }
    return NULL;
}

/* Reads the escape after a backslash, and moves *s past it. Returns its character, or -1. */
static int32_t read_escape(const char **s) {
    char c = *(*s)++;
    switch (c) {
    case '"': case '\\': case '/': return c;
    case 'b': return '\b';
    case 'f': return '\f';
    case 'n': return '\n';
    case 'r': return '\r';
    case 't': return '\t';
    case 'u': break;
    default: return -1;
    }
    int32_t high = read_hex(*s);
    if (high < 0) return -1;
    *s += 4;
    if (high < 0xD800 || high > 0xDFFF) return high;
    int32_t low = starts(*s, "\\u") ? read_hex(*s + 2) : -1;
    if (high > 0xDBFF || low < 0xDC00 || low > 0xDFFF) return 0xFFFD;
    *s += 6;
    return 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00);
}

static uint8_t write_utf8(char out[4], int32_t c) {
    uint8_t length = (uint8_t)(1 + (c > 0x7F) + (c > 0x7FF) + (c > 0xFFFF));
    for (uint8_t i = (uint8_t)(length - 1); i > 0; i--, c >>= 6) out[i] = (char)(0x80 | (c & 0x3F));
    out[0] = (char)(length == 1 ? c : (0xF00 >> length) | c);
    return length;
}

long pipit_string(const char *value, char *out, size_t size) {
    size_t used = 0;
    if (!starts(value, "\"") || size == 0) return -1;
    for (value++; *value != '"';) {
        char bytes[4] = {*value++};
        uint8_t length = 1;
        if (bytes[0] == '\0') return -1;
        if (bytes[0] == '\\') {
            int32_t c = read_escape(&value);
            if (c < 0) return -1;
            length = write_utf8(bytes, c);
        }
        if (length >= size - used) return -1;
        memcpy(out + used, bytes, length);
        used += length;
    }
    out[used] = '\0';
    return (long)used;
}

/* Reading */

static pipit_event report(pipit *p, pipit_event event, const char *text) {
    p->text = text;
    p->length = strlen(text);
    if (event == PIPIT_DONE || event == PIPIT_FAILED) p->waiting = false;
    return event;
}

/* Reports a JSON string in the buffer, or no text if value is NULL. */
static pipit_event report_string(pipit *p, pipit_event event, const char *value) {
    long length = pipit_string(value, p->buffer, p->size);
    report(p, event, "");
    if (length >= 0) {
        p->text = p->buffer;
        p->length = (size_t)length;
    }
    return event;
}

/* Tells whether a count is that of the chunks so far. An absent one is. */
static bool in_step(const pipit *p, const char *count) {
    uint16_t value = 0;
    if (!count) return true;
    for (; *count >= '0' && *count <= '9'; count++) value = (uint16_t)(value * 10u + (uint8_t)(*count - '0'));
    return value == p->chunks;
}

static pipit_event read_reply(pipit *p, const char *status, const char *seq) {
    const char *line = p->buffer, *text = pipit_find(line, "text");
    if (starts(status, "\"cancelled\"")) return report(p, PIPIT_FAILED, "cancelled");
    if (starts(status, "\"failed\"")) return report_string(p, PIPIT_FAILED, pipit_find(pipit_find(line, "error"), "code"));
    if (!in_step(p, seq ? seq : pipit_find(line, "chunks"))) return report(p, PIPIT_FAILED, "lost_chunk");
    p->chunks++;
    p->cut = starts(pipit_find(line, "cut"), "true");
    if (!text && !p->cut) return report(p, PIPIT_DONE, line); /* tool calls, embeddings or outputs, for pipit_find */
    return report_string(p, seq ? PIPIT_CHUNK : PIPIT_DONE, text);
}

static pipit_event read_line(pipit *p) {
    const char *line = p->buffer, *status = pipit_find(line, "status"), *seq = pipit_find(line, "seq");
    p->cut = false;
    if (!starts(line, "{\"id\":\"") || (!status && !seq)) return report(p, PIPIT_COMMAND, line);
    const char *id = line + sizeof "{\"id\":\"" - 1;
    /* A reply to a line that came damaged has an empty id. */
    bool ours = *id == '"' || (starts(id, p->id) && id[strlen(p->id)] == '"');
    return p->waiting && ours ? read_reply(p, status, seq) : PIPIT_NOTHING;
}

/* Checks a line's CRC, and puts a NUL in its place. */
static bool unseal(char *line, size_t length) {
    uint16_t crc = CRC_START;
    if (length < SEAL_BYTES || line[length -= SEAL_BYTES] != '*') return false;
    for (size_t i = 0; i < length; i++) crc = crc_add(crc, (uint8_t)line[i]);
    line[length] = '\0';
    return read_hex(line + length + 1) == (int32_t)crc;
}

pipit_event pipit_feed(pipit *p, uint8_t byte) {
    if (byte >= ' ') {
        if (p->used < p->size) p->buffer[p->used++] = (char)byte;
        else p->overflowed = true;
        return PIPIT_NOTHING;
    }
    bool whole = (byte == '\n' || byte == '\r') && !p->overflowed && unseal(p->buffer, p->used);
    p->used = 0;
    p->overflowed = false;
    return whole ? read_line(p) : PIPIT_NOTHING;
}
