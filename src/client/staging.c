/* Each region is filled from its start, and starts again once nothing in it is in flight. */
#include "client/staging.h"

#define STAGING_SIZE (4 * (size_t)EFALNET_MTU)

int staging_take(struct efalnet *net, size_t length, struct efalnet_region **region,
                 uint64_t *offset)
{
    struct efalnet_region *found;

    assert(length <= STAGING_SIZE);
    for (found = SLIST_FIRST(&net->staging); found; found = SLIST_NEXT(found, staging_link)) {
        if (!found->references)
            found->staged = 0;
        if (length <= found->size - found->staged)
            break;
    }
    if (!found) {
        int result = efalnet_region_create(
            net, STAGING_SIZE, EFALNET_REGION_PRIVATE_SOURCE | EFALNET_REGION_SINK, &found);
        if (result < 0)
            return result;
        SLIST_INSERT_HEAD(&net->staging, found, staging_link);
    }
    *region = found;
    *offset = found->staged;
    found->staged += length;
    return 0;
}
