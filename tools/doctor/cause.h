/* Why a peer does not answer, and what to do. `doctor` and `check` give the same advice. */
#pragma once

#include "lnd/common/doctor.h"

struct cause {
    const char *name; /* as `check` prints it */
    struct advice advice;
};

extern const struct cause cause_no_network;
extern const struct cause cause_host_down;
extern const struct cause cause_silent;
extern const struct cause cause_not_listed;
extern const struct cause cause_peer_down;
extern const struct cause cause_dead_rail;
extern const struct cause cause_security_group;
extern const struct cause cause_refused;
extern const struct cause cause_no_read;
extern const struct cause cause_no_return_route;

/* Each takes a negative errno: of connect(), of a ping of a host that accepts that, of any ping. */
const struct cause *cause_of_connection(int status);
const struct cause *cause_of_tcp_ping(int status);
const struct cause *cause_of_error(int status); /* which is not silence */

static inline bool is_silence(int status)
{
    return status == -ETIMEDOUT || status == -EHOSTUNREACH || status == -ECOMM ||
           status == -ECONNRESET;
}

/* Only a peer that has heard us gives these. */
static inline bool is_refusal(int status)
{
    return status == -EOPNOTSUPP || status == -ENOMEM || status == -EREMOTEIO || status == -EPROTO;
}
