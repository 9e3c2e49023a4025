/* Each kind of transfer against the scripted peer, and what memory that peer can write. */
#include "support.h"

static struct node *node;
static struct link *wire;

static void start(struct node_options options)
{
    node = node_start(1, options);
    wire = peer_join(node);
}

static uint8_t *peer_sink(void)
{
    return peer.memory + LNET_MTU;
}

static void assert_written(const struct wire_sink *sink, uint32_t length)
{
    for (uint32_t i = 0, done = 0; i < sink->count; i++) {
        const uint8_t *bytes =
            peer_sink() + (sink->fragments[i].address - wire->grant.remote.address);
        uint32_t part = MIN(sink->fragments[i].length, length - done);

        cr_assert(memcmp(bytes, test_data + done, part) == 0, "fragment %u differs", i);
        cr_assert(is_zero(bytes + part, sink->fragments[i].length - part));
        done += part;
    }
}

/* We are the source */

static struct wire send_put_ack(uint64_t cookie, uint32_t length, uint32_t fragments)
{
    struct wire ack = link_frame(wire, O2IB_PUT_ACK);

    ack.ack.cookie = cookie;
    ack.ack.sink_cookie = 4711;
    link_describe(wire, &ack, length, fragments);
    link_send(wire, ack);
    return ack;
}

static int32_t expect_end(uint8_t type, uint64_t cookie)
{
    struct wire end = link_expect(wire, type);

    cr_assert(end.length == 60 && end.end.cookie == cookie);
    return end.end.status;
}

ROCE_TEST(a_put_is_immediate_up_to_3976_bytes)
{
    start((struct node_options){0});
    node_post(node, peer.nid, 3976);
    struct wire frame = link_expect(wire, O2IB_IMMEDIATE);

    cr_assert(frame.length == 4096 && wire_header(&frame).payload_length == 3976);
    cr_assert_eq(memcmp(frame.immediate.payload, test_data, 3976), 0);
    node_post(node, peer.nid, 3977);
    frame = link_expect(wire, O2IB_PUT_REQ);
    cr_assert(frame.length == 128 && wire_header(&frame).payload_length == 3977);
}

BOTH_TEST(a_put_writes_what_the_sink_asks_for_in_up_to_257_fragments)
{
    static const uint32_t cases[][2] = {{LNET_MTU, 1}, {LNET_MTU, 257}, {100, 3}, {5, 9}, {0, 1}};

    start((struct node_options){0});
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        node_post(node, peer.nid, LNET_MTU);
        struct wire ack =
            send_put_ack(link_expect(wire, O2IB_PUT_REQ).request.cookie, cases[i][0], cases[i][1]);

        cr_assert_eq(expect_end(O2IB_PUT_DONE, 4711), (int32_t)cases[i][0]);
        assert_written(&ack.ack.sink, cases[i][0]);
        cr_assert(is_zero(peer_sink() + cases[i][0], LNET_MTU - cases[i][0]));
        node_finish(node);
    }
}

ROCE_TEST(a_sink_that_asks_for_more_than_the_payload_gets_nothing)
{
    start((struct node_options){0});
    struct outcome *put = node_post(node, peer.nid, BULK);

    send_put_ack(link_expect(wire, O2IB_PUT_REQ).request.cookie, BULK + 1, 2);
    cr_assert_eq(expect_end(O2IB_PUT_DONE, 4711), -EPROTO);
    cr_assert(put->ended && put->status == -EPROTO && is_zero(peer_sink(), LNET_MTU));
}

ROCE_TEST(a_put_nak_fails_the_put_only_with_a_negative_status)
{
    start((struct node_options){0});
    for (int32_t status = 0; status >= -1; status--) {
        struct outcome *put = node_post(node, peer.nid, BULK);

        link_end(wire, O2IB_PUT_NAK, link_expect(wire, O2IB_PUT_REQ).request.cookie, status);
        UNTIL(put->ended);
        cr_assert_eq(put->status, status ? -EREMOTEIO : 0);
    }
}

ROCE_TEST(a_put_that_has_timed_out_answers_a_late_put_ack_without_writing)
{
    start((struct node_options){0});
    struct lnet_operation_spec spec = node_operation(node, &peer.nid, LNET_PUT, BULK);

    spec.timeout = SECOND;
    struct outcome *put = node_run(node, spec);
    uint64_t cookie = link_expect(wire, O2IB_PUT_REQ).request.cookie;

    pass(2 * SECOND);
    cr_assert(put->ended && put->status == -ETIMEDOUT);
    send_put_ack(cookie, BULK, 1);
    cr_assert_eq(expect_end(O2IB_PUT_DONE, 4711), -ECANCELED);
    cr_assert(is_zero(peer_sink(), LNET_MTU) && link_is_quiet(wire));
}

/* On iWARP, a WRITE completes before the peer has seen it. */
ROCE_TEST(a_sink_that_the_peers_device_refuses_fails_the_put)
{
    start((struct node_options){0});
    struct outcome *put = node_post(node, peer.nid, BULK);
    struct wire ack = link_frame(wire, O2IB_PUT_ACK);

    ack.ack.cookie = link_expect(wire, O2IB_PUT_REQ).request.cookie;
    link_describe(wire, &ack, BULK, 1);
    ack.ack.sink.rkey ^= 1;
    link_send(wire, ack);
    UNTIL(put->ended);
    cr_assert(put->status == -ECOMM && reports.failures > 0);
}

/* A kernel loses the data if such an answer ends inside a fragment. */
BOTH_TEST(a_get_req_is_served_even_if_the_answer_ends_inside_a_fragment)
{
    static const uint32_t cases[][3] = {
        {LNET_MTU, LNET_MTU, 257}, {BULK, 100, 1}, {BULK, 30000, 4}, {10, 10, 1}, {BULK, 0, 1}};

    start((struct node_options){0});
    for (unsigned i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct outcome *source = node_attach(node, 100 + i, &node->source, cases[i][1]);
        struct wire get = link_request(wire, O2IB_GET_REQ, LNET_GET, cases[i][0]);
        struct lnet_header header = wire_header(&get);

        header.match_bits = 100 + i;
        wire_set_header(&get, &header);
        link_describe(wire, &get, cases[i][0], cases[i][2]);
        link_send(wire, get);
        cr_assert_eq(expect_end(O2IB_GET_DONE, get.request.cookie), (int32_t)cases[i][1]);
        assert_written(&get.request.sink, cases[i][1]);
        UNTIL(source->events == 1);
        cr_assert(source->status == 0 && source->length == cases[i][1]);
        cr_assert(link_is_quiet(wire), "no REPLY follows");
    }
}

/* A count above the sink's length would trip an assertion in a kernel. */
ROCE_TEST(a_get_req_is_refused_if_nothing_matches_or_its_sink_is_too_short)
{
    start((struct node_options){0});
    struct wire get = link_request(wire, O2IB_GET_REQ, LNET_GET, BULK);
    struct lnet_header header = wire_header(&get);

    link_describe(wire, &get, BULK - 1, 1);
    link_send(wire, get);
    cr_assert_eq(expect_end(O2IB_GET_DONE, get.request.cookie), -EPROTO);
    header.match_bits = 77;
    wire_set_header(&get, &header);
    link_send(wire, get);
    cr_assert_eq(expect_end(O2IB_GET_DONE, get.request.cookie), -ENODATA);
    cr_assert(is_zero(peer_sink(), LNET_MTU));
}

/* We are the sink */

static struct wire offer(struct wire request)
{
    link_send(wire, request);
    struct wire ack = link_expect(wire, O2IB_PUT_ACK);

    cr_assert(ack.length == 84 && ack.ack.cookie == request.request.cookie);
    return ack;
}

static struct wire offer_put(uint32_t length)
{
    return offer(link_request(wire, O2IB_PUT_REQ, LNET_PUT, length));
}

static void fill(const struct wire *ack)
{
    uint32_t length = ack->ack.sink.fragments[0].length;

    link_write(wire, &ack->ack.sink, 0, length);
    link_end(wire, O2IB_PUT_DONE, ack->ack.sink_cookie, (int32_t)length);
}

/* Takes our GET, and returns a PUT_REQ of that length that answers it. */
static struct wire reply_request(uint32_t length)
{
    struct wire get = link_expect(wire, O2IB_IMMEDIATE);
    struct wire reply = link_request(wire, O2IB_PUT_REQ, LNET_PUT, 0);

    cr_assert_eq(get.length, 120);
    wire_set_header(&reply, &(struct lnet_header){.source = peer.nid,
                                                  .destination = node->nid,
                                                  .source_pid = LNET_PID,
                                                  .destination_pid = LNET_PID,
                                                  .type = LNET_REPLY,
                                                  .payload_length = length,
                                                  .handle = wire_header(&get).handle});
    return reply;
}

static struct wire offer_reply(uint32_t length)
{
    return offer(reply_request(length));
}

BOTH_TEST(a_large_get_is_sent_as_an_immediate_so_that_a_short_reply_keeps_its_data)
{
    start((struct node_options){0});
    struct outcome *get = node_run(node, node_operation(node, &peer.nid, LNET_GET, LNET_MTU));
    struct wire ack = offer_reply(BULK);

    fill(&ack);
    node_finish(node);
    cr_assert(get->length == BULK && memcmp(sink_of(node), test_data, BULK) == 0);
}

ROCE_TEST(a_put_req_gets_a_sink_of_what_has_matched_or_a_nak_with_status_zero)
{
    static const uint32_t rooms[] = {100, 0};

    start((struct node_options){0});
    for (unsigned i = 0; i <= ARRAY_LENGTH(rooms); i++) {
        struct wire put = link_request(wire, O2IB_PUT_REQ, LNET_PUT, BULK);
        struct lnet_header header = wire_header(&put);
        struct outcome *sink =
            i < ARRAY_LENGTH(rooms) ? node_attach(node, 100 + i, &node->sink, rooms[i]) : NULL;

        header.match_bits = 100 + i;
        wire_set_header(&put, &header);
        if (i == 0) {
            struct wire ack = offer(put);

            fill(&ack);
        } else {
            link_send(wire, put);
            cr_assert_eq(expect_end(O2IB_PUT_NAK, put.request.cookie), 0);
        }
        UNTIL(!sink || sink->events == 1);
        cr_assert(!sink || (sink->status == 0 && sink->length == rooms[i]));
    }
    cr_assert(memcmp(sink_of(node), test_data, 100) == 0 && is_zero(sink_of(node) + 100, BULK));
}

ROCE_TEST(a_put_done_with_a_wrong_count_or_an_error_fails_the_put)
{
    static const int32_t cases[][2] = {{BULK - 1, -EPROTO}, {BULK + 1, -EPROTO}, {-EIO, -ECOMM}};

    start((struct node_options){0});
    for (unsigned i = 0; i < ARRAY_LENGTH(cases); i++) {
        link_end(wire, O2IB_PUT_DONE, offer_put(BULK).ack.sink_cookie, cases[i][0]);
        UNTIL(node->puts->events == i + 1);
        cr_assert_eq(node->puts->status, cases[i][1]);
    }
    cr_assert(link_is_quiet(wire));
}

BOTH_TEST(a_peer_cannot_write_beside_its_sink)
{
    node = node_start(1, (struct node_options){0});
    for (int32_t offset = -1; offset <= 1; offset += 2) {
        wire = peer_join(node);
        struct wire put = link_request(wire, O2IB_PUT_REQ, LNET_PUT, BULK);
        struct lnet_header header = wire_header(&put);

        header.put.offset = 5000;
        wire_set_header(&put, &header);
        struct wire ack = offer(put);

        link_write(wire, &ack.ack.sink, offset, BULK);
        UNTIL(!wire->rc);
        cr_assert(is_zero(sink_of(node), 5000) && is_zero(sink_of(node) + 5000 + BULK, BULK));
    }
    UNTIL(node->puts->events == 2);
    cr_assert_eq(node->puts->status, -ECOMM);
}

BOTH_TEST(a_peer_cannot_write_its_sink_once_the_event_has_come)
{
    start((struct node_options){0});
    struct wire ack = offer_put(BULK);

    fill(&ack);
    UNTIL(node->puts->events == 1);
    cr_assert(node->puts->status == 0 && memcmp(sink_of(node), test_data, BULK) == 0);
    memset(sink_of(node), 0, BULK);
    link_write(wire, &ack.ack.sink, 0, BULK);
    UNTIL(!wire->rc);
    cr_assert(is_zero(sink_of(node), BULK));
}

BOTH_TEST(a_peer_cannot_write_the_sink_of_a_get_that_has_timed_out)
{
    start((struct node_options){0});
    struct lnet_operation_spec spec = node_operation(node, &peer.nid, LNET_GET, BULK);

    spec.timeout = SECOND;
    struct outcome *get = node_run(node, spec);
    struct wire ack = offer_reply(BULK);

    peer.is_stalled = true;
    pass(3 * SECOND);
    cr_assert(get->ended && get->status == -ETIMEDOUT);
    link_write(wire, &ack.ack.sink, 0, BULK);
    peer.is_stalled = false;
    UNTIL(!wire->rc);
    cr_assert(is_zero(sink_of(node), BULK));
}

BOTH_TEST(an_unlinked_me_gets_its_buffer_back_from_a_peer_that_never_finishes)
{
    start((struct node_options){0});
    offer_put(BULK);
    lnet_me_unlink(node->puts->entry);
    pass(3 * SECOND);
    cr_assert(node->puts->ended && !wire->rc);
}

ROCE_TEST(a_peer_that_writes_nothing_delivers_no_earlier_payload_from_a_slab)
{
    start((struct node_options){0});
    const struct lnet_slice halves[] = {{&node->sink, sink_of(node), 100},
                                        {&node->sink, sink_of(node) + 100, BULK}};
    struct lnet_operation_spec spec = node_operation(node, &peer.nid, LNET_GET, BULK);

    spec.buffer = (struct lnet_buffer){.slices = halves, .length = BULK};
    node_run(node, spec);
    struct wire ack = offer_reply(BULK);

    fill(&ack);
    node_finish(node);
    cr_assert_eq(memcmp(sink_of(node), test_data, BULK), 0);
    node_run(node, spec);
    link_end(wire, O2IB_PUT_DONE, offer_reply(BULK).ack.sink_cookie, BULK);
    node_finish(node);
    cr_assert(is_zero(sink_of(node), BULK));
}

ROCE_TEST(a_peer_that_has_its_share_of_the_slabs_waits_for_one_or_times_out)
{
    struct lnet_limits limits = lnet_default_limits;

    limits.send_slab_bytes = 4 * lnet_slab_size(BULK);
    start((struct node_options){.limits = &limits});
    const struct lnet_slice halves[] = {{&node->sink, sink_of(node), 100},
                                        {&node->sink, sink_of(node) + 100, BULK}};
    struct lnet_operation_spec spec = node_operation(node, &peer.nid, LNET_GET, BULK);

    spec.buffer = (struct lnet_buffer){.slices = halves, .length = BULK};
    struct outcome *first = node_run(node, spec);
    struct wire ack = offer_reply(BULK);
    struct outcome *second = node_run(node, spec);

    link_send(wire, reply_request(BULK));
    spec.timeout = SECOND;
    struct outcome *brief = node_run(node, spec);
    struct wire late = reply_request(BULK);

    link_send(wire, late);
    cr_assert(link_is_quiet(wire));
    pass(3 * SECOND);
    cr_assert_lt(expect_end(O2IB_PUT_NAK, late.request.cookie), 0);
    cr_assert(brief->ended && brief->status == -ETIMEDOUT);

    link_end(wire, O2IB_PUT_DONE, ack.ack.sink_cookie, BULK);
    ack = link_expect(wire, O2IB_PUT_ACK);
    link_write(wire, &ack.ack.sink, 0, BULK);
    link_end(wire, O2IB_PUT_DONE, ack.ack.sink_cookie, -EIO);
    UNTIL(second->ended);
    cr_assert(first->status == 0 && second->status == -ECOMM && is_zero(sink_of(node), BULK));
}

ROCE_TEST(an_immediate_that_waits_keeps_its_credit_and_outlives_its_connection)
{
    struct lnet_limits limits = lnet_default_limits;

    limits.lazy_portal = limits.lazy_worker = (struct lnet_lazy_load){1, LNET_MTU};
    start((struct node_options){.limits = &limits});
    lnet_portal_set_lazy(node->lnet, PORTAL, true);
    lnet_client_set_congested(&node->client, true);
    for (unsigned i = 0; i < DEPTH - 1; i++)
        link_send(wire, link_request(wire, O2IB_IMMEDIATE, LNET_PUT, 3000));
    link_send(wire, link_request(wire, O2IB_PUT_REQ, LNET_PUT, BULK));
    cr_assert(link_is_quiet(wire) && wire->credits == 1, "only the first has a slab");
    rc_close(wire->rc);
    UNTIL(node_connections(node, "ACTIVE", NULL) == 0);
    run_briefly();
    cr_assert_eq(reports.failures, 1);
    lnet_client_set_congested(&node->client, false);
    for (unsigned i = 0; i < DEPTH; i++) {
        UNTIL(node_events_waiting(node));
        struct lnet_event event = node_next_event(node).lnet;

        cr_assert_eq(event.status, event.requested_length == BULK ? -ECOMM : 0);
    }
    cr_assert_eq(memcmp(sink_of(node), test_data, 3000), 0);
}

BOTH_TEST(a_node_stops_with_transfers_at_every_step)
{
    start((struct node_options){0});
    offer_put(BULK);
    node_post(node, peer.nid, BULK);
    link_expect(wire, O2IB_PUT_REQ);
    peer.is_stalled = true;
    for (unsigned i = 0; i < 3 * DEPTH; i++)
        node_put(node, peer.nid, 64);
    node_post(node, nid_of(2), 64);
    step();
    node_destroy(node);
    cr_assert(node->failed == node->started && node->status == -ESHUTDOWN);
    peer.is_stalled = false;
    UNTIL(!wire->rc);
}
