/*
 * ptlrpc, Lustre's RPC layer. It does no I/O and reads no clock: a driver moves the bytes and says
 * what time it is. Every request may be repeated, and then gets a new xid.
 */
#pragma once

#include "base/error.h"
#include "base/list.h"
#include "base/random.h"
#include "lustre/message.h"

#include <efalnet.h>
#include <pthread.h>

#define RPC_REQUEST_MAX 1024U
#define RPC_REPLY_MAX (160U << 10) /* holds the largest layout and the largest ACL */
#define RPC_BULK_MAX EFALNET_MTU
#define TARGET_NIDS 32U
#define UUID_SIZE 40U
#define SPACE_BLOCK_SIZE 88U /* in an obd_statfs */

enum target_kind {
    TARGET_MGS,
    TARGET_MDT,
    TARGET_OST,
    TARGET_KINDS
};

/* The NIDs of all nodes that may serve a target, in the order in which to try them. */
struct nid_list {
    struct efalnet_nid nids[TARGET_NIDS];
    unsigned count;
};

enum rpc_type {
    RPC_CONNECT,
    RPC_DISCONNECT,
    RPC_PING,
    RPC_STATFS,
    RPC_LOG_OPEN,
    RPC_LOG_HEADER,
    RPC_LOG_BLOCK,
    RPC_GET_ROOT,
    RPC_GETATTR,
    RPC_GETATTR_NAME,
    RPC_READPAGE,
    RPC_FLD_QUERY,
    RPC_ENQUEUE,
    RPC_CANCEL,
    RPC_CLOSE,
    RPC_READ,
    RPC_HSM_REQUEST,
    RPC_HSM_ACTION,
    RPC_GETXATTR,
    RPC_TYPES
};

struct rpc_format {
    uint32_t opcode, class;
    uint32_t portal, reply_portal, bulk_portal;
};

/* One request. It must not move between rpc_init() and rpc_free(). */
struct rpc {
    struct import *import;
    const struct rpc_format *format;
    struct message request;
    struct span bulk; /* where the server's data goes, if it sends any */
    nanos patience;   /* how long to keep trying */
    nanos delay;      /* before it is first sent */
    enum rpc_type type;
    bool has_alternative; /* it fails at once at a target that has outlasted another's patience */
    bool takes_eagain;    /* as an answer, and not as a sign of a busy server */

    /* The result. */
    struct message reply;
    size_t bulk_length;
    int status;

    /* ptlrpc's own. */
    bool has_bulk, is_done;
    bool import_failed;        /* the status is not a server's */
    struct cds_list_head node; /* in its import's `queued` or `sent` */
    uint64_t xid;              /* 0 unless it is in flight */
    void *slot;                /* the driver's */
    nanos began, not_before, sent_at, deadline;
    pthread_cond_t done;
    uint8_t room[RPC_REQUEST_MAX];
};

/*
 *   IDLE -> CONNECTING -> RECOVERING -> FULL -> DISCONNECTING -> IDLE
 *               ^-------------+----------+  a time-out or an eviction
 *
 * A recovering target admits a lightweight client, but takes no locks for it. It refuses statfs
 * meanwhile, so nothing else is sent in RECOVERING.
 */
enum import_state {
    IMPORT_IDLE,
    IMPORT_CONNECTING,
    IMPORT_RECOVERING,
    IMPORT_FULL,
    IMPORT_DISCONNECTING,
};

enum checksum_type {
    CHECKSUM_ADLER = 2,
    CHECKSUM_CRC32C = 4
};

/* Our end of the connection to one target. */
struct import {
    struct ptlrpc *ptlrpc;
    enum target_kind kind;
    char uuid[UUID_SIZE];
    struct nid_list nodes;

    struct cds_list_head node; /* in ptlrpc's `active` */
    enum import_state state;
    unsigned current;    /* in `nodes` */
    uint64_t handle;     /* of the target's export, or 0 */
    uint32_t connection; /* rises with every attempt to connect */
    _Atomic bool has_crc32c;
    _Atomic uint32_t block_size;
    _Atomic uint64_t lock_cookie; /* of the latest request for a lock */
    _Atomic unsigned open_files;

    struct cds_list_head queued, sent;
    unsigned in_flight, bulk_in_flight;
    bool is_missed;     /* a request with an alternative has given up on it */
    struct rpc control; /* connects, pings and disconnects */
    unsigned failures;  /* since it was last FULL */
    nanos retry_at, last_sent, last_used;
    char cause[256]; /* of the latest failure */
};

/* All of these are called with the lock held. */
struct ptlrpc_driver {
    /*
     * Attaches entries for the reply and the bulk, and sends the request to rpc_nid(). -EAGAIN
     * means that it has no room until an earlier request has ended.
     */
    int (*send)(struct ptlrpc *ptlrpc, struct rpc *rpc);
    /* Undoes send(). The driver reports nothing more about this request. */
    void (*release)(struct ptlrpc *ptlrpc, struct rpc *rpc);
    /* Calls ptlrpc_run() now. The driver also does so after its reports, and once a second. */
    void (*run)(struct ptlrpc *ptlrpc);
    /* Lets time pass until `rpc` may be done. */
    void (*wait)(struct ptlrpc *ptlrpc, struct rpc *rpc);
};

struct ptlrpc {
    const struct ptlrpc_driver *driver;
    pthread_mutex_t lock; /* for this, the imports, and requests that have started */
    struct random random;
    char uuid[UUID_SIZE];
    uint64_t cookie; /* the MGS refuses a client that it still knows under another */
    uint64_t xid;
    nanos now;
    nanos woke_at;  /* when it last woke all who wait */
    nanos patience; /* of a new request */
    nanos stop_at;
    bool prefers_adler;
    struct cds_list_head active; /* imports that are not idle, or have requests */
    /* If set, a thread that waits calls it every second, with the lock held. True gives -EINTR. */
    bool (*is_interrupted)(void);
};

void ptlrpc_init(struct ptlrpc *ptlrpc, const struct ptlrpc_driver *driver, uint64_t seed,
                 nanos patience);

/* Every request that has not ended `delay` from now fails with -EINTR, as do later ones. */
void ptlrpc_stop_after(struct ptlrpc *ptlrpc, nanos delay);

/* The driver's time, which may be a second old. */
nanos ptlrpc_now(struct ptlrpc *ptlrpc);

/* Appends a NID, unless the list has it or is full. */
void nid_list_add(struct nid_list *list, const struct efalnet_nid *nid);

/* An import connects when it is first used. It may be freed once RPC_DISCONNECT has ended. */
void import_init(struct import *import, struct ptlrpc *ptlrpc, enum target_kind kind,
                 const char *uuid, const struct nid_list *nodes);

/*
 * For callers, on any thread.
 */

/* The arguments are the lengths of the request's buffers, beginning with BODY_SIZE. */
#define RPC_INIT(rpc, import, type, ...)                         \
    rpc_init(rpc, import, type, (const uint32_t[]){__VA_ARGS__}, \
             ARRAY_LENGTH(((const uint32_t[]){__VA_ARGS__})))
void rpc_init(struct rpc *rpc, struct import *import, enum rpc_type type, const uint32_t *lengths,
              uint32_t count);
void rpc_free(struct rpc *rpc);

static inline uint8_t *rpc_buffer(const struct rpc *rpc, unsigned index)
{
    return rpc->request.buffers[index].bytes;
}

/* A request that has ended may be started again. */
void rpc_start(struct rpc *rpc);

/* Returns the reply's status. With one of 0 or more, its buffer 1 has at least `size` bytes. */
int rpc_wait(struct rpc *rpc, size_t size, struct error *error);
int rpc_call(struct rpc *rpc, size_t size, struct error *error);

#define RPC_MALFORMED(rpc, error, what) \
    FAIL(error, -EPROTO, "%s sent a malformed %s", (rpc)->import->uuid, what)

/* Turns a server's status into an errno of this host, and describes it. */
int rpc_refused(const struct rpc *rpc, int64_t status, struct error *error);

/*
 * For the driver, with the lock held.
 */

static inline const struct efalnet_nid *rpc_nid(const struct rpc *rpc)
{
    return &rpc->import->nodes.nids[rpc->import->current];
}

/* Sends what can be sent, and ends what has timed out. */
void ptlrpc_run(struct ptlrpc *ptlrpc, nanos now);

/* What arrived, at `offset` in the reply's entry or in the bulk's. Both calls copy it. */
void ptlrpc_take_reply(struct rpc *rpc, size_t offset, struct span reply);
void ptlrpc_take_bulk(struct rpc *rpc, struct span data);
void ptlrpc_take_failure(struct rpc *rpc, int status);
