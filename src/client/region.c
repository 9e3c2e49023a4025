#include "client/region.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define REGION_FLAGS (EFALNET_REGION_SOURCE | EFALNET_REGION_SINK)

int shared_memory_create(const char *name, size_t size, void **data)
{
    int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return client_fail_errno("make shared memory");
    /* The daemon requires this seal, without which its mapping could raise SIGBUS. */
    if (ftruncate(fd, (off_t)size) == 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0) {
        void *mapping = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        if (mapping != MAP_FAILED) {
            *data = mapping;
            return fd;
        }
    }
    int result = client_fail_errno("make shared memory");
    close(fd);
    return result;
}

static int find_number(const struct efalnet *net)
{
    for (int number = 0; number < (int)EFALNET_REGIONS; number++)
        if (!net->regions[number])
            return number;
    return CLIENT_FAIL(-EMFILE, "a client has at most %u regions; use fewer and larger ones",
                       EFALNET_REGIONS);
}

static int region_share(struct efalnet_region *region, uint16_t flags)
{
    void *data = NULL;
    int fd = shared_memory_create("efalnet-region", region->size, &data);
    if (fd < 0)
        return fd;
    region->data = data;
    struct request add = {
        .record = {EFALNET_REQUEST_REGION_ADD, flags, region->number, region->size},
        .fd = &fd,
    };
    int result = connection_request(&region->net->conn, &add, NULL);
    close(fd);
    return result;
}

int efalnet_region_create(struct efalnet *net, size_t size, uint32_t flags,
                          struct efalnet_region **region)
{
    *region = NULL;
    if (size == 0 || size > EFALNET_REGION_MAX)
        return CLIENT_FAIL(-EINVAL, "a region has from 1 byte to 1 TiB, not %zu bytes", size);
    if (flags == 0 || flags & ~REGION_FLAGS)
        return CLIENT_FAIL(-EINVAL, "a region's flags are EFALNET_REGION_SOURCE, _SINK or both");
    int number = find_number(net);
    if (number < 0)
        return number;
    struct efalnet_region *new = malloc(sizeof *new);
    if (!new)
        return client_fail_errno("make a region");
    *new = (struct efalnet_region){.net = net, .size = size, .number = (uint32_t)number};

    int result = region_share(new, (uint16_t)flags);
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
        munmap(region->data, region->size);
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
