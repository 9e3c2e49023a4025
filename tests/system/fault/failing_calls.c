/*
 * Linked into the daemon's own objects with --wrap. It fails one call that makes something, and
 * keeps a list of what was made. What is left when main() returns aborts the process. A start that
 * fails is then tried again.
 */
#include "system/fault/ledger.h"

#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#define HOLDINGS_MAX 4096
#define DESCRIPTORS_MAX 256

static struct ledger *ledger;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct holding {
    uintptr_t inverted; /* so that LeakSanitizer sees no pointer here */
    const char *maker;
} holdings[HOLDINGS_MAX];

static bool refuses(const char *call, int cause)
{
    if (ledger->countdown <= 0 || --ledger->countdown != 0)
        return false;
    fprintf(stderr, FAILING_REFUSAL "%s\n", call);
    errno = cause;
    return true;
}

static void *hold(void *object, const char *maker)
{
    if (!object || object == MAP_FAILED)
        return object;
    pthread_mutex_lock(&lock);
    if (ledger->held == HOLDINGS_MAX)
        abort();
    holdings[ledger->held++] = (struct holding){~(uintptr_t)object, maker};
    pthread_mutex_unlock(&lock);
    return object;
}

/* What a library made for us is not in the list. */
static void release(const void *object)
{
    pthread_mutex_lock(&lock);
    for (int64_t i = ledger->held; i-- > 0;) {
        if (holdings[i].inverted == ~(uintptr_t)object) {
            holdings[i] = holdings[--ledger->held];
            break;
        }
    }
    pthread_mutex_unlock(&lock);
}

/* NOLINTBEGIN(*-reserved-identifier,bugprone-macro-parentheses): the linker's names. */
#define WRAP(type, name, parameters) \
    type __real_##name parameters;   \
    type __wrap_##name parameters;   \
    type __wrap_##name parameters

#define MAKER(name, parameters, arguments)                                           \
    WRAP(void *, name, parameters)                                                   \
    {                                                                                \
        return refuses(#name, ENOMEM) ? NULL : hold(__real_##name arguments, #name); \
    }

#define UNMAKER(type, name)           \
    WRAP(type, name, (void *object))  \
    {                                 \
        release(object);              \
        return __real_##name(object); \
    }

#define VOID_UNMAKER(name)           \
    WRAP(void, name, (void *object)) \
    {                                \
        release(object);             \
        __real_##name(object);       \
    }

#define STEP(type, name, cause, failure, parameters, arguments)           \
    WRAP(type, name, parameters)                                          \
    {                                                                     \
        return refuses(#name, cause) ? failure : __real_##name arguments; \
    }

/* clang-format off */
MAKER(malloc, (size_t a), (a))
MAKER(calloc, (size_t a, size_t b), (a, b))
MAKER(aligned_alloc, (size_t a, size_t b), (a, b))
MAKER(strdup, (const char *a), (a))
MAKER(ev_loop_new, (unsigned a), (a))
MAKER(nl_socket_alloc, (void), ())
MAKER(_cds_lfht_new, (long a, long b, long c, int d, void *e, void *f, void *g), (a, b, c, d, e, f, g))
MAKER(ibv_get_device_list, (int *a), (a))
MAKER(ibv_alloc_pd, (void *a), (a))
MAKER(ibv_create_comp_channel, (void *a), (a))
MAKER(efadv_create_qp_ex, (void *a, void *b, void *c, uint32_t d), (a, b, c, d))
MAKER(ibv_reg_mr_iova, (void *a, void *b, size_t c, uint64_t d, int e), (a, b, c, d, e))
MAKER(ibv_create_ah, (void *a, void *b), (a, b))

VOID_UNMAKER(free)
VOID_UNMAKER(ev_loop_destroy)
VOID_UNMAKER(nl_socket_free)
VOID_UNMAKER(ibv_free_device_list)
UNMAKER(int, ibv_close_device)
UNMAKER(int, ibv_dealloc_pd)
UNMAKER(int, ibv_destroy_comp_channel)
UNMAKER(int, ibv_destroy_cq)
UNMAKER(int, ibv_destroy_qp)
UNMAKER(int, ibv_dereg_mr)
UNMAKER(int, ibv_destroy_ah)

STEP(int, socket, EMFILE, -1, (int a, int b, int c), (a, b, c))
STEP(int, bind, ENOMEM, -1, (int a, const void *b, socklen_t c), (a, b, c))
STEP(int, listen, ENOMEM, -1, (int a, int b), (a, b))
STEP(int, eventfd, EMFILE, -1, (unsigned a, int b), (a, b))
STEP(int, epoll_create1, EMFILE, -1, (int a), (a))
STEP(int, timerfd_create, EMFILE, -1, (int a, int b), (a, b))
STEP(int, open64, EMFILE, -1, (const char *a, int b, mode_t c), (a, b, c))
STEP(void *, fopen64, EMFILE, NULL, (const char *a, const char *b), (a, b))
STEP(void *, open_memstream, ENOMEM, NULL, (char **a, size_t *b), (a, b))
STEP(int, pthread_create, EAGAIN, EAGAIN, (void *a, void *b, void *(*c)(void *), void *d), (a, b, c, d))
STEP(int, efadv_query_device, EIO, EIO, (void *a, void *b, uint32_t c), (a, b, c))
STEP(int, ibv_query_device, EIO, EIO, (void *a, void *b), (a, b))
STEP(int, ibv_query_port, EIO, EIO, (void *a, uint8_t b, void *c), (a, b, c))
STEP(int, ibv_query_gid, EIO, -1, (void *a, uint8_t b, int c, void *d), (a, b, c, d))
STEP(int, ibv_modify_qp, EIO, EIO, (void *a, void *b, int c), (a, b, c))
/* clang-format on */

WRAP(void *, realloc, (void *old, size_t size))
{
    if (refuses("realloc", ENOMEM))
        return NULL;
    release(old);
    return hold(__real_realloc(old, size), "realloc");
}

WRAP(void *, reallocarray, (void *old, size_t count, size_t size))
{
    return __wrap_realloc(old, count * size);
}

WRAP(void *, mmap64, (void *at, size_t size, int access, int flags, int file, off_t offset))
{
    return refuses("mmap", ENOMEM)
               ? MAP_FAILED
               : hold(__real_mmap64(at, size, access, flags, file, offset), "mmap");
}

WRAP(int, munmap, (void *memory, size_t size))
{
    release(memory);
    return __real_munmap(memory, size);
}

WRAP(int, cds_lfht_destroy, (void *table, void *attributes))
{
    release(table);
    return __real_cds_lfht_destroy(table, attributes);
}

/* ibv_create_cq_ex() is inline, and calls through the context. */
static struct ibv_cq_ex *(*real_create_cq)(struct ibv_context *, struct ibv_cq_init_attr_ex *);

static struct ibv_cq_ex *create_cq(struct ibv_context *context, struct ibv_cq_init_attr_ex *wanted)
{
    return refuses("ibv_create_cq_ex", ENOMEM)
               ? NULL
               : hold(real_create_cq(context, wanted), "ibv_create_cq_ex");
}

WRAP(void *, ibv_open_device, (void *device))
{
    struct ibv_context *context =
        refuses("ibv_open_device", ENOMEM) ? NULL : __real_ibv_open_device(device);

    if (context) {
        real_create_cq = verbs_get_ctx(context)->create_cq_ex;
        verbs_get_ctx(context)->create_cq_ex = create_cq;
    }
    return hold(context, "ibv_open_device");
}

/* The model of the device keeps one memfd for good. */
static int count_descriptors(void)
{
    int count = 0;

    for (int descriptor = 0; descriptor < DESCRIPTORS_MAX; descriptor++) {
        char path[32];
        char target[32] = "";

        snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
        if (fcntl(descriptor, F_GETFD) >= 0 && readlink(path, target, sizeof target - 1) > 0)
            count += !strstr(target, "efa-model");
    }
    return count;
}

static void check_for_leaks(int descriptors)
{
    int leaked = count_descriptors() - descriptors;

    for (int64_t i = 0; i < ledger->held; i++)
        fprintf(stderr, "failing_calls: what %s made has leaked\n", holdings[i].maker);
    if (leaked)
        fprintf(stderr, "failing_calls: %d descriptors have leaked\n", leaked);
    if (leaked || ledger->held)
        abort();
}

WRAP(int, main, (int argc, char **argv))
{
    int file = __real_open64(getenv(LEDGER_VARIABLE), O_RDWR | O_CLOEXEC, 0);

    ledger = __real_mmap64(NULL, sizeof *ledger, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (ledger == MAP_FAILED)
        abort();
    int descriptors = count_descriptors();
    int status = __real_main(argc, argv);

    check_for_leaks(descriptors);
    if (status == EXIT_FAILURE) {
        fputs(FAILING_RETRY "\n", stderr);
        execv(argv[0], argv);
    }
    return status;
}
/* NOLINTEND(*-reserved-identifier,bugprone-macro-parentheses) */
