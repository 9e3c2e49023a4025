/* Mapping the memory that a client shares. */
#include "server/session.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define REGION_SIZE_MAX (UINT64_C(1) << 40)

static int map_memfd(int descriptor, size_t size, void **memory, struct error *error)
{
    struct stat status;

    if (descriptor < 0)
        return FAIL(error, -EBADF,
                    "no descriptor came with the request; pass a memfd by SCM_RIGHTS");
    /* A file that shrank would kill the daemon at its next access. */
    int seals = fcntl(descriptor, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK))
        return FAIL(error, -EINVAL, "the descriptor is not a memfd sealed with F_SEAL_SHRINK");
    if (fstat(descriptor, &status) != 0 || (uint64_t)status.st_size < size)
        return FAIL(error, -EINVAL, "the memfd is shorter than %zu bytes", size);
    *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (*memory == MAP_FAILED)
        return FAIL(error, -errno, "cannot map the memfd for reading and writing: %m");
    return 0;
}

int session_map_region(struct lnet_node *node, int descriptor, uint64_t size, uint16_t flags,
                       struct session_region **mapped, struct error *error)
{
    void *memory;

    if (size == 0 || size > REGION_SIZE_MAX)
        return FAIL(error, -EINVAL, "a region has 1 to %" PRIu64 " bytes", REGION_SIZE_MAX);
    if (flags == 0 || flags & ~(EFALNET_REGION_SOURCE | EFALNET_REGION_SINK))
        return FAIL(error, -EINVAL, "a region's flags are SOURCE, SINK or both");
    int status = map_memfd(descriptor, size, &memory, error);
    if (status)
        return status;

    struct session_region *region = calloc(1, sizeof *region);
    if (region) {
        region->lnet.memory = memory;
        region->lnet.size = size;
        region->lnet.is_source = flags & EFALNET_REGION_SOURCE;
        region->lnet.is_sink = flags & EFALNET_REGION_SINK;
    }
    status = region ? lnet_region_add(node, &region->lnet, error)
                    : FAIL(error, -ENOMEM, "the daemon is out of memory");
    if (status) {
        munmap(memory, size);
        free(region);
        return status;
    }
    *mapped = region;
    return 0;
}

void session_unmap_region(struct lnet_node *node, struct session_region *region)
{
    lnet_region_remove(node, &region->lnet);
    munmap(region->lnet.memory, region->lnet.size);
    free(region);
}

int session_map_rings(int descriptor, struct efalnet_wire_rings **rings, struct error *error)
{
    void *memory;
    int status = map_memfd(descriptor, sizeof **rings, &memory, error);

    if (status == 0)
        *rings = memory;
    return status;
}

void session_unmap_rings(struct efalnet_wire_rings *rings)
{
    munmap(rings, sizeof *rings);
}
