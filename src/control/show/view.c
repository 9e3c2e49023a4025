/* Reads what a request asks to see. */
#include "control/show/show.h"

#include <errno.h>

static int add_range(struct view *view, struct control_call *call, const json_t *range)
{
    const char *text = json_string_value(range);

    if (!text || view->range_count == VIEW_RANGES_MAX)
        return FAIL(&call->error, -EINVAL, "name one NID or range of NIDs, or a list of up to %u",
                    VIEW_RANGES_MAX);
    if (!strchr(text, '@'))
        return FAIL(&call->error, -EINVAL, "'%s' is not a NID: it has no @ and network", text);
    const char *cause = nid_pattern_parse(text, &view->ranges[view->range_count++]);

    return cause ? FAIL(&call->error, -EINVAL, "'%s' is not a NID: %s", text, cause) : 0;
}

static int read_ranges(struct view *view, struct control_call *call, const json_t *ranges)
{
    const char *text = json_string_value(ranges);
    int status = 0;

    view->has_nid = text && !nid_parse(text, &view->nid) && !nid_is_any(&view->nid);
    if (view->has_nid)
        return 0;
    if (json_array_size(ranges) == 0)
        return add_range(view, call, ranges);
    for (size_t i = 0; i < json_array_size(ranges) && status == 0; i++)
        status = add_range(view, call, json_array_get(ranges, i));
    return status;
}

int view_read(struct view *view, struct control_call *call)
{
    const char *net = NULL;
    json_t *ranges = NULL;

    *view = (struct view){.node = call->node,
                          .server = call->server,
                          .now = call->node->control->loop.now,
                          .hop = -1,
                          .priority = -1,
                          .index = -1};
    int status = control_unpack(call, "{s?i, s?s, s?o, s?I, s?I, s?I}", "verbose", &view->verbose,
                                "net", &net, "nid", &ranges, "hop", &view->hop, "priority",
                                &view->priority, "idx", &view->index);

    view->has_net = net != NULL;
    if (status == 0 && net)
        status = control_parse_net(call, net, &view->net);
    return status == 0 && ranges ? read_ranges(view, call, ranges) : status;
}

bool view_includes_net(const struct view *view, net_id net)
{
    return !view->has_net || view->net == net;
}

bool view_includes_nid(const struct view *view, const struct nid *nid)
{
    if (view->has_nid)
        return nid_equal(&view->nid, nid);
    for (size_t i = 0; i < view->range_count; i++) {
        if (nid_pattern_matches(&view->ranges[i], nid))
            return true;
    }
    return view->range_count == 0;
}

bool view_is_own_nid(const struct view *view, const struct nid *nid)
{
    return nid->type != NET_TYPE_LO && lnet_node_find_ni(view->node, nid);
}

struct lnet_traffic view_total_traffic(const struct view *view)
{
    struct lnet_traffic total = view->node->departed_traffic;

    for (unsigned i = 0; i < LNET_NIS_MAX; i++)
        lnet_traffic_add(&total, &view->stats.traffic[i]);
    return total;
}

nanos view_uptime(const struct view *view)
{
    return view->node->control->loop.now - view->node->settings.now;
}

uint64_t sum_of_types(const uint64_t by_type[LNET_TYPES])
{
    return by_type[LNET_PUT] + by_type[LNET_GET] + by_type[LNET_REPLY] + by_type[LNET_ACK];
}

json_t *add_counts(json_t *object, const struct count *counts, size_t length)
{
    for (size_t i = 0; i < length; i++)
        json_set_count(object, counts[i].key, counts[i].value);
    return object;
}
