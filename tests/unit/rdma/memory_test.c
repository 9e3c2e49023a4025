/* MRs on a device that misbehaves, and the rkeys that a region's grants share. */
#include "support.h"

#include "rdma/provider.h"
#include "rdma/region.h"

#include <errno.h>

#define GIB (UINT64_C(1) << 30)
#define START (100 * SECOND)

static struct verbs_device *device;
static struct verbs_provider provider;
static struct worker registrar;
static struct verbs_region region;
static struct error error;
static unsigned refusals, deregistrations, revocations;
static bool was_online; /* for RCU, at the last deregistration */

static int deregister(struct ibv_mr *mr)
{
    if (refusals > 0) {
        refusals--;
        return EBUSY;
    }
    deregistrations++;
    was_online = urcu_qsbr_read_ongoing();
    return verbs_soft_provider.dereg_mr(mr);
}

static void begin(void)
{
    suite_begin();
    device = open_device(1);
    provider = verbs_soft_provider;
    provider.dereg_mr = deregister;
    device->provider = &provider;
    cr_assert_eq(worker_init(&registrar, START, 0, &error), 0);
    region = (struct verbs_region){
        .device = device, .registrar = &registrar, .memory = pattern(64, 1), .size = 64};
}

static void end(void)
{
    verbs_region_deregister(&region);
    worker_destroy(&registrar);
    suite_end();
}

TestSuite(memory, .init = begin, .fini = end, .timeout = 60);

Test(memory, bases_never_overlap_and_wrap_within_47_bits)
{
    const uint64_t offset = (uintptr_t)region.memory % GIB;
    const uint64_t limit = UINT64_C(1) << 47;
    /* The device never touches these bytes. Each MR reaches into a second huge page. */
    const size_t length = GIB - offset + 1;
    const uint64_t expected[] = {limit - 4 * GIB, limit - 2 * GIB, GIB, 3 * GIB};

    cr_assert_lt(register_memory(device, region.memory, 1, VERBS_REMOTE_READ)->base, limit);
    device->next_base = expected[0];
    for (size_t i = 0; i < ARRAY_LENGTH(expected); i++)
        cr_assert_eq(register_memory(device, region.memory, length, VERBS_REMOTE_READ)->base,
                     expected[i] + offset, "MR %zu", i);
}

Test(memory, a_deregistration_is_tried_four_times_and_only_a_stuck_rkey_loses_the_device)
{
    static const struct {
        enum verbs_access access;
        unsigned refusals;
        bool is_gone, is_lost;
    } cases[] = {
        {VERBS_REMOTE_READ, 3, true, false},
        {VERBS_LOCAL_WRITE, 4, false, false},
        {VERBS_REMOTE_READ, 4, true, true},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct verbs_mr mr;

        cr_assert_eq(verbs_mr_register(device, region.memory, 1, cases[i].access, &mr, &error), 0);
        struct ibv_mr *made = mr.mr;

        refusals = cases[i].refusals;
        deregistrations = 0;
        verbs_mr_deregister(device, &mr);
        cr_assert(!mr.mr && refusals == 0 && deregistrations == cases[i].is_gone, "case %zu", i);
        cr_assert_eq(verbs_device_is_lost(device), cases[i].is_lost, "case %zu", i);
        if (!cases[i].is_gone)
            deregister(made);
    }
}

static void revoked(struct task *task)
{
    (void)task;
    cr_assert(urcu_qsbr_read_ongoing() && !was_online);
    revocations++;
}

static void step_at(nanos now)
{
    do
        rcu_wait_for_callbacks();
    while (worker_step(&registrar, now));
    worker_step(&registrar, now);
}

static struct verbs_address grant_from(struct verbs_grant *grant, size_t offset)
{
    struct verbs_address remote;

    cr_assert_eq(verbs_region_register(&region, VERBS_REMOTE_READ, &error), 0);
    cr_assert(verbs_grant(&region, region.memory + offset, grant, &remote));
    return remote;
}

Test(memory, a_revocation_waits_for_the_other_grants_of_its_rkey_alone)
{
    struct verbs_grant grants[4] = {0};
    struct verbs_address first = grant_from(&grants[0], 0);
    struct verbs_address second = grant_from(&grants[1], 8);

    cr_assert(second.key == first.key && second.address == first.address + 8);
    grant_from(&grants[2], 0);
    verbs_grant_revoke(&grants[0], &registrar, revoked);
    verbs_grant_revoke(&grants[1], &registrar, revoked);
    step_at(START);
    cr_assert(grants[0].retired_rkey && !grants[1].retired_rkey);
    cr_assert_not(verbs_grant(&region, region.memory, &grants[3], &second));
    cr_assert_neq(grant_from(&grants[3], 0).key, first.key);
    cr_assert(revocations == 0 && deregistrations == 0);
    verbs_grant_end(&grants[2]);
    step_at(START);
    cr_assert(revocations == 2 && deregistrations == 1);
    verbs_grant_end(&grants[3]);
    step_at(START + 10 * SECOND);
    cr_assert(revocations == 2 && deregistrations == 1);
}

Test(memory, a_revocation_waits_for_two_seconds_at_most)
{
    struct verbs_grant grants[3] = {0};

    for (size_t i = 0; i < ARRAY_LENGTH(grants); i++)
        grant_from(&grants[i], 0);
    verbs_grant_revoke(&grants[0], &registrar, revoked);
    step_at(START);
    step_at(START + 2 * SECOND - 1);
    cr_assert(revocations == 0 && deregistrations == 0);
    step_at(START + 2 * SECOND);
    cr_assert(revocations == 1 && deregistrations == 1);
    verbs_grant_revoke(&grants[1], &registrar, revoked);
    step_at(START + 2 * SECOND);
    cr_assert_eq(revocations, 2);
    verbs_grant_end(&grants[2]);
    step_at(START + 2 * SECOND);
    cr_assert_eq(deregistrations, 1);
}

Test(memory, a_region_that_fails_to_register_has_no_key)
{
    struct verbs_grant grant = {0};
    struct verbs_address address;

    for (enum verbs_access access = VERBS_LOCAL_WRITE; access <= VERBS_REMOTE_READ; access++) {
        for (int successes = 0;; successes++) {
            resources_fail_after(successes);
            int status = verbs_region_register(&region, access, &error);

            cr_assert_eq(status, resources_have_failed() ? -ENOMEM : 0);
            if (status == 0)
                break;
            cr_assert_not(access == VERBS_LOCAL_WRITE
                              ? verbs_region_as_sink(&region, region.memory, &address)
                              : verbs_grant(&region, region.memory, &grant, &address));
        }
    }
}
