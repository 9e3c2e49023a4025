/* What LNDs with connections do alike for an LND peer. */
#pragma once

#include "lnet/core/node.h"

/* Logs "OUR-NID to ITS-NID: ...", within the worker's limit. */
void lnd_peer_warn(const struct lnd_peer *peer, const char *format, ...) PRINTF_LIKE(2);

/* Ends a list of messages that have not been sent. Ending one may add another, which stays. */
void lnd_unsent_fail(struct cds_list_head *messages, int status);

/* Ends those that are overdue and, if they `may_move`, those that have a better path now. */
void lnd_unsent_expire(struct cds_list_head *messages, bool may_move);

/* A pause that has doubled `times` times from `first`, up to `most`. */
static inline nanos lnd_back_off(nanos first, nanos most, uint32_t times)
{
    return MIN(first << MIN(times, 16U), most);
}

/* Short, since a message waits out the pause: it may be the first for a peer that is back. */
static inline nanos lnd_reconnect_pause(uint32_t failures)
{
    return lnd_back_off(10 * MILLISECOND, 200 * MILLISECOND, failures);
}
