/*
 * What a session has of the things that it shares with others: its user's quotas, and portals. It
 * takes more than it needs and gives back late, so that a message touches nothing that is shared.
 */
#include "server/internal.h"

#include <errno.h>

#define SETTLE_INTERVAL (100 * MILLISECOND)
#define BATCH_MAX 256U
#define BATCH_SHARE 64U /* of what is left, so that the last of a quota goes one by one */

NOINLINE bool session_extend_allowance(struct session *session, struct allowance *allowance)
{
    struct quota *quota = allowance->quota;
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
    allowance->granted += batch;
    session_settle_soon(session);
    return true;
}

static void return_spare(struct allowance *allowance)
{
    if (allowance->granted != allowance->used)
        atomic_fetch_sub_explicit(&allowance->quota->taken, allowance->granted - allowance->used,
                                  memory_order_relaxed);
    allowance->granted = allowance->used;
}

int session_claim_portal(struct session *session, uint32_t portal)
{
    if (portal == PING_PORTAL || !session_may_use_portal(session, portal))
        return -EPERM;
    if (session->claimed_portals >> portal & 1)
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
    session->claimed_portals |= UINT64_C(1) << portal;
    session_settle_soon(session);
    return 0;
}

void session_settle(struct session *session)
{
    uint64_t doubtful = session->claimed_portals & ~session->lazy_portals;

    list_leave(&session->unsettled_node);
    return_spare(&session->entries);
    return_spare(&session->operations);
    for (; doubtful; doubtful &= doubtful - 1) {
        int portal = __builtin_ctzll(doubtful);

        if (session->portal_entries[portal] == 0) {
            atomic_fetch_sub_explicit(&session->server->portal_owners[portal], 1,
                                      memory_order_release);
            session->claimed_portals &= ~(UINT64_C(1) << portal);
        }
    }
}

static void settle_all(struct timer *timer)
{
    struct settlement *settlement = CONTAINER_OF(timer, struct settlement, timer);
    struct cds_list_head *node;

    while ((node = list_pop(&settlement->sessions)))
        session_settle(CONTAINER_OF(node, struct session, unsettled_node));
}

void session_settle_soon(struct session *session)
{
    if (list_is_member(&session->unsettled_node))
        return;
    struct settlement *settlement = &session->server->settlements[session->client.home->index];

    cds_list_add_tail(&session->unsettled_node, &settlement->sessions);
    worker_timer_ensure(session_worker(session), &settlement->timer, SETTLE_INTERVAL);
}

void settlement_init(struct settlement *settlement)
{
    CDS_INIT_LIST_HEAD(&settlement->sessions);
    settlement->timer.run = settle_all;
}
