/* Real EFA devices, through what libibverbs and libefa have had since rdma-core 39. */
#include "rdma/provider.h"

#include <errno.h>
#include <fcntl.h>
#include <infiniband/efadv.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEVICES_MAX 64 /* the largest instance has 32 */

/* Names are udev's to choose, so they tell nothing. */
static bool is_efa(struct ibv_context *context)
{
    struct efadv_device_attr attributes = {0};

    return efadv_query_device(context, &attributes, sizeof attributes) == 0;
}

static int open_any(struct ibv_device *identity, struct ibv_context **context, struct error *error)
{
    const char *name = ibv_get_device_name(identity);
    char node[PATH_MAX];

    /* Refused, libibverbs would wait 5 s for udev to make another node, and may lose the cause. */
    snprintf(node, sizeof node, "/dev/infiniband/%s", identity->dev_name);
    if (access(node, R_OK | W_OK) != 0 && (errno == EACCES || errno == EPERM))
        return FAIL(error, -EACCES, "cannot open %s: %s: %s; let this user read and write it", name,
                    node, strerror(errno));
    *context = ibv_open_device(identity);
    if (!*context)
        return FAIL(error, errno == ENOENT ? -ENODEV : -EIO,
                    "cannot open %s: %s; check dmesg and ibv_devinfo", name, strerror(errno));
    return 0;
}

/* -ENODEV if it is gone, or is other hardware. */
static int open_efa(struct ibv_device *identity, struct ibv_context **context, struct error *error)
{
    int status = open_any(identity, context, error);

    if (status < 0)
        return verbs_pci_number(identity, "vendor") == PCI_VENDOR_AMAZON ? status : -ENODEV;
    if (is_efa(*context))
        return 0;
    ibv_close_device(*context);
    return -ENODEV;
}

static int compare_names(const void *left, const void *right)
{
    return strverscmp(left, right);
}

size_t verbs_device_list(char (*names)[VERBS_NAME_MAX], size_t most)
{
    struct ibv_device **list = ibv_get_device_list(NULL);
    char found[DEVICES_MAX][VERBS_NAME_MAX];
    size_t count = 0;

    if (!list)
        return 0;
    for (struct ibv_device **entry = list; *entry && count < DEVICES_MAX; entry++) {
        struct ibv_context *context;
        struct error error;
        int status = open_efa(*entry, &context, &error);

        if (status == 0)
            ibv_close_device(context);
        if (status != -ENODEV)
            snprintf(found[count++], VERBS_NAME_MAX, "%s", ibv_get_device_name(*entry));
    }
    ibv_free_device_list(list);
    qsort(found, count, sizeof found[0], compare_names);
    count = MIN(count, most);
    for (size_t i = 0; i < count; i++)
        memcpy(names[i], found[i], VERBS_NAME_MAX);
    return count;
}

static int no_such_device(const char *name, struct error *error)
{
    char names[DEVICES_MAX][VERBS_NAME_MAX];
    size_t count = verbs_device_list(names, DEVICES_MAX);
    char present[320] = "none";
    size_t used = 0;

    for (size_t i = 0; i < count && used < sizeof present; i++)
        used += snprintf(present + used, sizeof present - used, "%s%s", i ? ", " : "", names[i]);
    return FAIL(error, -ENODEV,
                "there is no EFA device named %.64s (this host has %s); without EFA, name the "
                "software device, " SOFT_DEVICE_PREFIX "ADDRESS, such as " SOFT_DEVICE_PREFIX
                "127.0.0.2",
                name, present);
}

static int open_context(struct verbs_device *device, const char *name, struct error *error)
{
    struct ibv_device **list = ibv_get_device_list(NULL);
    int status = -ENODEV;

    if (!list)
        return no_such_device(name, error);
    for (struct ibv_device **entry = list; *entry; entry++)
        if (strcmp(ibv_get_device_name(*entry), name) == 0)
            status = open_efa(*entry, &device->context, error);
    ibv_free_device_list(list);
    return status == -ENODEV ? no_such_device(name, error) : status;
}

/* The device's link in sysfs ends in dddd:bb:ss.f. */
static void read_pci_address(const char *folder, struct verbs_device_info *info)
{
    char path[PATH_MAX];
    char target[PATH_MAX];
    char *cursor;
    unsigned long slot;

    snprintf(path, sizeof path, "%s/device", folder);
    if (!realpath(path, target))
        return;
    info->pci_path = pci_path_in(target);
    cursor = strchr(strrchr(target, '/'), ':');
    if (!cursor)
        return;
    info->pci_bus = (uint8_t)strtoul(cursor + 1, &cursor, 16);
    if (*cursor != ':')
        return;
    slot = strtoul(cursor + 1, &cursor, 16);
    if (*cursor == '.')
        info->pci_devfn = (uint8_t)(slot * 8 + strtoul(cursor + 1, NULL, 16));
}

static int query_limits(struct verbs_device *device)
{
    struct efadv_device_attr efa = {0};
    struct ibv_device_attr general;
    struct ibv_port_attr port;
    int cause = efadv_query_device(device->context, &efa, sizeof efa);

    if (!cause)
        cause = ibv_query_device(device->context, &general);
    if (!cause)
        cause = ibv_query_port(device->context, VERBS_PORT, &port);
    if (cause)
        return -cause;
    device->info.can_read = efa.device_caps & EFADV_DEVICE_ATTR_CAPS_RDMA_READ;
    device->can_limit_retries = efa.device_caps & EFADV_DEVICE_ATTR_CAPS_RNR_RETRY;
    device->info.send_size = MIN(port.max_msg_sz, UINT16_MAX); /* libefa before 57 keeps 16 bits */
    /* A CQ that overflows loses completions, so each queue may fill half of the largest. */
    device->limits = (struct verbs_limits){
        .send_depth = MIN(efa.max_sq_wr, (uint32_t)MIN(general.max_qp_wr, general.max_cqe / 2)),
        .receive_depth = MIN(efa.max_rq_wr, (uint32_t)general.max_cqe / 2),
        .queue_pairs = general.max_qp,
        .completion_queues = general.max_cq,
        .ahs = general.max_ah,
    };
    return 0;
}

static int prepare(struct verbs_device *device)
{
    struct ibv_device *identity = device->context->device;
    union ibv_gid gid;
    int status = query_limits(device);

    if (status < 0)
        return status;
    if (ibv_query_gid(device->context, VERBS_PORT, 0, &gid) != 0)
        return -EIO;
    memcpy(device->info.gid, gid.raw, sizeof device->info.gid);
    snprintf(device->info.name, sizeof device->info.name, "%s", ibv_get_device_name(identity));
    device->info.takes_dmabuf = true;
    read_pci_address(identity->ibdev_path, &device->info);
    device->info.numa_node = verbs_pci_number(identity, "numa_node");
    if (device->context->async_fd >= 0 && fcntl(device->context->async_fd, F_SETFL, O_NONBLOCK) < 0)
        return -errno;
    device->pd = ibv_alloc_pd(device->context);
    return device->pd ? 0 : -errno;
}

static int open_device(struct verbs_device *device, const char *name, struct error *error)
{
    int status = open_context(device, name, error);

    if (status < 0)
        return status;
    status = prepare(device);
    if (status == 0)
        return 0;
    ibv_close_device(device->context);
    return FAIL(error, status, "cannot set up %s: %s; check dmesg and ibv_devinfo", name,
                strerror(-status));
}

static void close_device(struct verbs_device *device)
{
    ibv_dealloc_pd(device->pd);
    ibv_close_device(device->context);
}

/*
 * The driver raises no event for a device that has reset or hung. The next admin command fails with
 * ETIME, and all later ones with ENODEV. Queries are served from a cache, so this allocates a PD.
 */
static bool responds(struct verbs_device *device)
{
    struct ibv_pd *pd = ibv_alloc_pd(device->context);

    if (!pd)
        return errno != ETIME && errno != ENODEV && errno != EIO;
    ibv_dealloc_pd(pd);
    return true;
}

static int create_cq(struct ibv_context *context, const struct verbs_qp_options *options,
                     struct verbs_pair *pair)
{
    /* The queues are rounded up, but never hold more than was asked: the caller counts. */
    struct ibv_cq_init_attr_ex attributes = {
        .cqe = options->send_depth + options->receive_depth,
        .comp_vector = options->vector % (uint32_t)MAX(context->num_comp_vectors, 1),
        .wc_flags = IBV_WC_EX_WITH_BYTE_LEN,
    };

    pair->channel = ibv_create_comp_channel(context);
    if (!pair->channel || fcntl(pair->channel->fd, F_SETFL, O_NONBLOCK) < 0)
        return -errno;
    attributes.channel = pair->channel;
    pair->cq = ibv_create_cq_ex(context, &attributes);
    if (!pair->cq && errno == EOPNOTSUPP) {
        /* No capability flag tells of a device without event queues; only this does. */
        ibv_destroy_comp_channel(pair->channel);
        pair->channel = attributes.channel = NULL;
        pair->cq = ibv_create_cq_ex(context, &attributes);
    }
    return pair->cq ? 0 : -errno;
}

static int create_qp(struct verbs_device *device, const struct verbs_qp_options *options,
                     struct verbs_pair *pair)
{
    struct efadv_qp_init_attr efa = {.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD};
    struct ibv_qp_init_attr_ex attributes = {
        .send_cq = ibv_cq_ex_to_cq(pair->cq),
        .recv_cq = ibv_cq_ex_to_cq(pair->cq),
        .cap = {.max_send_wr = options->send_depth,
                .max_recv_wr = options->receive_depth,
                .max_send_sge = 1,
                .max_recv_sge = 1},
        .qp_type = IBV_QPT_DRIVER,
        .sq_sig_all = 1,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = device->pd,
        .send_ops_flags = IBV_QP_EX_WITH_SEND,
    };

    if (device->info.can_read)
        attributes.send_ops_flags |= IBV_QP_EX_WITH_RDMA_READ;
    pair->qp = efadv_create_qp_ex(device->context, &attributes, &efa, sizeof efa);
    return pair->qp ? 0 : -errno;
}

static int start_qp(const struct verbs_device *device, const struct verbs_qp_options *options,
                    struct ibv_qp *qp)
{
    const struct {
        enum ibv_qp_state state;
        int mask;
    } steps[] = {
        {IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY},
        {IBV_QPS_RTR, 0},
        {IBV_QPS_RTS, IBV_QP_SQ_PSN | (device->can_limit_retries ? IBV_QP_RNR_RETRY : 0)},
    };
    struct ibv_qp_attr attributes = {
        .port_num = VERBS_PORT, .qkey = options->qkey, .rnr_retry = options->rnr_retry};
    int cause = 0;

    for (size_t i = 0; i < ARRAY_LENGTH(steps) && !cause; i++) {
        attributes.qp_state = steps[i].state;
        cause = ibv_modify_qp(qp, &attributes, IBV_QP_STATE | steps[i].mask);
    }
    return -cause;
}

static void destroy_pair(struct verbs_pair *pair)
{
    if (pair->qp)
        ibv_destroy_qp(pair->qp);
    if (pair->cq)
        ibv_destroy_cq(ibv_cq_ex_to_cq(pair->cq));
    if (pair->channel)
        ibv_destroy_comp_channel(pair->channel);
}

static int create_pair(struct verbs_device *device, const struct verbs_qp_options *options,
                       struct verbs_pair *pair, struct error *error)
{
    int status = create_cq(device->context, options, pair);
    const char *step = "create a completion queue";
    bool has_cq = status == 0;

    if (has_cq) {
        step = "create a queue pair";
        status = create_qp(device, options, pair);
    }
    if (status == 0) {
        step = "start a queue pair";
        status = start_qp(device, options, pair->qp);
    }
    if (status == 0)
        return 0;
    destroy_pair(pair);
    if (status == -ENOMEM)
        return FAIL(error, status,
                    "cannot %s on %s: all programs share its limit of %" PRIu32 " %s; use fewer "
                    "workers, or see who holds them with `rdma resource`",
                    step, device->info.name,
                    has_cq ? device->limits.queue_pairs : device->limits.completion_queues,
                    has_cq ? "queue pairs" : "completion queues");
    return FAIL(error, status, "cannot %s on %s: %s; check dmesg", step, device->info.name,
                strerror(-status));
}

const struct verbs_provider verbs_hardware_provider = {
    .open = open_device,
    .close = close_device,
    .create_pair = create_pair,
    .destroy_pair = destroy_pair,
    .responds = responds,
    .reg_mr_iova = ibv_reg_mr_iova,
    .reg_dmabuf_mr = ibv_reg_dmabuf_mr,
    .dereg_mr = ibv_dereg_mr,
    .create_ah = ibv_create_ah,
    .destroy_ah = ibv_destroy_ah,
    .qp_to_qp_ex = ibv_qp_to_qp_ex,
    .get_cq_event = ibv_get_cq_event,
    .ack_cq_events = ibv_ack_cq_events,
};
