/* The `udsp` section: rules for choosing among interfaces. */
#include "config/sections.h"

#define UDSPS_MAX 256U

/* lnetctl writes NA for a part that a rule lacks. */
static const char *pattern_text(struct value value)
{
    const char *text = value_text(value);

    return text && strcmp(text, "NA") != 0 ? text : NULL;
}

static void read_pattern(struct value value, struct nid_pattern *pattern)
{
    const char *text = pattern_text(value);
    const char *fault = text ? nid_pattern_parse(text, pattern) : NULL;

    if (fault)
        value_refuse(value, "%s", fault);
}

/* lnetctl writes the priority under `action`, and reads it there or beside the patterns. */
static uint32_t read_priority(struct value entry)
{
    struct value action = value_member(entry, "action");
    struct value priority = value_required(action.node ? action : entry, "priority");

    value_check_keys(action, WORDS("priority"), NULL);
    if (action.node && value_member(entry, "priority").node)
        value_fail(priority, "it is given both under 'action' and beside it; give it once");
    return (uint32_t)value_number(priority, 0, UINT32_MAX, 0);
}

static void read_udsp(struct value entry, struct config *config)
{
    struct config_udsp udsp = {0};

    value_check_keys(entry, WORDS("src", "dst", "action", "priority", "idx"),
                     WORDS("rte", "seq_no"));

    struct value router = value_member(entry, "rte");
    if (pattern_text(router))
        value_refuse(router, "rules for routers are not supported; give the route a priority");
    read_pattern(value_member(entry, "src"), &udsp.source);
    read_pattern(value_member(entry, "dst"), &udsp.destination);
    if (!nid_pattern_is_set(&udsp.source) && !nid_pattern_is_set(&udsp.destination))
        value_fail(entry, "this entry needs the key 'src' or 'dst'");
    udsp.priority = read_priority(entry);

    /* As in lnetctl, the rule goes in at `idx`, or else at the end. */
    size_t place = (size_t)value_number(value_member(entry, "idx"), -1, INT32_MAX, -1);
    if (!value_is_present(entry))
        return;
    place = MIN(place, config->udsp_count);
    memmove(&config->udsps[place + 1], &config->udsps[place],
            (config->udsp_count++ - place) * sizeof udsp);
    config->udsps[place] = udsp;
}

void config_read_udsps(struct value list, struct config *config)
{
    size_t count = value_length(list, UDSPS_MAX);

    config->udsps = value_allocate(list, count, sizeof *config->udsps);
    for (size_t i = 0; i < count; i++)
        read_udsp(value_item(list, i), config);
}
