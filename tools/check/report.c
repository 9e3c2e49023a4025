/* The result of a check as one tree: its networks, its outliers and its paths. */
#include "check/cluster.h"

struct outliers {
    json_t *failures; /* by their cause and where it lies */
    json_t *warnings;
};

/* NULL for a figure that was not measured. */
static json_t *figure(double value)
{
    return value > 0 ? json_real(value) : NULL;
}

static json_t *nid_or_null(const struct nid *nid)
{
    return nid && nid->type ? json_string(nid_text(nid).text) : json_null();
}

static json_t *show_path(const struct path *path)
{
    const struct cause *cause = path->finding.cause;
    bool ok = path->status == 0;

    /* clang-format off */
    return json_pack("{s:s, s:o, s:o, s:b, s:o*, s:o*, s:o*, s:s*}",
                     "node", path->target->name,
                     "local nid", nid_or_null(path->local ? &path->local->nid : NULL),
                     "peer nid", nid_or_null(&path->remote),
                     "ok", ok,
                     "round_trip_us", figure(ok ? (double)path->round_trip / MICROSECOND : 0),
                     "mib_per_second", figure(ok ? path->mib_per_second : 0),
                     "errno", ok ? NULL : json_integer(path->status),
                     "cause", cause ? cause->name : NULL);
    /* clang-format on */
}

static json_t *show_net(const struct net_summary *net)
{
    /* clang-format off */
    return json_pack("{s:s, s:I, s:I, s:o*, s:o*, s:o*, s:o*}",
                     "net", net_text(net->net).text,
                     "paths", (json_int_t)net->paths,
                     "failed", (json_int_t)net->failed,
                     "median_us", figure(net->median_us),
                     "max_us", figure(net->most_us),
                     "median_mib_per_second", figure(net->median_mib),
                     "min_mib_per_second", figure(net->least_mib));
    /* clang-format on */
}

static void keep_worse(json_t *outlier, const json_t *path, const char *key, double sign)
{
    json_t *value = json_object_get(path, key);
    const json_t *kept = json_object_get(outlier, key);

    if (value && (!kept || sign * json_real_value(value) > sign * json_real_value(kept)))
        json_object_set(outlier, key, value);
}

/* What differs between an outlier's paths becomes a star, and its figures are their worst. */
static void add_to_outlier(json_t *outlier, const json_t *path)
{
    static const char *const keys[] = {"node", "local nid", "peer nid"};

    for (size_t i = 0; i < ARRAY_LENGTH(keys); i++) {
        json_t *value = json_object_get(path, keys[i]);
        const json_t *kept = json_object_get(outlier, keys[i]);

        json_object_set_new(outlier, keys[i],
                            !kept || json_equal(kept, value) ? json_incref(value)
                                                             : json_string("*"));
    }
    json_object_set_new(outlier, "paths", json_integer(integer_in(outlier, "paths") + 1));
    keep_worse(outlier, path, "round_trip_us", 1);
    keep_worse(outlier, path, "mib_per_second", -1);
}

/* Makes it if need be. */
static json_t *find_outlier(const struct outliers *outliers, bool failed, const struct cause *cause,
                            const char *place)
{
    json_t *all = failed ? outliers->failures : outliers->warnings;
    char key[512];

    snprintf(key, sizeof key, "%s %s", cause->name, place);
    if (!json_object_get(all, key))
        json_object_set_new(all, key,
                            json_pack("{s:s, s:s, s:s, s:s}", "result",
                                      failed ? "failed" : "warning", "cause", cause->name, "why",
                                      cause->advice.cause, "remedy", cause->advice.remedy));
    return json_object_get(all, key);
}

static void add_finding(const struct outliers *outliers, const struct path *path,
                        const json_t *shown)
{
    const char *const places[] = {
        [SCOPE_NODE] = path->target->name,
        [SCOPE_LOCAL_NID] = text_in(shown, "local nid"),
        [SCOPE_THIS_NODE] = THIS_NODE,
    };

    add_to_outlier(
        find_outlier(outliers, path->status != 0, path->finding.cause, places[path->finding.scope]),
        shown);
}

/* An interface that is down or missing is a fault even if no path needs it. */
static void add_local_fault(const struct outliers *outliers, const struct interface_facts *local)
{
    bool is_missing = local->found.status != 0;
    json_t *outlier =
        is_missing ? find_outlier(outliers, true, &cause_local_missing, local->name)
                   : find_outlier(outliers, true, &cause_local_down, nid_text(&local->nid).text);

    json_object_update_new(outlier, json_pack("{s:s, s:o, s:s, s:s}", "node", THIS_NODE,
                                              "local nid", nid_or_null(&local->nid), "interface",
                                              local->name, "net", net_text(local->net).text));
}

/* `target` is NULL for this node. */
static void compare_rails(const struct cluster *cluster, const struct outliers *outliers,
                          const struct target *target, net_id net, unsigned usual)
{
    const char *name = target ? target->name : THIS_NODE;
    unsigned count = rail_count(cluster, target, net);
    char place[384];

    if (count >= usual)
        return;
    snprintf(place, sizeof place, "%s %u", name, net);
    json_object_update_new(find_outlier(outliers, false, &cause_fewer_rails, place),
                           json_pack("{s:s, s:s, s:i, s:i}", "node", name, "net",
                                     net_text(net).text, "rails", (int)count, "usual rails",
                                     (int)usual));
}

static void add_fewer_rails(const struct cluster *cluster, const struct outliers *outliers,
                            net_id net)
{
    unsigned usual = usual_rail_count(cluster, net);

    compare_rails(cluster, outliers, NULL, net, usual);
    FOR_EACH_TARGET(cluster, target) {
        if (target_is_neighbour(target))
            compare_rails(cluster, outliers, target, net, usual);
    }
}

static void add_interfaces(const struct cluster *cluster, const struct outliers *outliers)
{
    const struct host_facts *host = &cluster->examination.host;

    for (unsigned i = 0; i < host->interface_count; i++) {
        const struct interface_facts *local = &host->interfaces[i];

        if (!cluster_has_net(cluster, local->net))
            continue;
        if (!local->up)
            add_local_fault(outliers, local);
        if (i == 0 || local[-1].net != local->net)
            add_fewer_rails(cluster, outliers, local->net);
    }
}

/* Releases `object`. */
static void append_values(json_t *list, json_t *object)
{
    const char *key;
    json_t *value;

    json_object_foreach(object, key, value)
        json_array_append(list, value);
    json_decref(object);
}

static size_t count_nodes(const struct cluster *cluster)
{
    size_t count = 0;

    FOR_EACH_TARGET(cluster, target)
        count += !STAILQ_EMPTY(&target->paths);
    return count;
}

json_t *report_cluster(const struct cluster *cluster, const struct summary *summary, bool is_strict)
{
    const struct outliers outliers = {json_object(), json_object()};
    json_t *nets = json_array();
    json_t *list = json_array();
    json_t *paths = json_array();
    bool is_whole = true;
    bool lacks_bandwidth = false;

    for (size_t i = 0; i < summary->count; i++)
        json_array_append_new(nets, show_net(&summary->nets[i]));
    FOR_EACH_PATH(cluster, path) {
        json_t *shown = show_path(path);

        if (path->finding.cause)
            add_finding(&outliers, path, shown);
        json_array_append_new(paths, shown);
        is_whole &= path->status == 0;
        lacks_bandwidth |= path->status == 0 && path->mib_per_second == 0;
    }
    add_interfaces(cluster, &outliers);
    bool ok = is_whole && !json_object_size(outliers.failures) &&
              !(is_strict && json_object_size(outliers.warnings));

    append_values(list, outliers.failures);
    append_values(list, outliers.warnings);
    /* clang-format off */
    return json_pack("{s:b, s:I, s:f, s:s*, s:o, s:o, s:o}",
                     "ok", ok,
                     "nodes", (json_int_t)count_nodes(cluster),
                     "seconds", (double)cluster->duration / SECOND,
                     "no bandwidth", lacks_bandwidth ? cluster->why_no_bandwidth : NULL,
                     "net", nets,
                     "outlier", list,
                     "path", paths);
    /* clang-format on */
}
