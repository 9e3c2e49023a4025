/* Memory that transports move data to and from. Added and removed on the control thread. */
#pragma once

#include "lnet/lnd.h"

struct lnet_region {
    uint8_t *memory;
    size_t size;
    bool is_source; /* only such a region is ever readable by peers */
    bool is_sink;
    struct cds_list_head node;
    void *registrations[LNET_NIS_MAX]; /* each NI's transport keeps its keys here */
};

/* Registers it with every interface, also those that come later. */
int lnet_region_add(struct lnet_node *node, struct lnet_region *region, struct error *error);

/* No operation or entry may be using it. */
void lnet_region_remove(struct lnet_node *node, struct lnet_region *region);

/* For a new interface, whose index is set. */
int lnet_regions_join(struct lnet_ni *ni, struct error *error);
void lnet_regions_leave(struct lnet_ni *ni);

/* The interface at `from` moves to `last`, and those behind it move up. */
void lnet_regions_renumber(struct lnet_node *node, unsigned from, unsigned last);
