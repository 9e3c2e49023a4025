/* The show commands against lnetctl's output, and the commands that clear what they show. */
#include "support.h"

TestSuite(show, .fini = daemons_stop);

/* lnetctl's keys, in its order. */
#define TRIP(name) name "_samples," name "_min_nsec," name "_max_nsec," name "_avg_nsec,"
#define STATISTICS                                                                    \
    "statistics{send_count,recv_count,drop_count," TRIP("put_egress") TRIP("get_rtt") \
        TRIP("put_ack") "}"
#define TYPES "{put,get,reply,ack,hello,}"
#define BY_TYPE "sent_stats" TYPES "received_stats" TYPES "dropped_stats" TYPES
#define UDSP_INFO "udsp info{net priority,nid priority,}"
#define NI "nid,status,interfaces{0,}"
#define NI_HEALTH                                                                               \
    "health stats{fatal_error,health value,interrupts,dropped,aborted,no route,timeouts,error," \
    "ping_count,next_ping,}"
#define TUNABLES                                                       \
    "tunables{peer_timeout,peer_credits,peer_buffer_credits,credits,}" \
    "lnd tunables{conns_per_peer,timeout,tos,}dev cpt,CPT,"
#define PEER "primary nid,Multi-Rail,"
#define CREDITS                                                                    \
    "state,max_ni_tx_credits,available_tx_credits,min_tx_credits,tx_q_num_of_buf," \
    "available_rtr_credits,min_rtr_credits,refcount," STATISTICS
#define PEER_HEALTH \
    "health stats{health value,dropped,timeout,error,network timeout,ping_count,next_ping,}"

/* A list stands for its first item. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the daemon's answer */
static const char *keys_of(json_t *object)
{
    const char *keys = "";
    const char *key;
    json_t *value;

    json_object_foreach(object, key, value) {
        json_t *inner = json_is_array(value) ? json_array_get(value, 0) : value;

        keys = json_is_object(inner) ? text_of("%s%s{%s}", keys, key, keys_of(inner))
                                     : text_of("%s%s,", keys, key);
    }
    return keys;
}

Test(show, each_level_has_lnetctls_keys)
{
    static const char *const levels[][2] = {
        {NI, PEER "peer ni{nid,state,}"},
        {NI STATISTICS TUNABLES, PEER "peer ni{nid," CREDITS "}"},
        {NI STATISTICS BY_TYPE NI_HEALTH TUNABLES,
         PEER "peer ni{nid," CREDITS BY_TYPE PEER_HEALTH "}"},
        {NI STATISTICS BY_TYPE NI_HEALTH TUNABLES,
         PEER "peer state,peer ni{nid," CREDITS BY_TYPE PEER_HEALTH "}"},
        {NI STATISTICS UDSP_INFO BY_TYPE NI_HEALTH TUNABLES,
         PEER "peer state,peer ni{nid," UDSP_INFO CREDITS BY_TYPE PEER_HEALTH "}"},
    };

    pair_start();
    cr_assert_str_empty(output_of(a, WORDS("route", "show")));
    cr_assert_str_empty(output_of(a, WORDS("udsp", "show")));
    ASSERT_CONTAINS(output_of(a, WORDS("stats", "show")), "statistics:\n    msgs_alloc: 0\n");
    pair_put();
    for (size_t i = 0; i < sizeof levels / sizeof *levels; i++) {
        const char *level = text_of("%zu", i);
        json_t *net = ctl_json(a, WORDS("net", "show", "-n", "tcp", "-v", level));
        json_t *peer = ctl_json(a, WORDS("peer", "show", "-n", tcp_nid(2), "-v", level));

        cr_expect_str_eq(keys_of(json_at(net, "net/0/local NI(s)/0")), levels[i][0]);
        cr_expect_str_eq(keys_of(json_at(peer, "peer/0")), levels[i][1]);
    }
}

Test(show, saved_output_loads_as_a_configuration)
{
    pair_start();
    pair_put();
    const char *saved = text_of("%s%s", output_of(a, WORDS("net", "show", "-v", "4")),
                                output_of(a, WORDS("peer", "show", "-v", "4")));
    const char *path = scratch_write("saved.yaml", saved, strlen(saved));

    process_expect(
        process_start((struct command){.words = WORDS(efalnetd_path, "--check", "--config", path)}),
        0);
}

static void assert_timed(json_t *interface, const char *trip, int64_t samples)
{
    int64_t least = number_at(interface, text_of("statistics/%s_min_nsec", trip));
    int64_t mean = number_at(interface, text_of("statistics/%s_avg_nsec", trip));

    cr_assert_geq(number_at(interface, text_of("statistics/%s_samples", trip)), samples);
    cr_assert(least > 0 && least <= mean, "%s", trip);
    cr_assert_leq(mean, number_at(interface, text_of("statistics/%s_max_nsec", trip)));
}

static int64_t passes(const char *state, int64_t size)
{
    json_t *row;
    size_t i;

    json_t *rows = json_at(ctl_json(a, WORDS("stats", "transfers")), "transfers");
    json_array_foreach(rows, i, row) {
        if (strcmp(text_at(row, "state"), state) == 0 && number_at(row, "max size") == size)
            return number_at(row, "count");
    }
    return -1;
}

Test(show, transfers_are_timed_until_a_reset)
{
    pair_start();
    pair_put();
    assert_timed(node_interface(a, 1), "put_egress", 1);
    assert_timed(node_peer_ni(a, node_nid(b, 1)), "put_ack", 1);
    assert_timed(node_peer_ni(a, tcp_nid(2)), "get_rtt", 1);
    cr_assert_eq(passes("peer", 1048576), 1);
    cr_assert_eq(passes("peer", 65536), 0);
    const char *table = output_of(a, WORDS("stats", "transfers"));
    ASSERT_CONTAINS(table, "UP-TO STATE    COUNT AVG-US");
    ASSERT_CONTAINS(table, "\n1M    peer     1 ");
    cr_assert_null(strstr(table, "revoking"));

    cr_assert_str_empty(output_of(a, WORDS("stats", "reset")));
    cr_assert_eq(passes("peer", 1048576), 0);
    cr_assert_lt(statistic(a, "send_length"), 100000);
    cr_assert_eq(number_at(node_interface(a, 1), "statistics/put_egress_samples"), 0);
}

Test(show, filters_take_lnetctls_options_and_ranges)
{
    const char *sections =
        text_of("route:\n"
                "  - {net: tcp1, gateway: '%s', hop: 1, priority: 0}\n"
                "  - {net: tcp1, gateway: '%s', hop: 2, priority: 0}\n"
                "  - {net: tcp2, gateway: '%s', hop: 2, priority: 7}\n"
                "udsp:\n"
                "  - {idx: 0, src: tcp, action: {priority: 3}}\n"
                "  - {idx: 1, dst: '127.*.*.[1-2]@tcp', action: {priority: 4}}\n",
                tcp_nid(1), tcp_nid(2), tcp_nid(3));
    const struct {
        const char *const *words;
        size_t count;
    } cases[] = {
        {WORDS("route", "show", "--hop", "-1"), 3},
        {WORDS("route", "show", "-n", "tcp1"), 2},
        {WORDS("route", "show", "-g", "127.*.*.[1,3]@tcp"), 2},
        {WORDS("route", "show", "--gateway", text_of("%s,127.*.*.[3-9]@tcp", tcp_nid(1))), 2},
        {WORDS("route", "show", "-c", "1"), 1},
        {WORDS("route", "show", "--hop-count", "2", "-p", "0"), 1},
        {WORDS("route", "show", "--priority", "8"), 0},
        {WORDS("udsp", "show", "-i", "-1"), 2},
        {WORDS("udsp", "show", "--idx", "0"), 1},
        {WORDS("peer", "show", "--nid", "127.*.*.[2-200]@tcp"), 2},
    };

    a = node_start((struct node){WORDS(tcp_at(9)), .sections = sections});
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        cr_expect_eq(json_array_size(json_at(ctl_json(a, cases[i].words), cases[i].words[0])),
                     cases[i].count, "case %zu", i);
    cr_expect_str_eq(keys_of(ctl_json(a, WORDS("route", "show", "-v"))),
                     "route{net,gateway,hop,priority,state,type,}");
    cr_expect_str_eq(keys_of(ctl_json(a, WORDS("udsp", "show", "-i", "1"))),
                     "udsp{idx,dst,action{priority,}}");
    cr_expect_eq(number_at(node_interface(a, 0), "udsp info/net priority"), 3);
    cr_expect_eq(number_at(node_peer_ni(a, tcp_nid(2)), "udsp info/nid priority"), 4);
    cr_expect_eq(number_at(node_peer_ni(a, tcp_nid(3)), "udsp info/nid priority"), -1);
}

Test(show, peer_path_names_the_winner_and_makes_no_peer)
{
    pair_start();
    ASSERT_CONTAINS(output_of(a, WORDS("peer", "path", tcp_nid(2))), "is not a peer yet");
    assert_ends(ctl_start(a, WORDS("peer", "path", "127.0.0.1@tcp7")), 1,
                "no path leads to 127.0.0.1@tcp7: no local interface reaches that NID");
    cr_assert_eq(json_array_size(node_peers(a)), 0);

    pair_put();
    json_t *path = json_at(ctl_json(a, WORDS("peer", "path", tcp_nid(2))), "path");
    cr_assert_str_eq(text_at(path, "taken/0/local nid"), node_nid(a, 1));
    cr_assert_str_eq(text_at(path, "taken/0/peer nid"), node_nid(b, 1));
    const char *text = output_of(a, WORDS("peer", "path", tcp_nid(2)));
    ASSERT_CONTAINS(text, "which is multi-rail.\nTraffic takes one path.\n\nRESULT ");
    ASSERT_CONTAINS(text, text_of("\nefa-first %s", tcp_nid(1)));
    ASSERT_CONTAINS(text, "\nefa-first: EFA comes before TCP\n");
}

static size_t connections_on(const char *net)
{
    return json_array_size(json_at(ctl_json(a, WORDS("conn", "show", "--net", net)), "conn"));
}

Test(show, conn_close_ends_only_what_is_named)
{
    pair_start();
    pair_put();
    AWAIT(connections_on("efa") == 2);
    assert_fails(ctl_start(a, WORDS("conn", "close", "--nid", tcp_nid(2), "--net", "efa")), 1,
                 "no connection matches");
    cr_assert_gt(number_at(ctl_json(a, WORDS("conn", "close", "--nid", tcp_nid(2))), "closed"), 0);
    AWAIT(connections_on("tcp") == 0);
    cr_assert_eq(connections_on("efa"), 2);
    cr_assert_str_eq(output_of(a, WORDS("conn", "close", "--net", "efa")), "closed: 1\n");
    cr_assert_eq(connections_on("efa"), 1);
    pair_put();
}

Test(show, a_clients_name_stays_text)
{
    static const char name[] = "a: \"b\"\n\033[2J";
    const char *program = scratch_path(name);

    a = daemon_start((struct daemon_options){0});
    process_expect(
        process_start((struct command){.words = WORDS("ln", "-s", efalnetctl_path, program)}), 0);
    struct process *client = process_start((struct command){
        .words = WORDS(program, "--socket", a->socket_path, "listen", "--portal", "41")});
    process_await(client, "listening");

    json_t *shown = json_at(ctl_json(a, WORDS("client", "show")), "client/0");
    cr_assert_eq(number_at(shown, "pid"), client->pid);
    cr_assert_gt(number_at(shown, "memory"), 0);
    const char *table = output_of(a, WORDS("client", "show"));
    ASSERT_CONTAINS(table, " a:_\"b\"");
    ASSERT_CONTAINS(table, " [41]    [41] ");
    cr_assert_null(strchr(table, '\033'));
    const char *yaml = output_of(a, WORDS("client", "show", "-v"));
    cr_assert(!strchr(yaml, '\033') && !strstr(yaml, "program: a:"), "%s", yaml);
    process_stop(client);
}

Test(show, each_command_names_its_failure)
{
    const struct {
        const char *const *words;
        const char *cause;
    } misuses[] = {
        {WORDS("route", "show", "-g", "10.0.0.[9-1]@tcp"), "is not a range of NIDs"},
        {WORDS("route", "show", "--hop", "0"), "from 1 to 255"},
        {WORDS("udsp", "show", "--idx", "-2"), "--idx takes a number"},
        {WORDS("peer", "show", "-n", "10.0.0.1@tcp,x"), "'x' is not a NID"},
        {WORDS("peer", "path", "*"), "any NID"},
        {WORDS("conn", "close"), "--nid, --net or both"},
        {WORDS("top", "--count", "0"), "--count takes a number"},
        {WORDS("top", "--interval", "0"), "--interval takes seconds"},
        {WORDS("metrics", "--json"), "Prometheus text"},
        {WORDS("metrics", "--listen", "65536"), "--listen takes a port"},
        {WORDS("metrics", "--listen", "::1:80"), "--listen takes a port"},
    };
    const char *const *const commands[] = {
        WORDS("status"),         WORDS("top"),
        WORDS("metrics"),        WORDS("client", "show"),
        WORDS("stats", "reset"), WORDS("stats", "transfers"),
    };
    const struct daemon *absent = daemon_prepare((struct daemon_options){0});

    for (size_t i = 0; i < sizeof misuses / sizeof *misuses; i++)
        assert_fails(ctl_start(absent, misuses[i].words), 2, misuses[i].cause);
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++) {
        struct process *process = ctl_start(absent, commands[i]);

        assert_fails(process, 1, absent->socket_path);
        cr_assert_str_empty(process_output(process, NULL));
    }
}
