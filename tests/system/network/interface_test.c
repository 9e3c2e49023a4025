/* Addresses, ports, and interfaces that come late. */
#include "network.h"

#include "lib/raw.h"

#include <arpa/inet.h>
#include <stdlib.h>

TestSuite(interfaces, .fini = daemons_stop);

static const struct space *plugged_space(void)
{
    const struct space *space = space_create();

    space_plug(space, 0);
    return space;
}

Test(interfaces, ipv6_carries_traffic_and_makes_efa_nids_large)
{
    struct daemon *a = node_start((struct node){WORDS("tcp fd00::1"), .space = plugged_space()});
    struct daemon *b = node_start(
        (struct node){WORDS("tcp fd00::2", "efa soft:10.0.0.2"), .space = plugged_space()});

    cr_assert_eq(
        tally_of(flow_run((struct flow_options){a, b, "fd00::2@tcp", .count = 20})->initiators,
                 "fd00::1@tcp"),
        20);
    flow_run((struct flow_options){b, a, .count = 20});
    cr_assert_str_eq(text_at(daemon_show(a, "conn show"), "conn/0/version"), "4");
    cr_assert_not_null(strchr(node_nid(b, 1), ':'));
    cr_assert_not_null(node_peer_ni(a, node_nid(b, 1)));
}

Test(interfaces, small_nids_beside_ipv6_are_refused)
{
    const struct space *space = plugged_space();
    struct daemon *a = node_prepare((struct node){
        WORDS("tcp 127.0.0.1", "tcp1 rail0", "efa soft:127.0.0.1"), "nids: small", .space = space});

    space_run(space, "ip -4 address flush dev rail0");
    ASSERT_CONTAINS(process_errors(process_expect(process_run(a->command), 1)),
                    "set 'nids: large'");
}

Test(interfaces, calls_go_to_port_988_from_privileged_ports)
{
    const struct space *far = plugged_space();
    struct daemon *b = node_start((struct node){WORDS("tcp rail0"), .space = far});
    struct daemon *a = node_start((struct node){WORDS("tcp rail0"), .space = plugged_space()});

    flow_run((struct flow_options){a, b, "10.0.0.1@tcp", .count = 2});
    UNTIL(node_connections(b, "ACTIVE") == 3);
    space_run(far, "test $(ss -Htn 'sport = 988 and dport >= 512 and dport < 1024' | wc -l) = 3");
    space_run(far, "test $(ss -Htln | awk '{print $4}') = 10.0.0.1:988");

    space_run(far, "bash -c 'cat </dev/tcp/10.0.0.1/988 || true'");
    process_await(b->process, "its port is not privileged");
}

Test(interfaces, without_privileges_only_a_port_above_1023_works)
{
    const struct space *space = space_create();
    const char *const *powerless = WORDS("setpriv", "--bounding-set=-all", "--inh-caps=-all");
    struct daemon *low = node_prepare((struct node){WORDS(tcp_at(1)), .space = space});
    struct daemon *a = node_prepare((struct node){.interfaces = WORDS(tcp_at(1))});
    struct daemon *b = node_prepare((struct node){.interfaces = WORDS(tcp_at(2))});

    space_enter(space);
    low->command.prefix = a->command.prefix = b->command.prefix = powerless;
    ASSERT_CONTAINS(process_errors(process_expect(process_run(low->command), 1)),
                    "set 'accept_port' above 1023");
    daemon_restart(a);
    daemon_restart(b);
    flow_run((struct flow_options){a, b, .count = 4});
}

Test(interfaces, a_port_that_is_taken_is_named_and_another_address_is_free)
{
    const struct space *space = space_create();
    struct node node = {WORDS("tcp 127.0.0.2"), .space = space};
    struct daemon *a = node_start(node);
    const char *errors =
        process_errors(process_expect(process_run(node_prepare(node)->command), 1));

    ASSERT_CONTAINS(errors, "988");
    ASSERT_CONTAINS(errors, "kernel LNet or another daemon has the port");
    flow_run((struct flow_options){
        a, node_start((struct node){WORDS("tcp 127.0.0.3"), .space = space}), .count = 2});
}

Test(interfaces, those_missing_at_start_are_reported_and_come_up_by_themselves)
{
    const struct space *space = space_create();
    struct daemon *a =
        node_start((struct node){WORDS("tcp rail0", "efa soft:10.0.0.1"), .space = space});
    struct daemon *b = node_start(
        (struct node){WORDS("tcp rail0", "efa soft:10.0.0.2"), .space = plugged_space()});

    ASSERT_CONTAINS(daemon_log(a), "waiting for rail0: there is no network interface 'rail0'");
    ASSERT_CONTAINS(daemon_log(a), "waiting for soft:10.0.0.1");
    cr_assert_null(node_interface(a, 0));
    space_plug(space, 0);
    UNTIL(node_interface(a, 1) && strcmp(text_at(node_interface(a, 1), "status"), "up") == 0);
    cr_assert_str_eq(node_nid(a, 0), "10.0.0.1@tcp");

    struct flow *flow = flow_open((struct flow_options){b, .to = a});
    UNTIL(tally_of(flow->targets, "0.1.0.0@efa") >= 20);
    cr_assert_eq(flow_finish(flow)->failed, 0);
}

/* The far node has everything from the start, and the near one gets rail1 in mid-stream. */
static void add_a_preferred_interface(const char *near_name, const char *far_name,
                                      const char *rules)
{
    const struct space *near = plugged_space();
    const struct space *far = plugged_space();

    space_plug(far, 1);
    struct daemon *a =
        node_start((struct node){WORDS("tcp rail0", near_name), .sections = rules, .space = near});
    struct daemon *b = node_start((struct node){WORDS("tcp rail0", far_name), .space = far});
    struct flow *flow = flow_open((struct flow_options){a, .to = b});
    const char *late_nid = node_nid(b, 1);

    flow_await_streak(flow, 20);
    space_plug(near, 1);
    UNTIL(tally_of(flow->targets, late_nid) >= 20 && node_peer_ni(b, node_nid(a, 1)) &&
          node_health_of(a, late_nid) == 1000);
    cr_assert_eq(flow_finish(flow)->failed, 0);
    flow = flow_run((struct flow_options){a, b, .count = 40});
    cr_assert_eq(tally_of(flow->targets, late_nid), 40);
    cr_assert_eq(tally_of(flow->initiators, "10.0.0.1@tcp"), 40);
}

Test(interfaces, a_rule_holds_for_one_that_comes_later)
{
    add_a_preferred_interface("tcp1 rail1", "tcp1 rail1", "udsp: [{src: tcp1, priority: 0}]");
}

Test(interfaces, a_device_that_comes_later_takes_the_traffic)
{
    add_a_preferred_interface("efa soft:10.0.1.1", "efa soft:10.0.1.2", NULL);
}

/* A host on which ksocklnd has an NI. `nis` is what debugfs lists. */
static struct daemon *prepare_beside_kernel(const char *nis)
{
    const char *sysfs = scratch_path("sys");
    const char *script = text_of(
        "mkdir -p %s; cd %s; mkdir -p kernel/debug/lnet module/ksocklnd module/lnet/parameters; "
        "echo 1 >module/ksocklnd/refcnt; echo %d >module/lnet/parameters/accept_port; "
        "printf 'nid status\\n%s up\\n' >kernel/debug/lnet/nis",
        sysfs, sysfs, UNPRIVILEGED_PORT, nis);

    process_expect(process_run((struct command){.words = WORDS("sh", "-ec", script)}), 0);
    setenv("SYSFS_PATH", sysfs, 1);
    return node_prepare((struct node){.interfaces = WORDS(tcp_at(1), efa_at(1))});
}

static void expect_refusal(const struct daemon *daemon)
{
    ASSERT_CONTAINS(process_errors(process_expect(process_run(daemon->command), 1)),
                    "Beside kernel LNet");
}

Test(interfaces, a_nid_that_the_kernel_lists_is_refused)
{
    struct daemon *daemon = prepare_beside_kernel("0@lo");

    daemon_restart(daemon);
    const char *nids[] = {node_nid(daemon, 0), node_nid(daemon, 1)};

    daemon_stop(daemon);
    for (size_t i = 0; i < ARRAY_LENGTH(nids); i++)
        expect_refusal(prepare_beside_kernel(nids[i]));
}

Test(interfaces, an_address_that_the_kernel_connects_from_is_refused_without_a_listener)
{
    struct sockaddr_in from = {AF_INET, 0, {inet_addr(loopback_address(1))}, {0}};
    struct sockaddr_in to = {
        AF_INET, htons(UNPRIVILEGED_PORT), {inet_addr(loopback_address(2))}, {0}};
    int server = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    int client = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    int pair[2];

    cr_assert(bind(server, (struct sockaddr *)&to, sizeof to) == 0 && listen(server, 1) == 0);
    cr_assert(bind(client, (struct sockaddr *)&from, sizeof from) == 0 &&
              connect(client, (struct sockaddr *)&to, sizeof to) == 0);
    /* While it is in flight, the socket belongs to no process, like one of the kernel's. */
    cr_assert_eq(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair), 0);
    struct raw *carrier = zeroed(sizeof *carrier);

    carrier->socket = pair[0];
    raw_send(carrier, "", 1, &client, 1);
    expect_refusal(prepare_beside_kernel("0@lo"));
}
