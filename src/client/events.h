/* The consumer's side of the event ring. Nothing here waits. */
#pragma once

#include "client/handle.h"

/* Returns how many of the caller's events it has written. It handles the library's own. */
int events_take(struct efalnet *net, struct efalnet_event *events, int count);

/* Empties the ring, and defers the caller's events to efalnet_wait(). */
void events_defer(struct efalnet *net);

/* After the connection has ended: whether final events may still have to be synthesized. */
bool events_are_owed(const struct efalnet *net);
