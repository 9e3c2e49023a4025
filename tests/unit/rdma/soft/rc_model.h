/* The software RC device of host 1, reached through its provider. Its peer is a raw socket. */
#pragma once

#include "../support.h"
#include "rdma/soft/rc/model.h"

#include <errno.h>
#include <unistd.h>

#define SERVICE 987
#define PEER_PORT 1023
#define DEPTH 4
#define MEMORY_SIZE 4096
#define ALL_ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_MW_BIND)

enum {
    RAW_WRITE = 4,
    RAW_CONNECT,
    RAW_ACCEPT,
    RAW_REJECT,
    RAW_READY,
};

extern struct model {
    bool is_iwarp;
    struct rdma_event_channel *events;
    struct rdma_cm_id *listener;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    uint8_t *memory;
    struct ibv_mr *mr; /* of `memory`, with ALL_ACCESS */

    /* The current connection. */
    struct rdma_cm_id *id;
    int peer;
} model;

static const struct rc_provider *const calls = &rc_soft_provider;

void model_open(enum rc_device_kind kind);
void model_close(void);

#define MODEL_TEST_ON(suite, name, kind)                \
    Test(suite, name, .fini = suite_end, .timeout = 60) \
    {                                                   \
        model_open(kind);                               \
        name();                                         \
        model_close();                                  \
    }

#define ROCE_TEST(name)                     \
    static void name(void);                 \
    MODEL_TEST_ON(roce, name, RC_SOFT_ROCE) \
    static void name(void)

#define MODEL_TEST(name)                      \
    static void name(void);                   \
    MODEL_TEST_ON(iwarp, name, RC_SOFT_IWARP) \
    ROCE_TEST(name)

/* For a call that fails as those of librdmacm do. */
#define ASSERT_ERRNO(call, cause) cr_assert((errno = 0, (call) == -1 && errno == (cause)))

struct event {
    struct rdma_cm_event event;
    uint8_t data[RC_ACCEPT_DATA_MAX];
};

/* These pump until there is one. It must be of that type, or have that ID and status. */
struct event next_event(enum rdma_cm_event_type type);
struct ibv_wc next_completion(uint64_t id, enum ibv_wc_status status);

/* Whether there is neither, after a pump. */
bool is_quiet(void);

struct sockaddr *socket_address(int host, uint16_t port);
struct ibv_qp_init_attr qp_attributes(void);
void create_qp(void);
struct raw_header request_header(uint64_t length);

/* Each drops the current connection, and makes a new one up to that point. */
void begin_requested(void);
void begin_established(void); /* passive; on iWARP, the peer has sent first */
void begin_resolved(void);    /* active, with a QP */
void drop_connection(void);

/* Of `memory`. */
struct ibv_sge range_at(size_t offset, uint32_t length);

/* These return 0 or an errno. A send is signalled. */
int post(struct ibv_send_wr request);
int post_send(uint64_t id, struct ibv_sge range);
int post_receive(uint64_t id, struct ibv_sge range);
