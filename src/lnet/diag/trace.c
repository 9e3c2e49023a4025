#include "lnet/diag/trace.h"

#include "lnet/peer/path.h"
#include "wire/bytes.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>

/* A cache line of its own. The reader's one field shares it, since only a trace pays for that. */
struct lnet_trace_ring {
    _Alignas(CACHE_LINE) struct lnet_trace *trace;
    struct lnet_worker *worker;
    uint8_t *ring;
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
    uint64_t horizon;      /* every record up to this time is in its ring; 0 between readings */
    unsigned tap_count;
    struct lnet_trace_ring taps[LNET_WORKERS_MAX + 1];
};

static uint64_t trace_now(const struct lnet_trace *trace)
{
    return monotonic_now() + trace->clock_offset;
}

static void ring_write(struct lnet_trace_ring *tap, uint64_t position, const void *bytes,
                       size_t length)
{
    size_t size = tap->trace->options.buffer;
    size_t at = position & (size - 1);
    size_t first = MIN(length, size - at);

    memcpy(tap->ring + at, bytes, first);
    memcpy(tap->ring, (const uint8_t *)bytes + first, length - first);
}

static void ring_read(const struct lnet_trace_ring *tap, uint64_t position, void *bytes,
                      size_t length)
{
    size_t size = tap->trace->options.buffer;
    size_t at = position & (size - 1);
    size_t first = MIN(length, size - at);

    memcpy(bytes, tap->ring + at, first);
    memcpy((uint8_t *)bytes + first, tap->ring, length - first);
}

/* Recording, on the worker. */

struct sighting {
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

/* A routed message concerns the router, and the node at its far end. */
static bool is_wanted(const struct lnet_trace_ring *tap, const struct sighting *sighting)
{
    const struct lnet_node *node = tap->worker->node;
    const struct lnet_header *header = sighting->header;
    const struct nid *wanted = &tap->trace->options.peer;

    if (nid_is_any(wanted) || nid_equal(wanted, sighting->peer))
        return true;
    struct nid primary = lnet_primary_nid(node, wanted);

    if (is_of_node(node, sighting->peer, &primary))
        return true;
    return header &&
           is_of_node(node,
                      sighting->direction == LNET_INCOMING ? &header->source : &header->destination,
                      &primary);
}

static struct trace_pseudo_header describe(const struct lnet_worker *worker,
                                           const struct sighting *sighting, uint64_t lost)
{
    return (struct trace_pseudo_header){
        .magic = TRACE_MAGIC,
        .version = TRACE_VERSION,
        .length = sizeof(struct trace_pseudo_header),
        .kind = sighting->kind,
        .direction = (uint8_t)sighting->direction,
        .worker = htole16(worker == worker->node->control ? TRACE_CONTROL_THREAD
                                                          : (uint16_t)worker->index),
        .lost = htole32((uint32_t)MIN(lost, UINT32_MAX)),
        .local = sighting->ni->nid,
        .peer = *sighting->peer,
    };
}

static void append(struct lnet_trace_ring *tap, const struct sighting *sighting)
{
    const struct lnet_trace_options *options = &tap->trace->options;
    size_t captured = MIN(MIN(sighting->length, TRACE_CAPTURE_MAX), sighting->head + options->snap);
    uint64_t lost = atomic_load_explicit(&tap->lost, memory_order_relaxed);
    uint64_t start = atomic_load_explicit(&tap->written, memory_order_relaxed);
    uint64_t end = start + sizeof(struct trace_record) + captured;

    /* Acquire: the reader is done with what it has taken. */
    if (end - atomic_load_explicit(&tap->taken, memory_order_acquire) > options->buffer) {
        atomic_store_explicit(&tap->lost, lost + 1, memory_order_relaxed);
        return;
    }
    const struct trace_record record = {
        .time = htole64(trace_now(tap->trace)),
        .captured = htole32((uint32_t)captured),
        .length = htole32((uint32_t)sighting->length),
        .pseudo = describe(tap->worker, sighting, lost - tap->lost_reported),
    };

    tap->lost_reported = lost;
    ring_write(tap, start, &record, sizeof record);
    ring_write(tap, start + sizeof record, sighting->bytes, captured);
    atomic_store_explicit(&tap->written, end, memory_order_release);
}

static void offer(const struct lnet_worker *worker, const struct sighting *sighting)
{
    for (struct lnet_trace_ring *tap = worker->tap; tap; tap = tap->next) {
        if (is_wanted(tap, sighting))
            append(tap, sighting);
    }
}

void lnet_trace_record_frame(struct lnet_worker *worker, const struct lnet_ni *ni,
                             enum lnet_direction direction, const uint8_t *bytes, size_t length)
{
    struct lnd_frame_summary frame;

    ni->lnd->summarize_frame(bytes, length, direction, &frame);
    offer(worker, &(struct sighting){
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
    offer(lnd_peer->queue->owner, &(struct sighting){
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

static void on_each_worker(struct lnet_trace *trace, void (*function)(void *tap))
{
    for (unsigned i = 0; i < trace->tap_count; i++)
        worker_call(&trace->taps[i].worker->loop, function, &trace->taps[i]);
}

static void pass(void *tap)
{
    (void)tap;
}

/* A tap's oldest record. Its time is NEVER if there is none. */
struct front {
    uint64_t time;
    size_t size;
};

static struct front front_of(const struct lnet_trace_ring *tap)
{
    uint64_t taken = atomic_load_explicit(&tap->taken, memory_order_relaxed);
    struct trace_record record;

    if (taken == atomic_load_explicit(&tap->written, memory_order_acquire))
        return (struct front){.time = NEVER};
    ring_read(tap, taken, &record, sizeof record);
    return (struct front){le64toh(record.time), sizeof record + le32toh(record.captured)};
}

static void take(struct lnet_trace_ring *tap, uint8_t *bytes, size_t size)
{
    uint64_t taken = atomic_load_explicit(&tap->taken, memory_order_relaxed);

    ring_read(tap, taken, bytes, size);
    atomic_store_explicit(&tap->taken, taken + size, memory_order_release);
}

size_t lnet_trace_read(struct lnet_trace *trace, uint8_t *bytes, size_t room, bool *more)
{
    struct front fronts[ARRAY_LENGTH(trace->taps)] = {0};
    size_t used = 0;

    if (trace->horizon == 0) {
        trace->horizon = trace_now(trace);
        on_each_worker(trace, pass); /* none is still writing a record from before the horizon */
    }
    for (unsigned i = 0; i < trace->tap_count; i++)
        fronts[i] = front_of(&trace->taps[i]);
    for (;;) {
        unsigned oldest = 0;

        for (unsigned i = 1; i < trace->tap_count; i++)
            oldest = fronts[i].time < fronts[oldest].time ? i : oldest;
        *more = fronts[oldest].time <= trace->horizon;
        if (!*more || fronts[oldest].size > room - used)
            break;
        take(&trace->taps[oldest], bytes + used, fronts[oldest].size);
        used += fronts[oldest].size;
        fronts[oldest] = front_of(&trace->taps[oldest]);
    }
    if (!*more)
        trace->horizon = 0;
    return used;
}

uint64_t lnet_trace_lost(const struct lnet_trace *trace)
{
    uint64_t lost = 0;

    for (unsigned i = 0; i < trace->tap_count; i++)
        lost += atomic_load_explicit(&trace->taps[i].lost, memory_order_relaxed);
    return lost;
}

/* Starting and stopping. The control thread's own taps are the list of the traces. */

static void attach(void *argument)
{
    struct lnet_trace_ring *tap = argument;

    tap->next = tap->worker->tap;
    tap->worker->tap = tap;
}

static void detach(void *argument)
{
    struct lnet_trace_ring *tap = argument;
    struct lnet_trace_ring **lnd_peer = &tap->worker->tap;

    while (*lnd_peer != tap)
        lnd_peer = &(*lnd_peer)->next;
    *lnd_peer = tap->next;
}

void *lnet_trace_context(const struct lnet_node *node, const void *owner)
{
    const struct lnet_trace_ring *tap = node->control->tap;

    while (tap && tap->trace->options.owner != owner)
        tap = tap->next;
    return tap ? tap->trace->options.context : NULL;
}

static unsigned count_traces(const struct lnet_node *node)
{
    unsigned count = 0;

    for (const struct lnet_trace_ring *tap = node->control->tap; tap; tap = tap->next)
        count++;
    return count;
}

static void destroy(struct lnet_trace *trace)
{
    for (unsigned i = 0; i < trace->tap_count; i++)
        free(trace->taps[i].ring);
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
    for (; trace->tap_count <= node->settings.workers; trace->tap_count++) {
        struct lnet_trace_ring *tap = &trace->taps[trace->tap_count];

        tap->trace = trace;
        tap->worker = &node->workers[trace->tap_count];
        tap->ring = malloc(trace->options.buffer);
        if (!tap->ring) {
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
