/* The Unix socket through which local programs use the node. For the control thread. */
#pragma once

#include "config/policy.h"
#include "server/control.h"

int server_open(struct lnet_node *node, const char *path, struct server **opened,
                struct error *error);

/* The path that was given, unless systemd has passed a socket. */
const char *server_path(const struct server *server);

/* Makes the portals lazy for a moment, if clients wait at systemd's socket. For the start. */
void server_await_returning_clients(struct server *server);

/* Sets the control commands that live outside the server. */
void server_extend(struct server *server, struct control_table commands);

/* The policy applies to present clients too, but they keep what they already hold. */
void server_set_policy(struct server *server, const struct server_policy *policy);

/* Takes no more clients, and ends each one once its operations have. */
void server_stop(struct server *server);

size_t server_client_count(const struct server *server);

/* After server_stop() and lnet_node_halt(). Also safe on NULL. */
void server_close(struct server *server);
