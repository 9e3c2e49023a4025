#include "lnet/peer/pinger.h"

#include "lnet/client.h"
#include "lnet/mem/region.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#define SLOTS 160U
#define PUSH_SINKS 8U
#define QUERY_TIMEOUT (10 * SECOND) /* in the queue, and again once it is out */

/* A queue for each class. Urgent queries go to the head of the first. */
#define QUEUES (LNET_QUERY_BULK + 1)

/* What each queue leaves free for the classes before it. */
static const unsigned kept_slots[QUEUES] = {
    [LNET_QUERY_NORMAL] = 24, [LNET_QUERY_BACKGROUND] = 48, [LNET_QUERY_BULK] = 64};

struct queued_query {
    struct cds_list_head node;
    struct lnet_query query;
    nanos deadline;
};

enum slot_use {
    SLOT_FREE,
    SLOT_PING_BUFFER,
    SLOT_PUSH_SINK,
    SLOT_QUERY,
};

/* A buffer, and what it is in use for. Its index is the tag of the events. */
struct slot {
    enum slot_use use;
    struct lnet_me *me;
    struct lnet_query query;
};

struct lnet_pinger {
    struct lnet_client client;
    struct lnet_node *node;
    lnet_push_taker *take_push;
    struct lnet_region region;
    struct slot slots[SLOTS];
    unsigned free_slots;
    struct slot *ping_buffer;
    bool ping_buffer_is_stale;
    uint32_t sequence;
    uint32_t version;
    struct cds_list_head queues[QUEUES];
    unsigned queued;
    struct flush work;
};

static struct lnet_buffer slot_buffer(struct lnet_pinger *pinger, const struct slot *slot)
{
    return lnet_region_buffer(&pinger->region, (size_t)(slot - pinger->slots) * PING_SIZE_MAX,
                              PING_SIZE_MAX);
}

static uint8_t *slot_data(const struct lnet_pinger *pinger, const struct slot *slot)
{
    return pinger->region.whole.data + (slot - pinger->slots) * PING_SIZE_MAX;
}

static struct slot *take_slot(struct lnet_pinger *pinger, enum slot_use use)
{
    struct slot *slot = pinger->slots;

    assert(pinger->free_slots > 0);
    while (slot->use != SLOT_FREE)
        slot++;
    slot->use = use;
    pinger->free_slots--;
    return slot;
}

static void free_slot(struct lnet_pinger *pinger, struct slot *slot)
{
    *slot = (struct slot){.use = SLOT_FREE};
    pinger->free_slots++;
    worker_flush_soon(&pinger->node->control->loop, &pinger->work);
}

static struct lnet_buffer describe_ourselves(struct lnet_pinger *pinger, const struct slot *slot)
{
    const struct lnet_node *node = pinger->node;
    struct lnet_buffer buffer = slot_buffer(pinger, slot);
    struct ping ping = {
        .features = PING_NI_STATUS | PING_MULTI_RAIL |
                    (node->router.state == LNET_ROUTING_ON ? 0 : PING_ROUTING_DISABLED) |
                    (node->settings.discovery ? PING_DISCOVERY : 0),
        .pid = LNET_PID,
        .sequence = pinger->sequence,
    };

    for (unsigned i = 1; i < lnet_node_ni_count(node); i++) {
        const struct lnet_ni *ni = node->nis[i];
        struct ping_interface *interface = &ping.interfaces[ping.count++];

        *interface = (struct ping_interface){
            .nid = ni->nid,
            .up = lnet_ni_is_up(ni) && !ni->silent && ni->health,
            .has_metadata = nid_needs_metadata(&ni->nid),
        };
        memcpy(interface->metadata, ni->metadata, sizeof ni->metadata);
    }
    buffer.length = (uint32_t)ping_encode(&ping, slot_data(pinger, slot));
    return buffer;
}

static void attach(struct lnet_pinger *pinger, struct slot *slot, struct lnet_me_spec spec)
{
    spec.portal = PING_PORTAL;
    spec.match_bits = PING_MATCH_BITS;
    spec.nid = nid_any;
    spec.pid = LNET_PID_ANY;
    spec.tag = (uint32_t)(slot - pinger->slots);
    spec.truncate = true;
    slot->me = lnet_me_attach(&pinger->client, &spec);
}

static void await_push(struct lnet_pinger *pinger, struct slot *slot)
{
    attach(pinger, slot,
           (struct lnet_me_spec){
               .buffer = slot_buffer(pinger, slot),
               .allow_put = true,
               .threshold = 1,
               .auto_unlink = true,
           });
}

/* Workers answer pings from this ME. One that finds the old ME closed goes on to the new one. */
static void attach_ping_buffer(struct lnet_pinger *pinger)
{
    struct slot *old = pinger->ping_buffer;
    struct slot *slot = take_slot(pinger, SLOT_PING_BUFFER);

    attach(pinger, slot,
           (struct lnet_me_spec){
               .buffer = describe_ourselves(pinger, slot),
               .allow_get = true,
               .manage_remote = true,
           });
    pinger->ping_buffer = slot;
    pinger->ping_buffer_is_stale = false;
    if (old && old->me)
        lnet_me_unlink(old->me);
}

static void end_query(struct lnet_pinger *pinger, struct slot *slot, int status, uint32_t length)
{
    struct lnet_worker *control = pinger->node->control;
    struct lnet_query query = slot->query;
    bool answered = status == 0 && !query.is_push;
    struct ping ping;
    const char *cause = answered ? ping_decode(slot_data(pinger, slot), length, &ping) : NULL;

    if (cause) {
        log_limited(&control->log_limit, control->loop.now, "%s answered a ping badly: %s",
                    nid_text(&query.target).text, cause);
        status = -EPROTO;
    }
    free_slot(pinger, slot);
    if (query.done)
        query.done(pinger->node, &query, status, answered && !cause ? &ping : NULL);
}

static void start_query(struct lnet_pinger *pinger, const struct lnet_query *query)
{
    struct slot *slot = take_slot(pinger, SLOT_QUERY);
    const struct lnet_operation_spec spec = {
        .type = query->is_push ? LNET_PUT : LNET_GET,
        .tag = (uint32_t)(slot - pinger->slots),
        .buffer = query->is_push ? describe_ourselves(pinger, slot) : slot_buffer(pinger, slot),
        .target = &query->target,
        .source = query->source ? &query->source->nid : NULL,
        .pid = LNET_PID,
        .portal = PING_PORTAL,
        .match_bits = PING_MATCH_BITS,
        .timeout = MIN(QUERY_TIMEOUT, pinger->node->settings.transaction_timeout),
        .exact_nid = !query->to_node,
        .ack = query->is_push,
        .truncate = true,
    };
    struct lnet_operation *operation = lnet_operation_create(&pinger->client);

    slot->query = *query;
    slot->query.version = pinger->version;
    if (operation)
        lnet_operation_start(operation, &spec);
    else
        end_query(pinger, slot, -ENOMEM, 0);
}

static void fail_query(struct lnet_pinger *pinger, const struct lnet_query *query, int status)
{
    if (query->done)
        query->done(pinger->node, query, status, NULL);
}

static void serve_queue(struct lnet_pinger *pinger, unsigned queue)
{
    bool stopping = lnet_node_is_stopping(pinger->node);
    struct queued_query *queued;
    struct queued_query *next;

    cds_list_for_each_entry_safe(queued, next, &pinger->queues[queue], node) {
        bool is_urgent = queued->query.class == LNET_QUERY_URGENT;
        bool has_slot = pinger->free_slots > (is_urgent ? 1 : kept_slots[queue]);
        bool is_late = pinger->node->control->loop.now >= queued->deadline;

        if (!stopping && !is_late && !has_slot)
            return;
        cds_list_del(&queued->node);
        pinger->queued--;
        if (stopping || is_late)
            fail_query(pinger, &queued->query, stopping ? -ESHUTDOWN : -ETIMEDOUT);
        else
            start_query(pinger, &queued->query);
        free(queued);
    }
}

static void work(struct flush *flush)
{
    struct lnet_pinger *pinger = CONTAINER_OF(flush, struct lnet_pinger, work);

    if (pinger->ping_buffer_is_stale && pinger->free_slots && !lnet_node_is_stopping(pinger->node))
        attach_ping_buffer(pinger);
    for (unsigned queue = 0; queue < QUEUES; queue++)
        serve_queue(pinger, queue);
}

int lnet_pinger_ask(struct lnet_node *node, const struct lnet_query *query)
{
    struct lnet_pinger *pinger = node->pinger;
    bool is_urgent = query->class == LNET_QUERY_URGENT;
    unsigned limit = node->limits.queued_pings / (query->class == LNET_QUERY_BULK ? 2 : 1);

    assert(worker_is_current(&node->control->loop));
    if (lnet_node_is_stopping(node))
        return -ESHUTDOWN;
    if (pinger->queued >= limit && !is_urgent)
        return -ENOBUFS;
    struct queued_query *queued = malloc(sizeof *queued);
    if (!queued)
        return -ENOMEM;
    queued->query = *query;
    queued->deadline = is_urgent ? NEVER : node->control->loop.now + QUERY_TIMEOUT;
    pinger->queued++;
    if (is_urgent)
        cds_list_add(&queued->node, &pinger->queues[LNET_QUERY_NORMAL]);
    else
        cds_list_add_tail(&queued->node, &pinger->queues[query->class]);
    worker_flush_soon(&node->control->loop, &pinger->work);
    return 0;
}

static bool concerns(const struct lnet_query *query, const struct lnet_ni *ni)
{
    return query->source == ni || query->asker == ni;
}

static void abort_queued(struct lnet_pinger *pinger, struct cds_list_head *queue,
                         const struct lnet_ni *ni)
{
    struct queued_query *queued;
    struct queued_query *next;

    cds_list_for_each_entry_safe(queued, next, queue, node) {
        if (concerns(&queued->query, ni)) {
            cds_list_del(&queued->node);
            pinger->queued--;
            fail_query(pinger, &queued->query, -ENETDOWN);
            free(queued);
        }
    }
}

void lnet_pinger_abort(struct lnet_node *node, const struct lnet_ni *ni)
{
    struct lnet_pinger *pinger = node->pinger;

    for (unsigned queue = 0; queue < QUEUES; queue++)
        abort_queued(pinger, &pinger->queues[queue], ni);
    for (struct slot *slot = pinger->slots; slot < pinger->slots + SLOTS; slot++) {
        struct lnet_query query = slot->query;

        if (slot->use == SLOT_QUERY && concerns(&query, ni)) {
            /* The operation keeps its buffer until it ends, and its end is then ignored. */
            slot->query = (struct lnet_query){.target = query.target, .is_push = query.is_push};
            fail_query(pinger, &query, -ENETDOWN);
        }
    }
}

static void push_arrived(struct lnet_pinger *pinger, struct slot *slot,
                         const struct lnet_event *event)
{
    struct ping ping;

    if (lnet_node_is_stopping(pinger->node)) {
        free_slot(pinger, slot);
        return;
    }
    if (event->status == 0) {
        bool readable = !ping_decode(slot_data(pinger, slot), event->length, &ping);

        pinger->take_push(pinger->node, event->source, readable ? &ping : NULL);
    }
    await_push(pinger, slot);
}

static void deliver(struct lnet_client *client, const struct lnet_event *event)
{
    struct lnet_pinger *pinger = CONTAINER_OF(client, struct lnet_pinger, client);
    struct slot *slot = &pinger->slots[event->tag];

    if (event->kind == LNET_EVENT_GET && slot == pinger->ping_buffer &&
        !pinger->ping_buffer_is_stale)
        lnet_router_take_ping(pinger->node, event->source);
    if (!event->final)
        return;
    if (slot->use == SLOT_QUERY)
        end_query(pinger, slot, event->status, event->length);
    else if (slot->use == SLOT_PUSH_SINK)
        push_arrived(pinger, slot, event);
    else
        free_slot(pinger, slot);
}

void lnet_pinger_announce(struct lnet_node *node, bool new_interface)
{
    struct lnet_pinger *pinger = node->pinger;

    pinger->sequence += new_interface;
    pinger->version++;
    pinger->ping_buffer_is_stale = true;
    if (pinger->free_slots && !lnet_node_is_stopping(node))
        attach_ping_buffer(pinger);
}

bool lnet_pinger_is_idle(const struct lnet_node *node)
{
    const struct lnet_pinger *pinger = node->pinger;

    for (unsigned i = 0; i < SLOTS; i++) {
        if (pinger->slots[i].use == SLOT_QUERY)
            return false;
    }
    return pinger->queued == 0;
}

uint32_t lnet_pinger_version(const struct lnet_node *node)
{
    return node->pinger->version;
}

int lnet_pinger_create(struct lnet_node *node, lnet_push_taker *take_push, struct error *error)
{
    const size_t size = (size_t)SLOTS * PING_SIZE_MAX;
    struct lnet_pinger *pinger = calloc(1, sizeof *pinger);
    void *memory =
        pinger ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
               : MAP_FAILED;

    if (memory == MAP_FAILED) {
        free(pinger);
        return FAIL(error, -ENOMEM, "out of memory for ping buffers");
    }
    node->pinger = pinger;
    pinger->client = (struct lnet_client){.home = node->control, .deliver = deliver};
    pinger->node = node;
    pinger->take_push = take_push;
    lnet_region_init(&pinger->region, LNET_MEMORY_DAEMON, LNET_EXPOSE_NEVER, memory, size);
    pinger->free_slots = SLOTS;
    pinger->work.run = work;
    for (unsigned queue = 0; queue < QUEUES; queue++)
        CDS_INIT_LIST_HEAD(&pinger->queues[queue]);
    lnet_portal_set_lazy(node, PING_PORTAL, true);
    for (unsigned i = 0; i < PUSH_SINKS; i++)
        await_push(pinger, take_slot(pinger, SLOT_PUSH_SINK));
    return 0;
}

/* Queries that are under way end by themselves, as every operation does in a stopping node. */
void lnet_pinger_stop(struct lnet_node *node)
{
    struct lnet_pinger *pinger = node->pinger;

    for (unsigned i = 0; i < SLOTS; i++) {
        if (pinger->slots[i].me)
            lnet_me_unlink(pinger->slots[i].me);
    }
    worker_flush_soon(&node->control->loop, &pinger->work);
}

void lnet_pinger_destroy(struct lnet_node *node)
{
    struct lnet_pinger *pinger = node->pinger;

    if (!pinger)
        return;
    worker_flush_cancel(&pinger->work);
    munmap(pinger->region.whole.data, pinger->region.whole.length);
    free(pinger);
}
