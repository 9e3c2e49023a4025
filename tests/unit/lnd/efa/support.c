#include "support.h"

#include "lnd/efa/efa.h"
#include "lnd/tcp/tcp.h"
#include "lnet/peer/pinger.h"

#include <arpa/inet.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define TICK (50 * MICROSECOND)
#define TICKS_PER_WAIT 4000U
#define STEPS_PER_WAIT 30000U
#define OUTCOMES_MAX 4096U
#define NODE_HOST 1
#define SPARE_HOST 200 /* the device of the node that stands for a peer's host */

nanos now = 1000 * SECOND;
uint8_t pattern[LNET_MTU];
struct reports reports;
struct faults faults;
struct node node;

static struct outcome outcomes[OUTCOMES_MAX];
static uint32_t outcome_count;
static struct lnet_node *host_node;
static struct lnet_ni *host_ni;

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

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names */
#define WRAP(name) __typeof__(name) __real_##name, __wrap_##name
WRAP(lnd_peer_report_failure);
WRAP(lnd_peer_established);
WRAP(lnet_pinger_ask);
WRAP(verbs_qp_is_broken);
WRAP(verbs_mr_register);
WRAP(verbs_ah_acquire);
WRAP(verbs_ah_release);
void __wrap_log_from(struct log_origin origin, enum log_level level, const char *format, ...)
    PRINTF_LIKE(3);

void __wrap_lnd_peer_report_failure(struct lnd_peer *link)
{
    reports.suffered++;
    __real_lnd_peer_report_failure(link);
}

void __wrap_lnd_peer_established(struct lnd_peer *link, bool restarted)
{
    reports.restarted += restarted;
    __real_lnd_peer_established(link, restarted);
}

int __wrap_lnet_pinger_ask(struct lnet_node *asker, const struct lnet_query *query)
{
    reports.lookups += nid_net(&query->target) == net_make(NET_TYPE_TCP, 0);
    return __real_lnet_pinger_ask(asker, query);
}

bool __wrap_verbs_qp_is_broken(const struct verbs_qp *queue)
{
    return faults.queues_broken || __real_verbs_qp_is_broken(queue);
}

int __wrap_verbs_mr_register(struct verbs_device *device, void *memory, size_t length,
                             enum verbs_access access, struct verbs_mr *key, struct error *error)
{
    if (faults.registrations == 0)
        return __real_verbs_mr_register(device, memory, length, access, key, error);
    faults.registrations--;
    return FAIL(error, -ENOMEM, "the test has no key to spare");
}

int __wrap_verbs_ah_acquire(struct verbs_device *device, const uint8_t gid[16],
                            struct verbs_ah **address, struct error *error)
{
    int status = __real_verbs_ah_acquire(device, gid, address, error);

    if (status)
        return status;
    struct handle *handle = find_handle(*address);
    handle->address = *address;
    handle->references++;
    if (!faults.out_of_handles && (!faults.handle_limit || handles_in_use() <= faults.handle_limit))
        return 0;
    __wrap_verbs_ah_release(device, *address);
    *address = NULL;
    return FAIL(error, -ENOMEM, "the test has no address handle to spare");
}

void __wrap_verbs_ah_release(struct verbs_device *device, struct verbs_ah *address)
{
    find_handle(address)->references--;
    __real_verbs_ah_release(device, address);
}

void __wrap_log_from(struct log_origin origin, enum log_level level, const char *format, ...)
{
    size_t used = strlen(reports.log);
    va_list arguments;

    (void)origin, (void)level;
    reports.lines++;
    va_start(arguments, format);
    vsnprintf(reports.log + used, sizeof reports.log - used, format, arguments);
    va_end(arguments);
}
/* NOLINTEND(bugprone-reserved-identifier) */

void world_begin(void)
{
    struct random random = {1};

    rcu_thread_begin();
    for (size_t i = 0; i < sizeof pattern; i += sizeof(uint64_t)) {
        uint64_t word = random_next(&random);

        memcpy(pattern + i, &word, sizeof word);
    }
}

void world_end(void)
{
    if (node.lnet)
        node_stop();
    if (host_node)
        lnet_node_destroy(host_node);
    peers_end();
    rcu_thread_end();
}

static void step_node(struct lnet_node *lnet)
{
    if (lnet)
        lnet_node_step(lnet, now);
}

static void step_in_place(void)
{
    step_node(node.lnet);
    step_node(host_node);
    peers_step();
}

void step(void)
{
    now += TICK;
    step_in_place();
}

void settle(void)
{
    for (int i = 0; i < 20; i++)
        step();
}

void pass(nanos duration)
{
    nanos stride = MIN(MAX(duration / 200, LNET_SWEEP_INTERVAL), SECOND);

    for (nanos end = now + duration; now < end;) {
        now += MIN(end - now, stride);
        for (int i = 0; i < 3; i++)
            step_in_place();
    }
    settle();
}

/* Grace periods, and the device's own retries, take real time. */
void step_again(unsigned *steps, const char *condition, int line)
{
    if (++*steps == STEPS_PER_WAIT)
        cr_assert_fail("line %d: never came true: %s; the log: %s", line, condition, reports.log);
    if (*steps > 40)
        usleep(100);
    if (*steps == 100)
        rcu_wait_for_callbacks();
    now += *steps < TICKS_PER_WAIT ? TICK : 0;
    step_in_place();
}

uint32_t host_address(unsigned host)
{
    return htonl(127U << 24 | (1 + (uint32_t)getpid() % 0xfffe) << 8 | host);
}

static struct lnet_node *create_node(unsigned workers)
{
    const struct lnet_settings settings = {
        .workers = workers,
        .transaction_timeout = TRANSFER_TIMEOUT + SECOND,
        .recovery_interval = SECOND,
        .now = now,
        .wall_clock = now,
        .seed = now,
    };
    struct lnet_node *created;
    struct error error;

    cr_assert_eq(lnet_node_create(&settings, &created, &error), 0, "%s", error.text);
    return created;
}

static struct lnet_ni_options ni_options(net_id net, const char *interface, uint32_t peer_timeout)
{
    return (struct lnet_ni_options){
        .net = net,
        .interface = interface,
        .tunables = {.peer_timeout = peer_timeout, .peer_credits = 2048, .credits = 4096},
        .workers = UINT64_MAX,
    };
}

static void open_tcp(struct lnet_node *lnet, unsigned host)
{
    struct lnet_ni_options options = ni_options(net_make(NET_TYPE_TCP, 0), "lo", 0);
    struct tcp_options tcp = {.port = 9888, .accept_unprivileged = false};
    uint32_t address = host_address(host);
    struct lnet_ni *ni;
    struct error error;

    tcp.address.family = AF_INET;
    memcpy(tcp.address.bytes, &address, sizeof address);
    cr_assert_eq(tcp_ni_open(lnet, &options, &tcp, &ni, &error), 0, "%s", error.text);
}

/* `host` is 0 for a large NID. */
static struct lnet_ni *open_efa(struct lnet_node *lnet, unsigned device, unsigned host,
                                uint32_t peer_timeout)
{
    uint32_t address = host_address(host);
    struct efa_options efa = {.host_address = host ? (const uint8_t *)&address : NULL};
    struct lnet_ni *ni;
    struct error error;
    char name[32];

    if (host)
        open_tcp(lnet, host);
    snprintf(name, sizeof name, "soft:%s", inet_ntoa((struct in_addr){host_address(device)}));

    struct lnet_ni_options options = ni_options(net_make(NET_TYPE_EFA, 0), name, peer_timeout);
    cr_assert_eq(efa_ni_open(lnet, &options, &efa, &ni, &error), 0, "%s", error.text);
    return ni;
}

void host_publish(unsigned host, const struct efa_address *address, struct nid *nid)
{
    if (!host_node) {
        host_node = create_node(1);
        host_ni = open_efa(host_node, SPARE_HOST, host, 0);
    }
    host_ni->address = *address;
    lnet_pinger_announce(host_node, false);
    *nid = host_ni->nid;
}

static void take_event(struct lnet_client *client, const struct lnet_event *event)
{
    struct outcome *outcome = &outcomes[event->tag];

    (void)client;
    if (outcome->ended)
        cr_assert_fail("an event came after the final one");
    outcome->events++;
    outcome->ended = event->final;
    outcome->status = event->status;
    outcome->length = event->length;
}

static void add_region(struct lnet_region *region, bool is_source)
{
    lnet_region_init(region, LNET_MEMORY_MEMFD, is_source ? LNET_EXPOSE_TO_ALL : LNET_EXPOSE_NEVER,
                     calloc(1, LNET_MTU), LNET_MTU);
}

void node_remove_efa(void)
{
    lnet_ni_remove(node.ni, 0);
    UNTIL(!lnet_node_is_removing(node.lnet));
}

void node_open_efa(void)
{
    node.ni = open_efa(node.lnet, NODE_HOST, 0, 180);
    node.efa = CONTAINER_OF(node.ni, struct efa_ni, lnet);
}

void node_start(struct node_options options)
{
    node.lnet = create_node(MAX(options.workers, 1));
    node.ni = open_efa(node.lnet, NODE_HOST, options.small_nid ? NODE_HOST : 0,
                       options.peer_timeout ? options.peer_timeout : 180);
    node.efa = CONTAINER_OF(node.ni, struct efa_ni, lnet);
    node.client = (struct lnet_client){.home = node.lnet->workers, .deliver = take_event};
    add_region(&node.source, true);
    add_region(&node.sink, false);
    memcpy(node.source.whole.data, pattern, LNET_MTU);
    node.puts = node_attach(SINK_BITS, &node.sink, LNET_MTU);
    node.gets = node_attach(SOURCE_BITS, &node.source, LNET_MTU);
    settle();
}

static struct efa_queue *port_at(unsigned index)
{
    return CONTAINER_OF(node.ni->queues[index], struct efa_queue, lnet);
}

unsigned node_transfers(void)
{
    unsigned count = 0;

    for (unsigned i = 0; i < node.ni->queue_count; i++)
        count += pool_in_use(&port_at(i)->transfer_pool);
    return count;
}

static bool holds_no_slot(void)
{
    for (unsigned i = 0; i < node.ni->queue_count; i++) {
        const struct verbs_qp *queue = port_at(i)->channel.qp;

        if (queue && verbs_qp_room(queue) != 1024)
            return false;
    }
    return true;
}

static bool only_peers_refer_to_the_ni(void)
{
    uint64_t count = 0;

    for (unsigned i = 0; i <= node.lnet->settings.workers; i++)
        count += node.ni->references[i].taken - node.ni->references[i].released;
    for (unsigned i = 0; i < node.ni->queue_count; i++)
        count -= node.ni->queues[i]->lnd_peer_count;
    return count == 0;
}

void node_stop(void)
{
    settle();
    UNTIL(node_transfers() == 0);
    UNTIL(holds_no_slot());
    UNTIL(only_peers_refer_to_the_ni());
    UNTIL(lnet_node_has_drained(node.lnet));
    for (uint32_t i = 0; i < outcome_count; i++) {
        if (outcomes[i].entry && !outcomes[i].ended)
            lnet_me_unlink(outcomes[i].entry);
        assert_equal(outcomes[i].ended, true);
    }

    lnet_node_destroy(node.lnet);
    free(node.source.whole.data);
    free(node.sink.whole.data);
    node.lnet = NULL;
}

uint64_t node_incidents(enum lnet_counter counter)
{
    uint64_t count = 0;

    for (unsigned i = 0; i <= node.lnet->settings.workers; i++)
        count += node.lnet->workers[i].counters[counter];
    return count;
}

static uint32_t new_tag(void)
{
    cr_assert_lt(outcome_count, OUTCOMES_MAX);
    return outcome_count++;
}

struct lnet_operation_spec operation_to(const struct nid *target, enum lnet_type type,
                                        uint32_t length)
{
    struct lnet_region *region = type == LNET_PUT ? &node.source : &node.sink;

    return (struct lnet_operation_spec){
        .type = type,
        .buffer = lnet_region_buffer(region, 0, length),
        .target = target,
        .source = &node.ni->nid,
        .pid = LNET_PID,
        .portal = PORTAL,
        .match_bits = type == LNET_PUT ? SINK_BITS : SOURCE_BITS,
        .timeout = TIMEOUT,
        .truncate = true,
    };
}

struct outcome *node_run(struct lnet_operation_spec spec)
{
    spec.tag = new_tag();
    struct outcome *outcome = &outcomes[spec.tag];

    outcome->operation = lnet_operation_create(&node.client, &spec);
    lnet_operation_start(outcome->operation);
    return outcome;
}

struct outcome *node_attach(uint64_t bits, struct lnet_region *region, uint32_t length)
{
    const struct lnet_me_spec spec = {
        .match_bits = bits,
        .portal = PORTAL,
        .pid = LNET_PID_ANY,
        .nid = nid_any,
        .tag = new_tag(),
        .buffer = lnet_region_buffer(region, 0, length),
        .allow_put = region == &node.sink,
        .allow_get = region != &node.sink,
        .manage_remote = true,
        .truncate = true,
    };

    outcomes[spec.tag].entry = lnet_me_attach(&node.client, &spec);
    return &outcomes[spec.tag];
}

struct outcome *put_to(const struct peer *peer, uint32_t length)
{
    return node_run(operation_to(&peer->nid, LNET_PUT, length));
}

struct outcome *get_from(const struct peer *peer, uint32_t length)
{
    return node_run(operation_to(&peer->nid, LNET_GET, length));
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
    struct lnd_peer *link = lnd_peer_find(lnet_ni_queue_for(node.ni, peer), peer);

    if (link)
        node.ni->lnd->describe(link, note_connection, &info);
    return info;
}
