#include "mishap.h"

#include <signal.h>
#include <unistd.h>

#define LONGEST_CALM_MS 600
#define BURST_US 4000 /* about how long the messages of a beat are under way */

struct mishap_type {
    const char *name;
    bool of_client;
    bool spares_steady;
    unsigned longest_ms;
    bool (*begin)(struct mishaps *mishaps, struct victim *victim); /* false if nothing happened */
    void (*end)(struct mishaps *mishaps, struct victim *victim);
};

/* Returns at some moment when messages are likely to be under way. */
static void await_burst(struct mishaps *mishaps)
{
    usleep((useconds_t)(BEAT_MS - clock_ms() % BEAT_MS) * 1000 +
           cluster_draw(mishaps->cluster, BURST_US));
}

static bool kill_daemon(struct mishaps *mishaps, struct victim *victim)
{
    faults_abandon(&mishaps->faults, victim->index);
    await_burst(mishaps);
    cluster_kill_daemon(mishaps->cluster, victim->index, SIGKILL);
    return true;
}

static bool terminate_daemon(struct mishaps *mishaps, struct victim *victim)
{
    faults_abandon(&mishaps->faults, victim->index);
    await_burst(mishaps);
    cluster_kill_daemon(mishaps->cluster, victim->index, SIGTERM);
    return true;
}

static void restart_daemon(struct mishaps *mishaps, struct victim *victim)
{
    cluster_start_daemon(mishaps->cluster, victim->index);
}

static bool kill_client(struct mishaps *mishaps, struct victim *victim)
{
    cluster_kill_client(mishaps->cluster, victim->index);
    return true;
}

static void restart_client(struct mishaps *mishaps, struct victim *victim)
{
    cluster_start_client(mishaps->cluster, victim->index);
}

static bool stop_client(struct mishaps *mishaps, struct victim *victim)
{
    process_pause(mishaps->cluster->clients[victim->index]);
    return true;
}

static void resume_client(struct mishaps *mishaps, struct victim *victim)
{
    process_resume(mishaps->cluster->clients[victim->index]);
}

static bool delete_interface(struct mishaps *mishaps, struct victim *victim)
{
    static const enum interface choices[] = {SECOND_TCP, SECOND_EFA, FIRST_EFA};

    victim->deleted = choices[cluster_draw(mishaps->cluster, victim->index == STEADY ? 2 : 3)];
    cluster_change_net(mishaps->cluster, victim->index, "del", victim->deleted);
    return true;
}

static void add_interface(struct mishaps *mishaps, struct victim *victim)
{
    cluster_change_net(mishaps->cluster, victim->index, "add", victim->deleted);
}

static bool close_connections(struct mishaps *mishaps, struct victim *victim)
{
    const char *net = cluster_draw(mishaps->cluster, 2) ? "efa" : "tcp";
    struct process *ctl =
        ctl_run(mishaps->cluster->daemons[victim->index], WORDS("conn", "close", "--net", net));

    if (ctl->status != 0)
        ASSERT_CONTAINS(process_errors(ctl), "no connection");
    return ctl->status == 0;
}

static const struct mishap_type types[MISHAP_KINDS] = {
    [MISHAP_DAEMON_KILL] = {"daemons killed", .spares_steady = true, .longest_ms = 400,
                            .begin = kill_daemon, .end = restart_daemon},
    [MISHAP_DAEMON_TERM] = {"daemons terminated", .spares_steady = true, .longest_ms = 400,
                            .begin = terminate_daemon, .end = restart_daemon},
    [MISHAP_CLIENT_KILL] = {"clients killed", .of_client = true, .spares_steady = true,
                            .longest_ms = 400, .begin = kill_client, .end = restart_client},
    [MISHAP_CLIENT_STOP] = {"clients stopped", .of_client = true, .longest_ms = 2500,
                            .begin = stop_client, .end = resume_client},
    [MISHAP_NET_DEL] = {"interfaces deleted", .longest_ms = 800, .begin = delete_interface,
                        .end = add_interface},
    [MISHAP_CONN_CLOSE] = {"networks disconnected", .longest_ms = 1, .begin = close_connections},
};

void mishaps_init(struct mishaps *mishaps, struct cluster *cluster)
{
    *mishaps = (struct mishaps){.cluster = cluster, .faults.cluster = cluster};
    for (unsigned node = 0; node < NODES; node++)
        mishaps->nodes[node].index = node;
    for (unsigned client = 0; client < CLIENTS; client++)
        mishaps->clients[client].index = client;
}

const char *mishap_name(enum mishap_kind kind)
{
    return types[kind].name;
}

/* A kind that has fallen behind comes first, so that a short run has them all. */
static enum mishap_kind draw_kind(struct mishaps *mishaps)
{
    enum mishap_kind kind = cluster_draw(mishaps->cluster, MISHAP_KINDS);

    for (enum mishap_kind other = 0; other < MISHAP_KINDS; other++)
        if (mishaps->counts[other] + 1 < mishaps->counts[kind] || !mishaps->counts[other])
            return other;
    return kind;
}

static void begin_one(struct mishaps *mishaps)
{
    enum mishap_kind kind = draw_kind(mishaps);
    const struct mishap_type *type = &types[kind];
    unsigned first = type->spares_steady ? STEADY + 1 : 0;
    unsigned index =
        first + cluster_draw(mishaps->cluster, (type->of_client ? CLIENTS : NODES) - first);
    struct victim *victim = type->of_client ? &mishaps->clients[index] : &mishaps->nodes[index];

    if (victim->mishap || !type->begin(mishaps, victim))
        return;
    victim->mishap = type;
    victim->until = clock_ms() + cluster_draw(mishaps->cluster, type->longest_ms);
    mishaps->counts[kind]++;
    mishaps->next_at = clock_ms() + cluster_draw(mishaps->cluster, LONGEST_CALM_MS);
}

static void end_due(struct mishaps *mishaps, int64_t now)
{
    faults_end_due(&mishaps->faults, now);
    for (unsigned i = 0; i < NODES + CLIENTS; i++) {
        struct victim *victim = i < NODES ? &mishaps->nodes[i] : &mishaps->clients[i - NODES];

        if (!victim->mishap || victim->until > now)
            continue;
        if (victim->mishap->end)
            victim->mishap->end(mishaps, victim);
        victim->mishap = NULL;
    }
}

void mishaps_step(struct mishaps *mishaps)
{
    end_due(mishaps, clock_ms());
    faults_begin_some(&mishaps->faults);
    await_burst(mishaps);
    cluster_check(mishaps->cluster);
    if (clock_ms() >= mishaps->next_at)
        begin_one(mishaps);
}

void mishaps_end_all(struct mishaps *mishaps)
{
    end_due(mishaps, INT64_MAX);
}
