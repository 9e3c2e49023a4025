#include "disruption.h"

#include <signal.h>
#include <unistd.h>

#define LONGEST_CALM_MS 600
#define BURST_US 4000 /* about how long the messages of a beat are under way */

struct disruption_type {
    const char *name;
    bool of_client;
    bool spares_steady;
    unsigned longest_ms;
    bool (*begin)(struct disruptions *disruptions,
                  struct victim *victim); /* false if nothing happened */
    void (*end)(struct disruptions *disruptions, struct victim *victim);
};

/* Returns at some moment when messages are likely to be under way. */
static void await_burst(struct disruptions *disruptions)
{
    usleep((useconds_t)(BEAT_MS - clock_ms() % BEAT_MS) * 1000 +
           cluster_draw(disruptions->cluster, BURST_US));
}

static bool kill_daemon(struct disruptions *disruptions, struct victim *victim)
{
    faults_collect(&disruptions->faults, victim->index);
    await_burst(disruptions);
    cluster_kill_daemon(disruptions->cluster, victim->index, SIGKILL);
    return true;
}

static bool terminate_daemon(struct disruptions *disruptions, struct victim *victim)
{
    faults_collect(&disruptions->faults, victim->index);
    await_burst(disruptions);
    cluster_kill_daemon(disruptions->cluster, victim->index, SIGTERM);
    return true;
}

static void restart_daemon(struct disruptions *disruptions, struct victim *victim)
{
    cluster_start_daemon(disruptions->cluster, victim->index);
}

static bool kill_client(struct disruptions *disruptions, struct victim *victim)
{
    cluster_kill_client(disruptions->cluster, victim->index);
    return true;
}

static void restart_client(struct disruptions *disruptions, struct victim *victim)
{
    cluster_start_client(disruptions->cluster, victim->index);
}

static bool stop_client(struct disruptions *disruptions, struct victim *victim)
{
    process_pause(disruptions->cluster->clients[victim->index]);
    return true;
}

static void resume_client(struct disruptions *disruptions, struct victim *victim)
{
    process_resume(disruptions->cluster->clients[victim->index]);
}

static bool delete_interface(struct disruptions *disruptions, struct victim *victim)
{
    static const enum interface choices[] = {SECOND_TCP, SECOND_EFA, FIRST_EFA};

    victim->deleted = choices[cluster_draw(disruptions->cluster, victim->index == STEADY ? 2 : 3)];
    cluster_change_net(disruptions->cluster, victim->index, "del", victim->deleted);
    return true;
}

static void add_interface(struct disruptions *disruptions, struct victim *victim)
{
    cluster_change_net(disruptions->cluster, victim->index, "add", victim->deleted);
}

static bool close_connections(struct disruptions *disruptions, struct victim *victim)
{
    const char *net =
        cluster_net_name(victim->index, cluster_draw(disruptions->cluster, INTERFACES));
    struct process *ctl =
        ctl_run(disruptions->cluster->daemons[victim->index], WORDS("conn", "close", "--net", net));

    if (ctl->status != 0)
        ASSERT_CONTAINS(process_errors(ctl), "no connection");
    return ctl->status == 0;
}

static const struct disruption_type types[DISRUPTION_KINDS] = {
    [DISRUPTION_DAEMON_KILL] = {"daemons killed", .spares_steady = true, .longest_ms = 400,
                                .begin = kill_daemon, .end = restart_daemon},
    [DISRUPTION_DAEMON_TERM] = {"daemons terminated", .spares_steady = true, .longest_ms = 400,
                                .begin = terminate_daemon, .end = restart_daemon},
    [DISRUPTION_CLIENT_KILL] = {"clients killed", .of_client = true, .spares_steady = true,
                                .longest_ms = 400, .begin = kill_client, .end = restart_client},
    [DISRUPTION_CLIENT_STOP] = {"clients stopped", .of_client = true, .longest_ms = 2500,
                                .begin = stop_client, .end = resume_client},
    [DISRUPTION_NET_DEL] = {"interfaces deleted", .longest_ms = 800, .begin = delete_interface,
                            .end = add_interface},
    [DISRUPTION_CONN_CLOSE] = {"networks disconnected", .longest_ms = 1,
                               .begin = close_connections},
};

void disruptions_init(struct disruptions *disruptions, struct cluster *cluster)
{
    *disruptions = (struct disruptions){.cluster = cluster, .faults.cluster = cluster};
    for (unsigned node = 0; node < NODES; node++)
        disruptions->nodes[node].index = node;
    for (unsigned client = 0; client < CLIENTS; client++)
        disruptions->clients[client].index = client;
}

const char *disruption_name(enum disruption_kind kind)
{
    return types[kind].name;
}

/* A kind that has fallen behind comes first, so that a short run has them all. */
static enum disruption_kind draw_kind(struct disruptions *disruptions)
{
    enum disruption_kind kind = cluster_draw(disruptions->cluster, DISRUPTION_KINDS);

    for (enum disruption_kind other = 0; other < DISRUPTION_KINDS; other++)
        if (disruptions->counts[other] + 1 < disruptions->counts[kind] ||
            !disruptions->counts[other])
            return other;
    return kind;
}

static void begin_one(struct disruptions *disruptions)
{
    enum disruption_kind kind = draw_kind(disruptions);
    const struct disruption_type *type = &types[kind];
    unsigned first = type->spares_steady ? STEADY + 1 : 0;
    unsigned index =
        first + cluster_draw(disruptions->cluster, (type->of_client ? CLIENTS : NODES) - first);
    struct victim *victim =
        type->of_client ? &disruptions->clients[index] : &disruptions->nodes[index];

    if (victim->disruption || !type->begin(disruptions, victim))
        return;
    victim->disruption = type;
    victim->until = clock_ms() + cluster_draw(disruptions->cluster, type->longest_ms);
    disruptions->counts[kind]++;
    disruptions->next_at = clock_ms() + cluster_draw(disruptions->cluster, LONGEST_CALM_MS);
}

static void end_due(struct disruptions *disruptions, int64_t now)
{
    faults_end_due(&disruptions->faults, now);
    for (unsigned i = 0; i < NODES + CLIENTS; i++) {
        struct victim *victim =
            i < NODES ? &disruptions->nodes[i] : &disruptions->clients[i - NODES];

        if (!victim->disruption || victim->until > now)
            continue;
        if (victim->disruption->end)
            victim->disruption->end(disruptions, victim);
        victim->disruption = NULL;
    }
}

void disruptions_step(struct disruptions *disruptions)
{
    end_due(disruptions, clock_ms());
    faults_begin_some(&disruptions->faults);
    await_burst(disruptions);
    cluster_check(disruptions->cluster);
    if (clock_ms() >= disruptions->next_at)
        begin_one(disruptions);
}

void disruptions_end_all(struct disruptions *disruptions)
{
    end_due(disruptions, INT64_MAX);
}
