/*
 * What LNet asks of a transport, and what it offers one.
 *
 * An NI is a local interface. It has a port on each worker that serves it. A link joins a port to
 * one interface of a peer; lnet_ni_queue_for() says whose, and the answer never changes. A
 * transport embeds these three at the start of its own objects.
 */
#pragma once

#include "lnet/diag/counters.h"
#include "lnet/msg/message.h"
#include "wire/ping.h"

#define LNET_NIS_MAX 64U
#define LNET_WORKERS_MAX 64U

/* How often deadlines are checked, by whoever holds the message. */
#define LNET_SWEEP_INTERVAL (25 * MILLISECOND)

/* A link whose sends make no progress for this long is reported with lnd_peer_report_failure(). */
#define LNET_STALL_TIME SECOND

struct lnet_node;
struct lnet_lnd;

struct lnet_tunables {
    uint32_t peer_timeout; /* seconds */
    uint32_t peer_credits;
    uint32_t credits;
    uint32_t conns_per_peer;
};

/* What the daemon tells a transport about an interface that it is to open. */
struct lnet_ni_options {
    net_id net;
    const char *interface;
    struct lnet_tunables tunables;
    uint64_t workers; /* a bit for each worker that serves it */
};

/* The control thread's. After lnet_ni_add(), what workers read changes only while they pause. */
struct lnet_ni {
    const struct lnet_lnd *lnd;
    struct lnet_node *node;
    struct nid nid;
    char interface[64];
    struct lnet_tunables tunables;
    bool has_address; /* it has a small EFA NID, so pings carry `address` */
    struct efa_address address;
    int numa_node; /* -1 if unknown */
    bool failed;
    unsigned index;
    unsigned queue_count;
    struct lnet_ni_queue *queues[LNET_WORKERS_MAX];
    _Atomic bool up;
};

struct lnet_ni_queue {
    struct lnet_ni *ni;
    struct lnet_worker *owner;
    struct worker *worker; /* the owner's loop */

    /* LNet's own. */
    struct rcu_table *lnd_peers;
    uint32_t lnd_peer_count;
    uint32_t credits;
    uint32_t in_flight;
    struct cds_list_head backlogged; /* links with messages that wait for a credit */
    struct cds_list_head ready;      /* of those, the ones that are not short of their own */
    struct flush drain;
    struct timer sweep;
    struct timer housekeep;
    struct lnet_traffic closed_traffic; /* of links that are gone */
    struct lnd_peer *recent_peers[NID_SLOTS];
};

struct lnd_peer {
    struct lnet_ni_queue *queue;
    struct nid nid;

    /* LNet's own. */
    struct nid primary; /* of the peer's node, as of `primary_generation` */
    uint32_t primary_generation;
    uint32_t peers_removed; /* the node's count, when the peer table last heard of this link */
    uint32_t in_flight;
    uint32_t most_in_flight;
    uint32_t held;     /* messages that point here */
    uint32_t requests; /* of those, our own PUTs and GETs */
    uint32_t unread;   /* of those, PUTs on lazy portals whose payload is still with the peer */
    nanos next_complaint;
    struct lnet_traffic traffic;
    struct cds_list_head backlog;
    struct cds_list_head backlogged_node;
    struct cds_list_head ready_node;
    struct rcu_table_node table_node;
    struct task opened;
    struct task closed;
};

#define LNET_CONNECTION_QPS_SHOWN 8U

/* A connection as `conn show` gives it. The strings are constants. */
struct lnet_connection_info {
    const char *role;
    const char *state;
    const char *type; /* NULL where connections have no types */
    unsigned version;
    uint64_t local_epoch;
    uint64_t peer_epoch;
    bool has_qps;
    uint16_t local_qp;
    uint32_t peer_qp_count;
    uint16_t peer_qps[LNET_CONNECTION_QPS_SHOWN];
    nanos created_at;
    nanos used_at;
    uint32_t in_flight;
    uint32_t queued;
    struct lnet_connection_counters counters;
};

typedef void lnet_connection_visitor(const struct lnet_connection_info *info, void *context);

/* Functions marked optional may be NULL. */
struct lnet_lnd {
    size_t peer_size;
    bool joins_address_sizes; /* whether a small NID can reach a large one */

    /* On the port's worker. */

    /* Prepares a link that is zeroed beyond LNet's part. */
    void (*open_peer)(struct lnd_peer *lnd_peer);

    /*
     * Sends the header and, for a PUT or a REPLY, the buffer. Ends, now or later, in one call of
     * lnet_message_sent(), _undelivered() or _fetched(), after which the buffer is not touched.
     */
    void (*send)(struct lnd_peer *lnd_peer, struct lnet_message *message);

    /*
     * Optional, but for LNET_PAYLOAD_FOLLOWS: a waiting message may go on now (0), or never will.
     * Either way the transport goes on to lnet_message_received().
     */
    void (*resume)(struct lnet_message *message, int status);

    /* Optional: a response has not come, so check that the peer is still the one we know. */
    void (*probe)(struct lnd_peer *lnd_peer);

    /* Once a second. Returns false if the transport has no more use for the link. */
    bool (*housekeep)(struct lnd_peer *lnd_peer);

    /* Optional: the link is about to be freed, so take it off the worker's lists. */
    void (*leave_peer)(struct lnd_peer *lnd_peer);

    /* Optional. */
    void (*describe)(struct lnd_peer *lnd_peer, lnet_connection_visitor *visit, void *context);

    /* Optional: the interface has gone down, so end what is under way on this link. */
    void (*interrupt)(struct lnd_peer *lnd_peer);

    /* Optional: at the operator's word, ends connections for new ones. Says how many. */
    unsigned (*disconnect)(struct lnd_peer *lnd_peer);

    /* Optional: zeroes the counters of the link's connections. */
    void (*reset_counters)(struct lnd_peer *lnd_peer);

    /* Optional: whether it owes a peer something for which a stopping node should wait. */
    bool (*owes_answers)(struct lnet_ni_queue *queue);

    /* On the control thread. */

    /* Optional: makes a region usable by the device, and keeps the result in the region. */
    int (*add_region)(struct lnet_ni *ni, struct lnet_region *region, struct error *error);
    void (*remove_region)(struct lnet_ni *ni, struct lnet_region *region);

    /* Optional: releases what the transport's part of a link holds. LNet frees the link. */
    void (*close_peer)(struct lnd_peer *lnd_peer);

    /*
     * Ends every message, and refuses later ones. It may come twice, and the workers may be
     * running. Tasks that are already in the mail, or that it posts, still run.
     */
    void (*stop)(struct lnet_ni *ni);

    /* Optional: whether a stopped NI still has tasks of its own that will post others. */
    bool (*has_mail)(struct lnet_ni *ni);

    /* Frees the NI and its ports, after lnet_ni_queue_destroy() of each. No link or task is left.
     */
    void (*destroy)(struct lnet_ni *ni);
};

/* Setting up, on the control thread. The transport then fills in the NID, and adds the NI. */

void lnet_ni_init(struct lnet_ni *ni, struct lnet_node *node, const struct lnet_lnd *lnd,
                  const struct lnet_ni_options *options);

/* Calls `create` for each of `workers`, and stops at the first failure. */
int lnet_ni_create_queues(struct lnet_ni *ni, uint64_t workers,
                          int (*create)(struct lnet_ni *, struct lnet_worker *, struct error *),
                          struct error *error);

/* Appends the port to the NI's, also if it fails. */
int lnet_ni_queue_init(struct lnet_ni_queue *queue, struct lnet_ni *ni, struct lnet_worker *owner,
                       struct error *error);
void lnet_ni_queue_destroy(struct lnet_ni_queue *queue);

/* Puts the NI into use, up. From a success on, the node stops and destroys it. */
int lnet_ni_add(struct lnet_ni *ni, struct error *error);

void lnet_ni_set_up(struct lnet_ni *ni, bool up);

/* Takes it down for good. Only removing it and opening it again mends that. */
void lnet_ni_fail(struct lnet_ni *ni, const char *cause);

/* Runs the function for each port, on that port's worker, and waits for it. */
void lnet_ni_call_queues(struct lnet_ni *ni, void (*function)(struct lnet_ni_queue *));

/* The port that owns the link to a peer. Any thread may ask. */
struct lnet_ni_queue *lnet_ni_queue_for(const struct lnet_ni *ni, const struct nid *peer);

/* Links, on the port's worker. A pointer stays good until tend() has returned false. */

struct lnd_peer *lnd_peer_look_up(struct lnet_ni_queue *queue, const struct nid *peer);
struct lnd_peer *lnd_peer_open(struct lnet_ni_queue *queue, const struct nid *peer);

static inline struct lnd_peer *lnd_peer_find(struct lnet_ni_queue *queue, const struct nid *peer)
{
    struct lnd_peer *lnd_peer = queue->recent_peers[nid_slot(peer)];

    return lnd_peer && nid_equal(&lnd_peer->nid, peer) ? lnd_peer : lnd_peer_look_up(queue, peer);
}

/* Finds the link or makes it. NULL at the limit of links, or without memory. */
static inline struct lnd_peer *lnd_peer_get(struct lnet_ni_queue *queue, const struct nid *peer)
{
    struct lnd_peer *lnd_peer = lnd_peer_find(queue, peer);

    return lnd_peer ? lnd_peer : lnd_peer_open(queue, peer);
}

/* The same for a peer that calls. The limit is lower, so that callers leave room for our own. */
struct lnd_peer *lnd_peer_admit(struct lnet_ni_queue *queue, const struct nid *peer);

void lnet_ni_queue_for_each_peer(struct lnet_ni_queue *queue,
                                 void (*visit)(struct lnd_peer *, void *), void *context);

/* The path has failed or stalled: lowers its health, so that traffic takes another. */
void lnd_peer_report_failure(struct lnd_peer *lnd_peer);

/* A handshake has ended well. `restarted` says that the peer is a new incarnation. */
void lnd_peer_established(struct lnd_peer *lnd_peer, bool restarted);

/* Sending. */

/* The message has left (0), or has failed and may have arrived all the same. */
void lnet_message_sent(struct lnet_message *message, int status);

/* The message has failed and certainly did not arrive, so another path may take it. */
void lnet_message_undelivered(struct lnet_message *message, int status);

/* The transport has filled a GET's sink itself, and no REPLY will come. */
void lnet_message_fetched(struct lnet_message *message, uint32_t length);

/*
 * 0, or the status with which the holder must now end the message: it is late, it was unlinked, or
 * the node is stopping. One that has `begun` to move gets a second to finish in the last two cases.
 */
int lnet_message_overdue(struct lnet_message *message, const struct lnet_worker *holder,
                         bool begun);

/* Receiving. */

enum lnet_arrival {
    LNET_PAYLOAD_FOLLOWS, /* in the frame or the stream; such a message never waits */
    LNET_PAYLOAD_REMOTE,  /* a PUT or a REPLY whose payload stays at the sender until we fetch it */
    LNET_DIRECT_GET,      /* a GET whose sender fetches the buffer itself, with no REPLY */
};

/*
 * Takes a header that has passed lnet_header_decode(). On 0 the transport moves buffer.length bytes
 * (after resume(), if the message is waiting), discards the rest of the payload, and calls
 * lnet_message_received(). Otherwise the message is dropped and counted: -ENODATA if nothing wants
 * it, -ENOMEM, or -EPROTO if no honest peer sends such a header.
 */
int lnet_accept(struct lnd_peer *lnd_peer, const struct lnet_header *header,
                enum lnet_arrival arrival, struct lnet_message **accepted);

void lnet_message_received(struct lnet_message *message, int status);

/* lnet_accept(), the copy and lnet_message_received() in one, for a payload that is all at hand. */
int lnet_receive(struct lnd_peer *lnd_peer, const struct lnet_header *header,
                 const uint8_t *payload);

/* Counts bytes from a peer that make no sense, and logs why within a limit. `from` may be NULL. */
void lnet_count_malformed(struct lnet_worker *worker, const struct lnet_ni *ni,
                          const struct nid *from, const char *cause);
