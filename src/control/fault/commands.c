/* The control commands that add, delete, reset and show fault rules. */
#include "control/commands.h"
#include "base/log.h"
#include "control/fault/describe.h"
#include "server/control.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

/* A network is the same with the number 0 and without a number. */
static bool pattern_is_chosen(const struct nid_pattern *pattern, const struct nid_pattern *wanted)
{
    return !nid_pattern_is_set(wanted) || nid_pattern_equal(pattern, wanted);
}

static bool is_chosen(const struct lnet_fault *fault, const struct fault_choice *choice)
{
    return (choice->kind == FAULT_KINDS || choice->kind == fault_kind_of(fault)) &&
           (!choice->id || choice->id == fault->id) &&
           pattern_is_chosen(&fault->spec.source, &choice->source) &&
           pattern_is_chosen(&fault->spec.destination, &choice->destination);
}

static int reply_with_rules(struct control_call *call, const struct fault_choice *choice)
{
    json_t *list = json_array();
    const struct lnet_fault *fault;

    cds_list_for_each_entry(fault, &call->node->faults, node) {
        if (is_chosen(fault, choice))
            json_array_append_new(list, fault_describe(fault));
    }
    return control_reply(call, json_pack("{s:o}", "fault", list));
}

static void log_change(const struct lnet_fault *fault, const char *change)
{
    json_t *item = fault_describe(fault);
    char *text = json_dumps(item, JSON_COMPACT | JSON_REAL_PRECISION(10));

    log_warning("fault rule %" PRIu64 " is %s: %s", fault->id, change, text ? text : "");
    free(text);
    json_decref(item);
}

static int add_rule(struct control_call *call)
{
    struct lnet_node *node = call->node;
    enum fault_kind kind = fault_kind_of_command(call->command->name);
    struct lnet_fault_spec spec;
    int status;

    if ((status = fault_read_addition(kind, call->request, &spec, &call->error)) ||
        (status = lnet_fault_add(node, &spec, &call->error)))
        return status;
    log_change(CONTAINER_OF(node->faults.prev, struct lnet_fault, node), "added");
    return reply_with_rules(call, &(struct fault_choice){.kind = kind, .id = node->last_fault_id});
}

static int remove_rules(struct control_call *call)
{
    struct lnet_node *node = call->node;
    unsigned count = node->fault_count;
    struct fault_choice choice;
    struct lnet_fault *fault;
    struct lnet_fault *next;
    int status = fault_read_deletion(fault_kind_of_command(call->command->name), call->request,
                                     &choice, &call->error);

    if (status)
        return status;
    cds_list_for_each_entry_safe(fault, next, &node->faults, node) {
        if (is_chosen(fault, &choice)) {
            log_change(fault, "deleted");
            lnet_fault_remove(node, fault);
        }
    }
    if (node->fault_count == count && !choice.all)
        return FAIL(&call->error, -ENOENT, "there is no such %s rule; see 'efalnetctl fault show'",
                    fault_kinds.name(choice.kind));
    return 0;
}

static int reset_rules(struct control_call *call)
{
    enum fault_kind kind = fault_kind_of_command(call->command->name);
    struct lnet_fault *fault;
    int status = control_unpack(call, "{}");

    if (status)
        return status;
    cds_list_for_each_entry(fault, &call->node->faults, node) {
        if (fault_kind_of(fault) == kind) {
            log_change(fault, "reset");
            lnet_fault_reset(fault);
        }
    }
    return 0;
}

static int show_rules(struct control_call *call)
{
    const char *name = NULL;
    unsigned kind = FAULT_KINDS;
    int status = control_unpack(call, "{s?s}", fault_kinds.key, &name);

    if (status == 0 && name)
        status = fault_read_word(&fault_kinds, name, &kind, &call->error);
    return status ? status : reply_with_rules(call, &(struct fault_choice){.kind = kind});
}

const struct control_command fault_rule_commands[] = {
    {"fault show", show_rules, .for_anyone = true},
    {"fault drop add", .run = add_rule},
    {"fault drop del", .run = remove_rules},
    {"fault drop reset", .run = reset_rules},
    {"fault delay add", .run = add_rule},
    {"fault delay del", .run = remove_rules},
    {"fault delay reset", .run = reset_rules},
    {"fault point add", .run = add_rule},
    {"fault point del", .run = remove_rules},
    {"fault point reset", .run = reset_rules},
    {0},
};
