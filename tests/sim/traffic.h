/* What the clients ask for. */
#pragma once

#include "host.h"

#define PLAIN_PORTAL 1U
#define LAZY_PORTAL 2U

/* An entry and some operations on it. If `sure`, they are right, and must succeed. */
void traffic_exchange(bool sure);

/* An entry on the plain portal, and operations that fill or fetch it whole. */
struct job *traffic_offer(struct host *host, enum lnet_type type, uint32_t length);
struct job *traffic_offer_once(struct host *host, enum lnet_type type, uint32_t length);
struct job *traffic_move(struct host *from, const struct nid *to, struct job *entry,
                         enum lnet_type type, uint32_t offset, uint32_t length, nanos timeout);
