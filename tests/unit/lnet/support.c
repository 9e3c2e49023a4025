#include "support.h"

#include "lib/verify.h"
#include "lnet/peer/peer.h"

struct node node;
struct stub_ni *stub;
struct nid near, far;
uint8_t memory[2 * LNET_MTU];
struct registrations registrations;

static struct lnet_region region;

static struct {
    unsigned worker;
    void **messages;
    uint32_t count;
} hogged;

void node_begin(void)
{
    struct lnet_limits limits = lnet_default_limits;

    limits.lazy_worker = (struct lnet_lazy_load){LAZY_COUNT, 2 * LNET_MTU};
    limits.lazy_portal = (struct lnet_lazy_load){LAZY_SHARE, LNET_MTU};
    limits.held_per_peer = HELD_PER_PEER;
    world_begin(0, NULL);
    node_create(&node, (struct lnet_settings){.limits = &limits,
                                              .workers = 2,
                                              .transaction_timeout = TRANSACTION_TIMEOUT,
                                              .retry_count = 2});
    node.nid = nid_named("10.0.0.1@tcp");
    near = nid_named("10.0.0.2@tcp");
    far = nid_named("10.0.0.3@tcp");
    lnet_region_init(&region, LNET_MEMORY_MEMFD, LNET_EXPOSE_TO_ALL, memory, sizeof memory);

    const struct stub_options options = {
        .nid = node.nid,
        .tunables = {.peer_credits = PEER_CREDITS, .credits = 2 * QUEUE_CREDITS},
        .queues = 2,
        .keeps_peers = true,
        .late_payload = memory + LNET_MTU,
    };
    stub = stub_ni_open(node.lnet, options);
    node.ni = &stub->ni;
    cr_assert(lnet_ni_queue_for(node.ni, &near) == &stub->queues[0] &&
              lnet_ni_queue_for(node.ni, &far) == &stub->queues[1]);
}

void node_end(void)
{
    if (hogged.messages)
        hog_messages(hogged.worker, 0);
    free(hogged.messages);
    if (node.lnet) {
        lnet_node_halt(node.lnet);
        stack_check_idle(node.lnet);
        REQUIRE(stack_references_are_back(node.lnet));
    }
    world_end();
    REQUIRE(registrations.count == 0);
}

void hog_messages(unsigned worker, uint32_t count)
{
    struct pool *pool = &node.lnet->workers[worker].messages;

    REQUIRE(hogged.count == 0 || hogged.worker == worker);
    hogged.worker = worker;
    if (!hogged.messages)
        hogged.messages = (void **)calloc(pool->capacity, sizeof(void *));
    REQUIRE(hogged.messages);
    while (hogged.count < count)
        REQUIRE((hogged.messages[hogged.count++] = pool_take(pool)) != NULL);
    while (hogged.count > count)
        pool_give(pool, hogged.messages[--hogged.count]);
}

const struct lnet_stats *totals(void)
{
    static struct lnet_stats stats;

    run_until_idle();
    lnet_stats_take_totals(node.lnet, &stats);
    return &stats;
}

const struct lnet_traffic *ni_traffic(void)
{
    return &totals()->traffic[node.ni->index];
}

void finish_removals(void)
{
    for (int i = 0; i < 10 && lnet_node_is_removing(node.lnet); i++)
        jump(2 * MILLISECOND);
    cr_assert_not(lnet_node_is_removing(node.lnet));
}

static int register_region(struct lnet_ni *ni, struct lnet_region *registered,
                           enum lnet_access access, struct lnet_registration **registration,
                           struct error *error)
{
    (void)registered, (void)access;
    if (registrations.blocks)
        registrations.blocks();
    if (registrations.status)
        return FAIL(error, registrations.status, "the stub refuses");
    if (!*registration) {
        REQUIRE((*registration = malloc(sizeof **registration)) != NULL);
        (*registration)->ni = ni;
        registrations.count++;
    }
    return 0;
}

static void deregister_region(struct lnet_registration *registration)
{
    if (registrations.blocks)
        registrations.blocks();
    registrations.count--;
    free(registration);
}

static void note_registered(struct task *task)
{
    CONTAINER_OF(task, struct lnet_registration_request, task)->worker = NULL;
}

int register_on(struct stub_ni *on, struct lnet_region *registered)
{
    struct lnet_registration_request request = {.ni = &on->ni,
                                                .region = registered,
                                                .worker = &node.client.home->loop,
                                                .done = note_registered};

    on->lnd.register_region = register_region;
    on->lnd.deregister_region = deregister_region;
    lnet_region_register(&request);
    run_until_idle();
    cr_assert_null(request.worker);
    return request.status;
}

void ignore_event(struct lnet_client *client, const struct lnet_event *event)
{
    (void)client, (void)event;
}

struct lnet_buffer buffer_at(uint32_t offset, uint32_t length)
{
    return lnet_region_buffer(&region, offset, length);
}

void expect_final(enum lnet_event_kind kind, int status)
{
    struct lnet_event event = node_next_event(&node).lnet;

    cr_assert(event.final);
    cr_assert_eq(event.kind, kind);
    cr_assert_eq(event.status, status, "status %d, not %d", event.status, status);
}

struct lnet_message *next_sent(void)
{
    run_until_idle();
    return stub_next_sent(stub);
}

struct lnet_me_spec entry_of(uint32_t length)
{
    return (struct lnet_me_spec){
        .match_bits = BITS,
        .portal = PORTAL,
        .pid = LNET_PID_ANY,
        .nid = nid_any,
        .buffer = buffer_at(0, length),
        .allow_put = true,
        .allow_get = true,
    };
}

struct lnet_me *attach(struct lnet_me_spec spec)
{
    struct lnet_me *entry = lnet_me_attach(&node.client, &spec);

    cr_assert_not_null(entry);
    return entry;
}

struct lnet_operation_spec operation_to(const struct nid *target, enum lnet_type type,
                                        uint32_t length)
{
    return (struct lnet_operation_spec){
        .type = type,
        .buffer = buffer_at(LNET_MTU, length),
        .target = target,
        .pid = LNET_PID,
        .portal = PORTAL,
        .match_bits = BITS,
        .timeout = 10 * SECOND,
    };
}

struct lnet_operation *start(struct lnet_operation_spec spec)
{
    struct lnet_operation *operation = lnet_operation_create(&node.client);

    cr_assert_not_null(operation);
    lnet_operation_start(operation, &spec);
    return operation;
}

struct lnet_header request_from(const struct nid *peer, enum lnet_type type, uint32_t length)
{
    struct lnet_header header = {
        .destination = node.nid,
        .source = *peer,
        .destination_pid = LNET_PID,
        .source_pid = LNET_PID,
        .type = type,
        .handle = LNET_NO_HANDLE,
        .match_bits = BITS,
    };

    if (type == LNET_PUT) {
        header.payload_length = length;
        header.put.portal = PORTAL;
    } else {
        header.handle = (struct lnet_handle){1, 2};
        header.get.portal = PORTAL;
        header.get.sink_length = length;
    }
    return header;
}

struct lnet_header ping_from(const struct nid *peer)
{
    struct lnet_header ping = request_from(peer, LNET_GET, PING_SIZE_MAX);

    ping.get.portal = PING_PORTAL;
    ping.match_bits = PING_MATCH_BITS;
    return ping;
}

struct lnet_header response_to(const struct lnet_header *request, uint32_t length)
{
    bool is_ack = request->type == LNET_PUT;

    return (struct lnet_header){
        .destination = request->source,
        .source = request->destination,
        .destination_pid = request->source_pid,
        .source_pid = LNET_PID,
        .type = is_ack ? LNET_ACK : LNET_REPLY,
        .payload_length = is_ack ? 0 : length,
        .handle = request->handle,
        .ack.length = is_ack ? length : 0,
    };
}

struct lnd_peer *lnd_peer_of(const struct nid *peer)
{
    return lnd_peer_get(lnet_ni_queue_for(node.ni, peer), peer);
}

int arrive(struct lnet_header header, uint8_t fill)
{
    static uint8_t payload[LNET_MTU];

    memset(payload, fill, header.payload_length);
    return stub_receive(lnd_peer_of(&header.source), &header, payload);
}

struct lnet_message *accept_header(struct lnet_header header, enum lnet_arrival arrival)
{
    struct lnet_message *message;

    cr_assert_eq(lnet_accept(lnd_peer_of(&header.source), &header, arrival, &message), 0);
    return message;
}

struct lnet_header let_go(void)
{
    struct lnet_message *message = next_sent();

    cr_assert_not_null(message);
    struct lnet_header header = message->header;

    lnet_message_sent(message, 0);
    run_until_idle();
    return header;
}

struct event put_from_near(uint32_t length, uint32_t offset)
{
    struct lnet_header put = request_from(&near, LNET_PUT, length);

    put.put.offset = offset;
    cr_assert_eq(arrive(put, 0xab), 0);
    return node_next_event(&node);
}

struct nid add_gateways(void)
{
    struct nid remote = nid_named("10.1.0.9@tcp1");
    const struct lnet_route routes[] = {{.net = nid_net(&remote), .gateway = near},
                                        {.net = nid_net(&remote), .gateway = far}};

    cr_assert_eq(lnet_routes_set(node.lnet, routes, 2, &(struct error){0}), 0);
    jump(1);
    lnet_message_sent(next_sent(), 0);
    lnet_message_sent(next_sent(), 0);
    return remote;
}

struct lnet_message *resent(void)
{
    struct lnet_message *message = next_sent();
    struct nid gateway = message->lnd_peer->nid;

    lnet_message_undelivered(message, -EHOSTUNREACH);
    cr_assert_eq(next_sent(), message);
    cr_assert_not(nid_equal(&message->lnd_peer->nid, &gateway));
    return message;
}

void turn_discovery_on(void)
{
    struct lnet_settings settings = node.lnet->settings;

    settings.discovery = true;
    lnet_node_adjust(node.lnet, &settings);
}

void set_health_sensitivity(unsigned sensitivity)
{
    struct lnet_settings settings = node.lnet->settings;

    settings.health_sensitivity = sensitivity;
    settings.recovery_interval = 100 * SECOND;
    lnet_node_adjust(node.lnet, &settings);
}

struct lnet_message *ping_after(nanos expected)
{
    struct lnet_message *request;
    nanos waited = 0;

    for (jump(1); !(request = next_sent()); jump(STEP)) {
        cr_assert_leq(waited, expected, "no ping after %ju ms", expected / MILLISECOND);
        waited += STEP;
    }
    cr_assert_geq(waited + STEP, expected, "a ping after %ju ms, not %ju", waited / MILLISECOND,
                  expected / MILLISECOND);
    cr_assert(request->header.type == LNET_GET && request->header.get.portal == PING_PORTAL);
    return request;
}

void answer(struct lnet_message *request, int send_status, const struct nid *other)
{
    struct ping ping = {.features = DISCOVERS, .count = other ? 2 : 1};
    uint8_t bytes[PING_SIZE_MAX];

    ping.interfaces[0] = (struct ping_interface){.nid = request->lnd_peer->nid, .up = true};
    ping.interfaces[1] = (struct ping_interface){.nid = other ? *other : nid_any, .up = true};

    struct lnet_header reply = response_to(&request->header, (uint32_t)ping_encode(&ping, bytes));

    cr_assert_eq(stub_receive(request->lnd_peer, &reply, bytes), 0);
    lnet_message_sent(request, send_status);
    run_until_idle();
}

void acknowledge_push(void)
{
    struct lnet_message *push = next_sent();

    cr_assert(push && push->header.type == LNET_PUT && push->header.put.portal == PING_PORTAL);
    cr_assert_eq(arrive(response_to(&push->header, push->header.payload_length), 0), 0);
    lnet_message_sent(push, 0);
    run_until_idle();
}

void discover_near(const struct nid *other)
{
    turn_discovery_on();
    lnet_discovery_start(node.lnet, &near);
    answer(ping_after(0), 0, other);
    acknowledge_push();
}
