/* `discover`: pings NIDs side by side, and lets discovery take in the answers. */
#include "control/commands.h"

#include "config/nid_range.h"
#include "lnet/peer/peer.h"
#include "lnet/peer/pinger.h"
#include "server/session.h"

#include <errno.h>
#include <stdlib.h>

struct target {
    struct discovery *discovery;
    int status;
    json_t *found;
};

struct discovery {
    struct control_call *call;
    size_t unanswered;
    struct nid_range range;
    struct target targets[NID_RANGE_MAX];
};

static json_t *show_peer(const struct lnet_peer *peer)
{
    json_t *nids = json_array();
    const struct lnet_peer_ni *peer_ni;

    cds_list_for_each_entry(peer_ni, &peer->nis, peer_node)
        json_array_append_new(nids, json_pack("{s:o}", "nid", json_nid(lnet_peer_ni_nid(peer_ni))));
    return json_pack("{s:o, s:b, s:o}", "primary nid", json_nid(&peer->primary), "Multi-Rail",
                     peer->multi_rail, "peer_ni", nids);
}

static json_t *show_this_node(const struct lnet_node *node)
{
    json_t *nids = json_array();
    const unsigned first = lnet_node_ni_count(node) > 1; /* after 0@lo, unless that is all */

    for (unsigned i = first; i < lnet_node_ni_count(node); i++)
        json_array_append_new(nids, json_pack("{s:o}", "nid", json_nid(&node->nis[i]->nid)));
    return json_pack("{s:o, s:b, s:o}", "primary nid", json_nid(&node->nis[first]->nid),
                     "Multi-Rail", true, "peer_ni", nids);
}

/* Every node matches a ping, so silence means that the node is not there. */
static json_t *show_failure(const struct nid *nid, int status)
{
    int code = status == -ETIMEDOUT ? -EHOSTUNREACH : status;

    return json_pack(
        "{s:n, s:i, s:o}", "discover", "errno", code, "descr",
        json_sprintf("failed to discover %s: %s", nid_text(nid).text, strerror(-code)));
}

/* Frees the discovery. */
static int reply(struct discovery *discovery)
{
    struct control_call *call = discovery->call;
    json_t *found = json_array();
    json_t *failures = json_array();

    for (size_t i = 0; i < discovery->range.count; i++) {
        const struct target *target = &discovery->targets[i];

        if (target->status)
            json_array_append_new(failures,
                                  show_failure(&discovery->range.nids[i], target->status));
        else
            json_array_append_new(found, target->found);
    }
    free(discovery);
    return control_reply(call, json_pack("{s:o, s:o}", "discover", found, "manage", failures));
}

static void take_answer(struct lnet_node *node, const struct lnet_query *query, int status,
                        const struct ping *ping)
{
    struct target *target = query->context;
    struct discovery *discovery = target->discovery;
    struct control_call *call = discovery->call;

    if (status == 0) {
        lnet_discovery_take_answer(node, &query->target, ping);

        const struct lnet_peer_ni *peer_ni = lnet_peer_ni_find(node, &query->target);
        target->found = peer_ni ? show_peer(peer_ni->peer) : NULL;
        status = target->found ? 0 : -ENOMEM;
    }
    target->status = status;
    if (--discovery->unanswered == 0)
        control_finish(call, reply(discovery));
}

static void ask_all(struct lnet_node *node, struct discovery *discovery)
{
    for (size_t i = 0; i < discovery->range.count; i++) {
        struct target *target = &discovery->targets[i];
        const struct lnet_query query = {
            .target = discovery->range.nids[i], .done = take_answer, .context = target};

        target->discovery = discovery;
        if (lnet_node_find_ni(node, &query.target)) {
            if (query.target.type != NET_TYPE_LO)
                lnet_peer_ni_get(node, &query.target); /* so that `peer show` lists this node */
            target->found = show_this_node(node);
            target->status = target->found ? 0 : -ENOMEM;
            continue;
        }
        /* Any message starts discovery, so any user may, within the same quota. */
        if (!discovery->call->by_administrator)
            target->status = lnet_peer_quota_admit(node, &query.target, &nid_any,
                                                   discovery->call->session->user->uid);
        if (target->status == 0)
            target->status = lnet_pinger_ask(node, &query);
        discovery->unanswered += target->status == 0;
    }
}

int command_discover(struct control_call *call)
{
    const char *nids;
    int status = control_unpack(call, "{s:s}", "nids", &nids);

    if (status)
        return status;
    struct discovery *discovery = calloc(1, sizeof *discovery);
    if (!discovery)
        return control_reply(call, NULL);

    const char *cause = nid_range_expand(nids, &discovery->range);
    if (cause) {
        free(discovery);
        return FAIL(&call->error, -EINVAL, "nids: %s", cause);
    }
    discovery->call = call;
    ask_all(call->node, discovery);
    return discovery->unanswered ? CONTROL_PENDING : reply(discovery);
}
