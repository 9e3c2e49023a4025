/* The commands that show what the node does. */
#include "ctl/command.h"
#include "ctl/watch/watch.h"

static const struct command commands[] = {
    {"net show", "[--net NET] [-v [N]]", "List the local interfaces", "net show --net efa -v",
     command_show, .optional = WITH(NET) | WITH(VERBOSE)},
    {"peer show", "[--nid NID] [-v [N]]", "List the peers", "peer show -v", command_show,
     .optional = WITH(NID) | WITH(VERBOSE)},
    {"conn show", "[--net NET] [--nid NID] [-v]", "List the connections", "conn show",
     command_conn_show, .optional = WITH(NET) | WITH(NID) | WITH(VERBOSE)},
    {"route show", "[--net NET] [-v]", "List the routes", "route show -v", command_show,
     .optional = WITH(NET) | WITH(VERBOSE)},
    {"udsp show", "[-v]", "List the selection rules", "udsp show", command_show,
     .optional = WITH(VERBOSE)},
    {"stats show", "[-v]", "Print the node's counters", "stats show", command_show,
     .optional = WITH(VERBOSE)},
};

const struct command_group watch_commands = {"See what the node does", NULL, commands,
                                             LENGTH_OF(commands)};
