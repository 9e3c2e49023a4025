/* What the LNDs find out about the host, from a sysfs of the test's own and real sockets. */
#include "support.h"

#include "base/netif.h"
#include "lnd/common/doctor.h"
#include "lnd/common/owner.h"
#include "lnd/efa/descriptor.h"
#include "lnd/o2ib/descriptor.h"
#include "lnd/tcp/descriptor.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netdb.h>
#include <unistd.h>

static struct worker control;
static uint32_t settings[LND_PARAMETERS_MAX];
static struct dry_run run = {.settings = settings};
static struct host_facts host;

static void in_sysfs(const char *script)
{
    const char *root = scratch_path("sys");

    setenv("SYSFS_PATH", root, 1);
    shell(text_of("mkdir -p %s; cd %s; put() { mkdir -p ${1%%/*}; echo \"$2\" >$1; }; %s", root,
                  root, script));
}

static void ignore_change(void *context)
{
    (void)context;
}

/* In a network of its own, where `wire` has no carrier and `six` has only IPv6. */
static void begin(void)
{
    struct error error;

    rcu_thread_begin();
    enter_own_network();
    shell("ip link add wire type veth peer name six; ip address add 10.1.0.1/12 dev wire; "
          "ip address add fd00::1/64 dev six nodad; ip link set wire up");
    cr_assert(worker_init(&control, 0, 0, &error) == 0 &&
              netifs_open(&control, ignore_change, NULL, &run.plan.netifs, &error) == 0);
}

static void end(void)
{
    netifs_close(run.plan.netifs);
    worker_destroy(&control);
    rcu_thread_end();
}

TestSuite(facts, .init = begin, .fini = end);

static struct nid nid(const char *text)
{
    struct nid parsed;

    cr_assert_null(nid_parse(text, &parsed));
    return parsed;
}

static int listen_at(const char *address, const char *port)
{
    const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
    struct addrinfo *found;

    cr_assert_eq(getaddrinfo(address, port, &hints, &found), 0);
    int fd = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

    cr_assert(bind(fd, found->ai_addr, found->ai_addrlen) == 0 && listen(fd, 1) == 0);
    freeaddrinfo(found);
    return fd;
}

/* While it is in flight, a socket belongs to no process, like one of the kernel's. */
static void disown(int fd)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof fd)];
    } rights = {.header = {CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS}};
    const struct msghdr message = {.msg_control = &rights, .msg_controllen = sizeof rights};
    int pair[2];

    memcpy(CMSG_DATA(&rights.header), &fd, sizeof fd);
    cr_assert(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, pair) == 0 &&
              sendmsg(pair[0], &message, 0) == 0);
    close(fd);
}

static struct interface_facts *try(const struct lnd_doctor *doctor, uint8_t type, const char *name)
{
    struct interface_facts *interface = &host.interfaces[host.interface_count++];

    *interface = (struct interface_facts){.net = net_make(type, 0), .numa_node = 7, .far_cpu = -1};
    snprintf(interface->name, sizeof interface->name, "%s", name);
    doctor->dry_run(&run, interface);
    return interface;
}

Test(facts, efa_functions_are_told_by_vendor_and_device)
{
    in_sysfs(
        "one() { put bus/pci/devices/$1/vendor $2; put bus/pci/devices/$1/device $3; }; "
        "one a 0x1d0f 0xefa0; one b 0x1d0f 0xefaf; one c 0x1d0f 0xefa1; one d 0x1d0f 0xec20; "
        "one e 0x8086 0xefa0; mkdir -p module/efa; cd bus/pci/devices; mkdir a/driver d/driver");
    struct kernel_facts kernel = system_kernel();

    cr_assert(kernel.efa_functions == 3 && kernel.efa_bound == 1);
    cr_assert(kernel.has_efa_module && !kernel.has_uverbs && !kernel.has_lnet);
}

Test(facts, the_first_worker_with_no_core_near_its_device_is_noted)
{
    static const struct {
        int node, cpus[2], before, after;
    } cases[] = {
        {0, {0, 1}, -1, 0},  {0, {3, 5}, -1, 3},   {0, {3, 5}, 0, 0},
        {0, {1, 2}, -1, -1}, {-1, {3, 5}, -1, -1},
    };

    in_sysfs("mkdir -p devices/system/node/node0/cpu2");
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct interface_facts device = {.numa_node = cases[i].node, .far_cpu = cases[i].before};
        cpu_set_t cpus;

        CPU_ZERO(&cpus);
        CPU_SET(cases[i].cpus[0], &cpus);
        CPU_SET(cases[i].cpus[1], &cpus);
        interface_place_worker(&device, &cpus);
        cr_expect_eq(device.far_cpu, cases[i].after, "case %zu", i);
    }
}

Test(facts, the_owner_of_a_port_is_found_behind_its_address_or_a_wildcard)
{
    static const struct {
        const char *address, *port, *nid;
        bool is_found;
    } cases[] = {
        {"127.0.0.2", "988", "127.0.0.2@tcp", true},  {"0.0.0.0", "988", "127.0.0.2@tcp", true},
        {"::", "988", "127.0.0.2@tcp", true},         {"::1", "988", "::1@tcp", true},
        {"127.0.0.3", "988", "127.0.0.2@tcp", false}, {"127.0.0.2", "989", "127.0.0.2@tcp", false},
        {"0.0.0.0", "988", "::1@tcp", false},
    };
    const char *us =
        text_of("%s, process %d", strtok(file_read("/proc/self/comm", NULL), "\n"), getpid());

    /* A descriptor whose link in /proc is longer than any socket's. */
    cr_assert_geq(open(scratch_write(text_of("%0100d", 0), "", 0), O_RDONLY), 0);
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        const struct nid local = nid(cases[i].nid);
        int fd = listen_at(cases[i].address, cases[i].port);
        char holder[64] = "";

        describe_port_owner(&local, 988, holder, sizeof holder);
        cr_expect_str_eq(holder, cases[i].is_found ? us : "", "case %zu: %s", i, holder);
        close(fd);
    }
}

static bool kernel_has(const char *text)
{
    const struct nid local = nid(text);

    return kernel_lnet_has(&local);
}

static void connect_as_kernel(const char *from, const char *to, uint16_t port)
{
    struct sockaddr_in local = {AF_INET, 0, {inet_addr(from)}, {0}};
    struct sockaddr_in remote = {AF_INET, htons(port), {inet_addr(to)}, {0}};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    cr_assert(bind(fd, (struct sockaddr *)&local, sizeof local) == 0 &&
              connect(fd, (struct sockaddr *)&remote, sizeof remote) == 0);
    disown(fd);
}

Test(facts, kernel_lnet_has_the_addresses_of_sockets_on_its_port_that_no_process_owns)
{
    in_sysfs("put module/ksocklnd/refcnt 0; put module/lnet/parameters/accept_port 988");
    disown(listen_at("127.0.0.2", "988"));
    listen_at("127.0.0.3", "988");
    listen_at("127.0.0.3", "989");
    connect_as_kernel("127.0.0.4", "127.0.0.3", 988);
    connect_as_kernel("127.0.0.5", "127.0.0.3", 989);
    cr_expect_not(kernel_has("127.0.0.2@tcp"));
    in_sysfs("put module/ksocklnd/refcnt 1");
    cr_expect(kernel_has("127.0.0.2@tcp") && kernel_has("127.0.0.4@tcp"));
    cr_expect_not(kernel_has("127.0.0.2@o2ib") || kernel_has("127.0.0.3@tcp") ||
                  kernel_has("127.0.0.5@tcp") || kernel_has("127.0.0.6@tcp"));

    in_sysfs("put kernel/debug/lnet/nis 'nid status\n127.0.0.2@o2ib up\n127.0.0.7@tcp up'");
    cr_expect(kernel_has("127.0.0.2@o2ib") && !kernel_has("127.0.0.6@tcp"));
    for (int i = 0; i < 4; i++)
        host.interfaces[i] =
            (struct interface_facts){.net = net_make(NET_TYPE_TCP, 0), .nid = nid("127.0.0.7@tcp")};
    host.interfaces[1].found.status = -ENODEV;
    host.interfaces[2].net = net_make(NET_TYPE_O2IB, 0);
    host.interface_count = 3;
    tcp_doctor.gather(&host);
    for (int i = 0; i < 4; i++)
        cr_expect_eq(host.interfaces[i].is_kernel_lnets, i == 0, "interface %d", i);
}

Test(facts, a_dry_run_on_tcp_leaves_the_port_free)
{
    settings[TCP_ACCEPT_PORT] = 988;
    for (int i = 0; i < 2; i++) {
        const struct interface_facts *lo = try(&tcp_doctor, NET_TYPE_TCP, "lo");

        cr_assert(lo->up && lo->listen_status == 0 && !*lo->port_holder);
        cr_assert_str_eq(nid_text(&lo->nid).text, "127.0.0.1@tcp");
    }
    cr_assert_not(try(&tcp_doctor, NET_TYPE_TCP, "wire")->up);
    cr_assert_eq(try(&tcp_doctor, NET_TYPE_TCP, "nosuch0")->found.status, -ENODEV);
}

Test(facts, a_dry_run_on_o2ib_leaves_the_port_free)
{
    settings[O2IB_SERVICE] = 987;
    for (int i = 0; i < 2; i++) {
        const struct interface_facts *soft = try(&o2ib_doctor, NET_TYPE_O2IB, "soft:127.0.0.2");

        cr_assert(soft->up && soft->found.status == 0 && soft->numa_node == -1);
        cr_assert_str_eq(nid_text(&soft->nid).text, "127.0.0.2@o2ib");
    }
    listen_at("127.0.0.2", "9870");
    cr_assert_eq(try(&o2ib_doctor, NET_TYPE_O2IB, "soft:127.0.0.2")->found.status, -EADDRINUSE);
    cr_assert_not(try(&o2ib_doctor, NET_TYPE_O2IB, "soft:10.1.0.1")->up);
    cr_assert_eq(try(&o2ib_doctor, NET_TYPE_O2IB, "nosuch0")->found.status, -ENODEV);
    ASSERT_CONTAINS(try(&o2ib_doctor, NET_TYPE_O2IB, "six")->found.error.text, "only IPv6");
}

Test(facts, a_dry_run_on_efa_closes_the_device_and_nodes_are_sought_for_those_not_open)
{
    in_sysfs("put class/infiniband_verbs/uverbs8/ibdev efa_0; "
             "put class/infiniband_verbs/uverbs9/ibdev efa_1");
    for (int i = 0; i < 2; i++) {
        const struct interface_facts *soft = try(&efa_doctor, NET_TYPE_EFA, "soft:127.0.0.2");

        cr_assert(soft->up && soft->can_read && soft->found.status == 0 && soft->numa_node == -1);
    }
    cr_assert_not(try(&efa_doctor, NET_TYPE_EFA, "soft:10.9.9.9")->up);

    host = (struct host_facts){
        .interfaces = {{"efa_0", net_make(NET_TYPE_EFA, 0), .found.status = -ENODEV},
                       {"efa_1", net_make(NET_TYPE_EFA, 0), .node_mode = 0666},
                       {"efa_1", net_make(NET_TYPE_TCP, 0), .nid = nid("10.1.0.1@tcp")}},
        .interface_count = 3};
    efa_doctor.gather(&host);
    cr_assert_str_eq(host.interfaces[0].node, "/dev/infiniband/uverbs8");
    cr_assert(!*host.interfaces[1].node && host.prefix_length == 12);
    host.daemon.status = -ENOENT;
    host.interfaces[2].nid = nid("127.0.0.1@tcp");
    efa_doctor.gather(&host);
    cr_assert_str_eq(host.interfaces[1].node, "/dev/infiniband/uverbs9");
    cr_assert(!*host.interfaces[2].node && host.prefix_length == 0);
}

enum {
    AUTO,
    SMALL,
    LARGE,
    NONE
};

/* `tcp0` and `tcp1` name those networks' interfaces, or are NULL. */
static struct lnd_plan plan_of(bool has_efa, const char *tcp0, const char *tcp1)
{
    struct lnd_ni_config *nis = zeroed(3 * sizeof *nis);
    const char *names[] = {tcp0, tcp1};
    size_t count = 0;

    /* Named like an interface with only IPv6, which must not count. */
    if (has_efa)
        nis[count++] = (struct lnd_ni_config){net_make(NET_TYPE_EFA, 0), .interface = "six"};
    for (uint16_t i = 0; i < 2; i++) {
        if (!names[i])
            continue;
        nis[count].net = net_make(NET_TYPE_TCP, i);
        snprintf(nis[count++].interface, LND_INTERFACE_SIZE, "%s", names[i]);
    }
    return (struct lnd_plan){.nis = nis, .ni_count = count, .netifs = run.plan.netifs};
}

Test(facts, small_nids_need_efa_and_tcp0_and_no_ipv6_and_an_open_device_keeps_its_form)
{
    static const struct {
        const char *tcp0, *tcp1;
        uint32_t nids, running;
        bool has_efa, is_small, prefers_ipv6, warns;
        int status;
    } cases[] = {
        {"lo", NULL, AUTO, NONE, true, .is_small = true},
        {"lo", "nosuch0", AUTO, NONE, true, .is_small = true},
        {"lo", "six", SMALL, NONE, true, .is_small = true},
        {"lo", NULL, AUTO, NONE, .has_efa = false},
        {NULL, "lo", AUTO, NONE, .has_efa = true},
        {"lo", "six", AUTO, NONE, .has_efa = true},
        {"lo", "fd00::9", AUTO, NONE, .has_efa = true},
        {"lo", NULL, LARGE, NONE, true, .prefers_ipv6 = true},
        {"lo", NULL, SMALL, SMALL, true, .is_small = true},
        {"lo", NULL, AUTO, LARGE, true, .prefers_ipv6 = true},
        {NULL, "lo", AUTO, SMALL, true, .is_small = true, .warns = true},
        {"lo", NULL, LARGE, SMALL, true, .status = -EBUSY},
        {"lo", NULL, SMALL, LARGE, true, .status = -EBUSY},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct lnd_plan plan = plan_of(cases[i].has_efa, cases[i].tcp0, cases[i].tcp1);
        const struct lnd_plan current = {.small_nids = cases[i].running == SMALL};
        struct error error;

        settings[EFA_NIDS] = cases[i].nids;
        int status = efa_plan(&plan, cases[i].running == NONE ? NULL : &current, settings, &error);

        cr_expect_eq(status, cases[i].status, "case %zu", i);
        cr_expect(status || (plan.small_nids == cases[i].is_small &&
                             plan.prefers_ipv6 == cases[i].prefers_ipv6 &&
                             !plan.warning == !cases[i].warns),
                  "case %zu", i);
    }
}

Test(facts, a_small_nid_waits_for_an_ipv4_address_on_tcp0)
{
    static const char *const names[] = {NULL, "nosuch0", "six"};

    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        struct lnd_plan plan = plan_of(true, names[i], NULL);
        struct error error;

        plan.small_nids = true;
        cr_assert_eq(efa_open(NULL, &(struct lnet_ni_options){.interface = "efa_0", .plan = &plan},
                              NULL, &error),
                     -ENODEV);
        ASSERT_CONTAINS(error.text, names[i] ? names[i] : "the network tcp");
    }
}
