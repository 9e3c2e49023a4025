/* The commands that show what the node does. */
#include "efalnetctl/command.h"
#include "efalnetctl/watch/watch.h"

#define TITLE "See what the node does"

static const struct option_spec options[OPTION_LIMIT] = {
    [OPTION_NET] = {"net", "NET", "only this network, such as efa or tcp1", VALUE_TEXT,
                    .letter = 'n'},
    [OPTION_NID] = {"nid", "NIDS", "only to these NIDs, such as 10.0.0.[1-4]@tcp",
                    .kind = VALUE_TEXT},
    [OPTION_COUNT] = {"count", "N", "end after N intervals", VALUE_NUMBER, 1, .most = UINT64_MAX},
    [OPTION_GATEWAY] = {"gateway", "NIDS", "only through these NIDs, such as 10.0.0.[1-4]@tcp",
                        VALUE_TEXT, .letter = 'g'},
    [OPTION_HOP] = {"hop", "N", "only with this many hops", VALUE_C_NUMBER, 1, 255, 'c'},
    [OPTION_HOP_COUNT] = {"hop-count", "N", "the same as --hop", VALUE_C_NUMBER, 1, .most = 255},
    [OPTION_PRIORITY] = {"priority", "N", "only with this priority", VALUE_C_NUMBER, 0, UINT32_MAX,
                         'p'},
    [OPTION_IDX] = {"idx", "N", "only the rule at this place, from 0", VALUE_C_NUMBER, 0, INT32_MAX,
                    'i'},
    [OPTION_INTERVAL] = {"interval", "S", "seconds over which each rate is taken (default 1)",
                         .kind = VALUE_SECONDS},
    [OPTION_LISTEN] = {"listen", "[ADDRESS:]PORT", "serve /metrics, on 127.0.0.1 by default",
                       .kind = VALUE_TEXT},
};

static const struct command commands[] = {
    {"status", "", "Summarise the node on one screen, with what needs attention", "status",
     .run = command_status},
    {"top", "[--interval S] [--count N]", "Show live rates by peer", "top --interval 2 --count 5",
     command_top, .optional = WITH(INTERVAL) | WITH(COUNT)},
    {"metrics", "[--listen [ADDRESS:]PORT]", "Print or serve metrics for Prometheus", "metrics",
     command_metrics, .optional = WITH(LISTEN)},
    {"net show", "[--net NET] [-v [N]]", "List the local interfaces", "net show --net efa -v",
     command_show, .optional = WITH(NET) | WITH(VERBOSE)},
    {"route show", "[--net NET] [--gateway NIDS] [--hop N] [--priority N] [-v]", "List the routes",
     "route show -v", command_show,
     .optional =
         WITH(NET) | WITH(GATEWAY) | WITH(HOP) | WITH(HOP_COUNT) | WITH(PRIORITY) | WITH(VERBOSE),
     .unread = NUMBER_FILTERS},
    {"routing show", "", "Say whether the node routes, and how much of its buffers is free",
     "routing show", .run = command_routing_show},
    {"udsp show", "[--idx N]", "List the UDSP selection rules", "udsp show", command_show,
     .optional = WITH(IDX) | WITH(VERBOSE), .unread = NUMBER_FILTERS},
    {"client show", "[-v]", "List the clients, with their portals and memory", "client show",
     command_client_show, .optional = WITH(VERBOSE)},
    {"op show", "[-v]", "List the unfinished PUTs and GETs, with their state and age", "op show",
     command_op_show, .optional = WITH(VERBOSE)},
    {"conn show", "[--net NET] [--nid NIDS] [-v]", "List the connections", "conn show",
     command_conn_show, .optional = WITH(NET) | WITH(NID) | WITH(VERBOSE)},
    {"conn close", "[--net NET] [--nid NIDS]", "Close connections; the next message makes new ones",
     "conn close --nid 10.0.0.2@tcp", command_conn_close, .optional = WITH(NET) | WITH(NID)},
    {"stats show", "", "Print the node's counters", "stats show", command_stats_show,
     .optional = WITH(VERBOSE)},
    {"stats transfers", "", "Print the time that transfers spend in each state, by size",
     "stats transfers", .run = command_stats_transfers},
    {"stats reset", "", "Set the counters and timings to zero", "stats reset",
     .run = command_stats_reset},
};

const struct command_group watch_commands = {TITLE, options, commands, ARRAY_LENGTH(commands)};

/* A group of their own, because here lnetctl's -n is --nid. */
static const struct option_spec peer_options[OPTION_LIMIT] = {
    [OPTION_NID] = {"nid", "NIDS", "only the peers with these NIDs, such as 10.0.0.[1-4]@tcp",
                    VALUE_TEXT, .letter = 'n'},
};

static const struct command peer_commands[] = {
    {"peer show", "[--nid NIDS] [-v [N]]", "List the peers", "peer show -v", command_show,
     .optional = WITH(NID) | WITH(VERBOSE)},
    {"peer path", "NID [-v]", "Say which path traffic to a NID takes, and why",
     "peer path 10.0.0.2@tcp", command_peer_path, .optional = WITH(VERBOSE), .nid_operands = 1,
     .least_operands = 1, .most_operands = 1},
};

const struct command_group watch_peer_commands = {TITLE, peer_options, peer_commands,
                                                  ARRAY_LENGTH(peer_commands)};
