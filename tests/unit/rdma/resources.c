#include "resources.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define DESCRIPTORS_CHECKED 1100

_Thread_local unsigned allocations;

static _Thread_local int successes_left = -1;
static _Thread_local bool has_failed;
static _Atomic size_t mapped_bytes;
static int descriptors_before;

void resources_fail_after(int successes)
{
    successes_left = successes;
    has_failed = false;
}

bool resources_have_failed(void)
{
    successes_left = -1;
    return has_failed;
}

static bool fails(void)
{
    allocations++;
    if (successes_left < 0 || successes_left-- > 0)
        return false;
    has_failed = true;
    errno = ENOMEM;
    return true;
}

#define WRAP(type, name, failure, parameters, arguments)      \
    type __real_##name parameters;                            \
    type __wrap_##name parameters;                            \
    type __wrap_##name parameters                             \
    {                                                         \
        return fails() ? (failure) : __real_##name arguments; \
    }

/* NOLINTBEGIN(*-reserved-identifier,performance-no-int-to-ptr): the linker's names */
WRAP(void *, malloc, NULL, (size_t size), (size))
WRAP(void *, calloc, NULL, (size_t count, size_t size), (count, size))
WRAP(void *, aligned_alloc, NULL, (size_t alignment, size_t size), (alignment, size))
WRAP(void *, reallocarray, NULL, (void *old, size_t count, size_t size), (old, count, size))
WRAP(int, socket, -1, (int family, int type, int protocol), (family, type, protocol))
WRAP(int, epoll_create1, -1, (int flags), (flags))
WRAP(int, eventfd, -1, (unsigned count, int flags), (count, flags))
WRAP(int, timerfd_create, -1, (int clock, int flags), (clock, flags))

void *__real_mmap64(void *address, size_t size, int access, int flags, int fd, off_t offset);
void *__wrap_mmap64(void *address, size_t size, int access, int flags, int fd, off_t offset);
int __real_munmap(void *address, size_t size);
int __wrap_munmap(void *address, size_t size);

void *__wrap_mmap64(void *address, size_t size, int access, int flags, int fd, off_t offset)
{
    void *mapping = fails() ? MAP_FAILED : __real_mmap64(address, size, access, flags, fd, offset);

    mapped_bytes += mapping == MAP_FAILED ? 0 : size;
    return mapping;
}

int __wrap_munmap(void *address, size_t size)
{
    mapped_bytes -= size;
    return __real_munmap(address, size);
}
/* NOLINTEND(*-reserved-identifier,performance-no-int-to-ptr) */

static int count_descriptors(void)
{
    int count = 0;

    for (int fd = 0; fd < DESCRIPTORS_CHECKED; fd++)
        count += fcntl(fd, F_GETFD) == FD_CLOEXEC;
    return count;
}

void resources_note(void)
{
    descriptors_before = count_descriptors();
}

void resources_check(void)
{
    int left = count_descriptors() - descriptors_before;

    if (left == 0 && mapped_bytes == 0)
        return;
    fprintf(stderr, "%d descriptors and %zu mapped bytes are left\n", left, (size_t)mapped_bytes);
    abort();
}
