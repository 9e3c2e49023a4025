/* The consumer's side of the event ring. */
#pragma once

#include "client/handle.h"

/*
 * Handles events until `done(owner)`; or fails with -ETIMEDOUT, -EINTR, -ENOBUFS or -ESHUTDOWN.
 * When the connection ends, every handler first gets its final event.
 */
int events_await(struct efalnet *net, bool (*done)(const void *owner), const void *owner,
                 int timeout_ms);

/* The same for the end of a transfer, which unread events cannot hold up. */
int events_await_own(struct efalnet *net, bool (*done)(const void *owner), const void *owner,
                     int timeout_ms);

/* Handles the events that are in the ring, and does not wait. */
void events_take_ready(struct efalnet *net);

/* Waits for final events, which always come. It has no timeout and ignores signals. */
int events_await_end(struct efalnet *net, bool (*done)(const void *owner), const void *owner);

/* connection_request(), which waits for a daemon that is away. It may handle events. */
int events_request(struct efalnet *net, const struct request *request, char **reply);
