/* How a link comes by its connections: dial.c makes calls, and answer.c takes them. */
#pragma once

#include "lnd/tcp/peer.h"

/* A caller whose hello has been read. */
struct tcp_call {
    int descriptor;
    struct socklnd_hello hello;
    bool is_guest; /* from an unprivileged port; the hello has the NID and PID that we gave it */
};

/* Accepts or refuses the call, on the queue's worker. It takes the descriptor. */
void tcp_answer(struct tcp_queue *queue, const struct tcp_call *call);

/* Dials if the link lacks a connection and it is time. Returns whether it waits for either. */
bool tcp_dial_consider(struct tcp_peer *peer);

/* The dial's socket is ready. */
void tcp_dial_advance(struct tcp_peer *peer);

void tcp_dial_sweep(struct tcp_peer *peer);

/*
 * Gives up a dial that has not sent its hello. One that has must run its course: the peer may have
 * taken it into its set, and would end the whole set with it.
 */
void tcp_dial_withdraw(struct tcp_peer *peer);
