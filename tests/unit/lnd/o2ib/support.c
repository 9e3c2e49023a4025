#include "lib/verify.h"
#include "lnd/o2ib/internal.h"

#include "support.h"

#include <arpa/inet.h>
#include <stdio.h>

enum rc_device_kind device_kind;
struct device device;

static struct node nodes[8];
static size_t node_count;

FAKE(o2ib_accept_request);
FAKE(rc_connect);
FAKE(rc_write);
FAKE(verbs_mr_register);

void fake_o2ib_accept_request(const struct lnet_ni *ni, struct rc_connection *rc,
                              const struct rc_request *request)
{
    static struct rc_request changed;

    if (peer.port) {
        changed = *request;
        changed.peer.sin_port = htons(peer.port);
    }
    peer.is_stalled |= peer.stalls_in_call;
    device.is_out_of_mrs |= peer.takes_mrs_in_call;
    real_o2ib_accept_request(ni, rc, peer.port ? &changed : request);
}

struct rc_connection *fake_rc_connect(struct rc_cq *cq, struct in_addr address,
                                      const struct rc_options *options)
{
    device.call = *options;
    return device.cannot_connect ? NULL : real_rc_connect(cq, address, options);
}

void fake_rc_write(struct rc_connection *connection, struct verbs_address local,
                   struct verbs_address remote, uint32_t length, struct verbs_wr_context wr)
{
    device.probes += length == 0;
    real_rc_write(connection, local, remote, length, wr);
}

int fake_verbs_mr_register(struct verbs_device *verbs, void *memory, size_t length,
                           enum verbs_access access, struct verbs_mr *mr, struct error *error)
{
    return device.is_out_of_mrs ? FAIL(error, -ENOMEM, "the test has no MR to spare")
                                : real_verbs_mr_register(verbs, memory, length, access, mr, error);
}

static void end_step(void)
{
    peer_step();
    for (size_t i = 0; i < node_count; i++) {
        if (nodes[i].lnet)
            check_invariants(nodes[i].lnet);
    }
}

void o2ib_world_begin(enum rc_device_kind kind)
{
    device_kind = kind;
    world_begin(2 * SECOND, end_step);
}

void o2ib_world_end(void)
{
    peer_stop();
    pass(2 * SECOND);
    for (size_t i = 0; i < node_count; i++) {
        if (nodes[i].lnet)
            stack_check_idle(nodes[i].lnet);
    }
    world_end();
}

struct nid nid_of(unsigned host)
{
    uint32_t address = host_address(host);

    return nid_make(net_make(NET_TYPE_O2IB, 0), &address, sizeof address);
}

struct lnet_ni *node_open(struct node *node, net_id net, unsigned host, struct node_options options)
{
    char name[LND_INTERFACE_SIZE];

    snprintf(name, sizeof name, "soft:%s%s", inet_ntoa((struct in_addr){host_address(host)}),
             device_kind == RC_SOFT_IWARP ? "/iwarp" : "");
    return stack_open(node->lnet,
                      (struct stack_ni){
                          .net = net,
                          .interface = name,
                          .tunables = {.peer_timeout = 180,
                                       .peer_credits = options.depth ? options.depth : DEPTH,
                                       .credits = 4096,
                                       .lnd = {[O2IB_CONNS_PER_PEER] = options.conns_per_peer,
                                               [O2IB_TIMEOUT] = options.timeout,
                                               [O2IB_TOS] = options.tos}},
                          .requires_privileged_port = options.requires_privileged_port,
                      });
}

struct node *node_start(unsigned host, struct node_options options)
{
    cr_assert_lt(node_count, ARRAY_LENGTH(nodes));
    struct node *node = &nodes[node_count++];

    node_create(node, (struct lnet_settings){.workers = options.workers,
                                             .transaction_timeout = TIMEOUT + SECOND,
                                             .recovery_interval = SECOND,
                                             .router_memory = 16 * LNET_MTU,
                                             .limits = options.limits});
    node_serve(node, node_open(node, net_make(NET_TYPE_O2IB, 0), host, options));
    return node;
}

struct tally {
    const char *state;
    struct lnet_connection_info *last;
    unsigned count;
};

static void count_connection(const struct lnet_connection_info *info, void *context)
{
    struct tally *tally = context;

    if (strcmp(info->state, tally->state) != 0)
        return;
    tally->count++;
    if (tally->last)
        *tally->last = *info;
}

static void count_peer(struct lnd_peer *lnd_peer, void *tally)
{
    o2ib_lnd.describe(lnd_peer, count_connection, tally);
}

unsigned node_connections(struct node *node, const char *state, struct lnet_connection_info *last)
{
    struct tally tally = {state, last, 0};

    for (unsigned i = 0; i < node->ni->queue_count; i++)
        lnet_ni_queue_for_each_peer(node->ni->queues[i], count_peer, &tally);
    return tally.count;
}

struct lnet_connection_info node_connection(struct node *node, const char *state)
{
    struct lnet_connection_info info = {0};

    cr_assert_gt(node_connections(node, state, &info), 0, "no connection is %s", state);
    return info;
}

struct outcome *node_post(struct node *node, struct nid target, uint32_t length)
{
    return node_run(node, node_operation(node, &target, LNET_PUT, length));
}

struct outcome *node_put(struct node *node, struct nid target, uint32_t length)
{
    struct lnet_operation_spec spec = node_operation(node, &target, LNET_PUT, length);

    spec.ack = true;
    return node_run(node, spec);
}

bool is_zero(const uint8_t *bytes, size_t length)
{
    return length == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, length - 1) == 0);
}
