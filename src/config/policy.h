/* What clients may do: plain data, which the server enforces. See docs/security.md. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* For all the connections of one user together. They do not bind administrators. */
struct user_limits {
    uint32_t connections;
    uint64_t memory; /* bytes in regions */
    uint32_t entries;
    uint32_t operations;
};

struct server_policy {
    /* Root and the daemon's own user are always administrators. */
    bool has_admin_group;
    gid_t admin_group;
    bool open_lustre_portals;
    struct user_limits limits;
};

/* One user can take a quarter of a worker's operations and entries. */
static inline struct server_policy server_policy_default(void)
{
    return (struct server_policy){
        .limits = {.connections = 256, .memory = 1U << 30, .entries = 262144, .operations = 65536},
    };
}
