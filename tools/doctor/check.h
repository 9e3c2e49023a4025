/* From facts to a report, with no I/O. */
#pragma once

#include "doctor/facts.h"

#include "lnd/common/doctor.h"

void report_print(const struct report *report, FILE *stream);

void check_host(struct report *report, const struct host_facts *host);
void check_peer(struct report *report, const struct host_facts *host,
                const struct peer_facts *peer);

/* Returns whether the daemon could send our pings. */
bool check_sink(struct report *report, const struct peer_facts *peer);

/* check_route.c. The first two report nothing unless this node is a router. */
void check_router(struct report *report, const struct host_facts *host);
void check_return_route(struct report *report, const struct host_facts *host,
                        const struct peer_facts *peer);
void check_routes(struct report *report, const struct host_facts *host,
                  const struct route_facts *routes);
