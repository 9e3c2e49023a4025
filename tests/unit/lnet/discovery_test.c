/* What discovery sends, for how long it holds requests, and which NIDs it makes into one peer. */
#include "hosts.h"

#include <stdio.h>

TestSuite(discovery, .fini = node_end, .timeout = 60);

Test(discovery, only_a_multi_rail_peer_with_discovery_is_merged_and_pushed_to)
{
    hosts_begin("1@tcp 1@tcp1");
    add_host("3@tcp1 2@tcp");
    add_host("5@tcp1 4@tcp")->features &= ~PING_DISCOVERY;
    add_host("7@tcp1 6@tcp")->features &= ~PING_MULTI_RAIL;
    put_to("2@tcp");
    EXPECT(traffic(), "ping 1>2@tcp; push 1>2@tcp; put 1>[23]@tcp*; ");
    EXPECT(nids_of("2@tcp"), "3@tcp1: 3@tcp1 2@tcp");
    EXPECT(paths_to("2@tcp"), "1>3@tcp1 1>2@tcp");
    put_to("4@tcp");
    EXPECT(traffic(), "ping 1>4@tcp; put 1>4@tcp; ");
    EXPECT(nids_of("4@tcp"), "4@tcp: 4@tcp");
    put_to("6@tcp");
    EXPECT(traffic(), "ping 1>6@tcp; put 1>6@tcp; ");
    EXPECT(nids_of("6@tcp"), "6@tcp: 6@tcp");
    cr_assert(peer_ni_at("6@tcp")->entry.to_nid->single_rail &&
              !peer_ni_at("4@tcp")->entry.to_nid->single_rail);
    put_to("3@tcp1");
    put_to("1@tcp");
    EXPECT(traffic(), "put 1>[23]@tcp*; ");
}

Test(discovery, requests_wait_for_the_push_until_the_first_has_waited_a_second)
{
    hosts_begin("1@tcp");
    add_host("2@tcp")->ignores_pushes = true;
    put_to("2@tcp");
    EXPECT(traffic(), "ping 1>2@tcp; push 1>2@tcp; ");
    wait_for(500 * MILLISECOND);
    put_to("2@tcp");
    EXPECT(traffic_after(500 * MILLISECOND), "put 1>2@tcp; put 1>2@tcp; ");
    put_to("2@tcp");
    EXPECT(traffic(), "put 1>2@tcp; ");
    EXPECT(traffic_after(30 * SECOND), "");
}

Test(discovery, a_held_request_keeps_its_own_timeout)
{
    hosts_begin("1@tcp");
    add_host("2@tcp~");

    struct lnet_operation_spec spec = node_operation(&node, at("2@tcp"), LNET_PUT, 0);

    spec.source = NULL;
    spec.timeout = 200 * MILLISECOND;
    const struct outcome *put = node_run(&node, spec);

    wait_for(300 * MILLISECOND);
    cr_assert(put->ended && put->status == -ETIMEDOUT);
    wait_for(2 * SECOND);
    EXPECT(traffic(), "ping 1>2@tcp; ");
}

/* Our own push is held like any request if its peer is deleted before it has left. */
static void hold_push(const char *nid, nanos timeout)
{
    ADJUST(transaction_timeout, timeout);
    lnet_peers_interfaces_changed(node.lnet, false);
    lnet_peer_remove(node.lnet, peer_ni_at(nid)->peer);
    traffic();
    ADJUST(transaction_timeout, TRANSACTION_TIMEOUT);
}

Test(discovery, a_held_push_that_times_out_releases_the_requests_behind_it)
{
    hosts_begin("1@tcp");
    struct host *host = add_host("2@tcp");

    discover("2@tcp");
    host->nids = "2@tcp~";
    lnet_discovery_start(node.lnet, at("2@tcp"));
    EXPECT(traffic(), "ping 1>2@tcp; ");
    hold_push("2@tcp", 500 * MILLISECOND);
    put_to("2@tcp");
    put_to("2@tcp");
    EXPECT(traffic_after(500 * MILLISECOND), "put 1>2@tcp; put 1>2@tcp; ");
}

Test(discovery, a_push_that_fails_on_its_release_releases_the_other_nids_of_its_peer)
{
    hosts_begin("1@tcp5 1@tcp");
    struct host *host = add_host("2@tcp5");

    discover("2@tcp5");
    host->nids = "2@tcp5# 3@tcp5~ 2@tcp~";
    hold_push("2@tcp5", 490 * MILLISECOND);
    put_to("3@tcp5");
    EXPECT(traffic(), "ping 1>3@tcp5; ");
    configure("2@tcp5 3@tcp5", true);
    /* The push and the ping of the host time out together, between two sweeps of held requests. */
    jump(489 * MILLISECOND);
    jump(LNET_SWEEP_INTERVAL - MILLISECOND);
    EXPECT(traffic(), "*put 1>3@tcp5; *");
}

Test(discovery, a_silent_peer_is_asked_again_only_after_its_ping_has_failed)
{
    hosts_begin("1@tcp");
    struct host *host = add_host("2@tcp~");

    put_to("2@tcp");
    put_to("2@tcp");
    lnet_discovery_start(node.lnet, at("2@tcp"));
    EXPECT(traffic(), "ping 1>2@tcp; ");
    EXPECT(traffic_after(SECOND), "put 1>2@tcp; put 1>2@tcp; ");
    put_to("2@tcp");
    EXPECT(traffic(), "put 1>2@tcp; ");
    wait_for(10 * SECOND);
    host->nids = "2@tcp#";
    put_to("2@tcp");
    EXPECT(traffic(), "ping 1>2@tcp; put 1>2@tcp; ");
}

Test(discovery, a_blocked_network_is_got_round_by_asking_the_host_on_another)
{
    hosts_begin("1@tcp5 1@tcp");
    add_host("3@tcp5~ 3@tcp");
    add_host("4@tcp5# 4@tcp#");
    add_host("5@tcp5# 5@tcp~");
    put_to("4@tcp5");
    EXPECT(traffic(), "ping 1>4@tcp5; ping 1>4@tcp; put 1>4@tcp5; ");
    put_to("3@tcp5");
    EXPECT(traffic(), "ping 1>3@tcp5; ");
    put_to("4@tcp5");
    EXPECT(traffic(), "ping 1>4@tcp5; ping 1>4@tcp; put 1>4@tcp5; ");
    EXPECT(traffic_after(SECOND), "*ping 1>3@tcp; *");
    EXPECT(nids_of("3@tcp"), "3@tcp5: 3@tcp5 3@tcp");
    put_to("5@tcp5");
    EXPECT(traffic(), "ping 1>5@tcp5; ping 1>5@tcp; ");
    put_to("4@tcp5");
    EXPECT(traffic(), "ping 1>4@tcp5; ping 1>4@tcp; put 1>4@tcp5; ");
    EXPECT(traffic_after(SECOND), "*put 1>5@tcp5; *");
    put_to("5@tcp5");
    EXPECT(traffic(), "ping 1>5@tcp5; ping 1>5@tcp; ");
}

Test(discovery, the_host_is_asked_only_about_an_unknown_peer_on_a_network_that_has_hosts)
{
    hosts_begin("1@tcp5 1@tcp 1@tcp1");
    add_host("2@tcp5");
    configure("3@tcp5", true);
    lnet_discovery_start(node.lnet, at("2@tcp5"));
    EXPECT(traffic(), "ping 1>2@tcp5; ping 1>2@tcp; push 1>2@tcp5; ");
    lnet_discovery_start(node.lnet, at("2@tcp5"));
    lnet_discovery_start(node.lnet, at("3@tcp5"));
    lnet_discovery_start(node.lnet, at("4@tcp1"));
    lnet_discovery_start(node.lnet, at("1@tcp1"));
    EXPECT(traffic(), "ping 1>2@tcp5; ping 1>3@tcp5; ping 1>4@tcp1; ");
    ADJUST(discovery, false);
    traffic();
    lnet_discovery_start(node.lnet, at("5@tcp5"));
    EXPECT(traffic(), "");
}

Test(discovery, a_configured_peer_keeps_its_list_and_is_asked_at_its_best_nid)
{
    hosts_begin("1@tcp5 1@tcp");
    add_host("2@tcp5 2@tcp 3@tcp");
    add_host("4@tcp 5@tcp");
    configure("2@tcp 2@tcp5", true);
    put_to("2@tcp");
    EXPECT(traffic(), "ping 1>2@tcp5; push 1>2@tcp5; put 1>2@tcp5; ");
    EXPECT(nids_of("2@tcp5"), "2@tcp: 2@tcp 2@tcp5");
    configure("2@tcp5 2@tcp", true);
    EXPECT(nids_of("2@tcp"), "2@tcp5: 2@tcp5 2@tcp");
    EXPECT(paths_to("2@tcp"), "1>2@tcp5");
    configure("4@tcp 5@tcp", false);
    put_to("5@tcp");
    EXPECT(traffic(), "put 1>4@tcp; ");
}

Test(discovery, each_change_of_our_interfaces_is_pushed_but_one_push_at_a_time)
{
    hosts_begin("1@tcp 1@tcp1");
    struct host *host = add_host("2@tcp");

    discover("2@tcp");
    uint32_t sequence = host->pushed.sequence;

    cr_assert_eq(host->pushed.features, DISCOVERS | PING_ROUTING_DISABLED);
    host->ignores_pushes = true;
    lnet_ni_set_up(ni_at("1@tcp1"), false);
    EXPECT(traffic(), "push 1>2@tcp; ");
    cr_assert(host->pushed.count == 2 && host->pushed.interfaces[0].up &&
              !host->pushed.interfaces[1].up && host->pushed.sequence == sequence);
    host->ignores_pushes = false;
    lnet_ni_remove(ni_at("1@tcp1"), 0);
    EXPECT(traffic_after(10 * SECOND), "push 1>2@tcp; ");
    cr_assert(host->pushed.count == 1 && host->pushed.sequence == sequence + 1);
    push_from(host, "2@tcp");
    EXPECT(traffic_after(30 * SECOND), "");
}

Test(discovery, a_push_that_fails_is_repeated_on_a_better_path)
{
    hosts_begin("1@tcp 1@tcp5");
    add_host("2@tcp# 2@tcp5");

    struct host sender = {"2@tcp 2@tcp5", .features = DISCOVERS};

    push_from(&sender, "2@tcp");
    EXPECT(traffic(), "push 1>2@tcp; push 1>2@tcp5; ");
}

Test(discovery, a_push_that_cannot_be_read_is_followed_by_a_ping)
{
    hosts_begin("1@tcp");
    add_host("2@tcp 3@tcp");
    for (int i = 0; i < 20; i++) {
        push_from(&(struct host){"2@tcp", .answers_badly = true}, "2@tcp");
        EXPECT(traffic(), i ? "ping 1>2@tcp; " : "ping 1>2@tcp; push 1>2@tcp; ");
    }
    EXPECT(nids_of("3@tcp"), "2@tcp: 2@tcp 3@tcp");
}

Test(discovery, peers_that_were_met_while_it_was_off_are_asked_once_it_is_on)
{
    hosts_begin("1@tcp");
    struct host *known = add_host("2@tcp");
    struct host *host = add_host("3@tcp 4@tcp");

    add_host("5@tcp");
    add_host("6@tcp#");
    discover("2@tcp");
    discover("6@tcp");
    configure("5@tcp", false);
    ADJUST(discovery, false);
    EXPECT(traffic(), "push 1>2@tcp; ");
    cr_assert_not(known->pushed.features & PING_DISCOVERY);
    EXPECT(paths_to("6@tcp"), "1>6@tcp");
    push_from(host, "3@tcp");
    put_to("3@tcp");
    EXPECT(traffic(), "put 1>3@tcp; ");
    EXPECT(nids_of("4@tcp"), "");
    ADJUST(discovery, true);
    EXPECT(traffic(), "push 1>2@tcp; ");
    put_to("2@tcp");
    put_to("5@tcp");
    EXPECT(traffic(), "put 1>2@tcp; put 1>5@tcp; ");
    put_to("3@tcp");
    EXPECT(traffic(), "ping 1>3@tcp; push 1>3@tcp; put 1>[34]@tcp; ");
}

Test(discovery, a_node_keeps_its_primary_nid_for_as_long_as_it_lists_it)
{
    hosts_begin("1@tcp");
    struct host *host = add_host("2@tcp 3@tcp");
    struct host *other = add_host("7@tcp");

    discover("2@tcp");
    host->nids = "4@tcp 2@tcp";
    push_from(host, "4@tcp");
    EXPECT(nids_of("4@tcp"), "2@tcp: 4@tcp 2@tcp");
    EXPECT(nids_of("3@tcp"), "");
    host->nids = "5@tcp 4@tcp";
    push_from(host, "4@tcp");
    EXPECT(nids_of("4@tcp"), "5@tcp: 5@tcp 4@tcp");
    EXPECT(nids_of("2@tcp"), "2@tcp: 2@tcp"); /* it is still connected */
    cr_assert(nid_equal(lnd_peer_primary(connection(1, "4@tcp")), at("5@tcp")));
    discover("7@tcp");
    other->nids = "7@tcp 5@tcp";
    push_from(other, "7@tcp");
    EXPECT(nids_of("5@tcp"), "7@tcp: 7@tcp 5@tcp");
    EXPECT(nids_of("4@tcp"), "4@tcp: 4@tcp");
    EXPECT(paths_to("4@tcp"), "1>4@tcp");
}

Test(discovery, a_new_node_that_took_over_a_second_nid_of_another_is_not_that_node)
{
    hosts_begin("1@tcp");
    add_host("2@tcp 3@tcp");
    discover("2@tcp");
    push_from(add_host("4@tcp 3@tcp"), "4@tcp");
    EXPECT(nids_of("3@tcp"), "4@tcp: 4@tcp 3@tcp");
    EXPECT(paths_to("2@tcp"), "1>2@tcp");
}

Test(discovery, the_17th_silent_nid_of_a_user_has_only_half_of_the_queue)
{
    hosts_begin("1@tcp");
    node.lnet->limits.queued_pings = 1;
    for (unsigned i = 1; i <= 17; i++) {
        char nid[16];

        snprintf(nid, sizeof nid, "%u@tcp", 10 + i);
        put_to(nid);
        EXPECT(traffic(), i <= 16 ? "ping *" : "put *");
    }
}
