/* The nodes, started and stopped as the daemon does it, and the scheduling of their threads. */
#pragma once

#include "core.h"
#include "fabric.h"
#include "lib/stack.h"
#include "lnet/diag/fault.h"

#define WORKERS_MAX 3U
#define TCP_NETS 3U

/* Far longer than any time-out of a run. */
#define RECOVERY_TIME (120 * SECOND)

struct host_plan {
    struct lnet_settings settings; /* but for the clocks and the seed */
    struct lnet_tunables tunables;
    unsigned rails;
    bool has_server;   /* which its last client goes through */
    unsigned tcp_nets; /* a bit for each; `ip_lnds` may make one o2ib. With tcp0, the rails have
                          small NIDs. */
};

struct thread {
    nanos ready_at; /* NEVER while it has only timers */
    nanos stalled_until;
};

struct host {
    char name;
    struct host_plan plan;
    struct lnet_node *node; /* NULL while it is down */
    struct server *server;
    char socket_path[16];
    bool stopping;
    nanos stop_deadline;
    struct lnet_ni *nis[RAILS_MAX + TCP_NETS]; /* the rails first */
    struct nid nids[RAILS_MAX + TCP_NETS];     /* the last that each had */
    bool is_lost[TCP_NETS];                    /* the RC device of that NI */
    struct thread threads[WORKERS_MAX + 2];
};

struct world {
    struct host hosts[HOSTS_MAX];
    unsigned host_count;
    unsigned split_rate; /* one buffer in so many has two slices */
    bool has_o2ib;
    enum ip_lnd {
        IP_TCP,
        IP_ROCE,
        IP_IWARP,
    } ip_lnds[TCP_NETS];
    bool is_routed;
    bool is_small;        /* the limits leave no room for a whole MTU */
    bool has_dead_rails;  /* so a request must leave the choice of its path to LNet */
    nanos longest_wakeup; /* from when a thread has work until it runs */
    const struct worker *running;
    unsigned iterations;
};

extern struct world world;

static inline bool host_is_up(const struct host *host)
{
    return host->node && !host->stopping;
}

static inline bool host_is_router(const struct host *host)
{
    return host->plan.settings.router_memory != 0;
}

static inline net_id world_net(unsigned net)
{
    return net_make(world.ip_lnds[net] == IP_TCP ? NET_TYPE_TCP : NET_TYPE_O2IB, (uint16_t)net);
}

static inline struct host *draw_host(void)
{
    return &world.hosts[draw(world.host_count)];
}

static inline struct adapter *host_adapter(const struct host *host, unsigned rail)
{
    return &fabric.adapters[(host - world.hosts) * RAILS_MAX + rail];
}

/* host.c */

void world_begin(const struct conditions *conditions, unsigned half_open_rate,
                 nanos longest_wakeup);

/* Stops every host, and checks that nothing is left. */
void world_end(void);

struct host *host_create(const struct host_plan *plan);
struct nid host_tcp_nid(const struct host *host, unsigned net);

/* With those of its interfaces that open. */
void host_start(struct host *host);
void host_open_rail(struct host *host, unsigned rail);

/* Both are for an o2ib NI of a host that is up. */
void host_reopen_o2ib(struct host *host, unsigned net);
void host_close_o2ib(struct host *host, unsigned net, nanos drain_time);

/* At once, as when the time to drain has run out. */
void host_close_rail(struct host *host, unsigned rail);

/* As the daemon does it, whose control thread runs only its tasks meanwhile. It must drain in time.
 */
void host_drain_rail(struct host *host, unsigned rail);

/* Deletes the peer that has this NID, if the host knows one. */
void host_forget(struct host *host, const struct nid *peer);

void host_add_fault(struct host *host, const struct lnet_fault_spec *spec);
void host_remove_faults(struct host *host);

/* Notes that its answers may now be held up for long. */
void host_set_back(const struct host *host);

/* As on SIGTERM. The host is down within 3 s. */
void host_stop(struct host *host);

/* As on SIGKILL, for its peers. It is still taken apart, to see that it can be. */
void host_crash(struct host *host);

/* schedule.c */

/* What the caller does from now on is part of a loop iteration of that worker. */
void world_enter(struct lnet_worker *worker);

void host_stall(struct host *host, unsigned thread, nanos duration);
void world_run_for(nanos duration);

/* Returns false if the time ran out first. */
bool world_run_until(bool (*condition)(void), nanos longest);

/* No message, work request, task or grace period is left. */
bool world_is_quiet(void);

/* Like world_run_for(), but timers fire late while all is quiet, which makes minutes cheap. */
void world_doze(nanos duration);

/* routes.c */

/* One of the host's NIDs that `from` can reach, or the any-NID. */
const struct nid *host_draw_nid(const struct host *host, const struct host *from);

/* Through each router that is its neighbour. Those must have been started before. */
void host_set_routes(struct host *host);
void host_set_routing(struct host *host, bool on);

/* rc.c */

/* Also checks that each key with which a peer can write lies in one live buffer. */
bool rc_peer_may_write(const uint8_t *memory, size_t length);

/* The NI's device is removed, or its address moves. */
void rc_lose(const struct lnet_ni *ni);

/* tcp.c */

void tcp_begin(void);
bool tcp_is_idle(void);

/* Nothing gets to or from the host, until the time has passed or tcp_heal() is called. */
void tcp_cut(const struct host *host, nanos duration);
void tcp_heal(void);

/* Resets one in so many of the host's connections. */
void tcp_reset(const struct host *host, unsigned rate);
