/* The objects of the o2ib LND, and the functions that its files share. */
#pragma once

#include "lnd/common/peer.h"
#include "lnd/o2ib/o2ib.h"
#include "rdma/rc/connection.h"

#include <errno.h>

/* NOOPs cost no credit. A receiver sets this many buffers aside for them. */
#define O2IB_NOOPS_MAX 2U

struct o2ib_ni {
    struct lnet_ni lnet;
    struct rc_device *device; /* the listener's */
    struct o2ib_listener *listener;
    struct cds_list_head listener_node;
    struct o2ib_endpoint endpoint;
    bool requires_privileged_port;
};

struct o2ib_queue {
    struct lnet_ni_queue lnet;
    struct rc_cq *cq; /* the control thread destroys it once `stopped` is set */
    bool stopped;
    struct cds_list_head watched; /* peers that may have a deadline */
    struct timer sweep;
};

struct o2ib_peer {
    struct lnd_peer lnet;
    struct cds_list_head connections;   /* in any state */
    struct cds_list_head active;        /* those that take new messages, the next one first */
    struct cds_list_head waiting;       /* messages that have no connection or credit yet */
    struct o2ib_connection *last_heard; /* or NULL */
    uint32_t connection_count;
    struct flush flush;
    struct cds_list_head watched_node;
    uint64_t incarnation; /* 0 until known */
    bool has_restarted;   /* and LNet has not been told yet */
    nanos needed_at;      /* when it last had a connection or a message */

    /* The active side. It makes one connection at a time. */
    struct o2ib_connection *connecting;
    struct o2ib_parameters ceiling; /* from the peer's rejects; zeros where it has named none */
    uint64_t ceiling_incarnation;   /* that named it */
    bool probing;                   /* connect even though no message waits */
    bool wants_more;                /* connect until there are conns_per_peer */
    uint32_t rejects;
    uint32_t failures;
    nanos reconnect_at;
};

enum o2ib_state {
    O2IB_CONNECTING,
    O2IB_ACCEPTING,
    O2IB_ACCEPTED, /* on iWARP, until the active side has sent its first frame */
    O2IB_ACTIVE,
    O2IB_DRAINING, /* it takes no new message, and closes once its transfers have ended */
    O2IB_CLOSING,
    O2IB_CLOSED, /* the QP is gone, but LNet or the registrar still has a transfer */
};

enum o2ib_step {
    O2IB_FREE,
    O2IB_AWAIT_MATCH, /* incoming: LNet has told the message to wait */

    /* The sink of a PUT_REQ. */
    O2IB_GRANT,
    O2IB_SEND_ACK,
    O2IB_AWAIT_DONE,
    O2IB_AWAIT_REVOKE,

    /* The source of a PUT_REQ or a GET_REQ. */
    O2IB_AWAIT_ACK,
    O2IB_WRITE,

    /* The GET_REQ of o2ib_send_ping(). */
    O2IB_AWAIT_GET_DONE,

    /* The frame of `end_type`. */
    O2IB_SEND_END,
    O2IB_AWAIT_COMPLETIONS,
};

/* An exchange of several frames, or an IMMEDIATE that waits. */
struct o2ib_transfer {
    struct o2ib_connection *connection;
    struct lnet_message *message; /* NULL once it has been returned to LNet */
    enum o2ib_step step;
    bool incoming;         /* the peer began it, with a credit that we owe when it ends */
    bool awaits_registrar; /* for an MR or a grant */
    uint8_t end_type;      /* of the frame that ends it, whichever side sends that */
    uint32_t posted;       /* WRs that have not completed, not counting a PUT_REQ or a PUT_ACK */
    int status;            /* for its message */
    int overdue;           /* for its message if the connection closes first; or 0 */
    int32_t wire_status;   /* for the frame that ends it */
    uint64_t cookie;       /* a generation, and its index in the connection */
    uint64_t peer_cookie;
    nanos deadline; /* at which the connection is closed */
    struct cds_list_head node;
    struct cds_list_head ready_node;

    /* A receive buffer that is held back, since it has the payload or the descriptor. */
    const uint8_t *frame;
    uint8_t *payload_copy; /* of a waiting IMMEDIATE that has outlived its QP */

    /* The WRITEs. */
    struct o2ib_descriptor descriptor;
    uint32_t fragment;
    uint32_t fragment_offset;
    uint32_t written;

    struct rc_grant grant;
    struct lnet_slab *slab; /* stands in for a sink of several slices */
    struct flush slab_retry;
    struct lnet_registration_request registration;
};

/*
 * The peer's credits are always in one of three places: `peer_credits`, an incoming transfer, or
 * `owed`. An outgoing transfer stands for the receive buffer that is reserved for its answer. So
 * `depth` transfers of each direction are enough.
 */
struct o2ib_connection {
    struct o2ib_peer *peer;
    struct rc_connection *rc; /* NULL once closed */
    enum o2ib_state state;
    bool is_initiator;
    bool owes_first_frame; /* on iWARP, the passive side waits for it */
    uint8_t first_probes;  /* on iWARP, those that have followed it */
    int status;            /* for the messages that its closing ends */
    uint32_t wrs_to_prove; /* it may be stale, and takes no message until so many have completed */
    struct o2ib_endpoint local;
    struct o2ib_endpoint remote;
    struct o2ib_parameters parameters; /* requested, and then agreed */

    uint32_t credits;
    uint32_t peer_credits;
    uint32_t owed;
    uint32_t posted; /* WRs */
    uint32_t noops_posted;

    struct cds_list_head node;
    struct cds_list_head active_node;
    struct cds_list_head transfers;
    struct cds_list_head ready; /* transfers with something to post, which needs no credit */
    struct cds_list_head free_transfers;
    uint32_t outgoing_count; /* of its transfers */

    nanos created_at;
    nanos spent_at;    /* when it last spent a credit */
    nanos heard_at;    /* a frame */
    nanos progress_at; /* a completion, or a post when none was outstanding */
    nanos drain_deadline;
    struct lnet_connection_counters counters;

    /* A ring of the IMMEDIATEs that are posted. One that has ended early leaves a NULL. */
    struct lnet_message **sending;
    uint32_t next_sending;
    uint32_t capacity; /* the requested depth: the ring's size, and half of `transfer_table`'s */
    struct o2ib_transfer transfer_table[];
};

static inline struct o2ib_ni *o2ib_ni_of(const struct lnet_ni *ni)
{
    return CONTAINER_OF(ni, struct o2ib_ni, lnet);
}

static inline struct o2ib_peer *o2ib_peer_of(struct lnd_peer *lnd_peer)
{
    return CONTAINER_OF(lnd_peer, struct o2ib_peer, lnet);
}

static inline struct o2ib_queue *o2ib_queue_of(const struct o2ib_peer *peer)
{
    return CONTAINER_OF(peer->lnet.queue, struct o2ib_queue, lnet);
}

static inline struct lnet_ni *o2ib_peer_ni(const struct o2ib_peer *peer)
{
    return peer->lnet.queue->ni;
}

static inline struct lnet_worker *o2ib_worker(const struct o2ib_peer *peer)
{
    return peer->lnet.queue->owner;
}

static inline nanos o2ib_now(const struct o2ib_peer *peer)
{
    return peer->lnet.queue->owner->loop.now;
}

static inline const struct rc_device_info *o2ib_device_info(const struct o2ib_peer *peer)
{
    return rc_device_info(o2ib_ni_of(o2ib_peer_ni(peer))->device);
}

/* How long a transfer, or a wait for a credit, may take before the connection is closed. */
static inline nanos o2ib_timeout(const struct o2ib_peer *peer)
{
    const struct lnet_ni *ni = o2ib_peer_ni(peer);
    uint32_t seconds = ni->tunables.lnd[O2IB_TIMEOUT];

    return seconds ? seconds * SECOND : ni->node->transfer_timeout;
}

/* The status of a message on a queue that has stopped. */
static inline int o2ib_stopped_status(const struct o2ib_peer *peer)
{
    return lnet_node_is_stopping(o2ib_peer_ni(peer)->node) ? -ESHUTDOWN : -ENETDOWN;
}

/* listener.c, on the control thread */

/* Gives the NI the device at its address, which is opened unless another NI has it. */
int o2ib_listener_take(struct o2ib_ni *ni, const struct o2ib_options *options, struct error *error);
void o2ib_listener_release(struct o2ib_listener *listener);

/* The NI gets requests, and fails with the device, between these calls. It may leave twice. */
void o2ib_listener_join(struct o2ib_ni *ni);
void o2ib_listener_leave(struct o2ib_ni *ni);

/* peer.c */

void o2ib_peer_open(struct lnd_peer *lnd_peer);
void o2ib_peer_leave(struct lnd_peer *lnd_peer);
void o2ib_peer_probe(struct lnd_peer *lnd_peer);
void o2ib_peer_interrupt(struct lnd_peer *lnd_peer);
bool o2ib_peer_housekeep(struct lnd_peer *lnd_peer);
unsigned o2ib_peer_disconnect(struct lnd_peer *lnd_peer);
void o2ib_peer_reset_counters(struct lnd_peer *lnd_peer);
void o2ib_peer_describe(struct lnd_peer *lnd_peer, lnet_connection_visitor *visit, void *context);
bool o2ib_peer_is_busy(struct o2ib_peer *peer);

/* Checks the peer's deadlines, and watches it again if it still has any. */
void o2ib_peer_sweep(struct o2ib_peer *peer);

/* Records the incarnation, and closes the connections of any other. */
void o2ib_peer_learn_incarnation(struct o2ib_peer *peer, uint64_t incarnation);

static inline void o2ib_peer_watch(struct o2ib_peer *peer)
{
    struct o2ib_queue *queue = o2ib_queue_of(peer);

    if (list_is_member(&peer->watched_node) || queue->stopped)
        return;
    list_join(&peer->watched_node, &queue->watched);
    worker_timer_ensure(queue->lnet.worker, &queue->sweep, LNET_SWEEP_INTERVAL);
}

/* At the end of the loop iteration, posts what can be posted, and connects if that is needed. */
static inline void o2ib_peer_flush_soon(struct o2ib_peer *peer)
{
    worker_flush_soon(peer->lnet.queue->worker, &peer->flush);
}

/* connection.c */

extern const struct rc_handlers o2ib_handlers;

/* NULL without memory. The caller sets `rc`, or destroys it. */
struct o2ib_connection *o2ib_connection_create(struct o2ib_peer *peer, enum o2ib_state state,
                                               struct o2ib_parameters parameters);
void o2ib_connection_destroy(struct o2ib_connection *connection);

/* The options for rc_connect() or rc_accept(), with a CONNREQ or a CONNACK. */
struct rc_options o2ib_connection_options(struct o2ib_connection *connection, enum o2ib_type type);

/* From now on it takes messages. */
void o2ib_connection_activate(struct o2ib_connection *connection);

/* These only begin to close it. Its messages end later, with `status`. */
void o2ib_connection_close(struct o2ib_connection *connection, int status);

/* The same after a failure, which is logged and lowers the path's health. */
void o2ib_connection_fail(struct o2ib_connection *connection, int status, const char *cause);

void o2ib_connection_drain(struct o2ib_connection *connection);

/* Returns whether it still has a deadline. */
bool o2ib_connection_sweep(struct o2ib_connection *connection);

static inline bool o2ib_connection_is_busy(struct o2ib_connection *connection)
{
    return connection->posted || !cds_list_empty(&connection->transfers);
}

static inline bool o2ib_connection_may_post(const struct o2ib_connection *connection)
{
    return connection->state == O2IB_ACTIVE || connection->state == O2IB_DRAINING;
}

/*
 * Whether the credits that are owed are worth a NOOP. Two of half the depth use up all credits, and
 * a peer that has spent all has seen every earlier NOOP. So at most two are on their way.
 */
static inline bool o2ib_connection_owes_noop(const struct o2ib_connection *connection)
{
    return 2 * connection->owed >= connection->parameters.depth ||
           (connection->peer_credits == 0 && connection->owed != 0);
}

/* The buffer that the credit stands for must have been reposted. */
static inline void o2ib_connection_owe_credit(struct o2ib_connection *connection)
{
    connection->owed++;
    if (o2ib_connection_owes_noop(connection))
        o2ib_peer_flush_soon(connection->peer);
}

/* connect.c: the active side */

/* What we ask for, and the most that we accept. */
struct o2ib_parameters o2ib_own_parameters(const struct lnet_ni *ni);

/* Returns whether a connection is being made, or will be. */
bool o2ib_connect_if_needed(struct o2ib_peer *peer);
void o2ib_connect_accepted(struct o2ib_connection *connection, const struct rc_private_data *data);
void o2ib_connect_failed(struct o2ib_connection *connection, const struct rc_failure *failure);
void o2ib_connect_sweep(struct o2ib_connection *connection);

/* accept.c: the passive side */

/* Runs on the registrar. */
void o2ib_accept_request(const struct lnet_ni *ni, struct rc_connection *rc,
                         const struct rc_request *details);

/* send.c */

void o2ib_send(struct lnd_peer *lnd_peer, struct lnet_message *message);
void o2ib_send_flush(struct flush *flush);

/* Makes the peer's device show that it still has the connection. */
void o2ib_send_probe(struct o2ib_connection *connection);

/* Makes the peer send a frame on a connection that has just become active. */
void o2ib_send_ping(struct o2ib_connection *connection);
void o2ib_take_completion(void *context, struct verbs_wr_context wr, bool ok);

/* Ends the posted IMMEDIATEs that are overdue. Their payloads have been copied. */
void o2ib_send_expire(struct o2ib_connection *connection);

/* receive.c */

void o2ib_take_frame(void *context, const uint8_t *bytes, uint32_t length);
void o2ib_resume(struct lnet_message *message, int status);

/* transfer.c */

/* There is always one; see struct o2ib_connection. */
struct o2ib_transfer *o2ib_transfer_create(struct o2ib_connection *connection, bool incoming);

/* The transfer that a cookie names, if it is at that step. Else NULL. */
struct o2ib_transfer *o2ib_transfer_find(struct o2ib_connection *connection, uint64_t cookie,
                                         enum o2ib_step step);

/* Leaves the step to the peer's flush. If the connection has closed, ends the transfer. */
void o2ib_transfer_queue(struct o2ib_transfer *transfer, enum o2ib_step step);

/* Ends it with a frame that has `wire_status`. Its message, if it has one, gets `status`. */
void o2ib_transfer_answer(struct o2ib_transfer *transfer, int32_t wire_status, int status);

/* The same for a transfer that has failed here, and whose peer can write nothing. */
void o2ib_transfer_refuse(struct o2ib_transfer *transfer, int status);

/* Frees it and returns its message to LNet. This frees a closed connection with its last. */
void o2ib_transfer_finalize(struct o2ib_transfer *transfer, int status);

/* Ends it because its connection is closing. */
void o2ib_transfer_abort(struct o2ib_transfer *transfer);

void o2ib_transfer_release_frame(struct o2ib_transfer *transfer);
void o2ib_transfers_sweep(struct o2ib_connection *connection);

/* The QP is gone. Ends all but those that LNet or the registrar has. */
void o2ib_transfers_abort(struct o2ib_connection *connection);

static inline void o2ib_transfer_enter(struct o2ib_transfer *transfer, enum lnet_phase phase)
{
    if (transfer->message)
        lnet_message_enter(o2ib_worker(transfer->connection->peer), transfer->message, phase);
}

/* memory.c. A transfer that must wait there is queued again, or ended, later. */

int o2ib_region_register(struct lnet_ni *ni, struct lnet_region *region, enum lnet_access access,
                         struct lnet_registration **registration, struct error *error);

/* The lkey and address of a slice of its source. False if it must wait. */
bool o2ib_transfer_find_source(struct o2ib_transfer *transfer, const struct lnet_slice *slice,
                               struct verbs_address *local);

/* Lets the peer write the message's buffer, and nothing else. False if it must wait. */
bool o2ib_transfer_grant(struct o2ib_transfer *transfer);

/* Finalizes it with `status`, once the peer can no longer write. */
void o2ib_transfer_revoke(struct o2ib_transfer *transfer, int status);

/* fault.c, for a worker that has fault rules. A `type` is a frame's, or O2IB_TYPE_WRITE. */

#define O2IB_TYPE_WRITE (O2IB_GET_DONE + 1)

const struct lnet_fault *o2ib_fault_at(const struct o2ib_peer *peer, uint8_t type,
                                       enum lnet_fault_action action);

/* Whether a rule has made the post or the completion fail. The connection is then closing. */
bool o2ib_fault_fails(struct o2ib_connection *connection, uint8_t type,
                      enum lnet_fault_action action);
