/* An operation or entry that the library makes of several. */
#pragma once

#include "base/common.h"

#include <efalnet.h>

/* It has a slot, and so an id, that the daemon never sees. It begins a block from malloc(). */
struct compound {
    struct efalnet *net;
    efalnet_id id;
    void (*unlink)(struct compound *compound, int status); /* -ECANCELED or -ETIMEDOUT */
    nanos deadline;                                        /* 0 for none */
};

/* Gives the compound its id. Free it if that fails, or if none of its parts can be queued. */
int compound_begin(struct compound *compound, uint64_t user_data);
void compound_free(struct compound *compound);

/* Makes a part's event the compound's, which a final one frees. Returns what a handler does. */
bool compound_report(struct compound *compound, struct efalnet_event *event);

/* Unlinks the compounds whose deadline has passed, and sets `next_expiry`. */
void compounds_expire(struct efalnet *net, nanos now);
