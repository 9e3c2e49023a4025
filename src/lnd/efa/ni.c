/* Opening and closing an EFA NI, and the LND's descriptor. */
#include "lnd/common/owner.h"
#include "lnd/common/registration.h"
#include "lnd/efa/cm.h"
#include "lnd/efa/descriptor.h"
#include "lnd/efa/transfer.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define DEVICE_CHECK_INTERVAL (2 * SECOND)

static struct efa_ni *from_lnet(struct lnet_ni *ni)
{
    return CONTAINER_OF(ni, struct efa_ni, lnet);
}

static struct efa_queue *ni_queue_at(const struct lnet_ni *ni, unsigned index)
{
    return CONTAINER_OF(ni->queues[index], struct efa_queue, lnet);
}

static void probe(struct lnd_peer *lnd_peer)
{
    efa_handshake_probe(efa_peer_of(lnd_peer));
}

static void interrupt(struct lnd_peer *lnd_peer)
{
    efa_transfers_fail_queued(efa_peer_of(lnd_peer), -ENETDOWN);
}

static void stop_queue(struct lnet_ni_queue *queue)
{
    efa_queue_stop(CONTAINER_OF(queue, struct efa_queue, lnet));
}

/* The control thread waits meanwhile, so a worker may use the device's set-up calls this once. */
static void stop(struct lnet_ni *ni)
{
    ev_io_stop(ni->node->control->loop.loop, &from_lnet(ni)->device_events);
    worker_timer_cancel(&from_lnet(ni)->check_timer);
    efa_manager_close(from_lnet(ni));
    lnet_ni_call_queues(ni, stop_queue);
}

void efa_ni_fail(struct lnet_ni *ni, const char *cause)
{
    lnet_ni_fail(ni, cause);
    stop(ni);
}

static void fail_if_lost(struct efa_ni *ni)
{
    if (ni->manager.channel.qp && verbs_device_is_lost(ni->device))
        efa_ni_fail(&ni->lnet, "the device has failed or has been removed");
}

static void take_device_events(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)loop, (void)events;
    fail_if_lost(CONTAINER_OF(watcher, struct efa_ni, device_events));
}

static void check_ended(struct task *task)
{
    struct efa_ni *ni = CONTAINER_OF(task, struct efa_ni, check);

    ni->is_being_checked = false;
    fail_if_lost(ni);
    lnet_ni_put(&ni->lnet, ni->lnet.node->control);
}

/* On the registrar, since a dead device makes this block. */
static void check_device(struct task *task)
{
    struct efa_ni *ni = CONTAINER_OF(task, struct efa_ni, check);

    rcu_sleep_begin();
    verbs_device_check(ni->device);
    rcu_sleep_end();
    worker_post(efa_control(ni), task, check_ended);
}

/* No event tells of a reset, or of an rkey that the registrar could not deregister. */
static void watch_device(struct timer *timer)
{
    struct efa_ni *ni = CONTAINER_OF(timer, struct efa_ni, check_timer);

    worker_timer_ensure(efa_control(ni), timer, DEVICE_CHECK_INTERVAL);
    if (!ni->is_being_checked) {
        ni->is_being_checked = true;
        lnet_ni_get(&ni->lnet, ni->lnet.node->control);
        worker_post(&ni->lnet.node->registrar.loop, &ni->check, check_device);
    }
    fail_if_lost(ni);
}

static bool is_busy(struct lnet_ni_queue *lnet)
{
    struct efa_queue *queue = CONTAINER_OF(lnet, struct efa_queue, lnet);

    efa_track_posted(queue); /* so that the pool counts every message */
    return pool_in_use(&queue->transfer_pool) != 0;
}

static void destroy(struct lnet_ni *lnet)
{
    struct efa_ni *ni = from_lnet(lnet);

    efa_manager_close(ni);

    for (unsigned i = 0; i < lnet->queue_count; i++)
        efa_queue_destroy(ni_queue_at(lnet, i));
    if (ni->own_ah)
        verbs_ah_release(ni->device, ni->own_ah);
    if (ni->blank_mr.mr)
        verbs_mr_deregister(ni->device, &ni->blank_mr);
    if (ni->device)
        verbs_device_close(ni->device);
    free(ni->blank_page);
    free(ni);
}

const struct lnet_lnd efa_lnd = {
    .net_type = NET_TYPE_EFA,
    .title = "EFA",
    .settings = {[EFA_NIDS] = {"nids", .choices = efa_nids_choices}},
    .max_nis = 32,
    .kernel_module = "kefalnd",
    .finder = &efa_finder,
    .check_name = efa_check_name,
    .check_config = efa_check_config,
    .divides_workers = true,
    .plan = efa_plan,
    .open = efa_open,
    .rank = LND_RANK_HIGH,
    .loops_back = true,
    .doctor = &efa_doctor,
    .trace_kind = EFA_TRACE_KIND,
    .summarize_frame = efa_summarize_frame,
    .describe_frame = efa_describe_frame,
    .last_step = EFA_FAULT_READ,
    .step_name = efa_step_name,
    .check_step = efa_check_step,

    .peer_size = sizeof(struct efa_peer),
    .joins_address_sizes = true,
    .open_peer = efa_peer_open,
    .send = efa_send,
    .resume = efa_resume,
    .copy_to_dmabuf = efa_copy_to_dmabuf,
    .probe = probe,
    .find_host = efa_find_host,
    .silence_cause =
        "EFA gets no answer; check that the security group allows all traffic from and to itself",
    .housekeep = efa_peer_housekeep,
    .leave_peer = efa_peer_leave,
    .describe = efa_peer_describe,
    .interrupt = interrupt,
    .disconnect = efa_peer_disconnect,
    .reset_counters = efa_peer_reset_counters,
    .is_busy = is_busy,
    .register_region = efa_region_register,
    .deregister_region = lnd_region_deregister,
    .close_peer = efa_peer_close,
    .stop = stop,
    .destroy = destroy,
};

static int register_blank_page(struct efa_ni *ni, struct error *error)
{
    size_t size = (size_t)sysconf(_SC_PAGESIZE);

    ni->blank_page = aligned_alloc(size, size);
    if (!ni->blank_page)
        return FAIL(error, -ENOMEM, "out of memory for a page");
    memset(ni->blank_page, 0, size);
    return verbs_mr_register(ni->device, ni->blank_page, size, VERBS_REMOTE_READ, &ni->blank_mr,
                             error);
}

static int prepare_for_dmabufs(struct efa_ni *ni, struct error *error)
{
    const struct verbs_device_info *info = verbs_device_info(ni->device);

    if (!info->takes_dmabuf)
        return 0;
    ni->lnet.dmabuf_device = &info->pci_path;
    return verbs_ah_acquire(ni->device, info->gid, &ni->own_ah, error);
}

static void make_nid(struct efa_ni *ni, net_id net, const struct efa_options *options)
{
    const struct verbs_device_info *info = verbs_device_info(ni->device);

    if (!options->host_address) {
        const struct efa_address own = efa_ni_address(&ni->lnet);

        ni->lnet.nid = efa_large_nid(net, &own);
        return;
    }
    const uint8_t address[4] = {options->host_address[2], options->host_address[3], info->pci_bus,
                                info->software ? options->software_index : info->pci_devfn};

    ni->lnet.nid = nid_make(net, address, sizeof address);
}

/* The manager QP comes first, so that a restart finds the same number free. */
static int set_up(struct efa_ni *ni, const struct lnet_ni_options *options,
                  const struct efa_options *efa_options, struct error *error)
{
    int status = verbs_device_open(options->interface, &ni->device, error);

    if (status)
        return status;
    if (!verbs_device_info(ni->device)->can_read)
        return FAIL(error, -EOPNOTSUPP,
                    "%s has no RDMA READ, which LNet needs; use an instance type that has it",
                    options->interface);
    if ((status = efa_manager_open(ni, options->endpoint, error)) ||
        (status = register_blank_page(ni, error)) || (status = prepare_for_dmabufs(ni, error)) ||
        (status = lnet_ni_create_queues(&ni->lnet, options->workers, efa_queue_create, error)))
        return status;
    make_nid(ni, options->net, efa_options);
    if (efa_options->host_address && kernel_lnet_has(&ni->lnet.nid))
        return FAIL(error, -EBUSY, "kernel LNet has the NID %s; " KERNEL_LNET_REMEDY,
                    nid_text(&ni->lnet.nid).text);
    ni->lnet.numa_node = verbs_device_info(ni->device)->numa_node;
    ni->lnet.is_hardware = !verbs_device_info(ni->device)->software;
    return lnet_ni_add(&ni->lnet, error);
}

int efa_ni_open(struct lnet_node *node, const struct lnet_ni_options *options,
                const struct efa_options *efa_options, struct lnet_ni **opened, struct error *error)
{
    struct efa_ni *ni = calloc(1, sizeof *ni);

    if (!ni)
        return FAIL(error, -ENOMEM, "out of memory for an interface");
    lnet_ni_init(&ni->lnet, node, &efa_lnd, options);

    ni->epoch = lnet_node_new_epoch(node);

    int status = set_up(ni, options, efa_options, error);
    if (status) {
        destroy(&ni->lnet);
        return status;
    }
    if (verbs_device_fd(ni->device) >= 0) {
        ev_io_init(&ni->device_events, take_device_events, verbs_device_fd(ni->device), EV_READ);
        ev_io_start(efa_control(ni)->loop, &ni->device_events);
    }
    ni->check_timer.run = watch_device;
    if (ni->lnet.is_hardware)
        worker_timer_ensure(efa_control(ni), &ni->check_timer, DEVICE_CHECK_INTERVAL);
    efa_channel_start(&ni->manager.channel);
    for (unsigned i = 0; i < ni->lnet.queue_count; i++)
        efa_channel_start(&ni_queue_at(&ni->lnet, i)->channel);
    *opened = &ni->lnet;
    return 0;
}
