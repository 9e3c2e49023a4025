#include "lnet/core/node.h"

#include "base/cache.h"
#include "lnet/diag/fault.h"
#include "lnet/msg/internal.h"
#include "lnet/peer/peer.h"
#include "lnet/peer/pinger.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

/* Long enough to catch the answer to a message, so that a ping-pong never sleeps. */
#define WORKER_SPIN (200 * MICROSECOND)

/* For each worker. These reserve address space, not memory. */
#define MESSAGES_MAX (1U << 18)
#define OPERATIONS_MAX (1U << 18)
#define ENTRIES_MAX (1U << 20)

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
    lnet_mes_init(worker);
    lnet_lazy_init(worker);
    lnet_delays_init(worker);
    if (pool_init(&worker->messages, sizeof(struct lnet_message), MESSAGES_MAX) ||
        pool_init(&worker->operations, sizeof(struct lnet_operation), OPERATIONS_MAX) ||
        pool_init(&worker->entries, sizeof(struct lnet_me), ENTRIES_MAX))
        return FAIL(error, -ENOMEM, "cannot reserve a worker's address space; raise 'ulimit -v'");
    return 0;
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
    node->instance = random_next(&random);
    node->hash_key = random_next(&random);
    atomic_init(&node->table_generation, 1);
    atomic_init(&node->primary_generation, 1);
    CDS_INIT_LIST_HEAD(&node->regions);
    CDS_INIT_LIST_HEAD(&node->faults);
    node->workers = cache_lines_alloc(workers_size);
    node->portals = lnet_portals_create();
    node->peer_nis = rcu_table_create();
    if (!node->workers || !node->portals || !node->peer_nis)
        return FAIL(error, -ENOMEM, "out of memory for LNet's tables");

    node->control = &node->workers[settings->workers];
    for (unsigned i = 0; i <= settings->workers && status == 0; i++)
        status = init_worker(node, i, &random, error);
    if (status == 0)
        status = lnet_peers_create(node, error);
    if (status == 0)
        status = lnet_pinger_create(node, lnet_discovery_take_push, error);
    return status ? status : lnet_loopback_open(node, error);
}

static void free_node(struct lnet_node *node)
{
    while (node->fault_count)
        lnet_fault_remove(node, cds_list_first_entry(&node->faults, struct lnet_fault, node));
    lnet_pinger_destroy(node);
    lnet_peers_destroy(node);
    for (unsigned i = 0; i < lnet_node_ni_count(node); i++)
        node->nis[i]->lnd->destroy(node->nis[i]);
    rcu_wait_for_callbacks();
    for (unsigned i = 0; node->workers && i <= node->settings.workers; i++) {
        pool_destroy(&node->workers[i].messages);
        pool_destroy(&node->workers[i].operations);
        pool_destroy(&node->workers[i].entries);
        worker_destroy(&node->workers[i].loop);
    }
    if (node->peer_nis)
        rcu_table_destroy(node->peer_nis);
    lnet_portals_destroy(node->portals);
    free(node->workers);
    free(node);
}

int lnet_node_create(const struct lnet_settings *settings, struct lnet_node **created,
                     struct error *error)
{
    struct lnet_node *node = calloc(1, sizeof *node);

    if (!node)
        return FAIL(error, -ENOMEM, "out of memory for the node");
    node->settings = *settings;
    int status = init_node(node, error);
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
    return status;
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
    lnet_node_resume(node);

    bool health_ends = old.health_sensitivity && !settings->health_sensitivity;

    if (health_ends)
        lnet_health_clear(node, NULL);
    if (old.discovery != settings->discovery)
        lnet_discovery_switched(node);
    else if (health_ends || old.tcp_fallback != settings->tcp_fallback)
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

        if (queue && queue->ni->lnd->owes_answers)
            check->busy |= queue->ni->lnd->owes_answers(queue);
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
    return true;
}

/* Runs every worker on this thread, until no mail and no grace period is left. */
static void run_dry(struct lnet_node *node, nanos time_to_pass)
{
    nanos now = 0;
    bool had_mail;

    for (unsigned i = 0; i <= node->settings.workers; i++)
        now = MAX(now, node->workers[i].loop.now + time_to_pass);
    for (unsigned quiet_rounds = 0; quiet_rounds < 2;
         quiet_rounds = had_mail ? 0 : quiet_rounds + 1) {
        if (quiet_rounds)
            rcu_wait_for_callbacks();
        had_mail = false;
        for (unsigned i = 0; i <= node->settings.workers; i++)
            had_mail |= worker_step(&node->workers[i].loop, now);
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
    for (unsigned i = 0; i < lnet_node_ni_count(node); i++)
        node->nis[i]->lnd->stop(node->nis[i]);
    /* What LNet itself holds ends at its next sweep, so the clock is moved on. */
    do
        run_dry(node, SECOND);
    while (!lnet_node_has_drained(node));
}

void lnet_node_destroy(struct lnet_node *node)
{
    lnet_node_halt(node);
    run_dry(node, 0);
    for (unsigned i = 0; i < lnet_node_ni_count(node); i++) {
        for (unsigned j = 0; j < node->nis[i]->queue_count; j++)
            lnet_ni_queue_close_peers(node->nis[i]->queues[j]);
    }
    run_dry(node, 0);
    free_node(node);
}
