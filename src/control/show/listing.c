/* A view that outlives its command's first step, for a list that can be long. */
#include "control/show/show.h"
#include "lnet/peer/peer.h"

#include <errno.h>
#include <stdlib.h>

static struct listing *listing_of(const struct control_list *list)
{
    return CONTAINER_OF(list, struct listing, list);
}

static json_t *show_row(struct control_list *list, size_t index)
{
    return listing_of(list)->row(listing_of(list), index);
}

/* The records of a stats snapshot point to their NIs. */
static int check_nis(const struct control_list *list, struct error *error)
{
    const struct listing *listing = listing_of(list);
    const struct lnet_node *node = listing->view.node;

    for (unsigned i = 0; i < listing->ni_count; i++) {
        bool remains = false;

        for (unsigned j = 0; j < lnet_node_ni_count(node); j++)
            remains |= node->nis[j] == listing->nis[i];
        if (!remains)
            return FAIL(error, -EAGAIN, "an interface was deleted meanwhile; ask again");
    }
    return 0;
}

static void release(struct control_list *list)
{
    struct listing *listing = listing_of(list);

    lnet_stats_free(&listing->view.stats);
    free(listing->primary_nids);
    free(listing);
}

int listing_open(struct control_call *call, struct listing **opened)
{
    struct listing *listing = calloc(1, sizeof *listing);

    if (!listing)
        return FAIL(&call->error, -ENOMEM, "the daemon is out of memory");
    listing->list = (struct control_list){.row = show_row, .check = check_nis, .release = release};
    call->list = &listing->list;
    *opened = listing;
    return view_read(&listing->view, call);
}

int listing_take_stats(struct listing *listing, struct control_call *call)
{
    listing->ni_count = lnet_node_ni_count(call->node);
    for (unsigned i = 0; i < listing->ni_count; i++)
        listing->nis[i] = call->node->nis[i];
    return lnet_stats_take(call->node, &listing->view.stats) ? control_reply(call, NULL) : 0;
}

int listing_take_peers(struct listing *listing, struct control_call *call)
{
    const struct lnet_peers *peers = call->node->peers;
    const struct lnet_peer *peer;
    bool shows_this_node =
        listing->view.has_nid && view_is_own_nid(&listing->view, &listing->view.nid);
    size_t count = 1;

    cds_list_for_each_entry(peer, &peers->all, node)
        count++;
    listing->primary_nids = calloc(count, sizeof *listing->primary_nids);
    if (!listing->primary_nids)
        return control_reply(call, NULL);
    cds_list_for_each_entry(peer, &peers->all, node) {
        if (view_is_own_nid(&listing->view, &peer->primary))
            shows_this_node = true;
        else if (peer->primary.type != NET_TYPE_LO)
            listing->primary_nids[listing->peer_count++] = peer->primary;
    }
    if (shows_this_node)
        listing->primary_nids[listing->peer_count++] = call->node->nis[1]->nid;
    return 0;
}

int listing_reply(struct listing *listing, struct control_call *call, json_t *reply,
                  const char *key, size_t count, listing_row *row)
{
    listing->list.count = count;
    listing->row = row;
    return control_reply_list(call, reply, key, &listing->list);
}
