/* From facts to a report, with no I/O. */
#pragma once

#include "doctor/facts.h"

#include "lnd/common/doctor.h"

void report_print(const struct report *report, FILE *stream);

void check_host(struct report *report, const struct host_facts *host);
void check_peer(struct report *report, const struct host_facts *host,
                const struct peer_facts *peer);
