/* Regions of a dma-buf. There is no GPU: the model takes a memfd for one; see interpose.c. */
#include "lib/client.h"
#include "modelled.h"

#include <sys/mman.h>
#include <unistd.h>

#define SIZE (2 * (size_t)EFALNET_MTU)
#define GPU "0000:21:00.0"
#define BOTH_WAYS (EFALNET_REGION_SOURCE | EFALNET_REGION_SINK)
#define ANY_PLACE (EFALNET_ALLOW_PUT | EFALNET_ALLOW_GET | EFALNET_MANAGE_REMOTE)

static const uint32_t lengths[] = {1, 8743, EFALNET_MTU};

static struct client *gpu; /* its region is the dma-buf, of which `source` is the test's view */
static struct client *host;

TestSuite(dmabuf, .fini = daemons_stop, .timeout = 120);

static int make_dmabuf(uint8_t **view)
{
    int fd = memfd_create("dmabuf", MFD_CLOEXEC);

    cr_assert_eq(ftruncate(fd, SIZE), 0);
    if (view)
        *view = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return fd;
}

/* efa_1 shares a bridge with the GPU, and efa_0 does not. */
static struct daemon *start_node(unsigned first)
{
    const char *devices = text_of("EFA_MODEL=address=%s,pci=0000:00:01.0/0000:10:00.0 "
                                  "address=%s,name=efa_1,pci=0000:00:02.0/0000:20:00.0",
                                  loopback_address(first), loopback_address(first + 1));
    struct daemon *daemon = daemon_start((struct daemon_options){
        .host = first,
        .yaml = "net:\n- net type: efa\n  local NI(s):\n  - interfaces: {0: efa_0}\n"
                "  - interfaces: {0: efa_1}\nefalnetd: {nids: large, workers: 2}\n",
        .environment = WORDS(devices),
    });

    cr_assert_eq(symlink("../../../devices/pci0000:00/0000:00:02.0/" GPU,
                         scratch_path(text_of("sys-%s/" GPU, daemon->address))),
                 0);
    return daemon;
}

static void start(const char *address)
{
    gpu = client_open(start_node(1));
    host = client_open(start_node(3));
    MUST(efalnet_region_import_dmabuf(gpu->net, make_dmabuf(&gpu->source), address, SIZE, BOTH_WAYS,
                                      &gpu->region));
    cr_assert_null(efalnet_region_data(gpu->region));
}

/* `from` moves `length` bytes to offset 5 of the other's entry, or from there. */
static void move(struct client *from, struct client *to, bool is_put, uint32_t length)
{
    const struct efalnet_transfer transfer = {
        .offset = 3, .length = length, .remote_offset = 5, .flags = is_put ? EFALNET_ACK : 0};
    static uint64_t seed;

    fill_pattern(from->source, length + 8, ++seed);
    fill_pattern(to->source, length + 8, ++seed);
    (is_put ? client_put : client_get)(from, to, transfer);
    struct efalnet_event event = client_next(from);

    cr_assert(event.status == 0 && event.length == length, "%d at %u", event.status, length);
    cr_assert_eq(client_next(to).status, 0);
    cr_assert_eq(memcmp(from->source + 3, to->source + 5, length), 0);
    cr_assert_neq(memcmp(from->source + 3, to->source + 5, length + 3), 0);
}

Test(dmabuf, its_transfers_of_every_size_use_only_the_device_near_the_gpu)
{
    start(GPU);
    client_attach(host, (struct efalnet_entry){.length = EFALNET_MTU + 8, .flags = ANY_PLACE});
    for (size_t i = 0; i < 4 * ARRAY_LENGTH(lengths); i++)
        move(gpu, host, i % 2, lengths[i / 4]);
    ASSERT_CONTAINS(daemon_log(gpu->daemon), "efa_1 registers a dma-buf");
    cr_assert_eq(occurrences(daemon_log(gpu->daemon), "efa_0 registers"), 0);

    /* Neither the far device nor 0@lo is selected, and the entry does not match there. */
    client_put(gpu, host, (struct efalnet_transfer){.length = 1, .source = gpu->nid});
    EXPECT_EVENT(gpu, SEND, -EOPNOTSUPP);
    struct client self = *gpu;
    MUST(efalnet_nid_parse("0@lo", &self.nid));
    client_put(gpu, &self, (struct efalnet_transfer){.length = 1});
    EXPECT_EVENT(gpu, SEND, -EOPNOTSUPP);
    client_attach(gpu, (struct efalnet_entry){.length = SIZE, .flags = ANY_PLACE});
    client_put(host, gpu, (struct efalnet_transfer){.length = BULK, .flags = EFALNET_EXACT_NID});
    EXPECT_EVENT(host, SEND, -ENODATA);
    efalnet_set_timeout(gpu->net, BRIEF_MS);
    cr_assert_eq(efalnet_put(gpu->net, &self.nid, PORTAL, 0, "x", 1), -ETIMEDOUT);
}

Test(dmabuf, its_entry_serves_peers_at_every_size)
{
    start(NULL);
    efalnet_id id = client_attach(gpu, (struct efalnet_entry){.length = SIZE, .flags = ANY_PLACE});

    for (size_t i = 0; i < 4 * ARRAY_LENGTH(lengths); i++)
        move(host, gpu, i % 2, lengths[i / 4]);
    MUST(efalnet_queue_unlink(gpu->net, id));
    cr_assert_null(EXPECT_EVENT(gpu, UNLINK, 0).data);
    MUST(efalnet_region_destroy(gpu->region));
}

Test(dmabuf, a_put_that_a_lazy_portal_has_stored_reaches_it)
{
    start(NULL);
    MUST(efalnet_set_lazy(gpu->net, PORTAL, 1));
    client_put(host, gpu, (struct efalnet_transfer){.length = 100});
    EXPECT_EVENT(host, SEND, 0);
    client_attach(gpu, (struct efalnet_entry){.length = 60, .flags = ANY_PLACE | EFALNET_TRUNCATE});
    cr_assert_eq(EXPECT_EVENT(gpu, PUT, 0).length, 60);
    cr_assert(memcmp(gpu->source, host->source, 60) == 0 && is_zero(gpu->source + 60, 60));
}

Test(dmabuf, refusals_name_their_cause)
{
    const struct {
        int fd;
        uint32_t flags;
        const char *address;
        size_t size;
        const char *cause;
    } cases[] = {
        {memfd_create("other", 0), BOTH_WAYS, NULL, 1, "not a dma-buf"},
        {make_dmabuf(NULL), BOTH_WAYS, NULL, SIZE + 1, "only 2097152 bytes"},
        {make_dmabuf(NULL), EFALNET_REGION_PRIVATE_SOURCE, NULL, 1, "cannot copy"},
        {make_dmabuf(NULL), BOTH_WAYS, "../../x", 1, "has the form"},
        {make_dmabuf(NULL), BOTH_WAYS, "0000:99:00.0", 1, "no PCI device"},
    };
    struct efalnet *net = daemon_open(start_node(1));
    struct efalnet_region *region;

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        cr_assert_lt(efalnet_region_import_dmabuf(net, cases[i].fd, cases[i].address, cases[i].size,
                                                  cases[i].flags, &region),
                     0);
        ASSERT_CONTAINS(efalnet_error(), cases[i].cause);
    }
    net = daemon_open(daemon_start((struct daemon_options){
        .host = 5, .yaml = daemon_yaml(text_of("soft:%s", loopback_address(5)), 1)}));
    cr_assert_eq(efalnet_region_import_dmabuf(net, make_dmabuf(NULL), NULL, 1, BOTH_WAYS, &region),
                 -EOPNOTSUPP);
}
