/* Picks one of a target's published paths, and passes the message to that path's worker. */
#include "lnet/msg/send.h"

#include "lnet/msg/operation.h"
#include "lnet/peer/path.h"

#include <errno.h>

/* A message to a dead peer must in the end stay on one path, and fail with it. */
#define MOVES_MAX 8U

static inline void send_to_hop(struct lnet_ni_queue *queue, const struct nid *hop, unsigned slot,
                               struct lnet_message *message, enum lnet_role role)
{
    struct lnd_peer *lnd_peer = lnd_peer_find_in_slot(queue, hop, slot);

    if (!lnd_peer && !(lnd_peer = lnd_peer_open(queue, hop)))
        lnet_send_end(queue->owner, message, -ENOMEM);
    else if (role == LNET_ROLE_FORWARDED && lnet_forward_is_loop(message, lnd_peer))
        message->finalize(queue->owner, message, -ELOOP);
    else
        lnet_send_to_peer(lnd_peer, message);
}

static void reach_queue(struct task *task)
{
    struct lnet_message *message = lnet_task_message(task);

    send_to_hop(message->queue, &message->hop, nid_slot(&message->hop), message, message->role);
}

void lnet_send_on_queue(struct lnet_worker *holder, struct lnet_message *message)
{
    worker_hand_over(&holder->loop, message->queue->worker, &message->task, reach_queue);
}

/* `role` is the message's. It is a parameter so that it can be a constant. */
static inline void take_path(struct lnet_worker *holder, struct lnet_message *message,
                             const struct lnet_path *path, enum lnet_role role)
{
    atomic_store_explicit(&message->responder, path->responder_mark, memory_order_relaxed);
    if (UNLIKELY(path->is_fallback))
        holder->counters[LNET_FELL_BACK]++;
    if (role == LNET_ROLE_REQUEST)
        message->header.source = path->source;
    message->header.destination = path->destination;
    if (LIKELY(path->queue->owner == holder)) {
        send_to_hop(path->queue, &path->hop, path->hop_slot, message, role);
        return;
    }
    message->hop = path->hop;
    message->queue = path->queue;
    lnet_ni_get(path->queue->ni, holder);
    worker_post_soon(path->queue->worker, &message->task, reach_queue);
}

void lnet_send_on_path(struct lnet_worker *holder, struct lnet_message *message,
                       const struct lnet_path *path)
{
    take_path(holder, message, path, message->role);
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

static const struct lnet_table_entry unknown_target; /* which has no paths */

static const struct lnet_table_entry *find_target(struct lnet_worker *sender, const struct nid *nid)
{
    uint64_t generation =
        atomic_load_explicit(&sender->node->table_generation, memory_order_acquire);
    struct lnet_recent_target *recent = &sender->recent_targets[nid_slot(nid)];

    if (LIKELY(recent->table_generation == generation) &&
        LIKELY(nid_equal(&recent->entry->nid, nid)))
        return recent->entry;
    recent->entry = lnet_table_use(sender->node, nid);
    recent->table_generation = recent->entry ? generation : 0;
    return recent->entry ? recent->entry : &unknown_target;
}

static const struct lnet_paths *published_paths(struct lnet_worker *sender,
                                                const struct lnet_message *message)
{
    const struct lnet_table_entry *entry = find_target(sender, &message->target);

    return UNLIKELY(message->exact_nid)
               ? atomic_load_explicit(&entry->to_nid, memory_order_acquire)
               : atomic_load_explicit(&entry->to_node, memory_order_acquire);
}

const struct lnet_paths *lnet_paths_to_nid(struct lnet_worker *worker, const struct nid *nid)
{
    return atomic_load_explicit(&find_target(worker, nid)->to_nid, memory_order_acquire);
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

    take_path(holder, message, &path, message->role);
    return true;
}

/* Only the control thread can admit a NID that is not known. */
NOINLINE void lnet_send_from_source(struct lnet_worker *sender, struct lnet_message *request,
                                    const struct nid *source)
{
    request->local_nid = *source;
    request->exact_nid = true;
    if (find_target(sender, &request->target) == &unknown_target ||
        !lnet_send_directly(sender, request))
        lnet_send_through_control(sender->node, request);
}

static inline void take_one_of(struct lnet_worker *sender, struct lnet_message *message,
                               const struct lnet_paths *paths, enum lnet_role role)
{
    if (LIKELY(paths && paths->count == 1 && paths->forward_count == 1))
        take_path(sender, message, paths->path, role);
    else if (paths && paths->count)
        take_path(sender, message, balance(sender, message, paths), role);
    else
        lnet_send_through_control(sender->node, message);
}

void lnet_send(struct lnet_worker *sender, struct lnet_message *message)
{
    take_one_of(sender, message, published_paths(sender, message), LNET_ROLE_REQUEST);
}

void lnet_send_forwarded(struct lnet_worker *sender, struct lnet_message *message)
{
    const struct lnet_paths *paths = lnet_paths_to_nid(sender, &message->target);

    message->exact_nid = !(paths && paths->impaired && lnet_forward_may_readdress(sender, message));
    take_one_of(sender, message, message->exact_nid ? paths : published_paths(sender, message),
                LNET_ROLE_FORWARDED);
}

NOINLINE void lnet_send_dmabuf(struct lnet_worker *sender, struct lnet_message *request)
{
    const struct lnet_paths *paths = published_paths(sender, request);
    const struct lnet_path *chosen = NULL;

    for (uint32_t i = 0, usable = 0; paths && i < paths->count; i++) {
        if (lnet_ni_carries(paths->path[i].queue->ni, lnet_buffer_dmabuf(&request->buffer)) &&
            random_next(&sender->random) % ++usable == 0)
            chosen = &paths->path[i];
    }
    if (chosen)
        take_path(sender, request, chosen, LNET_ROLE_REQUEST);
    else
        lnet_send_through_control(sender->node, request);
}

void lnet_send_end(struct lnet_worker *holder, struct lnet_message *message, int status)
{
    if (status)
        lnet_count_failure(holder->counters, status);
    if (UNLIKELY(message->resends))
        holder->counters[status ? LNET_RESEND_FAILED : LNET_RESEND_SUCCEEDED]++;
    if (message->role == LNET_ROLE_REQUEST)
        lnet_request_ended(holder, message, status);
    else
        message->finalize(holder, message, status);
}
