/* What an operator sees: connections and their counters, timed phases, and traces. */
#include "lnet/diag/trace.h"
#include "support.h"
#include "unit/lnd/show.h"

#include <stdio.h>

static void assert_counters(struct node *node, struct lnet_connection_counters wanted)
{
    run_briefly();
    assert_same_counters(node_connection(node, "ACTIVE").counters, wanted);
}

ROCE_TEST(both_ends_count_the_same_messages_and_bytes_until_they_are_reset)
{
    struct node *a = node_start(1, (struct node_options){0});
    struct node *b = node_start(2, (struct node_options){0});
    struct lnet_operation_spec unwanted = node_operation(a, &b->nid, LNET_PUT, BULK);

    unwanted.match_bits = 77;
    node_run(a, unwanted);
    node_post(a, b->nid, 10);
    node_post(a, b->nid, BULK);
    node_run(a, node_operation(a, &b->nid, LNET_GET, 20));
    node_run(a, node_operation(a, &b->nid, LNET_GET, BULK));
    node_finish(a);
    UNTIL(b->puts->events == 2 && b->gets->events == 2);
    assert_counters(
        a, (struct lnet_connection_counters){
               .sent = 5, .sent_bytes = BULK + 10, .received = 2, .received_bytes = BULK + 20});
    assert_counters(
        b, (struct lnet_connection_counters){
               .sent = 2, .sent_bytes = BULK + 20, .received = 5, .received_bytes = BULK + 10});
    cr_assert(times_in(a, LNET_PHASE_QUEUED) == 5 && times_in(a, LNET_PHASE_PEER) == 2 &&
              times_in(a, LNET_PHASE_SENDING) == 4 && times_in(a, LNET_PHASE_READING) == 1);
    o2ib_lnd.reset_counters(lnd_peer_find(a->ni->queues[0], &b->nid));
    assert_counters(a, (struct lnet_connection_counters){0});
}

ROCE_TEST(a_transfer_that_fails_counts_as_one_error_and_as_no_bytes)
{
    struct node *node = node_start(1, (struct node_options){0});
    struct link *link = peer_join(node);
    struct wire get = link_request(link, O2IB_GET_REQ, LNET_GET, 100);

    node_post(node, peer.nid, BULK);
    link_end(link, O2IB_PUT_NAK, link_expect(link, O2IB_PUT_REQ).request.cookie, -EIO);
    assert_counters(node, (struct lnet_connection_counters){.errors = 1});

    link_send(link, link_request(link, O2IB_PUT_REQ, LNET_PUT, BULK));
    link_end(link, O2IB_PUT_DONE, link_expect(link, O2IB_PUT_ACK).ack.sink_cookie, 0);
    UNTIL(node->puts->events);
    assert_counters(node, (struct lnet_connection_counters){.received = 1, .errors = 2});
    cr_assert(node->puts->status == -EPROTO && node_counter(node, LNET_MALFORMED) == 1);

    for (uint32_t room = 99; room <= 100; room++) {
        link_describe(link, &get, room, 1);
        link_send(link, get);
        link_expect(link, O2IB_GET_DONE);
    }
    UNTIL(node->gets->events == 2);
    assert_counters(
        node, (struct lnet_connection_counters){.received = 3, .sent_bytes = 100, .errors = 3});
}

static void add_up(const struct lnet_connection_info *info, void *context)
{
    struct lnet_connection_info *sum = context;

    sum->in_flight += info->in_flight;
    sum->queued += info->queued;
}

ROCE_TEST(each_message_is_shown_once_as_in_flight_or_queued)
{
    struct node *node = node_start(1, (struct node_options){.depth = 64});
    struct lnet_connection_info sum = {0};

    peer_join(node);
    struct link *link = peer_join(node);

    run_briefly();
    peer.is_stalled = true;
    jump(SECOND);
    for (unsigned i = 0; i < 2 * DEPTH + 3; i++)
        node_post(node, peer.nid, i < 5 ? BULK : 1);
    run_until_idle();
    o2ib_lnd.describe(lnd_peer_find(node->ni->queues[0], &peer.nid), add_up, &sum);
    cr_assert(sum.in_flight == 2 * DEPTH && sum.queued == 3, "%u, %u", sum.in_flight, sum.queued);

    const struct lnet_connection_info info = node_connection(node, "ACTIVE");

    cr_assert(info.used_at == now && info.created_at < now - SECOND && info.local_qp != 0);
    cr_assert_eq(info.local_epoch, link->head.target_incarnation);
}

/* Traces */

static void assert_traced(struct lnet_trace *trace, const char *wanted)
{
    static uint8_t bytes[16384];
    char found[256] = "";
    bool more;
    size_t size = lnet_trace_read(trace, bytes, sizeof bytes, &more);
    struct trace_record record;

    for (size_t at = 0; at < size; at += sizeof record + record.captured) {
        struct lnd_frame_summary summary;

        memcpy(&record, bytes + at, sizeof record);
        o2ib_lnd.summarize_frame(bytes + at + sizeof record, record.length, record.pseudo.direction,
                                 &summary);
        cr_assert(nid_equal(&record.pseudo.peer, record.length == 24 ? &nid_any : &peer.nid));
        snprintf(found + strlen(found), sizeof found - strlen(found), "%c%s:%u/%u ",
                 record.pseudo.direction == LNET_INCOMING ? '<' : '>', summary.name,
                 record.captured, record.length);
    }
    cr_assert_str_eq(found, wanted);
}

ROCE_TEST(a_trace_has_each_handshake_reject_and_frame_without_its_payload)
{
    const struct lnet_trace_options options = {.peer = nid_any, .buffer = 16384};
    struct node *node = node_start(1, (struct node_options){0});
    struct lnet_trace *trace;
    struct error error;

    peer_start();
    cr_assert_eq(lnet_trace_start(node->lnet, &options, &trace, &error), 0);
    node_post(node, peer.nid, 10);
    peer_await_call();
    peer_reject(O2IB_REJECT_STALE, (struct wire_parameters){0});
    struct link *link = peer_accept(connack_for(peer_await_call()));

    link_expect(link, O2IB_IMMEDIATE);
    link_send(link, link_request(link, O2IB_PUT_REQ, LNET_PUT, BULK));
    link_expect(link, O2IB_PUT_ACK);
    assert_traced(trace, ">CONNREQ:56/56 <REJECT:24/24 >CONNREQ:56/56 <CONNACK:56/56 "
                         ">IMMEDIATE:120/130 <PUT_REQ:128/128 >PUT_ACK:84/84 ");
    struct wire call = peer_connreq(node);

    peer_call(node, call);
    call.parameters.depth = 0;
    peer_call(node, call);
    assert_traced(trace, "<CONNREQ:56/56 >CONNACK:56/56 <CONNREQ:56/56 >REJECT:24/24 ");
    lnet_trace_stop(trace);
}

static void assert_shown(struct wire frame, const char *name, const char *fields)
{
    struct lnd_frame_summary summary;

    o2ib_lnd.summarize_frame((const uint8_t *)&frame, frame.length, LNET_INCOMING, &summary);
    cr_assert(name ? !summary.malformed && strcmp(summary.name, name) == 0
                   : summary.malformed && !summary.name && summary.head == 120);
    cr_assert_eq(summary.has_header, name && o2ib_type_has_header(frame.type));
    cr_assert_eq(summary.payload_length, name && frame.type == O2IB_IMMEDIATE ? 10 : 0);
    assert_fields(&o2ib_lnd, &frame, frame.length, fields);
}

ROCE_TEST(a_trace_gives_each_type_its_own_fields)
{
    const struct wire_reject reject = {0x0be91b91, 0x12, 7, 0, 5, {8, 257, 4096}};
    const struct wire_sink sink = {0xab, 2, {{100, 1}, {23, 2}}};
    struct node *node = node_start(1, (struct node_options){0});
    struct link *link = peer_join(node);

    assert_fields(&o2ib_lnd, &reject, sizeof reject,
                  "version:0x12,reason:7,epoch:5,queue_depth:8,fragments:257,message_size:4096");
    assert_fields(&o2ib_lnd, &(struct wire_reject){0}, sizeof reject, "");
    struct wire frame = peer_connreq(node);

    frame.source_incarnation = 5;
    frame.target_incarnation = 6;
    assert_shown(frame, "CONNREQ",
                 "epoch:5,queue_depth:8,fragments:257,message_size:4096,destination_epoch:6");
    link->head.credits = 3;
    assert_shown(link_frame(link, O2IB_NOOP), "NOOP", "credits:3");
    assert_shown(link_frame(link, 7), NULL, ""); /* a reject's reason, but not its length */
    frame = link_request(link, O2IB_IMMEDIATE, LNET_PUT, 10);
    assert_shown(frame, "IMMEDIATE", "credits:3");
    frame.length--;
    assert_shown(frame, NULL, "");

    frame = link_request(link, O2IB_PUT_REQ, LNET_PUT, BULK);
    frame.request.cookie = 0x11;
    assert_shown(frame, "PUT_REQ", "credits:3,cookie:0x11");
    frame = link_request(link, O2IB_GET_REQ, LNET_GET, BULK);
    frame.request.cookie = 0x11;
    frame.request.sink = sink;
    frame.length = 160;
    assert_shown(frame, "GET_REQ", "credits:3,cookie:0x11,key:0xab,fragments:2,sink_length:123");
    frame = link_frame(link, O2IB_PUT_ACK);
    frame.ack.cookie = 0x11;
    frame.ack.sink_cookie = 0x22;
    frame.ack.sink = sink;
    frame.length = 96;
    assert_shown(frame, "PUT_ACK",
                 "credits:3,cookie:0x11,sink_cookie:0x22,key:0xab,fragments:2,sink_length:123");
    frame = link_frame(link, O2IB_PUT_DONE);
    frame.end.cookie = 0x11;
    frame.end.status = -5;
    assert_shown(frame, "PUT_DONE", "credits:3,cookie:0x11,status:-5");
}
