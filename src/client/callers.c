#include "client/callers.h"

#include "client/staging.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

struct caller {
    struct efalnet_nid nid; /* first, since it is the tree's key */
    struct efalnet *net;
    unsigned count;
    struct hold {
        uint32_t region_number;
        uint32_t replies;
    } holds[STAGING_REGIONS_MAX / 2];
};

static int compare_nids(const void *one, const void *other)
{
    return memcmp(one, other, sizeof(struct efalnet_nid));
}

/* NULL without memory. */
static struct caller *find_or_add(struct efalnet *net, const struct efalnet_nid *nid)
{
    struct caller **found = tfind(nid, &net->callers, compare_nids);
    if (found)
        return *found;
    struct caller *caller = malloc(sizeof *caller);
    if (!caller)
        return NULL;
    caller->nid = *nid;
    caller->net = net;
    caller->count = 0;
    if (tsearch(caller, &net->callers, compare_nids))
        return caller;
    free(caller);
    return NULL;
}

/* Its index, or `count` if there is none. */
static unsigned find_hold(const struct caller *caller, uint32_t region_number)
{
    unsigned i = 0;

    while (i < caller->count && caller->holds[i].region_number != region_number)
        i++;
    return i;
}

static int fail_beyond_share(const struct caller *caller)
{
    char nid[EFALNET_NID_TEXT_SIZE];

    return CLIENT_FAIL(-ENOBUFS,
                       "replies to %s have not left yet, and hold its share of %u regions for "
                       "copies; wait, or drop this reply",
                       efalnet_nid_format(&caller->nid, nid), caller->count);
}

int caller_hold(const struct efalnet_nid *nid, const struct efalnet_region *region,
                struct caller **caller)
{
    struct caller *holder = find_or_add(region->net, nid);
    if (!holder)
        return client_fail_errno("queue a reply");
    unsigned i = find_hold(holder, region->number);

    if (i == holder->count) {
        if (holder->count && holder->count >= staging_regions_left(region->net))
            return fail_beyond_share(holder);
        assert(holder->count < ARRAY_LENGTH(holder->holds));
        holder->holds[holder->count++] = (struct hold){.region_number = region->number};
    }
    holder->holds[i].replies++;
    *caller = holder;
    return 0;
}

struct efalnet *caller_handle(const struct caller *caller)
{
    return caller->net;
}

void caller_release(struct caller *caller, uint32_t region_number)
{
    unsigned i = find_hold(caller, region_number);

    assert(i < caller->count);
    if (--caller->holds[i].replies == 0)
        caller->holds[i] = caller->holds[--caller->count];
    if (caller->count)
        return;
    tdelete(caller, &caller->net->callers, compare_nids);
    free(caller);
}

void callers_free(struct efalnet *net)
{
    tdestroy(net->callers, free);
}
