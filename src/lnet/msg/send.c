/* Picks one of a target's published paths, and passes the message to that path's worker. */
#include "lnet/msg/send.h"

#include "lnet/peer/path.h"

#include <errno.h>

/* A message to a dead peer must in the end stay on one path, and fail with it. */
#define MOVES_MAX 8U

static void reach_queue(struct task *task)
{
    struct lnet_message *message = lnet_task_message(task);
    struct lnd_peer *lnd_peer = lnd_peer_get(message->queue, &message->hop);

    if (!lnd_peer)
        lnet_send_end(message->queue->owner, message, -ENOMEM);
    else if (message->role == LNET_ROLE_FORWARDED && lnet_forward_is_loop(message, lnd_peer))
        message->finalize(message->queue->owner, message, -ELOOP);
    else
        lnet_send_to_peer(lnd_peer, message);
}

void lnet_send_on_queue(struct lnet_worker *holder, struct lnet_message *message)
{
    worker_hand_over(&holder->loop, message->queue->worker, &message->task, reach_queue);
}

static inline void take_path(struct lnet_worker *holder, struct lnet_message *message,
                             const struct lnet_path *path)
{
    message->header.destination = path->destination;
    if (message->role == LNET_ROLE_REQUEST)
        message->header.source = path->source;
    lnet_ni_get(path->queue->ni, holder);
    message->queue = path->queue;
    message->hop = path->hop;
    atomic_store_explicit(&message->responder, path->responder_mark, memory_order_relaxed);
    if (path->is_fallback)
        holder->counters[LNET_FELL_BACK]++;
    lnet_send_on_queue(holder, message);
}

void lnet_send_on_path(struct lnet_worker *holder, struct lnet_message *message,
                       const struct lnet_path *path)
{
    take_path(holder, message, path);
}

/* Takes the less loaded of two, so that a path that has stalled soon gets nothing more. */
static const struct lnet_path *balance(struct lnet_worker *sender, struct lnet_message *message,
                                       const struct lnet_paths *paths)
{
    uint32_t count = message->role == LNET_ROLE_FORWARDED ? paths->forward_count : paths->count;
    uint32_t at = (uint32_t)random_next(&sender->random) % count;
    const struct lnet_path *path = &paths->path[at];
    const struct lnet_path *other = &paths->path[(at + 1) % count];

    if (sender->path_loads[other->load_index] < sender->path_loads[path->load_index])
        path = other;
    message->path_load = &sender->path_loads[path->load_index];
    ++*message->path_load;
    return path;
}

static const struct lnet_table_entry *find_target(struct lnet_worker *sender, const struct nid *nid)
{
    struct lnet_recent_target *recent = &sender->recent_targets[nid_slot(nid)];
    uint64_t generation =
        atomic_load_explicit(&sender->node->table_generation, memory_order_acquire);

    if (UNLIKELY(recent->table_generation != generation || !nid_equal(&recent->entry->nid, nid))) {
        recent->entry = lnet_table_use(sender->node, nid);
        recent->table_generation = recent->entry ? generation : 0;
    }
    return recent->entry;
}

static const struct lnet_paths *published_paths(struct lnet_worker *sender,
                                                const struct lnet_message *message)
{
    const struct lnet_table_entry *entry = find_target(sender, &message->target);

    if (!entry)
        return NULL;
    return atomic_load_explicit(message->exact_nid ? &entry->to_nid : &entry->to_node,
                                memory_order_acquire);
}

const struct lnet_paths *lnet_paths_to_nid(struct lnet_worker *worker, const struct nid *nid)
{
    const struct lnet_table_entry *entry = find_target(worker, nid);

    return entry ? atomic_load_explicit(&entry->to_nid, memory_order_acquire) : NULL;
}

COLD bool lnet_message_should_move(struct lnet_message *message)
{
    const struct lnd_peer *lnd_peer = message->lnd_peer;

    if (message->role == LNET_ROLE_RESPONSE || !nid_is_any(&message->local_nid) ||
        message->moves == MOVES_MAX)
        return false;
    if (message->role == LNET_ROLE_FORWARDED && message->exact_nid)
        message->exact_nid = !lnet_forward_may_readdress(lnd_peer->queue->owner, message);
    const struct lnet_paths *paths = published_paths(lnd_peer->queue->owner, message);

    /* Without health, a resent message would move back to the path on which it has failed. */
    if (!paths || paths->count == 0 || lnd_peer->queue->ni->node->settings.health_sensitivity == 0)
        return false;
    for (uint32_t i = 0; i < paths->forward_count; i++) {
        if (paths->path[i].queue == lnd_peer->queue &&
            nid_equal(&paths->path[i].hop, &lnd_peer->nid))
            return false;
    }
    message->moves++;
    return true;
}

bool lnet_send_directly(struct lnet_worker *holder, struct lnet_message *message)
{
    struct lnet_ni *ni = lnet_node_find_ni(holder->node, &message->local_nid);

    if (!ni || !lnet_ni_reaches(ni, &message->target) ||
        !lnet_ni_carries(ni, lnet_buffer_dmabuf(&message->buffer)) ||
        lnet_node_find_ni(holder->node, &message->target))
        return false;
    struct lnet_path path = lnet_path_make(ni, &message->target, &message->target);

    take_path(holder, message, &path);
    return true;
}

/* Only the control thread can admit a NID that is not known. */
NOINLINE static void send_from_source(struct lnet_worker *sender, struct lnet_message *message)
{
    if (!find_target(sender, &message->target) || !lnet_send_directly(sender, message))
        lnet_send_through_control(sender->node, message);
}

static inline void take_one_of(struct lnet_worker *sender, struct lnet_message *message,
                               const struct lnet_paths *paths)
{
    if (LIKELY(paths && paths->count))
        take_path(sender, message,
                  paths->forward_count == 1 ? paths->path : balance(sender, message, paths));
    else
        lnet_send_through_control(sender->node, message);
}

void lnet_send(struct lnet_worker *sender, struct lnet_message *message)
{
    if (LIKELY(nid_is_any(&message->local_nid)))
        take_one_of(sender, message, published_paths(sender, message));
    else
        send_from_source(sender, message);
}

void lnet_send_forwarded(struct lnet_worker *sender, struct lnet_message *message)
{
    const struct lnet_paths *paths = lnet_paths_to_nid(sender, &message->target);

    message->exact_nid = !(paths && paths->impaired && lnet_forward_may_readdress(sender, message));
    take_one_of(sender, message, message->exact_nid ? paths : published_paths(sender, message));
}

NOINLINE void lnet_send_dmabuf(struct lnet_worker *sender, struct lnet_message *request)
{
    const struct lnet_paths *paths =
        nid_is_any(&request->local_nid) ? published_paths(sender, request) : NULL;
    const struct lnet_path *chosen = NULL;

    for (uint32_t i = 0, usable = 0; paths && i < paths->count; i++) {
        if (lnet_ni_carries(paths->path[i].queue->ni, lnet_buffer_dmabuf(&request->buffer)) &&
            random_next(&sender->random) % ++usable == 0)
            chosen = &paths->path[i];
    }
    if (chosen)
        take_path(sender, request, chosen);
    else
        lnet_send_through_control(sender->node, request);
}

void lnet_send_end(struct lnet_worker *holder, struct lnet_message *message, int status)
{
    if (status)
        lnet_count_failure(holder->counters, status);
    if (UNLIKELY(message->resends))
        holder->counters[status ? LNET_RESEND_FAILED : LNET_RESEND_SUCCEEDED]++;
    message->finalize(holder, message, status);
}
