/*
 * What the two ends of a benchmark say to each other.
 *
 * A request is a PUT whose match bits hold a kind and a run, and whose header data is the client's
 * cookie. Its answer is a PUT with that cookie as match bits, and a number as header data. The
 * server counts a run's data itself, so that no ACK is needed to know what arrived.
 */
#pragma once

#include "efalnetctl/ctl.h"

#define BENCH_REQUEST_PORTAL 53U
#define BENCH_ANSWER_PORTAL 54U
#define BENCH_GET_PORTAL 55U

#define BENCH_BATCH 256 /* events taken at once */
#define BENCH_ANSWER_TIMEOUT_MS 5000

enum bench_kind {
    BENCH_START, /* answered with a new run */
    BENCH_DATA,  /* counted, and not answered */
    BENCH_COUNT, /* answered with how many BENCH_DATA of the run have arrived */
    BENCH_ECHO,  /* answered with as many bytes */
};

static inline uint64_t bench_match_bits(enum bench_kind kind, uint32_t run)
{
    return (uint64_t)kind << 32 | run;
}

/* Each end sends from one region and receives in another, and all its messages share them. */
struct bench_regions {
    struct efalnet_region *source;
    struct efalnet_region *sink;
};

int bench_connect(struct session *session, struct bench_regions *regions);
int bench_serve(struct session *session);

/* paths.c. The far end's NID is the session's operand, and the caller releases each result. */

/* Until then the daemon pairs no rails. `selection` gets the `path` of `peer path`. */
int bench_discover(struct session *session, json_t **selection);

int bench_take_counters(struct session *session, json_t **lnd_peers);

/* Adds `paths` to the report, and says so if one of them is not on the peer's best network. */
int bench_add_paths(struct session *session, const json_t *before, json_t *report);
