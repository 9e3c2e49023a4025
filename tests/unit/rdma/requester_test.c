/* A software device sends requests to a raw TCP peer. */
#include "support.h"

#include <string.h>
#include <unistd.h>

static struct verbs_device *device;
static struct endpoint *endpoint;
static struct verbs_destination far;
static const struct verbs_mr source = {.key = 0xabcdef, .base = 0x1122334455667788};
static int listener;

static void begin(void)
{
    struct verbs_qp_options options = default_options;

    suite_begin();
    options.rnr_retry = 2;
    device = open_device(1);
    endpoint = open_endpoint(device, &options);
    far = (struct verbs_destination){address_of(device, 2), 300, 0x12345678};
    listener = raw_listen(2);
}

TestSuite(requester, .init = begin, .fini = suite_end, .timeout = 60);

Test(requester, dials_from_its_own_address_and_sends_the_documented_frames)
{
    uint8_t *sink = pattern(3, 1);
    struct sockaddr_in from = {0};
    struct raw_header send;
    struct raw_header read;
    char text[3] = "";
    int peer;

    send_text(endpoint, &far, "hi", 1);
    peer = raw_accept(listener);
    getpeername(peer, (struct sockaddr *)&from, &(socklen_t){sizeof from});
    cr_assert_eq(from.sin_addr.s_addr, host_address(1).s_addr);
    send = raw_read_header(peer);
    cr_assert(send.kind == RAW_SEND && send.requester == 0 && send.responder == 300 &&
              send.qkey == 0x12345678 && send.length == 2);
    cr_assert(raw_read(peer, text, 2) && strcmp(text, "hi") == 0);

    read_into(endpoint, &far, register_memory(device, sink, 3, VERBS_LOCAL_WRITE), &source, 3, 2);
    read = raw_read_header(peer);
    cr_assert(read.kind == RAW_READ && read.length == 3 && read.key == source.key &&
              read.address == source.base);
    raw_write_header(peer, raw_answer(read, 0, 3));
    raw_write(peer, "abc", 3);
    cr_assert_eq(completion_of(endpoint, 2)->result, VERBS_OK);
    cr_assert_arr_eq(sink, "abc", 3);
    cr_assert_eq(endpoint->send_count, 1);
    raw_write_header(peer, raw_answer(send, 0, 0));
    cr_assert_eq(completion_of(endpoint, 1)->result, VERBS_OK);
}

Test(requester, a_batch_leaves_out_of_order)
{
    unsigned in_place = 0;
    int peer;

    for (uint16_t i = 0; i < 64; i++)
        verbs_qp_send(endpoint->queue, &(struct verbs_destination){far.ah, i, 0}, 0,
                      (struct verbs_wr_context){0});
    verbs_qp_flush(endpoint->queue);
    peer = raw_accept(listener);
    for (uint64_t i = 0; i < 64; i++)
        in_place += raw_read_header(peer).responder == i;
    cr_assert_lt(in_place, 48);
}

Test(requester, takes_answers_that_come_byte_by_byte)
{
    uint8_t *sink = pattern(4, 1);
    uint8_t answers[68] = {[32] = 'd', 'a', 't', 'a'};
    int peer;

    read_into(endpoint, &far, register_memory(device, sink, 4, VERBS_LOCAL_WRITE), &source, 4, 1);
    send_text(endpoint, &far, "", 2);
    peer = raw_accept(listener);
    raw_encode(raw_answer(raw_read_header(peer), 0, 4), answers);
    raw_encode(raw_answer(raw_read_header(peer), 9, 0), answers + 36);
    for (size_t i = 0; i < sizeof answers; i++) {
        raw_write(peer, answers + i, 1);
        pump();
    }
    cr_assert_eq(completion_of(endpoint, 1)->result, VERBS_OK);
    cr_assert_eq(completion_of(endpoint, 2)->result, VERBS_NO_SUCH_QP);
    cr_assert_arr_eq(sink, "data", 4);
}

Test(requester, retries_as_often_as_rnr_retry_says_and_its_timer_wakes_the_channel)
{
    int peer = -1;

    /* The second has the first one's tag, and all of its own tries. */
    for (size_t sent = 0; sent < 2; sent++) {
        send_text(endpoint, &far, "", sent);
        if (sent == 0)
            peer = raw_accept(listener);
        for (int attempt = 0; attempt < 3; attempt++) {
            cr_assert_eq(endpoint->send_count, sent);
            raw_write_header(peer, raw_answer(raw_read_header(peer), 10, 0));
            while (!is_readable(peer, 0) && endpoint->send_count == sent) {
                cr_assert(is_readable(verbs_qp_fd(endpoint->queue), 5000));
                pump();
            }
        }
        cr_assert_eq(completion_of(endpoint, sent)->result, VERBS_RNR);
        cr_assert_not(is_readable(peer, 0));
    }
}

Test(requester, a_broken_connection_is_silence_but_earlier_answers_count)
{
    struct raw_header first;
    int peer;

    send_text(endpoint, &far, "", 1);
    send_text(endpoint, &far, "", 2);
    peer = raw_accept(listener);
    first = raw_read_header(peer);
    raw_read_header(peer);
    raw_write_header(peer, raw_answer(first, 0, 0));
    close(peer);
    /* No poll has seen the close, and this one must not share the fate of the second. */
    is_readable(verbs_qp_fd(endpoint->queue), 5000);
    usleep(1000);
    send_text(endpoint, &far, "", 3);
    cr_assert_eq(completion_of(endpoint, 1)->result, VERBS_OK);
    cr_assert_eq(completion_of(endpoint, 2)->vendor_error, 13);
    peer = raw_accept(listener);
    raw_write_header(peer, raw_answer(raw_read_header(peer), 0, 0));
    cr_assert_eq(completion_of(endpoint, 3)->result, VERBS_OK);
}

Test(requester, a_false_answer_closes_the_connection_and_writes_nothing)
{
    /* Each is added to the true answer. */
    static const struct {
        struct raw_header change;
        uint32_t status;
    } cases[] = {
        {{.kind = 1}, 13},
        {{.tag = 1}, 13},
        {{.tag = 64}, 13},
        {{.tag = 60000}, 13},
        {{.requester = 1}, 13},
        {{.responder = 1}, 13},
        {{.qkey = 1}, 13},
        {{.length = 1}, 12},
        {{.length = -1}, 12},
        {{.status = 7}, 12},
        {{.status = 1, .length = -8}, 12},
    };
    uint8_t *sink = pattern(16, 1);
    struct verbs_mr *key = register_memory(device, sink, 16, VERBS_LOCAL_WRITE);

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        const struct raw_header *add = &cases[i].change;
        struct raw_header got;
        uint8_t bytes[48] = {0};
        int peer;

        read_into(endpoint, &far, key, &source, 8, i);
        peer = raw_accept(listener);
        got = raw_read_header(peer);
        raw_encode((struct raw_header){RAW_ANSWER + add->kind, add->status, got.tag + add->tag,
                                       got.requester + add->requester,
                                       got.responder + add->responder, got.qkey + add->qkey,
                                       8 + add->length, 0, 0},
                   bytes);
        raw_write(peer, bytes, sizeof bytes);
        cr_assert_eq(completion_of(endpoint, i)->vendor_error, cases[i].status, "case %zu", i);
        cr_assert(raw_is_closed(peer));
    }
    cr_assert_arr_eq(sink, pattern(16, 1), 16);
}

Test(requester, a_connection_that_breaks_in_mid_answer_leaves_nothing_for_the_next)
{
    uint8_t *sink = pattern(8, 1);
    struct verbs_mr *key = register_memory(device, sink, 8, VERBS_LOCAL_WRITE);
    static const size_t cuts[] = {10, 35, 40};
    uint8_t bytes[40] = {[32] = 'c', 'o', 'm', 'p', 'l', 'e', 't', 'e'};

    for (size_t i = 0; i < ARRAY_LENGTH(cuts); i++) {
        read_into(endpoint, &far, key, &source, 8, i);
        int peer = raw_accept(listener);

        raw_encode(raw_answer(raw_read_header(peer), 0, 8), bytes);
        raw_write(peer, bytes, cuts[i]);
        close(peer);
        cr_assert_eq(completion_of(endpoint, i)->vendor_error, cuts[i] < sizeof bytes ? 13 : 0);
    }
    cr_assert_arr_eq(sink, "complete", 8);
}

Test(requester, a_peer_cannot_answer_what_another_was_asked)
{
    int other_listener = raw_listen(3);
    struct raw_header asked;
    int other;

    send_text(endpoint, &far, "", 1);
    send_text(endpoint, &(struct verbs_destination){address_of(device, 3), 0, 0}, "", 2);
    asked = raw_read_header(raw_accept(listener));
    other = raw_accept(other_listener);
    raw_read_header(other);
    raw_write_header(other, raw_answer(asked, 0, 0));
    cr_assert_eq(completion_of(endpoint, 2)->result, VERBS_SILENT);
    cr_assert_eq(endpoint->send_count, 1);
}

Test(requester, deregistering_the_sink_stops_the_writing_and_fails_that_read_alone)
{
    const uint8_t *data = pattern(MIB, 1);
    uint8_t *sink = pattern(MIB, 2);
    struct verbs_mr *key = register_memory(device, sink, MIB, VERBS_LOCAL_WRITE);
    struct raw_header send;
    int peer;

    read_into(endpoint, &far, key, &source, MIB, 1);
    send_text(endpoint, &far, "", 2);
    peer = raw_accept(listener);
    raw_write_header(peer, raw_answer(raw_read_header(peer), 0, MIB));
    send = raw_read_header(peer);
    raw_write(peer, data, 1000);
    PUMP_UNTIL(memcmp(sink, data, 1000) == 0);
    undo(key);
    raw_write(peer, data + 1000, MIB - 1000);
    raw_write_header(peer, raw_answer(send, 0, 0));
    cr_assert_eq(completion_of(endpoint, 1)->vendor_error, 5);
    cr_assert_eq(completion_of(endpoint, 2)->result, VERBS_OK);
    cr_assert_eq(memcmp(sink + 1000, pattern(MIB, 2) + 1000, MIB - 1000), 0);
}

Test(requester, a_read_that_was_flushed_writes_no_more)
{
    uint8_t *sink = pattern(8, 1);
    int peer;

    read_into(endpoint, &far, register_memory(device, sink, 8, VERBS_LOCAL_WRITE), &source, 8, 1);
    peer = raw_accept(listener);
    raw_write_header(peer, raw_answer(raw_read_header(peer), 0, 8));
    pump();
    raw_write(peer, "too late", 8);
    undo(far.ah);
    cr_assert_eq(completion_of(endpoint, 1)->result, VERBS_LOCAL_ERROR);
    cr_assert(raw_is_closed(peer));
    cr_assert_arr_eq(sink, pattern(8, 1), 8);
}
