/* The health of paths and of local NIs: what lowers it, what restores it, and what the log says. */
#include "hosts.h"

TestSuite(health, .fini = node_end, .timeout = 60);

static unsigned health_of(uint8_t local, const char *nid)
{
    struct nid own = *at(nid);

    own.address[3] = local;
    run_until_idle();
    return lnet_health_of(lnet_node_find_ni(node.lnet, &own), peer_ni_at(nid));
}

static void fail(uint8_t local, const char *nid)
{
    lnd_peer_report_failure(connection(local, nid));
    run_until_idle();
}

static void shake_hands(uint8_t local, const char *nid)
{
    lnd_peer_established(connection(local, nid), false);
    run_until_idle();
}

Test(health, failures_count_once_in_250_ms_or_after_a_handshake_and_stop_at_zero)
{
    hosts_begin("1@tcp 1@tcp1");
    struct host *host = add_host("2@tcp 2@tcp1");

    discover("2@tcp");
    host->nids = "2@tcp~ 2@tcp1";
    ADJUST(health_sensitivity, 300);
    fail(1, "2@tcp");
    EXPECT(paths_to("2@tcp"), "1>2@tcp1");
    cr_assert(peer_ni_at("2@tcp")->entry.to_nid->impaired &&
              !peer_ni_at("2@tcp1")->entry.to_nid->impaired);
    jump(250 * MILLISECOND - 1);
    fail(1, "2@tcp");
    cr_assert_eq(health_of(1, "2@tcp"), 700);
    jump(1);
    fail(1, "2@tcp");
    cr_assert_eq(health_of(1, "2@tcp"), 400);
    for (int i = 0; i < 2; i++) {
        shake_hands(1, "2@tcp");
        fail(1, "2@tcp");
    }
    cr_assert_eq(health_of(1, "2@tcp"), 0);
    ADJUST(health_sensitivity, 0);
    shake_hands(1, "2@tcp");
    fail(1, "2@tcp");
    EXPECT(paths_to("2@tcp"), "1>2@tcp 1>2@tcp1");
    cr_assert_not(peer_ni_at("2@tcp")->entry.to_nid->impaired);
}

Test(health, one_nid_has_other_paths_only_if_it_accepts_another_of_our_nis)
{
    hosts_begin("1@tcp 2@tcp 1@tcp1");
    add_host("7@tcp");
    add_host("8@tcp")->features &= ~PING_MULTI_RAIL;
    add_host("9@tcp1");
    for (const char *const *each = (const char *[]){"7@tcp", "8@tcp", "9@tcp1", NULL}; *each;
         each++) {
        discover(*each);
        fail(1, *each);
    }
    cr_expect(health_of(1, "7@tcp") == 900 && health_of(1, "8@tcp") == 1000 &&
              health_of(1, "9@tcp1") == 1000);
    cr_expect_not(peer_ni_at("7@tcp")->entry.to_nid->impaired);
    fail(1, "6@tcp"); /* of which nothing is known */
    cr_expect_eq(health_of(1, "6@tcp"), 900);
}

Test(health, a_failure_tests_the_other_rails_and_demotes_those_that_never_answered)
{
    hosts_begin("1@tcp 2@tcp 3@tcp 4@tcp 1@tcp1");
    struct host *host = add_host("11@tcp 12@tcp 13@tcp 14@tcp 11@tcp1");

    discover("11@tcp");
    lnet_ni_set_up(ni_at("4@tcp"), false);
    shake_hands(2, "12@tcp");
    connection(3, "13@tcp");
    traffic();
    host->nids = "11@tcp~ 12@tcp~ 13@tcp~";
    fail(1, "11@tcp");
    EXPECT(traffic(), "ping [23]>1[23]@tcp; ping [23]>1[23]@tcp; ");
    cr_expect(health_of(1, "11@tcp") == 900 && health_of(2, "12@tcp") == 1000 &&
              health_of(3, "13@tcp") == 902 && health_of(4, "14@tcp") == 1000);
    EXPECT(paths_to("11@tcp"), "2>12@tcp 1>11@tcp1");
    fail(3, "12@tcp");
    EXPECT(traffic(), ""); /* once a second is enough */
    EXPECT(traffic_after(SECOND), "ping 1>11@tcp; ping 3>12@tcp; ");
    fail(1, "11@tcp");
    EXPECT(traffic(), ""); /* as is once for each path */
    fail(1, "13@tcp");
    EXPECT(traffic(), "ping 2>12@tcp; ");
}

Test(health, a_rail_that_has_recovered_keeps_its_traffic_when_the_next_one_fails)
{
    hosts_begin("1@tcp 2@tcp");
    struct host *host = add_host("8@tcp 9@tcp");

    discover("8@tcp");
    fail(1, "8@tcp");
    wait_for(2 * SECOND);
    host->nids = "8@tcp~ 9@tcp~";
    fail(2, "9@tcp");
    cr_expect_eq(health_of(1, "8@tcp"), 1000);
}

Test(health, a_failure_before_discovery_tests_the_other_rails_after_it)
{
    hosts_begin("1@tcp5 2@tcp5 1@tcp");
    add_host("8@tcp5~ 9@tcp5~ 8@tcp");
    fail(1, "8@tcp5");
    discover("8@tcp");
    cr_expect(health_of(1, "8@tcp5") == 900 && health_of(2, "9@tcp5") == 902);
    EXPECT(paths_to("8@tcp"), "1>8@tcp (fallback)");
    EXPECT(new_log(), "*cause: a rail gets no answer, and the others are being tested");
    fail(2, "9@tcp5");
    EXPECT(new_log(), "*cause: its paths fail");
}

Test(health, a_failure_before_discovery_is_forgiven_after_a_handshake_and_counts_only_once)
{
    hosts_begin("1@tcp 1@tcp1");
    struct host *host = add_host("3@tcp 3@tcp1");

    add_host("2@tcp 2@tcp1");
    fail(1, "2@tcp");
    shake_hands(1, "2@tcp");
    discover("2@tcp1");
    cr_expect_eq(health_of(1, "2@tcp"), 1000);
    fail(1, "3@tcp");
    discover("3@tcp1");
    EXPECT(traffic_after(SECOND), "ping 1>3@tcp; ");
    push_from(host, "3@tcp1");
    cr_expect_eq(health_of(1, "3@tcp"), 1000);
}

Test(health, an_ni_that_its_peer_reports_as_down_is_avoided_until_it_answers_or_is_reported_up)
{
    hosts_begin("1@tcp5 1@tcp");
    struct host *host = add_host("2@tcp5 2@tcp");

    discover("2@tcp");
    host->nids = "2@tcp5! 2@tcp";
    push_from(host, "2@tcp");
    push_from(host, "2@tcp");
    EXPECT(paths_to("2@tcp"), "1>2@tcp (fallback)");
    EXPECT(new_log(), "traffic to 10.0.0.2@tcp5 falls back from RDMA to TCP; 'tcp_fallback: false' "
                      "forbids that; cause: the peer's interfaces are down");
    EXPECT(traffic_after(SECOND), "ping 1>2@tcp5; ");
    EXPECT(paths_to("2@tcp"), "1>2@tcp5");
    EXPECT(new_log(), "traffic to 10.0.0.2@tcp5 no longer falls back");
    push_from(host, "2@tcp");
    host->nids = "2@tcp5 2@tcp";
    push_from(host, "2@tcp");
    EXPECT(traffic(), "ping 1>2@tcp5; ");
    new_log();
    peer_ni_at("2@tcp5")->reported_down = true;
    fail(1, "2@tcp5");
    ADJUST(health_sensitivity, 0); /* after which no ping would find it up */
    EXPECT(paths_to("2@tcp"), "1>2@tcp5");
    lnet_ni_set_up(ni_at("1@tcp5"), false);
    EXPECT(new_log(), "*cause: no such interface is up here");
}

Test(health, tcp_is_a_fallback_for_a_configured_network_that_has_no_ni_yet)
{
    static const struct lnet_lnd missing = {.title = "RDMA", .rank = LND_RANK_HIGH};
    const struct lnet_expected_net nets[] = {{net_make(NET_TYPE_TCP, 6), &missing},
                                             {net_make(NET_TYPE_TCP, 5), &missing}};

    hosts_begin("1@tcp");
    add_host("2@tcp5 2@tcp");
    discover("2@tcp");
    lnet_expect_nets(node.lnet, nets, 1);
    EXPECT(paths_to("2@tcp"), "1>2@tcp");
    lnet_expect_nets(node.lnet, nets, 2);
    EXPECT(paths_to("2@tcp"), "1>2@tcp (fallback)");
    ADJUST(fallback, false);
    const struct outcome *put = put_to("2@tcp");

    EXPECT(traffic(), "");
    cr_assert_eq(put->status, -ENETDOWN);
}

Test(health, what_the_operator_sets_recovers_by_pings_unless_health_is_off)
{
    hosts_begin("1@tcp 2@tcp 1@tcp1");
    add_host("8@tcp 8@tcp1");
    discover("8@tcp");
    cr_assert_eq(lnet_health_set(node.lnet, peer_ni_at("8@tcp"), 100), 0);
    cr_assert_eq(lnet_health_set(node.lnet, peer_ni_at("8@tcp"), 900), 0);
    EXPECT(paths_to("8@tcp"), "1>8@tcp1");
    EXPECT(traffic_after(SECOND), "ping 1>8@tcp; ping 2>8@tcp; ");
    EXPECT(paths_to("8@tcp"), "1>8@tcp 2>8@tcp 1>8@tcp1");
    ADJUST(health_sensitivity, 0);
    lnet_health_set(node.lnet, peer_ni_at("8@tcp"), 0);
    lnet_ni_health_set(ni_at("2@tcp"), 500);
    shake_hands(2, "8@tcp");
    traffic();
    EXPECT(traffic_after(10 * SECOND), "");
    peer_ni_at("8@tcp")->reported_down = true;
    lnet_health_set(node.lnet, peer_ni_at("8@tcp"), 1000);
    EXPECT(paths_to("8@tcp"), "1>8@tcp 1>8@tcp1");
}

Test(health, a_recovery_ping_that_cannot_be_queued_backs_off_and_its_answer_brings_a_missed_push)
{
    hosts_begin("1@tcp 1@tcp1");
    add_host("2@tcp 2@tcp1");
    discover("2@tcp");
    node.lnet->limits.queued_pings = 0;
    lnet_ni_set_up(ni_at("1@tcp1"), false);
    fail(1, "2@tcp");
    wait_for(2 * SECOND);
    node.lnet->limits.queued_pings = 10;
    EXPECT(traffic_after(SECOND), "ping 1>2@tcp; push 1>2@tcp; ");
}

Test(health, a_change_of_our_interfaces_brings_recovery_on_and_a_removal_ends_only_its_own)
{
    hosts_begin("1@tcp 1@tcp1 1@tcp2");
    configure("2@tcp 2@tcp1", true);
    fail(1, "2@tcp");
    fail(1, "2@tcp1");
    wait_for(20 * SECOND);
    traffic();
    lnet_ni_health_set(ni_at("1@tcp2"), 500);
    lnet_ni_remove(ni_at("1@tcp1"), 0);
    cr_expect_eq(ni_at("1@tcp2")->health, 500);
    EXPECT(traffic(), "ping 1>2@tcp; ");
    cr_assert(cds_list_empty(&peer_ni_at("2@tcp1")->unhealthy_paths));
}

Test(health, an_ni_at_zero_is_pushed_as_down_until_a_connected_peer_answers_through_it)
{
    hosts_begin("1@tcp 1@tcp1");
    struct host *host = add_host("2@tcp 3@tcp1 4@tcp1");

    add_host("5@tcp1");
    discover("2@tcp");
    shake_hands(1, "2@tcp");
    shake_hands(1, "3@tcp1");
    connection(1, "5@tcp1");
    host->nids = "2@tcp 3@tcp1#";
    lnet_ni_health_set(ni_at("1@tcp1"), 0);
    EXPECT(traffic(), "push 1>2@tcp; ");
    cr_assert_not(host->pushed.interfaces[1].up);
    for (int i = 0; i < 8; i++)
        EXPECT(traffic_after(SECOND), "ping 1>3@tcp1; ");
    node.lnet->limits.queued_pings = 0;
    wait_for(1500 * MILLISECOND);
    node.lnet->limits.queued_pings = 10;
    host->nids = "2@tcp 3@tcp1 4@tcp1";
    EXPECT(traffic_after(500 * MILLISECOND), "ping 1>3@tcp1; push *");
    cr_assert(host->pushed.interfaces[1].up);
    EXPECT(new_log(), "no longer avoiding 10.0.0.1@tcp1 (stub)");
    shake_hands(1, "3@tcp1");
    EXPECT(new_log(), "");
}

Test(health, an_ni_with_no_peer_to_ask_is_tried_again_after_the_recovery_interval)
{
    hosts_begin("1@tcp 1@tcp1");
    add_host("2@tcp 2@tcp1");
    discover("2@tcp");
    lnet_ni_health_set(ni_at("1@tcp1"), 999);
    EXPECT(paths_to("2@tcp"), "1>2@tcp");
    EXPECT(traffic_after(SECOND), "");
    EXPECT(paths_to("2@tcp"), "1>2@tcp 1>2@tcp1");
}

Test(health, an_ni_is_blamed_only_for_two_peers_that_other_nis_reach)
{
    hosts_begin("1@tcp 1@tcp1");
    add_host("2@tcp~ 3@tcp~ 4@tcp~ 5@tcp~ 6@tcp~ 7@tcp~ 8@tcp~");
    configure("2@tcp 8@tcp 2@tcp1", false);
    configure("3@tcp 3@tcp1", false);
    configure("4@tcp 4@tcp1", false);
    configure("5@tcp 5@tcp1", false);
    configure("6@tcp 6@tcp1", false);
    configure("7@tcp 7@tcp1", false);
    for (const char *const *each =
             (const char *[]){"2@tcp1", "3@tcp", "4@tcp1", "5@tcp1", "6@tcp1", "7@tcp1", NULL};
         *each; each++)
        shake_hands(1, *each);
    fail(1, "7@tcp");
    shake_hands(1, "3@tcp"); /* which clears the NI of that */
    fail(1, "2@tcp");
    fail(1, "8@tcp");
    fail(1, "3@tcp");
    peer_ni_at("4@tcp")->reported_down = true;
    fail(1, "4@tcp");
    jump(250 * MILLISECOND);
    fail(1, "7@tcp");
    cr_expect_eq(ni_at("1@tcp")->health, 1000);
    traffic();
    fail(1, "5@tcp");
    fail(1, "6@tcp");
    cr_expect_eq(ni_at("1@tcp")->health, 900);
    EXPECT(new_log(), "avoiding 10.0.0.1@tcp (stub): it fails with 10.0.0.2@tcp and 10.0.0.5@tcp, "
                      "which other interfaces reach");
    EXPECT(traffic(), "ping 1>?@tcp; ");
    shake_hands(1, "3@tcp");
    cr_expect_eq(ni_at("1@tcp")->health, 1000);
    EXPECT(traffic(), "*ping 1>5@tcp; ping 1>6@tcp; ");
}
