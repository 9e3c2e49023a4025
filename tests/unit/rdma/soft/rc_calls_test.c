/* The software RC device refuses what librdmacm and a real device would, and keeps its limits. */
#include "rc_model.h"

#define ASSERT_NO_OBJECT(call, cause) cr_assert((errno = 0, !(call) && errno == (cause)))

static const uint8_t filler[256];

static struct rdma_conn_param *with_data(uint8_t length)
{
    static struct rdma_conn_param parameters = {.private_data = filler};

    parameters.private_data_len = length;
    return &parameters;
}

static struct ibv_mr *register_first(size_t length, uint64_t iova, int access)
{
    return calls->verbs.reg_mr_iova(model.pd, model.memory, length, iova, access);
}

ROCE_TEST(the_calls_of_the_active_side_work_only_in_order)
{
    cr_assert_eq(calls->create_id(model.events, &model.id, &model, RDMA_PS_TCP), 0);
    cr_assert(model.id->context == &model && model.id->channel == model.events &&
              model.id->ps == RDMA_PS_TCP);
    ASSERT_ERRNO(calls->resolve_addr(model.id, NULL, socket_address(2, SERVICE), 0), EINVAL);
    ASSERT_ERRNO(calls->create_qp(model.id, model.pd, (struct ibv_qp_init_attr[]){qp_attributes()}),
                 EINVAL);
    ASSERT_ERRNO(calls->bind_addr(model.id, socket_address(2, 0)), ENODEV);
    cr_assert_eq(calls->bind_addr(model.id, socket_address(1, 0)), 0);
    cr_assert_geq(ntohs(model.id->route.addr.src_sin.sin_port), 1024);
    ASSERT_ERRNO(calls->bind_addr(model.id, socket_address(1, 0)), EINVAL);
    ASSERT_ERRNO(calls->listen(model.id, 1), EINVAL);
    ASSERT_ERRNO(calls->resolve_addr(model.listener, NULL, socket_address(2, SERVICE), 0), EINVAL);
    ASSERT_ERRNO(calls->resolve_route(model.id, 0), EINVAL);
    cr_assert_eq(calls->resolve_addr(model.id, NULL, socket_address(2, SERVICE), 0), 0);
    cr_assert_eq(calls->resolve_route(model.id, 0), 0);
    ASSERT_ERRNO(calls->connect(model.id, with_data(0)), EINVAL);
    create_qp();
    ASSERT_ERRNO(calls->connect(model.id, with_data(57)), EINVAL);
    cr_assert_eq(post_send(1, range_at(0, 1)), EINVAL);
    cr_assert_eq(calls->connect(model.id, with_data(56)), 0);
    ASSERT_ERRNO(calls->connect(model.id, with_data(0)), EINVAL);
    ASSERT_ERRNO(calls->accept(model.id, with_data(0)), EINVAL);
    ASSERT_ERRNO(calls->reject(model.id, NULL, 0), EINVAL);

    /* Its events go with it. */
    drop_connection();
    cr_assert(is_quiet());
    cr_assert_not(is_readable(model.events->fd, 0));
}

ROCE_TEST(an_address_that_is_no_host_is_not_resolved)
{
    struct sockaddr_in nobody = {.sin_family = AF_INET};

    cr_assert(calls->create_id(model.events, &model.id, NULL, RDMA_PS_TCP) == 0 &&
              calls->bind_addr(model.id, socket_address(1, 0)) == 0 &&
              calls->resolve_addr(model.id, NULL, (struct sockaddr *)&nobody, 0) == 0);
    cr_assert_eq(next_event(RDMA_CM_EVENT_ADDR_ERROR).event.status, -EHOSTUNREACH);
    ASSERT_ERRNO(calls->resolve_addr(model.id, NULL, socket_address(2, SERVICE), 0), EINVAL);
}

ROCE_TEST(a_request_is_answered_once_and_with_data_that_fits)
{
    begin_requested();
    ASSERT_ERRNO(calls->accept(model.id, with_data(0)), EINVAL);
    create_qp();
    ASSERT_ERRNO(calls->accept(model.id, with_data(197)), EINVAL);
    ASSERT_ERRNO(calls->reject(model.id, filler, 149), EINVAL);
    cr_assert_eq(calls->accept(model.id, with_data(196)), 0);
    ASSERT_ERRNO(calls->accept(model.id, with_data(0)), EINVAL);
    cr_assert_eq(raw_read_header(model.peer).length, 196);

    begin_requested();
    cr_assert_eq(calls->reject(model.id, filler, 148), 0);
    ASSERT_ERRNO(calls->reject(model.id, NULL, 0), EINVAL);
    struct raw_header rejection = raw_read_header(model.peer);

    cr_assert(rejection.kind == RAW_REJECT && rejection.status == 28 && rejection.length == 148);
    cr_assert(raw_read(model.peer, pattern(148, 0), 148) && raw_is_closed(model.peer));
    cr_assert(is_quiet());
}

ROCE_TEST(options_have_their_own_sizes)
{
    static const struct {
        int level, name;
        size_t size;
        int result;
    } cases[] = {
        {RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, 1, 0},
        {RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, sizeof(int), -1},
        {RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, sizeof(int), 0},
        {RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, 1, -1},
        {RDMA_OPTION_IB, RDMA_OPTION_ID_TOS, 1, -1},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        errno = 0;
        int result = calls->set_option(model.listener, cases[i].level, cases[i].name, &(int){1},
                                       cases[i].size);

        cr_assert(result == cases[i].result && (result == 0 || errno == EINVAL), "case %zu", i);
    }
}

ROCE_TEST(queues_have_the_documented_depths)
{
    static const uint32_t depths[][3] = {{0, 1, false},     {1, 0, false}, {16385, 1, false},
                                         {1, 16385, false}, {1, 1, true},  {16384, 16384, true}};
    struct ibv_context *context = model.pd->context;
    struct ibv_comp_channel *other = calls->create_comp_channel(context);
    struct ibv_cq *largest = calls->create_cq(context, 65536, NULL, other, 0);
    struct ibv_qp_init_attr attributes = qp_attributes();

    ASSERT_NO_OBJECT(calls->create_cq(context, 65537, NULL, other, 0), EINVAL);
    ASSERT_NO_OBJECT(calls->create_cq(context, 0, NULL, other, 0), EINVAL);
    ASSERT_NO_OBJECT(calls->create_cq(context, 1, NULL, NULL, 0), EINVAL);
    ASSERT_NO_OBJECT(calls->create_cq(context, 1, NULL, other, 1), EINVAL);
    begin_requested();
    attributes.recv_cq = largest;
    ASSERT_ERRNO(calls->create_qp(model.id, model.pd, &attributes), EINVAL);
    attributes = qp_attributes();
    attributes.qp_type = IBV_QPT_UD;
    ASSERT_ERRNO(calls->create_qp(model.id, model.pd, &attributes), EINVAL);
    for (size_t i = 0; i < ARRAY_LENGTH(depths); i++) {
        attributes = qp_attributes();
        attributes.cap = (struct ibv_qp_cap){depths[i][0], depths[i][1], 1, 1, 0};
        if (depths[i][2]) {
            cr_assert_eq(calls->create_qp(model.id, model.pd, &attributes), 0, "case %zu", i);
            cr_assert_lt(model.id->qp->qp_num, 1 << 24);
        }
        ASSERT_ERRNO(calls->create_qp(model.id, model.pd, &attributes), EINVAL);
        if (model.id->qp)
            calls->destroy_qp(model.id);
    }
    calls->destroy_cq(largest);
    calls->destroy_comp_channel(other);
}

ROCE_TEST(ids_and_keys_have_the_documented_limits)
{
    static struct rdma_cm_id *ids[16384 - 1];
    static struct ibv_mr *mrs[262144 - 1];
    size_t made = 0;

    for (size_t i = 0; i < ARRAY_LENGTH(ids); i++)
        made += calls->create_id(model.events, &ids[i], NULL, RDMA_PS_TCP) == 0;
    cr_assert_eq(made, ARRAY_LENGTH(ids));
    ASSERT_ERRNO(calls->create_id(model.events, &model.id, NULL, RDMA_PS_TCP), ENOMEM);
    cr_assert(raw_is_closed(raw_connect(2, 1)));
    while (made > 0)
        calls->destroy_id(ids[--made]);

    for (size_t i = 0; i < ARRAY_LENGTH(mrs); i++)
        made += (mrs[i] = register_first(1, 0, 0)) != NULL;
    cr_assert_eq(made, ARRAY_LENGTH(mrs));
    ASSERT_NO_OBJECT(register_first(1, 0, 0), ENOMEM);
    ASSERT_NO_OBJECT(ibv_alloc_mw(model.pd, IBV_MW_TYPE_2), ENOMEM);
    while (made > 0)
        calls->verbs.dereg_mr(mrs[--made]);
}

ROCE_TEST(the_key_of_an_mr_does_not_soon_return)
{
    static uint32_t keys[1000];

    ASSERT_NO_OBJECT(register_first(0, 0, 0), EINVAL);
    ASSERT_NO_OBJECT(register_first(1, 0, IBV_ACCESS_REMOTE_WRITE), EINVAL);
    ASSERT_NO_OBJECT(ibv_alloc_mw(model.pd, IBV_MW_TYPE_1), EOPNOTSUPP);
    for (size_t i = 0; i < ARRAY_LENGTH(keys); i++) {
        struct ibv_mr *mr = register_first(1, 0, 0);

        keys[i] = mr->rkey;
        calls->verbs.dereg_mr(mr);
        for (size_t j = 0; j < i; j++)
            if (keys[j] == keys[i] || keys[i] == model.mr->rkey)
                cr_assert_fail("MR %zu has a key that was used", i);
    }
}

ROCE_TEST(a_wr_is_refused_if_it_is_malformed_or_its_queue_is_full)
{
    struct ibv_sge ranges[2] = {range_at(0, 1), range_at(1, 1)};
    struct ibv_recv_wr scattered = {.sg_list = ranges, .num_sge = 2};
    struct ibv_recv_wr *refused;

    begin_established();
    cr_assert_eq(ibv_post_recv(model.id->qp, &scattered, &refused), EINVAL);
    cr_assert_eq(post((struct ibv_send_wr){.opcode = IBV_WR_RDMA_READ}), EINVAL);
    cr_assert_eq(post((struct ibv_send_wr){.opcode = IBV_WR_SEND, .sg_list = ranges, .num_sge = 2}),
                 EINVAL);
    cr_assert_eq(
        post((struct ibv_send_wr){.opcode = IBV_WR_LOCAL_INV, .sg_list = ranges, .num_sge = 1}),
        EINVAL);
    for (uint64_t id = 0; id <= DEPTH; id++) {
        cr_assert_eq(post_send(id, ranges[0]), id < DEPTH ? 0 : ENOMEM);
        cr_assert_eq(post_receive(DEPTH + id, ranges[0]), id < DEPTH ? 0 : ENOMEM);
    }
    calls->disconnect(model.id);
    for (uint64_t id = 0; id < 2 * DEPTH; id++)
        next_completion(id, IBV_WC_WR_FLUSH_ERR);
    next_event(RDMA_CM_EVENT_DISCONNECTED);

    /* Even without a signal. */
    cr_assert_eq(post((struct ibv_send_wr){.wr_id = 99, .opcode = IBV_WR_SEND}), 0);
    next_completion(99, IBV_WC_WR_FLUSH_ERR);
}

static bool takes_cq_event(void)
{
    bool was_readable = is_readable(model.channel->fd, 0);
    struct ibv_cq *cq = NULL;
    void *context = NULL;

    errno = 0;
    bool has_event = calls->verbs.get_cq_event(model.channel, &cq, &context) == 0;

    cr_assert(has_event ? cq == model.cq && context == &model : errno == EAGAIN);
    cr_assert(was_readable == has_event && !is_readable(model.channel->fd, 0));
    return has_event;
}

ROCE_TEST(each_arming_gives_one_event_at_the_next_completion)
{
    begin_established();
    calls->disconnect(model.id); /* so each send completes at once */
    post_send(1, range_at(0, 1));
    cr_assert_eq(ibv_req_notify_cq(model.cq, 1), EOPNOTSUPP);
    cr_assert_eq(ibv_req_notify_cq(model.cq, 0), 0);
    cr_assert_not(takes_cq_event());
    post_send(2, range_at(0, 1));
    cr_assert(takes_cq_event());
    post_send(3, range_at(0, 1));
    cr_assert_not(takes_cq_event());

    /* An event that nobody took goes with its CQ. */
    ibv_req_notify_cq(model.cq, 0);
    post_send(4, range_at(0, 1));
    drop_connection();
    calls->destroy_cq(model.cq);
    model.cq = calls->create_cq(model.pd->context, 1, NULL, model.channel, 0);
    ASSERT_ERRNO(calls->verbs.get_cq_event(model.channel, &(struct ibv_cq *){0}, &(void *){0}),
                 EAGAIN);
}

static struct ibv_send_wr bind_of(struct ibv_mw *window, struct ibv_mr *mr, uint32_t length)
{
    return (struct ibv_send_wr){
        .wr_id = 1,
        .opcode = IBV_WR_BIND_MW,
        .send_flags = IBV_SEND_SIGNALED,
        .bind_mw = {window,
                    ibv_inc_rkey(window->rkey),
                    {mr, (uintptr_t)model.memory, length, IBV_ACCESS_REMOTE_WRITE}}};
}

static struct ibv_send_wr invalidation_of(uint32_t rkey)
{
    return (struct ibv_send_wr){.wr_id = 1,
                                .opcode = IBV_WR_LOCAL_INV,
                                .send_flags = IBV_SEND_SIGNALED,
                                .invalidate_rkey = rkey};
}

/* A failure ends the connection, so another takes its place. */
static void expect_status(struct ibv_send_wr request, enum ibv_wc_status status)
{
    cr_assert_eq(post(request), 0);
    next_completion(1, status);
    if (status == IBV_WC_SUCCESS)
        return;
    cr_assert(raw_is_closed(model.peer));
    begin_established();
}

ROCE_TEST(a_window_is_bound_only_if_it_is_free_and_its_mr_allows_it)
{
    struct ibv_mw *window = ibv_alloc_mw(model.pd, IBV_MW_TYPE_2);
    struct ibv_mr *plain = register_first(8, (uintptr_t)model.memory, IBV_ACCESS_LOCAL_WRITE);
    struct ibv_mr *read_only = register_first(8, (uintptr_t)model.memory, IBV_ACCESS_MW_BIND);
    struct ibv_send_wr request = bind_of(window, model.mr, 8);

    begin_established();
    request.imm_data = 1;
    cr_assert_eq(post(request), EINVAL);
    request.imm_data = 0;
    request.bind_mw.rkey += 256;
    expect_status(request, IBV_WC_MW_BIND_ERR);
    expect_status(bind_of(window, plain, 8), IBV_WC_MW_BIND_ERR);
    expect_status(bind_of(window, read_only, 8), IBV_WC_MW_BIND_ERR);
    expect_status(bind_of(window, model.mr, MEMORY_SIZE + 1), IBV_WC_MW_BIND_ERR);
    expect_status(bind_of(&(struct ibv_mw){.rkey = plain->rkey}, model.mr, 8), IBV_WC_MW_BIND_ERR);
    expect_status(bind_of(&(struct ibv_mw){.rkey = 65 << 8}, model.mr, 8), IBV_WC_MW_BIND_ERR);
    expect_status(bind_of(window, model.mr, MEMORY_SIZE), IBV_WC_SUCCESS);
    window->rkey = ibv_inc_rkey(window->rkey);
    expect_status(bind_of(window, model.mr, 8), IBV_WC_MW_BIND_ERR);
    cr_assert_eq(calls->verbs.dereg_mr(model.mr), EBUSY);
    cr_assert(ibv_dealloc_mw(window) == 0 && calls->verbs.dereg_mr(plain) == 0 &&
              calls->verbs.dereg_mr(read_only) == 0);
}

ROCE_TEST(a_window_is_invalidated_once_by_its_own_qp_and_is_no_lkey)
{
    struct ibv_mw *window = ibv_alloc_mw(model.pd, IBV_MW_TYPE_2);
    struct ibv_sge range = range_at(0, 8);

    begin_established();
    expect_status(invalidation_of(0), IBV_WC_LOC_QP_OP_ERR);
    expect_status(bind_of(window, model.mr, 8), IBV_WC_SUCCESS);
    window->rkey = ibv_inc_rkey(window->rkey);
    expect_status(invalidation_of(window->rkey), IBV_WC_SUCCESS);
    expect_status(invalidation_of(window->rkey), IBV_WC_LOC_QP_OP_ERR);
    expect_status(bind_of(window, model.mr, 8), IBV_WC_SUCCESS);
    range.lkey = ibv_inc_rkey(window->rkey);
    expect_status(
        (struct ibv_send_wr){.wr_id = 1, .opcode = IBV_WR_SEND, .sg_list = &range, .num_sge = 1},
        IBV_WC_LOC_PROT_ERR);
    expect_status(invalidation_of(range.lkey), IBV_WC_LOC_QP_OP_ERR);
    ibv_dealloc_mw(window);
}
