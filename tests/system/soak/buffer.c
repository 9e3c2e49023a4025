#include "buffer.h"

#include "base/random.h"

#include <efalnet.h>

#include <err.h>
#include <stdlib.h>
#include <string.h>

#define FILLER 0xa5
#define LONGEST (EFALNET_MTU + BUFFER_SHIFT_MAX)
#define NOISE_STARTS (1U << 20)

static uint8_t noise[NOISE_STARTS + LONGEST];
static uint8_t filler[LONGEST + 2 * BUFFER_MARGIN];

void noise_init(void)
{
    for (size_t i = 0; i < sizeof noise; i += sizeof(uint64_t)) {
        uint64_t word = random_mix(i + 1);

        memcpy(noise + i, &word, sizeof word);
    }
    memset(filler, FILLER, sizeof filler);
}

const uint8_t *noise_for(uint64_t key)
{
    return noise + random_mix(key) % NOISE_STARTS;
}

void buffer_write(struct buffer buffer, struct stretch stretch)
{
    memcpy(buffer.bytes + stretch.offset, stretch.noise, stretch.length);
}

void buffer_wipe(struct buffer buffer)
{
    memset(buffer.bytes - BUFFER_MARGIN, FILLER, buffer.size + 2 * BUFFER_MARGIN);
}

void buffer_wipe_around(struct buffer buffer, struct stretch stretch, struct stretch kept)
{
    for (size_t at = stretch.offset; at < stretch.offset + stretch.length; at++)
        if (at < kept.offset || at >= kept.offset + kept.length)
            buffer.bytes[at] = FILLER;
}

static void compare(const uint8_t *found, const uint8_t *wanted, size_t length, const char *where,
                    const char *what)
{
    size_t at = 0;

    if (memcmp(found, wanted, length) == 0)
        return;
    while (at < length - 1 && found[at] == wanted[at])
        at++;
    errx(EXIT_FAILURE, "wrong byte %s %s: number %zu of %zu is %#x, not %#x", where, what, at,
         length, found[at], wanted[at]);
}

void buffer_check(struct buffer buffer, struct stretch stretch, const char *what)
{
    size_t end = stretch.offset + stretch.length;

    compare(buffer.bytes - BUFFER_MARGIN, filler, BUFFER_MARGIN + stretch.offset, "before", what);
    if (stretch.noise)
        compare(buffer.bytes + stretch.offset, stretch.noise, stretch.length, "in", what);
    compare(buffer.bytes + end, filler, buffer.size - end + BUFFER_MARGIN, "after", what);
}
