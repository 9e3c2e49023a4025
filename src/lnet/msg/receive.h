/* What the takers of incoming messages share: MEs, lazy portals and operations. */
#pragma once

#include "lnet/msg/lifetime.h"

/* The finalizers of a PUT and a GET that have matched an ME. */
void lnet_put_received(struct lnet_worker *holder, struct lnet_message *put, int status);
void lnet_get_received(struct lnet_worker *holder, struct lnet_message *get, int status);

/* On the ME's home worker, after the event of a PUT that has a `queue` to be acknowledged by. */
void lnet_put_acknowledge(struct lnet_worker *home, struct lnet_message *put);

/* On the ME's home worker: sends the REPLY to a GET that has a `queue`, unless `status` fails. */
void lnet_get_reply_late(struct lnet_worker *home, struct lnet_message *get, int status);

/* Tells the source of that PUT whether its portal is full; see full_portal.h. */
void lnet_send_portal_notice(struct lnd_peer *lnd_peer, const struct lnet_header *put,
                             bool is_full);

/* An incoming message that nothing has taken yet. NULL if the worker has too many. */
struct lnet_message *lnet_receive_begin(struct lnd_peer *lnd_peer, const struct lnet_header *header,
                                        enum lnet_arrival arrival);

/* Readies a PUT or a GET that has matched an ME for its LND, which is to receive it. A direct GET
 * of an on-demand ME is `waiting` afterwards. */
void lnet_receive_matched(struct lnet_message *request);

void lnet_count_drop(struct lnd_peer *lnd_peer, const struct lnet_header *header);

/* Counts a message as received or as dropped, and parts it from its LND peer. */
void lnet_receive_end(struct lnet_message *message, int status);

/* Counts and frees a message that nothing has taken. */
void lnet_message_drop(struct lnet_message *message);

/* Makes the message wait on the list. `ended` runs if it is refused, or if its LND gives it up. */
void lnet_message_wait(struct lnet_message *message, enum lnet_wait cause,
                       struct cds_list_head *list, lnet_finalizer *ended);

/* What every `ended` does: takes the message off its list, and drops it. */
lnet_finalizer lnet_message_drop_waiting;

/* Ends a message's wait: it has a buffer now (0), or is refused. */
void lnet_message_resume(struct lnet_message *message, int status);

/* Finds a taker for a message that the throttle has held back. */
void lnet_receive_continue(struct lnet_message *message);
