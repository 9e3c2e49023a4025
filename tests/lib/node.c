#include "node.h"

#include "fake_log.h"
#include "verify.h"
#include "wire/bytes.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <unistd.h>

#define TICK (50 * MICROSECOND)
#define STEPS_PER_WAIT 30000U
#define NODES_MAX 4U
#define EVENTS_MAX 8192U
#define OUTCOMES_MAX 65536U
#define FIRST_TAG (1U << 30) /* of an outcome; lower tags are the test's own */

struct node_history {
    unsigned events_written, events_read, outcome_count;
    struct event events[EVENTS_MAX];
    struct outcome outcomes[OUTCOMES_MAX];
};

nanos now = 1000 * SECOND;
uint8_t test_data[LNET_MTU];
struct reports reports;

static struct world {
    nanos longest_wait;
    void (*step_peers)(void);
    struct node *nodes[NODES_MAX];
    struct node_history *histories[4 * NODES_MAX]; /* outcomes outlive their node */
    unsigned history_count;
} world;

static void note_line(const char *line)
{
    size_t used = strlen(reports.log);

    reports.lines++;
    snprintf(reports.log + used, sizeof reports.log - used, "%s", line);
}

void world_begin(nanos longest_wait, void (*step_peers)(void))
{
    struct random random = {1};

    world = (struct world){.longest_wait = longest_wait, .step_peers = step_peers};
    log_observer = note_line;
    rcu_thread_begin();
    for (size_t i = 0; i < sizeof test_data; i += sizeof(uint64_t))
        store_le64(test_data + i, random_next(&random));
}

void world_end(void)
{
    for (size_t i = 0; i < NODES_MAX; i++)
        if (world.nodes[i])
            node_destroy(world.nodes[i]);
    while (world.history_count)
        free(world.histories[--world.history_count]);
    rcu_thread_end();
}

static bool step_in_place(void)
{
    bool busy = false;

    for (size_t i = 0; i < NODES_MAX; i++)
        busy |= world.nodes[i] && lnet_node_step(world.nodes[i]->lnet, now);
    if (world.step_peers)
        world.step_peers();
    return busy;
}

void step(void)
{
    now += TICK;
    step_in_place();
}

void run_briefly(void)
{
    for (int i = 0; i < 30; i++)
        step();
}

void run_until_idle(void)
{
    for (unsigned idle = 0; idle < 2;)
        idle = step_in_place() ? 0 : idle + 1;
}

void pass(nanos duration)
{
    nanos stride = MIN(MAX(duration / 200, LNET_SWEEP_INTERVAL), SECOND);

    for (nanos end = now + duration; now < end;) {
        now += MIN(end - now, stride);
        for (int i = 0; i < 3; i++)
            step_in_place();
    }
    run_briefly();
}

void jump(nanos duration)
{
    run_until_idle();
    now += duration;
    run_until_idle();
}

/* Grace periods, the kernel and the software device's retries take real time. */
void step_again(unsigned *steps, const char *condition, int line)
{
    if (++*steps == STEPS_PER_WAIT)
        cr_assert_fail("line %d: never came true: %s; the log: %s", line, condition, reports.log);
    if (*steps > 40)
        usleep(100);
    if (*steps == 100)
        rcu_wait_for_callbacks();
    now += *steps * TICK < world.longest_wait ? TICK : 0;
    step_in_place();
}

uint32_t host_address(unsigned host)
{
    return htonl(127U << 24 | (1 + (uint32_t)getpid() % 0xfffe) << 8 | host);
}

struct nid nid_named(const char *text)
{
    struct nid nid;

    cr_assert_null(nid_parse(text, &nid));
    return nid;
}

static struct nid copy_of(const struct nid *nid)
{
    return nid ? *nid : (struct nid){0};
}

static void update_outcome(struct node *node, const struct lnet_event *event)
{
    struct outcome *outcome = &node->history->outcomes[event->tag - FIRST_TAG];

    VERIFY(!outcome->ended, "an event came after the final one");
    outcome->events++;
    outcome->ended = event->final;
    outcome->status = event->status;
    outcome->length = event->length;
    if (!event->final || !outcome->operation)
        return;
    node->ended++;
    node->failed += event->status != 0;
    node->status = event->status ? event->status : node->status;
}

static void take_event(struct lnet_client *client, const struct lnet_event *event)
{
    struct node *node = CONTAINER_OF(client, struct node, client);
    const struct event copy = {*event, copy_of(event->initiator), copy_of(event->source),
                               copy_of(event->sender), copy_of(event->target)};

    node->history->events[node->history->events_written++ % EVENTS_MAX] = copy;
    if (event->kind == LNET_EVENT_PUT)
        node->last_put = copy;
    if (event->tag >= FIRST_TAG)
        update_outcome(node, event);
}

static void replace_node(const struct node *old, struct node *replacement)
{
    size_t slot = 0;

    while (world.nodes[slot] != old)
        VERIFY(++slot < NODES_MAX, "too many nodes, or an unknown one");
    world.nodes[slot] = replacement;
}

void node_create(struct node *node, struct lnet_settings settings)
{
    uint8_t *memory = calloc(2, LNET_MTU);

    settings.seed = now;
    *node = (struct node){.history = calloc(1, sizeof *node->history)};
    VERIFY(memory && node->history && world.history_count < ARRAY_LENGTH(world.histories),
           "no room for a node");
    world.histories[world.history_count++] = node->history;
    node->lnet = stack_create(settings, now);
    node->client = (struct lnet_client){.home = node->lnet->workers, .deliver = take_event};
    lnet_region_init(&node->source, LNET_MEMORY_MEMFD, LNET_EXPOSE_TO_ALL,
                     memcpy(memory, test_data, LNET_MTU), LNET_MTU);
    lnet_region_init(&node->sink, LNET_MEMORY_MEMFD, LNET_EXPOSE_NEVER, memory + LNET_MTU,
                     LNET_MTU);
    replace_node(NULL, node);
}

/* It aborts, since Criterion overlooks an assertion in a suite's .fini. */
void node_destroy(struct node *node)
{
    replace_node(node, NULL);
    for (unsigned i = 0; i < node->history->outcome_count; i++) {
        struct outcome *outcome = &node->history->outcomes[i];

        if (outcome->entry && !outcome->ended)
            lnet_me_unlink(outcome->entry);
    }
    lnet_node_destroy(node->lnet);
    for (unsigned i = 0; i < node->history->outcome_count; i++)
        VERIFY(node->history->outcomes[i].ended, "operation or ME %u has no final event", i);
    free(node->source.whole.data);
    node->lnet = NULL;
}

void node_serve(struct node *node, struct lnet_ni *ni)
{
    node->ni = ni;
    node->nid = ni->nid;
    node->puts = node_attach(node, SINK_BITS, &node->sink, LNET_MTU);
    node->gets = node_attach(node, SOURCE_BITS, &node->source, LNET_MTU);
}

uint64_t node_counter(const struct node *node, enum lnet_counter counter)
{
    uint64_t count = 0;

    for (unsigned i = 0; i <= node->lnet->settings.workers; i++)
        count += node->lnet->workers[i].counters[counter];
    return count;
}

static struct outcome *add_outcome(struct node *node, uint32_t *tag)
{
    VERIFY(node->history->outcome_count < OUTCOMES_MAX, "too many operations and MEs");
    *tag = FIRST_TAG + node->history->outcome_count;
    return &node->history->outcomes[node->history->outcome_count++];
}

struct lnet_operation_spec node_operation(struct node *node, const struct nid *target,
                                          enum lnet_type type, uint32_t length)
{
    return (struct lnet_operation_spec){
        .type = type,
        .buffer = lnet_region_buffer(type == LNET_PUT ? &node->source : &node->sink, 0, length),
        .target = target,
        .source = &node->nid,
        .pid = LNET_PID,
        .portal = PORTAL,
        .match_bits = type == LNET_PUT ? SINK_BITS : SOURCE_BITS,
        .timeout = TIMEOUT,
        .truncate = true,
    };
}

struct outcome *node_run(struct node *node, struct lnet_operation_spec spec)
{
    struct outcome *outcome = add_outcome(node, &spec.tag);

    node->started++;
    outcome->operation = lnet_operation_create(&node->client);
    lnet_operation_start(outcome->operation, &spec);
    return outcome;
}

struct outcome *node_attach(struct node *node, uint64_t bits, struct lnet_region *region,
                            uint32_t length)
{
    struct lnet_me_spec spec = {
        .match_bits = bits,
        .portal = PORTAL,
        .pid = LNET_PID_ANY,
        .nid = nid_any,
        .buffer = lnet_region_buffer(region, 0, length),
        .allow_put = region == &node->sink,
        .allow_get = region != &node->sink,
        .manage_remote = true,
        .truncate = true,
    };
    struct outcome *outcome = add_outcome(node, &spec.tag);

    outcome->entry = lnet_me_attach(&node->client, &spec);
    return outcome;
}

void node_finish(struct node *node)
{
    UNTIL(node->ended == node->started);
    cr_assert_eq(node->failed, 0, "%u failed: %s", node->failed, strerror(-node->status));
}

unsigned node_events_waiting(struct node *node)
{
    run_until_idle();
    return node->history->events_written - node->history->events_read;
}

struct event node_next_event(struct node *node)
{
    cr_assert_gt(node_events_waiting(node), 0, "no event came");
    return node->history->events[node->history->events_read++ % EVENTS_MAX];
}
