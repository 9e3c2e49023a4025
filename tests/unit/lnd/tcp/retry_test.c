/* Connects and accepts that fail: what is logged, and when they are tried again. */
#include "lnd/tcp/limits.h"
#include "lnd/tcp/socket.h"
#include "lnet/peer/peer.h"
#include "support.h"

#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

static struct node *node;
static struct nid peer;

static void begin(void)
{
    tcp_world_begin();
    node = node_start(nid_of(5), (struct node_options){0});
    peer = nid_of(9);
}

TestSuite(retry, .init = begin, .fini = world_end, .timeout = 120);

static void expect_failure(const char *cause)
{
    UNTIL(node->failed == node->started);
    cr_assert_eq(node->status, -EHOSTUNREACH);
    assert_logged(cause);
    reports.log[0] = 0;
}

Test(retry, the_log_says_why_a_connect_has_failed)
{
    struct socklnd_hello hello;
    struct rlimit limit;

    node_post(node, &peer, 8);
    expect_failure("cannot connect to port 9880: connection refused; check that LNet runs there");
    int listener = peer_listen(peer);

    node_post(node, &peer, 8);
    close(peer_take(listener, &hello).descriptor);
    expect_failure("the peer closed without a hello");
    node_post(node, &peer, 8);
    peer_write(peer_take(listener, &hello), "HTTP/1.1 400 Bad Request", 24);
    expect_failure("what answers there is not socklnd");
    node_post(node, &peer, 8);
    struct wire wire = peer_take(listener, &hello);

    hello.version = 7;
    peer_write_hello(wire, hello);
    expect_failure("no version of socklnd in common");

    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){1, limit.rlim_max});
    node_post(node, &peer, 8);
    pass(SECOND);
    setrlimit(RLIMIT_NOFILE, &limit);
    expect_failure("too many open files");
}

/*
 * The clock stands still while a socket is awaited, and moves only while the node has no
 * connection. Returns how far it has moved.
 */
static nanos time_until_connect(void)
{
    const nanos began = now;

    for (run_until_idle(); node_connections(node, NULL, NULL, NULL) == 0; run_until_idle()) {
        cr_assert_lt(now - began, 5 * SECOND);
        now += MILLISECOND;
    }
    return now - began;
}

static void run_in_place(unsigned *rounds)
{
    cr_assert_lt(++*rounds, 30000, "the node does not go on");
    run_until_idle();
    usleep(100);
}

static void await_in_place(int descriptor, short events)
{
    for (unsigned rounds = 0; !is_ready(descriptor, events);)
        run_in_place(&rounds);
}

static void await_no_connection(void)
{
    for (unsigned rounds = 0; node_connections(node, NULL, NULL, NULL) != 0;)
        run_in_place(&rounds);
}

static void turn_away(int listener, bool asks_for_retry)
{
    struct socklnd_hello hello;
    struct wire wire = peer_take(listener, &hello);

    if (asks_for_retry)
        peer_write_hello(wire, hello_from(peer, SOCKLND_NONE));
    close(wire.descriptor);
    await_no_connection();
}

/* The peer connects, and closes again. */
static void meet(void)
{
    struct wire wire = peer_join(node, hello_from(peer, SOCKLND_CONTROL));

    run_until_idle();
    tcp_socket_abort(wire.descriptor);
    await_no_connection();
}

Test(retry, refusals_double_the_pause_up_to_a_second_and_each_message_gets_twelve_retries)
{
    int listener = peer_listen(peer);

    peer_await = await_in_place;
    for (unsigned failed = 0; failed < 2; failed++) {
        node_post(node, &peer, 8);
        time_until_connect();
        for (unsigned i = 0; i < 12; i++) {
            turn_away(listener, true);
            cr_assert_eq(time_until_connect(), MIN(2U << i, 1000U) * MILLISECOND, "retry %u", i);
        }
        cr_assert_eq(node->failed, failed);
        turn_away(listener, true);
        expect_failure("the peer keeps refusing");
    }
}

Test(retry, failures_double_the_pause_up_to_200_ms_until_the_peer_is_heard)
{
    static const unsigned pauses[] = {0, 10, 20, 40, 80, 160, 200, 200};
    int listener = peer_listen(peer);

    peer_await = await_in_place;
    for (int round = 0; round < 2; round++, meet()) {
        for (size_t i = 0; i < ARRAY_LENGTH(pauses); i++) {
            node_post(node, &peer, 8);
            cr_assert_eq(time_until_connect(), pauses[i] * MILLISECOND, "attempt %zu", i);
            turn_away(listener, false);
        }
    }
}

Test(retry, a_set_goes_on_without_a_bulk_connection_that_fails)
{
    int listener = peer_listen(peer);
    struct socklnd_hello hello;

    node_post(node, &peer, 8);
    struct wire control = peer_admit(listener, SOCKLND_CONTROL);

    close(peer_take(listener, &hello).descriptor);
    UNTIL(reports.lines == 1);
    assert_logged("continuing with fewer connections: the peer closed without a hello");
    pass(5 * SECOND);
    cr_assert(!peer_is_called(listener) && reports.failures == 0);
    peer_read_frame(control);
    node_post(node, &peer, 5000);
    cr_assert_eq(peer_read_frame(control).header.payload_length, 5000);
}

Test(retry, it_opens_no_more_connections_than_it_would_accept)
{
    int listener = peer_listen(peer);

    tcp_limits.connections_per_peer = 6;
    node->ni->tunables.lnd[TCP_CONNS_PER_PEER] = 9;
    node_post(node, &peer, 8);
    peer_admit(listener, SOCKLND_CONTROL);
    for (uint32_t i = 0; i < 4; i++)
        peer_admit(listener, i % 2 ? SOCKLND_BULK_OUT : SOCKLND_BULK_IN);
    UNTIL(node_connections(node, "ACTIVE", NULL, NULL) == 5);
    cr_assert_not(peer_is_called(listener));
}

Test(retry, a_message_moves_to_the_peers_other_nid_while_a_connect_hangs)
{
    const struct nid nids[] = {peer, nid_of(8)};
    const int listeners[] = {peer_listen(nids[0]), peer_listen(nids[1])};
    struct lnet_operation_spec put = node_operation(node, &peer, LNET_PUT, 8);
    struct lnet_settings settings = node->lnet->settings;
    struct error error;

    settings.health_sensitivity = 100;
    lnet_node_adjust(node->lnet, &settings);
    cr_assert_eq(lnet_peer_configure(node->lnet, nids, ARRAY_LENGTH(nids), true, &error), 0);
    run_briefly();
    put.source = NULL;
    node_run(node, put);
    UNTIL(is_ready(listeners[0], POLLIN) || is_ready(listeners[1], POLLIN));
    int other = listeners[is_ready(listeners[0], POLLIN)];

    pass(2 * LNET_STALL_TIME);
    cr_assert(peer_is_called(other));
    struct wire wire = peer_admit(other, SOCKLND_CONTROL);

    while (peer_read_frame(wire).header.type != LNET_PUT)
        continue;
}

Test(retry, the_acceptor_keeps_each_deadline_and_its_pause_apart)
{
    struct wire first = peer_connect(peer, 0, node);

    run_briefly();
    jump(SECOND);
    struct wire second = peer_connect(peer, 0, node);

    run_briefly();
    jump(3950 * MILLISECOND);
    node->lnet->lacks_descriptors = true;
    struct wire caller = peer_call(node, hello_from(peer, SOCKLND_CONTROL));

    UNTIL(reports.lines != 0);
    assert_logged("cannot accept connections for now: Too many open files; raise the limit");
    node->lnet->lacks_descriptors = false;
    jump(60 * MILLISECOND);
    peer_await_close(first);
    assert_logged("it sent no hello within 5 s");
    jump(50 * MILLISECOND);
    run_briefly();
    cr_assert_eq(node_connections(node, NULL, NULL, NULL), 1);
    cr_assert_eq(peer_read_hello(caller).type, SOCKLND_CONTROL);
    cr_assert(peer_is_quiet(second));
    jump(SECOND);
    cr_assert_not(peer_is_quiet(second));
}

Test(retry, an_address_that_the_host_lacks_is_named)
{
    struct error error;

    enter_namespace();
    cr_assert_eq(node_open(node, nid_named("192.0.2.1@tcp"), (struct node_options){0}, &error),
                 -EADDRNOTAVAIL);
    cr_assert_not_null(strstr(error.text, "the host does not have that address"));
}
