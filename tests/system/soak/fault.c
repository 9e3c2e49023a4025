#include "fault.h"

#include "base/common.h"

#define BEATS_BETWEEN_RULES 10
#define LONGEST_RULE_MS 1200

static const struct {
    const char *command;
    const char *counter;
    const char *name;
} kinds[FAULT_KINDS] = {
    [FAULT_DROP] = {"drop", "ds_dropped", "messages dropped or failed by a fault rule"},
    [FAULT_DELAY] = {"delay", "ls_delayed", "messages delayed by a fault rule"},
    [FAULT_POINT] = {"point", "struck", "EFA steps struck by a fault rule"},
};

const char *fault_name(enum fault_kind kind)
{
    return kinds[kind].name;
}

static void ctl(struct faults *faults, unsigned node, const char *const *words)
{
    process_expect(ctl_run(faults->cluster->daemons[node], words), 0);
}

static void add_drop(struct faults *faults, unsigned node)
{
    if (cluster_draw(faults->cluster, 2))
        ctl(faults, node, WORDS("fault", "drop", "add", "-s", "*", "-d", "*", "-r", "10"));
    else
        ctl(faults, node,
            WORDS("fault", "drop", "add", "-s", "*", "-d", "*", "-r", "10", "-e", "random"));
}

/* For less than most time-outs, or for more than any. */
static void add_delay(struct faults *faults, unsigned node)
{
    const char *seconds = cluster_draw(faults->cluster, 2) ? "0.1" : "0.9";

    ctl(faults, node,
        WORDS("fault", "delay", "add", "-s", "*", "-d", "*", "-r", "10", "-l", seconds));
}

/* A step and an action that it can take. Two steps, since one of a handshake is seldom taken. */
static void add_point(struct faults *faults, unsigned node)
{
    static const char *const actions[] = {"fail_post", "fail_completion", "withhold",
                                          "ignore",    "no_buffer",       "status"};
    static const char *const steps[] = {
        "READ",     "CONN_PROBE", "CONN_REQ",  "IMMEDIATE", "PUTR_REQ",     "GETR_REQ",
        "GETR_ACK", "NACK",       "PUTR_DONE", "GETR_DONE", "CONN_REQ_ACK", "CONN_PROBE_RESP"};
    static const unsigned first_steps[ARRAY_LENGTH(actions)] = {0, 0, 1, 1, 1, 7};
    static const char *const statuses[] = {"1", "2", "20", "21", "22", "24", "99"};
    struct cluster *cluster = faults->cluster;
    unsigned action = cluster_draw(cluster, ARRAY_LENGTH(actions));
    unsigned first = first_steps[action];
    unsigned choices = (unsigned)ARRAY_LENGTH(steps) - first;
    const char *step = steps[first + cluster_draw(cluster, choices)];
    const char *other_step = steps[first + cluster_draw(cluster, choices)];
    const char *status = statuses[cluster_draw(cluster, ARRAY_LENGTH(statuses))];

    ctl(faults, node,
        WORDS("fault", "point", "add", "-r", "2", "--step", step, "--step", other_step, "--action",
              actions[action], action == ARRAY_LENGTH(actions) - 1 ? "--status" : NULL, status));
}

static bool can_take_rule(const struct faults *faults, unsigned node)
{
    return !faults->rules[node].until && !faults->cluster->daemons[node]->process->ended;
}

static void begin(struct faults *faults, unsigned node, enum fault_kind kind)
{
    static void (*const add[FAULT_KINDS])(struct faults *, unsigned) = {
        [FAULT_DROP] = add_drop, [FAULT_DELAY] = add_delay, [FAULT_POINT] = add_point};

    add[kind](faults, node);
    faults->rules[node].kind = kind;
    faults->rules[node].until = clock_ms() + cluster_draw(faults->cluster, LONGEST_RULE_MS);
}

void faults_begin_some(struct faults *faults)
{
    static const enum fault_kind turns[] = {FAULT_POINT, FAULT_DROP, FAULT_POINT, FAULT_DELAY,
                                            FAULT_POINT};

    for (unsigned node = 0; node < NODES; node++)
        if (can_take_rule(faults, node) && !cluster_draw(faults->cluster, BEATS_BETWEEN_RULES))
            begin(faults, node, turns[faults->added++ % ARRAY_LENGTH(turns)]);
}

void faults_begin_all(struct faults *faults, enum fault_kind kind)
{
    for (unsigned node = 0; node < NODES; node++)
        if (can_take_rule(faults, node))
            begin(faults, node, kind);
}

void faults_collect(struct faults *faults, unsigned node)
{
    enum fault_kind kind = faults->rules[node].kind;

    if (!faults->rules[node].until)
        return;
    json_t *rules = daemon_ask(faults->cluster->daemons[node], "fault show", "");

    faults->struck[kind] += number_at(rules, text_of("fault/0/%s", kinds[kind].counter));
    faults->rules[node].until = 0;
}

void faults_end_due(struct faults *faults, int64_t now)
{
    for (unsigned node = 0; node < NODES; node++) {
        if (!faults->rules[node].until || faults->rules[node].until > now)
            continue;
        faults_collect(faults, node);
        /* Not by efalnetctl, whose start is slow under a sanitizer and would hold up the rest. */
        daemon_ask(faults->cluster->daemons[node],
                   text_of("fault %s del", kinds[faults->rules[node].kind].command),
                   ", \"all\": true");
    }
}
