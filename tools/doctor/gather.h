/* Finding the facts. None of this fails: a failure is one more fact. */
#pragma once

#include "config/config.h"
#include "doctor/facts.h"
#include "efalnetctl/ctl.h"
#include "lnd/common/doctor.h"
#include "lnd/efa/frame.h"

/* A GET with a sink too large for a frame is served by a READ, however short its answer. */
#define READ_SIZE (EFA_IMMEDIATE_MAX + 1)
_Static_assert(PING_ROUTE_QUERY_SIZE <= EFA_IMMEDIATE_MAX, "other pings are not");

struct examination {
    struct efalnet *net; /* NULL if the daemon does not answer */
    struct efalnet_region *sink;
    struct config config;
    uint32_t timeout_ms; /* of each step towards the peer */
    struct host_facts host;
    struct peer_facts peer;
    struct route_facts routes;
};

/* host.c. `config_path` and `socket_path` may be NULL, for the defaults. */
void gather_host(struct examination *examination, const char *config_path, const char *socket_path);
void examination_end(struct examination *examination);

/* consult.c. It leaves `net` NULL unless the daemon answers. */
void consult_daemon(struct examination *examination, const char *socket_path);

/* The daemon's answer to a command, about one NID unless that is NULL. NULL if it gives none. */
json_t *ask_daemon(const struct examination *examination, const char *command,
                   const struct nid *nid);

/* Likewise, and frees the request. */
json_t *ask_daemon_with(const struct examination *examination, json_t *request);

/* Zeros if the key holds no NID. */
struct nid nid_in(const json_t *object, const char *key);

/* dry_run.c */
void dry_run_daemon(struct examination *examination);

/* note.c. Beyond the limit, which no daemon reaches, an interface takes the place of the last. */
struct interface_facts *host_add_interface(struct host_facts *host, const char *name, net_id net);

/* `peers` has room for it. It gets room for `count` NIDs, or for none without memory. */
struct known_peer *host_add_peer(struct host_facts *host, size_t count);

/* peer.c, after gather_host(). */
void gather_peer(struct examination *examination, const struct nid *nid);

/* Gets the memory that daemon_ping() needs. Returns false, with the cause in the facts, if it
 * cannot. */
bool create_sink(struct examination *examination);

struct efalnet_transfer ping_transfer(const struct examination *examination,
                                      const struct nid *local, const struct nid *remote,
                                      uint32_t sink_size);

/* Returns 0 or a negative errno. */
int daemon_ping(const struct examination *examination, const struct nid *local,
                const struct nid *remote, uint32_t sink_size, struct ping *ping);

/* The nth of those that work on the NID's network, as the daemon pairs rails. NULL if none does. */
const struct interface_facts *local_for(const struct host_facts *host, const struct nid *nid,
                                        unsigned nth);

/* route.c, after gather_host(). Returns false for a NID that gather_peer() is for. */
bool gather_routes(struct examination *examination, const struct nid *nid);

/* On a router, after gather_peer(): what has been forwarded to and from that peer. */
void gather_forwarding(struct examination *examination);

/* call.c: TCP without the daemon. A status is 0 or a negative errno. */
struct tcp_call {
    struct nid local;
    struct nid peer;
    uint16_t port;
    uint32_t timeout_ms;
};

#define CALLS_MAX 512U

/* Up to CALLS_MAX connections side by side, which are closed at once. They share one time-out. */
void calls_connect(const struct tcp_call *calls, size_t count, int *statuses);

/* The peer takes the caller for the node with that NID, so no LNet may be running under it. */
int call_ping(const struct tcp_call *call, struct ping *ping);
