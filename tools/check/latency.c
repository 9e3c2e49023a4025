/* A path's latency is its shortest round trip, because a wait at either end only ever adds time. */
#include "check/cluster.h"

#define PINGS 4U
#define PINGS_TO_CONFIRM 16U

/* Pings that overlap delay each other, so they do so only in a large cluster. */
#define PATHS_FOR_EACH_PING 1000U
#define PATIENCE MILLISECOND

/* The next ping waits behind those of all other paths, so one busy moment spoils only one. */
static int take_sample(struct cluster *cluster, struct path *path, const struct ping *ping,
                       nanos round_trip)
{
    if (!ping)
        return EXIT_SUCCESS;
    path->round_trip = path->round_trip ? MIN(path->round_trip, round_trip) : round_trip;
    path->time_pinged += round_trip;
    if (--path->pings_left && path->time_pinged < cluster->examination.timeout_ms * MILLISECOND)
        ping_later(cluster, path, STEP_LATENCY);
    return EXIT_SUCCESS;
}

/* Pings the paths that work or, given a summary, those that stand out in it. */
static int sample(struct cluster *cluster, const struct summary *summary)
{
    unsigned count = 0;

    FOR_EACH_PATH(cluster, path) {
        if (summary ? has_high_latency(summary, path) : path->status == 0) {
            path->pings_left = summary ? PINGS_TO_CONFIRM : PINGS;
            ping_later(cluster, path, STEP_LATENCY);
            count++;
        }
    }
    return pings_run(cluster, (struct pace){1 + count / PATHS_FOR_EACH_PING, PATIENCE},
                     take_sample);
}

int latency_measure(struct cluster *cluster)
{
    struct summary summary = {0};
    int status = sample(cluster, NULL);

    if (!status)
        status = summarize(cluster, &summary);
    if (!status)
        status = sample(cluster, &summary);
    free(summary.nets);
    return status;
}
