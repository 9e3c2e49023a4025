#include "lnet/diag/trace.h"

#include "lnet/peer/path.h"
#include "wire/bytes.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>

/* One worker's part of a trace. Sharing a cache line with the reader slows only traces. */
struct lnet_trace_ring {
    _Alignas(CACHE_LINE) struct lnet_trace *trace;
    struct lnet_worker *worker;
    uint8_t *bytes;
    _Atomic uint64_t taken;

    /* The worker writes these. */
    struct lnet_trace_ring *next; /* of another trace */
    uint64_t lost_reported;
    _Atomic uint64_t lost;
    _Atomic uint64_t written;
};

struct lnet_trace {
    struct lnet_trace_options options;
    uint64_t clock_offset; /* so that times never step back, whatever the wall clock does */
    uint64_t cutoff;       /* every record up to this time is in its ring; 0 between readings */
    unsigned ring_count;
    struct lnet_trace_ring rings[LNET_WORKERS_MAX + 1];
};

static uint64_t trace_now(const struct lnet_trace *trace)
{
    return monotonic_now() + trace->clock_offset;
}

static void ring_write(struct lnet_trace_ring *ring, uint64_t position, const void *bytes,
                       size_t length)
{
    size_t size = ring->trace->options.buffer;
    size_t at = position & (size - 1);
    size_t first = MIN(length, size - at);

    memcpy(ring->bytes + at, bytes, first);
    memcpy(ring->bytes, (const uint8_t *)bytes + first, length - first);
}

static void ring_read(const struct lnet_trace_ring *ring, uint64_t position, void *bytes,
                      size_t length)
{
    size_t size = ring->trace->options.buffer;
    size_t at = position & (size - 1);
    size_t first = MIN(length, size - at);

    memcpy(bytes, ring->bytes + at, first);
    memcpy((uint8_t *)bytes + first, ring->bytes, length - first);
}

/* Recording, on the worker. */

struct capture {
    uint8_t kind;
    enum lnet_direction direction;
    const struct lnet_ni *ni;
    const struct nid *peer;
    const struct lnet_header *header; /* NULL if it has none */
    const uint8_t *bytes;
    size_t length;
    size_t head; /* how much of that is not payload */
};

static bool is_of_node(const struct lnet_node *node, const struct nid *nid,
                       const struct nid *primary)
{
    struct nid its_primary = lnet_primary_nid(node, nid);

    return nid_equal(&its_primary, primary);
}

/* A routed message matches both the gateway and the node at its far end. */
static bool is_wanted(const struct lnet_trace_ring *ring, const struct capture *capture)
{
    const struct lnet_node *node = ring->worker->node;
    const struct lnet_header *header = capture->header;
    const struct nid *wanted = &ring->trace->options.peer;

    if (nid_is_any(wanted) || nid_equal(wanted, capture->peer))
        return true;
    struct nid primary = lnet_primary_nid(node, wanted);

    if (is_of_node(node, capture->peer, &primary))
        return true;
    return header &&
           is_of_node(node,
                      capture->direction == LNET_INCOMING ? &header->source : &header->destination,
                      &primary);
}

static struct trace_pseudo_header describe(const struct lnet_worker *worker,
                                           const struct capture *capture, uint64_t lost)
{
    return (struct trace_pseudo_header){
        .magic = TRACE_MAGIC,
        .version = TRACE_VERSION,
        .length = sizeof(struct trace_pseudo_header),
        .kind = capture->kind,
        .direction = (uint8_t)capture->direction,
        .worker = htole16(worker == worker->node->control ? TRACE_CONTROL_THREAD
                                                          : (uint16_t)worker->index),
        .lost = htole32((uint32_t)MIN(lost, UINT32_MAX)),
        .local = capture->ni->nid,
        .peer = *capture->peer,
    };
}

static void append(struct lnet_trace_ring *ring, const struct capture *capture)
{
    const struct lnet_trace_options *options = &ring->trace->options;
    size_t captured = MIN(MIN(capture->length, TRACE_CAPTURE_MAX), capture->head + options->snap);
    uint64_t lost = atomic_load_explicit(&ring->lost, memory_order_relaxed);
    uint64_t start = atomic_load_explicit(&ring->written, memory_order_relaxed);
    uint64_t end = start + sizeof(struct trace_record) + captured;

    /* Acquire: the reader is done with what it has taken. */
    if (end - atomic_load_explicit(&ring->taken, memory_order_acquire) > options->buffer) {
        atomic_store_explicit(&ring->lost, lost + 1, memory_order_relaxed);
        return;
    }
    const struct trace_record record = {
        .time = htole64(trace_now(ring->trace)),
        .captured = htole32((uint32_t)captured),
        .length = htole32((uint32_t)capture->length),
        .pseudo = describe(ring->worker, capture, lost - ring->lost_reported),
    };

    ring->lost_reported = lost;
    ring_write(ring, start, &record, sizeof record);
    ring_write(ring, start + sizeof record, capture->bytes, captured);
    atomic_store_explicit(&ring->written, end, memory_order_release);
}

static void offer(const struct lnet_worker *worker, const struct capture *capture)
{
    for (struct lnet_trace_ring *ring = worker->trace_rings; ring; ring = ring->next) {
        if (is_wanted(ring, capture))
            append(ring, capture);
    }
}

void lnet_trace_record_frame(struct lnet_worker *worker, const struct lnet_ni *ni,
                             enum lnet_direction direction, const uint8_t *bytes, size_t length)
{
    struct lnd_frame_summary frame;

    ni->lnd->summarize_frame(bytes, length, direction, &frame);
    offer(worker, &(struct capture){
                      .kind = ni->lnd->trace_kind,
                      .direction = direction,
                      .ni = ni,
                      .peer = &frame.peer,
                      .header = frame.has_header ? &frame.header : NULL,
                      .bytes = bytes,
                      .length = length,
                      .head = frame.head,
                  });
}

void lnet_trace_record_header(const struct lnd_peer *lnd_peer, enum lnet_direction direction,
                              const struct lnet_header *header)
{
    uint8_t bytes[LNET_HEADER_SIZE];

    lnet_header_encode(header, bytes);
    offer(lnd_peer->queue->owner, &(struct capture){
                                      .kind = TRACE_LNET_HEADER,
                                      .direction = direction,
                                      .ni = lnd_peer->queue->ni,
                                      .peer = &lnd_peer->nid,
                                      .header = header,
                                      .bytes = bytes,
                                      .length = sizeof bytes,
                                      .head = sizeof bytes,
                                  });
}

/* Reading, on the control thread. */

static void on_each_worker(struct lnet_trace *trace, void (*function)(void *ring))
{
    for (unsigned i = 0; i < trace->ring_count; i++)
        worker_call(&trace->rings[i].worker->loop, function, &trace->rings[i]);
}

static void do_nothing(void *ring)
{
    (void)ring;
}

/* A ring's oldest record. Its time is NEVER if there is none. */
struct front {
    uint64_t time;
    size_t size;
};

static struct front front_of(const struct lnet_trace_ring *ring)
{
    uint64_t taken = atomic_load_explicit(&ring->taken, memory_order_relaxed);
    struct trace_record record;

    if (taken == atomic_load_explicit(&ring->written, memory_order_acquire))
        return (struct front){.time = NEVER};
    ring_read(ring, taken, &record, sizeof record);
    return (struct front){le64toh(record.time), sizeof record + le32toh(record.captured)};
}

static void take(struct lnet_trace_ring *ring, uint8_t *bytes, size_t size)
{
    uint64_t taken = atomic_load_explicit(&ring->taken, memory_order_relaxed);

    ring_read(ring, taken, bytes, size);
    atomic_store_explicit(&ring->taken, taken + size, memory_order_release);
}

size_t lnet_trace_read(struct lnet_trace *trace, uint8_t *bytes, size_t room, bool *more)
{
    struct front fronts[ARRAY_LENGTH(trace->rings)] = {0};
    size_t used = 0;

    if (trace->cutoff == 0) {
        trace->cutoff = trace_now(trace);
        on_each_worker(trace,
                       do_nothing); /* none is still writing a record from before the cutoff */
    }
    for (unsigned i = 0; i < trace->ring_count; i++)
        fronts[i] = front_of(&trace->rings[i]);
    for (;;) {
        unsigned oldest = 0;

        for (unsigned i = 1; i < trace->ring_count; i++)
            oldest = fronts[i].time < fronts[oldest].time ? i : oldest;
        *more = fronts[oldest].time <= trace->cutoff;
        if (!*more || fronts[oldest].size > room - used)
            break;
        take(&trace->rings[oldest], bytes + used, fronts[oldest].size);
        used += fronts[oldest].size;
        fronts[oldest] = front_of(&trace->rings[oldest]);
    }
    if (!*more)
        trace->cutoff = 0;
    return used;
}

uint64_t lnet_trace_lost(const struct lnet_trace *trace)
{
    uint64_t lost = 0;

    for (unsigned i = 0; i < trace->ring_count; i++)
        lost += atomic_load_explicit(&trace->rings[i].lost, memory_order_relaxed);
    return lost;
}

/* Starting and stopping. The control thread's own rings are the list of the traces. */

static void attach(void *argument)
{
    struct lnet_trace_ring *ring = argument;

    ring->next = ring->worker->trace_rings;
    ring->worker->trace_rings = ring;
}

static void detach(void *argument)
{
    struct lnet_trace_ring *ring = argument;
    struct lnet_trace_ring **at = &ring->worker->trace_rings;

    while (*at != ring)
        at = &(*at)->next;
    *at = ring->next;
}

void *lnet_trace_context(const struct lnet_node *node, const void *owner)
{
    const struct lnet_trace_ring *ring = node->control->trace_rings;

    while (ring && ring->trace->options.owner != owner)
        ring = ring->next;
    return ring ? ring->trace->options.context : NULL;
}

static unsigned count_traces(const struct lnet_node *node)
{
    unsigned count = 0;

    for (const struct lnet_trace_ring *ring = node->control->trace_rings; ring; ring = ring->next)
        count++;
    return count;
}

static void destroy(struct lnet_trace *trace)
{
    for (unsigned i = 0; i < trace->ring_count; i++)
        free(trace->rings[i].bytes);
    free(trace);
}

static struct lnet_trace *create(struct lnet_node *node, const struct lnet_trace_options *options)
{
    struct lnet_trace *trace = aligned_alloc(CACHE_LINE, sizeof *trace);

    if (!trace)
        return NULL;
    *trace = (struct lnet_trace){.options = *options,
                                 .clock_offset = wall_clock_now() - monotonic_now()};
    trace->options.buffer = UINT64_C(1) << (63 - __builtin_clzll(options->buffer));
    for (; trace->ring_count <= node->settings.workers; trace->ring_count++) {
        struct lnet_trace_ring *ring = &trace->rings[trace->ring_count];

        ring->trace = trace;
        ring->worker = &node->workers[trace->ring_count];
        ring->bytes = malloc(trace->options.buffer);
        if (!ring->bytes) {
            destroy(trace);
            return NULL;
        }
    }
    return trace;
}

int lnet_trace_start(struct lnet_node *node, const struct lnet_trace_options *options,
                     struct lnet_trace **started, struct error *error)
{
    if (count_traces(node) == LNET_TRACES_MAX)
        return FAIL(error, -EBUSY, "%d traces are running, which is the limit; end one of them",
                    LNET_TRACES_MAX);
    struct lnet_trace *trace = create(node, options);

    if (!trace)
        return FAIL(error, -ENOMEM, "out of memory for the trace; ask for a smaller buffer");
    on_each_worker(trace, attach);
    *started = trace;
    return 0;
}

void lnet_trace_stop(struct lnet_trace *trace)
{
    on_each_worker(trace, detach);
    destroy(trace);
}
