/*
 * Sharing the router's memory among next hops, with dynamic thresholds as in a shared-memory
 * switch. A queue may grow only while it is smaller than the memory that is still free. However
 * many next hops are slow, some memory therefore stays free for the others, and nothing needs
 * tuning.
 *
 * A message for a full queue waits, and its LND holds the sender back. That also delays the
 * sender's other traffic, so once the next hop has stalled, such messages are dropped instead.
 */
#include "lnet/msg/receive.h"
#include "lnet/msg/send.h"
#include "lnet/peer/route.h"

#include <errno.h>
#include <stdlib.h>

/* RPCs, ACKs and pings get higher thresholds, so that they pass while bulk data waits. */
#define SMALL_PAYLOAD_MAX 4096U
#define SMALL_FACTOR 4U

/* One network leaves an eighth, so that two routers cannot fill up with messages for each other. */
#define NETWORK_FACTOR 7U

/* One sender leaves four fifths, however many payloads it begins and does not finish. */
#define SENDER_DIVISOR 4U

/* Pings wait behind a message on its connection, and Lustre 2.15 resets that after 16 s. */
#define WAIT_MAX (10 * SECOND)

/* This leaves a next hop the time to be reached on another path, which begins at a stall. */
#define STALL_DROP_TIME (2 * LNET_STALL_TIME)

/* Stalled queues are emptied this early if they keep another from having any buffer at all. */
#define EARLY_ABORT_TIME (3 * LNET_STALL_TIME)

#define HOUSEKEEP_INTERVAL (250 * MILLISECOND)

static struct lnet_router_queue *table_queue(const struct rcu_table_node *node)
{
    return CONTAINER_OF(node, struct lnet_router_queue, table_node);
}

static bool has_key(const struct rcu_table_node *node, const void *key)
{
    return nid_equal(&table_queue(node)->key, key);
}

/* No NID on the wire has this length, so the key of a network is no destination's. */
static struct nid network_key(const struct nid *nid, bool is_local)
{
    struct nid key = nid_make(nid_net(nid), (uint8_t[4]){0, 0, 0, is_local}, 4);

    key.extra_length = UINT8_MAX;
    return key;
}

static struct lnet_router_queue *find_queue(struct lnet_worker *worker, const struct nid *key)
{
    struct rcu_table_node *node =
        rcu_table_find(worker->forwarder.table, lnet_hash_nid(worker->node, key), has_key, key);

    return node ? table_queue(node) : NULL;
}

static struct lnet_router_queue *create_queue(struct lnet_worker *worker, const struct nid *key,
                                              struct lnet_router_queue *parent)
{
    struct lnet_forwarder *forwarder = &worker->forwarder;
    struct lnet_router_queue *queue = malloc(sizeof *queue);

    if (!queue)
        return NULL;
    *queue = (struct lnet_router_queue){.key = *key, .parent = parent};
    if (parent)
        parent->children++;
    CDS_INIT_LIST_HEAD(&queue->waiting);
    cds_list_add(&queue->node, &forwarder->queues);
    rcu_table_add(forwarder->table, lnet_hash_nid(worker->node, key), &queue->table_node);
    worker_timer_ensure(&worker->loop, &forwarder->housekeep, HOUSEKEEP_INTERVAL);
    return queue;
}

/* Only this worker reads the table, so the queue needs no grace period. */
static void destroy_queue(struct lnet_forwarder *forwarder, struct lnet_router_queue *queue)
{
    assert(queue->used == 0 && queue->children == 0 && cds_list_empty(&queue->waiting));
    if (queue->parent)
        queue->parent->children--;
    list_leave(&queue->waiting_node);
    cds_list_del(&queue->node);
    rcu_table_remove(forwarder->table, &queue->table_node);
    forwarder->recent_queues[nid_slot(&queue->key)] = NULL;
    free(queue);
}

static struct lnet_router_queue *look_up_queue(struct lnet_worker *worker, const struct nid *key,
                                               bool is_local)
{
    struct lnet_router_queue *queue = find_queue(worker, key);

    if (queue)
        return queue;
    if (!is_local)
        return lnet_routes_lead_to(worker->node, nid_net(key)) ? create_queue(worker, key, NULL)
                                                               : NULL;
    struct nid network = network_key(key, true);
    struct lnet_router_queue *parent = find_queue(worker, &network);

    if (!parent && !(parent = create_queue(worker, &network, NULL)))
        return NULL;
    return create_queue(worker, key, parent);
}

static struct lnet_router_queue *recent_queue(const struct lnet_worker *worker,
                                              const struct nid *key)
{
    struct lnet_router_queue *queue = worker->forwarder.recent_queues[nid_slot(key)];

    return queue && nid_equal(&queue->key, key) ? queue : NULL;
}

NOINLINE static struct lnet_router_queue *queue_for(struct lnet_worker *worker,
                                                    const struct nid *destination)
{
    if (!nid_is_well_formed(destination))
        return NULL;
    bool is_local = lnet_node_is_on_net(worker->node, nid_net(destination));
    struct nid key = is_local ? *destination : network_key(destination, false);
    struct lnet_router_queue *queue = recent_queue(worker, &key);

    if (!queue)
        queue = worker->forwarder.recent_queues[nid_slot(&key)] =
            look_up_queue(worker, &key, is_local);
    return queue;
}

struct lnet_router_queue *lnet_router_queue_get(struct lnet_worker *worker,
                                                const struct nid *destination)
{
    struct lnet_router_queue *queue = recent_queue(worker, destination);

    /* Without a parent it is a network's queue, whose key a peer has sent as a destination. */
    return queue && queue->parent ? queue : queue_for(worker, destination);
}

static size_t cost_of(const struct lnet_message *message)
{
    return lnet_router_cost(&message->pool_owner->node->router, message->header.payload_length);
}

static size_t free_memory(const struct lnet_forwarder *forwarder)
{
    size_t limit = forwarder->slabs.budget->limit;

    return MIN(limit - MIN(forwarder->used, limit), lnet_slab_pool_room(&forwarder->slabs));
}

static bool sender_has_room(const struct lnet_message *message)
{
    size_t unfinished = message->lnd_peer->router_bytes;

    return !unfinished ||
           unfinished <= free_memory(&message->pool_owner->forwarder) / SENDER_DIVISOR;
}

static bool queue_has_room(const struct lnet_message *message)
{
    const struct lnet_router_queue *queue = message->router_queue;
    size_t free = free_memory(&message->pool_owner->forwarder);
    size_t cost = cost_of(message);

    if (free < cost)
        return false;
    size_t threshold =
        (free - cost) * (message->header.payload_length <= SMALL_PAYLOAD_MAX ? SMALL_FACTOR : 1);

    /* Every worker may have a queue for the same next hop, so each gets a part of the threshold. */
    size_t workers = message->pool_owner->node->settings.workers;

    return queue->used * workers <= threshold &&
           (!queue->parent || queue->parent->used * workers <= NETWORK_FACTOR * threshold);
}

/* A slab that the next hop has a key for already saves registering one. */
NOINLINE static struct lnet_slab *take_for_next_hop(const struct lnet_message *message)
{
    struct lnet_worker *worker = message->pool_owner;
    const struct lnet_paths *paths = lnet_paths_to_nid(worker, &message->header.destination);
    struct nid reader =
        paths && paths->count ? lnet_primary_nid(worker->node, &paths->path[0].hop) : nid_any;

    return lnet_slab_take(&worker->forwarder.slabs, message->header.payload_length, &reader);
}

static void charge(struct lnet_message *message, size_t cost)
{
    struct lnet_router_queue *queue = message->router_queue;

    message->pool_owner->forwarder.used += cost;
    queue->used += cost;
    if (queue->parent)
        queue->parent->used += cost;
}

static bool take_slab(struct lnet_message *message)
{
    struct lnet_forwarder *forwarder = &message->pool_owner->forwarder;
    uint32_t length = message->header.payload_length;
    size_t cost = cost_of(message);

    message->slab = length > SMALL_PAYLOAD_MAX / 2
                        ? take_for_next_hop(message)
                        : lnet_slab_take(&forwarder->slabs, length, &nid_any);
    if (!message->slab) {
        lnet_slab_pool_wait(&forwarder->slabs, &forwarder->admit);
        return false;
    }
    message->buffer = lnet_slab_buffer(message->slab, length);
    message->finalize = lnet_forward_received;
    message->lnd_peer->router_bytes += length;
    message->router_cost = (uint32_t)cost;
    charge(message, cost);
    forwarder->counters.most_used = MAX(forwarder->counters.most_used, forwarder->used);
    return true;
}

void lnet_router_buffer_give(struct lnet_message *message)
{
    struct lnet_worker *worker = message->pool_owner;

    charge(message, -(size_t)message->router_cost);
    lnet_slab_give(message->slab);
    if (!cds_list_empty(&worker->forwarder.waiting_queues))
        worker_flush_soon(&worker->loop, &worker->forwarder.admit);
}

/* The finalizer of a message that is refused, or that its LND gives up, while it waits. */
static void waiting_ended(struct lnet_worker *worker, struct lnet_message *message, int status)
{
    message->lnd_peer->router_waiting--;
    lnet_forward_count_drop(message, LNET_DROP_NO_BUFFER);
    lnet_message_drop_waiting(worker, message, status);
}

NOINLINE static void await_buffer(struct lnet_message *message)
{
    struct lnet_worker *worker = message->pool_owner;
    struct lnet_forwarder *forwarder = &worker->forwarder;

    forwarder->counters.buffer_waits++;
    message->lnd_peer->router_waiting++;
    message->deadline = lnet_transfer_deadline(worker);
    if (message->lnd_peer->queue->ni->lnd->holds_senders_back)
        message->deadline = MIN(message->deadline, worker->loop.now + WAIT_MAX);
    lnet_message_wait(message, LNET_WAIT_ROUTER_BUFFER, &message->router_queue->waiting,
                      waiting_ended);
    list_join(&message->router_queue->waiting_node, &forwarder->waiting_queues);
    worker_timer_ensure(&worker->loop, &forwarder->sweep, LNET_SWEEP_INTERVAL);
}

static bool drops_when_full(const struct lnet_router_queue *queue)
{
    return queue->stalled && queue->sending != 0;
}

bool lnet_router_buffer_take(struct lnet_message *message)
{
    struct lnet_router_queue *queue = message->router_queue;
    bool is_next =
        cds_list_empty(&queue->waiting) || message->header.payload_length <= SMALL_PAYLOAD_MAX;

    queue->idle = false;
    if (atomic_load_explicit(&queue->aborted, memory_order_relaxed))
        return false;
    if (is_next && queue_has_room(message) && sender_has_room(message) && take_slab(message))
        return true;
    if (drops_when_full(queue))
        return false;
    await_buffer(message);
    return true;
}

/* Gives a buffer to the queue's first message whose sender may have one. */
static bool admit_one(struct lnet_router_queue *queue)
{
    struct lnet_message *message;

    cds_list_for_each_entry(message, &queue->waiting, node) {
        if (!queue_has_room(message))
            return false;
        if (!sender_has_room(message))
            continue;
        if (!take_slab(message))
            return false;
        list_leave(&message->node);
        message->lnd_peer->router_waiting--;
        lnet_message_resume(message, 0);
        return true;
    }
    return false;
}

/* Serves the queues in rotation, until none can take more. */
static void admit_waiting(struct flush *flush)
{
    struct lnet_forwarder *forwarder = CONTAINER_OF(flush, struct lnet_forwarder, admit);
    struct cds_list_head *node;
    CDS_LIST_HEAD(full);

    while ((node = list_pop(&forwarder->waiting_queues))) {
        struct lnet_router_queue *queue =
            CONTAINER_OF(node, struct lnet_router_queue, waiting_node);

        if (!cds_list_empty(&queue->waiting))
            list_join(node, admit_one(queue) ? &forwarder->waiting_queues : &full);
    }
    cds_list_splice(&full, &forwarder->waiting_queues);
}

/* Refuses the queue's waiting messages that are due by then, or that came by that NI queue. */
static void refuse_waiting(struct lnet_router_queue *queue, nanos time,
                           const struct lnet_ni_queue *removed)
{
    struct lnet_message *message;
    struct lnet_message *next;

    cds_list_for_each_entry_safe(message, next, &queue->waiting, node) {
        if (message->deadline <= time || message->lnd_peer->queue == removed) {
            list_leave(&message->node);
            lnet_message_resume(message, -ENODATA);
        }
    }
}

void lnet_router_buffers_abort(struct lnet_ni_queue *removed)
{
    struct lnet_router_queue *queue;

    cds_list_for_each_entry(queue, &removed->owner->forwarder.waiting_queues, waiting_node)
        refuse_waiting(queue, 0, removed);
}

static nanos stall_of(const struct lnet_router_queue *queue, nanos now)
{
    return queue->sending ? now - queue->progress_at : 0;
}

/* A message that waits only because of its own sender's unfinished payloads does not count. */
static bool is_starved(const struct lnet_router_queue *queue)
{
    const struct lnet_message *message;

    if (queue->used)
        return false;
    cds_list_for_each_entry(message, &queue->waiting, node) {
        if (sender_has_room(message))
            return true;
    }
    return false;
}

/* Runs while messages wait. Another worker may have freed memory, or may be keeping idle slabs. */
static void sweep(struct timer *timer)
{
    struct lnet_worker *worker = CONTAINER_OF(timer, struct lnet_worker, forwarder.sweep);
    struct lnet_forwarder *forwarder = &worker->forwarder;
    struct lnet_router_queue *queue;
    nanos now = worker->loop.now;

    admit_waiting(&forwarder->admit);
    cds_list_for_each_entry(queue, &forwarder->waiting_queues, waiting_node) {
        queue->stalled |= stall_of(queue, now) >= STALL_DROP_TIME;
        if (drops_when_full(queue) || lnet_node_is_stopping(worker->node))
            refuse_waiting(queue, NEVER, NULL);
        if (is_starved(queue))
            atomic_store_explicit(&worker->node->router.starved_at, now, memory_order_relaxed);
    }
    if (!cds_list_empty(&forwarder->waiting_queues)) {
        atomic_store_explicit(&worker->node->router.short_at, now, memory_order_relaxed);
        worker_timer_ensure(&worker->loop, timer, LNET_SWEEP_INTERVAL);
    }
}

static bool is_recent(_Atomic nanos *time, nanos now)
{
    return atomic_load_explicit(time, memory_order_relaxed) + HOUSEKEEP_INTERVAL > now;
}

/* Children come before their parent in the list, so one pass frees both. */
static void housekeep(struct timer *timer)
{
    struct lnet_worker *worker = CONTAINER_OF(timer, struct lnet_worker, forwarder.housekeep);
    struct lnet_forwarder *forwarder = &worker->forwarder;
    struct lnet_router *router = &worker->node->router;
    nanos now = worker->loop.now;
    nanos abort_time =
        is_recent(&router->starved_at, now) ? EARLY_ABORT_TIME : worker->node->transfer_timeout;
    struct lnet_router_queue *queue;
    struct lnet_router_queue *next;

    cds_list_for_each_entry_safe(queue, next, &forwarder->queues, node) {
        refuse_waiting(queue, now, NULL);
        if (stall_of(queue, now) >= abort_time &&
            !atomic_exchange_explicit(&queue->aborted, true, memory_order_relaxed))
            lnet_node_note_cancellation(worker->node);
        if (queue->idle && !queue->used && !queue->children && cds_list_empty(&queue->waiting))
            destroy_queue(forwarder, queue);
        else
            queue->idle = true;
    }
    if (is_recent(&router->short_at, now) && cds_list_empty(&forwarder->waiting_queues))
        lnet_slab_pool_trim(&forwarder->slabs);
    if (!cds_list_empty(&forwarder->queues) || forwarder->slabs.idle_size)
        worker_timer_ensure(&worker->loop, timer, HOUSEKEEP_INTERVAL);
}

int lnet_forwarder_init(struct lnet_worker *worker, struct error *error)
{
    struct lnet_forwarder *forwarder = &worker->forwarder;

    lnet_slab_pool_init(&forwarder->slabs, worker->node, &worker->loop, 0);
    forwarder->slabs.budget = &worker->node->router.budget;
    CDS_INIT_LIST_HEAD(&forwarder->queues);
    CDS_INIT_LIST_HEAD(&forwarder->waiting_queues);
    forwarder->admit.run = admit_waiting;
    forwarder->sweep.run = sweep;
    forwarder->housekeep.run = housekeep;
    forwarder->table = rcu_table_create();
    return forwarder->table ? 0 : FAIL(error, -ENOMEM, "out of memory for the router's queues");
}

void lnet_forwarder_destroy(struct lnet_forwarder *forwarder)
{
    struct lnet_router_queue *queue;
    struct lnet_router_queue *next;

    if (!forwarder->table)
        return;
    cds_list_for_each_entry_safe(queue, next, &forwarder->queues, node)
        destroy_queue(forwarder, queue);
    rcu_table_destroy(forwarder->table);
}
