/* Real InfiniBand, RoCE and iWARP devices, through librdmacm and libibverbs. */
#include "base/interruption.h"
#include "rdma/rc/provider.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#define CONNECT_CALL_TIME (1500 * MILLISECOND) /* enough for TCP to repeat its SYN once */

static int open_event_channel(const struct rc_device_options *options,
                              struct rdma_event_channel **channel, struct error *error)
{
    (void)options;
    *channel = rdma_create_event_channel();
    if (*channel) {
        fcntl((*channel)->fd, F_SETFL, O_NONBLOCK);
        return 0;
    }
    if (errno == ENODEV || errno == ENOENT || errno == ENOSYS)
        return FAIL(error, -ENODEV,
                    "this host has no RDMA device, or the module rdma_ucm is not loaded; without "
                    "one, name the software device, such as " SOFT_DEVICE_PREFIX "127.0.0.2");
    return FAIL(error, -EIO, "cannot open /dev/infiniband/rdma_cm: %s", strerror(errno));
}

static struct ibv_comp_channel *create_comp_channel(struct ibv_context *context)
{
    struct ibv_comp_channel *channel = ibv_create_comp_channel(context);

    if (channel)
        fcntl(channel->fd, F_SETFL, O_NONBLOCK);
    return channel;
}

/* siw waits within the call for its TCP connection, and a silent host would take two minutes. */
static int connect_briefly(struct rdma_cm_id *id, struct rdma_conn_param *parameters)
{
    struct interruption interruption;

    if (id->verbs->device->transport_type != IBV_TRANSPORT_IWARP)
        return rdma_connect(id, parameters);
    interruption_start(&interruption, CONNECT_CALL_TIME);
    int status = rdma_connect(id, parameters);

    interruption_stop(&interruption);
    if (status != 0 && errno == EINTR)
        errno = ETIMEDOUT;
    return status;
}

const struct rc_provider rc_hardware_provider = {
    .verbs = {.reg_mr_iova = ibv_reg_mr_iova,
              .dereg_mr = ibv_dereg_mr,
              .get_cq_event = ibv_get_cq_event,
              .ack_cq_events = ibv_ack_cq_events},
    .open_event_channel = open_event_channel,
    .create_comp_channel = create_comp_channel,
    .destroy_event_channel = rdma_destroy_event_channel,
    .get_cm_event = rdma_get_cm_event,
    .ack_cm_event = rdma_ack_cm_event,
    .create_id = rdma_create_id,
    .destroy_id = rdma_destroy_id,
    .set_option = rdma_set_option,
    .bind_addr = rdma_bind_addr,
    .listen = rdma_listen,
    .resolve_addr = rdma_resolve_addr,
    .resolve_route = rdma_resolve_route,
    .create_qp = rdma_create_qp,
    .destroy_qp = rdma_destroy_qp,
    .connect = connect_briefly,
    .accept = rdma_accept,
    .reject = rdma_reject,
    .disconnect = rdma_disconnect,
    .query_device = ibv_query_device,
    .alloc_pd = ibv_alloc_pd,
    .dealloc_pd = ibv_dealloc_pd,
    .destroy_comp_channel = ibv_destroy_comp_channel,
    .create_cq = ibv_create_cq,
    .destroy_cq = ibv_destroy_cq,
};
