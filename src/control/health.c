/* The commands with which an operator sets health. */
#include "control/commands.h"
#include "control/show/show.h"
#include "lnet/peer/peer.h"

#include <errno.h>

/* The other keys choose the interfaces, as they do for a show command. */
static int read_request(struct control_call *call, struct view *view, unsigned *health)
{
    const json_t *given = json_object_get(call->request, "health");
    json_int_t value = json_is_integer(given) ? json_integer_value(given) : -1;

    if (value < 0 || value > LNET_HEALTH_MAX)
        return FAIL(&call->error, -EINVAL, "health: expected a whole number from 0 to %u",
                    LNET_HEALTH_MAX);
    *health = (unsigned)value;
    json_object_del(call->request, "health");
    return view_read(view, call);
}

static bool includes(const struct view *view, const struct nid *nid)
{
    return nid->type != NET_TYPE_LO && view_includes_net(view, nid_net(nid)) &&
           view_includes_nid(view, nid);
}

static bool includes_all(const struct view *view)
{
    return !view->has_net && !view->has_nid && view->range_count == 0;
}

static int net_health(struct control_call *call)
{
    struct view view;
    unsigned health;
    int status = read_request(call, &view, &health);

    if (status)
        return status;
    bool found = includes_all(&view);

    for (unsigned i = 0; i < lnet_node_ni_count(call->node); i++) {
        if (includes(&view, &call->node->nis[i]->nid)) {
            lnet_ni_health_set(call->node->nis[i], health);
            found = true;
        }
    }
    return found ? 0 : FAIL(&call->error, -ENOENT, "this node has no such interface");
}

static bool is_direct_peer(const struct lnet_node *node, const struct nid *nid)
{
    return lnet_first_ni_reaching(node, nid) && !lnet_node_find_ni(node, nid);
}

static int peer_health(struct control_call *call)
{
    struct lnet_peer *peer;
    struct lnet_peer_ni *peer_ni;
    struct view view;
    unsigned health;
    int status = read_request(call, &view, &health);

    if (status)
        return status;
    bool found = includes_all(&view);

    cds_list_for_each_entry(peer, &call->node->peers->all, node) {
        cds_list_for_each_entry(peer_ni, &peer->nis, peer_node) {
            const struct nid *nid = lnet_peer_ni_nid(peer_ni);

            if (!includes(&view, nid) || !is_direct_peer(call->node, nid))
                continue;
            if (lnet_health_set(call->node, peer_ni, health))
                return control_reply(call, NULL);
            found = true;
        }
    }
    return found ? 0 : FAIL(&call->error, -ENOENT, "no peer on a local network has this NID");
}

const struct control_command health_commands[] = {
    {"net health", net_health, .for_anyone = false},
    {"peer health", peer_health, .for_anyone = false},
    {0},
};
