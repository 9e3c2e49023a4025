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
    const char *cause = text ? range_number_error(text) : NULL;

    if (text && (cause || (cause = nid_pattern_parse(text, pattern))))
        value_refuse(value, "%s", cause);
}

/* However they are spelt. */
static bool is_same_pattern(const struct nid_pattern *a, const struct nid_pattern *b)
{
    return nid_pattern_is_net(a) == nid_pattern_is_net(b) && nid_pattern_equal(a, b);
}

static bool has_same_patterns(const struct config_udsp *a, const struct config_udsp *b)
{
    return is_same_pattern(&a->source, &b->source) &&
           is_same_pattern(&a->destination, &b->destination);
}

/* Its index, or the number of rules. */
static size_t find_udsp(const struct config *config, const struct config_udsp *udsp)
{
    size_t i = 0;

    while (i < config->udsp_count && !has_same_patterns(&config->udsps[i], udsp))
        i++;
    return i;
}

/* lnetctl writes the priority under `action`, and reads it there or beside the patterns. */
static uint32_t read_priority(struct value entry, bool is_required)
{
    struct value action = value_member(entry, "action");
    struct value holder = action.node ? action : entry;

    CHECK_KEYS(action, WORDS("priority"));

    struct value priority =
        is_required ? value_required(holder, "priority") : value_member(holder, "priority");
    if (action.node && value_member(entry, "priority").node)
        value_fail(priority, "it is given both under 'action' and beside it; give it once");
    return (uint32_t)value_number(priority, 0, UINT32_MAX, 0);
}

/* As in the kernel, a known rule takes the priority; a new one goes in at `place`, or last. */
static void add_udsp(struct config *config, struct value entry, const struct config_udsp *udsp,
                     size_t place)
{
    size_t known = find_udsp(config, udsp);

    if (known < config->udsp_count) {
        config->udsps[known].priority = udsp->priority;
    } else if (known == UDSPS_MAX) {
        value_fail(entry, "at most %u rules are allowed", UDSPS_MAX);
    } else {
        place = MIN(place, config->udsp_count);
        memmove(&config->udsps[place + 1], &config->udsps[place],
                (config->udsp_count++ - place) * sizeof *udsp);
        config->udsps[place] = *udsp;
    }
}

static void delete_udsp(struct edit *edit, struct value entry, size_t place)
{
    struct config *config = edit->config;

    if (place < config->udsp_count)
        memmove(&config->udsps[place], &config->udsps[place + 1],
                (--config->udsp_count - place) * sizeof *config->udsps);
    else if (edit->is_command)
        value_fail(entry, "there is no such rule; 'udsp show' lists them");
}

static void read_udsp(struct value entry, struct edit *edit)
{
    struct config_udsp udsp = {0};
    bool deletes = edit->action == CONFIG_DELETE;

    CHECK_KEYS(entry, WORDS("src", "dst", "action", "priority", "idx"),
               .reports = WORDS("rte", "seq_no"));

    struct value router = value_member(entry, "rte");
    if (pattern_text(router))
        value_refuse(router, "rules for routers are not supported; give the route a priority");
    read_pattern(value_member(entry, "src"), &udsp.source);
    read_pattern(value_member(entry, "dst"), &udsp.destination);

    /* A file cannot delete by place alone, since a second import would delete another rule. */
    int patterns = nid_pattern_is_set(&udsp.source) + nid_pattern_is_set(&udsp.destination);
    if (patterns == 0 && !(deletes && edit->is_command))
        value_fail(entry, "this entry needs the key 'src' or 'dst'");
    udsp.priority = read_priority(entry, !deletes && patterns < 2);

    struct value index = patterns ? value_member(entry, "idx") : value_required(entry, "idx");
    int64_t place = value_number(index, -1, INT32_MAX, -1);
    if (!value_is_present(entry))
        return;
    if (!deletes)
        add_udsp(edit->config, entry, &udsp, (size_t)place);
    else if (patterns || place >= 0)
        delete_udsp(edit, entry, patterns ? find_udsp(edit->config, &udsp) : (size_t)place);
    else
        edit->config->udsp_count = 0;
}

void config_read_udsps(struct value list, struct edit *edit)
{
    struct config *config = edit->config;
    size_t count = value_length(list, UDSPS_MAX);

    if (count)
        config->udsps =
            value_grow(list, config->udsps, config->udsp_count + count, sizeof *config->udsps);
    for (size_t i = 0; i < count; i++)
        read_udsp(value_item(list, i), edit);
}
