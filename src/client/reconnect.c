#include "client/reconnect.h"

#include "base/clock.h"
#include "client/commands.h"
#include "client/region.h"
#include "client/saved.h"
#include "client/shared_memory.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define RETRY_MIN (5 * MILLISECOND)
#define RETRY_MAX (100 * MILLISECOND)

static int set_up(struct efalnet *net, struct request request)
{
    request.timeout_ms = CONNECTION_TIMEOUT_MS;
    return connection_request(&net->conn, &request, NULL);
}

int reconnect_share_rings(struct efalnet *net)
{
    void *rings = NULL;
    int fd = shared_memory_create("efalnet-rings", rings_size(true), &rings);
    if (fd < 0)
        return fd;
    if (net->rings)
        munmap(net->rings, rings_size(true));
    net->rings = rings;
    net->commands = ring_producer(&net->rings->command_ring);
    net->events = ring_consumer(&net->rings->event_ring);
    net->overflow_taken = 0;
    uint16_t flags = EFALNET_RINGS_OVERFLOW | (net->slots.saves ? EFALNET_RINGS_STOPPING : 0);
    int result =
        set_up(net, (struct request){.record = {EFALNET_REQUEST_RINGS, flags, 0, 0}, .fd = &fd});
    close(fd);
    return result;
}

static void hold_untaken(struct efalnet *net, const struct efalnet_wire_command *command, nanos now)
{
    if (command->type != EFALNET_COMMAND_UNLINK && command->type != EFALNET_COMMAND_ANSWER &&
        command->slot < net->slots.capacity)
        saved_hold(&net->slots.saved[command->slot], now);
}

void reconnect_begin(struct efalnet *net)
{
    nanos now = monotonic_now();
    uint32_t next = atomic_load_explicit(net->commands.their_count, memory_order_acquire);
    const struct efalnet_wire_command *command;

    for (; net->commands.count - next - 1 < EFALNET_RING_RECORDS; next++)
        hold_untaken(net, &net->rings->commands[next % EFALNET_RING_RECORDS], now);
    for (; (command = fifo_first(&net->pending_commands)); fifo_pop(&net->pending_commands))
        hold_untaken(net, command, now);
    connection_drop(&net->conn);
    net->conn.needs_slot_scan = true;
    net->restarts++;
    net->retry_at = now;
    net->retry_delay = RETRY_MIN;
}

static int by_sequence(const void *one, const void *other)
{
    uint64_t first = (*(struct saved_command *const *)one)->sequence;
    uint64_t second = (*(struct saved_command *const *)other)->sequence;

    return (first > second) - (first < second);
}

/* Their order decides which entry matches first, and pairs a request with its reply address. */
static int release_held(struct efalnet *net)
{
    struct slots *slots = &net->slots;
    struct saved_command **held = calloc(slots->capacity + 1, sizeof(struct saved_command *));
    size_t count = 0;
    int result = 0;

    if (!held)
        return client_fail_errno("restore the entries");
    for (uint32_t i = 0; i < slots->capacity; i++)
        if (slots->array[i].final_type && !slots->array[i].compound)
            held[count++] = &slots->saved[i];
    qsort(held, count, sizeof(struct saved_command *), by_sequence);
    for (size_t i = 0; i < count && result == 0; i++)
        result = commands_push(net, saved_release(held[i]));
    free(held);
    commands_flush(net);
    return result;
}

static int restore(struct efalnet *net)
{
    int result = reconnect_share_rings(net);

    for (uint32_t i = 0; i < EFALNET_REGIONS && result == 0; i++)
        if (net->regions[i])
            result = set_up(net, region_add_request(net->regions[i]));
    /* If a portal is refused, so are its entries, and their events say why. */
    for (uint32_t portal = 0; portal < EFALNET_PORTALS && result == 0; portal++)
        if (net->lazy_references[portal])
            set_up(net, lazy_request(portal, EFALNET_LAZY_ON));
    if (result < 0 || net->conn.state != CONNECTION_OPEN)
        return result;
    if (net->conn.paused)
        connection_pause(&net->conn, true);
    return release_held(net);
}

void reconnect_continue(struct efalnet *net)
{
    struct connection *conn = &net->conn;
    nanos now = monotonic_now();

    assert(conn->state == CONNECTION_ENDED && conn->reconnects && !conn->needs_slot_scan);
    if (conn->socket >= 0 && connection_finish_reopen(conn)) {
        net->retry_at = NEVER;
        if (restore(net) < 0 && conn->state == CONNECTION_OPEN)
            connection_end(conn, CONNECTION_ENDED, "cannot resume after efalnetd's restart: %s",
                           efalnet_error());
    } else if (now >= net->retry_at) {
        if (conn->socket < 0)
            connection_begin_reopen(conn);
        conn->needs_slot_scan = true; /* held commands may have timed out */
        net->retry_at = now + net->retry_delay;
        net->retry_delay = MIN(2 * net->retry_delay, RETRY_MAX);
    }
}
