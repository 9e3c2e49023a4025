/* Taking events from the ring, making them up once the daemon is gone, and waiting for them. */
#include "client/client.h"

#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

_Static_assert(sizeof(void *) != 8 || sizeof(struct efalnet_event) == 192, "a released layout");

/* A few round trips: an answer within this time costs neither side a WAKE. */
#define SPIN_NANOS 100000

/* Peers decide how many events an entry has, so those that are kept need a bound. */
#define KEPT_ARRIVALS_MAX 65536U

static inline void translate(const struct slot *slot, const struct efalnet_wire_event *record,
                             struct efalnet_event *event)
{
    bool in_entry = record->type == EFALNET_EVENT_PUT || record->type == EFALNET_EVENT_GET;

    /* Field by field, since a compound literal would zero all of it first. */
    event->user_data = slot->user_data;
    event->id = slot->id;
    event->data = slot->buffer && in_entry ? slot->buffer + record->offset : slot->buffer;
    event->type = record->type;
    event->flags = record->flags;
    event->status = record->status;
    event->match_bits = record->match_bits;
    event->header_data = record->header_data;
    event->portal = record->portal;
    event->offset = record->offset;
    event->length = record->length;
    event->requested_length = record->requested_length;
    event->initiator = record->initiator;
    event->source = record->source;
    event->sender = record->sender;
    event->target = record->target;
    event->pid = record->pid;
    memset(event->reserved, 0, sizeof event->reserved);
}

static void distrust_ring(struct efalnet *net)
{
    connection_end(net, CONNECTION_ENDED,
                   "the memory shared with efalnetd is corrupt; look for a stray write or a fork");
}

/* The ring's next record, which stays valid until release_records(); or NULL. */
static const struct efalnet_wire_event *next_record(struct efalnet *net)
{
    if (net->state == CONNECTION_ENDED)
        return NULL;
    uint32_t available = ring_available(&net->events);
    if (available > EFALNET_RING_RECORDS)
        distrust_ring(net);
    else if (available > 0)
        return &net->rings->events[ring_advance(&net->events)];
    else if (net->state == CONNECTION_DRAINING)
        net->state = CONNECTION_ENDED;
    return NULL;
}

static void release_records(struct efalnet *net)
{
    if (ring_publish(&net->events))
        connection_wake_daemon(net);
}

/* Finds the caller's next event in the ring, and handles the library's own on the way. */
static bool take_from_ring(struct efalnet *net, struct efalnet_event *event)
{
    const struct efalnet_wire_event *record;
    while ((record = next_record(net))) {
        uint32_t number = record->slot;
        if (number >= net->slots.capacity || !net->slots.array[number].final_type) {
            distrust_ring(net);
            break;
        }
        struct slot *slot = &net->slots.array[number];
        event_handler *handler = slot->handler;
        void *owner = slot->owner;
        translate(slot, record, event);
        if (event->flags & EFALNET_FINAL)
            slots_release(&net->slots, slot);
        if (!handler)
            return true;
        handler(owner, event);
    }
    return false;
}

static bool take_kept(struct efalnet *net, struct efalnet_event *event)
{
    const struct efalnet_event *kept = fifo_first(&net->kept);
    if (!kept)
        return false;
    *event = *kept;
    fifo_pop(&net->kept);
    net->kept_arrivals -= !(event->flags & EFALNET_FINAL);
    if (net->paused && net->kept_arrivals < KEPT_ARRIVALS_MAX / 2)
        connection_pause(net, false);
    return true;
}

/* Ends the next of the caller's operations that the daemon left open. */
static bool take_orphan(struct efalnet *net, struct efalnet_event *event)
{
    while (net->state == CONNECTION_ENDED && net->next_orphan < net->slots.capacity) {
        struct slot *slot = &net->slots.array[net->next_orphan++];
        if (!slot->final_type || slot->handler)
            continue;
        struct efalnet_wire_event record = {
            .type = slot->final_type,
            .flags = EFALNET_FINAL,
            .status = -ESHUTDOWN,
            .portal = (uint16_t)slot->portal,
            .match_bits = slot->match_bits,
            .target = slot->target,
        };
        translate(slot, &record, event);
        slots_release(&net->slots, slot);
        return true;
    }
    return false;
}

static bool has_work(struct efalnet *net)
{
    return ring_available(&net->events) || (net->backlog.length && ring_available(&net->commands));
}

/* It yields, since the daemon may need this very core to produce what we wait for. */
static bool spin(struct efalnet *net, int64_t now, int64_t deadline)
{
    int64_t end = deadline - now < SPIN_NANOS ? deadline : now + SPIN_NANOS;
    while (now < end && !contention_forbids_spinning(&net->contention, now)) {
        int64_t before = now;
        sched_yield();
        now = clock_now();
        contention_note_yield(&net->contention, before, now);
        if (has_work(net))
            return true;
    }
    return false;
}

/* Asks for a WAKE. Returns false if there is work after all. */
static bool prepare_sleep(struct efalnet *net, int timeout_ms)
{
    /* With no time to wait there is no poll(), and the caller's own must find the socket empty. */
    if (timeout_ms == 0)
        connection_drain(net);
    else if (net->socket_was_readable)
        connection_skip_notice(net);
    net->socket_was_readable = false;
    return net->state == CONNECTION_OPEN && ring_prepare_sleep(&net->events) &&
           (net->backlog.length == 0 || ring_prepare_sleep(&net->commands));
}

static int sleep_until_work(struct efalnet *net, int64_t deadline)
{
    int timeout_ms = deadline_remaining_ms(deadline);
    int result = 0;
    if (prepare_sleep(net, timeout_ms)) {
        struct pollfd readable = {.fd = net->socket, .events = POLLIN};
        int count = timeout_ms ? poll(&readable, 1, timeout_ms) : 0;
        if (count == 0)
            return -ETIMEDOUT;
        if (count < 0)
            result = client_fail_errno("wait for efalnetd");
        net->socket_was_readable = count > 0;
    }
    ring_cancel_sleep(&net->events);
    ring_cancel_sleep(&net->commands);
    return result;
}

/*
 * Returns 0 when there may be work, or -EINTR, or -ETIMEDOUT with a WAKE still asked for. It spins
 * only while that pays, since a spinner competes with the daemon for a core.
 */
static int await_work(struct efalnet *net, int64_t deadline)
{
    int64_t start = clock_now();
    bool may_spin = !net->waited_long && net->events_since_wait < RING_STREAM_EVENTS;
    net->events_since_wait = 0;
    if (may_spin && spin(net, start, deadline))
        return 0;
    int result = sleep_until_work(net, deadline);
    net->waited_long = clock_now() - start > 2 * SPIN_NANOS;
    return result;
}

void events_mark_ready(struct efalnet *net)
{
    if (net->ready_fd >= 0 && !net->ready)
        net->ready = eventfd_write(net->ready_fd, 1) == 0;
}

static void mark_idle(struct efalnet *net)
{
    eventfd_t count;
    if (net->ready)
        net->ready = eventfd_read(net->ready_fd, &count) != 0;
}

static int take_batch(struct efalnet *net, struct efalnet_event *events, int count)
{
    int taken = 0;
    while (taken < count &&
           (take_kept(net, &events[taken]) || take_from_ring(net, &events[taken]) ||
            take_orphan(net, &events[taken])))
        taken++;
    release_records(net);
    net->events_since_wait += taken;
    return taken;
}

/* Returns 0 with a WAKE asked for, or -EAGAIN if the library's own events left no time for that. */
static int wait_for_batch(struct efalnet *net, struct efalnet_event *events, int count,
                          int timeout_ms)
{
    int64_t deadline = 0; /* A busy caller never reads the clock. */
    for (;;) {
        commands_flush(net);
        int taken = take_batch(net, events, count);
        if (taken > 0)
            return taken;
        if (net->state == CONNECTION_ENDED)
            return connection_check(net);
        if (!deadline)
            deadline = deadline_after(timeout_ms);
        else if (net->state == CONNECTION_OPEN && deadline <= clock_now())
            return -EAGAIN;
        int result = await_work(net, deadline);
        if (result < 0)
            return result == -ETIMEDOUT ? 0 : result;
    }
}

int efalnet_wait(struct efalnet *net, struct efalnet_event *events, unsigned count, int timeout_ms)
{
    if (count == 0)
        return CLIENT_FAIL(-EINVAL, "efalnet_wait() needs room for at least one event");
    int result = wait_for_batch(net, events, count > INT_MAX ? INT_MAX : (int)count, timeout_ms);
    /* Only a wait that found nothing has asked for a WAKE. Till then the descriptor stays ready. */
    if (result == 0 || result == -EAGAIN)
        mark_idle(net);
    if (result != 0)
        events_mark_ready(net);
    return result == -EAGAIN ? 0 : result;
}

/* Handles all that is in the ring, and keeps the caller's events for efalnet_wait(). */
static void keep_events(struct efalnet *net)
{
    struct efalnet_event event;
    while (take_from_ring(net, &event)) {
        struct efalnet_event *kept = fifo_push(&net->kept);
        if (!kept) {
            connection_end(net, CONNECTION_ENDED,
                           "no memory to keep events; call efalnet_wait() more");
            break;
        }
        *kept = event;
        net->kept_arrivals += !(event.flags & EFALNET_FINAL);
        if (net->kept_arrivals >= KEPT_ARRIVALS_MAX && !net->paused)
            connection_pause(net, true);
    }
    release_records(net);
}

static int await_done(struct efalnet *net, bool (*done)(const void *owner), const void *owner,
                      int timeout_ms, bool needs_arrival)
{
    events_mark_ready(net);
    int64_t deadline = deadline_after(timeout_ms);
    for (;;) {
        commands_flush(net);
        keep_events(net);
        if (done(owner))
            return 0;
        if (net->state == CONNECTION_ENDED)
            return connection_check(net);
        if (needs_arrival && net->paused)
            return CLIENT_FAIL(-ENOBUFS,
                               "nothing can arrive while %u events are unread; call efalnet_wait()",
                               net->kept_arrivals);
        /* Other operations' events must not put the deadline off. */
        bool late = deadline != DEADLINE_NEVER && deadline <= clock_now();
        int result = await_work(net, deadline);
        if (result == -ETIMEDOUT || (late && net->state == CONNECTION_OPEN))
            return CLIENT_FAIL(-ETIMEDOUT, "nothing arrived within %d ms", timeout_ms);
        if (result < 0)
            return result;
    }
}

int events_await(struct efalnet *net, bool (*done)(const void *owner), const void *owner,
                 int timeout_ms)
{
    return await_done(net, done, owner, timeout_ms, true);
}

int events_await_end(struct efalnet *net, bool (*done)(const void *owner), const void *owner)
{
    int result;
    do
        result = await_done(net, done, owner, -1, false);
    while (result < 0 && net->state != CONNECTION_ENDED);
    return result;
}

static int watch(int poll_fd, int fd)
{
    return epoll_ctl(poll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN});
}

int efalnet_fd(struct efalnet *net)
{
    if (net->poll_fd >= 0)
        return net->poll_fd;
    /* The socket alone would be silent about events that we know of and the caller does not. */
    if (net->ready_fd < 0)
        net->ready_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    int fd = net->ready_fd < 0 ? -1 : epoll_create1(EPOLL_CLOEXEC);
    if (fd < 0)
        return client_fail_errno("make a descriptor to poll");
    if (watch(fd, net->socket) < 0 || watch(fd, net->ready_fd) < 0) {
        int result = client_fail_errno("make a descriptor to poll");
        close(fd);
        return result;
    }
    events_mark_ready(net);
    return net->poll_fd = fd;
}
