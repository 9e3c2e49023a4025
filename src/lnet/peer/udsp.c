/* User-defined selection policies (UDSPs), and the networks that selection expects. */
#include "lnet/peer/peer.h"

#include <errno.h>
#include <stdlib.h>

static void free_rules(struct cds_list_head *rules)
{
    struct cds_list_head *item;

    while ((item = list_pop(rules)))
        free(CONTAINER_OF(item, struct lnet_udsp, node));
}

int lnet_udsps_set(struct lnet_node *node, const struct lnet_udsp *rules, size_t count,
                   struct error *error)
{
    CDS_LIST_HEAD(copies);

    for (size_t i = 0; i < count; i++) {
        struct lnet_udsp *copy = malloc(sizeof *copy);

        if (!copy) {
            free_rules(&copies);
            return FAIL(error, -ENOMEM, "out of memory for a udsp rule");
        }
        *copy = rules[i];
        cds_list_add_tail(&copy->node, &copies);
    }
    free_rules(&node->peers->udsps);
    list_take_all(&copies, &node->peers->udsps);
    lnet_peers_publish(node);
    return 0;
}

/* Of the rules for a source, a destination and both, each first match applies, and the best wins.
 */
uint64_t lnet_udsps_priority(const struct lnet_node *node, const struct nid *local,
                             const struct nid *remote)
{
    const struct lnet_udsp *rule;
    uint64_t priority = LNET_NO_PRIORITY;
    bool matched[2][2] = {0};

    cds_list_for_each_entry(rule, &node->peers->udsps, node) {
        bool *kind_matched =
            &matched[nid_pattern_is_set(&rule->source)][nid_pattern_is_set(&rule->destination)];

        if (!*kind_matched && nid_pattern_allows(&rule->source, local) &&
            nid_pattern_allows(&rule->destination, remote)) {
            *kind_matched = true;
            priority = MIN(priority, rule->priority);
        }
    }
    return priority;
}

void lnet_udsps_destroy(struct lnet_peers *peers)
{
    free_rules(&peers->udsps);
}
