/* The far end of socklnd connections, on plain sockets: step by step, or answering by itself. */
#pragma once

#include "lnd/tcp/frame.h"
#include "wire/ping.h"

#define INCARNATION 1000

/* A connection. The calls on it wait with peer_await(), and fail the test if they cannot go on. */
struct wire {
    int descriptor;
    uint32_t version;
};

struct frame {
    struct socklnd_frame frame;
    struct lnet_header header;
    const uint8_t *payload; /* until the next frame is read */
};

/* It blocks by default. A test whose nodes are in its own process steps them here. */
extern void (*peer_await)(int descriptor, short events);
bool is_ready(int descriptor, short events);

void peer_write(struct wire wire, const void *bytes, size_t length);
void peer_read(struct wire wire, void *bytes, size_t length);
int peer_await_close(struct wire wire); /* 0 or ECONNRESET; no byte may come first */

struct socklnd_hello hello_from(struct nid sender, uint32_t type);
void peer_write_request(struct wire wire, const struct nid *called);
void peer_write_hello(struct wire wire, struct socklnd_hello hello);
struct socklnd_hello peer_read_hello(struct wire wire);

/* Accepts a connection and reads its hello. peer_admit() also answers that. */
struct wire peer_take(int listener, struct socklnd_hello *hello);
struct wire peer_admit(int listener, uint32_t type);

void peer_write_head(struct wire wire, const struct lnet_header *header, uint64_t cookie);

/* Returns false if the stream has ended. */
bool peer_try_read_frame(struct wire wire, struct frame *frame);

/*
 * A scripted peer answers pings, acknowledges PUTs and, as a router, forwards what is for others.
 * It never connects.
 */

#define SCRIPTED_PEER_PORT 9988
#define SCRIPTED_PEER_NIDS_MAX 4U
#define SCRIPTED_PEER_CONNECTIONS_MAX 32U

#define SCRIPTED_PEERS_MAX 1024U

struct scripted_peer {
    struct ping ping; /* what it says of itself; the test may change it */
    bool leaves_pushes_unanswered;
    void (*take_put)(struct wire wire, const struct frame *put); /* optional; in place of the ACK */
    unsigned pings;
    unsigned pushes;
    unsigned puts;
    unsigned forwarded;

    /* socklnd_peer.c's own. */
    int listeners[SCRIPTED_PEER_NIDS_MAX];
    size_t connection_count;
    struct peer_connection {
        struct wire wire;
        struct nid own;
        struct nid peer;
    } connections[SCRIPTED_PEER_CONNECTIONS_MAX];
};

struct scripted_peer *scripted_peer_start(uint32_t features, const char *const *nids);
void scripted_peer_stop(struct scripted_peer *peer);
void scripted_peers_step(void);
void scripted_peers_wait(int timeout_ms); /* for something to do, and then steps */

/* To the first node that connected. */
void scripted_peer_push(struct scripted_peer *peer);

/* Whether that NID has connected. */
bool scripted_peer_knows(const struct scripted_peer *peer, const char *nid);
