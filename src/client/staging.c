/* Each region is filled from its start, and starts again once nothing in it is in flight. */
#include "client/staging.h"

#define STAGING_SIZE (4 * (size_t)EFALNET_MTU)

/* Returns the first with room, or NULL. Keeps one idle region beyond that, and frees the others. */
static struct efalnet_region *find_room(struct efalnet *net, size_t length, unsigned *count)
{
    struct efalnet_region *found = NULL;
    bool has_spare = false;

    for (struct efalnet_region **link = &SLIST_FIRST(&net->staging), *region; (region = *link);) {
        struct efalnet_region *next = SLIST_NEXT(region, staging_link);
        bool is_idle = !region->references;

        if (is_idle && has_spare && efalnet_region_destroy(region) == 0) {
            *link = next;
            continue;
        }
        if (is_idle)
            region->staged = 0;
        has_spare |= is_idle && found;
        if (!found && length <= region->size - region->staged)
            found = region;
        link = &SLIST_NEXT(region, staging_link);
        ++*count;
    }
    return found;
}

int staging_take(struct efalnet *net, size_t length, struct efalnet_region **region,
                 uint64_t *offset)
{
    unsigned count = 0;

    assert(length <= STAGING_SIZE);
    struct efalnet_region *found = find_room(net, length, &count);
    if (!found && count == STAGING_REGIONS_MAX)
        return CLIENT_FAIL(
            -ENOBUFS,
            "all %u regions for copies hold replies that have not left yet; wait, and try again",
            STAGING_REGIONS_MAX);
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

unsigned staging_regions_left(const struct efalnet *net)
{
    const struct efalnet_region *region;
    unsigned left = STAGING_REGIONS_MAX;

    SLIST_FOREACH(region, &net->staging, staging_link)
    left -= region->references > 0;
    return left;
}
