/*
 * Which staging regions each caller's replies hold. One small reply keeps a whole region from being
 * reused, so a caller may hold only as many as are left. One that stalls then fails no other.
 */
#pragma once

#include "client/region.h"

struct caller;

/* Counts a reply that is about to be queued in the region. Fails with -ENOBUFS beyond the share. */
int caller_hold(const struct efalnet_nid *nid, const struct efalnet_region *region,
                struct caller **caller);

struct efalnet *caller_handle(const struct caller *caller);

/* For a reply that has ended. The caller is freed with its last. */
void caller_release(struct caller *caller, uint32_t region_number);

/* For efalnet_close(). */
void callers_free(struct efalnet *net);
