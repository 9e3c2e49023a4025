#include "support.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

TestSuite(metrics, .fini = daemons_stop);

#define ODD_INTERFACE "{\"traffic\": {\"interfaces\": [{\"interface\": \"a\\\"b\\\\c\\nd\"}]}}"

Test(metrics, they_count_by_interface_and_peer)
{
    pair_start();
    pair_put();
    const char *text = output_of(a, WORDS("metrics"));
    const char *interface = text_of("{interface=\"soft:%s\",net=\"efa\",nid=\"%s\"}",
                                    loopback_address(1), node_nid(a, 1));
    const char *peer = text_of("{peer=\"%s\",peer_nid=\"%s\",nid=\"%s\"}", tcp_nid(2),
                               node_nid(b, 1), node_nid(a, 1));

    cr_expect_eq(value_of(text, "up"), 1);
    cr_expect_eq(value_of(text, "peers"), 1);
    cr_expect_eq(value_of(text, text_of("interface_up%s", interface)), 1);
    cr_expect_eq(value_of(text, text_of("interface_health%s", interface)), 1000);
    cr_expect_eq(value_of(text, text_of("interface_sent_bytes_total%s", interface)), 100000);
    cr_expect_eq(value_of(text, text_of("peer_sent_bytes_total%s", peer)), 100000);
    cr_expect_eq(value_of(text, "tcp_fallbacks_total"), 0);
    cr_expect_eq(value_of(text, "transfer_state_passes_total{state=\"peer\",max_size=\"1048576\"}"),
                 1);
    double puts = value_of(text, "operation_duration_seconds_count{op=\"put\"}");
    double seconds = value_of(text, "operation_duration_seconds_sum{op=\"put\"}");
    cr_expect(puts >= 1 && seconds > 0 && seconds < 600);
    cr_expect_eq(value_of(text, "operation_duration_seconds_bucket{op=\"put\",le=\"+Inf\"}"), puts);
    cr_expect_eq(value_of(text, "operation_duration_seconds_bucket{op=\"put\",le=\"0.000001024\"}"),
                 0);
}

Test(metrics, credit_waits_are_counted)
{
    b = daemon_start((struct daemon_options){0});
    a = daemon_start((struct daemon_options){
        .host = 1,
        .yaml = text_of("net: [{net type: efa, local NI(s): [{interfaces: {0: '%s'}, "
                        "tunables: {peer_credits: 2}}]}]\n"
                        "efalnetd: {workers: 1, nids: large}\n",
                        efa_device_name(loopback_address(1))),
    });
    const char *peer = daemon_nid_text(b, "efa");
    struct process *server = process_await(ctl_start(b, WORDS("bench", "--serve")), "serving");

    output_of(a, WORDS("bench", peer, "--seconds", "0.05"));
    process_stop(server);
    const char *text = output_of(a, WORDS("metrics"));
    const char *labels =
        text_of("{peer=\"%s\",peer_nid=\"%s\",nid=\"%s\"}", peer, peer, daemon_nid_text(a, "efa"));

    cr_expect_gt(value_of(text, "credit_waits_total"), 0);
    cr_expect_eq(value_of(text, text_of("peer_credit_waits_total%s", labels)),
                 value_of(text, "credit_waits_total"));
}

Test(metrics, fallbacks_are_counted)
{
    b = node_start((struct node){.interfaces = WORDS(tcp_at(2), efa_at(2))});
    a = node_start((struct node){.interfaces = WORDS(tcp_at(1), "efa absent0")});
    pair_put();
    const char *text = output_of(a, WORDS("metrics"));

    cr_expect_gt(value_of(text, "tcp_fallbacks_total"), 0);
    cr_expect_eq(value_of(text, "attention{kind=\"fallback\"}"), 1);
    cr_expect_eq(value_of(text, "missing_interfaces"), 1);
}

Test(metrics, a_label_stays_text)
{
    ASSERT_CONTAINS(output_given(ODD_INTERFACE, WORDS("metrics")),
                    "{interface=\"a\\\"b\\\\c\\nd\",net=");
}

static void promtool_check(const char *text)
{
    process_expect(process_start((struct command){
                       .words = WORDS(PROMTOOL, "check", "metrics"),
                       .input = scratch_write("metrics", text, strlen(text)),
                   }),
                   0);
}

Test(metrics, promtool_accepts_them)
{
    if (access(PROMTOOL, F_OK) != 0)
        cr_skip_test("promtool is not installed");
    pair_start();
    pair_put();
    output_of(a, WORDS("set", "routing", "1"));
    promtool_check(output_of(a, WORDS("metrics")));
    promtool_check(output_given(ODD_INTERFACE, WORDS("metrics")));
}

/* Returns the port that it has taken on that address. */
static uint16_t await_port(struct process *exporter, const char *host)
{
    const char *line = process_errors(process_await(exporter, "/metrics\n"));

    ASSERT_CONTAINS(line, text_of("serving http://%s:", host));
    return (uint16_t)strtoul(strrchr(line, ':') + 1, NULL, 10);
}

static char *fetch(const char *host, uint16_t port, const char *request)
{
    const size_t room = 1 << 18;
    const struct sockaddr_in address = {AF_INET, htons(port), .sin_addr = {inet_addr(host)}};
    int connection = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    char *response = zeroed(room + 1);

    cr_assert_eq(connect(connection, (const struct sockaddr *)&address, sizeof address), 0);
    cr_assert_gt(dprintf(connection, "%s HTTP/1.0\r\n\r\n", request), 0);
    cr_assert_gt(recv(connection, response, room, MSG_WAITALL), 0);
    close(connection);
    return response;
}

Test(metrics, the_server_outlives_the_daemon)
{
    a = daemon_start((struct daemon_options){0});
    struct process *exporter = ctl_start(a, WORDS("metrics", "--listen", "0"));
    uint16_t port = await_port(exporter, "127.0.0.1");
    const char *response = fetch("127.0.0.1", port, "GET /metrics");

    ASSERT_CONTAINS(response, " 200 OK\r\n");
    ASSERT_CONTAINS(response, "Content-Type: text/plain; version=0.0.4");
    cr_assert_eq(value_of(response, "workers"), 1);
    ASSERT_CONTAINS(fetch("127.0.0.1", port, "GET /"), " 404 ");
    ASSERT_CONTAINS(fetch("127.0.0.1", port, "DELETE /metrics"), " 405 ");
    daemon_stop(a);
    cr_assert_eq(value_of(fetch("127.0.0.1", port, "GET /metrics"), "up"), 0);
    daemon_restart(a);
    cr_assert_eq(value_of(fetch("127.0.0.1", port, "GET /metrics"), "up"), 1);
    process_stop(exporter);
}

Test(metrics, the_server_takes_the_address_given)
{
    const char *host = loopback_address(9);

    a = daemon_prepare((struct daemon_options){0});
    struct process *exporter = ctl_start(a, WORDS("metrics", "--listen", text_of("%s:0", host)));
    uint16_t port = await_port(exporter, host);

    cr_assert_eq(value_of(fetch(host, port, "GET /metrics"), "up"), 0);
    assert_fails(ctl_start(a, WORDS("metrics", "--listen", text_of("%s:%u", host, port))), 1,
                 "Address already in use");
    if (!strchr(host, ':')) /* with no address it wants all of IPv4's, and so this one too */
        assert_fails(ctl_start(a, WORDS("metrics", "--listen", text_of(":%u", port))), 1,
                     "Address already in use");
    process_stop(exporter);
}
