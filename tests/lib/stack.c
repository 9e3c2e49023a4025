#include "stack.h"

#include "lnd/efa/efa.h"
#include "lnd/lo/lo.h"
#include "lnd/o2ib/o2ib.h"
#include "lnd/tcp/tcp.h"
#include "lnet/peer/peer.h"
#include "verify.h"

#include <errno.h>
#include <sys/socket.h>

#define WALL_CLOCK (UINT64_C(1700000000) * SECOND)

struct lnet_node *stack_create(struct lnet_settings settings, nanos now)
{
    struct lnet_node *node;
    struct error error;

    settings.workers = MAX(settings.workers, 1);
    settings.now = now;
    settings.wall_clock = WALL_CLOCK + now;
    VERIFY(lnet_node_create(&settings, &lo_lnd, &node, &error) == 0, "%s", error.text);
    return node;
}

static struct netif_address address_of(const struct stack_ni *spec)
{
    struct netif_address address = {.family = spec->is_ipv6 ? AF_INET6 : AF_INET};

    memcpy(address.bytes, spec->address, spec->is_ipv6 ? 16 : 4);
    return address;
}

int stack_try_open(struct lnet_node *node, struct stack_ni spec, struct lnet_ni **ni,
                   struct error *error)
{
    struct lnet_ni_options options = {
        .net = spec.net,
        .interface = spec.interface,
        .tunables = spec.tunables,
        .workers = spec.workers ? spec.workers : UINT64_MAX >> (64 - node->settings.workers),
    };

    switch (net_type(spec.net)) {
    case NET_TYPE_EFA:
        return efa_ni_open(node, &options, &(struct efa_options){.host_address = spec.address}, ni,
                           error);
    case NET_TYPE_TCP: {
        const struct tcp_options tcp = {spec.port ? spec.port : 988, spec.accept_unprivileged,
                                        address_of(&spec)};

        if (!options.tunables.lnd[TCP_TIMEOUT])
            options.tunables.lnd[TCP_TIMEOUT] = tcp_lnd.tunables[TCP_TIMEOUT].initial;
        return tcp_ni_open(node, &options, &tcp, ni, error);
    }
    case NET_TYPE_O2IB: {
        struct o2ib_options o2ib = {.service = spec.port ? spec.port : O2IB_SERVICE_DEFAULT,
                                    .requires_privileged_port = spec.requires_privileged_port};

        VERIFY(rc_soft_name_parse(spec.interface, &o2ib.address, &o2ib.kind), "no software device");
        return o2ib_ni_open(node, &options, &o2ib, ni, error);
    }
    default:
        return FAIL(error, -EINVAL, "the tests have no LND for %s", net_text(spec.net).text);
    }
}

struct lnet_ni *stack_open(struct lnet_node *node, struct stack_ni spec)
{
    struct lnet_ni *ni;
    struct error error;

    VERIFY(stack_try_open(node, spec, &ni, &error) == 0, "%s", error.text);
    return ni;
}

void stack_set_route(struct lnet_node *node, struct lnet_route route)
{
    struct error error;

    VERIFY(lnet_routes_set(node, &route, 1, &error) == 0, "%s", error.text);
}

size_t stack_router_bytes(const struct lnet_node *node)
{
    size_t bytes = node->router.budget.size;

    for (unsigned i = 0; i < node->settings.workers; i++)
        bytes -= node->workers[i].forwarder.slabs.idle_size;
    return bytes;
}

static void count_lnd_peer(struct lnd_peer *lnd_peer, void *count)
{
    (void)lnd_peer;
    ++*(uint64_t *)count;
}

bool stack_references_are_back(const struct lnet_node *node)
{
    uint64_t references = 0;
    uint64_t lnd_peers = 0;

    for (unsigned index = 0; index < lnet_node_ni_count(node); index++) {
        const struct lnet_ni *ni = node->nis[index];

        for (unsigned i = 0; i < ni->queue_count; i++)
            lnet_ni_queue_for_each_peer(ni->queues[i], count_lnd_peer, &lnd_peers);
        for (unsigned i = 0; i <= node->settings.workers; i++)
            references +=
                node->workers[i].nis_taken[ni->index] - node->workers[i].nis_released[ni->index];
    }
    return references == lnd_peers;
}

static void check_lnd_peer(struct lnd_peer *lnd_peer, void *unused)
{
    (void)unused;
    uint32_t credits = lnd_peer->credits[LNET_CREDIT_REQUEST].in_flight +
                       lnd_peer->credits[LNET_CREDIT_RESPONSE].in_flight;

    VERIFY(!credits && !lnd_peer_message_refs(lnd_peer) && !lnd_peer->router_bytes,
           "leak: %s's peer %s has %u credits, %u messages out", lnd_peer->queue->ni->interface,
           nid_text(&lnd_peer->nid).text, credits, lnd_peer_message_refs(lnd_peer));
    REQUIRE(!lnd_peer->throttled && !lnd_peer->router_waiting && !lnd_peer->overflow_bytes);
    for (unsigned i = 0; i < LNET_CREDIT_CLASSES; i++)
        REQUIRE(!lnd_peer->credits[i].waiting && cds_list_empty(&lnd_peer->credits[i].backlogs));
}

static void check_credits(const struct lnet_ni *ni)
{
    for (unsigned i = 0; i < ni->queue_count; i++) {
        for (unsigned j = 0; j < LNET_CREDIT_CLASSES; j++) {
            struct lnet_queue_credits *credits = &ni->queues[i]->credits[j];

            VERIFY(!credits->in_flight, "leak: %s has credits out", ni->interface);
            REQUIRE(!credits->waiting && cds_list_empty(&credits->ready));
        }
        lnet_ni_queue_for_each_peer(ni->queues[i], check_lnd_peer, NULL);
    }
}

/* A peer that is taken to have an LND peer is never forgotten. */
static void check_lnd_peers_exist(const struct lnet_node *node, const struct lnet_peer_ni *peer_ni)
{
    const struct nid *nid = lnet_peer_ni_nid(peer_ni);

    for (uint64_t left = peer_ni->lnd_peers; left; left &= left - 1) {
        const struct lnet_ni *ni = node->nis_by_index[__builtin_ctzll(left)];

        VERIFY(ni && lnd_peer_find(lnet_ni_queue_for(ni, nid), nid),
               "leak: peer %s is kept for an LND peer that is gone", nid_text(nid).text);
    }
}

/* Only an operation that awaits its response, or a message, may still count as a path's load. */
static void check_sends(const struct lnet_worker *worker)
{
    uint64_t load = 0;

    for (unsigned i = 0; i < LNET_PATH_LOADS; i++)
        load += worker->path_loads[i];
    REQUIRE(load <= pool_in_use(&worker->operations) + pool_in_use(&worker->messages));
    REQUIRE(worker->awaiting.count <= pool_in_use(&worker->operations));
    REQUIRE(!worker->backlogged.count && !pool_in_use(&worker->backlogs));
}

static void check_lazy_portals(const struct lnet_lazy *lazy)
{
    REQUIRE(!lazy->total.count && !lazy->total.bytes && !lazy->overflow_bytes);
    for (unsigned i = 0; i < LNET_PORTALS; i++)
        REQUIRE(!lazy->portals[i].load.count && !lazy->portals[i].load.bytes);
}

void stack_check_idle(const struct lnet_node *node)
{
    const struct lnet_peer *peer;
    const struct lnet_peer_ni *peer_ni;

    cds_list_for_each_entry(peer, &node->peers->all, node) {
        cds_list_for_each_entry(peer_ni, &peer->nis, peer_node)
            check_lnd_peers_exist(node, peer_ni);
    }
    for (unsigned i = 0; i < lnet_node_ni_count(node); i++)
        check_credits(node->nis[i]);
    for (unsigned i = 0; i < node->settings.workers; i++) {
        const struct lnet_worker *worker = &node->workers[i];

        VERIFY(worker->send_slabs.budget->size == worker->send_slabs.idle_size &&
                   worker->lazy.slabs.budget->size == worker->lazy.slabs.idle_size &&
                   !worker->forwarder.used,
               "leak: worker %u has a slab out", i);
        check_sends(worker);
        check_lazy_portals(&worker->lazy);
    }
    VERIFY(!stack_router_bytes(node), "leak: %zu bytes of router buffers are out",
           stack_router_bytes(node));
}
