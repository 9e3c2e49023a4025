/* bench --serve: the far end of any number of benchmarks. */
#include "bench/bench.h"

#define RUNS 4096U /* A run's counter is used again after this many later runs. */

struct server {
    struct efalnet *net;
    struct bench_regions regions;
    uint32_t next_run;
    uint64_t arrived[RUNS];
};

static int answer(struct server *server, const struct efalnet_event *request, uint64_t number)
{
    struct efalnet_transfer put = {
        .region = server->regions.source,
        .length = request->length,
        .target = request->source,
        .source = request->target,
        .portal = BENCH_ANSWER_PORTAL,
        .match_bits = request->header_data,
        .header_data = number,
        .flags = EFALNET_EXACT_NID,
        .timeout_ms = BENCH_ANSWER_TIMEOUT_MS,
    };
    return checked(efalnet_queue_put(server->net, &put));
}

static int take_request(struct server *server, const struct efalnet_event *request)
{
    uint32_t run = (uint32_t)request->match_bits % RUNS;
    switch (request->match_bits >> 32) {
    case BENCH_START:
        run = server->next_run++ % RUNS;
        server->arrived[run] = 0;
        return answer(server, request, run);
    case BENCH_DATA:
        server->arrived[run]++;
        return EXIT_SUCCESS;
    case BENCH_COUNT:
    case BENCH_ECHO:
        return answer(server, request, server->arrived[run]);
    default:
        return EXIT_SUCCESS;
    }
}

static int take_events(struct server *server, const struct efalnet_event *events, int count)
{
    int status = checked(count);
    for (int i = 0; i < count && !status; i++) {
        /* The client reports failed messages. */
        if (events[i].type == EFALNET_EVENT_PUT && events[i].status == 0)
            status = take_request(server, &events[i]);
        else if (events[i].type == EFALNET_EVENT_UNLINK)
            status = FAILURE("cannot serve benchmarks: %s", unlink_cause(&events[i]));
    }
    return status;
}

static int attach(struct server *server, uint32_t portal, struct efalnet_region *region,
                  uint32_t access)
{
    struct efalnet_entry entry = {
        .region = region,
        .length = EFALNET_MTU,
        .portal = portal,
        .ignore_bits = UINT64_MAX,
        .flags = access | EFALNET_MANAGE_REMOTE,
    };
    return checked(efalnet_queue_attach(server->net, &entry));
}

int bench_serve(struct session *session)
{
    struct server server = {0};
    int status = bench_connect(session, &server.regions);
    server.net = session->net;
    if (!status)
        status = attach(&server, BENCH_REQUEST_PORTAL, server.regions.sink, EFALNET_ALLOW_PUT);
    if (!status)
        status = attach(&server, BENCH_GET_PORTAL, server.regions.source, EFALNET_ALLOW_GET);
    if (!status)
        status = checked(efalnet_sync(server.net));

    struct efalnet_event events[BENCH_BATCH];
    if (!status)
        status = take_events(&server, events, efalnet_wait(server.net, events, BENCH_BATCH, 0));
    if (!status)
        catch_stop_and_say("serving");
    while (!status && !stop_requested()) {
        int count = session_wait(session, events, BENCH_BATCH);
        /* If the daemon is stopped with us, its UNLINKs arrive in the same wait as the signal. */
        if (!stop_requested())
            status = take_events(&server, events, count);
    }
    return status;
}
