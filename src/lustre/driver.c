#include "lustre/driver.h"

#include "base/clock.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define SLOTS 64U
_Static_assert(SLOTS > 2 * EFALNET_NO_WAKE_MAX, "that many may be free before we hear of it");

#define LUSTRE_PID 12345U
#define TICK_MS 1000

/* A slot's part of the region. The request has a page, so that the rest is aligned. */
#define REPLY_OFFSET 4096U
#define BULK_OFFSET (REPLY_OFFSET + RPC_REPLY_MAX)
#define SLOT_SIZE ((size_t)BULK_OFFSET + RPC_BULK_MAX)

enum part {
    PART_REPLY,
    PART_BULK,
    PART_REQUEST,
    PARTS
};

/* The buffers of one request. It is free once it is released and each part has had its last event.
 */
struct slot {
    struct rpc *rpc;
    efalnet_id ids[PARTS];
};

struct driver {
    struct ptlrpc ptlrpc;
    const char *socket;
    struct efalnet *net; /* NULL while the daemon is away */
    struct efalnet_region *region;
    struct slot slots[SLOTS];
    pthread_t thread;
    int stop_fd;
};

static struct driver *driver_of(struct ptlrpc *ptlrpc)
{
    return CONTAINER_OF(ptlrpc, struct driver, ptlrpc);
}

static int open_net(struct driver *driver)
{
    int status = efalnet_open(driver->socket, &driver->net);

    if (!status)
        status = efalnet_region_create(driver->net, SLOTS * SLOT_SIZE,
                                       EFALNET_REGION_PRIVATE_SOURCE | EFALNET_REGION_SINK,
                                       &driver->region);
    if (status) {
        efalnet_close(driver->net);
        driver->net = NULL;
    }
    return status;
}

/* Requests with bulk search from the other end, so that few slots' large parts are ever touched. */
static struct slot *find_free_slot(struct driver *driver, bool has_bulk)
{
    static const struct slot free_slot;

    for (size_t i = 0; i < SLOTS; i++) {
        struct slot *slot = &driver->slots[has_bulk ? SLOTS - 1 - i : i];

        if (memcmp(slot, &free_slot, sizeof free_slot) == 0)
            return slot;
    }
    return NULL;
}

static efalnet_id attach(struct driver *driver, size_t index, enum part part)
{
    const struct rpc *rpc = driver->slots[index].rpc;
    bool is_bulk = part == PART_BULK;
    const struct efalnet_entry entry = {
        .user_data = index * PARTS + part,
        .region = driver->region,
        .offset = index * SLOT_SIZE + (is_bulk ? BULK_OFFSET : REPLY_OFFSET),
        .length = is_bulk ? rpc->bulk.length : RPC_REPLY_MAX,
        .peer = *rpc_nid(rpc),
        .pid = LUSTRE_PID,
        .portal = is_bulk ? rpc->format->bulk_portal : rpc->format->reply_portal,
        .match_bits = rpc->xid,
        .threshold = is_bulk ? 1 : 0,
        .flags = EFALNET_ALLOW_PUT | EFALNET_NO_WAKE |
                 (is_bulk ? EFALNET_AUTO_UNLINK : EFALNET_MANAGE_REMOTE | EFALNET_TRUNCATE),
    };

    return efalnet_queue_attach(driver->net, &entry);
}

static efalnet_id put_request(struct driver *driver, size_t index)
{
    const struct rpc *rpc = driver->slots[index].rpc;
    const struct efalnet_transfer put = {
        .user_data = index * PARTS + PART_REQUEST,
        .region = driver->region,
        .offset = index * SLOT_SIZE,
        .length = rpc->request.length,
        .target = *rpc_nid(rpc),
        .portal = rpc->format->portal,
        .match_bits = rpc->xid,
        .flags = EFALNET_NO_WAKE,
    };

    memcpy((uint8_t *)efalnet_region_data(driver->region) + put.offset, rpc->request.bytes,
           put.length);
    return efalnet_queue_put(driver->net, &put);
}

static void release_slot(struct ptlrpc *ptlrpc, struct rpc *rpc)
{
    struct slot *slot = rpc->slot;

    for (enum part part = 0; part < PARTS; part++)
        if (slot->ids[part])
            efalnet_queue_unlink(driver_of(ptlrpc)->net, slot->ids[part]);
    slot->rpc = NULL;
}

/* The daemon takes commands in order, so the entries exist before the request leaves. */
static int send_from_slot(struct ptlrpc *ptlrpc, struct rpc *rpc)
{
    struct driver *driver = driver_of(ptlrpc);
    struct slot *slot = find_free_slot(driver, rpc->bulk.length);

    if (!driver->net)
        return -ESHUTDOWN;
    if (!slot)
        return -EAGAIN;
    size_t index = (size_t)(slot - driver->slots);

    rpc->slot = slot;
    slot->rpc = rpc;
    for (enum part part = 0; part < PARTS; part++) {
        if (part == PART_BULK && !rpc->bulk.length)
            continue;
        efalnet_id id =
            part == PART_REQUEST ? put_request(driver, index) : attach(driver, index, part);

        if (id < 0) {
            release_slot(ptlrpc, rpc);
            return (int)id;
        }
        slot->ids[part] = id;
    }
    return 0;
}

static void run(struct ptlrpc *ptlrpc)
{
    ptlrpc_run(ptlrpc, monotonic_now());
    if (driver_of(ptlrpc)->net)
        efalnet_submit(driver_of(ptlrpc)->net);
}

static void wait_for(struct ptlrpc *ptlrpc, struct rpc *rpc)
{
    pthread_cond_wait(&rpc->done, &ptlrpc->lock);
}

static void take_event(struct driver *driver, const struct efalnet_event *event)
{
    struct slot *slot = &driver->slots[event->user_data / PARTS];
    enum part part = event->user_data % PARTS;
    const struct span data = {event->data, event->length};

    if (event->flags & EFALNET_FINAL)
        slot->ids[part] = 0;
    if (!slot->rpc)
        return;
    if (event->status || event->type == EFALNET_EVENT_UNLINK)
        ptlrpc_take_failure(slot->rpc, event->status ? event->status : -ESHUTDOWN);
    else if (part == PART_REPLY)
        ptlrpc_take_reply(slot->rpc, event->offset, data);
    else if (part == PART_BULK)
        ptlrpc_take_bulk(slot->rpc, data);
}

/* One batch, so that callers get the lock in between. */
static void take_events(struct driver *driver)
{
    struct efalnet_event events[SLOTS];
    int count = efalnet_wait(driver->net, events, ARRAY_LENGTH(events), 0);

    for (int i = 0; i < count; i++)
        take_event(driver, &events[i]);
    if (count == -ESHUTDOWN) { /* every slot has had its final events */
        efalnet_close(driver->net);
        driver->net = NULL;
    }
}

static void *serve(void *context)
{
    struct driver *driver = context;
    struct pollfd fds[] = {{.fd = driver->stop_fd, .events = POLLIN}, {.events = POLLIN}};

    while (!fds[0].revents) {
        pthread_mutex_lock(&driver->ptlrpc.lock);
        if (driver->net || open_net(driver) == 0)
            take_events(driver);
        run(&driver->ptlrpc);
        fds[1].fd = driver->net ? efalnet_fd(driver->net) : -1;
        pthread_mutex_unlock(&driver->ptlrpc.lock);
        poll(fds, ARRAY_LENGTH(fds), TICK_MS);
    }
    return NULL;
}

static int start(struct driver *driver, struct error *error)
{
    int status = open_net(driver);

    if (status)
        return FAIL(error, status, "%s", efalnet_error());
    driver->stop_fd = eventfd(0, EFD_CLOEXEC);
    status = driver->stop_fd < 0 ? errno : pthread_create(&driver->thread, NULL, serve, driver);
    if (!status)
        return 0;
    if (driver->stop_fd >= 0)
        close(driver->stop_fd);
    efalnet_close(driver->net);
    return FAIL(error, -status, "cannot start a thread: %s", strerror(status));
}

struct ptlrpc *driver_open(const char *socket, nanos patience, struct error *error)
{
    static const struct ptlrpc_driver calls = {send_from_slot, release_slot, run, wait_for};
    struct driver *driver = calloc(1, sizeof *driver);

    if (!driver) {
        error_format(error, "out of memory");
        return NULL;
    }
    ptlrpc_init(&driver->ptlrpc, &calls, random_seed(), patience);
    driver->ptlrpc.now = monotonic_now();
#ifdef __x86_64__ /* without its instruction, as under an emulator, CRC-32C is the slower by far \
                   */
    driver->ptlrpc.prefers_adler = !__builtin_cpu_supports("sse4.2");
#endif
    driver->socket = socket;
    if (start(driver, error) == 0)
        return &driver->ptlrpc;
    free(driver);
    return NULL;
}

void driver_close(struct ptlrpc *ptlrpc)
{
    struct driver *driver = driver_of(ptlrpc);

    eventfd_write(driver->stop_fd, 1);
    pthread_join(driver->thread, NULL);
    close(driver->stop_fd);
    efalnet_close(driver->net);
    free(driver);
}
