#include "fuzz.h"

#include "lib/kernel.h"

#include <errno.h>
#include <stdlib.h>

#define STEPS_MAX 128
#define STEP_MASK 0x1f
#define STEP_HOLDS 0x80
#define PATTERN_PERIOD 251U /* a prime, so that a misplaced piece shows */

struct trial trial;

static struct damage {
    bool planned;
    uint8_t offset;
    struct input bytes;
} damage;

struct input take_bytes(struct input *input, size_t most)
{
    struct input taken = {input->bytes, MIN(most, input->length)};

    input->bytes += taken.length;
    input->length -= taken.length;
    return taken;
}

void take_into(struct input *input, void *place, size_t size)
{
    struct input taken = take_bytes(input, size);

    memset(place, 0, size);
    memcpy(place, taken.bytes, taken.length);
}

uint8_t take8(struct input *input)
{
    return input->length ? *take_bytes(input, 1).bytes : 0;
}

uint16_t take16(struct input *input)
{
    uint8_t low = take8(input);

    return (uint16_t)(low | take8(input) << 8);
}

uint32_t take_size(struct input *input)
{
    static const uint32_t sizes[] = {4096, 8743, 8744, 8928, 16384, 20000, 70000, 140000};
    uint8_t byte = take8(input);

    if (byte == UINT8_MAX)
        return PATTERN_SIZE;
    return byte < 0x80 ? byte : sizes[byte % ARRAY_LENGTH(sizes)];
}

void *allocate(size_t size)
{
    void *memory = calloc(1, MAX(size, 1));

    REQUIRE(memory);
    return memory;
}

void *copy_of(const void *bytes, size_t length)
{
    return memcpy(allocate(length), bytes, length);
}

void play(struct input *input, step *const *steps, size_t count, void (*run_until_idle)(void))
{
    for (int i = 0; i < STEPS_MAX && input->length; i++) {
        uint8_t code = take8(input);

        if ((code & STEP_MASK) < count)
            steps[code & STEP_MASK](input);
        if (!(code & STEP_HOLDS))
            run_until_idle();
    }
}

void plan_damage(struct input *input)
{
    damage.planned = true;
    damage.offset = take8(input);
    damage.bytes = take_bytes(input, take8(input) % 9);
}

size_t apply_damage(uint8_t *bytes, size_t length)
{
    if (!damage.planned || damage.offset >= length)
        return length;
    damage.planned = false;
    trial.tainted = true;
    memcpy(bytes + damage.offset, damage.bytes.bytes,
           MIN(damage.bytes.length, length - damage.offset));
    return damage.bytes.length ? length : damage.offset;
}

bool kernel_pick(struct input *input, size_t *index)
{
    size_t count = kernel_socket_count();
    uint8_t age = take8(input);

    *index = count ? count - 1 - age % count : 0;
    return count > 0;
}

void kernel_change(struct input *input)
{
    static const int errors[] = {0, EPIPE, ECONNRESET, ECONNREFUSED, ETIMEDOUT};
    int error = PICK(input, errors);
    size_t index;

    if (!kernel_pick(input, &index))
        return;
    struct socket *socket = kernel_socket(index);

    socket->connecting = false;
    socket->ended |= error != 0;
    if (error && error != EPIPE)
        socket->error = error;
}

void kernel_throttle(struct input *input)
{
    uint8_t how = take8(input);
    size_t limit = take_size(input);
    size_t index;

    if (!kernel_pick(input, &index))
        return;
    struct socket *socket = kernel_socket(index);

    *(how & 1 ? &socket->may_write : &socket->may_read) = how & 2 ? UNLIMITED : limit;
}

void kernel_inject(struct input *input)
{
    size_t index;
    bool found = kernel_pick(input, &index);
    struct input raw = take_bytes(input, take16(input));

    trial.tainted = true;
    if (found && !kernel_socket(index)->ended)
        bytes_append(&kernel_socket(index)->input, raw.bytes, raw.length);
}

const uint8_t *pattern(void)
{
    static uint8_t bytes[PATTERN_SIZE + PATTERN_PERIOD];

    if (bytes[0] == 0) {
        for (size_t i = 0; i < sizeof bytes; i++)
            bytes[i] = (uint8_t)(i % PATTERN_PERIOD + 1);
    }
    return bytes;
}

bool is_from_pattern(const uint8_t *bytes, size_t length)
{
    return length == 0 || (bytes[0] >= 1 && bytes[0] <= PATTERN_PERIOD &&
                           memcmp(bytes, pattern() + bytes[0] - 1, length) == 0);
}

bool is_blank(const uint8_t *bytes, size_t length)
{
    return length == 0 || (bytes[0] == BLANK && memcmp(bytes, bytes + 1, length - 1) == 0);
}

const struct target *target_named(const char *name)
{
    static const struct target *const targets[] = {
        &efa_target, &tcp_target,  &ping_target,   &selftest_target, &client_target,
        &nid_target, &soft_target, &router_target, &o2ib_target,     &lustre_target,
    };

    for (size_t i = 0; i < ARRAY_LENGTH(targets); i++) {
        if (strcmp(targets[i]->name, name) == 0)
            return targets[i];
    }
    return NULL;
}

unsigned target_run(const struct target *target, const uint8_t *bytes, size_t length)
{
    trial = (struct trial){0};
    damage.planned = false;
    kernel_begin(FILES_MAX, NULL);
    target->feed(&(struct input){bytes, length});
    return trial.reached;
}
