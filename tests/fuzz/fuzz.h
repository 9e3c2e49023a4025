/* What every fuzz target uses: its input, its checks, and the payload that honest peers send. */
#pragma once

#include "base/common.h"
#include "lib/verify.h"

#include <string.h>

#define FILES_MAX 64U /* that the product may open for one input */

/* Past its end an input reads as zeros. Integers are little-endian. */
struct input {
    const uint8_t *bytes;
    size_t length;
};

struct input take_bytes(struct input *input, size_t most);
void take_into(struct input *input, void *place, size_t size);
uint8_t take8(struct input *input);
uint16_t take16(struct input *input);

/* One byte: below 0x80 itself, and from there on a size at which an LND changes its ways. */
uint32_t take_size(struct input *input);

#define PICK(input, choices) ((choices)[take8(input) % ARRAY_LENGTH(choices)])

/* Never NULL. A copy has no room to spare, so that AddressSanitizer sees a read past its end. */
void *allocate(size_t size);
void *copy_of(const void *bytes, size_t length);

/*
 * A script is a series of steps. The low five bits of a byte choose one, which takes its arguments
 * from what follows. Then `run_until_idle` runs, unless the high bit holds that back for the next
 * step.
 */
typedef void step(struct input *input);
void play(struct input *input, step *const *steps, size_t count, void (*run_until_idle)(void));

/* A step: overwrites up to eight bytes of the next frame that is composed, or cuts it short. */
void plan_damage(struct input *input);
size_t apply_damage(uint8_t *bytes, size_t length);

/* Takes a byte that counts back from the newest socket, and returns that index. False if there is
 * none. */
bool kernel_pick(struct input *input, size_t *index);

/* Steps. A connection is made, ends or fails; it takes or gives only so many bytes; raw bytes. */
void kernel_change(struct input *input);
void kernel_throttle(struct input *input);
void kernel_inject(struct input *input);

/* Every payload is a piece of the pattern, and a sink starts as BLANK, which is not in it. */
#define PATTERN_SIZE (1U << 20)
#define BLANK 0xff
const uint8_t *pattern(void);
bool is_from_pattern(const uint8_t *bytes, size_t length);
bool is_blank(const uint8_t *bytes, size_t length);

/* How deep an input got. A transfer counts only if it is too long for one EFA frame. */
enum depth {
    INPUT_ACCEPTED = 1 << 0,
    INPUT_REFUSED = 1 << 1,
    BULK_SENT = 1 << 2,
    BULK_FETCHED = 1 << 3,
    BULK_RECEIVED = 1 << 4,
    BULK_SERVED = 1 << 5,
    RINGS_USED = 1 << 6,
    BULK_FORWARDED_TO_EFA = 1 << 7,
    BULK_FORWARDED_TO_TCP = 1 << 8,
    ROUTER_BUFFER_AWAITED = 1 << 9,
    WINDOW_ASKED = 1 << 10,
};
#define BULK_MIN 8744U

/* Of the input that is running. */
extern struct trial {
    unsigned reached;
    bool tainted; /* raw or damaged bytes have gone in, so a payload may be anything */
} trial;

struct target {
    const char *name;
    void (*feed)(struct input *input);
    unsigned depth; /* what its corpus must reach */
};

extern const struct target efa_target, tcp_target, o2ib_target, router_target, ping_target,
    selftest_target, client_target, nid_target, soft_target, lustre_target;

/* NULL if there is none. */
const struct target *target_named(const char *name);

/* Aborts if an invariant breaks. Returns the depth reached. */
unsigned target_run(const struct target *target, const uint8_t *bytes, size_t length);
