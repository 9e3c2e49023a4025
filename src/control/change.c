/* Going from one roster of interfaces to the next, or back. */
#include "control/placement.h"
#include "control/roster.h"

#include "lnet/peer/peer.h"
#include "rdma/device.h"

#include <errno.h>
#include <sys/socket.h>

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
    return soft_device_address(interface->config.interface) != NULL;
}

/* Those that stay keep their workers and their places, and so their NIDs. */
static void place_new(struct roster *next, unsigned workers)
{
    unsigned devices = roster_count_efa(next);
    unsigned device = 0;
    uint64_t software_places = 0;

    for (size_t i = 0; i < next->count; i++)
        if (next->all[i].stays && is_software(&next->all[i]))
            software_places |= UINT64_C(1) << next->all[i].software_index;
    for (size_t i = 0; i < next->count; i++) {
        struct interface *interface = &next->all[i];
        uint64_t share = interface_is_efa(interface) ? placement_workers(device++, devices, workers)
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

    if (roster->nids == CONFIG_NIDS_LARGE || !roster_first_on_tcp0(roster))
        return false;
    for (size_t i = 0; i < roster->count && roster->nids == CONFIG_NIDS_AUTO; i++) {
        const char *name = roster->all[i].config.interface;

        if (!interface_is_efa(&roster->all[i]) &&
            (roster_resolve(interfaces, roster, name, &address, &error)
                 ? strchr(name, ':') != NULL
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
        is_fixed |= interface_is_efa(&next->all[i]) && next->all[i].ni;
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
            interface_close(&roster->all[i]);
        }
    }
    return closed;
}

/* A failure should disturb nothing, so those that leave go first only if they may be in the way. */
static int open_new(struct interfaces *interfaces, struct interface *interface, struct error *error)
{
    int status = interface_open(interfaces, &interfaces->next, interface, error);
    bool is_clash = status == -EADDRINUSE || status == -EEXIST || status == -ENOSPC;

    if (!is_clash || !close_others(&interfaces->current))
        return status;
    interfaces->making_room = true;
    return INTERFACES_RETRY;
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
        const struct lnet_tunables tunables = interface_tunables(&interface->config);

        if (interface->ni && memcmp(&interface->ni->tunables, &tunables, sizeof tunables) != 0)
            lnet_ni_tune(interface->ni, &tunables);
        if (interface_is_efa(interface))
            efa_nets[efa_count++] = interface->config.net;
    }
    lnet_expect_nets(interfaces->node, efa_nets, efa_count);
    if (efa_count && roster->small_nids && !roster_first_on_tcp0(roster))
        log_warning("new peers cannot find the small EFA NIDs without the network tcp; add it");
    interfaces_refresh(interfaces);
}

void interfaces_roll_back(struct interfaces *interfaces)
{
    close_others(&interfaces->next);
}

void interfaces_end_change(struct interfaces *interfaces)
{
    interfaces->making_room = false;
    interfaces_refresh(interfaces);
}
