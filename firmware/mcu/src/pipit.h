/* Sends jobs to a pipit agent over a serial line, and reads its replies.
 * C99, with no allocation. A job is written as it is built, so it can be larger
 * than the board's memory. One job is open at a time. See docs/serial.md. */
#ifndef PIPIT_H
#define PIPIT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The smallest buffer that holds any failure. */
#define PIPIT_MIN_BUFFER 104

typedef enum {
    PIPIT_NOTHING, /* no whole line yet, or one that is damaged or for another job */
    PIPIT_CHUNK,   /* text is more of a streamed answer */
    PIPIT_DONE,    /* text is the answer */
    PIPIT_FAILED,  /* text is the error's code, or "cancelled" */
    PIPIT_COMMAND  /* text is a route's answer */
} pipit_event;

typedef struct {
    /* These describe the last event, until the next call of pipit_feed. */
    const char *text; /* UTF-8, ended by a NUL */
    size_t length;    /* of text, which may hold a NUL too */
    bool cut;         /* the answer did not fit the buffer: text is its start, or empty if it was streamed */

    /* The rest is the library's. */
    void (*put)(uint8_t);
    char *buffer;
    size_t size, used;
    uint16_t crc, chunks;
    uint8_t jobs;
    char id[7];
    bool quoting, waiting, overflowed;
} pipit;

/* put sends a byte. buffer holds a reply, and no reply will be longer. */
void pipit_init(pipit *p, char *buffer, size_t size, void (*put)(uint8_t));

/* A job is pipit_begin, its fields, then pipit_end. Leave out "id" and "max_reply". */
void pipit_begin(pipit *p);
void pipit_text(pipit *p, const char *name, const char *utf8);
void pipit_more(pipit *p, const char *utf8); /* continues the last pipit_text */
void pipit_more_number(pipit *p, long value);
void pipit_number(pipit *p, const char *name, long value);
void pipit_json(pipit *p, const char *name, const char *json); /* true, 0.5, a list or an object */
void pipit_end(pipit *p);

/* Sends a line for a route, with a CRC, so that the answer has one too. */
void pipit_reading(pipit *p, const char *line);

/* Takes a received byte. Lines without a valid CRC are ignored. A stream that lost
 * a chunk fails with the code "lost_chunk". */
pipit_event pipit_feed(pipit *p, uint8_t byte);

/* Returns the value of an object's member, or NULL. object may be NULL. */
const char *pipit_find(const char *object, const char *name);

/* Decodes a JSON string into out, which may be the string itself. Returns its length,
 * or -1 if value is NULL, is no string, or needs more than size bytes with its NUL. */
long pipit_string(const char *value, char *out, size_t size);

#ifdef __cplusplus
}
#endif
#endif
