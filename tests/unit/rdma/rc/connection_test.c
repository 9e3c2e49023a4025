/* Connecting, SENDs and closing. */
#include "support.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

/* InfiniBand pads private data with zeroes, and iWARP delivers it as it was sent. */
static void expect_data(const struct rc_private_data *data, const char *text, unsigned padded)
{
    struct rc_private_data expected = text_data(text);

    cr_assert_eq(data->length, bench.is_iwarp ? expected.length : padded, "%u", data->length);
    cr_assert_arr_eq(data->bytes, expected.bytes, data->length);
}

RC_TEST(a_connection_carries_private_data_both_ways)
{
    struct end *active = start_connect(bench.options.address, "request");

    STEP_UNTIL(bench.requester);
    expect_data(&bench.request->data, "request", RC_REQUEST_DATA_MAX);
    struct sockaddr_in caller = bench.request->peer;
    struct end *passive = accept_next("answer");

    STEP_UNTIL(active->is_established && passive->is_established);
    expect_data(&active->data, "answer", RC_ACCEPT_DATA_MAX);
    cr_assert_eq(passive->data.length, 0);
    cr_assert_eq(caller.sin_addr.s_addr, bench.options.address.s_addr);
    cr_assert_eq(caller.sin_port, rc_endpoints(active->connection)->local.sin_port);
    cr_assert_eq(ntohs(rc_endpoints(active->connection)->peer.sin_port), bench.options.port);
    cr_assert_neq(rc_endpoints(active->connection)->qp_number,
                  rc_endpoints(passive->connection)->qp_number);
}

RC_TEST(a_rejection_carries_its_data)
{
    struct end *active = start_connect(bench.options.address, "request");
    struct rc_private_data reason = text_data("too deep");

    STEP_UNTIL(bench.requester);
    rc_reject(bench.requester, &reason);
    STEP_UNTIL(!active->connection);
    cr_assert(active->has_failed && !active->is_established);
    cr_assert_eq(active->failure.kind, RC_REJECTED, "%s", active->failure.cause.text);
    expect_data(&active->failure.data, "too deep", RC_REJECT_DATA_MAX);
}

RC_TEST(a_queue_too_deep_for_the_device_is_refused_with_the_given_data)
{
    struct end *active = start_connect(bench.options.address, "request");

    bench.defaults.writes = 1U << 24;
    struct end *passive = accept_next("answer");

    STEP_UNTIL(!active->connection && !passive->connection);
    cr_assert_eq(passive->failure.kind, RC_LOCAL_ERROR);
    cr_assert(strstr(passive->failure.cause.text, "cannot create"));
    cr_assert_eq(active->failure.kind, RC_REJECTED);
    expect_data(&active->failure.data, "no resources", RC_REJECT_DATA_MAX);
}

RC_TEST(a_stopped_device_rejects_requests)
{
    rc_device_stop(bench.device);
    struct end *active = start_connect(bench.options.address, "request");

    STEP_UNTIL(!active->connection);
    cr_assert_eq(active->failure.kind, RC_REJECTED, "%s", active->failure.cause.text);
    cr_assert_null(bench.requester);
}

RC_TEST(a_port_that_is_taken_is_named)
{
    struct rc_device *second;
    struct error error;

    cr_assert_eq(rc_device_open(&bench.options, &second, &error), -EADDRINUSE, "%s", error.text);
    cr_assert(strstr(error.text, "is taken"));
}

RC_TEST(accepting_for_a_peer_that_gave_up_fails)
{
    struct end *active = start_connect(bench.options.address, "request");

    STEP_UNTIL(bench.requester);
    rc_close(active->connection);
    STEP_UNTIL(!active->connection);
    struct end *passive = accept_next("answer");

    STEP_UNTIL(!passive->connection);
    cr_assert(passive->has_failed && !active->has_failed);
}

static void accept_at_once(struct rc_connection *connection, const struct rc_request *request)
{
    (void)request;
    bench.requester = connection;
    accept_next("answer");
}

RC_TEST(a_connection_can_be_closed_at_every_step_of_its_set_up)
{
    bench.take_request = accept_at_once;
    for (unsigned steps = 0; steps < 12; steps++) {
        struct end *active = start_connect(bench.options.address, "request");

        for (unsigned i = 0; i < steps; i++)
            step();
        rc_close(active->connection);
        STEP_UNTIL(!active->connection);
        cr_assert(!active->has_failed, "%s", active->failure.cause.text);
    }
}

static void a_silent_peer_does_not_hold_the_registrar(void)
{
    const char *text = getenv("RC_TEST_SILENT_ADDRESS");
    nanos start = monotonic_now();
    struct in_addr silent;

    if (!text)
        cr_skip_test("RC_TEST_SILENT_ADDRESS is not set");
    cr_assert_eq(inet_pton(AF_INET, text, &silent), 1);
    struct end *active = start_connect(silent, "request");

    STEP_UNTIL(active->has_failed || monotonic_now() - start > 3 * SECOND);
    cr_assert_lt(monotonic_now() - start, 20 * SECOND);
    cr_assert(!active->has_failed || active->failure.kind == RC_UNREACHABLE);
    connect_pair();
}

RC_TEST_ON(hardware, a_silent_peer_does_not_hold_the_registrar, RC_HARDWARE)

RC_TEST(frames_and_completions_keep_their_order_round_the_rings)
{
    struct pair pair = connect_pair();
    char text[16];

    for (unsigned sent = 0; sent < 100;) {
        for (unsigned i = 0; i < 5; i++, sent++) {
            snprintf(text, sizeof text, "frame %u", sent);
            send_text(pair.passive, text, sent);
        }
        cr_assert_eq(rc_send_room(pair.passive->connection), bench.defaults.sends - 5);
        STEP_UNTIL(pair.active->frame_count == sent && pair.passive->completion_count == sent);
    }
    for (unsigned i = 0; i < 100; i++) {
        snprintf(text, sizeof text, "frame %u", i);
        cr_assert_str_eq((char *)pair.active->frames[i].copy, text);
        cr_assert_eq(pair.active->frames[i].length, strlen(text) + 1);
        cr_assert(pair.passive->completions[i].ok && pair.passive->completions[i].tag == i);
    }
}

RC_TEST(a_frame_stays_valid_until_it_is_reposted)
{
    struct pair pair = connect_pair();

    pair.passive->keeps_frames = true;
    send_text(pair.active, "kept", 0);
    STEP_UNTIL(pair.passive->frame_count == 1);
    pair.passive->keeps_frames = false;
    for (unsigned i = 1; i <= 20; i++) {
        memset(rc_next_frame(pair.active->connection), 'x', FRAME_SIZE);
        rc_send(pair.active->connection, FRAME_SIZE, (struct verbs_wr_context){0});
        STEP_UNTIL(pair.passive->frame_count > i && pair.active->completion_count > i);
    }
    cr_assert_eq(pair.passive->frames[20].length, FRAME_SIZE);
    cr_assert_str_eq((const char *)pair.passive->frames[0].bytes, "kept");
}

RC_TEST(a_frame_that_overtakes_the_event_waits_for_it)
{
    struct end *active = start_connect(bench.options.address, "request");
    struct end *passive = accept_next("answer");

    /* The worker polls more often than the registrar reads its events. */
    while (!active->is_established) {
        worker_step(&bench.registrar, monotonic_now());
        worker_step(&bench.worker, monotonic_now());
    }
    send_text(active, "one", 0);
    send_text(active, "two", 0);
    for (nanos end = monotonic_now() + 20 * MILLISECOND; monotonic_now() < end;)
        worker_step(&bench.worker, monotonic_now());
    STEP_UNTIL(passive->frame_count == 2);
    cr_assert_str_eq((char *)passive->frames[0].copy, "one");
    cr_assert_str_eq((char *)passive->frames[1].copy, "two");
}

RC_TEST(a_send_that_finds_no_receive_breaks_the_connection)
{
    struct pair pair = connect_pair();

    pair.passive->keeps_frames = true;
    for (unsigned i = 1; i <= bench.defaults.receives; i++) {
        send_text(pair.active, "fits", 0);
        STEP_UNTIL(pair.passive->frame_count == i && pair.active->completion_count == i);
    }
    send_text(pair.active, "does not", 0);
    STEP_UNTIL(!pair.active->connection && !pair.passive->connection);
    cr_assert_eq(pair.passive->frame_count, bench.defaults.receives);
    cr_assert_eq(pair.active->completion_count, bench.defaults.receives + 1);
    cr_assert_eq(pair.active->failure.kind, bench.is_iwarp ? RC_DISCONNECTED : RC_REFUSED, "%s",
                 pair.active->failure.cause.text);
}

RC_TEST(a_frame_that_is_too_long_breaks_the_connection)
{
    struct end *active = start_connect(bench.options.address, "request");

    bench.defaults.frame_size = 64;
    struct end *passive = accept_next("answer");

    STEP_UNTIL(active->is_established);
    rc_send(active->connection, 65, (struct verbs_wr_context){0});
    STEP_UNTIL(!active->connection && !passive->connection);
    cr_assert(active->has_failed && passive->has_failed);
    cr_assert_eq(passive->frame_count, 0);
}

RC_TEST(closing_completes_every_wr_and_tells_the_peer)
{
    struct pair pair = connect_pair();

    send_text(pair.active, "arrives", 0);
    STEP_UNTIL(pair.active->completion_count == 1);
    send_text(pair.active, "never posted", 1);
    send_text(pair.active, "nor this", 2);
    rc_close(pair.active->connection);
    cr_assert_eq(rc_send_room(pair.active->connection), 0);
    STEP_UNTIL(!pair.active->connection && !pair.passive->connection);
    cr_assert(!pair.active->has_failed);
    cr_assert_eq(pair.active->completion_count, 3);
    for (unsigned i = 1; i < 3; i++)
        cr_assert(!pair.active->completions[i].ok && pair.active->completions[i].tag == i);
    cr_assert_eq(pair.passive->frame_count, 1);
    cr_assert_eq(pair.passive->failure.kind, RC_DISCONNECTED, "%s",
                 pair.passive->failure.cause.text);
}

RC_TEST(connections_beyond_one_cq_all_work)
{
    struct pair pairs[8];

    bench.defaults.writes = 400;
    for (size_t i = 0; i < ARRAY_LENGTH(pairs); i++)
        pairs[i] = connect_pair();
    for (size_t i = 0; i < ARRAY_LENGTH(pairs); i++) {
        send_text(pairs[i].passive, "hello", 0);
        STEP_UNTIL(pairs[i].active->frame_count == 1);
        cr_assert_str_eq((char *)pairs[i].active->frames[0].copy, "hello");
    }
}
