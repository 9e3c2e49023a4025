/*
 * An SRD queue pair with its completion queue and its frame buffers. The control thread creates and
 * destroys it; between those, one thread uses it.
 */
#pragma once

#include "rdma/device.h"

struct verbs_qp;

struct verbs_qp_options {
    uint32_t send_depth; /* both are cut to the device's limits */
    uint32_t receive_depth;
    uint32_t frame_size;
    uint32_t qkey;
    uint8_t rnr_retry;
    uint32_t vector;   /* the completion vector, modulo the device's count */
    bool wants_number; /* try for `number`, and take another if the device will not give it */
    uint16_t number;
};

/* The new QP is ready to send, and has every receive posted. */
int verbs_qp_create(struct verbs_device *device, const struct verbs_qp_options *options,
                    struct verbs_qp **qp, struct error *error);

/* Cancels what is outstanding, with no completion for it. */
void verbs_qp_destroy(struct verbs_qp *qp);

uint16_t verbs_qp_number(const struct verbs_qp *qp);

struct verbs_destination {
    struct verbs_ah *ah;
    uint16_t qp_number;
    uint32_t qkey;
};

/* Comes back in the completion. */
struct verbs_wr_context {
    void *object;
    uint64_t tag;
};

struct verbs_read {
    uint64_t local_address;
    uint64_t remote_address;
    uint32_t lkey;
    uint32_t rkey;
    uint32_t length; /* not 0 */
};

/* Free send slots. Each SEND and READ takes one until its completion has been polled. */
uint32_t verbs_qp_room(const struct verbs_qp *qp);

/* The buffer that the next verbs_qp_send() sends. There must be room. */
uint8_t *verbs_qp_next_frame(struct verbs_qp *qp);

/* These add to the open batch. Each ends in exactly one completion, also if the post fails. */
void verbs_qp_send(struct verbs_qp *qp, const struct verbs_destination *destination,
                   uint32_t length, struct verbs_wr_context context);
void verbs_qp_read(struct verbs_qp *qp, const struct verbs_destination *destination,
                   const struct verbs_read *read, struct verbs_wr_context context);

/* Visits the contexts with an object whose completions have not been polled. It may change them. */
void verbs_qp_visit_posted(struct verbs_qp *qp, void (*visit)(struct verbs_wr_context *context));

/* Posts the open batch, if any, with one doorbell. A poll does so too. */
void verbs_qp_flush(struct verbs_qp *qp);

/* What a completion's vendor_err means for the caller. */
enum verbs_result {
    VERBS_OK,
    VERBS_RNR,         /* not delivered: no receive was posted */
    VERBS_NO_SUCH_QP,  /* not delivered: the peer has stopped or restarted */
    VERBS_UNREACHABLE, /* perhaps delivered: the peer never answered, or its answers are blocked */
    VERBS_SILENT,      /* perhaps delivered: the peer stopped answering */
    VERBS_REFUSED,     /* the peer's device refused the key, the range, the length or us */
    VERBS_LOCAL_ERROR, /* our device or QP failed */
};

struct verbs_completion {
    enum verbs_result result;
    uint32_t vendor_error;
    uint32_t length; /* of a receive */
    bool is_receive;
    struct verbs_wr_context context; /* of a SEND or a READ */
    const uint8_t *frame;            /* of a receive; valid until the next poll or arming */
};

/* The cause of a vendor_err and what to check, in a phrase. */
const char *verbs_explain(uint32_t vendor_error);

/* Reposts, in one chain, the receives of the poll before. Returns how many completions it wrote. */
size_t verbs_qp_poll(struct verbs_qp *qp, struct verbs_completion *completions, size_t most);

/* Keeps the receive of a frame from the last poll unposted, until all such are restored. */
void verbs_qp_withhold(struct verbs_qp *qp, const uint8_t *frame);
void verbs_qp_restore(struct verbs_qp *qp);

/* The completion channel's descriptor, or -1 if the device has none and must be polled. */
int verbs_qp_fd(const struct verbs_qp *qp);

/* Makes the descriptor readable at the next completion. Poll once more before sleeping on it. */
void verbs_qp_arm(struct verbs_qp *qp);

/* Takes the channel's events when the descriptor is readable. Never blocks. Poll after it. */
void verbs_qp_acknowledge(struct verbs_qp *qp);

/* Whether the QP has failed and takes no more receives. It cannot recover. */
bool verbs_qp_is_broken(const struct verbs_qp *qp);
