/*
 * What the daemon tells systemd: its state, a line of status, and that its threads are alive.
 * Without a service manager it does nothing. Every call belongs to the control thread.
 */
#pragma once

#include "lnet/core/node.h"

/* A task that a worker answers by running it. */
struct service_probe {
    struct task task;
    _Atomic bool unanswered;
};

/* It starts zeroed, and must outlive the node: a probe may still be in a worker's task queue. */
struct service {
    struct lnet_node *node;
    struct timer tick;
    nanos watchdog; /* how long systemd waits for a sign of life; 0 is for ever */
    nanos probed_at;
    bool stall_reported;
    bool reload_refused;
    bool owes_ready;      /* these two have not been sent yet */
    nanos owes_reloading; /* when the reload began, or 0 */
    char status[192];
    struct service_probe probes[LNET_WORKERS_MAX];
};

/* Once clients can connect and the workers run. */
void service_ready(struct service *service, struct lnet_node *node);

/* Around a reload of the configuration file, also one that is refused. */
void service_reloading(struct service *service);
void service_reloaded(struct service *service, bool accepted);

void service_stopping(struct service *service);
