/* What a real daemon spends on a message and on nothing, counted from inside it by observer.c. */
#include "lib/client.h"
#include "system/observer.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define HEADERS_MAX 2048 /* generously, all the frames and notices of one transfer */

TestSuite(cost, .fini = daemons_stop);

struct observed {
    struct client *client;
    struct observations *seen;
};

/* Always on the software device, whose DMA is the socket calls that the observer sees. */
static struct observed start_observed(unsigned host, unsigned workers)
{
    const char *path = scratch_write(text_of("observed-%u", host), &(struct observations){0},
                                     sizeof(struct observations));
    int file = open(path, O_RDWR | O_CLOEXEC);
    struct observations *seen =
        mmap(NULL, sizeof *seen, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);

    cr_assert_neq(seen, MAP_FAILED);
    close(file);
    struct daemon *daemon = daemon_start((struct daemon_options){
        .yaml = daemon_yaml(text_of("soft:%s", loopback_address(host)), workers),
        .environment =
            WORDS(text_of("LD_PRELOAD=%s", OBSERVER), text_of(OBSERVER_VARIABLE "=%s", path)),
    });
    return (struct observed){client_open(daemon), seen};
}

static const char *line_with(char *text, const char *part)
{
    for (char *line; (line = strsep(&text, "\n"));)
        if (strstr(line, part))
            return line;
    cr_assert_fail("no line has '%s'", part);
    return "";
}

/* Where the daemon has mapped the very memfd that is the client's region. */
static uintptr_t region_in_daemon(const struct client *client)
{
    const char *ours = line_with(file_read("/proc/self/maps", NULL),
                                 text_of("%" PRIxPTR "-", (uintptr_t)client->source));
    const char *device_and_inode = strstr(ours, " rw-s ");

    cr_assert_not_null(device_and_inode, "%s", ours);
    char *key = text_of("%.*s", (int)strcspn(device_and_inode, "/"), device_and_inode);
    char *maps = file_read(text_of("/proc/%d/maps", client->daemon->process->pid), NULL);

    return strtoull(line_with(maps, key), NULL, 16);
}

static void watch_buffer(struct observed node, uint64_t offset, uint32_t length)
{
    await_drained(node.client->daemon);
    node.seen->range_start = region_in_daemon(node.client) + offset;
    node.seen->range_end = node.seen->range_start + length;
    node.seen->sent.inside = node.seen->sent.outside = 0;
    node.seen->received.inside = node.seen->received.outside = 0;
}

static void check_no_copy(struct observed from, struct observed to, uint32_t length, bool by_put)
{
    const struct efalnet_transfer transfer = {
        .offset = by_put ? 0 : SINK_OFFSET, .length = length, .flags = by_put ? EFALNET_ACK : 0};
    struct client *requester = by_put ? from.client : to.client;
    struct client *target = by_put ? to.client : from.client;

    memset(to.client->sink, 0, length);
    client_attach(target, (struct efalnet_entry){.offset = by_put ? SINK_OFFSET : 0,
                                                 .length = length,
                                                 .threshold = 1,
                                                 .flags = EFALNET_ALLOW_PUT | EFALNET_ALLOW_GET |
                                                          EFALNET_AUTO_UNLINK});
    watch_buffer(from, 0, length);
    watch_buffer(to, SINK_OFFSET, length);
    (by_put ? client_put : client_get)(requester, target, transfer);
    cr_assert(client_next(requester).length == length && client_next(target).length == length);

    cr_assert_eq(memcmp(to.client->sink, from.client->source, length), 0);
    cr_assert_eq(from.seen->sent.inside, length);
    cr_assert_eq(to.seen->received.inside, length);
    cr_assert(from.seen->sent.outside < HEADERS_MAX && to.seen->received.outside < HEADERS_MAX);
}

Test(cost, bulk_data_moves_straight_between_region_and_device)
{
    static const uint32_t sizes[] = {8744, BULK, EFALNET_MTU};
    struct observed a = start_observed(1, 4);
    struct observed b = start_observed(2, 4);

    assert_healthy(a.client, b.client);
    for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++) {
        check_no_copy(a, b, sizes[i], true);
        check_no_copy(a, b, sizes[i], false);
    }
}

#define DEPTH 32
#define BATCHES 30
#define ROUNDS_MAX 10

/* Short and long PUTs and GETs, and entries that come and go with each. */
static void run_batch(struct client *a, struct client *b)
{
    for (uint32_t i = 0; i < DEPTH; i++)
        client_queue_entry(b,
                           (struct efalnet_entry){.offset = SINK_OFFSET + i * BULK,
                                                  .length = BULK,
                                                  .match_bits = i,
                                                  .threshold = 1,
                                                  .flags = EFALNET_ALLOW_PUT | EFALNET_ALLOW_GET |
                                                           EFALNET_AUTO_UNLINK});
    MUST(efalnet_sync(b->net));
    for (uint32_t i = 0; i < DEPTH; i++)
        (i & 1 ? client_put
               : client_get)(a, b,
                             (struct efalnet_transfer){.offset = SINK_OFFSET + i * BULK,
                                                       .length = i & 2 ? 10000 : 8,
                                                       .match_bits = i,
                                                       .flags = i & EFALNET_ACK});
    for (uint32_t i = 0; i < DEPTH; i++)
        cr_assert(client_next(a).status == 0 && client_next(b).status == 0);
}

Test(cost, a_message_allocates_nothing_in_steady_state)
{
    struct observed a = start_observed(1, 4);
    struct observed b = start_observed(2, 4);
    uint64_t allocations = 1;

    cr_assert_gt(a.seen->allocations, 0, "the observer sees no allocation at all");
    for (unsigned round = 0; round < ROUNDS_MAX && allocations; round++) {
        a.seen->allocations = b.seen->allocations = 0;
        for (unsigned batch = 0; batch < BATCHES; batch++)
            run_batch(a.client, b.client);
        allocations = a.seen->allocations + b.seen->allocations;
    }
    cr_assert_eq(allocations, 0, "%" PRIu64 " allocations for %d messages", allocations,
                 BATCHES * DEPTH);
}

/* A worker that has peers looks for idle connections once a second. Nothing else may wake. */
static bool is_quiet_for_a_second(struct observations *with_peer, struct observations *alone)
{
    with_peer->waits = alone->waits = 0;
    sleep(1);
    return with_peer->waits <= 2 && alone->waits == 0;
}

Test(cost, an_idle_daemon_sleeps)
{
    struct observed a = start_observed(1, 4);
    struct observed b = start_observed(2, 1);
    struct observed alone = start_observed(3, 4);

    assert_healthy(a.client, b.client);
    assert_healthy(b.client, a.client);
    client_attach(alone.client, (struct efalnet_entry){.flags = EFALNET_ALLOW_PUT});
    for (int i = 0; i < 200; i++)
        MUST(efalnet_sync(daemon_open(alone.client->daemon)));
    cr_assert_gt(alone.seen->waits, 0, "the observer sees no wait at all");
    AWAIT(is_quiet_for_a_second(a.seen, alone.seen));
    assert_healthy(b.client, a.client);
}
