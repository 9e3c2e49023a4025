/* First contact: discovery, static peers and small NIDs. */
#include "network.h"

#include <errno.h>

TestSuite(discovery, .fini = daemons_stop);
TestSuite(small_nids, .fini = daemons_stop);

static struct daemon *start_on_two_rails(unsigned host, const char *sections)
{
    return node_start((struct node){WORDS(tcp_at(host), tcp_at(host + 1)), .sections = sections});
}

static void assert_one_peer(const struct daemon *node, const char *primary, size_t nid_count)
{
    json_t *peers = node_peers(node);

    cr_assert_eq(json_array_size(peers), 1);
    cr_assert_str_eq(text_at(peers, "0/primary nid"), primary);
    cr_assert_eq(json_array_size(json_at(peers, "0/peer ni")), nid_count);
}

Test(discovery, two_nids_named_before_it_ends_make_one_peer)
{
    struct daemon *a = start_on_two_rails(1, NULL);
    struct daemon *b = start_on_two_rails(11, NULL);
    struct flow *second = flow_open((struct flow_options){a, b, tcp_nid(12), .count = 100});
    struct flow *first = flow_open((struct flow_options){a, b, tcp_nid(11), .count = 100});

    daemon_pause(b);
    UNTIL(json_array_size(node_peers(a)) == 2);
    daemon_resume(b);
    cr_assert_eq(flow_finish(first)->failed, 0);
    cr_assert_eq(flow_finish(second)->failed, 0);
    assert_one_peer(a, tcp_nid(11), 2);
    assert_one_peer(b, tcp_nid(1), 2);
}

Test(discovery, traffic_takes_both_rails_and_comes_from_the_primary_nid)
{
    struct daemon *a = start_on_two_rails(1, NULL);
    struct daemon *b = start_on_two_rails(11, NULL);

    struct flow *flow = flow_run((struct flow_options){a, b, tcp_nid(12), .count = 200});

    cr_assert_eq(json_object_size(flow->targets), 2);
    cr_assert_eq(json_object_size(flow->sources), 2);
    cr_assert_eq(tally_of(flow->initiators, tcp_nid(1)), 200);
}

Test(discovery, a_message_waits_its_second_for_the_push_to_be_acknowledged)
{
    struct daemon *a = start_on_two_rails(1, NULL);
    struct scripted_peer *slow = scripted_peer_start(
        PING_ROUTING_DISABLED | PING_MULTI_RAIL | PING_DISCOVERY, WORDS(tcp_nid(11)));
    int64_t began = clock_ms();

    slow->leaves_pushes_unanswered = true;
    flow_run((struct flow_options){a, .target = tcp_nid(11), .count = 1, .small = true});
    cr_assert_eq(slow->puts, 1);
    cr_assert_geq(clock_ms() - began, 900);
}

Test(discovery, a_peer_that_has_it_off_is_asked_once)
{
    struct daemon *a = start_on_two_rails(1, NULL);
    struct daemon *b = start_on_two_rails(11, "global: {discovery: false}");

    for (int i = 0; i < 3; i++) {
        struct flow *flow = flow_run((struct flow_options){a, b, .count = 40, .small = true});

        cr_assert_eq(tally_of(flow->targets, tcp_nid(11)), 40);
        cr_assert_eq(tally_of(flow->sources, tcp_nid(1)), 40);
    }
    assert_one_peer(a, tcp_nid(11), 1);
    cr_assert_eq(number_at(node_interface(b, 0), "received_stats/get"), 1);
    cr_assert_eq(number_at(node_interface(b, 0), "received_stats/put"), 120, "it got a push");

    flow_run((struct flow_options){b, a, .count = 1});
    cr_assert_eq(number_at(node_interface(b, 0), "sent_stats/get"), 0);
}

Test(discovery, a_peer_without_multi_rail_is_a_peer_for_each_nid_and_sees_one_source)
{
    struct daemon *a = start_on_two_rails(1, NULL);
    struct scripted_peer *old =
        scripted_peer_start(PING_ROUTING_DISABLED, WORDS(tcp_nid(11), tcp_nid(12)));

    flow_run((struct flow_options){a, .target = tcp_nid(11), .count = 40, .small = true});
    assert_one_peer(a, tcp_nid(11), 1);
    cr_assert(json_is_false(json_at(node_peers(a), "0/Multi-Rail")));
    flow_run((struct flow_options){a, .target = tcp_nid(12), .count = 40, .small = true});
    cr_assert_eq(json_array_size(node_peers(a)), 2);
    cr_assert_eq(old->puts, 80);
    cr_assert_eq(old->pings, 2);
    cr_assert_eq(old->pushes, 0);
    cr_assert_not(scripted_peer_knows(old, tcp_nid(2)));
}

Test(discovery, a_peer_keeps_its_primary_nid_when_it_comes_back_with_a_new_first_interface)
{
    struct daemon *a = node_start((struct node){.interfaces = WORDS(tcp_at(1))});
    struct daemon *b = node_start((struct node){.interfaces = WORDS(tcp_at(12))});

    flow_run((struct flow_options){a, b, .count = 1});
    daemon_stop(b);
    b = start_on_two_rails(11, NULL);
    cr_assert_eq(
        tally_of(flow_run((struct flow_options){b, a, .count = 20})->initiators, tcp_nid(12)), 20);
    assert_one_peer(a, tcp_nid(12), 2);
}

Test(discovery, a_nid_that_is_no_longer_listed_is_no_longer_used)
{
    struct daemon *a = start_on_two_rails(1, NULL);
    struct daemon *b = start_on_two_rails(11, NULL);

    flow_run((struct flow_options){a, b, .count = 40});
    daemon_stop(b);
    b = node_start((struct node){.interfaces = WORDS(tcp_at(11))});
    flow_run((struct flow_options){a, b, .count = 40});
    UNTIL(json_array_size(json_at(node_peers(a), "0/peer ni")) == 1);
}

static const char *static_peer(unsigned primary, unsigned other)
{
    return text_of("peer: [{primary nid: '%s', peer ni: [{nid: '%s'}]}]\n", tcp_nid(primary),
                   tcp_nid(other));
}

Test(discovery, static_peers_use_both_rails_without_it)
{
    const char *off = "global: {discovery: false}";
    struct daemon *a = start_on_two_rails(1, text_of("%s%s", static_peer(11, 12), off));
    struct daemon *b = start_on_two_rails(11, text_of("%s%s", static_peer(2, 1), off));
    struct flow *flow = flow_run((struct flow_options){a, b, .count = 200});

    cr_assert_eq(json_object_size(flow->targets), 2);
    cr_assert_eq(tally_of(flow->initiators, tcp_nid(2)), 200);
    cr_assert_eq(statistic(b, "recv_count"), 200);
}

Test(discovery, a_static_peer_keeps_its_list_and_is_told_ours)
{
    struct daemon *a = start_on_two_rails(1, static_peer(12, 11));
    struct daemon *b =
        node_start((struct node){.interfaces = WORDS(tcp_at(11), tcp_at(12), tcp_at(13))});

    struct flow *flow = flow_run((struct flow_options){a, b, .count = 200});

    cr_assert_eq(json_object_size(flow->sources), 2);
    cr_assert_eq(tally_of(flow->initiators, tcp_nid(1)), 200);
    cr_assert_eq(tally_of(flow->targets, tcp_nid(13)), 0);
    assert_one_peer(a, tcp_nid(12), 2);
}

Test(discovery, a_static_peer_is_reached_although_the_nid_named_is_dead)
{
    struct daemon *a = start_on_two_rails(1, static_peer(11, 12));
    struct daemon *b = node_start((struct node){.interfaces = WORDS(tcp_at(12))});

    flow_run((struct flow_options){a, b, tcp_nid(11), .count = 100});
}

Test(discovery, a_peer_that_was_away_is_asked_again)
{
    struct daemon *a = start_on_two_rails(1, NULL);
    struct flow *flow =
        flow_finish(flow_open((struct flow_options){a, .target = tcp_nid(11), .count = 1}));

    cr_assert_eq(flow->status, -EHOSTUNREACH);
    ASSERT_CONTAINS(daemon_log(a), "connection refused");
    flow_run((struct flow_options){a, start_on_two_rails(11, NULL), .count = 1});
    assert_one_peer(a, tcp_nid(11), 2);
}

Test(small_nids, are_made_from_the_ipv4_address_and_found_over_tcp)
{
    struct daemon *a = node_start((struct node){.interfaces = WORDS(tcp_at(1), efa_at(3))});
    struct daemon *b =
        node_start((struct node){.interfaces = WORDS(tcp_at(2), efa_at(4), efa_at(5))});
    const char *low_half = strchr(strchr(loopback_address(2), '.') + 1, '.') + 1;
    const char *nid = text_of("%s.0.1@efa", low_half);

    cr_assert_str_eq(node_nid(b, 1), text_of("%s.0.0@efa", low_half));
    cr_assert_str_eq(node_nid(b, 2), nid);
    process_expect(ctl_run(a, WORDS("ping", nid)), 0);
    cr_assert_eq(number_at(node_interface(b, 0), "received_stats/get"), 1);
    cr_assert_eq(number_at(node_interface(b, 2), "received_stats/get"), 1);

    cr_assert_eq(flow_finish(flow_open((struct flow_options){a, b, text_of("%s.0.7@efa", low_half),
                                                             .count = 1}))
                     ->status,
                 -EHOSTUNREACH);
    ASSERT_CONTAINS(daemon_log(a), "its host has no such NID");
}

Test(small_nids, a_look_up_that_hangs_holds_up_no_other_peer)
{
    struct daemon *a = node_start((struct node){.interfaces = WORDS(efa_at(1), tcp_at(1))});
    struct daemon *slow = node_start((struct node){.interfaces = WORDS(efa_at(2), tcp_at(2))});
    struct daemon *b = node_start((struct node){.interfaces = WORDS(efa_at(4), tcp_at(4))});
    struct flow *held = flow_open((struct flow_options){a, slow, .count = 1});

    daemon_pause(slow);
    UNTIL(node_connections(a, "PROBE_TCP") == 1);
    flow_run((struct flow_options){a, b, .count = 20});
    cr_assert_eq(held->ended, 0);
    daemon_resume(slow);
    cr_assert_eq(flow_finish(held)->failed, 0);
}

Test(small_nids, are_looked_up_again_when_the_device_has_moved)
{
    struct daemon *a =
        node_start((struct node){WORDS(tcp_at(1), efa_at(1)), .settings = "tcp_fallback: false"});
    struct daemon *b = node_start((struct node){.interfaces = WORDS(tcp_at(2), efa_at(2))});
    const char *nid = node_nid(b, 1);

    flow_run((struct flow_options){a, b, .count = 2});
    daemon_kill(b);
    b = node_start((struct node){.interfaces = WORDS(tcp_at(2), efa_at(3))});
    cr_assert_eq(tally_of(flow_run((struct flow_options){a, b, .count = 2})->targets, nid), 2);
}
