/* One run of a console. measure.c runs its steps, and results.c reports them. */
#pragma once

#include "selftest/client.h"
#include "selftest/console.h"

struct run {
    struct plan plan;
    struct console console;
    const struct step *step;
    json_t *rows;
    bool had_errors;

    /* Unless this process is the client, only test.spec is used. */
    struct test test;
    struct buffers buffers;
    struct client client;
    struct record record;
};

static inline bool run_is_local(const struct run *run)
{
    return run->plan.clients.count == 0;
}

/* In the current step. */
static inline uint32_t member_errors(const struct member *member)
{
    return member->last.brw_errors + member->last.ping_errors - member->earlier_errors;
}

void results_show_progress(const struct run *run);

/* These return an exit status. */
int results_add_row(struct run *run);
int results_print(const struct session *session, json_t *rows);
