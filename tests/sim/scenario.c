#include "scenario.h"

#include "client.h"
#include "core.h"
#include "lnet/client.h"
#include "plumbing.h"
#include "rules.h"
#include "traffic.h"

#define SETTLING_TIME (120 * SECOND)
#define RECOVERY_TRIES 7
#define RECOVERY_LENGTH 9000U

/* Longer than a handshake backs off, and than an idle connection lives. */
#define EXPIRY_TIME (800 * SECOND)

static struct {
    bool calm;           /* nothing goes wrong but the order of things, so all must succeed */
    bool renumbers;      /* a device may give other QP numbers after a restart */
    unsigned mishaps[4]; /* the kinds that this run has */
    bool winding_down;
    uint64_t awaited_frame;
    bool lazy[HOSTS_MAX];
} run;

static struct host *draw_host(void)
{
    return &world.hosts[draw(world.host_count)];
}

static struct adapter *draw_adapter(void)
{
    struct host *host = draw_host();

    return host_adapter(host, draw(host->plan.rails));
}

static nanos draw_duration(void)
{
    return draw_time(one_in(2) ? 100 * MICROSECOND : 100 * MILLISECOND, 3 * SECOND);
}

/* Often short, so that frames of the last life are still about. */
static nanos draw_absence(void)
{
    return one_in(2) ? draw_time(100 * MICROSECOND, MILLISECOND) : draw_duration();
}

/* Most runs lack any one fault, so that the others get far. */
static unsigned draw_rate(unsigned often, unsigned seldom)
{
    if (run.calm || !one_in(5))
        return 0;
    return one_in(2) ? often : seldom;
}

static struct weather draw_weather(void)
{
    struct weather weather = {.queue_limit = DEVICE_QUEUES_MAX, .address_limit = ADAPTERS_MAX};

    weather.latency = DRAW_FROM(10, 100, 100, 1000) * MICROSECOND;
    weather.delay_rate = DRAW_FROM(0, 5, 20);
    weather.longest_delay = (run.calm ? 5 : DRAW_FROM(5, 50, 1500)) * MILLISECOND;
    weather.send_completion_hold = one_in(4) ? 3 * weather.latency : 0;
    weather.read_completion_hold = draw_rate(2, 100) * MILLISECOND;
    weather.patience = DRAW_FROM(20, 300, 2500) * MILLISECOND;
    weather.work_failure_rate = draw_rate(10, 50);
    weather.post_failure_rate = draw_rate(15, 60);
    weather.bounce_rate = one_in(4) ? DRAW_FROM(2, 8) : 0;
    weather.key_failure_rate = draw_rate(12, 40);
    weather.wrong_qkey_outcome = draw(3);
    weather.send_depth = DRAW_FROM(2, 8, 1024, 1024);
    weather.receive_depth = DRAW_FROM(2, 8, 1024, 1024);
    if (draw_rate(1, 1))
        weather.queue_limit = DRAW_FROM(2, 3);
    if (draw_rate(1, 0))
        weather.address_limit = DRAW_FROM(1, 2, 3);
    return weather;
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
    plan.settings.tcp_fallback = one_in(3);
    plan.tunables.peer_timeout = DRAW_FROM(2, 180, 180, 400);
    plan.tunables.peer_credits = DRAW_FROM(1, 3, 128);
    plan.tunables.credits = DRAW_FROM(2, 256);
    return plan;
}

static void set_lazy(struct host *host, bool lazy)
{
    if (run.lazy[host - world.hosts] != lazy)
        lnet_portal_set_lazy(host->node, LAZY_PORTAL, lazy);
    run.lazy[host - world.hosts] = lazy;
}

static void start(struct host *host)
{
    for (unsigned rail = 0; rail < RAILS_MAX && run.renumbers; rail++)
        host_adapter(host, rail)->first_qp_number = (uint16_t)draw(3);
    host_start(host);
    run.lazy[host - world.hosts] = false;
    set_lazy(host, true);
}

static void start_again(void *argument)
{
    struct host *host = argument;

    if (run.winding_down || host_is_up(host))
        return;
    if (host->node) {
        sim_after(draw_time(MILLISECOND, SECOND), start_again, host);
        return;
    }
    sim.tallies[TALLY_RESTARTS]++;
    start(host);
}

static void cut(struct adapter *from, const struct adapter *to, nanos duration)
{
    from->cut_until[adapter_index(to)] = sim.now + duration;
}

static void isolate(struct adapter *adapter, nanos duration)
{
    TRACE("%s is cut off for %ju us", adapter->name, duration / MICROSECOND);
    for (unsigned i = 0; i < ADAPTERS_MAX; i++) {
        cut(adapter, &fabric.adapters[i], duration);
        cut(&fabric.adapters[i], adapter, duration);
    }
}

/* The mishaps. Each gets a host that is up. */

static void restart(struct host *host)
{
    nanos absence = draw_absence();

    if (one_in(3)) {
        host_stop(host);
    } else {
        host_crash(host);
        for (unsigned rail = one_in(3) ? 0 : RAILS_MAX; rail < RAILS_MAX; rail++)
            isolate(host_adapter(host, rail), absence); /* the whole machine has gone */
    }
    sim_after(absence, start_again, host);
}

static void partition(struct host *host)
{
    struct adapter *near = host_adapter(host, draw(host->plan.rails));
    struct adapter *far = draw_adapter();
    nanos duration = draw_duration();
    bool both_ways = one_in(2);

    if (near == far) {
        isolate(near, duration);
        return;
    }
    TRACE("%s %s %s is cut for %ju us", near->name, both_ways ? "<>" : ">", far->name,
          duration / MICROSECOND);
    cut(near, far, duration);
    if (both_ways)
        cut(far, near, duration);
}

static void kill_client(struct host *host)
{
    struct client *client = client_at(host, draw(CLIENTS_PER_HOST));

    if (client) {
        sim.tallies[TALLY_KILLS]++;
        client_kill(client);
    }
}

static void unlink_job(struct host *host)
{
    struct job *job = job_draw_recent();

    (void)host;
    if (job)
        job_unlink(job);
}

static void stall(struct host *host)
{
    unsigned threads = host->plan.settings.workers + 1;
    unsigned only = draw(2 * threads);
    nanos duration = draw_duration();

    for (unsigned i = 0; i < threads; i++) {
        if (i == only || only >= threads)
            host_stall(host, i, duration);
    }
}

static void withhold_receives(struct host *host)
{
    struct adapter *adapter = host_adapter(host, draw(host->plan.rails));

    adapter->busy_until = sim.now + draw_duration();
    TRACE("%s has no receives for %ju us", adapter->name,
          (adapter->busy_until - sim.now) / MICROSECOND);
}

static void relieve(void *client)
{
    client_set_congested(client, false);
}

static void congest(struct host *host)
{
    struct client *client = client_at(host, draw(CLIENTS_PER_HOST));

    if (client) {
        client_set_congested(client, true);
        sim_after(draw_duration(), relieve, client);
    }
}

static void toggle_laziness(struct host *host)
{
    TRACE("%c's portal %u changes its laziness", host->name, LAZY_PORTAL);
    set_lazy(host, !run.lazy[host - world.hosts]);
}

static void break_device(struct host *host)
{
    struct verbs_device *device = host_adapter(host, draw(host->plan.rails))->device;
    struct verbs_queue *queue = device ? device->queues[draw(WORKERS_MAX + 1)] : NULL;

    if (!device || !one_in(2))
        return;
    TRACE("%s loses %s", device->adapter->name, queue ? "a queue pair" : "its device");
    if (queue)
        queue_break(queue);
    else
        device_fail(device, true);
}

static void fall_idle(struct host *host)
{
    (void)host;
    if (one_in(2) && world_run_until(operations_have_ended, SETTLING_TIME)) {
        jobs_unlink_all();
        world_doze(DRAW_FROM(5, 170, 280, 320, 490, 520, 720) * SECOND);
    }
}

static void add_interfaces(void *argument)
{
    struct host *host = argument;

    for (unsigned rail = 0; rail < host->plan.rails && host_is_up(host); rail++) {
        if (!host->nis[rail])
            host_open_rail(host, rail);
    }
}

static void delete_interface(struct host *host)
{
    unsigned rail = draw(host->plan.rails);

    if (host->nis[rail])
        host_close_rail(host, rail);
    sim_after(draw_absence(), add_interfaces, host);
}

static void delete_peer(struct host *host)
{
    const struct host *peer = draw_host();

    host_forget(host, &peer->nids[draw(peer->plan.rails)]);
}

static void disconnect(struct host *host)
{
    unsigned rail = draw(host->plan.rails);
    struct lnet_ni *ni = host->nis[rail];

    if (!ni)
        return;
    TRACE("%s closes its connections", ni->interface);
    host_adapter(host, rail)->device->setbacks++; /* its probes start afresh */
    world_enter(host->node->control);
    lnet_ni_disconnect(ni, NULL);
}

static void (*const mishaps[])(struct host *) = {
    restart,           restart,          partition,       partition,
    kill_client,       unlink_job,       unlink_job,      stall,
    withhold_receives, congest,          toggle_laziness, break_device,
    fall_idle,         delete_interface, delete_peer,     disconnect,
};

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
    struct host *host = draw_host();

    if (!run.calm && one_in(3) && host_is_up(host))
        mishaps[run.mishaps[draw(ARRAY_LENGTH(run.mishaps))]](host);
    else
        traffic_exchange(run.calm);
    pause_a_little();
}

static void repair(struct host *host, unsigned rail)
{
    const struct verbs_device *device = host_adapter(host, rail)->device;

    if (device && (device->gone || device->closes_abruptly))
        host_close_rail(host, rail);
    if (!host->nis[rail])
        host_open_rail(host, rail);
}

static bool no_host_is_stopping(void)
{
    for (unsigned i = 0; i < world.host_count; i++) {
        if (world.hosts[i].stopping)
            return false;
    }
    return true;
}

static bool is_settled(void)
{
    return world_is_quiet() && rules_all_answered();
}

static void settle(void)
{
    CHECK(world_run_until(operations_have_ended, SETTLING_TIME),
          "final event: an operation has outlived its time-out");
    if (run.calm)
        world_run_for(100 * MILLISECOND); /* a PUT that has ended may still wait for its entry */
    jobs_unlink_all();
    if (!world_run_until(is_settled, SETTLING_TIME)) {
        rules_check_answered();
        sim_fail("leak: the nodes are idle, with %u objects out of their pools",
                 memory_pooled_objects());
    }
    for (unsigned i = 0; i < world.host_count; i++)
        host_check_idle(&world.hosts[i]);
}

static void heal(void)
{
    TRACE("all faults end");
    fabric_heal();
    run.winding_down = true;
    world_run_until(no_host_is_stopping, SETTLING_TIME);
    for (struct host *host = world.hosts; host < world.hosts + world.host_count; host++) {
        if (!host->node)
            start(host);
        for (unsigned rail = 0; rail < host->plan.rails; rail++)
            repair(host, rail);
    }
}

/* Whatever has happened, a host can reach another again. A first try may find out what it was. */
static void check_recovery(void)
{
    struct host *from = draw_host();
    struct host *to = draw_host();
    const struct nid *target = &to->nids[draw(to->plan.rails)];
    enum lnet_type type = one_in(2) ? LNET_PUT : LNET_GET;

    for (unsigned i = 0; i < RECOVERY_TRIES; i++) {
        struct job *entry = traffic_offer(to, type, RECOVERY_LENGTH);
        struct job *job = traffic_move(from, target, entry, type, 0, RECOVERY_LENGTH, SECOND << i);

        world_run_until(operations_have_ended, SETTLING_TIME);
        if (job ? job_status(job) == 0 : i == RECOVERY_TRIES - 1)
            return;
        world_run_for(SECOND);
    }
    sim_fail("progress: %c cannot reach %c, long after the last fault", from->name, to->name);
}

static void check_expiry(void)
{
    world_doze(EXPIRY_TIME);
    for (unsigned i = 0; i < ADAPTERS_MAX; i++) {
        const struct verbs_device *device = fabric.adapters[i].device;

        CHECK(!device || device->address_count == 0, "leak: %s keeps an idle address handle",
              fabric.adapters[i].name);
    }
}

void scenario_run(uint64_t seed)
{
    sim_begin(seed);
    run = (__typeof__(run)){.calm = one_in(8)};
    run.renumbers = one_in(4);
    for (unsigned i = 0; i < ARRAY_LENGTH(run.mishaps); i++)
        run.mishaps[i] = draw(ARRAY_LENGTH(mishaps));

    const struct weather weather = draw_weather();
    unsigned half_open_rate = one_in(8) ? 2 : 0;
    bool small_nids = one_in(3);

    world_begin(&weather, half_open_rate, DRAW_FROM(20, 150, 500) * MICROSECOND);
    for (unsigned count = DRAW_FROM(2, 2, 2, 3, 3, HOSTS_MAX); count; count--) {
        const struct host_plan plan = draw_plan(small_nids);

        start(host_create(&plan));
    }
    for (unsigned count = 6 + draw(36); count; count--)
        act();
    if (one_in(2))
        world_run_for(draw_duration());
    heal();
    settle();
    check_recovery();
    settle();
    if (run.calm && one_in(4))
        check_expiry();
    world_end();
}
