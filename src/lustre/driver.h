/* ptlrpc's driver on libefalnet. It is the only part of the client with I/O, a clock or a thread.
 */
#pragma once

#include "lustre/ptlrpc.h"

/* `socket` is as for efalnet_open(), and must outlive the result. NULL on failure. */
struct ptlrpc *driver_open(const char *socket, nanos patience, struct error *error);

/* Every import must have been disconnected. */
void driver_close(struct ptlrpc *ptlrpc);
