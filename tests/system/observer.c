/* Preloaded into a daemon, to count what its messages cost. It changes no call's result. */
#include "observer.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#define NEXT(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

static struct observations early; /* for calls before start() */
static struct observations *seen = &early;
static __typeof__(&sendmsg) next_sendmsg;
static __typeof__(&recvmsg) next_recvmsg;
static __typeof__(&epoll_wait) next_epoll_wait;

/* NOLINTBEGIN(*-reserved-identifier): these are the sanitizers' and glibc's own hooks. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)

int __sanitizer_install_malloc_and_free_hooks(void (*allocated)(const volatile void *, size_t),
                                              void (*freed)(const volatile void *));
const char *__asan_default_options(void);

static void allocated(const volatile void *memory, size_t size)
{
    (void)memory, (void)size;
    seen->allocations++;
}

static void freed(const volatile void *memory)
{
    (void)memory;
}

static void watch_allocations(void)
{
    __sanitizer_install_malloc_and_free_hooks(allocated, freed);
}

/* ASan wants to be loaded first, so that it sees every call. We pass ours on to it. */
const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}

#else

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

void *malloc(size_t size)
{
    seen->allocations++;
    return __libc_malloc(size);
}

void *calloc(size_t nmemb, size_t size)
{
    seen->allocations++;
    return __libc_calloc(nmemb, size);
}

void *realloc(void *ptr, size_t size)
{
    seen->allocations++;
    return __libc_realloc(ptr, size);
}

void *aligned_alloc(size_t alignment, size_t size)
{
    seen->allocations++;
    return __libc_memalign(alignment, size);
}

static void watch_allocations(void)
{
}

#endif
/* NOLINTEND(*-reserved-identifier) */

__attribute__((constructor)) static void start(void)
{
    const char *path = getenv(OBSERVER_VARIABLE);
    int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    void *shared = mmap(NULL, sizeof *seen, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);

    if (shared == MAP_FAILED)
        abort();
    close(file);
    seen = shared;
    next_sendmsg = NEXT(sendmsg);
    next_recvmsg = NEXT(recvmsg);
    next_epoll_wait = NEXT(epoll_wait);
    watch_allocations();
}

static ssize_t tally(struct observed_bytes *bytes, const struct msghdr *message, ssize_t moved)
{
    size_t left = moved > 0 ? (size_t)moved : 0;

    for (size_t i = 0; i < message->msg_iovlen && left; i++) {
        uintptr_t first = (uintptr_t)message->msg_iov[i].iov_base;
        size_t length = message->msg_iov[i].iov_len < left ? message->msg_iov[i].iov_len : left;

        if (first >= seen->range_start && first + length <= seen->range_end)
            bytes->inside += length;
        else
            bytes->outside += length;
        left -= length;
    }
    return moved;
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    return tally(&seen->sent, message, next_sendmsg(fd, message, flags));
}

ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
    return tally(&seen->received, message, next_recvmsg(fd, message, flags));
}

int epoll_wait(int epfd, struct epoll_event *events, int maxevents, int timeout)
{
    seen->waits++;
    return next_epoll_wait(epfd, events, maxevents, timeout);
}
