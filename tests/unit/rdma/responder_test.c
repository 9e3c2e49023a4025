/* A raw TCP peer sends requests to a software device. */
#include "support.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* More than the two sockets of a connection can hold. */
#define LARGE (24 * MIB)

static struct verbs_device *device;
static struct endpoint *endpoint;
static int peer;

static void begin(void)
{
    suite_begin();
    device = open_device(1);
    endpoint = open_endpoint(device, &default_options);
    address_of(device, 2);
    peer = raw_connect(2, 1);
}

TestSuite(responder, .init = begin, .fini = suite_end, .timeout = 60);

static struct raw_header send_to(uint64_t qp, uint64_t length)
{
    return (struct raw_header){RAW_SEND, 0, 0x1234, 77, qp, QKEY, length, 0, 0};
}

static struct raw_header read_of(const struct verbs_mr *key, uint64_t length, uint64_t tag)
{
    return (struct raw_header){RAW_READ, 0, tag, 77, 0, QKEY, length, key->key, key->base};
}

static uint64_t status_of_empty_send(int fd, uint64_t qp)
{
    raw_write_header(fd, send_to(qp, 0));
    return raw_read_header(fd).status;
}

Test(responder, answers_a_send_that_comes_byte_by_byte)
{
    static const uint8_t request[] = "SRD1\1\0\x34\x12\x4d\0\0\0\x11\x11\0\0\2\0\0\0"
                                     "\0\0\0\0\0\0\0\0\0\0\0\0hi";
    static const uint8_t expected[32] = "SRD1\3\0\x34\x12\x4d\0\0\0\x11\x11";
    uint8_t answer[32];

    for (size_t i = 0; i < 34; i++) {
        raw_write(peer, request + i, 1);
        pump();
    }
    cr_assert(raw_read(peer, answer, sizeof answer));
    cr_assert_arr_eq(answer, expected, sizeof expected);
    cr_assert_str_eq((char *)endpoint->receives[0].frame, "hi");
}

Test(responder, a_connection_has_no_nagle_delay_and_notices_a_host_that_has_vanished)
{
    int no_delay = 0;
    int keeps_alive = 0;

    cr_assert_eq(status_of_empty_send(peer, 0), 0);
    getsockopt(raw_other_end(peer), IPPROTO_TCP, TCP_NODELAY, &no_delay, &(socklen_t){sizeof(int)});
    getsockopt(raw_other_end(peer), SOL_SOCKET, SO_KEEPALIVE, &keeps_alive,
               &(socklen_t){sizeof(int)});
    cr_assert(no_delay && keeps_alive);
}

Test(responder, a_burst_of_reads_is_answered_in_full_and_leaves_the_channel_quiet)
{
    static uint8_t requests[700][32]; /* more READs than can be queued */
    uint8_t *source = pattern(ARRAY_LENGTH(requests), 1);
    struct verbs_mr *key =
        register_memory(device, source, ARRAY_LENGTH(requests), VERBS_REMOTE_READ);

    for (size_t i = 0; i < ARRAY_LENGTH(requests); i++) {
        struct raw_header request = read_of(key, 1, i);

        request.address += i;
        raw_encode(request, requests[i]);
    }
    raw_write(peer, requests, sizeof requests);
    for (size_t i = 0; i < ARRAY_LENGTH(requests); i++) {
        uint64_t tag = raw_read_header(peer).tag;
        uint8_t byte;

        cr_assert(tag < ARRAY_LENGTH(requests) && raw_read(peer, &byte, 1) && byte == source[tag]);
    }
    pump();
    cr_assert_not(is_readable(verbs_qp_fd(endpoint->queue), 0));
}

Test(responder, one_connection_serves_many_qps)
{
    struct endpoint *endpoints[] = {endpoint, open_endpoint(device, &default_options),
                                    open_endpoint(device, &default_options)};
    unsigned statuses[256] = {0};

    for (uint64_t i = 0; i < 80; i++)
        raw_write_header(peer, send_to(i % 4, 0));
    for (int i = 0; i < 80; i++)
        statuses[raw_read_header(peer).status]++;
    cr_assert(statuses[0] == 60 && statuses[9] == 20);
    for (size_t i = 0; i < ARRAY_LENGTH(endpoints); i++)
        cr_assert_eq(endpoints[i]->receive_count, 20);
}

Test(responder, a_connection_follows_its_qp_and_outlives_it)
{
    struct endpoint *second = open_endpoint(device, &default_options);

    cr_assert_eq(status_of_empty_send(peer, 1), 0);
    endpoint->stalled = true;
    cr_assert_eq(status_of_empty_send(peer, 1), 0);
    endpoint->stalled = false;
    undo(second);
    cr_assert_eq(status_of_empty_send(peer, 1), 9);
    cr_assert_eq(status_of_empty_send(peer, 0), 0);
}

Test(responder, a_connection_for_a_sleeping_qp_wakes_it)
{
    struct endpoint *second = open_endpoint(device, &default_options);

    cr_assert_eq(status_of_empty_send(peer, 0), 0);
    second->stalled = true;
    verbs_qp_arm(second->queue);
    cr_assert_not(is_readable(verbs_qp_fd(second->queue), 0));
    raw_write_header(peer, send_to(1, 0));
    PUMP_UNTIL(is_readable(verbs_qp_fd(second->queue), 0));
    second->stalled = false;
    cr_assert_eq(raw_read_header(peer).status, 0);
}

Test(responder, a_due_answer_keeps_the_channel_readable)
{
    struct endpoint *narrow = open_endpoint(
        device,
        &(struct verbs_qp_options){
            .send_depth = 1, .receive_depth = 1, .frame_size = 8, .qkey = QKEY, .rnr_retry = 0});
    struct verbs_completion completion;

    cr_assert_eq(status_of_empty_send(peer, 1), 0);
    raw_write_header(peer, send_to(1, 0));
    verbs_qp_arm(narrow->queue);
    while (verbs_qp_poll(narrow->queue, &completion, 1) == 0)
        continue;
    cr_assert_not(is_readable(peer, 0));
    cr_assert(is_readable(verbs_qp_fd(narrow->queue), 0));
    verbs_qp_arm(narrow->queue);
    cr_assert_eq(raw_read_header(peer).status, 0);
    cr_assert_eq(status_of_empty_send(peer, 1), 0);
}

Test(responder, a_send_that_is_too_long_is_refused)
{
    raw_write_header(peer, send_to(0, 65504));
    raw_write(peer, pattern(65504, 1), 65504);
    cr_assert_eq(raw_read_header(peer).status, 11);
    cr_assert_eq(status_of_empty_send(peer, 0), 0);
}

Test(responder, anything_but_a_request_closes_that_connection_alone)
{
    const struct raw_header bad[] = {
        {.kind = 0},
        {.kind = RAW_ANSWER},
        {.kind = 4},
        send_to(0, 65536 - 31),
        send_to(0, UINT32_MAX),
        send_to(0, 0),
    };

    for (size_t i = 0; i < ARRAY_LENGTH(bad); i++) {
        int fd = raw_connect(2, 1);
        uint8_t bytes[32];

        raw_encode(bad[i], bytes);
        if (i == ARRAY_LENGTH(bad) - 1)
            bytes[3] = '2'; /* the magic */
        raw_write(fd, bytes, sizeof bytes);
        cr_assert(raw_is_closed(fd), "case %zu", i);
    }
    cr_assert_eq(endpoint->receive_count, 0);
    cr_assert_eq(status_of_empty_send(peer, 0), 0);
}

Test(responder, connections_from_one_address_are_limited)
{
    int last = peer;

    for (int i = 1; i < 256; i++)
        last = raw_connect(2, 1);
    cr_assert_eq(status_of_empty_send(last, 0), 0);
    cr_assert(raw_is_closed(raw_connect(2, 1)));
    cr_assert_eq(status_of_empty_send(raw_connect(3, 1), 0), 0);
    shutdown(last, SHUT_WR);
    cr_assert(raw_is_closed(last));
    cr_assert_eq(status_of_empty_send(raw_connect(2, 1), 0), 0);
}

Test(responder, more_connections_than_one_poll_accepts_are_all_served)
{
    int last = peer;

    for (int i = 0; i < 200; i++)
        last = raw_connect(2, 1);
    raw_write_header(last, send_to(0, 0));
    while (endpoint->receive_count == 0) {
        cr_assert(is_readable(verbs_qp_fd(endpoint->queue), 10000));
        pump();
    }
}

Test(responder, a_connection_is_closed_without_memory_or_without_a_qp_to_serve_it)
{
    resources_fail_after(0);
    cr_assert(raw_is_closed(peer) && resources_have_failed());
    peer = raw_connect(2, 1);
    cr_assert_eq(status_of_empty_send(peer, 0), 0);
    undo(endpoint);
    cr_assert(raw_is_closed(peer));
}

Test(responder, a_read_of_more_than_a_gib_is_refused)
{
    const size_t most = 1024 * MIB;
    void *memory = mmap(NULL, most + 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct verbs_mr *key = register_memory(device, memory, most + 1, VERBS_REMOTE_READ);

    raw_write_header(peer, read_of(key, most + 1, 1));
    cr_assert_eq(raw_read_header(peer).status, 7);
    raw_write_header(peer, read_of(key, most, 2));
    cr_assert_eq(raw_read_header(peer).length, most);
    undo(key);
    munmap(memory, most + 1);
}

Test(responder, the_room_for_copies_is_shared_and_returns_when_they_end)
{
    const size_t size = 48 * MIB; /* the limit holds one such remainder, and not two */
    uint8_t *memory = calloc(1, size);
    uint8_t *got = pattern(MIB, 0);

    for (int round = 0; round < 2; round++) {
        struct verbs_mr *key = register_memory(device, memory, size, VERBS_REMOTE_READ);
        int peers[] = {raw_connect(2, 1), raw_connect(2, 1)};
        unsigned whole = 0;

        for (size_t i = 0; i < ARRAY_LENGTH(peers); i++) {
            raw_write_header(peers[i], read_of(key, size, 1));
            raw_read_header(peers[i]);
        }
        undo(key);
        for (size_t i = 0; i < ARRAY_LENGTH(peers); i++) {
            size_t count = 0;

            while (count < size && raw_read(peers[i], got, MIB))
                count += MIB;
            whole += count == size;
        }
        cr_assert_eq(whole, 1, "round %d", round);
    }
    free(memory);
}

Test(responder, a_connection_is_accepted_once_descriptors_are_free_again)
{
    struct rlimit plenty;
    int lowest_free = dup(peer);

    close(lowest_free);
    getrlimit(RLIMIT_NOFILE, &plenty);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){lowest_free, plenty.rlim_max});
    raw_write_header(peer, send_to(0, 0));
    pump();
    setrlimit(RLIMIT_NOFILE, &plenty);
    cr_assert_eq(endpoint->receive_count, 0);
    cr_assert_eq(raw_read_header(peer).status, 0);
}

Test(responder, a_peer_that_does_not_read_is_held_back_and_then_answered_in_full)
{
    static uint8_t requests[1024][32];
    struct verbs_mr *key = register_memory(device, pattern(8, 1), 8, VERBS_REMOTE_READ);
    const int small = 65536;
    size_t sent = 0;

    setsockopt(peer, SOL_SOCKET, SO_SNDBUF, &small, sizeof small);
    for (size_t i = 0; i < ARRAY_LENGTH(requests); i++)
        raw_encode(i % 2 ? send_to(9, 0) : read_of(key, 0, 1), requests[i]);
    for (int refusals = 0; refusals < 1000 && sent < 256 * MIB; pump()) {
        size_t offset = sent % sizeof requests;
        ssize_t moved =
            send(peer, (uint8_t *)requests + offset, sizeof requests - offset, MSG_DONTWAIT);

        refusals = moved < 0 ? refusals + 1 : 0;
        sent += MAX(moved, 0);
    }
    cr_assert_lt(sent, 256 * MIB);
    cr_assert_eq(status_of_empty_send(raw_connect(3, 1), 0), 0);
    cr_assert(raw_read(peer, pattern(sent, 0), sent / 32 * 32));
}

Test(responder, a_peer_that_leaves_in_mid_answer_harms_nobody)
{
    struct verbs_mr *key = register_memory(device, pattern(LARGE, 1), LARGE, VERBS_REMOTE_READ);

    raw_write_header(peer, read_of(key, LARGE, 1));
    raw_read_header(peer);
    shutdown(peer, SHUT_RDWR);
    close(peer);
    cr_assert_eq(status_of_empty_send(raw_connect(2, 1), 0), 0);
}

Test(responder, deregistering_ends_reads_of_that_key_alone)
{
    uint8_t *memory = pattern(LARGE, 1);
    uint8_t *got = pattern(LARGE, 2);
    struct verbs_mr *old = register_memory(device, memory, LARGE, VERBS_REMOTE_READ);
    struct verbs_mr *other = register_memory(device, memory, LARGE, VERBS_REMOTE_READ);
    uint8_t requests[3][32];
    struct raw_header answer;

    raw_encode(read_of(old, LARGE, 1), requests[0]);
    raw_encode(read_of(old, 100, 2), requests[1]);
    raw_encode(read_of(other, 1, 3), requests[2]);
    raw_write(peer, requests, sizeof requests);
    cr_assert_eq(raw_read_header(peer).length, LARGE);
    undo(old);
    memset(memory, 0xee, LARGE);

    cr_assert(raw_read(peer, got, LARGE));
    cr_assert_eq(memcmp(got, pattern(LARGE, 1), LARGE), 0);
    answer = raw_read_header(peer);
    cr_assert(answer.tag == 2 && answer.status == 7 && answer.length == 0);
    answer = raw_read_header(peer);
    cr_assert(answer.tag == 3 && answer.status == 0 && answer.length == 1);
    cr_assert(raw_read(peer, got, 1) && got[0] == 0xee);
    raw_write(peer, requests[1], 32);
    cr_assert_eq(raw_read_header(peer).status, 7);
}

Test(responder, a_remainder_too_large_to_copy_closes_the_connection)
{
    const size_t size = 64 * MIB + LARGE;
    uint8_t *memory = calloc(1, size);
    struct verbs_mr *key = register_memory(device, memory, size, VERBS_REMOTE_READ);
    uint8_t *got = pattern(MIB, 0);
    size_t count = 0;

    raw_write_header(peer, read_of(key, size, 1));
    raw_read_header(peer);
    undo(key);
    free(memory);
    while (raw_read(peer, got, MIB))
        count += MIB;
    cr_assert_lt(count, LARGE);
    cr_assert_eq(status_of_empty_send(raw_connect(2, 1), 0), 0);
}
