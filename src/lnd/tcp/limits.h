/* The bounds of the TCP LND. Tests make them small, before use, to reach them quickly. */
#pragma once

#include <stdint.h>

extern struct tcp_limits {
    uint32_t connections_per_peer; /* the kernel opens up to 127 of each bulk type, and one more */
    uint32_t pending_accepts;      /* sockets of one NI whose hello has not been read */
} tcp_limits;
