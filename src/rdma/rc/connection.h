/*
 * RC connections: a QP with its rdma_cm ID, its frame buffers and its grants. A connection belongs
 * to the worker of its CQ. Unless a comment says otherwise, every call and handler runs there, no
 * call blocks, and no call runs a handler before it returns.
 *
 *     rc_connect() or rc_accept()
 *         |
 *     connecting ---- established() ----> established
 *         |                                   |
 *         +----- failed() or rc_close() ------+
 *                         |
 *                      closing      the registrar disconnects and destroys the QP; then each
 *                         |         outstanding WR completes, and each grant is revoked
 *                      closed()
 */
#pragma once

#include "rdma/qp.h"
#include "rdma/rc/device.h"
#include "rdma/region.h"

/* Why a connection failed. */
struct rc_failure {
    enum rc_failure_kind {
        RC_REJECTED,     /* `data` is the peer's; it is empty if iWARP found no listener */
        RC_NO_LISTENER,  /* the peer's host answered, but nothing listens on the port */
        RC_UNREACHABLE,  /* no address, route or answer, or the peer stopped acknowledging */
        RC_DISCONNECTED, /* the peer closed it, or its device broke it off */
        RC_REFUSED,      /* the peer's device refused an rkey, a range or a SEND */
        RC_LOCAL_ERROR,  /* our device failed, went away or ran short */
    } kind;
    struct error cause; /* a phrase */
    struct rc_private_data data;
};

/* Each handler gets the `context` of the connection's options. */
struct rc_handlers {
    /* Comes before any frame. `data` is what the peer accepted with; it is empty if we accepted. */
    void (*established)(void *context, const struct rc_private_data *data);

    /* Frames come in order, and none once it is closing. Each stays valid until rc_repost() or
     * closed(). */
    void (*received)(void *context, const uint8_t *frame, uint32_t length);

    /*
     * Ends each SEND and WRITE once, in the order of posting, and frees its room. A WR that is not
     * `ok` may have arrived. It completes only once the connection is closing.
     */
    void (*completed)(void *context, struct verbs_wr_context wr, bool ok);

    /* At most once, and never after rc_close(). The connection is closing already. */
    void (*failed)(void *context, const struct rc_failure *failure);

    /* The last call. The device touches none of its memory, and the connection is freed. */
    void (*closed)(void *context);
};

/*
 * The CQs of one worker on one device. The worker polls them and sleeps on their channel by itself.
 * Both calls are for the control thread.
 */
struct rc_cq;

int rc_cq_create(struct rc_device *device, struct worker *worker, uint32_t vector,
                 const struct rc_handlers *handlers, struct rc_cq **cq, struct error *error);

/*
 * Fails the connections that are left, and waits until closed() has run for each. The handlers must
 * make no new connection meanwhile.
 */
void rc_cq_destroy(struct rc_cq *cq);

struct rc_options {
    void *context;
    uint32_t frame_size;
    uint32_t receives; /* all are posted before the peer can send */
    uint32_t sends;    /* the most that can be outstanding; each has a frame buffer */
    uint32_t writes;   /* likewise; at least 1 */
    uint32_t grants;   /* the most that can be in force or being revoked */
    uint8_t retry_count;
    uint8_t rnr_retry_count;
    bool has_tos; /* for rc_connect() */
    uint8_t tos;
    struct rc_private_data data;
};

/*
 * Connects to the device's port at `peer`, from a port below 1024 if the process may bind one. It
 * allows 5 s each for the address and the route, and no limit for the answer. NULL without memory.
 */
struct rc_connection *rc_connect(struct rc_cq *cq, struct in_addr peer,
                                 const struct rc_options *options);

/*
 * Accepts a request, on the worker of `cq`. On iWARP, send nothing until a frame has been received.
 * If our device lacks the resources, the peer is rejected with `refusal`, and failed() runs.
 */
void rc_accept(struct rc_connection *connection, struct rc_cq *cq, const struct rc_options *options,
               const struct rc_private_data *refusal);

/* Rejects a request and frees the connection. Any thread may call this. */
void rc_reject(struct rc_connection *connection, const struct rc_private_data *data);

/* Begins to close, unless it is closing already. What is outstanding may never arrive. */
void rc_close(struct rc_connection *connection);

/* Valid from established() on. */
struct rc_endpoints {
    uint32_t qp_number;
    struct sockaddr_in local;
    struct sockaddr_in peer;
};

const struct rc_endpoints *rc_endpoints(const struct rc_connection *connection);

/*
 * Posting. WRs run in the order of these calls, grants included. The doorbell rings once, at the
 * end of the worker's loop iteration, and after every rc_repost() so far has reached the device.
 * There is room only while the connection is established.
 */

uint32_t rc_send_room(const struct rc_connection *connection);
uint32_t rc_write_room(const struct rc_connection *connection);

/* The buffer that the next rc_send() sends. There must be room. */
uint8_t *rc_next_frame(struct rc_connection *connection);
void rc_send(struct rc_connection *connection, uint32_t length, struct verbs_wr_context wr);

/*
 * An RDMA WRITE. verbs_region_as_sink() gives `local`. One of 0 bytes uses neither address, and
 * needs no grant and no receive at the peer.
 */
void rc_write(struct rc_connection *connection, struct verbs_address local,
              struct verbs_address remote, uint32_t length, struct verbs_wr_context wr);

/* Gives back the buffer of a received frame. Frames may be given back in any order and state. */
void rc_repost(struct rc_connection *connection, const uint8_t *frame);

/*
 * A peer's right to write contiguous bytes, for one transfer. It is a type 2 memory window where
 * the device has sound ones, and otherwise an MR of exactly those bytes. A buffer of several slices
 * needs a slab. The owner sets the two functions, and keeps the struct until its last one has run.
 */
struct rc_grant {
    /* Only after rc_grant() has returned false. With a negative errno, the grant has ended. */
    void (*granted)(struct rc_grant *grant, int status);

    /* The peer can write no more. It follows rc_revoke(), or comes unasked before closed(). */
    void (*revoked)(struct rc_grant *grant);

    struct verbs_address remote; /* for the peer */
    struct rc_window *window;    /* private; NULL once the grant has ended */
};

uint32_t rc_grant_room(const struct rc_connection *connection);

/*
 * There must be room. Returns true if `remote` may be sent at once, and false if granted() will
 * follow. With windows, `region` must be registered for VERBS_LOCAL_WRITE; without, it may be NULL.
 */
bool rc_grant(struct rc_connection *connection, struct rc_grant *grant,
              const struct verbs_region *region, uint8_t *data, uint32_t length);

/*
 * Ends a grant that is in force, in any state of the connection. If the peer has not finished
 * writing, its WRITE breaks the connection.
 */
void rc_revoke(struct rc_connection *connection, struct rc_grant *grant);
