/* What an operator configures, sees and breaks on purpose on an o2ib network. */
#include "lib/client.h"

TestSuite(operator, .fini = daemons_stop);

static struct daemon *prepare(unsigned host, const char *keys, const char *settings)
{
    return daemon_prepare((struct daemon_options){
        .host = host,
        .yaml = text_of("net: [{net type: o2ib, local NI(s): [{interfaces: {0: '%s'}, %s}]}]\n"
                        "efalnetd: {workers: 1, %s}\n",
                        efa_device_name(loopback_address(host)), keys, settings)});
}

static struct client *start(unsigned host, const char *keys, const char *settings)
{
    struct daemon *daemon = prepare(host, keys, settings);

    daemon_restart(daemon);
    return client_open(daemon);
}

static json_t *shown_ni(const struct client *client)
{
    return json_at(daemon_show(client->daemon, "net show"), "net/1/local NI(s)/0");
}

static json_t *connections(const struct client *client)
{
    return json_at(daemon_show(client->daemon, "conn show"), "conn");
}

Test(operator, the_tunables_of_old_and_new_kernels_load_and_take_effect)
{
    struct client *old = start(1,
                               "tunables: {peer_credits: 16, peercredits_hiw: 8, map_on_demand: 0, "
                               "concurrent_sends: 16, fmr_pool_size: 512, fmr_flush_trigger: 384, "
                               "fmr_cache: 1, ntx: 512, conns_per_peer: 2}",
                               "");
    struct client *new = start(2, "lnd tunables: {ntx: 512, timeout: 20, tos: 106}", "");

    ASSERT_CONTAINS(daemon_log(old->daemon), "peercredits_hiw");
    cr_assert_eq(number_at(shown_ni(old), "lnd tunables/tos"), -1);
    cr_assert_eq(number_at(shown_ni(new), "lnd tunables/tos"), 106);
    cr_assert_eq(number_at(shown_ni(new), "lnd tunables/timeout"), 20);
    cr_assert_eq(number_at(shown_ni(new), "tunables/peer_credits"), 32);

    assert_healthy(old, new);
    AWAIT(json_array_size(connections(new)) == 2);
    cr_assert_eq(number_at(connections(new), "0/queue depth"), 16);
    cr_assert_str_eq(text_at(connections(new), "0/version"), "0x12");
    cr_assert_str_eq(text_at(connections(new), "0/role"), "responder");
}

Test(operator, the_tunables_say_whether_the_depth_was_set)
{
    struct client *unset = start(1, "", "");
    struct client *set = start(2, "tunables: {peer_credits: 32}", "");
    struct process *tracer = process_await(ctl_start(set->daemon, WORDS("trace")), "tracing");

    assert_healthy(set, unset);
    cr_assert_null(strstr(process_output(process_stop(tracer), NULL), "queue_depth=8"));
    ASSERT_CONTAINS(output_of(set->daemon, WORDS("export", "--backup")), "peer_credits: 32");
    cr_assert_null(strstr(output_of(unset->daemon, WORDS("export", "--backup")), "peer_credits"));
}

Test(operator, a_name_that_o2ib_cannot_use_is_refused_with_its_cause)
{
    static const char *const cases[][2] = {{"fd00::1", "only for an IPv4 address"},
                                           {"soft:1.2.3.4/roce", "as in soft:127.0.0.2"}};

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        const char *yaml = text_of("net: [{net type: o2ib, interfaces: {0: '%s'}}]", cases[i][0]);
        const char *path = scratch_write("wrong.yaml", yaml, strlen(yaml));

        assert_ends(process_start((struct command){
                        .words = WORDS(efalnetd_path, "--check", "--config", path)}),
                    1, cases[i][1]);
    }
}

Test(operator, an_interface_can_join_a_second_network_and_leave_it)
{
    struct client *a = start(1, "", "");
    struct client *b = start(2, "", "");

    output_of(a->daemon,
              WORDS("net", "add", "--net", "o2ib1", "--if", efa_device_name(loopback_address(1))));
    output_of(b->daemon,
              WORDS("net", "add", "--net", "o2ib1", "--if", efa_device_name(loopback_address(2))));
    output_of(a->daemon, WORDS("ping", text_of("%s@o2ib1", loopback_address(2))));
    output_of(b->daemon, WORDS("net", "del", "--net", "o2ib1"));
    assert_healthy(a, b);
}

Test(operator, nodes_with_different_services_do_not_meet)
{
    struct client *a = start(1, "", "o2ib_service: 9987");

    assert_healthy(a, start(2, "", "o2ib_service: 9987"));
    client_put(a, start(3, "", ""), (struct efalnet_transfer){0});
    EXPECT_EVENT(a, SEND, -EHOSTUNREACH);
    ASSERT_CONTAINS(daemon_log(a->daemon), "the same service port");
}

Test(operator, a_trace_shows_the_handshake_and_each_step_of_a_transfer)
{
    static const char *const steps[] = {
        "CONNREQ", "queue_depth=8", "CONNACK",           "queue_depth=32", "IMMEDIATE",
        "PUT_REQ", "PUT_ACK",       "sink_length=65537", "PUT_DONE",       "status=65537"};
    struct client *a = client_start(1);
    struct process *tracer = process_await(ctl_start(a->daemon, WORDS("trace")), "tracing");

    assert_healthy(a, client_start(1));
    const char *whole = process_output(process_stop(tracer), NULL);
    const char *trace = whole;

    for (size_t i = 0; i < ARRAY_LENGTH(steps); i++)
        cr_assert_not_null(trace = strstr(trace, steps[i]), "no %s in %s", steps[i], whole);
}

Test(operator, each_fault_point_has_its_documented_effect_and_traffic_resumes)
{
    static const struct {
        const char *step, *action;
        bool at_target;
        uint32_t length;
        int status;
    } cases[] = {
        {"IMMEDIATE", "fail_post", false, 10, -ECOMM},
        {"IMMEDIATE", "withhold", false, 10, -ETIMEDOUT},
        {"IMMEDIATE", "ignore", true, 10, -ETIMEDOUT},
        {"PUT_REQ", "fail_post", false, BULK, -ECOMM},
        {"PUT_ACK", "fail_post", true, BULK, -ECOMM},
        {"PUT_ACK", "withhold", true, BULK, -ETIMEDOUT},
        {"WRITE", "fail_post", false, BULK, -ECOMM},
        {"PUT_DONE", "status", false, BULK, -ETIMEDOUT},
    };
    struct client *a = client_start(1);
    struct client *b = client_start(1);
    struct client *sink = client_open(b->daemon);

    client_attach(sink, (struct efalnet_entry){.offset = SINK_OFFSET,
                                               .length = BULK,
                                               .flags = EFALNET_ALLOW_PUT | EFALNET_MANAGE_REMOTE});
    assert_healthy(a, b);
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        const char *status = strcmp(cases[i].action, "status") == 0 ? "--status=5" : NULL;

        RUN((cases[i].at_target ? b : a)->daemon, "fault", "point", "add", "--peer", "*@o2ib",
            "--count", "1", "--step", cases[i].step, "--action", cases[i].action, status);
        client_put(a, b,
                   (struct efalnet_transfer){
                       .length = cases[i].length,
                       .flags = EFALNET_ACK,
                       .timeout_ms = cases[i].status == -ETIMEDOUT ? BRIEF_MS : PATIENCE_MS});
        cr_assert_eq(client_next(a).status, cases[i].status, "case %zu", i);
        assert_healthy(a, b);
    }
}

Test(operator, a_fault_point_rejects_callers_with_a_chosen_reason)
{
    struct client *a = client_start(1);
    struct client *b = client_start(1);

    RUN(b->daemon, "fault", "point", "add", "--step", "CONNACK", "--action", "status", "--status",
        "2");
    client_put(a, b, (struct efalnet_transfer){0});
    EXPECT_EVENT(a, SEND, -EHOSTUNREACH);
    ASSERT_CONTAINS(daemon_log(a->daemon), "no resources");
    RUN(b->daemon, "fault", "point", "del", "--all");
    assert_healthy(a, b);
}

Test(operator, o2ib_is_preferred_to_tcp_which_stands_in_while_it_is_gone)
{
    struct client *nodes[2];

    for (unsigned i = 0; i < 2; i++) {
        nodes[i] = start(1 + i, "", "accept_port: 19988");
        RUN(nodes[i]->daemon, "net", "add", "--net", "tcp", "--if", loopback_address(1 + i));
        nodes[i]->nid = daemon_nid(nodes[i]->daemon, "tcp");
    }
    RUN(nodes[0]->daemon, "discover", tcp_nid(2));
    assert_healthy(nodes[0], nodes[1]);
    cr_assert_geq(number_at(shown_ni(nodes[0]), "statistics/send_count"), 4);
    cr_assert_eq(statistic(nodes[0]->daemon, "tcp_fallback_count"), 0);
    RUN(nodes[0]->daemon, "fault", "point", "add", "--step", "CONNREQ", "--action", "fail_post");
    RUN(nodes[1]->daemon, "fault", "point", "add", "--step", "CONNREQ", "--action", "fail_post");
    RUN(nodes[0]->daemon, "conn", "close", "--net", "o2ib");
    assert_healthy(nodes[0], nodes[1]);
    cr_assert_gt(statistic(nodes[0]->daemon, "tcp_fallback_count"), 0);
}
