/* The table of the commands that change the node, and those that need no file of their own. */
#include "config/nid_range.h"
#include "efalnetctl/change/change.h"
#include "efalnetctl/command.h"

#include <limits.h>

int change_request(struct session *session, json_t *keys, json_t **answer)
{
    json_t *reply;

    /* It fails only if `keys` is NULL, which session_control() explains. */
    json_object_set_new(keys, "command", json_string(session->command));

    int status = session_control(session, keys, &reply);
    if (status)
        return status;

    const char *note = json_string_value(json_object_get(reply, "note"));
    if (note)
        complain("%s", note);
    if (answer)
        *answer = reply;
    else
        json_decref(reply);
    return EXIT_SUCCESS;
}

static int show(struct session *session, enum yaml_indent indent)
{
    json_t *tree;
    int status = change_request(session, json_object(), &tree);

    return status ? status : output_tree(session, tree, indent);
}

static int peer_list(struct session *session)
{
    return show(session, INDENT_WIDE);
}

static int global_show(struct session *session)
{
    return show(session, INDENT_MEDIUM);
}

static int pack_targets(const struct arguments *arguments, json_t **request)
{
    struct nid_range range = {0};
    char list[NID_RANGE_MAX * sizeof(struct nid_text)];
    char *end = list;
    int status = parse_nid_ranges(arguments, &range);

    if (status)
        return status;
    for (size_t i = 0; i < range.count; i++)
        end += sprintf(end, "%s%s", i ? "," : "", nid_text(&range.nids[i]).text);
    *request = json_pack("{s:s%}", "nids", list, (size_t)(end - list));
    return EXIT_SUCCESS;
}

int command_discover(struct session *session)
{
    json_t *request;
    json_t *tree;
    int status = pack_targets(&session->arguments, &request);

    if (status || (status = change_request(session, request, &tree)))
        return status;

    const json_t *failures = json_object_get(tree, "manage");
    size_t failed = json_array_size(failures);
    for (size_t i = 0; i < failed; i++)
        complain("%s", text_in(json_array_get(failures, i), "descr"));
    if (failed == 0)
        json_object_del(tree, "manage");
    if (json_array_size(json_object_get(tree, "discover")) == 0)
        json_object_del(tree, "discover");
    status = output_tree(session, tree, INDENT_NARROW);
    return failed ? EXIT_FAILURE : status;
}

#define TEXT(...)                       \
    {                                   \
        __VA_ARGS__, .kind = VALUE_TEXT \
    }
#define FLAG(...)                       \
    {                                   \
        __VA_ARGS__, .kind = VALUE_NONE \
    }
#define IGNORED "for the kernel only, and ignored"

static const struct option_spec options[OPTION_LIMIT] = {
    [OPTION_NET] = TEXT("net", "NET", "the network, such as efa or tcp1", .letter = 'n'),
    [OPTION_NID] =
        TEXT("nid", "NID", "one of ours, or a peer's, as a list or a range: 10.0.0.[2-5]@tcp"),
    [OPTION_FORCE] = FLAG("force", "", "delete a locked primary NID too; discover needs no force",
                          .letter = 'f'),
    [OPTION_IF] =
        TEXT("if", "IF,...", "names or addresses of interfaces, or EFA devices", .letter = 'i'),
    [OPTION_IP2NET] = TEXT("ip2net", "RULES", "by the host's addresses: 'tcp(eth0) 10.0.*.*; ...'"),
    [OPTION_ALL] = FLAG("all", "", "every one"),
    [OPTION_PEER_TIMEOUT] =
        TEXT("peer-timeout", "S", "how long an idle EFA connection is kept", .letter = 't'),
    [OPTION_PEER_CREDITS] = TEXT("peer-credits", "N", "messages in flight to one peer interface"),
    [OPTION_CREDITS] = TEXT("credits", "N", "messages in flight on the interface"),
    [OPTION_CONNS_PER_PEER] =
        TEXT("conns-per-peer", "N", "TCP connections for bulk data, each way"),
    [OPTION_PEER_BUFFER_CREDITS] = TEXT("peer-buffer-credits", "N", IGNORED),
    [OPTION_CPT] = TEXT("cpt", "LIST", IGNORED),
    [OPTION_TOS] = TEXT("tos", "N", "the type of service, on TCP and o2ib"),
    [OPTION_LND_TIMEOUT] = TEXT("lnd-timeout", "S", "how long a TCP or o2ib connection may stall"),
    [OPTION_HEALTH] = {"health", "N", "from 0 to 1000, which is full health", VALUE_C_NUMBER,
                       .most = 1000},
    [OPTION_SKIP_MR_ROUTE_SETUP] = FLAG("skip-mr-route-setup", "", "as without it"),
    [OPTION_PRIM_NID] = TEXT("prim_nid", "NID", "the peer's primary NID", .letter = 'k'),
    [OPTION_NON_MR] = FLAG("non_mr", "", "the peer is not multi-rail", .letter = 'm'),
    [OPTION_LOCK_PRIM] =
        FLAG("lock_prim", "", "'peer del' needs --force for the primary NID", .letter = 'l'),
    [OPTION_GATEWAY] = TEXT("gateway", "NID", "the router; also a list, or a range", .letter = 'g'),
    [OPTION_HOP] = TEXT("hop", "N", "the number of routers on the way", .letter = 'c'),
    [OPTION_HOP_COUNT] = TEXT("hop-count", "N", "the same"),
    [OPTION_PRIORITY] = TEXT("priority", "N", "0 is the highest", .letter = 'p'),
    [OPTION_HEALTH_SENSITIVITY] = TEXT("health_sensitivity", "N", IGNORED),
    [OPTION_SRC] = TEXT("src", "PATTERN", "local interfaces: efa, or 10.0.0.*@tcp", .letter = 's'),
    [OPTION_DST] = TEXT("dst", "PATTERN", "peers' interfaces"),
    [OPTION_RTE] =
        TEXT("rte", "PATTERN", "not supported; give the route a priority", .letter = 'r'),
    [OPTION_IDX] = TEXT("idx", "N", "the rule's place in the list, from 0"),
    [OPTION_AUTH_KEY] = TEXT("auth-key", "N", IGNORED),
    [OPTION_TRAFFIC_CLASS] = TEXT("traffic-class", "CLASS", IGNORED),
};

#define NI_OPTIONS (WITH(NET) | WITH(IF) | WITH(NID))

static const struct command commands[] = {
    {"net add", "--net NET --if IF,... | --nid NID | --ip2net RULES [OPTION...]",
     "Add local interfaces", "net add --net efa --if rdmap79s0 --peer-credits 64",
     command_net_change,
     .optional = NI_OPTIONS | WITH(IP2NET) | TUNABLE_OPTIONS | WITH(PEER_BUFFER_CREDITS) |
                 WITH(CPT) | WITH(TOS) | WITH(AUTH_KEY) | WITH(TRAFFIC_CLASS) |
                 WITH(SKIP_MR_ROUTE_SETUP),
     .letters = LETTERS(
         [OPTION_NET] = 'n', [OPTION_IF] = 'i', [OPTION_IP2NET] = 'p', [OPTION_PEER_TIMEOUT] = 't',
         [OPTION_PEER_CREDITS] = 'c', [OPTION_PEER_BUFFER_CREDITS] = 'b', [OPTION_CREDITS] = 'r',
         [OPTION_CPT] = 's', [OPTION_CONNS_PER_PEER] = 'm', [OPTION_SKIP_MR_ROUTE_SETUP] = 'k',
         [OPTION_AUTH_KEY] = 'a', [OPTION_TRAFFIC_CLASS] = 'T')},
    {"net del", "--net NET [--if IF,...] | --nid NID",
     "Remove a network, or some of its interfaces", "net del --net tcp --if ens6",
     command_net_change, .optional = NI_OPTIONS},
    {"net set", "--net NET [--if IF,...] | --nid NID | --all OPTION...", "Tune local interfaces",
     "net set --net tcp --conns-per-peer 4", command_net_change,
     .optional = NI_OPTIONS | WITH(ALL) | TUNABLE_OPTIONS | WITH(HEALTH) | WITH(LND_TIMEOUT),
     .letters = LETTERS([OPTION_ALL] = 'a', [OPTION_NET] = 'i', [OPTION_LND_TIMEOUT] = 'l',
                        [OPTION_CONNS_PER_PEER] = 'm', [OPTION_NID] = 'n', [OPTION_HEALTH] = 't')},
    {"peer add", "--prim_nid NID [--nid NIDS] [--non_mr]", "Describe a peer, or add NIDs to one",
     "peer add --prim_nid 10.0.1.7@tcp --nid '1.7.[79-80].0@efa'", command_peer_change,
     .optional = WITH(PRIM_NID) | WITH(NID) | WITH(NON_MR) | WITH(LOCK_PRIM),
     .letters = LETTERS([OPTION_PRIM_NID] = 'k', [OPTION_NID] = 'n', [OPTION_NON_MR] = 'm',
                        [OPTION_LOCK_PRIM] = 'l')},
    {"peer del", "--prim_nid NID [--nid NIDS]", "Forget a peer, or some of its NIDs",
     "peer del --prim_nid 10.0.1.7@tcp", command_peer_change, .required = WITH(PRIM_NID),
     .optional = WITH(NID) | WITH(FORCE),
     .letters = LETTERS([OPTION_PRIM_NID] = 'k', [OPTION_NID] = 'n', [OPTION_FORCE] = 'f')},
    {"peer list", "", "List the peers' primary NIDs", "peer list", .run = peer_list},
    {"discover", "NID...", "Learn the NIDs of peers now", "discover '10.0.1.[2-9]@tcp'",
     command_discover, .optional = WITH(FORCE), .least_operands = 1, .most_operands = INT_MAX,
     .nid_operands = INT_MAX},
    {"route add", "--net NET --gateway NID [--hop N] [--priority N]",
     "Add a route to a remote network", "route add --net o2ib --gateway 10.0.0.254@tcp",
     command_route_change, .required = WITH(NET) | WITH(GATEWAY),
     .optional = WITH(HOP) | WITH(HOP_COUNT) | WITH(PRIORITY) | WITH(HEALTH_SENSITIVITY)},
    {"route del", "--net NET [--gateway NID]", "Remove routes",
     "route del --net o2ib --gateway 10.0.0.254@tcp", command_route_change, .required = WITH(NET),
     .optional = WITH(GATEWAY)},
    {"udsp add", "[--src PATTERN] [--dst PATTERN] --priority N [--idx N]",
     "Add a UDSP selection rule", "udsp add --src tcp1 --priority 0", command_udsp_add,
     .optional = WITH(SRC) | WITH(DST) | WITH(RTE) | WITH(PRIORITY) | WITH(IDX),
     .letters = LETTERS([OPTION_SRC] = 's', [OPTION_DST] = 'd', [OPTION_RTE] = 'r',
                        [OPTION_PRIORITY] = 'p', [OPTION_IDX] = 'i')},
    {"udsp del", "--idx N | --all", "Remove UDSP selection rules", "udsp del --idx 0",
     command_udsp_del, .optional = WITH(IDX) | WITH(ALL),
     .letters = LETTERS([OPTION_IDX] = 'i', [OPTION_ALL] = 'a')},
    {"set routing", "0 | 1", "Stop or start forwarding between networks", "set routing 1",
     command_set_routing, .least_operands = 1, .most_operands = 1},
    {"set", "KEY VALUE", "Change a key of the section global or efalnetd", "set retry_count 0",
     command_set, .least_operands = 2, .most_operands = 2},
    {"global show", "", "Print the global settings", "global show", global_show,
     .optional = WITH(VERBOSE)},
};

const struct command_group change_commands = {CHANGE_TITLE, options, commands,
                                              ARRAY_LENGTH(commands)};
