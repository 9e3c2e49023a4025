/* The model's time-outs, on a clock of the test's own. */
#include "support.h"

#include "rdma/soft/model.h"

#include <netinet/tcp.h>
#include <unistd.h>

#define START SECOND
#define NONE (-1)

static struct soft_device *device;
static struct soft_qp *qp;
static struct soft_work work;
static int listener;
static int peer;
static struct raw_header request;

/* Leaves one SEND with the peer, at START. */
static void begin(void)
{
    static uint8_t memory[SOFT_SEND_MAX];
    struct error error;
    uint8_t gid[16];

    suite_begin();
    host_gid(2, gid);
    listener = raw_listen(2);
    cr_assert_eq(soft_device_open(host_address(1), 1, &device, &error), 0);
    cr_assert_eq(soft_qp_create(device, &(struct soft_qp_options){4, 4, QKEY, 7}, &qp), 0);
    work.address_number = (uint16_t)soft_address_create(device, gid);
    work.local.key = soft_key_create(device, &(struct soft_region){memory, sizeof memory, 0, 0});
    soft_qp_post(qp, &work, 1, START);
    peer = accept(listener, NULL, NULL);
    while (!is_readable(peer, 0))
        soft_qp_drive(qp, START);
    request = raw_read_header(peer);
    setsockopt(peer, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

static void end(void)
{
    soft_qp_destroy(qp);
    soft_key_destroy(device, work.local.key);
    soft_device_close(device);
    suite_end();
}

TestSuite(silence, .init = begin, .fini = end, .timeout = 60);

static int status_at(nanos now)
{
    struct soft_completion completion;

    soft_qp_drive(qp, now);
    return soft_qp_take(qp, &completion) ? completion.status : NONE;
}

static int next_status(nanos now)
{
    int status;

    while ((status = status_at(now)) == NONE)
        continue;
    return status;
}

Test(silence, ten_seconds_of_it_fail_the_request_and_close_the_connection)
{
    cr_assert_eq(status_at(START + 10 * SECOND - 1), NONE);
    cr_assert_eq(status_at(START + 10 * SECOND), 13);
    cr_assert(raw_is_closed(peer));
}

Test(silence, more_requests_do_not_put_it_off_but_an_answer_does)
{
    soft_qp_post(qp, &work, 1, START + 5 * SECOND);
    raw_write_header(peer, raw_answer(request, 0, 0));
    cr_assert_eq(next_status(START + 9 * SECOND), 0);
    cr_assert_eq(status_at(START + 10 * SECOND), NONE);
    soft_qp_post(qp, &work, 1, START + 18 * SECOND);
    cr_assert_eq(status_at(START + 19 * SECOND - 1), NONE);
    cr_assert_eq(status_at(START + 19 * SECOND), 13);
}

Test(silence, an_idle_connection_is_kept)
{
    raw_write_header(peer, raw_answer(request, 0, 0));
    cr_assert_eq(next_status(START), 0);
    cr_assert_eq(status_at(START + 10 * SECOND), NONE);
    soft_qp_post(qp, &work, 1, START + 100 * SECOND);
    cr_assert_eq(status_at(START + 101 * SECOND), NONE);
    cr_assert_eq(raw_read_header(peer).kind, RAW_SEND);
}

Test(silence, an_answer_that_came_while_we_were_stopped_counts)
{
    raw_write_header(peer, raw_answer(request, 0, 0));
    cr_assert_eq(next_status(START + 100 * SECOND), 0);
}

Test(silence, a_peer_that_was_stopped_with_us_gets_one_more_second)
{
    cr_assert_eq(status_at(START + 100 * SECOND), NONE);
    cr_assert_eq(status_at(START + 101 * SECOND), 13);
}

Test(silence, a_poll_that_is_one_second_late_is_no_stop)
{
    cr_assert_eq(status_at(START + 11 * SECOND), 13);
}

Test(silence, an_address_handle_lasts_until_its_last_reference_has_gone)
{
    uint8_t gid[16];

    host_gid(2, gid);
    cr_assert_eq(soft_address_create(device, gid), work.address_number);
    soft_address_destroy(device, work.address_number);
    cr_assert_eq(status_at(START), NONE);
    soft_address_destroy(device, work.address_number);
    cr_assert_eq(status_at(START), 1);
}

Test(silence, a_busy_receiver_is_tried_for_ever_with_rnr_retry_7)
{
    nanos now = START;

    for (int attempt = 0; attempt < 300; attempt++) {
        raw_write_header(peer, raw_answer(request, 10, 0));
        while (!is_readable(peer, 0))
            cr_assert_eq(status_at(now += 100 * MICROSECOND), NONE);
        request = raw_read_header(peer);
    }
    raw_write_header(peer, raw_answer(request, 0, 0));
    cr_assert_eq(next_status(now), 0);
}

static void refuse_at(nanos now)
{
    raw_write_header(peer, raw_answer(request, 10, 0));
    raw_await_arrival(peer);
    cr_assert_eq(status_at(now), NONE);
}

Test(silence, each_retry_waits_its_own_millisecond)
{
    struct raw_header first = request;

    soft_qp_post(qp, &work, 1, START);
    request = raw_read_header(peer);
    refuse_at(START);
    request = first;
    refuse_at(START + MILLISECOND / 2);
    for (nanos due = START + MILLISECOND; due < START + 2 * MILLISECOND; due += MILLISECOND / 2) {
        cr_assert(status_at(due - 1) == NONE && !is_readable(peer, 0));
        cr_assert_eq(status_at(due), NONE);
        cr_assert(is_readable(peer, 10000));
        raw_read_header(peer);
    }
}

Test(silence, a_request_that_waits_for_a_retry_takes_no_answer_and_can_be_flushed)
{
    refuse_at(START);
    raw_write_header(peer, raw_answer(request, 0, 0));
    while (!is_readable(peer, 0))
        cr_assert_eq(status_at(START), NONE);
    cr_assert(raw_is_closed(peer));
    soft_address_destroy(device, work.address_number);
    cr_assert_eq(next_status(START), 1);
    soft_qp_post(qp, &work, 1, START);
    cr_assert_eq(next_status(START), 4);
}

Test(silence, a_write_that_finds_a_reset_ends_the_connection_at_once)
{
    struct soft_completion completion;

    raw_write_header(peer, raw_answer(request, 0, 0));
    raw_await_arrival(peer);
    raw_reset(peer);
    soft_qp_post(qp, &work, 1, START); /* so soon after a drive that it does not look first */
    cr_assert(soft_qp_take(qp, &completion));
    int first = completion.status;

    cr_assert(soft_qp_take(qp, &completion));
    cr_assert(MIN(first, completion.status) == 0 && MAX(first, completion.status) == 13);
}

Test(silence, a_send_whose_key_goes_while_it_waits_fails_alone)
{
    struct soft_work other = work;

    other.local.key = soft_key_create(device, &(struct soft_region){(uint8_t[1]){0}, 1, 0, 0});
    close(peer);
    cr_assert_eq(next_status(START), 13);
    soft_qp_post(qp, &other, 1, START);
    soft_key_destroy(device, other.local.key);
    cr_assert_eq(next_status(START), 5);
}

/* Has one or two empty SENDs arrive together, and returns the status of a receive. */
static int deliver_at(nanos now, int fd, unsigned count)
{
    uint8_t frames[2][32];
    struct soft_completion completion;

    for (unsigned i = 0; i < count; i++) {
        soft_qp_post_receive(qp, i, &work.local);
        raw_encode((struct raw_header){RAW_SEND, .qkey = QKEY}, frames[i]);
    }
    raw_write(fd, frames, 32 * (size_t)count);
    int status = next_status(now);

    while (soft_qp_take(qp, &completion))
        continue;
    return status;
}

static bool is_answered_at(nanos now, int fd)
{
    uint8_t answers[64];

    soft_qp_drive(qp, now);
    return !soft_qp_is_busy(qp) && recv(fd, answers, sizeof answers, 0) > 0;
}

Test(silence, only_a_lone_answer_waits_and_only_for_30_microseconds_or_a_reply)
{
    int fd = raw_connect(3, 1);

    cr_assert_eq(deliver_at(START, fd, 1), 5); /* the key allows no writing */
    cr_assert_not(is_answered_at(START + 30 * MICROSECOND - 1, fd));
    cr_assert(is_answered_at(START + 30 * MICROSECOND, fd));
    deliver_at(2 * START, fd, 2);
    cr_assert(is_answered_at(2 * START, fd));
    deliver_at(3 * START, fd, 1);
    soft_qp_post(qp, &work, 1, 3 * START);
    cr_assert(is_answered_at(3 * START, fd));
}

Test(silence, a_connection_that_never_comes_up_is_unreachable)
{
    close(peer);
    cr_assert_eq(next_status(START), 13);
    /* With its backlog full, the listener ignores the next attempt. */
    listen(listener, 0);
    raw_connect(3, 2);
    cr_assert(is_readable(listener, 5000));
    soft_qp_post(qp, &work, 1, START);
    cr_assert_eq(status_at(START + 9 * SECOND), NONE);
    cr_assert_eq(status_at(START + 10 * SECOND), 15);
}

static int lowest_free_fd(void)
{
    int fd = dup(listener);

    close(fd);
    return fd;
}

Test(silence, a_peer_that_answers_what_it_never_reads_is_dropped)
{
    int while_connected = lowest_free_fd();
    nanos now = START;

    work.local.length = SOFT_SEND_MAX;
    /* One request at a time, so each has the tag of the first. */
    for (int i = 0; i < 10000; i++) {
        raw_write_header(peer, raw_answer(request, 0, 0));
        cr_assert_eq(next_status(now), 0);
        soft_qp_drive(qp, now += 10 * SECOND);
        if (lowest_free_fd() < while_connected)
            return;
        soft_qp_post(qp, &work, 1, now);
    }
    cr_assert_fail("the connection stayed open");
}
