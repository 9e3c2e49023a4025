/* The RC model's device, behind the calls of librdmacm and libibverbs. */
#include "rdma/soft/rc/internal.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

bool soft_rc_imitates_siw;

static void init_verbs(struct soft_rc_device *device)
{
    char address[INET_ADDRSTRLEN];

    inet_ntop(AF_INET, &device->host, address, sizeof address);
    snprintf(device->identity.name, sizeof device->identity.name, SOFT_DEVICE_PREFIX "%s%s",
             address, device->is_iwarp ? "/iwarp" : "");
    device->identity.transport_type = device->is_iwarp ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
    device->context.device = &device->identity;
    device->context.async_fd = -1;
    device->context.ops.post_send = soft_rc_post_send;
    device->context.ops.post_recv = soft_rc_post_recv;
    device->context.ops.poll_cq = soft_rc_poll_cq;
    device->context.ops.req_notify_cq = soft_rc_req_notify_cq;
    device->context.ops.alloc_mw = device->is_iwarp ? NULL : soft_rc_alloc_mw;
    device->context.ops.dealloc_mw = soft_rc_dealloc_mw;
    device->pd.context = &device->context;
    device->channel.fd = device->set.epoll_fd;
}

/* Edge-triggered, so that a connection that cannot be accepted yet makes nobody spin. */
static int watch_listener(struct soft_rc_device *device)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLET, .data.ptr = &device->listener_watch};
    int status = soft_rc_set_open(&device->set);

    if (status == 0 && epoll_ctl(device->set.epoll_fd, EPOLL_CTL_ADD, device->listener, &event)) {
        status = -errno;
        soft_rc_set_close(&device->set);
    }
    return status;
}

static int open_event_channel(const struct rc_device_options *options,
                              struct rdma_event_channel **channel, struct error *error)
{
    int listener = soft_listen(options->address, SOFT_RC_PORT, error);

    if (listener < 0)
        return listener;
    struct soft_rc_device *device = calloc(1, sizeof *device);
    int status = -ENOMEM;

    if (device) {
        device->listener = listener;
        status = watch_listener(device);
    }
    if (status < 0) {
        free(device);
        close(listener);
        return FAIL(error, status, "cannot start a software device: %s", strerror(-status));
    }
    device->host = options->address;
    device->is_iwarp = options->kind == RC_SOFT_IWARP;
    device->listener_watch.ready = soft_rc_accept_sockets;
    pthread_mutex_init(&device->lock, NULL);
    CDS_INIT_LIST_HEAD(&device->silent);
    CDS_INIT_LIST_HEAD(&device->events);
    init_verbs(device);
    *channel = &device->channel;
    return 0;
}

static void destroy_event_channel(struct rdma_event_channel *channel)
{
    struct soft_rc_device *device = CONTAINER_OF(channel, struct soft_rc_device, channel);
    struct soft_rc_id *id;
    struct soft_rc_id *next;

    cds_list_for_each_entry_safe(id, next, &device->silent, node)
        soft_rc_id_free(id);
    assert(device->id_count == 0 && device->key_count == 0);
    close(device->listener);
    soft_rc_set_close(&device->set);
    pthread_mutex_destroy(&device->lock);
    free(device->keys);
    free(device);
}

void soft_rc_raise(struct verbs_device *device, enum rdma_cm_event_type type)
{
    struct soft_rc_device *model = soft_rc_device_of(device->context);

    pthread_mutex_lock(&model->lock);
    soft_rc_id_raise(model->listening, type, 0, 0);
    pthread_mutex_unlock(&model->lock);
}

/* An event lies in its ID. */
static int ack_cm_event(struct rdma_cm_event *event)
{
    event->param.conn = (struct rdma_conn_param){0};
    return 0;
}

/* Ports are not exclusive here, and TCP carries no type of service for us. */
static int set_option(struct rdma_cm_id *id, int level, int name, void *value, size_t size)
{
    (void)id, (void)value;
    if (level == RDMA_OPTION_ID && ((name == RDMA_OPTION_ID_TOS && size == sizeof(uint8_t)) ||
                                    (name == RDMA_OPTION_ID_REUSEADDR && size == sizeof(int))))
        return 0;
    errno = EINVAL;
    return -1;
}

static int query_device(struct ibv_context *context, struct ibv_device_attr *attributes)
{
    (void)context;
    *attributes = (struct ibv_device_attr){.vendor_id = soft_rc_imitates_siw ? RC_VENDOR_SIW : 0,
                                           .max_qp_wr = SOFT_RC_DEPTH_MAX,
                                           .max_cqe = SOFT_RC_CQ_SIZE_MAX};
    return 0;
}

/* The device has one PD. */
static struct ibv_pd *alloc_pd(struct ibv_context *context)
{
    return &soft_rc_device_of(context)->pd;
}

static int dealloc_pd(struct ibv_pd *pd)
{
    return soft_rc_device_of(pd->context)->key_count ? EBUSY : 0;
}

static void ack_cq_events(struct ibv_cq *cq, unsigned count)
{
    cq->comp_events_completed += count;
}

const struct rc_provider rc_soft_provider = {
    .verbs = {.reg_mr_iova = soft_rc_reg_mr,
              .dereg_mr = soft_rc_dereg_mr,
              .get_cq_event = soft_rc_get_cq_event,
              .ack_cq_events = ack_cq_events},
    .open_event_channel = open_event_channel,
    .create_comp_channel = soft_rc_create_comp_channel,
    .destroy_event_channel = destroy_event_channel,
    .get_cm_event = soft_rc_get_cm_event,
    .ack_cm_event = ack_cm_event,
    .create_id = soft_rc_create_id,
    .destroy_id = soft_rc_destroy_id,
    .set_option = set_option,
    .bind_addr = soft_rc_bind_addr,
    .listen = soft_rc_listen,
    .resolve_addr = soft_rc_resolve_addr,
    .resolve_route = soft_rc_resolve_route,
    .create_qp = soft_rc_create_qp,
    .destroy_qp = soft_rc_destroy_qp,
    .connect = soft_rc_connect,
    .accept = soft_rc_accept,
    .reject = soft_rc_reject,
    .disconnect = soft_rc_disconnect,
    .query_device = query_device,
    .alloc_pd = alloc_pd,
    .dealloc_pd = dealloc_pd,
    .destroy_comp_channel = soft_rc_destroy_comp_channel,
    .create_cq = soft_rc_create_cq,
    .destroy_cq = soft_rc_destroy_cq,
};
