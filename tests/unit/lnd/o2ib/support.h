/* Nodes in this process on a virtual clock, and a scripted peer, all on software RC devices. */
#pragma once

#include "lib/node.h"
#include "lnd/o2ib/o2ib.h"
#include "lnet/lnd.h"
#include "rdma/rc/connection.h"
#include "rdma/soft/rc/model.h"

#define O2IB_TEST_ON(suite, name, function, kind) \
    Test(suite, name, .timeout = 120)             \
    {                                             \
        o2ib_world_begin(kind);                   \
        function();                               \
        o2ib_world_end();                         \
    }

/* On RoCE alone, or on iWARP too, which has no windows and other rules for connecting. */
#define ROCE_TEST(name)                          \
    static void name(void);                      \
    O2IB_TEST_ON(roce, name, name, RC_SOFT_ROCE) \
    static void name(void)

#define IWARP_TEST(name)                           \
    static void name(void);                        \
    O2IB_TEST_ON(iwarp, name, name, RC_SOFT_IWARP) \
    static void name(void)

#define BOTH_TEST(name)                            \
    static void name(void);                        \
    O2IB_TEST_ON(iwarp, name, name, RC_SOFT_IWARP) \
    ROCE_TEST(name)

#define SIW_TEST(name)                                                          \
    static void name(void);                                                     \
    O2IB_TEST_ON(siw, name, name, (soft_rc_imitates_siw = true, RC_SOFT_IWARP)) \
    static void name(void)

#define DEPTH 8U /* of a node by default, and of the peer */
#define BULK 70001U
#define PEER_HOST 200U
#define PEER_INCARNATION 0x1122334455667788U

/* support.c */

extern enum rc_device_kind device_kind;

/* What has been asked of the devices, and their faults. */
extern struct device {
    unsigned probes;        /* empty WRITEs */
    struct rc_options call; /* the last */
    bool cannot_connect;
    bool is_out_of_mrs;
} device;

/* The nodes' invariants are checked after every step. */
void o2ib_world_begin(enum rc_device_kind kind);

/* Requires that no node has leaked a credit, a message or a slab. */
void o2ib_world_end(void);

struct node_options {
    uint32_t depth;
    uint32_t conns_per_peer;
    uint32_t timeout;
    uint32_t tos;
    unsigned workers;
    bool requires_privileged_port;
    const struct lnet_limits *limits;
};

struct nid nid_of(unsigned host);
struct lnet_ni *node_open(struct node *node, net_id net, unsigned host,
                          struct node_options options);
struct node *node_start(unsigned host, struct node_options options);

/* The descriptions of its connections in that state. `last` may be NULL. */
unsigned node_connections(struct node *node, const char *state, struct lnet_connection_info *last);

/* The last of them. There must be one. */
struct lnet_connection_info node_connection(struct node *node, const char *state);

static inline uint8_t *sink_of(const struct node *node)
{
    return node->sink.whole.data;
}

/* A PUT that asks for no ACK, and one that does. */
struct outcome *node_post(struct node *node, struct nid target, uint32_t length);
struct outcome *node_put(struct node *node, struct nid target, uint32_t length);

bool is_zero(const uint8_t *bytes, size_t length);

/* Makes one change to a frame, in the round of a loop whose variable `flaw` has that number. */
#define FLAW(number, change) (flaw == (number) ? (void)(change) : (void)0)

#define ASSERT_LOGGED(text) \
    cr_assert_not_null(strstr(reports.log, text), "the log: %s", reports.log)

/* invariants.c */

void check_invariants(const struct lnet_node *node);

/*
 * peer.c: it has a kernel's buffers, and checks the credits of every frame that it takes. Its
 * frames are laid out here a second time, in host order, so that no test relies on our codec.
 */

#pragma pack(push, 1)
struct wire_parameters {
    uint16_t depth;
    uint16_t fragments;
    uint32_t size;
};

struct wire_sink {
    uint32_t rkey;
    uint32_t count;
    struct wire_fragment {
        uint32_t length;
        uint64_t address;
    } fragments[257];
};

struct wire {
    uint32_t magic;
    uint16_t version;
    uint8_t type;
    uint8_t credits;
    uint32_t length;
    uint32_t checksum;
    uint64_t source, source_incarnation, target, target_incarnation;
    union {
        struct wire_parameters parameters;
        struct {
            uint8_t header[72];
            uint8_t payload[3976];
        } immediate;
        struct {
            uint8_t header[72];
            uint64_t cookie;
            struct wire_sink sink; /* of a GET_REQ */
        } request;
        struct {
            uint64_t cookie;
            uint64_t sink_cookie;
            struct wire_sink sink;
        } ack;
        struct {
            uint64_t cookie;
            int32_t status;
        } end;
    };
};

struct wire_reject {
    uint32_t magic;
    uint16_t version;
    uint8_t reason;
    uint8_t zero;
    uint64_t incarnation;
    struct wire_parameters parameters;
};
#pragma pack(pop)

/* The peer's end of one connection. */
struct link {
    struct rc_connection *rc; /* NULL once it is closed */
    bool is_caller;
    bool is_established;
    struct rc_private_data answer; /* with which the node accepted or rejected */
    struct wire head;              /* of the frames that it sends */
    uint32_t depth;
    uint32_t credits;      /* its own */
    uint32_t node_credits; /* as far as frames have arrived */
    unsigned noops;
    unsigned received, taken; /* frames but NOOPs */
    struct wire frames[64];
    struct rc_grant grant;
};

extern struct scripted_peer {
    struct nid nid;
    uint64_t incarnation;
    bool is_stalled; /* its worker does not run, so its device answers nothing */
    bool loses_next; /* its next connection's device stops answering with `has_lost` */
    bool has_lost;
    bool stalls_in_call;    /* once its CONNREQ has arrived */
    bool takes_mrs_in_call; /* likewise, so that the node finds none */
    uint16_t port;          /* if not 0, that from which its calls seem to come */
    uint8_t *memory;        /* LNET_MTU bytes of the pattern, and then as many zeros */
    unsigned requests;
    struct rc_connection *requester; /* that awaits its answer */
} peer;

void peer_start(void);
void peer_step(void);
void peer_stop(void);

/* Each of these steps the nodes while it waits. */

struct wire peer_connreq(const struct node *to);

/* The first returns at once, and the second when the node has answered. */
struct link *peer_begin_call(const struct node *to, struct wire connreq);
struct link *peer_call(const struct node *to, struct wire connreq);
uint8_t reject_reason(const struct link *link);

/* A connection that the node may send on. */
struct link *peer_join(struct node *to);

/* Waits for the node's next CONNREQ. Answer it with one of the two that follow. */
struct wire peer_await_call(void);
struct link *peer_accept(struct wire connack);
void peer_reject(uint8_t reason, struct wire_parameters parameters);
struct wire connack_for(struct wire connreq);

/* The same answers, without the wait for their effect. */
struct link *peer_answer_call(struct wire connack);
void peer_send_reject(struct wire_reject reject, uint8_t length);
struct wire_reject reject_for(uint8_t reason);

/* A frame with its head filled in. One with a header is for the node's usual ME. */
struct wire link_frame(const struct link *link, uint8_t type);
struct wire link_request(const struct link *link, uint8_t type, enum lnet_type lnet_type,
                         uint32_t length);
void wire_set_header(struct wire *frame, const struct lnet_header *header);
struct lnet_header wire_header(const struct wire *frame);

void link_send(struct link *link, struct wire frame);
void link_return(struct link *link, uint8_t credits);
void link_end(struct link *link, uint8_t type, uint64_t cookie, int32_t status);

/* The next frame but NOOPs must have this type. */
struct wire link_expect(struct link *link, uint8_t type);
bool link_is_quiet(struct link *link);

/* Lets the node write the peer's zeros, and describes `length` of them in `count` fragments. */
void link_describe(struct link *link, struct wire *frame, uint32_t length, uint32_t count);

/* Writes the pattern, from `offset` bytes into the descriptor's only fragment. */
void link_write(struct link *link, const struct wire_sink *sink, int32_t offset, uint32_t length);
