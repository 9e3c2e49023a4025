/* Opening and closing an o2ib NI and its queues, and the LND's descriptor. */
#include "base/cache.h"
#include "lnd/common/registration.h"
#include "lnd/o2ib/descriptor.h"
#include "lnd/o2ib/internal.h"

/* Its buffers then take 400 KiB for each connection. */
#define DEFAULT_DEPTH 32U

struct o2ib_limits o2ib_limits = {.connections_per_peer = 64};

static struct o2ib_queue *from_lnet(struct lnet_ni_queue *queue)
{
    return CONTAINER_OF(queue, struct o2ib_queue, lnet);
}

static void sweep(struct timer *timer)
{
    struct cds_list_head peers;
    struct cds_list_head *node;

    list_take_all(&CONTAINER_OF(timer, struct o2ib_queue, sweep)->watched, &peers);
    while ((node = list_pop(&peers)))
        o2ib_peer_sweep(CONTAINER_OF(node, struct o2ib_peer, watched_node));
}

static int create_queue(struct lnet_ni *ni, struct lnet_worker *owner, struct error *error)
{
    struct o2ib_queue *queue = cache_lines_alloc(sizeof *queue);

    if (!queue)
        return FAIL(error, -ENOMEM, "out of memory for an interface's queue");
    CDS_INIT_LIST_HEAD(&queue->watched);
    queue->sweep.run = sweep;

    int status = lnet_ni_queue_init(&queue->lnet, ni, owner, error);

    return status ? status
                  : rc_cq_create(o2ib_ni_of(ni)->device, &owner->loop, owner->index, &o2ib_handlers,
                                 &queue->cq, error);
}

static void stop_peer(struct lnd_peer *lnd_peer, void *unused)
{
    struct o2ib_peer *peer = o2ib_peer_of(lnd_peer);
    struct o2ib_connection *connection;

    (void)unused;
    cds_list_for_each_entry(connection, &peer->connections, node)
        o2ib_connection_close(connection, o2ib_stopped_status(peer));
    lnd_unsent_fail(&peer->waiting, o2ib_stopped_status(peer));
    o2ib_peer_leave(lnd_peer);
}

static void stop_queue(struct lnet_ni_queue *queue)
{
    from_lnet(queue)->stopped = true;
    lnet_ni_queue_for_each_peer(queue, stop_peer, NULL);
    worker_timer_cancel(&from_lnet(queue)->sweep);
}

static void destroy_cqs(struct lnet_ni *ni)
{
    for (unsigned i = 0; i < ni->queue_count; i++) {
        struct o2ib_queue *queue = from_lnet(ni->queues[i]);

        if (queue->cq)
            rc_cq_destroy(queue->cq);
        queue->cq = NULL;
    }
}

static void stop(struct lnet_ni *ni)
{
    o2ib_listener_leave(o2ib_ni_of(ni));
    lnet_ni_call_queues(ni, stop_queue);
    for (unsigned i = 0; i < ni->queue_count; i++)
        worker_catch_up(ni->queues[i]->worker); /* which rejects the requests on their way there */
    destroy_cqs(ni);
}

static void note_busy(struct lnd_peer *lnd_peer, void *busy)
{
    *(bool *)busy |= o2ib_peer_is_busy(o2ib_peer_of(lnd_peer));
}

static bool is_busy(struct lnet_ni_queue *queue)
{
    bool busy = false;

    lnet_ni_queue_for_each_peer(queue, note_busy, &busy);
    return busy;
}

static void destroy(struct lnet_ni *ni)
{
    destroy_cqs(ni);
    for (unsigned i = 0; i < ni->queue_count; i++) {
        lnet_ni_queue_destroy(ni->queues[i]);
        free(from_lnet(ni->queues[i]));
    }
    if (o2ib_ni_of(ni)->listener)
        o2ib_listener_release(o2ib_ni_of(ni)->listener);
    free(o2ib_ni_of(ni));
}

/* They size the kernel's pools and registrations, or would make NOOPs overrun their buffers. */
static const char *const kernel_tunables[] = {
    "peercredits_hiw",
    "map_on_demand",
    "concurrent_sends",
    "fmr_pool_size",
    "fmr_flush_trigger",
    "fmr_cache",
    "ntx",
    NULL,
};

#define KERNEL_MODULE "ko2iblnd"

const struct lnet_lnd o2ib_lnd = {
    .net_type = NET_TYPE_O2IB,
    .title = "o2ib",
    .tunables =
        {
            [O2IB_CONNS_PER_PEER] = {"conns_per_peer", 1, 0, 127, .zero_is_initial = true,
                                     .is_also_common = true},
            [O2IB_TIMEOUT] = {"timeout", .high = 86400},
            [O2IB_TOS] = {"tos", .high = UINT8_MAX},
        },
    .settings =
        {
            [O2IB_SERVICE] = {"o2ib_service", O2IB_SERVICE_DEFAULT, 1, UINT16_MAX,
                              .takes_restart = true, .module = KERNEL_MODULE, .option = "service"},
            [O2IB_REQUIRE_PRIVILEGED_PORT] = {"o2ib_require_privileged_port", .is_flag = true,
                                              .takes_restart = true, .module = KERNEL_MODULE,
                                              .option = "require_privileged_port"},
        },
    .kernel_tunables = kernel_tunables,
    .kernel_module = KERNEL_MODULE,
    .peer_credits = DEFAULT_DEPTH,
    .nid_names_interface = true,
    .shares_interface = true,
    .check_name = o2ib_check_name,
    .divides_workers = true,
    .open = o2ib_open,
    .rank = LND_RANK_MEDIUM,
    .silence_cause = "o2ib gets no answer; check that LNet runs on the peer, and that no firewall "
                     "blocks UDP port 4791 (RoCE) or the service's TCP port (iWARP)",
    .doctor = &o2ib_doctor,
    .trace_kind = O2IB_TRACE_KIND,
    .summarize_frame = o2ib_summarize_frame,
    .describe_frame = o2ib_describe_frame,
    .last_step = O2IB_STEP_WRITE,
    .step_name = o2ib_step_name,
    .check_step = o2ib_check_step,

    .peer_size = sizeof(struct o2ib_peer),
    .holds_senders_back = true,
    .hides_no_match = true,
    .open_peer = o2ib_peer_open,
    .send = o2ib_send,
    .resume = o2ib_resume,
    .probe = o2ib_peer_probe,
    .housekeep = o2ib_peer_housekeep,
    .leave_peer = o2ib_peer_leave,
    .describe = o2ib_peer_describe,
    .interrupt = o2ib_peer_interrupt,
    .disconnect = o2ib_peer_disconnect,
    .reset_counters = o2ib_peer_reset_counters,
    .is_busy = is_busy,
    .register_region = o2ib_region_register,
    .deregister_region = lnd_region_deregister,
    .stop = stop,
    .destroy = destroy,
};

static int set_up(struct o2ib_ni *ni, uint64_t workers, const struct o2ib_options *options,
                  struct error *error)
{
    int status = o2ib_listener_take(ni, options, error);

    if (status || (status = lnet_ni_create_queues(&ni->lnet, workers, create_queue, error)))
        return status;
    ni->lnet.numa_node = verbs_device_info(rc_device_verbs(ni->device))->numa_node;
    ni->lnet.is_hardware = options->kind == RC_HARDWARE;
    return lnet_ni_add(&ni->lnet, error);
}

int o2ib_ni_open(struct lnet_node *node, const struct lnet_ni_options *options,
                 const struct o2ib_options *o2ib_options, struct lnet_ni **opened,
                 struct error *error)
{
    struct o2ib_ni *ni = calloc(1, sizeof *ni);

    if (!ni)
        return FAIL(error, -ENOMEM, "out of memory for an interface");
    lnet_ni_init(&ni->lnet, node, &o2ib_lnd, options);
    ni->lnet.nid = nid_make(options->net, &o2ib_options->address, sizeof o2ib_options->address);
    ni->endpoint = (struct o2ib_endpoint){nid_to_small(&ni->lnet.nid), lnet_node_new_epoch(node)};
    ni->requires_privileged_port = o2ib_options->requires_privileged_port;

    int status = set_up(ni, options->workers, o2ib_options, error);
    if (status) {
        destroy(&ni->lnet);
        return status;
    }
    o2ib_listener_join(ni);
    *opened = &ni->lnet;
    return 0;
}
