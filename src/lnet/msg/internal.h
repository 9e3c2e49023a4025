/* What the files of LNet's data path offer each other. */
#pragma once

#include "lnet/client.h"
#include "lnet/core/node.h"

/* message.c */

static inline struct lnet_message *lnet_task_message(struct task *task)
{
    return CONTAINER_OF(task, struct lnet_message, task);
}

static inline struct lnet_message *lnet_list_message(struct cds_list_head *node)
{
    return CONTAINER_OF(node, struct lnet_message, node);
}

/* Clears the fields that say what a message is for. The others are set where they matter. */
static inline void lnet_message_reset(struct lnet_message *message)
{
    message->waiting = false;
    message->met_congestion = false;
    message->holds_credit = false;
    message->owns_payload = false;
    message->may_be_delayed = false;
    message->phase = LNET_NO_PHASE;
    message->status = 0;
    message->abandoned = NULL;
    message->operation = NULL;
    message->entry = NULL;
    message->request = NULL;
    message->node.next = NULL;
}

/* NULL if the worker has too many. */
static inline struct lnet_message *lnet_message_create(struct lnet_worker *worker)
{
    struct lnet_message *message = pool_take(&worker->messages);

    if (message) {
        lnet_message_reset(message);
        message->pool_owner = worker;
        message->buffer = (struct lnet_buffer){0};
        message->deadline = lnet_transfer_deadline(worker);
    }
    return message;
}

void lnet_message_free(struct lnet_worker *holder, struct lnet_message *message);

void lnet_count_failure(uint64_t counters[LNET_COUNTERS], int status);

/* operation.c */

struct lnet_operation {
    /* Whoever holds the request may use these. */
    struct lnet_message request;
    unsigned resends;
    bool fetched;

    /* Constant from the start. */
    struct lnet_client *client;
    struct nid target;
    struct nid source; /* if its type is not that of the any-NID */
    nanos started_at;
    uint32_t tag;
    bool exact_nid;
    bool wants_response;

    /* Constant too, but set only if it wants a response, like all else that concerns one. */
    bool send_event;
    bool truncate;
    struct lnet_buffer buffer;
    nanos deadline;

    /* A response claims the operation by swapping its cookie here for 0. So does giving up. */
    _Atomic uint64_t awaited;
    _Atomic uint64_t asked; /* see lnet_responder_mark() */
    _Atomic bool abandoned;

    /* The home worker's. */
    uint32_t generation;
    bool request_is_back;
    bool response_is_due;
    struct lnet_message *response;
    uint32_t *gauge;
    struct cds_list_head awaiting_node;
};

/* Stands for who may answer a request, and whether through a router. */
static inline uint64_t lnet_responder_mark(const struct lnet_node *node, const struct nid *nid,
                                           bool routed)
{
    return lnet_hash_nid(node, nid) ^ routed;
}

void lnet_operations_init(struct lnet_worker *worker);

/* The request has ended, well or not; it goes home from `holder`. */
void lnet_operation_request_ended(struct lnet_worker *holder, struct lnet_message *request,
                                  int status);

/* Ends the operations whose response was to come by that interface. */
void lnet_operations_abort(struct lnet_worker *home, const struct lnet_ni *ni);

/* Ties an incoming ACK or REPLY to its operation. False if none waits for it from that peer. */
bool lnet_operation_claim(struct lnet_message *response);
void lnet_operation_responded(struct lnet_message *response);

/* send.c */

/* Picks a path for a new request and passes it to that path's worker. */
void lnet_send_request(struct lnet_worker *home, struct lnet_operation *operation);

/* The same on the control thread, which can work out what the tables do not hold. */
void lnet_send_request_slowly(struct lnet_node *node, struct lnet_message *request);

/* A request that never arrived gets another path. With status 0 it was not even tried. */
void lnet_send_request_again(struct lnet_worker *holder, struct lnet_message *request, int status);

/* link.c */

/* The end of an interface: closes every link of the port, and leaves nothing on its worker. */
void lnet_ni_queue_close_peers(struct lnet_ni_queue *queue);

/* The NI has gone down. */
void lnet_ni_queue_interrupt(struct lnet_ni_queue *queue);

/* report.c */

void lnd_peer_refresh(struct lnd_peer *lnd_peer, uint32_t generation);

/* The primary NID of the link's peer. */
static inline const struct nid *lnd_peer_primary(struct lnd_peer *lnd_peer)
{
    uint32_t generation =
        atomic_load_explicit(&lnd_peer->queue->ni->node->primary_generation, memory_order_acquire);

    if (lnd_peer->primary_generation != generation)
        lnd_peer_refresh(lnd_peer, generation);
    return &lnd_peer->primary;
}

/* outgoing.c */

void lnd_peer_send(struct lnd_peer *lnd_peer, struct lnet_message *message);

/* credit.c */

void lnet_credits_init(struct lnet_ni_queue *queue);

/* Gives the message to the transport: at once, or when it has a credit. */
void lnet_credit_send(struct lnd_peer *lnd_peer, struct lnet_message *message);

/* Does nothing if the message holds none. */
void lnet_credit_return(struct lnd_peer *lnd_peer, struct lnet_message *message);

/* Lets the requests that wait for a credit choose their path again. */
void lnd_peer_reroute_backlog(struct lnd_peer *lnd_peer);

/* portal.c and entry.c */

enum lnet_match {
    LNET_MATCH_NONE,
    LNET_MATCH_FOUND,
    LNET_MATCH_REFUSED, /* an entry matched but cannot take it, which ends the search */
};

struct lnet_me {
    struct lnet_me *_Atomic next;
    struct lnet_me_spec spec;
    struct lnet_client *client;
    _Atomic uint64_t state; /* see entry.c */
    _Atomic bool abandoned;
    struct lnet_me *previous; /* under its chain's lock; the first entry's is the last */

    /* The home worker's. */
    uint32_t finished;
    bool listed;
    struct cds_list_head limbo_node;
};

struct lnet_portals *lnet_portals_create(void);
void lnet_portals_destroy(struct lnet_portals *portals);
void lnet_portal_insert(struct lnet_node *node, struct lnet_me *entry);
void lnet_portal_remove(struct lnet_node *node, struct lnet_me *entry);
bool lnet_portal_is_lazy(const struct lnet_node *node, uint32_t portal);

/* The workers that hold PUTs for the portal. Each call is a full barrier among these three. */
void lnet_portal_add_waiter(struct lnet_node *node, uint32_t portal, unsigned worker);
void lnet_portal_remove_waiter(struct lnet_node *node, uint32_t portal, unsigned worker);
uint64_t lnet_portal_waiters(struct lnet_node *node, uint32_t portal);

/* Finds an incoming PUT or GET its entry and its buffer. */
enum lnet_match lnet_portal_match(struct lnet_message *message);

/* Takes a share of an entry whose bits match. */
enum lnet_match lnet_me_take(struct lnet_me *entry, struct lnet_message *message);

/* The transfer has ended; the message goes to the entry's home, to become an event. */
void lnet_me_finalize(struct lnet_message *message, int status);

void lnet_mes_init(struct lnet_worker *worker);

/* lazy.c */

void lnet_lazy_init(struct lnet_worker *worker);

/* Whether older PUTs are about to be offered to this portal, and so go first. */
static inline bool lnet_lazy_goes_first(const struct lnet_worker *worker, uint32_t portal)
{
    return worker->lazy.waiting[portal].next != &worker->lazy.waiting[portal] &&
           (atomic_load_explicit(&worker->lazy.to_offer, memory_order_relaxed) >> portal & 1);
}

/* Makes room for an unmatched PUT. Returns FOUND if it can be received now or waited for. */
enum lnet_match lnet_lazy_admit(struct lnet_message *message, enum lnet_arrival arrival);

/* The copy of an admitted PUT is complete, or has failed. */
void lnet_lazy_copied(struct lnet_message *message, int status);

/* Drops the PUTs that came by the port. */
void lnet_lazy_abort(struct lnet_ni_queue *queue);

/* The portal has an entry that it did not have. */
void lnet_lazy_announce(struct lnet_node *node, uint32_t portal);

/* delay.c */

void lnet_delays_init(struct lnet_worker *worker);

/* Returns whether a fault rule holds the message up. If so, `go_on` gets it later. */
bool lnet_delay(struct lnet_message *message, void (*go_on)(struct lnet_message *, int status));
void lnet_delays_abort(struct lnet_ni_queue *queue);

/* receive.c */

/* Counts and frees an incoming message that nothing took. */
void lnet_message_drop(struct lnet_message *message);

/* loopback.c */

int lnet_loopback_open(struct lnet_node *node, struct error *error);
