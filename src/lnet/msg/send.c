/* Selects a path for a message, and passes the message to the worker that serves that path. */
#include "lnet/msg/send.h"

#include "lnet/msg/operation.h"
#include "lnet/peer/peer.h"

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

    if (recent->table_generation != generation || !nid_equal(&recent->entry->nid, nid)) {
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

/*
 * For a message that must leave by the NI named in `local_nid`. Returns false if that NI does not
 * reach the target directly.
 */
static bool take_direct_path(struct lnet_worker *holder, struct lnet_message *message)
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

/* For a request that has had no path yet. Returns whether it has ended, or is on its way. */
static bool admit_request(struct lnet_node *node, struct lnet_message *request)
{
    const struct lnet_client *client =
        CONTAINER_OF(request, struct lnet_operation, request)->client;
    int status = client->home == node->control
                     ? 0
                     : lnet_peer_quota_admit(node, &request->target, &nid_any, client->user);

    if (status)
        lnet_send_end(node->control, request, status);
    return status || take_direct_path(node->control, request);
}

/* Returns whether it has ended. It does not wait for discovery, which only finds other rails. */
static bool admit_forwarded(struct lnet_node *node, struct lnet_message *message)
{
    if (!message->router_queue->parent)
        return false;
    int status = lnet_peer_quota_admit(node, &message->target, &message->previous_hop, 0);

    if (status) {
        lnet_send_end(node->control, message, status);
        return true;
    }
    const struct lnet_peer_ni *peer_ni = lnet_peer_ni_find(node, &message->target);

    if (peer_ni && !peer_ni->peer->discovered)
        lnet_discovery_start(node, &message->target);
    return false;
}

static void reach_control(struct task *task)
{
    struct lnet_message *message = lnet_task_message(task);
    struct lnet_node *node = message->pool_owner->node;

    lnet_peers_make_room(node);
    if (message->role == LNET_ROLE_REQUEST && !message->queue && admit_request(node, message))
        return;
    if (message->role == LNET_ROLE_FORWARDED) {
        if (admit_forwarded(node, message))
            return;
    } else if (!message->exact_nid && lnet_discovery_hold(node, &message->target, message)) {
        return;
    }
    lnet_send_from_control(node, message);
}

/* Only the control thread can admit a NID that is not known. */
NOINLINE static void send_from_source(struct lnet_worker *sender, struct lnet_message *message)
{
    if (!find_target(sender, &message->target) || !take_direct_path(sender, message))
        worker_post(&sender->node->control->loop, &message->task, reach_control);
}

static inline void take_one_of(struct lnet_worker *sender, struct lnet_message *message,
                               const struct lnet_paths *paths)
{
    if (paths && paths->count)
        take_path(sender, message,
                  paths->forward_count == 1 ? paths->path : balance(sender, message, paths));
    else
        worker_post(&sender->node->control->loop, &message->task, reach_control);
}

void lnet_send(struct lnet_worker *sender, struct lnet_message *message)
{
    if (nid_is_any(&message->local_nid))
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
        worker_post(&sender->node->control->loop, &request->task, reach_control);
}

/* With no other path the same gets another try, as in the kernel: a small NID may have moved. */
static void select_to_node(const struct lnet_node *node, const struct lnet_peer *peer,
                           struct lnet_demands demands, struct lnet_selection *selection)
{
    lnet_select_to_node(node, peer, demands, selection);
    if (selection->count == 0 && demands.failed && lnet_peer_has_several_nis(peer))
        lnet_select_to_node(node, peer, (struct lnet_demands){.dmabuf = demands.dmabuf}, selection);
}

static void find_paths(struct lnet_node *node, const struct lnet_message *message,
                       struct lnet_selection *selection)
{
    struct lnet_demands demands = {.failed = message->status ? message : NULL,
                                   .dmabuf = lnet_buffer_dmabuf(&message->buffer)};
    struct lnet_peer_ni *target = lnet_peer_ni_get_target(node, &message->target);

    if (!nid_is_any(&message->local_nid))
        demands.source = lnet_node_find_ni(node, &message->local_nid);
    selection->count = 0;
    if (!demands.source && !nid_is_any(&message->local_nid))
        selection->why_none = -EADDRNOTAVAIL;
    else if (!target)
        selection->why_none =
            lnet_select_has_network(node, &message->target) ? -ENOMEM : -ENETUNREACH;
    else if (message->exact_nid || !lnet_select_knows_nids(target->peer))
        lnet_select_to_nid(node, target, demands, selection);
    else
        select_to_node(node, target->peer, demands, selection);
}

/*
 * A resend on a healthier path is free, so dead rails cannot use up retry_count before a working
 * one is tried. A path across rails is 1 above the failed path without being known to be better.
 */
static bool may_resend(const struct lnet_node *node, struct lnet_message *message,
                       const struct lnet_selection *selection)
{
    const struct lnet_peer_ni *hop = lnet_peer_ni_find(node, &message->hop);
    const struct lnet_ni *ni = message->queue->ni;

    if (!lnet_ni_is_up(ni) || (hop && selection->health > lnet_health_of(ni, hop) + 1))
        return true;
    if (message->retries >= node->settings.retry_count)
        return false;
    message->retries++;
    return true;
}

void lnet_send_from_control(struct lnet_node *node, struct lnet_message *message)
{
    struct lnet_worker *control = node->control;
    struct lnet_selection selection;
    int overdue = lnet_message_overdue(message, control, false);

    if (overdue) {
        lnet_send_end(control, message, overdue);
        return;
    }
    find_paths(node, message, &selection);
    if (selection.count == 0 || (message->status && !may_resend(node, message, &selection))) {
        lnet_send_end(control, message, message->status ? message->status : selection.why_none);
        return;
    }
    if (message->status) {
        message->status = 0;
        message->resends++;
        control->counters[LNET_RESENT]++;
    }
    if (message->queue)
        lnet_ni_put(message->queue->ni, control);
    take_path(control, message, &selection.path[random_next(&control->random) % selection.count]);
}

void lnet_resend(struct lnet_worker *holder, struct lnet_message *message, int status)
{
    struct lnet_node *node = holder->node;

    message->status = status;
    /* The requester takes a response only from the NID that it asked. Only the gateway can vary. */
    if (message->role == LNET_ROLE_RESPONSE) {
        message->target = message->header.destination;
        message->local_nid = message->header.source;
        message->exact_nid = true;
    } else if (message->role == LNET_ROLE_FORWARDED) {
        message->exact_nid = !lnet_forward_may_readdress(holder, message);
        message->deadline = lnet_transfer_deadline(holder);
    }
    /* The LND's failure report is ahead in the same task queue, so the selection knows of it. */
    worker_post(&node->control->loop, &message->task, reach_control);
}

void lnet_send_end(struct lnet_worker *holder, struct lnet_message *message, int status)
{
    if (status)
        lnet_count_failure(holder->counters, status);
    if (message->resends)
        holder->counters[status ? LNET_RESEND_FAILED : LNET_RESEND_SUCCEEDED]++;
    message->finalize(holder, message, status);
}
