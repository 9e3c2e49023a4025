#include "disruption.h"

#include "client.h"
#include "core.h"
#include "lnd/efa/frame.h"
#include "lnet/client.h"
#include "traffic.h"

#include <errno.h>

static struct {
    bool renumbers;    /* a device may give other QP numbers after a restart */
    unsigned kinds[4]; /* of disruption, that this run has */
    bool disturbs_o2ib;
    bool over;
    bool lazy[HOSTS_MAX];
} run;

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

void host_set_lazy(struct host *host, bool lazy)
{
    if (run.lazy[host - world.hosts] != lazy)
        lnet_portal_set_lazy(host->node, LAZY_PORTAL, lazy);
    run.lazy[host - world.hosts] = lazy;
}

void disruption_start_host(struct host *host)
{
    for (unsigned rail = 0; rail < RAILS_MAX && run.renumbers; rail++)
        host_adapter(host, rail)->first_qp_number = (uint16_t)draw(3);
    host_start(host);
    run.lazy[host - world.hosts] = false;
    host_set_lazy(host, true);
}

static void start_again(void *argument)
{
    struct host *host = argument;

    if (run.over || host_is_up(host))
        return;
    if (host->node) {
        sim_after(draw_time(MILLISECOND, SECOND), start_again, host);
        return;
    }
    sim.tallies[TALLY_RESTARTS]++;
    disruption_start_host(host);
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

/* The disruptions. Each gets a host that is up. */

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

/* Only a revocation needs a new key, so it comes with an unlink. */
static void withhold_keys(struct host *host)
{
    struct adapter *adapter = host_adapter(host, draw(host->plan.rails));

    TRACE("%s has no more keys", adapter->name);
    adapter->no_mrs_until = sim.now + draw_time(SECOND, 4 * SECOND);
    unlink_job(host);
}

static void withhold_handles(struct host *host)
{
    struct adapter *adapter = host_adapter(host, draw(host->plan.rails));

    TRACE("%s has no more address handles", adapter->name);
    adapter->no_ahs_until = sim.now + (one_in(4) ? 6 * SECOND : draw_duration());
}

static void remove_fault_rules(void *argument)
{
    struct host *host = argument;

    if (host->node)
        host_remove_faults(host);
}

/* The actions left out are there to break the protocol. */
static void add_fault_rule(struct host *host)
{
    struct lnet_fault_spec spec = {.status = -EIO};

    spec.action = DRAW_FROM(LNET_FAULT_DROP, LNET_FAULT_ERROR, LNET_FAULT_DELAY, LNET_FAULT_DELAY,
                            LNET_FAULT_FAIL_POST, LNET_FAULT_FAIL_COMPLETION, LNET_FAULT_NO_BUFFER);
    spec.types = one_in(2) ? 0 : draw(2U << EFA_FAULT_READ);
    spec.rate = DRAW_FROM(1, 2, 5);
    spec.latency = draw_duration();
    host_add_fault(host, &spec);
    sim_after(draw_duration(), remove_fault_rules, host);
}

/* What is under way gets the time to reach its deadline, with traffic still to come. */
static void let_time_pass(struct host *host)
{
    (void)host;
    world_run_for(draw_time(500 * MILLISECOND, 3 * SECOND));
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
    host_set_lazy(host, !run.lazy[host - world.hosts]);
}

static void break_device(struct host *host)
{
    struct device *device = host_adapter(host, draw(host->plan.rails))->device;
    struct mock_qp *queue = device ? device->mock.qps[draw(WORKERS_MAX + 1)] : NULL;

    if (!device || !one_in(2))
        return;
    TRACE("%s loses %s", device->adapter->name, queue ? "a queue pair" : "its device");
    device->closes_abruptly |= queue != NULL;
    if (queue)
        mock_break_qp(queue);
    else
        device_fail(device, true);
}

static void fall_idle(struct host *host)
{
    (void)host;
    if (one_in(2) && world_run_until(operations_have_ended, RECOVERY_TIME)) {
        jobs_unlink_all();
        world_doze(DRAW_FROM(5, 170, 280, 320, 490, 520, 720) * SECOND);
    }
}

static void add_interfaces(void *argument)
{
    struct host *host = argument;

    if (host_is_up(host) && lnet_node_is_removing(host->node)) {
        sim_after(10 * MILLISECOND, add_interfaces, host);
        return;
    }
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
    const struct nid *nid = host_draw_nid(peer, host);

    if (!host_is_router(peer)) /* a gateway cannot be deleted */
        host_forget(host, nid);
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

static void cut_tcp(struct host *host)
{
    tcp_cut(host, draw_duration());
}

static void reset_tcp(struct host *host)
{
    tcp_reset(host, DRAW_FROM(1, 3));
}

static void restore_o2ib(void *argument)
{
    struct host *host = argument;

    for (unsigned net = 0; net < TCP_NETS && host_is_up(host); net++) {
        if (host->is_lost[net] && host->nis[RAILS_MAX + net])
            host_close_o2ib(host, net, 0);
        if (lnet_node_is_removing(host->node)) {
            sim_after(10 * MILLISECOND, restore_o2ib, host);
            return;
        }
        if (host->plan.tcp_nets >> net & 1 && !host->nis[RAILS_MAX + net])
            host_reopen_o2ib(host, net);
    }
}

static void disturb_o2ib(struct host *host)
{
    unsigned net = draw(TCP_NETS);
    struct lnet_ni *ni = host->nis[RAILS_MAX + net];

    if (!ni || world.ip_lnds[net] == IP_TCP || host->is_lost[net])
        return;
    if (one_in(2)) {
        TRACE("%s closes its connections", ni->interface);
        world_enter(host->node->control);
        lnet_ni_disconnect(ni, NULL);
        return;
    }
    host->is_lost[net] = one_in(2);
    if (host->is_lost[net])
        rc_lose(ni);
    else
        host_close_o2ib(host, net, draw(2) * SECOND);
    sim_after(draw_absence(), restore_o2ib, host);
}

static void resume_routing(void *argument)
{
    struct host *host = argument;

    if (host_is_up(host))
        host_set_routing(host, true);
}

static void suspend_routing(void)
{
    struct host *host = &world.hosts[draw(2)]; /* the routers come first */

    if (host_is_up(host) && host_is_router(host)) {
        host_set_routing(host, false);
        sim_after(2 * draw_duration(), resume_routing, host);
    }
}

static void (*const disruptions[])(struct host *) = {
    restart,           restart,          partition,       partition,
    kill_client,       unlink_job,       unlink_job,      stall,
    withhold_receives, congest,          toggle_laziness, break_device,
    fall_idle,         delete_interface, delete_peer,     disconnect,
    withhold_keys,     withhold_handles, add_fault_rule,  add_fault_rule,
    let_time_pass,     cut_tcp,          reset_tcp,
};

/* Either all of EFA is blocked and TCP is left, or the second rail of each host that has one. */
void disruption_kill_rails(void)
{
    bool all = world.hosts[0].plan.tcp_nets && one_in(2);

    world.has_dead_rails = true;
    for (unsigned i = 0; i < ADAPTERS_MAX; i++) {
        if (all || i % RAILS_MAX)
            isolate(&fabric.adapters[i], RECOVERY_TIME);
    }
    for (unsigned i = 0; i < ADAPTERS_MAX; i++) { /* a message to its own host does not leave it */
        for (unsigned rail = 0; rail < RAILS_MAX; rail++)
            cut(&fabric.adapters[i], &fabric.adapters[i - i % RAILS_MAX + rail], 0);
    }
}

void disruptions_begin(void)
{
    run = (__typeof__(run)){.renumbers = one_in(4), .disturbs_o2ib = sim.seed % 8 == 7};
    for (unsigned i = 0; i < ARRAY_LENGTH(run.kinds); i++)
        run.kinds[i] = draw(ARRAY_LENGTH(disruptions));
}

void disruption_strike(void)
{
    struct host *host = draw_host();

    if (world.is_routed && one_in(8))
        suspend_routing();
    else if (host_is_up(host) && run.disturbs_o2ib && world.has_o2ib && one_in(2))
        disturb_o2ib(host);
    else if (host_is_up(host))
        disruptions[run.kinds[draw(ARRAY_LENGTH(run.kinds))]](host);
}

static bool no_host_is_removing(void)
{
    for (unsigned i = 0; i < world.host_count; i++) {
        if (world.hosts[i].node && lnet_node_is_removing(world.hosts[i].node))
            return false;
    }
    return true;
}

static void repair(struct host *host, unsigned rail)
{
    const struct device *device = host_adapter(host, rail)->device;

    if (host->nis[rail] && (device->gone || device->closes_abruptly))
        host_close_rail(host, rail);
    CHECK(world_run_until(no_host_is_removing, 30 * SECOND), "progress: an NI is never destroyed");
    if (!host->nis[rail])
        host_open_rail(host, rail);
}

static bool o2ib_is_restored(void)
{
    for (const struct host *host = world.hosts; host < world.hosts + world.host_count; host++) {
        for (unsigned net = 0; net < TCP_NETS; net++) {
            if (host->plan.tcp_nets >> net & 1 &&
                (host->is_lost[net] || !host->nis[RAILS_MAX + net]))
                return false;
        }
    }
    return true;
}

static bool no_host_is_stopping(void)
{
    for (unsigned i = 0; i < world.host_count; i++) {
        if (world.hosts[i].stopping)
            return false;
    }
    return true;
}

void disruptions_end(void)
{
    if (one_in(2))
        world_run_for(draw_duration());
    TRACE("all faults end");
    fabric_heal();
    tcp_heal();
    run.over = true;
    world_run_until(no_host_is_stopping, RECOVERY_TIME);
    for (struct host *host = world.hosts; host < world.hosts + world.host_count; host++) {
        if (!host->node)
            disruption_start_host(host);
        host_remove_faults(host);
        if (host_is_router(host))
            host_set_routing(host, true);
        for (unsigned rail = 0; rail < host->plan.rails; rail++)
            repair(host, rail);
    }
    /* A gateway's EFA NID may be known only now. */
    for (struct host *host = world.hosts; host < world.hosts + world.host_count; host++) {
        if (host->node)
            host_set_routes(host);
    }
    CHECK(world_run_until(o2ib_is_restored, 30 * SECOND), "progress: an NI is never destroyed");
}
