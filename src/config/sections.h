/* The readers of the file's lists. Each leaves a fault in the value's document. */
#pragma once

#include "config/config.h"
#include "config/document.h"

void config_read_nets(struct value list, struct config *config);
void config_read_peers(struct value list, struct config *config);
void config_read_routes(struct value list, struct config *config); /* after the networks */
void config_read_udsps(struct value list, struct config *config);

bool config_has_net(const struct config *config, net_id net);
bool config_ni_is_ipv6(const struct config_ni *ni);

/* What lnetctl prints about the traffic of a local or a peer's interface. */
#define STATISTICS_KEYS \
    "statistics", "sent_stats", "received_stats", "dropped_stats", "health stats", "udsp info"

/* These return false for a value that is absent or at fault. */

static inline bool value_net(struct value value, net_id *net)
{
    const char *text = value_text(value);
    const char *fault = text ? net_parse(text, net) : NULL;

    if (fault)
        value_refuse(value, "%s", fault);
    return text && !fault;
}

static inline bool value_nid(struct value value, struct nid *nid)
{
    const char *text = value_text(value);
    const char *fault = text ? nid_parse(text, nid) : NULL;

    if (text && !fault && nid_is_any(nid))
        fault = "expected one NID, such as 10.0.0.1@tcp";
    if (fault)
        value_refuse(value, "%s", fault);
    return text && !fault;
}
