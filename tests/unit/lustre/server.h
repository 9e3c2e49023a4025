/* A ptlrpc driver on a clock of its own, whose server replays the recording under a test's script.
 */
#pragma once

#include "recording.h"

/* What the server is about to do with a request. A script may change any of it. */
struct answer {
    const struct rpc *rpc;
    struct message reply; /* a copy, as is the bulk */
    struct span bulk;
    bool is_lost, is_bulk_lost, is_bulk_late;
    int send_failure;
    nanos delay;
    uint32_t early_seconds; /* if not 0, an early reply asks for this long */
};

extern struct server {
    struct ptlrpc ptlrpc;
    void (*script)(struct answer *answer);
    nanos now;
    unsigned sent[RPC_TYPES];
    uint8_t last_sent[RPC_TYPES][RPC_REQUEST_MAX];
    unsigned unknown; /* requests that the recording lacks; they get -ENOENT */
    unsigned in_flight;
    unsigned real_second_us; /* how long an idle second really takes */
    bool is_full;            /* the driver has no room */
} server;

void server_start(nanos patience, void (*script)(struct answer *));

/* Starts afresh, and connects. */
int server_connect(struct caller *caller, const char *address, void (*script)(struct answer *));
void server_pass(nanos time);

/* A buffer of the latest request of that type. */
const uint8_t *server_last(enum rpc_type type, unsigned index);

/* Makes the reply an error with only a body. */
void answer_fail(struct answer *answer, int status);

/* Makes it a success with these two buffers. */
void answer_replace(struct answer *answer, struct span body, struct span more);
