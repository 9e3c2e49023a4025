/* Gets a request from its home worker to the worker that owns its link. */
#include "lnet/msg/internal.h"
#include "lnet/peer/peer.h"

#include <errno.h>

static void reach_queue(struct task *task)
{
    struct lnet_message *request = lnet_task_message(task);
    struct lnet_ni_queue *queue = request->queue;
    struct lnd_peer *lnd_peer = lnd_peer_get(queue, &request->hop);

    if (lnd_peer)
        lnd_peer_send(lnd_peer, request);
    else
        lnet_operation_request_ended(queue->owner, request, -ENOMEM);
}

static inline void take_path(struct lnet_worker *holder, struct lnet_message *request,
                             const struct lnet_path *path)
{
    request->header.destination = path->destination;
    request->header.source = path->source;
    request->queue = path->queue;
    request->hop = path->hop;
    atomic_store_explicit(&request->operation->asked, path->responder_mark, memory_order_relaxed);
    if (path->is_fallback)
        holder->counters[LNET_FELL_BACK]++;
    worker_hand_over(&holder->loop, path->queue->worker, &request->task, reach_queue);
}

/* The less loaded of two, so that a path that has gone quiet soon gets nothing more. */
static const struct lnet_path *balance(struct lnet_worker *home, struct lnet_operation *operation,
                                       const struct lnet_paths *paths)
{
    uint32_t at = (uint32_t)random_next(&home->random) % paths->count;
    const struct lnet_path *path = &paths->path[at];
    const struct lnet_path *other = &paths->path[(at + 1) % paths->count];

    if (home->path_gauges[other->gauge] < home->path_gauges[path->gauge])
        path = other;
    operation->gauge = &home->path_gauges[path->gauge];
    ++*operation->gauge;
    return path;
}

static const struct lnet_table_entry *find_target(struct lnet_worker *home, const struct nid *nid)
{
    struct lnet_recent_target *recent = &home->recent_targets[nid_slot(nid)];
    uint64_t generation = atomic_load_explicit(&home->node->table_generation, memory_order_acquire);

    if (recent->table_generation != generation || !nid_equal(&recent->entry->nid, nid)) {
        recent->entry = lnet_table_find(home->node, nid);
        recent->table_generation = recent->entry ? generation : 0;
    }
    return recent->entry;
}

static const struct lnet_paths *published_paths(struct lnet_worker *home,
                                                const struct lnet_operation *operation)
{
    const struct lnet_table_entry *entry = find_target(home, &operation->target);

    if (!entry)
        return NULL;
    return atomic_load_explicit(operation->exact_nid ? &entry->to_nid : &entry->to_node,
                                memory_order_acquire);
}

static void reach_control(struct task *task)
{
    struct lnet_message *request = lnet_task_message(task);
    const struct lnet_operation *operation = request->operation;
    struct lnet_node *node = operation->client->home->node;

    lnet_peers_make_room(node);
    if (operation->exact_nid || !lnet_discovery_hold(node, &operation->target, request))
        lnet_send_request_slowly(node, request);
}

NOINLINE static void send_from_source(struct lnet_worker *home, struct lnet_operation *operation)
{
    struct lnet_node *node = home->node;
    struct lnet_ni *ni = lnet_node_find_ni(node, &operation->source);

    if (ni && lnet_ni_reaches(ni, &operation->target) &&
        !lnet_node_find_ni(node, &operation->target)) {
        struct lnet_path path = lnet_path_make(ni, &operation->target, &operation->target);

        take_path(home, &operation->request, &path);
    } else {
        worker_post(&node->control->loop, &operation->request.task, reach_control);
    }
}

void lnet_send_request(struct lnet_worker *home, struct lnet_operation *operation)
{
    if (!nid_is_any(&operation->source)) {
        send_from_source(home, operation);
        return;
    }
    const struct lnet_paths *paths = published_paths(home, operation);

    if (paths && paths->count)
        take_path(home, &operation->request,
                  paths->count == 1 ? paths->path : balance(home, operation, paths));
    else
        worker_post(&home->node->control->loop, &operation->request.task, reach_control);
}

/* With no other path the same gets another try, as in the kernel: a small NID may have moved. */
static void select_to_node(const struct lnet_node *node, const struct lnet_peer *peer,
                           struct lnet_demands demands, struct lnet_selection *selection)
{
    lnet_select_to_node(node, peer, demands, selection);
    if (selection->count == 0 && demands.failed && lnet_peer_has_several_nis(peer))
        lnet_select_to_node(node, peer, (struct lnet_demands){0}, selection);
}

static void find_paths(struct lnet_node *node, const struct lnet_message *request,
                       struct lnet_selection *selection)
{
    const struct lnet_operation *operation = request->operation;
    struct lnet_demands demands = {.failed = request->status ? request : NULL};
    struct lnet_peer_ni *target = lnet_peer_ni_get_target(node, &operation->target);

    if (!nid_is_any(&operation->source))
        demands.source = lnet_node_find_ni(node, &operation->source);
    selection->count = 0;
    if (!demands.source && !nid_is_any(&operation->source))
        selection->why_none = -EADDRNOTAVAIL;
    else if (!target)
        selection->why_none =
            lnet_select_has_network(node, &operation->target) ? -ENOMEM : -ENETUNREACH;
    else if (operation->exact_nid || !lnet_select_knows_nids(target->peer))
        lnet_select_to_nid(node, target, demands, selection);
    else
        select_to_node(node, target->peer, demands, selection);
}

void lnet_send_request_slowly(struct lnet_node *node, struct lnet_message *request)
{
    struct lnet_worker *control = node->control;
    struct lnet_selection selection;
    int overdue = lnet_message_overdue(request, control, false);

    if (overdue) {
        lnet_operation_request_ended(control, request, overdue);
        return;
    }
    find_paths(node, request, &selection);
    if (selection.count == 0) {
        lnet_operation_request_ended(control, request,
                                     request->status ? request->status : selection.why_none);
        return;
    }
    if (request->status) {
        request->status = 0;
        request->operation->resends++;
        control->counters[LNET_RESENT]++;
    }
    take_path(control, request, &selection.path[random_next(&control->random) % selection.count]);
}

void lnet_send_request_again(struct lnet_worker *holder, struct lnet_message *request, int status)
{
    struct lnet_node *node = holder->node;

    if (status && request->operation->resends >= node->settings.retry_count) {
        lnet_operation_request_ended(holder, request, status);
        return;
    }
    /* Behind the link's complaint in the same mail, so the choice knows of the failure. */
    request->status = status;
    worker_post(&node->control->loop, &request->task, reach_control);
}
