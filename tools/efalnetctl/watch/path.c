/* peer path: the result of selection for each path, as a table with a legend. */
#include "efalnetctl/watch/watch.h"

#include <string.h>

#define FULL_HEALTH 1000

static void print_peer(const json_t *path)
{
    const char *nid = text_in(path, "nid");
    const char *peer = text_in(path, "peer");
    if (strcmp(peer, "self") == 0)
        printf("%s is this node.\n", nid);
    else if (strcmp(peer, "unknown") == 0)
        printf("%s is not a peer yet.\n", nid);
    else
        printf("%s belongs to the %s peer %s, which is %smulti-rail.\n", nid, peer,
               text_in(path, "primary nid"),
               json_is_true(json_object_get(path, "Multi-Rail")) ? "" : "not known to be ");
    if (strcmp(peer, "unknown") == 0 || strcmp(peer, "undiscovered") == 0)
        printf("Its first message may find better paths, and so may 'discover %s'.\n", nid);
}

static bool is_failing(const json_t *path)
{
    return json_object_get(path, "health") && integer_in(path, "health") < FULL_HEALTH;
}

/* A path is taken if none is better, which does not mean that it works. */
static void print_health(const json_t *taken, const char *nid)
{
    json_int_t least = FULL_HEALTH;
    size_t failing = 0;
    const json_t *path;
    size_t i;

    json_array_foreach(taken, i, path) {
        if (is_failing(path)) {
            failing++;
            least = MIN(least, integer_in(path, "health"));
        }
    }
    if (failing)
        printf("%s failing, with health down to %d of %d; see 'check %s'.\n",
               json_array_size(taken) == 1         ? "It is"
               : failing == json_array_size(taken) ? "All are"
                                                   : "Some are",
               (int)least, FULL_HEALTH, nid);
}

static void print_choice(const json_t *taken)
{
    const json_t *first = json_array_get(taken, 0);
    const char *manner = json_is_true(json_object_get(first, "fallback")) ? ", falling back to TCP"
                         : json_object_get(first, "gateway")              ? ", through a router"
                                                                          : "";
    if (json_array_size(taken) == 1)
        printf("Traffic takes one path%s.\n", manner);
    else if (is_failing(first))
        printf("No path is sound, so traffic tries the %zu best%s.\n", json_array_size(taken),
               manner);
    else if (first)
        printf("Traffic is spread over %zu paths%s.\n", json_array_size(taken), manner);
}

/* The paths across rails are left out unless `all`: 32 devices at each end have 992. */
static int print_paths(const json_t *path, bool all)
{
    static const struct column columns[] = {
        {"RESULT", "verdict"},    {"LOCAL-NID", "local nid"},
        {"PEER-NID", "peer nid"}, {"GATEWAY", "gateway"},
        {"HOP", "hop"},           {"HEALTH", "health"},
        {"PRIORITY", "priority"},
    };
    json_t *rows = json_copy(json_object_get(path, "taken"));
    json_t *legend = json_object();
    size_t hidden = 0;
    json_t *item;
    size_t i;
    json_array_foreach(json_object_get(path, "rejected"), i, item) {
        json_object_set(legend, text_in(item, "verdict"), item);
        if (all || strcmp(text_in(item, "verdict"), "rail") != 0)
            json_array_append(rows, item);
        else
            hidden++;
    }
    putchar('\n');
    int status = table_print(columns, ARRAY_LENGTH(columns), rows);
    if (json_object_size(legend))
        putchar('\n');
    const char *result;
    json_object_foreach(legend, result, item)
        printf("%s: %s\n", result, text_in(item, "why"));
    if (hidden)
        printf("-v also lists the paths across rails: %zu\n", hidden);
    json_decref(legend);
    json_decref(rows);
    return status;
}

int command_peer_path(struct session *session)
{
    const char *nid = session->arguments.words[0];
    json_t *tree;
    int status = parse_nid(nid, &(struct efalnet_nid){0});
    if (!status)
        status = session_control(
            session, json_pack("{s:s, s:s}", "command", session->command, "nid", nid), &tree);
    if (status)
        return status;
    const json_t *path = json_object_get(tree, "path");
    const json_t *taken = json_object_get(path, "taken");
    if (session->arguments.given & WITH(JSON)) {
        status = output_tree(session, json_incref(tree), INDENT_WIDE);
    } else {
        print_peer(path);
        print_choice(taken);
        print_health(taken, nid);
        status = print_paths(path, session->arguments.number[OPTION_VERBOSE]);
    }
    if (!status)
        status = output_flush();
    if (!status && json_array_size(taken) == 0)
        status = FAILURE("no path leads to %s: %s", nid,
                         text_in(json_array_get(json_object_get(path, "rejected"), 0), "why"));
    json_decref(tree);
    return status;
}
