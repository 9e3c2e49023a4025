#include "interfaces.h"

#include "placement.h"

#include "efa/efa.h"
#include "lnet/peer.h"
#include "tcp/tcp.h"
#include "verbs/device.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

/* Netlink says nothing of RDMA devices, or of a port that has become free. */
#define RETRY_INTERVAL SECOND

/* A failed device is left alone for this long, so that one that keeps failing is no load. */
#define FAILURE_PAUSE (5 * SECOND)

struct interface {
    struct config_ni config;
    uint64_t workers;
    uint8_t software_index;
    struct lnet_ni *ni; /* NULL until it is open */
    bool has_address;   /* of a TCP interface or a software device */
    struct tcp_address address;
    struct error reported; /* why it is not open, so that each cause is logged once */
    nanos reopen_at;       /* 0 unless it has failed */
    bool stays;            /* during a change: it is in both rosters */
};

/* In the configuration's order. */
struct roster {
    enum config_nids nids;
    bool small_nids;
    struct tcp_options tcp; /* but for the address */
    size_t count;
    struct interface all[CONFIG_NIS_MAX];
};

struct interfaces {
    struct lnet_node *node;
    struct tcp_host *host;
    struct timer retry;
    struct roster current;
    struct roster next; /* during a change */
};

static bool is_efa(const struct interface *interface)
{
    return net_type(interface->config.net) == NET_TYPE_EFA;
}

static int resolve(const struct interfaces *interfaces, const struct roster *roster,
                   const char *name, struct tcp_address *address, struct error *error)
{
    return tcp_host_resolve(interfaces->host, name, roster->nids == CONFIG_NIDS_LARGE, address,
                            error);
}

static const struct interface *first_on_tcp0(const struct roster *roster)
{
    for (size_t i = 0; i < roster->count; i++) {
        if (roster->all[i].config.net == net_make(NET_TYPE_TCP, 0))
            return &roster->all[i];
    }
    return NULL;
}

static unsigned count_efa(const struct roster *roster)
{
    unsigned count = 0;

    for (size_t i = 0; i < roster->count; i++)
        count += is_efa(&roster->all[i]);
    return count;
}

/* One interface */

static int open_tcp(struct interfaces *interfaces, const struct roster *roster,
                    struct interface *interface, const struct lnet_ni_options *options,
                    struct error *error)
{
    struct tcp_options tcp = roster->tcp;
    int status = resolve(interfaces, roster, options->interface, &tcp.address, error);

    if (status)
        return status;
    if (tcp.address.family == AF_INET6 && roster->small_nids && count_efa(roster))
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
    const char *software = verbs_software_address(options->interface);
    struct tcp_address host;
    struct error cause;

    if (roster->small_nids) {
        const struct interface *tcp = first_on_tcp0(roster);

        if (!tcp || resolve(interfaces, roster, tcp->config.interface, &host, &cause) ||
            host.family != AF_INET)
            return FAIL(error, -ENODEV, "the small NID of %s is made from the IPv4 address of %s",
                        options->interface, tcp ? tcp->config.interface : "the network tcp");
        efa.host_address = host.bytes;
    }
    interface->has_address =
        software && resolve(interfaces, roster, software, &interface->address, &cause) == 0;
    return efa_ni_open(interfaces->node, options, &efa, &interface->ni, error);
}

static struct lnet_tunables tunables_of(const struct config_ni *config)
{
    return (struct lnet_tunables){config->peer_timeout, config->peer_credits, config->credits,
                                  config->conns_per_peer};
}

static int open_interface(struct interfaces *interfaces, const struct roster *roster,
                          struct interface *interface, struct error *error)
{
    const struct config_ni *config = &interface->config;
    const struct lnet_ni_options options = {
        .net = config->net,
        .interface = config->interface,
        .tunables = tunables_of(config),
        .workers = interface->workers,
    };
    int status = is_efa(interface) ? open_efa(interfaces, roster, interface, &options, error)
                                   : open_tcp(interfaces, roster, interface, &options, error);

    if (status)
        return status;
    log_info("%s is on %s", nid_text(&interface->ni->nid).text, config->interface);
    interface->reported.text[0] = '\0';
    return 0;
}

static void close_interface(struct interface *interface)
{
    if (!interface->ni)
        return;
    log_info("%s on %s is closed", nid_text(&interface->ni->nid).text, interface->config.interface);
    lnet_ni_remove(interface->ni);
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
        close_interface(interface);
    else
        worker_timer_ensure(control, &interfaces->retry, RETRY_INTERVAL);
}

static void refresh(void *context)
{
    struct interfaces *interfaces = context;
    struct roster *roster = &interfaces->current;
    struct error error;

    for (size_t i = 0; i < roster->count; i++) {
        struct interface *interface = &roster->all[i];

        follow_failure(interfaces, interface);
        if (interface->ni || open_interface(interfaces, roster, interface, &error) == 0)
            follow_link(interfaces, interface);
        else
            report_missing(interfaces, interface, &error);
    }
}

static void retry(struct timer *timer)
{
    refresh(CONTAINER_OF(timer, struct interfaces, retry));
}

/* Planning a change */

static struct interface *find_interface(struct roster *roster, const struct config_ni *config)
{
    for (size_t i = 0; i < roster->count; i++) {
        const struct config_ni *other = &roster->all[i].config;

        if (other->net == config->net && strcmp(other->interface, config->interface) == 0)
            return &roster->all[i];
    }
    return NULL;
}

static void list_next(struct interfaces *interfaces, const struct config *config)
{
    struct roster *next = &interfaces->next;

    next->nids = config->nids;
    next->tcp = (struct tcp_options){.port = config->accept_port,
                                     .accept_unprivileged = config->accept_unprivileged};
    next->count = config->ni_count;
    for (size_t i = 0; i < interfaces->current.count; i++)
        interfaces->current.all[i].stays = false;
    for (size_t i = 0; i < next->count; i++) {
        struct interface *known = find_interface(&interfaces->current, &config->nis[i]);

        if (known)
            known->stays = true;
        next->all[i] = known ? *known : (struct interface){0};
        next->all[i].config = config->nis[i];
    }
}

static bool is_software(const struct interface *interface)
{
    return verbs_software_address(interface->config.interface) != NULL;
}

/* Those that stay keep their workers and their places, and so their NIDs. */
static void place_new(struct roster *next, unsigned workers)
{
    unsigned devices = count_efa(next);
    unsigned device = 0;
    uint64_t software_places = 0;

    for (size_t i = 0; i < next->count; i++)
        if (next->all[i].stays && is_software(&next->all[i]))
            software_places |= UINT64_C(1) << next->all[i].software_index;
    for (size_t i = 0; i < next->count; i++) {
        struct interface *interface = &next->all[i];
        uint64_t share = is_efa(interface) ? placement_workers(device++, devices, workers)
                                           : placement_workers(0, 1, workers);

        if (interface->stays)
            continue;
        interface->workers = share;
        if (is_software(interface)) {
            interface->software_index = (uint8_t)__builtin_ctzll(~software_places);
            software_places |= UINT64_C(1) << interface->software_index;
        }
    }
}

/* An interface that is not there yet is taken to be IPv4, unless it is named by an IPv6 address. */
static bool wants_small_nids(const struct interfaces *interfaces, const struct roster *roster)
{
    struct tcp_address address;
    struct error error;

    if (roster->nids == CONFIG_NIDS_LARGE || !first_on_tcp0(roster))
        return false;
    for (size_t i = 0; i < roster->count && roster->nids == CONFIG_NIDS_AUTO; i++) {
        const char *name = roster->all[i].config.interface;

        if (!is_efa(&roster->all[i]) &&
            (resolve(interfaces, roster, name, &address, &error) ? strchr(name, ':') != NULL
                                                                 : address.family == AF_INET6))
            return false;
    }
    return true;
}

/* Peers cannot read a node's NIDs if it mixes the forms, so a device that stays open decides. */
static int choose_nids(struct interfaces *interfaces, struct config *config, struct error *error)
{
    struct roster *next = &interfaces->next;
    bool is_fixed = false;

    for (size_t i = 0; i < next->count; i++)
        is_fixed |= is_efa(&next->all[i]) && next->all[i].ni;
    next->small_nids = wants_small_nids(interfaces, next);
    if (!is_fixed || next->small_nids == interfaces->current.small_nids)
        return 0;
    if (config->nids != CONFIG_NIDS_AUTO)
        return FAIL(error, -EBUSY, "a change of 'nids' takes a restart of efalnetd");
    next->small_nids = interfaces->current.small_nids;
    if (!next->small_nids)
        next->nids = config->nids = CONFIG_NIDS_LARGE;
    return 0;
}

/* Making a change */

/* Those of a roster that are not in the other. Returns whether any was open. */
static bool close_others(struct roster *roster)
{
    bool closed = false;

    for (size_t i = roster->count; i-- > 0;) {
        if (!roster->all[i].stays) {
            closed |= roster->all[i].ni != NULL;
            close_interface(&roster->all[i]);
        }
    }
    return closed;
}

/* A failure should disturb nothing, so those that leave go first only if they may be in the way. */
static int open_new(struct interfaces *interfaces, struct interface *interface, struct error *error)
{
    int status = open_interface(interfaces, &interfaces->next, interface, error);
    bool is_clash = status == -EADDRINUSE || status == -EEXIST || status == -ENOSPC;

    if (is_clash && close_others(&interfaces->current))
        status = open_interface(interfaces, &interfaces->next, interface, error);
    return status;
}

int interfaces_prepare(struct interfaces *interfaces, struct config *config, bool may_wait,
                       struct error *error)
{
    struct roster *next = &interfaces->next;

    list_next(interfaces, config);
    place_new(next, interfaces->node->settings.workers);

    int status = choose_nids(interfaces, config, error);
    for (size_t i = 0; i < next->count && status == 0; i++) {
        if (!next->all[i].stays)
            status = open_new(interfaces, &next->all[i], error);
        if (status == -ENODEV && may_wait)
            status = 0;
    }
    return status;
}

void interfaces_commit(struct interfaces *interfaces)
{
    struct roster *roster = &interfaces->current;
    net_id efa_nets[CONFIG_NIS_MAX];
    size_t efa_count = 0;

    close_others(roster);
    *roster = interfaces->next;
    for (size_t i = 0; i < roster->count; i++) {
        const struct interface *interface = &roster->all[i];
        const struct lnet_tunables tunables = tunables_of(&interface->config);

        if (interface->ni && memcmp(&interface->ni->tunables, &tunables, sizeof tunables) != 0)
            lnet_ni_tune(interface->ni, &tunables);
        if (is_efa(interface))
            efa_nets[efa_count++] = interface->config.net;
    }
    lnet_expect_nets(interfaces->node, efa_nets, efa_count);
    if (efa_count && roster->small_nids && !first_on_tcp0(roster))
        log_warning("new peers cannot find the small EFA NIDs without the network tcp; add it");
    refresh(interfaces);
}

void interfaces_roll_back(struct interfaces *interfaces)
{
    close_others(&interfaces->next);
    refresh(interfaces);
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
        return interface->reported.text;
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

    int status = tcp_host_open(&node->control->loop, refresh, interfaces, &interfaces->host, error);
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
