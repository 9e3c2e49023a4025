/* The doctor's checks of the RDMA devices, the service port and locked memory. */
#include "lnd/common/doctor.h"

#include "lnd/o2ib/descriptor.h"

/* One connection's buffers, and a client's largest message. */
#define DEVICE_PINS (INT64_C(2) << 20)

/* The device is never started, so it answers no peer. */
static int try_to_listen(const struct o2ib_options *options, struct interface_facts *interface)
{
    struct worker idle = {0};
    const struct rc_device_options device_options = {.kind = options->kind,
                                                     .address = options->address,
                                                     .port = options->service,
                                                     .control = &idle,
                                                     .registrar = &idle};
    struct rc_device *device;
    int status = worker_init(&idle, 0, 0, &interface->found.error);

    if (status == 0)
        status = rc_device_open(&device_options, &device, &interface->found.error);
    if (status == 0) {
        interface->numa_node = verbs_device_info(rc_device_verbs(device))->numa_node;
        rc_device_close(device);
    }
    worker_destroy(&idle);
    return status;
}

static void try_interface(const struct dry_run *run, struct interface_facts *interface)
{
    struct o2ib_options options;
    struct netif_address link;

    interface->found.status = o2ib_resolve(run->plan.netifs, interface->name, run->settings,
                                           &options, &link, &interface->found.error);
    if (interface->found.status)
        return;
    interface->up = netifs_is_up(run->plan.netifs, &link);
    interface->nid = nid_make(interface->net, &options.address, sizeof options.address);
    interface->found.status = try_to_listen(&options, interface);
    interface_place_worker(interface, &run->cpus);
}

static void check_device(struct report *report, const struct host_facts *host,
                         const struct interface_facts *interface)
{
    int status = interface->found.status;

    if (status == -EADDRINUSE && !daemon_is_up(host) && !daemon_is_down(host))
        report_skip(report, "interface", "efalnetd may hold the port of %s", interface->name);
    else if (status == -EACCES)
        report_error(report, "interface", &interface->found.error,
                     "start the daemon by its unit, which grants that, or as root",
                     "this user may not listen on %s", interface->name);
    else
        check_interface(report, interface);
    if (status == 0 && !interface->software)
        check_numa(report, interface);
}

static void check_host(struct report *report, const struct host_facts *host)
{
    unsigned devices = 0;

    for (unsigned i = 0; i < host->interface_count; i++) {
        const struct interface_facts *interface = &host->interfaces[i];

        if (net_type(interface->net) != NET_TYPE_O2IB)
            continue;
        check_device(report, host, interface);
        devices += !interface->software;
    }
    if (devices)
        check_memlock(report, host, devices, devices * DEVICE_PINS);
}

const struct lnd_doctor o2ib_doctor = {.dry_run = try_interface, .check_host = check_host};
