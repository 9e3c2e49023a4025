/* The readers of the file's sections. Each leaves an error in the value's document. */
#pragma once

#include "config/config.h"
#include "config/document.h"
#include "config/nid_range.h"
#include "lnet/lnd_list.h"

struct edit {
    struct config *config;
    enum config_action action;
    bool is_command; /* then it is an error to add what is there, or to delete what is not */
    struct lnd_ni_config listed_nis[CONFIG_NIS_MAX]; /* so far */
    size_t listed_ni_count;
};

void config_read_nets(struct value list, struct edit *edit);
void config_read_ip2nets(struct value list, struct edit *edit);
void config_read_peers(struct value list, struct edit *edit);
void config_read_routes(struct value list, struct edit *edit); /* after the networks */
void config_read_udsps(struct value list, struct edit *edit);
void config_read_global(struct value map, struct edit *edit);
void config_read_daemon(struct value map, struct edit *edit);

/* The whole of a file of modprobe's. */
void config_read_modules(struct value root, struct edit *edit);

/* The kernel's `networks` or `ip2nets`. The interfaces get the tunables of `entry`. */
void config_read_rule_text(struct value source, struct value entry, struct edit *edit);

/* The kernel's `routes`, after the networks. Returns whether this node is among the gateways. */
bool config_read_route_text(struct value source, struct edit *edit);

/* settings.c */

/* `key` is that of a number in the section `global`. */
void config_read_global_number(struct value value, const char *key, struct edit *edit);
void config_read_lnd_setting(struct value value, const struct lnd_parameter *setting,
                             uint32_t *result);

/* tunables.c */

#define COMMON_TUNABLES "peer_timeout", "peer_credits", "credits"

static inline const char *config_option_of(const struct lnd_parameter *tunable)
{
    return tunable->option ? tunable->option : tunable->key;
}

/* Reads the one that the value's key names, as the kernel module does, if that is one. */
void config_read_tunable(struct value value, const struct lnet_lnd *lnd, struct lnd_ni_config *ni);

/* Reads the tunables of an entry for a network or an interface. */
void config_read_tunables(struct value entry, struct lnd_ni_config *ni);

/* NULL, or what is wrong with a list of CPU partitions: 0, [0,1] or [0-7/2]. */
const char *config_check_cpts(const char *text);

/* nets.c, for ip2nets.c */

/* Checks that a local interface can be on the network. */
bool value_local_net(struct value value, net_id *net);
bool config_check_local_net(struct value source, net_id net);

/* Adds or deletes those of a network that names none. Returns how many this host has. */
size_t config_edit_default_nis(struct edit *edit, struct value source, net_id net,
                               struct value entry);

/* Adds or deletes one, with the tunables of `net_entry` and then those of `ni_entry`. */
void config_edit_ni(struct edit *edit, struct value name, const char *text, net_id net,
                    struct value net_entry, struct value ni_entry);

/* These return NULL, or a constant phrase that says what disagrees with the interfaces. */
const char *config_route_net_error(const struct config *config, const struct config_route *route);
const char *config_gateway_error(const struct config *config, const struct config_route *route);

/* What lnetctl prints about the traffic of a local or a peer's interface. */
#define STATISTICS_KEYS \
    "statistics", "sent_stats", "received_stats", "dropped_stats", "health stats", "udsp info"

/* These return false for a value that is absent or invalid. */

static inline bool value_net(struct value value, net_id *net)
{
    const char *text = value_text(value);
    const char *cause = text ? net_parse(text, net) : NULL;

    if (cause)
        value_refuse(value, "%s", cause);
    return text && !cause;
}

static inline bool value_nid(struct value value, struct nid *nid)
{
    const char *text = value_text(value);
    const char *cause = text ? nid_parse(text, nid) : NULL;

    if (text && (cause ? strpbrk(text, "[*,") != NULL : nid_is_any(nid)))
        cause = "expected one NID, such as " NID_EXAMPLE;
    if (cause)
        value_refuse(value, "%s", cause);
    return text && !cause;
}

/* The range is empty then. */
static inline bool value_nid_range(struct value value, struct nid_range *range)
{
    const char *text = value_text(value);

    range->count = 0;
    const char *cause = text ? nid_range_expand(text, range) : NULL;
    if (cause) {
        value_refuse(value, "%s", cause);
        range->count = 0;
    }
    return range->count != 0;
}
