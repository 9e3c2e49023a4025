/* SENDs and READs between two software devices. */
#include "support.h"

#include <stdio.h>
#include <string.h>

VERBS_SUITE(queue);

Test(queue, sends_of_every_size_arrive_whole)
{
    static const uint32_t sizes[] = {0, 1, 64, 8927, 8928};
    struct verbs_qp_options options = default_options;
    const uint8_t *bytes = pattern(8928, 1);
    struct couple couple;

    options.frame_size = 8928;
    couple = open_couple(&options);
    for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++) {
        memcpy(verbs_qp_next_frame(couple.near->queue), bytes, sizes[i]);
        verbs_qp_send(couple.near->queue, &couple.to_far, sizes[i],
                      (struct verbs_wr_context){&couple, i});
        verbs_qp_flush(couple.near->queue);
        cr_assert_eq(completion_of(couple.near, i)->result, VERBS_OK);
        cr_assert_eq(completion_of(couple.near, i)->context.object, &couple);
        cr_assert_eq(couple.far->receive_count, i + 1);
        cr_assert_eq(couple.far->receives[i].completion.length, sizes[i]);
        cr_assert_arr_eq(couple.far->receives[i].frame, bytes, sizes[i]);
    }
}

Test(queue, reads_of_every_size_fill_just_their_range)
{
    static const uint32_t sizes[] = {1, 31, 32, 33, 65537, MIB, 9 * MIB};
    const size_t size = 9 * MIB + 16;
    struct couple couple = open_couple(&default_options);
    uint8_t *source = pattern(size, 1);
    uint8_t *sink = pattern(size, 2);
    struct verbs_mr *remote = register_memory(couple.far_device, source, size, VERBS_REMOTE_READ);
    struct verbs_mr *local = register_memory(couple.near_device, sink, size, VERBS_LOCAL_WRITE);

    for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++) {
        struct verbs_read read = {local->base + 1, remote->base + 7, local->key, remote->key,
                                  sizes[i]};

        memset(sink, 0, size);
        verbs_qp_read(couple.near->queue, &couple.to_far, &read,
                      (struct verbs_wr_context){NULL, i});
        verbs_qp_flush(couple.near->queue);
        cr_assert_eq(completion_of(couple.near, i)->result, VERBS_OK);
        cr_assert_eq(memcmp(sink + 1, source + 7, sizes[i]), 0);
        cr_assert(sink[0] == 0 && sink[sizes[i] + 1] == 0);
    }
    cr_assert_eq(couple.far->receive_count + couple.far->send_count, 0);
}

Test(queue, a_device_reaches_itself)
{
    struct verbs_device *device = open_device(1);
    struct endpoint *endpoint = open_endpoint(device, &default_options);
    struct verbs_destination self = {address_of(device, 1), 0, QKEY};
    uint8_t *source = pattern(MIB, 1);
    uint8_t *sink = pattern(MIB, 2);

    send_text(endpoint, &self, "me", 1);
    read_into(endpoint, &self, register_memory(device, sink, MIB, VERBS_LOCAL_WRITE),
              register_memory(device, source, MIB, VERBS_REMOTE_READ), MIB, 2);
    cr_assert_eq(completion_of(endpoint, 1)->result, VERBS_OK);
    cr_assert_eq(completion_of(endpoint, 2)->result, VERBS_OK);
    PUMP_UNTIL(endpoint->receive_count == 1);
    cr_assert_str_eq((char *)endpoint->receives[0].frame, "me");
    cr_assert_eq(memcmp(sink, source, MIB), 0);
}

static void send_numbers(struct couple *couple, unsigned count, uint32_t length)
{
    for (unsigned i = 0; i < count; i++) {
        memcpy(verbs_qp_next_frame(couple->near->queue), &i, sizeof i);
        verbs_qp_send(couple->near->queue, &couple->to_far, length,
                      (struct verbs_wr_context){NULL, i});
    }
    verbs_qp_flush(couple->near->queue);
}

static unsigned number_received(const struct endpoint *endpoint, size_t index)
{
    unsigned number;

    memcpy(&number, endpoint->receives[index].frame, sizeof number);
    return number;
}

static void assert_each_arrived_once(const struct couple *couple, unsigned count)
{
    static bool seen[LOG_MAX];
    unsigned good = 0;

    PUMP_UNTIL(couple->near->send_count == count && couple->far->receive_count >= count);
    for (unsigned i = 0; i < count; i++) {
        good += !seen[number_received(couple->far, i)] &&
                couple->near->sends[i].completion.result == VERBS_OK;
        seen[number_received(couple->far, i)] = true;
    }
    cr_assert_eq(good, count);
    cr_assert_eq(couple->far->receive_count, count);
}

Test(queue, deliveries_and_completions_are_reordered)
{
    struct couple couple = open_couple(&default_options);
    unsigned delivered_in_place = 0;
    unsigned completed_in_place = 0;

    send_text(couple.far, &couple.to_near, "hello", 0);
    for (unsigned i = 0; i < 64; i++) {
        memcpy(verbs_qp_next_frame(couple.near->queue), &i, sizeof i);
        verbs_qp_send(couple.near->queue, &couple.to_far, 4, (struct verbs_wr_context){NULL, i});
        verbs_qp_flush(couple.near->queue);
    }
    assert_each_arrived_once(&couple, 64);
    for (unsigned i = 0; i < 64; i++) {
        delivered_in_place += number_received(couple.far, i) == i;
        completed_in_place += couple.near->sends[i].completion.context.tag == i;
    }
    cr_assert_lt(delivered_in_place, 32);
    cr_assert_lt(completed_in_place, 32);
}

Test(queue, a_reply_can_overtake_the_completion_of_its_request)
{
    struct couple couple = open_couple(&default_options);

    send_text(couple.far, &couple.to_near, "first contact", 0);
    completion_of(couple.far, 0);
    send_text(couple.near, &couple.to_far, "request", 1);
    PUMP_UNTIL(couple.far->receive_count == 1);
    send_text(couple.far, &couple.to_near, "reply", 2);
    couple.far->stalled = true;
    PUMP_UNTIL(couple.near->receive_count == 2);
    cr_assert_eq(couple.near->send_count, 0);
    couple.far->stalled = false;
    cr_assert_eq(completion_of(couple.near, 1)->result, VERBS_OK);
}

Test(queue, a_large_batch_is_answered_before_its_receiver_polls_again)
{
    struct couple couple = open_couple(&default_options);

    send_text(couple.near, &couple.to_far, "first contact", 0);
    completion_of(couple.near, 0);
    for (uint64_t tag = 1; tag <= 17; tag++)
        verbs_qp_send(couple.near->queue, &couple.to_far, 0, (struct verbs_wr_context){NULL, tag});
    verbs_qp_flush(couple.near->queue);
    PUMP_UNTIL(couple.far->receive_count > 1);
    couple.far->stalled = true;
    for (uint64_t tag = 1; tag <= 17; tag++)
        cr_assert_eq(completion_of(couple.near, tag)->result, VERBS_OK);
}

Test(queue, a_burst_larger_than_the_sockets_and_the_receive_queue_arrives)
{
    struct verbs_qp_options options = default_options;
    struct couple couple;

    options.send_depth = 2000;
    options.receive_depth = 4; /* fewer than one read from the socket brings */
    couple = open_couple(&options);
    send_numbers(&couple, 2000, FRAME_SIZE);
    assert_each_arrived_once(&couple, 2000);
}

Test(queue, a_slot_is_held_until_its_completion_is_polled)
{
    struct couple couple = open_couple(&default_options);

    cr_assert_eq(verbs_qp_room(couple.near->queue), 64);
    send_numbers(&couple, 64, 4);
    cr_assert_eq(verbs_qp_room(couple.near->queue), 0);
    PUMP_UNTIL(couple.near->send_count > 0);
    cr_assert_eq(verbs_qp_room(couple.near->queue), couple.near->send_count);
}

Test(queue, without_retries_a_full_receiver_is_reported_busy)
{
    struct verbs_qp_options options = default_options;
    struct couple couple;
    unsigned busy = 0;

    options.receive_depth = 4;
    options.rnr_retry = 0;
    couple = open_couple(&options);
    send_numbers(&couple, 10, 4);
    PUMP_UNTIL(couple.near->send_count == 10);
    for (unsigned i = 0; i < 10; i++)
        busy += couple.near->sends[i].completion.result == VERBS_RNR;
    cr_assert_eq(busy, 6);
    cr_assert_eq(couple.far->receive_count, 4);
}

Test(queue, a_withheld_receive_takes_no_message_until_it_is_restored)
{
    const struct verbs_qp_options options = {4, 2, 64, QKEY, .rnr_retry = 0};
    struct couple couple = open_couple(&options);

    for (uint64_t tag = 1; tag <= 2; tag++) {
        send_text(couple.near, &couple.to_far, "kept", tag);
        PUMP_UNTIL(couple.far->receive_count == tag);
        verbs_qp_withhold(couple.far->queue, couple.far->receives[tag - 1].completion.frame);
    }
    send_text(couple.near, &couple.to_far, "refused", 3);
    cr_assert_eq(completion_of(couple.near, 3)->result, VERBS_RNR);
    verbs_qp_restore(couple.far->queue);
    send_numbers(&couple, 2, 4);
    PUMP_UNTIL(couple.far->receive_count == 4);
}

Test(queue, a_shortage_fails_a_send_locally_and_the_next_one_works)
{
    struct couple couple = open_couple(&default_options);

    /* The connection's memory, and then its socket. */
    for (int successes = 0; successes < 2; successes++) {
        resources_fail_after(successes);
        send_text(couple.near, &couple.to_far, "", successes);
        cr_assert(resources_have_failed());
        cr_assert_eq(completion_of(couple.near, successes)->vendor_error, 2);
    }
    send_text(couple.near, &couple.to_far, "", 2);
    cr_assert_eq(completion_of(couple.near, 2)->result, VERBS_OK);
}

Test(queue, a_wrong_qp_or_qkey_fails_that_send_alone)
{
    struct couple couple = open_couple(&default_options);

    send_text(couple.near, &(struct verbs_destination){couple.to_far.ah, 1, QKEY}, "a", 1);
    send_text(couple.near, &(struct verbs_destination){couple.to_far.ah, 65535, QKEY}, "b", 2);
    send_text(couple.near, &(struct verbs_destination){couple.to_far.ah, 0, 5}, "c", 3);
    send_text(couple.near, &couple.to_far, "d", 4);
    send_text(couple.near, &(struct verbs_destination){couple.to_far.ah, 256, QKEY}, "e", 0);
    for (uint64_t tag = 0; tag <= 3; tag++)
        cr_assert_eq(completion_of(couple.near, tag)->result, VERBS_NO_SUCH_QP);
    cr_assert_eq(completion_of(couple.near, 4)->result, VERBS_OK);
    cr_assert_eq(couple.far->receive_count, 1);
}

Test(queue, a_short_receive_buffer_fails_both_sides_and_is_used_again)
{
    struct verbs_qp_options small = {
        .send_depth = 1, .receive_depth = 1, .frame_size = 4, .qkey = QKEY, .rnr_retry = 7};
    struct couple couple = open_couple(&default_options);
    struct endpoint *narrow = open_endpoint(couple.far_device, &small);
    struct verbs_destination to_narrow = {couple.to_far.ah, 1, QKEY};

    send_text(couple.near, &to_narrow, "12345", 1);
    cr_assert_eq(completion_of(couple.near, 1)->vendor_error, 11);
    cr_assert_eq(narrow->receives[0].completion.result, VERBS_REFUSED);
    cr_assert_eq(narrow->receives[0].completion.length, 0);
    send_text(couple.near, &to_narrow, "1234", 2);
    cr_assert_eq(completion_of(couple.near, 2)->result, VERBS_OK);
    cr_assert_not(verbs_qp_is_broken(narrow->queue));
}

Test(queue, a_bad_length_is_a_local_fault)
{
    struct couple couple = open_couple(&default_options);

    verbs_qp_send(couple.near->queue, &couple.to_far, FRAME_SIZE + 1,
                  (struct verbs_wr_context){NULL, 1});
    verbs_qp_read(couple.near->queue, &couple.to_far, &(struct verbs_read){0},
                  (struct verbs_wr_context){NULL, 2});
    verbs_qp_flush(couple.near->queue);
    cr_assert_eq(completion_of(couple.near, 1)->vendor_error, 6);
    cr_assert_eq(completion_of(couple.near, 2)->vendor_error, 6);
    cr_assert_eq(completion_of(couple.near, 2)->result, VERBS_LOCAL_ERROR);
    cr_assert_eq(verbs_qp_room(couple.near->queue), 64);
}

Test(queue, a_read_leaves_the_next_frame_in_place)
{
    struct couple couple = open_couple(&default_options);
    uint8_t *frame = verbs_qp_next_frame(couple.near->queue);

    verbs_qp_read(couple.near->queue, &couple.to_far, &(struct verbs_read){.length = 1},
                  (struct verbs_wr_context){0});
    cr_assert_eq(verbs_qp_next_frame(couple.near->queue), frame);
}

Test(queue, a_read_needs_keys_that_cover_it)
{
    struct couple couple = open_couple(&default_options);
    uint8_t *memory = pattern(128, 1);
    struct verbs_mr in = *register_memory(couple.near_device, memory, 64, VERBS_LOCAL_WRITE);
    struct verbs_mr in_ro = *register_memory(couple.near_device, memory, 64, VERBS_REMOTE_READ);
    struct verbs_mr out = *register_memory(couple.far_device, memory + 64, 64, VERBS_REMOTE_READ);
    struct verbs_mr closed = *register_memory(couple.far_device, memory, 64, VERBS_LOCAL_WRITE);
    const struct {
        struct verbs_read read;
        uint32_t status;
    } cases[] = {
        {{in.base, out.base, in.key, out.key, 64}, 0},
        {{in.base, out.base + 1, in.key, out.key, 64}, 7},
        {{in.base, out.base - 1, in.key, out.key, 1}, 7},
        {{in.base, UINT64_MAX, in.key, out.key, 2}, 7},
        {{in.base, (uintptr_t)memory + 64, in.key, out.key, 1}, 7},
        {{in.base, out.base, in.key, 0, 1}, 7},
        {{in.base, out.base, in.key, UINT32_MAX, 1}, 7},
        {{in.base, closed.base, in.key, closed.key, 1}, 7},
        {{in.base + 1, out.base, in.key, out.key, 64}, 5},
        {{in.base, out.base, 9999, out.key, 1}, 5},
        {{in_ro.base, out.base, in_ro.key, out.key, 1}, 5},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++)
        verbs_qp_read(couple.near->queue, &couple.to_far, &cases[i].read,
                      (struct verbs_wr_context){NULL, i});
    verbs_qp_flush(couple.near->queue);
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++)
        cr_assert_eq(completion_of(couple.near, i)->vendor_error, cases[i].status, "case %zu", i);
}

Test(queue, a_read_needs_an_address_handle_at_the_responder_and_a_send_does_not)
{
    struct couple couple = open_couple(&default_options);
    struct verbs_mr *sink =
        register_memory(couple.near_device, pattern(8, 1), 8, VERBS_LOCAL_WRITE);
    struct verbs_mr *source =
        register_memory(couple.far_device, pattern(8, 2), 8, VERBS_REMOTE_READ);

    read_into(couple.near, &couple.to_far, sink, source, 8, 1);
    cr_assert_eq(completion_of(couple.near, 1)->result, VERBS_OK);
    undo(couple.to_near.ah);
    address_of(couple.far_device, 3);
    read_into(couple.near, &couple.to_far, sink, source, 8, 2);
    send_text(couple.near, &couple.to_far, "hello", 3);
    cr_assert_eq(completion_of(couple.near, 2)->vendor_error, 14);
    cr_assert_eq(completion_of(couple.near, 3)->result, VERBS_OK);
    address_of(couple.far_device, 1);
    read_into(couple.near, &couple.to_far, sink, source, 8, 4);
    cr_assert_eq(completion_of(couple.near, 4)->result, VERBS_OK);
}

Test(queue, releasing_an_address_flushes_its_requests)
{
    struct couple couple = open_couple(&default_options);

    couple.far->stalled = true;
    send_text(couple.near, &couple.to_far, "never answered", 1);
    pump();
    undo(couple.to_far.ah);
    cr_assert(is_readable(verbs_qp_fd(couple.near->queue), 0));
    cr_assert_eq(completion_of(couple.near, 1)->vendor_error, 1);
    cr_assert_not(verbs_qp_is_broken(couple.near->queue) ||
                  is_readable(verbs_qp_fd(couple.near->queue), 0));

    /* Also one that waits for its connection. */
    couple.to_far.ah = address_of(couple.near_device, 2);
    send_text(couple.near, &couple.to_far, "never sent", 2);
    undo(couple.to_far.ah);
    cr_assert_eq(completion_of(couple.near, 2)->vendor_error, 1);
}

Test(queue, an_absent_peer_has_no_qp_until_it_starts)
{
    struct verbs_device *device = open_device(1);
    struct endpoint *near = open_endpoint(device, &default_options);
    struct verbs_destination far = {address_of(device, 2), 0, QKEY};

    send_text(near, &far, "anyone?", 1);
    cr_assert_eq(completion_of(near, 1)->result, VERBS_NO_SUCH_QP);
    open_endpoint(open_device(2), &default_options);
    send_text(near, &far, "anyone?", 2);
    cr_assert_eq(completion_of(near, 2)->result, VERBS_OK);
}

Test(queue, a_restart_that_no_poll_has_seen_loses_nothing)
{
    struct couple couple = open_couple(&default_options);
    struct endpoint *reborn;

    send_text(couple.near, &couple.to_far, "before", 1);
    completion_of(couple.near, 1);
    undo(couple.to_near.ah);
    undo(couple.far);
    undo(couple.far_device);
    reborn = open_endpoint(open_device(2), &default_options);
    send_text(couple.near, &couple.to_far, "after", 2);
    cr_assert_eq(completion_of(couple.near, 2)->result, VERBS_OK);
    cr_assert_str_eq((char *)reborn->receives[0].frame, "after");
}

Test(queue, a_message_taken_just_before_the_end_is_acknowledged)
{
    struct couple couple = open_couple(&default_options);

    send_text(couple.near, &couple.to_far, "last words", 1);
    PUMP_UNTIL(couple.far->receive_count == 1);
    undo(couple.far);
    cr_assert_eq(completion_of(couple.near, 1)->result, VERBS_OK);
}

static size_t poll_one(struct endpoint *endpoint)
{
    struct verbs_completion completion;

    return verbs_qp_poll(endpoint->queue, &completion, 1);
}

Test(queue, the_channel_is_quiet_when_idle_and_wakes_for_a_message)
{
    struct couple couple = open_couple(&default_options);
    int fd = verbs_qp_fd(couple.far->queue);

    send_text(couple.near, &couple.to_far, "one", 1);
    completion_of(couple.near, 1);
    verbs_qp_arm(couple.far->queue);
    cr_assert_eq(poll_one(couple.far), 0);
    cr_assert_not(is_readable(fd, 0));
    send_text(couple.near, &couple.to_far, "two", 2);
    cr_assert(is_readable(fd, 10000));
    verbs_qp_acknowledge(couple.far->queue);
    cr_assert_eq(poll_one(couple.far), 1);
    cr_assert_eq(poll_one(couple.far), 0);
    cr_assert_not(is_readable(fd, 0));
}

Test(queue, an_event_stays_until_it_is_acknowledged)
{
    struct couple couple = open_couple(&default_options);
    int fd = verbs_qp_fd(couple.near->queue);

    verbs_qp_arm(couple.near->queue);
    verbs_qp_read(couple.near->queue, &couple.to_far, &(struct verbs_read){.length = 1},
                  (struct verbs_wr_context){0});
    verbs_qp_flush(couple.near->queue);
    cr_assert_eq(poll_one(couple.near), 1);
    cr_assert_eq(poll_one(couple.near), 0);
    cr_assert(is_readable(fd, 0));
    verbs_qp_acknowledge(couple.near->queue);
    cr_assert_not(is_readable(fd, 0));
}
