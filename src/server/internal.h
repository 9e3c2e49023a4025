/* The server's state, which its sessions share. */
#pragma once

#include "server/reserve.h"
#include "server/session.h"

#include <sys/un.h>

/* A worker's sessions that may hold unused quota or portals. */
struct trim_list {
    _Alignas(CACHE_LINE) struct cds_list_head sessions;
    struct timer timer;
};

/* A worker's unused reply addresses. */
struct reply_stock {
    _Alignas(CACHE_LINE) uint64_t bits[32]; /* as much as getentropy() gives at once */
    unsigned count;
};

struct server {
    /* One for each worker. */
    struct trim_list trim_lists[LNET_WORKERS_MAX];
    struct reply_stock reply_stocks[LNET_WORKERS_MAX];

    /* The control thread's. */
    struct lnet_node *node;
    struct server_policy policy;
    struct sockaddr_un address;
    ev_io listener;     /* its descriptor is -1 once stopped */
    struct timer grace; /* armed while clients return after a restart */
    struct timer resume;
    struct reserve reserve;
    struct timer refill;
    struct closer *closer; /* for rejected connections */
    struct cds_list_head users;
    struct cds_list_head huge_regions;
    struct cds_list_head sessions;
    unsigned session_count;
    struct cds_list_head callers; /* users whose calls wait */
    struct flush run_step;
    struct task step_ended;
    struct user *last_caller; /* until `step_ended` has run */
    nanos step_began;
    bool step_is_charged;
    bool step_paused_workers;
    bool is_activated; /* the socket is systemd's, and outlives us */
    struct control_table extra_commands;
    unsigned load[LNET_WORKERS_MAX];

    /* The owner's UID in the high half, and the count of its sessions there in the low half. */
    _Atomic uint64_t portal_owners[LNET_PORTALS];
};

/* For the stop, after which no timer may hold a call. */
void server_end_call_delays(struct server *server);

int server_show_operations(struct control_call *call);
