#include "node.h"

#include "lib/fake_log.h"
#include "lib/kernel.h"
#include "lnet/client.h"
#include "lnet/mem/region.h"
#include "lnet/peer/peer.h"

#include <stdio.h>
#include <stdlib.h>

#define WORKERS 2U
#define SLOTS 16U
#define ITERATIONS_MAX 64
#define TIMEOUT (30 * SECOND)

/* An operation or an entry. Its buffer is freed once it has ended, so a late access shows. */
struct slot {
    enum {
        SLOT_FREE,
        SLOT_BUSY,
        SLOT_ENDED,
        SLOT_DEREGISTERING
    } state;
    bool overlaps; /* its PUTs may overwrite each other */
    bool waits_for_ever;
    bool is_sink;
    struct lnet_operation *operation;
    struct lnet_me *entry;
    struct lnet_region region;
    size_t written; /* nothing from here on may have changed */
};

struct world world;

static struct lnet_client client;
static struct slot slots[SLOTS];

FAKE(pool_destroy);

void fake_pool_destroy(struct pool *pool)
{
    REQUIRE(pool_in_use(pool) == 0);
    real_pool_destroy(pool);
}

static void show_line(const char *line)
{
    if (getenv("FUZZ_LOG"))
        fprintf(stderr, "%s\n", line);
}

/* The client */

static void check_data(struct slot *slot, const struct lnet_event *event)
{
    static const unsigned depths[LNET_EVENT_UNLINK + 1] = {
        [LNET_EVENT_GET] = BULK_SERVED,
        [LNET_EVENT_PUT] = BULK_RECEIVED,
        [LNET_EVENT_REPLY] = BULK_FETCHED,
        [LNET_EVENT_ACK] = BULK_SENT,
    };
    size_t offset = slot->entry ? event->offset : 0;

    if (event->length >= BULK_MIN && !trial.tainted && event->sender &&
        event->sender->type == (world.efa ? world.efa : world.tcp)->nid.type)
        trial.reached |= depths[event->kind];
    if (event->length == 0 || event->kind > LNET_EVENT_REPLY)
        return;
    REQUIRE(offset + event->length <= slot->region.whole.length);
    if (event->kind == LNET_EVENT_GET)
        return;
    slot->written = MAX(slot->written, offset + event->length);
    if (trial.tainted || slot->overlaps)
        return;
    /* Our own entries answer GETs from a running offset. */
    if (event->kind == LNET_EVENT_REPLY && !peer_with_nid(event->source))
        REQUIRE(is_from_pattern(slot->region.whole.data, event->length));
    else
        REQUIRE(memcmp(slot->region.whole.data + offset, pattern(), event->length) == 0);
}

static void take_event(struct lnet_client *receiver, const struct lnet_event *event)
{
    REQUIRE(receiver == &client && event->tag < SLOTS && event->status <= 0);
    struct slot *slot = &slots[event->tag];
    const struct lnet_region *region = &slot->region;

    REQUIRE(slot->state == SLOT_BUSY);
    if (event->status == 0)
        check_data(slot, event);
    else
        slot->written = region->whole.length;
    if (!event->final)
        return;
    slot->state = SLOT_ENDED;
    if (slot->is_sink)
        REQUIRE(is_blank(region->whole.data + slot->written, region->whole.length - slot->written));
    else
        REQUIRE(memcmp(region->whole.data, pattern(), region->whole.length) == 0);
}

static void free_slot(struct lnet_region *region)
{
    free(region->whole.data);
    CONTAINER_OF(region, struct slot, region)->state = SLOT_FREE;
}

static void free_ended_slots(void)
{
    for (struct slot *slot = slots; slot < slots + SLOTS; slot++) {
        if (slot->state != SLOT_ENDED)
            continue;
        slot->state = SLOT_DEREGISTERING;
        lnet_region_remove(world.node, &world.node->control->loop, &slot->region, free_slot);
    }
}

/* NULL if there is none. */
static struct slot *take_slot(uint32_t size, bool is_sink, struct lnet_buffer *buffer)
{
    struct slot *slot = slots;

    while (slot->state != SLOT_FREE) {
        if (++slot == slots + SLOTS)
            return NULL;
    }
    uint8_t *memory = is_sink ? memset(allocate(size), BLANK, size) : copy_of(pattern(), size);

    *slot = (struct slot){.is_sink = is_sink};
    lnet_region_init(&slot->region, LNET_MEMORY_MEMFD,
                     is_sink ? LNET_EXPOSE_NEVER : LNET_EXPOSE_TO_ALL, memory, size);
    *buffer = lnet_region_buffer(&slot->region, 0, size);
    slot->state = SLOT_BUSY;
    return slot;
}

static const struct nid *take_target(struct input *input)
{
    const struct peer *peers = world.peers;
    const struct nid *targets[] = {
        &peers[0].efa, &peers[1].efa, &peers[0].tcp, &peers[1].tcp, &world.node->nis[1]->nid,
    };
    size_t index = take8(input) % ARRAY_LENGTH(targets);

    if (targets[index]->type == 0)
        index ^= 2;
    return targets[index];
}

void node_send(struct input *input)
{
    static const nanos timeouts[] = {TIMEOUT, TIMEOUT, SECOND, NEVER};
    uint8_t flags = take8(input);
    struct lnet_operation_spec spec = {
        .type = flags & 1 ? LNET_GET : LNET_PUT,
        .ack = (flags & 3) == 0,
        .truncate = (flags & 3) == 3,
        .send_event = flags & 4,
        .exact_nid = flags & 8,
        .timeout = timeouts[flags >> 6],
        .target = take_target(input),
        .pid = LNET_PID,
        .portal = 1,
    };
    struct slot *slot = take_slot(take_size(input), spec.type == LNET_GET, &spec.buffer);

    if (!slot)
        return;
    spec.tag = (uint32_t)(slot - slots);
    slot->waits_for_ever = spec.timeout == NEVER;
    slot->operation = lnet_operation_create(&client);
    REQUIRE(slot->operation);
    lnet_operation_start(slot->operation, &spec);
}

void node_attach(struct input *input)
{
    uint8_t flags = take8(input);
    uint8_t match = take8(input);
    struct lnet_me_spec spec = {
        .allow_put = !(flags & 1),
        .allow_get = flags & 1,
        .manage_remote = flags & 2,
        .truncate = flags & 4,
        .ack_disable = flags & 8,
        .auto_unlink = flags & 16,
        .insert_first = flags & 32,
        .threshold = flags >> 6,
        .portal = 1 + (match & 1),
        .match_bits = match >> 1 & 1,
        .ignore_bits = match & 4 ? UINT64_MAX : 0,
        .pid = match & 8 ? LNET_PID : LNET_PID_ANY,
        .nid = match & 16 ? *take_target(input) : nid_any,
    };
    struct slot *slot = take_slot(take_size(input), spec.allow_put, &spec.buffer);

    if (!slot)
        return;
    spec.tag = (uint32_t)(slot - slots);
    spec.max_size = match & 32 ? spec.buffer.length / 2 : 0;
    slot->overlaps = spec.manage_remote;
    slot->waits_for_ever = true;
    slot->entry = lnet_me_attach(&client, &spec);
    REQUIRE(slot->entry);
}

static void unlink_slot(struct slot *slot)
{
    if (slot->state == SLOT_BUSY && slot->entry)
        lnet_me_unlink(slot->entry);
    else if (slot->state == SLOT_BUSY)
        lnet_operation_cancel(slot->operation);
}

void node_unlink(struct input *input)
{
    unlink_slot(&PICK(input, slots));
}

/* The node */

void node_wait(struct input *input)
{
    static const nanos delays[] = {
        MILLISECOND, 30 * MILLISECOND, 600 * MILLISECOND, 1100 * MILLISECOND,
        6 * SECOND,  11 * SECOND,      51 * SECOND,       700 * SECOND,
    };

    world.now += PICK(input, delays);
}

void node_switch(struct input *input)
{
    uint8_t what = take8(input);
    struct lnet_ni *ni = what & 4 && world.tcp ? world.tcp : world.node->nis[1];

    if ((what & 3) == 0)
        lnet_portal_set_lazy(world.node, 1, true);
    else if ((what & 3) == 1)
        lnet_client_set_congested(&client, what & 4);
    else
        lnet_ni_set_up(ni, what & 1);
}

void node_begin_routing(size_t memory)
{
    const net_id net = net_make(NET_TYPE_TCP, 1);

    world.remote = nid_make(net, (const uint8_t[4])HOST(9), 4);
    world.router_memory = memory;
    lnet_router_set_memory(world.node, memory);
    stack_set_route(world.node,
                    (struct lnet_route){.net = net, .gateway = world.peers[1].tcp, .hops = -1});
    lnet_router_switch(world.node, true);
}

void node_switch_routing(struct input *input)
{
    lnet_router_switch(world.node, take8(input) & 1);
}

static bool has_router_buffer_out(void)
{
    for (unsigned i = 0; i < WORKERS; i++) {
        if (world.node->workers[i].forwarder.counters.buffer_waits)
            trial.reached |= ROUTER_BUFFER_AWAITED;
    }
    return stack_router_bytes(world.node);
}

void node_run_until_idle(void)
{
    for (int i = 0, quiet = 0; i < ITERATIONS_MAX && quiet < 2; i++) {
        world.now += MICROSECOND;
        bool busy = lnet_node_step(world.node, world.now);
        rcu_wait_for_callbacks();
        REQUIRE(world.node->router.budget.size <= world.router_memory);
        quiet = kernel_was_busy() || busy ? 0 : quiet + 1;
    }
    free_ended_slots();
}

void node_begin(struct input *input)
{
    world = (struct world){.settings = take8(input), .now = 1000 * SECOND};
    const struct lnet_settings settings = {
        .workers = WORKERS,
        .transaction_timeout = TIMEOUT,
        .retry_count = 2,
        .health_sensitivity = 100,
        .recovery_interval = SECOND,
        .discovery = world.settings & DISCOVERY,
        .fallback = true,
    };

    rcu_thread_begin();
    log_observer = show_line;
    world.node = stack_create(settings, world.now);
    if (world.settings & SCARCITY)
        world.node->limits.lazy_portal.count = world.node->limits.lazy_worker.count = 1;
    client = (struct lnet_client){.home = &world.node->workers[0], .deliver = take_event};
    peers_begin();
}

struct lnet_ni *node_open(uint8_t net_type, struct stack_ni spec)
{
    uint32_t credits = world.settings & SCARCITY ? 1 : 8;

    spec.net = net_make(net_type, 0);
    spec.interface = spec.interface ? spec.interface : "fuzz";
    spec.tunables = (struct lnet_tunables){
        .peer_timeout = 180, .peer_credits = credits, .credits = 4 * credits, .lnd = {1}};
    return stack_open(world.node, spec);
}

static bool has_busy_slot(bool or_waiting_for_ever)
{
    for (struct slot *slot = slots; slot < slots + SLOTS; slot++) {
        if (slot->state == SLOT_BUSY && (or_waiting_for_ever || !slot->waits_for_ever))
            return true;
    }
    return false;
}

static void wait_in_silence(void (*let_go)(void), bool for_all)
{
    for (int round = 0; has_busy_slot(for_all) || has_router_buffer_out(); round++) {
        REQUIRE(round < 8);
        if (let_go)
            let_go();
        world.now += TIMEOUT;
        node_run_until_idle();
    }
}

void node_finish(void (*let_go)(void))
{
    if (!(world.settings & SUDDEN_END))
        wait_in_silence(let_go, false);
    for (struct slot *slot = slots; slot < slots + SLOTS; slot++)
        unlink_slot(slot);
    if (!(world.settings & SUDDEN_END))
        wait_in_silence(let_go, true);
    lnet_node_halt(world.node);
    REQUIRE(!has_busy_slot(true));
    free_ended_slots();
}

void node_end(void)
{
    lnet_node_destroy(world.node);
    rcu_thread_end();
    kernel_end();
}
