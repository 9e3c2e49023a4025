#include "daemon.h"

#include "interfaces.h"
#include "placement.h"
#include "recent.h"

#include "lnet/peer.h"
#include "server/server.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>
#include <time.h>

/* Time to answer what peers have asked, and to give clients their final events. */
#define DRAIN_TIME (3 * SECOND)
#define DRAIN_CHECK_INTERVAL (5 * MILLISECOND)

static const int stop_signals[] = {SIGTERM, SIGINT};

struct daemon {
    struct lnet_node *node;
    struct server *server;
    struct interfaces *interfaces;
    struct recent_peers recent;
    ev_signal signals[ARRAY_LENGTH(stop_signals)];
    struct timer drain_check;
    nanos drain_deadline;
};

static struct lnet_settings settings_from(const struct config *config)
{
    struct timespec wall_clock;

    clock_gettime(CLOCK_REALTIME, &wall_clock);
    return (struct lnet_settings){
        .workers = config->workers,
        .transaction_timeout = config->transaction_timeout * SECOND,
        .retry_count = config->retry_count,
        .health_sensitivity = config->health_sensitivity,
        .recovery_interval = config->recovery_interval * SECOND,
        .discovery = config->discovery,
        .tcp_fallback = config->tcp_fallback,
        .now = monotonic_now(),
        .wall_clock = (uint64_t)wall_clock.tv_sec * SECOND + (uint64_t)wall_clock.tv_nsec,
        .seed = random_seed(),
    };
}

static int describe_cluster(struct lnet_node *node, const struct config *config,
                            struct error *error)
{
    int status = 0;

    for (size_t i = 0; i < config->udsp_count && status == 0; i++) {
        const struct config_udsp *udsp = &config->udsps[i];
        const struct lnet_rule rule = {
            .source = udsp->source,
            .destination = udsp->destination,
            .priority = udsp->priority,
        };

        status = lnet_rule_add(node, &rule, error);
    }
    for (size_t i = 0; i < config->route_count && status == 0; i++) {
        const struct config_route *given = &config->routes[i];
        const struct lnet_route route = {
            .net = given->net,
            .gateway = given->gateway,
            .hops = given->hops,
            .priority = given->priority,
        };

        status = lnet_route_add(node, &route, error);
    }
    for (size_t i = 0; i < config->peer_count && status == 0; i++) {
        const struct config_peer *peer = &config->peers[i];

        status = lnet_peer_configure(node, peer->nids, peer->nid_count, peer->multi_rail, error);
    }
    return status;
}

static void begin_stop(struct daemon *daemon)
{
    interfaces_close(daemon->interfaces);
    daemon->interfaces = NULL;
    recent_peers_close(&daemon->recent);
    lnet_node_begin_stop(daemon->node);
    if (daemon->server)
        server_stop(daemon->server);
}

static void check_drain(struct timer *timer)
{
    struct daemon *daemon = CONTAINER_OF(timer, struct daemon, drain_check);
    struct worker *control = &daemon->node->control->loop;

    if (control->now >= daemon->drain_deadline ||
        (!server_has_clients(daemon->server) && lnet_node_has_drained(daemon->node)))
        worker_stop(control);
    else
        worker_timer_ensure(control, timer, DRAIN_CHECK_INTERVAL);
}

static void take_signal(struct ev_loop *loop, ev_signal *watcher, int events)
{
    struct daemon *daemon = watcher->data;
    struct worker *control = &daemon->node->control->loop;

    (void)loop, (void)events;
    if (lnet_node_is_stopping(daemon->node))
        return;
    log_info("stopping");
    sd_notify(0, "STOPPING=1");
    begin_stop(daemon);
    daemon->drain_deadline = control->now + DRAIN_TIME;
    worker_timer_ensure(control, &daemon->drain_check, 0);
}

/* Before any thread starts, so that each inherits the mask and only the loop takes the signals. */
static void block_signals(void)
{
    sigset_t signals;

    sigemptyset(&signals);
    for (size_t i = 0; i < ARRAY_LENGTH(stop_signals); i++)
        sigaddset(&signals, stop_signals[i]);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);
}

static void watch_signals(struct daemon *daemon)
{
    for (size_t i = 0; i < ARRAY_LENGTH(stop_signals); i++) {
        ev_signal_init(&daemon->signals[i], take_signal, stop_signals[i]);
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

static int start(struct daemon *daemon, const struct config *config, const char *socket_path,
                 struct error *error)
{
    const char *state =
        config->state_directory ? config->state_directory : getenv("STATE_DIRECTORY");
    struct lnet_node *node = daemon->node;
    int cpus[LNET_WORKERS_MAX];
    int status;

    watch_signals(daemon);
    if ((status = server_open(node, socket_path, &daemon->server, error)) ||
        (status = interfaces_open(node, config, &daemon->interfaces, error)) ||
        (status = describe_cluster(node, config, error)))
        return status;
    placement_cpus(node, config, cpus);
    if ((status = lnet_node_start_threads(node, cpus, error)))
        return status;
    if (state && *state)
        recent_peers_open(&daemon->recent, node, state);
    log_info("ready at %s", socket_path);
    sd_notify(0, "READY=1");
    return 0;
}

int daemon_run(const struct config *config, const char *socket_path, struct error *error)
{
    const struct lnet_settings settings = settings_from(config);
    struct daemon daemon = {.drain_check.run = check_drain};

    block_signals();
    raise_limit(RLIMIT_NOFILE);
    raise_limit(RLIMIT_MEMLOCK);
    rcu_thread_begin();

    int status = lnet_node_create(&settings, &daemon.node, error);
    if (status == 0) {
        status = start(&daemon, config, socket_path, error);
        if (status == 0)
            worker_run(&daemon.node->control->loop);
        begin_stop(&daemon);
        lnet_node_halt(daemon.node);
        server_close(daemon.server);
        lnet_node_destroy(daemon.node);
    }
    rcu_thread_end();
    return status;
}
