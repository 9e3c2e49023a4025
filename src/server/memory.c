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

/* A client's memfd that has passed check_memfd(). */
struct memfd {
    int descriptor;
    bool has_huge_pages;
    size_t footprint; /* the size to map, in whole pages */
};

static int check_memfd(int descriptor, size_t size, struct memfd *memfd, struct error *error)
{
    struct stat status;
    struct statfs system;

    if (descriptor < 0)
        return FAIL(error, -EBADF,
                    "no descriptor came with the request; pass a memfd by SCM_RIGHTS");
    /* A file that shrank would kill the daemon at its next access. */
    int seals = fcntl(descriptor, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstatfs(descriptor, &system) != 0)
        return FAIL(error, -EINVAL, "the descriptor is not a memfd sealed with F_SEAL_SHRINK");
    if (fstat(descriptor, &status) != 0 || (uint64_t)status.st_size < size)
        return FAIL(error, -EINVAL, "the memfd is shorter than %zu bytes", size);
    *memfd = (struct memfd){
        .descriptor = descriptor,
        .has_huge_pages = system.f_type != TMPFS_MAGIC,
        .footprint = roundup(size, (size_t)system.f_bsize),
    };
    /* The client spends the time that it takes to zero them, not the control thread. */
    if (memfd->has_huge_pages && (uint64_t)status.st_blocks * S_BLKSIZE < memfd->footprint)
        return FAIL(error, -EINVAL,
                    "the memfd has MFD_HUGETLB and holes; fill it with fallocate()");
    return 0;
}

/*
 * Touching a hole in huge pages raises SIGBUS if the pool is empty. The seal forbids new holes, and
 * populating fills any that exist, or fails. The seal leaves existing mappings writable.
 */
static int secure_huge_pages(const struct memfd *memfd, void *memory, struct error *error)
{
    if (fcntl(memfd->descriptor, F_ADD_SEALS, F_SEAL_FUTURE_WRITE) != 0)
        return FAIL(error, -EINVAL,
                    "cannot seal the memfd's huge pages: %m; do not set F_SEAL_SEAL");
    if (madvise(memory, memfd->footprint, MADV_POPULATE_WRITE) == 0)
        return 0;
    if (errno == EINVAL)
        return FAIL(error, -EOPNOTSUPP, "regions of huge pages need Linux 5.14 or later");
    return FAIL(error, -ENOMEM, "the host has too few free huge pages; raise vm.nr_hugepages");
}

static int map_memfd(const struct memfd *memfd, void **memory, struct error *error)
{
    *memory =
        mmap(NULL, memfd->footprint, PROT_READ | PROT_WRITE, MAP_SHARED, memfd->descriptor, 0);
    if (*memory == MAP_FAILED)
        return FAIL(error, -errno, "cannot map the memfd for reading and writing: %m");
    int status = memfd->has_huge_pages ? secure_huge_pages(memfd, *memory, error) : 0;

    if (status)
        munmap(*memory, memfd->footprint);
    return status;
}

static int check_region(const struct session *session, struct memfd *memfd, struct error *error)
{
    const struct efalnet_wire_request *record = &session->request.record;

    if (record->number >= EFALNET_REGIONS)
        return FAIL(error, -EINVAL, "regions are numbered below %u", EFALNET_REGIONS);
    if (session->regions[record->number])
        return FAIL(error, -EEXIST, "region %u exists already", record->number);
    if (record->size == 0 || record->size > EFALNET_REGION_MAX)
        return FAIL(error, -EINVAL, "a region has 1 to %" PRIu64 " bytes", EFALNET_REGION_MAX);
    if (record->flags == 0 || record->flags & ~(REGION_SOURCE_FLAGS | EFALNET_REGION_SINK) ||
        (record->flags & REGION_SOURCE_FLAGS) == REGION_SOURCE_FLAGS)
        return FAIL(error, -EINVAL,
                    "a region's flags are PRIVATE_SOURCE or SOURCE, SINK, or a source and a sink");
    int status = check_memfd(session->request.descriptor, record->size, memfd, error);

    if (status || session_is_administrator(session))
        return status;
    return user_check_region(session->user, &session->server->policy.limits, memfd->footprint,
                             error);
}

int session_map_region(struct session *session, struct error *error)
{
    struct request *request = &session->request;
    uint64_t size = request->record.size;
    struct memfd memfd;
    void *memory;
    int status;

    if ((status = check_region(session, &memfd, error)) ||
        (status = map_memfd(&memfd, &memory, error)))
        return status;

    struct session_region *region = cache_lines_alloc(sizeof *region);
    if (!region) {
        munmap(memory, memfd.footprint);
        return FAIL(error, -ENOMEM, "the daemon is out of memory");
    }
    region->session = session;
    region->footprint = memfd.footprint;
    region->flags = request->record.flags;
    lnet_region_init(&region->lnet, LNET_MEMORY_MEMFD,
                     region->flags & EFALNET_REGION_SOURCE ? LNET_EXPOSE_TO_ALL : LNET_EXPOSE_NEVER,
                     memory, size);
    request->region = region;
    session->region_count++;
    session->user->regions++;
    session->memory += region->footprint;
    session->user->memory += region->footprint;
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
    session->memory -= region->footprint;
    session->user->memory -= region->footprint;
    munmap(lnet->whole.data, region->footprint);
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
    size_t size = rings_size(request->record.flags & EFALNET_RINGS_OVERFLOW);
    struct memfd memfd;
    void *memory;
    int status = check_memfd(request->descriptor, size, &memfd, error);

    if (status)
        return status;
    if (memfd.has_huge_pages)
        return FAIL(error, -EINVAL, "rings take no huge pages; make the memfd without MFD_HUGETLB");
    status = map_memfd(&memfd, &memory, error);
    if (status == 0)
        request->rings = memory;
    return status;
}
