/* Setting up connections: connect.c is the active side, and passive.c the passive one. */
#pragma once

#include "lnd/tcp/peer.h"

/* An accepted socket whose hello has been read. */
struct tcp_accepted {
    int descriptor;
    struct socklnd_hello hello;
    bool is_unprivileged; /* by its source port; we then set the hello's NID and PID */
};

/* Establishes or refuses the connection, on the queue's worker. It owns the descriptor. */
void tcp_passive_connect(struct tcp_queue *queue, const struct tcp_accepted *accepted);

/* Connects if the set lacks a connection and the back-off is over. False if it lacks none. */
bool tcp_connect_if_needed(struct tcp_peer *peer);

/* Continues when the connecting socket is ready. */
void tcp_connect_advance(struct tcp_peer *peer);

void tcp_connect_sweep(struct tcp_peer *peer);

/*
 * Cancels a connect that has not sent its hello. After the hello it must go on: the peer may have
 * added it to its set, and would close the whole set with it.
 */
void tcp_connect_cancel(struct tcp_peer *peer);
