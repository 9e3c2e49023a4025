/* The configuration that is in force, and the one way to change it. For the control thread. */
#pragma once

#include "control/interfaces.h"
#include "control/service.h"

#include "server/server.h"

struct config_file {
    const char *path;
    bool is_optional; /* if it is missing, it counts as empty */
    char noted[sizeof(struct config){0}.note];
};

/* Logs what it has ignored. A note that the last reading had too is dropped. */
int config_file_load(struct config_file *file, struct config *config, struct error *error);

struct running {
    struct config config;
    struct config_file file;
    bool has_started;
    struct lnet_node *node;
    struct server *server;
    struct service *service;
    struct interfaces *interfaces; /* NULL once the daemon is stopping */
};

/* What lnet_node_create() needs of a configuration. */
struct lnet_settings running_settings(const struct config *config);

/* Takes over `wanted`, and makes the node match it: all of it, or after a failure none. */
int running_apply(struct running *running, struct config *wanted, struct error *error);

/* These make the configuration for running_apply(). */
int running_edit(struct running *running, const struct config_change *change, struct error *error);
int running_reload(struct running *running, struct error *error);

/* Returns 0, or -ESHUTDOWN if the daemon is stopping. */
int running_check(const struct running *running, struct error *error);
