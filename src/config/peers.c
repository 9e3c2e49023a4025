/* The `peer` section. */
#include "config/sections.h"
#include "wire/ping.h"

#include <search.h>

#define PEERS_MAX 65536U

static int compare_nids(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct nid));
}

static void keep_nid(void *nid)
{
    (void)nid; /* it is its peer's */
}

/* `seen` is a search tree of every peer's NIDs so far. */
static void add_nid(struct value value, const struct nid *nid, struct config_peer *peer,
                    void **seen)
{
    struct nid *slot = &peer->nids[peer->nid_count];

    *slot = *nid;
    if (nid->type == NET_TYPE_LO)
        value_refuse(value, "no peer is reached by the loopback network");
    else if (tfind(slot, seen, compare_nids))
        value_refuse(value, "it is listed twice; a NID belongs to one peer");
    else if (peer->nid_count == PING_INTERFACES_MAX)
        value_refuse(value, "a peer may have at most %u NIDs", PING_INTERFACES_MAX);
    else if (peer->nid_count == 1 && !peer->multi_rail)
        value_refuse(value, "a peer with several NIDs needs 'Multi-Rail: true'");
    else if (!tsearch(slot, seen, compare_nids))
        value_fail(value, "out of memory");
    else
        peer->nid_count++;
}

static void read_peer_ni(struct value entry, struct config_peer *peer, void **seen)
{
    struct nid nid;

    value_check_keys(entry, WORDS("nid"),
                     WORDS("state", "max_ni_tx_credits", "available_tx_credits", "min_tx_credits",
                           "tx_q_num_of_buf", "available_rtr_credits", "min_rtr_credits",
                           "refcount", "send_count", "recv_count", "drop_count", STATISTICS_KEYS));

    struct value value = value_required(entry, "nid");
    if (value_nid(value, &nid) && !nid_equal(&nid, &peer->primary))
        add_nid(value, &nid, peer, seen);
}

static void read_peer(struct value entry, struct config *config, void **seen)
{
    struct config_peer peer = {0};

    value_check_keys(entry, WORDS("primary nid", "Multi-Rail", "peer ni"),
                     WORDS("peer state", "seq_no"));

    /* A kernel that has sent to itself lists 0@lo among its peers. */
    struct value primary = value_required(entry, "primary nid");
    if (!value_nid(primary, &peer.primary) || nid_equal(&peer.primary, &nid_loopback))
        return;
    peer.multi_rail = value_flag(value_member(entry, "Multi-Rail"), true);

    struct value list = value_member(entry, "peer ni");
    size_t count = value_length(list, PING_INTERFACES_MAX);
    peer.nids = value_allocate(list, 1 + count, sizeof *peer.nids);
    if (!peer.nids)
        return;
    add_nid(primary, &peer.primary, &peer, seen);
    for (size_t i = 0; i < count; i++)
        read_peer_ni(value_item(list, i), &peer, seen);
    config->peers[config->peer_count++] = peer;
}

void config_read_peers(struct value list, struct config *config)
{
    size_t count = value_length(list, PEERS_MAX);
    void *seen = NULL;

    config->peers = value_allocate(list, count, sizeof *config->peers);
    for (size_t i = 0; i < count; i++)
        read_peer(value_item(list, i), config, &seen);
    tdestroy(seen, keep_nid);
}
