/* Mapping the memory that a client shares. */

#include "base/cache.h"
#include "server/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <linux/mman.h> /* glibc has MADV_POPULATE_WRITE only since 2.35 */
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
    dev_t device;
    ino_t inode;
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
        .device = status.st_dev,
        .inode = status.st_ino,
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
        return FAIL(error, -errno, "cannot map the memfd for reading and writing: %m%s",
                    memfd->has_huge_pages ? "; huge pages are sealed once they have been a region"
                                          : "");
    int status = memfd->has_huge_pages ? secure_huge_pages(memfd, *memory, error) : 0;

    if (status)
        munmap(*memory, memfd->footprint);
    return status;
}

static int check_region(const struct session *session, struct error *error)
{
    const struct efalnet_wire_request *record = &session->request.record;
    uint32_t uses = record->flags & ~EFALNET_REGION_DMABUF;

    if (record->number >= EFALNET_REGIONS)
        return FAIL(error, -EINVAL, "regions are numbered below %u", EFALNET_REGIONS);
    if (session->regions[record->number])
        return FAIL(error, -EEXIST, "region %u exists already", record->number);
    if (record->size == 0 || record->size > EFALNET_REGION_MAX)
        return FAIL(error, -EINVAL, "a region has 1 to %" PRIu64 " bytes", EFALNET_REGION_MAX);
    if (uses == 0 || uses & ~(REGION_SOURCE_FLAGS | EFALNET_REGION_SINK) ||
        (uses & REGION_SOURCE_FLAGS) == REGION_SOURCE_FLAGS)
        return FAIL(error, -EINVAL,
                    "a region's flags are PRIVATE_SOURCE or SOURCE, SINK, or a source and a sink");
    return 0;
}

static int check_quota(const struct session *session, size_t footprint, struct error *error)
{
    if (session_is_administrator(session))
        return 0;
    return user_check_region(session->user, &session->server->policy.limits, footprint, error);
}

/*
 * A sealed huge-page memfd cannot be mapped for writing again, so this finds our earlier mapping.
 * Only the same user's regions are searched, because inode numbers can repeat.
 */
static const struct session_region *find_huge_mapping(const struct session *session,
                                                      const struct memfd *memfd)
{
    const struct session_region *other;

    if ((fcntl(memfd->descriptor, F_GETFL) & O_ACCMODE) != O_RDWR)
        return NULL;
    cds_list_for_each_entry(other, &session->server->huge_regions, huge_node) {
        if (other->session->user == session->user && other->huge_inode == memfd->inode &&
            other->huge_device == memfd->device && other->mapped >= memfd->footprint)
            return other;
    }
    return NULL;
}

static int map_client_memfd(struct session_region *region, void **memory, struct error *error)
{
    struct session *session = region->session;
    struct memfd memfd;
    int status =
        check_memfd(session->request.descriptor, session->request.record.size, &memfd, error);

    if (status || (status = check_quota(session, memfd.footprint, error)))
        return status;
    const struct session_region *other =
        memfd.has_huge_pages ? find_huge_mapping(session, &memfd) : NULL;

    if (other)
        *memory = other->lnet.whole.data;
    else if ((status = map_memfd(&memfd, memory, error)))
        return status;
    region->footprint = memfd.footprint;
    region->mapped = other ? other->mapped : memfd.footprint;
    region->huge_inode = memfd.inode;
    region->huge_device = memfd.device;
    if (memfd.has_huge_pages)
        list_join(&region->huge_node, &session->server->huge_regions);
    return 0;
}

/*
 * Reserves an inaccessible address range that stands for the dma-buf. Its size counts against the
 * user's memory quota.
 */
static int reserve_for_dmabuf(struct session_region *region, void **memory, struct error *error)
{
    struct session *session = region->session;
    int status = session_check_dmabuf(session, &region->dmabuf, error);

    region->footprint = region->mapped = session->request.record.size;
    if (status || (status = check_quota(session, region->footprint, error)))
        return status;
    *memory = mmap(NULL, region->mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (*memory == MAP_FAILED)
        return FAIL(error, -errno, "cannot reserve addresses for the dma-buf: %m");
    session->request.descriptor = -1;
    return 0;
}

static void unmap(struct session_region *region)
{
    const struct session_region *other;

    if (region->lnet.dmabuf)
        session_close_descriptor(region->session, region->dmabuf.descriptor);
    if (list_is_member(&region->huge_node)) {
        list_leave(&region->huge_node);
        cds_list_for_each_entry(other, &region->session->server->huge_regions, huge_node) {
            if (other->lnet.whole.data == region->lnet.whole.data)
                return;
        }
    }
    munmap(region->lnet.whole.data, region->mapped);
}

int session_map_region(struct session *session, struct error *error)
{
    struct request *request = &session->request;
    bool is_dmabuf = request->record.flags & EFALNET_REGION_DMABUF;
    void *memory = NULL;
    int status = check_region(session, error);

    if (status)
        return status;
    struct session_region *region = cache_lines_alloc(sizeof *region);
    if (!region)
        return FAIL(error, -ENOMEM, "the daemon is out of memory");
    region->session = session;
    status = (is_dmabuf ? reserve_for_dmabuf : map_client_memfd)(region, &memory, error);
    if (status) {
        free(region);
        return status;
    }
    region->flags = request->record.flags;
    lnet_region_init(&region->lnet, is_dmabuf ? LNET_MEMORY_DMABUF : LNET_MEMORY_MEMFD,
                     region->flags & EFALNET_REGION_SOURCE ? LNET_EXPOSE_TO_ALL : LNET_EXPOSE_NEVER,
                     memory, request->record.size);
    region->lnet.dmabuf = is_dmabuf ? &region->dmabuf : NULL;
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
    unmap(region);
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
