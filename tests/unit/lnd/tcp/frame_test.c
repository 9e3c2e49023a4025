/* Frames, acknowledgements, closes and time-outs on a set that a scripted peer has opened. */
#include "lnd/tcp/socket.h"
#include "lnet/peer/peer.h"
#include "support.h"
#include "wire/bytes.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

static struct node *node;
static struct nid peer;

/* Named from the node's point of view. */
static struct wire control, in, out;

static void begin(void)
{
    tcp_world_begin();
    node = node_start(nid_of(5), (struct node_options){0});
    peer = nid_of(1);
    control = peer_join(node, hello_from(peer, SOCKLND_CONTROL));
    out = peer_join(node, hello_from(peer, SOCKLND_BULK_IN));
    in = peer_join(node, hello_from(peer, SOCKLND_BULK_OUT));
}

TestSuite(frames, .init = begin, .fini = world_end, .timeout = 120);

static void check_acknowledged(uint64_t cookie)
{
    struct socklnd_frame frame = peer_read_frame(in).frame;

    cr_assert(frame.type == SOCKLND_NOOP && frame.request == 0);
    cr_assert_eq(frame.acknowledge, cookie);
    cr_assert(peer_is_quiet(in) && peer_is_quiet(out) && peer_is_quiet(control));
}

/* Sends more than the socket holds, and returns how many messages are left over. */
static unsigned fill_socket(void)
{
    int size = 65536;

    setsockopt(out.descriptor, SOL_SOCKET, SO_RCVBUF, &size, sizeof size);
    for (int i = 0; i < 40; i++)
        node_post(node, &peer, LNET_MTU);
    usleep(100000); /* for the last acknowledgement, which may be delayed */
    run_briefly();
    cr_assert_geq(node->started - node->ended, 2);
    return node->started - node->ended;
}

/* So that acknowledgements queue behind messages. */
static void keep_one_connection(void)
{
    struct socklnd_hello hello = hello_from(peer, SOCKLND_CONTROL);

    hello.incarnation++;
    control = in = out = peer_join(node, hello);
}

/* Starts more PUTs than the socket holds, from the sink, and cancels them with one in mid-frame. */
#define CANCELLED 40U
static void cancel_in_mid_frame(void)
{
    struct lnet_operation_spec spec = operation_to(node, &peer, LNET_PUT, LNET_MTU);
    struct lnet_operation *operations[CANCELLED];

    memcpy(sink_of(node), test_data, LNET_MTU);
    spec.buffer = lnet_region_buffer(&node->sink, 0, LNET_MTU);
    for (size_t i = 0; i < CANCELLED; i++)
        operations[i] = node_run(node, spec)->operation;
    run_briefly();
    for (size_t i = 0; i < CANCELLED; i++)
        lnet_operation_cancel(operations[i]);
}

Test(frames, a_cookie_is_acknowledged_once_and_only_after_the_payload)
{
    struct lnet_header header = put_header(peer, node, 100000);

    peer_write_head(in, &header, 2);
    peer_write(in, test_data, 99999);
    cr_assert(peer_is_quiet(in));
    peer_write(in, test_data + 99999, 1);
    check_acknowledged(2);
    cr_assert_eq(memcmp(sink_of(node), test_data, 100000), 0);
    peer_write_put(control, peer, node, 10, 3);
    check_acknowledged(3);
    peer_write_put(in, peer, node, 10, 0);
    cr_assert(peer_is_quiet(in));
}

Test(frames, a_dropped_or_truncated_payload_is_read_and_acknowledged)
{
    struct lnet_header header = put_header(peer, node, 300000);

    header.match_bits = 77;
    peer_write_head(in, &header, 2);
    peer_write(in, test_data, 300000);
    check_acknowledged(2);
    header.match_bits = SINK_BITS;
    header.put.offset = LNET_MTU - 70000;
    peer_write_head(in, &header, 3);
    peer_write(in, test_data, 300000);
    check_acknowledged(3);
    cr_assert(node->puts->events == 1 && node->last_put.lnet.length == 70000);
    cr_assert_eq(memcmp(sink_of(node) + header.put.offset, test_data, 70000), 0);
}

Test(frames, an_acknowledgement_waits_for_the_end_of_a_frame_that_was_begun)
{
    unsigned noops = 0;

    keep_one_connection();
    fill_socket();
    peer_write_put(out, peer, node, 10, 2);
    for (int i = 0; i < 41; i++)
        noops += peer_read_frame(out).frame.acknowledge == 2;
    cr_assert_eq(noops, 1);
}

Test(frames, a_peer_that_leaves_2_mib_of_acknowledgements_unread_is_given_up)
{
    const size_t limit = 2 * LNET_MTU / SOCKLND_FRAME_SIZE;
    struct lnet_header header = put_header(peer, node, 0);
    uint8_t frames[200][96];
    size_t asked = 0;

    for (size_t i = 0; i < ARRAY_LENGTH(frames); i++) {
        socklnd_head_encode(&header, SOCKLND_V3, frames[i]);
        store_le64(frames[i] + 8, 2);
    }
    keep_one_connection();
    fill_socket();
    while (node_connections(node, "ACTIVE", NULL, NULL) == 1) {
        cr_assert_lt(asked, 4 * limit);
        peer_write(in, frames, sizeof frames);
        asked += ARRAY_LENGTH(frames);
        UNTIL(node->puts->events == asked || node->failed);
    }
    cr_assert_gt(asked, limit);
    cr_assert_eq(node->status, -ENOBUFS);
    assert_logged("does not read the zero-copy acknowledgements");
}

Test(frames, a_stopping_node_waits_until_the_peer_has_all_that_was_sent)
{
    setsockopt(out.descriptor, SOL_SOCKET, SO_RCVBUF, &(int){65536}, sizeof(int));
    node_post(node, &peer, LNET_MTU / 4);
    node_finish(node);
    run_briefly();
    cr_assert_not(lnet_node_has_drained(node->lnet));
    peer_read_frame(out);
    UNTIL(lnet_node_has_drained(node->lnet));
}

Test(frames, an_interface_that_is_deleted_delivers_what_was_sent)
{
    setsockopt(out.descriptor, SOL_SOCKET, SO_RCVBUF, &(int){65536}, sizeof(int));
    node_post(node, &peer, LNET_MTU / 4);
    node_finish(node);
    lnet_ni_remove(node->ni, 100 * SECOND);
    run_briefly();
    cr_assert_eq(peer_read_frame(out).header.payload_length, LNET_MTU / 4);
    cr_assert_eq(peer_await_close(out), 0);
    UNTIL(!lnet_node_is_removing(node->lnet));
}

Test(frames, a_put_that_is_cut_leaves_its_entry_to_the_resend)
{
    struct lnet_header header = put_header(peer, node, 10);

    header.match_bits = 77;
    lnet_me_attach(&node->client,
                   &(struct lnet_me_spec){.match_bits = 77,
                                          .portal = PORTAL,
                                          .pid = LNET_PID_ANY,
                                          .nid = nid_any,
                                          .buffer = lnet_region_buffer(&node->sink, 0, 10),
                                          .threshold = 1,
                                          .allow_put = true,
                                          .auto_unlink = true});
    peer_write_head(in, &header, 0);
    peer_write(in, test_data, 5);
    run_briefly();
    peer_write_head(control, &header, 0); /* before the node has seen the first one fail */
    peer_write(control, test_data, 10);
    run_briefly();
    tcp_socket_abort(in.descriptor);
    UNTIL(node_events_waiting(node) == 2);

    struct lnet_event cut = node_next_event(node).lnet;
    struct lnet_event whole = node_next_event(node).lnet;

    cr_assert(cut.status == -ECONNRESET && !cut.final);
    cr_assert(whole.status == 0 && whole.final && whole.offset == 0);
    cr_assert_arr_eq(sink_of(node), test_data, 10);
}

Test(frames, a_cookie_of_a_set_that_has_ended_is_forgotten)
{
    struct lnet_header header = put_header(peer, node, 10);
    struct wire old = in;

    peer_write_head(old, &header, 2);
    close(control.descriptor);
    control = peer_join(node, hello_from(peer, SOCKLND_CONTROL));
    peer_write(old, test_data, 10);
    UNTIL(node->puts->events == 1);
    cr_assert(peer_is_quiet(control));
    peer_await_close(old);
}

Test(frames, keepalives_and_checksums_are_passed_over)
{
    struct lnet_header header = put_header(peer, node, 0);
    uint8_t bytes[SOCKLND_FRAME_SIZE + SOCKLND_HEAD_MAX];
    size_t size = socklnd_noop_encode(1, bytes);

    size += socklnd_head_encode(&header, SOCKLND_V3, bytes + size);
    store_le32(bytes + SOCKLND_FRAME_SIZE + 4, 0xdeadbeef);
    peer_write(out, bytes, size);
    UNTIL(node->puts->events == 1);
    cr_assert(peer_is_quiet(in) && peer_is_quiet(out));
}

Test(frames, a_protocol_error_ends_the_whole_set)
{
    static const uint32_t faults[][2] = {
        {0, 0xc2},          /* the frame's type */
        {24, 1},            /* a neighbour as the destination */
        {48, 4},            /* the message's type */
        {52, LNET_MTU + 1}, /* its length */
    };
    struct lnet_header header = put_header(peer, node, 0);
    uint8_t bytes[SOCKLND_HEAD_MAX];

    for (size_t i = 0; i < ARRAY_LENGTH(faults); i++) {
        size_t size = socklnd_head_encode(&header, SOCKLND_V3, bytes);

        store_le32(bytes + faults[i][0], faults[i][1]);
        peer_write(in, bytes, size);
        peer_await_close(in);
        cr_assert_eq(peer_await_close(control), ECONNRESET);
        cr_assert_eq(reports.failures, i + 1);
        cr_assert_eq(node_counter(node, LNET_MALFORMED), i + 1);
        control = peer_join(node, hello_from(peer, SOCKLND_CONTROL));
        in = peer_join(node, hello_from(peer, SOCKLND_BULK_OUT));
    }
    cr_assert_eq(node->puts->events, 0);
}

Test(frames, a_close_ends_the_set_but_what_was_written_before_it_arrives)
{
    close(control.descriptor);
    peer_await_close(out);
    cr_assert_eq(node_connections(node, NULL, NULL, NULL), 0);
    peer_write_put(in, peer, node, LNET_MTU, 0);
    UNTIL(node->puts->events == 1);
    cr_assert_eq(node->last_put.lnet.status, 0);
    cr_assert_eq(reports.failures, 0);
}

Test(frames, a_set_that_has_ended_is_read_for_five_seconds_more)
{
    struct lnet_header header = put_header(peer, node, 10);

    peer_write_head(in, &header, 0);
    close(control.descriptor);
    pass(4900 * MILLISECOND);
    cr_assert_eq(node->puts->events, 0);
    pass(200 * MILLISECOND);
    cr_assert(node->puts->events == 1 && node->last_put.lnet.status == -ECONNRESET);
}

Test(frames, a_connection_is_not_idle_while_a_slow_peer_reads)
{
    struct lnet_operation_spec spec = operation_to(node, &peer, LNET_PUT, LNET_MTU);

    spec.timeout = 2000 * SECOND;
    setsockopt(out.descriptor, SOL_SOCKET, SO_RCVBUF, &(int){65536}, sizeof(int));
    for (int i = 0; i < 60; i++)
        node_run(node, spec);
    for (nanos end = now + 950 * SECOND; now < end; now += 20 * SECOND)
        peer_read_frame(out);
    cr_assert_eq(node_connections(node, "ACTIVE", NULL, NULL), 3);
}

Test(frames, a_message_is_not_written_behind_a_close_that_no_poll_has_seen)
{
    int listener = peer_listen(peer);
    struct worker *worker = &node->lnet->workers[0].loop;

    pass(SECOND);
    close(control.descriptor);
    node_post(node, &peer, 8);
    for (struct cds_list_head *next; (next = list_pop(&worker->flushes));)
        CONTAINER_OF(next, struct flush, node)->run(CONTAINER_OF(next, struct flush, node));
    cr_assert_eq(peer_read_frame(peer_admit(listener, SOCKLND_CONTROL)).header.payload_length, 8);
}

Test(frames, at_a_reset_the_begun_message_fails_and_the_others_go_on_a_new_set)
{
    int listener = peer_listen(peer);
    unsigned left = fill_socket();

    node_post(node, &peer, 5000);
    run_briefly();
    tcp_socket_abort(out.descriptor);
    struct wire fresh = peer_admit(listener, SOCKLND_CONTROL);
    for (unsigned i = 1; i < left; i++)
        cr_assert_eq(peer_read_frame(fresh).header.payload_length, LNET_MTU);
    cr_assert_eq(peer_read_frame(fresh).header.payload_length, 5000, "they keep their order");
    cr_assert(peer_is_quiet(fresh));
    cr_assert(node->ended == node->started && node->failed == 1);
    cr_assert_eq(node->status, -ECONNRESET);
    cr_assert_eq(reports.failures + reports.lines, 0, "the kernel's normal close is a reset");
}

Test(frames, a_peer_that_stops_reading_is_reported_but_gets_all_that_was_sent)
{
    unsigned left = fill_socket();
    unsigned sent = node->ended;

    pass(1300 * MILLISECOND);
    cr_assert_gt(reports.failures, 0);
    pass(1000 * SECOND);
    cr_assert(node->ended == node->started && node->status == -ETIMEDOUT);
    cr_assert_leq(node->failed, left);
    cr_assert(peer_is_quiet(control));
    for (unsigned i = 0; i < sent; i++)
        peer_read_frame(out);
}

Test(frames, a_peer_that_stops_in_mid_frame_is_given_up)
{
    struct lnet_header header = put_header(peer, node, 10);

    peer_write_head(in, &header, 0);
    pass(40 * SECOND);
    peer_write(in, test_data, 1);
    pass(49 * SECOND);
    cr_assert(peer_is_quiet(control));
    pass(2 * SECOND);
    cr_assert(node->puts->events == 1 && node->last_put.lnet.status == -ETIMEDOUT);
    cr_assert_eq(peer_await_close(control), ECONNRESET);
    assert_logged("silent in mid-frame for 50 s");
}

Test(frames, a_send_that_is_cancelled_in_mid_frame_frees_its_buffer_and_spares_the_stream)
{
    unsigned whole = 0;

    cancel_in_mid_frame();
    node_post(node, &peer, 5000);
    pass(1200 * MILLISECOND);
    cr_assert_eq(node->ended, CANCELLED);
    memset(sink_of(node), 0, LNET_MTU);
    while (peer_read_frame(out).header.payload_length == LNET_MTU)
        whole++;
    cr_assert(whole > 0 && whole < CANCELLED);
}

Test(frames, an_acknowledgement_follows_the_rest_of_a_frame_that_was_cancelled)
{
    struct frame got;

    keep_one_connection();
    cancel_in_mid_frame();
    peer_write_put(in, peer, node, 0, 2);
    pass(1200 * MILLISECOND);
    cr_assert_eq(node->ended, CANCELLED);
    do
        got = peer_read_frame(out);
    while (got.frame.type == SOCKLND_LNET);
    cr_assert_eq(got.frame.acknowledge, 2);
}

Test(frames, a_receive_that_is_unlinked_in_mid_frame_frees_its_buffer_and_spares_the_stream)
{
    struct lnet_header header = put_header(peer, node, 100000);

    peer_write_head(in, &header, 2);
    peer_write(in, test_data, 1000);
    run_briefly();
    lnet_me_unlink(node->puts->entry);
    pass(1200 * MILLISECOND);
    cr_assert(node->puts->events == 1 && node->last_put.lnet.status == -ECANCELED);
    memset(sink_of(node), 0, LNET_MTU);
    peer_write(in, test_data + 1000, 99000);
    check_acknowledged(2);
    cr_assert_eq(memcmp(sink_of(node), sink_of(node) + 1, LNET_MTU - 1), 0);
}

Test(frames, a_large_nid_does_not_cross_a_small_connection)
{
    struct nid remote = nid_named("fd00::7@tcp4");
    struct lnet_route route = {.net = nid_net(&remote), .gateway = peer, .hops = -1};
    struct lnet_operation_spec spec = operation_to(node, &remote, LNET_PUT, 8);
    struct error error;

    cr_assert_eq(lnet_routes_set(node->lnet, &route, 1, &error), 0);
    spec.source = NULL;
    spec.exact_nid = true;
    node_run(node, spec);
    UNTIL(node->ended == 1);
    cr_assert_eq(node->status, -EAFNOSUPPORT);
    assert_logged("socklnd V3 has no room for a large NID");
}

Test(frames, an_interface_that_goes_down_resets_at_once)
{
    unsigned left = fill_socket();

    lnet_ni_set_up(node->ni, false);
    cr_assert_eq(node_connections(node, NULL, NULL, NULL), 0);
    cr_assert_eq(peer_await_close(control), ECONNRESET);
    UNTIL(node->failed == left);
    cr_assert_eq(node->status, -ENETDOWN);
}

Test(frames, a_halt_ends_every_message)
{
    struct lnet_header header = put_header(peer, node, 10);
    unsigned left = fill_socket();

    peer_write_head(in, &header, 0);
    run_briefly();
    peer_call(node, hello_from(nid_of(2), SOCKLND_CONTROL));
    worker_step(&node->lnet->control->loop, now); /* the call is now in the task queue */
    lnet_node_halt(node->lnet);
    cr_assert(node->failed == left && node->status == -ESHUTDOWN);
    cr_assert_eq(node->last_put.lnet.status, -ESHUTDOWN);
    node_destroy(node);
    cr_assert_eq(peer_await_close(control), 0);
}
