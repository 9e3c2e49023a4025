/*
 * Routers under more traffic than they can hold. They run on the stub LND, and each direction of a
 * connection is modelled as on TCP: it carries one message at a time at a fixed rate, and stands
 * still while that message waits for a buffer.
 */
#include "lib/node.h"
#include "lib/stub_lnd.h"
#include "lnet/peer/peer.h"

#include <stdio.h>

#define CLIENTS 1000U
#define SERVERS 8U
#define MEMORY (64U << 20)
#define TICK (2 * MILLISECOND)
#define TIME_FOR_MTU (4 * TICK) /* about 1 Gb/s */

/* It includes the first second of a silence, and the end of the first transfers' 50 s. */
#define DURATION (60 * SECOND)

struct connection {
    struct nid from;
    struct nid to;
    struct stub_ni *receiver; /* NULL if a server is */
    net_id servers_net;       /* of a client, which always has a PUT for one of those; else 0 */
    bool silent;
    struct cds_list_head queued;
    struct lnet_message *outgoing;
    struct lnet_message *incoming;
    nanos busy_until; /* 0 while it is idle, and NEVER while its message waits */
    unsigned carried;
};

static struct model {
    struct node routers[2];
    unsigned router_count;
    struct connection connections[2 * (CLIENTS + SERVERS + 1)];
    unsigned count;
    struct random random;
    bool clients_rest;
    size_t most_memory;
} model;

static struct nid nid_of(unsigned net, unsigned host)
{
    const uint8_t address[] = {10, (uint8_t)net, (uint8_t)(host >> 8), (uint8_t)host};

    return nid_make(net_make(NET_TYPE_TCP, (uint16_t)net), address, sizeof address);
}

static void queue_message(struct lnd_peer *to, struct lnet_message *message)
{
    struct connection *connection = model.connections;

    while (!nid_equal(&connection->to, &to->nid))
        connection++;
    cds_list_add_tail(&message->node, &connection->queued);
}

static void begin_payload(struct connection *connection, uint32_t length)
{
    connection->busy_until = now + TIME_FOR_MTU * length / LNET_MTU;
}

/* The payload of a refused message still has to be read. */
static void resume(struct lnet_message *message, int status)
{
    struct connection *connection = message->lnd_private;

    begin_payload(connection, message->header.payload_length);
    if (status) {
        connection->incoming = NULL;
        lnet_message_received(message, status);
    }
}

static void begin_message(struct connection *connection, const struct lnet_header *header)
{
    struct stub_ni *receiver = connection->receiver;

    begin_payload(connection, header->payload_length);
    if (!receiver || lnet_accept(lnd_peer_get(receiver->queues, &connection->from), header,
                                 LNET_PAYLOAD_FOLLOWS, &connection->incoming)) {
        connection->incoming = NULL;
        return;
    }
    connection->incoming->lnd_private = connection;
    if (connection->incoming->waiting)
        connection->busy_until = NEVER;
}

/* Only the routers' ping data is copied, since nobody reads the clients' payloads. */
static void end_message(struct connection *connection)
{
    struct lnet_message *incoming = connection->incoming;
    struct lnet_message *outgoing = connection->outgoing;
    uint8_t ping[PING_SIZE_MAX];

    connection->incoming = connection->outgoing = NULL;
    connection->busy_until = 0;
    connection->carried++;
    if (incoming && outgoing && outgoing->header.type == LNET_REPLY) {
        lnet_buffer_read(&outgoing->buffer, ping);
        lnet_buffer_write(&incoming->buffer, ping);
    }
    if (incoming)
        lnet_message_received(incoming, 0);
    if (outgoing)
        lnet_message_sent(outgoing, 0);
}

static void begin_put(struct connection *client)
{
    unsigned server = 1 + random_next(&model.random) % SERVERS;
    const struct lnet_header header = {
        .type = LNET_PUT,
        .source = client->from,
        .destination = nid_of(net_number(client->servers_net), server),
        .source_pid = LNET_PID,
        .destination_pid = LNET_PID,
        .payload_length = LNET_MTU,
        .handle = LNET_NO_HANDLE,
        .put.portal = PORTAL,
    };

    begin_message(client, &header);
}

static void end_overdue(struct connection *connection)
{
    struct lnet_message *message;
    struct lnet_message *next;
    CDS_LIST_HEAD(queued);

    list_take_all(&connection->queued, &queued);
    cds_list_for_each_entry_safe(message, next, &queued, node) {
        int status = lnet_message_overdue(message, message->lnd_peer->queue->owner, false);

        list_leave(&message->node);
        if (status == 0) {
            cds_list_add_tail(&message->node, &connection->queued);
        } else {
            lnd_peer_report_failure(message->lnd_peer);
            lnet_message_undelivered(message, status);
        }
    }
}

static void advance(struct connection *connection)
{
    if (connection->silent) {
        end_overdue(connection);
        return;
    }
    if (connection->busy_until)
        end_message(connection);
    if (connection->servers_net && !model.clients_rest) {
        begin_put(connection);
    } else if (!cds_list_empty(&connection->queued)) {
        connection->outgoing = lnet_list_message(list_pop(&connection->queued));
        begin_message(connection, &connection->outgoing->header);
    }
}

static void run_for(nanos duration)
{
    for (nanos end = now + duration; now < end; now += TICK) {
        for (unsigned i = 0; i < model.count; i++) {
            struct connection *connection = &model.connections[i];

            if (connection->busy_until <= now)
                advance(connection);
        }
        for (unsigned i = 0; i < model.router_count; i++) {
            struct lnet_node *router = model.routers[i].lnet;

            lnet_node_step(router, now);
            model.most_memory = MAX(model.most_memory, router->router.budget.size);
        }
    }
}

static struct connection *connect_to(struct nid from, struct nid to, struct stub_ni *receiver)
{
    struct connection *connection = &model.connections[model.count++];

    *connection = (struct connection){.from = from, .to = to, .receiver = receiver};
    CDS_INIT_LIST_HEAD(&connection->queued);
    return connection;
}

static struct lnet_node *add_router(void)
{
    struct node *router = &model.routers[model.router_count++];

    node_create(router, (struct lnet_settings){.transaction_timeout = 150 * SECOND,
                                               .retry_count = 2,
                                               .health_sensitivity = 100,
                                               .recovery_interval = SECOND,
                                               .router_memory = MEMORY});
    lnet_router_switch(router->lnet, true);
    return router->lnet;
}

/* Two routers with that many credits could give all their memory to each other's messages. */
static struct stub_ni *add_ni(struct lnet_node *router, unsigned net, unsigned host)
{
    return stub_ni_open(router,
                        (struct stub_options){
                            .nid = nid_of(net, 0xff00 + host),
                            .tunables = {.peer_timeout = 180, .peer_credits = 128, .credits = 1024},
                            .keeps_peers = true,
                            .send = queue_message,
                            .resume = resume});
}

static struct connection *add_servers(struct stub_ni *ni)
{
    for (unsigned i = 1; i <= SERVERS; i++)
        connect_to(ni->ni.nid, nid_of(net_number(nid_net(&ni->ni.nid)), i), NULL);
    return &model.connections[model.count - SERVERS];
}

static void add_clients(struct stub_ni *ni, const struct stub_ni *servers_side)
{
    for (unsigned i = 1; i <= CLIENTS; i++) {
        struct nid client = nid_of(net_number(nid_net(&ni->ni.nid)), SERVERS + i);

        connect_to(client, ni->ni.nid, ni)->servers_net = nid_net(&servers_side->ni.nid);
    }
}

static void begin(void)
{
    model = (struct model){.random = {1}};
    world_begin(0, NULL);
}

/* The backlog is a message for each client. It must drain, and leave every buffer free. */
static void end(void)
{
    model.clients_rest = true;
    for (unsigned i = 0; i < model.count; i++) {
        struct connection *connection = &model.connections[i];

        connection->silent = false;
    }
    run_for((CLIENTS + 200) * TIME_FOR_MTU);
    for (unsigned i = 0; i < model.count; i++) {
        struct connection *connection = &model.connections[i];

        cr_assert_eq(connection->busy_until, 0, "a connection stands still");
    }
    for (unsigned i = 0; i < model.router_count; i++)
        cr_assert_eq(model.routers[i].lnet->workers->forwarder.used, 0);
    cr_assert_leq(model.most_memory, MEMORY);
    cr_assert_gt(model.most_memory, MEMORY / 3, "the load does not fill the router");
    world_end();
}

static unsigned carried_by(const struct connection *first, unsigned count)
{
    unsigned sum = 0;

    while (count--)
        sum += first[count].carried;
    return sum;
}

static uint64_t drops_of(const struct lnet_node *router)
{
    uint64_t sum = 0;

    for (unsigned cause = 0; cause < LNET_ROUTE_DROPS; cause++)
        sum += router->workers->forwarder.counters.drops[cause];
    return sum;
}

Test(overload, a_silent_server_leaves_the_other_seven_their_throughput)
{
    begin();
    struct lnet_node *router = add_router();
    struct stub_ni *servers_side = add_ni(router, 1, 1);
    struct connection *servers = add_servers(servers_side);

    add_clients(add_ni(router, 0, 1), servers_side);
    run_for(DURATION / 6);
    unsigned healthy = carried_by(servers + 1, SERVERS - 1);

    cr_assert_eq(drops_of(router), 0);
    cr_assert_gt(healthy, 0.9 * (SERVERS - 1) * DURATION / 6 / TIME_FOR_MTU);
    servers[0].silent = true;
    run_for(DURATION);
    double ratio = (carried_by(servers + 1, SERVERS - 1) - healthy) / (6.0 * healthy);

    printf("seven servers keep %.3f of their throughput; the router used at most %zu MiB\n", ratio,
           model.most_memory >> 20);
    cr_assert_geq(ratio, 0.9);
    end();
}

Test(overload, two_routers_full_of_traffic_for_each_other_keep_moving)
{
    struct stub_ni *outer[2];
    struct stub_ni *inner[2];
    struct connection *servers[2];
    struct error error;

    begin();
    for (unsigned i = 0; i < 2; i++) {
        outer[i] = add_ni(add_router(), i, 1);
        inner[i] = add_ni(outer[i]->ni.node, 2, 1 + i);
    }
    for (unsigned i = 0; i < 2; i++) {
        connect_to(inner[i]->ni.nid, inner[!i]->ni.nid, inner[!i]);
        servers[i] = add_servers(outer[i]);
    }
    for (unsigned i = 0; i < 2; i++) {
        const struct lnet_route route = {
            .net = nid_net(&outer[!i]->ni.nid), .gateway = inner[!i]->ni.nid, .hops = 1};

        cr_assert_eq(lnet_routes_set(outer[i]->ni.node, &route, 1, &error), 0, "%s", error.text);
        add_clients(outer[i], outer[!i]);
    }
    run_for(DURATION / 3);
    for (unsigned i = 0; i < 2; i++) {
        double ratio = (double)carried_by(servers[i], SERVERS) * TIME_FOR_MTU / (DURATION / 3.0);

        printf("router %u receives at %.3f of the link's rate\n", i, ratio);
        cr_assert_geq(ratio, 0.9);
        cr_assert_eq(drops_of(outer[i]->ni.node), 0);
    }
    end();
}
