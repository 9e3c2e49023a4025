/* What the commands that show the node share. */
#pragma once

#include "efalnetctl/ctl.h"

enum {
    OPTION_GATEWAY = OPTION_OWN,
    OPTION_HOP,
    OPTION_HOP_COUNT,
    OPTION_PRIORITY,
    OPTION_IDX,
    OPTION_INTERVAL,
    OPTION_LISTEN,
};

/* As in lnetctl, these take -1 for any. */
#define NUMBER_FILTERS (WITH(HOP) | WITH(HOP_COUNT) | WITH(PRIORITY) | WITH(IDX))

int command_show(struct session *session);
int command_routing_show(struct session *session);
int command_stats_show(struct session *session);
int command_stats_transfers(struct session *session);
int command_stats_reset(struct session *session);
int command_conn_show(struct session *session);
int command_conn_close(struct session *session);
int command_client_show(struct session *session);
int command_op_show(struct session *session);
int command_peer_path(struct session *session);
int command_status(struct session *session);
int command_top(struct session *session);
int command_metrics(struct session *session);

/* status.c: the tree that `status --json` prints. */
int status_fetch(struct session *session, json_t **tree);

/* status.c: a line on the `router` of an answer, without its newline. */
void status_print_router(const json_t *router);

/* metrics.c: writes nothing unless it succeeds. */
int metrics_write(struct session *session, FILE *stream);
void metrics_write_absence(FILE *stream);

/* exporter.c */
OPTIONAL int metrics_serve(struct session *session);
