/*
 * What sessions share: their user's quotas, portal ownership and reply addresses. A session takes
 * quota in batches and returns it late, so that a message touches no shared cache line.
 */
#include "server/internal.h"

#include <errno.h>
#include <unistd.h>

#define TRIM_INTERVAL (100 * MILLISECOND)
#define BATCH_MAX 256U
#define BATCH_SHARE 64U /* of what is left, so that the last of a quota goes one by one */

COLD bool session_refill_quota(struct session *session, struct quota_cache *cache)
{
    struct quota *quota = cache->quota;
    uint32_t limit = session_is_administrator(session)
                         ? UINT32_MAX
                         : atomic_load_explicit(&quota->limit, memory_order_relaxed);
    uint32_t taken = atomic_load_explicit(&quota->taken, memory_order_relaxed);
    uint32_t batch;

    do {
        if (taken >= limit)
            return false;
        batch = MIN(1 + (limit - taken - 1) / BATCH_SHARE, BATCH_MAX);
    } while (!atomic_compare_exchange_weak_explicit(&quota->taken, &taken, taken + batch,
                                                    memory_order_relaxed, memory_order_relaxed));
    cache->granted += batch;
    session_trim_soon(session);
    return true;
}

static void return_spare(struct quota_cache *cache)
{
    assert(cache->used <= cache->granted);
    if (cache->granted != cache->used)
        atomic_fetch_sub_explicit(&cache->quota->taken, cache->granted - cache->used,
                                  memory_order_relaxed);
    cache->granted = cache->used;
}

int session_own_portal(struct session *session, uint32_t portal)
{
    if (portal == PING_PORTAL || !session_may_use_portal(session, portal))
        return -EPERM;
    if (atomic_load_explicit(&session->others_portals, memory_order_relaxed) >> portal & 1)
        return -EADDRINUSE;
    if (session->owned_portals >> portal & 1)
        return 0;

    _Atomic uint64_t *owner = &session->server->portal_owners[portal];
    uint64_t seen = atomic_load_explicit(owner, memory_order_relaxed);
    uint64_t uid = session->identity.uid;

    /* Acquire: the last owner's entries have left the table before ours enter it. */
    do {
        if ((uint32_t)seen && seen >> 32 != uid)
            return -EADDRINUSE;
    } while (!atomic_compare_exchange_weak_explicit(owner, &seen, uid << 32 | ((uint32_t)seen + 1),
                                                    memory_order_acquire, memory_order_relaxed));
    session->owned_portals |= UINT64_C(1) << portal;
    session_trim_soon(session);
    return 0;
}

/* Whoever can guess an address can answer the call, so they come from the kernel's generator. */
int session_new_reply_bits(struct session *session, uint64_t *bits)
{
    struct reply_stock *stock = &session->server->reply_stocks[session->client.home->index];

    if (stock->count == 0) {
        if (getentropy(stock->bits, sizeof stock->bits) < 0)
            return -errno;
        stock->count = ARRAY_LENGTH(stock->bits);
    }
    *bits = stock->bits[--stock->count] | UINT64_C(1) << 63;
    return 0;
}

void session_trim(struct session *session)
{
    uint64_t candidates = session->owned_portals & ~session->lazy_portals;

    list_leave(&session->trim_node);
    return_spare(&session->entries);
    return_spare(&session->operations);
    for (; candidates; candidates &= candidates - 1) {
        int portal = __builtin_ctzll(candidates);

        if (session->portal_entries[portal] == 0) {
            atomic_fetch_sub_explicit(&session->server->portal_owners[portal], 1,
                                      memory_order_release);
            session->owned_portals &= ~(UINT64_C(1) << portal);
        }
    }
}

static void trim_all(struct timer *timer)
{
    struct trim_list *trim_list = CONTAINER_OF(timer, struct trim_list, timer);
    struct cds_list_head *node;

    while ((node = list_pop(&trim_list->sessions)))
        session_trim(CONTAINER_OF(node, struct session, trim_node));
}

NOINLINE static void join_trim_list(struct session *session)
{
    struct trim_list *trim_list = &session->server->trim_lists[session->client.home->index];

    trim_list->timer.run = trim_all;
    cds_list_add_tail(&session->trim_node, &trim_list->sessions);
    worker_timer_ensure(session_worker(session), &trim_list->timer, TRIM_INTERVAL);
}

void session_trim_soon(struct session *session)
{
    if (!list_is_member(&session->trim_node))
        join_trim_list(session);
}
