#include "lnd/common/registration.h"

#include "lnet/core/node.h"

#include <errno.h>
#include <stdlib.h>

static struct lnd_registration *from_lnet(struct lnet_registration *registration)
{
    return CONTAINER_OF(registration, struct lnd_registration, lnet);
}

int lnd_region_register(struct lnet_ni *ni, struct verbs_device *device, struct lnet_region *region,
                        enum verbs_access access, struct lnet_registration **registration,
                        struct error *error)
{
    if (!*registration) {
        struct lnd_registration *made = malloc(sizeof *made);

        if (!made)
            return FAIL(error, -ENOMEM, "out of memory for a region's MRs");
        made->lnet.ni = ni;
        made->verbs = (struct verbs_region){
            .device = device,
            .registrar = &ni->node->registrar.loop,
            .memory = region->whole.data,
            .size = region->whole.length,
            .dmabuf = region->dmabuf ? &region->dmabuf->descriptor : NULL,
        };
        *registration = &made->lnet;
    }
    return verbs_region_register(&from_lnet(*registration)->verbs, access, error);
}

void lnd_region_deregister(struct lnet_registration *registration)
{
    verbs_region_deregister(&from_lnet(registration)->verbs);
    free(from_lnet(registration));
}
