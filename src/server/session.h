/* One client's connection. It lives on its home worker, socket and all. */
#pragma once

#include "lnet/client.h"
#include "lnet/node.h"
#include "lnet/region.h"
#include "server/control.h"
#include "wire/ring.h"

#include <sys/types.h>

struct server;

struct session_region {
    struct lnet_region lnet;
    uint32_t users;
};

struct slot {
    void *object; /* an operation or an entry; NULL if the slot is free */
    uint16_t region;
    bool has_region;
    bool is_entry;
};

/* Events that the ring or the socket has not taken yet. */
struct backlog {
    struct efalnet_wire_event *events;
    size_t first;
    size_t end;
    size_t capacity;
};

/* A session has one request at a time. Those that may block are carried out by the control thread.
 */
struct request {
    bool pending; /* until all of its result has been sent */
    bool away;
    struct efalnet_wire_request record;
    int descriptor; /* or -1 */
    char *text;     /* CONTROL's JSON, and then the result's */
    size_t length;
    size_t sent;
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
    pid_t pid;
    ev_io readable;
    ev_io writable;
    struct timer hangup_check; /* while the socket is not being read, or the session lingers */
    struct flush flush;
    bool greeted;
    bool socket_is_full;

    struct efalnet_wire_rings *rings; /* NULL while the socket carries commands and events */
    struct ring_end commands;
    struct ring_end events;
    struct poller poller;
    bool held_back; /* the poller was parked with commands left that there was no room for */
    struct backlog backlog;

    struct slot *slots;
    uint32_t slots_in_use;
    uint32_t slots_touched;
    uint32_t operations;
    uint64_t lazy_portals;
    struct request request;

    bool ending;
    bool
        lingering; /* it is the daemon that stops, so the client is given time to read its events */
    bool unlinked;
    int goodbye_status;
    char goodbye[160];
    struct session_region *regions[EFALNET_REGIONS];

    /* The control thread's. */
    struct cds_list_head node;
    struct task start;
    struct task dismissal;
    struct task farewell;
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

/* Everything that the session writes or waits for is brought up to date at the end of the turn. */
static inline void session_touch(struct session *session)
{
    worker_flush_soon(session_worker(session), &session->flush);
}

/* server.c, on the control thread */

void server_forget(struct server *server, struct session *session);

/* Runs the request's control call, after those before it. */
void server_queue_call(struct server *server, struct request *request);

/* session.c */

/* On the control thread. Takes over the socket, unless it returns NULL for want of memory. */
struct session *session_create(struct server *server, struct lnet_worker *home, int socket);
void session_dismiss(struct session *session);

/* Unlinks all that the client has, and says goodbye once that has ended. */
void session_end(struct session *session, int status, const char *format, ...) PRINTF_LIKE(3);

/* Returns 0 or -EAGAIN. Any other failure ends the session, and returns -EPIPE. */
int session_send(struct session *session, const void *head, size_t head_length, const void *rest,
                 size_t rest_length);
void session_wake_client(struct session *session);

/* command.c */

/* Whether the client has room for what another command may bring. */
bool session_takes_commands(const struct session *session);
void session_run_command(struct session *session, const struct efalnet_wire_command *command);
void session_use_rings(struct session *session, struct efalnet_wire_rings *rings);
void session_unlink_all(struct session *session);
void session_free_slot(struct session *session, uint32_t index);

/* event.c */

void session_deliver(struct lnet_client *client, const struct lnet_event *event);

/* A final event of the session's own, for a command that never became an operation or an entry. */
void session_conclude(struct session *session, const struct efalnet_wire_command *command,
                      uint16_t type, int status);
void session_flush_events(struct session *session);

static inline bool session_has_backlog(const struct session *session)
{
    return session->backlog.first != session->backlog.end;
}

/* request.c */

/* Takes over the descriptor, which may be -1. */
void session_take_request(struct session *session, const uint8_t *packet, size_t length,
                          int descriptor);
void session_flush_result(struct session *session);

/* memory.c, on the control thread. Neither closes the descriptor. */

int session_map_region(struct lnet_node *node, int descriptor, uint64_t size, uint16_t flags,
                       struct session_region **mapped, struct error *error);
void session_unmap_region(struct lnet_node *node, struct session_region *region);
int session_map_rings(int descriptor, struct efalnet_wire_rings **rings, struct error *error);
void session_unmap_rings(struct efalnet_wire_rings *rings);
