/* Real daemons on the real libibverbs and libefa, with devices of every kind that they may meet. */
#include "lib/client.h"
#include "modelled.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MIB (1 << 20)
#define BOTH_WAYS (EFALNET_REGION_SOURCE | EFALNET_REGION_SINK)

TestSuite(daemon, .fini = daemons_stop, .timeout = 120);

/* One device, at the daemon's own address. A NULL `yaml` names efa_0. */
static struct daemon *prepare(unsigned host, const char *settings, const char *yaml)
{
    const char *devices = text_of("EFA_MODEL=address=%s%s", loopback_address(host), settings);

    return daemon_prepare(
        (struct daemon_options){.host = host, .yaml = yaml, .environment = WORDS(devices)});
}

static struct daemon *start(unsigned host, const char *settings, const char *yaml)
{
    struct daemon *daemon = prepare(host, settings, yaml);

    daemon_restart(daemon);
    return daemon;
}

static struct daemon *start_on_software(unsigned host)
{
    return daemon_start((struct daemon_options){
        .host = host,
        .yaml = daemon_yaml(text_of("soft:%s", loopback_address(host)), 1),
        .environment = WORDS("LD_PRELOAD"),
    });
}

static void assert_refuses_in_one_line(const struct daemon *daemon, const char *cause)
{
    const char *log = process_errors(process_expect(process_start(daemon->command), 1));

    ASSERT_CONTAINS(log, cause);
    cr_assert_eq(strchr(log, '\n'), log + strlen(log) - 1, "%s", log);
}

/* A PUT and a GET that fit a frame, and two that need a READ. */
static void exchange(struct efalnet *client, const struct daemon *server, struct efalnet_nid nid)
{
    struct efalnet *net = daemon_open(server);
    uint8_t *data = zeroed(MIB);
    struct efalnet_inbox *inbox;
    struct efalnet_offer *offer;

    for (size_t i = 0; i < MIB; i++)
        data[i] = (uint8_t)(i % 251 + 1);
    MUST(efalnet_inbox_open(net, PORTAL, 1, 0, &inbox));
    MUST(efalnet_offer_open(net, PORTAL, 2, data, MIB, &offer));
    for (ssize_t size = 1; size <= MIB; size *= MIB) {
        uint8_t *put = zeroed(size);
        uint8_t *got = zeroed(size);

        cr_assert_eq(MUST(efalnet_put(client, &nid, PORTAL, 1, data, size)), size);
        cr_assert_eq(MUST(efalnet_receive(inbox, put, size, NULL, PATIENCE_MS)), size);
        cr_assert_eq(MUST(efalnet_get(client, &nid, PORTAL, 2, 0, got, size)), size);
        cr_assert(memcmp(put, data, size) == 0 && memcmp(got, data, size) == 0);
    }
    handle_close(net);
}

static void exchange_both_ways(const struct daemon *one, const struct daemon *other)
{
    exchange(daemon_open(one), other, daemon_nid(other, "efa"));
    exchange(daemon_open(other), one, daemon_nid(one, "efa"));
}

static json_t *efa_interfaces(const struct daemon *daemon)
{
    json_t *net;
    size_t index;
    json_t *nets = json_at(daemon_show(daemon, "net show"), "net");

    json_array_foreach(nets, index, net)
        if (strcmp(text_at(net, "net type"), "efa") == 0)
            return json_at(net, "local NI(s)");
    return NULL;
}

Test(daemon, efa_0_reaches_a_software_device)
{
    exchange_both_ways(start(1, "", NULL), start_on_software(2));
}

/* With no net section, a daemon would take the host's default route too. */
static void leave_the_host(void)
{
    if (unshare(CLONE_NEWNET) != 0)
        cr_skip_test("network namespaces need CAP_SYS_ADMIN");
    process_expect(process_run((struct command){.words = WORDS("ip", "link", "set", "lo", "up")}),
                   0);
}

Test(daemon, with_no_net_section_it_takes_every_efa_device)
{
    leave_the_host();

    const char *others = text_of(" name=rxe0,pci=0000:01:00.0,foreign"
                                 " name=rdmap79s0,pci=0000:4f:00.0,address=%s",
                                 loopback_address(2));
    struct daemon *daemon = start(1, others, "efalnetd:\n  workers: 1\n");
    json_t *interfaces = efa_interfaces(daemon);

    cr_assert_eq(json_array_size(interfaces), 2);
    cr_assert_str_eq(text_at(interfaces, "0/interfaces/0"), "efa_0");
    cr_assert_str_eq(text_at(interfaces, "1/interfaces/0"), "rdmap79s0");
    exchange_both_ways(daemon, start(3, "", NULL));
}

Test(daemon, a_device_goes_by_the_name_that_udev_gave_it)
{
    const char *renamed = ",name=rdmap79s0,pci=0000:4f:00.0";

    exchange_both_ways(start(1, renamed, daemon_yaml("rdmap79s0", 1)), start(2, "", NULL));
    ASSERT_CONTAINS(daemon_log(start(3, renamed, NULL)),
                    "no EFA device named efa_0 (this host has rdmap79s0)");
}

Test(daemon, a_device_without_read_is_refused)
{
    assert_refuses_in_one_line(prepare(1, ",without=read", NULL), "efa_0 has no RDMA READ");
}

Test(daemon, devices_that_were_found_but_cannot_be_used_are_reported_and_skipped)
{
    leave_the_host();

    const char *others = text_of(",forbidden name=efa_1,pci=0000:4f:00.0,without=read,address=%s"
                                 " name=efa_2,pci=0000:50:00.0,address=%s",
                                 loopback_address(2), loopback_address(4));
    struct daemon *daemon = start(1, others, "efalnetd:\n  workers: 1\n");
    json_t *missing = json_at(daemon_ask(daemon, "net missing", ""), "missing");

    ASSERT_CONTAINS(daemon_log(daemon), "/dev/infiniband/uverbs0: Permission denied");
    cr_assert_eq(json_array_size(missing), 2);
    ASSERT_CONTAINS(text_at(missing, "1/cause"), "efa_1 has no RDMA READ");
    exchange_both_ways(daemon, start(3, "", NULL));
}

Test(daemon, by_default_each_device_has_a_worker_if_there_are_cores)
{
    leave_the_host();

    const char *other = text_of(" name=efa_1,pci=0000:4f:00.0,address=%s", loopback_address(2));
    int core = sched_getcpu();
    struct daemon *daemon =
        start(1, other, text_of("efalnetd:\n  cpus: [%d, %d, %d]\n", core, core, core));

    cr_assert_eq(number_at(daemon_show(daemon, "status"), "status/workers"), 2);
    kill(daemon->process->pid, SIGHUP);
    process_await(daemon->process, "reloaded");
}

Test(daemon, the_manager_qp_gets_its_old_number_back)
{
    const char *state = scratch_path("peers.json");
    struct daemon *daemon = prepare(1, "",
                                    text_of("net:\n"
                                            "  - net type: efa\n"
                                            "    local NI(s):\n"
                                            "      - interfaces: {0: efa_0}\n"
                                            "efalnetd:\n"
                                            "  state_directory: %s\n",
                                            scratch_path("")));

    json_t *saved =
        json_pack("{s:i, s:[], s:{s:i}}", "version", 1, "peers", "endpoints", "efa_0", 8);

    json_dump_file(saved, state, 0);
    json_decref(saved);
    for (int round = 0; round < 2; round++) {
        daemon_restart(daemon);
        cr_assert(strncmp(daemon_nid_text(daemon, "efa"), "7:1111:", 7) == 0);
        if (round == 0) {
            unlink(state);
            exchange_both_ways(daemon, start(2, "", NULL));
        }
        daemon_stop(daemon);
    }
}

Test(daemon, devices_without_channels_are_polled)
{
    exchange_both_ways(start(1, ",without=channels", NULL),
                       start(2, ",without=channels,without=rnr_retry", NULL));
}

Test(daemon, too_low_a_memlock_limit_stops_the_start)
{
    assert_refuses_in_one_line(
        daemon_prepare((struct daemon_options){.environment = WORDS("EFA_MODEL_MEMLOCK=8192")}),
        "the memlock limit is 8192 KiB");
}

Test(daemon, a_region_past_the_memlock_limit_fails_its_transfers_alone)
{
    struct daemon *daemon =
        daemon_start((struct daemon_options){.environment = WORDS("EFA_MODEL_MEMLOCK=131072")});
    struct daemon *peer = start(2, "", NULL);
    struct efalnet *bystander = daemon_open(daemon);
    struct efalnet *greedy = daemon_open(daemon);
    struct efalnet_region *region;

    MUST(efalnet_region_create(greedy, 192 * MIB, BOTH_WAYS, &region));
    cr_assert_eq(put_from_region(greedy, region, daemon_nid(peer, "efa")), -ENOMEM);
    ASSERT_CONTAINS(daemon_log(daemon), "the memlock limit is 131072 KiB");
    exchange(bystander, peer, daemon_nid(peer, "efa"));
    exchange(greedy, peer, daemon_nid(peer, "efa"));
}

/* Starts a daemon whose device then has one of the model's faults, until "fault" is unlinked. */
static struct daemon *start_with_fault(const char *fault)
{
    struct daemon *daemon = start(1, text_of(",%s=%s", fault, scratch_path("fault")), NULL);

    close(creat(scratch_path("fault"), 0600));
    return daemon;
}

static struct efalnet *begin_large_put(const struct daemon *from, const struct daemon *to,
                                       struct efalnet_region **region)
{
    struct efalnet *net = daemon_open(from);

    MUST(efalnet_region_create(net, MIB, BOTH_WAYS, region));
    MUST(efalnet_queue_put(net, &(struct efalnet_transfer){.region = *region,
                                                           .length = MIB,
                                                           .target = daemon_nid(to, "efa"),
                                                           .portal = PORTAL + 9}));
    cr_assert_eq(efalnet_wait(net, &(struct efalnet_event){0}, 1, 0), 0);
    return net;
}

Test(daemon, a_slow_registration_holds_up_only_the_transfer_that_needs_it)
{
    struct daemon *daemon = start_with_fault("slow_rkeys");
    struct daemon *peer = start(2, "", NULL);
    struct efalnet_region *region;
    struct efalnet *slow = begin_large_put(daemon, peer, &region);
    const struct efalnet_nid nid = daemon_nid(daemon, "efa");
    struct efalnet *sender = daemon_open(peer);
    struct efalnet_inbox *inbox;
    struct efalnet_event event;

    process_await(daemon->process, "a registration blocks");
    MUST(efalnet_inbox_open(daemon_open(daemon), PORTAL, 1, 0, &inbox));
    cr_assert_eq(efalnet_put(sender, &nid, PORTAL, 1, "hi", 2), 2);
    cr_assert_eq(efalnet_receive(inbox, zeroed(2), 2, NULL, PATIENCE_MS), 2);
    efalnet_inbox_close(inbox);
    cr_assert_eq(json_array_size(efa_interfaces(daemon)), 1);
    cr_assert_eq(efalnet_wait(slow, &event, 1, 0), 0);

    unlink(scratch_path("fault"));
    cr_assert_eq(efalnet_wait(slow, &event, 1, PATIENCE_MS), 1);
    cr_assert_eq(event.status, -ENODATA);
}

Test(daemon, memory_whose_rkey_cannot_be_deregistered_is_kept_until_the_qps_have_gone)
{
    struct daemon *daemon = start_with_fault("stuck_rkeys");
    struct efalnet_region *region;
    struct efalnet *net = begin_large_put(daemon, start(2, "", NULL), &region);

    cr_assert_eq(efalnet_wait(net, &(struct efalnet_event){0}, 1, PATIENCE_MS), 1);
    MUST(efalnet_region_destroy(region));
    process_await(daemon->process, "is out of use");
    ASSERT_CONTAINS(daemon_log(daemon), "did not deregister");
    /* The model aborts the daemon if it closes the device with that MR left. */
}

Test(daemon, a_device_that_has_stopped_taking_commands_is_taken_out_of_use)
{
    process_await(start_with_fault("dead")->process, "is out of use: the device has failed");
}

Test(daemon, workers_past_the_qp_limit_stop_the_start)
{
    assert_refuses_in_one_line(prepare(1, ",qps=3", daemon_yaml("efa_0", 3)),
                               "limit of 3 queue pairs; use fewer workers");
    exchange_both_ways(start(2, ",qps=3", daemon_yaml("efa_0", 2)), start(3, "", NULL));
}

Test(daemon, peers_past_the_address_handle_limit_take_turns)
{
    struct daemon *daemon = start(1, ",ahs=2", NULL); /* one is its own */
    struct daemon *first = start_on_software(2);

    exchange_both_ways(daemon, first);
    exchange_both_ways(daemon, start_on_software(3));
    exchange_both_ways(daemon, first);
}

/* The one core that the thread may use, or -1 if it has several. */
static int core_of(const struct daemon *daemon, const char *thread)
{
    cpu_set_t cores = {0};
    glob_t names;
    int core = 0;

    cr_assert_eq(glob(text_of("/proc/%d/task/*/comm", daemon->process->pid), 0, NULL, &names), 0);
    for (size_t i = 0; i < names.gl_pathc; i++) {
        const char *id = strstr(names.gl_pathv[i], "task/") + strlen("task/");

        if (strcmp(file_read(names.gl_pathv[i], NULL), text_of("%s\n", thread)) == 0)
            sched_getaffinity((pid_t)strtol(id, NULL, 10), sizeof cores, &cores);
    }
    globfree(&names);
    cr_assert_gt(CPU_COUNT(&cores), 0, "there is no thread %s", thread);
    while (!CPU_ISSET(core, &cores))
        core++;
    return CPU_COUNT(&cores) == 1 ? core : -1;
}

/* `first` and `second` end the settings of the two devices. */
static struct daemon *start_with_two(unsigned host, const char *first, const char *second)
{
    const char *devices = text_of(",pci=0000:4f:00.0,node=1%s"
                                  " name=efa_1,pci=0000:a0:1b.5,node=0,address=%s%s",
                                  first, loopback_address(host + 100), second);

    return start(host, devices,
                 text_of("net:\n"
                         "  - net type: tcp\n"
                         "    local NI(s):\n"
                         "      - interfaces: {0: %s}\n"
                         "  - net type: efa\n"
                         "    local NI(s):\n"
                         "      - interfaces: {0: efa_0}\n"
                         "      - interfaces: {0: efa_1}\n"
                         "efalnetd:\n"
                         "  workers: 2\n"
                         "  accept_port: 9888\n"
                         "  accept: all\n",
                         loopback_address(host)));
}

Test(daemon, small_nids_hold_the_pci_address_of_each_device)
{
    struct daemon *daemon = start_with_two(1, "", "");
    struct efalnet *client = daemon_open(start_with_two(2, "", ""));
    const char *host_part = strchr(daemon->address + strlen("127."), '.') + 1;
    const char *const pci_parts[] = {"79.0", "160.221"};
    json_t *interfaces = efa_interfaces(daemon);

    for (int i = 0; i < 2; i++) {
        const char *text = text_at(interfaces, text_of("%d/nid", i));
        struct efalnet_nid nid;

        cr_assert_str_eq(text, text_of("%s.%s@efa", host_part, pci_parts[i]));
        cr_assert_eq(number_at(interfaces, text_of("%d/dev cpt", i)), 1 - i);
        MUST(efalnet_nid_parse(text, &nid));
        exchange(client, daemon, nid);
    }
}

Test(daemon, workers_are_pinned_near_their_devices)
{
    int cores[2] = {0};
    int count = 0;
    cpu_set_t allowed;
    struct daemon *daemon;

    cr_assert_eq(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    for (int core = 0; core < CPU_SETSIZE && count < 2; core++)
        if (CPU_ISSET(core, &allowed))
            cores[count++] = core;
    if (count < 2)
        cr_skip_test("this needs two cores");
    /* The other way round from what a daemon that ignored the nodes would choose. */
    daemon = start_with_two(1, text_of(",cpu=%d", cores[1]), text_of(",cpu=%d", cores[0]));
    cr_assert_eq(core_of(daemon, "efalnetd/0"), cores[1]);
    cr_assert_eq(core_of(daemon, "efalnetd/1"), cores[0]);
}
