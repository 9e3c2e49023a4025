/* The resources that one user's clients hold, and their limits. For the control thread. */
#pragma once

#include "base/error.h"
#include "base/list.h"
#include "base/worker.h"
#include "config/policy.h"

#include <stdatomic.h>

/* Workers take from it in batches. */
struct quota {
    _Atomic uint32_t limit;
    _Atomic uint32_t taken;
};

struct user {
    struct cds_list_head node;
    uid_t uid;
    struct closer *closer;
    uint32_t connections;
    uint32_t regions;
    uint64_t memory;
    _Atomic uint64_t unread; /* bytes of long replies, until a worker has sent them */
    struct quota entries;
    struct quota operations;

    struct cds_list_head calls; /* its requests that wait for the control thread */
    struct cds_list_head caller_node;
    struct timer call_delay;
};

/* Adds the user if it is new, and frees those that have nothing left. NULL without memory. */
struct user *user_find(struct cds_list_head *users, uid_t uid, const struct user_limits *limits);
void user_free(struct user *user);
void user_set_limits(struct user *user, const struct user_limits *limits);

/* Whether the limits leave room for one more. */
int user_check_connection(struct user *user, const struct user_limits *limits, struct error *error);
int user_check_region(const struct user *user, const struct user_limits *limits, uint64_t size,
                      struct error *error);

/* Whether replies that the user has yet to read leave room to make another. */
int user_check_replies(const struct user *user, const struct user_limits *limits,
                       struct error *error);
