/*
 * The state behind a handle. Each layer of the library uses only those listed before it:
 * error, deadline, fifo; shared_memory, slots, poll_fd; connection; saved, handle; compound;
 * commands; reconnect, large, served_file; events; region, queue; blocking, lazy, staging; inbox,
 * offer, get_file, call, callers; service; client.
 */
#pragma once

#include "base/contention.h"
#include "client/connection.h"
#include "client/fifo.h"
#include "client/slots.h"
#include "wire/ring.h"

#include <sys/queue.h>

struct efalnet {
    struct efalnet_wire_rings *rings;
    struct ring_end commands;
    struct ring_end events;
    uint32_t overflow_taken; /* events read from the overflow area, after the daemon has gone */
    struct fifo pending_commands; /* those that wait for room in the ring */
    struct fifo deferred;         /* the caller's events that arrived during a blocking call */
    uint32_t deferred_arrivals;   /* how many of those are not final */
    struct slots slots;
    uint32_t next_to_abort; /* the search for slots that must end has come this far */
    uint32_t abort_limit;   /* and stops here */
    nanos next_expiry;      /* no compound's deadline needs a check before this; or NEVER */
    struct contention contention;
    uint64_t events_since_wait;
    bool has_arrivals; /* an inbox or an offer has had an event since efalnet_wait() was idle */
    bool last_wait_was_long;
    bool socket_was_readable; /* at the end of the last sleep */
    struct connection conn;
    nanos retry_at; /* NEVER unless the daemon is away */
    nanos retry_delay;
    uint32_t restarts;

    struct efalnet_region *regions[EFALNET_REGIONS];
    bool lazy_requested[EFALNET_PORTALS];      /* by efalnet_set_lazy() */
    uint32_t lazy_references[EFALNET_PORTALS]; /* one for lazy_requested, one for each inbox */

    /* For the simple calls. */
    uint32_t timeout_ms;
    struct efalnet_region *put_region;
    struct efalnet_region *get_region;
    SLIST_HEAD(, efalnet_region) staging; /* the regions for copies of requests and replies */
    uint32_t replies_in_flight;
    void *callers; /* a tree of those whose replies hold staging regions */
    LIST_HEAD(, efalnet_inbox) inboxes;
    LIST_HEAD(, efalnet_offer) offers;
};
