/* One client's connection. Its home worker owns it and its socket. */
#pragma once

#include "lnet/client.h"
#include "lnet/mem/dmabuf.h"
#include "server/control.h"
#include "server/identity.h"
#include "server/limits.h"
#include "server/user.h"
#include "wire/ring.h"

struct server;

/* Transfers beyond the in-flight limit wait here. In the ring they would block a later UNLINK. */
struct waiting_transfer {
    struct cds_list_head node;
    struct efalnet_wire_command command;
    nanos taken_at;
};

#define REGION_SOURCE_FLAGS (EFALNET_REGION_SOURCE | EFALNET_REGION_PRIVATE_SOURCE)

struct session_region {
    struct lnet_region lnet;
    struct session *session;
    void (*unmapped)(struct session *session);
    size_t footprint; /* its whole pages, which the device pins */
    size_t mapped;    /* at least that */
    struct lnet_dmabuf dmabuf;
    ino_t huge_inode; /* with `huge_node`: regions of one memfd of huge pages share a mapping */
    dev_t huge_device;
    struct cds_list_head huge_node;
    uint32_t flags; /* EFALNET_REGION_* */
    uint32_t users;
    _Atomic uint32_t refs; /* counted by the control thread */
};

enum slot_kind {
    SLOT_OPERATION,
    SLOT_WAITING, /* a transfer that has not been started, since too many are in flight */
    SLOT_ENTRY,
};

struct slot {
    _Alignas(32) void *object; /* NULL if the slot is free */
    struct lnet_region *region;
    uint16_t flags; /* of its command */
    uint8_t kind;
    uint8_t portal;
    bool is_bulk; /* an entry for one PUT of a Lustre server's data */
};

/* A session's cached share of its user's quota. */
struct quota_cache {
    uint32_t used;
    uint32_t granted;
    struct quota *quota;
};

/* Events that the ring or the socket has not taken yet. */
struct backlog {
    struct efalnet_wire_event *events;
    struct deferred_ack *acks; /* one for each event */
    size_t first;
    size_t acknowledged; /* the events before this one would outlive the daemon */
    size_t end;
    size_t capacity;
};

/* A session has one request at a time. The control thread carries out those that may block. */
struct request {
    bool pending; /* until all of its result has been sent */
    bool on_control_thread;
    bool incomplete;          /* more of its text is to come */
    bool exceeds_close_limit; /* its user has too many descriptors waiting to be closed */
    struct efalnet_wire_request record;
    int descriptor; /* or -1 */
    char *text;     /* CONTROL's JSON, and then the result's */
    size_t length;
    size_t capacity;
    size_t sent;
    size_t charged; /* to its user, for the result */
    int status;
    struct session_region *region;
    struct efalnet_wire_rings *rings;
    struct task task;
    struct control_call call;
    struct cds_list_head queue_node;
};

struct session {
    struct lnet_client client;
    struct server *server;
    int socket;
    int rejected_descriptor; /* from the packet that ended the session, or -1 */
    struct identity identity;
    /* Set by the control thread. */
    _Atomic bool is_administrator;
    _Atomic uint64_t closed_portals;
    _Atomic uint64_t others_portals; /* reserved for someone else */

    ev_io readable;
    ev_io writable;
    nanos goodbye_at;
    struct timer teardown_timer;
    struct timer hangup_check; /* while the socket is not being read, or the session lingers */
    struct flush flush;
    struct flush publish; /* the part of `flush` that an event in the ring needs */
    bool has_hello;
    bool socket_is_full;
    nanos bulk_deadline; /* set once a Lustre client has died with bulk on its way */

    bool has_overflow;
    bool wants_stopping;   /* EFALNET_RINGS_STOPPING */
    bool commands_blocked; /* the poller was parked with commands left that there was no room for */
    uint32_t no_wake_events;          /* of those that are not yet published */
    struct efalnet_wire_rings *rings; /* NULL while the socket carries commands and events */
    struct ring_end commands;
    struct ring_end events;
    struct poller poller;
    struct backlog backlog;
    int32_t command_credits; /* one for each event read from the backlog; a command costs two */
    bool paused;             /* the client has more events than it wants */

    struct slot *slots;
    uint32_t slots_touched;
    uint32_t waiting_count;
    struct cds_list_head waiting;
    struct poller waiting_poller; /* starts the waiting transfers */
    struct quota_cache operations;
    struct quota_cache entries;
    struct cds_list_head trim_node;
    uint64_t owned_portals;
    uint64_t lazy_portals;
    uint64_t reply_bits; /* of the last reply address, until a PUT has taken them; or 0 */
    uint32_t portal_entries[LNET_PORTALS];
    uint32_t bulk_entries;
    struct request request;

    bool ending;
    bool lingering; /* the daemon stops, so the client is given time to read its events */
    bool unlinked;
    int goodbye_status;
    char goodbye[160];
    struct session_region *regions[EFALNET_REGIONS];

    /* The control thread's. */
    struct cds_list_head node;
    struct user *user;
    uint32_t region_count;
    uint64_t memory;
    struct cds_list_head refs;
    struct task start;
    struct task stop;
    struct task teardown;
    struct task release;
    struct rcu_callback grace;
};

static inline struct worker *session_worker(const struct session *session)
{
    return &session->client.home->loop;
}

static inline struct lnet_node *session_node(const struct session *session)
{
    return session->client.home->node;
}

/* Writes the session's output and updates its watchers, at the end of the loop iteration. */
static inline void session_flush_soon(struct session *session)
{
    worker_flush_last(session_worker(session), &session->flush);
}

static inline bool session_has_slots(const struct session *session)
{
    return session->operations.used || session->entries.used;
}

static inline bool session_is_administrator(const struct session *session)
{
    return atomic_load_explicit(&session->is_administrator, memory_order_relaxed);
}

static inline bool session_may_use_portal(const struct session *session, uint32_t portal)
{
    return !(atomic_load_explicit(&session->closed_portals, memory_order_relaxed) >> portal & 1);
}

/* server.c and control/scheduler.c, on the control thread */

void server_remove_session(struct server *server, struct session *session);

/* Runs the request's control call, after those before it. */
void server_queue_call(struct server *server, struct request *request);

/* session.c */

/* On the control thread. Takes over the socket and the identity, unless it has no memory. */
struct session *session_create(struct server *server, struct lnet_worker *home, int socket,
                               const struct identity *identity, struct user *user);
void session_start(struct session *session);
void session_stop(struct session *session);

/* On the control thread. Returns false if the client's user has too many that are slow to close. */
bool session_close_descriptor(struct session *session, int descriptor);

/* Unlinks the client's MEs and cancels its operations, and then sends GOODBYE. */
void session_end(struct session *session, int status, const char *format, ...) PRINTF_LIKE(3);

void session_hang_up(struct session *session);

/* packet.c */

/* Returns false if there was none. */
bool session_read_packet(struct session *session);

/* Returns 0 or -EAGAIN. Any other failure ends the session, and returns -EPIPE. */
int session_send(struct session *session, const void *head, size_t head_length, const void *rest,
                 size_t rest_length);
void session_wake_client(struct session *session);

/* quota.c */

/* Returns false if the user is at its limit. */
bool session_refill_quota(struct session *session, struct quota_cache *cache);

/* Makes the session's user the portal's owner. Returns 0, -EPERM or -EADDRINUSE. */
int session_own_portal(struct session *session, uint32_t portal);

/* Draws the match bits of a reply address, which are never 0. */
int session_new_reply_bits(struct session *session, uint64_t *bits);

/* Returns the quota and the portals that the session holds but does not use. */
void session_trim(struct session *session);
void session_trim_soon(struct session *session);

/* region_ref.c, on the control thread */

void session_drop_region_refs(struct session *session);

/* command.c */

void session_run_command(struct session *session, const struct efalnet_wire_command *command);
void session_use_rings(struct session *session, struct efalnet_wire_rings *rings);
void session_poll_commands(struct session *session);
void session_take_wake(struct session *session);
void session_resume_commands(struct session *session);
void session_unlink_all(struct session *session);
void session_unlink_all_but_bulk(struct session *session);

/* transfer.c */

void session_take_put(struct session *session, const struct efalnet_wire_command *command);
void session_take_get(struct session *session, const struct efalnet_wire_command *command);
void session_cancel_waiting(struct session *session, struct waiting_transfer *transfer);
void session_resume_waiting(struct session *session);

/* event.c */

void session_deliver(struct lnet_client *client, const struct lnet_event *event);

/* A final event of the session's own, for a command that never became an operation or an entry. */
void session_finalize_command(struct session *session, const struct efalnet_wire_command *command,
                              int status);

/* backlog.c */

/* Where the next event goes, if the ring has no known room. NULL if there is no memory for it. */
struct efalnet_wire_event *session_find_room(struct session *session);

/* For the event that was written last. Its ACK leaves once the client can read it, or never. */
void session_defer_ack(struct session *session, const struct lnet_event *event);
void backlog_free(struct backlog *backlog);
void session_publish_events(struct session *session);
void session_flush_events(struct session *session);
void session_pause(struct session *session, bool paused);

static inline bool session_has_backlog(const struct session *session)
{
    return session->backlog.first != session->backlog.end;
}

static inline bool session_is_behind(const struct session *session)
{
    return session->rings ? session_has_backlog(session) : session->socket_is_full;
}

/*
 * A client that is behind with its events may submit commands only as fast as it reads. Blocking
 * them entirely would stop a server's replies for as long as its peers keep it busy.
 */
static inline bool session_takes_commands(const struct session *session)
{
    return !session->ending && (!session_is_behind(session) || session->command_credits > 0);
}

/* Called before each command, which can cause two events. */
static inline void session_count_command(struct session *session)
{
    if (session_is_behind(session))
        session->command_credits -= 2;
}

/* request.c */

/* Takes over the descriptor, which is -1 unless the request is of a type that takes one. */
void session_take_request(struct session *session, const uint8_t *packet, size_t length,
                          int descriptor);
void session_flush_result(struct session *session);

/* Frees the request's text, and gives back what its user was charged for it. */
void session_drop_result(struct session *session);

/* dmabuf.c, on the control thread */

/* Checks the dma-buf of the session's request, and finds which NIs are to carry it. */
int session_check_dmabuf(const struct session *session, struct lnet_dmabuf *dmabuf,
                         struct error *error);

/* memory.c, on the control thread */

/* Maps what the session's request asks for, and takes over only a dma-buf's descriptor. */
int session_map_region(struct session *session, struct error *error);
/* Calls `unmapped` once no device can touch the memory, which may be before this returns. */
void session_unmap_region(struct session_region *region, void (*unmapped)(struct session *));
int session_map_rings(struct request *request, struct error *error);
