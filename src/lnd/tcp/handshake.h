/* How a link comes by its connections: dial.c makes calls, and answer.c takes them. */
#pragma once

#include "lnd/tcp/peer.h"

/* A caller whose hello has been read. */
struct tcp_accepted {
    int descriptor;
    struct socklnd_hello hello;
    bool is_unprivileged; /* from an unprivileged port; the hello has the NID and PID that we gave
                             it */
};

/* Accepts or refuses the call, on the queue's worker. It takes the descriptor. */
void tcp_passive_connect(struct tcp_queue *queue, const struct tcp_accepted *accepted);

/* Dials if the link lacks a connection and it is time. Returns whether it waits for either. */
bool tcp_connect_if_needed(struct tcp_peer *peer);

/* The dial's socket is ready. */
void tcp_connect_advance(struct tcp_peer *peer);

void tcp_connect_sweep(struct tcp_peer *peer);

/*
 * Gives up a dial that has not sent its hello. One that has must run its course: the peer may have
 * taken it into its set, and would end the whole set with it.
 */
void tcp_connect_cancel(struct tcp_peer *peer);
