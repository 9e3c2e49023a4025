#include "interfaces.h"

#include "placement.h"

#include "efa/efa.h"
#include "lnet/peer.h"
#include "tcp/tcp.h"
#include "verbs/device.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

/* Netlink says nothing of RDMA devices, or of a port that has become free. */
#define RETRY_INTERVAL SECOND

struct interface {
    struct config_ni config;
    uint64_t workers;
    uint8_t software_index;
    struct lnet_ni *ni; /* NULL until it is open */
    bool has_address;   /* of a TCP interface or a software device */
    struct tcp_address address;
    struct error reported; /* why it is not open, so that each cause is logged once */
};

struct interfaces {
    struct lnet_node *node;
    const struct config *config;
    struct tcp_host *host;
    bool small_nids;
    struct timer retry;
    size_t count;
    struct interface all[CONFIG_NIS_MAX];
};

static bool is_efa(const struct interface *interface)
{
    return net_type(interface->config.net) == NET_TYPE_EFA;
}

static int resolve(const struct interfaces *interfaces, const char *name,
                   struct tcp_address *address, struct error *error)
{
    return tcp_host_resolve(interfaces->host, name, interfaces->config->nids == CONFIG_NIDS_LARGE,
                            address, error);
}

static const struct interface *first_on_tcp0(const struct interfaces *interfaces)
{
    for (size_t i = 0; i < interfaces->count; i++) {
        if (interfaces->all[i].config.net == net_make(NET_TYPE_TCP, 0))
            return &interfaces->all[i];
    }
    return NULL;
}

static bool has_efa(const struct interfaces *interfaces)
{
    for (size_t i = 0; i < interfaces->count; i++) {
        if (is_efa(&interfaces->all[i]))
            return true;
    }
    return false;
}

static int open_tcp(struct interfaces *interfaces, struct interface *interface,
                    const struct lnet_ni_options *options, struct error *error)
{
    struct tcp_options tcp = {
        .port = interfaces->config->accept_port,
        .accept_unprivileged = interfaces->config->accept_unprivileged,
    };
    int status = resolve(interfaces, options->interface, &tcp.address, error);

    if (status)
        return status;
    if (tcp.address.family == AF_INET6 && interfaces->small_nids && has_efa(interfaces))
        return FAIL(error, -EINVAL,
                    "%s has only IPv6, which cannot stand beside small EFA NIDs; set 'nids: large'",
                    options->interface);
    interface->address = tcp.address;
    interface->has_address = true;
    return tcp_ni_open(interfaces->node, options, &tcp, &interface->ni, error);
}

static int open_efa(struct interfaces *interfaces, struct interface *interface,
                    const struct lnet_ni_options *options, struct error *error)
{
    struct efa_options efa = {.software_index = interface->software_index};
    const char *software = verbs_software_address(options->interface);
    struct tcp_address host;
    struct error cause;

    if (interfaces->small_nids) {
        const char *name = first_on_tcp0(interfaces)->config.interface;

        if (resolve(interfaces, name, &host, &cause) || host.family != AF_INET)
            return FAIL(error, -ENODEV, "the small NID of %s is made from the IPv4 address of %s",
                        options->interface, name);
        efa.host_address = host.bytes;
    }
    interface->has_address =
        software && resolve(interfaces, software, &interface->address, &cause) == 0;
    return efa_ni_open(interfaces->node, options, &efa, &interface->ni, error);
}

static int open_interface(struct interfaces *interfaces, struct interface *interface,
                          struct error *error)
{
    const struct config_ni *config = &interface->config;
    const struct lnet_ni_options options = {
        .net = config->net,
        .interface = config->interface,
        .tunables = {config->peer_timeout, config->peer_credits, config->credits,
                     config->conns_per_peer},
        .workers = interface->workers,
    };
    int status = is_efa(interface) ? open_efa(interfaces, interface, &options, error)
                                   : open_tcp(interfaces, interface, &options, error);

    if (status == 0)
        log_info("%s is on %s", nid_text(&interface->ni->nid).text, config->interface);
    return status;
}

static void report_missing(struct interfaces *interfaces, struct interface *interface,
                           const struct error *error)
{
    if (strcmp(interface->reported.text, error->text) != 0)
        log_warning("waiting for %s: %s", interface->config.interface, error->text);
    interface->reported = *error;
    worker_timer_ensure(&interfaces->node->control->loop, &interfaces->retry, RETRY_INTERVAL);
}

static void follow_link(struct interfaces *interfaces, struct interface *interface)
{
    if (!interface->has_address || interface->ni->failed)
        return;
    bool up = tcp_host_is_up(interfaces->host, &interface->address);

    if (up != lnet_ni_is_up(interface->ni))
        log_line(up ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING, "%s on %s is %s",
                 nid_text(&interface->ni->nid).text, interface->config.interface,
                 up ? "up" : "down: it has lost its link or its address");
    lnet_ni_set_up(interface->ni, up);
}

static void refresh(void *context)
{
    struct interfaces *interfaces = context;
    struct error error;

    for (size_t i = 0; i < interfaces->count; i++) {
        struct interface *interface = &interfaces->all[i];

        if (interface->ni || open_interface(interfaces, interface, &error) == 0)
            follow_link(interfaces, interface);
        else
            report_missing(interfaces, interface, &error);
    }
}

static void retry(struct timer *timer)
{
    refresh(CONTAINER_OF(timer, struct interfaces, retry));
}

static int list_devices(struct interfaces *interfaces, struct error *error)
{
    char names[CONFIG_EFA_NIS_MAX][VERBS_NAME_MAX];

    interfaces->count = verbs_device_list(names, CONFIG_EFA_NIS_MAX);
    if (interfaces->count == 0)
        return FAIL(
            error, -ENODEV,
            "this host has no EFA device, and the configuration names no interface; to try "
            "efalnetd without hardware, give an efa net the software device soft:127.0.0.2");
    for (size_t i = 0; i < interfaces->count; i++) {
        struct config_ni *config = &interfaces->all[i].config;

        *config = config_ni_default();
        config->net = net_make(NET_TYPE_EFA, 0);
        memcpy(config->interface, names[i], sizeof config->interface);
    }
    return 0;
}

static void assign_workers(struct interfaces *interfaces)
{
    unsigned workers = interfaces->node->settings.workers;
    unsigned devices = 0;
    unsigned device = 0;
    uint8_t software_devices = 0;

    for (size_t i = 0; i < interfaces->count; i++)
        devices += is_efa(&interfaces->all[i]);
    for (size_t i = 0; i < interfaces->count; i++) {
        struct interface *interface = &interfaces->all[i];

        interface->workers = placement_workers(0, 1, workers);
        if (!is_efa(interface))
            continue;
        interface->workers = placement_workers(device++, devices, workers);
        if (verbs_software_address(interface->config.interface))
            interface->software_index = software_devices++;
        lnet_expect_net(interfaces->node, interface->config.net);
    }
}

/* An interface that is not there yet is taken to be IPv4, unless it is named by an IPv6 address. */
static bool wants_small_nids(const struct interfaces *interfaces)
{
    enum config_nids nids = interfaces->config->nids;
    struct tcp_address address;
    struct error error;

    if (nids == CONFIG_NIDS_LARGE || !first_on_tcp0(interfaces))
        return false;
    for (size_t i = 0; i < interfaces->count && nids == CONFIG_NIDS_AUTO; i++) {
        const char *name = interfaces->all[i].config.interface;

        if (!is_efa(&interfaces->all[i]) &&
            (resolve(interfaces, name, &address, &error) ? strchr(name, ':') != NULL
                                                         : address.family == AF_INET6))
            return false;
    }
    return true;
}

static int open_all(struct interfaces *interfaces, struct error *error)
{
    const struct config *config = interfaces->config;
    int status = tcp_host_open(&interfaces->node->control->loop, refresh, interfaces,
                               &interfaces->host, error);

    for (; interfaces->count < config->ni_count; interfaces->count++)
        interfaces->all[interfaces->count].config = config->nis[interfaces->count];
    if (status || (config->ni_count == 0 && (status = list_devices(interfaces, error))))
        return status;
    assign_workers(interfaces);
    interfaces->small_nids = wants_small_nids(interfaces);
    for (size_t i = 0; i < interfaces->count; i++) {
        struct interface *interface = &interfaces->all[i];

        status = open_interface(interfaces, interface, error);
        if (status == 0)
            follow_link(interfaces, interface);
        else if (status == -ENODEV)
            report_missing(interfaces, interface, error);
        else
            return status;
    }
    return 0;
}

int interfaces_open(struct lnet_node *node, const struct config *config, struct interfaces **opened,
                    struct error *error)
{
    struct interfaces *interfaces = calloc(1, sizeof *interfaces);

    if (!interfaces)
        return FAIL(error, -ENOMEM, "out of memory for the interfaces");
    interfaces->node = node;
    interfaces->config = config;
    interfaces->retry.run = retry;

    int status = open_all(interfaces, error);
    if (status)
        interfaces_close(interfaces);
    else
        *opened = interfaces;
    return status;
}

void interfaces_close(struct interfaces *interfaces)
{
    if (!interfaces)
        return;
    worker_timer_cancel(&interfaces->retry);
    tcp_host_close(interfaces->host);
    free(interfaces);
}
