#include "client/region.h"

#include "client/request.h"
#include "client/shared_memory.h"

#include <fcntl.h>
#include <stdio.h>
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

static int check_huge_pages(const struct efalnet *net, bool is_huge)
{
    if (is_huge && net->conn.reconnects)
        return CLIENT_FAIL(-EOPNOTSUPP, "a restarted daemon cannot map huge pages again, so use a "
                                        "handle without EFALNET_RECONNECT for them");
    return 0;
}

/* Makes a region that has no memory yet. */
static int begin(struct efalnet *net, size_t size, uint32_t flags, struct efalnet_region **region)
{
    *region = NULL;
    if (size == 0 || size > EFALNET_REGION_MAX)
        return CLIENT_FAIL(-EINVAL, "a region has from 1 byte to 1 TiB, not %zu bytes", size);
    if (!(flags & USE_FLAGS) || (flags & SOURCE_FLAGS) == SOURCE_FLAGS || flags & ~USE_FLAGS)
        return CLIENT_FAIL(-EINVAL, "a region's flags are EFALNET_REGION_PRIVATE_SOURCE or "
                                    "_SOURCE, _SINK, or a source and a sink");
    int number = find_number(net);
    if (number < 0)
        return number;
    *region = malloc(sizeof **region);
    if (!*region)
        return client_fail_errno("make a region");
    **region = (struct efalnet_region){
        .net = net, .size = size, .fd = -1, .flags = (uint16_t)flags, .number = (uint32_t)number};
    return 0;
}

/* Passes the region to the daemon, with a descriptor of our own. `fd` may be a failure instead. */
static int finish(struct efalnet_region **region, int fd)
{
    struct efalnet_region *new = *region;
    const struct request add = region_add_request(new);

    new->fd = fd;
    int result = fd < 0 ? fd : request_send(new->net, &add, NULL);
    if (result < 0) {
        region_free(new);
        *region = NULL;
        return result;
    }
    if (!new->net->conn.reconnects) {
        close(fd);
        new->fd = -1;
    }
    new->net->regions[new->number] = new;
    return 0;
}

int efalnet_region_create(struct efalnet *net, size_t size, uint32_t flags,
                          struct efalnet_region **region)
{
    bool is_huge = flags & EFALNET_REGION_HUGE_PAGES;
    void *data = NULL;
    int result = begin(net, size, flags & ~EFALNET_REGION_HUGE_PAGES, region);
    if (!*region)
        return result;
    result = check_huge_pages(net, is_huge);
    if (result == 0)
        result = is_huge ? huge_memory_create("efalnet-region", &size, &data)
                         : shared_memory_create("efalnet-region", size, &data);
    (*region)->data = data;
    (*region)->mapped_size = data ? size : 0;
    return finish(region, result);
}

static int duplicate(int fd)
{
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return copy < 0 ? client_fail_errno("import that descriptor") : copy;
}

static int adopt_memfd(struct efalnet_region *region, int memfd)
{
    size_t size = region->size;
    void *data = NULL;
    int result = check_huge_pages(region->net, shared_memory_is_huge(memfd));
    if (result == 0)
        result = shared_memory_adopt(memfd, &size, region->data ? NULL : &data);
    if (data) {
        region->data = data;
        region->mapped_size = size;
    }
    return result < 0 ? result : duplicate(memfd);
}

int efalnet_region_import(struct efalnet *net, int memfd, void *data, size_t size, uint32_t flags,
                          struct efalnet_region **region)
{
    int result = begin(net, size, flags, region);
    if (!*region)
        return result;
    (*region)->data = data;
    return finish(region, adopt_memfd(*region, memfd));
}

int efalnet_region_import_dmabuf(struct efalnet *net, int dmabuf, const char *gpu, size_t size,
                                 uint32_t flags, struct efalnet_region **region)
{
    int result = begin(net, size, flags, region);
    if (!*region)
        return result;
    (*region)->flags |= EFALNET_REGION_DMABUF;
    /* One that is cut short here is still too long for the daemon. */
    snprintf((*region)->gpu, sizeof(*region)->gpu, "%s", gpu ? gpu : "");
    return finish(region, duplicate(dmabuf));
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
    if (region->mapped_size)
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
