/* Our connection to the daemon: its memory, its clock, and the loop that hands out its events. */
#pragma once

#include "efalnetctl/ctl.h"
#include "selftest/wire.h"

#include <sys/queue.h>

/* Memory in a region. */
struct span {
    struct efalnet_region *region;
    uint64_t offset;
};

static inline uint8_t *span_data(struct span span)
{
    return (uint8_t *)efalnet_region_data(span.region) + span.offset;
}

static inline struct span span_at(struct span span, uint64_t offset)
{
    return (struct span){span.region, span.offset + offset};
}

/* A transfer or an entry, and the handler of its events. */
struct operation {
    efalnet_id id; /* 0 from its final event on */
    void (*handle)(void *owner, const struct efalnet_event *event);
    void *owner;
};

struct endpoint {
    struct session *session;
    int status; /* an exit status. A failure has been reported, and ends all polling. */
    uint32_t timeout_ms;
    uint64_t now; /* nanoseconds, as of the last poll */
    uint64_t next_sweep;
    uint64_t next_id;    /* starts at random, since all clients of a daemon share portal 52 */
    struct span pattern; /* the source of all bulk data */
    struct span discard; /* the sink of all that is not checked */
    LIST_HEAD(, call) calls;
    struct selftest_counters counters; /* only those of RPCs */
};

/* These return an exit status. Closing the session frees all regions. */
int endpoint_open(struct endpoint *endpoint, struct session *session, uint32_t timeout_ms);
int endpoint_allocate(struct endpoint *endpoint, size_t size, uint32_t flags, struct span *span);

/* Handles one batch of events, or returns after a tenth of a second or a signal. */
int endpoint_poll(struct endpoint *endpoint);

/* Polls for a node, and sleeps longer if no call is active. Returns false when it must stop. */
bool endpoint_serve(struct endpoint *endpoint);

/* Runs a show command. Returns NULL if the endpoint has failed. */
json_t *endpoint_show(struct endpoint *endpoint, const char *command);

/* A failure to queue is fatal to the endpoint. The next poll reports it. */
void endpoint_put(struct endpoint *endpoint, struct operation *operation,
                  struct efalnet_transfer *transfer);
void endpoint_get(struct endpoint *endpoint, struct operation *operation,
                  struct efalnet_transfer *transfer);
void endpoint_attach(struct endpoint *endpoint, struct operation *operation,
                     struct efalnet_entry *entry);
void endpoint_sync(struct endpoint *endpoint, struct operation *operation);
void endpoint_unlink(struct endpoint *endpoint, const struct operation *operation);

/* The library would advise another portal, but the protocol fixes them. */
#define ENDPOINT_NOT_PERMITTED                                                           \
    "lnet_selftest uses Lustre's portals 50 to 52; run it as an administrator, or as a " \
    "member of 'lustre_group'"

/* Reports the first failure only. */
void endpoint_fail(struct endpoint *endpoint, const char *cause);
