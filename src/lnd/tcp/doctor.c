/* The doctor's checks of addresses, the port, and a kernel LNet that would compete for it. */
#include "lnd/common/doctor.h"
#include "lnd/common/owner.h"

#include "lnd/tcp/descriptor.h"
#include "lnd/tcp/socket.h"

#include <sys/socket.h>
#include <unistd.h>

static void try_address(const struct dry_run *run, struct interface_facts *interface)
{
    uint16_t port = (uint16_t)run->settings[TCP_ACCEPT_PORT];
    struct netif_address address;

    interface->found.status =
        netifs_resolve(run->plan.netifs, interface->name, run->plan.prefers_ipv6, &address,
                       &interface->found.error);
    if (interface->found.status)
        return;
    interface->up = netifs_is_up(run->plan.netifs, &address);
    interface->nid = tcp_nid_of(interface->net, &address);

    int listener = tcp_socket_listen(&interface->nid, port);
    interface->listen_status = MIN(listener, 0);
    if (listener >= 0) {
        close(listener);
        return;
    }
    /* Without the privilege, bind() does not say whether the port is taken as well. */
    describe_port_owner(&interface->nid, port, interface->port_holder,
                        sizeof interface->port_holder);
}

static void check_taken_port(struct report *report, const struct host_facts *host,
                             const struct interface_facts *interface)
{
    const char *holder = interface->port_holder;
    struct advice advice = {"another program listens there",
                            "stop it, or give every node another 'accept_port'"};

    if (!*holder && interface->is_kernel_lnets) {
        holder = "the kernel";
        advice = (struct advice){"the kernel's own LNet is running", KERNEL_LNET_REMEDY};
    } else if (!*holder) {
        holder = "a process that this user cannot see";
    }
    report_fail(report, "port", advice, "port %u of %s is held by %s", host->port, interface->name,
                holder);
}

static void check_port(struct report *report, const struct host_facts *host,
                       const struct interface_facts *interface)
{
    int status = interface->listen_status;

    if (daemon_is_up(host))
        report_ok(report, "port", "efalnetd listens on port %u of %s", host->port, interface->name);
    else if (status == 0)
        report_ok(report, "port", "port %u of %s is free", host->port, interface->name);
    else if (!daemon_is_down(host))
        report_skip(report, "port", "efalnetd may hold port %u of %s", host->port, interface->name);
    else if (status == -EAGAIN)
        report_warn(
            report, "port",
            (struct advice){"they still send, or are in TIME_WAIT",
                            "start efalnetd, which takes the port once Linux has ended them"},
            "closed connections hold port %u of %s", host->port, interface->name);
    else if (status == -EADDRINUSE || *interface->port_holder)
        check_taken_port(report, host, interface);
    else if (status == -EACCES)
        report_fail(report, "port",
                    (struct advice){"a port below 1024 takes CAP_NET_BIND_SERVICE",
                                    "start the daemon by its unit, which grants that, or as root"},
                    "this user may not listen on port %u of %s", host->port, interface->name);
    else
        report_fail(report, "port",
                    (struct advice){strerror(-status), "see that ip address lists the address"},
                    "nothing can listen on port %u of %s", host->port, interface->name);
}

static void find_kernel_lnet(struct host_facts *host)
{
    for (unsigned i = 0; i < host->interface_count; i++) {
        struct interface_facts *interface = &host->interfaces[i];

        if (net_type(interface->net) == NET_TYPE_TCP && interface->found.status == 0)
            interface->is_kernel_lnets = kernel_lnet_has(&interface->nid);
    }
}

static void check_kernel_lnet(struct report *report, const struct host_facts *host)
{
    for (unsigned i = 0; i < host->interface_count; i++) {
        if (host->interfaces[i].is_kernel_lnets) {
            report_fail(report, "kernel lnet",
                        (struct advice){"two nodes cannot have the same NIDs", KERNEL_LNET_REMEDY},
                        "kernel LNet is using the address of %s", host->interfaces[i].name);
            return;
        }
    }
    if (host->kernel.has_lnet)
        report_warn(
            report, "kernel lnet",
            (struct advice){"if it is given one of our addresses, it wants the same port and NIDs",
                            "run lustre_rmmod, unless the two are kept apart on purpose"},
            "the kernel module lnet is loaded");
    else
        report_ok(report, "kernel lnet", "the kernel module lnet is not loaded");
}

static void check_host(struct report *report, const struct host_facts *host)
{
    for (unsigned i = 0; i < host->interface_count; i++) {
        const struct interface_facts *interface = &host->interfaces[i];

        if (net_type(interface->net) != NET_TYPE_TCP)
            continue;
        check_interface(report, interface);
        if (interface->found.status == 0)
            check_port(report, host, interface);
    }
    check_kernel_lnet(report, host);
}

const struct lnd_doctor tcp_doctor = {
    .dry_run = try_address, .gather = find_kernel_lnet, .check_host = check_host};
