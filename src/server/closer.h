/*
 * Closes descriptors from clients on a thread of its own, since close() can block: on a socket that
 * lingers, or on a file whose server the client runs. For the control thread.
 */
#pragma once

#include <stdbool.h>

struct closer;

/* NULL without memory. It has a thread only while it has work. */
struct closer *closer_create(void);

/* The closer is freed once its work is done. Also safe on NULL. */
void closer_release(struct closer *closer);

void closer_take(struct closer *closer, int descriptor);

/* For a connection that connection_shut() found packets in. They may carry descriptors. */
void closer_take_connection(struct closer *closer, int socket);

/* How many it has yet to close. */
unsigned closer_pending(struct closer *closer);

/* Ends a client's connection, on any thread. Returns whether it is empty, and so safe to close. */
bool connection_shut(int socket);
