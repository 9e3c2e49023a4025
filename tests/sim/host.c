#include "host.h"

#include "client.h"
#include "core.h"
#include "lnd/efa/efa.h"
#include "lnd/lo/lo.h"
#include "lnet/peer/peer.h"
#include "plumbing.h"
#include "rules.h"

#define WALL_CLOCK (UINT64_C(1700000000) * SECOND)
#define DRAIN_TIME (3 * SECOND)
#define DRAIN_CHECK_INTERVAL (100 * MILLISECOND)

struct world world;

void world_begin(const struct conditions *conditions, unsigned half_open_rate, nanos longest_wakeup)
{
    world = (struct world){.longest_wakeup = longest_wakeup};
    memory_begin();
    fabric_begin(conditions);
    rules_begin(half_open_rate);
    clients_begin();
}

struct host *host_create(const struct host_plan *plan)
{
    struct host *host = &world.hosts[world.host_count];

    *host = (struct host){.name = (char)('a' + world.host_count++), .plan = *plan};
    for (unsigned rail = 0; rail < RAILS_MAX; rail++)
        host->nids[rail] = nid_any;
    TRACE("%c has %u workers and %u rails, %s NIDs, discovery %s", host->name,
          plan->settings.workers, plan->rails, plan->small_nids ? "small" : "large",
          plan->settings.discovery ? "on" : "off");
    return host;
}

static void get_address(const struct host *host, uint8_t address[4])
{
    memcpy(address, (uint8_t[]){10, 0, 0, (uint8_t)(1 + (host - world.hosts))}, 4);
}

static int open_efa(struct host *host, unsigned rail, uint64_t workers)
{
    uint8_t address[4];
    const struct efa_options efa = {.host_address = host->plan.small_nids ? address : NULL};
    const struct lnet_ni_options options = {
        .net = net_make(NET_TYPE_EFA, 0),
        .interface = host_adapter(host, rail)->name,
        .tunables = host->plan.tunables,
        .workers = workers,
    };
    struct error error;

    get_address(host, address);
    int status = efa_ni_open(host->node, &options, &efa, &host->nis[rail], &error);

    if (status == 0)
        host->nids[rail] = host->nis[rail]->nid;
    TRACE("%s opens: %s", options.interface,
          status ? error.text : nid_text(&host->nids[rail]).text);
    return status;
}

void host_open_rail(struct host *host, unsigned rail)
{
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
    uint8_t address[4];

    TRACE("%c starts", host->name);
    settings.now = sim.now;
    settings.wall_clock = WALL_CLOCK + sim.now;
    settings.seed = random_next(&sim.random);
    CHECK(lnet_node_create(&settings, &lo_lnd, &host->node, &error) == 0, "%s", error.text);
    memory_note_idle_pools();
    for (unsigned i = 0; lnet_node_loop(host->node, i); i++)
        host->threads[i] = (struct thread){.ready_at = NEVER};
    get_address(host, address);
    world_enter(host->node->control);
    host->tcp = host->plan.small_nids ? tcp_stand_in_open(host, address) : NULL;
    for (unsigned rail = 0; rail < host->plan.rails; rail++)
        host_open_rail(host, rail);
}

static void begin_stop(struct host *host)
{
    host->stopping = true;
    world_enter(host->node->control);
    lnet_node_begin_stop(host->node);
    clients_dismiss(host);
}

static void take_apart(struct host *host)
{
    world_enter(host->node->control);
    lnet_node_halt(host->node);
    clients_remove(host);
    lnet_node_destroy(host->node);
    TRACE("%c is down", host->name);
    set_faking(host, false);
    host->node = NULL;
    host->stopping = false;
    host->tcp = NULL;
    memset(host->nis, 0, sizeof host->nis);
}

static void check_drain(void *argument)
{
    struct host *host = argument;

    if (!host->stopping)
        return;
    world_enter(host->node->control);
    if (sim.now >= host->stop_deadline || lnet_node_has_drained(host->node))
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
    begin_stop(host);
    take_apart(host);
}

static void check_lnd_peer(struct lnd_peer *lnd_peer, void *unused)
{
    (void)unused;
    uint32_t credits = lnd_peer->credits[LNET_CREDIT_REQUEST].in_flight +
                       lnd_peer->credits[LNET_CREDIT_RESPONSE].in_flight;

    CHECK(!credits && !lnd_peer_held(lnd_peer),
          "leak: %s's peer %s has %u credits, %u messages out", lnd_peer->queue->ni->interface,
          nid_text(&lnd_peer->nid).text, credits, lnd_peer_held(lnd_peer));
}

/* A peer that is taken to have an LND peer is never forgotten. */
static void check_lnd_peers_exist(const struct lnet_node *node, const struct lnet_peer_ni *peer_ni)
{
    const struct nid *nid = lnet_peer_ni_nid(peer_ni);

    for (uint64_t left = peer_ni->linked; left; left &= left - 1) {
        const struct lnet_ni *ni = node->nis_by_index[__builtin_ctzll(left)];

        CHECK(ni && lnd_peer_find(lnet_ni_queue_for(ni, nid), nid),
              "leak: peer %s is kept for an LND peer that is gone", nid_text(nid).text);
    }
}

void host_check_idle(const struct host *host)
{
    const struct lnet_peer *peer;
    const struct lnet_peer_ni *peer_ni;

    cds_list_for_each_entry(peer, &host->node->peers->all, node) {
        cds_list_for_each_entry(peer_ni, &peer->nis, peer_node)
            check_lnd_peers_exist(host->node, peer_ni);
    }
    for (unsigned rail = 0; rail < RAILS_MAX; rail++) {
        const struct lnet_ni *ni = host->nis[rail];

        for (unsigned i = 0; ni && i < ni->queue_count; i++) {
            for (unsigned j = 0; j < LNET_CREDIT_CLASSES; j++)
                CHECK(!ni->queues[i]->credits[j].in_flight, "leak: %s has credits out",
                      ni->interface);
            lnet_ni_queue_for_each_peer(ni->queues[i], check_lnd_peer, NULL);
        }
    }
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
    memory_end();
}
