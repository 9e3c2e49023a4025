/* Calls, services, and the daemon's reply addresses. */
#include "lib/users.h"

#include <poll.h>
#include <unistd.h>

#define SERVICE 9
#define ROOM 64

static struct client *a;
static struct client *b;
static struct efalnet_inbox *service;

static void start(void)
{
    a = client_start(2);
    b = client_start(1);
    MUST(efalnet_service_open(b->net, PORTAL, SERVICE, &service));
}

TestSuite(rpc, .init = start, .fini = daemons_stop);

/* The reply goes to place `index` of the sink. */
static efalnet_id call(struct client *from, uint64_t index, uint32_t length, uint32_t timeout_ms)
{
    const struct efalnet_transfer request = {
        .user_data = index,
        .region = from->region,
        .length = length,
        .target = b->nid,
        .portal = PORTAL,
        .match_bits = SERVICE,
        .timeout_ms = timeout_ms,
    };
    efalnet_id id = MUST(efalnet_queue_call(from->net, &request, SINK_OFFSET + index * ROOM, ROOM));

    MUST(efalnet_submit(from->net));
    return id;
}

static struct efalnet_request serve(const struct client *from, ssize_t length)
{
    struct efalnet_request request;

    cr_assert_eq(efalnet_serve(service, b->sink, BULK, &request, PATIENCE_MS), length);
    cr_assert(same_nid(&request.caller, &from->nid) && !memcmp(b->sink, from->source, length));
    return request;
}

static void reply(struct efalnet_request request, const char *text)
{
    MUST(efalnet_reply(b->net, &request, 0, text, strlen(text)));
}

static void expect_reply(struct client *client, uint64_t index, const char *text)
{
    struct efalnet_event event = EXPECT_EVENT(client, REPLY, 0);

    cr_assert(event.flags == EFALNET_FINAL && event.user_data == index);
    cr_assert(event.length == strlen(text) && event.data == client->sink + index * ROOM);
    cr_assert_str_eq(event.data, text);
}

Test(rpc, replies_reach_their_calls_in_any_order_and_only_once)
{
    call(a, 0, 0, PATIENCE_MS);
    struct efalnet_request first = serve(a, 0);
    call(a, 1, BULK, EFALNET_NO_TIMEOUT);
    struct efalnet_request second = serve(a, BULK);

    cr_assert(first.deadline < UINT64_MAX && second.deadline == UINT64_MAX);
    reply(second, "second");
    expect_reply(a, 1, "second");
    reply(second, "again");
    reply(first, "first");
    expect_reply(a, 0, "first");
    cr_assert_str_eq((char *)a->sink + ROOM, "second");
    assert_no_event(a);
}

Test(rpc, two_users_call_at_once)
{
    struct client *alice = client_as(ALICE, a->daemon);
    struct client *bob = client_as(BOB, a->daemon);

    call(alice, 0, 8, PATIENCE_MS);
    struct efalnet_request of_alice = serve(alice, 8);
    call(bob, 0, 8, PATIENCE_MS);
    reply(serve(bob, 8), "bob");
    reply(of_alice, "alice");
    expect_reply(alice, 0, "alice");
    expect_reply(bob, 0, "bob");
    client_queue_entry(bob, (struct efalnet_entry){.portal = EFALNET_REPLY_PORTAL,
                                                   .ignore_bits = UINT64_MAX,
                                                   .flags = EFALNET_ALLOW_PUT});
    EXPECT_EVENT(bob, UNLINK, -EPERM);
}

Test(rpc, a_reply_from_before_a_restart_reaches_no_later_call)
{
    call(a, 0, 1, PATIENCE_MS);
    struct efalnet_request old = serve(a, 1);

    daemon_restart(a->daemon);
    EXPECT_EVENT(a, REPLY, -ESHUTDOWN);
    struct client *again = client_open(a->daemon);
    call(again, 0, 1, PATIENCE_MS);
    struct efalnet_request new = serve(again, 1);

    reply(old, "old");
    reply(new, "new");
    expect_reply(again, 0, "new");
}

Test(rpc, a_deadline_ends_the_call_at_both_ends)
{
    struct pollfd ready = {.fd = efalnet_fd(a->net), .events = POLLIN};
    struct efalnet_event event;
    struct efalnet_request request;

    assert_healthy(a, b);
    call(a, 0, 1, BRIEF_MS);
    serve(a, 1);
    while (efalnet_wait(a->net, &event, 1, 0) == 0)
        cr_assert_eq(poll(&ready, 1, PATIENCE_MS), 1);
    cr_assert(event.type == EFALNET_EVENT_REPLY && event.status == -ETIMEDOUT);

    /* A request that has waited in the inbox beyond its deadline is not served. */
    int64_t received = statistic(b->daemon, "recv_count");
    call(a, 0, 2, BRIEF_MS);
    AWAIT(statistic(b->daemon, "recv_count") > received);
    MUST(efalnet_sync(b->net));
    usleep(BRIEF_MS * 1000);
    cr_assert_eq(efalnet_serve(service, b->sink, 8, &request, 0), -ETIMEDOUT);
    EXPECT_EVENT(a, REPLY, -ETIMEDOUT);

    MUST(efalnet_queue_unlink(a->net, call(a, 0, 3, PATIENCE_MS)));
    EXPECT_EVENT(a, REPLY, -ECANCELED);
}

Test(rpc, a_blocking_call_keeps_its_deadline_while_the_daemon_is_stuck)
{
    cr_assert_eq(efalnet_call(a->net, &b->nid, PORTAL, SERVICE + 1, "", 0, NULL, 0, 1), -ETIMEDOUT);
    daemon_pause(a->daemon);
    cr_assert_eq(efalnet_call(a->net, &b->nid, PORTAL, SERVICE, "", 0, NULL, 0, 50), -ETIMEDOUT);
    ASSERT_CONTAINS(efalnet_error(), "no reply in time");
    daemon_resume(a->daemon);
    assert_no_event(a);
}

Test(rpc, replies_that_do_not_leave_fail_only_their_caller_and_their_memory_returns)
{
    const struct efalnet_request request = {
        .caller = a->nid, .reply_bits = 1, .deadline = UINT64_MAX};
    unsigned mappings = shared_mappings(b->daemon);
    unsigned count = 0;

    daemon_pause(a->daemon);
    while (count < 300 && efalnet_reply(b->net, &request, 0, b->source, EFALNET_MTU) == 0)
        count++;
    cr_assert_geq(count, 256); /* more if the first have timed out meanwhile */
    cr_assert_leq(shared_mappings(b->daemon), mappings + 64 + 1);
    call(b, 0, 0, PATIENCE_MS);
    reply(serve(b, 0), "another caller");
    expect_reply(b, 0, "another caller");
    daemon_resume(a->daemon);
    AWAIT(efalnet_reply(b->net, &request, 0, "x", 1) == 0 &&
          shared_mappings(b->daemon) <= mappings + 3);
}

Test(rpc, failures_reach_the_caller)
{
    call(a, 0, 1, PATIENCE_MS);
    struct efalnet_request request = serve(a, 1);

    cr_assert_eq(efalnet_reply(b->net, &request, 1, NULL, 0), -EINVAL);
    cr_assert_eq(efalnet_reply(b->net, &request, 0, b->source, EFALNET_MTU + 1), -EMSGSIZE);
    MUST(efalnet_reply(b->net, &request, -ENOENT, NULL, 0));
    cr_assert_eq(EXPECT_EVENT(a, REPLY, -ENOENT).header_data, ENOENT);

    call(a, 0, 1, PATIENCE_MS);
    request = serve(a, 1);
    MUST(efalnet_reply(b->net, &request, 0, b->source, EFALNET_MTU));
    cr_assert_eq(EXPECT_EVENT(a, REPLY, -EMSGSIZE).requested_length, EFALNET_MTU);
    cr_assert(is_zero(a->sink + ROOM, ROOM));

    /* Neither a plain PUT nor a request that is too long holds up the service. */
    MUST(efalnet_put(a->net, &b->nid, PORTAL, (uint64_t)SERVICE << 32 | 60000, "x", 1));
    call(a, 0, BULK + 1, PATIENCE_MS);
    struct efalnet_event event;
    AWAIT(efalnet_serve(service, b->sink, BULK, &request, 0) == -ETIMEDOUT &&
          efalnet_wait(a->net, &event, 1, 0) == 1);
    cr_assert_eq(event.status, -EMSGSIZE);
}

Test(rpc, a_request_does_not_leave_without_its_own_reply_address)
{
    struct raw *raw = raw_open(a->daemon, BY_SOCKET);
    struct efalnet_wire_command attach = COMMAND(
        ATTACH, .flags = EFALNET_REPLY_ADDRESS | EFALNET_ALLOW_PUT, .portal = EFALNET_REPLY_PORTAL);

    raw_command(raw, attach);
    attach.slot = 1;
    attach.ignore_bits = 1;
    raw_command(raw, attach);
    raw_expect_final(raw, EFALNET_EVENT_UNLINK, 1, -EINVAL);
    raw_command(raw, COMMAND(PUT, .flags = EFALNET_REPLY_ADDRESS, .slot = 2, .nid = b->nid,
                             .portal = PORTAL));
    raw_expect_final(raw, EFALNET_EVENT_SEND, 2, -EINVAL);
}

Test(rpc, a_reply_address_tells_nothing_of_the_next)
{
    uint64_t ones = 0;
    uint64_t zeros = 0;

    for (int i = 0; i < 48; i++) {
        call(a, 0, 0, PATIENCE_MS);
        struct efalnet_request request = serve(a, 0);

        ones |= request.reply_bits;
        zeros |= ~request.reply_bits;
        reply(request, "");
        expect_reply(a, 0, "");
    }
    cr_assert_eq(ones & zeros, INT64_MAX, "every bit but the top one varies");
}
