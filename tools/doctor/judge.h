/* From facts to a report: a JSON list of verdicts, whose keys docs/troubleshooting.md describes. */
#pragma once

#include "doctor/facts.h"

#include <jansson.h>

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

void report_print(const struct report *report, FILE *stream);

void judge_host(struct report *report, const struct host_facts *host);
void judge_peer(struct report *report, const struct host_facts *host,
                const struct peer_facts *peer);

/* Fails the check if `small` would be looked for elsewhere than at `at`. Returns whether it did. */
bool judge_small_nid(struct report *report, const struct nid *own, const struct nid *small,
                     const struct nid *at);
