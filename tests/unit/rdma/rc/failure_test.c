/* What the RC layer asks of rdma_cm and of a device, and what it makes of their failures. */
#include "rdma/rc/internal.h"
#include "rdma/soft/rc/model.h"
#include "support.h"

#include <errno.h>
#include <unistd.h>

#define FAILS(cause) (errno = (cause), -1)

/* The software device's, but for the calls that a test replaces. */
static struct rc_provider provider;
static const struct rc_provider *const soft = &rc_soft_provider;
static int cause;

static void intercept(void)
{
    provider = *soft;
    bench.device->provider = &provider;
    bench.device->verbs.provider = &provider.verbs;
}

static struct end *connect_to_self(void)
{
    return start_connect(bench.options.address, "request");
}

static void expect_failure(struct end *end, enum rc_failure_kind kind, const char *words)
{
    STEP_UNTIL(!end->connection);
    cr_assert(end->has_failed && end->failure.kind == kind &&
                  strstr(end->failure.cause.text, words),
              "expected %d '%s', but got %d '%s'", kind, words, end->failure.kind,
              end->failure.cause.text);
}

static void refuse_at_once(struct rc_connection *connection, const struct rc_request *request)
{
    rc_reject(connection, &request->data);
}

static unsigned binds, binds_to_fail;
static uint16_t ports[513];
static int options[2] = {-1, -1};
static struct rdma_conn_param asked;

static int note_bind(struct rdma_cm_id *id, struct sockaddr *address)
{
    cr_assert_lt(binds, ARRAY_LENGTH(ports));
    ports[binds] = ntohs(((struct sockaddr_in *)(void *)address)->sin_port);
    return binds++ < binds_to_fail ? FAILS(cause) : soft->bind_addr(id, address);
}

static int note_option(struct rdma_cm_id *id, int level, int name, void *value, size_t size)
{
    options[name == RDMA_OPTION_ID_TOS] = size == 1 ? *(uint8_t *)value : *(int *)value;
    return soft->set_option(id, level, name, value, size);
}

static int note_connect(struct rdma_cm_id *id, struct rdma_conn_param *parameters)
{
    asked = *parameters;
    return cause ? FAILS(cause) : soft->connect(id, parameters);
}

ROCE_RC_TEST(each_privileged_port_is_tried_once_and_then_any_port)
{
    static const struct {
        int cause;
        unsigned failures;
        bool is_privileged;
    } cases[] = {
        {0, 0, true}, {EADDRNOTAVAIL, 511, true}, {EADDRINUSE, 512, false}, {EACCES, 1, false}};

    intercept();
    provider.bind_addr = note_bind;
    bench.take_request = refuse_at_once;
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        bool seen[1024] = {false};

        binds = 0;
        binds_to_fail = cases[i].failures;
        cause = cases[i].cause;
        expect_failure(connect_to_self(), RC_REJECTED, "refused");
        cr_assert(binds == binds_to_fail + 1 && (ports[binds - 1] > 0) == cases[i].is_privileged);
        for (unsigned j = 0; j < binds_to_fail + cases[i].is_privileged; j++) {
            if (ports[j] < 512 || ports[j] > 1023 || seen[ports[j]])
                cr_assert_fail("port %u", ports[j]);
            seen[ports[j]] = true;
        }
    }
    binds = 0;
    binds_to_fail = 2;
    expect_failure(connect_to_self(), RC_LOCAL_ERROR, "cannot bind");
}

ROCE_RC_TEST(the_options_of_a_connection_reach_rdma_cm)
{
    intercept();
    provider.set_option = note_option;
    provider.connect = note_connect;
    bench.defaults.tos = 104;
    connect_pair();
    cr_assert(options[0] == 1 && options[1] == -1);
    cr_assert(asked.retry_count == 5 && asked.rnr_retry_count == 1);
    bench.defaults.has_tos = true;
    connect_pair();
    cr_assert_eq(options[1], 104);
}

static int fail_address(struct rdma_cm_id *id, struct sockaddr *from, struct sockaddr *to, int time)
{
    (void)id, (void)from, (void)to, (void)time;
    return FAILS(ENETDOWN);
}

static int fail_route(struct rdma_cm_id *id, int time)
{
    (void)id, (void)time;
    return FAILS(ENETDOWN);
}

static int fail_receives(struct ibv_qp *qp, struct ibv_recv_wr *request,
                         struct ibv_recv_wr **refused)
{
    (void)qp;
    *refused = request;
    return cause;
}

ROCE_RC_TEST(a_call_that_fails_while_connecting_is_named)
{
    intercept();
    provider.accept = note_connect;
    struct end *active = connect_to_self();

    cause = EINVAL;
    expect_failure(accept_next("answer"), RC_DISCONNECTED, "cannot accept");
    expect_failure(active, RC_UNREACHABLE, "did not come up");
    provider.connect = note_connect;
    expect_failure(connect_to_self(), RC_UNREACHABLE, "cannot send a connection request");
    cause = ECONNREFUSED;
    expect_failure(connect_to_self(), RC_REJECTED, "refused");
    bench.device->verbs.context->ops.post_recv = fail_receives;
    expect_failure(connect_to_self(), RC_LOCAL_ERROR, "cannot post receives");
    provider.resolve_route = fail_route;
    expect_failure(connect_to_self(), RC_UNREACHABLE, "route to the peer: Network is down");
    provider.resolve_addr = fail_address;
    expect_failure(connect_to_self(), RC_UNREACHABLE, "address: Network is down");
}

/* Each event of the type `from` becomes another. */
static struct event_change {
    enum rdma_cm_event_type from, to;
    int status;
    enum rc_failure_kind kind;
    const char *words;
} change;

static int get_changed_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
    int status = soft->get_cm_event(channel, event);

    if (status == 0 && (*event)->event == change.from) {
        (*event)->event = change.to;
        (*event)->status = change.status;
    }
    return status;
}

ROCE_RC_TEST(each_event_that_ends_a_connection_has_its_cause)
{
    static const struct event_change cases[] = {
        {.to = RDMA_CM_EVENT_ADDR_ERROR, -ETIMEDOUT, RC_UNREACHABLE, "address: Connection timed"},
        {.to = RDMA_CM_EVENT_ROUTE_ERROR, -ETIMEDOUT, RC_UNREACHABLE, "route: Connection timed"},
        {.to = RDMA_CM_EVENT_CONNECT_ERROR,
         -ETIMEDOUT,
         RC_UNREACHABLE,
         "come up: Connection timed"},
        {.to = RDMA_CM_EVENT_REJECTED, 10, RC_UNREACHABLE, "reason 10"},
        {.to = RDMA_CM_EVENT_REJECTED, 8, RC_NO_LISTENER, "nothing listens"},
        {.to = RDMA_CM_EVENT_DISCONNECTED, 0, RC_DISCONNECTED, "disconnected"},
    };

    intercept();
    provider.get_cm_event = get_changed_event;
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        change = cases[i];
        change.from = RDMA_CM_EVENT_ADDR_RESOLVED;
        expect_failure(connect_to_self(), change.kind, change.words);
    }
    change = (struct event_change){RDMA_CM_EVENT_UNREACHABLE, RDMA_CM_EVENT_REJECTED, .status = 28};
    struct end *active = connect_to_self();

    STEP_UNTIL(bench.requester);
    struct end *passive = accept_next("answer");

    worker_catch_up(&bench.registrar);
    rc_close(active->connection);
    worker_catch_up(&bench.registrar);
    expect_failure(passive, RC_DISCONNECTED, "gave up");
}

static int (*real_poll)(struct ibv_cq *cq, int most, struct ibv_wc *completions);
static enum ibv_wc_status planted_status;

/* Fails the next completion of a SEND. */
static int poll_with_failure(struct ibv_cq *cq, int most, struct ibv_wc *completions)
{
    int count = real_poll(cq, most, completions);

    for (int i = 0; i < count && planted_status; i++) {
        if (completions[i].byte_len == 0) {
            completions[i].status = planted_status;
            planted_status = IBV_WC_SUCCESS;
        }
    }
    return count;
}

ROCE_RC_TEST(each_status_of_a_completion_has_its_cause_and_fails_all_that_follow)
{
    static const struct {
        enum ibv_wc_status status;
        enum rc_failure_kind kind;
        const char *words;
    } cases[] = {
        {IBV_WC_WR_FLUSH_ERR, RC_DISCONNECTED, "does not allow"},
        {IBV_WC_LOC_LEN_ERR, RC_DISCONNECTED, "too long"},
        {IBV_WC_RETRY_EXC_ERR, RC_UNREACHABLE, "stopped acknowledging"},
        {IBV_WC_RNR_RETRY_EXC_ERR, RC_REFUSED, "no receive"},
        {IBV_WC_REM_ACCESS_ERR, RC_REFUSED, "rkey"},
        {IBV_WC_REM_INV_REQ_ERR, RC_REFUSED, "could not take"},
        {IBV_WC_REM_OP_ERR, RC_REFUSED, "could not take"},
        {IBV_WC_FATAL_ERR, RC_LOCAL_ERROR, "fatal"},
    };

    real_poll = bench.device->verbs.context->ops.poll_cq;
    bench.device->verbs.context->ops.poll_cq = poll_with_failure;
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct pair pair = connect_pair();

        planted_status = cases[i].status;
        send_text(pair.active, "one", 1);
        send_text(pair.active, "two", 2);
        expect_failure(pair.active, cases[i].kind, cases[i].words);
        cr_assert(pair.active->completion_count == 2 && !pair.active->completions[0].ok &&
                  !pair.active->completions[1].ok);
        STEP_UNTIL(!pair.passive->connection);
    }
}

static int fail_sends(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **refused)
{
    (void)qp;
    *refused = request;
    return cause;
}

ROCE_RC_TEST(a_post_that_is_refused_fails_the_connection)
{
    struct pair pairs[] = {connect_pair(), connect_pair(), connect_pair()};
    struct ibv_context_ops *operations = &bench.device->verbs.context->ops;

    cause = ENOMEM;
    operations->post_recv = fail_receives;
    send_text(pairs[0].active, "to be reposted", 0);
    expect_failure(pairs[0].passive, RC_LOCAL_ERROR, "no more work requests");

    cause = -ENOTCONN; /* as siw gives it */
    operations->post_send = fail_sends;
    send_text(pairs[1].active, "refused", 0);
    expect_failure(pairs[1].active, RC_DISCONNECTED, "no more work requests");
    cr_assert(pairs[1].active->completion_count == 1 && !pairs[1].active->completions[0].ok);

    /* If the CQ has the cause by then, it counts. */
    send_text(pairs[2].active, "refused", 0);
    soft->disconnect(pairs[2].active->connection->id);
    pairs[2].active->connection->flush.run(&pairs[2].active->connection->flush);
    expect_failure(pairs[2].active, RC_DISCONNECTED, "does not allow");
}

static unsigned calls_offline, calls_online;

/* Defines a call that notes whether its thread holds up RCU's grace periods. */
#define WATCHED(type, name, call, parameters, arguments)                \
    static type name parameters                                         \
    {                                                                   \
        ++*(urcu_qsbr_read_ongoing() ? &calls_online : &calls_offline); \
        return soft->call arguments;                                    \
    }

WATCHED(int, watch_bind, bind_addr, (struct rdma_cm_id * id, struct sockaddr *to), (id, to))
WATCHED(int, watch_route, resolve_route, (struct rdma_cm_id * id, int time), (id, time))
WATCHED(int, watch_destroy, destroy_id, (struct rdma_cm_id * id), (id))
WATCHED(int, watch_events, get_cm_event,
        (struct rdma_event_channel * channel, struct rdma_cm_event **event), (channel, event))
WATCHED(int, watch_deregister, verbs.dereg_mr, (struct ibv_mr * mr), (mr))
WATCHED(struct ibv_mr *, watch_register, verbs.reg_mr_iova,
        (struct ibv_pd * pd, void *memory, size_t length, uint64_t iova, int access),
        (pd, memory, length, iova, access))

SOFT_RC_TEST(a_call_that_may_block_on_firmware_holds_up_no_grace_period)
{
    struct verbs_region *sink = make_region(100, 0);
    static struct grant grant;

    intercept();
    provider.bind_addr = watch_bind;
    provider.resolve_route = watch_route;
    provider.destroy_id = watch_destroy;
    provider.get_cm_event = watch_events;
    provider.verbs.reg_mr_iova = watch_register;
    provider.verbs.dereg_mr = watch_deregister;
    struct pair pair = connect_pair();

    make_grant(pair.passive, &grant, sink, 0, 100);
    rc_revoke(pair.passive->connection, &grant.grant);
    STEP_UNTIL(grant.revocations == 1);
    rc_close(pair.active->connection);
    bench.take_request = refuse_at_once;
    expect_failure(connect_to_self(), RC_REJECTED, "refused");
    cr_assert(calls_offline > 0 && calls_online == 0);
}

static unsigned cq_count;
static int cq_sizes[8];

static struct ibv_cq *note_cq(struct ibv_context *context, int entries, void *cq_context,
                              struct ibv_comp_channel *channel, int vector)
{
    cq_sizes[cq_count++ % ARRAY_LENGTH(cq_sizes)] = entries;
    return soft->create_cq(context, entries, cq_context, channel, vector);
}

ROCE_RC_TEST(cqs_grow_fourfold_up_to_the_limit_and_their_room_is_used_again)
{
    intercept();
    provider.create_cq = note_cq;
    bench.device->cq_size_max = 5000;
    bench.defaults.writes = 512 - 8 - 8 - 2 * 2; /* so a pair fills the first CQ */
    for (int round = 0; round < 2; round++) {
        struct pair pair = connect_pair();

        rc_close(pair.active->connection);
        STEP_UNTIL(!pair.active->connection && !pair.passive->connection);
    }
    cr_assert_eq(cq_count, 1);
    bench.defaults.writes = 4000;
    connect_pair();
    cr_assert_eq(cq_count, 3);
    cr_assert(cq_sizes[0] == 1024 && cq_sizes[1] == 4096 && cq_sizes[2] == 5000);
}

SOFT_RC_TEST(frames_that_came_before_a_disconnect_are_all_delivered)
{
    bench.defaults.sends = bench.defaults.receives = 150; /* more than one poll takes */
    struct pair pair = connect_pair();

    for (unsigned i = 0; i < 150; i++)
        send_text(pair.active, "last words", i);
    worker_step(&bench.worker, monotonic_now());
    rc_close(pair.active->connection);
    expect_failure(pair.passive, RC_DISCONNECTED, "disconnected");
    cr_assert_eq(pair.passive->frame_count, 150);
}

SOFT_RC_TEST(a_shortage_at_any_step_of_connecting_ends_both_sides_and_leaks_nothing)
{
    bool has_failed = true;

    for (int successes = 0; has_failed; successes++) {
        struct end *active = connect_to_self();
        struct end *passive = NULL;

        resources_fail_after(successes);
        STEP_UNTIL(!active->connection || bench.requester);
        has_failed = resources_have_failed();
        cr_assert_eq(active->has_failed, has_failed, "after %d", successes);
        if (bench.requester) {
            rc_reject(bench.requester, &bench.request->data);
            bench.requester = NULL;
            STEP_UNTIL(!active->connection);
        }
        if (successes > 10) /* more than accepting takes */
            continue;
        active = connect_to_self();
        passive = accept_next("answer");
        resources_fail_after(successes);
        STEP_UNTIL(!active->connection || active->is_established);
        if (resources_have_failed()) {
            expect_failure(active, RC_REJECTED, "refused");
            expect_failure(passive, RC_LOCAL_ERROR, "memory");
        }
    }
}

SOFT_RC_TEST(a_shortage_while_opening_is_named_and_leaks_nothing)
{
    struct rc_device_options other = bench.options;
    struct rc_device *device;
    struct rc_cq *cq;
    struct error error;
    int status = -1;

    other.address.s_addr ^= htonl(0x00c00000);
    for (int successes = 0; status < 0; successes++) {
        error.text[0] = '\0';
        resources_fail_after(successes);
        status = rc_device_open(&other, &device, &error);
        if (status == 0) {
            status = rc_cq_create(device, &bench.worker, 5, &bench.cq->handlers, &cq, &error);
            if (status == 0)
                rc_cq_destroy(cq);
            rc_device_close(device);
        }
        cr_assert(status == 0 || (status == -ENOMEM && strstr(error.text, "memory")), "%s",
                  error.text);
        resources_have_failed();
    }
}

static unsigned stuck_tries;

static int deregister_late(struct ibv_mr *mr)
{
    return stuck_tries++ < 4 ? EBUSY : soft->verbs.dereg_mr(mr);
}

static void a_grant_fails_alone_without_an_mr_but_a_stuck_one_loses_the_device(void)
{
    struct pair pair = connect_pair();
    struct verbs_region *sink = make_region(100, 0);
    static struct grant grant;

    resources_fail_after(0);
    start_grant(pair.passive, &grant, sink, 0, 100);
    cr_assert_eq(rc_grant_room(pair.passive->connection), 1);
    STEP_UNTIL(grant.status == -ENOMEM);
    cr_assert(!grant.grant.window && rc_grant_room(pair.passive->connection) == 2);

    make_grant(pair.passive, &grant, sink, 0, 100);
    intercept();
    provider.verbs.dereg_mr = deregister_late;
    rc_revoke(pair.passive->connection, &grant.grant);
    expect_failure(pair.active, RC_LOCAL_ERROR, "did not revoke");
    STEP_UNTIL(bench.losses == 1 && grant.revocations == 1);
}

RC_TEST_ON(iwarp, a_grant_fails_alone_without_an_mr_but_a_stuck_one_loses_the_device, RC_SOFT_IWARP)

ROCE_RC_TEST(a_loss_is_not_reported_after_a_stop_and_fails_a_request_that_waits)
{
    struct end *active = connect_to_self();

    STEP_UNTIL(bench.requester);
    soft_rc_raise(rc_device_verbs(bench.device), RDMA_CM_EVENT_TIMEWAIT_EXIT);
    soft_rc_raise(rc_device_verbs(bench.device), RDMA_CM_EVENT_DEVICE_REMOVAL);
    rc_device_stop(bench.device);
    expect_failure(active, RC_LOCAL_ERROR, "removed");
    expect_failure(accept_next("answer"), RC_LOCAL_ERROR, "removed");
    cr_assert_eq(bench.losses, 0);
}

ROCE_RC_TEST(a_device_can_be_closed_before_its_loss_is_reported)
{
    struct rc_device_options other = bench.options;
    struct rc_device *device;
    struct error error;

    other.address.s_addr ^= htonl(0x00c00000);
    cr_assert_eq(rc_device_open(&other, &device, &error), 0);
    rc_device_start(device);
    soft_rc_raise(rc_device_verbs(device), RDMA_CM_EVENT_ADDR_CHANGE);
    while (!device->lost_cause)
        worker_step(&bench.registrar, monotonic_now());
    rc_device_close(device);
    step();
    cr_assert_eq(bench.losses, 0);
}

/* NOLINTBEGIN(*-reserved-identifier): the linker chooses these names */
struct rdma_event_channel *__real_rdma_create_event_channel(void);
struct rdma_event_channel *__wrap_rdma_create_event_channel(void);
int __real_rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *parameters);
int __wrap_rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *parameters);

struct rdma_event_channel *__wrap_rdma_create_event_channel(void)
{
    errno = cause;
    return cause ? NULL : __real_rdma_create_event_channel();
}

/* With EINTR it blocks until a signal comes, as siw does for a silent host. */
int __wrap_rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *parameters)
{
    if (cause == EINTR)
        return pause();
    return cause ? FAILS(cause) : __real_rdma_connect(id, parameters);
}
/* NOLINTEND(*-reserved-identifier) */

Test(librdmacm, a_host_without_it_is_told_from_one_where_it_fails, .timeout = 120)
{
    static const int causes[] = {ENODEV, ENOENT, ENOSYS, EMFILE};
    struct rc_device *device;
    struct error error;

    for (size_t i = 0; i < ARRAY_LENGTH(causes); i++) {
        cause = causes[i];
        cr_assert_eq(
            rc_device_open(&(struct rc_device_options){.kind = RC_HARDWARE}, &device, &error),
            cause == EMFILE ? -EIO : -ENODEV);
        cr_assert(strstr(error.text, cause == EMFILE ? "open files" : "rdma_ucm"));
    }
}

Test(librdmacm, a_connect_that_blocks_on_iwarp_times_out, .timeout = 120)
{
    struct ibv_context context = {.device =
                                      &(struct ibv_device){.transport_type = IBV_TRANSPORT_IWARP}};
    struct rdma_cm_id id = {.verbs = &context};

    cause = ECONNREFUSED;
    cr_assert(rc_hardware_provider.connect(&id, NULL) == -1 && errno == ECONNREFUSED);
    cause = EINTR;
    cr_assert(rc_hardware_provider.connect(&id, NULL) == -1 && errno == ETIMEDOUT);
}
