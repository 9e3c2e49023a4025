#include "lnet/peer/path.h"

#include "lnet/msg/send.h"

static bool has_nid(const struct rcu_table_node *node, const void *nid)
{
    return nid_equal(&CONTAINER_OF(node, const struct lnet_table_entry, node)->nid, nid);
}

NOINLINE struct lnet_table_entry *lnet_table_find(const struct lnet_node *node,
                                                  const struct nid *nid)
{
    struct rcu_table_node *found =
        rcu_table_find(node->peer_nis, lnet_hash_nid(node, nid), has_nid, nid);

    return found ? CONTAINER_OF(found, struct lnet_table_entry, node) : NULL;
}

NOINLINE struct lnet_table_entry *lnet_table_use(const struct lnet_node *node,
                                                 const struct nid *nid)
{
    struct lnet_table_entry *entry = lnet_table_find(node, nid);

    if (entry && !atomic_load_explicit(&entry->looked_up, memory_order_relaxed))
        atomic_store_explicit(&entry->looked_up, true, memory_order_relaxed);
    return entry;
}

struct nid lnet_primary_nid(const struct lnet_node *node, const struct nid *nid)
{
    const struct lnet_table_entry *entry = lnet_table_use(node, nid);
    const struct lnet_paths *paths =
        entry ? atomic_load_explicit(&entry->to_nid, memory_order_acquire) : NULL;

    return paths ? paths->primary : *nid;
}

struct lnet_path lnet_path_make(struct lnet_ni *ni, const struct nid *destination,
                                const struct nid *hop)
{
    const struct lnet_node *node = ni->node;

    return (struct lnet_path){
        .queue = lnet_ni_queue_for(ni, hop),
        .destination = *destination,
        .source = ni->nid.type == NET_TYPE_LO ? *destination : ni->nid,
        .hop = *hop,
        .hop_slot = (uint8_t)nid_slot(hop),
        .responder_mark = lnet_responder_mark(node, destination, !nid_equal(destination, hop)),
        .load_index =
            (uint32_t)(random_mix(lnet_hash_nid(node, hop) + ni->index) % LNET_PATH_LOADS),
    };
}

bool lnet_ni_reaches(const struct lnet_ni *ni, const struct nid *nid)
{
    return nid_same_net(&ni->nid, nid) &&
           (ni->lnd->joins_address_sizes || nid_is_large(&ni->nid) == nid_is_large(nid));
}

const struct lnet_ni *lnet_first_ni_reaching(const struct lnet_node *node, const struct nid *nid)
{
    for (unsigned i = 1; i < lnet_node_ni_count(node); i++) {
        if (lnet_ni_reaches(node->nis[i], nid))
            return node->nis[i];
    }
    return NULL;
}
