/* A region's MRs on one NI, for an LND that runs on a verbs device. */
#pragma once

#include "lnet/core/ni.h"
#include "lnet/mem/region.h"
#include "rdma/region.h"

struct lnd_registration {
    struct lnet_registration lnet;
    struct verbs_region verbs;
};

/* The body of the descriptor's register_region(), and its deregister_region(). */
int lnd_region_register(struct lnet_ni *ni, struct verbs_device *device, struct lnet_region *region,
                        enum verbs_access access, struct lnet_registration **registration,
                        struct error *error);
void lnd_region_deregister(struct lnet_registration *registration);

/* NULL if the region has not been used on the NI. */
static inline struct verbs_region *lnd_region_mrs(const struct lnet_ni *ni,
                                                  const struct lnet_region *region)
{
    struct lnet_registration *registration = lnet_region_registration(region, ni->index);

    return registration ? &CONTAINER_OF(registration, struct lnd_registration, lnet)->verbs : NULL;
}
