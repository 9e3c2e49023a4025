/* What callers and servers agree on; see "RPC" in docs/reference/protocol.md. */
#pragma once

#include <stdint.h>

/* A request's match bits are the service, and below that the call's time-out in milliseconds. */
#define RPC_SERVICE_SHIFT 32
#define RPC_TIMEOUT_BITS UINT32_MAX

/* A reply's header data is 0, or an errno up to this. */
#define RPC_ERRNO_MAX 4095
