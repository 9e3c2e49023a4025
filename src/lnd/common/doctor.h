/* An LND's part in `efalnetctl doctor`. It runs in that tool, never in the daemon. */
#pragma once

#include "lnd/common/facts.h"
#include "lnet/lnd_config.h"

#include <jansson.h>
#include <sched.h>

struct report;

/* What a daemon would start with. */
struct dry_run {
    struct lnd_plan plan;
    const uint32_t *settings; /* the LND's */
    cpu_set_t cpus;           /* on which its workers could run */
};

/* Each is optional. */
struct lnd_doctor {
    /* With no daemon: opens one of its interfaces for a moment, and notes the result. */
    void (*dry_run)(const struct dry_run *run, struct interface_facts *interface);

    /* Adds to the facts, once all interfaces are listed. */
    void (*gather)(struct host_facts *host);

    /* Reports on the host and its interfaces. Without it, each gets check_interface(). */
    void (*check_host)(struct report *report, const struct host_facts *host);

    /* Reports on the known peers, after every LND's check_host(). */
    void (*check_known_peers)(struct report *report, const struct host_facts *host);
};

/* report.c: a JSON list of results, whose keys docs/troubleshooting.md describes. */

enum result {
    RESULT_OK,
    RESULT_SKIPPED,
    RESULT_WARNING,
    RESULT_FAILED,
    RESULTS,
};

struct report {
    json_t *checks;
    unsigned counts[RESULTS];
};

/* What a warning or a failure is likely to come from, and what to do about it. */
struct advice {
    const char *cause;
    const char *remedy;
};

void report_ok(struct report *report, const char *check, const char *format, ...) PRINTF_LIKE(3);
void report_skip(struct report *report, const char *check, const char *format, ...) PRINTF_LIKE(3);
void report_warn(struct report *report, const char *check, struct advice advice, const char *format,
                 ...) PRINTF_LIKE(4);
void report_fail(struct report *report, const char *check, struct advice advice, const char *format,
                 ...) PRINTF_LIKE(4);

/* An error's text is its own cause and, after a semicolon, its remedy. Else `remedy` stands in. */
void report_error(struct report *report, const char *check, const struct error *error,
                  const char *remedy, const char *format, ...) PRINTF_LIKE(5);

void report_missing(struct report *report, const char *check,
                    const struct interface_facts *interface);

/* Reports whether it is missing, down or up. */
void check_interface(struct report *report, const struct interface_facts *interface);

/* For a real device that has opened. */
void check_numa(struct report *report, const struct interface_facts *device);

/* For an LND with real devices, whose buffers pin `at_start` bytes in a daemon that starts. */
void check_memlock(struct report *report, const struct host_facts *host, unsigned devices,
                   int64_t at_start);

/* system.c */

struct kernel_facts system_kernel(void);

/* Notes a worker that may run on these cores, if none of them is near the device. */
void interface_place_worker(struct interface_facts *device, const cpu_set_t *cpus);
