/* The doctor among daemons with software devices, on port 988 of a network namespace. */
#include "support.h"

#include <string.h>

#define PATIENT "--timeout", "60"

TestSuite(peer, .init = enter_own_network, .fini = daemons_stop);

static struct daemon *prepare(const char *address, const char *device, const char *more)
{
    return daemon_prepare((struct daemon_options){
        .yaml = text_of("net:\n"
                        "  - {net type: tcp, local NI(s): [{interfaces: {0: '%s'}}]}\n"
                        "  - {net type: efa, local NI(s): [{interfaces: {0: 'soft:%s'}}]}\n%s",
                        address, device, more),
        .environment = WORDS(text_of("SYSFS_PATH=%s", scratch_path("sys"))),
    });
}

static struct daemon *start(const char *address, const char *more)
{
    struct daemon *daemon = prepare(address, address, more);

    daemon_restart(daemon);
    return daemon;
}

static struct process *doctor_in_words(const struct daemon *daemon, const char *nid)
{
    struct command command = daemon->command;

    command.words = WORDS(efalnetctl_path, "doctor", "--socket", daemon->socket_path, "--config",
                          daemon->config_path, PATIENT, nid);
    return process_run(command);
}

static struct daemon *prepare_without_efa(const char *yaml)
{
    return daemon_prepare((struct daemon_options){
        .yaml = yaml, .environment = WORDS(text_of("SYSFS_PATH=%s", scratch_path("sys")))});
}

Test(peer, a_node_that_is_configured_for_tcp_alone_passes)
{
    struct daemon *a =
        prepare_without_efa("net: [{net type: tcp, local NI(s): [{interfaces: {0: 127.1.0.1}}]}]");

    cr_expect_str_eq(checks_with(doctor(a, NULL), "failed"), "daemon");
    daemon_restart(a);
    start("127.1.0.2", "");
    daemon_restart(
        prepare_without_efa("net: [{net type: tcp, local NI(s): [{interfaces: {0: 127.1.0.3}}]}]"));
    cr_expect_str_eq(checks_with(doctor(a, NULL), "failed"), "");
    cr_expect_str_eq(checks_with(doctor(a, WORDS(PATIENT, "127.1.0.2@tcp")), "failed"), "");
    cr_expect_str_eq(checks_with(doctor(a, WORDS(PATIENT, "127.1.0.3@tcp")), "failed"), "");
    cr_expect_str_eq(checks_with(doctor(a, WORDS(PATIENT, "0.2.0.0@efa")), "failed"), "probe");
}

Test(peer, a_node_that_finds_only_tcp_is_missing_its_efa)
{
    struct daemon *a = prepare_without_efa("global: {discovery: 1}");

    shell("ip link add wire up type veth peer name far; ip link set far up\n"
          "ip address add 10.1.0.1/24 dev wire; ip route add default dev wire");
    cr_expect_str_eq(checks_with(doctor(a, NULL), "failed"), "daemon,driver,device");
    daemon_restart(a);
    cr_expect_str_eq(checks_with(doctor(a, NULL), "failed"), "driver,device");
    process_expect(ctl_run(a, WORDS("set", "discovery", "0")), 0);
    cr_expect_str_eq(checks_with(doctor(a, NULL), "failed"), "driver,device");
}

Test(peer, a_sound_pair_passes_every_step)
{
    struct daemon *a = start("127.1.0.1", "");
    struct daemon *b = start("127.1.0.2", "");

    cr_assert_str_eq(
        process_output(process_expect(doctor_in_words(a, "0.2.0.0@efa"), 0), NULL),
        text_of(
            "ok       configuration  %s loads\n"
            "ok       daemon         efalnetd answers, as process %d\n"
            "skipped  driver         the software device needs none\n"
            "ok       device         soft:127.1.0.1 is up as 0.1.0.0@efa, with RDMA READ\n"
            "skipped  memlock        only a real device pins memory\n"
            "ok       interface      127.1.0.1 is up as 127.1.0.1@tcp\n"
            "ok       port           efalnetd listens on port 988 of 127.1.0.1\n"
            "ok       kernel lnet    the kernel module lnet is not loaded\n"
            "ok       /16 rule       small NIDs reach 127.1.0.0/16, and no known peer is outside\n"
            "ok       tcp connection 127.1.0.2@tcp takes connections on port 988\n"
            "ok       tcp ping       127.1.0.2@tcp answers\n"
            "ok       peer nid       127.1.0.2@tcp lists 0.2.0.0@efa\n"
            "ok       probe          0.2.0.0@efa answers CONN_PROBE from 0.1.0.0@efa\n"
            "ok       conn request   0.2.0.0@efa accepts CONN_REQ\n"
            "ok       efa ping       0.2.0.0@efa answers\n"
            "ok       bulk read      an RDMA READ from 0.2.0.0@efa works\n"
            "\n14 ok, 2 skipped, 0 with a warning, 0 failed\n",
            a->config_path, a->process->pid));

    /* By its host's NID too, and the READ is a true one. */
    struct process *tracer = process_await(ctl_start(b, WORDS("trace")), "tracing");
    EXPECT_VERDICT(doctor(a, WORDS(PATIENT, "127.1.0.2@tcp")), "ok bulk read", "0.2.0.0@efa");
    AWAIT(strstr(process_output(tracer, NULL), " GETR_DONE "));
    process_stop(tracer);

    json_t *checks = doctor(a, WORDS(PATIENT, "0.2.9.9@efa"));
    EXPECT_VERDICT(checks, "failed peer nid", "on EFA it has 0.2.0.0@efa");
    cr_expect_str_eq(checks_with(checks, "failed"), "peer nid");
}

Test(peer, each_rail_is_tried_from_its_own_interface)
{
    struct daemon *nodes[2];

    for (int i = 0; i < 2; i++) {
        nodes[i] = prepare(text_of("127.1.0.%d", i + 1), text_of("127.1.0.%d", i + 1),
                           "efalnetd: {nids: large}\n");
        daemon_restart(nodes[i]);
        process_expect(ctl_run(nodes[i], WORDS("net", "add", "--net", "efa", "--if",
                                               text_of("soft:127.1.1.%d", i + 1))),
                       0);
    }
    json_t *checks = doctor(nodes[0], WORDS(PATIENT, "127.1.0.2@tcp"));

    for (int rail = 0; rail < 2; rail++) {
        const char *nid = text_of("net/2/local NI(s)/%d/nid", rail);

        EXPECT_VERDICT(checks, "ok probe",
                       text_of("%s answers CONN_PROBE from %s",
                               text_at(daemon_show(nodes[1], "net show"), nid),
                               text_at(daemon_show(nodes[0], "net show"), nid)));
    }
}

Test(peer, one_that_is_silent_only_on_efa_points_at_the_security_group)
{
    struct daemon *a = start("127.1.0.1", "");
    struct daemon *connected = start("127.1.0.3", "");

    start("127.1.0.2", "");
    EXPECT_VERDICT(doctor(connected, WORDS(PATIENT, "127.1.0.2@tcp")), "ok bulk read", "");
    shell("ip rule add pref 1 dport 9880 unreachable; ip rule add pref 2 lookup local;"
          "ip rule del pref 0");
    const char *text = process_output(process_expect(doctor_in_words(a, "127.1.0.2@tcp"), 1), NULL);

    ASSERT_CONTAINS(text, "ok       tcp ping ");
    ASSERT_CONTAINS(text,
                    "FAILED   probe          CONN_PROBE from 0.1.0.0@efa to 0.2.0.0@efa fails");
    ASSERT_CONTAINS(text,
                    "\n                 cause: it is alive on TCP but silent on EFA, which points "
                    "at the security group\n                remedy: give both hosts a security");

    /* A connection that stood before is not taken for a sign of life. */
    json_t *checks = doctor(connected, WORDS("--timeout", "2", "0.2.0.0@efa"));
    cr_expect_neq(*checks_with(checks, "failed"), '\0');
    cr_expect_null(strstr(checks_with(checks, "ok"), "efa ping"));
}

Test(peer, one_that_is_stuck_or_gone_does_not)
{
    struct daemon *b = start("127.1.0.2", "efalnetd: {nids: large}\n");
    const char *nid = daemon_nid_text(b, "efa");
    struct daemon *a = start("127.1.0.1", text_of("peer: [{primary nid: 127.1.0.2@tcp, peer ni: "
                                                  "[{nid: '%s'}]}]\n",
                                                  nid));

    daemon_pause(b);
    json_t *checks = doctor(a, WORDS("--timeout", "0.5", nid));
    cr_expect_str_eq(checks_with(checks, "failed"), "tcp ping,probe");
    EXPECT_VERDICT(checks, "failed probe", "likely down");

    daemon_kill(b);
    EXPECT_VERDICT(doctor(a, WORDS("--timeout", "0.5", "127.1.0.2@tcp")), "failed tcp connection",
                   "does not listen");
}

Test(peer, one_in_another_sixteen_is_found_out_with_the_daemon_down_or_up)
{
    struct daemon *a = prepare("127.1.0.1", "127.1.0.1", "");

    start("127.2.0.2", "");
    json_t *checks = doctor(a, WORDS(PATIENT, "127.2.0.2@tcp"));
    cr_expect_str_eq(checks_with(checks, "failed"), "daemon,/16 rule");
    EXPECT_VERDICT(checks, "ok peer nid", "127.2.0.2@tcp lists 0.2.0.0@efa");
    EXPECT_VERDICT(checks, "failed /16 rule", "is looked for at 127.1.0.2@tcp");
    EXPECT_VERDICT(doctor(a, WORDS(PATIENT, "0.2.0.0@efa")), "failed tcp connection",
                   "another /16");

    daemon_restart(a);
    EXPECT_VERDICT(doctor(a, WORDS(PATIENT, "127.2.0.2@tcp")), "failed /16 rule", "different /16s");
}

Test(peer, is_pinged_over_ipv6_with_the_daemon_down)
{
    shell("ip address add fd00::1/128 dev lo nodad; ip address add fd00::2/128 dev lo nodad");
    daemon_restart(prepare("fd00::2", "127.1.0.2", ""));
    json_t *checks = doctor(prepare("fd00::1", "127.1.0.1", ""), WORDS(PATIENT, "fd00::2@tcp"));

    cr_expect_str_eq(checks_with(checks, "failed"), "daemon");
    EXPECT_VERDICT(checks, "ok peer nid", "fd00::2@tcp lists ");
}

Test(peer, the_ports_holder_is_named_and_not_impersonated)
{
    struct daemon *holder = start("127.1.0.1", "");
    json_t *checks = doctor(prepare("127.1.0.1", "127.1.0.3", ""), WORDS(PATIENT, "127.1.0.1@tcp"));

    EXPECT_VERDICT(checks, "failed port", text_of("by efalnetd, process %d", holder->process->pid));
    EXPECT_VERDICT(checks, "ok tcp connection", "988");
    EXPECT_VERDICT(checks, "skipped tcp ping", "");

    struct daemon *unprivileged = prepare("127.1.0.4", "127.1.0.4", "");
    unprivileged->command.prefix =
        WORDS("setpriv", "--inh-caps=-net_bind_service", "--bounding-set=-net_bind_service");
    EXPECT_VERDICT(doctor(unprivileged, NULL), "failed port", "CAP_NET_BIND_SERVICE");
}

Test(peer, a_missing_interface_is_named_with_the_daemon_down_or_up)
{
    struct daemon *daemon = prepare("nosuch0", "127.1.0.1", "efalnetd: {nids: large}\n");

    for (int up = 0; up < 2; up++) {
        if (up)
            daemon_restart(daemon);
        EXPECT_VERDICT(doctor(daemon, NULL), "failed interface",
                       "nosuch0 is missing from tcp / there is no network interface");
    }
}

Test(peer, the_port_is_the_running_daemons_whatever_the_file_says)
{
    struct daemon *daemon = start("127.1.0.1", "efalnetd: {accept_port: 1988}\n");

    daemon->config_path = scratch_write("empty.yaml", "", 0);
    EXPECT_VERDICT(doctor(daemon, NULL), "ok port", "port 1988 ");
}

Test(peer, the_configuration_and_the_subnet_are_checked)
{
    const char *far = "peer: [{primary nid: 10.2.0.2@tcp, peer ni: [{nid: 0.2.0.0@efa}]}]\n";

    shell("ip link add name wide0 up type veth peer name wide1; ip link set wide1 up;"
          "ip address add 10.1.0.1/8 dev wide0");
    EXPECT_VERDICT(doctor(prepare("wide0", "127.1.0.1", ""), NULL), "warning /16 rule", "is a /8");
    EXPECT_VERDICT(doctor(prepare("wide0", "127.1.0.1", far), NULL), "failed /16 rule", "10.2.0.2");
    EXPECT_VERDICT(doctor(prepare("wide0", "127.1.0.1", "efalnetd: {wrokers: 1}\n"), NULL),
                   "failed configuration", "wrokers");

    /* With no `net` section, the daemon would take the default route's interface. */
    struct daemon *bare = prepare("wide0", "127.1.0.1", "");
    bare->config_path = scratch_write("empty.yaml", "", 0);
    shell("ip route add default dev wide0");
    EXPECT_VERDICT(doctor(bare, NULL), "ok interface", "wide0 is up as 10.1.0.1@tcp");
}

Test(peer, what_is_no_nid_of_ours_is_wrong_usage)
{
    struct daemon *daemon = prepare("127.1.0.1", "127.1.0.1", "");

    ASSERT_CONTAINS(process_errors(process_expect(doctor_in_words(daemon, "x@efa"), 2)),
                    "'x@efa' is not a NID");
    ASSERT_CONTAINS(process_errors(process_expect(doctor_in_words(daemon, "0@lo"), 2)),
                    "of other nodes");
}
