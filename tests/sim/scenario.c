#include "scenario.h"

#include "client.h"
#include "core.h"
#include "disruption.h"
#include "plumbing.h"
#include "rules.h"
#include "traffic.h"

#include <errno.h>

/* Four times the largest slab, like the least that a configuration allows. */
#define SMALL_ROUTER_MEMORY (64U << 10)

#define RECOVERY_TRIES 7
#define RECOVERY_LENGTH 9000U

/* Longer than a handshake backs off, and than an idle connection lives. */
#define EXPIRY_TIME (800 * SECOND)

/* A gateway that was still starting at its first check is checked again after 5 s. */
#define GATEWAY_START_TIME (6 * SECOND)

static struct {
    bool calm;      /* nothing goes wrong but the order of things, so all must succeed */
    bool rails_die; /* in a calm run */
    struct lnet_limits small_limits;
    uint64_t awaited_frame;
} run;

/* Most runs lack any one fault, so that the others get far. */
static unsigned draw_rate(unsigned often, unsigned seldom)
{
    if (run.calm || !one_in(5))
        return 0;
    return one_in(2) ? often : seldom;
}

static struct conditions draw_conditions(void)
{
    struct conditions conditions = {.qp_limit = MOCK_QPS_MAX, .ah_limit = ADAPTERS_MAX};

    conditions.latency = DRAW_FROM(10, 100, 100, 1000) * MICROSECOND;
    conditions.delay_rate = DRAW_FROM(0, 5, 20);
    conditions.longest_delay = (run.calm ? 5 : DRAW_FROM(5, 50, 1500)) * MILLISECOND;
    conditions.send_completion_hold = one_in(4) ? 3 * conditions.latency : 0;
    conditions.read_completion_hold = draw_rate(2, 100) * MILLISECOND;
    conditions.patience = DRAW_FROM(20, 300, 2500) * MILLISECOND;
    conditions.work_failure_rate = draw_rate(10, 50);
    conditions.post_failure_rate = draw_rate(15, 60);
    conditions.bounce_rate = one_in(4) ? DRAW_FROM(2, 8) : 0;
    conditions.mr_failure_rate = draw_rate(12, 40);
    conditions.wrong_qkey_outcome = draw(3);
    conditions.lacks_channels =
        run.calm && one_in(16); /* seldom, since every nap is a loop iteration */
    conditions.send_depth = DRAW_FROM(2, 8, 1024, 1024);
    conditions.receive_depth = DRAW_FROM(2, 8, 1024, 1024);
    if (draw_rate(1, 1))
        conditions.qp_limit = DRAW_FROM(2, 3);
    if (draw_rate(1, 0))
        conditions.ah_limit = DRAW_FROM(1, 2, 3);
    return conditions;
}

/* A host of a cluster. A router is on two IP networks, and comes before the other hosts. */
struct member {
    bool has_efa;
    unsigned tcp_nets;
};

#define EFA     \
    {           \
        true, 0 \
    }
#define BOTH    \
    {           \
        true, 1 \
    }
#define IP(net)            \
    {                      \
        false, 1U << (net) \
    }
#define EFA_ROUTER \
    {              \
        true, 3    \
    }
#define IP_ROUTER(net)     \
    {                      \
        false, 3U << (net) \
    }

static const struct member clusters[][HOSTS_MAX] = {
    {EFA, EFA},
    {EFA, EFA},
    {EFA, EFA},
    {EFA, EFA, EFA},
    {EFA, EFA, EFA},
    {EFA, EFA, EFA, EFA},
    {BOTH, BOTH},
    {BOTH, BOTH},
    {BOTH, BOTH, BOTH},
    {IP(0), IP(0)},
    {IP(0), IP(0), IP(0)},
    {EFA_ROUTER, BOTH, IP(1)},
    {EFA_ROUTER, BOTH, BOTH, IP(1)},
    {IP_ROUTER(0), IP(0), IP(1)},
    {EFA_ROUTER, EFA_ROUTER, BOTH, IP(1)},
    {EFA_ROUTER, IP_ROUTER(1), BOTH, IP(2)},
};

static struct host_plan draw_plan(const struct member *member)
{
    struct host_plan plan = {.tcp_nets = member->tcp_nets};

    plan.rails = member->has_efa ? DRAW_FROM(1, 1, 2) : 0;
    if (__builtin_popcount(member->tcp_nets) > 1)
        plan.settings.router_memory = world.is_small ? SMALL_ROUTER_MEMORY : 4 * LNET_MTU;
    plan.has_server = one_in(3);
    plan.settings.limits = world.is_small ? &run.small_limits : NULL;
    plan.settings.workers = DRAW_FROM(1, 1, 2, WORKERS_MAX);
    plan.settings.transaction_timeout = (run.calm ? 10 : DRAW_FROM(2, 3, 5)) * SECOND;
    plan.settings.retry_count = run.rails_die ? 2 : draw(3);
    plan.settings.health_sensitivity = run.rails_die ? 100 : DRAW_FROM(0, 100, 500);
    plan.settings.recovery_interval = SECOND;
    plan.settings.discovery = !one_in(3) || run.rails_die;
    plan.settings.fallback = one_in(3) || run.rails_die;
    plan.tunables.peer_timeout = DRAW_FROM(2, 180, 180, 400);
    plan.tunables.peer_credits = DRAW_FROM(1, 3, 128);
    plan.tunables.credits = DRAW_FROM(2, 256);
    return plan;
}

/* An IMMEDIATE that must wait is kept in a send slab, and is lost if there is none. */
static void draw_small_limits(bool is_routed)
{
    bool has_few_send_slabs = one_in(2) && !(run.calm && is_routed);

    run.small_limits = lnet_default_limits;
    if (has_few_send_slabs)
        run.small_limits.send_slab_bytes = 32U << 10;
    if (has_few_send_slabs && run.calm)
        return;
    run.small_limits.lazy_worker = (struct lnet_lazy_load){2, 32U << 10};
    run.small_limits.lazy_portal = (struct lnet_lazy_load){1, 16U << 10};
}

/* With o2ib on its last network, and perhaps on others. EFA's small NIDs need tcp0. */
static const struct member *draw_o2ib_cluster(void)
{
    const struct member *members;
    unsigned nets;

    do {
        members = clusters[draw(ARRAY_LENGTH(clusters))];
        nets = members[0].tcp_nets | members[1].tcp_nets;
    } while (members->has_efa && nets <= 1);
    for (unsigned net = members->has_efa; nets >> net; net++) {
        if (nets >> net == 1 || one_in(2))
            world.ip_lnds[net] = DRAW_FROM(IP_ROCE, IP_IWARP);
    }
    world.has_o2ib = true;
    return members;
}

static void start_cluster(void)
{
    const struct member *members =
        sim.seed % 4 == 3 ? draw_o2ib_cluster() : clusters[draw(ARRAY_LENGTH(clusters))];
    bool is_routed = __builtin_popcount(members->tcp_nets) > 1;

    /* Probes to dead rails can fill a send queue of two slots for longer than a time-out. */
    run.rails_die = run.calm && one_in(3) && fabric.conditions.send_depth > 2;
    world.split_rate = 4;
    world.is_small = one_in(2);
    draw_small_limits(is_routed);
    for (unsigned i = 0; i < HOSTS_MAX && (members[i].has_efa || members[i].tcp_nets); i++) {
        const struct host_plan plan = draw_plan(&members[i]);

        host_create(&plan);
    }
    if (run.rails_die)
        disruption_kill_rails();
    for (unsigned i = 0; i < world.host_count; i++)
        disruption_start_host(&world.hosts[i]);
    if (world.is_routed && (run.calm || one_in(2)))
        world_run_for(GATEWAY_START_TIME);
}

static uint64_t frames_so_far(void)
{
    return sim.tallies[TALLY_FRAMES] + sim.tallies[TALLY_SEGMENTS];
}

static bool has_moved_on(void)
{
    return frames_so_far() >= run.awaited_frame;
}

/* Counting frames stops in the middle of a handshake or a transfer, as a time seldom does. */
static void pause_a_little(void)
{
    run.awaited_frame = frames_so_far() + 1 + draw(12);
    if (one_in(2))
        world_run_until(has_moved_on, 5 * MILLISECOND);
    else if (!one_in(4))
        world_run_for(draw_time(20 * MICROSECOND, one_in(4) ? SECOND : 4 * MILLISECOND));
}

static void act(void)
{
    if (!run.calm && one_in(3))
        disruption_strike();
    else
        traffic_exchange(run.calm);
    pause_a_little();
}

static bool is_at_rest(void)
{
    bool rests = world_is_quiet() && rules_all_answered();

    for (unsigned i = 0; i < world.host_count && rests; i++)
        rests = stack_references_are_back(world.hosts[i].node);
    return rests;
}

static void settle(void)
{
    CHECK(world_run_until(operations_have_ended, RECOVERY_TIME),
          "final event: an operation has outlived its time-out");
    if (run.calm)
        world_run_for(2 *
                      SECOND); /* a PUT that has ended may still wait for a router or its entry */
    jobs_unlink_all();
    for (unsigned i = 0; i < world.host_count; i++)
        host_set_lazy(&world.hosts[i], false); /* or PUTs would wait there for an entry */
    if (!world_run_until(is_at_rest, RECOVERY_TIME)) {
        rules_check_answered();
        sim_fail(
            "leak: the nodes are idle, with %u objects out of their pools or a reference to an NI",
            memory_pooled_objects());
    }
    for (unsigned i = 0; i < world.host_count; i++) {
        stack_check_idle(world.hosts[i].node);
        host_set_lazy(&world.hosts[i], true);
    }
}

/* A region whose key could not be replaced stays without one, so its client must start again. */
static void replace_client(struct host *host)
{
    struct client *client = client_at(host, 0);

    if (client)
        client_kill(client);
}

/* Whatever has happened, a host can reach another again. A first try may find out what it was. */
static void check_recovery(nanos faults_lasted)
{
    struct host *from = draw_host();
    struct host *to = draw_host();
    const struct nid *target = host_draw_nid(to, from);
    enum lnet_type type = one_in(2) ? LNET_PUT : LNET_GET;

    if (nid_is_any(target))
        return;
    world_run_for(MILLISECOND); /* for dead clients to leave their places */
    for (unsigned i = 0; i < RECOVERY_TRIES; i++) {
        struct job *entry = traffic_offer(to, type, RECOVERY_LENGTH);
        struct job *job = traffic_move(from, target, entry, type, 0, RECOVERY_LENGTH, SECOND << i);

        world_run_until(operations_have_ended, RECOVERY_TIME);
        if (!job || job_status(job) == 0) /* no job: the run's memory is used up */
            return;
        if (job_status(job) == -ENOMEM && fabric.mrs_refused)
            replace_client(type == LNET_PUT ? from : to);
        /*
         * A handshake may have backed off for as long as the faults lasted. A route that is down
         * waits for its next ping, and then for the device's time-out on each stale rail.
         */
        world_doze(i == RECOVERY_TRIES / 2 ? MAX(faults_lasted, 10 * SECOND) : SECOND);
    }
    sim_fail("progress: %c cannot reach %c, long after the last fault", from->name, to->name);
}

static void check_expiry(void)
{
    for (unsigned i = 0; i < world.host_count; i++)
        clients_dismiss(&world.hosts[i]);
    world_doze(EXPIRY_TIME);
    for (unsigned i = 0; i < ADAPTERS_MAX; i++) {
        const struct device *device = fabric.adapters[i].device;

        CHECK(!device || device_mr_count(device) == device->idle_mrs, "leak: %s keeps an MR",
              fabric.adapters[i].name);
        CHECK(!device || device->mock.ah_count == 0 || world.is_routed,
              "leak: %s keeps an idle address handle", fabric.adapters[i].name);
    }
}

void scenario_run(uint64_t seed)
{
    sim_begin(seed);
    run.calm = one_in(8);
    disruptions_begin();

    const struct conditions conditions = draw_conditions();
    unsigned half_open_rate = one_in(8) ? 2 : 0;

    world_begin(&conditions, half_open_rate, DRAW_FROM(20, 150, 500) * MICROSECOND);
    start_cluster();
    for (unsigned count = 6 + draw(36); count; count--)
        act();
    if (run.rails_die)
        world_run_until(operations_have_ended, RECOVERY_TIME);
    disruptions_end();
    settle();
    check_recovery(sim.now - SIM_START);
    settle();
    if (run.calm && one_in(4))
        check_expiry();
    world_end();
}
