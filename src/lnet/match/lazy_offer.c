/* Looking at waiting requests again: when their portal has a new ME, and at each sweep. */
#include "lnet/match/lazy_internal.h"

static void offer_list(struct lnet_lazy_portal *portal, struct cds_list_head *list,
                       void (*end)(struct lnet_message *, enum lnet_match), bool only_front)
{
    struct lnet_message *message;
    struct lnet_message *next;

    cds_list_for_each_entry_safe(message, next, list, node) {
        if (message->offer == portal->offer && !only_front)
            continue;
        if (lnet_throttle_is_spent(message->pool_owner, lnet_request_portal(&message->header))) {
            portal->offer_is_unfinished = true;
            return;
        }
        enum lnet_match match = lnet_lazy_match_again(message);

        message->offer = portal->offer;
        if (match == LNET_MATCH_NONE && portal->load.count >= LNET_SEARCH_FREE)
            lnet_throttle_charge(message->pool_owner, lnet_request_portal(&message->header), 1);

        if (match == LNET_MATCH_NONE && only_front)
            return;
        if (match != LNET_MATCH_NONE) {
            list_leave(&message->node);
            portal->served_at = message->pool_owner->loop.now;
            portal->stalled = false;
            end(message, match);
        }
    }
}

void lnet_lazy_continue_offer(struct lnet_worker *worker, uint32_t number)
{
    struct lnet_lazy_portal *portal = &worker->lazy.portals[number];

    if (!portal->offer_is_unfinished)
        return;
    portal->offer_is_unfinished = false;

    offer_list(portal, &portal->stored, lnet_lazy_end_stored, false);
    lnet_lazy_store_overflow(worker, portal);
    offer_list(portal, &portal->waiting, lnet_lazy_end_waiting, false);
    lnet_lazy_store_waiting(portal);
}

static void offer_portal(struct lnet_worker *worker, uint32_t number)
{
    worker->lazy.portals[number].offer++;
    worker->lazy.portals[number].offer_is_unfinished = true;
    lnet_lazy_continue_offer(worker, number);
}

static void sweep_portal(struct lnet_worker *worker, uint32_t number)
{
    struct lnet_lazy_portal *portal = &worker->lazy.portals[number];

    if (!lnet_portal_is_lazy(worker->node, number)) {
        offer_list(portal, &portal->stored, lnet_lazy_end_stored, true);
        offer_list(portal, &portal->waiting, lnet_lazy_end_waiting, true);
    }
    if (lnet_node_is_stopping(worker->node))
        lnet_lazy_abort_portal(portal, NULL);
    lnet_lazy_expire(worker, number);
    lnet_lazy_store_overflow(worker, portal);
    lnet_overflow_remind(&portal->overflow, worker->loop.now);
    if (portal->load.count == 0 && cds_list_empty(&portal->waiting) &&
        !lnet_overflow_first(&portal->overflow)) {
        portal->stalled = false;
        worker->lazy.occupied &= ~(UINT64_C(1) << number);
        lnet_portal_remove_waiter(worker->node, number, worker->index);
    }
}

static void for_each_occupied(struct lnet_worker *worker, uint64_t portals,
                              void (*visit)(struct lnet_worker *, uint32_t))
{
    for (portals &= worker->lazy.occupied; portals; portals &= portals - 1)
        visit(worker, (uint32_t)__builtin_ctzll(portals));
}

static void offer(struct task *task)
{
    struct lnet_worker *worker = CONTAINER_OF(task, struct lnet_worker, lazy.offer);

    for_each_occupied(worker,
                      atomic_exchange_explicit(&worker->lazy.to_offer, 0, memory_order_acq_rel),
                      offer_portal);
}

void lnet_lazy_announce(struct lnet_node *node, uint32_t portal)
{
    for (uint64_t waiters = lnet_portal_waiters(node, portal); waiters; waiters &= waiters - 1) {
        struct lnet_worker *worker = &node->workers[__builtin_ctzll(waiters)];

        if (atomic_fetch_or_explicit(&worker->lazy.to_offer, UINT64_C(1) << portal,
                                     memory_order_acq_rel) == 0)
            worker_post(&worker->loop, &worker->lazy.offer, offer);
    }
}

void lnet_lazy_sweep(struct timer *timer)
{
    struct lnet_worker *worker = CONTAINER_OF(timer, struct lnet_worker, lazy.sweep);

    for_each_occupied(worker, UINT64_MAX, sweep_portal);
    if (worker->lazy.occupied)
        worker_timer_ensure(&worker->loop, timer, LNET_SWEEP_INTERVAL);
}
