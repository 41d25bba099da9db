/* A board for tests on the host, with descriptor 3 as its serial line.
 *
 *     board SIZE [text NAME VALUE | number NAME VALUE | json NAME VALUE]...   sends a job
 *     board SIZE reading LINE                                                 sends a line for a route
 *     board SIZE listen                                                       sends an empty job, and reads to the end
 *
 * It prints each event as its number, whether it was cut, and its text in hexadecimal. */
#define _POSIX_C_SOURCE 200809L
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "pipit.h"

#define WIRE 3
#define PATIENCE_MS 60000

static bool ready(short events) { return poll(&(struct pollfd){WIRE, events, 0}, 1, PATIENCE_MS) == 1; }

static void put(uint8_t byte) {
    if (!ready(POLLOUT) || write(WIRE, &byte, 1) != 1) exit(1);
}

static void send_job(pipit *p, char **fields, int count) {
    pipit_begin(p);
    for (; count >= 3; fields += 3, count -= 3) {
        if (strcmp(fields[0], "text") == 0) pipit_text(p, fields[1], fields[2]);
        if (strcmp(fields[0], "number") == 0) pipit_number(p, fields[1], atol(fields[2]));
        if (strcmp(fields[0], "json") == 0) pipit_json(p, fields[1], fields[2]);
    }
    pipit_end(p);
}

static void print(const pipit *p, pipit_event event) {
    printf("%d %d ", event, p->cut);
    for (size_t i = 0; i < p->length; i++) printf("%02x", (uint8_t)p->text[i]);
    printf("\n");
}

int main(int argc, char **argv) {
    size_t size = (size_t)atol(argv[1]);
    char *buffer = malloc(size); /* of its exact size, for the sanitizer */
    bool listening = strcmp(argv[2], "listen") == 0;
    pipit p;
    pipit_init(&p, buffer, size, put);
    if (strcmp(argv[2], "reading") == 0) pipit_reading(&p, argv[3]);
    else send_job(&p, argv + 2, argc - 2);
    for (uint8_t byte; ready(POLLIN) && read(WIRE, &byte, 1) == 1;) {
        pipit_event event = pipit_feed(&p, byte);
        if (event == PIPIT_NOTHING) continue;
        print(&p, event);
        if (event != PIPIT_CHUNK && !listening) break;
        if (event == PIPIT_COMMAND && pipit_string(pipit_find(p.text, "say"), buffer, size) >= 0) {
            p.length = strlen(p.text);
            print(&p, PIPIT_NOTHING);
        }
    }
    free(buffer);
    return 0;
}
