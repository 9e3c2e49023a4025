/* The worker's side of a connection: its states, from connecting to closed. */
#include "base/cache.h"
#include "rdma/rc/internal.h"

#include <stdlib.h>

struct rc_connection *rc_connection_create(struct rc_device *device)
{
    struct rc_connection *connection = cache_lines_alloc(sizeof *connection);

    if (connection)
        connection->device = device;
    return connection;
}

static void start(struct rc_connection *connection, struct rc_cq *cq,
                  const struct rc_options *options)
{
    assert(worker_is_current(cq->worker) && cq->device == connection->device);
    assert(options->frame_size && options->receives && options->sends && options->writes);
    connection->cq = cq;
    connection->options = *options;
    rc_cq_add(cq, connection);
    worker_post(cq->device->options.registrar, &connection->start, rc_cm_start);
}

struct rc_connection *rc_connect(struct rc_cq *cq, struct in_addr peer,
                                 const struct rc_options *options)
{
    struct rc_connection *connection = rc_connection_create(cq->device);

    assert(options->data.length <= RC_REQUEST_DATA_MAX);
    if (!connection)
        return NULL;
    connection->is_active = true;
    connection->request.peer = (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(cq->device->options.port), .sin_addr = peer};
    start(connection, cq, options);
    return connection;
}

void rc_accept(struct rc_connection *connection, struct rc_cq *cq, const struct rc_options *options,
               const struct rc_private_data *refusal)
{
    assert(!connection->cq && refusal->length <= RC_REJECT_DATA_MAX);
    connection->refusal = *refusal;
    start(connection, cq, options);
}

void rc_reject(struct rc_connection *connection, const struct rc_private_data *data)
{
    assert(!connection->cq && data->length <= RC_REJECT_DATA_MAX);
    connection->refusal = *data;
    worker_post(connection->device->options.registrar, &connection->start, rc_cm_reject);
}

const struct rc_endpoints *rc_endpoints(const struct rc_connection *connection)
{
    return &connection->endpoints;
}

void rc_close(struct rc_connection *connection)
{
    assert(worker_is_current(connection->cq->worker));
    if (connection->state == RC_CLOSING)
        return;
    connection->state = RC_CLOSING;
    worker_flush_cancel(&connection->flush);
    worker_post(connection->device->options.registrar, &connection->destroy, rc_cm_destroy);
}

static void report_failure(struct rc_connection *connection, const struct rc_failure *failure)
{
    if (connection->state == RC_CLOSING)
        return;
    rc_close(connection);
    connection->cq->handlers.failed(connection->options.context, failure);
}

COLD void rc_connection_fail(struct rc_connection *connection, enum rc_failure_kind kind,
                             const char *cause)
{
    struct rc_failure failure = {.kind = kind};

    error_format(&failure.cause, "%s", cause);
    report_failure(connection, &failure);
}

static void fail_for_completion(struct rc_connection *connection)
{
    switch (connection->error) {
    case IBV_WC_WR_FLUSH_ERR:
        rc_connection_fail(connection, RC_DISCONNECTED,
                           "the peer disconnected, or did what our device does not allow");
        break;
    case IBV_WC_LOC_LEN_ERR:
        rc_connection_fail(connection, RC_DISCONNECTED, "the peer sent too long a frame");
        break;
    case IBV_WC_RETRY_EXC_ERR:
        rc_connection_fail(connection, RC_UNREACHABLE, "the peer's device stopped acknowledging");
        break;
    case IBV_WC_RNR_RETRY_EXC_ERR:
        rc_connection_fail(connection, RC_REFUSED, "the peer had no receive posted");
        break;
    case IBV_WC_REM_ACCESS_ERR:
        rc_connection_fail(connection, RC_REFUSED, "the peer's device refused an rkey or a range");
        break;
    case IBV_WC_REM_INV_REQ_ERR:
    case IBV_WC_REM_OP_ERR:
        rc_connection_fail(connection, RC_REFUSED, "the peer's device could not take a request");
        break;
    default:
        rc_connection_fail(connection, RC_LOCAL_ERROR, ibv_wc_status_str(connection->error));
    }
}

/* A rejection flushes the receives too. Then rdma_cm's event has the cause, so wait for that. */
COLD void rc_connection_take_error(struct rc_connection *connection, enum ibv_wc_status status)
{
    if (connection->error != IBV_WC_SUCCESS)
        return;
    connection->error = status;
    if (connection->state == RC_ESTABLISHED)
        fail_for_completion(connection);
}

void rc_connection_established(struct task *established)
{
    struct rc_connection *connection = CONTAINER_OF(established, struct rc_connection, established);

    if (connection->state == RC_CLOSING)
        return;
    connection->state = RC_ESTABLISHED;
    connection->cq->handlers.established(connection->options.context, &connection->request.data);
    rc_qp_deliver_early(connection);
    if (connection->error != IBV_WC_SUCCESS)
        fail_for_completion(connection);
}

void rc_connection_ended(struct task *ended)
{
    struct rc_connection *connection = CONTAINER_OF(ended, struct rc_connection, ended);

    /* The event may have overtaken the peer's last frames. Our own abort only flushes. */
    if (connection->state == RC_ESTABLISHED && connection->failure.kind != RC_LOCAL_ERROR)
        rc_cq_drain(connection->cq_part);
    report_failure(connection, &connection->failure);
}

/*
 * Not every device flushes every WR, least of all one that was removed. So the QP is destroyed
 * first, and what has no completion in the CQ then is failed here.
 */
void rc_connection_destroyed(struct task *destroyed)
{
    struct rc_connection *connection = CONTAINER_OF(destroyed, struct rc_connection, destroyed);

    assert(connection->state == RC_CLOSING);
    if (connection->cq_part) {
        rc_cq_drain(connection->cq_part);
        connection->cq_part->reserved -= rc_cq_entries(&connection->options);
    }
    rc_qp_fail_outstanding(connection);
    rc_windows_end(connection);
    list_leave(&connection->cq_node);
    connection->cq->handlers.closed(connection->options.context);
    rc_qp_free(connection);
    free(connection);
}
