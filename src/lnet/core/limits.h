/* The bounds of LNet's pools and tables. Tests make them small, to reach them quickly. */
#pragma once

#include "base/common.h"

struct lnet_lazy_load {
    uint32_t count;
    size_t bytes;
};

struct lnet_limits {
    /* For each worker. The first three reserve address space, not memory. */
    uint32_t messages;
    uint32_t operations;
    uint32_t mes;
    size_t send_slab_bytes;
    struct lnet_lazy_load lazy_worker; /* payloads that wait on lazy portals */
    struct lnet_lazy_load lazy_portal; /* what a portal may hold even beyond that */
    size_t overflow_bytes;             /* of PUTs that can wait nowhere else */

    uint32_t lnd_peers;      /* for each NI queue */
    uint32_t admitted_peers; /* of those, how many there may be when a new peer connects */
    uint32_t held_per_peer;  /* messages from one LND peer, and responses to it */
    uint32_t peer_nis;       /* remote NIDs that the node knows */
    uint32_t queued_pings;
    uint32_t unanswered_per_user; /* NIDs that it has made known, and that never answered */
    uint32_t searched_mes;        /* that a portal may pass over on one worker in a millisecond */
};

extern const struct lnet_limits lnet_default_limits;
