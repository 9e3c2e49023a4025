#include "lnet/diag/stats.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

/* Filled on each worker in turn, while the control thread waits. The streams are growing arrays. */
struct tally {
    struct lnet_stats *stats;
    struct lnet_worker *worker;
    const struct lnd_peer *lnd_peer;
    FILE *lnd_peers; /* NULL if only totals are wanted */
    FILE *connections;
};

static void record_connection(const struct lnet_connection_info *info, void *context)
{
    struct tally *tally = context;
    const struct lnet_connection_record record = {
        .peer = tally->lnd_peer->nid,
        .ni = tally->lnd_peer->queue->ni,
        .worker = tally->worker->index,
        .info = *info,
    };

    fwrite(&record, sizeof record, 1, tally->connections);
}

static void record_peer(struct lnd_peer *lnd_peer, void *context)
{
    struct tally *tally = context;
    const struct lnet_ni *ni = lnd_peer->queue->ni;
    const struct lnet_peer_credits *credits = &lnd_peer->credits[LNET_CREDIT_REQUEST];
    struct lnd_peer_stats record = {
        .peer = lnd_peer->nid,
        .ni = ni,
        .traffic = lnd_peer->traffic,
        .in_flight = credits->in_flight,
        .backlog = credits->waiting,
        .most_in_flight = credits->most_in_flight,
        .held = lnd_peer_message_refs(lnd_peer),
        .forwarding = lnd_peer->message_refs[LNET_ROLE_FORWARDED],
        .router_waiting = lnd_peer->router_waiting,
        .uses_gateway = lnd_peer->forwarded_at != 0,
    };

    lnet_traffic_add(&tally->stats->traffic[ni->index], &lnd_peer->traffic);
    if (!tally->lnd_peers || ni->state != LNET_NI_ACTIVE)
        return;

    fwrite(&record, sizeof record, 1, tally->lnd_peers);
    tally->lnd_peer = lnd_peer;
    if (ni->lnd->describe)
        ni->lnd->describe(lnd_peer, record_connection, tally);
}

static void add_latency(struct lnet_latency *sum, const struct lnet_latency *part)
{
    for (size_t i = 0; i < LNET_LATENCY_BUCKETS; i++)
        sum->buckets[i] += part->buckets[i];
    sum->total += part->total;
}

static void add_timings(struct lnet_timings *sum, const struct lnet_timings *part)
{
    for (size_t phase = 0; phase < LNET_PHASES; phase++) {
        for (size_t size = 0; size < LNET_SIZE_CLASSES; size++) {
            struct lnet_phase_time *time = &sum->phases[phase][size];

            time->count += part->phases[phase][size].count;
            time->total += part->phases[phase][size].total;
            time->longest = MAX(time->longest, part->phases[phase][size].longest);
        }
    }
    add_latency(&sum->put, &part->put);
    add_latency(&sum->get, &part->get);
}

static void add_forwarding(struct lnet_forward_counters *sum,
                           const struct lnet_forward_counters *part)
{
    sum->received += part->received;
    sum->received_bytes += part->received_bytes;
    sum->sent += part->sent;
    sum->sent_bytes += part->sent_bytes;
    sum->unsent += part->unsent;
    sum->unsent_bytes += part->unsent_bytes;
    sum->buffer_waits += part->buffer_waits;
    sum->most_used += part->most_used;
    for (size_t i = 0; i < LNET_ROUTE_DROPS; i++) {
        sum->drops[i] += part->drops[i];
        sum->dropped_at[i] = MAX(sum->dropped_at[i], part->dropped_at[i]);
    }
}

/* NIs that are being removed count too, or the totals would fall until they are gone. */
static struct lnet_ni_queue *queue_at(const struct lnet_worker *worker, unsigned ni_index)
{
    const struct lnet_ni *ni = worker->node->nis_by_index[ni_index];

    return ni ? lnet_ni_queue_on(ni, worker) : NULL;
}

static void record_worker(void *context)
{
    struct tally *tally = context;
    struct lnet_stats *stats = tally->stats;
    const struct lnet_worker *worker = tally->worker;

    for (size_t i = 0; i < LNET_COUNTERS; i++)
        stats->counters[i] += worker->counters[i];
    add_timings(&stats->timings, &worker->timings);
    add_forwarding(&stats->forwarding, &worker->forwarder.counters);
    stats->router_used += worker->forwarder.used;
    stats->operations += pool_in_use(&worker->operations);
    stats->messages += pool_in_use(&worker->messages) + pool_in_use(&worker->operations);
    stats->most_messages += worker->messages.touched + worker->operations.touched;
    for (unsigned i = 0; i < LNET_NIS_MAX; i++) {
        struct lnet_ni_queue *queue = queue_at(worker, i);

        if (queue) {
            lnet_traffic_add(&stats->traffic[queue->ni->index], &queue->closed_traffic);
            lnet_ni_queue_for_each_peer(queue, record_peer, tally);
        }
    }
}

static void record_workers(struct lnet_node *node, struct tally *tally)
{
    for (unsigned i = 0; i <= node->settings.workers; i++) {
        tally->worker = &node->workers[i];
        worker_call(&tally->worker->loop, record_worker, tally);
    }
}

void lnet_stats_take_totals(struct lnet_node *node, struct lnet_stats *stats)
{
    *stats = (struct lnet_stats){0};
    record_workers(node, &(struct tally){.stats = stats});
}

_Static_assert(offsetof(struct lnd_peer_stats, peer) == 0 &&
                   offsetof(struct lnet_connection_record, peer) == 0,
               "nid_compare() orders both kinds of record");

static bool close_stream(FILE *stream)
{
    if (!stream)
        return false;
    bool whole = !ferror(stream);
    return fclose(stream) == 0 && whole;
}

int lnet_stats_take(struct lnet_node *node, struct lnet_stats *stats)
{
    char *lnd_peers = NULL;
    char *connections = NULL;
    size_t lnd_peers_size = 0;
    size_t connections_size = 0;
    struct tally tally = {
        .stats = stats,
        .lnd_peers = open_memstream(&lnd_peers, &lnd_peers_size),
        .connections = open_memstream(&connections, &connections_size),
    };

    *stats = (struct lnet_stats){0};
    if (tally.lnd_peers && tally.connections)
        record_workers(node, &tally);
    bool whole = close_stream(tally.lnd_peers);
    whole = close_stream(tally.connections) && whole;
    stats->lnd_peers = (void *)lnd_peers;
    stats->connections = (void *)connections;
    if (!whole || !lnd_peers || !connections)
        return -ENOMEM;
    stats->lnd_peer_count = lnd_peers_size / sizeof *stats->lnd_peers;
    stats->connection_count = connections_size / sizeof *stats->connections;
    qsort(stats->lnd_peers, stats->lnd_peer_count, sizeof *stats->lnd_peers, nid_compare);
    qsort(stats->connections, stats->connection_count, sizeof *stats->connections, nid_compare);
    return 0;
}

void lnet_stats_free(struct lnet_stats *stats)
{
    free(stats->lnd_peers);
    free(stats->connections);
}

const struct lnd_peer_stats *lnet_stats_for_nid(const struct lnet_stats *stats,
                                                const struct nid *peer, size_t *count)
{
    const struct lnd_peer_stats *first =
        bsearch(peer, stats->lnd_peers, stats->lnd_peer_count, sizeof *first, nid_compare);

    *count = 0;
    if (!first)
        return NULL;
    while (first > stats->lnd_peers && nid_equal(&first[-1].peer, peer))
        first--;
    while (first + *count < stats->lnd_peers + stats->lnd_peer_count &&
           nid_equal(&first[*count].peer, peer))
        ++*count;
    return first;
}

static void reset_peer(struct lnd_peer *lnd_peer, void *unused)
{
    (void)unused;
    lnd_peer->traffic = (struct lnet_traffic){0};
    for (unsigned i = 0; i < LNET_CREDIT_CLASSES; i++)
        lnd_peer->credits[i].most_in_flight = lnd_peer->credits[i].in_flight;
    if (lnd_peer->queue->ni->lnd->reset_counters)
        lnd_peer->queue->ni->lnd->reset_counters(lnd_peer);
}

static void reset_worker(void *argument)
{
    struct lnet_worker *worker = argument;

    memset(worker->counters, 0, sizeof worker->counters);
    worker->timings = (struct lnet_timings){0};
    worker->forwarder.counters = (struct lnet_forward_counters){0};
    for (unsigned i = 0; i < LNET_NIS_MAX; i++) {
        struct lnet_ni_queue *queue = queue_at(worker, i);

        if (queue) {
            queue->closed_traffic = (struct lnet_traffic){0};
            lnet_ni_queue_for_each_peer(queue, reset_peer, NULL);
        }
    }
}

void lnet_node_reset_counters(struct lnet_node *node)
{
    node->departed_traffic = (struct lnet_traffic){0};
    for (unsigned i = 0; i <= node->settings.workers; i++)
        worker_call(&node->workers[i].loop, reset_worker, &node->workers[i]);
}
