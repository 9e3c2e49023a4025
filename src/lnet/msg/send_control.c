/* Selects a path on the control thread, for a message to a new peer and for a resend. */
#include "lnet/msg/operation.h"
#include "lnet/msg/send.h"
#include "lnet/peer/peer.h"

#include <errno.h>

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
    return status || lnet_send_directly(node->control, request);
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

void lnet_send_through_control(struct lnet_node *node, struct lnet_message *message)
{
    worker_post(&node->control->loop, &message->task, reach_control);
}

/* With no other path the same gets another try, as in the kernel: a small NID may have moved. */
static void select_to_node(const struct lnet_node *node, const struct lnet_peer *peer,
                           struct lnet_path_constraints constraints,
                           struct lnet_selection *selection)
{
    lnet_select_to_node(node, peer, constraints, selection);
    if (selection->count == 0 && constraints.failed && lnet_peer_has_several_nis(peer))
        lnet_select_to_node(
            node, peer, (struct lnet_path_constraints){.dmabuf = constraints.dmabuf}, selection);
}

static void find_paths(struct lnet_node *node, const struct lnet_message *message,
                       struct lnet_selection *selection)
{
    struct lnet_path_constraints constraints = {.failed = message->status ? message : NULL,
                                                .dmabuf = lnet_buffer_dmabuf(&message->buffer)};
    struct lnet_peer_ni *target = lnet_peer_ni_get_target(node, &message->target);

    if (!nid_is_any(&message->local_nid))
        constraints.source = lnet_node_find_ni(node, &message->local_nid);
    selection->count = 0;
    if (!constraints.source && !nid_is_any(&message->local_nid))
        selection->why_none = -EADDRNOTAVAIL;
    else if (!target)
        selection->why_none =
            lnet_select_has_network(node, &message->target) ? -ENOMEM : -ENETUNREACH;
    else if (message->exact_nid || !lnet_select_knows_nids(target->peer))
        lnet_select_to_nid(node, target, constraints, selection);
    else
        select_to_node(node, target->peer, constraints, selection);
}

/*
 * A resend on a healthier path is free, so dead rails cannot use up retry_count before a working
 * one is tried. A path across rails ranks above the failed path, but is not known to be better.
 */
static bool may_resend(const struct lnet_node *node, struct lnet_message *message,
                       const struct lnet_selection *selection)
{
    const struct lnet_peer_ni *hop = lnet_peer_ni_find(node, &message->hop);
    const struct lnet_ni *ni = message->queue->ni;

    if (!lnet_ni_is_up(ni) ||
        (hop && selection->health > lnet_health_of(ni, hop) + LNET_HEALTH_ACROSS_RAILS))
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
    message->queue = NULL;
    lnet_send_on_path(control, message,
                      &selection.path[random_next(&control->random) % selection.count]);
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
    lnet_send_through_control(node, message);
}
