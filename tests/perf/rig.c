#include "rig.h"

#include "fabric.h"
#include "lib/stack.h"
#include "lib/verify.h"

#include "control/running.h"
#include "lnd/efa/efa.h"
#include "lnd/efa/frame.h"
#include "lnd/o2ib/internal.h"
#include "lnet/peer/peer.h"
#include "rdma/rc/internal.h"
#include "rdma/soft/rc/internal.h"
#include "server/server.h"

#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#define ITERATION_TIME MICROSECOND
#define NET net_make(NET_TYPE_EFA, 0)
#define O2IB_NET net_make(NET_TYPE_O2IB, 0)
#define FAR_NET net_make(NET_TYPE_EFA, 1)

/* The fabric makes the target's number the XOR of the two numbers that the router has. */
#define ROUTER_FOR_INITIATOR 1U
#define ROUTER_FOR_TARGET 2U

struct rig_node rig_nodes[NODES];
volatile uint8_t rig_marks[NODES][RIG_WORKERS_MAX + 2];

static struct timespec now = {.tv_sec = 1000};
static enum end counted = NODES;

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

/* The worker's CQ on o2ib, if the software device has work for it. */
static const struct rc_cq *ready_cq(enum end end, unsigned index)
{
    const struct lnet_ni *ni = rig_nodes[end].ni;

    if (ni->lnd != &o2ib_lnd || index >= ni->queue_count)
        return NULL;
    const struct rc_cq *cq = CONTAINER_OF(ni->queues[index], struct o2ib_queue, lnet)->cq;

    return poll(&(struct pollfd){cq->channel->fd, POLLIN, 0}, 1, 0) > 0 ? cq : NULL;
}

static bool must_wake_for(const struct rc_cq *cq)
{
    return !list_is_member(&cq->poller.node) || soft_rc_channel_of(cq->channel)->set.is_signalled;
}

static bool run_if_wanted(enum end end, unsigned index)
{
    struct worker *worker = lnet_node_loop(rig_nodes[end].node, index);
    struct wakeup wakeup = rig_nodes[end].wakeups[index];
    const struct rc_cq *cq = ready_cq(end, index);
    bool has_work = cq || wakeup.commands || wakeup.socket || fabric_has_work_for(worker) ||
                    atomic_load_explicit(&worker->task_state, memory_order_relaxed);

    if (has_work)
        run_worker(end, index,
                   wakeup.socket || fabric_has_woken(worker) || (cq && must_wake_for(cq)));
    return has_work;
}

bool rig_step(void)
{
    bool busy = false;

    for (enum end end = 0; end < NODES && rig_nodes[end].node; end++) {
        for (unsigned i = 0; lnet_node_loop(rig_nodes[end].node, i); i++)
            busy |= run_if_wanted(end, i);
        busy |= fabric_move();
    }
    return busy;
}

void rig_rest(nanos time)
{
    pass_time(time);
    for (enum end end = 0; end < NODES && rig_nodes[end].node; end++) {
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

static struct nid nid_with_number(struct lnet_ni *ni, uint32_t number)
{
    struct efa_address address = efa_ni_address(ni);

    fabric_gid(number, address.gid);
    return efa_large_nid(nid_net(&ni->nid), &address);
}

struct nid rig_peer(uint32_t number)
{
    if (rig_nodes[TARGET].ni->lnd == &o2ib_lnd)
        return rig_nodes[TARGET].ni->nid;
    if (rig_nodes[ROUTER].node)
        return nid_with_number(rig_nodes[TARGET].ni, ROUTER_FOR_INITIATOR ^ ROUTER_FOR_TARGET);
    return nid_with_number(rig_nodes[INITIATOR].ni, number);
}

static struct lnet_ni *open_ni(struct lnet_node *node, net_id net)
{
    static unsigned hosts;
    char soft[LND_INTERFACE_SIZE];

    snprintf(soft, sizeof soft, "soft:127.%d.%d.%u", 1 + getpid() / 256 % 254, getpid() % 256,
             ++hosts);
    return stack_open(node, (struct stack_ni){.net = net,
                                              .interface = net == O2IB_NET ? soft
                                                           : net == NET    ? "fabric"
                                                                           : "far",
                                              .tunables = config_ni_default(net).tunables});
}

static void open_node(enum end end, unsigned workers, net_id net)
{
    struct rig_node *rig = &rig_nodes[end];
    const struct config config = config_default();
    struct lnet_settings settings = running_settings(&config);
    struct server *server;
    struct error error;

    settings.workers = workers;
    settings.seed = 1;
    rig->node = stack_create(settings, monotonic_now());
    rig->address.sun_family = AF_UNIX;
    snprintf(rig->address.sun_path, sizeof rig->address.sun_path, "node-%d.sock", end);
    VERIFY(server_open(rig->node, rig->address.sun_path, &server, &error) == 0, "%s", error.text);
    rig->ni = open_ni(rig->node, net);
    for (unsigned i = 0; lnet_node_loop(rig->node, i); i++)
        worker_stop(lnet_node_loop(rig->node, i));
}

static void add_route(enum end end, net_id net, struct nid gateway)
{
    stack_set_route(rig_nodes[end].node,
                    (struct lnet_route){.net = net, .gateway = gateway, .hops = 1});
}

/* The fabric joins the devices in pairs, in the order in which they are opened. */
static void open_router_and_target(unsigned workers)
{
    struct rig_node *router = &rig_nodes[ROUTER];

    open_node(ROUTER, workers, NET);
    struct lnet_ni *far = open_ni(router->node, FAR_NET);

    open_node(TARGET, workers, FAR_NET);
    lnet_router_switch(router->node, true);
    add_route(INITIATOR, FAR_NET, nid_with_number(router->ni, ROUTER_FOR_INITIATOR));
    add_route(TARGET, NET, nid_with_number(far, ROUTER_FOR_TARGET));
}

void rig_open(unsigned workers, enum rig_kind kind)
{
    const net_id net = kind == RIG_O2IB ? O2IB_NET : NET;

    rcu_thread_begin();
    open_node(INITIATOR, workers, net);
    if (kind == RIG_ROUTED)
        open_router_and_target(workers);
    else
        open_node(TARGET, workers, net);
    rig_rest(0);
}
