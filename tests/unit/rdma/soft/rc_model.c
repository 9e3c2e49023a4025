#include "rc_model.h"

#include <netinet/tcp.h>

#define QUEUED_MAX 32

struct model model;

static struct event events[QUEUED_MAX];
static unsigned events_logged, events_taken;
static struct ibv_wc completions[QUEUED_MAX];
static unsigned completions_logged, completions_taken;

/* It takes an event only when the channel says so: a lost wake-up hangs the test. */
static void drive(void)
{
    struct rdma_cm_event *event;

    if (is_readable(model.events->fd, 0) && calls->get_cm_event(model.events, &event) == 0) {
        struct event *copy = &events[events_logged++ % QUEUED_MAX];

        *copy = (struct event){.event = *event};
        if (event->param.conn.private_data)
            memcpy(copy->data, event->param.conn.private_data, event->param.conn.private_data_len);
        calls->ack_cm_event(event);
    }
    completions_logged += ibv_poll_cq(model.cq, 1, &completions[completions_logged % QUEUED_MAX]);
}

struct event next_event(enum rdma_cm_event_type type)
{
    PUMP_UNTIL(events_taken < events_logged);
    struct event next = events[events_taken++ % QUEUED_MAX];

    cr_assert_eq(next.event.event, type, "%s", rdma_event_str(next.event.event));
    return next;
}

struct ibv_wc next_completion(uint64_t id, enum ibv_wc_status status)
{
    PUMP_UNTIL(completions_taken < completions_logged);
    struct ibv_wc next = completions[completions_taken++ % QUEUED_MAX];

    cr_assert(next.wr_id == id && next.status == status, "WR %d: %s, but expected WR %d: %s",
              (int)next.wr_id, ibv_wc_status_str(next.status), (int)id, ibv_wc_status_str(status));
    return next;
}

bool is_quiet(void)
{
    pump();
    return events_taken == events_logged && completions_taken == completions_logged;
}

struct sockaddr *socket_address(int host, uint16_t port)
{
    static struct sockaddr_in address;

    address = (struct sockaddr_in){AF_INET, htons(port), host_address(host), {0}};
    return (struct sockaddr *)&address;
}

void model_open(enum rc_device_kind kind)
{
    const struct rc_device_options options = {.kind = kind, .address = host_address(1)};
    struct error error;

    suite_begin();
    raw_port = 9870;
    pump_also = drive;
    model = (struct model){
        .is_iwarp = kind == RC_SOFT_IWARP, .memory = pattern(MEMORY_SIZE, 1), .peer = -1};
    cr_assert_eq(calls->open_event_channel(&options, &model.events, &error), 0, "%s", error.text);
    cr_assert(calls->create_id(model.events, &model.listener, &model, RDMA_PS_TCP) == 0 &&
              calls->bind_addr(model.listener, socket_address(1, SERVICE)) == 0 &&
              calls->listen(model.listener, 1) == 0);
    model.pd = calls->alloc_pd(model.listener->verbs);
    model.channel = calls->create_comp_channel(model.pd->context);
    model.cq = calls->create_cq(model.pd->context, QUEUED_MAX, &model, model.channel, 0);
    model.mr = calls->verbs.reg_mr_iova(model.pd, model.memory, MEMORY_SIZE,
                                        (uintptr_t)model.memory, ALL_ACCESS);
}

void model_close(void)
{
    drop_connection();
    cr_assert_eq(calls->dealloc_pd(model.pd), EBUSY);
    cr_assert_eq(calls->verbs.dereg_mr(model.mr), 0);
    cr_assert_eq(calls->dealloc_pd(model.pd), 0);
    calls->destroy_cq(model.cq);
    calls->destroy_comp_channel(model.channel);
    if (model.listener)
        calls->destroy_id(model.listener);
    calls->destroy_event_channel(model.events);
}

void drop_connection(void)
{
    if (model.id && model.id->qp)
        calls->destroy_qp(model.id);
    if (model.id)
        calls->destroy_id(model.id);
    if (model.peer >= 0)
        close(model.peer);
    model.id = NULL;
    model.peer = -1;
    while (ibv_poll_cq(model.cq, 1, completions) > 0)
        continue;
    events_taken = events_logged;
    completions_taken = completions_logged;
}

struct ibv_qp_init_attr qp_attributes(void)
{
    return (struct ibv_qp_init_attr){.send_cq = model.cq,
                                     .recv_cq = model.cq,
                                     .cap = {.max_send_wr = DEPTH, .max_recv_wr = DEPTH},
                                     .qp_type = IBV_QPT_RC};
}

void create_qp(void)
{
    struct ibv_qp_init_attr attributes = qp_attributes();

    cr_assert_eq(calls->create_qp(model.id, model.pd, &attributes), 0);
}

struct raw_header request_header(uint64_t length)
{
    return (struct raw_header){RAW_CONNECT, model.is_iwarp, .requester = PEER_PORT,
                               .responder = SERVICE, .length = length};
}

void begin_requested(void)
{
    drop_connection();
    model.peer = raw_connect(2, 1);
    setsockopt(model.peer, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    raw_write_header(model.peer, request_header(0));
    model.id = next_event(RDMA_CM_EVENT_CONNECT_REQUEST).event.id;
}

void begin_established(void)
{
    begin_requested();
    create_qp();
    cr_assert_eq(calls->accept(model.id, &(struct rdma_conn_param){0}), 0);
    cr_assert_eq(raw_read_header(model.peer).kind, RAW_ACCEPT);
    raw_write_header(model.peer,
                     (struct raw_header){.kind = model.is_iwarp ? RAW_SEND : RAW_READY});
    if (model.is_iwarp) {
        post_receive(0, range_at(0, 1));
        next_completion(0, IBV_WC_SUCCESS);
    }
    next_event(RDMA_CM_EVENT_ESTABLISHED);
}

void begin_resolved(void)
{
    drop_connection();
    cr_assert(calls->create_id(model.events, &model.id, NULL, RDMA_PS_TCP) == 0 &&
              calls->bind_addr(model.id, socket_address(1, 0)) == 0 &&
              calls->resolve_addr(model.id, NULL, socket_address(2, SERVICE), 0) == 0 &&
              calls->resolve_route(model.id, 0) == 0);
    next_event(RDMA_CM_EVENT_ADDR_RESOLVED);
    next_event(RDMA_CM_EVENT_ROUTE_RESOLVED);
    create_qp();
}

struct ibv_sge range_at(size_t offset, uint32_t length)
{
    return (struct ibv_sge){(uintptr_t)model.memory + offset, length, model.mr->lkey};
}

int post(struct ibv_send_wr request)
{
    struct ibv_send_wr *refused = NULL;
    int cause = ibv_post_send(model.id->qp, &request, &refused);

    cr_assert(cause == 0 || refused == &request);
    return cause;
}

int post_send(uint64_t id, struct ibv_sge range)
{
    return post((struct ibv_send_wr){.wr_id = id,
                                     .sg_list = &range,
                                     .num_sge = 1,
                                     .opcode = IBV_WR_SEND,
                                     .send_flags = IBV_SEND_SIGNALED});
}

int post_receive(uint64_t id, struct ibv_sge range)
{
    struct ibv_recv_wr request = {.wr_id = id, .sg_list = &range, .num_sge = 1};
    struct ibv_recv_wr *refused = NULL;
    int cause = ibv_post_recv(model.id->qp, &request, &refused);

    cr_assert(cause == 0 || refused == &request);
    return cause;
}
