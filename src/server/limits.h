/* The bounds of the server. Tests make them small, before use, to reach them quickly. */
#pragma once

#include <stdint.h>

extern struct server_limits {
    uint32_t clients;
    uint32_t in_flight;     /* a session's operations; further ones wait */
    uint32_t event_backlog; /* with this many events unread, a session's MEs match nothing */
} server_limits;
