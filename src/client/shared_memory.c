#include "client/shared_memory.h"

#include "client/error.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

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

static int allocate_huge_pages(int fd, size_t *size)
{
    struct stat file;
    int result = fstat(fd, &file);
    if (result == 0)
        *size = roundup(*size, (size_t)file.st_blksize);
    if (result == 0 && (size_t)file.st_blocks * S_BLKSIZE < *size) {
        do
            result = fallocate(fd, 0, 0, (off_t)*size);
        while (result < 0 && errno == EINTR);
    }
    if (result < 0 && (errno == ENOSPC || errno == ENOMEM))
        return CLIENT_FAIL(
            -ENOMEM, "the host lacks %zu bytes of free huge pages; raise vm.nr_hugepages", *size);
    return result < 0 ? client_fail_errno("use huge pages") : 0;
}

int huge_memory_create(const char *name, size_t *size, void **data)
{
    int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING | MFD_HUGETLB);
    if (fd < 0)
        return client_fail_errno("use huge pages");
    int result = allocate_huge_pages(fd, size);
    if (result == 0)
        return seal_and_map(fd, *size, data);
    close(fd);
    return result;
}

bool shared_memory_is_huge(int fd)
{
    struct statfs system;
    return fstatfs(fd, &system) == 0 && system.f_type == HUGETLBFS_MAGIC;
}

int shared_memory_adopt(int fd, size_t *size, void **data)
{
    struct stat file;
    int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0)
        return CLIENT_FAIL(-EINVAL, "the descriptor is not a memfd; see memfd_create(2)");
    if (!(seals & F_SEAL_SHRINK) && fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) < 0)
        return CLIENT_FAIL(-EINVAL, "the descriptor cannot be sealed against shrinking; use a "
                                    "writable memfd with MFD_ALLOW_SEALING");
    if (fstat(fd, &file) < 0 || (uint64_t)file.st_size < *size)
        return CLIENT_FAIL(-EINVAL, "the memfd is shorter than %zu bytes", *size);
    int result = shared_memory_is_huge(fd) ? allocate_huge_pages(fd, size) : 0;
    if (result < 0 || !data)
        return result;
    void *mapping = mmap(NULL, *size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapping == MAP_FAILED)
        return client_fail_errno("map the memfd for writing; pass a mapping that the program has");
    *data = mapping;
    return 0;
}
