/* Every result, from facts that differ in one way from those of a healthy node and a healthy peer.
 */
#include "doctor/check.h"
#include "lnd/efa/descriptor.h"
#include "lnd/o2ib/descriptor.h"
#include "lnd/tcp/descriptor.h"
#include "support.h"

#include <errno.h>

static struct host_facts host;
static struct peer_facts peer;
static struct interface_facts *const tcp = &host.interfaces[0];
static struct interface_facts *const efa = &host.interfaces[1];
static struct rail_facts *const rail = &peer.rails[0];
static struct ping_interface *const listing = &peer.ping.interfaces[1];
static struct nid known[3];

static struct nid nid(const char *text)
{
    struct nid parsed;

    cr_assert_null(nid_parse(text, &parsed));
    return parsed;
}

static void be_healthy(void)
{
    static struct known_peer peers[] = {{known, 3}};

    known[0] = known[1] = nid("10.1.0.2@tcp");
    known[2] = nid("0.2.79.0@efa");
    host = (struct host_facts){.config_path = "a.yaml",
                               .config_note = "",
                               .port = 988,
                               .workers = 2,
                               .pid = 7,
                               .memlock = MEMLOCK_UNLIMITED,
                               .kernel = {1, 1, true, true, false},
                               .interface_count = 2,
                               .small_nids = true,
                               .prefix_length = 16,
                               .peers = peers,
                               .peer_count = 1};
    *tcp = (struct interface_facts){"eth0", net_make(NET_TYPE_TCP, 0), .up = true,
                                    .nid = nid("10.1.0.1@tcp")};
    *efa = (struct interface_facts){"efa_0",           net_make(NET_TYPE_EFA, 0),
                                    .up = true,        .nid = nid("0.1.79.0@efa"),
                                    .can_read = true,  .node = "/dev/infiniband/uverbs0",
                                    .node_mode = 0666, .far_cpu = -1};
    peer = (struct peer_facts){
        .asked = known[2], .host = known[0], .local = tcp, .ping.count = 2, .rail_count = 1};
    peer.ping.interfaces[0] = (struct ping_interface){known[0], .up = true};
    *listing = (struct ping_interface){known[2], .up = true, .has_metadata = true};
    *rail = (struct rail_facts){known[2], efa, .stage = STAGE_ACTIVE};
}

static void release(void *json)
{
    json_decref(json);
}

static void check(const char *failures, const char *start, const char *part, int line)
{
    struct report report = {.checks = keep(json_array(), release)};

    check_host(&report, &host);
    check_peer(&report, &host, &peer);
    expect_result(report.checks, start, part, line);
    cr_expect_str_eq(checks_with(report.checks, "failed"), failures, "line %d: these fail: %s",
                     line, checks_with(report.checks, "failed"));
}

/* After the changes, exactly the checks in `failures` fail, and there is the result. */
#define CASE(failures, start, part, ...) \
    (be_healthy(), __VA_ARGS__, check(failures, start, part, __LINE__))

#define DOWN (host.daemon.status = -ENOENT)
#define FAULT(outcome, code, text) ((outcome).status = FAIL(&(outcome).error, code, text))
#define MIB (1 << 20)

static void check_lnd(const struct lnd_doctor *lnd, const char *expected, int line)
{
    struct report report = {.checks = keep(json_array(), release)};
    const char *results = "";
    json_t *one;
    size_t index;

    lnd->check_host(&report, &host);
    json_array_foreach(report.checks, index, one) {
        results = text_of("%s%s%s %s", results, index ? ", " : "", text_at(one, "result"),
                          text_at(one, "check"));
    }
    cr_expect_str_eq(results, expected, "line %d: %s", line, results);
}

/* After the changes, the LND gives these results for the host, and no others. */
#define ALL(lnd, results, ...) \
    (be_healthy(), __VA_ARGS__, check_lnd(&lnd##_doctor, results, __LINE__))

Test(check, the_configuration_and_the_daemon)
{
    CASE("", "ok configuration", "loads; ignored", host.config_note = "ignored");
    CASE("", "skipped configuration", "no a.yaml", host.config_is_absent = true);
    CASE("daemon", "ok configuration", "defaults hold", DOWN, host.config_is_absent = true);
    CASE("configuration", "failed configuration", "load / line 3 / say 1",
         FAULT(host.config, -EINVAL, "line 3; say 1"));
    CASE("configuration", "failed configuration", "a??[2J / correct the file",
         FAULT(host.config, -EINVAL, "a\xff\033[2J"));
    CASE("daemon", "failed daemon", "systemctl start", DOWN);
    CASE("daemon", "failed daemon", "not running", host.daemon.status = -ECONNREFUSED);
    CASE("daemon", "failed daemon", "denied / join", FAULT(host.daemon, -EACCES, "denied; join"));
    CASE("daemon", "skipped port", "may hold", host.daemon.status = -EACCES, efa->software = true,
         tcp->listen_status = efa->found.status = -EADDRINUSE);
    CASE("daemon", "failed daemon", "no memory from us", FAULT(peer.sink, -ENOMEM, "memlock"));
}

Test(check, the_driver_and_the_devices)
{
    CASE("", "skipped driver", "software", efa->software = true, host.kernel.efa_functions = 0);
    CASE("driver", "failed driver", "attach", host.kernel.efa_functions = 0);
    CASE("driver", "failed driver", "modprobe efa", host.kernel.efa_bound = 0,
         host.kernel.has_efa_module = false);
    CASE("", "ok driver", "with a driver: 1", host.kernel.has_efa_module = false);
    CASE("driver", "failed driver", "only 1 of 2", host.kernel.efa_functions = 2);
    CASE("driver", "failed driver", "modprobe ib_uverbs", host.kernel.has_uverbs = false);
    CASE("device", "failed device", "no EFA interface", host.interface_count = 1);
    ALL(efa, "", host.interface_count = 1, host.interfaces_are_configured = true,
        host.kernel.efa_functions = 0);
    ALL(efa, "warning device", host.interface_count = 1, host.interfaces_are_configured = true);
    ALL(efa, "ok driver, failed device, skipped memlock", host.interface_count = 0,
        host.interfaces_are_configured = true);
    CASE("device", "failed device", "efa_0 is missing from efa / gone",
         FAULT(efa->found, -ENODEV, "gone"));
    CASE("device", "failed device", "no RDMA READ", efa->can_read = false);
    CASE("device", "failed device", "efa_0 is down", efa->up = false);
    CASE("device", "failed device", "takes the device back by itself", efa->up = false);
    CASE("daemon,permissions", "failed permissions", "may not read and write /dev/inf", DOWN,
         efa->found.status = -EACCES);
    CASE("device,permissions", "failed permissions", "container", efa->node_mode = 0,
         efa->found.status = -ENODEV);
    CASE("daemon", "warning permissions", "only its owner", DOWN, efa->node_mode = 0644);
    CASE("daemon", "ok permissions", "this user", DOWN, efa->node_mode = 0660);
    CASE("daemon", "ok permissions", "this user", DOWN, efa->node_mode = 0606);
    CASE("daemon", "ok permissions", "this user", DOWN, efa->node_mode = 0);
    CASE("", "ok numa", "node 0", (void)0);
    CASE("", "ok permissions", "efalnetd has opened", efa->node_mode = 0600);
    CASE("", "skipped numa", "no NUMA node", efa->numa_node = -1);
    CASE("", "warning numa", "core 0", efa->far_cpu = 0);
}

Test(check, efa_reports_only_what_applies_to_each_device)
{
    ALL(efa, "ok driver, ok device, ok permissions, ok numa, ok memlock",
        host.interfaces[2] = *efa);
    ALL(efa, "ok driver, failed device, skipped memlock", host.interface_count = 1);
    ALL(efa, "ok driver, failed device, ok memlock", efa->found.status = -EIO);
    ALL(efa, "ok driver, failed device, ok memlock", efa->found.status = -ENODEV, *efa->node = '\0',
        efa->node_mode = 0);
    ALL(efa, "ok driver, skipped device, failed permissions, ok memlock",
        efa->found.status = -EACCES);
    ALL(efa, "skipped driver, failed device, skipped memlock", efa->software = true,
        efa->found.status = -EACCES);
    ALL(efa, "skipped driver, skipped device, skipped memlock", efa->software = true,
        efa->found.status = -EADDRINUSE);
    ALL(efa, "skipped driver, failed device, skipped memlock", DOWN, efa->software = true,
        efa->found.status = -EADDRINUSE);
    ALL(efa, "ok driver, ok device, ok permissions, ok numa, ok device, ok memlock",
        host.interfaces[host.interface_count++] = *efa, host.interfaces[2].software = true);
}

static struct interface_facts *const o2ib = efa;

#define O2IB (o2ib->net = net_make(NET_TYPE_O2IB, 0), o2ib->is_rdma = true)
#define TWO (host.interfaces[host.interface_count++] = host.interfaces[1])

Test(check, o2ib)
{
    ALL(efa, "", O2IB);
    ALL(o2ib, "", (void)0);
    ALL(o2ib, "ok interface, ok numa, ok memlock", O2IB, host.interfaces[2] = *o2ib);
    ALL(o2ib, "ok interface", O2IB, o2ib->software = true);
    ALL(o2ib, "failed interface, ok memlock", O2IB, o2ib->found.status = -EADDRINUSE);
    ALL(o2ib, "failed interface, ok memlock", O2IB, DOWN, o2ib->found.status = -EADDRINUSE);
    ALL(o2ib, "skipped interface, ok memlock", O2IB, host.daemon.status = -EACCES,
        o2ib->found.status = -EADDRINUSE);
    ALL(o2ib, "ok interface, ok numa, ok memlock", O2IB, host.daemon.status = -EACCES);
    CASE("daemon,interface", "failed interface", "may not listen on efa_0 / no / start the", O2IB,
         DOWN, FAULT(o2ib->found, -EACCES, "no"));
    CASE("daemon,memlock", "failed memlock", "needs 4096", O2IB, TWO, DOWN, host.memlock = 0);
}

Test(check, memlock)
{
    CASE("memlock", "failed memlock", "pin 1024 KiB, and needs 2048", TWO, host.memlock = MIB);
    CASE("daemon,memlock", "failed memlock", "needs 51200", TWO, DOWN, host.workers = 1,
         host.memlock = 0);
    CASE("", "skipped memlock", "real device", efa->software = true, host.memlock = 0);
    CASE("", "warning memlock", "efalnetd may pin only 8192 KiB", host.memlock = 8 * MIB);
    CASE("memlock", "failed memlock", "needs 9216", host.memlock = host.pinned = 8 * MIB);
    CASE("daemon,memlock", "failed memlock", "needs 44032", DOWN, host.memlock = 42 * MIB);
    CASE("daemon", "warning memlock", "started from here", DOWN, host.memlock = 43 * MIB);
}

Test(check, the_tcp_interface_and_its_port)
{
    CASE("interface", "failed interface", "eth0 is missing", tcp->found.status = -ENODEV);
    ALL(tcp, "failed interface, ok kernel lnet", tcp->found.status = -ENODEV);
    ALL(tcp, "ok interface, ok port, ok kernel lnet", host.interfaces[2] = *tcp,
        host.interfaces[2].is_kernel_lnets = true);
    CASE("daemon,port,kernel lnet", "failed port", "held by n / another program", DOWN,
         tcp->listen_status = -EADDRINUSE, *tcp->port_holder = 'n', tcp->is_kernel_lnets = true);
    CASE("daemon,port,kernel lnet", "failed port", "held by the kernel", DOWN,
         tcp->listen_status = -EADDRINUSE, tcp->is_kernel_lnets = true);
    CASE("interface", "failed interface", "eth0 is down", tcp->up = false);
    CASE("daemon", "ok port", "988 of eth0 is free", DOWN);
    CASE("daemon", "warning port", "closed connections", DOWN, tcp->listen_status = -EAGAIN);
    CASE("daemon,port", "failed port", "CAP_NET_BIND", DOWN, tcp->listen_status = -EACCES);
    CASE("daemon,port", "failed port", "held by n", DOWN, tcp->listen_status = -EACCES,
         *tcp->port_holder = 'n');
    CASE("daemon,port", "failed port", "cannot see", DOWN, tcp->listen_status = -EADDRINUSE);
    CASE("daemon,port,kernel lnet", "failed port", "lustre_rmmod", DOWN,
         tcp->listen_status = -EADDRINUSE, tcp->is_kernel_lnets = true);
    CASE("kernel lnet", "failed kernel lnet", "network namespace", tcp->is_kernel_lnets = true);
    CASE("daemon,port", "failed port", "nothing can", DOWN, tcp->listen_status = -EADDRNOTAVAIL);
    CASE("", "warning kernel lnet", "is loaded", host.kernel.has_lnet = true);
}

Test(check, the_sixteen_rule)
{
    CASE("", "skipped /16 rule", "no small", host.small_nids = false);
    CASE("", "ok /16 rule", "no known peer", host.prefix_length = 0);
    CASE("", "ok /16 rule", "no known peer", known[0] = known[1] = known[2] = nid("10.2.0.9@tcp"));
    CASE("", "ok /16 rule", "no known peer", known[0] = known[1] = nid("10.2.0.9@tcp1"));
    CASE("", "ok /16 rule", "no known peer", known[1] = nid("10.2.0.9@tcp"));
    CASE("/16 rule", "failed /16 rule", "its host is 10.2.0.2@tcp", known[0] = known[2],
         known[1] = known[2] = nid("10.2.0.2@tcp"));
    CASE("", "warning /16 rule", "is a /15", host.prefix_length = 15);
    CASE("", "ok /16 rule", "no known peer", known[0] = nid("10.2.0.9@tcp"));
    CASE("/16 rule", "failed /16 rule", "at 10.1.0.2@tcp, but its host is 10.2.0.2@tcp / the two",
         known[0] = known[1] = nid("10.2.0.2@tcp"));
    CASE("/16 rule", "failed /16 rule", "ipif_name", known[0] = known[1] = nid("10.1.0.9@tcp"));
    CASE("/16 rule", "skipped probe", "steps above", rail->ping_status = -EHOSTUNREACH,
         peer.host = peer.ping.interfaces[0].nid = nid("10.2.0.2@tcp"));
    CASE("", "ok /16 rule", "found at 10.1.0.2@tcp", peer.host = nid("10.2.0.9@tcp"));
    CASE("/16 rule", "failed /16 rule", "lacks tcp0", tcp->nid = nid("10.1.0.1@tcp1"));
}

#define NO_EFA(status) (rail->ping_status = (status), rail->stage = STAGE_NONE)
#define NO_TCP(status) \
    (peer.connect_status = (status), peer.ping_status = -EHOSTUNREACH, NO_EFA(-EHOSTUNREACH))
#define LARGE (rail->remote = nid("1:1111::1@efa"))

Test(check, the_peer_on_tcp)
{
    CASE("tcp connection", "failed tcp", "does not listen", NO_TCP(-ECONNREFUSED));
    CASE("tcp connection", "failed tcp", "does not listen", NO_TCP(-ECONNREFUSED),
         peer.host_is_guessed = true);
    CASE("tcp connection", "failed tcp", "firewall", NO_TCP(-ETIMEDOUT));
    CASE("tcp connection", "failed tcp", "no route", NO_TCP(-ENETUNREACH));
    CASE("tcp connection", "failed tcp", "another /16", NO_TCP(-ETIMEDOUT),
         peer.host_is_guessed = true);
    CASE("tcp connection", "failed tcp", "no interface here", peer.local = NULL);
    CASE("tcp ping", "failed tcp ping", "another NID", NO_TCP(0));
    CASE("tcp ping", "failed tcp ping", "does not speak", peer.ping_status = -EPROTO);
    CASE("daemon", "skipped tcp ping", "port check", DOWN, peer.ping_status = NOT_TRIED);
    CASE("peer nid", "failed peer nid", "lists no EFA NID", peer.rail_count = 0);
    CASE("peer nid", "failed peer nid", "it has 0.2.80.0@efa", listing->nid.address[2]++);
    CASE("peer nid", "failed peer nid", "as down", listing->up = false);
    CASE("peer nid", "failed peer nid", "without its GID", listing->has_metadata = false);
}

Test(check, the_peer_on_efa)
{
    CASE("", "ok bulk read", "works", (void)0);
    CASE("daemon", "skipped probe", "needs the daemon", DOWN);
    CASE("probe", "failed probe", "no interface here", rail->local = NULL);
    CASE("probe", "failed probe", "points at the security group", NO_EFA(-EHOSTUNREACH));
    CASE("probe", "failed probe", "points at the security group", NO_EFA(-ETIMEDOUT),
         rail->stage = STAGE_PROBE);
    CASE("tcp connection,probe", "failed probe", "likely down", LARGE, NO_TCP(-ETIMEDOUT));
    CASE("probe", "failed probe", "tells these apart", LARGE, NO_TCP(NOT_TRIED),
         peer.host.type = 0);
    CASE("probe", "failed probe", "shares no version", NO_EFA(-EPROTONOSUPPORT));
    CASE("probe", "failed probe", "address handle", NO_EFA(-ENOBUFS));
    CASE("probe", "failed probe", "local interface", NO_EFA(-ENETDOWN));
    CASE("conn request", "failed conn request", "refuses", NO_EFA(-ENOMEM));
    CASE("conn request", "failed conn request", "does not answer", NO_EFA(-ETIMEDOUT),
         rail->stage = STAGE_REQUEST);
    CASE("efa ping", "failed efa ping", "way back", rail->ping_status = -ETIMEDOUT);
    CASE("efa ping", "failed efa ping", "security group",
         rail->ping_status = rail->read_status = -ETIMEDOUT);
    CASE("bulk read", "failed bulk read", "READs do not", rail->read_status = -ECOMM);
}
