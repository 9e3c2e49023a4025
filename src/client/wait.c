#include "client/wait.h"

#include "client/commands.h"
#include "client/compound.h"
#include "client/deadline.h"
#include "client/events.h"
#include "client/reconnect.h"

#include <limits.h>
#include <poll.h>
#include <sched.h>

/* A few round trips. If the answer comes within this time, neither side needs a WAKE. */
#define SPIN_TIME (100 * MICROSECOND)

/* So many events at once are a stream, for which latency matters less than the cost of polling. */
#define STREAM_EVENTS 32U

static nanos next_timer(const struct efalnet *net)
{
    return MIN(net->next_expiry, net->retry_at);
}

static bool has_work(struct efalnet *net)
{
    return ring_available(&net->events) ||
           (net->pending_commands.length && ring_available(&net->commands));
}

static bool shares_cpu_with_worker(struct efalnet *net)
{
    int cpu = sched_getcpu();

    ring_set_cpu(&net->rings->command_ring, cpu);
    return ring_shares_cpu(&net->rings->event_ring, cpu);
}

static bool spin(struct efalnet *net, nanos now, nanos deadline)
{
    nanos end = MIN(deadline, now + SPIN_TIME);
    bool found = false;
    while (!found && now < end && !contention_forbids_spinning(&net->contention, now)) {
        bool yields = shares_cpu_with_worker(net) || contention_wants_yield(&net->contention, now);

        now = yields ? contention_yield(&net->contention) : monotonic_now();
        found = has_work(net);
    }
    contention_end_wait(&net->contention);
    return found;
}

/* Asks for a WAKE. Returns false if there is work after all. */
static bool prepare_sleep(struct efalnet *net, int timeout_ms)
{
    if (net->conn.state == CONNECTION_ENDED)
        return net->conn.reconnects && !events_are_owed(net);
    /* With a timeout of 0 the caller polls for itself, so no stale WAKE may stay in the socket. */
    if (timeout_ms == 0) {
        while (connection_skip_notice(&net->conn))
            continue;
    } else if (net->socket_was_readable) {
        connection_skip_notice(&net->conn);
    }
    net->socket_was_readable = false;
    return net->conn.state == CONNECTION_OPEN && ring_prepare_sleep(&net->events) &&
           (net->pending_commands.length == 0 || ring_prepare_sleep(&net->commands));
}

static int sleep_until_work(struct efalnet *net, nanos deadline)
{
    int timeout_ms = deadline_remaining_ms(MIN(deadline, next_timer(net)));
    int result = 0;
    if (prepare_sleep(net, timeout_ms)) {
        struct pollfd readable = {.fd = net->conn.socket, .events = POLLIN};
        int count = timeout_ms ? poll(&readable, 1, timeout_ms) : 0;
        if (count == 0 && deadline <= next_timer(net))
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
 * Returns 0 when there may be work, or -EINTR, or -ETIMEDOUT with a WAKE still requested. Spinning
 * wastes a core, so it is skipped after a long wait, and in a stream. But on the worker's own core
 * it only yields to the worker, which costs less than a WAKE.
 */
static int await_work(struct efalnet *net, nanos deadline)
{
    nanos start = monotonic_now();
    bool may_spin = !net->last_wait_was_long &&
                    (net->events_since_wait < STREAM_EVENTS || shares_cpu_with_worker(net));
    net->events_since_wait = 0;
    if (may_spin && spin(net, start, deadline))
        return 0;
    int result = sleep_until_work(net, deadline);
    net->last_wait_was_long = monotonic_now() - start > 2 * SPIN_TIME;
    return result;
}

static void run_timers(struct efalnet *net)
{
    nanos now = net->next_expiry == NEVER ? 0 : monotonic_now();
    if (now >= net->next_expiry)
        compounds_expire(net, now);
    if (net->conn.state == CONNECTION_ENDED && net->conn.reconnects && !events_are_owed(net))
        reconnect_continue(net);
}

/*
 * Returns the number of events, or 0 on timeout with a WAKE requested. Returns -EAGAIN if the
 * library's own events used up the timeout before a WAKE was requested.
 */
static int wait_for_batch(struct efalnet *net, struct efalnet_event *events, int count,
                          int timeout_ms)
{
    nanos deadline = 0; /* A busy caller never reads the clock. */
    for (;;) {
        run_timers(net);
        commands_flush(net);
        int taken = events_take(net, events, count);
        if (taken > 0)
            return taken;
        if (connection_is_over(&net->conn))
            return connection_check(&net->conn);
        commands_flush(net); /* what the handlers have queued */
        if (!deadline)
            deadline = deadline_after(timeout_ms);
        else if (net->conn.state == CONNECTION_OPEN && deadline <= monotonic_now())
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
    /* The descriptor stays readable until a wait finds nothing, and so has requested a WAKE. */
    if (result == 0 || result == -EAGAIN)
        poll_fd_mark_idle(&net->conn.poll_fd, next_timer(net));
    if (result != 0 || net->has_arrivals)
        poll_fd_mark_ready(&net->conn.poll_fd);
    net->has_arrivals &= result != 0;
    return result == -EAGAIN ? 0 : result;
}

int efalnet_fd(struct efalnet *net)
{
    return poll_fd_get(&net->conn.poll_fd, net->conn.socket);
}

static int await_done(struct efalnet *net, bool (*done)(const void *owner), const void *owner,
                      int timeout_ms, bool needs_arrival)
{
    poll_fd_mark_ready(&net->conn.poll_fd);
    nanos deadline = deadline_after(timeout_ms);
    for (;;) {
        run_timers(net);
        commands_flush(net);
        events_defer(net);
        if (done(owner))
            return 0;
        if (connection_is_over(&net->conn))
            return connection_check(&net->conn);
        commands_flush(net); /* what the handlers have queued */
        if (needs_arrival && net->conn.paused)
            return CLIENT_FAIL(-ENOBUFS,
                               "nothing can arrive while %u events are unread; call efalnet_wait()",
                               net->deferred_arrivals);
        /* A steady flow of other operations' events must not extend the timeout. */
        bool late = deadline != NEVER && deadline <= monotonic_now();
        int result = await_work(net, deadline);
        if (result == -ETIMEDOUT || (late && net->conn.state == CONNECTION_OPEN))
            return CLIENT_FAIL(-ETIMEDOUT, "nothing arrived within %d ms", timeout_ms);
        if (result < 0)
            return result;
    }
}

void wait_poll(struct efalnet *net)
{
    poll_fd_mark_ready(&net->conn.poll_fd);
    events_defer(net);
}

int wait_until(struct efalnet *net, bool (*done)(const void *owner), const void *owner,
               int timeout_ms)
{
    return await_done(net, done, owner, timeout_ms, true);
}

int wait_until_own(struct efalnet *net, bool (*done)(const void *owner), const void *owner,
                   int timeout_ms)
{
    return await_done(net, done, owner, timeout_ms, false);
}

int wait_until_ended(struct efalnet *net, bool (*done)(const void *owner), const void *owner)
{
    int result;
    do
        result = await_done(net, done, owner, -1, false);
    while (result < 0 && !connection_is_over(&net->conn));
    return result;
}
