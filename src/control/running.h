/* The configuration that is in force, and the one way to change it. For the control thread. */
#pragma once

#include "control/ni_manager.h"
#include "control/reading.h"
#include "control/service.h"

#include "server/server.h"

struct config_file {
    const char *path;
    bool is_optional; /* if it is missing, it counts as empty */
    char noted[sizeof(struct config){0}.note];
};

/* Logs what it has ignored. A note that the last reading had too is dropped. */
int config_file_load(struct config_file *file, struct config *config, struct error *error);

/* The change is being read. NI_MANAGER_RETRY is the other result that is not final. */
#define RUNNING_READING 3

/* A queued change. Changes are made one at a time, while no NI is being removed. */
struct running_change {
    struct cds_list_head node;
    /* Calls running_edit() or running_reload(). It runs again until the result is final. */
    int (*make)(struct running_change *change);
    /* Runs once the NIs that the change has closed are gone. It may free the change. */
    void (*finish)(struct running_change *change, int status);
    bool is_made;
    int status;
};

struct running {
    struct config config;
    struct config_file file;
    bool has_started;
    bool is_leaving;             /* the daemon will stop once it has stopped routing */
    struct error reload_failure; /* empty unless the last reload failed */
    struct lnet_node *node;
    struct server *server;
    struct service *service;
    struct ni_manager *ni_manager; /* NULL once the daemon is stopping */
    struct cds_list_head changes;
    struct timer next_change;
    struct reading *reading; /* for the first of the changes, or NULL */
};

/* `node` must be set. */
void running_init(struct running *running);

void running_submit(struct running *running, struct running_change *change);

/* Closes the NI manager, and finishes the changes that are left. */
void running_stop(struct running *running);

/* What lnet_node_create() needs of a configuration. */
struct lnet_settings running_settings(const struct config *config);

/* Takes over `wanted`, and makes the node match it: all of it, or after a failure none. */
int running_apply(struct running *running, struct config *wanted, struct error *error);

/* These make the configuration for running_apply(). */
int running_edit(struct running *running, const struct config_change *change, struct error *error);
int running_reload(struct running *running, struct error *error);

/* Returns 0, or -ESHUTDOWN if the daemon is stopping. */
int running_check(const struct running *running, struct error *error);
