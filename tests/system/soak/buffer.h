/*
 * A client's checked memory. A message is a stretch of noise that every client knows, and all
 * else, with a margin on each side of the buffer, is filler. A wrong byte ends the program.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define BUFFER_MARGIN 256U
#define BUFFER_SHIFT_MAX 16384U /* how far into its buffer a message may begin */

struct buffer {
    uint8_t *bytes;
    size_t size;
};

/* The part of a buffer that is in use. `noise` is NULL if its contents are undefined. */
struct stretch {
    size_t offset;
    size_t length;
    const uint8_t *noise;
};

void noise_init(void);

/* Enough for the longest message at the greatest shift. */
const uint8_t *noise_for(uint64_t key);

void buffer_write(struct buffer buffer, struct stretch stretch);
void buffer_wipe(struct buffer buffer);
/* Wipes the part of `stretch` that lies outside `kept`. */
void buffer_wipe_around(struct buffer buffer, struct stretch stretch, struct stretch kept);
void buffer_check(struct buffer buffer, struct stretch stretch, const char *what);
