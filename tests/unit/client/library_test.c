/* libefalnet against a fake daemon. */
#include "lib/fake_daemon.h"

#include <efalnet.h>

#include <criterion/criterion.h>
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#define MANY (5 * EFALNET_RING_RECORDS)

static struct fake fake;
static struct efalnet *net;
static struct efalnet_nid peer;

static void open_handle(void)
{
    fake_start(&fake);
    cr_assert_eq(efalnet_open(fake.path, &net), 0, "%s", efalnet_error());
    cr_assert_eq(efalnet_nid_parse("10.0.0.1@tcp", &peer), 0);
}

static void close_handle(void)
{
    efalnet_close(net);
    net = NULL;
    fake_stop(&fake);
}

static void expect_error(int64_t result, int code, const char *words)
{
    cr_expect_eq(result, code, "%d, not %d: %s", (int)result, code, efalnet_error());
    cr_expect_not_null(strstr(efalnet_error(), words), "no '%s' in: %s", words, efalnet_error());
}

static efalnet_id queue_put(uint64_t user_data)
{
    efalnet_id id = efalnet_queue_put(
        net, &(struct efalnet_transfer){.user_data = user_data, .target = peer, .portal = 40});
    cr_assert_gt(id, 0, "%s", efalnet_error());
    return id;
}

static void queue_puts(uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        queue_put(i);
}

static struct efalnet_event next_event(void)
{
    struct efalnet_event event;
    cr_assert_eq(efalnet_wait(net, &event, 1, -1), 1, "%s", efalnet_error());
    return event;
}

static void expect_sends(uint32_t from, uint32_t to, int status)
{
    for (uint32_t i = from; i < to; i++) {
        struct efalnet_event event = next_event();
        cr_assert(event.user_data == i && event.status == status, "event %u", i);
        cr_assert(event.type == EFALNET_EVENT_SEND && event.flags == EFALNET_FINAL);
    }
}

static bool readable(int fd, int timeout_ms)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, timeout_ms) == 1;
}

TestSuite(opening, .timeout = 60);
TestSuite(queued, .timeout = 60, .fini = close_handle);
TestSuite(death, .timeout = 60, .fini = close_handle);
TestSuite(polling, .timeout = 60, .fini = close_handle);
TestSuite(simple, .timeout = 60, .fini = close_handle);

Test(opening, a_missing_daemon_is_named)
{
    setenv("EFALNET_SOCKET", "/nonexistent/efalnetd.sock", 1);
    expect_error(efalnet_open(NULL, &net), -ENOENT, "/nonexistent/efalnetd.sock");
    cr_expect_null(net);
    char path[200] = "";
    expect_error(efalnet_open(memset(path, 'x', sizeof path - 1), &net), -ENAMETOOLONG, "107");
}

Test(opening, a_refused_version_gives_the_daemons_words)
{
    fake.hello_status = -EPROTONOSUPPORT;
    fake_start(&fake);
    expect_error(efalnet_open(fake.path, &net), -EPROTONOSUPPORT, "speak version 9");
    fake_stop(&fake);
}

Test(opening, nids_go_to_text_and_back)
{
    const char *large = "5:1a2b::4a:5bff:fe6c:7d8e@efa";
    char text[EFALNET_NID_TEXT_SIZE];
    cr_assert_eq(efalnet_nid_parse(large, &peer), 0);
    cr_expect_str_eq(efalnet_nid_format(&peer, text), large);
    cr_assert_eq(efalnet_nid_parse("*", &peer), 0);
    cr_expect_arr_eq(&peer, &(struct efalnet_nid){0}, sizeof peer);
    cr_expect_str_eq(efalnet_nid_format(&peer, text), "<?>");
    expect_error(efalnet_nid_parse("1.2\n@efa", &peer), -EINVAL, "'1.2?@efa' is not a NID");
}

Test(opening, a_large_nid_s_refusal_names_every_protocol_that_refuses)
{
    const char *text = efalnet_status_text(-EAFNOSUPPORT);
    cr_expect(strstr(text, "TCP") && strstr(text, "o2ib") && strstr(text, "kefalnd"), "%s", text);
}

Test(simple, a_caller_cannot_make_its_reply_wait_for_days)
{
    open_handle();
    const struct efalnet_request request = {
        .caller = peer, .reply_bits = 1, .deadline = UINT64_MAX - 1};
    cr_assert_eq(efalnet_reply(net, &request, 0, NULL, 0), 0);
    cr_assert_eq(efalnet_sync(net), 0);
    close_handle();
    cr_expect_eq(fake.last_transfer.timeout_ms, 60000);
}

Test(queued, every_field_of_a_transfer_reaches_the_daemon)
{
    open_handle();
    struct efalnet_transfer put = {
        1, NULL, 4096, 5, peer, 40, 2, 3, 4, EFALNET_ACK, 6, 7, .source = {{0, 9}},
    };
    cr_assert_eq(efalnet_region_create(net, 8192, EFALNET_REGION_SOURCE, &put.region), 0);
    char *data = (char *)efalnet_region_data(put.region) + 4096;
    memcpy(data, "hello", 6);
    efalnet_id id = efalnet_queue_put(net, &put);

    struct efalnet_event event = next_event();
    cr_expect(event.id == id && event.type == EFALNET_EVENT_ACK && event.data == data);
    close_handle();
    struct efalnet_wire_command expected = {
        EFALNET_COMMAND_PUT, EFALNET_ACK, 0, 0, 5, 4096, 2, 40, 7, peer, {{0, 9}}, 3, 4,
        .timeout_ms = 6,
    };
    cr_expect_arr_eq(&fake.last_transfer, &expected, sizeof expected);
    cr_expect_str_eq(fake.last_put, "hello");
}

Test(queued, bad_operations_fail_at_once_and_have_no_event)
{
    open_handle();
    struct efalnet_region *region;
    expect_error(efalnet_region_create(net, 0, EFALNET_REGION_SINK, &region), -EINVAL, "1 byte");
    expect_error(efalnet_region_create(net, 1, 0, &region), -EINVAL, "flags");
    cr_assert_eq(efalnet_region_create(net, 100, EFALNET_REGION_SOURCE, &region), 0);
    const struct {
        struct efalnet_transfer put;
        int code;
        const char *words;
    } cases[] = {
        {{.region = region, .length = EFALNET_MTU + 1}, -EMSGSIZE, "1 MiB"},
        {{.region = region, .length = UINT64_C(1) << 32}, -EMSGSIZE, "1 MiB"},
        {{.region = region, .offset = 1, .length = 100}, -EFAULT, "do not fit"},
        {{.region = region, .offset = UINT64_MAX, .length = 2}, -EFAULT, "do not fit"},
        {{.length = 1}, -EBADF, "region"},
        {{.portal = 64}, -EINVAL, "portal 64"},
        {{.flags = 1U << 31}, -EINVAL, "reserved"},
        {{.reserved[4] = 1}, -EINVAL, "reserved"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        expect_error(efalnet_queue_put(net, &cases[i].put), cases[i].code, cases[i].words);
    cr_expect_eq(efalnet_sync(net), 0);
    cr_expect_eq(efalnet_wait(net, &(struct efalnet_event){0}, 1, 0), 0);
}

Test(queued, full_rings_neither_block_nor_reorder)
{
    open_handle();
    for (uint32_t i = 0; i < MANY; i++) {
        queue_put(i);
        cr_assert_eq(efalnet_submit(net), 0);
    }
    expect_sends(0, MANY, 0);
}

Test(queued, a_batch_costs_at_most_one_wake_and_slots_stay_low)
{
    open_handle();
    for (int batch = 0; batch < 10; batch++) {
        queue_puts(100);
        expect_sends(0, 100, 0);
    }
    close_handle();
    cr_expect_leq(fake.wakes, 10);
    cr_expect_eq(fake.highest_slot, 99);
}

Test(queued, the_slots_run_out)
{
    open_handle();
    for (uint32_t i = 0; i < EFALNET_SLOTS; i++)
        efalnet_queue_sync(net, i);
    expect_error(efalnet_queue_sync(net, 0), -EAGAIN, "wait for some to end");
    next_event();
    cr_expect_gt(efalnet_queue_sync(net, 0), 0);
}

Test(queued, a_stale_id_does_not_unlink_the_slots_next_user)
{
    fake.hold_transfers = true;
    open_handle();
    efalnet_id first = queue_put(0);
    cr_assert_eq(efalnet_queue_unlink(net, first), 0);
    expect_sends(0, 1, -ECANCELED);

    cr_assert_neq(queue_put(1), first);
    cr_expect_eq(efalnet_queue_unlink(net, first), -ENOENT);
    cr_expect_eq(efalnet_queue_unlink(net, -1), -ENOENT);
    cr_expect_eq(efalnet_sync(net), 0);
    cr_expect_eq(efalnet_wait(net, &(struct efalnet_event){0}, 1, 1), 0);
}

Test(queued, a_region_is_busy_until_the_final_event)
{
    open_handle();
    struct efalnet_entry entry = {.length = 10, .portal = 40, .flags = EFALNET_ALLOW_PUT};
    cr_assert_eq(efalnet_region_create(net, 10, EFALNET_REGION_SINK, &entry.region), 0);
    efalnet_queue_unlink(net, efalnet_queue_attach(net, &entry));
    cr_assert_eq(efalnet_region_destroy(entry.region), -EBUSY);
    cr_expect_eq(next_event().type, EFALNET_EVENT_UNLINK);
    cr_expect_eq(efalnet_region_destroy(entry.region), 0);
}

Test(queued, a_long_control_reply_is_joined)
{
    static char text[1001];
    fake.control_reply = memset(text, 'x', sizeof text - 1);
    open_handle();
    char *reply;
    cr_assert_eq(efalnet_control(net, "{}", &reply), 0);
    cr_expect_str_eq(reply, text);
    free(reply);
}

Test(death, real_events_come_first_and_the_rest_are_synthesized)
{
    fake.end_after = 10;
    open_handle();
    queue_puts(MANY);
    expect_sends(0, 10, 0);
    expect_sends(10, MANY, -ESHUTDOWN);
    expect_error(efalnet_wait(net, &(struct efalnet_event){0}, 1, -1), -ESHUTDOWN, "has stopped");
    expect_error(efalnet_queue_sync(net, 0), -ESHUTDOWN, "has stopped");
}

Test(death, synthesized_events_have_the_usual_types)
{
    fake.end_after = 1;
    open_handle();
    struct efalnet_transfer transfer = {.target = peer, .flags = EFALNET_ACK};
    efalnet_queue_attach(net, &(struct efalnet_entry){.portal = 40});
    efalnet_queue_put(net, &transfer);
    efalnet_queue_get(net, &transfer);
    efalnet_queue_sync(net, 0);
    cr_expect_eq(next_event().type, EFALNET_EVENT_UNLINK);
    cr_expect_eq(next_event().type, EFALNET_EVENT_ACK);
    cr_expect_eq(next_event().type, EFALNET_EVENT_REPLY);
    cr_expect_eq(next_event().type, EFALNET_EVENT_SYNC);
}

Test(death, a_goodbye_gives_its_cause)
{
    fake.end_after = 1;
    fake.hold_transfers = true;
    fake.goodbye = "slot 7 is in use";
    open_handle();
    expect_error(efalnet_put(net, &peer, 40, 0, "x", 1), -ESHUTDOWN, "slot 7 is in use");
    cr_expect_eq(efalnet_wait(net, &(struct efalnet_event){0}, 1, -1), -ESHUTDOWN);
}

Test(death, a_corrupt_count_ends_every_operation)
{
    fake.end_after = 1;
    fake.corrupt_count = true;
    open_handle();
    queue_puts(3);
    expect_sends(0, 3, -ESHUTDOWN);
    expect_error(efalnet_submit(net), -ESHUTDOWN, "corrupt");
}

Test(death, writing_to_a_dead_daemon_raises_no_signal)
{
    fake.end_after = 1;
    open_handle();
    queue_put(0);
    efalnet_submit(net);
    fake_stop(&fake);
    atomic_store(ring_word(&fake.rings->command_ring.consumer_sleeps), 1);
    queue_put(1);
    efalnet_submit(net);
    expect_error(efalnet_set_lazy(net, 40, 1), -ESHUTDOWN, "has stopped");
    expect_sends(0, 1, 0);
    expect_sends(1, 2, -ESHUTDOWN);
}

Test(death, an_inbox_gives_what_had_arrived)
{
    fake.incoming = 2;
    fake.end_after = 6; /* four buffers, a SYNC and the PUT */
    open_handle();
    struct efalnet_inbox *inbox;
    cr_assert_eq(efalnet_inbox_open(net, 40, 0, 0, &inbox), 0);
    queue_put(0);
    cr_expect_eq(efalnet_receive(inbox, NULL, 0, NULL, -1), 0);
    cr_expect_eq(efalnet_receive(inbox, NULL, 0, NULL, -1), 0);
    cr_expect_eq(efalnet_receive(inbox, NULL, 0, NULL, -1), -ESHUTDOWN);
    efalnet_inbox_close(inbox);
    expect_sends(0, 1, 0);
    cr_expect_eq(efalnet_wait(net, &(struct efalnet_event){0}, 1, -1), -ESHUTDOWN);
}

Test(death, closing_keeps_the_cause_of_the_last_failure)
{
    fake.end_after = 8; /* four buffers, an offer, their two SYNCs and the PUT */
    fake.hold_transfers = true;
    open_handle();
    struct efalnet_inbox *inbox;
    struct efalnet_offer *offer;
    cr_assert_eq(efalnet_inbox_open(net, 40, 0, 0, &inbox), 0);
    cr_assert_eq(efalnet_offer_open(net, 41, 0, "x", 1, &offer), 0);
    cr_assert_eq(efalnet_put(net, &peer, 40, 0, "", 0), -ESHUTDOWN);

    int result = efalnet_nid_parse("nobody", &peer);
    efalnet_inbox_close(inbox);
    expect_error(result, -EINVAL, "'nobody' is not a NID");
    result = efalnet_nid_parse("none", &peer);
    efalnet_offer_close(offer);
    expect_error(result, -EINVAL, "'none' is not a NID");
}

Test(death, an_inbox_that_it_keeps_from_opening_says_so)
{
    fake.end_after = 1;
    open_handle();
    struct efalnet_inbox *inbox;
    expect_error(efalnet_inbox_open(net, 40, 0, 0, &inbox), -ESHUTDOWN, "has stopped");
}

Test(polling, the_descriptor_is_quiet_when_idle_and_shows_kept_events)
{
    open_handle();
    int fd = efalnet_fd(net);
    struct efalnet_event event;
    cr_assert_eq(efalnet_wait(net, &event, 1, 0), 0);
    cr_expect_not(readable(fd, 0));

    queue_puts(2);
    cr_assert_eq(efalnet_sync(net), 0);
    cr_assert_eq(efalnet_set_lazy(net, 40, 1), 0);
    for (uint32_t i = 0; i < 2; i++) {
        cr_assert(readable(fd, 0));
        expect_sends(i, i + 1, 0);
    }
    cr_assert_eq(efalnet_wait(net, &event, 1, 0), 0);
    cr_expect_not(readable(fd, 0));
}

Test(polling, edges_drive_a_backlog_to_its_end_and_show_the_death)
{
    fake.hold_transfers = true; /* so no event helps the backlog along */
    fake.end_after = FAKE_HELD_MAX;
    open_handle();
    int set = epoll_create1(0);
    struct epoll_event edge = {.events = EPOLLIN | EPOLLET};
    cr_assert_eq(epoll_ctl(set, EPOLL_CTL_ADD, efalnet_fd(net), &edge), 0);
    struct efalnet_event events[64];
    cr_assert_eq(efalnet_wait(net, events, 64, 0), 0);
    queue_puts(MANY);
    efalnet_submit(net);

    int ended = 0;
    for (int count = 0; count == 0;) {
        cr_assert_eq(epoll_wait(set, &edge, 1, -1), 1);
        while ((count = efalnet_wait(net, events, 64, 0)) > 0)
            ended += count;
    }
    cr_expect_eq(ended, MANY);
    close(set);
}

Test(simple, put_and_get_keep_the_events_of_others)
{
    fake.reply = "world";
    fake.reply_length = 5;
    open_handle();
    queue_puts(MANY);
    char text[16] = "";
    cr_expect_eq(efalnet_put(net, &peer, 40, 0, "hello", 5), 5);
    cr_expect_eq(efalnet_get(net, &peer, 40, 0, 0, text, sizeof text), 5);
    cr_expect_str_eq(text, "world");
    expect_sends(0, MANY, 0);
}

Test(simple, failures_name_the_target_and_the_cause)
{
    fake.transfer_status = -ETIMEDOUT;
    fake.attach_status = -EPERM;
    open_handle();
    expect_error(efalnet_put(net, &peer, 40, 16, "", 0), -ETIMEDOUT,
                 "PUT to 10.0.0.1@tcp (portal 40, match bits 0x10) failed: no answer");
    expect_error(efalnet_put(net, &peer, 40, 0, "", EFALNET_MTU + 1), -EMSGSIZE, "1 MiB");
    struct efalnet_inbox *inbox;
    struct efalnet_offer *offer;
    expect_error(efalnet_inbox_open(net, 0, 0, 0, &inbox), -EPERM, "portal 0");
    expect_error(efalnet_inbox_open(net, 64, 0, 0, &inbox), -EINVAL, "portal 64");
    expect_error(efalnet_offer_open(net, 0, 0, "x", 1, &offer), -EPERM, "portal 0");
}

static void receive_all(uint32_t count, uint32_t stride)
{
    fake.incoming = count;
    fake.incoming_stride = stride;
    open_handle();
    struct efalnet_inbox *inbox;
    cr_assert_eq(efalnet_inbox_open(net, 40, 0, 0, &inbox), 0);
    static unsigned char data[EFALNET_MTU];
    for (uint32_t n = 0; n < count; n++) {
        struct efalnet_event event;
        ssize_t length = efalnet_receive(inbox, data, sizeof data, &event, -1);
        bool whole = length == 0 || (data[0] == n % 256 && !memcmp(data, data + 1, length - 1));
        cr_assert(length == fake_message_length(&fake, n) && event.header_data == n && whole,
                  "message %u", n);
    }
    expect_error(efalnet_receive(inbox, data, sizeof data, NULL, 1), -ETIMEDOUT, "portal 40");
}

Test(simple, an_inbox_loses_no_long_message)
{
    receive_all(100, EFALNET_MTU / 4);
}

Test(simple, an_inbox_loses_no_empty_message)
{
    receive_all(20000, 0);
}

Test(simple, a_message_that_does_not_fit_is_kept)
{
    fake.incoming = 2;
    fake.incoming_stride = 8;
    open_handle();
    struct efalnet_inbox *inbox;
    cr_assert_eq(efalnet_inbox_open(net, 40, 0, 0, &inbox), 0);
    char data[8];
    struct efalnet_event event;
    cr_expect_eq(efalnet_receive(inbox, data, 7, NULL, -1), 0);
    cr_expect_eq(efalnet_receive(inbox, data, 7, &event, -1), -EMSGSIZE);
    cr_expect_eq(efalnet_receive(inbox, data, event.length, NULL, -1), 8);
}

Test(simple, a_portal_is_lazy_while_anything_needs_it)
{
    open_handle();
    struct efalnet_inbox *inboxes[4];
    for (uint32_t i = 0; i < 4; i++)
        cr_assert_eq(efalnet_inbox_open(net, 1 + i % 3, 0, 0, &inboxes[i]), 0);
    efalnet_set_lazy(net, 2, 1);
    efalnet_set_lazy(net, 1, 0);
    for (uint32_t i = 0; i < 3; i++)
        efalnet_inbox_close(inboxes[i]);
    close_handle();
    cr_expect_eq(fake.lazy_portals, 1 << 1 | 1 << 2);
    cr_expect_eq(fake.held_count, 4);
}

Test(simple, an_offer_counts_its_gets_and_hides_their_events)
{
    fake.incoming = MANY;
    open_handle();
    struct efalnet_offer *offer;
    cr_assert_eq(efalnet_offer_open(net, 40, 0, "data", 4, &offer), 0);
    cr_expect_eq(efalnet_offer_wait(offer, -1), MANY);
    cr_expect_eq(efalnet_offer_wait(offer, 0), -ETIMEDOUT);
    efalnet_offer_close(offer);
    cr_expect_eq(efalnet_wait(net, &(struct efalnet_event){0}, 1, 0), 0);
}
