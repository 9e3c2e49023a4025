#include "host.h"

#include "client.h"
#include "core.h"
#include "lib/fake_log.h"
#include "lib/fake_rcu.h"
#include "lib/kernel.h"
#include "lnd/o2ib/o2ib.h"
#include "lnd/tcp/tcp.h"
#include "lnet/peer/peer.h"
#include "plumbing.h"
#include "rules.h"
#include "server/server.h"

#define DRAIN_TIME (3 * SECOND)
#define DRAIN_CHECK_INTERVAL (100 * MILLISECOND)

struct world world;

static void trace_line(const char *line)
{
    sim_trace("log: %s", line);
}

static void end_grace_period(void *unused)
{
    (void)unused;
    rcu_wait_for_callbacks();
}

static void begin_grace_period(void)
{
    sim_after(draw_time(MICROSECOND, 20 * MILLISECOND), end_grace_period, NULL);
}

void world_begin(const struct conditions *conditions, unsigned half_open_rate, nanos longest_wakeup)
{
    world = (struct world){.longest_wakeup = longest_wakeup};
    log_observer = sim.trace ? trace_line : NULL;
    grace_observer = begin_grace_period;
    memory_begin();
    tcp_begin();
    fabric_begin(conditions);
    rules_begin(half_open_rate);
    clients_begin();
}

struct host *host_create(const struct host_plan *plan)
{
    struct host *host = &world.hosts[world.host_count];

    *host = (struct host){.name = (char)('a' + world.host_count++), .plan = *plan};
    for (size_t i = 0; i < ARRAY_LENGTH(host->nids); i++)
        host->nids[i] = nid_any;
    /* Nothing can be made or removed at this path. */
    snprintf(host->socket_path, sizeof host->socket_path, "/dev/null/%c", host->name);
    world.is_routed |= host_is_router(host);
    TRACE("%c has %u workers, %u rails, IP networks %#x, discovery %s, router memory %zu",
          host->name, plan->settings.workers, plan->rails, plan->tcp_nets,
          plan->settings.discovery ? "on" : "off", plan->settings.router_memory);
    return host;
}

struct nid host_tcp_nid(const struct host *host, unsigned net)
{
    const uint8_t address[] = {10, 0, (uint8_t)net, (uint8_t)(1 + (host - world.hosts))};

    return nid_make(world_net(net), address, sizeof address);
}

static void open_ip(struct host *host, unsigned net)
{
    const struct nid nid = host->nids[RAILS_MAX + net] = host_tcp_nid(host, net);
    struct stack_ni spec = {nid_net(&nid), "eth", host->plan.tunables, .address = nid.address};
    char device[VERBS_NAME_MAX];

    if (world.ip_lnds[net] == IP_TCP) {
        spec.tunables.lnd[TCP_CONNS_PER_PEER] = DRAW_FROM(1, 1, 2);
    } else {
        spec.tunables.lnd[O2IB_CONNS_PER_PEER] = DRAW_FROM(1, 1, 2, 4);
        snprintf(device, sizeof device, "soft:10.0.%u.%u%s", net, nid.address[3],
                 world.ip_lnds[net] == IP_IWARP ? "/iwarp" : "");
        spec.interface = device;
    }
    host->nis[RAILS_MAX + net] = stack_open(host->node, spec);
    host->is_lost[net] = false;
}

void host_reopen_o2ib(struct host *host, unsigned net)
{
    TRACE("%c opens o2ib%u", host->name, net);
    world_enter(host->node->control);
    open_ip(host, net);
    memory_note_idle_pools();
    host_set_routes(host);
}

void host_close_o2ib(struct host *host, unsigned net, nanos drain_time)
{
    TRACE("%c deletes o2ib%u", host->name, net);
    world_enter(host->node->control);
    lnet_ni_remove(host->nis[RAILS_MAX + net], drain_time);
    host->nis[RAILS_MAX + net] = NULL;
    sim.tallies[TALLY_DELETIONS]++;
}

static int open_efa(struct host *host, unsigned rail, uint64_t workers)
{
    const struct nid tcp = host_tcp_nid(host, 0);
    const struct stack_ni spec = {
        .net = net_make(NET_TYPE_EFA, 0),
        .interface = host_adapter(host, rail)->name,
        .tunables = host->plan.tunables,
        .workers = workers,
        .address = host->plan.tcp_nets & 1 ? tcp.address : NULL,
    };
    struct error error;
    int status = stack_try_open(host->node, spec, &host->nis[rail], &error);

    if (status == 0) {
        struct device *device = host_adapter(host, rail)->device;

        host->nids[rail] = host->nis[rail]->nid;
        device->idle_mrs = device_mr_count(device);
    }
    TRACE("%s opens: %s", spec.interface, status ? error.text : nid_text(&host->nids[rail]).text);
    return status;
}

void host_open_rail(struct host *host, unsigned rail)
{
    host_adapter(host, rail)->forwards = host_is_router(host);
    world_enter(host->node->control);
    if (open_efa(host, rail, 1 + draw((1U << host->plan.settings.workers) - 1)))
        open_efa(host, rail, 1); /* the device may be short of QPs */
    memory_note_idle_pools();
}

void host_close_rail(struct host *host, unsigned rail)
{
    TRACE("%s is deleted", host->nis[rail]->interface);
    host_adapter(host, rail)->device->closes_abruptly = true;
    world_enter(host->node->control);
    lnet_ni_remove(host->nis[rail], 0);
    host->nis[rail] = NULL;
    sim.tallies[TALLY_DELETIONS]++;
}

void host_drain_rail(struct host *host, unsigned rail)
{
    TRACE("%s is drained and deleted", host->nis[rail]->interface);
    world_enter(host->node->control);
    lnet_ni_remove(host->nis[rail], SECOND);
    host->nis[rail] = NULL;
}

void host_forget(struct host *host, const struct nid *peer)
{
    struct lnet_peer_ni *known = lnet_peer_ni_find(host->node, peer);

    if (!known)
        return;
    TRACE("%c deletes its peer %s", host->name, nid_text(peer).text);
    world_enter(host->node->control);
    lnet_peer_remove(host->node, known->peer);
    sim.tallies[TALLY_FORGOTTEN]++;
}

void host_set_back(const struct host *host)
{
    for (unsigned rail = 0; rail < RAILS_MAX; rail++) {
        if (host_adapter(host, rail)->device)
            host_adapter(host, rail)->device->setbacks += LONG_SETBACK;
    }
}

static void set_faking(const struct host *host, bool fakes)
{
    for (unsigned rail = 0; rail < RAILS_MAX; rail++)
        host_adapter(host, rail)->fakes_failures = fakes;
}

void host_add_fault(struct host *host, const struct lnet_fault_spec *spec)
{
    static const char *const actions[] = {
        [LNET_FAULT_DROP] = "drop",
        [LNET_FAULT_ERROR] = "error",
        [LNET_FAULT_DELAY] = "delay",
        [LNET_FAULT_FAIL_POST] = "failed post",
        [LNET_FAULT_FAIL_COMPLETION] = "failed completion",
        [LNET_FAULT_NO_BUFFER] = "no buffer",
    };
    struct error error;

    TRACE("%c gets a fault rule: %s, types %#x, one in %u", host->name, actions[spec->action],
          spec->types, spec->rate);
    world_enter(host->node->control);
    CHECK(lnet_fault_add(host->node, spec, &error) == 0, "%s", error.text);
    if (spec->action == LNET_FAULT_FAIL_POST || spec->action == LNET_FAULT_FAIL_COMPLETION) {
        set_faking(host, true);
        host_set_back(host);
    }
    sim.tallies[TALLY_FAULT_RULES]++;
}

void host_remove_faults(struct host *host)
{
    struct lnet_fault *fault;
    struct lnet_fault *next;

    world_enter(host->node->control);
    cds_list_for_each_entry_safe(fault, next, &host->node->faults, node) {
        TRACE("%c loses a fault rule", host->name);
        lnet_fault_remove(host->node, fault);
    }
    set_faking(host, false);
}

void host_start(struct host *host)
{
    struct lnet_settings settings = host->plan.settings;
    struct error error;

    TRACE("%c starts", host->name);
    settings.seed = random_next(&sim.random);
    host->node = stack_create(settings, sim.now);
    memory_note_idle_pools();
    for (unsigned i = 0; lnet_node_loop(host->node, i); i++)
        host->threads[i] = (struct thread){.ready_at = NEVER};
    world_enter(host->node->control);
    for (unsigned net = 0; net < TCP_NETS; net++) {
        if (host->plan.tcp_nets >> net & 1)
            open_ip(host, net);
    }
    memory_note_idle_pools();
    for (unsigned rail = 0; rail < host->plan.rails; rail++)
        host_open_rail(host, rail);
    CHECK(!host->plan.has_server ||
              server_open(host->node, host->socket_path, &host->server, &error) == 0,
          "%s", error.text);
    host_set_routes(host);
    if (host_is_router(host))
        host_set_routing(host, true);
}

static void begin_stop(struct host *host)
{
    host->stopping = true;
    world_enter(host->node->control);
    lnet_node_begin_stop(host->node);
    if (host->server)
        server_stop(host->server);
    clients_dismiss(host);
}

static void count_forwarded(const struct lnet_forward_counters *counters)
{
    sim.tallies[TALLY_FORWARDED] += counters->sent;
    sim.tallies[TALLY_BUFFER_WAITS] += counters->buffer_waits;
}

static void take_apart(struct host *host)
{
    world_enter(host->node->control);
    lnet_node_halt(host->node);
    for (unsigned i = 0; i < host->plan.settings.workers; i++)
        count_forwarded(&host->node->workers[i].forwarder.counters);
    server_close(host->server);
    host->server = NULL;
    clients_remove(host);
    lnet_node_destroy(host->node);
    TRACE("%c is down", host->name);
    set_faking(host, false);
    host->node = NULL;
    host->stopping = false;
    memset(host->nis, 0, sizeof host->nis);
}

static void check_drain(void *argument)
{
    struct host *host = argument;

    if (!host->stopping)
        return;
    world_enter(host->node->control);
    if (sim.now >= host->stop_deadline ||
        (lnet_node_has_drained(host->node) &&
         (!host->server || server_client_count(host->server) == 0)))
        take_apart(host);
    else
        sim_after(draw_time(MILLISECOND, DRAIN_CHECK_INTERVAL), check_drain, host);
}

void host_stop(struct host *host)
{
    TRACE("%c is told to stop", host->name);
    begin_stop(host);
    host->stop_deadline = sim.now + DRAIN_TIME;
    sim_after(0, check_drain, host);
}

void host_crash(struct host *host)
{
    TRACE("%c crashes", host->name);
    for (unsigned rail = 0; rail < RAILS_MAX; rail++) {
        if (host_adapter(host, rail)->device)
            device_fail(host_adapter(host, rail)->device, false);
    }
    tcp_reset(host, 1);
    begin_stop(host);
    take_apart(host);
}

static bool all_is_over(void)
{
    for (unsigned i = 0; i < world.host_count; i++) {
        if (world.hosts[i].node)
            return false;
    }
    return sim_next_due() == NEVER;
}

void world_end(void)
{
    for (unsigned i = 0; i < world.host_count; i++) {
        if (host_is_up(&world.hosts[i]))
            host_stop(&world.hosts[i]);
    }
    CHECK(world_run_until(all_is_over, 60 * SECOND), "the hosts do not stop");
    clients_end();
    kernel_end();
    memory_end();
}
