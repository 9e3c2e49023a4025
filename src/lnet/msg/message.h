/*
 * An LNet message on its way out or in, and the calls by which an LND moves it on. A message
 * belongs to one worker at a time, and passes to another as a task. See also lifetime.h.
 */
#pragma once

#include "lnet/diag/timings.h"
#include "lnet/mem/buffer.h"
#include "lnet/msg/credit.h"
#include "wire/header.h"

/* How often whoever holds messages checks their deadlines. */
#define LNET_SWEEP_INTERVAL (25 * MILLISECOND)

struct lnet_me;
struct lnet_ni;
struct lnet_operation;
struct lnet_router_queue;
struct lnet_slab;
struct lnet_worker;

/* With the header's type, this says what a message is. */
enum lnet_role {
    LNET_ROLE_INCOMING,
    LNET_ROLE_REQUEST,   /* a PUT or a GET of this node's */
    LNET_ROLE_RESPONSE,  /* an ACK or a REPLY of this node's */
    LNET_ROLE_FORWARDED, /* another node's, of any type; its source NID is left as it is */
    LNET_ROLES,
};

/* Where an incoming message's payload is, which says what it costs to make the message wait. */
enum lnet_arrival {
    LNET_PAYLOAD_FOLLOWS, /* behind the header, so the LND keeps it or stops reading */
    LNET_PAYLOAD_REMOTE,  /* at the sender until the LND fetches it */
    LNET_DIRECT_GET,      /* a GET whose sender fetches the buffer itself, with no REPLY */
};

/* What an incoming message whose payload follows can wait for. */
enum lnet_wait {
    LNET_WAIT_THROTTLE,
    LNET_WAIT_ME,
    LNET_WAIT_ROUTER_BUFFER,
};

/* Runs once, on the worker that holds the message, when it has been sent or received, or failed. */
typedef void lnet_finalizer(struct lnet_worker *holder, struct lnet_message *message, int status);

struct lnet_message {
    struct lnet_header header;

    /*
     * Outgoing: the payload, or the sink of a GET. Incoming: the place for as much of the payload
     * as is wanted, or the source of a direct GET.
     */
    struct lnet_buffer buffer;

    struct lnd_peer *lnd_peer;
    nanos deadline;
    bool waiting;      /* incoming: it has no buffer yet, and the LND's resume() will follow */
    uint8_t waits_for; /* an enum lnet_wait */

    /* LNet's own, for an incoming message. */
    uint8_t arrival;     /* an enum lnet_arrival */
    bool met_congestion; /* some match of it has passed over an ME of a congested client */
    bool awaits_me;      /* its last match passed over an ME that may yet take it */
    bool may_be_delayed; /* a fault rule is asked once its payload is here */

    /* These two are the LND's while it has an outgoing message. Incoming, only the second is. */
    struct cds_list_head node;
    union {
        void *lnd_private;
        uint64_t lnd_private_number;
    };

    /* The rest is LNet's own. */
    uint8_t role;    /* an enum lnet_role */
    uint8_t phase;   /* an enum lnet_phase */
    bool fetched;    /* the LND has filled a GET's sink, and no REPLY will come */
    uint8_t retries; /* the resends that count against retry_count */
    uint16_t resends;
    uint16_t moves; /* see lnet_message_should_move() */
    int status;
    uint8_t credit_class; /* an enum lnet_credit_class */
    bool exact_nid;       /* it goes to `target` itself, not to any NID of that node */
    nanos phase_began;
    lnet_finalizer *finalize;
    const _Atomic bool *unlinked; /* its operation's or its ME's flag, or NULL */
    struct task task;
    struct lnet_worker *pool_owner;
    struct nid hop; /* the neighbour that it goes to or, if incoming, that it came from */

    /* Outgoing. An incoming PUT that is to be acknowledged has a `queue` too. */
    struct nid target;
    struct nid local_nid;              /* of the NI that it must leave by, or the any-NID */
    struct lnet_ni_queue *queue;       /* with a reference to its NI, or NULL; see send.h */
    struct lnet_peer_credits *credits; /* of which it holds one, or NULL */
    uint32_t *path_load;               /* its sender's count of the path's messages, or NULL */
    _Atomic uint64_t responder;        /* who may answer it; see lnet_responder_mark() */
    struct lnet_backlog *backlog;      /* these two are for while it waits for a credit */
    struct cds_list_head deadline_node;
    nanos started_at;
    uint64_t losses_when_sent; /* its queue's `losses` then, to notice a later loss of its peer */

    /* Incoming, and a fetched GET's `initiator`. */
    union {
        struct nid initiator;    /* the primary NID of the source's node */
        struct nid previous_hop; /* once it is to be forwarded: that of the sender's node */
    };
    uint32_t me_offset;
    union {
        uint32_t offer;  /* its lazy portal's `offer` when it last found no ME */
        uint32_t ticket; /* a GET of an on-demand ME: 0 until its client has been asked */
    };
    uint32_t reply_length;
    uint32_t router_cost;
    struct lnet_me *me;
    struct lnet_slab *slab; /* that holds its payload until it has an ME, or has been forwarded */

    union {
        struct lnet_operation *operation; /* that an incoming response answers */
        struct lnet_message *get;         /* that an outgoing REPLY answers */
        struct lnet_router_queue *router_queue;
    };
};

static inline struct lnet_message *lnet_task_message(struct task *task)
{
    return CONTAINER_OF(task, struct lnet_message, task);
}

static inline struct lnet_message *lnet_list_message(struct cds_list_head *node)
{
    return CONTAINER_OF(node, struct lnet_message, node);
}

static inline bool lnet_message_is_unlinked(const struct lnet_message *message)
{
    return message->unlinked && atomic_load_explicit(message->unlinked, memory_order_relaxed);
}

/* When to call lnet_message_overdue() next, unless it is unlinked or the node stops before. */
static inline nanos lnet_message_due(const struct lnet_message *message)
{
    return lnet_message_is_unlinked(message) ? 0 : message->deadline;
}

/*
 * Returns 0, or the status with which the holder must now end the message: it is late, it was
 * unlinked, or the node is stopping. In the last two cases one that has `begun` gets a second more.
 */
int lnet_message_overdue(struct lnet_message *message, const struct lnet_worker *holder,
                         bool begun);

/*
 * For an outgoing message that waits for a connection, at each sweep. If this returns true, its
 * path is no longer among the best, and the LND ends it as undelivered with status 0.
 */
bool lnet_message_should_move(struct lnet_message *message);

/* An LND ends each outgoing message with one of these three. */

/* The message has left (0), or has failed and may have arrived all the same. */
void lnet_message_sent(struct lnet_message *message, int status);

/* The message has failed and certainly did not arrive, so it may be resent on another path. */
void lnet_message_undelivered(struct lnet_message *message, int status);

/* The LND has filled a GET's sink itself, and no REPLY will come. */
void lnet_message_fetched(struct lnet_message *message, uint32_t length);

/*
 * Takes a header that has passed lnet_header_decode(). On 0 the LND moves buffer.length bytes,
 * discards the rest of the payload, and calls lnet_message_received(). If the message is `waiting`,
 * the LND first holds its sender back until resume().
 *
 * Otherwise the message is dropped and counted. The status is -ENODATA if nothing wants it,
 * -ENOMEM, or -EPROTO if no honest peer sends such a header.
 */
int lnet_accept(struct lnd_peer *lnd_peer, const struct lnet_header *header,
                enum lnet_arrival arrival, struct lnet_message **accepted);

/*
 * The LND calls this once, when the payload has been moved or has failed. It may fail a waiting
 * message whose payload follows, without awaiting resume().
 */
void lnet_message_received(struct lnet_message *message, int status);

/*
 * For a waiting message whose payload the LND cannot keep. Copies it to the overflow, or drops it
 * and returns false.
 */
bool lnet_message_end_wait(struct lnet_message *message, const uint8_t *payload);

/* Counts bytes from a peer that make no sense, and logs why within a limit. `from` may be NULL. */
void lnet_count_malformed(struct lnet_worker *worker, const struct lnet_ni *ni,
                          const struct nid *from, const char *cause);
