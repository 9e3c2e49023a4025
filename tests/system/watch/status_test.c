#include "support.h"

#include <stdio.h>
#include <stdlib.h>

TestSuite(status, .fini = daemons_stop);

/* On a terminal of 80 columns, with the prompt after it. */
static void assert_one_screen(const char *text)
{
    size_t rows = 1;

    for (const char *line = text; *line; line += strcspn(line, "\n") + 1)
        rows += (strcspn(line, "\n") + 79) / 80;
    cr_assert_leq(rows, 24, "%s", text);
}

static bool status_says(const char *words)
{
    return strstr(output_of(a, WORDS("status")), words);
}

Test(status, a_healthy_node_needs_no_attention)
{
    pair_start();
    pair_put();
    daemon_open(a);
    AWAIT(number_at(ctl_json(a, WORDS("status")), "status/clients") == 1);
    const char *text = output_of(a, WORDS("status"));

    ASSERT_CONTAINS(text, "efalnetd     " EFALNETD_VERSION ", up 0:0");
    ASSERT_CONTAINS(text, text_of(", 2 workers\nPrimary NID  %s\n"
                                  "Interfaces   EFA 1 of 1 up, TCP 1 of 1 up, 0 missing\n"
                                  "Peers        1, with 2 NIDs\n"
                                  "Connections  %zu active, 0 connecting\n",
                                  tcp_nid(1), node_connections(a, "ACTIVE")));
    ASSERT_CONTAINS(text, " KiB\nReceived  ");
    ASSERT_CONTAINS(text, "\nNothing needs attention.\n");
}

Test(status, a_problem_is_named_with_an_example)
{
    b = node_start((struct node){.interfaces = WORDS(tcp_at(2), efa_at(2))});
    a = node_start((struct node){
        WORDS(tcp_at(1), "efa absent0"),
        .sections = text_of("route: [{net: tcp1, gateway: '%s'}]", tcp_nid(2)),
    });
    AWAIT(status_says("Routes down") && status_says("falling back"));
    const char *text = output_of(a, WORDS("status"));

    ASSERT_CONTAINS(text, "EFA 0 of 0 up, TCP 1 of 1 up, 1 missing\n");
    ASSERT_CONTAINS(text, "  Interfaces missing: 1 (absent0); see 'doctor'\n    ");
    ASSERT_CONTAINS(text, text_of("back to TCP: 1 (%s); see 'peer path NID'\n", tcp_nid(2)));
    ASSERT_CONTAINS(text, text_of("  Routes down: 1 (%s);", tcp_nid(2)));
    ASSERT_CONTAINS(output_of(a, WORDS("peer", "path", tcp_nid(2))), "falling back to TCP");
}

Test(status, a_silent_peer_shows_as_a_failing_path_and_a_handshake)
{
    pair_start();
    pair_put();
    output_of(a, WORDS("set", "health_sensitivity", "100"));
    output_of(a, WORDS("conn", "close", "--net", "efa"));
    daemon_pause(b);
    ctl_start(a,
              WORDS("put", tcp_nid(2), "--portal", "40", "--match", "1", "--timeout", "60", "-"));
    AWAIT(status_says("Stalled handshakes: 1 ("));
    AWAIT(status_says("Peers with a failing path: 1 ("));
    daemon_resume(b);
}

Test(status, a_large_node_fits_one_screen)
{
    const char *interfaces[33] = {0};
    char *peers;
    size_t length;
    FILE *stream = open_memstream(&peers, &length);

    for (unsigned i = 0; i < 32; i++)
        interfaces[i] = efa_at(i + 1);
    fputs("peer:\n", stream);
    for (unsigned i = 0; i < 10000; i++)
        fprintf(stream, "  - primary nid: 127.0.%u.%u@tcp5\n", i / 250, i % 250 + 1);
    fclose(stream);
    a = node_start((struct node){interfaces, "nids: large", .sections = keep(peers, free)});
    const char *text = output_of(a, WORDS("status"));

    ASSERT_CONTAINS(text, "EFA 32 of 32 up");
    ASSERT_CONTAINS(text, "Peers        10000, with 10000 NIDs\n");
    assert_one_screen(text);
}

Test(status, so_does_every_problem_at_once)
{
    static const char *const kinds[] = {"interface-down", "fallback",   "unhealthy",
                                        "handshake",      "route-down", "network-silent",
                                        "router-drop"};
    const char *problems = "";

    for (size_t i = 0; i < 7; i++)
        problems = text_of("%s%s{\"kind\": \"%s\", \"count\": 10000, \"example\": "
                           "\"fe80:1111:2222:3333:4444:5555:6666:7777@efa\"}",
                           problems, i ? "," : "", kinds[i]);
    const char *text =
        output_given(text_of("{\"status\": {\"router\": {\"enable\": 2}, \"uptime\": 90061, "
                             "\"interfaces\": {}, \"attention\": [%s]},"
                             "\"reload failure\": \"line 2\", "
                             "\"fault\": [{}, {}], \"missing\": [{\"interface\": \"rdmap79s0\","
                             "\"cause\": \"\\u001b[2J\\n%0500d\"}, {}]}",
                             problems, 0),
                     WORDS("status"));

    ASSERT_CONTAINS(text, "up 1d 1:01:01");
    ASSERT_CONTAINS(text, "Interfaces missing: 2 (rdmap79s0, ...); see 'doctor'\n    ?[2J?000");
    ASSERT_CONTAINS(text, "Fault injection rules: 2; see 'fault show'\n");
    cr_assert_eq(occurrences(text, "; see '"), 10);
    ASSERT_CONTAINS(text, "Routing      stopping, ");
    ASSERT_CONTAINS(text, "Interfaces on a silent network: 10000;");
    assert_one_screen(text);
}
