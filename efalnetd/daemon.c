#include "daemon.h"

#include "control/commands.h"
#include "control/placement.h"
#include "control/recent.h"
#include "lnd/lo/lo.h"

#include <efalnet/protocol.h>

#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

/* Time to answer what peers have asked, and to give clients their final events. */
#define DRAIN_TIME (3 * SECOND)
#define DRAIN_CHECK_INTERVAL (5 * MILLISECOND)

#define DEFAULT_STATE_DIRECTORY "/var/lib/efalnetd"

static const int handled_signals[] = {SIGTERM, SIGINT, SIGHUP};

struct daemon {
    struct lnet_node *node;
    struct server *server;
    struct running running;
    struct service service;
    struct recent_peers recent;
    ev_signal signals[ARRAY_LENGTH(handled_signals)];
    struct running_change reload; /* for SIGHUP */
    bool reload_again;
    struct timer drain_check;
    nanos drain_deadline;
};

static void begin_stop(struct daemon *daemon)
{
    running_stop(&daemon->running);
    recent_peers_stop(&daemon->recent);
    lnet_node_begin_stop(daemon->node);
    if (daemon->server)
        server_stop(daemon->server);
}

static void stop_node(struct daemon *daemon)
{
    begin_stop(daemon);
    daemon->drain_deadline = daemon->node->control->loop.now + DRAIN_TIME;
}

static void check_drain(struct timer *timer)
{
    struct daemon *daemon = CONTAINER_OF(timer, struct daemon, drain_check);
    struct worker *control = &daemon->node->control->loop;

    if (!lnet_node_is_stopping(daemon->node) && !lnet_router_forwards(&daemon->node->router))
        stop_node(daemon);
    if (lnet_node_is_stopping(daemon->node) &&
        (control->now >= daemon->drain_deadline ||
         (server_client_count(daemon->server) == 0 && lnet_node_has_drained(daemon->node))))
        worker_stop(control);
    else
        worker_timer_ensure(control, timer, DRAIN_CHECK_INTERVAL);
}

static int reload(struct running_change *change)
{
    struct daemon *daemon = CONTAINER_OF(change, struct daemon, reload);

    return running_reload(&daemon->running, &(struct error){0});
}

static void reload_finished(struct running_change *change, int status)
{
    struct daemon *daemon = CONTAINER_OF(change, struct daemon, reload);

    (void)status;
    if (daemon->reload_again)
        running_submit(&daemon->running, change);
    daemon->reload_again = false;
}

static void take_signal(struct ev_loop *loop, ev_signal *watcher, int events)
{
    struct daemon *daemon = watcher->data;
    struct worker *control = &daemon->node->control->loop;

    (void)loop, (void)events;
    if (lnet_node_is_stopping(daemon->node))
        return;
    if (watcher->signum == SIGHUP) {
        daemon->reload_again = list_is_member(&daemon->reload.node);
        if (!daemon->reload_again)
            running_submit(&daemon->running, &daemon->reload);
        return;
    }
    /* A router first lets its peers turn away from it. A second signal cuts that short. */
    if (daemon->running.is_leaving) {
        stop_node(daemon);
        return;
    }
    log_info("stopping");
    service_stopping(&daemon->service);
    daemon->running.is_leaving = true;
    lnet_router_switch(daemon->node, false);
    if (!lnet_router_forwards(&daemon->node->router))
        stop_node(daemon);
    worker_timer_ensure(control, &daemon->drain_check, 0);
}

/* Before any thread starts, so that each inherits the mask and only the loop takes the signals. */
static void block_signals(void)
{
    sigset_t signals;

    sigemptyset(&signals);
    for (size_t i = 0; i < ARRAY_LENGTH(handled_signals); i++)
        sigaddset(&signals, handled_signals[i]);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);
}

static void watch_signals(struct daemon *daemon)
{
    for (size_t i = 0; i < ARRAY_LENGTH(handled_signals); i++) {
        ev_signal_init(&daemon->signals[i], take_signal, handled_signals[i]);
        daemon->signals[i].data = daemon;
        ev_signal_start(daemon->node->control->loop.loop, &daemon->signals[i]);
    }
}

/* Soft limits are low for the sake of select(), and of programs that pin memory by mistake. */
static void raise_limit(int resource)
{
    struct rlimit limit;

    if (getrlimit(resource, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(resource, &limit);
    }
}

static int configure(struct daemon *daemon, struct config *config, struct error *error)
{
    struct running *running = &daemon->running;
    int status = ni_manager_open(daemon->node, &running->ni_manager, error);

    running->server = daemon->server;
    running->service = &daemon->service;
    server_extend(daemon->server, control_commands(running));
    if (status)
        return status;
    ni_manager_recall(running->ni_manager, recent_peers_endpoints(&daemon->recent));
    return running_apply(running, config, error);
}

/* Only one daemon can have a socket, so a default that follows the socket is never shared. */
static void open_state(struct daemon *daemon, const char *configured, const char *socket_path)
{
    struct state_directory directory = {configured ? configured : getenv("STATE_DIRECTORY"), false};
    char beside_socket[PATH_MAX];

    if (configured && strcmp(configured, CONFIG_NO_STATE) == 0)
        return;
    if (!directory.path || !*directory.path) {
        snprintf(beside_socket, sizeof beside_socket, "%s.state", socket_path);
        directory = strcmp(socket_path, EFALNET_DEFAULT_SOCKET) == 0
                        ? (struct state_directory){DEFAULT_STATE_DIRECTORY, false}
                        : (struct state_directory){beside_socket, true};
    }
    recent_peers_open(&daemon->recent, daemon->node, directory);
}

static int start(struct daemon *daemon, struct config *config, const char *socket_path,
                 struct error *error)
{
    const struct config *in_force = &daemon->running.config;
    struct lnet_node *node = daemon->node;
    int cpus[LNET_WORKERS_MAX];
    int status;

    watch_signals(daemon);
    if ((status = server_open(node, socket_path, &daemon->server, error)))
        return status;
    socket_path = server_path(daemon->server);
    open_state(daemon, config->state_directory, socket_path);
    if ((status = configure(daemon, config, error)))
        return status;
    if (in_force->ni_count == 0)
        log_warning("the section 'net' names no interface; 'efalnetctl net add' adds one");
    placement_cpus(node, in_force, cpus);
    recent_peers_ping(&daemon->recent);
    lnet_router_await_pings(node);
    server_await_returning_clients(daemon->server);
    if ((status = lnet_node_start_threads(node, cpus, error)))
        return status;
    log_info("ready at %s", socket_path);
    service_ready(&daemon->service, node);
    return 0;
}

int daemon_run(struct config *config, const struct config_file *file, const char *socket_path,
               struct error *error)
{
    if (!config->sets_workers)
        config->workers = placement_default_workers(config);
    const struct lnet_settings settings = running_settings(config);
    struct daemon daemon = {
        .running = {.config = config_default(), .file = *file},
        .reload = {.make = reload, .finish = reload_finished},
        .drain_check.run = check_drain,
    };

    block_signals();
    log_start_writer();
    raise_limit(RLIMIT_NOFILE);
    raise_limit(RLIMIT_MEMLOCK);
    rcu_thread_begin();

    int status = lnet_node_create(&settings, &lo_lnd, &daemon.node, error);
    if (status == 0) {
        daemon.running.node = daemon.node;
        running_init(&daemon.running);
        status = start(&daemon, config, socket_path, error);
        if (status == 0)
            worker_run(&daemon.node->control->loop);
        begin_stop(&daemon);
        lnet_node_halt(daemon.node);
        server_close(daemon.server);
        lnet_node_destroy(daemon.node);
        recent_peers_close(&daemon.recent);
    }
    rcu_thread_end();
    config_free(&daemon.running.config);
    return status;
}
