/* A connection's socket options, what it shows of itself, and how long it is kept. */
#include "lnd/tcp/connection.h"
#include "lnet/diag/stats.h"
#include "lnet/msg/operation.h"

#include "support.h"

#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

static struct node *node;
static struct nid peer;

static void begin(void)
{
    tcp_world_begin();
    node = node_start(nid_of(5), (struct node_options){0});
    peer = nid_of(1);
}

TestSuite(connection, .init = begin, .fini = world_end, .timeout = 120);

/* `type` is from the node's point of view. Its receive buffer is small, and does not grow. */
static struct wire join(uint32_t type)
{
    struct wire wire = peer_join(node, hello_from(peer, socklnd_type_mirror(type)));

    setsockopt(wire.descriptor, SOL_SOCKET, SO_RCVBUF, &(int){65536}, sizeof(int));
    return wire;
}

static struct lnd_peer *lnd_peer(void)
{
    return lnd_peer_find(node->ni->queues[0], &peer);
}

static void keep_info(const struct lnet_connection_info *info, void *kept)
{
    *(struct lnet_connection_info *)kept = *info;
}

/* Of the only connection. */
static struct lnet_connection_info shown(void)
{
    struct lnet_connection_info info = {0};

    tcp_lnd.describe(lnd_peer(), keep_info, &info);
    return info;
}

static const struct tcp_connection *oldest(void)
{
    return cds_list_first_entry(&tcp_peer_of(lnd_peer())->connections, struct tcp_connection, node);
}

static int option(int level, int name)
{
    int value = 0;

    cr_assert_eq(getsockopt(oldest()->descriptor, level, name, &value, &(socklen_t){sizeof value}),
                 0);
    return value;
}

/* Whether the sockets would keep the worker from sleeping. */
static bool has_events(void)
{
    run_briefly();
    return is_ready(tcp_queue_of(node->ni->queues[0])->epoll, POLLIN);
}

Test(connection, has_the_kernels_keepalive_and_the_tunables_tos_and_timeout)
{
    node->ni->tunables.lnd[TCP_TOS] = 0x20;
    node->ni->tunables.lnd[TCP_TIMEOUT] = 7;
    join(SOCKLND_CONTROL);
    cr_assert(option(IPPROTO_TCP, TCP_NODELAY) && option(SOL_SOCKET, SO_KEEPALIVE));
    cr_assert(option(IPPROTO_TCP, TCP_KEEPIDLE) == 30 && option(IPPROTO_TCP, TCP_KEEPINTVL) == 5);
    cr_assert(option(IPPROTO_TCP, TCP_KEEPCNT) == 5 && option(SOL_SOCKET, SO_REUSEPORT));
    cr_assert_lt(option(IPPROTO_TCP, TCP_LINGER2), 0);
    cr_assert_eq(option(IPPROTO_IP, IP_TOS), 0x20);
    cr_assert_eq(option(IPPROTO_TCP, TCP_USER_TIMEOUT), 7000 + 5000);

    node->ni->tunables.lnd[TCP_TIMEOUT] = 0; /* which stands for the node's `lnd_timeout` */
    peer = nid_of(2);
    join(SOCKLND_CONTROL);
    cr_assert_eq((nanos)option(IPPROTO_TCP, TCP_USER_TIMEOUT),
                 node->lnet->transfer_timeout / MILLISECOND + 5000);
}

Test(connection, linux_does_not_time_it_out_while_the_peer_only_keeps_its_window_closed)
{
    struct wire wire = join(SOCKLND_CONTROL);

    node_post(node, &peer, LNET_MTU);
    UNTIL((now += LNET_SWEEP_INTERVAL, option(IPPROTO_TCP, TCP_USER_TIMEOUT) == INT32_MAX));
    peer_read_frame(wire);
    UNTIL((now += LNET_SWEEP_INTERVAL, option(IPPROTO_TCP, TCP_USER_TIMEOUT) == 55000));
    cr_assert_not(has_events());
}

Test(connection, one_that_linux_gives_up_is_logged_and_ends_the_requests_that_it_carried)
{
    node_destroy(node);
    enter_namespace();
    node = node_start(nid_of(5), (struct node_options){0});
    join(SOCKLND_CONTROL);
    int descriptor = oldest()->descriptor;

    run_command("tc qdisc add dev lo root pfifo limit 0");
    setsockopt(descriptor, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){1}, sizeof(int));
    node_put(node, &peer, 8);
    run_briefly();
    poll(&(struct pollfd){.fd = descriptor}, 1, 60000);
    pass(LNET_STALL_TIME / 2);
    assert_logged("lost a connection: Connection timed out");
    cr_assert_gt(reports.failures, 0);
    pass(4 * SECOND);
    cr_assert_eq(node->status, -ECOMM);
}

Test(connection, counts_messages_and_their_payload_until_a_reset)
{
    const nanos began = now;
    struct wire wire = join(SOCKLND_CONTROL);
    const nanos joined = now;
    const struct lnet_header cut = put_header(peer, node, 10);

    pass(SECOND);
    node_post(node, &peer, 100);
    node_post(node, &peer, 2000);
    node_finish(node);
    cr_assert_geq(shown().used_at, joined + SECOND);
    pass(SECOND);
    peer_write_put(wire, peer, node, 30, 0);
    peer_write_put(wire, peer, node, 400, 0);
    peer_write_head(wire, &cut, 0);
    UNTIL(shown().counters.received == 3);
    cr_assert_eq(oldest()->incoming->phase, LNET_PHASE_READING);
    lnet_me_unlink(node->puts->entry);
    pass(1200 * MILLISECOND);

    struct lnet_connection_info info = shown();

    cr_assert(info.counters.sent == 2 && info.counters.sent_bytes == 2100);
    cr_assert(info.counters.received_bytes == 440 && info.counters.errors == 1);
    cr_assert(info.version == SOCKLND_V3 && info.peer_epoch == INCARNATION);
    cr_assert(info.created_at >= began && info.created_at <= joined);
    cr_assert(info.used_at >= joined + 2 * SECOND && !info.in_flight && !info.queued);
    lnet_node_reset_counters(node->lnet);
    cr_assert(shown().counters.sent == 0 && shown().counters.received_bytes == 0);
}

/* Posts more than the socket holds. Returns how many messages are left over. */
static unsigned overfill(void)
{
    for (int i = 0; i < 40; i++)
        node_post(node, &peer, LNET_MTU);
    for (unsigned before = UINT_MAX; before != node->ended; run_briefly()) {
        before = node->ended;
        usleep(100000); /* for the last acknowledgement, which may be delayed */
    }
    return node->started - node->ended;
}

Test(connection, shows_what_waits_for_it_and_counts_what_times_out_there)
{
    int listener = peer_listen(peer);
    const struct lnet_message *first =
        &node_run(node, operation_to(node, &peer, LNET_GET, 8))->operation->request;

    node_post(node, &peer, 8);
    run_briefly();
    cr_assert(strcmp(shown().state, "CONNECTING") == 0 && shown().queued == 2);
    cr_assert_eq(first->phase, LNET_PHASE_QUEUED);
    struct wire wire = peer_admit(listener, SOCKLND_CONTROL);

    close(listener);
    setsockopt(wire.descriptor, SOL_SOCKET, SO_RCVBUF, &(int){65536}, sizeof(int));
    unsigned left = overfill() - 1; /* the GET has left, but has not ended */
    const struct lnet_message *last =
        &node_run(node, operation_to(node, &peer, LNET_PUT, 8))->operation->request;

    run_briefly();
    cr_assert_eq(last->phase, LNET_PHASE_SENDING);
    cr_assert(shown().in_flight == 1 && shown().queued == left);
    pass(2 * TIMEOUT);
    cr_assert(!shown().in_flight && !shown().queued);
    cr_assert_eq(shown().counters.errors + shown().counters.sent, node->started);
}

Test(connection, a_bulk_frame_passes_a_connection_that_is_full)
{
    join(SOCKLND_BULK_OUT);
    overfill();
    struct wire other = join(SOCKLND_BULK_OUT);

    for (uint32_t length = 5000; length < 5003; length++)
        node_post(node, &peer, length);
    for (uint32_t length = 5000; length < 5003; length++)
        cr_assert_eq(peer_read_frame(other).header.payload_length, length);
}

Test(connection, deleting_its_interface_fails_only_what_has_not_begun_to_leave)
{
    struct wire wire = join(SOCKLND_CONTROL);
    unsigned left = overfill();

    lnet_ni_remove(node->ni, 100 * SECOND);
    run_briefly();
    cr_assert(node->failed == left - 1 && node->status == -ENETDOWN);
    for (unsigned i = node->failed; i < node->started; i++)
        peer_read_frame(wire);
    cr_assert_eq(peer_await_close(wire), 0);
    UNTIL(!lnet_node_is_removing(node->lnet));
}

/* The node has room for one PUT that waits, so the second stops the reading. */
static struct wire join_congested(void)
{
    struct lnet_limits limits = lnet_default_limits;

    limits.lazy_portal = limits.lazy_worker = (struct lnet_lazy_load){1, LNET_MTU};
    node_destroy(node);
    node = node_start(nid_of(5), (struct node_options){.limits = &limits});
    struct wire wire = join(SOCKLND_CONTROL);

    lnet_portal_set_lazy(node->lnet, PORTAL, true);
    lnet_client_set_congested(&node->client, true);
    return wire;
}

Test(connection, one_that_is_not_being_read_lets_the_worker_sleep)
{
    struct wire wire = join_congested();

    for (uint64_t cookie = 1; cookie <= 4; cookie++) {
        peer_write_put(wire, peer, node, cookie == 2 ? 0 : 100, cookie);
        cr_assert_not(has_events());
    }
    cr_assert_eq(peer_read_frame(wire).frame.acknowledge, 1);
    cr_assert(peer_is_quiet(wire));
    lnet_client_set_congested(&node->client, false);
    for (uint64_t cookie = 2; cookie <= 4; cookie++)
        cr_assert_eq(peer_read_frame(wire).frame.acknowledge, cookie);
    UNTIL(node->puts->events == 4);
}

Test(connection, what_the_peer_wrote_before_its_close_waits_as_long_as_the_receiver_does)
{
    struct wire wire = join_congested();

    for (int i = 0; i < 4; i++) {
        peer_write_put(wire, peer, node, 100, 0);
        run_briefly();
    }
    close(wire.descriptor);
    pass(10 * SECOND);
    cr_assert_not(has_events());
    lnet_client_set_congested(&node->client, false);
    UNTIL(node->puts->events == 4);
    cr_assert_eq(node->last_put.lnet.status, 0);
}

Test(connection, a_message_either_way_keeps_it_for_15_minutes_more)
{
    struct wire wire = join(SOCKLND_CONTROL);

    pass(800 * SECOND);
    peer_write_put(wire, peer, node, 8, 0);
    UNTIL(node->puts->events == 1);
    pass(800 * SECOND);
    node_post(node, &peer, 8);
    peer_read_frame(wire);
    pass(890 * SECOND);
    cr_assert(peer_is_quiet(wire));
    pass(20 * SECOND);
    cr_assert_not(peer_is_quiet(wire));
}

Test(connection, a_restart_is_noticed_for_three_minutes_after_the_last_one_closed)
{
    struct socklnd_hello hello = hello_from(peer, SOCKLND_CONTROL);
    struct wire wire = peer_join(node, hello);

    pass(100 * SECOND);
    close(wire.descriptor);
    pass(170 * SECOND);
    hello.incarnation++;
    peer_join(node, hello);
    cr_assert_eq(reports.restarted, 1);
}

Test(connection, a_probe_is_one_noop_or_else_one_connect)
{
    int listener = peer_listen(peer);
    struct wire wires[] = {join(SOCKLND_CONTROL), join(SOCKLND_BULK_OUT)};
    struct socklnd_hello hello;

    tcp_lnd.probe(lnd_peer());
    cr_assert_eq(peer_read_frame(wires[0]).frame.type, SOCKLND_NOOP);
    cr_assert(peer_is_quiet(wires[1]));
    for (size_t i = 0; i < ARRAY_LENGTH(wires); i++)
        close(wires[i].descriptor);
    pass(SECOND);
    cr_assert_not(peer_is_called(listener));

    tcp_lnd.probe(lnd_peer());
    close(peer_take(listener, &hello).descriptor);
    pass(SECOND);
    cr_assert_not(peer_is_called(listener));

    tcp_lnd.probe(lnd_peer());
    struct wire control = peer_admit(listener, SOCKLND_CONTROL);
    struct wire bulk = peer_take(listener, &hello);

    close(control.descriptor);
    pass(SECOND);
    close(bulk.descriptor);
    pass(SECOND);
    cr_assert_not(peer_is_called(listener));
}
