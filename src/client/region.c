#include "client/region.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#define SOURCE_FLAGS (EFALNET_REGION_SOURCE | EFALNET_REGION_PRIVATE_SOURCE)
#define USE_FLAGS (SOURCE_FLAGS | EFALNET_REGION_SINK)

/* Returns the descriptor, or closes it and fails. */
static int seal_and_map(int fd, size_t size, void **data)
{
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

int shared_memory_create(const char *name, size_t size, void **data)
{
    int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    return fd < 0 ? client_fail_errno("make shared memory") : seal_and_map(fd, size, data);
}

/* Rounds *size up to whole pages. The daemon requires that all of them are allocated. */
static int huge_memory_create(const char *name, size_t *size, void **data)
{
    struct stat file;
    int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING | MFD_HUGETLB);
    if (fd < 0)
        return client_fail_errno("use huge pages");
    int result = fstat(fd, &file);
    if (result == 0) {
        *size = roundup(*size, (size_t)file.st_blksize);
        do
            result = fallocate(fd, 0, 0, (off_t)*size);
        while (result < 0 && errno == EINTR);
    }
    if (result == 0)
        return seal_and_map(fd, *size, data);
    result = errno == ENOSPC || errno == ENOMEM
                 ? CLIENT_FAIL(-ENOMEM,
                               "the host lacks %zu bytes of free huge pages; raise vm.nr_hugepages",
                               *size)
                 : client_fail_errno("use huge pages");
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
    struct request add = {
        .record = {EFALNET_REQUEST_REGION_ADD, flags & USE_FLAGS, region->number, region->size},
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
    if (!(flags & USE_FLAGS) || (flags & SOURCE_FLAGS) == SOURCE_FLAGS ||
        flags & ~(USE_FLAGS | EFALNET_REGION_HUGE_PAGES))
        return CLIENT_FAIL(-EINVAL, "a region's flags are EFALNET_REGION_PRIVATE_SOURCE or "
                                    "_SOURCE, _SINK, or a source and a sink");
    int number = find_number(net);
    if (number < 0)
        return number;
    struct efalnet_region *new = malloc(sizeof *new);
    if (!new)
        return client_fail_errno("make a region");
    *new = (struct efalnet_region){.net = net, .size = size, .number = (uint32_t)number};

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
