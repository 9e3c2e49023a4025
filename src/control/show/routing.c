/* `routing show`. The kernel's three pools are shown as what the one memory limit could hold. */
#include "control/show/show.h"

static const struct {
    const char *name;
    unsigned pages;
} pools[] = {{"tiny", 0}, {"small", 1}, {"large", 256}};

#define KERNEL_PAGE 4096U

static json_int_t buffers_beside(const struct view *view, size_t used, unsigned pages)
{
    const struct lnet_router *router = &view->node->router;
    size_t free = router->budget.limit - MIN(used, router->budget.limit);

    return (json_int_t)(free / lnet_router_cost(router, pages * KERNEL_PAGE));
}

json_t *show_routing(const struct view *view)
{
    const struct lnet_router *router = &view->node->router;
    const struct lnet_stats *stats = &view->stats;

    if (!router->switched_at)
        return json_object(); /* as in lnetctl, for a node that has never routed */
    json_t *partition = json_object();
    json_t *totals = json_object();

    for (size_t i = 0; i < ARRAY_LENGTH(pools); i++) {
        json_int_t count = buffers_beside(view, 0, pools[i].pages);

        json_object_set_new(
            partition, pools[i].name,
            json_pack("{s:i, s:I, s:I, s:I}", "npages", pools[i].pages, "nbuffers", count,
                      "credits", buffers_beside(view, stats->router_used, pools[i].pages),
                      "mincredits",
                      buffers_beside(view, stats->forwarding.most_used, pools[i].pages)));
        json_object_set_new(totals, pools[i].name, json_integer(count));
    }
    return json_pack("{s:[{s:o}, {s:i}], s:o}", "routing", "cpt[0]", partition, "enable",
                     (int)router->state, "buffers", totals);
}

const char *route_drop_name(enum lnet_route_drop cause)
{
    static const char *const names[LNET_ROUTE_DROPS] = {
        [LNET_DROP_ROUTING_OFF] = "routing_off",
        [LNET_DROP_NO_ROUTE] = "no_route",
        [LNET_DROP_LOOP] = "loop",
        [LNET_DROP_FORGED_SOURCE] = "forged_source",
        [LNET_DROP_LARGE_NID] = "large_nid",
        [LNET_DROP_NO_BUFFER] = "no_buffer",
        [LNET_DROP_RECEIVE_FAILED] = "receive_failed",
        [LNET_DROP_SEND_FAILED] = "send_failed",
    };

    return names[cause];
}

json_t *show_router(const struct view *view)
{
    const struct lnet_router *router = &view->node->router;
    const struct lnet_forward_counters *counters = &view->stats.forwarding;
    const struct count counts[] = {
        {"enable", router->state},
        {"limit bytes", router->budget.limit},
        {"used bytes", view->stats.router_used},
        {"allocated bytes", router->budget.size},
        {"forwarded", counters->sent},
        {"bytes forwarded", counters->sent_bytes},
        {"buffer waits", counters->buffer_waits},
    };
    json_t *shown = add_counts(json_object(), counts, ARRAY_LENGTH(counts));
    json_t *drops = json_array();

    for (unsigned i = 0; i < LNET_ROUTE_DROPS; i++)
        json_array_append_new(drops, json_pack("{s:s, s:I}", "cause", route_drop_name(i), "count",
                                               (json_int_t)counters->drops[i]));
    json_object_set_new(shown, "drops", drops);
    return shown;
}
