#include "client/region.h"

#include "client/events.h"
#include "client/shared_memory.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define SOURCE_FLAGS (EFALNET_REGION_SOURCE | EFALNET_REGION_PRIVATE_SOURCE)
#define USE_FLAGS (SOURCE_FLAGS | EFALNET_REGION_SINK)

static int find_number(const struct efalnet *net)
{
    for (int number = 0; number < (int)EFALNET_REGIONS; number++)
        if (!net->regions[number])
            return number;
    return CLIENT_FAIL(-EMFILE, "a client has at most %u regions; use fewer and larger ones",
                       EFALNET_REGIONS);
}

static int region_share(struct efalnet_region *region, uint32_t flags)
{
    void *data = NULL;
    region->mapped_size = region->size;
    int fd = flags & EFALNET_REGION_HUGE_PAGES
                 ? huge_memory_create("efalnet-region", &region->mapped_size, &data)
                 : shared_memory_create("efalnet-region", region->size, &data);
    if (fd < 0)
        return fd;
    region->data = data;
    region->fd = fd;
    const struct request add = region_add_request(region);
    int result = events_request(region->net, &add, NULL);
    if (!region->net->conn.reconnects) {
        close(fd);
        region->fd = -1;
    }
    return result;
}

int efalnet_region_create(struct efalnet *net, size_t size, uint32_t flags,
                          struct efalnet_region **region)
{
    *region = NULL;
    if (size == 0 || size > EFALNET_REGION_MAX)
        return CLIENT_FAIL(-EINVAL, "a region has from 1 byte to 1 TiB, not %zu bytes", size);
    if (!(flags & USE_FLAGS) || (flags & SOURCE_FLAGS) == SOURCE_FLAGS ||
        flags & ~(USE_FLAGS | EFALNET_REGION_HUGE_PAGES))
        return CLIENT_FAIL(-EINVAL, "a region's flags are EFALNET_REGION_PRIVATE_SOURCE or "
                                    "_SOURCE, _SINK, or a source and a sink");
    if (flags & EFALNET_REGION_HUGE_PAGES && net->conn.reconnects)
        return CLIENT_FAIL(-EOPNOTSUPP, "a restarted daemon cannot map huge pages again, so use a "
                                        "handle without EFALNET_RECONNECT for them");
    int number = find_number(net);
    if (number < 0)
        return number;
    struct efalnet_region *new = malloc(sizeof *new);
    if (!new)
        return client_fail_errno("make a region");
    *new = (struct efalnet_region){
        .net = net, .size = size, .fd = -1, .flags = flags & USE_FLAGS, .number = (uint32_t)number};

    int result = region_share(new, flags);
    if (result < 0) {
        region_free(new);
        return result;
    }
    *region = net->regions[number] = new;
    return 0;
}

void *efalnet_region_data(const struct efalnet_region *region)
{
    return region->data;
}

size_t efalnet_region_size(const struct efalnet_region *region)
{
    return region->size;
}

void region_free(struct efalnet_region *region)
{
    region->net->regions[region->number] = NULL;
    if (region->data)
        munmap(region->data, region->mapped_size);
    if (region->fd >= 0)
        close(region->fd);
    free(region);
}

int efalnet_region_destroy(struct efalnet_region *region)
{
    if (!region)
        return 0;
    /* The library counts references, because the daemon has not seen commands still in the ring. */
    if (region->references)
        return CLIENT_FAIL(-EBUSY, "the region is in use; wait for %u more final events",
                           region->references);
    struct efalnet *net = region->net;
    assert(net->regions[region->number] == region);
    struct request remove = {
        .record = {.type = EFALNET_REQUEST_REGION_REMOVE, .number = region->number},
    };
    int result = connection_request(&net->conn, &remove, NULL);
    if (result < 0 && net->conn.state == CONNECTION_OPEN)
        return result;
    region_free(region);
    return 0;
}
