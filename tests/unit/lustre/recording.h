/* Exchanges with a real server. exchanges.txt says how they were made. */
#pragma once

#include "lustre/lustre.h"

#define RECORDED_ADDRESS "198.18.0.1@tcp:/rig"

struct exchange {
    uint32_t portal;
    struct span request, reply, bulk;
};

/* The reply to an equal request, whatever its handles. NULL if the real server never got one. */
const struct exchange *recording_find(const struct rpc *rpc);

/* Writes the request to `room`, less what differs from run to run. */
struct span request_normalise(struct span request, enum rpc_type type,
                              uint8_t room[RPC_REQUEST_MAX]);

/*
 * Lists, examines and reads the tree `tour` in all the ways that tests do, and goes on after a
 * failure. Returns how many calls failed.
 */
unsigned tour(struct caller *caller);
