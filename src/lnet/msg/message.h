/* An LNet message on its way out or in. It belongs to one worker at a time, and moves as a task. */
#pragma once

#include "base/worker.h"
#include "lnet/diag/timings.h"
#include "wire/header.h"

struct lnet_me;
struct lnd_peer;
struct lnet_operation;
struct lnet_ni_queue;
struct lnet_region;
struct lnet_worker;

struct lnet_buffer {
    struct lnet_region *region; /* NULL if the length is 0, or for a payload that must wait */
    uint8_t *data;
    uint32_t length;
};

struct lnet_message {
    struct lnet_header header;

    /*
     * Outgoing: the payload, or the sink of a GET. Incoming: where the part of the payload that is
     * wanted goes, or the source of a GET.
     */
    struct lnet_buffer buffer;

    struct lnd_peer *lnd_peer;
    nanos deadline;
    bool waiting; /* incoming, and parked on a lazy portal or by a fault rule */

    /* These two are the transport's while it has the message. */
    struct cds_list_head node;
    void *lnd_private;

    /* The rest is LNet's own. */
    struct task task;
    struct lnet_worker *pool_owner;
    const _Atomic bool *abandoned; /* set when its operation or entry is unlinked */
    nanos phase_began;
    enum lnet_phase phase;
    int status;
    bool holds_credit;
    bool met_congestion;
    bool may_be_delayed;              /* once its payload is here */
    bool owns_payload;                /* a copy on the heap, made for a lazy portal */
    struct lnet_operation *operation; /* that it is the request or the response of */
    struct lnet_me *entry;            /* that it matched */
    struct lnet_message *request;     /* of a REPLY: the GET that it answers */
    uint32_t entry_offset;
    uint32_t reply_length;
    bool wants_reply; /* an incoming GET that is not direct */
    struct lnet_ni_queue *queue;
    struct nid hop;       /* the next, or the last */
    struct nid initiator; /* the primary NID of the source's node */
};
