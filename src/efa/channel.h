/* A verbs queue on a worker: polled while it is busy, and waited for when it is not. */
#pragma once

#include "lnet/node.h"
#include "verbs/queue.h"

struct efa_channel {
    struct verbs_queue *queue; /* NULL once closed */
    struct lnet_ni *ni;
    struct worker *worker;
    void (*complete)(struct efa_channel *channel, struct verbs_completion *completion);
    struct poller poller;
    ev_io readable;
    struct timer famine; /* while a fault rule keeps receives unposted */
    uint64_t famine_fault_id;
    struct timer nap; /* in its place, on a device with no completion channel */
    struct task start;
    bool broken;
    struct task report;
};

/* `ni`, `worker` and `complete` must be set. These three are called on the control thread. */
int efa_channel_open(struct efa_channel *channel, struct verbs_device *device,
                     const struct verbs_queue_options *options, struct error *error);
void efa_channel_start(struct efa_channel *channel);

/* The control thread may call it only while the worker is not running. It may be repeated. */
void efa_channel_close(struct efa_channel *channel);

/* Posts the open batch, and watches for its completions. */
static inline void efa_channel_flush(struct efa_channel *channel)
{
    verbs_queue_flush(channel->queue);
    worker_poll_start(channel->worker, &channel->poller);
}
