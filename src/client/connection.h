/* The socket to the daemon: requests and their results, and WAKEs. */
#pragma once

#include "client/error.h"
#include "client/poll_fd.h"

#include <efalnet.h>

/* The state moves down this list, and back to the top only by connection_finish_reopen(). */
enum connection_state {
    CONNECTION_OPEN,
    CONNECTION_DRAINING, /* the daemon is gone, but its last events may be in the ring */
    CONNECTION_ENDED,    /* only synthesized events are left */
};

struct connection {
    int socket;
    enum connection_state state;
    bool reconnects;      /* EFALNET_RECONNECT, until the connection ends for another cause */
    bool needs_slot_scan; /* some slot may have to end, since the last search */
    bool paused;          /* the daemon has been told to match nothing to our entries */
    struct poll_fd poll_fd;
    int goodbye_status;
    char *path;
    char end_cause[256];
    char packet[EFALNET_PACKET_MAX]; /* the last one received */
};

struct request {
    struct efalnet_wire_request record;
    const char *text; /* optional */
    const int *fd;    /* optional */
    int timeout_ms;   /* 0 for none */
};

static inline struct request lazy_request(uint32_t portal, uint16_t flags)
{
    return (struct request){.record = {EFALNET_REQUEST_LAZY, flags, portal, 0}};
}

/* A stopped or stuck daemon still has a socket, so opening has a timeout. */
#define CONNECTION_TIMEOUT_MS 5000

/* `conn` starts zeroed. Close it also if opening fails. */
int connection_open(struct connection *conn, const char *path);
void connection_close(struct connection *conn);

/* Closes the socket of a connection that has ended. */
void connection_drop(struct connection *conn);

/* The steps of opening it again. Neither blocks, and a failure leaves no socket. */
void connection_begin_reopen(struct connection *conn);
bool connection_finish_reopen(struct connection *conn);

/* Ends the connection for good. Only the first cause is reported. */
void connection_end(struct connection *conn, enum connection_state state, const char *format, ...)
    PRINTF_LIKE(3);

/* Whether the daemon has gone, and is expected back. */
static inline bool connection_is_away(const struct connection *conn)
{
    return conn->state != CONNECTION_OPEN && conn->reconnects;
}

static inline bool connection_is_over(const struct connection *conn)
{
    return conn->state == CONNECTION_ENDED && !conn->reconnects;
}

/* Returns 0, or fails with -ESHUTDOWN and the reason why the connection ended for good. */
static inline int connection_check(const struct connection *conn)
{
    return conn->state == CONNECTION_OPEN || conn->reconnects
               ? 0
               : CLIENT_FAIL(-ESHUTDOWN, "%s", conn->end_cause);
}

/* Returns the RESULT's status. On success its text goes to *reply, unless that is NULL. */
int connection_request(struct connection *conn, const struct request *request, char **reply);
void connection_wake_daemon(struct connection *conn);
void connection_pause(struct connection *conn, bool paused);

/* Discards one WAKE, or detects a GOODBYE or the daemon's death. Returns false if none waited. */
bool connection_skip_notice(struct connection *conn);
