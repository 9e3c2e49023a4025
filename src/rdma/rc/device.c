/* Opening an RC device, its listener, and the events of its rdma_cm channel. */
#include "base/random.h"
#include "rdma/rc/internal.h"

#include <arpa/inet.h>
#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define BACKLOG 1024
#define EVENTS_PER_ITERATION 16

bool rc_soft_name_parse(const char *name, struct in_addr *address, enum rc_device_kind *kind)
{
    const char *rest = soft_device_address(name);
    size_t length = rest ? strcspn(rest, "/") : 0;
    char text[INET_ADDRSTRLEN] = "";

    if (!rest || length >= sizeof text || (rest[length] && strcmp(rest + length, "/iwarp") != 0))
        return false;
    memcpy(text, rest, length);
    *kind = rest[length] ? RC_SOFT_IWARP : RC_SOFT_ROCE;
    return inet_pton(AF_INET, text, address) == 1;
}

static void report_lost(struct task *task)
{
    struct rc_device *device = CONTAINER_OF(task, struct rc_device, report_lost);

    device->has_reported_lost = true;
    if (device->is_closed)
        free(device);
    else if (!device->is_stopped)
        device->options.lost(device->options.context, device->lost_cause);
}

void rc_device_lose(struct rc_device *device, const char *cause)
{
    struct rc_connection *connection;

    if (device->lost_cause)
        return;
    device->lost_cause = cause;
    device->refuses_requests = true;
    cds_list_for_each_entry(connection, &device->connections, device_node)
        rc_cm_abort(connection, cause);
    worker_post(device->options.control, &device->report_lost, report_lost);
}

static void take_request(struct rc_device *device, struct rdma_cm_id *id,
                         const struct rc_private_data *data)
{
    struct rc_connection *connection =
        device->refuses_requests ? NULL : rc_connection_create(device);

    if (!connection) {
        device->provider->reject(id, NULL, 0);
        device->provider->destroy_id(id);
        return;
    }
    id->context = connection;
    connection->id = id;
    connection->request = (struct rc_request){id->route.addr.dst_sin, *data};
    list_join(&connection->device_node, &device->connections);
    rcu_sleep_end();
    device->options.requested(device->options.context, connection, &connection->request);
    rcu_sleep_begin();
}

/* Destroying an ID waits for its events to be acknowledged, so the event is copied first. */
static void take_event(struct rc_device *device, struct rdma_cm_event *original)
{
    const struct rdma_cm_event event = *original;
    struct rc_private_data data = {0};

    if (event.param.conn.private_data) {
        data.length = MIN(event.param.conn.private_data_len, sizeof data.bytes);
        memcpy(data.bytes, event.param.conn.private_data, data.length);
    }
    device->provider->ack_cm_event(original);
    if (event.event == RDMA_CM_EVENT_DEVICE_REMOVAL)
        rc_device_lose(device, "the RDMA device was removed");
    else if (event.event == RDMA_CM_EVENT_ADDR_CHANGE)
        rc_device_lose(device, "the address has moved to another RDMA device or port");
    else if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST)
        take_request(device, event.id, &data);
    else if (event.id != device->listener)
        rc_cm_take_event(event.id->context, event.event, event.status, &data);
}

static void became_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct rc_device *device = CONTAINER_OF(watcher, struct rc_device, readable);
    struct rdma_cm_event *event;

    (void)loop, (void)events;
    rcu_sleep_begin();
    for (int i = 0; i < EVENTS_PER_ITERATION; i++) {
        if (device->provider->get_cm_event(device->channel, &event) != 0)
            break;
        take_event(device, event);
    }
    rcu_sleep_end();
}

static int listen_failed(const struct rc_device_options *options, int cause, struct error *error)
{
    char address[INET_ADDRSTRLEN];

    inet_ntop(AF_INET, &options->address, address, sizeof address);
    switch (cause) {
    case ENODEV:
    case EADDRNOTAVAIL:
        return FAIL(error, -ENODEV, "no RDMA device has the address %s; check `rdma link`",
                    address);
    case EADDRINUSE:
        return FAIL(error, -cause,
                    "rdma_cm port %u of %s is taken, perhaps by the kernel's ko2iblnd; see `rdma "
                    "resource show cm_id`",
                    options->port, address);
    case EACCES:
        return FAIL(error, -cause,
                    "rdma_cm port %u needs CAP_NET_BIND_SERVICE in the initial user namespace",
                    options->port);
    default:
        return FAIL(error, -cause, "cannot listen on rdma_cm port %u of %s: %s", options->port,
                    address, strerror(cause));
    }
}

static int start_listening(struct rc_device *device, struct error *error)
{
    const struct rc_provider *provider = device->provider;
    struct sockaddr_in local = {.sin_family = AF_INET,
                                .sin_port = htons(device->options.port),
                                .sin_addr = device->options.address};

    if (provider->create_id(device->channel, &device->listener, NULL, RDMA_PS_TCP) != 0 ||
        provider->bind_addr(device->listener, (struct sockaddr *)&local) != 0)
        return listen_failed(&device->options, errno, error);
    if (!device->listener->verbs) /* a loopback or wildcard address binds no device */
        return listen_failed(&device->options, ENODEV, error);
    if (provider->listen(device->listener, BACKLOG) != 0)
        return listen_failed(&device->options, errno, error);
    return 0;
}

/* Some drivers have windows but do not report them, so only an attempt tells. */
static bool has_windows(struct ibv_pd *pd)
{
    struct ibv_mw *window = ibv_alloc_mw(pd, IBV_MW_TYPE_2);

    if (window)
        ibv_dealloc_mw(window);
    return window != NULL;
}

/* rxe checks a WRITE against a window's MR only, so any window opens a client's whole region. */
static bool checks_window_ranges(const struct ibv_device_attr *attributes)
{
    return attributes->vendor_id != RC_VENDOR_RXE;
}

static int prepare_verbs(struct rc_device *device, struct error *error)
{
    struct verbs_device *verbs = &device->verbs;
    struct ibv_context *context = device->listener->verbs;
    struct ibv_device_attr limits;
    int cause = device->provider->query_device(context, &limits);

    verbs->provider = &device->provider->verbs;
    verbs->context = context;
    verbs->info.software = device->options.kind != RC_HARDWARE;
    verbs->info.numa_node =
        verbs->info.software ? -1 : verbs_pci_number(context->device, "numa_node");
    snprintf(verbs->info.name, sizeof verbs->info.name, "%s", context->device->name);
    verbs->pd = cause ? NULL : device->provider->alloc_pd(context);
    if (!verbs->pd)
        return FAIL(error, -EIO, "cannot set up %s: %s; check dmesg and ibv_devinfo",
                    verbs->info.name, strerror(cause ? cause : errno));
    device->cq_size_max = limits.max_cqe;
    device->info.is_iwarp = context->device->transport_type == IBV_TRANSPORT_IWARP;
    device->info.may_miss_first_frame = limits.vendor_id == RC_VENDOR_SIW;
    device->info.has_windows = verbs->has_windows =
        (checks_window_ranges(&limits) || device->options.trusts_windows) && has_windows(verbs->pd);
    return 0;
}

/* The listener goes after the PD, since librdmacm may close the context with its last ID. */
static void release(struct rc_device *device)
{
    if (device->verbs.pd)
        device->provider->dealloc_pd(device->verbs.pd);
    if (device->listener)
        device->provider->destroy_id(device->listener);
    if (device->channel)
        device->provider->destroy_event_channel(device->channel);
}

int rc_device_open(const struct rc_device_options *options, struct rc_device **device,
                   struct error *error)
{
    struct rc_device *opened = calloc(1, sizeof *opened);

    if (!opened)
        return FAIL(error, -ENOMEM, "out of memory for an RDMA device");
    opened->options = *options;
    opened->provider = options->kind == RC_HARDWARE ? &rc_hardware_provider : &rc_soft_provider;
    /* Random, since on iWARP the ports of an earlier run may be in TCP's TIME_WAIT. */
    opened->source_port = (uint16_t)random_seed();
    CDS_INIT_LIST_HEAD(&opened->connections);
    ev_init(&opened->readable, became_readable);

    int status = opened->provider->open_event_channel(options, &opened->channel, error);
    if (status == 0)
        status = start_listening(opened, error);
    if (status == 0)
        status = prepare_verbs(opened, error);
    if (status < 0) {
        release(opened);
        free(opened);
        return status;
    }
    *device = opened;
    return 0;
}

static void start_watching(struct task *task)
{
    struct rc_device *device = CONTAINER_OF(task, struct rc_device, start);

    ev_io_set(&device->readable, device->channel->fd, EV_READ);
    ev_io_start(device->options.registrar->loop, &device->readable);
}

void rc_device_start(struct rc_device *device)
{
    worker_post(device->options.registrar, &device->start, start_watching);
}

static void refuse_requests(void *device)
{
    ((struct rc_device *)device)->refuses_requests = true;
}

void rc_device_stop(struct rc_device *device)
{
    device->is_stopped = true;
    worker_call(device->options.registrar, refuse_requests, device);
}

static void stop_watching(void *argument)
{
    struct rc_device *device = argument;

    assert(cds_list_empty(&device->connections));
    if (ev_is_active(&device->readable))
        ev_io_stop(device->options.registrar->loop, &device->readable);
}

void rc_device_close(struct rc_device *device)
{
    rc_device_stop(device);
    worker_catch_up(device->options.registrar);
    worker_call(device->options.registrar, stop_watching, device);
    release(device);
    device->is_closed = true;
    if (!device->lost_cause || device->has_reported_lost)
        free(device); /* else report_lost() is still queued, and does */
}

const struct rc_device_info *rc_device_info(const struct rc_device *device)
{
    return &device->info;
}

struct verbs_device *rc_device_verbs(struct rc_device *device)
{
    return &device->verbs;
}
