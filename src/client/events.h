/* The consumer's side of the event ring. */
#pragma once

#include "client/handle.h"

/*
 * Handles events until `done(owner)`; or fails with -ETIMEDOUT, -EINTR, -ENOBUFS or -ESHUTDOWN.
 * After -ESHUTDOWN no handler is called again.
 */
int events_await(struct efalnet *net, bool (*done)(const void *owner), const void *owner,
                 int timeout_ms);

/* Waits for final events, which always come. It has no timeout and ignores signals. */
int events_await_end(struct efalnet *net, bool (*done)(const void *owner), const void *owner);
