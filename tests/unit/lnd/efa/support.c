#include "support.h"

#include "lib/verify.h"
#include "lnd/efa/efa.h"
#include "lnet/peer/pinger.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define NODE_HOST 1
#define SPARE_HOST 200 /* the device of the node that stands for a peer's host */

unsigned lookups;
bool registered_online;
struct faults faults;
struct node node;

static struct node host_node;

static struct handle {
    struct verbs_ah *address;
    unsigned references;
} handles[16];

static struct handle *find_handle(const struct verbs_ah *address)
{
    struct handle *handle = handles;

    while (handle < handles + ARRAY_LENGTH(handles) - 1 && handle->address &&
           handle->address != address)
        handle++;
    return handle;
}

static unsigned handles_in_use(void)
{
    unsigned count = 0;

    for (size_t i = 0; i < ARRAY_LENGTH(handles); i++)
        count += handles[i].references != 0;
    return count;
}

FAKE(lnet_pinger_ask);
FAKE(verbs_qp_is_broken);
FAKE(verbs_mr_register);
FAKE(verbs_mr_register_dmabuf);
FAKE(verbs_ah_acquire);
FAKE(verbs_ah_release);
FAKE(reallocarray);

void *fake_reallocarray(void *array, size_t count, size_t size)
{
    return faults.out_of_memory && size == sizeof(struct efa_qp)
               ? NULL
               : real_reallocarray(array, count, size);
}

static struct lnet_query held_lookup;

int fake_lnet_pinger_ask(struct lnet_node *asker, const struct lnet_query *query)
{
    bool is_lookup = nid_net(&query->target) == net_make(NET_TYPE_TCP, 0);

    lookups += is_lookup;
    if (!is_lookup || !faults.holds_lookup)
        return real_lnet_pinger_ask(asker, query);
    faults.holds_lookup = false;
    held_lookup = *query;
    return 0;
}

void lookup_fail(int status)
{
    held_lookup.done(node.lnet, &held_lookup, status, NULL);
    run_briefly();
}

bool fake_verbs_qp_is_broken(const struct verbs_qp *queue)
{
    return faults.queues_broken || real_verbs_qp_is_broken(queue);
}

int fake_verbs_mr_register(struct verbs_device *device, void *memory, size_t length,
                           enum verbs_access access, struct verbs_mr *key, struct error *error)
{
    registered_online = urcu_qsbr_read_ongoing();
    if (faults.registrations == 0)
        return real_verbs_mr_register(device, memory, length, access, key, error);
    faults.registrations--;
    return FAIL(error, -ENOMEM, "the test has no key to spare");
}

int fake_verbs_mr_register_dmabuf(struct verbs_device *device, int dmabuf, void *memory,
                                  size_t length, enum verbs_access access, struct verbs_mr *mr,
                                  struct error *error)
{
    (void)dmabuf;
    return real_verbs_mr_register(device, memory, length, access, mr, error);
}

int fake_verbs_ah_acquire(struct verbs_device *device, const uint8_t gid[16],
                          struct verbs_ah **address, struct error *error)
{
    int status = real_verbs_ah_acquire(device, gid, address, error);

    if (status)
        return status;
    struct handle *handle = find_handle(*address);
    handle->address = *address;
    handle->references++;
    if (!faults.out_of_handles && (!faults.handle_limit || handles_in_use() <= faults.handle_limit))
        return 0;
    fake_verbs_ah_release(device, *address);
    *address = NULL;
    return FAIL(error, -ENOMEM, "the test has no address handle to spare");
}

void fake_verbs_ah_release(struct verbs_device *device, struct verbs_ah *address)
{
    find_handle(address)->references--;
    real_verbs_ah_release(device, address);
}

void end_step(void)
{
    peers_step();
    if (node.lnet)
        check_invariants(node.lnet);
}

void step_in_place_again(unsigned *steps, const char *condition)
{
    if (++*steps == 30000)
        cr_assert_fail("never came true: %s", condition);
    if (*steps > 40)
        usleep(100);
    run_until_idle();
}

void scenario_end(void)
{
    if (node.lnet)
        node_stop();
    peers_end();
    world_end();
    assert_equal(handles_in_use(), 0);
}

static void create_node(struct node *created, unsigned workers)
{
    node_create(created, (struct lnet_settings){.workers = workers,
                                                .transaction_timeout = TRANSFER_TIMEOUT + SECOND,
                                                .recovery_interval = SECOND});
}

/* `host` is 0 for a large NID. A small one needs a TCP NI beside it. */
static struct lnet_ni *open_efa(struct lnet_node *lnet, unsigned device, unsigned host,
                                uint32_t peer_timeout)
{
    uint32_t address = host_address(host);
    struct stack_ni spec = {
        .net = net_make(NET_TYPE_TCP, 0),
        .interface = "lo",
        .tunables = {.peer_credits = 2048, .credits = 4096},
        .address = host ? &address : NULL,
        .port = 9888,
    };
    char name[32];

    if (host)
        stack_open(lnet, spec);
    snprintf(name, sizeof name, "soft:%s", inet_ntoa((struct in_addr){host_address(device)}));
    spec.net = net_make(NET_TYPE_EFA, 0);
    spec.interface = name;
    spec.tunables.peer_timeout = peer_timeout;
    return stack_open(lnet, spec);
}

void host_publish(unsigned host, const struct efa_address *address, struct nid *nid)
{
    if (!host_node.lnet) {
        create_node(&host_node, 1);
        host_node.ni = open_efa(host_node.lnet, SPARE_HOST, host, 0);
    }
    efa_metadata_encode(address, host_node.ni->metadata);
    lnet_pinger_announce(host_node.lnet, false);
    *nid = host_node.ni->nid;
}

void node_remove_efa(void)
{
    lnet_ni_remove(node.ni, 0);
    UNTIL(!lnet_node_is_removing(node.lnet));
}

void node_open_efa(void)
{
    node.ni = open_efa(node.lnet, NODE_HOST, 0, 180);
    node.nid = node.ni->nid;
}

void node_start(struct node_options options)
{
    create_node(&node, options.workers);
    node.ni = open_efa(node.lnet, NODE_HOST, options.small_nid ? NODE_HOST : 0,
                       options.peer_timeout ? options.peer_timeout : 180);
    node_serve(&node, node.ni);
    run_briefly();
}

static struct efa_queue *queue_at(unsigned index)
{
    return CONTAINER_OF(node.ni->queues[index], struct efa_queue, lnet);
}

unsigned node_transfers(void)
{
    unsigned count = 0;

    for (unsigned i = 0; i < node.ni->queue_count; i++)
        count += pool_in_use(&queue_at(i)->transfer_pool);
    return count;
}

static bool holds_no_slot(void)
{
    for (unsigned i = 0; i < node.ni->queue_count; i++) {
        const struct verbs_qp *queue = queue_at(i)->channel.qp;

        if (queue && verbs_qp_room(queue) != 1024)
            return false;
    }
    return true;
}

static bool only_peers_refer_to_the_ni(void)
{
    uint64_t count = 0;

    for (unsigned i = 0; i <= node.lnet->settings.workers; i++)
        count += node.lnet->workers[i].nis_taken[node.ni->index] -
                 node.lnet->workers[i].nis_released[node.ni->index];
    for (unsigned i = 0; i < node.ni->queue_count; i++)
        count -= node.ni->queues[i]->lnd_peer_count;
    return count == 0;
}

void node_stop(void)
{
    run_briefly();
    UNTIL(node_transfers() == 0);
    UNTIL(holds_no_slot());
    UNTIL(only_peers_refer_to_the_ni());
    UNTIL(lnet_node_has_drained(node.lnet));
    assert_equal(node.ended, node.started);
    assert_equal(NODE_EFA->manager.inbound_count + NODE_EFA->manager.untrusted_active, 0);
    node_destroy(&node);
}

struct efa_peer *node_peer(const struct peer *peer)
{
    struct lnd_peer *found = lnd_peer_find(lnet_ni_queue_for(node.ni, &peer->nid), &peer->nid);

    VERIFY(found, "the node does not know the peer");
    return efa_peer_of(found);
}

struct outcome *put_to(const struct peer *peer, uint32_t length)
{
    return node_run(&node, node_operation(&node, &peer->nid, LNET_PUT, length));
}

struct outcome *get_from(const struct peer *peer, uint32_t length)
{
    return node_run(&node, node_operation(&node, &peer->nid, LNET_GET, length));
}

static void note_connection(const struct lnet_connection_info *info, void *context)
{
    struct lnet_connection_info *wanted = context;

    if (strcmp(info->role, wanted->role) == 0)
        *wanted = *info;
}

struct lnet_connection_info node_connection(const struct nid *peer, const char *role)
{
    struct lnet_connection_info info = {.role = role, .state = "none"};
    struct lnd_peer *lnd_peer = lnd_peer_find(lnet_ni_queue_for(node.ni, peer), peer);

    if (lnd_peer)
        node.ni->lnd->describe(lnd_peer, note_connection, &info);
    return info;
}
