/* What the operator's fault rules do to the steps of handshakes and transfers. */
#include "lnet/diag/fault.h"

#include "lnd/efa/channel.h"
#include "lnd/efa/descriptor.h"
#include "rdma/status.h"

const char *efa_step_name(unsigned step)
{
    return step == EFA_FAULT_READ ? "READ" : efa_type_name((uint8_t)step);
}

static bool carries_status(unsigned step)
{
    return step == EFA_CONN_PROBE_RESP || step == EFA_CONN_REQ_ACK || step == EFA_NACK ||
           step == EFA_PUTR_DONE || step == EFA_GETR_DONE;
}

const char *efa_check_step(unsigned step, enum lnet_fault_action action)
{
    if (action == LNET_FAULT_STATUS && !carries_status(step))
        return "carries no status; CONN_PROBE_RESP, CONN_REQ_ACK, NACK, PUTR_DONE and GETR_DONE do";
    if (step != EFA_FAULT_READ || action == LNET_FAULT_FAIL_POST ||
        action == LNET_FAULT_FAIL_COMPLETION)
        return NULL;
    return action == LNET_FAULT_WITHHOLD
               ? "takes fail_post or fail_completion; a withheld READ would deliver wrong bytes"
               : "takes fail_post or fail_completion; the peer's READs are served by the device, "
                 "and never arrive here";
}

static const struct lnet_fault *fire(struct efa_channel *channel, const struct nid *peer,
                                     unsigned step, enum lnet_fault_action action)
{
    return lnet_fault_at_step(efa_channel_owner(channel), channel->ni, peer, step, action);
}

bool efa_fault_stops_post(struct efa_channel *channel, const struct nid *peer, unsigned step,
                          struct verbs_completion *completion)
{
    *completion = (struct verbs_completion){.result = VERBS_OK};
    if (!fire(channel, peer, step, LNET_FAULT_FAIL_POST))
        return fire(channel, peer, step, LNET_FAULT_WITHHOLD) != NULL;
    completion->result = VERBS_LOCAL_ERROR;
    completion->vendor_error = VERBS_CODE_INTERNAL;
    return true;
}

void efa_fault_alter_frame(struct efa_channel *channel, struct efa_frame *frame)
{
    const struct lnet_fault *fault =
        fire(channel, &frame->destination, frame->type, LNET_FAULT_STATUS);

    if (fault) {
        frame->status = (uint16_t)fault->spec.status;
        frame->qp_count = 0;
    }
}

void efa_fault_alter_completion(struct efa_channel *channel, const struct nid *peer, unsigned step,
                                struct verbs_completion *completion)
{
    if (completion->result == VERBS_OK && fire(channel, peer, step, LNET_FAULT_FAIL_COMPLETION)) {
        completion->result = VERBS_SILENT;
        completion->vendor_error = VERBS_CODE_SILENT;
    }
}

static void restore_receives(struct timer *timer)
{
    struct efa_channel *channel = CONTAINER_OF(timer, struct efa_channel, withhold_timer);

    if (lnet_fault_exists(channel->ni->node, channel->withhold_fault_id)) {
        worker_timer_ensure(channel->worker, timer, LNET_SWEEP_INTERVAL);
        return;
    }
    verbs_qp_restore(channel->qp);
    worker_poll_start(channel->worker, &channel->poller);
}

bool efa_fault_stops_arrival(struct efa_channel *channel, const struct efa_frame *frame,
                             const uint8_t *bytes)
{
    const struct lnet_fault *fault =
        fire(channel, &frame->source, frame->type, LNET_FAULT_NO_BUFFER);

    if (fault) {
        verbs_qp_withhold(channel->qp, bytes);
        channel->withhold_fault_id = fault->id;
        channel->withhold_timer.run = restore_receives;
        worker_timer_ensure(channel->worker, &channel->withhold_timer, LNET_SWEEP_INTERVAL);
    }
    return fire(channel, &frame->source, frame->type, LNET_FAULT_IGNORE) != NULL;
}
