/* Waiting for events: it spins briefly, and then sleeps on the socket. */
#pragma once

#include "client/handle.h"

/*
 * Handles events until `done(owner)`; or fails with -ETIMEDOUT, -EINTR, -ENOBUFS or -ESHUTDOWN.
 * When the connection ends, every handler first gets its final event.
 */
int wait_until(struct efalnet *net, bool (*done)(const void *owner), const void *owner,
               int timeout_ms);

/* The same for the end of a transfer, which unread events cannot hold up. */
int wait_until_own(struct efalnet *net, bool (*done)(const void *owner), const void *owner,
                   int timeout_ms);

/* Handles the events that are in the ring, and does not wait. */
void wait_poll(struct efalnet *net);

/* Waits for final events, which always come. It has no timeout and ignores signals. */
int wait_until_ended(struct efalnet *net, bool (*done)(const void *owner), const void *owner);
