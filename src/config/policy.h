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

#define POLICY_PORTALS 64U
#define POLICY_NAME_SIZE 64U

enum reserved_for {
    NOT_RESERVED,
    RESERVED_FOR_USER,
    RESERVED_FOR_GROUP,
};

/* Only that user, or the members of that group, may attach to the portal or make it lazy. */
struct portal_reservation {
    enum reserved_for kind;
    id_t id;
    char name[POLICY_NAME_SIZE]; /* as written */
};

/* A group whose members have a right. */
struct policy_group {
    bool is_set;
    gid_t id;
    char name[POLICY_NAME_SIZE]; /* as written */
};

struct server_policy {
    /* Root and the daemon's own user are always administrators. */
    struct policy_group admin_group;
    struct policy_group lustre_group; /* may use Lustre's portals, as administrators may */
    struct user_limits limits;
    struct portal_reservation reserved_portals[POLICY_PORTALS];
};

/* One user can take a quarter of a worker's operations and entries. */
static inline struct server_policy server_policy_default(void)
{
    return (struct server_policy){
        .admin_group.name = "none",
        .lustre_group.name = "none",
        .limits = {.connections = 256, .memory = 1U << 30, .entries = 262144, .operations = 65536},
    };
}
