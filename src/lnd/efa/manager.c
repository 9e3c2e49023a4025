/* The CM's QP, on the control thread. It carries handshake frames to and from the workers. */
#include "lnd/efa/cm.h"
#include "lnet/diag/trace.h"

#include <stdlib.h>

/* The kernel's qkey for small NIDs. A large NID holds it, so it must survive a restart. */
#define MANAGER_QKEY 0x1111U

#define SEND_DEPTH 256U
#define RECEIVE_DEPTH 128U
#define RNR_RETRY 6
#define RNR_DELAY (10 * MILLISECOND)

static void free_work(struct task *task)
{
    struct efa_cm_work *work = efa_cm_of_task(task);
    struct efa_manager *manager = &work->ni->manager;

    assert(manager->inbound_count >= work->inbound && manager->untrusted_active >= work->is_active);
    efa_cm_release_ah(work);
    manager->inbound_count -= work->inbound;
    manager->untrusted_active -= work->is_active;
    if (work->is_active && manager->untrusted_queued)
        worker_flush_soon(manager->channel.worker, &manager->flush);
    lnet_ni_put(&work->ni->lnet, work->ni->lnet.node->control);
    free(work);
}

static struct efa_cm_work *create_work(struct efa_ni *ni, struct lnet_worker *worker,
                                       uint32_t qp_count)
{
    struct efa_cm_work *work = calloc(1, sizeof *work + MAX(qp_count, 1) * EFA_QP_SIZE);

    if (work) {
        work->ni = ni;
        lnet_ni_get(&ni->lnet, worker);
    }
    return work;
}

struct efa_cm_work *efa_cm_create(struct efa_peer *peer)
{
    struct efa_cm_work *work =
        create_work(efa_ni_of(efa_queue_of(peer)), peer->lnet.queue->owner, 0);

    if (work) {
        work->peer = peer->lnet.nid;
        work->address = peer->address;
        work->attempt = peer->handshake.attempt;
    }
    return work;
}

void efa_cm_discard(struct efa_cm_work *work)
{
    worker_post(efa_control(work->ni), &work->task, free_work);
}

void efa_cm_to_worker(struct efa_cm_work *work, void (*run)(struct task *))
{
    worker_post(efa_cm_ni_queue(work)->lnet.worker, &work->task, run);
}

static void fail_send(struct efa_cm_work *work)
{
    if (work->inbound)
        free_work(&work->task);
    else
        efa_cm_to_worker(work, efa_handshake_send_failed);
}

static void send_ended(struct efa_manager *manager, const struct verbs_completion *completion)
{
    struct efa_cm_work *work = completion->context.object;

    list_leave(&work->node);
    if (completion->result == VERBS_OK) {
        free_work(&work->task);
    } else if (completion->result == VERBS_RNR && work->rnr_retries++ < efa_limits.cm_rnr_retries) {
        list_join(&work->node, &manager->rnr_waiters);
        worker_timer_ensure(manager->channel.worker, &manager->retry, RNR_DELAY);
    } else {
        work->cause = verbs_explain(completion->vendor_error);
        fail_send(work);
    }
    if (!cds_list_empty(&manager->send_queue))
        worker_flush_soon(manager->channel.worker, &manager->flush);
}

/* Returns whether a fault rule has ended the work. */
static bool inject_fault(struct efa_manager *manager, struct efa_cm_work *work)
{
    struct verbs_completion completion;

    efa_fault_alter_frame(&manager->channel, &work->frame);
    if (!efa_fault_stops_post(&manager->channel, &work->peer, work->frame.type, &completion))
        return false;
    completion.context.object = work;
    send_ended(manager, &completion);
    return true;
}

static void post_work(struct efa_manager *manager, struct efa_cm_work *work)
{
    struct verbs_qp *qp = manager->channel.qp;
    struct lnet_ni *ni = &work->ni->lnet;
    const struct efa_qp *manager_qp = &work->address.manager;

    if (ni->node->control->has_faults && inject_fault(manager, work))
        return;
    uint8_t *bytes = verbs_qp_next_frame(qp);
    size_t length = efa_frame_encode(&work->frame, bytes);

    lnet_trace_frame(ni->node->control, ni, LNET_OUTGOING, bytes, length);
    list_join(&work->node, &manager->posted);
    verbs_qp_send(qp, &(struct verbs_destination){work->ah, manager_qp->number, manager_qp->qkey},
                  (uint32_t)length, (struct verbs_wr_context){.object = work});
}

static void enqueue_send(struct efa_cm_work *work)
{
    struct efa_manager *manager = &work->ni->manager;

    if (!manager->channel.qp) {
        free_work(&work->task);
    } else if (work->cause) {
        fail_send(work);
    } else {
        list_join(&work->node, &manager->send_queue);
        worker_flush_soon(manager->channel.worker, &manager->flush);
    }
}

static struct efa_cm_work *pop_untrusted(struct efa_manager *manager)
{
    assert(manager->untrusted_queued > 0);
    manager->untrusted_queued--;
    return efa_cm_of_node(list_pop(&manager->untrusted));
}

static void post_queued(struct flush *flush)
{
    struct efa_manager *manager = CONTAINER_OF(flush, struct efa_manager, flush);

    while (manager->untrusted_queued && manager->untrusted_active < efa_limits.untrusted_active) {
        struct efa_cm_work *work = pop_untrusted(manager);

        work->is_active = true;
        manager->untrusted_active++;
        efa_cm_await_ah(work, enqueue_send);
    }
    while (!cds_list_empty(&manager->send_queue) && verbs_qp_room(manager->channel.qp))
        post_work(manager, efa_cm_of_node(list_pop(&manager->send_queue)));
    efa_channel_flush(&manager->channel);
}

static void queue_work(struct task *task)
{
    struct efa_cm_work *work = efa_cm_of_task(task);
    struct efa_manager *manager = &work->ni->manager;
    struct lnet_worker *control = work->ni->lnet.node->control;

    if (!work->untrusted || !manager->channel.qp) {
        efa_cm_await_ah(work, enqueue_send);
        return;
    }
    if (manager->untrusted_queued == efa_limits.untrusted_queued) {
        log_limited(&control->log_limit, control->loop.now,
                    "%s: dropped a handshake, since %u from new NIDs wait for an answer",
                    nid_text(&work->ni->lnet.nid).text, efa_limits.untrusted_queued);
        free_work(&pop_untrusted(manager)->task);
    }
    efa_cm_release_ah(work);
    list_join(&work->node, &manager->untrusted);
    manager->untrusted_queued++;
    worker_flush_soon(manager->channel.worker, &manager->flush);
}

void efa_cm_send(struct efa_cm_work *work)
{
    worker_post(efa_control(work->ni), &work->task, queue_work);
}

static void retry_after_rnr(struct timer *timer)
{
    struct efa_manager *manager = CONTAINER_OF(timer, struct efa_manager, retry);
    struct cds_list_head *node;

    while ((node = list_pop(&manager->rnr_waiters)))
        list_join(node, &manager->send_queue);
    worker_flush_soon(manager->channel.worker, &manager->flush);
}

static const char *check_frame(const struct efa_ni *ni, const struct efa_frame *frame)
{
    if (nid_equal(&frame->source, &ni->lnet.nid))
        return "it claims our own NID";
    if (frame->epoch == 0)
        return "its epoch is 0";
    if (frame->version == EFA_VERSION_SMALL && nid_is_large(&ni->lnet.nid))
        return "version 0x81 cannot carry our large NID";
    if ((frame->type == EFA_CONN_PROBE || frame->type == EFA_CONN_REQ) &&
        nid_is_large(&frame->source)) {
        struct nid implied = efa_large_nid(nid_net(&frame->source), &frame->address);

        if (!nid_equal(&implied, &frame->source))
            return "its address is not the one in its NID";
    }
    return NULL;
}

static void pass_to_worker(struct efa_ni *ni, const struct efa_frame *frame)
{
    uint32_t qp_count = frame->qp_count <= EFA_QPS_MAX ? frame->qp_count : 0;
    struct efa_cm_work *work = create_work(ni, ni->lnet.node->control, qp_count);
    struct error error;

    if (!work)
        return;
    ni->manager.inbound_count++;
    work->inbound = true;
    work->peer = frame->source;
    work->address = frame->address;
    work->frame = *frame;
    work->frame.qps = work->qps;
    if (qp_count)
        memcpy(work->qps, frame->qps, qp_count * EFA_QP_SIZE);
    /* Data will follow, so the peer gets an AH now if the device has a free one. */
    if (frame->type == EFA_CONN_REQ && ni->manager.untrusted_queued < efa_limits.untrusted_active)
        (void)efa_cm_acquire_ah(work, &error);
    efa_cm_to_worker(work, efa_handshake_take_frame);
}

static void take_frame(struct efa_ni *ni, const struct verbs_completion *completion)
{
    struct lnet_worker *control = ni->lnet.node->control;
    struct efa_frame frame = {0};

    if (!efa_read_frame(&ni->manager.channel, completion->frame, completion->length, &frame))
        return;
    const char *cause = check_frame(ni, &frame);

    if (cause)
        lnet_count_malformed(control, &ni->lnet, &frame.source, cause);
    else if (frame.type == EFA_CONN_REQ && frame.destination_epoch != ni->epoch)
        control->counters[LNET_STALE_FRAME]++;
    else if (ni->manager.inbound_count == efa_limits.cm_inbound)
        log_limited(&control->log_limit, control->loop.now,
                    "%s: dropped a handshake frame, since %u are being handled",
                    nid_text(&ni->lnet.nid).text, efa_limits.cm_inbound);
    else
        pass_to_worker(ni, &frame);
}

static bool poll_manager(struct poller *poller)
{
    struct efa_channel *channel = CONTAINER_OF(poller, struct efa_channel, poller);
    struct efa_ni *ni = CONTAINER_OF(channel, struct efa_ni, manager.channel);
    struct verbs_completion completions[EFA_COMPLETIONS_PER_POLL];
    size_t count = efa_channel_poll(channel, completions);

    for (struct verbs_completion *next = completions; next != completions + count; next++) {
        const struct efa_cm_work *work = next->context.object;

        if (!next->is_receive && efa_channel_owner(channel)->has_faults)
            efa_fault_alter_completion(channel, &work->peer, work->frame.type, next);
        if (!next->is_receive)
            send_ended(&ni->manager, next);
        else if (efa_channel_has_frame(channel, next))
            take_frame(ni, next);
    }
    return count > 0;
}

/* An NI's endpoint is its manager QP's number, plus 1. */
int efa_manager_open(struct efa_ni *ni, uint32_t endpoint, struct error *error)
{
    const struct verbs_qp_options options = {
        .send_depth = SEND_DEPTH,
        .receive_depth = RECEIVE_DEPTH,
        .frame_size = efa_frame_size(ni),
        .qkey = MANAGER_QKEY,
        .rnr_retry = RNR_RETRY,
        .wants_number = endpoint != 0,
        .number = (uint16_t)(endpoint - 1),
    };
    struct efa_manager *manager = &ni->manager;

    CDS_INIT_LIST_HEAD(&manager->send_queue);
    CDS_INIT_LIST_HEAD(&manager->posted);
    CDS_INIT_LIST_HEAD(&manager->rnr_waiters);
    CDS_INIT_LIST_HEAD(&manager->ah_waiters);
    CDS_INIT_LIST_HEAD(&manager->untrusted);
    manager->flush.run = post_queued;
    manager->retry.run = retry_after_rnr;
    manager->channel.ni = &ni->lnet;
    manager->channel.worker = efa_control(ni);
    manager->channel.is_manager = true;
    manager->channel.poller.poll = poll_manager;

    int status = efa_channel_open(&manager->channel, ni->device, &options, error);
    if (status)
        return status;

    struct efa_address address = {.manager = {verbs_qp_number(manager->channel.qp), MANAGER_QKEY}};
    memcpy(address.gid, verbs_device_info(ni->device)->gid, sizeof address.gid);
    efa_metadata_encode(&address, ni->lnet.metadata);
    ni->lnet.endpoint = address.manager.number + 1U;
    if (endpoint && endpoint != ni->lnet.endpoint)
        log_warning("%s did not get its manager QP number %u back, so kernel peers may take "
                    "minutes to reach it",
                    ni->lnet.interface, options.number);
    return 0;
}

void efa_manager_close(struct efa_ni *ni)
{
    struct efa_manager *manager = &ni->manager;
    struct cds_list_head *node;

    if (!manager->channel.qp)
        return;
    efa_channel_close(&manager->channel);
    while (manager->untrusted_queued)
        free_work(&pop_untrusted(manager)->task);
    while ((node = list_pop(&manager->ah_waiters))) {
        efa_cm_of_node(node)->cause = EFA_STOPPED;
        efa_cm_of_node(node)->ah_done(efa_cm_of_node(node));
    }
    worker_timer_cancel(&manager->ah_retry);
    worker_flush_cancel(&manager->flush);
    worker_timer_cancel(&manager->retry);
    while ((node = list_pop(&manager->send_queue)) || (node = list_pop(&manager->posted)) ||
           (node = list_pop(&manager->rnr_waiters)))
        free_work(&efa_cm_of_node(node)->task);
}
