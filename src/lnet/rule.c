/* What the operator has said about the choice of paths. */
#include "lnet/peer.h"

#include <errno.h>
#include <stdlib.h>

int lnet_rule_add(struct lnet_node *node, const struct lnet_rule *rule, struct error *error)
{
    struct lnet_rule *copy = malloc(sizeof *copy);

    if (!copy)
        return FAIL(error, -ENOMEM, "out of memory for a udsp rule");
    *copy = *rule;
    cds_list_add_tail(&copy->node, &node->peers->rules);
    lnet_peers_publish(node);
    return 0;
}

void lnet_expect_net(struct lnet_node *node, net_id net)
{
    struct lnet_peers *peers = node->peers;

    if (peers->expected_net_count < ARRAY_LENGTH(peers->expected_nets))
        peers->expected_nets[peers->expected_net_count++] = net;
}
