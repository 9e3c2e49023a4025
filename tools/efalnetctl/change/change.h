/* The commands that change the node. Values are sent as text, and checked as in the file. */
#pragma once

#include "efalnetctl/ctl.h"

enum change_option {
    OPTION_IF = OPTION_OWN,
    OPTION_IP2NET,
    OPTION_ALL,
    OPTION_PEER_TIMEOUT,
    OPTION_PEER_CREDITS,
    OPTION_CREDITS,
    OPTION_CONNS_PER_PEER,
    OPTION_PEER_BUFFER_CREDITS,
    OPTION_CPT,
    OPTION_TOS,
    OPTION_LND_TIMEOUT,
    OPTION_HEALTH,
    OPTION_SKIP_MR_ROUTE_SETUP,
    OPTION_PRIM_NID,
    OPTION_NON_MR,
    OPTION_LOCK_PRIM,
    OPTION_GATEWAY,
    OPTION_HOP,
    OPTION_HOP_COUNT,
    OPTION_PRIORITY,
    OPTION_HEALTH_SENSITIVITY,
    OPTION_SRC,
    OPTION_DST,
    OPTION_RTE,
    OPTION_IDX,
    OPTION_AUTH_KEY,
    OPTION_TRAFFIC_CLASS,
};

#define CHANGE_TITLE "Change the node"

#define TUNABLE_OPTIONS \
    (WITH(PEER_TIMEOUT) | WITH(PEER_CREDITS) | WITH(CREDITS) | WITH(CONNS_PER_PEER))

/* Sends the session's command with these keys, which it releases. `answer` may be NULL. */
int change_request(struct session *session, json_t *keys, json_t **answer);

int command_discover(struct session *session);

/* exec.c */

/* Runs the sections `ping` and `discover` of a file. */
int import_exec(struct session *session, const char *name, const struct input *input);

/* entries.c */

int command_net_change(struct session *session);
int command_peer_change(struct session *session);
int command_route_change(struct session *session);
int command_udsp_add(struct session *session);
int command_udsp_del(struct session *session);
int command_set(struct session *session);
int command_set_routing(struct session *session);
