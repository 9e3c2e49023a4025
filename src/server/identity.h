/* Who a client is. */
#pragma once

#include "config/policy.h"

/* The credentials of the process that connected. */
struct identity {
    pid_t pid;
    uid_t uid;
    gid_t *groups; /* with the effective one */
    size_t group_count;
    char program[16];
};

int identity_read(int socket, struct identity *identity);
void identity_free(struct identity *identity);
bool identity_is_administrator(const struct identity *identity, const struct server_policy *policy);

bool identity_is_in(const struct identity *identity, const struct policy_group *group);

/* A bit for each portal that is reserved for someone else. */
uint64_t identity_others_portals(const struct identity *identity,
                                 const struct server_policy *policy);
