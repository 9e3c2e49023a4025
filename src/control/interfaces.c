/* Opening the configured interfaces, and keeping them open. */
#include "control/roster.h"

#include "lnd/efa/efa.h"
#include "rdma/device.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

/* Netlink says nothing of RDMA devices, or of a port that has become free. */
#define RETRY_INTERVAL SECOND

#define REMOVAL_WAIT (10 * MILLISECOND)

/* A failed device is left alone for this long, so that one that keeps failing is no load. */
#define FAILURE_PAUSE (5 * SECOND)

/* A kernel waits for ever for an answer that it is owed, so transfers under way get this long. */
#define DRAIN_TIME SECOND

int roster_resolve(const struct interfaces *interfaces, const struct roster *roster,
                   const char *name, struct tcp_address *address, struct error *error)
{
    return tcp_host_resolve(interfaces->host, name, roster->nids == CONFIG_NIDS_LARGE, address,
                            error);
}

const struct interface *roster_first_on_tcp0(const struct roster *roster)
{
    for (size_t i = 0; i < roster->count; i++) {
        if (roster->all[i].config.net == net_make(NET_TYPE_TCP, 0))
            return &roster->all[i];
    }
    return NULL;
}

unsigned roster_count_efa(const struct roster *roster)
{
    unsigned count = 0;

    for (size_t i = 0; i < roster->count; i++)
        count += interface_is_efa(&roster->all[i]);
    return count;
}

/* One interface */

static int open_tcp(struct interfaces *interfaces, const struct roster *roster,
                    struct interface *interface, const struct lnet_ni_options *options,
                    struct error *error)
{
    struct tcp_options tcp = roster->tcp;
    int status = roster_resolve(interfaces, roster, options->interface, &tcp.address, error);

    if (status)
        return status;
    if (tcp.address.family == AF_INET6 && roster->small_nids && roster_count_efa(roster))
        return FAIL(error, -EINVAL,
                    "%s has only IPv6, which cannot stand beside small EFA NIDs; set 'nids: large'",
                    options->interface);
    interface->address = tcp.address;
    interface->has_address = true;
    return tcp_ni_open(interfaces->node, options, &tcp, &interface->ni, error);
}

static int open_efa(struct interfaces *interfaces, const struct roster *roster,
                    struct interface *interface, const struct lnet_ni_options *options,
                    struct error *error)
{
    struct efa_options efa = {.software_index = interface->software_index};
    const char *software = soft_device_address(options->interface);
    struct tcp_address host;
    struct error cause;

    if (roster->small_nids) {
        const struct interface *tcp = roster_first_on_tcp0(roster);

        if (!tcp || roster_resolve(interfaces, roster, tcp->config.interface, &host, &cause) ||
            host.family != AF_INET)
            return FAIL(error, -ENODEV, "the small NID of %s is made from the IPv4 address of %s",
                        options->interface, tcp ? tcp->config.interface : "the network tcp");
        efa.host_address = host.bytes;
    }
    interface->has_address =
        software && roster_resolve(interfaces, roster, software, &interface->address, &cause) == 0;
    return efa_ni_open(interfaces->node, options, &efa, &interface->ni, error);
}

struct lnet_tunables interface_tunables(const struct config_ni *config)
{
    return (struct lnet_tunables){config->peer_timeout, config->peer_credits, config->credits,
                                  config->conns_per_peer};
}

int interface_open(struct interfaces *interfaces, const struct roster *roster,
                   struct interface *interface, struct error *error)
{
    const struct config_ni *config = &interface->config;
    const struct lnet_ni_options options = {
        .net = config->net,
        .interface = config->interface,
        .tunables = interface_tunables(config),
        .workers = interface->workers,
    };
    int status = interface_is_efa(interface)
                     ? open_efa(interfaces, roster, interface, &options, error)
                     : open_tcp(interfaces, roster, interface, &options, error);

    if (status)
        return status;
    log_info("%s is on %s", nid_text(&interface->ni->nid).text, config->interface);
    interface->reported.text[0] = '\0';
    return 0;
}

void interface_close(struct interface *interface)
{
    if (!interface->ni)
        return;
    log_info("%s on %s is closed", nid_text(&interface->ni->nid).text, interface->config.interface);
    lnet_ni_remove(interface->ni, DRAIN_TIME);
    interface->ni = NULL;
    interface->reopen_at = 0;
}

/* Watching */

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

static void follow_failure(struct interfaces *interfaces, struct interface *interface)
{
    struct worker *control = &interfaces->node->control->loop;

    if (!interface->ni || !interface->ni->failed)
        return;
    if (!interface->reopen_at)
        interface->reopen_at = control->now + FAILURE_PAUSE;
    if (control->now >= interface->reopen_at)
        interface_close(interface);
    else
        worker_timer_ensure(control, &interfaces->retry, RETRY_INTERVAL);
}

void interfaces_refresh(void *context)
{
    struct interfaces *interfaces = context;
    struct roster *roster = &interfaces->current;
    struct error error;

    for (size_t i = 0; i < roster->count; i++) {
        struct interface *interface = &roster->all[i];

        follow_failure(interfaces, interface);
        /* An interface that is being removed may still have this one's address. */
        if (!interface->ni && (lnet_node_is_removing(interfaces->node) || interfaces->making_room))
            worker_timer_ensure(&interfaces->node->control->loop, &interfaces->retry, REMOVAL_WAIT);
        else if (interface->ni || interface_open(interfaces, roster, interface, &error) == 0)
            follow_link(interfaces, interface);
        else
            report_missing(interfaces, interface, &error);
    }
}

static void retry(struct timer *timer)
{
    interfaces_refresh(CONTAINER_OF(timer, struct interfaces, retry));
}

/* The whole */

static struct config_ni *append_ni(struct config *config, uint8_t type)
{
    struct config_ni *ni = &config->nis[config->ni_count++];

    *ni = config_ni_default();
    ni->net = net_make(type, 0);
    return ni;
}

int interfaces_find(struct interfaces *interfaces, struct config *config, struct error *error)
{
    char names[CONFIG_EFA_NIS_MAX][VERBS_NAME_MAX];
    size_t devices = verbs_device_list(names, CONFIG_EFA_NIS_MAX);
    struct config_ni *tcp = append_ni(config, NET_TYPE_TCP);
    bool has_route = tcp_host_default_interface(interfaces->host, tcp->interface,
                                                sizeof tcp->interface, error) == 0;

    if (!has_route && devices == 0)
        return FAIL(error, -ENODEV,
                    "this host has no EFA device and no default route, and the configuration "
                    "names no interface; to try efalnetd without hardware, give an efa net the "
                    "software device soft:127.0.0.2");
    if (!has_route)
        log_warning("this host has no default route, so the node has no network tcp");
    if (devices == 0)
        log_warning("this host has no EFA device, so the node has only the network tcp");
    config->ni_count = has_route;
    for (size_t i = 0; i < devices; i++)
        memcpy(append_ni(config, NET_TYPE_EFA)->interface, names[i], sizeof names[i]);
    config->finds_nis = false;
    return config_check(config, error);
}

void interfaces_note_nids(const struct interfaces *interfaces, struct config *config)
{
    for (size_t i = 0; i < config->ni_count; i++) {
        const struct lnet_ni *ni = interfaces->current.all[i].ni;

        config->nis[i].nid = ni ? ni->nid : (struct nid){0};
    }
}

const char *interfaces_cause(const struct interfaces *interfaces, size_t index)
{
    const struct interface *interface = &interfaces->current.all[index];

    if (!interface->ni)
        return *interface->reported.text ? interface->reported.text : "it is about to be opened";
    return interface->ni->failed ? "it has failed, and will be opened again" : NULL;
}

int interfaces_open(struct lnet_node *node, struct interfaces **opened, struct error *error)
{
    struct interfaces *interfaces = calloc(1, sizeof *interfaces);

    if (!interfaces)
        return FAIL(error, -ENOMEM, "out of memory for the interfaces");
    interfaces->node = node;
    interfaces->retry.run = retry;
    node->failure_watcher = &interfaces->retry;

    int status = tcp_host_open(&node->control->loop, interfaces_refresh, interfaces,
                               &interfaces->host, error);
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
    interfaces->node->failure_watcher = NULL;
    worker_timer_cancel(&interfaces->retry);
    tcp_host_close(interfaces->host);
    free(interfaces);
}
