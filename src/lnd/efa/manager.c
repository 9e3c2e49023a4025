/* The manager QP, on the control thread. It carries handshake frames to and from the workers. */
#include "lnd/efa/internal.h"
#include "lnet/diag/trace.h"

#include <stdlib.h>

/* The kernel's with small NIDs. With large ones it keeps our NID the same across restarts. */
#define MANAGER_QKEY 0x1111U

#define SEND_DEPTH 256U
#define RECEIVE_DEPTH 128U
#define RNR_RETRY 6
#define BOUNCE_PAUSE (10 * MILLISECOND)
#define BOUNCES_MAX 500U
#define PROVOKED_LETTERS_MAX 32768U

/*
 * An answer to a NID that is not there holds a send slot and an address handle until the device
 * gives up. So strangers get only a share of both, and a queue of their own.
 */
#define STRANGERS_SERVED_MAX 64U
#define STRANGERS_WAITING_MAX 16384U

static void free_letter(struct task *task)
{
    struct efa_letter *letter = efa_task_letter(task);
    struct efa_manager *manager = &letter->ni->manager;

    efa_letter_drop_handle(letter);
    manager->provoked_letters -= letter->provoked;
    manager->strangers_served -= letter->has_turn;
    if (letter->has_turn && manager->strangers_waiting)
        worker_flush_soon(manager->channel.worker, &manager->flush);
    lnet_ni_put(&letter->ni->lnet, letter->ni->lnet.node->control);
    free(letter);
}

static struct efa_letter *create_letter(struct efa_ni *ni, const struct lnet_worker *worker,
                                        uint32_t qp_count)
{
    struct efa_letter *letter = calloc(1, sizeof *letter + MAX(qp_count, 1) * EFA_QP_SIZE);

    if (letter) {
        letter->ni = ni;
        lnet_ni_get(&ni->lnet, worker);
    }
    return letter;
}

struct efa_letter *efa_letter_create(struct efa_peer *peer)
{
    struct efa_letter *letter =
        create_letter(efa_ni_of(efa_queue_of(peer)), peer->lnet.queue->owner, 0);

    if (letter) {
        letter->peer = peer->lnet.nid;
        letter->address = peer->address;
        letter->attempt = peer->handshake.attempt;
    }
    return letter;
}

void efa_letter_discard(struct efa_letter *letter)
{
    worker_post(efa_control(letter->ni), &letter->task, free_letter);
}

void efa_letter_deliver(struct efa_letter *letter, void (*run)(struct task *))
{
    worker_post(efa_letter_queue(letter)->lnet.worker, &letter->task, run);
}

static void undeliverable(struct efa_letter *letter)
{
    if (letter->provoked)
        free_letter(&letter->task);
    else
        efa_letter_deliver(letter, efa_handshake_send_failed);
}

static void send_ended(struct efa_manager *manager, const struct verbs_completion *completion)
{
    struct efa_letter *letter = completion->context.object;

    list_leave(&letter->node);
    if (completion->result == VERBS_OK) {
        free_letter(&letter->task);
    } else if (completion->result == VERBS_RECEIVER_BUSY && letter->bounces++ < BOUNCES_MAX) {
        list_join(&letter->node, &manager->bounced);
        worker_timer_ensure(manager->channel.worker, &manager->retry, BOUNCE_PAUSE);
    } else {
        letter->fault = verbs_explain(completion->vendor_error);
        undeliverable(letter);
    }
    if (!cds_list_empty(&manager->outbox))
        worker_flush_soon(manager->channel.worker, &manager->flush);
}

/* Returns whether a fault rule has ended the letter. */
static bool meets_fault(struct efa_manager *manager, struct efa_letter *letter)
{
    struct verbs_completion completion;

    efa_fault_alter_frame(&manager->channel, &letter->frame);
    if (!efa_fault_stops_post(&manager->channel, &letter->peer, letter->frame.type, &completion))
        return false;
    completion.context.object = letter;
    send_ended(manager, &completion);
    return true;
}

static void post_letter(struct efa_manager *manager, struct efa_letter *letter)
{
    struct verbs_qp *qp = manager->channel.qp;
    struct lnet_ni *ni = &letter->ni->lnet;
    const struct efa_qp *manager_qp = &letter->address.manager;

    if (ni->node->control->has_faults && meets_fault(manager, letter))
        return;
    uint8_t *bytes = verbs_qp_next_frame(qp);
    size_t length = efa_frame_encode(&letter->frame, bytes);

    lnet_trace_frame(ni->node->control, ni, LNET_OUTGOING, bytes, length);
    list_join(&letter->node, &manager->posted);
    verbs_qp_send(qp,
                  &(struct verbs_destination){letter->handle, manager_qp->number, manager_qp->qkey},
                  (uint32_t)length, (struct verbs_wr_context){.object = letter});
}

static void enter_outbox(struct efa_letter *letter)
{
    struct efa_manager *manager = &letter->ni->manager;

    if (!manager->channel.qp) {
        free_letter(&letter->task);
    } else if (letter->fault) {
        undeliverable(letter);
    } else {
        list_join(&letter->node, &manager->outbox);
        worker_flush_soon(manager->channel.worker, &manager->flush);
    }
}

static struct efa_letter *next_stranger(struct efa_manager *manager)
{
    manager->strangers_waiting--;
    return efa_list_letter(list_pop(&manager->strangers));
}

static void post_outbox(struct flush *flush)
{
    struct efa_manager *manager = CONTAINER_OF(flush, struct efa_manager, flush);

    while (manager->strangers_waiting && manager->strangers_served < STRANGERS_SERVED_MAX) {
        struct efa_letter *letter = next_stranger(manager);

        letter->has_turn = true;
        manager->strangers_served++;
        efa_letter_await_handle(letter, enter_outbox);
    }
    while (!cds_list_empty(&manager->outbox) && verbs_qp_room(manager->channel.qp))
        post_letter(manager, efa_list_letter(list_pop(&manager->outbox)));
    efa_channel_flush(&manager->channel);
}

static void queue_letter(struct task *task)
{
    struct efa_letter *letter = efa_task_letter(task);
    struct efa_manager *manager = &letter->ni->manager;
    struct lnet_worker *control = letter->ni->lnet.node->control;

    if (!letter->for_stranger || !manager->channel.qp) {
        efa_letter_await_handle(letter, enter_outbox);
        return;
    }
    if (manager->strangers_waiting == STRANGERS_WAITING_MAX) {
        log_limited(&control->log_limit, control->loop.now,
                    "%s: dropped a handshake, since %u from new NIDs wait for an answer",
                    nid_text(&letter->ni->lnet.nid).text, STRANGERS_WAITING_MAX);
        free_letter(&next_stranger(manager)->task);
    }
    efa_letter_drop_handle(letter);
    list_join(&letter->node, &manager->strangers);
    manager->strangers_waiting++;
    worker_flush_soon(manager->channel.worker, &manager->flush);
}

void efa_letter_send(struct efa_letter *letter)
{
    worker_post(efa_control(letter->ni), &letter->task, queue_letter);
}

static void retry_bounced(struct timer *timer)
{
    struct efa_manager *manager = CONTAINER_OF(timer, struct efa_manager, retry);
    struct cds_list_head *node;

    while ((node = list_pop(&manager->bounced)))
        list_join(node, &manager->outbox);
    worker_flush_soon(manager->channel.worker, &manager->flush);
}

static bool names_its_sender(const struct efa_frame *frame)
{
    return frame->type == EFA_CONN_PROBE || frame->type == EFA_CONN_REQ;
}

static const char *find_flaw(const struct efa_ni *ni, const struct efa_frame *frame)
{
    if (nid_equal(&frame->source, &ni->lnet.nid))
        return "it claims our own NID";
    if (frame->epoch == 0)
        return "its epoch is 0";
    if (frame->version == EFA_VERSION_SMALL && nid_is_large(&ni->lnet.nid))
        return "version 0x81 cannot carry our large NID";
    if (names_its_sender(frame) && nid_is_large(&frame->source)) {
        struct nid implied = efa_large_nid(nid_net(&frame->source), &frame->address);

        if (!nid_equal(&implied, &frame->source))
            return "its address is not the one in its NID";
    }
    return NULL;
}

static void forward(struct efa_ni *ni, const struct efa_frame *frame)
{
    uint32_t qp_count = frame->qp_count <= EFA_QPS_MAX ? frame->qp_count : 0;
    struct efa_letter *letter = create_letter(ni, ni->lnet.node->control, qp_count);
    struct error error;

    if (!letter)
        return;
    ni->manager.provoked_letters++;
    letter->provoked = true;
    letter->peer = frame->source;
    letter->address = frame->address;
    letter->frame = *frame;
    letter->frame.qps = letter->qps;
    if (qp_count)
        memcpy(letter->qps, frame->qps, qp_count * EFA_QP_SIZE);
    /* Data will follow, so the peer gets a handle now if there is room for one. */
    if (frame->type == EFA_CONN_REQ && ni->manager.strangers_waiting < STRANGERS_SERVED_MAX)
        (void)efa_letter_take_handle(letter, &error);
    efa_letter_deliver(letter, efa_handshake_take_frame);
}

static void take_frame(struct efa_ni *ni, const struct verbs_completion *completion)
{
    struct lnet_worker *control = ni->lnet.node->control;
    struct efa_frame frame = {0};

    if (!efa_read_frame(&ni->manager.channel, completion->frame, completion->length, &frame))
        return;
    const char *flaw = find_flaw(ni, &frame);

    if (flaw)
        lnet_count_malformed(control, &ni->lnet, &frame.source, flaw);
    else if (frame.type == EFA_CONN_REQ && frame.destination_epoch != ni->epoch)
        control->counters[LNET_STALE_FRAME]++;
    else if (ni->manager.provoked_letters == PROVOKED_LETTERS_MAX)
        log_limited(&control->log_limit, control->loop.now,
                    "%s: dropped a handshake frame, since %u are being handled",
                    nid_text(&ni->lnet.nid).text, PROVOKED_LETTERS_MAX);
    else
        forward(ni, &frame);
}

static void take_completion(struct efa_manager *manager, struct verbs_completion *completion)
{
    const struct efa_letter *letter = completion->context.object;

    if (efa_channel_owner(&manager->channel)->has_faults)
        efa_fault_alter_completion(&manager->channel, &letter->peer, letter->frame.type,
                                   completion);
    send_ended(manager, completion);
}

static void complete(struct efa_channel *channel, struct verbs_completion *completions,
                     size_t count)
{
    struct efa_ni *ni = CONTAINER_OF(channel, struct efa_ni, manager.channel);

    for (struct verbs_completion *next = completions; next != completions + count; next++) {
        if (!next->is_receive)
            take_completion(&ni->manager, next);
        else if (efa_channel_has_frame(channel, next))
            take_frame(ni, next);
    }
}

int efa_manager_open(struct efa_ni *ni, struct error *error)
{
    const struct verbs_qp_options options = {
        .send_depth = SEND_DEPTH,
        .receive_depth = RECEIVE_DEPTH,
        .frame_size = efa_frame_size(ni),
        .qkey = MANAGER_QKEY,
        .rnr_retry = RNR_RETRY,
    };
    struct efa_manager *manager = &ni->manager;

    CDS_INIT_LIST_HEAD(&manager->outbox);
    CDS_INIT_LIST_HEAD(&manager->posted);
    CDS_INIT_LIST_HEAD(&manager->bounced);
    CDS_INIT_LIST_HEAD(&manager->unaddressed);
    CDS_INIT_LIST_HEAD(&manager->strangers);
    manager->flush.run = post_outbox;
    manager->retry.run = retry_bounced;
    manager->channel.ni = &ni->lnet;
    manager->channel.worker = efa_control(ni);
    manager->channel.complete = complete;

    int status = efa_channel_open(&manager->channel, ni->device, &options, error);
    if (status)
        return status;
    memcpy(ni->lnet.address.gid, verbs_device_info(ni->device)->gid, sizeof ni->lnet.address.gid);
    ni->lnet.address.manager = (struct efa_qp){verbs_qp_number(manager->channel.qp), MANAGER_QKEY};
    return 0;
}

void efa_manager_close(struct efa_ni *ni)
{
    struct efa_manager *manager = &ni->manager;
    struct cds_list_head *node;

    if (!manager->channel.qp)
        return;
    efa_channel_close(&manager->channel);
    while (manager->strangers_waiting)
        free_letter(&next_stranger(manager)->task);
    efa_letters_stop_waiting(manager);
    worker_flush_cancel(&manager->flush);
    worker_timer_cancel(&manager->retry);
    while ((node = list_pop(&manager->outbox)) || (node = list_pop(&manager->posted)) ||
           (node = list_pop(&manager->bounced)))
        free_letter(&efa_list_letter(node)->task);
}
