/* Opening the configured interfaces, and keeping them open. */
#include "control/ni_set.h"

#include "base/text.h"

#include <errno.h>
#include <stdlib.h>

/* Netlink says nothing of RDMA devices, or of a listening port that has become free. */
#define RETRY_INTERVAL SECOND

#define REMOVAL_WAIT (10 * MILLISECOND)

/* A failed device is reopened after this long, so that repeated failures cost little. */
#define FAILURE_PAUSE (5 * SECOND)

/* Setting a device up is costly, so the pause after a failed attempt doubles up to this. */
#define RETRY_PAUSE_MAX (64 * SECOND)

/* A kernel waits for ever for an answer that it is owed, so transfers under way get this long. */
#define DRAIN_TIME SECOND

/* One interface */

int managed_ni_open(struct ni_manager *manager, const struct ni_set *set,
                    struct managed_ni *interface, struct error *error)
{
    const struct lnd_ni_config *config = interface->config;
    const struct lnet_ni_options options = {
        .net = config->net,
        .interface = config->interface,
        .tunables = config->tunables,
        .workers = interface->workers,
        .endpoint =
            (uint32_t)json_integer_value(json_object_get(manager->endpoints, config->interface)),
        .plan = &set->plan,
        .settings = set->settings[lnd_index(interface->lnd->net_type)],
        .software_index = interface->software_index,
    };

    assert(!interface->ni);
    int status = interface->lnd->open(manager->node, &options, &interface->ni, error);
    if (status)
        return status;
    log_info("%s is on %s", nid_text(&interface->ni->nid).text, config->interface);
    interface->reported.text[0] = '\0';
    interface->retry_pause = 0;
    if (interface->ni->endpoint)
        json_object_set_new(manager->endpoints, config->interface,
                            json_integer(interface->ni->endpoint));
    return 0;
}

void managed_ni_close(struct managed_ni *interface)
{
    if (!interface->ni)
        return;
    log_info("%s on %s is closed", nid_text(&interface->ni->nid).text,
             interface->config->interface);
    lnet_ni_remove(interface->ni, DRAIN_TIME);
    interface->ni = NULL;
    interface->reopen_at = 0;
}

/* Watching */

static void report_missing(struct ni_manager *manager, struct managed_ni *interface,
                           const struct error *error)
{
    if (strcmp(interface->reported.text, error->text) != 0)
        log_warning("waiting for %s: %s", interface->config->interface, error->text);
    interface->reported = *error;
    worker_timer_ensure(&manager->node->control->loop, &manager->retry, RETRY_INTERVAL);
}

static void follow_link(struct ni_manager *manager, struct managed_ni *interface)
{
    if (!interface->ni->link.family || interface->ni->failed)
        return;
    bool up = netifs_is_up(manager->netifs, &interface->ni->link);

    if (up != lnet_ni_is_up(interface->ni))
        log_line(up ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING, "%s on %s is %s",
                 nid_text(&interface->ni->nid).text, interface->config->interface,
                 up ? "up" : "down: it has lost its link or its address");
    lnet_ni_set_up(interface->ni, up);
}

static void follow_failure(struct ni_manager *manager, struct managed_ni *interface)
{
    struct worker *control = &manager->node->control->loop;

    if (!interface->ni || !interface->ni->failed)
        return;
    if (!interface->reopen_at)
        interface->reopen_at = control->now + FAILURE_PAUSE;
    if (control->now >= interface->reopen_at)
        managed_ni_close(interface);
    else
        worker_timer_ensure(control, &manager->retry, RETRY_INTERVAL);
}

static void reopen(struct ni_manager *manager, struct managed_ni *interface)
{
    struct worker *control = &manager->node->control->loop;
    struct error error;

    if (control->now < interface->retry_at) {
        worker_timer_ensure(control, &manager->retry, RETRY_INTERVAL);
        return;
    }
    int status = managed_ni_open(manager, manager->current, interface, &error);

    if (status == 0) {
        follow_link(manager, interface);
        return;
    }
    if (status != -ENODEV && interface->lnd->divides_workers) {
        interface->retry_pause =
            MIN(MAX(2 * interface->retry_pause, RETRY_INTERVAL), RETRY_PAUSE_MAX);
        interface->retry_at = control->now + interface->retry_pause;
    }
    report_missing(manager, interface, &error);
}

void ni_manager_refresh(void *context)
{
    struct ni_manager *manager = context;
    struct ni_set *set = manager->current;

    for (size_t i = 0; i < set->count; i++) {
        struct managed_ni *interface = &set->all[i];

        follow_failure(manager, interface);
        /* An interface that is being removed may still have this one's address. */
        if (!interface->ni && (lnet_node_is_removing(manager->node) || manager->making_room))
            worker_timer_ensure(&manager->node->control->loop, &manager->retry, REMOVAL_WAIT);
        else if (interface->ni)
            follow_link(manager, interface);
        else
            reopen(manager, interface);
    }
}

static void retry(struct timer *timer)
{
    ni_manager_refresh(CONTAINER_OF(timer, struct ni_manager, retry));
}

/* The manager */

static int fail_none_found(struct error *error)
{
    char needs[256] = "";
    char advice[256] = "";

    for (size_t i = 0; i < lnd_count; i++) {
        const struct lnd_finder *finder = lnds[i]->finder;

        if (finder)
            text_append(needs, sizeof needs, " and no ", finder->needs);
        if (finder && finder->advice)
            text_append(advice, sizeof advice, "; ", finder->advice);
    }
    return FAIL(error, -ENODEV, "this host has no %s, and the configuration names no interface; %s",
                needs, advice);
}

int ni_manager_find(struct ni_manager *manager, struct config *config, struct error *error)
{
    config_find_nis(config, manager->netifs);
    if (config->ni_count == 0)
        return fail_none_found(error);
    for (size_t i = 0; i < lnd_count; i++) {
        if (lnds[i]->finder && !config_has_net(config, net_make(lnds[i]->net_type, 0)))
            log_warning("this host has no %s, so the node has no network %s",
                        lnds[i]->finder->needs, lnd_name(lnds[i]).text);
    }
    return config_check(config, error);
}

void ni_manager_note_nids(const struct ni_manager *manager, struct config *config)
{
    for (size_t i = 0; i < config->ni_count; i++) {
        const struct lnet_ni *ni = manager->current->all[i].ni;

        config->nis[i].nid = ni ? ni->nid : (struct nid){0};
    }
}

const char *ni_manager_cause(const struct ni_manager *manager, size_t index)
{
    const struct managed_ni *interface = &manager->current->all[index];

    if (!interface->ni)
        return *interface->reported.text ? interface->reported.text : "it is about to be opened";
    return interface->ni->failed ? "it has failed, and will be opened again" : NULL;
}

int ni_manager_open(struct lnet_node *node, struct ni_manager **opened, struct error *error)
{
    struct ni_manager *manager = calloc(1, sizeof *manager);

    if (!manager)
        return FAIL(error, -ENOMEM, "out of memory for the interfaces");
    manager->node = node;
    manager->endpoints = json_object();
    manager->current = &manager->sets[0];
    manager->next = &manager->sets[1];
    manager->retry.run = retry;
    node->failure_watcher = &manager->retry;

    int status =
        netifs_open(&node->control->loop, ni_manager_refresh, manager, &manager->netifs, error);
    if (status)
        ni_manager_close(manager);
    else
        *opened = manager;
    return status;
}

void ni_manager_recall(struct ni_manager *manager, json_t *endpoints)
{
    json_object_update(manager->endpoints, endpoints);
}

void ni_manager_close(struct ni_manager *manager)
{
    if (!manager)
        return;
    manager->node->failure_watcher = NULL;
    worker_timer_cancel(&manager->retry);
    netifs_close(manager->netifs);
    json_decref(manager->endpoints);
    free(manager);
}
