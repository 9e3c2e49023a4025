/* top: rates by peer, from two snapshots of each LND peer's counters. */
#include "efalnetctl/watch/watch.h"

#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#define MIB 1048576.0

enum counter {
    SENT,
    RECEIVED,
    BYTES_SENT,
    BYTES_RECEIVED,
    DROPPED,
    ERRORS,
    WAITS,
    FORWARDED,
    FORWARD_TIME,
    COUNTERS
};

static const struct {
    const char *counter;
    const char *rate;
    double unit;
} counters[COUNTERS] = {
    [SENT] = {"sent", "sent_per_second", 1},
    [RECEIVED] = {"received", "received_per_second", 1},
    [BYTES_SENT] = {"bytes sent", "mib_sent_per_second", MIB},
    [BYTES_RECEIVED] = {"bytes received", "mib_received_per_second", MIB},
    [DROPPED] = {"dropped", "dropped_per_second", 1},
    [ERRORS] = {"errors", "errors_per_second", 1},
    [WAITS] = {"credit waits", "credit_waits_per_second", 1},
    [FORWARDED] = {"forwarded", "forwarded_per_second", 1},
    [FORWARD_TIME] = {"forward nsec", NULL, 0}, /* shown as a mean, not a rate */
};

struct snapshot {
    json_int_t time;
    json_t *lnd_peers; /* keyed by local and peer NID */
    json_t *router;    /* NULL while routing is off */
};

/* The change in a peer's counters between two snapshots. */
struct activity {
    const char *peer;
    json_int_t change[COUNTERS];
    json_int_t in_flight;
    json_int_t forwarding;
};

static void free_snapshot(struct snapshot *snapshot)
{
    json_decref(snapshot->lnd_peers);
    json_decref(snapshot->router);
}

static int take_snapshot(struct session *session, struct snapshot *snapshot)
{
    json_t *tree;
    int status = session_ask(session, "traffic show", &tree);
    if (status)
        return status;
    const json_t *traffic = json_object_get(tree, "traffic");
    json_t *router = json_object_get(traffic, "router");
    *snapshot = (struct snapshot){integer_in(traffic, "uptime nsec"), index_lnd_peers(traffic),
                                  integer_in(router, "enable") ? json_incref(router) : NULL};
    json_decref(tree);
    return EXIT_SUCCESS;
}

/* A counter that has fallen was reset, or belongs to a new LND peer. */
static json_int_t change_of(const json_t *now, const json_t *before, const char *key)
{
    json_int_t change = integer_in(now, key) - integer_in(before, key);
    return change < 0 ? integer_in(now, key) : change;
}

static struct activity activity_of(const json_t *lnd_peer, const json_t *before)
{
    struct activity activity = {text_in(lnd_peer, "primary nid"),
                                .in_flight = integer_in(lnd_peer, "in flight"),
                                .forwarding = integer_in(lnd_peer, "forwarding")};
    for (size_t i = 0; i < COUNTERS; i++)
        activity.change[i] = change_of(lnd_peer, before, counters[i].counter);
    return activity;
}

static void add_activity(struct activity *sum, const struct activity *part)
{
    for (size_t i = 0; i < COUNTERS; i++)
        sum->change[i] += part->change[i];
    sum->in_flight += part->in_flight;
    sum->forwarding += part->forwarding;
}

static int by_peer(const void *a, const void *b)
{
    return strcmp(((const struct activity *)a)->peer, ((const struct activity *)b)->peer);
}

static int busiest_first(const void *a, const void *b)
{
    const json_int_t *x = ((const struct activity *)a)->change;
    const json_int_t *y = ((const struct activity *)b)->change;
    json_int_t lead = y[BYTES_SENT] + y[BYTES_RECEIVED] - x[BYTES_SENT] - x[BYTES_RECEIVED];
    if (lead == 0)
        lead = y[SENT] + y[RECEIVED] - x[SENT] - x[RECEIVED];
    return lead ? (lead > 0) - (lead < 0) : by_peer(a, b);
}

/* `peers` has room for one activity per LND peer. Returns how many peers there are. */
static size_t rank_peers(const struct snapshot *before, const struct snapshot *now,
                         struct activity *peers)
{
    size_t lnd_peers = 0;
    size_t count = 0;
    const char *ends;
    json_t *lnd_peer;
    json_object_foreach(now->lnd_peers, ends, lnd_peer)
        peers[lnd_peers++] = activity_of(lnd_peer, json_object_get(before->lnd_peers, ends));
    qsort(peers, lnd_peers, sizeof *peers, by_peer);
    for (size_t i = 0; i < lnd_peers; i++) {
        if (count && by_peer(&peers[count - 1], &peers[i]) == 0)
            add_activity(&peers[count - 1], &peers[i]);
        else
            peers[count++] = peers[i];
    }
    qsort(peers, count, sizeof *peers, busiest_first);
    return count;
}

static json_t *rates_of(const struct activity *activity, double seconds, bool is_router)
{
    json_t *rates = json_pack("{s:s*}", "primary nid", activity->peer);
    for (size_t i = 0; i < (is_router ? FORWARD_TIME : FORWARDED); i++)
        json_object_set_new(rates, counters[i].rate,
                            json_real((double)activity->change[i] / counters[i].unit / seconds));
    json_object_set_new(rates, "in flight", json_integer(activity->in_flight));
    if (is_router) {
        double nsec =
            (double)activity->change[FORWARD_TIME] / (double)MAX(activity->change[FORWARDED], 1);
        json_object_set_new(rates, "forwarding", json_integer(activity->forwarding));
        json_object_set_new(rates, "forward_us", json_real(nsec / 1000));
    }
    return rates;
}

/* The router's present figures, with the rate of each cause of drops. NULL for a leaf. */
static json_t *router_rates(const json_t *before, const json_t *now, double seconds)
{
    json_t *router = json_deep_copy(now);
    json_t *drop;
    size_t i;
    json_array_foreach(json_object_get(router, "drops"), i, drop) {
        const json_t *earlier = before ? json_array_get(json_object_get(before, "drops"), i) : drop;
        json_object_set_new(drop, "per_second",
                            json_real((double)change_of(drop, earlier, "count") / seconds));
    }
    return router;
}

/* NULL without memory. */
static json_t *compare_snapshots(const struct snapshot *before, const struct snapshot *now)
{
    struct activity *peers = calloc(json_object_size(now->lnd_peers) + 1, sizeof *peers);
    if (!peers)
        return NULL;
    double seconds = (double)MAX(now->time - before->time, 1) / 1e9;
    size_t count = rank_peers(before, now, peers);
    struct activity total = {0};
    json_t *rows = json_array();
    for (size_t i = 0; i < count; i++) {
        add_activity(&total, &peers[i]);
        json_array_append_new(rows, rates_of(&peers[i], seconds, now->router));
    }
    free(peers);
    return json_pack("{s:{s:f, s:o, s:o, s:o*}}", "top", "seconds", seconds, "total",
                     rates_of(&total, seconds, now->router), "peers", rows, "router",
                     router_rates(before->router, now->router, seconds));
}

static void print_router(const json_t *router)
{
    const json_t *drop;
    size_t i;
    status_print_router(router);
    json_array_foreach(json_object_get(router, "drops"), i, drop) {
        double rate = json_real_value(json_object_get(drop, "per_second"));
        if (rate > 0)
            printf(", %s %.1f/s", text_in(drop, "cause"), rate);
    }
    putchar('\n');
}

static int print_table(const json_t *top, size_t most_peers)
{
    const struct column columns[] = {
        {"PEER", "primary nid"},
        {"TX/S", counters[SENT].rate},
        {"RX/S", counters[RECEIVED].rate},
        {"TX-MIB/S", counters[BYTES_SENT].rate},
        {"RX-MIB/S", counters[BYTES_RECEIVED].rate},
        {"DROP/S", counters[DROPPED].rate},
        {"ERR/S", counters[ERRORS].rate},
        {"WAIT/S", counters[WAITS].rate},
        {"IN-FLIGHT", "in flight"},
        {"FWD/S", counters[FORWARDED].rate},
        {"QUEUE", "forwarding"},
        {"FWD-US", "forward_us"},
    };
    const json_t *router = json_object_get(top, "router");
    const json_t *peers = json_object_get(top, "peers");
    json_t *rows = json_pack("[O]", json_object_get(top, "total"));
    json_object_set_new(json_array_get(rows, 0), "primary nid", json_string("total"));
    for (size_t i = 0; i < MIN(json_array_size(peers), most_peers); i++)
        json_array_append(rows, json_array_get(peers, i));
    if (router)
        print_router(router);
    int status = table_print(columns, ARRAY_LENGTH(columns), rows);
    json_decref(rows);
    return status;
}

/* Line wrapping is turned off, so that each table row takes one terminal row. */
static int redraw(const json_t *top)
{
    /* The headings, the total, the cursor and a router's line. */
    const size_t other_rows = json_object_get(top, "router") ? 4 : 3;
    struct winsize window = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
    fputs("\033[H\033[J\033[?7l", stdout);
    int status = print_table(top, MAX(window.ws_row ? window.ws_row : 24, other_rows) - other_rows);
    fputs("\033[?7h", stdout);
    return status;
}

static int print_frame(const struct session *session, json_t *tree)
{
    int status = EXIT_SUCCESS;
    if (!tree)
        return FAILURE("out of memory");
    if (session->arguments.given & WITH(JSON)) {
        json_dumpf(tree, stdout, JSON_REAL_PRECISION(9));
        putchar('\n');
    } else if (isatty(STDOUT_FILENO)) {
        status = redraw(json_object_get(tree, "top"));
    } else {
        status = print_table(json_object_get(tree, "top"), SIZE_MAX);
        putchar('\n');
    }
    json_decref(tree);
    return status ? status : output_flush();
}

/* Returns false if we are to stop. */
static bool sleep_unless_stopped(uint64_t milliseconds)
{
    while (milliseconds && !stop_requested()) {
        uint64_t slice = MIN(milliseconds, STOP_CHECK_MS);
        nanosleep(&(struct timespec){.tv_nsec = (long)slice * 1000000}, NULL);
        milliseconds -= slice;
    }
    return !stop_requested();
}

int command_top(struct session *session)
{
    uint64_t interval =
        arguments_number(&session->arguments, (enum option_id)OPTION_INTERVAL, 1000);
    uint64_t frames = arguments_number(&session->arguments, OPTION_COUNT, UINT64_MAX);
    struct snapshot before = {0};
    int status = take_snapshot(session, &before);
    if (!status)
        catch_stop_and_say("measuring");
    while (!status && frames-- && sleep_unless_stopped(interval)) {
        struct snapshot now = {0};
        status = take_snapshot(session, &now);
        if (!status)
            status = print_frame(session, compare_snapshots(&before, &now));
        free_snapshot(&before);
        before = now;
    }
    free_snapshot(&before);
    return status;
}
