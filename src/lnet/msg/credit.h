/*
 * Credits bound how many messages an LND has at once, for a peer and for an NI queue. Requests and
 * responses are counted apart. Requests can be stuck at a peer that is waiting for our response,
 * so with one count two nodes could deadlock.
 */
#pragma once

#include "base/worker.h"

#include <urcu/hlist.h>

struct lnd_peer;
struct lnet_message;
struct lnet_ni_queue;
struct lnet_worker;

enum lnet_credit_class {
    LNET_CREDIT_REQUEST,
    LNET_CREDIT_RESPONSE,
    LNET_CREDIT_CLASSES,
    LNET_CREDIT_EXEMPT = LNET_CREDIT_CLASSES, /* pings, pushes and their responses */
};

#define LNET_BACKLOG_BUCKETS 256U

/* The messages of one party that wait for one peer's credits. The parties take turns. */
struct lnet_backlog {
    struct lnet_peer_credits *peer;
    uintptr_t party; /* a client, or else the messages' role */
    struct cds_list_head messages;
    struct cds_list_head turn_node;
    struct cds_hlist_node hash_node;
};

struct lnet_queue_credits {
    struct lnet_worker *owner;
    uint32_t limit;
    uint32_t peer_limit;
    uint32_t in_flight;
    uint32_t waiting;           /* messages */
    struct cds_list_head ready; /* peers with waiting messages and a credit of their own */
    struct flush drain;
    struct cds_hlist_head backlogs[LNET_BACKLOG_BUCKETS]; /* those from the worker's pool */
};

struct lnet_peer_credits {
    struct lnet_queue_credits *queue;
    uint32_t in_flight;
    uint32_t most_in_flight;
    uint32_t waiting;              /* messages */
    uint32_t turn_bytes;           /* what the first backlog has sent in its turn */
    struct cds_list_head backlogs; /* that have messages; the next to send is first */
    struct lnet_backlog first;     /* for the first party, and for any when the pool is empty */
    struct cds_list_head ready_node;
};

void lnet_credits_init_worker(struct lnet_worker *worker);
void lnet_credits_init_queue(struct lnet_ni_queue *queue);
void lnet_credits_destroy_queue(struct lnet_ni_queue *queue);
void lnet_credits_init_peer(struct lnd_peer *lnd_peer);

/* Gives the message to the LND: at once, or when it has a credit. */
void lnet_credit_send(struct lnd_peer *lnd_peer, struct lnet_message *message);

/* Does nothing if the message holds none. */
void lnet_credit_return(struct lnet_message *message);

/* Ends the wait of a backlog's messages as undelivered. With status 0 they only select again. */
void lnet_credits_fail_backlog(struct lnet_peer_credits *credits, int status);
