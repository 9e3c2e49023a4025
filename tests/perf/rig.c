#include "rig.h"

#include "fabric.h"
#include "lib/verify.h"
#include "lnd/lo/lo.h"

#include "config/config.h"
#include "lnd/efa/efa.h"
#include "lnd/efa/frame.h"
#include "server/server.h"

#include <stdio.h>
#include <sys/socket.h>
#include <time.h>

#define ITERATION_TIME MICROSECOND
#define NET net_make(NET_TYPE_EFA, 0)

struct rig_node rig_nodes[ENDS];
volatile uint8_t rig_marks[ENDS][RIG_WORKERS_MAX + 2];

static struct timespec now = {.tv_sec = 1000};
static enum end counted = ENDS;

/* In the place of libc's. NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
__attribute__((noinline)) int clock_gettime(clockid_t clock, struct timespec *time)
{
    (void)clock;
    *time = now;
    return 0;
}

static void pass_time(nanos time)
{
    time += monotonic_now();
    now = (struct timespec){.tv_sec = (time_t)(time / SECOND), .tv_nsec = (long)(time % SECOND)};
}

/* The daemon's own loop, which a standing request to stop ends after one iteration. */
static void iterate(struct worker *worker, bool is_woken)
{
    if (is_woken)
        worker_step(worker, monotonic_now());
    else
        worker_run(worker);
}

static void counted_iteration(struct worker *worker, bool is_woken)
{
    iterate(worker, is_woken);
    __asm__ volatile(""); /* so that it is not made an alias of iterate() */
}

static void run_worker(enum end end, unsigned index, bool is_woken)
{
    /* Through a pointer, so that no optimiser dissolves the function that callgrind looks for. */
    void (*volatile run)(struct worker *, bool) = end == counted ? counted_iteration : iterate;
    struct worker *worker = lnet_node_loop(rig_nodes[end].node, index);

    rig_nodes[end].wakeups[index] = (struct wakeup){0};
    fabric_set_worker(worker);
    pass_time(ITERATION_TIME);
    atomic_signal_fence(memory_order_seq_cst); /* keeps our own stores before the mark */
    rig_marks[end][index] = 1;
    run(worker, is_woken);
    rig_marks[end][index] = 0;
}

static bool run_if_wanted(enum end end, unsigned index)
{
    struct worker *worker = lnet_node_loop(rig_nodes[end].node, index);
    struct wakeup wakeup = rig_nodes[end].wakeups[index];
    bool has_work = wakeup.commands || wakeup.socket || fabric_has_work_for(worker) ||
                    atomic_load_explicit(&worker->task_state, memory_order_relaxed);

    if (has_work)
        run_worker(end, index, wakeup.socket || fabric_has_woken(worker));
    return has_work;
}

bool rig_step(void)
{
    bool busy = false;

    for (enum end end = 0; end < ENDS; end++) {
        for (unsigned i = 0; lnet_node_loop(rig_nodes[end].node, i); i++)
            busy |= run_if_wanted(end, i);
        busy |= fabric_move();
    }
    return busy;
}

void rig_rest(nanos time)
{
    pass_time(time);
    for (enum end end = 0; end < ENDS; end++) {
        for (unsigned i = 0; lnet_node_loop(rig_nodes[end].node, i); i++)
            run_worker(end, i, true);
    }
    while (rig_step())
        continue;
}

void rig_count(enum end end)
{
    counted = end;
}

struct nid rig_peer(uint32_t number)
{
    struct efa_address address = efa_ni_address(rig_nodes[INITIATOR].ni);

    fabric_gid(number, address.gid);
    return efa_large_nid(NET, &address);
}

static struct lnet_settings default_settings(unsigned workers)
{
    const struct config config = config_default();

    return (struct lnet_settings){
        .workers = workers,
        .transaction_timeout = config.transaction_timeout * SECOND,
        .retry_count = config.retry_count,
        .health_sensitivity = config.health_sensitivity,
        .recovery_interval = config.recovery_interval * SECOND,
        .discovery = config.discovery,
        .fallback = true,
        .now = monotonic_now(),
        .wall_clock = monotonic_now(),
        .seed = 1,
    };
}

static void open_node(enum end end, unsigned workers)
{
    struct rig_node *rig = &rig_nodes[end];
    const struct lnet_settings settings = default_settings(workers);
    const struct lnet_ni_options options = {
        .net = NET,
        .interface = "fabric",
        .tunables = config_ni_default(NET).tunables,
        .workers = (1U << workers) - 1,
    };
    struct server *server;
    struct error error;

    rig->address.sun_family = AF_UNIX;
    snprintf(rig->address.sun_path, sizeof rig->address.sun_path, "node-%d.sock", end);
    VERIFY(lnet_node_create(&settings, &lo_lnd, &rig->node, &error) == 0 &&
               server_open(rig->node, rig->address.sun_path, &server, &error) == 0 &&
               efa_ni_open(rig->node, &options, &(struct efa_options){0}, &rig->ni, &error) == 0,
           "%s", error.text);
    for (unsigned i = 0; lnet_node_loop(rig->node, i); i++)
        worker_stop(lnet_node_loop(rig->node, i));
}

void rig_open(unsigned workers)
{
    rcu_thread_begin();
    open_node(INITIATOR, workers);
    open_node(TARGET, workers);
    rig_rest(0);
}
