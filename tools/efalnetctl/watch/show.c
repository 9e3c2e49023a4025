/* The show commands: the daemon builds the tree, and we print it. */
#include "config/nid_range.h"
#include "efalnetctl/watch/watch.h"
#include "wire/nid_pattern.h"

#include <pwd.h>

static int add_net(json_t *request, const char *net)
{
    const char *cause = net_parse(net, &(net_id){0});
    if (cause)
        return MISUSE("'%s' is not a network: %s", net, cause);
    json_object_set_new(request, "net", json_string(net));
    return EXIT_SUCCESS;
}

static int check_range(const char *text)
{
    if (!strchr(text, '@') || !strpbrk(text, "*[/"))
        return parse_nid(text, &(struct efalnet_nid){0});
    const char *cause = nid_pattern_parse(text, &(struct nid_pattern){0});
    return cause ? MISUSE("'%s' is not a range of NIDs: %s", text, cause) : EXIT_SUCCESS;
}

static int add_nids(json_t *request, const char *text)
{
    json_t *ranges = json_array();
    int status;
    do {
        size_t length = range_item_length(text, ", ");
        char *range = strndup(text, length);
        status = range ? check_range(range) : FAILURE("out of memory");
        json_array_append_new(ranges, json_string(range));
        free(range);
        text += length + strspn(text + length, ", ");
    } while (*text && !status);
    json_object_set(request, "nid",
                    json_array_size(ranges) == 1 ? json_array_get(ranges, 0) : ranges);
    json_decref(ranges);
    return status;
}

static int add_numbers(json_t *request, struct arguments *arguments)
{
    static const char *const keys[OPTION_LIMIT] = {[OPTION_HOP] = "hop",
                                                   [OPTION_HOP_COUNT] = "hop",
                                                   [OPTION_PRIORITY] = "priority",
                                                   [OPTION_IDX] = "idx"};
    for (int id = 0; id < OPTION_LIMIT; id++) {
        if (!keys[id] || !arguments->text[id] || strcmp(arguments->text[id], "-1") == 0)
            continue;
        int status = arguments_convert(arguments, ~((option_set)1 << id));
        if (status)
            return status;
        json_object_set_new(request, keys[id], json_integer((json_int_t)arguments->number[id]));
    }
    return EXIT_SUCCESS;
}

/* Sends the command with its options. */
static int fetch_tree(struct session *session, json_t **tree)
{
    struct arguments *arguments = &session->arguments;
    const char *net = arguments->text[OPTION_NET];
    const char *nids =
        arguments->text[arguments->given & WITH(GATEWAY) ? OPTION_GATEWAY : OPTION_NID];
    json_t *request = json_pack("{s:s, s:i}", "command", session->command, "verbose",
                                (int)arguments->number[OPTION_VERBOSE]);
    int status = add_numbers(request, arguments);
    if (!status && net)
        status = add_net(request, net);
    if (!status && nids)
        status = add_nids(request, nids);
    if (!status)
        return session_control(session, request, tree);
    json_decref(request);
    return status;
}

static json_t *only_value(json_t *tree)
{
    return json_object_iter_value(json_object_iter(tree));
}

int command_show(struct session *session)
{
    json_t *tree;
    int status = fetch_tree(session, &tree);
    if (status)
        return status;
    const char *net = session->arguments.text[OPTION_NET];
    bool is_empty = json_array_size(only_value(tree)) == 0;

    if (session->arguments.given & WITH(JSON) || !is_empty)
        status = output_tree(session, tree, INDENT_WIDE);
    else
        json_decref(tree); /* lnetctl prints nothing for an empty list */
    /* Boot scripts add a network if this fails. */
    if (!status && is_empty && net && strcmp(session->command, "net show") == 0)
        return FAILURE("this node has no open interface on %s", net);
    return status;
}

int command_stats_show(struct session *session)
{
    json_t *tree;
    int status = fetch_tree(session, &tree);
    return status ? status : output_tree(session, tree, INDENT_MEDIUM);
}

int command_routing_show(struct session *session)
{
    json_t *tree;
    int status = fetch_tree(session, &tree);
    if (status)
        return status;
    if (session->arguments.given & WITH(JSON) || json_object_size(tree))
        return output_tree(session, tree, INDENT_MEDIUM);
    json_decref(tree); /* lnetctl prints nothing for a node that has never routed */
    return EXIT_SUCCESS;
}

/* Prints a tree that is one list, and releases it. */
static int output_list(const struct session *session, json_t *tree, const struct column *columns,
                       size_t count)
{
    if (session->arguments.number[OPTION_VERBOSE] || session->arguments.given & WITH(JSON))
        return output_tree(session, tree, INDENT_WIDE);
    int status = table_print(columns, count, only_value(tree));
    json_decref(tree);
    return status;
}

int command_conn_show(struct session *session)
{
    static const struct column columns[] = {
        {"LOCAL-NID", "local nid"},
        {"PEER-NID", "peer nid"},
        {"TYPE", "type"},
        {"ROLE", "role"},
        {"STATE", "state"},
        {"VERSION", "version"},
        {"WORKER", "worker"},
        {"AGE", "age"},
        {"IDLE", "idle"},
        {"IN-FLIGHT", "in flight"},
        {"QUEUED", "queued"},
        {"SENT", "sent"},
        {"RECEIVED", "received"},
        {"RETRIES", "retries"},
        {"ERRORS", "errors"},
        {"QP", "local qp"},
        {"PEER-QPS", "peer qps"},
        {"EPOCH", "local epoch"},
        {"PEER-EPOCH", "peer epoch"},
    };
    json_t *tree;
    int status = fetch_tree(session, &tree);
    return status ? status : output_list(session, tree, columns, ARRAY_LENGTH(columns));
}

/* The name, or the UID if it has none. `names` keeps each, since a look-up can be slow. */
static json_t *user_name(json_t *names, uid_t uid)
{
    char number[16];

    snprintf(number, sizeof number, "%u", uid);
    if (!json_object_get(names, number)) {
        const struct passwd *record = getpwuid(uid);
        json_t *name = record ? json_string(record->pw_name) : NULL;

        json_object_set_new(names, number, name ? name : json_string(number));
    }
    return json_object_get(names, number);
}

/* Puts `user` after each row's `pid` and `uid`. The daemon must not wait for a directory server. */
static void name_users(json_t *rows)
{
    json_t *names = json_object();
    json_t *row;
    size_t i;

    json_array_foreach(rows, i, row) {
        json_int_t uid = integer_in(row, "uid");
        json_t *named = json_pack("{s:I, s:I, s:O}", "pid", integer_in(row, "pid"), "uid", uid,
                                  "user", user_name(names, (uid_t)uid));

        json_object_update(named, row);
        json_array_set_new(rows, i, named);
    }
    json_decref(names);
}

int command_client_show(struct session *session)
{
    static const struct column columns[] = {
        {"PID", "pid"},         {"USER", "user"},
        {"PROGRAM", "program"}, {"WORKER", "worker"},
        {"PORTALS", "portals"}, {"LAZY", "lazy portals"},
        {"ENTRIES", "entries"}, {"OPERATIONS", "operations"},
        {"REGIONS", "regions"}, {"MEMORY", "memory"},
    };
    json_t *tree;
    int status = session_ask(session, session->command, &tree);
    if (status)
        return status;
    name_users(json_object_get(tree, "client"));
    return output_list(session, tree, columns, ARRAY_LENGTH(columns));
}

int command_op_show(struct session *session)
{
    static const struct column columns[] = {
        {"PID", "pid"},          {"USER", "user"},
        {"PROGRAM", "program"},  {"OP", "op"},
        {"TARGET", "target"},    {"PORTAL", "portal"},
        {"MATCH", "match bits"}, {"LENGTH", "length"},
        {"STATE", "state"},      {"IN-STATE", "in state"},
        {"AGE", "age"},          {"RESENDS", "resends"},
    };
    json_t *tree;
    int status = session_ask(session, session->command, &tree);
    if (status)
        return status;
    name_users(json_object_get(tree, "op"));
    if (integer_in(tree, "omitted"))
        complain("%lld more operations are not shown; 'client show' counts them for each client",
                 integer_in(tree, "omitted"));
    return output_list(session, tree, columns, ARRAY_LENGTH(columns));
}

static json_t *transfer_row(const json_t *time)
{
    json_int_t size = integer_in(time, "max size");
    int power = (size >= 1 << 10) + (size >= 1 << 20);
    return json_pack(
        "{s:o, s:s, s:I, s:f, s:f, s:f}", "size",
        json_sprintf("%lld%s", size >> 10 * power, (const char *[]){"", "K", "M"}[power]), "state",
        text_in(time, "state"), "count", integer_in(time, "count"), "avg",
        (double)integer_in(time, "avg nsec") / 1e3, "max",
        (double)integer_in(time, "max nsec") / 1e3, "total",
        (double)integer_in(time, "total nsec") / 1e6);
}

int command_stats_transfers(struct session *session)
{
    static const struct column columns[] = {
        {"UP-TO", "size"}, {"STATE", "state"}, {"COUNT", "count"},
        {"AVG-US", "avg"}, {"MAX-US", "max"},  {"TOTAL-MS", "total"},
    };
    json_t *tree;
    int status = session_ask(session, session->command, &tree);
    if (status)
        return status;
    if (!(session->arguments.given & WITH(JSON))) {
        json_t *rows = json_array();
        json_t *time;
        size_t i;
        json_array_foreach(only_value(tree), i, time) {
            if (integer_in(time, "count"))
                json_array_append_new(rows, transfer_row(time));
        }
        json_object_set_new(tree, "transfers", rows);
    }
    return output_list(session, tree, columns, ARRAY_LENGTH(columns));
}

int command_stats_reset(struct session *session)
{
    return session_ask(session, session->command, NULL);
}

int command_conn_close(struct session *session)
{
    if (!(session->arguments.given & (WITH(NET) | WITH(NID))))
        return MISUSE("say which connections to close, with --nid, --net or both");
    json_t *tree;
    int status = fetch_tree(session, &tree);
    return status ? status : output_tree(session, tree, INDENT_WIDE);
}
