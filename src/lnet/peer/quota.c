/*
 * Keeps one user, or one node that sends through this router, from filling the peer table, and the
 * tables of LND peers, with NIDs that do not exist. Every LND peer that a request opens has its NID
 * in the peer table.
 */
#include "lnet/peer/peer.h"

#include <errno.h>
#include <stdlib.h>

static struct lnet_peer_quota *get_quota(struct lnet_peers *peers, const struct nid *sender,
                                         uint32_t user)
{
    struct lnet_peer_quota *quota;

    cds_list_for_each_entry(quota, &peers->quotas, node) {
        if (quota->user == user && nid_equal(&quota->sender, sender))
            return quota;
    }
    quota = calloc(1, sizeof *quota);
    if (quota) {
        quota->sender = *sender;
        quota->user = user;
        cds_list_add(&quota->node, &peers->quotas);
    }
    return quota;
}

static void free_if_unused(struct lnet_peer_quota *quota)
{
    if (quota->unanswered == 0) {
        cds_list_del(&quota->node);
        free(quota);
    }
}

int lnet_peer_quota_admit(struct lnet_node *node, const struct nid *target,
                          const struct nid *sender, uint32_t user)
{
    if (lnet_peer_ni_find(node, target) || !lnet_select_has_network(node, target) ||
        lnet_node_find_ni(node, target))
        return 0;
    struct lnet_peer_quota *quota = get_quota(node->peers, sender, user);

    if (!quota)
        return -ENOMEM;
    if (quota->unanswered >= node->limits.unanswered_per_user) {
        if (nid_is_any(sender))
            log_limited(&node->control->log_limit, node->control->loop.now,
                        "refused to send to %s: user %u has sent to %u NIDs that have not answered",
                        nid_text(target).text, user, quota->unanswered);
        return -EDQUOT;
    }
    struct lnet_peer_ni *peer_ni = lnet_peer_ni_get(node, target);

    if (!peer_ni) {
        free_if_unused(quota);
        return -ENOMEM;
    }
    peer_ni->quota = quota;
    quota->unanswered++;
    return 0;
}

void lnet_peer_quota_release(struct lnet_peer_ni *peer_ni)
{
    if (!peer_ni->quota)
        return;
    peer_ni->quota->unanswered--;
    free_if_unused(peer_ni->quota);
    peer_ni->quota = NULL;
}
