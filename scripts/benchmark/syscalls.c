/*
 * Preloaded, this counts a program's system calls in the file $SYSCALL_COUNTS/PID. A tracer would
 * slow each call a hundredfold, and so change how many messages share one.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <sys/uio.h>
#include <unistd.h>

#define DESCRIPTORS 65536U

enum kind {
    YIELD,
    EVENT_LOOP, /* on libev's descriptors, and on any that is not known */
    DOORBELL,   /* on a Unix socket */
    TRANSPORT,  /* on the sockets of TCP and the software device, and on what else they make */
    KINDS
};

static _Atomic uint64_t *counts;
static _Atomic enum kind kinds[DESCRIPTORS];

__attribute__((constructor)) static void open_counts(void)
{
    const size_t size = KINDS * sizeof *counts;
    const char *folder = getenv("SYSCALL_COUNTS");
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/%d", folder ? folder : ".", getpid());
    int file = open(path, O_RDWR | O_CREAT | O_TRUNC, 0600);

    if (ftruncate(file, (off_t)size) != 0)
        abort();
    counts = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
}

static enum kind kind_of(int fd)
{
    enum kind kind = atomic_load_explicit(&kinds[fd % DESCRIPTORS], memory_order_relaxed);

    return kind == YIELD ? EVENT_LOOP : kind;
}

static enum kind kind_for(const void *caller)
{
    Dl_info object;

    return dladdr(caller, &object) && strstr(object.dli_fname, "libev.") ? EVENT_LOOP : TRANSPORT;
}

/* NOLINTBEGIN(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name) */
#define PASS_ON(name, arguments)                                                 \
    static __typeof__(name) *_Atomic found;                                      \
    __typeof__(name) *next = atomic_load_explicit(&found, memory_order_relaxed); \
    if (!next) {                                                                 \
        next = dlsym(RTLD_NEXT, #name);                                          \
        atomic_store_explicit(&found, next, memory_order_relaxed);               \
    }                                                                            \
    __auto_type result = next arguments

#define COUNT(type, name, kind, parameters, arguments)                         \
    type name parameters                                                       \
    {                                                                          \
        PASS_ON(name, arguments);                                              \
        if (counts)                                                            \
            atomic_fetch_add_explicit(&counts[kind], 1, memory_order_relaxed); \
        return result;                                                         \
    }

#define MAKE(name, kind, parameters, arguments)                                          \
    int name parameters                                                                  \
    {                                                                                    \
        PASS_ON(name, arguments);                                                        \
        atomic_store_explicit(&kinds[result % DESCRIPTORS], kind, memory_order_relaxed); \
        return result;                                                                   \
    }

#define CALLERS kind_for(__builtin_return_address(0))

/* clang-format off */
MAKE(socket, domain == AF_UNIX ? DOORBELL : TRANSPORT,
     (int domain, int type, int protocol), (domain, type, protocol))
MAKE(accept4, kind_of(fd),
     (int fd, __SOCKADDR_ARG address, socklen_t *size, int flags), (fd, address, size, flags))
MAKE(epoll_create1, CALLERS, (int flags), (flags))
MAKE(eventfd, CALLERS, (unsigned count, int flags), (count, flags))
MAKE(timerfd_create, CALLERS, (int clock, int flags), (clock, flags))

COUNT(int, sched_yield, YIELD, (void), ())
COUNT(int, poll, count ? kind_of(fds->fd) : EVENT_LOOP,
      (struct pollfd *fds, nfds_t count, int ms), (fds, count, ms))
COUNT(int, epoll_wait, kind_of(fd),
      (int fd, struct epoll_event *events, int count, int ms), (fd, events, count, ms))
COUNT(int, epoll_ctl, kind_of(fd),
      (int fd, int op, int target, struct epoll_event *event), (fd, op, target, event))
COUNT(int, eventfd_read, kind_of(fd), (int fd, eventfd_t *value), (fd, value))
COUNT(int, eventfd_write, kind_of(fd), (int fd, eventfd_t value), (fd, value))
COUNT(int, timerfd_settime, kind_of(fd),
      (int fd, int flags, const struct itimerspec *time, struct itimerspec *old),
      (fd, flags, time, old))
COUNT(ssize_t, read, kind_of(fd), (int fd, void *data, size_t size), (fd, data, size))
COUNT(ssize_t, write, kind_of(fd), (int fd, const void *data, size_t size), (fd, data, size))
COUNT(ssize_t, readv, kind_of(fd), (int fd, const struct iovec *parts, int n), (fd, parts, n))
COUNT(ssize_t, writev, kind_of(fd), (int fd, const struct iovec *parts, int n), (fd, parts, n))
COUNT(ssize_t, recv, kind_of(fd),
      (int fd, void *data, size_t size, int flags), (fd, data, size, flags))
COUNT(ssize_t, send, kind_of(fd),
      (int fd, const void *data, size_t size, int flags), (fd, data, size, flags))
COUNT(ssize_t, recvmsg, kind_of(fd),
      (int fd, struct msghdr *packet, int flags), (fd, packet, flags))
COUNT(ssize_t, sendmsg, kind_of(fd),
      (int fd, const struct msghdr *packet, int flags), (fd, packet, flags))
/* clang-format on */
/* NOLINTEND(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name) */
