#include "lnet/match/overflow.h"

#include "lnet/msg/receive.h"

#include <stdlib.h>

/* What a sender counts against the limit by itself. This keeps the list of senders short. */
#define SENDER_CHARGE (64U << 10)

/* One source of PUTs, and the LND peer that they came by, which it holds. */
struct lnet_overflow_sender {
    struct cds_list_head node;
    struct lnd_peer *lnd_peer;
    struct lnet_header first; /* of its PUTs */
    size_t bytes;
    nanos notified_at;
};

void lnet_overflow_init(struct lnet_overflow *overflow)
{
    CDS_INIT_LIST_HEAD(&overflow->puts);
    CDS_INIT_LIST_HEAD(&overflow->senders);
}

static size_t put_size(const struct lnet_header *header)
{
    return sizeof(struct lnet_overflow_put) + header->payload_length;
}

static void charge(struct lnet_overflow_sender *sender, ssize_t bytes)
{
    sender->bytes += bytes;
    sender->lnd_peer->overflow_bytes += (uint32_t)bytes;
    sender->lnd_peer->queue->owner->lazy.overflow_bytes += bytes;
}

static void notify(struct lnet_overflow_sender *sender, bool is_full)
{
    sender->notified_at = sender->lnd_peer->queue->worker->now;
    lnet_send_portal_notice(sender->lnd_peer, &sender->first, is_full);
}

static struct lnet_overflow_sender *find_sender(struct lnet_overflow *overflow,
                                                const struct lnet_message *message)
{
    struct lnet_overflow_sender *sender;

    cds_list_for_each_entry(sender, &overflow->senders, node) {
        if (sender->lnd_peer == message->lnd_peer &&
            nid_equal(&sender->first.source, &message->header.source)) {
            cds_list_move(&sender->node, &overflow->senders);
            return sender;
        }
    }
    return NULL;
}

static struct lnet_overflow_sender *add_sender(struct lnet_overflow *overflow,
                                               const struct lnet_message *message)
{
    struct lnet_overflow_sender *sender = malloc(sizeof *sender);

    if (!sender)
        return NULL;
    *sender =
        (struct lnet_overflow_sender){.lnd_peer = message->lnd_peer, .first = message->header};
    sender->lnd_peer->message_refs[LNET_ROLE_INCOMING]++;
    cds_list_add(&sender->node, &overflow->senders);
    charge(sender, SENDER_CHARGE);
    notify(sender, true);
    return sender;
}

bool lnet_overflow_add(struct lnet_overflow *overflow, const struct lnet_message *message,
                       const uint8_t *payload)
{
    const struct lnet_worker *worker = message->pool_owner;
    struct lnet_overflow_sender *sender = find_sender(overflow, message);
    size_t size = put_size(&message->header);

    /* A neighbour may hold as much as is still free, however many sources it names. */
    if (worker->lazy.overflow_bytes + message->lnd_peer->overflow_bytes + size +
            (sender ? 0 : SENDER_CHARGE) >
        worker->node->limits.overflow_bytes) {
        if (!sender)
            lnet_send_portal_notice(message->lnd_peer, &message->header, true);
        return false;
    }
    struct lnet_overflow_put *put = malloc(size);

    if (!put || !(sender || (sender = add_sender(overflow, message)))) {
        free(put);
        return false;
    }
    put->lnd_peer = message->lnd_peer;
    put->sender = sender;
    put->header = message->header;
    memcpy(put->payload, payload, put->header.payload_length);
    cds_list_add_tail(&put->node, &overflow->puts);
    charge(sender, (ssize_t)size);
    return true;
}

void lnet_overflow_remove(struct lnet_overflow_put *put)
{
    struct lnet_overflow_sender *sender = put->sender;

    charge(sender, -(ssize_t)put_size(&put->header));
    cds_list_del(&put->node);
    free(put);
    if (sender->bytes != SENDER_CHARGE)
        return;
    notify(sender, false);
    charge(sender, -(ssize_t)SENDER_CHARGE);
    sender->lnd_peer->message_refs[LNET_ROLE_INCOMING]--;
    cds_list_del(&sender->node);
    free(sender);
}

void lnet_overflow_remind(struct lnet_overflow *overflow, nanos now)
{
    struct lnet_overflow_sender *sender;

    cds_list_for_each_entry(sender, &overflow->senders, node) {
        if (now - sender->notified_at >= LNET_NOTICE_INTERVAL)
            notify(sender, true);
    }
}

void lnet_overflow_drop(struct lnet_overflow *overflow, const struct lnet_ni_queue *queue)
{
    struct lnet_overflow_put *put;
    struct lnet_overflow_put *next;

    cds_list_for_each_entry_safe(put, next, &overflow->puts, node) {
        if (!queue || put->lnd_peer->queue == queue) {
            lnet_count_drop(put->lnd_peer, &put->header);
            lnet_overflow_remove(put);
        }
    }
}
