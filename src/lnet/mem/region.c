#include "lnet/mem/region.h"

#include "lnet/core/node.h"

static int join(struct lnet_ni *ni, struct lnet_region *region, struct error *error)
{
    return ni->lnd->add_region && !ni->failed ? ni->lnd->add_region(ni, region, error) : 0;
}

static void leave(struct lnet_ni *ni, struct lnet_region *region)
{
    if (region->registrations[ni->index])
        ni->lnd->remove_region(ni, region);
    region->registrations[ni->index] = NULL;
}

int lnet_region_add(struct lnet_node *node, struct lnet_region *region, struct error *error)
{
    int status = 0;

    memset(region->registrations, 0, sizeof region->registrations);
    cds_list_add_tail(&region->node, &node->regions);
    for (unsigned i = 0; i < lnet_node_ni_count(node) && status == 0; i++)
        status = join(node->nis[i], region, error);
    if (status)
        lnet_region_remove(node, region);
    return status;
}

void lnet_region_remove(struct lnet_node *node, struct lnet_region *region)
{
    /* Past the count too, where an interface waits while it is being removed. */
    for (unsigned i = 0; i < LNET_NIS_MAX && node->nis[i]; i++)
        leave(node->nis[i], region);
    cds_list_del(&region->node);
}

int lnet_regions_join(struct lnet_ni *ni, struct error *error)
{
    struct lnet_region *region;
    int status = 0;

    cds_list_for_each_entry(region, &ni->node->regions, node) {
        if ((status = join(ni, region, error)))
            break;
    }
    if (status)
        lnet_regions_leave(ni);
    return status;
}

void lnet_regions_leave(struct lnet_ni *ni)
{
    struct lnet_region *region;

    cds_list_for_each_entry(region, &ni->node->regions, node)
        leave(ni, region);
}

void lnet_regions_renumber(struct lnet_node *node, unsigned from, unsigned last)
{
    struct lnet_region *region;

    cds_list_for_each_entry(region, &node->regions, node) {
        void **keys = region->registrations;
        void *moved = keys[from];

        memmove(&keys[from], &keys[from + 1], (last - from) * sizeof *keys);
        keys[last] = moved;
    }
}
