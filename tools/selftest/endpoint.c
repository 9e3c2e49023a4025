#include "selftest/endpoint.h"

#include "base/clock.h"
#include "base/random.h"
#include "selftest/call.h"
#include "selftest/pattern.h"

#include <errno.h>

#define EVENT_BATCH 64
#define SWEEP_MS 100

void endpoint_fail(struct endpoint *endpoint, const char *cause)
{
    if (!endpoint->status)
        endpoint->status = FAILURE("%s", cause);
}

static int check_result(struct endpoint *endpoint, int64_t result)
{
    if (result < 0)
        endpoint_fail(endpoint, efalnet_error());
    return endpoint->status;
}

int endpoint_allocate(struct endpoint *endpoint, size_t size, uint32_t flags, struct span *span)
{
    span->offset = 0;
    return check_result(endpoint,
                        efalnet_region_create(endpoint->session->net, size, flags, &span->region));
}

int endpoint_open(struct endpoint *endpoint, struct session *session, uint32_t timeout_ms)
{
    *endpoint = (struct endpoint){.session = session, .timeout_ms = timeout_ms};
    endpoint->next_id = random_seed();
    if ((!session->net && session_connect(session)) ||
        endpoint_allocate(endpoint, EFALNET_MTU, EFALNET_REGION_PRIVATE_SOURCE,
                          &endpoint->pattern) ||
        endpoint_allocate(endpoint, EFALNET_MTU, EFALNET_REGION_SINK, &endpoint->discard))
        return EXIT_FAILURE;
    pattern_fill(span_data(endpoint->pattern), EFALNET_MTU);
    endpoint->now = monotonic_now();
    return EXIT_SUCCESS;
}

static void dispatch(struct endpoint *endpoint, const struct efalnet_event *event)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): user_data is there to carry it. */
    struct operation *operation = (struct operation *)(uintptr_t)event->user_data;
    if (event->flags & EFALNET_FINAL)
        operation->id = 0;
    if (event->status == -ESHUTDOWN)
        endpoint_fail(endpoint, efalnet_status_text(event->status));
    else if (event->status == -EPERM)
        endpoint_fail(endpoint, ENDPOINT_NOT_PERMITTED);
    else if (operation->handle)
        operation->handle(operation->owner, event);
}

/* `count` is what efalnet_wait() returned. */
static int take_events(struct endpoint *endpoint, const struct efalnet_event *events, int count)
{
    if (count != -EINTR)
        check_result(endpoint, count);
    endpoint->now = monotonic_now();
    for (int i = 0; i < count && !endpoint->status; i++)
        dispatch(endpoint, &events[i]);
    if (endpoint->now >= endpoint->next_sweep) {
        endpoint->next_sweep = endpoint->now + SWEEP_MS * MILLISECOND;
        calls_expire(endpoint);
    }
    return endpoint->status;
}

int endpoint_poll(struct endpoint *endpoint)
{
    struct efalnet_event events[EVENT_BATCH];
    if (endpoint->status)
        return endpoint->status;
    return take_events(endpoint, events,
                       efalnet_wait(endpoint->session->net, events, EVENT_BATCH, SWEEP_MS));
}

bool endpoint_serve(struct endpoint *endpoint)
{
    struct efalnet_event events[EVENT_BATCH];
    int count = efalnet_wait(endpoint->session->net, events, EVENT_BATCH,
                             LIST_EMPTY(&endpoint->calls) ? STOP_CHECK_MS : SWEEP_MS);
    /* If the daemon is stopped with us, its UNLINKs arrive in the same wait as the signal. */
    return !stop_requested() && take_events(endpoint, events, count) == EXIT_SUCCESS;
}

json_t *endpoint_show(struct endpoint *endpoint, const char *command)
{
    json_t *tree = NULL;
    if (!endpoint->status)
        endpoint->status = session_ask(endpoint->session, command, &tree);
    return tree;
}

void endpoint_put(struct endpoint *endpoint, struct operation *operation,
                  struct efalnet_transfer *transfer)
{
    transfer->user_data = (uintptr_t)operation;
    transfer->timeout_ms = endpoint->timeout_ms;
    operation->id = efalnet_queue_put(endpoint->session->net, transfer);
    check_result(endpoint, operation->id);
}

void endpoint_get(struct endpoint *endpoint, struct operation *operation,
                  struct efalnet_transfer *transfer)
{
    transfer->user_data = (uintptr_t)operation;
    transfer->timeout_ms = endpoint->timeout_ms;
    operation->id = efalnet_queue_get(endpoint->session->net, transfer);
    check_result(endpoint, operation->id);
}

void endpoint_attach(struct endpoint *endpoint, struct operation *operation,
                     struct efalnet_entry *entry)
{
    entry->user_data = (uintptr_t)operation;
    operation->id = efalnet_queue_attach(endpoint->session->net, entry);
    check_result(endpoint, operation->id);
}

void endpoint_sync(struct endpoint *endpoint, struct operation *operation)
{
    operation->id = efalnet_queue_sync(endpoint->session->net, (uintptr_t)operation);
    check_result(endpoint, operation->id);
}

void endpoint_unlink(struct endpoint *endpoint, const struct operation *operation)
{
    /* -ENOENT is no error: the final event may be later in the current batch. */
    int result =
        operation->id > 0 ? efalnet_queue_unlink(endpoint->session->net, operation->id) : 0;
    if (result != -ENOENT)
        check_result(endpoint, result);
}
