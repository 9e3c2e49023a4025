#include "client/shared_memory.h"

#include "client/error.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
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

int huge_memory_create(const char *name, size_t *size, void **data)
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
