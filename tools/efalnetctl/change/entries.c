/* Turns options into an entry of the configuration. */
#include "config/config.h"
#include "config/nid_range.h"
#include "efalnetctl/change/change.h"

#include <ctype.h>
#include <string.h>

static bool is_one_of(option_set options)
{
    return __builtin_popcountll(options) == 1;
}

/* The pieces between commas, as a list. */
static json_t *split(const char *text)
{
    json_t *list = json_array();

    do {
        size_t length = range_item_length(text, ",");

        json_array_append_new(list, json_stringn(text, length));
        text += length;
    } while (*text++);
    return list;
}

/* lnetctl reads --lnd-timeout as decimal, unlike its other numbers. */
static const char *without_leading_zeros(const char *text)
{
    while (text && text[0] == '0' && isdigit((unsigned char)text[1]))
        text++;
    return text;
}

static json_t *pack_tunables(const char *const *text)
{
    return json_pack(
        "{s:{s:s*, s:s*, s:s*, s:s*, s:s*}, s:{s:s*, s:s*, s:s*}}", "tunables", "peer_timeout",
        text[OPTION_PEER_TIMEOUT], "peer_credits", text[OPTION_PEER_CREDITS], "credits",
        text[OPTION_CREDITS], "peer_buffer_credits", text[OPTION_PEER_BUFFER_CREDITS], "CPT",
        text[OPTION_CPT], "lnd tunables", "conns_per_peer", text[OPTION_CONNS_PER_PEER], "tos",
        text[OPTION_TOS], "timeout", without_leading_zeros(text[OPTION_LND_TIMEOUT]));
}

static int check_net_options(const struct session *session)
{
    option_set given = session->arguments.given;
    option_set whole = given & (WITH(IP2NET) | WITH(ALL));
    option_set named = given & (WITH(NET) | WITH(NID) | WITH(IF));
    bool adds = strcmp(session->command, "net add") == 0;

    if (whole ? named
              : !(given & (WITH(NET) | WITH(NID))) || (given & WITH(NID) && given & WITH(IF)) ||
                    (adds && named == WITH(NET)))
        return MISUSE("name the interfaces in one way, such as --net tcp --if eth0; see "
                      "'efalnetctl %s --help'",
                      session->command);
    if (strcmp(session->command, "net set") == 0 &&
        !(given & (TUNABLE_OPTIONS | WITH(HEALTH) | WITH(LND_TIMEOUT))))
        return MISUSE("name a value to set, such as --peer-credits 64");
    if (given & WITH(HEALTH) && given & WITH(IF))
        return MISUSE("give --health with --nid, --net or --all");
    return EXIT_SUCCESS;
}

static int set_health(struct session *session)
{
    const struct arguments *arguments = &session->arguments;

    return session_control(session,
                           json_pack("{s:s, s:s*, s:s*, s:i}", "command", "net health", "net",
                                     arguments->text[OPTION_NET], "nid",
                                     arguments->text[OPTION_NID], "health",
                                     (int)arguments->number[OPTION_HEALTH]),
                           NULL);
}

/* To lnetctl's `net add`, no credits means the default. */
static void drop_zero(struct arguments *arguments, int id)
{
    if (arguments->text[id] && strcmp(arguments->text[id], "0") == 0)
        arguments->text[id] = NULL;
}

static int change_nis(struct session *session)
{
    const char *const *text = session->arguments.text;
    const char *names = text[OPTION_IF];
    const char *net = text[OPTION_NET];

    if (strcmp(session->command, "net add") == 0) {
        drop_zero(&session->arguments, OPTION_CREDITS);
        drop_zero(&session->arguments, OPTION_PEER_CREDITS);
    }
    if (text[OPTION_AUTH_KEY] || text[OPTION_TRAFFIC_CLASS])
        complain("ignoring --auth-key and --traffic-class, which are for kfi networks");
    if (!net && text[OPTION_NID])
        net = strchr(text[OPTION_NID], '@') ? strrchr(text[OPTION_NID], '@') + 1 : "tcp";

    json_t *entry =
        json_pack("{s:s*, s:s*, s:s*, s:o*}", "net type", net, "ip2net", text[OPTION_IP2NET], "nid",
                  text[OPTION_NID], "interfaces", names ? split(names) : NULL);
    json_object_update_new(entry, pack_tunables(text));
    return change_request(session, entry, NULL);
}

int command_net_change(struct session *session)
{
    const char *const *text = session->arguments.text;
    int status = check_net_options(session);

    if (status)
        return status;
    if (!text[OPTION_HEALTH] || session->arguments.given & (TUNABLE_OPTIONS | WITH(LND_TIMEOUT)))
        status = change_nis(session);
    return status || !text[OPTION_HEALTH] ? status : set_health(session);
}

int command_peer_change(struct session *session)
{
    const struct arguments *arguments = &session->arguments;
    const char *nids = arguments->text[OPTION_NID];
    const char *primary = arguments->text[OPTION_PRIM_NID];
    struct nid_range range = {0};

    if (!primary && !nids)
        return MISUSE("name the peer with --prim_nid; see 'efalnetctl peer add --help'");

    const char *cause = primary ? NULL : nid_range_expand(nids, &range);
    if (cause)
        return FAILURE("nid: cannot use '%s': %s", nids, cause);

    json_t *entry =
        json_pack("{s:s, s:o*}", "primary nid", primary ? primary : nid_text(&range.nids[0]).text,
                  "Multi-Rail", arguments->given & WITH(NON_MR) ? json_false() : NULL);
    if (arguments->given & (WITH(LOCK_PRIM) | WITH(FORCE)))
        json_object_set_new(entry, arguments->given & WITH(FORCE) ? "force" : "lock_prim",
                            json_true());
    if (nids)
        json_object_set_new(entry, "peer ni", json_pack("[{s:s}]", "nid", nids));
    return change_request(session, entry, NULL);
}

int command_route_change(struct session *session)
{
    const char *const *text = session->arguments.text;

    return change_request(session,
                          json_pack("{s:s, s:s*, s:s*, s:s*, s:s*}", "net", text[OPTION_NET],
                                    "gateway", text[OPTION_GATEWAY], "hop",
                                    text[OPTION_HOP] ? text[OPTION_HOP] : text[OPTION_HOP_COUNT],
                                    "priority", text[OPTION_PRIORITY], "health_sensitivity",
                                    text[OPTION_HEALTH_SENSITIVITY]),
                          NULL);
}

int command_udsp_add(struct session *session)
{
    const char *const *text = session->arguments.text;

    if (!text[OPTION_SRC] && !text[OPTION_DST] && !text[OPTION_RTE])
        return MISUSE("give --src, --dst or both; see 'efalnetctl udsp add --help'");
    return change_request(session,
                          json_pack("{s:s*, s:s*, s:s*, s:s*, s:s*}", "src", text[OPTION_SRC],
                                    "dst", text[OPTION_DST], "rte", text[OPTION_RTE], "priority",
                                    text[OPTION_PRIORITY], "idx", text[OPTION_IDX]),
                          NULL);
}

int command_udsp_del(struct session *session)
{
    const char *index = session->arguments.text[OPTION_IDX];

    if (!is_one_of(session->arguments.given & (WITH(IDX) | WITH(ALL))))
        return MISUSE("give --idx N or --all");
    return change_request(session, json_pack("{s:s}", "idx", index ? index : "-1"), NULL);
}

/* lnetctl's settings for routers have sections of their own. */
static json_t *pack_setting(const char *key, const char *value)
{
    const char *dot = strchr(key, '.');
    const char *buffers = strstr(key, "_buffers");

    if (strcmp(key, "routing") == 0)
        return json_pack("{s:{s:s}}", "routing", "enable", value);
    if (buffers)
        return json_pack("{s:{s%:s}}", "buffers", key, (size_t)(buffers - key), value);
    if (dot)
        return json_pack("{s:{s%:{s:s}}}", "efalnetd", key, (size_t)(dot - key), dot + 1, value);
    return json_pack("{s:{s:s}}", config_section_of(key), key, value);
}

int command_set(struct session *session)
{
    char *const *words = session->arguments.words;

    return change_request(session, pack_setting(words[0], words[1]), NULL);
}

int command_set_routing(struct session *session)
{
    session->command = "set"; /* the name that the daemon knows */
    return change_request(session, pack_setting("routing", session->arguments.words[0]), NULL);
}
