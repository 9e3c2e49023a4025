/* Requests on the socket, across a restart of the daemon. */
#pragma once

#include "client/handle.h"

/* connection_request(), which waits for a daemon that is away. It may handle events. */
int request_send(struct efalnet *net, const struct request *request, char **reply);
