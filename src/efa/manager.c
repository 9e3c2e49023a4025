/* The manager QP, on the control thread. It carries handshake frames to and from the workers. */
#include "efa/internal.h"
#include "lnet/tap.h"

#include <errno.h>
#include <stdlib.h>

/* The kernel's with small NIDs. With large ones it keeps our NID the same across restarts. */
#define MANAGER_QKEY 0x1111U

#define SEND_DEPTH 256U
#define RECEIVE_DEPTH 128U
#define RNR_RETRY 6
#define BOUNCE_PAUSE (10 * MILLISECOND)
#define BOUNCES_MAX 500U
#define PROVOKED_LETTERS_MAX 8192U

static struct efa_letter *list_letter(struct cds_list_head *node)
{
    return CONTAINER_OF(node, struct efa_letter, node);
}

static void drop_handle(struct efa_letter *letter)
{
    if (letter->handle)
        verbs_address_release(letter->ni->device, letter->handle);
    letter->handle = NULL;
}

static void free_letter(struct task *task)
{
    struct efa_letter *letter = efa_task_letter(task);

    drop_handle(letter);
    letter->ni->manager.provoked_letters -= letter->provoked;
    atomic_fetch_sub_explicit(&letter->ni->manager.letters, 1, memory_order_relaxed);
    free(letter);
}

static struct efa_letter *create_letter(struct efa_ni *ni)
{
    struct efa_letter *letter = calloc(1, sizeof *letter);

    if (letter) {
        letter->ni = ni;
        atomic_fetch_add_explicit(&ni->manager.letters, 1, memory_order_relaxed);
    }
    return letter;
}

struct efa_letter *efa_letter_create(struct efa_peer *peer)
{
    struct efa_letter *letter = create_letter(efa_ni_of(efa_port_of(peer)));

    if (letter) {
        letter->peer = peer->lnet.peer;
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
    worker_post(lnet_ni_port(&letter->ni->lnet, &letter->peer)->worker, &letter->task, run);
}

bool efa_letter_take_handle(struct efa_letter *letter)
{
    struct lnet_worker *control = letter->ni->lnet.node->control;
    struct verbs_address *handle = NULL;
    struct error error;
    int status = verbs_address_acquire(letter->ni->device, letter->address.gid, &handle, &error);

    if (status) {
        log_limited(&control->log_limit, control->loop.now, "%s: %s", nid_text(&letter->peer).text,
                    error.text);
        letter->no_room = status == -ENOMEM;
        letter->fault = "the device made no address handle for it";
        return false;
    }
    drop_handle(letter);
    letter->handle = handle;
    return true;
}

static void undeliverable(struct efa_letter *letter)
{
    if (letter->provoked)
        free_letter(&letter->task);
    else
        efa_letter_deliver(letter, efa_handshake_send_failed);
}

static void post_outbox(struct flush *flush)
{
    struct efa_manager *manager = CONTAINER_OF(flush, struct efa_manager, flush);
    struct verbs_queue *queue = manager->channel.queue;

    while (!cds_list_empty(&manager->outbox) && verbs_queue_room(queue)) {
        struct efa_letter *letter = list_letter(list_pop(&manager->outbox));
        const struct efa_qp *qp = &letter->address.manager;
        struct lnet_ni *ni = &letter->ni->lnet;
        uint8_t *bytes = verbs_queue_next_frame(queue);
        size_t length = efa_frame_encode(&letter->frame, bytes);

        lnet_tap_frame(ni->node->control, ni, LNET_OUTGOING, bytes, length);
        list_join(&letter->node, &manager->posted);
        verbs_queue_send(queue, &(struct verbs_destination){letter->handle, qp->number, qp->qkey},
                         (uint32_t)length, (struct verbs_note){.object = letter});
    }
    efa_channel_flush(&manager->channel);
}

static void queue_letter(struct task *task)
{
    struct efa_letter *letter = efa_task_letter(task);
    struct efa_manager *manager = &letter->ni->manager;

    if (!manager->channel.queue) {
        free_letter(task);
    } else if (efa_letter_take_handle(letter)) {
        list_join(&letter->node, &manager->outbox);
        worker_flush_soon(manager->channel.worker, &manager->flush);
    } else {
        undeliverable(letter);
    }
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

static bool names_its_sender(const struct efa_frame *frame)
{
    return frame->type == EFA_CONN_PROBE || frame->type == EFA_CONN_REQ;
}

static const char *find_fault(const struct efa_ni *ni, const struct efa_frame *frame)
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
    if (ni->manager.provoked_letters == PROVOKED_LETTERS_MAX)
        return "too many handshakes are under way";
    return NULL;
}

static void forward(struct efa_ni *ni, const struct efa_frame *frame)
{
    struct efa_letter *letter = create_letter(ni);

    if (!letter)
        return;
    ni->manager.provoked_letters++;
    letter->provoked = true;
    letter->peer = frame->source;
    letter->address = frame->address;
    letter->frame = *frame;
    letter->frame.qps = letter->qps;
    if (frame->qp_count && frame->qp_count <= EFA_QPS_MAX)
        memcpy(letter->qps, frame->qps, frame->qp_count * EFA_QP_SIZE);
    if (frame->type != EFA_CONN_REQ || efa_letter_take_handle(letter))
        efa_letter_deliver(letter, efa_handshake_take_frame);
    else
        free_letter(&letter->task);
}

static void take_frame(struct efa_ni *ni, const struct verbs_completion *completion)
{
    struct lnet_worker *control = ni->lnet.node->control;
    struct efa_frame frame = {0};

    if (!efa_read_frame(ni, control, completion->frame, completion->length, &frame))
        return;
    const char *fault = find_fault(ni, &frame);

    if (fault)
        lnet_count_malformed(control, &ni->lnet, &frame.source, fault);
    else if (frame.type == EFA_CONN_REQ && frame.destination_epoch != ni->epoch)
        control->incidents[LNET_STALE_FRAME]++;
    else
        forward(ni, &frame);
}

static void complete(struct efa_channel *channel, const struct verbs_completion *completion)
{
    struct efa_ni *ni = CONTAINER_OF(channel, struct efa_ni, manager.channel);

    if (!completion->is_receive)
        send_ended(&ni->manager, completion);
    else if (completion->result == VERBS_OK)
        take_frame(ni, completion);
    else
        lnet_count_malformed(ni->lnet.node->control, &ni->lnet, NULL,
                             verbs_explain(completion->vendor_error));
}

int efa_manager_open(struct efa_ni *ni, struct error *error)
{
    const struct verbs_queue_options options = {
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
    manager->flush.run = post_outbox;
    manager->retry.run = retry_bounced;
    manager->channel.ni = &ni->lnet;
    manager->channel.worker = efa_control(ni);
    manager->channel.complete = complete;

    int status = efa_channel_open(&manager->channel, ni->device, &options, error);
    if (status)
        return status;
    memcpy(ni->lnet.address.gid, verbs_device_info(ni->device)->gid, sizeof ni->lnet.address.gid);
    ni->lnet.address.manager =
        (struct efa_qp){verbs_queue_number(manager->channel.queue), MANAGER_QKEY};
    return 0;
}

void efa_manager_close(struct efa_ni *ni)
{
    struct efa_manager *manager = &ni->manager;
    struct cds_list_head *node;

    if (!manager->channel.queue)
        return;
    efa_channel_close(&manager->channel);
    worker_flush_cancel(&manager->flush);
    worker_timer_cancel(&manager->retry);
    while ((node = list_pop(&manager->outbox)) || (node = list_pop(&manager->posted)) ||
           (node = list_pop(&manager->bounced)))
        free_letter(&list_letter(node)->task);
}
