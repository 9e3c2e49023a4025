/* Mapping the memory that a client shares. */

#include "base/cache.h"
#include "server/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

static int map_memfd(int descriptor, size_t size, void **memory, struct error *error)
{
    struct stat status;
    struct statfs system;

    if (descriptor < 0)
        return FAIL(error, -EBADF,
                    "no descriptor came with the request; pass a memfd by SCM_RIGHTS");
    /* A file that shrank would kill the daemon at its next access. */
    int seals = fcntl(descriptor, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK))
        return FAIL(error, -EINVAL, "the descriptor is not a memfd sealed with F_SEAL_SHRINK");
    /* So would a hole that is punched in huge pages, when none is left to fill it. */
    if (fstatfs(descriptor, &system) != 0 || system.f_type != TMPFS_MAGIC)
        return FAIL(error, -EINVAL, "the memfd was made with MFD_HUGETLB; make it without");
    if (fstat(descriptor, &status) != 0 || (uint64_t)status.st_size < size)
        return FAIL(error, -EINVAL, "the memfd is shorter than %zu bytes", size);
    *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (*memory == MAP_FAILED)
        return FAIL(error, -errno, "cannot map the memfd for reading and writing: %m");
    return 0;
}

/* The device pins whole pages. */
static uint64_t footprint(uint64_t size)
{
    return roundup(size, (uint64_t)getpagesize());
}

static int check_region(const struct session *session, struct error *error)
{
    const struct efalnet_wire_request *record = &session->request.record;

    if (record->number >= EFALNET_REGIONS)
        return FAIL(error, -EINVAL, "regions are numbered below %u", EFALNET_REGIONS);
    if (session->regions[record->number])
        return FAIL(error, -EEXIST, "region %u exists already", record->number);
    if (record->size == 0 || record->size > EFALNET_REGION_MAX)
        return FAIL(error, -EINVAL, "a region has 1 to %" PRIu64 " bytes", EFALNET_REGION_MAX);
    if (record->flags == 0 || record->flags & ~(EFALNET_REGION_SOURCE | EFALNET_REGION_SINK))
        return FAIL(error, -EINVAL, "a region's flags are SOURCE, SINK or both");
    if (session_is_administrator(session))
        return 0;
    return user_check_region(session->user, &session->server->policy.limits,
                             footprint(record->size), error);
}

int session_map_region(struct session *session, struct error *error)
{
    struct request *request = &session->request;
    uint64_t size = request->record.size;
    void *memory;
    int status;

    if ((status = check_region(session, error)) ||
        (status = map_memfd(request->descriptor, size, &memory, error)))
        return status;

    struct session_region *region = cache_lines_alloc(sizeof *region);
    if (!region) {
        munmap(memory, size);
        return FAIL(error, -ENOMEM, "the daemon is out of memory");
    }
    region->session = session;
    region->flags = request->record.flags;
    lnet_region_init(&region->lnet, LNET_MEMORY_MEMFD,
                     region->flags & EFALNET_REGION_SOURCE ? LNET_EXPOSE_TO_ALL : LNET_EXPOSE_NEVER,
                     memory, size);
    request->region = region;
    session->region_count++;
    session->user->regions++;
    session->memory += footprint(size);
    session->user->memory += footprint(size);
    return 0;
}

static void region_removed(struct lnet_region *lnet)
{
    struct session_region *region = CONTAINER_OF(lnet, struct session_region, lnet);
    struct session *session = region->session;
    void (*unmapped)(struct session *) = region->unmapped;

    assert(session->region_count > 0 && session->memory <= session->user->memory);
    session->region_count--;
    session->user->regions--;
    session->memory -= footprint(lnet->whole.length);
    session->user->memory -= footprint(lnet->whole.length);
    munmap(lnet->whole.data, lnet->whole.length);
    free(region);
    unmapped(session);
}

void session_unmap_region(struct session_region *region, void (*unmapped)(struct session *))
{
    struct lnet_node *node = session_node(region->session);

    assert(worker_is_current(&node->control->loop) && !region->users && !region->refs);
    region->unmapped = unmapped;
    lnet_region_remove(node, &node->control->loop, &region->lnet, region_removed);
}

int session_map_rings(struct request *request, struct error *error)
{
    void *memory;
    int status =
        map_memfd(request->descriptor, rings_size(request->record.flags & EFALNET_RINGS_OVERFLOW),
                  &memory, error);

    if (status == 0)
        request->rings = memory;
    return status;
}
