/*
 * The send path, which operations, responses and forwarded messages share: path selection, credits,
 * health and resending.
 */
#pragma once

#include "lnet/msg/lifetime.h"

struct lnet_path;
struct lnet_paths;

/* The caller sets its header, buffer, deadline and `target`. Only a request has no finalizer. */
static inline void lnet_message_init_outgoing(struct lnet_message *message, enum lnet_role role,
                                              enum lnet_credit_class credit_class)
{
    message->role = (uint8_t)role;
    message->credit_class = (uint8_t)credit_class;
    message->fetched = false;
    message->resends = 0;
    message->retries = 0;
    message->moves = 0;
    message->status = 0;
    message->phase = LNET_NO_PHASE;
    message->local_nid.type = NET_TYPE_ANY;
    message->queue = NULL;
    message->credits = NULL;
    message->path_load = NULL;
}

/*
 * Sends a request to its target, over the best path. It is finalized on whichever worker then
 * holds it, perhaps before this returns, and must be passed back to `sender` to be released.
 */
void lnet_send(struct lnet_worker *sender, struct lnet_message *message);

/* The same for a request that must leave by the NI with that NID, and go to exactly its target. */
void lnet_send_from_source(struct lnet_worker *sender, struct lnet_message *request,
                           const struct nid *source);

/* The same for another node's message, which keeps its destination NID unless that is failing. */
void lnet_send_forwarded(struct lnet_worker *sender, struct lnet_message *message);

/* The same for a request whose buffer is in a dma-buf. */
void lnet_send_dmabuf(struct lnet_worker *sender, struct lnet_message *request);

/* The same over a given first path, on that path's worker. The header has both its NIDs. */
void lnet_send_to_peer(struct lnd_peer *lnd_peer, struct lnet_message *message);

/* The same from any worker, for a message with a `hop`, a `queue` and a reference to that NI. */
void lnet_send_on_queue(struct lnet_worker *holder, struct lnet_message *message);

/* The published paths to exactly that NID, or NULL. They last until the worker's next task. */
const struct lnet_paths *lnet_paths_to_nid(struct lnet_worker *worker, const struct nid *nid);

/*
 * A message that stays on one worker has no `queue` and no `hop`, since its LND peer keeps the NI.
 * This sets them, with a reference to the NI, for one that needs them after it leaves that peer.
 */
void lnet_message_keep_path(struct lnet_message *message);

/* Ends a finalized message's claim on its path and its NI. */
static inline void lnet_send_release(struct lnet_worker *sender, struct lnet_message *message)
{
    if (message->path_load)
        --*message->path_load;
    if (message->queue)
        lnet_ni_put(message->queue->ni, sender);
}

/* Between the files of the send path, and for discovery. */

void lnet_send_on_path(struct lnet_worker *holder, struct lnet_message *message,
                       const struct lnet_path *path);

/* Sends by the NI in `local_nid`. Returns false if that NI does not reach the target directly. */
bool lnet_send_directly(struct lnet_worker *holder, struct lnet_message *message);

/* Passes a message that has no usable published path to the control thread. */
void lnet_send_through_control(struct lnet_node *node, struct lnet_message *message);

/* Selects a path on the control thread, which can work out what the published tables lack. */
void lnet_send_from_control(struct lnet_node *node, struct lnet_message *message);

/* Gives a message that did not arrive another path. With status 0 it was not even tried. */
void lnet_resend(struct lnet_worker *holder, struct lnet_message *message, int status);

/* Counts the outcome, and finalizes the message. */
void lnet_send_end(struct lnet_worker *holder, struct lnet_message *message, int status);

void lnet_count_failure(uint64_t counters[LNET_PEER_COUNTERS], int status);

#define LNET_ANY_ROUTED_RESPONDER UINT64_MAX

/* A hash of the NID that may answer a request, and of whether the answer is to be routed. */
static inline uint64_t lnet_responder_mark(const struct lnet_node *node, const struct nid *nid,
                                           bool routed)
{
    return lnet_hash_nid(node, nid) ^ routed;
}
