/* A QP on a worker, which polls it while it is busy and sleeps on it when it is idle. */
#pragma once

#include "lnd/efa/frame.h"
#include "lnet/core/node.h"
#include "rdma/qp.h"

struct efa_channel {
    struct verbs_qp *qp; /* NULL once closed */
    struct lnet_ni *ni;
    struct worker *worker;
    bool is_manager;      /* it carries the handshakes, and nothing else */
    struct poller poller; /* whose poll() calls efa_channel_poll() */
    ev_io readable;
    struct timer poll_timer;     /* for a device with no completion channel */
    struct timer withhold_timer; /* while a fault rule keeps receives unposted */
    uint64_t withhold_fault_id;
    struct task start;
    const char *failure; /* why it takes the NI down, or NULL */
    struct task report;
};

static inline struct lnet_worker *efa_channel_owner(const struct efa_channel *channel)
{
    return CONTAINER_OF(channel->worker, struct lnet_worker, loop);
}

/* `ni`, `worker` and `poller.poll` must be set. These two are called on the control thread. */
int efa_channel_open(struct efa_channel *channel, struct verbs_device *device,
                     const struct verbs_qp_options *options, struct error *error);
void efa_channel_start(struct efa_channel *channel);

/* On the worker, or on the control thread if the worker is stopped. It may be repeated. */
void efa_channel_close(struct efa_channel *channel);

/* On the worker: has the control thread take the NI down. `cause` is a constant. */
void efa_channel_fail(struct efa_channel *channel, const char *cause);

#define EFA_COMPLETIONS_PER_POLL 256U

/* Returns how many completions it wrote. */
size_t efa_channel_poll(struct efa_channel *channel,
                        struct verbs_completion completions[EFA_COMPLETIONS_PER_POLL]);

/* Whether a receive completion holds a frame. A failed one is counted. */
bool efa_channel_has_frame(const struct efa_channel *channel,
                           const struct verbs_completion *receive);

/* Decodes a frame from either kind of QP. False if it is malformed, or a fault rule takes it. */
bool efa_read_frame(struct efa_channel *channel, const uint8_t *bytes, size_t length,
                    struct efa_frame *frame);

/* Posts the open batch, and watches for its completions. */
static inline void efa_channel_flush(struct efa_channel *channel)
{
    verbs_qp_flush(channel->qp);
    worker_poll_start(channel->worker, &channel->poller);
}

/* fault.c, for a channel whose worker has fault rules */

/* Returns true, and the step's completion, if a rule stops the step from being posted. */
bool efa_fault_stops_post(struct efa_channel *channel, const struct nid *peer, unsigned step,
                          struct verbs_completion *completion);
void efa_fault_alter_frame(struct efa_channel *channel, struct efa_frame *frame);
void efa_fault_alter_completion(struct efa_channel *channel, const struct nid *peer, unsigned step,
                                struct verbs_completion *completion);
bool efa_fault_stops_arrival(struct efa_channel *channel, const struct efa_frame *frame,
                             const uint8_t *bytes);
