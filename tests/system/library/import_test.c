/* Regions of the program's own memfds. dma-bufs are tested on the device model. */
#include "lib/raw.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#define SIZE (2 * (size_t)EFALNET_MTU)
#define THREADS 2

static struct client *a;
static struct client *b;

static void start(void)
{
    a = client_start(2);
    b = client_start(1);
}

TestSuite(import, .init = start, .fini = daemons_stop);

static int make_memfd(unsigned flags)
{
    int fd = memfd_create("own", MFD_CLOEXEC | flags);

    cr_assert_eq(ftruncate(fd, SIZE), 0);
    return fd;
}

struct reader {
    struct efalnet *net;
    struct efalnet_transfer get;
    struct efalnet_event reply;
    pthread_t thread;
};

static void *read_part(void *argument)
{
    struct reader *reader = argument;

    if (efalnet_queue_get(reader->net, &reader->get) > 0)
        efalnet_wait(reader->net, &reader->reply, 1, PATIENCE_MS);
    return NULL;
}

/* Each thread fills its own part through its own handle. The first one has already closed. */
static void check_sharing(int fd, uint8_t *data)
{
    struct reader readers[THREADS];
    struct efalnet_region *first;

    client_attach(b, (struct efalnet_entry){.length = EFALNET_MTU,
                                            .flags = EFALNET_ALLOW_GET | EFALNET_MANAGE_REMOTE});
    MUST(efalnet_region_import(a->net, fd, data, SIZE, BOTH_KINDS, &first));
    for (size_t i = 0; i < THREADS; i++) {
        readers[i] = (struct reader){
            .net = daemon_open(a->daemon),
            .get = {.offset = i * EFALNET_MTU, .length = BULK, .target = b->nid, .portal = PORTAL},
        };
        MUST(efalnet_region_import(readers[i].net, fd, data, SIZE, BOTH_KINDS,
                                   &readers[i].get.region));
    }
    MUST(efalnet_region_destroy(first));
    cr_assert(ftruncate(fd, 0) < 0 && errno == EPERM && close(fd) == 0);
    for (size_t i = 0; i < THREADS; i++)
        cr_assert_eq(pthread_create(&readers[i].thread, NULL, read_part, &readers[i]), 0);
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(readers[i].thread, NULL);
        cr_assert(readers[i].reply.length == BULK &&
                  readers[i].reply.data == data + i * EFALNET_MTU);
        handle_close(readers[i].net);
        cr_assert_eq(memcmp(data + i * EFALNET_MTU, b->source, BULK), 0);
    }
}

Test(import, handles_on_several_threads_share_a_memfd)
{
    int fd = make_memfd(MFD_ALLOW_SEALING);

    check_sharing(fd, mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
}

Test(import, they_share_one_of_huge_pages_too)
{
    int fd = memfd_create("own", MFD_CLOEXEC | MFD_ALLOW_SEALING | MFD_HUGETLB);
    void *data = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    struct efalnet_region *region;

    if (data == MAP_FAILED || ftruncate(fd, SIZE) < 0)
        cr_skip_test("the host has no free huge page of 2 MiB");
    cr_assert_eq(efalnet_region_import(daemon_connect(a->daemon, EFALNET_RECONNECT), fd, data, SIZE,
                                       BOTH_KINDS, &region),
                 -EOPNOTSUPP);
    check_sharing(fd, data);
}

Test(import, the_library_maps_it_if_asked_and_it_outlasts_a_restart)
{
    struct client *client = client_connect(a->daemon, EFALNET_RECONNECT);
    int fd = make_memfd(MFD_ALLOW_SEALING);

    cr_assert_eq(pwrite(fd, "own", 3, 7), 3);
    MUST(efalnet_region_import(client->net, fd, NULL, SIZE, BOTH_KINDS, &client->region));
    close(fd);
    cr_assert_str_eq((char *)efalnet_region_data(client->region) + 7, "own");
    client_attach(
        b, (struct efalnet_entry){.offset = SINK_OFFSET, .length = 3, .flags = EFALNET_ALLOW_PUT});
    daemon_restart(a->daemon);
    client_put(client, b, (struct efalnet_transfer){.offset = 7, .length = 3});
    EXPECT_EVENT(client, SEND, 0);
    cr_assert_str_eq(EXPECT_EVENT(b, PUT, 0).data, "own");
}

Test(import, a_wrong_descriptor_is_refused_with_its_cause)
{
    const struct {
        int fd;
        size_t size;
        const char *cause;
    } cases[] = {
        {-1, 1, "not a memfd"},
        {open("/dev/zero", O_RDWR | O_CLOEXEC), 1, "not a memfd"},
        {open(pattern_file("file", 10), O_RDWR | O_CLOEXEC), 1, "memfd"},
        {make_memfd(0), 1, "MFD_ALLOW_SEALING"},
        {make_memfd(MFD_ALLOW_SEALING), SIZE + 1, "shorter than"},
    };
    struct efalnet_region *region;

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        cr_assert_eq(
            efalnet_region_import(a->net, cases[i].fd, NULL, cases[i].size, BOTH_KINDS, &region),
            -EINVAL);
        ASSERT_CONTAINS(efalnet_error(), cases[i].cause);
        cr_assert_null(region);
    }
    cr_assert_eq(efalnet_region_import_dmabuf(a->net, cases[1].fd, NULL, 1, BOTH_KINDS, &region),
                 -EINVAL);
    ASSERT_CONTAINS(efalnet_error(), "not a dma-buf");
    assert_healthy(a, b);
}
