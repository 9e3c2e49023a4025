/* The RC model's rdma_cm: its IDs, their handshake and their events. */
#include "rdma/soft/rc/internal.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define EPHEMERAL_PORT 49152

static struct soft_rc_id *lock_id(struct rdma_cm_id *id)
{
    struct soft_rc_id *model = CONTAINER_OF(id, struct soft_rc_id, id);

    pthread_mutex_lock(&model->device->lock);
    return model;
}

/* Returns as librdmacm does. */
static int unlock(struct soft_rc_device *device, int cause)
{
    pthread_mutex_unlock(&device->lock);
    if (cause)
        errno = cause;
    return cause ? -1 : 0;
}

static struct soft_rc_id *create_id(struct soft_rc_device *device)
{
    struct soft_rc_id *id = device->id_count < SOFT_RC_IDS_MAX ? calloc(1, sizeof *id) : NULL;

    if (!id)
        return NULL;
    id->device = device;
    id->id.channel = &device->channel;
    device->id_count++;
    return id;
}

static void end_silence(struct soft_rc_id *id)
{
    id->device->silent_count -= list_is_member(&id->node);
    list_leave(&id->node);
}

void soft_rc_id_free(struct soft_rc_id *id)
{
    assert(!id->qp);
    soft_rc_socket_close(id);
    end_silence(id);
    for (unsigned i = 0; i < id->event_count; i++)
        list_leave(&id->events[i].node);
    id->device->id_count--;
    free(id);
}

void soft_rc_id_raise(struct soft_rc_id *id, enum rdma_cm_event_type type, int status,
                      size_t data_length)
{
    assert(id->event_count < SOFT_RC_EVENTS_PER_ID);
    struct soft_rc_event *event = &id->events[id->event_count++];

    event->event = (struct rdma_cm_event){.id = &id->id, .event = type, .status = status};
    event->event.param.conn.private_data = data_length ? id->private_data : NULL;
    event->event.param.conn.private_data_len = (uint8_t)data_length;
    list_join(&event->node, &id->device->events);
    soft_rc_set_signal(&id->device->set, true);
}

/* Keeps the peer's private data, and returns its length. InfiniBand pads it to `most`. */
static size_t keep_data(struct soft_rc_id *id, const uint8_t *data, size_t length, size_t most)
{
    if (length)
        memcpy(id->private_data, data, length);
    return id->device->is_iwarp ? length : most;
}

static void end_rejected(struct soft_rc_id *id, int reason, const uint8_t *data, size_t length)
{
    id->state = SOFT_RC_ENDED;
    soft_rc_qp_flush(id->qp);
    soft_rc_id_raise(id, RDMA_CM_EVENT_REJECTED, id->device->is_iwarp ? -ECONNREFUSED : reason,
                     keep_data(id, data, length, RC_REJECT_DATA_MAX));
}

static void break_off(struct soft_rc_id *id, int cause)
{
    enum soft_rc_state state = id->state;

    soft_rc_socket_close(id);
    id->state = SOFT_RC_ENDED;
    /* On InfiniBand the QP stays as it is until its user disconnects too. */
    if (id->qp && id->device->is_iwarp)
        soft_rc_qp_flush(id->qp);
    if (state == SOFT_RC_CONNECTING && cause == ECONNREFUSED)
        end_rejected(id, RC_REJECT_INVALID_SERVICE_ID, NULL, 0);
    else if (state == SOFT_RC_CONNECTING || state == SOFT_RC_ACCEPTED)
        soft_rc_id_raise(id, RDMA_CM_EVENT_UNREACHABLE, -cause, 0);
    else if (state == SOFT_RC_CONNECTED)
        soft_rc_id_raise(id, RDMA_CM_EVENT_DISCONNECTED, 0, 0);
}

void soft_rc_id_break(struct soft_rc_id *id, int cause)
{
    if (id->state == SOFT_RC_SILENT)
        soft_rc_id_free(id);
    else
        break_off(id, cause);
}

/* The peer's frames */

static void put_rejection(struct soft_rc_id *id, uint8_t reason, const void *data, uint8_t length)
{
    soft_rc_socket_put(
        id, &(struct soft_header){.kind = SOFT_REJECT, .status = reason, .length = length}, data);
}

static bool take_request(struct soft_rc_id *id, const struct soft_header *header,
                         const uint8_t *data)
{
    struct soft_rc_device *device = id->device;
    const struct soft_rc_id *listening = device->listening;

    if (header->status != (device->is_iwarp ? SOFT_RC_IWARP : SOFT_RC_ROCE) ||
        header->length > RC_REQUEST_DATA_MAX)
        return false;
    if (!listening || listening->id.route.addr.src_sin.sin_port != htons(header->responder_qp)) {
        put_rejection(id, RC_REJECT_INVALID_SERVICE_ID, NULL, 0);
        return false;
    }
    end_silence(id);
    id->state = SOFT_RC_REQUESTED;
    id->id.verbs = &device->context;
    id->id.context = listening->id.context;
    id->id.route.addr.src_sin = listening->id.route.addr.src_sin;
    id->id.route.addr.dst_sin.sin_port = htons(header->requester_qp);
    soft_rc_id_raise(id, RDMA_CM_EVENT_CONNECT_REQUEST, 0,
                     keep_data(id, data, header->length, RC_REQUEST_DATA_MAX));
    return true;
}

static void establish(struct soft_rc_id *id, size_t data_length)
{
    id->state = SOFT_RC_CONNECTED;
    id->qp->qp.state = IBV_QPS_RTS;
    soft_rc_id_raise(id, RDMA_CM_EVENT_ESTABLISHED, 0, data_length);
}

bool soft_rc_id_take_frame(struct soft_rc_id *id, const struct soft_header *header,
                           const uint8_t *data)
{
    if (id->state == SOFT_RC_SILENT && header->kind == SOFT_CONNECT)
        return take_request(id, header, data);
    if (id->state == SOFT_RC_ACCEPTED && header->kind == SOFT_READY) {
        establish(id, 0);
        return true;
    }
    if (id->state == SOFT_RC_CONNECTING && header->kind == SOFT_ACCEPT) {
        if (!id->device->is_iwarp)
            soft_rc_socket_put(id, &(struct soft_header){.kind = SOFT_READY}, NULL);
        establish(id, keep_data(id, data, header->length, RC_ACCEPT_DATA_MAX));
        return true;
    }
    if (id->state == SOFT_RC_CONNECTING && header->kind == SOFT_REJECT &&
        header->length <= RC_REJECT_DATA_MAX)
        end_rejected(id, header->status, data, header->length);
    return false;
}

static void add_silent(struct soft_rc_device *device, int fd, const struct sockaddr_in *peer)
{
    if (device->silent_count == SOFT_RC_SILENT_MAX)
        soft_rc_id_free(cds_list_first_entry(&device->silent, struct soft_rc_id, node));
    struct soft_rc_id *id = create_id(device);

    if (!id) {
        close(fd);
        return;
    }
    id->state = SOFT_RC_SILENT;
    id->is_passive = true;
    id->id.route.addr.dst_sin = *peer;
    list_join(&id->node, &device->silent);
    device->silent_count++;
    /* Its request has usually come already, and must not be lost to a burst of others. */
    if (soft_rc_socket_open(id, fd))
        id->socket->stream.watch.ready(&id->socket->stream.watch, EPOLLIN);
    else
        soft_rc_id_free(id);
}

void soft_rc_accept_sockets(struct soft_watch *watch, uint32_t events)
{
    struct soft_rc_device *device = CONTAINER_OF(watch, struct soft_rc_device, listener_watch);

    (void)events;
    for (;;) {
        struct sockaddr_in peer = {0};
        socklen_t size = sizeof peer;
        int fd = accept4(device->listener, (struct sockaddr *)&peer, &size,
                         SOCK_NONBLOCK | SOCK_CLOEXEC);

        if (fd >= 0)
            add_silent(device, fd, &peer);
        else if (errno != ECONNABORTED)
            return;
    }
}

/* The user's calls */

int soft_rc_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
    struct soft_rc_device *device = CONTAINER_OF(channel, struct soft_rc_device, channel);

    pthread_mutex_lock(&device->lock);
    if (cds_list_empty(&device->events))
        soft_rc_set_drive(&device->set);
    struct cds_list_head *node = list_pop(&device->events);

    soft_rc_set_signal(&device->set, !cds_list_empty(&device->events));
    if (node)
        *event = &CONTAINER_OF(node, struct soft_rc_event, node)->event;
    return unlock(device, node ? 0 : EAGAIN);
}

int soft_rc_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
                      enum rdma_port_space space)
{
    struct soft_rc_device *device = CONTAINER_OF(channel, struct soft_rc_device, channel);

    pthread_mutex_lock(&device->lock);
    struct soft_rc_id *model = create_id(device);

    if (!model)
        return unlock(device, ENOMEM);
    model->id.context = context;
    model->id.ps = space;
    *id = &model->id;
    return unlock(device, 0);
}

/* The requests that the user has not been told of go with their listener. */
static void stop_listening(struct soft_rc_device *device)
{
    struct cds_list_head *node = device->events.next;

    device->listening = NULL;
    while (node != &device->events) {
        const struct rdma_cm_event *event = &CONTAINER_OF(node, struct soft_rc_event, node)->event;

        node = node->next;
        if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
            soft_rc_id_free(CONTAINER_OF(event->id, struct soft_rc_id, id));
    }
}

int soft_rc_destroy_id(struct rdma_cm_id *id)
{
    struct soft_rc_id *model = lock_id(id);
    struct soft_rc_device *device = model->device;

    if (model == device->listening)
        stop_listening(device);
    soft_rc_id_free(model);
    return unlock(device, 0);
}

int soft_rc_bind_addr(struct rdma_cm_id *id, struct sockaddr *address)
{
    struct soft_rc_id *model = lock_id(id);
    struct sockaddr_in local = *(const struct sockaddr_in *)(void *)address;

    if (model->state != SOFT_RC_IDLE)
        return unlock(model->device, EINVAL);
    if (local.sin_addr.s_addr != model->device->host.s_addr)
        return unlock(model->device, ENODEV);
    if (local.sin_port == 0)
        local.sin_port = htons(EPHEMERAL_PORT);
    model->state = SOFT_RC_BOUND;
    id->route.addr.src_sin = local;
    id->verbs = &model->device->context;
    return unlock(model->device, 0);
}

int soft_rc_listen(struct rdma_cm_id *id, int backlog)
{
    struct soft_rc_id *model = lock_id(id);

    (void)backlog;
    if (model->state != SOFT_RC_BOUND || model->device->listening)
        return unlock(model->device, EINVAL);
    model->state = SOFT_RC_LISTENING;
    model->device->listening = model;
    return unlock(model->device, 0);
}

int soft_rc_resolve_addr(struct rdma_cm_id *id, struct sockaddr *source,
                         struct sockaddr *destination, int milliseconds)
{
    struct soft_rc_id *model = lock_id(id);

    (void)source, (void)milliseconds;
    if (model->state != SOFT_RC_BOUND)
        return unlock(model->device, EINVAL);
    id->route.addr.dst_sin = *(const struct sockaddr_in *)(void *)destination;
    if (soft_is_unicast(id->route.addr.dst_sin.sin_addr)) {
        model->state = SOFT_RC_ADDRESS_RESOLVED;
        soft_rc_id_raise(model, RDMA_CM_EVENT_ADDR_RESOLVED, 0, 0);
    } else {
        model->state = SOFT_RC_ENDED;
        soft_rc_id_raise(model, RDMA_CM_EVENT_ADDR_ERROR, -EHOSTUNREACH, 0);
    }
    return unlock(model->device, 0);
}

int soft_rc_resolve_route(struct rdma_cm_id *id, int milliseconds)
{
    struct soft_rc_id *model = lock_id(id);

    (void)milliseconds;
    if (model->state != SOFT_RC_ADDRESS_RESOLVED)
        return unlock(model->device, EINVAL);
    model->state = SOFT_RC_ROUTE_RESOLVED;
    soft_rc_id_raise(model, RDMA_CM_EVENT_ROUTE_RESOLVED, 0, 0);
    return unlock(model->device, 0);
}

int soft_rc_connect(struct rdma_cm_id *id, struct rdma_conn_param *parameters)
{
    struct soft_rc_id *model = lock_id(id);
    struct soft_rc_device *device = model->device;
    const struct rdma_addr *addresses = &id->route.addr;
    const struct soft_header request = {
        .kind = SOFT_CONNECT,
        .status = device->is_iwarp ? SOFT_RC_IWARP : SOFT_RC_ROCE,
        .requester_qp = ntohs(addresses->src_sin.sin_port),
        .responder_qp = ntohs(addresses->dst_sin.sin_port),
        .length = parameters->private_data_len,
    };

    if (model->state != SOFT_RC_ROUTE_RESOLVED || !id->qp || request.length > RC_REQUEST_DATA_MAX)
        return unlock(device, EINVAL);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    model->state = SOFT_RC_CONNECTING;
    if (fd < 0 || !soft_rc_socket_open(model, fd) ||
        !soft_stream_connect(&model->socket->stream, device->host, addresses->dst_sin.sin_addr,
                             SOFT_RC_PORT)) {
        break_off(model, errno);
    } else {
        soft_rc_socket_put(model, &request, parameters->private_data);
        soft_rc_socket_send(model);
    }
    return unlock(device, 0);
}

int soft_rc_accept(struct rdma_cm_id *id, struct rdma_conn_param *parameters)
{
    struct soft_rc_id *model = lock_id(id);
    const struct soft_header answer = {.kind = SOFT_ACCEPT, .length = parameters->private_data_len};

    if (model->state != SOFT_RC_REQUESTED || !id->qp || answer.length > RC_ACCEPT_DATA_MAX)
        return unlock(model->device, EINVAL);
    model->state = SOFT_RC_ACCEPTED;
    model->misses_input = soft_rc_imitates_siw;
    id->qp->state = IBV_QPS_RTS;
    soft_rc_socket_put(model, &answer, parameters->private_data);
    if (model->device->is_iwarp)
        establish(model, 0);
    soft_rc_socket_send(model);
    return unlock(model->device, 0);
}

int soft_rc_reject(struct rdma_cm_id *id, const void *data, uint8_t length)
{
    struct soft_rc_id *model = lock_id(id);

    if (model->state != SOFT_RC_REQUESTED || length > RC_REJECT_DATA_MAX)
        return unlock(model->device, EINVAL);
    put_rejection(model, RC_REJECT_CONSUMER_DEFINED, data, length);
    break_off(model, ECONNABORTED);
    return unlock(model->device, 0);
}

int soft_rc_disconnect(struct rdma_cm_id *id)
{
    struct soft_rc_id *model = lock_id(id);

    if (model->qp)
        soft_rc_qp_flush(model->qp);
    if (model->socket)
        break_off(model, ECONNABORTED);
    return unlock(model->device, 0);
}
