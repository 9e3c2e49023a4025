/*
 * Granting a peer write access to one buffer, and revoking it. A window is bound and invalidated by
 * WRs, and works on its own QP alone. Without windows, the registrar makes an MR for each grant.
 */
#include "base/log.h"
#include "rdma/rc/internal.h"

#include <errno.h>
#include <stdlib.h>

int rc_windows_create(struct rc_connection *connection, struct error *error)
{
    struct rc_device *device = connection->device;
    uint32_t count = connection->options.grants;

    CDS_INIT_LIST_HEAD(&connection->free_windows);
    if (count == 0)
        return 0;
    connection->windows = calloc(count, sizeof *connection->windows);
    if (!connection->windows)
        return FAIL(error, -ENOMEM, "out of memory for a connection's windows");
    for (struct rc_window *window = connection->windows; count-- > 0; window++) {
        window->connection = connection;
        list_join(&window->node, &connection->free_windows);
        if (!device->info.has_windows)
            continue;
        window->mw = ibv_alloc_mw(device->verbs.pd, IBV_MW_TYPE_2);
        if (!window->mw)
            return FAIL(error, -ENOMEM, "cannot allocate a memory window on %s: %s",
                        device->verbs.info.name, strerror(errno));
        window->rkey = window->mw->rkey;
    }
    connection->grant_room = connection->options.grants;
    return 0;
}

/* An rkey that the device will not drop works on every QP, so all of them must stop. */
static void deregister(struct rc_window *window)
{
    struct rc_device *device = window->connection->device;

    verbs_mr_deregister(&device->verbs, &window->mr);
    if (device->verbs.lost)
        rc_device_lose(device, "the RDMA device did not revoke an rkey");
}

void rc_windows_destroy(struct rc_connection *connection)
{
    for (uint32_t i = 0; connection->windows && i < connection->options.grants; i++) {
        struct rc_window *window = &connection->windows[i];

        if (window->mw)
            ibv_dealloc_mw(window->mw);
        if (window->mr.mr)
            deregister(window);
    }
}

/* Only 8 bits of a window's rkey change, so the windows are used in rotation. */
static struct rc_grant *release(struct rc_window *window)
{
    struct rc_grant *grant = window->grant;

    window->state = RC_WINDOW_FREE;
    list_join(&window->node, &window->connection->free_windows);
    window->connection->grant_room++;
    grant->window = NULL;
    return grant;
}

void rc_window_revoked(struct rc_window *window)
{
    struct rc_grant *grant = release(window);

    grant->revoked(grant);
}

static void refuse(struct rc_window *window, int status)
{
    struct rc_grant *grant = release(window);

    grant->granted(grant, status);
}

void rc_windows_end(struct rc_connection *connection)
{
    for (uint32_t i = 0; connection->windows && i < connection->options.grants; i++) {
        struct rc_window *window = &connection->windows[i];

        if (window->state == RC_WINDOW_REGISTERING)
            refuse(window, -ECONNABORTED);
        else if (window->state != RC_WINDOW_FREE)
            rc_window_revoked(window);
    }
}

static void mr_registered(struct task *task)
{
    struct rc_window *window = CONTAINER_OF(task, struct rc_window, task);

    if (window->connection->state == RC_CLOSING)
        return; /* the grant ends once the MR is gone */
    if (window->status < 0) {
        refuse(window, window->status);
        return;
    }
    window->state = RC_WINDOW_OPEN;
    window->grant->remote = (struct verbs_address){window->mr.base, window->mr.key};
    window->grant->granted(window->grant, 0);
}

static void register_mr(struct task *task)
{
    struct rc_window *window = CONTAINER_OF(task, struct rc_window, task);
    struct rc_device *device = window->connection->device;
    struct error error;

    rcu_sleep_begin();
    window->status = verbs_mr_register(&device->verbs, window->data, window->length,
                                       VERBS_REMOTE_WRITE, &window->mr, &error);
    rcu_sleep_end();
    if (window->status < 0)
        log_limited(&device->log_limit, device->options.registrar->now, "a transfer fails: %s",
                    error.text);
    worker_post(window->connection->cq->worker, task, mr_registered);
}

static void mr_deregistered(struct task *task)
{
    rc_window_revoked(CONTAINER_OF(task, struct rc_window, task));
}

static void deregister_mr(struct task *task)
{
    struct rc_window *window = CONTAINER_OF(task, struct rc_window, task);

    rcu_sleep_begin();
    deregister(window);
    rcu_sleep_end();
    worker_post(window->connection->cq->worker, task, mr_deregistered);
}

static void bind_window(struct rc_window *window, const struct verbs_region *region,
                        const uint8_t *data, uint32_t length)
{
    struct rc_slot *slot = rc_qp_add(window->connection, RC_WR_BIND, IBV_WR_BIND_MW,
                                     (struct verbs_wr_context){.object = window});

    assert(region->has_local && data >= region->memory &&
           data + length <= region->memory + region->size);
    /* A bind names the window by its old rkey, and libibverbs leaves it to us to track that. */
    window->mw->rkey = window->rkey;
    window->rkey = ibv_inc_rkey(window->rkey);
    slot->request.imm_data = 0; /* it overlays invalidate_rkey, and rxe refuses a bind with one */
    slot->request.bind_mw.mw = window->mw;
    slot->request.bind_mw.rkey = window->rkey;
    slot->request.bind_mw.bind_info = (struct ibv_mw_bind_info){region->local.mr, (uintptr_t)data,
                                                                length, IBV_ACCESS_REMOTE_WRITE};
    window->grant->remote = (struct verbs_address){(uintptr_t)data, window->rkey};
}

uint32_t rc_grant_room(const struct rc_connection *connection)
{
    return connection->state == RC_ESTABLISHED ? connection->grant_room : 0;
}

bool rc_grant(struct rc_connection *connection, struct rc_grant *grant,
              const struct verbs_region *region, uint8_t *data, uint32_t length)
{
    assert(rc_grant_room(connection) > 0 && length > 0);
    struct rc_window *window =
        CONTAINER_OF(list_pop(&connection->free_windows), struct rc_window, node);

    connection->grant_room--;
    window->grant = grant;
    grant->window = window;
    if (window->mw) {
        window->state = RC_WINDOW_OPEN;
        bind_window(window, region, data, length);
        return true;
    }
    window->state = RC_WINDOW_REGISTERING;
    window->data = data;
    window->length = length;
    worker_post(connection->device->options.registrar, &window->task, register_mr);
    return false;
}

void rc_revoke(struct rc_connection *connection, struct rc_grant *grant)
{
    struct rc_window *window = grant->window;

    assert(window->connection == connection && window->state == RC_WINDOW_OPEN);
    window->state = RC_WINDOW_REVOKING;
    if (connection->state == RC_CLOSING)
        return;
    if (window->mw)
        rc_qp_add(connection, RC_WR_INVALIDATE, IBV_WR_LOCAL_INV,
                  (struct verbs_wr_context){.object = window})
            ->request.invalidate_rkey = window->rkey;
    else
        worker_post(connection->device->options.registrar, &window->task, deregister_mr);
}
