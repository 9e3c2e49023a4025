#include "lnet/peer/rail.h"

#include "lnet/peer/peer.h"

struct rail_index lnet_rail_index_of(const struct lnet_peer_ni *peer_ni)
{
    const struct lnet_peer_ni *other;
    struct rail_index rail = {0};

    cds_list_for_each_entry(other, &peer_ni->peer->nis, peer_node) {
        if (other == peer_ni)
            rail.index = rail.count;
        rail.count += nid_same_net(&other->entry.nid, &peer_ni->entry.nid);
    }
    return rail;
}

bool lnet_rail_is_shared(struct rail_index local, struct rail_index remote)
{
    unsigned fewer = MAX(MIN(local.count, remote.count), 1);

    return local.index % fewer == remote.index % fewer;
}

void lnet_rail_find_local_nis(const struct lnet_node *node, const struct nid *nid,
                              struct local_nis *found)
{
    found->rail = (struct rail_index){0};
    for (unsigned i = 1; i < lnet_node_ni_count(node); i++) {
        if (lnet_ni_reaches(node->nis[i], nid))
            found->nis[found->rail.count++] = node->nis[i];
    }
}

void lnet_rail_for_each(const struct lnet_node *node, struct lnet_peer *peer, net_id net,
                        lnet_rail_visitor *visit, void *context)
{
    struct lnet_peer_ni *peer_ni;
    struct local_nis local;

    cds_list_for_each_entry(peer_ni, &peer->nis, peer_node) {
        if (nid_net(lnet_peer_ni_nid(peer_ni)) != net)
            continue;
        struct rail_index remote = lnet_rail_index_of(peer_ni);

        lnet_rail_find_local_nis(node, lnet_peer_ni_nid(peer_ni), &local);
        for (; local.rail.index < local.rail.count; local.rail.index++) {
            if (lnet_rail_is_shared(local.rail, remote))
                visit(local.nis[local.rail.index], peer_ni, context);
        }
    }
}
