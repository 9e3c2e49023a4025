/* The doctor's checks of the driver, the devices, locked memory and the /16 rule. */
#include "lnd/efa/doctor.h"

#include "lnd/common/sysfs.h"
#include "lnd/efa/descriptor.h"
#include "rdma/device.h"

#include <glob.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/stat.h>

/* Rounded up: a worker's 2,048 frames, and for a device its manager's 384 and the ping buffers. */
#define WORKER_PINS (INT64_C(18) << 20)
#define DEVICE_PINS (INT64_C(7) << 20)

static bool is_hardware(const struct interface_facts *interface)
{
    return interface_is_efa(interface) && !interface->software;
}

static unsigned count_if(const struct host_facts *host,
                         bool (*holds)(const struct interface_facts *))
{
    unsigned count = 0;

    for (unsigned i = 0; i < host->interface_count; i++)
        count += holds(&host->interfaces[i]);
    return count;
}

static bool only_software(const struct host_facts *host)
{
    return count_if(host, interface_is_efa) > 0 && count_if(host, is_hardware) == 0;
}

static void check_driver(struct report *report, const struct host_facts *host)
{
    const struct kernel_facts *kernel = &host->kernel;

    if (only_software(host))
        report_skip(report, "driver", "the software device needs none");
    else if (kernel->efa_functions == 0)
        report_fail(report, "driver",
                    (struct advice){"the instance has no EFA interface",
                                    "stop it and attach a network interface of type efa; its "
                                    "instance type must support that"},
                    "there is no EFA device on the PCI bus");
    else if (kernel->efa_bound < kernel->efa_functions && !kernel->has_efa_module)
        report_fail(report, "driver",
                    (struct advice){"this kernel lacks it, or it is blacklisted",
                                    "modprobe efa; if that fails, install the EFA driver"},
                    "the kernel module efa is not loaded");
    else if (kernel->efa_bound < kernel->efa_functions)
        report_fail(report, "driver",
                    (struct advice){"the module is too old for the device, or failed to start it",
                                    "see dmesg, and update the EFA driver"},
                    "the module efa drives only %u of %u devices", kernel->efa_bound,
                    kernel->efa_functions);
    else if (!kernel->has_uverbs)
        report_fail(
            report, "driver",
            (struct advice){"nothing loaded it, and programs reach a device only through it",
                            "modprobe ib_uverbs, and install rdma-core, which does so at "
                            "boot"},
            "the kernel module ib_uverbs is not loaded");
    else
        report_ok(report, "driver", "EFA devices with a driver: %u", kernel->efa_bound);
}

static void check_permissions(struct report *report, const struct host_facts *host,
                              const struct interface_facts *device)
{
    const char *remedy = "install rdma-core's udev rules, or chmod 0666 the node";
    bool shared = (device->node_mode & 0060) == 0060 || (device->node_mode & 0006) == 0006;

    if (daemon_is_up(host) && device->found.status == 0)
        report_ok(report, "permissions", "efalnetd has opened %s", device->name);
    else if (device->found.status == -EACCES)
        report_fail(report, "permissions",
                    (struct advice){"the node's owner and mode keep this user out", remedy},
                    "this user may not read and write %s of %s", device->node, device->name);
    else if (device->found.status && *device->node && device->node_mode == 0)
        report_fail(
            report, "permissions",
            (struct advice){"udev has not made it, or this container was not given it",
                            "run udevadm trigger, or pass /dev/infiniband to the container"},
            "%s of %s does not exist", device->node, device->name);
    else if (device->node_mode && !shared)
        report_warn(report, "permissions",
                    (struct advice){"the service runs as a user of its own", remedy},
                    "only its owner may read and write %s of %s", device->node, device->name);
    else if (device->found.status == 0)
        report_ok(report, "permissions", "this user may read and write %s of %s", device->node,
                  device->name);
}

static void check_device(struct report *report, const struct host_facts *host,
                         const struct interface_facts *device)
{
    if (device->found.status == -EACCES && !device->software)
        report_skip(report, "device", "%s cannot be opened", device->name);
    else if (device->found.status == -EADDRINUSE && !daemon_is_down(host))
        report_skip(report, "device", "efalnetd may hold %s", device->name);
    else if (device->found.status)
        report_missing(report, "device", device);
    else if (!device->can_read)
        report_fail(report, "device",
                    (struct advice){"this generation of EFA lacks it, or its driver is too old",
                                    "use an instance type with RDMA READ, and a current driver"},
                    "%s has no RDMA READ, which LNet needs", device->name);
    else if (!device->up)
        report_fail(report, "device",
                    (struct advice){"it has failed or was removed, or has lost its address",
                                    "see the daemon's log and dmesg; efalnetd takes the device "
                                    "back by itself once it works"},
                    "%s is down", device->name);
    else if (daemon_is_up(host))
        report_ok(report, "device", "%s is up as %s, with RDMA READ", device->name,
                  nid_text(&device->nid).text);
    else
        report_ok(report, "device", "%s opens, and has RDMA READ", device->name);
    if (!device->software)
        check_permissions(report, host, device);
    if (!device->software && device->found.status == 0)
        check_numa(report, device);
}

static void check_devices(struct report *report, const struct host_facts *host)
{
    if (count_if(host, interface_is_efa) == 0)
        report_fail(
            report, "device",
            (struct advice){
                "the configuration names none, or libibverbs finds none",
                "add a net of type efa; if ibv_devices lists nothing though the "
                "driver is ok, install ibverbs-providers, and see that /dev/infiniband is there"},
            "this node has no EFA interface");
    for (unsigned i = 0; i < host->interface_count; i++) {
        if (interface_is_efa(&host->interfaces[i]))
            check_device(report, host, &host->interfaces[i]);
    }
}

static void check_pins(struct report *report, const struct host_facts *host)
{
    unsigned devices = count_if(host, is_hardware);

    if (devices == 0)
        report_skip(report, "memlock", "only a real device pins memory");
    else
        check_memlock(report, host, devices,
                      MAX(host->workers, devices) * WORKER_PINS + devices * DEVICE_PINS);
}

bool check_small_nid(struct report *report, const struct nid *own, const struct nid *small,
                     const struct nid *at)
{
    struct nid sought = small_nid_host(own, small);

    if (nid_equal(&sought, at))
        return false;
    report_fail(
        report, "/16 rule",
        memcmp(own->address, at->address, 2) != 0
            ? (struct advice){"the two hosts lie in different /16s, and a small NID holds "
                              "only the lower half of its host's address",
                              "put both in one /16, or use large NIDs on both ('nids: "
                              "large')"}
            : (struct advice){"the peer made its NID from another address than that of tcp0",
                              "on a kernel peer, set kefalnd's ipif_name to tcp0's "
                              "interface"},
        "%s is looked for at %s, but its host is %s", nid_text(small).text, nid_text(&sought).text,
        nid_text(at).text);
    return true;
}

/* Returns whether it breaks the rule. A host may have several addresses on tcp0. */
static bool check_known_peer(struct report *report, const struct nid *own,
                             const struct known_peer *peer)
{
    const struct nid *small = NULL;
    const struct nid *at = NULL;

    for (size_t i = 0; i < peer->count && !small; i++)
        small = nid_needs_metadata(&peer->nids[i]) ? &peer->nids[i] : NULL;
    if (!small)
        return false;
    struct nid sought = small_nid_host(own, small);

    for (size_t i = 0; i < peer->count; i++) {
        if (nid_is_ipv4_on_tcp0(&peer->nids[i]) && (!at || nid_equal(&peer->nids[i], &sought)))
            at = &peer->nids[i];
    }
    return at && check_small_nid(report, own, small, at);
}

static void check_slash_16(struct report *report, const struct host_facts *host)
{
    const struct interface_facts *tcp0 = host_tcp0(host);
    bool broken = false;

    if (!host->small_nids || !tcp0) {
        report_skip(report, "/16 rule", "this node has no small EFA NID");
        return;
    }
    /* One is enough to report: the others have the same remedy. */
    for (size_t i = 0; i < host->peer_count && !broken; i++)
        broken = check_known_peer(report, &tcp0->nid, &host->peers[i]);
    if (broken)
        return;
    const uint8_t *own = tcp0->nid.address;

    if (host->prefix_length > 0 && host->prefix_length < 16)
        report_warn(report, "/16 rule",
                    (struct advice){"a small NID holds only the lower half of its host's address",
                                    "keep the nodes in one /16, or use large NIDs on all ('nids: "
                                    "large')"},
                    "the subnet is a /%u, but small NIDs reach only %u.%u.0.0/16",
                    host->prefix_length, own[0], own[1]);
    else
        report_ok(report, "/16 rule", "small NIDs reach %u.%u.0.0/16, and no known peer is outside",
                  own[0], own[1]);
}

static void try_device(const struct dry_run *run, struct interface_facts *device)
{
    struct verbs_device *opened;

    device->found.status = verbs_device_open(device->name, &opened, &device->found.error);
    if (device->found.status)
        return;
    device->up = true;
    device->can_read = verbs_device_info(opened)->can_read;
    device->numa_node = verbs_device_info(opened)->numa_node;
    verbs_device_close(opened);
    interface_place_worker(device, &run->cpus);
}

/* From sysfs, since libibverbs leaves out a device whose node is missing. */
static void find_device_node(struct interface_facts *device)
{
    glob_t nodes = {0};
    struct stat status;

    glob(path_of("%s/class/infiniband_verbs/uverbs*", sysfs_root()).text, 0, NULL, &nodes);
    for (size_t i = 0; i < nodes.gl_pathc; i++) {
        char name[sizeof device->name];

        path_read_line(path_of("%s/ibdev", nodes.gl_pathv[i]), name, sizeof name);
        if (strcmp(name, device->name) != 0)
            continue;
        snprintf(device->node, sizeof device->node, "/dev/infiniband%s",
                 strrchr(nodes.gl_pathv[i], '/'));
        device->node_mode = stat(device->node, &status) == 0 ? status.st_mode : 0;
    }
    globfree(&nodes);
}

static uint32_t ipv4_of(const struct sockaddr *address)
{
    struct sockaddr_in ipv4;

    memcpy(&ipv4, address, sizeof ipv4);
    return ipv4.sin_addr.s_addr;
}

static unsigned prefix_length_of(const struct nid *local)
{
    struct ifaddrs *all;
    unsigned length = 0;
    uint32_t wanted;

    if (getifaddrs(&all) != 0)
        return 0;
    memcpy(&wanted, local->address, sizeof wanted);
    for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
        if (one->ifa_addr && one->ifa_addr->sa_family == AF_INET &&
            !(one->ifa_flags & IFF_LOOPBACK) && ipv4_of(one->ifa_addr) == wanted)
            length = (unsigned)__builtin_popcount(ipv4_of(one->ifa_netmask));
    }
    freeifaddrs(all);
    return length;
}

static void gather(struct host_facts *host)
{
    for (unsigned i = 0; i < host->interface_count; i++) {
        struct interface_facts *device = &host->interfaces[i];

        if (is_hardware(device) && (!daemon_is_up(host) || device->found.status))
            find_device_node(device);
    }
    if (host_tcp0(host))
        host->prefix_length = prefix_length_of(&host_tcp0(host)->nid);
}

static bool is_rdma(const struct interface_facts *interface)
{
    return interface->is_rdma;
}

static void check_unused_devices(struct report *report, const struct host_facts *host)
{
    if (host->kernel.efa_functions != 0)
        report_warn(report, "device",
                    (struct advice){"the configuration names none",
                                    "add a net of type efa, unless TCP alone is meant"},
                    "this node uses none of the host's EFA devices");
}

static void check_host(struct report *report, const struct host_facts *host)
{
    if (host_has_tcp_alone(host)) {
        check_unused_devices(report, host);
        return;
    }
    if (count_if(host, interface_is_efa) == 0 && count_if(host, is_rdma) != 0)
        return; /* it is on another fabric */
    check_driver(report, host);
    check_devices(report, host);
    check_pins(report, host);
}

const struct lnd_doctor efa_doctor = {
    .dry_run = try_device,
    .gather = gather,
    .check_host = check_host,
    .check_known_peers = check_slash_16,
};
