/*
 * The calls of the C library that lead to the model. ioctl() and mmap() need no help: on a memfd,
 * the one fails with ENOTTY, which makes libibverbs write its commands, and the other maps a ring.
 */
/* NOLINTBEGIN(*-reserved-macro-identifier): both would rename what is defined here */
#undef _FILE_OFFSET_BITS
#undef _FORTIFY_SOURCE
/* NOLINTEND(*-reserved-macro-identifier) */

#include "model.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <limits.h>
#include <linux/netlink.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

/* The definition that ours hides. Other libraries may call before any constructor has run. */
#define NEXT(name)                                         \
    ({                                                     \
        static void *_Atomic cache;                        \
        (__typeof__(&(name)))next_function(&cache, #name); \
    })

/* Other libraries' constructors may call it before a sanitizer is ready. */
#define RUNS_EARLY __attribute__((no_sanitize("address", "thread")))

RUNS_EARLY static void *next_function(void *_Atomic *cache, const char *name)
{
    void *function = atomic_load_explicit(cache, memory_order_relaxed);

    if (!function) {
        function = dlsym(RTLD_NEXT, name);
        atomic_store_explicit(cache, function, memory_order_relaxed);
    }
    return function;
}

static int fail(int cause)
{
    errno = cause;
    return -1;
}

static const char *after_prefix(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static struct model_device *device_at(const char *path)
{
    const char *number = after_prefix(path, "/dev/infiniband/uverbs");
    size_t index = number ? strtoul(number, NULL, 10) : 0;

    return number && index < model_host()->device_count ? &model_host()->devices[index] : NULL;
}

static int describe(const struct model_device *device, struct stat *status)
{
    unsigned index = (unsigned)(device - model_host()->devices);

    *status = (struct stat){.st_mode = S_IFCHR | (device->is_forbidden ? 0 : DEFFILEMODE),
                            .st_rdev = makedev(MODEL_MAJOR, MODEL_FIRST_MINOR + index)};
    return 0;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's are reserved */

/* Each search for devices starts here, and reads sysfs only if netlink fails. */
EXPORT int socket(int family, int type, int protocol)
{
    if (family != AF_NETLINK || protocol != NETLINK_RDMA)
        return NEXT(socket)(family, type, protocol);
    model_host();
    return fail(EPROTONOSUPPORT);
}

EXPORT int open(const char *path, int flags, ...)
{
    struct model_device *device = device_at(path);
    va_list arguments;
    mode_t mode = 0;

    if (device)
        return device->is_forbidden ? fail(EACCES) : model_driver_open(device);
    va_start(arguments, flags);
    if (flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE)
        mode = va_arg(arguments, mode_t);
    va_end(arguments);
    return NEXT(open)(path, flags, mode);
}

EXPORT int stat(const char *path, struct stat *status)
{
    const struct model_device *device = device_at(path);

    return device ? describe(device, status) : NEXT(stat)(path, status);
}

EXPORT int fstat(int fd, struct stat *status)
{
    const struct model_device *device = model_driver_device(fd);

    return device ? describe(device, status) : NEXT(fstat)(fd, status);
}

EXPORT int access(const char *path, int mode)
{
    const struct model_device *device = device_at(path);
    char modelled[PATH_MAX];

    if (device)
        return device->is_forbidden && mode != F_OK ? fail(EACCES) : 0;
    if (!after_prefix(path, "/sys/devices/system/node/"))
        return NEXT(access)(path, mode);
    snprintf(modelled, sizeof modelled, "%s%s", model_host()->sysfs, after_prefix(path, "/sys"));
    return NEXT(access)(modelled, mode);
}

EXPORT ssize_t readlink(const char *path, char *target, size_t size)
{
    char modelled[PATH_MAX];

    if (!after_prefix(path, "/sys/bus/pci/devices/"))
        return NEXT(readlink)(path, target, size);
    snprintf(modelled, sizeof modelled, "%s/%s", model_host()->sysfs, strrchr(path, '/') + 1);
    return NEXT(readlink)(modelled, target, size);
}

/* A memfd named "dmabuf" stands for a dma-buf. Returns its size, or 0 for any other file. */
static size_t dmabuf_size(int fd)
{
    char path[32];
    char target[32] = "";
    struct stat status;

    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    if (readlink(path, target, sizeof target - 1) < 0 || !after_prefix(target, "/memfd:dmabuf "))
        return 0;
    return fstat(fd, &status) == 0 ? (size_t)status.st_size : 0;
}

static FILE *open_fdinfo(const char *path, const char *mode)
{
    size_t size = dmabuf_size((int)strtol(strrchr(path, '/') + 1, NULL, 10));
    FILE *file = size ? fmemopen(NULL, 128, "w+") : NEXT(fopen64)(path, mode);

    if (size && file) {
        fprintf(file, "pos:\t0\nsize:\t%zu\ncount:\t1\nexp_name:\tmodel\n", size);
        fseek(file, 0, SEEK_SET);
    }
    return file;
}

RUNS_EARLY EXPORT FILE *fopen64(const char *path, const char *mode)
{
    static const char fdinfo[] = "/proc/self/fdinfo/";

    return strncmp(path, fdinfo, sizeof fdinfo - 1) == 0 ? open_fdinfo(path, mode)
                                                         : NEXT(fopen64)(path, mode);
}

/* This command exists only as an ioctl. The mapping is the device's alone, and is never undone. */
EXPORT struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length,
                                        uint64_t iova, int fd, int access)
{
    if (offset + length > dmabuf_size(fd)) {
        errno = EINVAL;
        return NULL;
    }
    void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)offset);

    fprintf(stderr, "EFA model: %s registers a dma-buf\n", pd->context->device->name);
    /* Linking libibverbs would load libnl, whose constructors call us, into every program. */
    return NEXT(ibv_reg_mr_iova2)(pd, memory, length, iova, (unsigned)access);
}

EXPORT ssize_t write(int fd, const void *bytes, size_t size)
{
    int status;

    if (!model_driver_device(fd))
        return NEXT(write)(fd, bytes, size);
    status = model_driver_command(fd, bytes);
    return status < 0 ? fail(-status) : (ssize_t)size;
}

EXPORT int close(int fd)
{
    if (model_driver_device(fd))
        model_driver_close(fd);
    return NEXT(close)(fd);
}

/* The true limit is too low for a daemon on most machines, and only a privilege can raise it. */
EXPORT int getrlimit64(__rlimit_resource_t resource, struct rlimit64 *limit)
{
    if (resource != RLIMIT_MEMLOCK)
        return NEXT(getrlimit64)(resource, limit);
    limit->rlim_cur = limit->rlim_max = model_memlock_limit();
    return 0;
}

EXPORT int pthread_spin_unlock(pthread_spinlock_t *lock)
{
    model_doorbells_notice(lock);
    return NEXT(pthread_spin_unlock)(lock);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>

/* The model may come before ASan's runtime, since it passes on to it every call not its own. */
EXPORT const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}
#endif
