/* Transfers in both roles, their statuses and cookies, and the keys that they expose. */
#include "support.h"

static const uint32_t small_sizes[] = {0, 1, EFA_IMMEDIATE_MAX};
static const uint32_t large_sizes[] = {EFA_IMMEDIATE_MAX + 1, 65537, LNET_MTU};
#define SIZES ARRAY_LENGTH(small_sizes)

/* Also that nothing beyond it was written. Clears the sink for the next. */
static void assert_sink_holds(uint32_t length)
{
    cr_assert_arr_eq(node.sink.whole.data, test_data, length);
    cr_assert(length == LNET_MTU || node.sink.whole.data[length] == 0);
    memset(node.sink.whole.data, 0, length);
}

SCENARIO(sending, a_small_put_is_one_frame)
{
    struct peer *peer = pair_start();

    for (size_t i = 0; i < SIZES; i++) {
        struct outcome *put = put_to(peer, small_sizes[i]);
        struct arrival *arrival = peer_take(peer, EFA_IMMEDIATE);

        assert_equal(arrival->length, 157 + small_sizes[i]);
        assert_equal(arrival->frame.header.type, LNET_PUT);
        cr_assert_arr_eq(arrival->frame.payload, test_data, small_sizes[i]);
        assert_ends(put, 0);
    }
    assert_equal(node_connection(&peer->nid, "initiator").counters.sent_bytes, 8744);
}

SCENARIO(sending, a_large_put_is_read_by_the_peer)
{
    struct peer *peer = pair_start();

    for (size_t i = 0; i < SIZES; i++) {
        struct outcome *put = put_to(peer, large_sizes[i]);
        struct efa_frame request = peer_expect(peer, EFA_PUTR_REQ);

        assert_equal(request.header.payload_length, large_sizes[i]);
        assert_equal(request.descriptor.length, large_sizes[i]);
        cr_assert(peer_reads_pattern(peer, request.descriptor, 0));
        cr_assert_not(put->ended);
        assert_equal(node_connection(&peer->nid, "initiator").in_flight, 1);
        peer_answer(peer, EFA_PUTR_DONE, request.cookie, 0);
        assert_ends(put, 0);
    }
    assert_equal(node_counter(&node, LNET_RKEY_REVOKED), 0);
}

SCENARIO(sending, a_small_get_is_answered_by_a_reply_in_either_flow)
{
    struct peer *peer = pair_start();

    for (enum efa_type flow = EFA_IMMEDIATE; flow <= EFA_PUTR_REQ; flow += 2) {
        struct outcome *get = get_from(peer, EFA_IMMEDIATE_MAX);
        struct efa_frame reply = peer_request(peer, flow, LNET_REPLY, 100, 7);

        reply.header.handle = peer_expect(peer, EFA_IMMEDIATE).header.handle;
        peer_send(peer, reply);
        assert_ends(get, 0);
        assert_equal(get->length, 100);
        assert_sink_holds(100);
    }
    assert_answer(peer, EFA_PUTR_DONE, 7, 0);
}

SCENARIO(sending, a_large_get_reads_as_much_as_is_offered)
{
    struct peer *peer = pair_start();

    for (size_t i = 0; i < 2 * SIZES; i++) {
        uint32_t offered = i < SIZES ? small_sizes[i] : large_sizes[i - SIZES];
        struct outcome *get = get_from(peer, MAX(offered, EFA_IMMEDIATE_MAX + 1));

        peer_offer(peer, peer_expect(peer, EFA_GETR_REQ).cookie, 40 + i, offered);
        assert_answer(peer, EFA_GETR_DONE, 40 + i, 0);
        assert_ends(get, 0);
        assert_equal(get->length, offered);
        assert_sink_holds(offered);
    }
}

SCENARIO(receiving, a_put_in_either_flow)
{
    struct peer *peer = pair_start();

    for (size_t i = 0; i < SIZES; i++) {
        peer_send(peer, peer_request(peer, EFA_IMMEDIATE, LNET_PUT, small_sizes[i], 0));
        assert_sink_holds(small_sizes[i]);
        for (int large = 0; large < 2; large++) {
            uint32_t length = large ? large_sizes[i] : small_sizes[i];

            peer_send(peer, peer_request(peer, EFA_PUTR_REQ, LNET_PUT, length, UINT64_MAX - i));
            assert_answer(peer, EFA_PUTR_DONE, UINT64_MAX - i, 0);
            assert_equal(node.puts->length, length);
            assert_sink_holds(length);
        }
    }
    assert_equal(node.puts->events, 3 * SIZES);
    assert_equal(peer->probes, 0);
}

SCENARIO(receiving, only_what_matched_is_read_and_the_ack_needs_a_handshake_of_ours)
{
    struct peer *peer = pair_start();
    struct efa_frame request = peer_request(peer, EFA_PUTR_REQ, LNET_PUT, LARGE, 1);

    node_attach(&node, OTHER_BITS, &node.sink, 100);
    request.header.match_bits = OTHER_BITS;
    request.header.handle = (struct lnet_handle){3, 4};
    peer_send(peer, request);
    assert_answer(peer, EFA_PUTR_DONE, 1, 0);
    assert_equal(peer->read_length, 100);
    assert_sink_holds(100);

    struct lnet_header ack = peer_expect(peer, EFA_IMMEDIATE).header;
    assert_equal(ack.type, LNET_ACK);
    assert_equal(ack.ack.length, 100);
    assert_equal(ack.handle.object, 4);
    assert_equal(peer->probes, 1);
}

SCENARIO(receiving, a_get_in_either_flow)
{
    struct peer *peer = pair_start();

    peer_send(peer, peer_request(peer, EFA_IMMEDIATE, LNET_GET, EFA_IMMEDIATE_MAX, 1));
    cr_assert_arr_eq(peer_expect(peer, EFA_IMMEDIATE).payload, test_data, EFA_IMMEDIATE_MAX);

    peer_send(peer, peer_request(peer, EFA_IMMEDIATE, LNET_GET, LARGE, 2));
    struct efa_frame reply = peer_expect(peer, EFA_PUTR_REQ);
    assert_equal(reply.header.type, LNET_REPLY);
    cr_assert(peer_reads_pattern(peer, reply.descriptor, 0));
    peer_answer(peer, EFA_PUTR_DONE, reply.cookie, 0);

    for (uint32_t length = 1; length <= LNET_MTU; length *= 1024) {
        unsigned events = node.gets->events;

        peer_send(peer, peer_request(peer, EFA_GETR_REQ, LNET_GET, length, 3));
        struct efa_frame offer = peer_expect(peer, EFA_GETR_ACK);
        assert_equal(offer.cookie, 3);
        assert_equal(offer.descriptor.length, length);
        cr_assert(peer_reads_pattern(peer, offer.descriptor, 0));
        assert_equal(node.gets->events, events);
        peer_answer(peer, EFA_GETR_DONE, offer.source_cookie, 0);
        assert_equal(node.gets->events, events + 1);
        assert_equal(node.gets->length, length);
    }
}

SCENARIO(receiving, a_put_on_a_lazy_portal_is_read_once_it_has_an_entry)
{
    struct peer *peer = pair_start();

    peer_send_lazy_put(peer, 1);
    pass(10 * SECOND);
    cr_assert(peer_is_quiet(peer));
    assert_equal(peer->reads, 0);
    node_attach(&node, OTHER_BITS, &node.sink, LARGE);
    assert_answer(peer, EFA_PUTR_DONE, 1, 0);
    assert_sink_holds(LARGE);
}

SCENARIO(receiving, an_immediate_that_must_wait_is_kept)
{
    struct peer *peer = pair_start();
    struct efa_frame put = peer_request(peer, EFA_IMMEDIATE, LNET_PUT, 100, 0);

    peer_send_lazy_put(peer, 1);
    put.header.match_bits = OTHER_BITS + 1;
    peer_send(peer, put);
    UNTIL(node_transfers() == 2);
    struct outcome *entry = node_attach(&node, OTHER_BITS + 1, &node.sink, LARGE);
    UNTIL(entry->events == 1);
    assert_sink_holds(100);
    lnet_portal_set_lazy(node.lnet, PORTAL, false);
    assert_answer(peer, EFA_PUTR_DONE, 1, 21);
}

SCENARIO(status, each_of_a_peers_reaches_the_client)
{
    static const struct {
        uint16_t status;
        int error;
    } meanings[] = {
        {1, -EOPNOTSUPP}, {2, -ENOMEM},     {3, -EREMOTEIO},          {20, -ECOMM},
        {21, -ENODATA},   {22, -EFAULT},    {23, -EREMOTEIO},         {24, -EPROTONOSUPPORT},
        {4, -EREMOTEIO},  {25, -EREMOTEIO}, {UINT16_MAX, -EREMOTEIO}, {0, 0},
    };
    struct peer *peer = pair_start();

    for (size_t i = 0; i < ARRAY_LENGTH(meanings); i++) {
        struct outcome *put = put_to(peer, LARGE);
        struct outcome *get = get_from(peer, LARGE);
        uint16_t status = meanings[i].status;

        peer_answer(peer, EFA_PUTR_DONE, peer_expect(peer, EFA_PUTR_REQ).cookie, status);
        assert_ends(put, meanings[i].error);
        peer_answer(peer, EFA_NACK, peer_expect(peer, EFA_GETR_REQ).cookie, status);
        assert_ends(get, status ? meanings[i].error : -EREMOTEIO); /* a NACK is never a success */
        peer_send(peer, peer_request(peer, EFA_GETR_REQ, LNET_GET, LARGE, i));
        peer_answer(peer, EFA_GETR_DONE, peer_expect(peer, EFA_GETR_ACK).source_cookie, status);
        assert_equal(node.gets->events, i + 1);
        assert_equal(node.gets->status, meanings[i].error);
    }
    assert_equal(node_counter(&node, LNET_RKEY_REVOKED), 0);
}

static void send_unwanted(struct peer *peer, struct efa_frame request)
{
    request.header.match_bits = OTHER_BITS;
    peer_send(peer, request);
}

SCENARIO(status, no_match_is_21_and_an_immediate_gets_none)
{
    struct peer *peer = pair_start();

    send_unwanted(peer, peer_request(peer, EFA_IMMEDIATE, LNET_PUT, 8, 0));
    send_unwanted(peer, peer_request(peer, EFA_IMMEDIATE, LNET_GET, 8, 0));
    send_unwanted(peer, peer_request(peer, EFA_PUTR_REQ, LNET_PUT, LARGE, 1));
    send_unwanted(peer, peer_request(peer, EFA_PUTR_REQ, LNET_REPLY, LARGE, 2));
    send_unwanted(peer, peer_request(peer, EFA_GETR_REQ, LNET_GET, LARGE, 3));
    assert_answer(peer, EFA_PUTR_DONE, 1, 21);
    assert_answer(peer, EFA_PUTR_DONE, 2, 21);
    assert_answer(peer, EFA_NACK, 3, 21);
    assert_equal(peer->reads, 0);
}

SCENARIO(status, a_request_that_makes_no_sense_is_3)
{
    struct peer *peer = pair_start();
    struct efa_frame misdirected = peer_request(peer, EFA_GETR_REQ, LNET_GET, LARGE, 3);

    peer_send(peer, peer_request(peer, EFA_PUTR_REQ, LNET_GET, LARGE, 1));
    assert_answer(peer, EFA_PUTR_DONE, 1, 3);
    peer_send(peer, peer_request(peer, EFA_GETR_REQ, LNET_PUT, LARGE, 2));
    assert_answer(peer, EFA_NACK, 2, 3);
    misdirected.header.destination = peer->nid;
    peer_send(peer, misdirected);
    assert_answer(peer, EFA_NACK, 3, 3);
    assert_equal(node_counter(&node, LNET_MALFORMED), 3);
}

SCENARIO(status, a_failed_read_is_20)
{
    static const enum device_answer codes[] = {BAD_KEY, NO_SUCH_QP, SILENT, UNREACHABLE};
    struct peer *peer = pair_start();

    for (size_t i = 0; i < ARRAY_LENGTH(codes); i++) {
        struct outcome *get = get_from(peer, LARGE);

        peer->on_read = codes[i];
        peer_send(peer, peer_request(peer, EFA_PUTR_REQ, LNET_PUT, LARGE, 1));
        assert_answer(peer, EFA_PUTR_DONE, 1, 20);
        assert_equal(node.puts->status, -ECOMM);
        peer_offer(peer, peer_expect(peer, EFA_GETR_REQ).cookie, 2, LARGE);
        assert_answer(peer, EFA_GETR_DONE, 2, 20);
        assert_ends(get, -ECOMM);
        assert_equal(reports.failures, i < 2 ? 0 : 2 * (i - 1)); /* a refusal shows a sound path */
    }
    cr_assert(strstr(reports.log, "a READ failed"));
}

SCENARIO(status, too_many_requests_are_2_and_then_dropped)
{
    enum {
        SERVED = 8,
        ANSWERED = 16
    };
    struct peer *peer = pair_start();
    struct efa_frame done = peer_frame(peer, EFA_GETR_DONE);

    efa_limits.requests_served = SERVED;
    efa_limits.requests_answered = ANSWERED;
    for (uint64_t cookie = 0; cookie < SERVED; cookie++)
        peer_post(peer, peer_request(peer, EFA_GETR_REQ, LNET_GET, 1, cookie));
    UNTIL(peer_waiting(peer) == SERVED);
    peer->on_send = BUSY;
    for (uint64_t cookie = SERVED; cookie < ANSWERED + 10; cookie++)
        peer_post(peer, peer_request(peer, EFA_GETR_REQ, LNET_GET, 1, cookie));
    UNTIL(node_counter(&node, LNET_MALFORMED) == 10);
    assert_equal(node_transfers(), ANSWERED);

    peer->on_send = DELIVER;
    for (unsigned i = 0; i < SERVED; i++) {
        done.cookie = peer_expect(peer, EFA_GETR_ACK).source_cookie;
        peer_post(peer, done);
    }
    for (unsigned i = SERVED; i < ANSWERED; i++)
        assert_equal(peer_expect(peer, EFA_NACK).status, 2);
    UNTIL(node.gets->events == SERVED);
}

SCENARIO(cookie, a_second_answer_does_not_end_the_next_user_of_its_slot)
{
    struct peer *peer = pair_start();
    struct outcome *first = put_to(peer, LARGE);
    uint64_t old = peer_expect(peer, EFA_PUTR_REQ).cookie;

    peer_answer(peer, EFA_PUTR_DONE, old, 0);
    assert_ends(first, 0);

    struct outcome *second = put_to(peer, LARGE);
    uint64_t cookie = peer_expect(peer, EFA_PUTR_REQ).cookie;
    assert_equal(cookie % EFA_TRANSFERS_MAX, old % EFA_TRANSFERS_MAX);
    peer_answer(peer, EFA_PUTR_DONE, old, 0);
    assert_equal(node_counter(&node, LNET_STALE_FRAME), 1);
    cr_assert_not(second->ended);
    peer_answer(peer, EFA_PUTR_DONE, cookie, 0);
    assert_ends(second, 0);
}

SCENARIO(cookie, every_bit_counts_and_so_does_the_type_of_the_answer)
{
    struct peer *peer = pair_start();
    struct outcome *put = put_to(peer, LARGE);
    struct outcome *get = get_from(peer, LARGE);
    uint64_t put_cookie = peer_expect(peer, EFA_PUTR_REQ).cookie;
    uint64_t get_cookie = peer_expect(peer, EFA_GETR_REQ).cookie;

    for (unsigned bit = 0; bit < 64; bit++)
        peer_answer(peer, EFA_PUTR_DONE, put_cookie ^ UINT64_C(1) << bit, 0);
    peer_answer(peer, EFA_GETR_DONE, put_cookie, 0);
    peer_answer(peer, EFA_NACK, put_cookie, 21);
    peer_offer(peer, put_cookie, 1, 8);
    peer_answer(peer, EFA_GETR_DONE, get_cookie, 0);
    peer_answer(peer, EFA_PUTR_DONE, get_cookie, 0);
    assert_equal(node_counter(&node, LNET_STALE_FRAME), 64 + 5);
    cr_assert_not(put->ended || get->ended);
    peer_answer(peer, EFA_PUTR_DONE, put_cookie, 0);
    peer_answer(peer, EFA_NACK, get_cookie, 21);
}

SCENARIO(cookie, only_the_peer_that_was_asked_may_answer)
{
    struct peer *peer = pair_start();
    struct peer *other = peer_start(3);

    other->epoch = peer->epoch; /* so that the cookies' labels do not tell them apart */
    peer_connect(other);
    assert_reachable(other);

    struct outcome *put = put_to(peer, LARGE);
    struct outcome *get = get_from(peer, LARGE);
    uint64_t put_cookie = peer_expect(peer, EFA_PUTR_REQ).cookie;
    uint64_t get_cookie = peer_expect(peer, EFA_GETR_REQ).cookie;

    peer_answer(other, EFA_PUTR_DONE, put_cookie, 0);
    peer_answer(other, EFA_NACK, get_cookie, 21);
    peer_offer(other, get_cookie, 1, LARGE);
    assert_equal(node_counter(&node, LNET_STALE_FRAME), 3);
    cr_assert_not(put->ended || get->ended);
    assert_equal(other->reads + peer->reads, 0);
    peer_answer(peer, EFA_PUTR_DONE, put_cookie, 0);
    peer_answer(peer, EFA_NACK, get_cookie, 21);
}

SCENARIO(cookie, an_answer_may_overtake_the_completion_of_its_send)
{
    struct peer *peer = pair_start();

    for (enum device_answer late = DELIVER; late <= SILENT; late += SILENT) {
        peer->on_send = HOLD;
        struct outcome *put = put_to(peer, LARGE);
        peer_answer(peer, EFA_PUTR_DONE, peer_expect(peer, EFA_PUTR_REQ).cookie, 0);
        assert_ends(put, 0);

        peer_send(peer, peer_request(peer, EFA_GETR_REQ, LNET_GET, LARGE, 1));
        peer_answer(peer, EFA_GETR_DONE, peer_expect(peer, EFA_GETR_ACK).source_cookie, 0);
        assert_equal(node.gets->length, LARGE);
        assert_equal(node_transfers(), 0);

        /* The late completions now name this one's slot, and one of them its generation too. */
        struct outcome *get = get_from(peer, LARGE);
        uint64_t cookie = peer_expect(peer, EFA_GETR_REQ).cookie;
        peer->on_read = HOLD;
        peer_offer(peer, cookie, 2, LARGE);
        UNTIL(peer->held == 4);
        peer_release_first(peer, 3, late);
        cr_assert_not(get->ended);
        peer->on_send = DELIVER;
        peer_release(peer, DELIVER);
        assert_answer(peer, EFA_GETR_DONE, 2, 0);
        assert_ends(get, 0);
        assert_sink_holds(LARGE);
    }
}

static struct efa_descriptor exposed_by_a_put(struct peer *peer, struct lnet_region *region)
{
    struct lnet_operation_spec spec = node_operation(&node, &peer->nid, LNET_PUT, LARGE);

    spec.buffer = lnet_region_buffer(region, 0, LARGE);
    node_run(&node, spec);
    struct efa_frame request = peer_expect(peer, EFA_PUTR_REQ);
    peer_answer(peer, EFA_PUTR_DONE, request.cookie, 0);
    return request.descriptor;
}

static bool twin_is_removed;

static void note_removal(struct lnet_region *region)
{
    (void)region;
    twin_is_removed = true;
}

SCENARIO(key, only_a_source_can_be_read_and_no_two_regions_share_one)
{
    struct peer *peer = pair_start();
    struct lnet_region twin;
    uint8_t byte;

    lnet_region_init(&twin, LNET_MEMORY_MEMFD, LNET_EXPOSE_TO_ALL, node.source.whole.data, LARGE);
    struct efa_descriptor first = exposed_by_a_put(peer, &node.source);
    struct efa_descriptor second = exposed_by_a_put(peer, &twin);
    cr_assert_neq(first.key, second.key);
    assert_equal(peer_read(peer, (struct efa_descriptor){first.address, second.key, 1}, &byte),
                 BAD_KEY);
    assert_equal(
        peer_read(peer, (struct efa_descriptor){second.address + LARGE, second.key, 1}, &byte),
        BAD_KEY);
    cr_assert(peer_reads_pattern(peer, second, 0));
    lnet_region_remove(node.lnet, &node.lnet->control->loop, &twin, note_removal);
    UNTIL(twin_is_removed);
    cr_assert_not(peer_reads_pattern(peer, second, 0));
}

SCENARIO(key, a_region_that_is_not_shared_is_sent_from_a_slab_for_that_peer_alone)
{
    struct peer *peer = pair_start();
    struct peer *other = peer_start(3);
    static uint8_t seen[LARGE];

    memcpy(node.sink.whole.data, test_data, LARGE);
    struct efa_descriptor first = exposed_by_a_put(peer, &node.sink);
    cr_assert(peer_reads_pattern(peer, first, 0));
    cr_assert_null(lnet_region_registration(&node.sink, node.ni->index));

    memset(node.sink.whole.data, 0x55, LARGE);
    struct efa_descriptor second = exposed_by_a_put(other, &node.sink);
    assert_equal(peer_read(other, second, seen), 0);
    cr_assert_arr_eq(seen, node.sink.whole.data, LARGE);
    cr_assert(peer_reads_pattern(peer, first, 0), "the first key still shows only its own data");
    assert_equal(exposed_by_a_put(peer, &node.sink).key, first.key);
}

SCENARIO(slices, are_sent_as_one_range_and_filled_by_a_read_each)
{
    struct peer *peer = pair_start();
    const struct lnet_slice source[] = {{&node.source, node.source.whole.data, 100},
                                        {&node.source, node.source.whole.data + 100, LARGE}};
    const struct lnet_slice sink[] = {{&node.sink, node.sink.whole.data + LARGE - 100, 100},
                                      {&node.sink, node.sink.whole.data, LARGE - 100}};
    struct lnet_operation_spec spec = node_operation(&node, &peer->nid, LNET_PUT, LARGE);

    spec.buffer = (struct lnet_buffer){.slices = source, .length = LARGE};
    struct outcome *put = node_run(&node, spec);
    struct efa_frame request = peer_expect(peer, EFA_PUTR_REQ);
    cr_assert(request.descriptor.length == LARGE &&
              peer_reads_pattern(peer, request.descriptor, 0));
    peer_answer(peer, EFA_PUTR_DONE, request.cookie, 0);
    assert_ends(put, 0);

    spec = node_operation(&node, &peer->nid, LNET_GET, LARGE);
    spec.buffer = (struct lnet_buffer){.slices = sink, .length = LARGE};
    struct outcome *get = node_run(&node, spec);
    peer_offer(peer, peer_expect(peer, EFA_GETR_REQ).cookie, 2, LARGE);
    assert_answer(peer, EFA_GETR_DONE, 2, 0);
    assert_ends(get, 0);
    cr_assert_arr_eq(sink[0].data, test_data, 100);
    cr_assert_arr_eq(sink[1].data, test_data + 100, LARGE - 100);
}

static struct outcome *put_from_offset(struct peer *peer, uint32_t offset)
{
    struct lnet_operation_spec spec = node_operation(&node, &peer->nid, LNET_PUT, LARGE);

    spec.buffer.offset += offset;
    return node_run(&node, spec);
}

/* `lapse` makes the node give up on the exposed transfer, whose buffer the client then reuses. */
static void check_revocation(struct peer *slow, struct efa_descriptor exposed,
                             struct outcome *outcome, void (*lapse)(struct outcome *), int status)
{
    static uint8_t seen[LARGE];
    struct peer *healthy = peer_start(3);
    struct outcome *before = put_from_offset(healthy, LARGE);
    struct efa_frame old = peer_expect(healthy, EFA_PUTR_REQ);

    assert_equal(old.descriptor.key, exposed.key);
    lapse(outcome);
    rcu_wait_for_callbacks();

    struct outcome *meanwhile = put_from_offset(healthy, 2 * LARGE);
    struct efa_frame fresh = peer_expect(healthy, EFA_PUTR_REQ);
    cr_assert_neq(fresh.descriptor.key, exposed.key);
    cr_assert(peer_reads_pattern(healthy, old.descriptor, LARGE));
    assert_equal(outcome->events, 0); /* the old key still works, so the buffer is not free */
    peer_answer(healthy, EFA_PUTR_DONE, old.cookie, 0);
    assert_ends(before, 0);

    UNTIL(outcome->events);
    assert_equal(outcome->status, status);
    assert_equal(node_counter(&node, LNET_RKEY_REVOKED), 1);
    memset(node.source.whole.data, 'x', LARGE);
    assert_equal(peer_read(slow, exposed, seen), BAD_KEY);
    exposed.key = fresh.descriptor.key; /* as if the device had used the number again */
    assert_equal(peer_read(slow, exposed, seen), BAD_KEY);

    cr_assert(peer_reads_pattern(healthy, fresh.descriptor, 2 * LARGE));
    peer_answer(healthy, EFA_PUTR_DONE, fresh.cookie, 0);
    assert_ends(meanwhile, 0);
}

static void time_out(struct outcome *outcome)
{
    (void)outcome;
    pass(TRANSFER_TIMEOUT + SECOND);
}

static void let_go(struct outcome *outcome)
{
    if (outcome->entry)
        lnet_me_unlink(outcome->entry);
    else
        lnet_operation_cancel(outcome->operation);
    pass(1100 * MILLISECOND);
}

static void check_put(void (*lapse)(struct outcome *), int status)
{
    struct peer *slow = pair_start();
    struct lnet_operation_spec spec = node_operation(&node, &slow->nid, LNET_PUT, LARGE);

    spec.timeout = TRANSFER_TIMEOUT;
    struct outcome *put = node_run(&node, spec);
    check_revocation(slow, peer_expect(slow, EFA_PUTR_REQ).descriptor, put, lapse, status);
}

static void check_get(void (*lapse)(struct outcome *), int status)
{
    struct peer *slow = pair_start();

    peer_send(slow, peer_request(slow, EFA_GETR_REQ, LNET_GET, LARGE, 1));
    check_revocation(slow, peer_expect(slow, EFA_GETR_ACK).descriptor, node.gets, lapse, status);
}

SCENARIO(key, a_late_read_misses_a_put_that_timed_out)
{
    check_put(time_out, -ETIMEDOUT);
}

SCENARIO(key, a_late_read_misses_a_put_that_was_unlinked)
{
    check_put(let_go, -ECANCELED);
}

SCENARIO(key, a_late_read_misses_a_get_that_timed_out)
{
    check_get(time_out, -ETIMEDOUT);
}

SCENARIO(key, a_late_read_misses_an_entry_that_was_unlinked)
{
    check_get(let_go, -ECANCELED);
}

SCENARIO(key, a_registration_holds_up_no_grace_period)
{
    struct peer *peer = pair_start();

    cr_assert(registered_online); /* the QPs' frames, on the control thread */
    exposed_by_a_put(peer, &node.source);
    cr_assert_not(registered_online);
}

SCENARIO(key, a_revocation_waits_two_seconds_at_most_for_other_transfers)
{
    static uint8_t seen[LARGE];
    struct peer *peer = pair_start();
    struct outcome *puts[3];
    struct efa_frame requests[3];

    for (unsigned i = 0; i < 3; i++) {
        puts[i] = put_to(peer, LARGE);
        requests[i] = peer_expect(peer, EFA_PUTR_REQ);
    }
    let_go(puts[0]);
    rcu_wait_for_callbacks();
    pass(2100 * MILLISECOND);
    cr_assert(puts[0]->ended && !puts[1]->ended);
    assert_equal(peer_read(peer, requests[0].descriptor, seen), BAD_KEY);

    let_go(puts[1]);
    cr_assert(puts[1]->ended);
    assert_equal(node_counter(&node, LNET_RKEY_REVOKED), 1);
    peer_answer(peer, EFA_PUTR_DONE, requests[2].cookie, 0); /* it had read in time */
    assert_ends(puts[2], 0);
}

SCENARIO(key, a_transfer_that_ends_within_a_second_of_its_unlink_costs_none)
{
    struct peer *peer = pair_start();
    struct outcome *put = put_to(peer, LARGE);
    uint64_t cookie = peer_expect(peer, EFA_PUTR_REQ).cookie;

    lnet_operation_cancel(put->operation);
    pass(900 * MILLISECOND);
    peer_answer(peer, EFA_PUTR_DONE, cookie, 0);
    assert_ends(put, 0);
    assert_equal(node_counter(&node, LNET_RKEY_REVOKED), 0);
}

SCENARIO(key, a_region_does_without_one_until_the_old_has_made_room)
{
    struct peer *peer = pair_start();
    struct outcome *lapsed = put_to(peer, LARGE);

    peer_expect(peer, EFA_PUTR_REQ);
    put_to(peer, LARGE);
    uint64_t cookie = peer_expect(peer, EFA_PUTR_REQ).cookie;
    faults.registrations = 2;
    let_go(lapsed);
    assert_ends(put_to(peer, LARGE), -ENOMEM);
    peer_send(peer, peer_request(peer, EFA_GETR_REQ, LNET_GET, LARGE, 1));
    assert_answer(peer, EFA_NACK, 1, 2);
    assert_reachable(peer);

    peer_answer(peer, EFA_PUTR_DONE, cookie, 0);
    assert_ends(lapsed, -ECANCELED);
    cr_assert(peer_reads_pattern(peer, exposed_by_a_put(peer, &node.source), 0));
}
