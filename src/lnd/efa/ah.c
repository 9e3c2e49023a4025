/*
 * Address handles. A device has about a thousand, so at its limit those of idle peers are taken
 * away, and made again when they have something to post. A peer with a transfer keeps its handle:
 * our requests need it, and so do its READs of what we have exposed.
 */
#include "lnd/efa/internal.h"

#include <errno.h>

#define EVICTIONS_PER_CALL 16U
#define RETRY_INTERVAL (5 * MILLISECOND)
#define WAIT_MAX (5 * SECOND)

/* On the peer's worker. */

void efa_peer_swap_handle(struct efa_peer *peer, struct verbs_ah **handle)
{
    struct verbs_ah *old = peer->handle;

    peer->handle = *handle;
    *handle = old;
    list_leave(&peer->holder_node);
    if (peer->handle)
        list_join(&peer->holder_node, &efa_queue_of(peer)->holders);
}

struct eviction {
    struct efa_queue *queue;
    unsigned count;
    struct verbs_ah *handles[EVICTIONS_PER_CALL];
};

static bool is_idle(const struct efa_peer *peer)
{
    return !peer->initiator.transfers && !peer->responder.transfers && !peer->posted;
}

/* The clock algorithm: a peer that has posted since the last look is passed over once. */
static void look_for_idle(struct eviction *eviction)
{
    struct cds_list_head *holders = &eviction->queue->holders;
    const struct cds_list_head *last = holders->prev;
    bool seen_all = cds_list_empty(holders);

    while (!seen_all && eviction->count < EVICTIONS_PER_CALL) {
        struct efa_peer *peer = CONTAINER_OF(list_pop(holders), struct efa_peer, holder_node);

        seen_all = &peer->holder_node == last;
        if (is_idle(peer) && !peer->has_posted)
            efa_peer_swap_handle(peer, &eviction->handles[eviction->count++]);
        else
            list_join(&peer->holder_node, holders);
        peer->has_posted = false;
    }
}

static void evict(void *argument)
{
    struct eviction *eviction = argument;

    look_for_idle(eviction);
    if (eviction->count == 0)
        look_for_idle(eviction);
}

static void handle_came(struct task *task)
{
    struct efa_letter *letter = efa_task_letter(task);
    struct efa_peer *peer = efa_letter_peer(letter);

    if (peer)
        peer->awaits_handle = false;
    if (peer && !peer->handle && letter->fault) {
        efa_transfers_fail_queued(peer, letter->no_room ? -ENOBUFS : -EHOSTUNREACH);
    } else if (peer) {
        if (!peer->handle && efa_peer_is_at(peer, &letter->address))
            efa_peer_swap_handle(peer, &letter->handle);
        efa_queue_schedule(peer);
    }
    efa_letter_discard(letter);
}

static void bring_handle(struct efa_letter *letter)
{
    efa_letter_deliver(letter, handle_came);
}

static void fetch_handle(struct task *task)
{
    efa_letter_await_handle(efa_task_letter(task), bring_handle);
}

void efa_peer_want_handle(struct efa_peer *peer)
{
    struct efa_letter *letter = peer->awaits_handle ? NULL : efa_letter_create(peer);

    if (letter) {
        peer->awaits_handle = true;
        worker_post(efa_control(letter->ni), &letter->task, fetch_handle);
    }
}

/* On the control thread. */

/* Returns whether any port had a handle to give up. */
static bool reclaim(struct efa_ni *ni)
{
    bool found = false;

    for (unsigned i = 0; i < ni->lnet.queue_count; i++) {
        struct eviction eviction = {.queue =
                                        CONTAINER_OF(ni->lnet.queues[i], struct efa_queue, lnet)};

        worker_call(eviction.queue->lnet.worker, evict, &eviction);
        for (unsigned j = 0; j < eviction.count; j++)
            verbs_ah_release(ni->device, eviction.handles[j]);
        found |= eviction.count != 0;
    }
    return found;
}

void efa_letter_drop_handle(struct efa_letter *letter)
{
    if (letter->handle)
        verbs_ah_release(letter->ni->device, letter->handle);
    letter->handle = NULL;
}

int efa_letter_take_handle(struct efa_letter *letter, struct error *error)
{
    struct verbs_ah *handle = NULL;
    int status = verbs_ah_acquire(letter->ni->device, letter->address.gid, &handle, error);

    efa_letter_drop_handle(letter);
    letter->handle = handle;
    return status;
}

static int take_handle_from_idle(struct efa_letter *letter, struct error *error)
{
    int status;

    do
        status = efa_letter_take_handle(letter, error);
    while (status == -ENOMEM && reclaim(letter->ni));
    return status;
}

static void conclude(struct efa_letter *letter, int status, const struct error *error)
{
    struct lnet_worker *control = letter->ni->lnet.node->control;

    if (status) {
        log_limited(&control->log_limit, control->loop.now, "%s: %s", nid_text(&letter->peer).text,
                    error->text);
        letter->no_room = status == -ENOMEM;
        letter->fault = "the device made no address handle for it";
    }
    letter->addressed(letter);
}

static void retry(struct timer *timer)
{
    struct efa_manager *manager = CONTAINER_OF(timer, struct efa_manager, handle_retry);
    struct worker *control = manager->channel.worker;
    struct error error;
    bool full = false;

    while (!cds_list_empty(&manager->unaddressed)) {
        struct efa_letter *letter = efa_list_letter(manager->unaddressed.next);
        int status = full ? -ENOMEM : take_handle_from_idle(letter, &error);

        full = status == -ENOMEM;
        if (full && control->now < letter->deadline) {
            worker_timer_ensure(control, timer, RETRY_INTERVAL);
            return;
        }
        list_leave(&letter->node);
        conclude(letter, status, &error);
    }
}

void efa_letter_await_handle(struct efa_letter *letter, void (*addressed)(struct efa_letter *))
{
    struct efa_manager *manager = &letter->ni->manager;
    struct worker *control = manager->channel.worker;
    struct error error;

    letter->addressed = addressed;
    if (!manager->channel.qp) {
        letter->fault = EFA_STOPPED;
        addressed(letter);
        return;
    }
    /* Where others wait already, no peer was idle a moment ago. */
    int status = cds_list_empty(&manager->unaddressed) ? take_handle_from_idle(letter, &error)
                                                       : efa_letter_take_handle(letter, &error);
    if (status != -ENOMEM) {
        conclude(letter, status, &error);
        return;
    }
    letter->deadline = control->now + WAIT_MAX;
    list_join(&letter->node, &manager->unaddressed);
    manager->handle_retry.run = retry;
    worker_timer_ensure(control, &manager->handle_retry, RETRY_INTERVAL);
}

void efa_letters_stop_waiting(struct efa_manager *manager)
{
    struct cds_list_head *node;

    worker_timer_cancel(&manager->handle_retry);
    while ((node = list_pop(&manager->unaddressed))) {
        efa_list_letter(node)->fault = EFA_STOPPED;
        efa_list_letter(node)->addressed(efa_list_letter(node));
    }
}
