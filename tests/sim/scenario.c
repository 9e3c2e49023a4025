#include "scenario.h"

#include "client.h"
#include "core.h"
#include "disruption.h"
#include "plumbing.h"
#include "rules.h"
#include "traffic.h"

#include <errno.h>

#define RECOVERY_TRIES 7
#define RECOVERY_LENGTH 9000U

/* Longer than a handshake backs off, and than an idle connection lives. */
#define EXPIRY_TIME (800 * SECOND)

static struct {
    bool calm; /* nothing goes wrong but the order of things, so all must succeed */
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

static struct host_plan draw_plan(bool small_nids)
{
    struct host_plan plan = {.small_nids = small_nids};

    plan.rails = DRAW_FROM(1, 1, 2);
    plan.settings.workers = DRAW_FROM(1, 1, 2, WORKERS_MAX);
    plan.settings.transaction_timeout = (run.calm ? 10 : DRAW_FROM(2, 3, 5)) * SECOND;
    plan.settings.retry_count = draw(3);
    plan.settings.health_sensitivity = DRAW_FROM(0, 100, 500);
    plan.settings.recovery_interval = SECOND;
    plan.settings.discovery = !one_in(3);
    plan.settings.fallback = one_in(3);
    plan.tunables.peer_timeout = DRAW_FROM(2, 180, 180, 400);
    plan.tunables.peer_credits = DRAW_FROM(1, 3, 128);
    plan.tunables.credits = DRAW_FROM(2, 256);
    return plan;
}

static bool has_moved_on(void)
{
    return sim.tallies[TALLY_FRAMES] >= run.awaited_frame;
}

/* Counting frames stops in the middle of a handshake or a transfer, as a time seldom does. */
static void pause_a_little(void)
{
    run.awaited_frame = sim.tallies[TALLY_FRAMES] + 1 + draw(12);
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
    return world_is_quiet() && rules_all_answered();
}

static void settle(void)
{
    CHECK(world_run_until(operations_have_ended, RECOVERY_TIME),
          "final event: an operation has outlived its time-out");
    if (run.calm)
        world_run_for(100 * MILLISECOND); /* a PUT that has ended may still wait for its entry */
    jobs_unlink_all();
    if (!world_run_until(is_at_rest, RECOVERY_TIME)) {
        rules_check_answered();
        sim_fail("leak: the nodes are idle, with %u objects out of their pools",
                 memory_pooled_objects());
    }
    for (unsigned i = 0; i < world.host_count; i++)
        host_check_idle(&world.hosts[i]);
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
    const struct nid *target = &to->nids[draw(to->plan.rails)];
    enum lnet_type type = one_in(2) ? LNET_PUT : LNET_GET;

    world_run_for(MILLISECOND); /* for dead clients to leave their places */
    for (unsigned i = 0; i < RECOVERY_TRIES; i++) {
        struct job *entry = traffic_offer(to, type, RECOVERY_LENGTH);
        struct job *job = traffic_move(from, target, entry, type, 0, RECOVERY_LENGTH, SECOND << i);

        world_run_until(operations_have_ended, RECOVERY_TIME);
        if (!job || job_status(job) == 0) /* no job: the run's memory is used up */
            return;
        if (job_status(job) == -ENOMEM && fabric.mrs_refused)
            replace_client(type == LNET_PUT ? from : to);
        /* A handshake may have backed off for as long as the faults lasted. */
        world_doze(i == RECOVERY_TRIES / 2 ? MAX(faults_lasted, SECOND) : SECOND);
    }
    sim_fail("progress: %c cannot reach %c, long after the last fault", from->name, to->name);
}

static void check_expiry(void)
{
    world_doze(EXPIRY_TIME);
    for (unsigned i = 0; i < ADAPTERS_MAX; i++) {
        const struct device *device = fabric.adapters[i].device;

        CHECK(!device || device->mock.ah_count == 0, "leak: %s keeps an idle address handle",
              fabric.adapters[i].name);
    }
}

void scenario_run(uint64_t seed)
{
    sim_begin(seed);
    run.calm = one_in(8);
    disruptions_begin();

    const struct conditions conditions = draw_conditions();
    unsigned half_open_rate = one_in(8) ? 2 : 0;
    bool small_nids = one_in(3);

    world_begin(&conditions, half_open_rate, DRAW_FROM(20, 150, 500) * MICROSECOND);
    for (unsigned count = DRAW_FROM(2, 2, 2, 3, 3, HOSTS_MAX); count; count--) {
        const struct host_plan plan = draw_plan(small_nids);

        disruption_start_host(host_create(&plan));
    }
    for (unsigned count = 6 + draw(36); count; count--)
        act();
    disruptions_end();
    settle();
    check_recovery(sim.now - SIM_START);
    settle();
    if (run.calm && one_in(4))
        check_expiry();
    world_end();
}
