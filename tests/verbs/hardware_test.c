/*
 * The set-up of real devices, against stand-ins for the calls of libibverbs and libefa. It shows
 * what we ask for and how we take a refusal, and nothing about the libraries or the hardware.
 */
#include "base/rcu.h"
#include "verbs/provider.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/efadv.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#undef ibv_query_port
#undef ibv_reg_mr_iova

static struct ibv_device devices[] = {
    {.name = "rdmap160s0"}, {.name = "efa_0"}, {.name = "rdmap79s0"}};
#define IMPOSTOR (&devices[1]) /* other hardware, whatever its name */

static struct {
    uint32_t capabilities;
    bool lacks_channels;
    int calls_before_failure; /* negative: none fails */
    int live_objects;
    uint32_t cq_entries;
    struct ibv_qp_init_attr_ex qp_attributes;
    struct ibv_qp_attr modified[3];
    int modify_masks[3];
    int modify_count;
    struct ibv_ah_attr ah_attributes;
    bool has_fatal_event;
} fake;

static void *make(size_t size)
{
    if (fake.calls_before_failure-- == 0) {
        errno = ENOMEM;
        return NULL;
    }
    fake.live_objects++;
    return calloc(1, size);
}

static int unmake(void *object)
{
    fake.live_objects--;
    free(object);
    return 0;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): they differ by version */
struct ibv_device **ibv_get_device_list(int *count)
{
    static struct ibv_device *list[] = {&devices[0], &devices[1], &devices[2], NULL};

    if (count)
        *count = ARRAY_LENGTH(devices);
    return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
    (void)list;
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context,
                                      struct ibv_cq_init_attr_ex *attributes)
{
    (void)context;
    if (attributes->channel && fake.lacks_channels) {
        errno = EOPNOTSUPP;
        return NULL;
    }
    fake.cq_entries = attributes->cqe;
    return make(sizeof(struct ibv_cq_ex));
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **refused)
{
    (void)qp, (void)request, (void)refused;
    return 0;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    struct verbs_context *whole = make(sizeof *whole);

    if (!whole)
        return NULL;
    whole->sz = sizeof *whole;
    whole->create_cq_ex = create_cq_ex;
    whole->context.abi_compat = __VERBS_ABI_IS_EXTENDED; /* NOLINT(performance-no-int-to-ptr) */
    whole->context.device = device;
    whole->context.async_fd = eventfd(0, 0);
    whole->context.ops.post_recv = post_recv;
    return &whole->context;
}

int ibv_close_device(struct ibv_context *context)
{
    close(context->async_fd);
    return unmake(CONTAINER_OF(context, struct verbs_context, context));
}

int efadv_query_device(struct ibv_context *context, struct efadv_device_attr *attributes,
                       uint32_t size)
{
    (void)size;
    *attributes = (struct efadv_device_attr){
        .max_sq_wr = 512, .max_rq_wr = 32768, .device_caps = fake.capabilities};
    return context->device == IMPOSTOR ? EOPNOTSUPP : 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attributes)
{
    (void)context;
    *attributes =
        (struct ibv_device_attr){.max_qp = 250, .max_qp_wr = 512, .max_cqe = 2048, .max_ah = 1000};
    return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port,
                   struct _compat_ibv_port_attr *attributes)
{
    (void)context;
    ((struct ibv_port_attr *)attributes)->max_msg_sz = 8928;
    return port == 1 ? 0 : EINVAL;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
    (void)context;
    *gid = (union ibv_gid){.raw = {0xfe, 0x80, [15] = 42}};
    return port == 1 && index == 0 ? 0 : -1;
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    bool had_event = fake.has_fatal_event;

    cr_assert(fcntl(context->async_fd, F_GETFL) & O_NONBLOCK);
    fake.has_fatal_event = false;
    event->event_type = IBV_EVENT_DEVICE_FATAL;
    errno = EAGAIN;
    return had_event ? 0 : -1;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    (void)context;
    return make(sizeof(struct ibv_pd));
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    return unmake(pd);
}

struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *memory, size_t length, uint64_t iova,
                               int access)
{
    (void)pd, (void)memory, (void)length, (void)iova, (void)access;
    return make(sizeof(struct ibv_mr));
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    return unmake(mr);
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attributes)
{
    (void)pd;
    fake.ah_attributes = *attributes;
    return make(sizeof(struct ibv_ah));
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
    return unmake(ah);
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    struct ibv_comp_channel *channel = make(sizeof *channel);

    (void)context;
    if (channel)
        channel->fd = eventfd(0, 0);
    return channel;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    close(channel->fd);
    return unmake(channel);
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
    return unmake(cq);
}

struct ibv_qp *efadv_create_qp_ex(struct ibv_context *context,
                                  struct ibv_qp_init_attr_ex *attributes,
                                  struct efadv_qp_init_attr *efa, uint32_t size)
{
    struct ibv_qp *qp = make(sizeof(struct ibv_qp_ex));

    cr_assert(efa->driver_qp_type == EFADV_QP_DRIVER_TYPE_SRD && size == sizeof *efa);
    fake.qp_attributes = *attributes;
    fake.modify_count = 0;
    if (qp)
        qp->context = context;
    return qp;
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
    return (struct ibv_qp_ex *)qp;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask)
{
    (void)qp;
    fake.modified[fake.modify_count] = *attributes;
    fake.modify_masks[fake.modify_count++] = mask;
    return fake.calls_before_failure-- == 0 ? EIO : 0;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    return unmake(qp);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static const struct verbs_queue_options options = {4096, 4096, 8900, 0x1111, 3};
static struct verbs_device *device;
static struct verbs_queue *queue;
static struct error error;

static void begin(void)
{
    rcu_thread_begin();
    fake.capabilities = EFADV_DEVICE_ATTR_CAPS_RDMA_READ | EFADV_DEVICE_ATTR_CAPS_RNR_RETRY;
    fake.calls_before_failure = -1;
}

static void close_all(void)
{
    if (queue)
        verbs_queue_destroy(queue);
    if (device)
        verbs_device_close(device);
    queue = NULL;
    device = NULL;
}

static void end(void)
{
    close_all();
    rcu_thread_end();
}

TestSuite(hardware, .init = begin, .fini = end, .timeout = 60);

static int open_all(void)
{
    int status = verbs_device_open("rdmap79s0", &device, &error);

    return status < 0 ? status : verbs_queue_create(device, &options, &queue, &error);
}

static void assert_says(const char *words)
{
    cr_assert(strstr(error.text, words), "%s", error.text);
}

Test(hardware, devices_are_told_by_libefa_and_listed_in_order)
{
    char names[4][VERBS_NAME_MAX];

    cr_assert_eq(verbs_device_list(names, 4), 2);
    cr_assert_str_eq(names[1], "rdmap160s0");
    cr_assert_eq(verbs_device_list(names, 1), 1);
    cr_assert_str_eq(names[0], "rdmap79s0");
    cr_assert_eq(verbs_device_open("efa_0", &device, &error), -ENODEV);
    assert_says("has rdmap79s0, rdmap160s0");
    assert_says("soft:ADDRESS");
    cr_assert_eq(fake.live_objects, 0);
}

Test(hardware, the_pci_address_and_numa_node_come_from_sysfs)
{
    char folder[] = "/tmp/efalnet-sysfs-XXXXXX";
    const struct verbs_device_info *info;
    FILE *file;

    cr_assert(mkdtemp(folder) && chdir(folder) == 0 && mkdir("0000:4f:1b.5", 0700) == 0 &&
              symlink("0000:4f:1b.5", "device") == 0);
    file = fopen("device/numa_node", "w");
    fputs("1\n", file);
    fclose(file);
    memcpy(devices[2].ibdev_path, folder, sizeof folder);
    cr_expect_eq(open_all(), 0);
    cr_assert(unlink("device/numa_node") == 0 && unlink("device") == 0 &&
              rmdir("0000:4f:1b.5") == 0 && rmdir(folder) == 0);
    info = verbs_device_info(device);
    cr_assert(info->pci_bus == 0x4f && info->pci_devfn == 0x1b * 8 + 5 && info->numa_node == 1);
    cr_assert(info->gid[15] == 42 && info->can_read && !info->software);
}

Test(hardware, a_queue_is_an_srd_qp_within_the_limits_of_the_device)
{
    cr_assert_eq(open_all(), 0);
    cr_assert(verbs_queue_room(queue) == 512 && fake.qp_attributes.cap.max_recv_wr == 1024);
    cr_assert_geq(fake.cq_entries, 512 + 1024);
    cr_assert(fake.qp_attributes.qp_type == IBV_QPT_DRIVER && fake.qp_attributes.cap.max_recv_sge);
    cr_assert_eq(fake.qp_attributes.send_ops_flags, IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ);
    cr_assert_eq(fake.modify_masks[0],
                 IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    cr_assert_eq(fake.modify_masks[1], IBV_QP_STATE);
    cr_assert_eq(fake.modify_masks[2], IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_RNR_RETRY);
    cr_assert(fake.modified[0].qkey == 0x1111 && fake.modified[0].port_num == 1);
    cr_assert(fake.modified[2].qp_state == IBV_QPS_RTS && fake.modified[2].rnr_retry == 3);
    cr_assert(fcntl(verbs_queue_fd(queue), F_GETFL) & O_NONBLOCK);
}

Test(hardware, a_plain_device_is_asked_for_no_read_no_retry_limit_and_no_channel)
{
    struct verbs_completion completion;
    struct verbs_key key;

    fake.capabilities = 0;
    fake.lacks_channels = true;
    cr_assert_eq(open_all(), 0);
    cr_assert_eq(fake.qp_attributes.send_ops_flags, IBV_QP_EX_WITH_SEND);
    cr_assert_eq(fake.modify_masks[2], IBV_QP_STATE | IBV_QP_SQ_PSN);
    cr_assert_eq(verbs_queue_fd(queue), -1);
    verbs_queue_arm(queue);
    verbs_queue_acknowledge(queue);
    cr_assert_eq(verbs_key_register(device, &key, 1, VERBS_REMOTE_READ, &key, &error), -EOPNOTSUPP);
    verbs_queue_read(queue, NULL, &(struct verbs_read){.length = 1}, (struct verbs_note){0});
    cr_assert(verbs_queue_poll(queue, &completion, 1) == 1 && completion.vendor_error == 3);
    close_all();
    cr_assert_eq(fake.live_objects, 0);
}

Test(hardware, nothing_is_left_whichever_step_fails)
{
    int steps = 0;

    for (int status = -1; status < 0; steps++) {
        fake.calls_before_failure = steps;
        status = open_all();
        close_all();
        cr_assert_eq(fake.live_objects, 0, "step %d", steps);
    }
    cr_assert_eq(steps, 10);
}

Test(hardware, errors_name_the_limit_that_was_reached)
{
    const uint8_t gid[16] = {0xfe, 0x80, [15] = 7};
    struct verbs_address *address;
    struct verbs_queue *second;

    cr_assert_eq(open_all(), 0);
    cr_assert_eq(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){65536, 65536}), 0);
    fake.calls_before_failure = 0;
    cr_assert_eq(verbs_queue_create(device, &options, &second, &error), -ENOMEM);
    assert_says("memlock limit is 64 KiB");
    fake.calls_before_failure = 3;
    cr_assert_eq(verbs_queue_create(device, &options, &second, &error), -ENOMEM);
    assert_says("250 queue pairs");
    fake.calls_before_failure = 0;
    cr_assert_eq(verbs_address_acquire(device, gid, &address, &error), -ENOMEM);
    assert_says("1000 address handles");
    cr_assert(fake.ah_attributes.is_global && fake.ah_attributes.port_num == 1);
    cr_assert_arr_eq(fake.ah_attributes.grh.dgid.raw, gid, sizeof gid);
}

Test(hardware, a_fatal_event_marks_the_device_lost)
{
    cr_assert_eq(open_all(), 0);
    cr_assert_not(verbs_device_is_lost(device));
    fake.has_fatal_event = true;
    cr_assert(verbs_device_is_lost(device));
    cr_assert(verbs_device_is_lost(device));
}
