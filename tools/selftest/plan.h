/* What a console's command line asks for. */
#pragma once

#include "efalnetctl/ctl.h"
#include "selftest/wire.h"

#define PLAN_SIZES_MAX 32U
#define PLAN_STEPS_MAX (2 * PLAN_SIZES_MAX + 1)

/* One row of the result. */
struct step {
    const char *name;
    enum selftest_service service;
    struct selftest_bulk bulk; /* zeros for ping */
};

struct group {
    uint32_t count;
    uint64_t nids[SELFTEST_DESTINATIONS_MAX]; /* small, and each only once */
};

struct plan {
    struct group servers;
    struct group clients; /* none if this process is the client */
    uint32_t step_count;
    struct step steps[PLAN_STEPS_MAX];
    const char *check;
    uint32_t concurrency;
    uint32_t run_ms;
    uint32_t timeout_ms;
    bool force;
};

/* Returns an exit status. */
int plan_read(struct plan *plan, const struct arguments *arguments);

bool group_has(const struct group *group, uint64_t nid);
