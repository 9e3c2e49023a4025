/*
 * A model of an EFA device over TCP. It knows nothing of libibverbs, has no thread and reads no
 * clock: each QP is driven by the one thread that uses it. Any thread may create and destroy QPs,
 * keys and address handles meanwhile.
 */
#pragma once

#include "base/error.h"
#include "rdma/soft/memory.h"
#include "rdma/status.h"

#include <netinet/in.h>

#define SOFT_PORT 9880

/* The limits of a typical EFA device. */
#define SOFT_SEND_MAX 8928
#define SOFT_READ_MAX (UINT32_C(1) << 30)
#define SOFT_QPS_MAX 256
#define SOFT_ADDRESSES_MAX 1024
#define SOFT_KEYS_MAX 262144
#define SOFT_SEND_DEPTH_MAX 4096
#define SOFT_RECEIVE_DEPTH_MAX 32768

#define SOFT_SILENCE (10 * SECOND)
#define SOFT_RETRY_INTERVAL MILLISECOND

/* Incoming connections: in all, and from one address. */
#define SOFT_CONNECTIONS_MAX 4096
#define SOFT_PEER_CONNECTIONS_MAX SOFT_QPS_MAX

struct soft_device;
struct soft_qp;

/* -ENODEV if the host lacks the address. `seed` decides the reordering. */
int soft_device_open(struct in_addr address, uint64_t seed, struct soft_device **device,
                     struct error *error);

/* Its QPs and keys must be gone. */
void soft_device_close(struct soft_device *device);

void soft_device_gid(const struct soft_device *device, uint8_t gid[16]);

enum soft_access {
    SOFT_LOCAL_READ = 0, /* every key has it */
    SOFT_LOCAL_WRITE = 1,
    SOFT_REMOTE_READ = 2,
};

/* Returns the key, which is both the local and the remote one, or a negative errno. */
int soft_key_create(struct soft_device *device, const struct soft_region *region);

/* The memory is not touched again. A READ into it ends with an error, as may one from it. */
void soft_key_destroy(struct soft_device *device, uint32_t key);

/* Returns the handle's number, which is the same for the same GID, or a negative errno. */
int soft_address_create(struct soft_device *device, const uint8_t gid[16]);

/* The last one for a GID flushes the requests that still use it. */
void soft_address_destroy(struct soft_device *device, uint16_t number);

struct soft_qp_options {
    uint32_t send_depth;
    uint32_t receive_depth;
    uint32_t qkey;
    uint8_t rnr_retry;
};

/* -ENOMEM also when the device has no number left. */
int soft_qp_create(struct soft_device *device, const struct soft_qp_options *options,
                   struct soft_qp **qp);
void soft_qp_destroy(struct soft_qp *qp);
uint16_t soft_qp_number(const struct soft_qp *qp);

struct soft_work {
    uint64_t id;
    struct soft_range local;
    bool is_read;
    uint16_t address_number;
    uint16_t qp_number;
    uint32_t qkey;
    uint32_t rkey;
    uint64_t remote_address;
};

struct soft_completion {
    uint64_t id;
    uint32_t length;
    uint16_t source_qp;
    uint8_t status; /* an enum verbs_code */
    bool is_receive;
};

/* All or nothing: -ENOMEM if the queue lacks room. Taking a completion frees its place. */
int soft_qp_post(struct soft_qp *qp, const struct soft_work *batch, size_t count, nanos now);
int soft_qp_post_receive(struct soft_qp *qp, uint64_t id, const struct soft_range *range);

/* Does a bounded share of the work that is due, without blocking. */
void soft_qp_drive(struct soft_qp *qp, nanos now);

/* False if there is none. */
bool soft_qp_take(struct soft_qp *qp, struct soft_completion *completion);

/* Readable when a socket, a timer or another thread has work for soft_qp_drive(). */
int soft_qp_fd(const struct soft_qp *qp);

/* Whether completions or work are waiting, of which the descriptor does not tell. */
bool soft_qp_is_busy(const struct soft_qp *qp);

/* While the signal is on, the descriptor is readable. */
void soft_qp_signal(struct soft_qp *qp, bool on);
