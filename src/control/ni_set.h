/* The NI manager's state, shared by ni_manager.c and ni_change.c. */
#pragma once

#include "control/ni_manager.h"

#include "lnet/lnd_list.h"

/* A configured interface, and its NI while it is open. */
struct managed_ni {
    const struct lnet_lnd *lnd;
    uint64_t workers;
    uint8_t software_index;
    struct lnet_ni *ni;    /* NULL until it is open */
    struct error reported; /* why it is not open, so that each cause is logged once */
    nanos reopen_at;       /* 0 unless it has failed */
    nanos retry_at;        /* when a device that could not be opened is tried again */
    nanos retry_pause;
    bool stays;                         /* during a change: it is in both sets */
    const struct lnd_ni_config *config; /* in its set's `configs` */
};

/* The interfaces of one configuration, in its order. It points into itself, so it is not copied. */
struct ni_set {
    struct lnd_plan plan;
    uint32_t settings[LNDS_MAX][LND_PARAMETERS_MAX];
    size_t count;
    struct lnd_ni_config configs[CONFIG_NIS_MAX];
    struct managed_ni all[CONFIG_NIS_MAX];
};

struct ni_manager {
    struct lnet_node *node;
    struct netifs *netifs;
    struct timer retry;
    json_t *endpoints; /* the last of each interface, by its name */
    struct ni_set sets[2];
    struct ni_set *current;
    struct ni_set *next; /* during a change */
    bool making_room;    /* a change has closed interfaces, and will be tried again */
};

int managed_ni_open(struct ni_manager *manager, const struct ni_set *set,
                    struct managed_ni *interface, struct error *error);
void managed_ni_close(struct managed_ni *interface);

/* Opens what is missing, and follows links and failures. It takes the NI manager. */
void ni_manager_refresh(void *context);
