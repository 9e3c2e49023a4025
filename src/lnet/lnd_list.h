/* The LNDs that this program was built with. efalnetd/lnds.def lists them; 0@lo is not one. */
#pragma once

#include "lnet/lnd.h"

extern const struct lnet_lnd *const lnds[];
extern const size_t lnd_count;

/* The index in `lnds` of the LND for that type of network, or `lnd_count`. */
size_t lnd_index(uint8_t net_type);

/* NULL if there is none. */
const struct lnet_lnd *lnd_for(uint8_t net_type);

/* The LND that has a `fallback_key`, or NULL. */
const struct lnet_lnd *lnd_fallback(void);

static inline struct nid_text lnd_name(const struct lnet_lnd *lnd)
{
    return net_text(net_make(lnd->net_type, 0));
}
