#include "lnd/efa/ni.h"
#include "lnet/diag/trace.h"

#define POLL_INTERVAL MILLISECOND

static void report_broken(struct task *task)
{
    const struct efa_channel *channel = CONTAINER_OF(task, struct efa_channel, report);

    efa_ni_fail(channel->ni, channel->failure);
    lnet_ni_put(channel->ni, channel->ni->node->control);
}

COLD void efa_channel_fail(struct efa_channel *channel, const char *cause)
{
    if (channel->failure)
        return;
    channel->failure = cause;
    lnet_ni_get(channel->ni, efa_channel_owner(channel));
    worker_post(&channel->ni->node->control->loop, &channel->report, report_broken);
}

bool efa_channel_has_frame(const struct efa_channel *channel,
                           const struct verbs_completion *receive)
{
    /* A broken QP flushes all its receives, which says nothing about any peer. */
    if (receive->result != VERBS_OK && !channel->failure)
        lnet_count_malformed(efa_channel_owner(channel), channel->ni, NULL,
                             verbs_explain(receive->vendor_error));
    return receive->result == VERBS_OK;
}

bool efa_read_frame(struct efa_channel *channel, const uint8_t *bytes, size_t length,
                    struct efa_frame *frame)
{
    struct lnet_worker *worker = efa_channel_owner(channel);
    const struct lnet_ni *ni = channel->ni;
    const char *cause = efa_frame_decode(bytes, length, frame);

    lnet_trace_frame(worker, ni, LNET_INCOMING, bytes, length);
    if (cause) {
        lnet_count_malformed(worker, ni, NULL, cause);
        return false;
    }
    if (!nid_same_net(&frame->source, &ni->nid))
        cause = "its source is on another network";
    else if ((frame->type <= EFA_CONN_REQ_ACK) != channel->is_manager)
        cause = "it came to the wrong kind of queue pair";
    if (cause)
        lnet_count_malformed(worker, ni, &frame->source, cause);
    return !cause && !(worker->has_faults && efa_fault_stops_arrival(channel, frame, bytes));
}

size_t efa_channel_poll(struct efa_channel *channel,
                        struct verbs_completion completions[EFA_COMPLETIONS_PER_POLL])
{
    size_t count = verbs_qp_poll(channel->qp, completions, EFA_COMPLETIONS_PER_POLL);

    /* Checked even with no completion: a QP that refuses its receives gives none. */
    if (verbs_qp_is_broken(channel->qp))
        efa_channel_fail(channel, "a queue pair has failed");
    return count;
}

static bool park(struct poller *poller)
{
    struct efa_channel *channel = CONTAINER_OF(poller, struct efa_channel, poller);

    if (verbs_qp_fd(channel->qp) < 0) {
        worker_timer_ensure(channel->worker, &channel->poll_timer, POLL_INTERVAL);
        return true;
    }
    verbs_qp_arm(channel->qp);
    return !poller->poll(poller);
}

/* `busy_at` is kept, so that the worker does not spin after an empty poll. */
static void poll_timer_expired(struct timer *timer)
{
    struct efa_channel *channel = CONTAINER_OF(timer, struct efa_channel, poll_timer);
    nanos busy_at = channel->poller.busy_at;

    worker_poll_start(channel->worker, &channel->poller);
    channel->poller.busy_at = busy_at;
}

static void became_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct efa_channel *channel = CONTAINER_OF(watcher, struct efa_channel, readable);

    (void)loop, (void)events;
    verbs_qp_acknowledge(channel->qp);
    worker_poll_start(channel->worker, &channel->poller);
}

int efa_channel_open(struct efa_channel *channel, struct verbs_device *device,
                     const struct verbs_qp_options *options, struct error *error)
{
    channel->poller.park = park;
    channel->poll_timer.run = poll_timer_expired;
    ev_init(&channel->readable, became_readable);
    return verbs_qp_create(device, options, &channel->qp, error);
}

static void start(struct task *task)
{
    struct efa_channel *channel = CONTAINER_OF(task, struct efa_channel, start);

    if (channel->qp && verbs_qp_fd(channel->qp) >= 0) {
        ev_io_set(&channel->readable, verbs_qp_fd(channel->qp), EV_READ);
        ev_io_start(channel->worker->loop, &channel->readable);
    }
    if (channel->qp)
        worker_poll_start(channel->worker, &channel->poller);
    lnet_ni_put(channel->ni, efa_channel_owner(channel));
}

void efa_channel_start(struct efa_channel *channel)
{
    lnet_ni_get(channel->ni, channel->ni->node->control);
    worker_post(channel->worker, &channel->start, start);
}

void efa_channel_close(struct efa_channel *channel)
{
    if (!channel->qp)
        return;
    if (ev_is_active(&channel->readable))
        ev_io_stop(channel->worker->loop, &channel->readable);
    worker_poll_stop(&channel->poller);
    worker_timer_cancel(&channel->poll_timer);
    worker_timer_cancel(&channel->withhold_timer);
    verbs_qp_destroy(channel->qp);
    channel->qp = NULL;
}
