/* Going from one NI set to the next, or back. */
#include "control/ni_set.h"
#include "control/placement.h"

#include "base/device_name.h"
#include "lnet/peer/peer.h"

#include <errno.h>

/* Planning a change */

static struct managed_ni *find_interface(struct ni_set *set, const struct lnd_ni_config *config)
{
    for (size_t i = 0; i < set->count; i++) {
        const struct lnd_ni_config *other = set->all[i].config;

        if (other->net == config->net && strcmp(other->interface, config->interface) == 0)
            return &set->all[i];
    }
    return NULL;
}

static void list_next(struct ni_manager *manager, const struct config *config)
{
    struct ni_set *next = manager->next;

    next->count = config->ni_count;
    memcpy(next->configs, config->nis, sizeof next->configs);
    next->plan =
        (struct lnd_plan){.nis = next->configs, .ni_count = next->count, .netifs = manager->netifs};
    for (size_t i = 0; i < manager->current->count; i++)
        manager->current->all[i].stays = false;
    for (size_t i = 0; i < next->count; i++) {
        struct managed_ni *known = find_interface(manager->current, &config->nis[i]);

        if (known)
            known->stays = true;
        next->all[i] = known ? *known : (struct managed_ni){0};
        next->all[i].config = &next->configs[i];
        next->all[i].lnd = lnd_for(net_type(config->nis[i].net));
        assert(next->all[i].lnd);
    }
}

static bool is_software(const struct managed_ni *interface)
{
    return soft_device_address(interface->config->interface) != NULL;
}

/* Those that stay keep their workers and their software index, and so their NIDs. */
static void place_new(struct ni_set *next, const struct lnet_lnd *lnd, unsigned workers)
{
    unsigned devices =
        lnd->divides_workers ? MAX(lnd_plan_count(&next->plan, lnd->net_type), 1) : 1;
    unsigned device = 0;
    uint64_t software_indexes = 0;

    for (size_t i = 0; i < next->count; i++)
        if (next->all[i].lnd == lnd && next->all[i].stays && is_software(&next->all[i]))
            software_indexes |= UINT64_C(1) << next->all[i].software_index;
    for (size_t i = 0; i < next->count; i++) {
        struct managed_ni *interface = &next->all[i];

        if (interface->lnd != lnd)
            continue;
        uint64_t share = placement_workers(device++ % devices, devices, workers);

        if (interface->stays)
            continue;
        interface->workers = share;
        if (is_software(interface)) {
            interface->software_index = (uint8_t)__builtin_ctzll(~software_indexes);
            software_indexes |= UINT64_C(1) << interface->software_index;
        }
    }
}

static int plan_lnd(struct ni_manager *manager, const struct lnet_lnd *lnd, uint32_t *settings,
                    struct error *error)
{
    struct ni_set *next = manager->next;
    const struct lnd_plan *current = NULL;

    place_new(next, lnd, manager->node->settings.workers);
    for (size_t i = 0; i < next->count; i++)
        if (next->all[i].lnd == lnd && next->all[i].ni)
            current = &manager->current->plan;
    return lnd->plan ? lnd->plan(&next->plan, current, settings, error) : 0;
}

/* Making a change */

/* Closes the NIs of a set that are not in the other set. Returns whether any was open. */
static bool close_others(struct ni_set *set)
{
    bool closed = false;

    for (size_t i = set->count; i-- > 0;) {
        if (!set->all[i].stays) {
            closed |= set->all[i].ni != NULL;
            managed_ni_close(&set->all[i]);
        }
    }
    return closed;
}

/* A failure should disturb nothing, so old NIs are closed first only if they may be in the way. */
static int open_new(struct ni_manager *manager, struct managed_ni *interface, struct error *error)
{
    int status = managed_ni_open(manager, manager->next, interface, error);
    bool is_clash = status == -EADDRINUSE || status == -EEXIST || status == -ENOSPC;

    if (!is_clash || !close_others(manager->current))
        return status;
    manager->making_room = true;
    return NI_MANAGER_RETRY;
}

int ni_manager_prepare(struct ni_manager *manager, struct config *config, bool may_wait,
                       struct error *error)
{
    struct ni_set *next = manager->next;
    int status = 0;

    list_next(manager, config);
    for (size_t i = 0; i < lnd_count && status == 0; i++)
        status = plan_lnd(manager, lnds[i], config->lnd_settings[i], error);
    memcpy(next->settings, config->lnd_settings, sizeof next->settings);
    for (size_t i = 0; i < next->count && status == 0; i++) {
        if (!next->all[i].stays)
            status = open_new(manager, &next->all[i], error);
        if ((status == -ENODEV && may_wait) ||
            (status < 0 && config->nis_are_untried && next->all[i].lnd->divides_workers))
            status = 0;
    }
    return status;
}

void ni_manager_commit(struct ni_manager *manager)
{
    struct ni_set *set = manager->next;
    struct lnet_expected_net nets[CONFIG_NIS_MAX];

    close_others(manager->current);
    manager->next = manager->current;
    manager->current = set;
    for (size_t i = 0; i < set->count; i++) {
        const struct managed_ni *interface = &set->all[i];
        const struct lnet_tunables *tunables = &interface->config->tunables;

        if (interface->ni && memcmp(&interface->ni->tunables, tunables, sizeof *tunables) != 0)
            lnet_ni_tune(interface->ni, tunables);
        nets[i] = (struct lnet_expected_net){interface->config->net, interface->lnd};
    }
    lnet_expect_nets(manager->node, nets, set->count);
    if (set->plan.warning)
        log_warning("%s", set->plan.warning);
    ni_manager_refresh(manager);
}

void ni_manager_roll_back(struct ni_manager *manager)
{
    close_others(manager->next);
}

void ni_manager_end_change(struct ni_manager *manager)
{
    manager->making_room = false;
    ni_manager_refresh(manager);
}
