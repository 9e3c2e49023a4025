/* Which peers the table keeps, and the rules that rank the paths to them. */
#include "hosts.h"

TestSuite(peer_table, .fini = node_end, .timeout = 60);

Test(peer_table, a_full_table_forgets_the_oldest_peers_that_nothing_needs)
{
    hosts_begin("1@tcp");
    node.lnet->limits.peer_nis = 8;
    configure("2@tcp", false);
    connection(1, "3@tcp");
    run_until_idle();
    for (const char *const *each = (const char *[]){"4@tcp", "5@tcp", "6@tcp", NULL}; *each; each++)
        lnet_peer_ni_get(node.lnet, at(*each));
    lnet_discovery_start(node.lnet, at("4@tcp"));
    configure("7@tcp", false);
    cr_assert_not_null(peer_ni_at("5@tcp"), "a quarter of the table was still free");
    configure("8@tcp", false);
    cr_assert(peer_ni_at("2@tcp") && peer_ni_at("3@tcp") && peer_ni_at("4@tcp") &&
              !peer_ni_at("5@tcp") && peer_ni_at("6@tcp"));
    cr_assert_eq(configure("9@tcp 10@tcp 11@tcp", true), 0);
    cr_assert_eq(configure("12@tcp", true), -ENOMEM);
    EXPECT(error.text, "no room for peer 10.0.0.12@tcp: * at most 8 NIDs");
    cr_assert_eq(lnet_peer_quota_admit(node.lnet, at("12@tcp"), &nid_any, 0), -ENOMEM);
    cr_assert(cds_list_empty(&node.lnet->peers->quotas));
}

Test(peer_table, a_list_that_has_one_of_our_nids_is_no_peer)
{
    hosts_begin("1@tcp");
    cr_assert_eq(configure("2@tcp 1@tcp", true), 0);
    EXPECT(nids_of("2@tcp"), "");
}

Test(peer_table, a_deleted_peer_comes_back_as_single_nids_where_it_is_in_use)
{
    const struct lnet_route route = {.net = net_make(NET_TYPE_TCP, 9), .gateway = *at("4@tcp")};

    hosts_begin("1@tcp");
    configure("2@tcp 3@tcp 4@tcp", true);
    cr_assert_eq(lnet_routes_set(node.lnet, &route, 1, &error), 0);
    cr_assert(nid_equal(lnd_peer_primary(connection(1, "3@tcp")), at("2@tcp")));
    run_until_idle();
    lnet_peer_remove(node.lnet, peer_ni_at("2@tcp")->peer);
    EXPECT(nids_of("2@tcp"), "");
    EXPECT(nids_of("3@tcp"), "");
    EXPECT(nids_of("4@tcp"), "4@tcp: 4@tcp");
    cr_assert(nid_equal(lnd_peer_primary(connection(1, "3@tcp")), at("3@tcp")));
    EXPECT(nids_of("3@tcp"), "3@tcp: 3@tcp");
    cr_assert_eq(lnet_routes_set(node.lnet, NULL, 0, &error), 0);
    wait_for(121 * SECOND);
    EXPECT(nids_of("3@tcp"), "3@tcp: 3@tcp");
}

Test(peer_table, a_worker_does_not_go_on_using_the_paths_of_a_deleted_peer)
{
    hosts_begin("1@tcp");
    add_host("2@tcp 3@tcp")->features = PING_NI_STATUS;
    configure("2@tcp 3@tcp", false);
    put_to("3@tcp");
    EXPECT(traffic(), "put 1>2@tcp; ");
    lnet_peer_remove(node.lnet, peer_ni_at("2@tcp")->peer);
    put_to("3@tcp");
    EXPECT(traffic(), "ping 1>3@tcp; put 1>3@tcp; ");
}

Test(peer_table, a_nid_stays_while_a_push_to_it_is_out)
{
    hosts_begin("1@tcp");
    add_host("2@tcp 3@tcp")->ignores_pushes = true;
    discover("2@tcp");
    lnet_peer_remove(node.lnet, peer_ni_at("2@tcp")->peer);
    EXPECT(nids_of("2@tcp"), "2@tcp: 2@tcp");
    EXPECT(nids_of("3@tcp"), "");
}

Test(peer_table, a_resend_changes_its_source_only_for_a_peer_that_is_multi_rail)
{
    hosts_begin("1@tcp 2@tcp");
    ADJUST(retry_count, 1);
    ADJUST(discovery, false);
    configure("8@tcp", false);
    configure("9@tcp", true);
    put_to("8@tcp");
    EXPECT(traffic(), "put 1>8@tcp; ");
    put_to("9@tcp");
    EXPECT(traffic(), "put ?>9@tcp; put ?>9@tcp; ");
}

static unsigned notices;

static void notice(struct timer *timer)
{
    (void)timer;
    notices++;
}

Test(peer_table, a_peer_is_kept_until_its_last_connection_has_been_closed_for_a_minute)
{
    static struct timer watcher = {.run = notice};

    hosts_begin("1@tcp 2@tcp");
    node.lnet->peers->connection_watcher = &watcher;
    lnet_peer_ni_set_connected(ni_at("1@tcp"), at("9@tcp"), false);
    EXPECT(nids_of("9@tcp"), "");
    lnet_peer_ni_set_connected(ni_at("1@tcp"), at("8@tcp"), true);
    lnet_peer_ni_set_connected(ni_at("2@tcp"), at("8@tcp"), true);
    lnet_peer_ni_set_connected(ni_at("1@tcp"), at("8@tcp"), false);
    wait_for(130 * SECOND);
    cr_assert(peer_ni_at("8@tcp") && notices == 1);
    lnet_peer_ni_set_connected(ni_at("2@tcp"), at("8@tcp"), false);
    wait_for(100 * SECOND);
    lnet_peer_ni_set_connected(ni_at("2@tcp"), at("8@tcp"), true);
    lnet_peer_ni_set_connected(ni_at("2@tcp"), at("8@tcp"), false);
    wait_for(60 * SECOND);
    cr_assert_not_null(peer_ni_at("8@tcp"));
    wait_for(20 * SECOND);
    cr_assert_null(peer_ni_at("8@tcp"));
}

static int admit(const char *target, const struct nid *sender)
{
    return lnet_peer_quota_admit(node.lnet, at(target), sender, 7);
}

Test(peer_table, a_nid_counts_against_its_user_or_sender_until_it_answers_or_is_forgotten)
{
    hosts_begin("1@tcp");
    add_host("2@tcp");
    node.lnet->limits.unanswered_per_user = 2;
    cr_assert(admit("2@tcp", &nid_any) == 0 && admit("3@tcp", &nid_any) == 0);
    cr_assert(admit("3@tcp", &nid_any) == 0 && admit("1@tcp", &nid_any) == 0 &&
              admit("4@tcp9", &nid_any) == 0);
    cr_assert_eq(admit("4@tcp", &nid_any), -EDQUOT);
    EXPECT(new_log(), "refused to send to 10.0.0.4@tcp: user 7 has sent to 2 NIDs *");
    cr_assert(admit("5@tcp", at("9@tcp")) == 0 && admit("6@tcp", at("9@tcp")) == 0);
    cr_assert_eq(admit("7@tcp", at("9@tcp")), -EDQUOT);
    EXPECT(new_log(), "");
    discover("2@tcp");
    discover("2@tcp");
    cr_assert(admit("4@tcp", &nid_any) == 0 && admit("7@tcp", &nid_any) == -EDQUOT);
    wait_for(200 * SECOND);
    cr_assert(cds_list_empty(&node.lnet->peers->quotas));
}

Test(peer_table, the_first_rule_of_each_kind_applies_and_the_best_of_those_wins)
{
    static const struct {
        const char *source, *destination;
        uint32_t priority;
    } texts[] = {{"10.0.0.1@tcp", NULL, 5},
                 {"tcp", NULL, 4},
                 {NULL, "10.0.0.8@tcp", 3},
                 {NULL, "10.0.0.[8-9]@tcp", 6},
                 {"10.0.0.2@tcp", "10.0.0.9@tcp", 1}};
    static struct lnet_udsp rules[ARRAY_LENGTH(texts)];

    hosts_begin("1@tcp 2@tcp");
    for (size_t i = 0; i < ARRAY_LENGTH(texts); i++) {
        cr_assert(!texts[i].source || !nid_pattern_parse(texts[i].source, &rules[i].source));
        cr_assert(!texts[i].destination ||
                  !nid_pattern_parse(texts[i].destination, &rules[i].destination));
        rules[i].priority = texts[i].priority;
    }
    add_host("8@tcp 9@tcp");
    discover("8@tcp");
    cr_assert_eq(lnet_udsps_set(node.lnet, rules, ARRAY_LENGTH(rules), &error), 0);
    cr_expect_eq(lnet_udsps_priority(node.lnet, at("1@tcp"), at("9@tcp")), 5);
    cr_expect_eq(lnet_udsps_priority(node.lnet, at("1@tcp"), at("8@tcp")), 3);
    cr_expect_eq(lnet_udsps_priority(node.lnet, at("2@tcp"), at("7@tcp")), 4);
    cr_expect_eq(lnet_udsps_priority(node.lnet, at("1@tcp1"), at("7@tcp1")), LNET_NO_PRIORITY);
    EXPECT(paths_to("8@tcp"), "2>9@tcp");
    cr_assert_eq(lnet_udsps_set(node.lnet, NULL, 0, &error), 0);
    EXPECT(paths_to("8@tcp"), "1>8@tcp 2>9@tcp");
}

Test(peer_table, rails_pair_up_by_position_and_the_end_with_more_takes_turns)
{
    hosts_begin("1@tcp 2@tcp 3@tcp 1@tcp1");
    add_host("7@tcp9 8@tcp 9@tcp");
    add_host("6@tcp")->features &= ~PING_DISCOVERY;
    discover("8@tcp");
    EXPECT(paths_to("8@tcp"), "1>8@tcp 3>8@tcp 2>9@tcp");
    cr_expect(peer_ni_at("8@tcp")->entry.to_nid->count == 1 &&
              peer_ni_at("8@tcp")->entry.to_nid->forward_count == 2);
    discover("6@tcp");
    EXPECT(paths_to("6@tcp"), "1>6@tcp");
    cr_expect_eq(peer_ni_at("6@tcp")->entry.to_node->forward_count, 1);
}
