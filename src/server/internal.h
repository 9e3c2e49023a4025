/* The server's state, which its sessions share. */
#pragma once

#include "server/session.h"

#include <sys/un.h>

/* A worker's sessions that may hold more than they need. */
struct trim_list {
    _Alignas(CACHE_LINE) struct cds_list_head sessions;
    struct timer timer;
};

struct server {
    /* The control thread's. */
    struct lnet_node *node;
    struct server_policy policy;
    struct sockaddr_un address;
    ev_io listener; /* its descriptor is -1 once stopped */
    struct timer resume;
    struct closer *closer; /* for those that are turned away */
    struct cds_list_head users;
    struct cds_list_head sessions;
    unsigned session_count;
    struct cds_list_head calls;
    struct flush run_call;
    struct task next_call;
    bool next_call_is_posted;
    struct control_table extra_commands;
    unsigned load[LNET_WORKERS_MAX];

    /* A user's number in the high half; in the low, how many of its sessions claim the portal. */
    _Atomic uint64_t portal_owners[LNET_PORTALS];
    struct trim_list trim_lists[LNET_WORKERS_MAX];
};

void server_init_calls(struct server *server);
void trim_list_init(struct trim_list *trim_list);
