/* check: tries every rail to every node of a cluster, and names the outliers. */
#include "efalnetctl/command.h"
#include "base/clock.h"
#include "check/cluster.h"

#include <limits.h>

#define DEFAULT_TIMEOUT_MS 3000
#define DEFAULT_BANDWIDTH_MS 2000

enum {
    OPTION_STRICT = OPTION_OWN,
    OPTION_NO_BANDWIDTH,
};

static int prepare(struct cluster *cluster)
{
    const struct arguments *arguments = &cluster->session->arguments;
    struct examination *examination = &cluster->examination;
    const char *net = arguments->text[OPTION_NET];
    const char *cause = net ? net_parse(net, &cluster->only_net) : NULL;

    if (cause)
        return MISUSE("'%s' is not a network: %s", net, cause);
    int status = targets_read(cluster, arguments);

    if (status)
        return status;
    examination->timeout_ms =
        (uint32_t)arguments_number(arguments, OPTION_TIMEOUT, DEFAULT_TIMEOUT_MS);
    consult_daemon(examination, arguments->text[OPTION_SOCKET]);
    cluster->session->net = examination->net;
    return examination->net ? EXIT_SUCCESS : FAILURE("%s", examination->host.daemon.error.text);
}

static int measure(struct cluster *cluster)
{
    const struct arguments *arguments = &cluster->session->arguments;
    int status = rails_try(cluster);

    if (!status)
        status = latency_measure(cluster);
    if (!status && !(arguments->given & WITH(NO_BANDWIDTH)))
        status = bandwidth_measure(
            cluster,
            arguments_number(arguments, OPTION_SECONDS, DEFAULT_BANDWIDTH_MS) * MILLISECOND);
    return status;
}

/* A health check keeps one line of a program that fails, so that line has the first outlier. */
static int fail_with(const json_t *outliers)
{
    const json_t *first = json_array_get(outliers, 0);
    const char *node = text_in(first, "node");
    size_t more = json_array_size(outliers) - 1;
    char rest[64] = "";

    if (more)
        snprintf(rest, sizeof rest, ", and %zu more outlier%s", more, more == 1 ? "" : "s");
    return FAILURE("the check failed: %s for %s%s", text_in(first, "cause"),
                   strcmp(node, "*") == 0         ? "several nodes"
                   : strcmp(node, THIS_NODE) == 0 ? "this node"
                                                  : node,
                   rest);
}

static int show(struct cluster *cluster)
{
    const struct arguments *arguments = &cluster->session->arguments;
    struct summary summary;
    int status = summarize(cluster, &summary);

    if (status)
        return status;
    diagnose(cluster, &summary);
    json_t *report = report_cluster(cluster, &summary, arguments->given & WITH(STRICT));

    if (!report || arguments->given & WITH(JSON))
        status = output_tree(cluster->session, json_incref(report), INDENT_NARROW);
    else
        status = print_report(report, arguments->given & WITH(VERBOSE));
    if (!status)
        status = output_flush();
    if (!status && !json_is_true(json_object_get(report, "ok")))
        status = fail_with(json_object_get(report, "outlier"));
    json_decref(report);
    free(summary.nets);
    return status;
}

static int command_check(struct session *session)
{
    nanos start = monotonic_now();
    struct cluster cluster = {
        .session = session, .known_peers = json_object(), .seen = json_object()};

    STAILQ_INIT(&cluster.queue);
    int status = prepare(&cluster);

    if (!status)
        status = measure(&cluster);
    cluster.duration = monotonic_now() - start;
    if (!status)
        status = show(&cluster);
    session->net = NULL;
    examination_end(&cluster.examination);
    targets_free(&cluster);
    json_decref(cluster.routes);
    json_decref(cluster.known_peers);
    json_decref(cluster.seen);
    return status;
}

static const struct option_spec options[OPTION_LIMIT] = {
    [OPTION_TIMEOUT] = {"timeout", "S", "for each message (default 3)", .kind = VALUE_SECONDS},
    [OPTION_SECONDS] = {"seconds", "S", "for the bandwidth of all paths together (default 2)",
                        .kind = VALUE_SECONDS},
    [OPTION_VERBOSE] = {"verbose", "", "list every path and every outlier", .kind = VALUE_NONE,
                        .letter = 'v'},
    [OPTION_STRICT] = {"strict", "", "fail also for a slow path, or a node with fewer rails",
                       .kind = VALUE_NONE},
    [OPTION_NO_BANDWIDTH] = {"no-bandwidth", "", "send only pings", .kind = VALUE_NONE},
};

static const struct command commands[] = {
    {"check", "NIDS|HOSTS... [--net NET] [--strict] [--no-bandwidth] [OPTION...]",
     "Try every rail to every node, and name the outliers", "check 'node[001-128]'", command_check,
     .optional = WITH(NET) | WITH(TIMEOUT) | WITH(SECONDS) | WITH(VERBOSE) | WITH(STRICT) |
                 WITH(NO_BANDWIDTH),
     .least_operands = 1, .most_operands = INT_MAX},
};

const struct command_group check_commands = {"Find a fault", options, commands,
                                             ARRAY_LENGTH(commands)};
