/* The software RC device's frames, as docs/reference/software-device.md gives them. */
#include "rc_model.h"

/* More than the two sockets of a connection can hold. */
#define LARGE (12 * MIB)

static void write_frame(struct raw_header header, const void *data)
{
    uint8_t bytes[32 + 256];

    raw_encode(header, bytes);
    memcpy(bytes + 32, data, header.length);
    raw_write(model.peer, bytes, 32 + header.length);
}

static void write_slowly(struct raw_header header, const char *data)
{
    uint8_t bytes[32];

    raw_encode(header, bytes);
    for (size_t i = 0; i < 32 + header.length; i++) {
        cr_assert(is_quiet());
        raw_write(model.peer, i < 32 ? (const void *)&bytes[i] : &data[i - 32], 1);
    }
}

static void expect_answer(uint64_t successes, enum ibv_wc_status status)
{
    struct raw_header answer = raw_read_header(model.peer);

    cr_assert(answer.kind == RAW_ANSWER && answer.tag == successes && answer.status == status &&
                  answer.length == 0,
              "kind %d, tag %d, status %d", (int)answer.kind, (int)answer.tag, (int)answer.status);
}

static void answer(uint64_t successes, enum ibv_wc_status status)
{
    raw_write_header(model.peer, (struct raw_header){RAW_ANSWER, status, .tag = successes});
}

MODEL_TEST(a_request_that_comes_byte_by_byte_names_both_ends)
{
    model.peer = raw_connect(2, 1);
    write_slowly(request_header(2), "hi");
    struct event request = next_event(RDMA_CM_EVENT_CONNECT_REQUEST);

    model.id = request.event.id;
    cr_assert_eq(request.event.param.conn.private_data_len, model.is_iwarp ? 2 : 56);
    cr_assert_str_eq((char *)request.data, "hi");
    cr_assert_eq(model.id->context, &model);
    cr_assert_arr_eq(&model.id->route.addr.src_sin, socket_address(1, SERVICE), 8);
    cr_assert_arr_eq(&model.id->route.addr.dst_sin, socket_address(2, PEER_PORT), 8);
}

MODEL_TEST(a_bad_request_closes_its_connection_with_no_event)
{
    struct raw_header bad[] = {request_header(57),  request_header(0),    request_header(0),
                               {.kind = RAW_READY}, {.kind = RAW_ACCEPT}, {.kind = RAW_REJECT}};
    struct raw_header elsewhere = request_header(0);

    bad[1].status ^= 1;
    bad[2].kind = RAW_SEND;
    for (size_t i = 0; i < ARRAY_LENGTH(bad); i++) {
        model.peer = raw_connect(2, 1);
        write_frame(bad[i], model.memory);
        cr_assert(raw_is_closed(model.peer) && is_quiet(), "case %zu", i);
    }
    model.peer = raw_connect(2, 1);
    raw_write_header(model.peer, request_header(197)); /* its data is not awaited */
    cr_assert(raw_is_closed(model.peer));

    elsewhere.responder++;
    model.peer = raw_connect(2, 1);
    raw_write_header(model.peer, elsewhere);
    struct raw_header rejection = raw_read_header(model.peer);

    cr_assert(rejection.kind == RAW_REJECT && rejection.status == 8 && raw_is_closed(model.peer));

    model.peer = raw_connect(2, 1);
    write_frame(request_header(56), model.memory);
    model.id = next_event(RDMA_CM_EVENT_CONNECT_REQUEST).event.id;
}

ROCE_TEST(requests_that_nobody_has_taken_go_with_the_listener)
{
    int peers[] = {raw_connect(2, 1), raw_connect(2, 1), raw_connect(2, 1)};
    size_t closed = 0;

    for (size_t i = 0; i < ARRAY_LENGTH(peers); i++)
        raw_write_header(peers[i], request_header(0));
    model.id = next_event(RDMA_CM_EVENT_CONNECT_REQUEST).event.id;
    calls->destroy_id(model.listener);
    model.listener = NULL;
    while (closed < 2) {
        closed = 0;
        for (size_t i = 0; i < ARRAY_LENGTH(peers); i++)
            closed += is_readable(peers[i], 0);
        cr_assert(is_quiet());
    }
    model.peer = raw_connect(2, 1);
    raw_write_header(model.peer, request_header(0));
    cr_assert_eq(raw_read_header(model.peer).status, 8);
}

ROCE_TEST(only_the_oldest_silent_connection_makes_way_and_only_at_the_limit)
{
    int silent[257];

    begin_requested(); /* it has spoken, and so does not count */
    for (size_t i = 0; i < ARRAY_LENGTH(silent); i++) {
        cr_assert(i == 0 || !is_readable(silent[0], 0), "%zu", i);
        silent[i] = raw_connect(2, 1);
        pump();
    }
    cr_assert(raw_is_closed(silent[0]));
    cr_assert(!is_readable(silent[1], 0) && !is_readable(model.peer, 0));
}

ROCE_TEST(an_accept_must_be_followed_by_ready)
{
    for (int closes = 0; closes < 2; closes++) {
        begin_requested();
        create_qp();
        calls->accept(model.id, &(struct rdma_conn_param){0});
        raw_read_header(model.peer);
        cr_assert(is_quiet());
        if (closes)
            shutdown(model.peer, SHUT_WR);
        else
            raw_write_header(model.peer, request_header(0));
        cr_assert_eq(next_event(RDMA_CM_EVENT_UNREACHABLE).event.status,
                     closes ? -ECONNRESET : -EPROTO);
    }
}

static void connect_to(int listener)
{
    begin_resolved();
    post_receive(1, range_at(0, 8));
    calls->connect(model.id, &(struct rdma_conn_param){.private_data = "a", .private_data_len = 1});
    model.peer = raw_accept(listener);
    struct raw_header request = raw_read_header(model.peer);
    char data;

    cr_assert(request.kind == RAW_CONNECT && request.status == model.is_iwarp &&
              request.requester == ntohs(model.id->route.addr.src_sin.sin_port) &&
              request.responder == SERVICE && request.length == 1);
    cr_assert(raw_read(model.peer, &data, 1) && data == 'a');
}

MODEL_TEST(the_active_side_takes_an_accept_or_a_reject_and_nothing_else)
{
    static const struct raw_header bad[] = {
        {RAW_REJECT, 28, .length = 149}, {RAW_ACCEPT, .length = 197}, {.kind = RAW_READY}};
    int listener = raw_listen(2);

    connect_to(listener);
    write_frame((struct raw_header){RAW_ACCEPT, .length = 196}, model.memory);
    cr_assert_arr_eq(next_event(RDMA_CM_EVENT_ESTABLISHED).data, model.memory, 196);
    calls->disconnect(model.id);
    cr_assert(model.is_iwarp || raw_read_header(model.peer).kind == RAW_READY);
    cr_assert(raw_is_closed(model.peer));

    connect_to(listener);
    write_frame((struct raw_header){RAW_REJECT, 28, .length = 148}, model.memory);
    struct event rejection = next_event(RDMA_CM_EVENT_REJECTED);

    cr_assert_eq(rejection.event.status, model.is_iwarp ? -ECONNREFUSED : 28);
    cr_assert_arr_eq(rejection.data, model.memory, 148);
    next_completion(1, IBV_WC_WR_FLUSH_ERR);
    cr_assert(raw_is_closed(model.peer) && is_quiet());

    for (size_t i = 0; i < ARRAY_LENGTH(bad); i++) {
        connect_to(listener);
        write_frame(bad[i], model.memory);
        cr_assert_eq(next_event(RDMA_CM_EVENT_UNREACHABLE).event.status, -EPROTO, "case %zu", i);
    }
}

MODEL_TEST(frames_that_come_byte_by_byte_are_placed_and_answered_on_roce)
{
    begin_established();
    post_receive(1, range_at(0, 4));
    write_slowly((struct raw_header){RAW_WRITE, .length = 3, .key = model.mr->rkey,
                                     .address = (uintptr_t)model.memory + 4},
                 "efg");
    if (!model.is_iwarp)
        expect_answer(1, IBV_WC_SUCCESS);
    write_slowly((struct raw_header){RAW_SEND, .length = 4}, "abcd");
    cr_assert_eq(next_completion(1, IBV_WC_SUCCESS).byte_len, 4);
    cr_assert_arr_eq(model.memory, "abcdefg", 7);
    if (!model.is_iwarp)
        expect_answer(1, IBV_WC_SUCCESS);
    calls->destroy_qp(model.id);
    cr_assert(raw_is_closed(model.peer));
}

MODEL_TEST(only_roce_follows_the_iova_of_an_mr)
{
    struct ibv_mr *mr = calls->verbs.reg_mr_iova(model.pd, model.memory, 8, 4096, ALL_ACCESS);

    begin_established();
    write_frame((struct raw_header){RAW_WRITE, .length = 2, .key = mr->rkey,
                                    .address = model.is_iwarp ? (uintptr_t)model.memory : 4096},
                "ok");
    PUMP_UNTIL(memcmp(model.memory, "ok", 2) == 0);
    calls->verbs.dereg_mr(mr);
}

MODEL_TEST(a_violation_is_named_on_roce_and_breaks_the_connection)
{
    const struct {
        struct raw_header frame;
        struct ibv_sge receive;
        enum ibv_wc_status ours, theirs;
    } cases[] = {
        {{RAW_SEND, .length = 1}, {0}, IBV_WC_SUCCESS, IBV_WC_RNR_RETRY_EXC_ERR},
        {{RAW_SEND, .length = 9}, range_at(0, 8), IBV_WC_LOC_LEN_ERR, IBV_WC_REM_INV_REQ_ERR},
        {{RAW_SEND, .length = 1}, range_at(MEMORY_SIZE, 1), IBV_WC_LOC_PROT_ERR, IBV_WC_REM_OP_ERR},
        {{RAW_WRITE, .length = 1}, range_at(0, 8), IBV_WC_WR_FLUSH_ERR, IBV_WC_REM_ACCESS_ERR},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        uint8_t frames[2][32];

        begin_established();
        if (cases[i].ours)
            post_receive(1, cases[i].receive);
        raw_encode((struct raw_header){.kind = RAW_WRITE}, frames[0]);
        raw_encode(cases[i].frame, frames[1]);
        raw_write(model.peer, frames, sizeof frames);
        if (!model.is_iwarp)
            expect_answer(1, cases[i].theirs);
        if (cases[i].ours)
            next_completion(1, cases[i].ours);
        next_event(RDMA_CM_EVENT_DISCONNECTED);
        cr_assert(raw_is_closed(model.peer) && is_quiet(), "case %zu", i);
    }
    cr_assert_arr_eq(model.memory, pattern(MEMORY_SIZE, 1), MEMORY_SIZE);
}

MODEL_TEST(an_invalid_frame_disconnects_and_only_iwarp_flushes_by_itself)
{
    const struct raw_header bad[] = {{.kind = RAW_READ},
                                     {.kind = RAW_READY},
                                     {RAW_ANSWER, .tag = !model.is_iwarp},
                                     {RAW_ANSWER, .length = 1},
                                     {RAW_ANSWER, .status = IBV_WC_REM_ACCESS_ERR},
                                     {.kind = RAW_SEND}};

    for (size_t i = 0; i < ARRAY_LENGTH(bad); i++) {
        uint8_t bytes[32];

        begin_established();
        post_receive(1, range_at(0, 8));
        raw_encode(bad[i], bytes);
        if (i == ARRAY_LENGTH(bad) - 1)
            bytes[3] = 0; /* the magic */
        raw_write(model.peer, bytes, sizeof bytes);
        cr_assert(raw_is_closed(model.peer), "case %zu", i);
        next_event(RDMA_CM_EVENT_DISCONNECTED);
        if (!model.is_iwarp) {
            cr_assert(is_quiet(), "case %zu", i);
            calls->disconnect(model.id);
        }
        next_completion(1, IBV_WC_WR_FLUSH_ERR);
    }
}

ROCE_TEST(an_answer_completes_as_many_sends_as_it_counts)
{
    begin_established();
    post((struct ibv_send_wr){.opcode = IBV_WR_SEND}); /* not signalled */
    for (uint64_t id = 1; id < DEPTH; id++)
        post_send(id, range_at(0, 0));
    for (int i = 0; i < DEPTH; i++)
        cr_assert_eq(raw_read_header(model.peer).kind, RAW_SEND);
    cr_assert(is_quiet());
    answer(2, IBV_WC_SUCCESS);
    next_completion(1, IBV_WC_SUCCESS);
    cr_assert(is_quiet());
    answer(3, IBV_WC_SUCCESS); /* only two are left */
    next_event(RDMA_CM_EVENT_DISCONNECTED);
    cr_assert(is_quiet());
}

ROCE_TEST(the_status_of_an_answer_fails_the_next_send_and_never_blames_our_device)
{
    static const enum ibv_wc_status statuses[][2] = {
        {IBV_WC_RNR_RETRY_EXC_ERR, IBV_WC_RNR_RETRY_EXC_ERR},
        {IBV_WC_REM_ACCESS_ERR, IBV_WC_REM_ACCESS_ERR},
        {IBV_WC_REM_INV_REQ_ERR, IBV_WC_REM_INV_REQ_ERR},
        {IBV_WC_LOC_PROT_ERR, IBV_WC_REM_OP_ERR},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(statuses); i++) {
        begin_established();
        for (uint64_t id = 1; id <= 3; id++)
            post_send(id, range_at(0, 0));
        answer(1, statuses[i][0]);
        next_completion(1, IBV_WC_SUCCESS);
        next_completion(2, statuses[i][1]);
        next_completion(3, IBV_WC_WR_FLUSH_ERR);
        next_event(RDMA_CM_EVENT_DISCONNECTED);
    }
}

ROCE_TEST(an_answer_counts_though_a_write_finds_the_connection_reset)
{
    begin_established();
    post_send(1, range_at(0, 0));
    answer(0, IBV_WC_REM_ACCESS_ERR);
    raw_await_arrival(model.peer);
    raw_reset(model.peer);
    model.peer = -1;
    post_send(2, range_at(0, 0));
    next_completion(1, IBV_WC_REM_ACCESS_ERR);
    next_event(RDMA_CM_EVENT_DISCONNECTED);
}

ROCE_TEST(answers_wait_for_the_end_of_a_long_write_and_may_not_pile_up)
{
    static uint8_t empty_writes[16384][32];
    uint8_t *source = pattern(LARGE, 2);
    uint8_t *got = pattern(LARGE, 3);
    struct ibv_mr *mr = calls->verbs.reg_mr_iova(model.pd, source, LARGE, 0, 0);
    struct ibv_sge range = {0, LARGE, mr->lkey};
    const struct ibv_send_wr write = {
        .sg_list = &range, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .wr.rdma = {77, 88}};

    for (size_t i = 0; i < ARRAY_LENGTH(empty_writes); i++)
        raw_encode((struct raw_header){.kind = RAW_WRITE}, empty_writes[i]);
    begin_established();
    post(write);
    post_receive(1, range_at(0, 1));
    raw_write(model.peer, empty_writes, sizeof empty_writes - 32);
    raw_write_header(model.peer, (struct raw_header){.kind = RAW_SEND});
    next_completion(1, IBV_WC_SUCCESS);
    struct raw_header header = raw_read_header(model.peer);

    cr_assert(header.kind == RAW_WRITE && header.length == LARGE && header.address == 77 &&
              header.key == 88);
    cr_assert(raw_read(model.peer, got, LARGE) && memcmp(got, source, LARGE) == 0);
    expect_answer(16384, IBV_WC_SUCCESS);
    pump();
    cr_assert_not(is_readable(model.channel->fd, 0));

    begin_established();
    post(write);
    raw_write(model.peer, empty_writes, sizeof empty_writes);
    raw_write(model.peer, empty_writes, 32);
    next_event(RDMA_CM_EVENT_DISCONNECTED);
    calls->verbs.dereg_mr(mr);
}
