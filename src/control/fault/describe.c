#include "control/fault/describe.h"

#include "lnet/lnd_list.h"
#include "server/control.h"

enum fault_kind fault_kind_of(const struct lnet_fault *fault)
{
    if (fault->spec.action == LNET_FAULT_DELAY)
        return FAULT_DELAY;
    return fault->spec.action < LNET_FAULT_DELAY ? FAULT_DROP : FAULT_POINT;
}

static void set_pattern(json_t *item, const char *key, const struct nid_pattern *pattern)
{
    json_object_set_new(item, key, json_string(nid_pattern_is_set(pattern) ? pattern->text : "*"));
}

/* Whole seconds are an integer, as lnetctl prints them. */
static void set_seconds(json_t *item, const char *key, nanos time)
{
    json_object_set_new(item, key,
                        time % SECOND ? json_real((double)time / (double)SECOND)
                                      : json_integer((json_int_t)(time / SECOND)));
}

static void set_counter(json_t *item, const char *key, const _Atomic uint64_t *counter)
{
    json_set_count(item, key, atomic_load_explicit(counter, memory_order_relaxed));
}

static void set_words(json_t *item, const struct vocabulary *vocabulary, uint32_t mask)
{
    json_t *list = json_array();

    for (unsigned number = vocabulary->first; number <= vocabulary->last; number++) {
        if (mask >> number & 1)
            json_array_append_new(list, json_string(vocabulary->name(number)));
    }
    json_object_set_new(item, vocabulary->key, list);
}

static void describe_message_rule(json_t *item, const struct lnet_fault *fault)
{
    const struct lnet_fault_spec *spec = &fault->spec;
    bool delays = spec->action == LNET_FAULT_DELAY;

    set_pattern(item, "fa_src", &spec->source);
    set_pattern(item, "fa_dst", &spec->destination);
    json_set_count(item, "fa_ptl_mask", spec->portals);
    json_set_count(item, "fa_msg_mask", spec->types);
    json_set_count(item, delays ? "la_rate" : "da_rate", spec->rate);
    set_seconds(item, delays ? "la_interval" : "da_interval", spec->interval);
    if (delays)
        set_seconds(item, "la_latency", spec->latency);
    set_counter(item, delays ? "ls_delayed" : "ds_dropped", &fault->fired);
    set_counter(item, "fs_count", &fault->matched);
    set_counter(item, "fs_put", &fault->fired_by_type[LNET_PUT]);
    set_counter(item, "fs_ack", &fault->fired_by_type[LNET_ACK]);
    set_counter(item, "fs_get", &fault->fired_by_type[LNET_GET]);
    set_counter(item, "fs_reply", &fault->fired_by_type[LNET_REPLY]);
    if (delays)
        return;
    set_words(item, &fault_health_errors, spec->health_errors);
    json_object_set_new(item, "random", json_boolean(spec->at_random));
    json_object_set_new(item, "drop_all", json_boolean(spec->both_ways));
}

static void describe_point(json_t *item, const struct lnet_fault *fault)
{
    const struct lnet_fault_spec *spec = &fault->spec;
    const struct vocabulary steps = fault_steps(lnd_for(spec->net_type));

    set_words(item, &steps, spec->types);
    json_object_set_new(item, "action", json_string(fault_actions.name(spec->action)));
    if (spec->action == LNET_FAULT_STATUS)
        json_object_set_new(item, "status", json_integer(spec->status));
    set_pattern(item, "peer", &spec->peer);
    json_set_count(item, "rate", spec->rate);
    set_seconds(item, "interval", spec->interval);
    set_counter(item, "matched", &fault->matched);
    set_counter(item, "struck", &fault->fired);
}

json_t *fault_describe(const struct lnet_fault *fault)
{
    enum fault_kind kind = fault_kind_of(fault);
    json_t *item = json_pack("{s:s}", "rule_type", fault_kinds.name(kind));

    if (kind == FAULT_POINT)
        describe_point(item, fault);
    else
        describe_message_rule(item, fault);
    set_pattern(item, "local_nid", &fault->spec.local);
    json_set_count(item, "count", fault->spec.count);
    json_set_count(item, "id", fault->id);
    return item;
}
