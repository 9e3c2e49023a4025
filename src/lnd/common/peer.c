#include "lnd/common/peer.h"

#include <stdarg.h>
#include <stdio.h>

void lnd_peer_warn(const struct lnd_peer *peer, const char *format, ...)
{
    char text[640];
    va_list arguments;

    if (!log_allowed(&peer->queue->owner->log_limit, peer->queue->worker->now))
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    log_warning("%s to %s: %s", nid_text(&peer->queue->ni->nid).text, nid_text(&peer->nid).text,
                text);
}

void lnd_unsent_fail(struct cds_list_head *messages, int status)
{
    struct cds_list_head failed;
    struct cds_list_head *node;

    list_take_all(messages, &failed);
    while ((node = list_pop(&failed)))
        lnet_message_undelivered(lnet_list_message(node), status);
}

void lnd_unsent_expire(struct cds_list_head *messages, bool may_move)
{
    struct cds_list_head unchecked;
    struct cds_list_head *node;

    list_take_all(messages, &unchecked);
    while ((node = list_pop(&unchecked))) {
        struct lnet_message *message = lnet_list_message(node);
        int status = lnet_message_overdue(message, message->lnd_peer->queue->owner, false);

        if (status || (may_move && lnet_message_should_move(message)))
            lnet_message_undelivered(message, status);
        else
            cds_list_add_tail(node, messages);
    }
}
