#include "lnet/core/node.h"

#include "base/cache.h"
#include "lnet/diag/delay.h"
#include "lnet/diag/fault.h"
#include "lnet/match/match.h"
#include "lnet/msg/operation.h"
#include "lnet/peer/peer.h"
#include "lnet/peer/pinger.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

/* Long enough to catch the answer to a message, so that a ping-pong never sleeps. */
#define WORKER_SPIN (200 * MICROSECOND)

const struct lnet_limits lnet_default_limits = {
    .messages = 1U << 18,
    .operations = 1U << 18,
    .mes = 1U << 20,
    .send_slab_bytes = 256U << 20,
    .lazy_worker = {.count = 4096, .bytes = 64U << 20},
    .lazy_portal = {.count = 256, .bytes = 4U << 20},
    .overflow_bytes = 256U << 20,
    .lnd_peers = 65536,
    .admitted_peers = 49152,
    .held_per_peer = 65536,
    .peer_nis = 131072,
    .queued_pings = 16384,
    .unanswered_per_user = 16384,
    .searched_mes = 32768,
};

static int init_worker(struct lnet_node *node, unsigned index, struct random *random,
                       struct error *error)
{
    struct lnet_worker *worker = &node->workers[index];
    int status = worker_init(&worker->loop, node->settings.now,
                             worker == node->control ? 0 : WORKER_SPIN, error);

    if (status)
        return status;
    worker->node = node;
    worker->index = index;
    worker->random.state = random_next(random);
    lnet_operations_init(worker);
    lnet_credits_init_worker(worker);
    lnet_mes_init(worker);
    lnet_lazy_init(worker);
    lnet_throttle_init(worker);
    lnet_delays_init(worker);
    lnet_slab_pool_init(&worker->send_slabs, node, &worker->loop, node->limits.send_slab_bytes);
    if (pool_init(&worker->messages, sizeof(struct lnet_message), node->limits.messages) ||
        pool_init(&worker->operations, sizeof(struct lnet_operation), node->limits.operations) ||
        pool_init(&worker->backlogs, sizeof(struct lnet_backlog), node->limits.operations) ||
        pool_init(&worker->mes, sizeof(struct lnet_me), node->limits.mes))
        return FAIL(error, -ENOMEM, "cannot reserve a worker's address space; raise 'ulimit -v'");
    return lnet_forwarder_init(worker, error);
}

static nanos transfer_timeout(const struct lnet_settings *settings)
{
    return MAX((settings->transaction_timeout - SECOND) / (settings->retry_count + 1), SECOND);
}

static int init_node(struct lnet_node *node, struct error *error)
{
    const struct lnet_settings *settings = &node->settings;
    struct random random = {settings->seed};
    size_t workers_size = (settings->workers + 1) * sizeof *node->workers;
    int status = 0;

    node->transfer_timeout = transfer_timeout(settings);
    lnet_router_set_memory(node, settings->router_memory);
    node->instance = random_next(&random);
    node->hash_key = random_next(&random);
    atomic_init(&node->table_generation, 1);
    atomic_init(&node->primary_generation, 1);

    CDS_INIT_LIST_HEAD(&node->faults);
    pthread_mutex_init(&node->full_portals.lock, NULL);
    node->workers = cache_lines_alloc(workers_size);
    node->portals = lnet_portals_create();
    node->peer_nis = rcu_table_create();
    if (!node->workers || !node->portals || !node->peer_nis)
        return FAIL(error, -ENOMEM, "out of memory for LNet's tables");

    node->control = &node->workers[settings->workers];
    for (unsigned i = 0; i <= settings->workers && status == 0; i++)
        status = init_worker(node, i, &random, error);
    if (status == 0)
        status = lnet_registrar_init(&node->registrar, settings->now, error);
    if (status == 0)
        status = lnet_peers_create(node, error);
    if (status == 0)
        status = lnet_pinger_create(node, lnet_discovery_take_push, error);
    return status;
}

static int open_loopback(struct lnet_node *node, const struct lnet_lnd *loopback,
                         struct error *error)
{
    const struct lnet_ni_options options = {
        .interface = "",
        .tunables = {.peer_credits = UINT32_MAX, .credits = UINT32_MAX},
    };
    struct lnet_ni *ni;

    assert(loopback->net_type == NET_TYPE_LO && lnet_node_ni_count(node) == 0);
    return loopback->open(node, &options, &ni, error);
}

static void free_node(struct lnet_node *node)
{
    while (node->fault_count)
        lnet_fault_remove(node, cds_list_first_entry(&node->faults, struct lnet_fault, node));
    lnet_peers_destroy(node);
    for (unsigned i = 0; i < lnet_node_ni_count(node); i++) {
        lnet_regions_deregister(node->nis[i]);
        node->nis[i]->lnd->destroy(node->nis[i]);
    }
    lnet_registrar_destroy(&node->registrar);
    lnet_pinger_destroy(node);
    rcu_wait_for_callbacks();
    for (unsigned i = 0; node->workers && i <= node->settings.workers; i++) {
        lnet_forwarder_destroy(&node->workers[i].forwarder);
        pool_destroy(&node->workers[i].messages);
        pool_destroy(&node->workers[i].operations);
        pool_destroy(&node->workers[i].mes);
        pool_destroy(&node->workers[i].backlogs);
        worker_destroy(&node->workers[i].loop);
    }
    if (node->peer_nis)
        rcu_table_destroy(node->peer_nis);
    lnet_portals_destroy(node->portals);
    free(node->workers);
    free(node);
}

int lnet_node_create(const struct lnet_settings *settings, const struct lnet_lnd *loopback,
                     struct lnet_node **created, struct error *error)
{
    struct lnet_node *node = cache_lines_alloc(sizeof *node);

    if (!node)
        return FAIL(error, -ENOMEM, "out of memory for the node");
    node->settings = *settings;
    node->limits = settings->limits ? *settings->limits : lnet_default_limits;
    int status = init_node(node, error);
    if (status == 0)
        status = open_loopback(node, loopback, error);
    if (status)
        free_node(node);
    else
        *created = node;
    return status;
}

int lnet_node_start_threads(struct lnet_node *node, const int *cpus, struct error *error)
{
    int status = 0;

    for (unsigned i = 0; i < node->settings.workers && status == 0; i++) {
        char name[32];

        snprintf(name, sizeof name, "efalnetd/%u", i);
        status = worker_start_thread(&node->workers[i].loop, name, cpus[i], error);
    }
    return status ? status : worker_start_thread(&node->registrar.loop, "efalnetd/mr", -1, error);
}

struct worker *lnet_node_loop(struct lnet_node *node, unsigned index)
{
    if (index <= node->settings.workers)
        return &node->workers[index].loop;
    return index == node->settings.workers + 1 ? &node->registrar.loop : NULL;
}

bool lnet_node_step(struct lnet_node *node, nanos now)
{
    struct worker *loop;
    bool ran_tasks = false;

    for (unsigned i = 0; (loop = lnet_node_loop(node, i)); i++)
        ran_tasks |= worker_step(loop, now);
    return ran_tasks;
}

void lnet_node_pause(struct lnet_node *node)
{
    for (unsigned i = 0; i < node->settings.workers; i++)
        worker_pause(&node->workers[i].loop);
}

void lnet_node_resume(struct lnet_node *node)
{
    for (unsigned i = 0; i < node->settings.workers; i++)
        worker_resume(&node->workers[i].loop);
}

void lnet_node_adjust(struct lnet_node *node, const struct lnet_settings *settings)
{
    struct lnet_settings old = node->settings;

    lnet_node_pause(node);
    node->settings = *settings;
    node->settings.workers = old.workers;
    node->settings.now = old.now;
    node->settings.wall_clock = old.wall_clock;
    node->settings.seed = old.seed;
    node->transfer_timeout = transfer_timeout(settings);
    lnet_router_set_memory(node, settings->router_memory);
    lnet_node_resume(node);

    bool health_switched = !old.health_sensitivity != !settings->health_sensitivity;

    if (health_switched)
        lnet_health_clear(node, NULL);
    if (old.discovery != settings->discovery)
        lnet_discovery_switched(node);
    else if (health_switched)
        lnet_peers_interfaces_changed(node, false);
    else if (old.fallback != settings->fallback)
        lnet_peers_publish(node);
}

uint64_t lnet_node_new_epoch(struct lnet_node *node)
{
    uint64_t now = node->settings.wall_clock + (node->control->loop.now - node->settings.now);

    node->last_epoch = MAX(now, node->last_epoch + 1);
    return node->last_epoch;
}

void lnet_node_begin_stop(struct lnet_node *node)
{
    if (atomic_exchange_explicit(&node->stopping, true, memory_order_relaxed))
        return;
    node->router.state = LNET_ROUTING_OFF;
    lnet_pinger_stop(node);
}

struct drain_check {
    struct lnet_worker *worker;
    bool busy;
};

static void check_drained(void *argument)
{
    struct drain_check *check = argument;
    struct lnet_worker *worker = check->worker;
    const struct lnet_node *node = worker->node;

    check->busy = pool_in_use(&worker->messages) || pool_in_use(&worker->operations);
    for (unsigned i = 0; i < lnet_node_ni_count(node); i++) {
        struct lnet_ni_queue *queue = lnet_ni_queue_on(node->nis[i], worker);

        if (queue && queue->ni->lnd->is_busy)
            check->busy |= queue->ni->lnd->is_busy(queue);
    }
}

bool lnet_node_has_drained(struct lnet_node *node)
{
    for (unsigned i = 0; i <= node->settings.workers; i++) {
        struct drain_check check = {.worker = &node->workers[i]};

        worker_call(&check.worker->loop, check_drained, &check);
        if (check.busy)
            return false;
    }
    return !lnet_node_is_removing(node);
}

/* Runs every loop on this thread, until no task and no grace period is left. */
static void run_until_idle(struct lnet_node *node, nanos time_to_pass)
{
    const struct worker *loop;
    nanos now = 0;

    for (unsigned i = 0; (loop = lnet_node_loop(node, i)); i++)
        now = MAX(now, loop->now + time_to_pass);
    for (unsigned quiet_rounds = 0; quiet_rounds < 2;) {
        if (quiet_rounds)
            rcu_wait_for_callbacks();
        quiet_rounds = lnet_node_step(node, now) ? 0 : quiet_rounds + 1;
    }
}

void lnet_node_halt(struct lnet_node *node)
{
    if (node->halted)
        return;
    lnet_node_begin_stop(node);
    for (unsigned i = 0; i < node->settings.workers; i++)
        worker_join_thread(&node->workers[i].loop);
    node->halted = true;
    for (unsigned i = 0; i < lnet_node_ni_count(node); i++) {
        if (node->nis[i]->lnd->stop)
            node->nis[i]->lnd->stop(node->nis[i]);
    }
    worker_join_thread(&node->registrar.loop); /* which may be waiting for an NI to stop */
    /* What LNet itself holds ends at its next sweep, so the clock is moved on. */
    do
        run_until_idle(node, SECOND);
    while (!lnet_node_has_drained(node));
}

void lnet_node_destroy(struct lnet_node *node)
{
    lnet_node_halt(node);
    run_until_idle(node, 0);
    for (unsigned i = 0; i < lnet_node_ni_count(node); i++)
        lnet_ni_call_queues(node->nis[i], lnet_ni_queue_close_peers);
    for (unsigned i = 0; i <= node->settings.workers; i++) {
        lnet_slab_pool_trim(&node->workers[i].send_slabs);
        lnet_slab_pool_trim(&node->workers[i].lazy.slabs);
        lnet_slab_pool_trim(&node->workers[i].forwarder.slabs);
    }
    run_until_idle(node, 0);
    free_node(node);
}
