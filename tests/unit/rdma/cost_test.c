/* What a transfer costs in copies, socket calls and allocations, seen by the linker's --wrap. */
#include "support.h"

#include <string.h>
#include <sys/socket.h>

#define BLOCK 100000
#define BLOCKS 30

VERBS_SUITE(cost);

struct traffic {
    const uint8_t *region;
    size_t in_region; /* bytes that the kernel moved from or to it */
    size_t elsewhere;
    unsigned calls;
};

/* For each thread, as other tests run several. */
static _Thread_local struct traffic written;
static _Thread_local struct traffic received;

static ssize_t count(struct traffic *traffic, const struct msghdr *message, ssize_t moved)
{
    size_t left = MAX(moved, 0);

    traffic->calls++;
    for (const struct iovec *part = message->msg_iov; left > 0; part++) {
        bool inside = (uintptr_t)part->iov_base - (uintptr_t)traffic->region < BLOCKS * BLOCK;
        size_t share = MIN(left, part->iov_len);

        *(inside ? &traffic->in_region : &traffic->elsewhere) += share;
        left -= share;
    }
    return moved;
}

/* NOLINTBEGIN(*-reserved-identifier): the linker chooses these names */
ssize_t __real_sendmsg(int fd, const struct msghdr *message, int flags);
ssize_t __wrap_sendmsg(int fd, const struct msghdr *message, int flags);
ssize_t __real_recvmsg(int fd, struct msghdr *message, int flags);
ssize_t __wrap_recvmsg(int fd, struct msghdr *message, int flags);

ssize_t __wrap_sendmsg(int fd, const struct msghdr *message, int flags)
{
    return count(&written, message, __real_sendmsg(fd, message, flags));
}

ssize_t __wrap_recvmsg(int fd, struct msghdr *message, int flags)
{
    return count(&received, message, __real_recvmsg(fd, message, flags));
}
/* NOLINTEND(*-reserved-identifier) */

Test(cost, the_socket_calls_are_handed_the_registered_memory_itself)
{
    const size_t size = BLOCKS * BLOCK;
    struct couple couple = open_couple(&default_options);
    uint8_t *source = pattern(size, 1);
    uint8_t *sink = pattern(size, 2);
    struct verbs_mr *remote = register_memory(couple.far_device, source, size, VERBS_REMOTE_READ);
    struct verbs_mr *local = register_memory(couple.near_device, sink, size, VERBS_LOCAL_WRITE);

    written = (struct traffic){.region = source};
    received = (struct traffic){.region = sink};
    /* SENDs among the READs, since it is their answers that tempt a reader to read ahead. */
    for (size_t offset = 0; offset < size; offset += BLOCK) {
        struct verbs_read read = {local->base + offset, remote->base + offset, local->key,
                                  remote->key, BLOCK};

        verbs_qp_read(couple.near->queue, &couple.to_far, &read, (struct verbs_wr_context){0});
        send_text(couple.near, &couple.to_far, "", 0);
        if (offset % (4 * BLOCK) == 0)
            pump();
    }
    PUMP_UNTIL(couple.near->send_count == 2 * BLOCKS);
    cr_assert_eq(memcmp(sink, source, size), 0);
    cr_assert(written.in_region == size && received.in_region == size);
    cr_assert(written.elsewhere == 4 * BLOCKS * 32 && received.elsewhere == 4 * BLOCKS * 32);
}

Test(cost, a_batch_takes_one_write_and_one_read_each_way_and_no_allocation)
{
    struct couple couple = open_couple(&default_options);
    struct verbs_completion completions[64];

    send_text(couple.near, &couple.to_far, "connect", 1);
    completion_of(couple.near, 1);
    written.calls = received.calls = allocations = 0;
    for (int i = 0; i < 64; i++)
        verbs_qp_send(couple.near->queue, &couple.to_far, 64, (struct verbs_wr_context){0});
    verbs_qp_flush(couple.near->queue);
    while (verbs_qp_room(couple.near->queue) < 64) {
        verbs_qp_poll(couple.far->queue, completions, 64);
        verbs_qp_poll(couple.near->queue, completions, 64);
    }
    cr_assert(written.calls == 2 && received.calls == 2);
    cr_assert_eq(allocations, 0);
}
