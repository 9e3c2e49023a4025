/* The node's rules, with a runner that only takes notes. */
#include "selftest/rules.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <string.h>

#define NID UINT64_C(0x000200007f000001)
#define DROPPED (-1)
#define REQUEST(kind, ...)                                 \
    ((struct selftest_message){.service = SELFTEST_##kind, \
                               .version = 1,               \
                               .features = 1,              \
                               .session = {NID, 1},        \
                               __VA_ARGS__})
#define BATCH(what, ...) REQUEST(BATCH, .action = SELFTEST_##what, __VA_ARGS__)
#define CHANGED(request, member, value) (scratch = (request), scratch.member = (value), scratch)

static uint32_t spare_units = UNITS_MAX;
static unsigned starts;
static int last_stop = -1;
static uint64_t now = 5000;
static uint64_t listed_nid = NID;
static enum rules_result result;
static struct selftest_message reply, scratch;

static uint32_t free_units(void *context)
{
    (void)context;
    return spare_units;
}

static void start(void *context, struct test *test)
{
    (void)context;
    starts++;
    test->running = test_units(&test->spec);
}

static void stop(void *context, struct test *test, enum stop_mode mode)
{
    (void)context;
    last_stop = (int)mode;
    test->running = 0;
}

static struct rules rules = {.runner = {NULL, free_units, start, stop}};

/* Returns the reply's status. */
static int ask(struct selftest_message request)
{
    static uint8_t list[SELFTEST_DESTINATIONS_MAX * SELFTEST_DESTINATION_SIZE];
    result = rules_handle(&rules, &request, NULL, now, &reply);
    if (result == RULES_FETCH_LIST) {
        cr_assert_leq(request.destination_count, SELFTEST_DESTINATIONS_MAX);
        for (size_t i = 0; i < sizeof list; i += SELFTEST_DESTINATION_SIZE)
            selftest_destination_encode((struct selftest_destination){listed_nid, 1}, list + i);
        result = rules_handle(&rules, &request, list, now, &reply);
    }
    return result == RULES_DROP ? DROPPED : (int)reply.status;
}

static void join(void)
{
    cr_assert_eq(ask(REQUEST(MAKE_SESSION, .name = "first")), 0);
}

static void leave(void)
{
    rules_end_session(&rules);
}

static struct selftest_message client_test(void)
{
    return REQUEST(ADD_TEST, .batch = 1, .test_service = SELFTEST_BRW, .loop = 1, .concurrency = 4,
                   .is_client = 1, .destination_count = 2,
                   .bulk = {SELFTEST_READ, SELFTEST_CHECK_FULL, .length = 4096});
}

TestSuite(rules, .init = join, .fini = leave);

Test(rules, without_a_session)
{
    leave();
    cr_assert_eq(ask(REQUEST(DEBUG)), ESRCH);
    cr_assert(selftest_same_session(reply.session, SELFTEST_NO_SESSION) && reply.features == 1);
    cr_assert_eq(ask(REQUEST(REMOVE_SESSION)), ESRCH);
    cr_assert_eq(ask(REQUEST(STAT)), ESRCH);
    cr_assert_eq(ask(BATCH(RUN)), ESRCH);
    cr_assert_eq(ask(client_test()), ENOENT);
}

Test(rules, a_session_counts_its_references)
{
    cr_assert(reply.timeout_seconds == 100 && reply.session.stamp == 1);
    join();
    cr_assert_eq(ask(REQUEST(REMOVE_SESSION)), 0);
    cr_assert_eq(reply.session.nid, NID);
    cr_assert_eq(ask(REQUEST(REMOVE_SESSION)), 0);
    cr_assert(selftest_same_session(reply.session, SELFTEST_NO_SESSION));
}

Test(rules, another_console_is_refused_unless_it_forces)
{
    cr_assert_eq(ask(CHANGED(REQUEST(MAKE_SESSION), session.stamp, 2)), EBUSY);
    cr_assert(reply.session.stamp == 1 && strcmp(reply.name, "first") == 0);
    cr_assert_eq(ask(CHANGED(REQUEST(REMOVE_SESSION), session.stamp, 2)), EBUSY);
    cr_assert_eq(ask(CHANGED(REQUEST(STAT), session.stamp, 2)), ESRCH);
    cr_assert_eq(ask(CHANGED(REQUEST(DEBUG), session.stamp, 2)), 0);
    cr_assert(reply.timeout_seconds == 100 && strcmp(reply.name, "first") == 0);

    cr_assert(ask(client_test()) == 0 && ask(BATCH(RUN, .batch = 1)) == 0);
    cr_assert_eq(ask(CHANGED(REQUEST(MAKE_SESSION, .force = 1), session.stamp, 2)), 0);
    cr_assert(reply.session.stamp == 2 && last_stop == STOP_DETACH);
    cr_assert_eq(ask(CHANGED(BATCH(QUERY, .batch = 1), session.stamp, 2)), ENOENT);
}

Test(rules, the_any_nid_names_no_session)
{
    cr_assert_eq(ask(CHANGED(REQUEST(MAKE_SESSION), session.nid, UINT64_MAX)), EINVAL);
    cr_assert_eq(ask(CHANGED(REQUEST(REMOVE_SESSION), session.nid, UINT64_MAX)), EINVAL);
    cr_assert_eq(ask(CHANGED(REQUEST(STAT), session.nid, UINT64_MAX)), EINVAL);
    cr_assert_eq(ask(CHANGED(client_test(), session.nid, UINT64_MAX)), EINVAL);
}

Test(rules, versions_and_features)
{
    cr_assert_eq(ask(CHANGED(REQUEST(DEBUG), version, 2)), EPROTO);
    cr_assert_eq(reply.version, 1);
    cr_assert_eq(ask(CHANGED(REQUEST(DEBUG), features, 3)), EPROTO);
    cr_assert_eq(ask(CHANGED(REQUEST(MAKE_SESSION), features, 3)), EPROTO);
    cr_assert_eq(ask(CHANGED(REQUEST(STAT), features, 0)), EPROTO);
    cr_assert_eq(reply.features, 1);

    leave();
    cr_assert_eq(ask(CHANGED(REQUEST(MAKE_SESSION), features, 0)), 0);
    cr_assert_eq(reply.features, 0);
    struct selftest_message old = CHANGED(client_test(), features, 0);
    cr_assert_eq(ask(CHANGED(old, bulk.pages, (1U << 20) + 1)), EINVAL); /* 4096 in 32 bits */
    cr_assert_eq(ask(CHANGED(old, bulk.pages, 3)), 0);
    cr_assert_eq(rules.tests[0]->spec.bulk.length, 12288);
}

Test(rules, only_a_console_keeps_the_session_alive)
{
    now += 99999;
    cr_assert_eq(ask(REQUEST(DEBUG)), 0);
    cr_assert(ask(client_test()) == 0 && ask(BATCH(RUN, .batch = 1)) == 0);
    now += 99999;
    cr_assert_eq(ask(REQUEST(PING, .ping_magic = SELFTEST_PING_MAGIC)), 0);
    rules_expire(&rules, now);
    cr_assert_eq(last_stop, -1);
    rules_expire(&rules, ++now);
    cr_assert_eq(last_stop, STOP_DETACH);
    cr_assert_eq(ask(REQUEST(DEBUG)), ESRCH);
}

Test(rules, invalid_tests)
{
    cr_assert_eq(ask(CHANGED(client_test(), loop, 0)), EINVAL);
    cr_assert_eq(ask(CHANGED(client_test(), concurrency, 0)), EINVAL);
    cr_assert_eq(ask(CHANGED(client_test(), concurrency, 1025)), EINVAL);
    cr_assert_eq(ask(CHANGED(client_test(), test_service, 5)), EINVAL);
    cr_assert_eq(ask(CHANGED(client_test(), destination_count, 0)), EINVAL);
    cr_assert_eq(ask(CHANGED(client_test(), destination_count, 87297)), EINVAL);
    cr_assert_eq(ask(CHANGED(client_test(), bulk.direction, 3)), EINVAL);
    cr_assert_eq(ask(CHANGED(client_test(), bulk.check, 0)), EINVAL);
    cr_assert_eq(ask(CHANGED(client_test(), bulk.check, 5)), EINVAL);
    cr_assert_eq(ask(CHANGED(client_test(), bulk.offset, 4)), EINVAL);
    listed_nid = UINT64_MAX;
    cr_assert_eq(ask(client_test()), EINVAL);
    cr_assert_eq(rules.test_count, 0);
}

Test(rules, no_test_makes_us_send_a_length_that_crashes_a_kernel)
{
    cr_assert_eq(ask(CHANGED(client_test(), bulk.length, 0)), EINVAL);
    cr_assert_eq(ask(CHANGED(client_test(), bulk.length, 4100)), EINVAL);
    cr_assert_eq(ask(CHANGED(client_test(), bulk.length, (1 << 20) + 8)), EINVAL);
    cr_assert_eq(ask(CHANGED(client_test(), bulk.length, 8)), 0);
}

Test(rules, a_batch_runs_stops_and_runs_again)
{
    cr_assert_eq(ask(BATCH(RUN, .batch = 1)), ENOENT);
    cr_assert(ask(CHANGED(client_test(), is_client, 0)) == 0 && ask(client_test()) == 0);
    cr_assert(ask(BATCH(STOP, .batch = 1)) == 0 && last_stop == -1);
    cr_assert(ask(BATCH(RUN, .batch = 1)) == 0 && ask(BATCH(RUN, .batch = 1)) == 0);
    cr_assert_eq(starts, 1);
    cr_assert_eq(ask(client_test()), EBUSY);
    cr_assert(ask(BATCH(QUERY, .batch = 1)) == 0 && reply.active == 1);
    cr_assert(ask(BATCH(QUERY, .batch = 1, .test_index = 1)) == 0 && reply.active == 0);
    cr_assert(ask(BATCH(QUERY, .batch = 1, .test_index = 2)) == 0 && reply.active == 8);
    cr_assert_eq(ask(BATCH(QUERY, .batch = 1, .test_index = 3)), ENOENT);
    cr_assert_eq(ask(BATCH(QUERY, .batch = 1, .test_index = UINT32_MAX)), EINVAL);
    cr_assert_eq(ask(REQUEST(BATCH, .batch = 1, .action = 4)), DROPPED);
    cr_assert(ask(BATCH(STOP, .batch = 1)) == 0 && last_stop == STOP_DRAIN);
    cr_assert(ask(BATCH(RUN, .batch = 1)) == 0 && starts == 2);
    cr_assert(ask(BATCH(STOP, .batch = 1, .force = 1)) == 0 && last_stop == STOP_ABORT);
}

Test(rules, stat_has_the_sessions_clock_and_errors)
{
    cr_assert_eq(ask(client_test()), 0);
    cr_assert_eq(ask(CHANGED(client_test(), test_service, SELFTEST_PING)), 0);
    cr_assert_eq(ask(BATCH(RUN, .batch = 1)), 0);
    rules.tests[0]->errors = 3;
    rules.tests[1]->errors = 5;
    now += 1234;
    cr_assert(ask(REQUEST(STAT)) == 0 && result == RULES_COUNT);
    cr_assert(reply.counters.milliseconds == 1234 && reply.counters.running_batches == 1);
    cr_assert(reply.counters.brw_errors == 3 && reply.counters.ping_errors == 5);
}

Test(rules, a_console_cannot_exhaust_us)
{
    cr_assert_eq(ask(CHANGED(client_test(), destination_count, 342)), ENOMEM);
    struct selftest_message wide = CHANGED(client_test(), concurrency, 1024);
    for (int i = 0; i < 4; i++)
        cr_assert_eq(ask(wide), 0);
    cr_assert_eq(ask(client_test()), ENOMEM);
    spare_units--;
    cr_assert(ask(BATCH(RUN, .batch = 1)) == ENOMEM && starts == 0);
    for (uint64_t batch = 2; batch < 1000; batch++)
        cr_assert_eq(ask(CHANGED(client_test(), batch, batch)), batch <= 253 ? 0 : ENOMEM);
    cr_assert(rules.test_count == RULES_TESTS_MAX && rules.batch_count == RULES_BATCHES_MAX);
}

Test(rules, ping_server)
{
    struct selftest_message ping = REQUEST(PING, .ping_magic = SELFTEST_PING_MAGIC, .sequence = 9);
    cr_assert(ask(ping) == 0 && reply.sequence == 9 && reply.ping_magic == SELFTEST_PING_MAGIC);
    cr_assert(ask(CHANGED(ping, features, 0)) == 0 && reply.features == 0);
    cr_assert(ask(CHANGED(ping, features, 2)) == EPROTO && reply.features == 1);
    cr_assert_eq(ask(CHANGED(ping, ping_magic, 1)), DROPPED);
}

Test(rules, brw_server)
{
    struct selftest_message brw =
        REQUEST(BRW, .bulk = {SELFTEST_WRITE, SELFTEST_CHECK_DISCARD, .length = 8});
    cr_assert(ask(brw) == 0 && result == RULES_MOVE_BULK);
    cr_assert_eq(ask(CHANGED(brw, bulk.direction, 0)), EINVAL);
    cr_assert_eq(ask(CHANGED(brw, bulk.check, 5)), EINVAL);
    cr_assert_eq(ask(CHANGED(brw, bulk.length, 0)), EINVAL);
    cr_assert_eq(ask(CHANGED(brw, bulk.length, 12)), EINVAL);
    cr_assert_eq(ask(CHANGED(brw, bulk.length, (1 << 20) + 8)), EINVAL);
    cr_assert_eq(ask(CHANGED(brw, features, 0)), EINVAL);
    cr_assert(ask(CHANGED(brw, features, 2)) == EPROTO && result == RULES_REPLY);
}
