/* Rules by which each host picks its own interfaces, in YAML or in the kernel's text. */
#include "base/device_name.h"
#include "config/host.h"
#include "config/sections.h"
#include "config/statements.h"

#include <net/if.h>
#include <stdlib.h>

#define RULES_MAX 256U
#define NO_MATCH "no rule matches an interface of this host; 'ip address' lists them"

struct rule {
    struct edit *edit;
    const struct ifaddrs *host;
    struct value entry; /* with the tunables */
    struct ip_ranges ranges;
};

/* Rules may overlap. */
static void pick(const struct rule *rule, struct value source, const char *name, net_id net)
{
    const struct edit *edit = rule->edit;

    for (size_t i = 0; i < edit->listed_ni_count; i++)
        if (edit->listed_nis[i].net == net && strcmp(edit->listed_nis[i].interface, name) == 0)
            return;
    config_edit_ni(rule->edit, source, name, net, rule->entry, rule->entry);
}

/* These return how many interfaces the rule has picked. `source` gets the blame for an error. */

static size_t pick_in_range(const struct rule *rule, struct value source, net_id net)
{
    size_t picked = 0;

    for (const struct ifaddrs *at = rule->host; at; at = at->ifa_next) {
        if (!(at->ifa_flags & IFF_LOOPBACK) &&
            host_find(rule->host, at->ifa_name, &rule->ranges) == at) {
            pick(rule, source, at->ifa_name, net);
            picked++;
        }
    }
    return picked;
}

static size_t pick_unnamed(const struct rule *rule, struct value source, net_id net)
{
    return rule->ranges.count ? pick_in_range(rule, source, net)
                              : config_edit_default_nis(rule->edit, source, net, rule->entry);
}

/* The section `ip2nets`, which lnetctl evaluates */

static bool has_device(const struct lnet_lnd *lnd, const char *name)
{
    char names[CONFIG_NIS_MAX][LND_INTERFACE_SIZE];
    size_t count = lnd->finder->find(NULL, names, CONFIG_NIS_MAX);
    size_t length = strcspn(name, "[");

    for (size_t i = 0; i < count; i++)
        if (strlen(names[i]) == length && memcmp(names[i], name, length) == 0)
            return true;
    return false;
}

static bool name_matches(const struct rule *rule, net_id net, const char *name)
{
    const struct lnet_lnd *lnd = lnd_for(net_type(net));

    if (soft_device_address(name))
        return host_find(rule->host, soft_device_address(name), &rule->ranges);
    if (lnd && lnd->finder && !lnd->nid_names_interface)
        return rule->ranges.count == 0 && has_device(lnd, name);
    return host_find(rule->host, name, &rule->ranges);
}

/* All of them, or none. */
static size_t pick_named(const struct rule *rule, struct value names, net_id net)
{
    size_t count = value_series_length(names, CONFIG_NIS_MAX);

    for (size_t i = 0; i < count; i++) {
        const char *text = value_text(value_series_item(names, i));

        if (!text || !name_matches(rule, net, text))
            return 0;
    }
    for (size_t i = 0; i < count && value_is_present(names); i++) {
        struct value name = value_series_item(names, i);

        config_edit_ni(rule->edit, name, value_text(name), net, rule->entry, rule->entry);
    }
    return count;
}

/* Only the first rule that matches counts for a network. */
struct matched_nets {
    net_id nets[RULES_MAX];
    size_t count;
};

static bool is_matched(const struct matched_nets *matched, net_id net)
{
    for (size_t i = 0; i < matched->count; i++)
        if (matched->nets[i] == net)
            return true;
    return false;
}

static void read_rule(struct rule *rule, struct matched_nets *matched)
{
    struct value names = value_member(rule->entry, "interfaces");
    struct value ranges = value_member(rule->entry, "ip-range");
    net_id net = 0;

    CHECK_KEYS(rule->entry,
               WORDS("net-spec", "interfaces", "ip-range", "tunables", "lnd tunables", "CPT"),
               .reports = WORDS("seq_no"));
    struct value type = value_required(rule->entry, "net-spec");
    size_t count = value_series_length(ranges, IP_RANGES_MAX);

    for (size_t i = 0; i < count; i++) {
        struct value range = value_series_item(ranges, i);
        const char *text = value_text(range);

        if (text)
            ip_ranges_add(&rule->ranges, range, text);
    }
    if (!value_net(type, &net) || is_matched(matched, net))
        return;
    size_t picked =
        value_is_empty(names) ? pick_unnamed(rule, type, net) : pick_named(rule, names, net);

    /* A rule for other hosts may name any kind of network. */
    if (picked && value_local_net(type, &net))
        matched->nets[matched->count++] = net;
}

void config_read_ip2nets(struct value list, struct edit *edit)
{
    size_t count = value_length(list, RULES_MAX);
    struct matched_nets matched = {0};

    if (count == 0)
        return;
    struct ifaddrs *host = host_addresses(list);

    edit->config->finds_nis = false;
    for (size_t i = 0; i < count; i++)
        read_rule(&(struct rule){edit, host, .entry = value_item(list, i)}, &matched);
    freeifaddrs(host);
    if (matched.count == 0)
        value_fail(list, NO_MATCH);
}

/* The kernel's text: NET[(NAME,...)][,NET...] [RANGE...], with semicolons between rules */

static size_t pick_listed(const struct rule *rule, struct value source, net_id net, char *names)
{
    size_t picked = 0;

    for (const char *name; (name = text_take_item(&names, ", ")); picked++)
        pick(rule, source, name, net);
    return picked;
}

/* Cuts NET[(NAME,...)][[CPT,...]] into its network and names. Returns NULL, or what is wrong. */
static const char *parse_net_spec(char *spec, net_id *net, char **names)
{
    char *end = spec + strcspn(spec, "([ ");
    char *rest = end + strspn(end, " ");

    *names = NULL;
    if (*rest == '(') {
        *names = rest + 1;
        if (!(rest = strchr(rest, ')')))
            return "a ')' is missing";
        *rest++ = '\0';
        rest += strspn(rest, " ");
    }
    const char *cause = *rest == '[' ? config_check_cpts(rest)
                        : *rest      ? "expected NET(INTERFACE,...), with commas between networks"
                                     : NULL;
    *end = '\0';
    return cause ? cause : net_parse(spec, net);
}

static void read_net_spec(const struct rule *rule, struct value source, char *spec)
{
    net_id net;
    char *names;
    const char *cause = parse_net_spec(spec + strspn(spec, " "), &net, &names);

    if (cause)
        value_refuse(source, "%s", cause);
    if (cause || net_type(net) == NET_TYPE_LO || !config_check_local_net(source, net))
        return;
    size_t picked = names ? pick_listed(rule, source, net, names) : pick_unnamed(rule, source, net);

    if (picked == 0)
        value_refuse(source, "name an interface for %s, as in %s(NAME)", net_text(net).text,
                     net_text(net).text);
}

/* Brackets hold CPU partitions, unless they are the first field of an address. */
static bool continues_nets(const char *text)
{
    return *text == ',' || *text == '(' || (*text == '[' && text[strcspn(text, ". ")] != '.');
}

/* The ranges begin at the first space that is not within the list of networks. */
static char *cut_off_ranges(char *text)
{
    for (char *at = text; *(at += range_item_length(at, " "));) {
        char *next = at + strspn(at, " ");

        if (at[-1] != ',' && !continues_nets(next)) {
            *at = '\0';
            return next;
        }
        at = next;
    }
    return NULL;
}

/* Any address of the host's can match, and need not be that of an interface that the rule names. */
static bool read_text_rule(struct rule *rule, struct value source, char *text)
{
    char *ranges = cut_off_ranges(text);

    for (const char *range; (range = text_take_item(&ranges, " "));)
        ip_ranges_add(&rule->ranges, source, range);
    if (rule->ranges.count && !host_find(rule->host, NULL, &rule->ranges))
        return false;
    for (char *spec; (spec = text_take_item(&text, ","));)
        read_net_spec(rule, source, spec);
    return true;
}

void config_read_rule_text(struct value source, struct value entry, struct edit *edit)
{
    char *copy = value_statements(source);
    struct ifaddrs *host = copy ? host_addresses(source) : NULL;
    bool matched = false;

    edit->config->finds_nis = false;
    for (char *rest = copy, *text; (text = text_take_statement(&rest));)
        matched |= read_text_rule(&(struct rule){edit, host, .entry = entry}, source, text);
    freeifaddrs(host);
    free(copy);
    if (!matched)
        value_fail(source, NO_MATCH);
}
