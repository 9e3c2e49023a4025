#include "control/running.h"

#include "control/cluster.h"
#include "lnet/lnd_list.h"

#include <errno.h>

/* NOLINTNEXTLINE(misc-redundant-expression): the configuration cannot include the node's header */
_Static_assert(CONFIG_WORKERS_MAX <= LNET_WORKERS_MAX && CONFIG_NIS_MAX < LNET_NIS_MAX,
               "the node has room for what a configuration may ask for");

/* Nearly every change is read within this time, and so is made in one step. */
#define READING_WAIT (5 * MILLISECOND)

/* `status` and `config` are what reading the file has given. */
static int take_file(struct config_file *file, int status, struct config *config)
{
    if (status == -ENOENT && file->is_optional) {
        *config = config_default();
        return 0;
    }
    if (status)
        return status;
    if (strcmp(file->noted, config->note) == 0)
        *config->note = '\0';
    else
        memcpy(file->noted, config->note, sizeof file->noted);
    if (*config->note)
        log_info("%s", config->note);
    return 0;
}

int config_file_load(struct config_file *file, struct config *config, struct error *error)
{
    return take_file(file, config_load(file->path, config, error), config);
}

static bool allows_fallback(const struct config *config)
{
    return lnd_fallback() && config_lnd_setting(config, lnd_fallback()->fallback_key);
}

struct lnet_settings running_settings(const struct config *config)
{
    return (struct lnet_settings){
        .workers = config->workers,
        .transaction_timeout = config->transaction_timeout * SECOND,
        .retry_count = config->retry_count,
        .health_sensitivity = config->health_sensitivity,
        .recovery_interval = config->recovery_interval * SECOND,
        .discovery = config->discovery,
        .fallback = allows_fallback(config),
        .router_memory = (size_t)config->router_memory_mib << 20,
        .now = monotonic_now(),
        .wall_clock = wall_clock_now(),
        .seed = random_seed(),
    };
}

int running_check(const struct running *running, struct error *error)
{
    return running->ni_manager ? 0 : FAIL(error, -ESHUTDOWN, "efalnetd is stopping");
}

static bool has_same_settings(const struct config *a, const struct config *b)
{
    return a->transaction_timeout == b->transaction_timeout && a->retry_count == b->retry_count &&
           a->health_sensitivity == b->health_sensitivity &&
           a->recovery_interval == b->recovery_interval && a->discovery == b->discovery &&
           a->router_memory_mib == b->router_memory_mib && allows_fallback(a) == allows_fallback(b);
}

/* The steps that can fail. */
static int prepare(struct running *running, struct config *wanted, struct error *error)
{
    struct error ignored;
    int status = ni_manager_prepare(running->ni_manager, wanted, !running->has_started, error);

    if (status) {
        ni_manager_roll_back(running->ni_manager);
    } else if ((status = cluster_change(running->node, &running->config, wanted, error))) {
        ni_manager_roll_back(running->ni_manager);
        cluster_change(running->node, wanted, &running->config, &ignored);
    }
    return status;
}

/* Takes over `wanted`. */
static void commit(struct running *running, struct config *wanted)
{
    struct error ignored;

    ni_manager_commit(running->ni_manager);
    /* A peer that had the NID of an interface that has now gone was taken for this node. */
    cluster_change(running->node, wanted, wanted, &ignored);
    if (!has_same_settings(&running->config, wanted)) {
        const struct lnet_settings settings = running_settings(wanted);

        lnet_node_adjust(running->node, &settings);
    }
    lnet_router_switch(running->node, wanted->routing && !running->is_leaving);
    server_set_policy(running->server, &wanted->policy);
    config_free(&running->config);
    running->config = *wanted;
    running->has_started = true;
    *wanted = config_default();
}

int running_apply(struct running *running, struct config *wanted, struct error *error)
{
    if (running->has_started && !running->config.sets_workers && !wanted->sets_workers)
        wanted->workers = running->config.workers;
    const char *key = running->has_started ? config_restart_key(&running->config, wanted) : NULL;
    int status = running_check(running, error);

    if (status == 0 && key)
        status = FAIL(error, -EBUSY, "a change of '%s' takes a restart of efalnetd", key);
    if (status == 0 && wanted->finds_nis)
        status = ni_manager_find(running->ni_manager, wanted, error);
    if (status == 0)
        status = prepare(running, wanted, error);
    if (status == 0)
        commit(running, wanted);
    config_free(wanted);
    return status;
}

static void end_reading(struct running *running)
{
    reading_free(running->reading);
    running->reading = NULL;
}

/* Returns RUNNING_READING until it has the result of config_edit() on a copy of `base`. */
static int read_change(struct running *running, const struct config *base,
                       const struct config_change *change, struct config *wanted,
                       struct error *error)
{
    int status = running->reading ? 0 : reading_start(base, change, &running->reading, error);

    if (status)
        return status;
    if (!reading_await(running->reading, READING_WAIT))
        return RUNNING_READING;
    status = reading_take(running->reading, wanted, error);
    end_reading(running);
    return status;
}

int running_edit(struct running *running, const struct config_change *change, struct error *error)
{
    struct config wanted;
    int status = running_check(running, error);

    if (status)
        return status;
    ni_manager_note_nids(running->ni_manager, &running->config);
    status = read_change(running, &running->config, change, &wanted, error);
    return status ? status : running_apply(running, &wanted, error);
}

static int reload(struct running *running, struct error *error)
{
    const struct config_change change = {.action = CONFIG_ADD, .name = running->file.path};
    const struct config empty = config_default();
    struct config wanted;
    int status = read_change(running, &empty, &change, &wanted, error);

    status = take_file(&running->file, status, &wanted);
    return status ? status : running_apply(running, &wanted, error);
}

int running_reload(struct running *running, struct error *error)
{
    int status = running_check(running, error);

    if (status)
        return status;
    if (!running->reading)
        service_reloading(running->service);
    status = reload(running, error);
    if (status > 0)
        return status;
    running->reload_failure = status ? *error : (struct error){0};
    if (status)
        log_error("the reload has changed nothing: %s", error->text);
    else
        log_info("reloaded %s", running->file.path);
    service_reloaded(running->service, status == 0);
    return status;
}

static void make_changes(struct timer *timer)
{
    struct running *running = CONTAINER_OF(timer, struct running, next_change);

    while (!cds_list_empty(&running->changes) &&
           (!running->ni_manager || !lnet_node_is_removing(running->node))) {
        struct running_change *change =
            cds_list_first_entry(&running->changes, struct running_change, node);

        if (running->ni_manager && running->reading && !reading_await(running->reading, 0)) {
            worker_timer_ensure(&running->node->control->loop, timer, READING_WAIT);
            return;
        }
        if (!change->is_made) {
            change->status = change->make(change);
            change->is_made = change->status <= 0;
            continue;
        }
        end_reading(running);
        if (running->ni_manager)
            ni_manager_end_change(running->ni_manager);
        list_pop(&running->changes);
        change->finish(change, change->status);
    }
}

void running_submit(struct running *running, struct running_change *change)
{
    change->is_made = false;
    list_join(&change->node, &running->changes);
    worker_timer_ensure(&running->node->control->loop, &running->next_change, 0);
}

void running_init(struct running *running)
{
    CDS_INIT_LIST_HEAD(&running->changes);
    running->next_change.run = make_changes;
    running->node->removal_watcher = &running->next_change;
}

void running_stop(struct running *running)
{
    ni_manager_close(running->ni_manager);
    running->ni_manager = NULL;
    make_changes(&running->next_change);
    worker_timer_cancel(&running->next_change);
}
