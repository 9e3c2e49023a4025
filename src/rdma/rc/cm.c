/* The registrar's side of a connection: its rdma_cm calls and events. */
#include "rdma/rc/internal.h"

#include <errno.h>
#include <stdlib.h>

#define RESOLVE_MILLISECONDS 5000
#define PRIVILEGED_PORTS 512U /* the upper half, as for rresvport() */

/* Reports `failure`, whose cause has been written, as soon as the connection has a worker. */
static void end(struct rc_connection *connection, enum rc_failure_kind kind)
{
    assert(!connection->has_ended);
    connection->has_ended = true;
    connection->failure.kind = kind;
    if (connection->has_started)
        worker_post(connection->cq->worker, &connection->ended, rc_connection_ended);
}

#define END(connection, kind, ...) \
    (error_format(&(connection)->failure.cause, __VA_ARGS__), end(connection, kind))

void rc_cm_abort(struct rc_connection *connection, const char *cause)
{
    if (connection->qp)
        connection->device->provider->disconnect(connection->id);
    if (!connection->has_ended)
        END(connection, RC_LOCAL_ERROR, "%s", cause);
}

/* Nobody READs, so there are no responder resources and no initiator depth. */
static struct rdma_conn_param parameters_of(const struct rc_options *options)
{
    return (struct rdma_conn_param){
        .private_data = options->data.bytes,
        .private_data_len = options->data.length,
        .flow_control = 1,
        .retry_count = options->retry_count,
        .rnr_retry_count = options->rnr_retry_count,
    };
}

/*
 * A kernel peer may require a privileged port. InfiniBand lets connections share one, but iWARP's
 * TCP does not, so they are taken in rotation.
 */
static int bind_source(struct rc_connection *connection)
{
    struct rc_device *device = connection->device;
    struct sockaddr_in local = {.sin_family = AF_INET, .sin_addr = device->options.address};
    int on = 1;

    device->provider->set_option(connection->id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &on,
                                 sizeof on);
    for (unsigned tries = 0; tries < PRIVILEGED_PORTS; tries++) {
        local.sin_port = htons(IPPORT_RESERVED - 1 - device->source_port++ % PRIVILEGED_PORTS);
        if (device->provider->bind_addr(connection->id, (struct sockaddr *)&local) == 0)
            return 0;
        if (errno != EADDRINUSE && errno != EADDRNOTAVAIL)
            break;
    }
    local.sin_port = 0;
    return device->provider->bind_addr(connection->id, (struct sockaddr *)&local);
}

static void resolve_address(struct rc_connection *connection)
{
    struct rc_device *device = connection->device;
    const struct rc_provider *provider = device->provider;
    uint8_t tos = connection->options.tos;

    if (provider->create_id(device->channel, &connection->id, connection, RDMA_PS_TCP) != 0 ||
        bind_source(connection) != 0 ||
        (connection->options.has_tos &&
         provider->set_option(connection->id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, 1) != 0))
        END(connection, RC_LOCAL_ERROR, "cannot bind an rdma_cm ID: %s", strerror(errno));
    else if (provider->resolve_addr(connection->id, &connection->id->route.addr.src_addr,
                                    (struct sockaddr *)&connection->request.peer,
                                    RESOLVE_MILLISECONDS) != 0)
        END(connection, RC_UNREACHABLE, "cannot resolve the peer's address: %s", strerror(errno));
}

static void resolve_route(struct rc_connection *connection)
{
    if (connection->device->provider->resolve_route(connection->id, RESOLVE_MILLISECONDS) != 0)
        END(connection, RC_UNREACHABLE, "cannot resolve a route to the peer: %s", strerror(errno));
}

static void send_request(struct rc_connection *connection)
{
    struct rdma_conn_param parameters = parameters_of(&connection->options);

    if (rc_qp_create(connection, &connection->failure.cause) < 0)
        end(connection, RC_LOCAL_ERROR);
    else if (connection->device->provider->connect(connection->id, &parameters) == 0)
        return;
    else if (errno == ECONNREFUSED) /* siw opens its TCP connection within the call */
        END(connection, RC_REJECTED, "the peer refused the connection");
    else
        END(connection, RC_UNREACHABLE, "cannot send a connection request: %s", strerror(errno));
}

static void send_refusal(struct rc_connection *connection)
{
    connection->device->provider->reject(connection->id, connection->refusal.bytes,
                                         connection->refusal.length);
}

static void accept_request(struct rc_connection *connection)
{
    struct rdma_conn_param parameters = parameters_of(&connection->options);

    if (rc_qp_create(connection, &connection->failure.cause) < 0) {
        send_refusal(connection);
        end(connection, RC_LOCAL_ERROR);
    } else if (connection->device->provider->accept(connection->id, &parameters) != 0) {
        END(connection, RC_DISCONNECTED, "cannot accept, perhaps since the peer gave up: %s",
            strerror(errno));
    }
}

void rc_cm_start(struct task *start)
{
    struct rc_connection *connection = CONTAINER_OF(start, struct rc_connection, start);
    struct rc_device *device = connection->device;

    connection->has_started = true;
    list_join(&connection->device_node, &device->connections);
    rcu_sleep_begin();
    if (connection->has_ended)
        worker_post(connection->cq->worker, &connection->ended, rc_connection_ended);
    else if (device->lost_cause)
        rc_cm_abort(connection, device->lost_cause);
    else if (connection->is_active)
        resolve_address(connection);
    else
        accept_request(connection);
    rcu_sleep_end();
}

static void take_established(struct rc_connection *connection, const struct rc_private_data *data)
{
    const struct rdma_addr *addresses = &connection->id->route.addr;

    if (connection->has_established || !connection->qp)
        return;
    connection->has_established = true;
    connection->request.data = connection->is_active ? *data : (struct rc_private_data){0};
    connection->endpoints =
        (struct rc_endpoints){connection->qp->qp_num, addresses->src_sin, addresses->dst_sin};
    worker_post(connection->cq->worker, &connection->established, rc_connection_established);
}

static void take_rejection(struct rc_connection *connection, int status,
                           const struct rc_private_data *data)
{
    if (!connection->is_active) {
        END(connection, RC_DISCONNECTED, "the peer gave up connecting");
    } else if (connection->device->info.is_iwarp || status == RC_REJECT_CONSUMER_DEFINED) {
        connection->failure.data = *data;
        END(connection, RC_REJECTED, "the peer refused the connection");
    } else if (status == RC_REJECT_INVALID_SERVICE_ID) {
        END(connection, RC_NO_LISTENER, "nothing listens on the peer's rdma_cm port %u",
            connection->device->options.port);
    } else {
        END(connection, RC_UNREACHABLE, "the peer's connection manager rejected with reason %d",
            status);
    }
}

void rc_cm_take_event(struct rc_connection *connection, enum rdma_cm_event_type type, int status,
                      const struct rc_private_data *data)
{
    if (connection->has_ended)
        return;
    switch (type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        resolve_route(connection);
        break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        send_request(connection);
        break;
    case RDMA_CM_EVENT_ESTABLISHED:
        take_established(connection, data);
        break;
    case RDMA_CM_EVENT_REJECTED:
        take_rejection(connection, status, data);
        break;
    case RDMA_CM_EVENT_DISCONNECTED:
        END(connection, RC_DISCONNECTED, "the peer disconnected");
        break;
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
        END(connection, RC_UNREACHABLE, "cannot resolve the peer's %s: %s",
            type == RDMA_CM_EVENT_ADDR_ERROR ? "address" : "route", strerror(abs(status)));
        break;
    case RDMA_CM_EVENT_UNREACHABLE:
    case RDMA_CM_EVENT_CONNECT_ERROR:
        END(connection, RC_UNREACHABLE, "the connection did not come up: %s",
            strerror(abs(status)));
        break;
    default:
        break;
    }
}

static void destroy_id(struct rc_connection *connection)
{
    list_leave(&connection->device_node);
    if (connection->id)
        connection->device->provider->destroy_id(connection->id);
}

void rc_cm_reject(struct task *start)
{
    struct rc_connection *connection = CONTAINER_OF(start, struct rc_connection, start);

    rcu_sleep_begin();
    send_refusal(connection);
    destroy_id(connection);
    rcu_sleep_end();
    free(connection);
}

void rc_cm_destroy(struct task *destroy)
{
    struct rc_connection *connection = CONTAINER_OF(destroy, struct rc_connection, destroy);

    rcu_sleep_begin();
    connection->has_ended = true;
    if (connection->qp)
        connection->device->provider->disconnect(connection->id);
    rc_qp_destroy(connection);
    destroy_id(connection);
    rcu_sleep_end();
    worker_post(connection->cq->worker, &connection->destroyed, rc_connection_destroyed);
}
