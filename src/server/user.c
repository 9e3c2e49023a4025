#include "server/user.h"

#include "server/closer.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

/* However small, a region takes one of the daemon's mappings and some of the device's MRs. */
#define USER_REGIONS_MAX 4096U

void user_set_limits(struct user *user, const struct user_limits *limits)
{
    atomic_store_explicit(&user->entries.limit, limits->entries, memory_order_relaxed);
    atomic_store_explicit(&user->operations.limit, limits->operations, memory_order_relaxed);
}

void user_free(struct user *user)
{
    cds_list_del(&user->node);
    worker_timer_cancel(&user->call_delay);
    closer_release(user->closer);
    free(user);
}

struct user *user_find(struct cds_list_head *users, uid_t uid, const struct user_limits *limits)
{
    struct user *user;
    struct user *next;

    cds_list_for_each_entry_safe(user, next, users, node) {
        if (user->uid == uid)
            return user;
        if (user->connections == 0 && closer_pending(user->closer) == 0)
            user_free(user);
    }
    user = calloc(1, sizeof *user);
    if (!user || !(user->closer = closer_create())) {
        free(user);
        return NULL;
    }
    user->uid = uid;
    CDS_INIT_LIST_HEAD(&user->calls);
    user_set_limits(user, limits);
    cds_list_add_tail(&user->node, users);
    return user;
}

/* What is still being closed holds a descriptor of ours, as a connection does. */
int user_check_connection(struct user *user, const struct user_limits *limits, struct error *error)
{
    if ((uint64_t)user->connections + closer_pending(user->closer) < limits->connections)
        return 0;
    return FAIL(error, -EDQUOT,
                "user %u is at its limit of %u connections; close one, or raise 'connections' "
                "under 'user_limits'",
                user->uid, limits->connections);
}

static uint64_t unread_bytes(const struct user *user)
{
    return atomic_load_explicit(&user->unread, memory_order_relaxed);
}

int user_check_replies(const struct user *user, const struct user_limits *limits,
                       struct error *error)
{
    uint64_t unread = unread_bytes(user);

    if (unread == 0 || user->memory + unread <= limits->memory)
        return 0;
    return FAIL(error, -EDQUOT,
                "unread replies have taken user %u over its limit of %" PRIu64
                " MiB of memory; read them, or raise 'memory_mib' under 'user_limits'",
                user->uid, limits->memory >> 20);
}

int user_check_region(const struct user *user, const struct user_limits *limits, uint64_t size,
                      struct error *error)
{
    if (user->regions >= USER_REGIONS_MAX)
        return FAIL(error, -EDQUOT, "user %u is at its limit of %u regions; use fewer and larger",
                    user->uid, USER_REGIONS_MAX);
    if (user->memory + unread_bytes(user) + size > limits->memory)
        return FAIL(error, -EDQUOT,
                    "%" PRIu64 " more bytes would take user %u over its limit of %" PRIu64
                    " MiB of memory; remove a region, or raise 'memory_mib' under 'user_limits'",
                    size, user->uid, limits->memory >> 20);
    return 0;
}
