/* The show commands: the daemon builds the tree, and we print it. */
#include "ctl/watch/watch.h"
#include "wire/nid.h"

static int check_filters(const struct arguments *arguments)
{
    const char *net = arguments->text[OPTION_NET];
    net_id parsed;
    const char *fault = net ? net_parse(net, &parsed) : NULL;
    if (fault)
        return MISUSE("'%s' is not a network: %s", net, fault);
    const char *nid = arguments->text[OPTION_NID];
    return nid ? parse_nid(nid, &(struct efalnet_nid){0}) : EXIT_SUCCESS;
}

static int fetch_tree(struct session *session, json_t **tree)
{
    const struct arguments *arguments = &session->arguments;
    int status = check_filters(arguments);
    if (status)
        return status;
    json_t *request = json_pack("{s:s, s:i, s:s*, s:s*}", "command", session->command, "verbose",
                                (int)arguments->number[OPTION_VERBOSE], "net",
                                arguments->text[OPTION_NET], "nid", arguments->text[OPTION_NID]);
    return session_control(session, request, tree);
}

int command_show(struct session *session)
{
    json_t *tree;
    int status = fetch_tree(session, &tree);
    return status ? status : output_tree(session, tree, INDENT_WIDE);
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
    if (session->arguments.number[OPTION_VERBOSE] || session->arguments.given & WITH(JSON))
        return command_show(session);
    json_t *tree;
    int status = fetch_tree(session, &tree);
    if (status)
        return status;
    status = table_print(columns, LENGTH_OF(columns), json_object_get(tree, "conn"));
    json_decref(tree);
    return status;
}
