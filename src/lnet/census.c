#include "lnet/census.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

/* Filled on each worker in turn, while the control thread waits. The streams are growing arrays. */
struct tally {
    struct lnet_census *census;
    struct lnet_worker *worker;
    const struct lnet_link *link;
    FILE *links; /* NULL if only totals are wanted */
    FILE *connections;
};

static void record_connection(const struct lnet_connection_info *info, void *context)
{
    struct tally *tally = context;
    const struct lnet_connection_record record = {
        .peer = tally->link->peer,
        .ni = tally->link->port->ni,
        .worker = tally->worker->index,
        .info = *info,
    };

    fwrite(&record, sizeof record, 1, tally->connections);
}

static void record_link(struct lnet_link *link, void *context)
{
    struct tally *tally = context;
    const struct lnet_ni *ni = link->port->ni;
    struct lnet_link_record record = {
        .peer = link->peer,
        .ni = ni,
        .traffic = link->traffic,
        .in_flight = link->in_flight,
        .most_in_flight = link->most_in_flight,
        .held = link->held,
    };

    lnet_traffic_add(&tally->census->traffic[ni->index], &link->traffic);
    if (!tally->links)
        return;
    for (const struct cds_list_head *node = link->backlog.next; node != &link->backlog;
         node = node->next)
        record.backlog++;
    fwrite(&record, sizeof record, 1, tally->links);
    tally->link = link;
    if (ni->transport->describe)
        ni->transport->describe(link, record_connection, tally);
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

static void record_worker(void *context)
{
    struct tally *tally = context;
    struct lnet_census *census = tally->census;
    const struct lnet_worker *worker = tally->worker;

    for (size_t i = 0; i < LNET_INCIDENTS; i++)
        census->incidents[i] += worker->incidents[i];
    add_timings(&census->timings, &worker->timings);
    census->operations += pool_in_use(&worker->operations);
    census->messages += pool_in_use(&worker->messages) + pool_in_use(&worker->operations);
    census->most_messages += worker->messages.touched + worker->operations.touched;
    for (unsigned i = 0; i < lnet_node_ni_count(worker->node); i++) {
        struct lnet_port *port = lnet_ni_port_on(worker->node->nis[i], worker);

        if (port) {
            lnet_traffic_add(&census->traffic[i], &port->closed_traffic);
            lnet_port_for_each_link(port, record_link, tally);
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

void lnet_census_take_totals(struct lnet_node *node, struct lnet_census *census)
{
    *census = (struct lnet_census){0};
    record_workers(node, &(struct tally){.census = census});
}

_Static_assert(offsetof(struct lnet_link_record, peer) == 0 &&
                   offsetof(struct lnet_connection_record, peer) == 0,
               "nid_compare() orders both kinds of record");

static bool close_stream(FILE *stream)
{
    if (!stream)
        return false;
    bool whole = !ferror(stream);
    return fclose(stream) == 0 && whole;
}

int lnet_census_take(struct lnet_node *node, struct lnet_census *census)
{
    char *links = NULL;
    char *connections = NULL;
    size_t links_size = 0;
    size_t connections_size = 0;
    struct tally tally = {
        .census = census,
        .links = open_memstream(&links, &links_size),
        .connections = open_memstream(&connections, &connections_size),
    };

    *census = (struct lnet_census){0};
    if (tally.links && tally.connections)
        record_workers(node, &tally);
    bool whole = close_stream(tally.links);
    whole = close_stream(tally.connections) && whole;
    census->links = (void *)links;
    census->connections = (void *)connections;
    if (!whole || !links || !connections)
        return -ENOMEM;
    census->link_count = links_size / sizeof *census->links;
    census->connection_count = connections_size / sizeof *census->connections;
    qsort(census->links, census->link_count, sizeof *census->links, nid_compare);
    qsort(census->connections, census->connection_count, sizeof *census->connections, nid_compare);
    return 0;
}

void lnet_census_free(struct lnet_census *census)
{
    free(census->links);
    free(census->connections);
}

const struct lnet_link_record *lnet_census_links_to(const struct lnet_census *census,
                                                    const struct nid *peer, size_t *count)
{
    const struct lnet_link_record *first =
        bsearch(peer, census->links, census->link_count, sizeof *first, nid_compare);

    *count = 0;
    if (!first)
        return NULL;
    while (first > census->links && nid_equal(&first[-1].peer, peer))
        first--;
    while (first + *count < census->links + census->link_count &&
           nid_equal(&first[*count].peer, peer))
        ++*count;
    return first;
}

static void reset_link(struct lnet_link *link, void *unused)
{
    (void)unused;
    link->traffic = (struct lnet_traffic){0};
    link->most_in_flight = link->in_flight;
    if (link->port->ni->transport->reset_counters)
        link->port->ni->transport->reset_counters(link);
}

static void reset_worker(void *argument)
{
    struct lnet_worker *worker = argument;

    memset(worker->incidents, 0, sizeof worker->incidents);
    worker->timings = (struct lnet_timings){0};
    for (unsigned i = 0; i < lnet_node_ni_count(worker->node); i++) {
        struct lnet_port *port = lnet_ni_port_on(worker->node->nis[i], worker);

        if (port) {
            port->closed_traffic = (struct lnet_traffic){0};
            lnet_port_for_each_link(port, reset_link, NULL);
        }
    }
}

void lnet_node_reset_counters(struct lnet_node *node)
{
    node->departed_traffic = (struct lnet_traffic){0};
    for (unsigned i = 0; i <= node->settings.workers; i++)
        worker_call(&node->workers[i].loop, reset_worker, &node->workers[i]);
}
