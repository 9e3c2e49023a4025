/*
 * The server side of RPCs on one portal. It accepts a request only when a server_rpc is free. Other
 * requests wait in the daemon, on the lazy portal.
 */
#pragma once

#include "selftest/buffers.h"

#define REQUEST_BUFFERS 4U

/* One request, from its arrival until its reply and bulk transfer are complete. */
struct server_rpc {
    struct rpc_server *server;
    struct server_rpc *next_free;
    struct span memory;
    struct efalnet_nid caller, self;
    uint32_t pid;
    struct operation replying, bulk_transfer;
    struct reservation reservation;
    uint32_t bulk_length;
    void (*fetched)(struct server_rpc *rpc, const uint8_t *data);
    struct selftest_message request, reply;
};

/* An entry that takes a fixed number of requests. */
struct request_buffer {
    struct rpc_server *server;
    struct span memory;
    struct operation entry;
};

struct rpc_server {
    struct endpoint *endpoint;
    struct buffers *buffers;
    enum selftest_portal portal;
    uint32_t capacity;
    void (*serve)(struct server_rpc *rpc); /* must lead to a reply or a drop */
    void *owner;

    struct server_rpc *rpcs;
    struct server_rpc *free;
    uint32_t unreserved; /* free RPCs, minus the room in the posted buffers */
    struct request_buffer request_buffers[REQUEST_BUFFERS];
};

/* The first six members have been set. Returns an exit status; close it also after a failure. */
int rpc_server_open(struct rpc_server *server);
void rpc_server_close(struct rpc_server *server);

void server_rpc_reply(struct server_rpc *rpc);
void server_rpc_drop(struct server_rpc *rpc);

/* PUTs the pattern to the caller's bulk buffer, and replies. */
void server_rpc_put_bulk(struct server_rpc *rpc, uint32_t length);

/*
 * GETs the caller's bulk buffer, then calls `fetched`, with NULL data unless `keep` is set. A
 * failed transfer drops the RPC.
 */
void server_rpc_get_bulk(struct server_rpc *rpc, uint32_t length, bool keep,
                         void (*fetched)(struct server_rpc *rpc, const uint8_t *data));
