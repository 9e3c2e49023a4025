/* The far side of a mock EFA device. The input decides how and when each WR completes. */
#pragma once

#include "fuzz.h"

#include "rdma/qp.h"

#define DEVICE_GID(host)                    \
    {                                       \
        0xfe, 0x80, [12] = 198, 18, 1, host \
    }
#define DEVICE_FRAME_MAX 8928U

/* Where a peer's payloads lie. Any other READ is from the node itself. */
#define DEVICE_PEER_ADDRESS 0x7000U

enum queue_index {
    MANAGER_QUEUE,
    DATA_QUEUE,
    QUEUES
};

/* The next device calls `hear` for each SEND as it is posted, so an answer can overtake it. */
void device_prepare(uint32_t send_depth,
                    void (*hear)(enum queue_index index, const uint8_t *bytes, size_t length));

void device_deliver(enum queue_index index, const uint8_t *bytes, size_t length);
void device_complete_all(enum verbs_result result);

/* What a peer would READ, or NULL if the key does not allow it. */
const uint8_t *device_read(uint32_t key, uint64_t address, uint32_t length);

/* Steps. One piece of work completes; a call, a receive, a queue or the whole device fails. */
void device_complete(struct input *input);
void device_fail(struct input *input);
