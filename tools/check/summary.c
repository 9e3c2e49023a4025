/* What is usual on each network, and which paths stand out from it. */
#include "check/cluster.h"

#define LATENCY_FACTOR 3
#define LATENCY_MARGIN_US 200 /* a core that wakes from sleep can take this long */
#define BANDWIDTH_FACTOR 2

static double latency_us(const struct path *path)
{
    return (double)path->round_trip / MICROSECOND;
}

static double bandwidth(const struct path *path)
{
    return path->mib_per_second;
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Sorts the figures of the network's paths into `values`, and returns their number. */
static size_t collect(const struct cluster *cluster, net_id net,
                      double (*figure)(const struct path *), double *values)
{
    size_t count = 0;

    FOR_EACH_PATH(cluster, path) {
        if (path->status == 0 && nid_net(&path->remote) == net && figure(path) > 0)
            values[count++] = figure(path);
    }
    qsort(values, count, sizeof *values, compare);
    return count;
}

/* Of two middle values the better is the median, so that one bad rail of two stands out. */
static void add_figures(const struct cluster *cluster, struct net_summary *net, double *values)
{
    size_t count = collect(cluster, net->net, latency_us, values);

    if (count) {
        net->median_us = values[(count - 1) / 2];
        net->most_us = values[count - 1];
    }
    count = collect(cluster, net->net, bandwidth, values);
    if (count) {
        net->median_mib = values[count / 2];
        net->least_mib = values[0];
    }
}

static struct net_summary *find_net(const struct summary *summary, const struct path *path)
{
    struct net_summary *net = summary->nets;

    while (net < summary->nets + summary->count && net->net != nid_net(&path->remote))
        net++;
    return net;
}

int summarize(const struct cluster *cluster, struct summary *summary)
{
    size_t most = 1;

    FOR_EACH_PATH(cluster, path)
        most++;
    double *values = calloc(most, sizeof *values);

    *summary = (struct summary){.nets = calloc(most, sizeof *summary->nets)};
    if (!values || !summary->nets) {
        free(values);
        free(summary->nets);
        summary->nets = NULL;
        return FAILURE("out of memory");
    }
    FOR_EACH_PATH(cluster, path) {
        if (!path->local)
            continue;
        struct net_summary *net = find_net(summary, path);

        summary->count += net->paths++ == 0;
        net->net = nid_net(&path->remote);
        net->failed += path->status != 0;
    }
    for (size_t i = 0; i < summary->count; i++)
        add_figures(cluster, &summary->nets[i], values);
    free(values);
    return EXIT_SUCCESS;
}

bool has_high_latency(const struct summary *summary, const struct path *path)
{
    if (path->status)
        return false;
    double median = find_net(summary, path)->median_us;

    return latency_us(path) > MAX(LATENCY_FACTOR * median, median + LATENCY_MARGIN_US);
}

bool has_low_bandwidth(const struct summary *summary, const struct path *path)
{
    return path->status == 0 && bandwidth(path) > 0 &&
           BANDWIDTH_FACTOR * bandwidth(path) < find_net(summary, path)->median_mib;
}
