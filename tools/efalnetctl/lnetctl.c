/* The commands of lnetctl and lctl that scripts use, and that no other group has a place for. */
#include "config/nid_range.h"
#include "efalnetctl/command.h"
#include "wire/nid_pattern.h"

#include <limits.h>

#define FULL_HEALTH 1000
#define UNREACHABLE UINT64_MAX

enum {
    OPTION_ALL = OPTION_OWN,
    OPTION_LARGE,
    OPTION_LOCAL,
    OPTION_PEER,
    OPTION_HEALTH,
    OPTION_STATE,
};

/* The list that a show command gives under `key`. The caller releases it. */
static int fetch_list(struct session *session, const char *command, const char *key, json_t **list)
{
    json_t *tree;
    int status =
        session_control(session, json_pack("{s:s, s:i}", "command", command, "verbose", 2), &tree);

    if (status)
        return status;
    *list = json_incref(json_object_get(tree, key));
    json_decref(tree);
    return EXIT_SUCCESS;
}

/* The NIs of all networks, which begin with 0@lo, or those of all peers. */
static int fetch_nis(struct session *session, bool local, json_t **nis)
{
    json_t *list;
    int status =
        fetch_list(session, local ? "net show" : "peer show", local ? "net" : "peer", &list);

    if (status)
        return status;
    *nis = json_array();
    for (size_t i = 0; i < json_array_size(list) && !status; i++)
        if (json_array_extend(
                *nis, json_object_get(json_array_get(list, i), local ? "local NI(s)" : "peer ni")))
            status = FAILURE("out of memory");
    json_decref(list);
    if (status)
        json_decref(*nis);
    return status;
}

static int configure(struct session *session)
{
    json_t *nis;
    int status = fetch_nis(session, true, &nis);

    if (status)
        return status;
    bool has_interface = json_array_size(nis) > 1;

    json_decref(nis);
    if (session->arguments.given & WITH(LARGE))
        complain(
            "ignoring --large: large NIDs always work, and 'set nids large' gives EFA such NIDs");
    /* The daemon's file stands for the modules' options. */
    if (session->arguments.given & WITH(ALL) && !has_interface)
        return session_ask(session, "reload", NULL);
    if (!(session->arguments.given & WITH(LARGE)))
        complain("there is nothing to do: LNet is configured while efalnetd runs");
    return EXIT_SUCCESS;
}

static int unconfigure(struct session *session)
{
    return session_ask(session, session->command, NULL);
}

/* Prints the NIDs one a line, and releases them. */
static int print_nids(const struct session *session, json_t *nids)
{
    if (session->arguments.given & WITH(JSON))
        return output_tree(session, json_pack("{s:o}", "nids", nids), INDENT_NARROW);
    for (size_t i = 0; i < json_array_size(nids); i++)
        puts(json_string_value(json_array_get(nids, i)));
    json_decref(nids);
    return EXIT_SUCCESS;
}

static int list_nids(struct session *session)
{
    const struct arguments *arguments = &session->arguments;
    json_t *nis;

    if (arguments->word_count && strcmp(arguments->words[0], "all") != 0)
        return MISUSE("unexpected '%s'; usage: efalnetctl list_nids [all]", arguments->words[0]);
    int status = fetch_nis(session, true, &nis);

    if (status)
        return status;
    json_t *nids = json_array();
    for (size_t i = arguments->word_count ? 0 : 1; i < json_array_size(nis); i++)
        json_array_append(nids, json_object_get(json_array_get(nis, i), "nid"));
    json_decref(nis);
    return print_nids(session, nids);
}

/* As LNetDist(): this node, then local networks, then routes by their hops. Order breaks a tie. */
static uint64_t distance_to(const struct nid *nid, const json_t *nis, const json_t *routes)
{
    uint64_t least = UNREACHABLE;
    struct nid own;
    net_id net;

    for (size_t i = 0; i < json_array_size(nis); i++)
        if (!nid_parse(text_in(json_array_get(nis, i), "nid"), &own) &&
            nid_net(&own) == nid_net(nid))
            least = MIN(least, nid_equal(&own, nid) ? i != 0 : UINT64_C(1) << 32 | i);
    for (size_t i = 0; i < json_array_size(routes); i++) {
        const json_t *route = json_array_get(routes, i);
        uint64_t hops = (uint64_t)MAX(integer_in(route, "hop"), 1);

        if (!net_parse(text_in(route, "net"), &net) && net == nid_net(nid))
            least = MIN(least, (hops + 1) << 32 | i);
    }
    return least;
}

static int which_nid(struct session *session)
{
    struct nid_range range = {0};
    json_t *nis;
    json_t *routes = NULL;
    int status = parse_nid_ranges(&session->arguments, &range);

    if (status || (status = fetch_nis(session, true, &nis)))
        return status;
    status = fetch_list(session, "route show", "route", &routes);

    const struct nid *nearest = NULL;
    uint64_t least = UNREACHABLE;
    for (size_t i = 0; i < range.count; i++) {
        uint64_t distance = distance_to(&range.nids[i], nis, routes);

        nearest = distance < least ? &range.nids[i] : nearest;
        least = MIN(least, distance);
    }
    json_decref(nis);
    json_decref(routes);
    if (!status && !nearest)
        return FAILURE("no network or route of this node leads to any of these NIDs");
    return status ? status : print_nids(session, json_pack("[s]", nid_text(nearest).text));
}

static int debug_recovery(struct session *session)
{
    bool local = session->arguments.given & WITH(LOCAL);
    json_t *nis;

    if (local == ((session->arguments.given & WITH(PEER)) != 0))
        return MISUSE("give --local or --peer");
    int status = fetch_nis(session, local, &nis);

    if (status)
        return status;
    json_t *queue = json_object();
    for (size_t i = local; i < json_array_size(nis); i++) {
        json_t *ni = json_array_get(nis, i);
        char key[32];

        snprintf(key, sizeof key, "nid-%zu", json_object_size(queue));
        if (integer_in(json_object_get(ni, "health stats"), "health value") < FULL_HEALTH)
            json_object_set(queue, key, json_object_get(ni, "nid"));
    }
    if (json_object_size(queue) || session->arguments.given & WITH(JSON))
        status = output_tree(
            session, json_pack("{s:O}", local ? "Local NI recovery" : "Peer NI recovery", queue),
            INDENT_MEDIUM);
    json_decref(queue);
    json_decref(nis);
    return status;
}

static int debug_peer(struct session *session)
{
    const char *nid = session->arguments.text[OPTION_NID];
    json_t *tree;
    int status = parse_nid(nid, &(struct efalnet_nid){0});

    if (!status)
        status = session_control(
            session, json_pack("{s:s, s:s, s:i}", "command", "peer show", "nid", nid, "verbose", 3),
            &tree);
    return status ? status : output_tree(session, tree, INDENT_WIDE);
}

static int debug_nidlist(struct session *session)
{
    const struct arguments *arguments = &session->arguments;
    const char *list = arguments->words[0];
    struct nid nid = nid_any;
    bool matches = false;
    const char *cause = arguments->word_count > 1 ? nid_parse(arguments->words[1], &nid) : NULL;

    if (cause)
        return MISUSE("'%s' is not a NID: %s", arguments->words[1], cause);
    const char *rest = list;
    do {
        struct nid_pattern pattern;
        char item[sizeof pattern.text + 1];
        size_t length = range_item_length(rest, ", ");

        snprintf(item, sizeof item, "%.*s", (int)length, rest);
        if ((cause = nid_pattern_parse(item, &pattern)))
            return FAILURE("'%s' is not a range of NIDs: %s", item, cause);
        matches |= nid_pattern_matches(&pattern, &nid);
        rest += length + strspn(rest + length, ", ");
    } while (*rest);
    printf("nidlist parsed to: %s\n", list);
    if (arguments->word_count > 1)
        printf("%s %s nidlist %s\n", arguments->words[1], matches ? "matches" : "does not match",
               list);
    return EXIT_SUCCESS;
}

static int peer_set(struct session *session)
{
    const struct arguments *arguments = &session->arguments;

    if (arguments->given & WITH(STATE))
        return FAILURE("a peer's state follows from discovery here; 'peer del' starts that anew");
    if (!(arguments->given & WITH(HEALTH)) ||
        !(arguments->given & WITH(ALL)) == !(arguments->given & WITH(NID)))
        return MISUSE("give --health N, and either --nid NID or --all");
    return session_control(session,
                           json_pack("{s:s, s:s*, s:i}", "command", "peer health", "nid",
                                     arguments->text[OPTION_NID], "health",
                                     (int)arguments->number[OPTION_HEALTH]),
                           NULL);
}

static int leave_host(struct session *session)
{
    complain("ignoring %s: efalnetd leaves the host's routes and sysctls to its network manager",
             session->command);
    return EXIT_SUCCESS;
}

static int cpt_of_nid(struct session *session)
{
    (void)session;
    return FAILURE("there are no CPU partitions here; 'conn show' names each connection's worker");
}

static int service_id(struct session *session)
{
    (void)session;
    return FAILURE(
        "the service ID comes from the kernel module ko2iblnd; run lnetctl where that is "
        "loaded");
}

static const struct option_spec options[OPTION_LIMIT] = {
    [OPTION_NID] = {"nid", "NID", "the peer's NID", .kind = VALUE_TEXT},
    [OPTION_ALL] = {"all", "", "every one", .letter = 'a'},
    [OPTION_LARGE] = {"large", "", "for the kernel only, and ignored", .letter = 'l'},
    [OPTION_LOCAL] = {"local", "", "this node's interfaces", .kind = VALUE_NONE},
    [OPTION_PEER] = {"peer", "", "peers' interfaces", .kind = VALUE_NONE},
    [OPTION_HEALTH] = {"health", "N", "from 0 to 1000, which is full health", VALUE_C_NUMBER,
                       .most = FULL_HEALTH},
    [OPTION_STATE] = {"state", "N", "not supported", .kind = VALUE_TEXT},
};

static const struct command commands[] = {
    {"lnet configure", "[--all]", "Check that the daemon runs; --all undoes 'lnet unconfigure'",
     "lnet configure --all", configure, .optional = WITH(ALL) | WITH(LARGE)},
    {"lnet unconfigure", "", "Remove all interfaces, peers, routes and UDSPs", "lnet unconfigure",
     .run = unconfigure},
    {"list_nids", "[all]", "Print this node's NIDs, one a line", "list_nids", list_nids,
     .most_operands = 1},
    {"which_nid", "NID...", "Print the nearest of these NIDs",
     "which_nid 10.0.0.2@tcp 10.1.0.2@tcp1", which_nid, .least_operands = 1,
     .most_operands = INT_MAX, .nid_operands = INT_MAX},
    {"debug recovery", "--local | --peer", "List the interfaces that are below full health",
     "debug recovery --peer", debug_recovery, .optional = WITH(LOCAL) | WITH(PEER),
     .letters = LETTERS([OPTION_LOCAL] = 'l', [OPTION_PEER] = 'p')},
    {"debug peer", "--nid NID", "Print one peer in detail", "debug peer --nid 10.0.0.2@tcp",
     debug_peer, .required = WITH(NID), .letters = LETTERS([OPTION_NID] = 'k')},
    {"debug nidlist", "NIDS [NID]", "Check a list of NID ranges, and match a NID against it",
     "debug nidlist '10.0.0.[2-9]@tcp' 10.0.0.4@tcp", debug_nidlist, .least_operands = 1,
     .most_operands = 2},
    {"peer set", "--nid NID | --all --health N", "Set the health of the paths to peers",
     "peer set --all --health 1000", peer_set,
     .optional = WITH(NID) | WITH(ALL) | WITH(HEALTH) | WITH(STATE),
     .letters = LETTERS([OPTION_ALL] = 'a', [OPTION_NID] = 'n', [OPTION_STATE] = 's',
                        [OPTION_HEALTH] = 't')},
    {"setup-mrrouting", "", "Does nothing: the host's routes are left alone", "setup-mrrouting",
     .run = leave_host},
    {"setup-sysctl", "", "Does nothing: the host's sysctls are left alone", "setup-sysctl",
     .run = leave_host},
    {"cpt-of-nid", "NID...", "Fails: there are no CPU partitions", "cpt-of-nid 10.0.0.2@tcp",
     cpt_of_nid, .most_operands = INT_MAX},
    {"service-id", "", "Fails: it belongs to a kernel module", "service-id", .run = service_id},
};

const struct command_group lnetctl_commands = {"For scripts written for lnetctl and lctl", options,
                                               commands, ARRAY_LENGTH(commands)};
