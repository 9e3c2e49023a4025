/* What the files of libefalnet share. Nothing here is exported. */
#pragma once

#include "base/common.h"
#include "base/contention.h"
#include "client/fifo.h"
#include "wire/ring.h"

#include <efalnet.h>

#include <errno.h>
#include <sys/queue.h>

/* Takes the events of an operation that the library made for itself. It must not block. */
typedef void event_handler(void *owner, const struct efalnet_event *event);

/* An operation or entry, from its queueing to its final event. */
struct slot {
    efalnet_id id;       /* a generation, times EFALNET_SLOTS, plus the slot's number */
    uint16_t final_type; /* 0 while the slot is free */
    bool unlinking;
    uint32_t next_free;
    uint64_t user_data;
    event_handler *handler; /* NULL if the events are the caller's */
    void *owner;
    struct efalnet_region *region;
    char *buffer;
    /* For the final event, should we have to make it up. */
    uint64_t match_bits;
    uint32_t portal;
    struct efalnet_nid target;
};

struct slots {
    struct slot *array;
    uint32_t capacity;
    uint32_t first_free; /* `capacity` if none is */
};

struct efalnet_region {
    struct efalnet *net;
    char *data;
    size_t size;
    uint32_t number;
    uint32_t users; /* slots */
};

enum connection_state {
    CONNECTION_OPEN,
    CONNECTION_DRAINING, /* the daemon is gone, but its last events may be in the ring */
    CONNECTION_ENDED,    /* only made-up events are left */
};

struct efalnet {
    struct efalnet_wire_rings *rings;
    struct ring_end commands;
    struct ring_end events;
    struct fifo backlog;    /* commands that wait for room in the ring */
    struct fifo kept;       /* the caller's events that arrived during a blocking call */
    uint32_t kept_arrivals; /* those of them that are not final */
    bool paused;            /* they are too many, so the daemon has been told to match nothing */
    struct slots slots;
    struct contention contention;
    uint64_t events_since_wait;
    bool waited_long;         /* the last time */
    bool socket_was_readable; /* at the end of the last sleep */

    int socket;
    enum connection_state state;
    uint32_t next_orphan; /* the slots below this have had their made-up event */
    char end_cause[256];
    int goodbye_status;

    /* efalnet_fd() is an epoll set of the socket and an eventfd. Both are -1 until it is called. */
    int poll_fd;
    int ready_fd;
    bool ready;

    struct efalnet_region *regions[EFALNET_REGIONS];
    bool asked_lazy[EFALNET_PORTALS];
    uint32_t lazy_holds[EFALNET_PORTALS]; /* one for asked_lazy, and one for each inbox */

    /* For the simple calls. */
    uint32_t timeout_ms;
    struct efalnet_region *put_region;
    struct efalnet_region *get_region;
    LIST_HEAD(, efalnet_inbox) inboxes;
    LIST_HEAD(, efalnet_offer) offers;

    char packet[EFALNET_PACKET_MAX]; /* the last one received */
};

/* error.c */

struct explanation {
    char text[512];
};

/* What efalnet_error() gives. A call that cannot fail puts back what it found here. */
extern _Thread_local struct explanation client_explanation;

void client_explain(const char *format, ...) PRINTF_LIKE(1);

/* Sets efalnet_error(), and has the value of `code`, a negative errno. */
#define CLIENT_FAIL(code, ...) (client_explain(__VA_ARGS__), (code))

/* The same for a failed system call: "cannot ACTION: strerror(errno)". */
void client_explain_errno(const char *action);

static inline int client_fail_errno(const char *action)
{
    int code = errno;
    client_explain_errno(action);
    return code > 0 ? -code : -EIO;
}

/* deadline.c: nanoseconds on the monotonic clock. */

#define DEADLINE_NEVER INT64_MAX

int64_t clock_now(void);
int64_t deadline_after(int timeout_ms);
int deadline_remaining_ms(int64_t deadline); /* as poll() takes it */

/* connection.c: the socket. */

int connection_open(struct efalnet *net, const char *path);

/* Gives up on the daemon. The first cause is the one that is reported. */
void connection_end(struct efalnet *net, enum connection_state state, const char *format, ...)
    PRINTF_LIKE(3);

/* Returns 0, or fails with -ESHUTDOWN and the cause of the end. */
static inline int connection_check(const struct efalnet *net)
{
    return net->state == CONNECTION_OPEN ? 0 : CLIENT_FAIL(-ESHUTDOWN, "%s", net->end_cause);
}

void connection_wake_daemon(struct efalnet *net);
void connection_pause(struct efalnet *net, bool paused);

/* Reads the WAKEs that have come, and notices a GOODBYE or the daemon's death. */
void connection_drain(struct efalnet *net);

/* The same for one. Returns false if there was none. */
bool connection_skip_notice(struct efalnet *net);

struct request {
    struct efalnet_wire_request record;
    const char *text; /* optional */
    const int *fd;    /* optional */
    int timeout_ms;   /* 0 for none */
};

/* Returns the RESULT's status. On success its text goes to *reply, unless that is NULL. */
int connection_request(struct efalnet *net, const struct request *request, char **reply);

/* slots.c */

int slots_grow(struct slots *slots);

/* Finds a free slot and returns its number. It has a new id and no handler; the rest is stale. */
static inline int slots_acquire(struct slots *slots)
{
    int result = slots->first_free == slots->capacity ? slots_grow(slots) : 0;
    if (result < 0)
        return result;
    uint32_t number = slots->first_free;
    struct slot *slot = &slots->array[number];
    slots->first_free = slot->next_free;
    /* After 2^45 uses of one slot, its generation starts again. */
    slot->id = (slot->id <= INT64_MAX - EFALNET_SLOTS ? slot->id : number) + EFALNET_SLOTS;
    slot->unlinking = false;
    slot->handler = NULL;
    return (int)number;
}

static inline void slots_release(struct slots *slots, struct slot *slot)
{
    if (slot->region)
        slot->region->users--;
    slot->final_type = 0;
    slot->next_free = slots->first_free;
    slots->first_free = (uint32_t)((uint64_t)slot->id % EFALNET_SLOTS);
}

struct slot *slots_find(const struct slots *slots, efalnet_id id);

/* region.c */

/* Maps new memory that can be handed to the daemon, and returns its memfd. */
int shared_memory_create(const char *name, size_t size, void **data);
void region_free(struct efalnet_region *region);

/* commands.c */

/* Sends the events of a successfully queued operation to `handler`. Passes `id` through. */
efalnet_id commands_adopt(struct efalnet *net, efalnet_id id, event_handler *handler, void *owner);

/* Unlinks what `id` names, unless it is 0. It is sure to end, if need be with the connection. */
void commands_withdraw(struct efalnet *net, efalnet_id id);
void commands_flush(struct efalnet *net);
int commands_check_length(uint64_t length);
int commands_check_portal(uint32_t portal);

/* events.c */

/* Makes efalnet_fd() readable, until efalnet_wait() next finds nothing to do. */
void events_mark_ready(struct efalnet *net);

/*
 * Handles events until `done(owner)`; or fails with -ETIMEDOUT, -EINTR, -ENOBUFS or -ESHUTDOWN.
 * After -ESHUTDOWN no handler is called again.
 */
int events_await(struct efalnet *net, bool (*done)(const void *owner), const void *owner,
                 int timeout_ms);

/* The same, without a time limit and through signals, for what the daemon is sure to end. */
int events_await_end(struct efalnet *net, bool (*done)(const void *owner), const void *owner);

/* client.c */

int lazy_hold(struct efalnet *net, uint32_t portal);
int lazy_release(struct efalnet *net, uint32_t portal);

/* inbox.c and offer.c: for efalnet_close(), which need not tell the daemon. */

void inboxes_free(struct efalnet *net);
void offers_free(struct efalnet *net);
