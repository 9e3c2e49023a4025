/*
 * A node in this process on a virtual clock, and peers that follow a script. A peer speaks the
 * software device's wire on plain sockets, so it also decides how and when each SEND completes.
 */
#pragma once

#include "lib/node.h"
#include "lnd/efa/cm.h"
#include "lnd/efa/transfer.h"
#include "lnet/peer/peer.h"
#include "rdma/soft/frame.h"

#define OTHER_BITS 3 /* matches nothing */
#define LARGE 20000U /* needs a READ */
#define TRANSFER_TIMEOUT (49 * SECOND)

/* The checks at the end are in the test, since Criterion overlooks those of a suite's .fini. */
#define SCENARIO(suite, name)                     \
    static void suite##_##name(void);             \
    Test(suite, name, .timeout = 120)             \
    {                                             \
        world_begin(200 * MILLISECOND, end_step); \
        suite##_##name();                         \
        scenario_end();                           \
    }                                             \
    static void suite##_##name(void)

#define assert_equal(found, wanted)                                           \
    do {                                                                      \
        long long found_ = (long long)(found), wanted_ = (long long)(wanted); \
        if (found_ != wanted_)                                                \
            cr_assert_fail("%s is %lld, not %lld", #found, found_, wanted_);  \
    } while (0)

/* As UNTIL, but the clock stands still, so that no timer can stand in for a missed wake-up. */
#define UNTIL_IN_PLACE(condition)           \
    for (unsigned steps = 0; !(condition);) \
    step_in_place_again(&steps, #condition)

void step_in_place_again(unsigned *steps, const char *condition);

extern unsigned lookups;       /* pings for a small NID */
extern bool registered_online; /* whether the last registration held up RCU grace periods */

/* Faults of the node's device. */
extern struct faults {
    bool queues_broken;
    bool out_of_handles;
    bool out_of_memory;     /* for a peer's list of QPs */
    unsigned handle_limit;  /* 0: none */
    unsigned registrations; /* so many more fail */
    bool holds_lookup;      /* the next ping for a small NID stays out until lookup_fail() */
} faults;

void lookup_fail(int status);

/* Steps the peers, and checks the node's invariants. */
void end_step(void);
void check_invariants(const struct lnet_node *lnet);

/* Requires that the node holds nothing any more, and that no peer has a frame it did not expect. */
void scenario_end(void);

struct node_options {
    bool small_nid; /* and tcp0 */
    unsigned workers;
    uint32_t peer_timeout;
};

extern struct node node;
#define NODE_EFA CONTAINER_OF(node.ni, struct efa_ni, lnet)

void node_start(struct node_options options);
void node_open_efa(void);
void node_remove_efa(void); /* again, after its removal */
void node_stop(void);
unsigned node_transfers(void);

#define assert_ends(subject, wanted)          \
    do {                                      \
        const struct outcome *it = (subject); \
        UNTIL(it->ended);                     \
        assert_equal(it->status, wanted);     \
    } while (0)

/* The state is "none" if there is no such connection. */
struct lnet_connection_info node_connection(const struct nid *peer, const char *role);

#define assert_state(peer, role, wanted) \
    cr_assert_str_eq(node_connection(&(peer)->nid, role).state, wanted)

/* A peer. Each function steps the world while it waits. */

/* What its device makes of a request: EFA's codes, or no answer until peer_release(). */
enum device_answer {
    HOLD = -1,
    DELIVER = 0,
    BAD_KEY = 7,
    NO_SUCH_QP = 9,
    BUSY = 10,
    SILENT = 13,
    UNREACHABLE = 15,
};

#define PEER_KEY 0x77U       /* under which it serves the pattern */
#define PEER_BASE 0x5000000U /* at this address */
#define FIRST_DATA_QP 100U

struct arrival {
    struct efa_frame frame;
    uint16_t qp;
    nanos at;
    size_t length;
    uint8_t bytes[];
};

struct peer {
    struct nid nid;
    struct efa_address address;
    uint32_t qp_count;
    uint64_t epoch;
    uint8_t version;         /* its highest, in which it sends */
    bool grants_windows;     /* as a daemon does, and a kernel does not */
    bool scripts_handshakes; /* else it answers the node's by itself */
    enum device_answer on_handshake;
    enum device_answer on_send;
    enum device_answer on_read;

    unsigned probes;  /* that have arrived */
    unsigned reads;   /* likewise */
    unsigned refused; /* requests, by its device */
    unsigned too_new; /* frames that it has dropped for their version */
    unsigned held;
    uint32_t read_length; /* the last */

    struct efa_qp node_qp; /* from the last handshake */
    struct wires *wires;
};

/* With a large NID and 8 data QPs. Hosts count from 2. */
struct peer *peer_start(unsigned host);

/* Starts the node too, and connects as the initiator, so that it may send requests. */
struct peer *pair_start(void);

/* Gives it a small NID, and a node on its host that tells its present address to a ping. */
void peer_publish(struct peer *peer);

/* A new epoch, and so new qkeys for the data QPs. */
void peer_restart(struct peer *peer);

/* Answers the requests that its device holds. */
void peer_release(struct peer *peer, enum device_answer code);
void peer_release_first(struct peer *peer, unsigned count, enum device_answer code);

/* The oldest frame of that type. It stays valid until the world ends. */
struct arrival *peer_take(struct peer *peer, enum efa_type type);
struct efa_frame peer_expect(struct peer *peer, enum efa_type type);
unsigned peer_waiting(const struct peer *peer);
bool peer_is_quiet(struct peer *peer);

#define assert_answer(peer, type, wanted_cookie, wanted_status) \
    do {                                                        \
        struct efa_frame answer_ = peer_expect(peer, type);     \
        assert_equal(answer_.cookie, wanted_cookie);            \
        assert_equal(answer_.status, wanted_status);            \
    } while (0)

/* A well-formed frame from the peer. A request is for `length` bytes. */
struct efa_frame peer_frame(struct peer *peer, enum efa_type type);
struct efa_frame peer_request(struct peer *peer, enum efa_type type, enum lnet_type lnet_type,
                              uint32_t length, uint64_t cookie);

/* These return once the node's device has answered, with its code. */
int peer_send_bytes(struct peer *peer, struct efa_qp qp, const uint8_t *bytes, size_t length);
int peer_read(struct peer *peer, struct efa_descriptor descriptor, uint8_t *sink);

/* To the QP that is right for the type, which must take it. The node has seen it on return. */
void peer_send(struct peer *peer, struct efa_frame frame);
void peer_answer(struct peer *peer, enum efa_type type, uint64_t cookie, uint16_t status);
void peer_offer(struct peer *peer, uint64_t cookie, uint64_t source_cookie, uint32_t length);

/* Makes the portal lazy, and sends a PUTR_REQ that waits there for an entry of OTHER_BITS. */
void peer_send_lazy_put(struct peer *peer, uint64_t cookie);

/* Waits only now and then, so that a flood takes few steps. */
void peer_post(struct peer *peer, struct efa_frame frame);

/* Does not wait at all. */
void peer_post_only(struct peer *peer, struct efa_frame frame);

/* The handshake as the initiator. */
void peer_connect(struct peer *peer);

/* Whether a READ of the descriptor gives the pattern from this offset. */
bool peer_reads_pattern(struct peer *peer, struct efa_descriptor descriptor, uint32_t offset);

/* What the node keeps of the peer. It must know the peer. */
struct efa_peer *node_peer(const struct peer *peer);

struct outcome *put_to(const struct peer *peer, uint32_t length);
struct outcome *get_from(const struct peer *peer, uint32_t length);

/* A small PUT arrives and ends well. */
void assert_reachable(struct peer *peer);

/* Between support.c and peer.c. */
void peers_step(void);
void peers_end(void);
void host_publish(unsigned host, const struct efa_address *address, struct nid *nid);
