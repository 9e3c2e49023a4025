#include "lnet/diag/delay.h"

#include "lnet/diag/fault.h"

#include <errno.h>
#include <stdlib.h>

struct delay {
    struct cds_list_head node;
    struct lnet_message *message;
    void (*go_on)(struct lnet_message *message, int status);
    uint64_t fault_id;
    nanos due;
};

bool lnet_delay(struct lnet_message *message, void (*go_on)(struct lnet_message *, int))
{
    struct lnet_worker *worker = message->lnd_peer->queue->owner;
    const struct lnet_fault *fault =
        lnet_fault_at_message(message->lnd_peer, &message->header, LNET_FAULT_DELAY);
    struct delay *delay = fault ? malloc(sizeof *delay) : NULL;

    if (!delay)
        return false;
    *delay = (struct delay){.message = message,
                            .go_on = go_on,
                            .fault_id = fault->id,
                            .due = worker->loop.now + fault->spec.latency};
    cds_list_add_tail(&delay->node, &worker->delayed);
    worker_timer_ensure(&worker->loop, &worker->delay_sweep, LNET_SWEEP_INTERVAL);
    return true;
}

/* Ends the delays that are due, and all those on the queue `aborted`. */
static void review(struct lnet_worker *worker, const struct lnet_ni_queue *aborted)
{
    struct cds_list_head unchecked;
    struct cds_list_head *node;

    list_take_all(&worker->delayed, &unchecked);
    while ((node = list_pop(&unchecked))) {
        struct delay *delay = CONTAINER_OF(node, struct delay, node);
        int status = delay->message->lnd_peer->queue == aborted
                         ? -ENETDOWN
                         : lnet_message_overdue(delay->message, worker, false);

        if (status == 0 && worker->loop.now < delay->due &&
            lnet_fault_exists(worker->node, delay->fault_id)) {
            cds_list_add_tail(node, &worker->delayed);
            continue;
        }
        delay->go_on(delay->message, status);
        free(delay);
    }
}

static void sweep(struct timer *timer)
{
    struct lnet_worker *worker = CONTAINER_OF(timer, struct lnet_worker, delay_sweep);

    review(worker, NULL);
    if (!cds_list_empty(&worker->delayed))
        worker_timer_ensure(&worker->loop, timer, LNET_SWEEP_INTERVAL);
}

void lnet_delays_abort(struct lnet_ni_queue *queue)
{
    review(queue->owner, queue);
}

void lnet_delays_init(struct lnet_worker *worker)
{
    CDS_INIT_LIST_HEAD(&worker->delayed);
    worker->delay_sweep.run = sweep;
}
