/* The acceptor, the hello, races and incarnations, against a scripted peer. */
#include "lnd/tcp/limits.h"
#include "support.h"
#include "wire/bytes.h"

#include <errno.h>
#include <netinet/in.h>
#include <sys/resource.h>
#include <unistd.h>

#define LOWER nid_of(1)
#define HIGHER nid_of(9)

static struct node *node;

static void begin(void)
{
    tcp_world_begin();
    node = node_start(nid_of(5), (struct node_options){0});
}

TestSuite(answer, .init = begin, .fini = world_end, .timeout = 120);
TestSuite(active, .init = begin, .fini = world_end, .timeout = 120);
WORLD_SUITE(privilege);

static void check_put_arrives(struct wire wire, struct nid from)
{
    unsigned before = node->puts->events;

    peer_write_put(wire, from, node, 100, 0);
    UNTIL(node->puts->events == before + 1);
}

static void check_refused(struct wire wire)
{
    cr_assert_eq(peer_read_hello(wire).type, SOCKLND_NONE);
    peer_await_close(wire);
}

Test(answer, takes_every_version_and_type_and_answers_on_what_it_has)
{
    unsigned host = 10;

    for (uint32_t version = SOCKLND_V2; version <= SOCKLND_V4; version++) {
        for (uint32_t type = 0; type < SOCKLND_TYPES; type++) {
            struct socklnd_hello hello = hello_from(nid_of(host++), type);
            int listener = peer_listen(hello.sender);

            hello.version = version;
            struct wire wire = peer_join(node, hello);
            check_put_arrives(wire, hello.sender);
            node_post(node, &hello.sender, 5000);
            cr_assert_eq(peer_read_frame(wire).header.payload_length, 5000);
            cr_assert_not(peer_is_called(listener),
                          "one that was connected to does not connect back");
        }
    }
}

Test(answer, takes_a_big_endian_caller_with_addresses_a_byte_at_a_time)
{
    uint8_t bytes[16 + 56 + 8 + 96] = {0};
    uint8_t *hello = bytes + 16;
    uint8_t *frame = hello + 64;
    struct lnet_header header = put_header(LOWER, node, 0);
    struct wire wire = peer_connect(LOWER, 0, node);

    store_le64(bytes, htobe64(0xacce710000000001));
    memcpy(bytes + 8, &node->nid, 8);
    store_le64(hello, htobe64(0x4572696300000003));
    memcpy(hello + 8, &header.source, 8);
    store_le64(hello + 48, htobe64((uint64_t)SOCKLND_BULK_IN << 32 | 2));
    memset(hello + 56, 10, 8);
    store_le32(frame, htobe32(SOCKLND_LNET));
    store_le64(frame + 8, htobe64(0x1234));
    lnet_header_encode_small(&header, frame + SOCKLND_FRAME_SIZE);
    for (size_t i = 0; i < sizeof bytes; i++, step())
        peer_write(wire, bytes + i, 1);
    cr_assert_eq(peer_read_hello(wire).type, SOCKLND_BULK_OUT);
    cr_assert_eq(peer_read_frame(wire).frame.acknowledge, 0x1234);
    cr_assert_eq(node->puts->events, 1);
}

Test(answer, closes_on_a_request_for_another_nid_or_of_another_protocol)
{
    struct nid other_net = nid_make(net_make(NET_TYPE_TCP, 1), node->nid.address, 4);
    struct wire wire = peer_connect(LOWER, 0, node);

    peer_write_request(wire, &other_net);
    peer_await_close(wire);
    assert_logged("@tcp1; check the NID and its network number");
    wire = peer_connect(LOWER, 0, node);
    peer_write(wire, "GET / HTTP/1.0\r\n", 16);
    peer_await_close(wire);
    cr_assert_eq(node_counter(node, LNET_MALFORMED), 1);
}

static void check_answers_on(net_id net, unsigned host)
{
    struct node called = {.nid = nid_make(net, node->nid.address, 4)};
    struct socklnd_hello answer = peer_read_hello(
        peer_call(&called, hello_from(nid_make(net, nid_of(host).address, 4), SOCKLND_CONTROL)));

    cr_assert(answer.type == SOCKLND_CONTROL && nid_equal(&answer.sender, &called.nid));
}

Test(answer, networks_on_one_address_share_its_port_and_outlive_each_other)
{
    const net_id second = net_make(NET_TYPE_TCP, 1);
    struct lnet_ni *first = node->ni;
    struct error error;

    cr_assert_eq(
        node_open(node, nid_make(second, node->nid.address, 4), (struct node_options){0}, &error),
        0);
    check_answers_on(nid_net(&first->nid), 1);
    check_answers_on(second, 1);
    lnet_ni_remove(first, 0);
    UNTIL(!lnet_node_is_removing(node->lnet));
    check_answers_on(second, 2);
}

Test(answer, tells_a_caller_of_another_version_its_own)
{
    static const uint8_t requests[][8] = {{0, 0x71, 0xce, 0xac, 3}, {0x63, 0x69, 0x72, 0x45, 3}};
    static const uint8_t expected[16] = {0, 0x71, 0xce, 0xac, 1};
    struct socklnd_hello hello = hello_from(LOWER, SOCKLND_CONTROL);
    uint8_t bytes[16];
    struct wire wire;

    for (size_t i = 0; i < ARRAY_LENGTH(requests); i++) {
        wire = peer_connect(LOWER, 0, node);
        peer_write(wire, requests[i], sizeof requests[i]);
        peer_read(wire, bytes, sizeof bytes);
        cr_assert_arr_eq(bytes, expected, sizeof bytes);
        peer_await_close(wire);
    }
    hello.version = 5;
    wire = peer_call(node, hello);
    hello = peer_read_hello(wire);
    cr_assert(hello.version == SOCKLND_V3 && hello.type == SOCKLND_NONE);
    cr_assert(nid_equal(&hello.sender, &node->nid) && nid_equal(&hello.receiver, &node->nid));
    cr_assert_eq(peer_await_close(wire), 0);
    assert_logged("it speaks another version of socklnd");
}

Test(answer, closes_on_a_bad_hello)
{
    static const struct {
        uint32_t version, offset;
        uint64_t value;
    } faults[] = {
        {3, 0, 0x1234},             /* the magic */
        {3, 8, UINT64_MAX},         /* the any-NID */
        {3, 8, 0x000200010a000001}, /* another network */
        {3, 48, 4},                 /* the type */
        {3, 48, SOCKLND_NONE},
        {3, 52, 17}, /* too many addresses */
        {3, 52, 1},  /* a zero address */
        {4, 76, 1},  /* any address */
    };

    for (size_t i = 0; i < ARRAY_LENGTH(faults); i++) {
        struct socklnd_hello hello = hello_from(LOWER, SOCKLND_CONTROL);
        struct wire wire = peer_connect(LOWER, 0, node);
        uint8_t bytes[SOCKLND_HELLO_MAX] = {0};

        hello.version = faults[i].version;
        socklnd_hello_encode(&hello, bytes);
        store_le64(bytes + faults[i].offset, faults[i].value);
        peer_write_request(wire, &node->nid);
        peer_write(wire, bytes, sizeof bytes);
        peer_await_close(wire);
        cr_assert_eq(node_counter(node, LNET_MALFORMED), i + 1);
    }
}

Test(answer, closes_on_a_hello_from_an_ipv6_nid_over_ipv4)
{
    struct wire wire = peer_connect(LOWER, 0, node);

    peer_write_request(wire, &node->nid);
    peer_write_hello(wire, hello_from(nid_named("::1@tcp"), SOCKLND_CONTROL));
    peer_await_close(wire);
    cr_assert_eq(node_counter(node, LNET_MALFORMED), 1);
}

Test(answer, bulk_frames_avoid_bulk_in_and_take_turns_on_bulk_out)
{
    struct nid peer = LOWER;
    struct wire in = peer_join(node, hello_from(peer, SOCKLND_BULK_OUT));
    struct wire control = peer_join(node, hello_from(peer, SOCKLND_CONTROL));

    node_post(node, &peer, 5000);
    cr_assert_eq(peer_read_frame(control).header.payload_length, 5000);

    struct wire outs[] = {peer_join(node, hello_from(peer, SOCKLND_BULK_IN)),
                          peer_join(node, hello_from(peer, SOCKLND_BULK_IN))};
    for (int i = 0; i < 4; i++) {
        node_post(node, &peer, 5000);
        cr_assert_eq(peer_read_frame(outs[i % 2]).header.payload_length, 5000);
    }
    cr_assert(peer_is_quiet(in));
}

Test(answer, gives_a_caller_five_seconds_and_serves_others_meanwhile)
{
    struct wire silent = peer_connect(LOWER, 0, node);

    peer_write_request(silent, &node->nid);
    peer_join(node, hello_from(HIGHER, SOCKLND_CONTROL));
    pass(4900 * MILLISECOND);
    cr_assert(peer_is_quiet(silent));
    pass(100 * MILLISECOND);
    cr_assert_not(peer_is_quiet(silent));
}

Test(answer, silent_callers_are_bounded_and_keep_nobody_out)
{
    struct wire first = peer_connect(LOWER, 0, node);

    tcp_limits.pending_accepts = 4;
    for (int i = 0; i < 3; i++)
        peer_connect(LOWER, 0, node);
    cr_assert(peer_is_quiet(first));
    peer_join(node, hello_from(HIGHER, SOCKLND_CONTROL));
    peer_await_close(first);
    assert_logged("the oldest of too many");
}

Test(answer, pauses_while_it_is_out_of_descriptors)
{
    struct wire wire = peer_call(node, hello_from(LOWER, SOCKLND_CONTROL));
    struct rlimit limit;

    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){wire.descriptor + 1, limit.rlim_max});
    run_briefly();
    setrlimit(RLIMIT_NOFILE, &limit);
    cr_assert(peer_is_quiet(wire));
    cr_assert_eq(peer_read_hello(wire).type, SOCKLND_CONTROL);
}

Test(answer, takes_as_many_connections_as_a_kernel_opens_but_no_more)
{
    cr_assert_geq(tcp_limits.connections_per_peer, 2 * 127 + 1);
    tcp_limits.connections_per_peer = 4;
    for (int i = 0; i < 4; i++)
        peer_join(node, hello_from(LOWER, SOCKLND_BULK_IN + i % 2));
    check_refused(peer_call(node, hello_from(LOWER, SOCKLND_BULK_IN)));
    assert_logged("the peer has 4 connections already");
}

Test(answer, a_new_incarnation_or_version_replaces_the_old_connections)
{
    struct socklnd_hello hello = hello_from(LOWER, SOCKLND_CONTROL);
    struct wire old = peer_join(node, hello);

    hello.incarnation++;
    struct wire restarted = peer_join(node, hello);
    cr_assert_eq(peer_await_close(old), ECONNRESET);
    cr_assert_eq(reports.restarted, 1);

    hello.version = SOCKLND_V4;
    check_put_arrives(peer_join(node, hello), LOWER);
    peer_await_close(restarted);
    cr_assert_eq(reports.restarted, 1);
}

Test(answer, a_stale_set_does_not_take_its_successor_with_it)
{
    struct nid peer = LOWER;
    struct wire stale = peer_join(node, hello_from(peer, SOCKLND_CONTROL));
    struct wire fresh = peer_join(node, hello_from(peer, SOCKLND_CONTROL));

    check_put_arrives(stale, peer);
    node_post(node, &peer, 8);
    cr_assert_eq(peer_read_frame(fresh).header.payload_length, 8);
    close(stale.descriptor);
    cr_assert(peer_is_quiet(fresh));
    cr_assert_eq(node_connections(node, NULL, NULL, NULL), 1);
}

Test(answer, a_caller_that_has_left_does_not_end_the_set)
{
    struct wire control = peer_join(node, hello_from(LOWER, SOCKLND_CONTROL));

    close(peer_call(node, hello_from(LOWER, SOCKLND_BULK_IN)).descriptor);
    cr_assert(peer_is_quiet(control));
}

static int call_peer(struct nid peer)
{
    int listener = peer_listen(peer);

    node_post(node, &peer, 8);
    return listener;
}

static void refuse(int listener, uint32_t type, uint32_t version)
{
    struct socklnd_hello hello;
    struct wire wire = peer_take(listener, &hello);

    cr_assert_eq(hello.type, type);
    hello = hello_from(hello.receiver, SOCKLND_NONE);
    hello.version = version;
    peer_write_hello(wire, hello);
    close(wire.descriptor);
}

Test(active, opens_the_three_types_in_turn_and_sorts_frames_by_size)
{
    struct nid peer = HIGHER;
    int listener = call_peer(peer);
    struct wire control = peer_admit(listener, SOCKLND_CONTROL);

    cr_assert_eq(control.version, SOCKLND_V3);
    cr_assert_eq(peer_read_frame(control).header.payload_length, 8);

    struct wire in = peer_admit(listener, SOCKLND_BULK_IN);
    struct wire out = peer_admit(listener, SOCKLND_BULK_OUT);
    cr_assert_not(peer_is_called(listener));
    node_post(node, &peer, 1024 - 96);
    node_post(node, &peer, 1023 - 96);
    cr_assert_eq(peer_read_frame(out).header.payload_length, 1024 - 96);
    cr_assert_eq(peer_read_frame(control).header.payload_length, 1023 - 96);
    cr_assert(peer_is_quiet(in));
}

Test(active, follows_the_peer_to_another_version_and_later_forgets_it)
{
    struct nid peer = HIGHER;
    int listener = call_peer(peer);

    refuse(listener, SOCKLND_CONTROL, SOCKLND_V2);
    struct wire wires[] = {peer_admit(listener, SOCKLND_CONTROL),
                           peer_admit(listener, SOCKLND_BULK_IN),
                           peer_admit(listener, SOCKLND_BULK_OUT)};
    cr_assert(wires[0].version == SOCKLND_V2 && wires[2].version == SOCKLND_V2);
    node_finish(node);
    run_briefly();
    close(wires[1].descriptor);
    node_post(node, &peer, 8);
    cr_assert_eq(peer_admit(listener, SOCKLND_CONTROL).version, SOCKLND_V3);
}

Test(active, fails_on_an_answer_that_is_not_from_whom_it_called)
{
    struct nid peer = HIGHER;
    int listener = peer_listen(peer);
    struct socklnd_hello answers[] = {
        hello_from(LOWER, SOCKLND_CONTROL), hello_from(peer, SOCKLND_BULK_IN),
        hello_from(peer, SOCKLND_CONTROL),  hello_from(peer, SOCKLND_CONTROL),
        hello_from(peer, SOCKLND_CONTROL),
    };

    answers[2].pid = 1;
    answers[3].version = SOCKLND_V4;
    answers[4].version = 7;
    for (size_t i = 0; i < ARRAY_LENGTH(answers); i++) {
        struct socklnd_hello hello;

        node_post(node, &peer, 8);
        struct wire wire = peer_take(listener, &hello);
        peer_write_hello(wire, answers[i]);
        cr_assert_eq(peer_await_close(wire), ECONNRESET);
        UNTIL(node->failed == i + 1);
        cr_assert_eq(node->status, -EHOSTUNREACH);
    }
}

Test(active, pauses_after_a_peer_that_accepts_and_hangs_up)
{
    nanos began = now;
    int listener = call_peer(HIGHER);

    close(peer_admit(listener, SOCKLND_CONTROL).descriptor);
    struct wire second = peer_admit(listener, SOCKLND_CONTROL);
    cr_assert_geq(now - began, 10 * MILLISECOND);
    cr_assert_eq(peer_read_frame(second).header.payload_length, 8);
}

Test(active, a_bulk_call_that_fails_after_its_set_has_ended_fails_no_message)
{
    struct nid peer = HIGHER;
    int listener = call_peer(peer);
    struct wire control = peer_admit(listener, SOCKLND_CONTROL);
    struct socklnd_hello hello;
    struct wire bulk = peer_take(listener, &hello);

    peer_read_frame(control);
    close(control.descriptor);
    node_post(node, &peer, 9);
    run_briefly();
    close(bulk.descriptor);
    cr_assert_eq(peer_read_frame(peer_admit(listener, SOCKLND_CONTROL)).header.payload_length, 9);
    cr_assert_eq(reports.failures, 0);
}

Test(active, a_call_does_not_join_a_set_whose_close_is_still_unread)
{
    int listener = call_peer(HIGHER);
    struct wire control = peer_admit(listener, SOCKLND_CONTROL);
    struct socklnd_hello hello;
    struct wire bulk = peer_take(listener, &hello);

    peer_read_frame(control);
    run_briefly();
    peer_write_hello(bulk, hello_from(HIGHER, SOCKLND_BULK_OUT));
    close(control.descriptor); /* the next poll gives the hello first */
    cr_assert(peer_is_quiet(bulk));
    cr_assert_eq(node_connections(node, "ACTIVE", "BULK_IN", NULL), 1);
}

Test(active, stops_at_a_refusal_once_it_has_one_of_each_type)
{
    node_destroy(node);
    node = node_start(nid_of(5), (struct node_options){.conns_per_peer = 4});

    int listener = call_peer(HIGHER);
    peer_admit(listener, SOCKLND_CONTROL);
    refuse(listener, SOCKLND_BULK_IN, SOCKLND_V3);
    peer_admit(listener, SOCKLND_BULK_IN);
    peer_admit(listener, SOCKLND_BULK_OUT);
    refuse(listener, SOCKLND_BULK_IN, SOCKLND_V3);
    pass(10 * SECOND);
    cr_assert_not(peer_is_called(listener));
    cr_assert_eq(node_connections(node, NULL, NULL, NULL), 3);
}

Test(active, reports_a_missing_hello_after_a_second_and_fails_at_the_time_out)
{
    struct socklnd_hello hello;
    struct wire wire = peer_take(call_peer(HIGHER), &hello);

    pass(900 * MILLISECOND);
    cr_assert_eq(reports.failures, 0);
    pass(200 * MILLISECOND);
    cr_assert_gt(reports.failures, 0);
    pass(48 * SECOND);
    cr_assert_eq(node->failed, 0);
    pass(SECOND);
    cr_assert_eq(node->status, -EHOSTUNREACH);
    cr_assert_eq(peer_await_close(wire), ECONNRESET);
    assert_logged("no answer; check the route");
}

Test(active, a_message_that_is_cancelled_while_it_waits_is_never_sent)
{
    struct nid peer = HIGHER;
    int listener = peer_listen(peer);
    struct lnet_operation_spec spec = operation_to(node, &peer, LNET_PUT, 8);
    struct lnet_operation *operation = node_run(node, spec)->operation;

    run_briefly();
    lnet_operation_cancel(operation);
    pass(2 * LNET_SWEEP_INTERVAL);
    cr_assert_eq(node->ended, 1);
    cr_assert(peer_is_quiet(peer_admit(listener, SOCKLND_CONTROL)));
}

Test(active, loses_a_race_to_a_higher_nid_and_leaves_the_set_to_it)
{
    int listener = call_peer(HIGHER);

    run_briefly();
    struct wire wire = peer_join(node, hello_from(HIGHER, SOCKLND_CONTROL));
    cr_assert_eq(peer_read_frame(wire).header.payload_length, 8);
    refuse(listener, SOCKLND_CONTROL, SOCKLND_V3);
    pass(5 * SECOND);
    cr_assert_not(peer_is_called(listener));
    cr_assert(peer_is_quiet(wire));
    cr_assert_eq(reports.lines, 0, "%s", reports.log);
}

Test(active, wins_a_race_against_a_lower_nid_even_if_its_call_comes_late)
{
    int listener = call_peer(LOWER);

    run_briefly();
    check_refused(peer_call(node, hello_from(LOWER, SOCKLND_CONTROL)));

    struct wire control = peer_admit(listener, SOCKLND_CONTROL);
    peer_admit(listener, SOCKLND_BULK_IN);
    peer_admit(listener, SOCKLND_BULK_OUT);
    cr_assert_eq(peer_read_frame(control).header.payload_length, 8);
    run_briefly();
    check_refused(peer_call(node, hello_from(LOWER, SOCKLND_CONTROL)));
    cr_assert_eq(peer_read_frame(control).frame.type, SOCKLND_NOOP, "it tests its own set");
    peer_join(node, hello_from(LOWER, SOCKLND_BULK_IN));
}

static uint16_t source_port(struct wire wire)
{
    struct sockaddr_in address = {0};

    getpeername(wire.descriptor, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    return ntohs(address.sin_port);
}

Test(privilege, connects_from_the_highest_free_port_below_1024_and_refuses_high_ports)
{
    enter_namespace();
    node = node_start(nid_of(5), (struct node_options){.port = 1023}); /* the last privileged one */

    int listener = call_peer(HIGHER);
    cr_assert_eq(source_port(peer_admit(listener, SOCKLND_CONTROL)), 1022, "it listens on 1023");
    cr_assert_eq(source_port(peer_admit(listener, SOCKLND_BULK_IN)), 1021);
    cr_assert_eq(source_port(peer_admit(call_peer(LOWER), SOCKLND_CONTROL)), 1022);
    peer_await_close(peer_connect(nid_of(2), 1024, node));
    assert_logged("its port is not privileged");
}

Test(privilege, a_guest_is_renamed_and_cannot_disturb_the_node_at_its_address)
{
    enter_namespace();
    node = node_start(nid_of(5), (struct node_options){.port = 988, .accept_unprivileged = true});

    struct nid address = LOWER;
    struct wire member = peer_join(node, hello_from(address, SOCKLND_CONTROL));
    struct wire guest = peer_connect(address, 4000, node);
    struct socklnd_hello hello = hello_from(HIGHER, SOCKLND_CONTROL);
    struct lnet_header header = put_header(HIGHER, node, 0);

    hello.incarnation++;
    header.handle = (struct lnet_handle){1, 2};
    peer_write_request(guest, &node->nid);
    peer_write_hello(guest, hello);
    cr_assert_eq(peer_read_hello(guest).type, SOCKLND_CONTROL);
    peer_write_head(guest, &header, 0);
    cr_assert_eq(peer_read_frame(guest).header.type, LNET_ACK);
    header.handle = LNET_NO_HANDLE;
    peer_write_head(guest, &header, 2);
    cr_assert_eq(peer_read_frame(guest).frame.acknowledge, 2);
    cr_assert_eq(node->last_put.lnet.source_pid, SOCKLND_USER_PID + 4000);
    cr_assert(nid_equal(&node->last_put.source, &address));
    close(guest.descriptor);
    cr_assert(peer_is_quiet(member));

    struct lnet_operation_spec spec = operation_to(node, &address, LNET_PUT, 0);
    spec.pid = SOCKLND_USER_PID + 4000;
    node_run(node, spec);
    UNTIL(node->status == -EHOSTUNREACH);
}

Test(privilege, ipv6_takes_version_4)
{
    enter_namespace();
    run_command("ip address add fd00::2/64 dev lo nodad");
    node = node_start(nid_named("::1@tcp"), (struct node_options){0});

    struct socklnd_hello hello = hello_from(nid_named("fd00::2@tcp"), SOCKLND_CONTROL);
    refuse(call_peer(hello.sender), SOCKLND_CONTROL, SOCKLND_V3);
    UNTIL(node->status == -EHOSTUNREACH);
    hello.version = SOCKLND_V3;
    hello = peer_read_hello(peer_call(node, hello));
    cr_assert(hello.version == SOCKLND_V4 && hello.type == SOCKLND_NONE);
}
