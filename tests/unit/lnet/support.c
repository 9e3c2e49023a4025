#include "support.h"

#define EVENTS_MAX 8192U

struct lnet_node *node;
struct lnet_client client;
struct nid self, near, far;
uint8_t memory[2 * LNET_MTU];
struct calls calls;

static nanos now = 1000 * SECOND;
static struct lnet_ni ni;
static struct lnet_ni_queue ports[2];
static struct lnet_region region;
static CDS_LIST_HEAD(sent);
static struct event events[EVENTS_MAX];
static unsigned events_written, events_read;

static void keep_sent(struct lnd_peer *link, struct lnet_message *message)
{
    (void)link;
    cds_list_add_tail(&message->node, &sent);
}

static void resume(struct lnet_message *message, int status)
{
    calls.resumed++;
    calls.resume_status = status;
    if (status == 0)
        lnet_buffer_write(&message->buffer, memory + LNET_MTU);
    lnet_message_received(message, status);
}

static void probe(struct lnd_peer *link)
{
    (void)link;
    calls.doubted++;
}

static bool keep_link(struct lnd_peer *link)
{
    (void)link;
    return true;
}

static void stop(struct lnet_ni *stopped)
{
    struct lnet_message *message;

    (void)stopped;
    while ((message = next_sent()))
        lnet_message_sent(message, -ESHUTDOWN);
}

static void destroy(struct lnet_ni *destroyed)
{
    for (unsigned i = 0; i < destroyed->queue_count; i++)
        lnet_ni_queue_destroy(destroyed->queues[i]);
}

static const struct lnet_lnd lnd = {
    .peer_size = sizeof(struct lnd_peer),

    .send = keep_sent,
    .resume = resume,
    .probe = probe,
    .housekeep = keep_link,
    .stop = stop,
    .destroy = destroy,
};

static struct nid copy_of(const struct nid *nid)
{
    return nid ? *nid : (struct nid){0};
}

static void keep_event(struct lnet_client *to, const struct lnet_event *event)
{
    (void)to;
    events[events_written++ % EVENTS_MAX] = (struct event){
        *event,
        copy_of(event->initiator),
        copy_of(event->source),
        copy_of(event->sender),
        copy_of(event->target),
    };
}

struct nid nid_named(const char *text)
{
    struct nid nid;

    cr_assert_null(nid_parse(text, &nid));
    return nid;
}

void node_begin(void)
{
    struct lnet_limits limits = lnet_default_limits;
    const struct lnet_settings settings = {
        .limits = &limits,
        .workers = 2,
        .transaction_timeout = TRANSACTION_TIMEOUT,
        .retry_count = 2,
        .now = now,
    };
    const struct lnet_ni_options options = {
        .interface = "test",
        .tunables = {.peer_credits = PEER_CREDITS, .credits = 2 * PORT_CREDITS},
    };
    struct error error;

    limits.lazy_worker = (struct lnet_lazy_load){LAZY_COUNT, 2 * LNET_MTU};
    limits.lazy_portal = (struct lnet_lazy_load){LAZY_SHARE, LNET_MTU};
    limits.held_per_peer = HELD_PER_PEER;
    self = nid_named("10.0.0.1@tcp");
    near = nid_named("10.0.0.2@tcp");
    far = nid_named("10.0.0.3@tcp");
    lnet_region_init(&region, LNET_MEMORY_MEMFD, LNET_EXPOSE_TO_ALL, memory, sizeof memory);
    rcu_thread_begin();
    cr_assert_eq(lnet_node_create(&settings, &node, &error), 0);
    lnet_ni_init(&ni, node, &lnd, &options);
    ni.nid = self;
    for (size_t i = 0; i < ARRAY_LENGTH(ports); i++)
        cr_assert_eq(lnet_ni_queue_init(&ports[i], &ni, &node->workers[i], &error), 0);
    cr_assert_eq(lnet_ni_add(&ni, &error), 0);
    cr_assert(lnet_ni_queue_for(&ni, &near) == &ports[0] &&
              lnet_ni_queue_for(&ni, &far) == &ports[1]);
    client = (struct lnet_client){.home = &node->workers[0], .deliver = keep_event};
}

/* Halting returns only once every message and operation is back in its pool. */
void node_end(void)
{
    lnet_node_destroy(node);
    rcu_thread_end();
}

void settle(void)
{
    for (unsigned quiet = 0; quiet < 2;)
        quiet = lnet_node_step(node, now) ? 0 : quiet + 1;
}

void pass(nanos duration)
{
    settle();
    now += duration;
    settle();
}

struct lnet_buffer buffer_at(uint32_t offset, uint32_t length)
{
    return lnet_region_buffer(&region, offset, length);
}

uint64_t counters(enum lnet_counter counter)
{
    uint64_t count = 0;

    for (unsigned i = 0; i <= node->settings.workers; i++)
        count += node->workers[i].counters[counter];
    return count;
}

unsigned events_waiting(void)
{
    settle();
    return events_written - events_read;
}

struct event next_event(void)
{
    cr_assert_gt(events_waiting(), 0, "no event came");
    return events[events_read++ % EVENTS_MAX];
}

void expect_final(enum lnet_event_kind kind, int status)
{
    struct lnet_event event = next_event().lnet;

    cr_assert(event.final);
    cr_assert_eq(event.kind, kind);
    cr_assert_eq(event.status, status, "status %d, not %d", event.status, status);
}

struct lnet_message *next_sent(void)
{
    settle();
    struct cds_list_head *first = list_pop(&sent);

    return first ? CONTAINER_OF(first, struct lnet_message, node) : NULL;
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
    struct lnet_me *entry = lnet_me_attach(&client, &spec);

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
    struct lnet_operation *operation = lnet_operation_create(&client, &spec);

    cr_assert_not_null(operation);
    lnet_operation_start(operation);
    return operation;
}

struct lnet_header request_from(const struct nid *peer, enum lnet_type type, uint32_t length)
{
    struct lnet_header header = {
        .destination = self,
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

struct lnd_peer *link_to(const struct nid *peer)
{
    return lnd_peer_get(lnet_ni_queue_for(&ni, peer), peer);
}

int receive(struct lnd_peer *from, const struct lnet_header *header, const uint8_t *payload)
{
    struct lnet_message *message;
    int status = lnet_accept(from, header, LNET_PAYLOAD_FOLLOWS, &message);

    if (status || message->waiting)
        return status ? status : WAITS;
    lnet_buffer_write(&message->buffer, payload);
    lnet_message_received(message, 0);
    return 0;
}

int arrive(struct lnet_header header, uint8_t fill)
{
    static uint8_t payload[LNET_MTU];

    memset(payload, fill, header.payload_length);
    return receive(link_to(&header.source), &header, payload);
}

struct event put_from_near(uint32_t length, uint32_t offset)
{
    struct lnet_header put = request_from(&near, LNET_PUT, length);

    put.put.offset = offset;
    cr_assert_eq(arrive(put, 0xab), 0);
    return next_event();
}
