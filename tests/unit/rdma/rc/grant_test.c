/* WRITEs, and the grants that bound them. */
#include "support.h"

#include <errno.h>

#define GUARD 100U
#define LENGTH 1000U

/* The passive end has granted LENGTH bytes between two guards. */
static struct pair pair;
static struct verbs_region *source, *sink;
static struct grant grant;

static void prepare(void)
{
    pair = connect_pair();
    source = make_region(LENGTH + 1, 1);
    sink = make_region(GUARD + LENGTH + GUARD, 0);
    make_grant(pair.passive, &grant, sink, GUARD, LENGTH);
}

static void expect_refusal(struct pair broken)
{
    STEP_UNTIL(!broken.active->connection && !broken.passive->connection);
    cr_assert(is_zero(sink->memory, sink->size));
    cr_assert_eq(broken.active->failure.kind, bench.is_iwarp ? RC_DISCONNECTED : RC_REFUSED, "%s",
                 broken.active->failure.cause.text);
}

RC_TEST(a_write_fills_its_grant_before_the_next_send_arrives)
{
    static const uint32_t lengths[] = {1, 4095, 4096, 65537, MIB};

    pair = connect_pair();
    source = make_region(MIB, 1);
    sink = make_region(GUARD + MIB + GUARD, 0);
    for (unsigned i = 0; i < ARRAY_LENGTH(lengths); i++) {
        make_grant(pair.passive, &grant, sink, GUARD, lengths[i]);
        write_from(pair.active, source, grant.grant.remote, lengths[i]);
        send_text(pair.active, "done", 0);
        STEP_UNTIL(pair.passive->frame_count > i);
        cr_assert_arr_eq(sink->memory + GUARD, source->memory, lengths[i]);
        cr_assert(is_zero(sink->memory, GUARD) &&
                  is_zero(sink->memory + GUARD + lengths[i], GUARD));
        rc_revoke(pair.passive->connection, &grant.grant);
        STEP_UNTIL(grant.revocations == 1 && pair.active->completion_count == 2 * (i + 1));
        memset(sink->memory, 0, sink->size);
    }
}

RC_TEST(an_empty_write_needs_no_key_and_no_receive)
{
    pair = connect_pair();
    pair.passive->keeps_frames = true;
    for (unsigned i = 0; i < 2 * bench.defaults.receives; i++) {
        rc_write(pair.active->connection, (struct verbs_address){0}, (struct verbs_address){0}, 0,
                 (struct verbs_wr_context){0});
        STEP_UNTIL(pair.active->completion_count > i);
        cr_assert(pair.active->completions[i].ok);
    }
    send_text(pair.active, "still there", 0);
    STEP_UNTIL(pair.passive->frame_count == 1);
    cr_assert_str_eq((char *)pair.passive->frames[0].copy, "still there");
}

static void prepare_range_check(void)
{
    if (bench.options.kind == RC_HARDWARE && bench.options.trusts_windows)
        cr_skip_test("rxe does not check the range of a window");
    prepare();
}

RC_TEST(a_write_past_the_end_is_refused)
{
    prepare_range_check();
    write_from(pair.active, source, grant.grant.remote, LENGTH + 1);
    expect_refusal(pair);
    cr_assert_eq(grant.revocations, 1);
}

RC_TEST(a_write_before_the_start_is_refused)
{
    prepare_range_check();
    grant.grant.remote.address--;
    write_from(pair.active, source, grant.grant.remote, 1);
    expect_refusal(pair);
}

RC_TEST(the_key_of_a_region_lets_no_peer_write)
{
    prepare();
    write_from(pair.active, source, (struct verbs_address){sink->local.base, sink->local.key}, 1);
    expect_refusal(pair);
}

RC_TEST(a_revoked_key_is_refused)
{
    prepare();
    rc_revoke(pair.passive->connection, &grant.grant);
    STEP_UNTIL(grant.revocations == 1);
    write_from(pair.active, source, grant.grant.remote, LENGTH);
    expect_refusal(pair);
    cr_assert_eq(grant.revocations, 1);
}

RC_TEST(an_old_key_does_not_open_a_new_grant_of_the_same_bytes)
{
    bench.defaults.grants = 1;
    prepare();
    struct verbs_address old = grant.grant.remote;

    cr_assert_eq(rc_grant_room(pair.passive->connection), 0);
    rc_revoke(pair.passive->connection, &grant.grant);
    STEP_UNTIL(grant.revocations == 1);
    make_grant(pair.passive, &grant, sink, GUARD, LENGTH);
    write_from(pair.active, source, old, LENGTH);
    expect_refusal(pair);
}

RC_TEST(a_grant_ends_with_its_connection)
{
    prepare();
    struct pair other = connect_pair();

    rc_close(pair.passive->connection);
    STEP_UNTIL(!pair.passive->connection);
    cr_assert_eq(grant.revocations, 1);
    write_from(other.active, source, grant.grant.remote, LENGTH);
    expect_refusal(other);
}

RC_TEST(only_a_window_is_tied_to_its_qp)
{
    prepare();
    struct pair other = connect_pair();

    write_from(other.active, source, grant.grant.remote, LENGTH);
    if (rc_device_info(bench.device)->has_windows) {
        expect_refusal(other);
        return;
    }
    send_text(other.active, "done", 0);
    STEP_UNTIL(other.passive->frame_count == 1);
    cr_assert_arr_eq(sink->memory + GUARD, source->memory, LENGTH);
}

RC_TEST(a_window_outlasts_its_256_keys)
{
    bench.defaults.grants = 1;
    prepare();
    for (unsigned i = 0; i < 300; i++) {
        source->memory[0] = (uint8_t)i;
        write_from(pair.active, source, grant.grant.remote, 1);
        send_text(pair.active, "done", 0);
        STEP_UNTIL(pair.passive->frame_count > i && pair.active->completion_count == 2 * (i + 1));
        rc_revoke(pair.passive->connection, &grant.grant);
        STEP_UNTIL(grant.revocations == 1);
        cr_assert_eq(sink->memory[GUARD], (uint8_t)i);
        make_grant(pair.passive, &grant, sink, GUARD, LENGTH);
    }
}

RC_TEST(closing_ends_a_grant_that_is_being_made_and_one_that_is_being_revoked)
{
    static struct grant young;

    prepare();
    rc_revoke(pair.passive->connection, &grant.grant);
    start_grant(pair.passive, &young, sink, 0, GUARD);
    rc_close(pair.passive->connection);
    STEP_UNTIL(!pair.passive->connection);
    cr_assert_eq(grant.revocations, 1);
    cr_assert_eq(young.revocations, young.is_granted);
    cr_assert_eq(young.status, young.is_granted ? 0 : -ECONNABORTED);
}

RC_TEST(nothing_is_written_after_a_revocation_in_the_middle_of_a_write)
{
    pair = connect_pair();
    source = make_region(2 * MIB, 1);
    sink = make_region(2 * MIB, 0);
    make_grant(pair.passive, &grant, sink, 0, 2 * MIB);
    write_from(pair.active, source, grant.grant.remote, 2 * MIB);
    send_text(pair.active, "done", 0);
    STEP_UNTIL(*(volatile uint8_t *)sink->memory);
    rc_revoke(pair.passive->connection, &grant.grant);
    STEP_UNTIL(grant.revocations == 1);
    memset(sink->memory, 0, sink->size);
    STEP_UNTIL(!pair.passive->connection || pair.passive->frame_count == 1);
    cr_assert(is_zero(sink->memory, sink->size));
}
