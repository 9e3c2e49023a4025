/* The `ip2nets` section: rules by which each host of a cluster picks its own interfaces. */
#include "config/sections.h"

#include <errno.h>
#include <ifaddrs.h>
#include <netinet/in.h>
#include <stdio.h>

#define RULES_MAX 256U
#define RANGES_MAX 16U

struct rule {
    struct value entry;
    net_id net;
    struct nid_pattern ranges[RANGES_MAX]; /* on the default network, whatever the rule's is */
    size_t range_count;
};

static void read_range(struct value value, struct nid_pattern *pattern)
{
    const char *range = value_text(value);
    char text[sizeof pattern->text + 1];

    if (!range)
        return;
    snprintf(text, sizeof text, "%s@" NET_DEFAULT_NAME, range);

    const char *cause = range_order_error(text);
    if (cause || (cause = nid_pattern_parse(text, pattern)))
        value_refuse(value, "%s", cause);
}

static bool is_in_range(const struct rule *rule, const struct ifaddrs *address)
{
    if (!address->ifa_addr || address->ifa_addr->sa_family != AF_INET)
        return false;

    const struct sockaddr_in *ipv4 = (const void *)address->ifa_addr;
    struct nid nid =
        nid_make(net_make(NET_TYPE_DEFAULT, 0), &ipv4->sin_addr, sizeof ipv4->sin_addr);
    for (size_t i = 0; i < rule->range_count; i++)
        if (nid_pattern_matches(&rule->ranges[i], &nid))
            return true;
    return false;
}

/* The first of an interface's addresses that the rule covers. `name` may go on with its CPTs. */
static const struct ifaddrs *find_match(const struct rule *rule, const struct ifaddrs *host,
                                        const char *name)
{
    size_t length = strcspn(name, "[");

    while (host && !(strlen(host->ifa_name) == length &&
                     memcmp(host->ifa_name, name, length) == 0 && is_in_range(rule, host)))
        host = host->ifa_next;
    return host;
}

/* These return how many interfaces the rule has picked. */

static size_t pick_named(const struct rule *rule, struct value names, const struct ifaddrs *host,
                         struct edit *edit)
{
    size_t count = value_series_length(names, CONFIG_NIS_MAX);
    size_t picked = 0;

    for (size_t i = 0; i < count; i++) {
        struct value name = value_series_item(names, i);
        const char *text = value_text(name);

        if (text && (rule->range_count == 0 || find_match(rule, host, text))) {
            config_edit_ni(edit, name, text, rule->net, rule->entry, rule->entry);
            picked++;
        }
    }
    return picked;
}

static size_t pick_any(const struct rule *rule, struct value ranges, const struct ifaddrs *host,
                       struct edit *edit)
{
    size_t picked = 0;

    for (const struct ifaddrs *at = host; at; at = at->ifa_next) {
        if (strcmp(at->ifa_name, "lo") != 0 && is_in_range(rule, at) &&
            find_match(rule, host, at->ifa_name) == at) {
            config_edit_ni(edit, ranges, at->ifa_name, rule->net, rule->entry, rule->entry);
            picked++;
        }
    }
    return picked;
}

static size_t read_rule(struct value entry, const struct ifaddrs *host, struct edit *edit)
{
    struct value names = value_member(entry, "interfaces");
    struct value ranges = value_member(entry, "ip-range");
    struct value type = value_member(entry, "net-spec");
    struct rule rule = {.entry = entry};

    CHECK_KEYS(entry,
               WORDS("net-spec", "interfaces", "ip-range", "tunables", "lnd tunables", "CPT"),
               .reports = WORDS("seq_no"));
    value_net(value_required(entry, "net-spec"), &rule.net);
    rule.range_count = value_series_length(ranges, RANGES_MAX);
    for (size_t i = 0; i < rule.range_count; i++)
        read_range(value_series_item(ranges, i), &rule.ranges[i]);
    if (value_is_empty(names) && rule.range_count == 0)
        value_fail(entry, "this entry needs the key 'interfaces' or 'ip-range'");

    size_t picked = value_is_empty(names) ? pick_any(&rule, ranges, host, edit)
                                          : pick_named(&rule, names, host, edit);
    /* A rule for other hosts may name any kind of network. */
    return picked && value_local_net(type, &rule.net) ? picked : 0;
}

void config_read_ip2nets(struct value list, struct edit *edit)
{
    size_t count = value_length(list, RULES_MAX);
    size_t picked = 0;
    struct ifaddrs *host;

    if (count == 0)
        return;
    if (getifaddrs(&host) != 0) {
        value_fail(list, "cannot list this host's addresses: %s", strerror(errno));
        return;
    }
    edit->config->finds_nis = false;
    for (size_t i = 0; i < count; i++)
        picked += read_rule(value_item(list, i), host, edit);
    freeifaddrs(host);
    if (picked == 0)
        value_fail(list, "no rule matches an interface of this host; 'ip address' lists them");
}
