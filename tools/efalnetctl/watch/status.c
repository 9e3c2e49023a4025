/* status: at most 24 rows of 80 columns, however large the node. */
#include "efalnetctl/watch/watch.h"
#include "lnet/lnd_list.h"

#include <ctype.h>
#include <string.h>

#define CAUSE_SHOWN 73

/* With more problems than this, an example that would take a second row is left out. */
#define FEW_PROBLEMS 5
#define SHORT_EXAMPLE 16

static void add_problem(json_t *status, const char *kind, const json_t *list, const char *example)
{
    const json_t *first = json_array_get(list, 0);
    if (first)
        json_array_append_new(json_object_get(status, "attention"),
                              json_pack("{s:s, s:I, s:O*, s:O*}", "kind", kind, "count",
                                        (json_int_t)json_array_size(list), "example",
                                        example ? json_object_get(first, example) : NULL, "cause",
                                        json_object_get(first, "cause")));
}

int status_fetch(struct session *session, json_t **tree)
{
    json_t *missing = NULL;
    json_t *faults = NULL;
    int result = session_ask(session, "net missing", &missing);
    if (!result)
        result = session_ask(session, "fault show", &faults);
    if (!result)
        result = session_ask(session, "status", tree);
    if (!result) {
        json_t *status = json_object_get(*tree, "status");
        const json_t *interfaces = json_object_get(missing, "missing");
        const json_t *rules = json_object_get(faults, "fault");
        json_object_set_new(json_object_get(status, "interfaces"), "missing",
                            json_integer((json_int_t)json_array_size(interfaces)));
        json_object_set_new(status, "faults", json_integer((json_int_t)json_array_size(rules)));
        add_problem(status, "interface-missing", interfaces, "interface");
        if (!json_array_size(interfaces) && strcmp(text_in(status, "primary nid"), "0@lo") == 0)
            json_array_append_new(json_object_get(status, "attention"),
                                  json_pack("{s:s, s:i}", "kind", "no-interface", "count", 1));
        if (json_object_get(missing, "reload failure"))
            json_array_append_new(json_object_get(status, "attention"),
                                  json_pack("{s:s, s:i, s:s}", "kind", "reload-failed", "count", 1,
                                            "cause", text_in(missing, "reload failure")));
        add_problem(status, "fault", rules, NULL);
    }
    json_decref(missing);
    json_decref(faults);
    return result;
}

/* Such text may come from a file or a device, and must not steer the terminal. */
static void print_text(const char *text, size_t limit)
{
    for (size_t i = 0; text[i] && i < limit; i++)
        putchar(isprint((unsigned char)text[i]) ? text[i] : '?');
    if (strlen(text) > limit)
        fputs("...", stdout);
}

static void print_problem(const json_t *problem, bool is_brief)
{
    static const char *const kinds[][3] = {
        {"interface-down", "Interfaces down", "net show"},
        {"fallback", "Peers falling back to TCP", "peer path NID"},
        {"unhealthy", "Peers with a failing path", "peer path NID"},
        {"handshake", "Stalled handshakes", "doctor NID"},
        {"route-down", "Routes down", "route show -v"},
        {"network-silent", "Interfaces on a silent network", "doctor NID"},
        {"router-drop", "Messages not forwarded", "stats show"},
        {"interface-missing", "Interfaces missing", "doctor"},
        {"no-interface", "Nodes with no interface (this one)", "net add --help"},
        {"reload-failed", "Files that failed to reload", "reload"},
        {"fault", "Fault injection rules", "fault show"},
    };
    const char *const unknown[] = {NULL, text_in(problem, "kind"), "status --json"};
    const char *const *kind = unknown;
    for (size_t i = 0; i < ARRAY_LENGTH(kinds); i++)
        if (strcmp(kinds[i][0], text_in(problem, "kind")) == 0)
            kind = kinds[i];
    printf("  %s: %lld", kind[1], integer_in(problem, "count"));
    if (*text_in(problem, "example") &&
        (!is_brief || strlen(text_in(problem, "example")) <= SHORT_EXAMPLE)) {
        fputs(" (", stdout);
        print_text(text_in(problem, "example"), 64);
        fputs(integer_in(problem, "count") > 1 ? ", ...)" : ")", stdout);
    }
    printf("; see '%s'\n", kind[2]);
    if (*text_in(problem, "cause")) {
        fputs("    ", stdout);
        print_text(text_in(problem, "cause"), CAUSE_SHOWN);
        putchar('\n');
    }
}

static void print_release(const json_t *status)
{
    json_int_t uptime = integer_in(status, "uptime");
    printf("efalnetd     %s, up ", text_in(status, "version"));
    if (uptime >= 86400)
        printf("%lldd ", uptime / 86400);
    printf("%lld:%02lld:%02lld, %lld worker%s\n", uptime / 3600 % 24, uptime / 60 % 60, uptime % 60,
           integer_in(status, "workers"), integer_in(status, "workers") == 1 ? "" : "s");
}

/* Having none is worth a mention only for the types that the daemon looks for by itself. */
static bool is_shown(const char *type, const json_t *counts)
{
    net_id net;
    const struct lnet_lnd *lnd = net_parse(type, &net) ? NULL : lnd_for(net_type(net));

    return integer_in(counts, "up") || integer_in(counts, "down") || (lnd && lnd->finder);
}

static void print_interfaces(json_t *interfaces)
{
    const char *name;
    const json_t *counts;
    fputs("Interfaces   ", stdout);
    json_object_foreach(interfaces, name, counts) {
        if (!is_shown(name, counts))
            continue;
        for (const char *c = name; *c; c++)
            putchar(isalnum((unsigned char)*c) ? toupper((unsigned char)*c) : '?');
        printf(" %lld of %lld up, ", integer_in(counts, "up"),
               integer_in(counts, "up") + integer_in(counts, "down"));
    }
    printf("%lld missing\n", integer_in(interfaces, "missing"));
}

static void print_size(json_int_t bytes)
{
    int power = 0;
    while (bytes >> 10 * power >= 1024)
        power++;
    if (power == 0)
        printf("%lld bytes", bytes);
    else
        printf("%.1f %ciB", (double)bytes / (double)(1LL << 10 * power), " KMGTPE"[power]);
}

static void print_traffic(const json_t *counts)
{
    printf("Sent         %lld messages, ", integer_in(counts, "send_count"));
    print_size(integer_in(counts, "send_length"));
    printf("\nReceived     %lld messages, ", integer_in(counts, "recv_count"));
    print_size(integer_in(counts, "recv_length"));
    printf("\nFailures     %lld errors, %lld dropped, %lld timed out, %lld fell back\n",
           integer_in(counts, "errors"), integer_in(counts, "drop_count"),
           integer_in(counts, "response_timeout_count"), integer_in(counts, "tcp_fallback_count"));
}

void status_print_router(const json_t *router)
{
    static const char *const states[] = {"off", "on", "stopping", "starting"};
    size_t state = (size_t)integer_in(router, "enable");
    printf("Routing      %s, ", state < ARRAY_LENGTH(states) ? states[state] : "?");
    print_size(integer_in(router, "used bytes"));
    fputs(" of ", stdout);
    print_size(integer_in(router, "limit bytes"));
    printf(" in use, %lld forwarded", integer_in(router, "forwarded"));
}

static void print_status(const json_t *status)
{
    const json_t *peers = json_object_get(status, "peers");
    const json_t *connections = json_object_get(status, "connections");
    const json_t *problems = json_object_get(status, "attention");
    const json_t *router = json_object_get(status, "router");
    print_release(status);
    printf("Primary NID  %s\n", text_in(status, "primary nid"));
    print_interfaces(json_object_get(status, "interfaces"));
    printf("Peers        %lld, with %lld NIDs\n", integer_in(peers, "count"),
           integer_in(peers, "nids"));
    printf("Connections  %lld active, %lld connecting\n", integer_in(connections, "active"),
           integer_in(connections, "connecting"));
    printf("Clients      %lld\n", integer_in(status, "clients"));
    print_traffic(json_object_get(status, "statistics"));
    if (integer_in(router, "enable")) {
        status_print_router(router);
        putchar('\n');
    }
    puts(json_array_size(problems) ? "Needs attention:" : "Nothing needs attention.");
    for (size_t i = 0; i < json_array_size(problems); i++)
        print_problem(json_array_get(problems, i), json_array_size(problems) > FEW_PROBLEMS);
}

int command_status(struct session *session)
{
    json_t *tree;
    int result = status_fetch(session, &tree);
    if (result)
        return result;
    if (session->arguments.given & WITH(JSON))
        return output_tree(session, tree, INDENT_WIDE);
    print_status(json_object_get(tree, "status"));
    json_decref(tree);
    return EXIT_SUCCESS;
}
