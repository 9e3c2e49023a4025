/* The `peer` section. */
#include "config/sections.h"
#include "wire/ping.h"

#include <search.h>
#include <stdlib.h>

#define PEERS_MAX 65536U
#define NIDS_MAX 131072U
#define PEER_REPORTS "peer state", "seq_no"

/* Which peer a NID belongs to. */
struct owner {
    struct nid nid;
    struct config_peer *peer; /* NULL once it is deleted */
    bool listed;              /* by the text that is being read */
};

struct reader {
    struct edit *edit;
    void *owners; /* a search tree */
    size_t owner_count;
    struct nid_range range;
    bool forces; /* a locked primary NID may be deleted */
};

static struct owner *find_owner(const struct reader *reader, const struct nid *nid)
{
    struct owner **found = tfind(nid, &reader->owners, nid_compare);

    return found && (*found)->peer ? *found : NULL;
}

static void add_owner(struct reader *reader, struct value value, struct owner owner)
{
    struct owner *copy = value_allocate(value, 1, sizeof *copy);

    if (!copy)
        return;
    *copy = owner;
    reader->owner_count++;
    if (!tsearch(copy, &reader->owners, nid_compare)) {
        value_fail(value, "out of memory");
        free(copy);
    }
}

/* After the others of its network, which is where the kernel lists it. */
static void insert_nid(struct config_peer *peer, const struct nid *nid)
{
    size_t place = peer->nid_count;

    for (size_t i = 0; i < peer->nid_count; i++)
        if (nid_net(&peer->nids[i]) == nid_net(nid))
            place = i + 1;
    memmove(&peer->nids[place + 1], &peer->nids[place], (peer->nid_count++ - place) * sizeof *nid);
    peer->nids[place] = *nid;
}

static void add_nid(struct reader *reader, struct value value, const struct nid *nid,
                    struct config_peer *peer)
{
    struct owner *owner = find_owner(reader, nid);

    if (owner && owner->listed)
        value_refuse(value, "%s is listed twice; a NID belongs to one peer", nid_text(nid).text);
    else if (owner && owner->peer != peer)
        value_refuse(value, "%s belongs to the peer %s; delete it there first", nid_text(nid).text,
                     nid_text(&owner->peer->nids[0]).text);
    else if (owner)
        owner->listed = true;
    else if (nid->type == NET_TYPE_LO)
        value_refuse(value, "no peer is reached by the loopback network");
    else if (peer->nid_count == PING_INTERFACES_MAX)
        value_refuse(value, "a peer may have at most %u NIDs", PING_INTERFACES_MAX);
    else if (reader->owner_count == NIDS_MAX)
        value_refuse(value, "the peers may have at most %u NIDs in all", NIDS_MAX);
    else
        peer->nids = value_grow(value, peer->nids, peer->nid_count + 1, sizeof *nid);
    if (owner || !peer->nids || !value_is_present(value))
        return;
    insert_nid(peer, nid);
    add_owner(reader, value, (struct owner){*nid, peer, true});
}

/* All NIDs go with the primary, which stays if it is locked. sweep() removes a peer with none. */
static void delete_nid(struct reader *reader, struct value value, const struct nid *nid,
                       struct config_peer *peer)
{
    const struct owner *owner = find_owner(reader, nid);

    if (!owner || owner->peer != peer) {
        if (reader->edit->is_command && peer->nid_count)
            value_refuse(value, "the peer does not have the NID %s", nid_text(nid).text);
        return;
    }
    bool whole = nid_equal(nid, &peer->nids[0]);
    size_t kept = peer->locked && !reader->forces;
    for (size_t i = kept; i < peer->nid_count; i++) {
        if (whole || nid_equal(nid, &peer->nids[i]))
            find_owner(reader, &peer->nids[i])->peer = NULL;
        else
            peer->nids[kept++] = peer->nids[i];
    }
    peer->nid_count = kept;
}

static void read_peer_ni(struct reader *reader, struct value entry, struct config_peer *peer)
{
    CHECK_KEYS(entry, WORDS("nid"),
               .reports =
                   WORDS("state", "max_ni_tx_credits", "available_tx_credits", "min_tx_credits",
                         "tx_q_num_of_buf", "available_rtr_credits", "min_rtr_credits", "refcount",
                         "send_count", "recv_count", "drop_count", STATISTICS_KEYS));

    struct value value = value_required(entry, "nid");
    value_nid_range(value, &reader->range);
    for (size_t i = 0; i < reader->range.count && value_is_present(value); i++) {
        const struct nid *nid = &reader->range.nids[i];

        if (reader->edit->action == CONFIG_DELETE)
            delete_nid(reader, value, nid, peer);
        else if (peer->nids && !nid_equal(nid, &peer->nids[0]))
            add_nid(reader, value, nid, peer);
    }
}

/* The peer whose primary NID this is, which is made if it is to be added; or NULL. */
static struct config_peer *take_peer(struct reader *reader, struct value value,
                                     const struct nid *primary)
{
    struct config *config = reader->edit->config;
    const struct owner *owner = find_owner(reader, primary);
    struct config_peer *peer = owner ? owner->peer : NULL;

    if (peer && !owner->listed && !nid_equal(&peer->nids[0], primary))
        value_refuse(value, "it belongs to the peer whose primary NID is %s",
                     nid_text(&peer->nids[0]).text);
    if (reader->edit->action == CONFIG_DELETE) {
        if (!peer && reader->edit->is_command)
            value_refuse(value, "no peer has this NID");
        return peer;
    }
    if (!peer && config->peer_count == PEERS_MAX) {
        value_refuse(value, "at most %u peers are allowed", PEERS_MAX);
        return NULL;
    }
    if (!peer) {
        peer = &config->peers[config->peer_count++];
        *peer = (struct config_peer){.multi_rail = true};
    }
    add_nid(reader, value, primary, peer);
    return peer;
}

static void read_peer(struct reader *reader, struct value entry)
{
    struct config_peer absent = {0};
    struct nid nid;

    /* A file cannot lock a primary NID, as an export does not say which are locked. */
    CHECK_KEYS(entry, WORDS("primary nid", "Multi-Rail", "peer ni"),
               .reports = reader->edit->is_command ? WORDS(PEER_REPORTS, "lock_prim", "force")
                                                   : WORDS(PEER_REPORTS));
    reader->forces = !reader->edit->is_command || value_flag(value_member(entry, "force"), false);

    /* A kernel that has sent to itself lists 0@lo among its peers. */
    struct value primary = value_required(entry, "primary nid");
    if (!value_nid(primary, &nid) || (nid_equal(&nid, &nid_loopback) && !reader->edit->is_command))
        return;
    struct config_peer *peer = take_peer(reader, primary, &nid);
    if (!peer)
        peer = &absent;
    peer->locked = value_flag(value_member(entry, "lock_prim"), peer->locked);

    struct value list = value_member(entry, "peer ni");
    size_t count = value_length(list, PING_INTERFACES_MAX);
    for (size_t i = 0; i < count; i++)
        read_peer_ni(reader, value_item(list, i), peer);

    struct value rails = value_member(entry, "Multi-Rail");
    bool multi_rail = value_flag(rails, peer->multi_rail);
    if (reader->edit->action == CONFIG_ADD)
        peer->multi_rail = multi_rail;
    else if (count == 0)
        delete_nid(reader, primary, &nid, peer);
    if (!peer->multi_rail && peer->nid_count > 1)
        value_fail(rails, "a peer with several NIDs needs 'Multi-Rail: true'");
}

static void sweep(struct config *config)
{
    size_t kept = 0;

    for (size_t i = 0; i < config->peer_count; i++) {
        if (config->peers[i].nid_count)
            config->peers[kept++] = config->peers[i];
        else
            free(config->peers[i].nids);
    }
    config->peer_count = kept;
}

void config_read_peers(struct value list, struct edit *edit)
{
    struct config *config = edit->config;
    struct reader reader = {.edit = edit};
    size_t count = value_length(list, PEERS_MAX);

    if (count == 0)
        return;
    config->peers =
        value_grow(list, config->peers, config->peer_count + count, sizeof *config->peers);
    for (size_t i = 0; i < config->peer_count; i++) {
        struct config_peer *peer = &config->peers[i];

        for (size_t j = 0; j < peer->nid_count; j++)
            add_owner(&reader, list, (struct owner){peer->nids[j], peer, false});
    }
    for (size_t i = 0; i < count; i++)
        read_peer(&reader, value_item(list, i));
    tdestroy(reader.owners, free);
    sweep(config);
}
