#include "config/fault_rule.h"

#include "base/text.h"
#include "lnet/lnd_list.h"

#include <errno.h>
#include <inttypes.h>
#include <strings.h>

#define SECONDS_MIN 0.001
#define SECONDS_MAX 86400

#define REFUSE(error, ...) FAIL(error, -EINVAL, __VA_ARGS__)
#define BIT(number) (1U << (number))

/* The kernel's numbers, and one of ours for "any of them". */
enum health_error {
    LOCAL_INTERRUPT = 1,
    LOCAL_DROPPED,
    LOCAL_ABORTED,
    LOCAL_NO_ROUTE,
    LOCAL_ERROR,
    LOCAL_TIMEOUT,
    REMOTE_ERROR,
    REMOTE_DROPPED,
    REMOTE_TIMEOUT,
    NETWORK_TIMEOUT,
    RANDOM_ERROR,
};

static const char *kind_name(unsigned kind)
{
    static const char *const names[] = {
        [FAULT_DROP] = "drop", [FAULT_DELAY] = "delay", [FAULT_POINT] = "point"};

    return names[kind];
}

static const char *message_name(unsigned type)
{
    return lnet_type_name(type);
}

static const char *action_name(unsigned action)
{
    static const char *const names[] = {
        [LNET_FAULT_FAIL_POST] = "fail_post", [LNET_FAULT_FAIL_COMPLETION] = "fail_completion",
        [LNET_FAULT_WITHHOLD] = "withhold",   [LNET_FAULT_STATUS] = "status",
        [LNET_FAULT_IGNORE] = "ignore",       [LNET_FAULT_NO_BUFFER] = "no_buffer",
    };

    return names[action];
}

static const char *health_error_name(unsigned error)
{
    static const char *const names[] = {
        [LOCAL_INTERRUPT] = "local_interrupt",
        [LOCAL_DROPPED] = "local_dropped",
        [LOCAL_ABORTED] = "local_aborted",
        [LOCAL_NO_ROUTE] = "local_no_route",
        [LOCAL_ERROR] = "local_error",
        [LOCAL_TIMEOUT] = "local_timeout",
        [REMOTE_ERROR] = "remote_error",
        [REMOTE_DROPPED] = "remote_dropped",
        [REMOTE_TIMEOUT] = "remote_timeout",
        [NETWORK_TIMEOUT] = "network_timeout",
        [RANDOM_ERROR] = "random",
    };

    return names[error];
}

static const struct vocabulary messages = {"message", LNET_ACK, LNET_REPLY, message_name};
const struct vocabulary fault_kinds = {"rule_type", FAULT_DROP, FAULT_POINT, kind_name};
const struct vocabulary fault_actions = {"action", LNET_FAULT_FAIL_POST, LNET_FAULT_NO_BUFFER,
                                         action_name};
const struct vocabulary fault_health_errors = {"health_error", LOCAL_INTERRUPT, RANDOM_ERROR,
                                               health_error_name};

enum fault_kind fault_kind_of_command(const char *command)
{
    unsigned kind = FAULT_DROP;

    while (kind < FAULT_KINDS && !strstr(command, kind_name(kind)))
        kind++;
    return kind;
}

/* Values. One that is NULL was not given. */

int fault_read_word(const struct vocabulary *vocabulary, const char *word, unsigned *number,
                    struct error *error)
{
    char known[256] = "";

    for (*number = vocabulary->first; *number <= vocabulary->last; ++*number) {
        if (word && strcasecmp(word, vocabulary->name(*number)) == 0)
            return 0;
        text_append(known, sizeof known, ", ", vocabulary->name(*number));
    }
    return REFUSE(error, "%s: '%.64s' is none of %s", vocabulary->key, word ? word : "", known);
}

static int read_words(const struct vocabulary *vocabulary, const json_t *list, uint32_t *mask,
                      struct error *error)
{
    unsigned number;

    if (list && json_array_size(list) == 0)
        return REFUSE(error, "%s: expected a list of one or more names", vocabulary->key);
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (fault_read_word(vocabulary, json_string_value(json_array_get(list, i)), &number, error))
            return -EINVAL;
        *mask |= BIT(number);
    }
    return 0;
}

static int read_number(const char *key, const json_t *value, uint64_t least, uint64_t most,
                       uint64_t *number, struct error *error)
{
    *number = (uint64_t)json_integer_value(value);
    if (value && (!json_is_integer(value) || *number < least || *number > most))
        return REFUSE(error, "%s: expected a number from %" PRIu64 " to %" PRIu64, key, least,
                      most);
    return 0;
}

static int read_portals(const json_t *list, uint64_t *mask, struct error *error)
{
    uint64_t portal;

    if (list && json_array_size(list) == 0)
        return REFUSE(error, "portal: expected a list of one or more numbers");
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (read_number("portal", json_array_get(list, i), 0, LNET_PORTALS - 1, &portal, error))
            return -EINVAL;
        *mask |= UINT64_C(1) << portal;
    }
    return 0;
}

static int read_seconds(const char *key, const json_t *value, nanos *time, struct error *error)
{
    double seconds = json_number_value(value);

    if (value && (seconds < SECONDS_MIN || seconds > SECONDS_MAX))
        return REFUSE(error, "%s: expected seconds, from %g to %d", key, SECONDS_MIN, SECONDS_MAX);
    *time = ((nanos)(seconds * 2 * (double)SECOND) + 1) / 2; /* to the nearest */
    return 0;
}

static int read_pattern(const char *key, const char *text, struct nid_pattern *pattern,
                        struct error *error)
{
    const char *problem = text && strcmp(text, "*") != 0 ? nid_pattern_parse(text, pattern) : NULL;

    return problem ? REFUSE(error, "%s: '%.64s' is no NID, range or *: %s", key, text, problem) : 0;
}

static int unpack(json_t *request, struct error *error, const char *format, ...)
{
    json_error_t problem;
    va_list arguments;

    va_start(arguments, format);
    int failed = json_vunpack_ex(request, &problem, JSON_STRICT, format, arguments);
    va_end(arguments);
    return failed ? REFUSE(error, "bad control request: %s", problem.text) : 0;
}

/* Additions */

struct fields {
    const char *source;
    const char *dest;
    const char *local_nid;
    const char *peer;
    const char *action;
    json_t *portal;
    json_t *message;
    json_t *step;
    json_t *health_error;
    json_t *rate;
    json_t *interval;
    json_t *count;
    json_t *latency;
    json_t *status;
    int random;
    int drop_all;
};

#define COMMON_FORMAT "s?s, s?o, s?o, s?o"
#define COMMON_FIELDS(fields)                                                                    \
    "local_nid", &(fields)->local_nid, "rate", &(fields)->rate, "interval", &(fields)->interval, \
        "count", &(fields)->count
#define MESSAGE_FORMAT COMMON_FORMAT ", s:s, s:s, s?o, s?o"
#define MESSAGE_FIELDS(fields)                                                             \
    COMMON_FIELDS(fields), "source", &(fields)->source, "dest", &(fields)->dest, "portal", \
        &(fields)->portal, "message", &(fields)->message

static int read_common(const struct fields *fields, struct lnet_fault_spec *spec,
                       struct error *error)
{
    uint64_t rate;

    if (read_pattern("local_nid", fields->local_nid, &spec->local, error) ||
        read_number("rate", fields->rate, 1, UINT32_MAX, &rate, error) ||
        read_seconds("interval", fields->interval, &spec->interval, error) ||
        read_number("count", fields->count, 1, INT64_MAX, &spec->count, error))
        return -EINVAL;
    spec->rate = (uint32_t)rate;
    if (spec->rate && spec->interval)
        return REFUSE(error, "a rule fires by rate or by interval; give only one");
    return 0;
}

static int read_message_rule(const struct fields *fields, struct lnet_fault_spec *spec,
                             struct error *error)
{
    if (read_common(fields, spec, error) ||
        read_pattern("source", fields->source, &spec->source, error) ||
        read_pattern("dest", fields->dest, &spec->destination, error) ||
        read_portals(fields->portal, &spec->portals, error) ||
        read_words(&messages, fields->message, &spec->types, error))
        return -EINVAL;
    if (!spec->rate && !spec->interval && !spec->count && !fields->drop_all)
        return REFUSE(error, "say how often it fires: give a rate, an interval or a count");
    if (!spec->types)
        spec->types = BIT(LNET_TYPES) - 1;
    if (spec->portals)
        spec->types &= BIT(LNET_PUT) | BIT(LNET_GET);
    if (!spec->types)
        return REFUSE(error, "an ACK or a REPLY has no portal; leave the portal out");
    return 0;
}

static int status_of_health_errors(uint32_t errors)
{
    const uint32_t timeouts = BIT(LOCAL_TIMEOUT) | BIT(REMOTE_TIMEOUT) | BIT(NETWORK_TIMEOUT);

    if (errors && (errors & ~timeouts) == 0)
        return -ETIMEDOUT;
    return errors == BIT(LOCAL_NO_ROUTE) ? -EHOSTUNREACH : -ECOMM;
}

static int read_drop(json_t *request, struct lnet_fault_spec *spec, struct error *error)
{
    struct fields fields = {0};

    if (unpack(request, error, "{" MESSAGE_FORMAT ", s?o, s?b, s?b}", MESSAGE_FIELDS(&fields),
               "health_error", &fields.health_error, "random", &fields.random, "drop_all",
               &fields.drop_all) ||
        read_message_rule(&fields, spec, error) ||
        read_words(&fault_health_errors, fields.health_error, &spec->health_errors, error))
        return -EINVAL;
    if (fields.random && !spec->interval)
        return REFUSE(error, "random goes with an interval, as in lnetctl; give one");
    spec->action = spec->health_errors ? LNET_FAULT_ERROR : LNET_FAULT_DROP;
    spec->status = status_of_health_errors(spec->health_errors);
    spec->at_random = fields.random && !fields.drop_all;
    spec->both_ways = fields.drop_all;
    if (fields.drop_all) { /* lnetctl demands one of the two, and the kernel then ignores it */
        spec->rate = 1;
        spec->interval = 0;
    }
    return 0;
}

static int read_delay(json_t *request, struct lnet_fault_spec *spec, struct error *error)
{
    struct fields fields = {0};

    spec->action = LNET_FAULT_DELAY;
    if (unpack(request, error, "{" MESSAGE_FORMAT ", s:o}", MESSAGE_FIELDS(&fields), "latency",
               &fields.latency) ||
        read_message_rule(&fields, spec, error))
        return -EINVAL;
    return read_seconds("latency", fields.latency, &spec->latency, error);
}

struct vocabulary fault_steps(const struct lnet_lnd *lnd)
{
    return (struct vocabulary){"step", 1, lnd->last_step, lnd->step_name};
}

static bool suits_lnd(const struct nid_pattern *pattern, const struct lnet_lnd *lnd)
{
    return !nid_pattern_is_set(pattern) || pattern->type == lnd->net_type;
}

/* The rule is for the first LND that suits its NIDs and has all of its steps. If none has them,
 * the error is that of the first. */
static int read_steps(const json_t *list, struct lnet_fault_spec *spec, struct error *error)
{
    char titles[128] = "";

    for (size_t i = 0; i < lnd_count; i++)
        if (lnds[i]->last_step)
            text_append(titles, sizeof titles, " or ", lnds[i]->title);

    int status =
        REFUSE(error, "only %s has these steps; name such a NID, or use 'fault drop'", titles);

    struct error later;

    for (size_t i = 0; i < lnd_count && status; i++) {
        const struct vocabulary steps = fault_steps(lnds[i]);

        if (!steps.last || !suits_lnd(&spec->peer, lnds[i]) || !suits_lnd(&spec->local, lnds[i]))
            continue;
        spec->net_type = lnds[i]->net_type;
        spec->types = 0;
        status = read_words(&steps, list, &spec->types, error);
        error = &later;
    }
    return status;
}

static int check_steps(const struct lnet_fault_spec *spec, struct error *error)
{
    const struct lnet_lnd *lnd = lnd_for(spec->net_type);

    for (unsigned step = 1; step <= lnd->last_step; step++) {
        const char *cause = spec->types & BIT(step) ? lnd->check_step(step, spec->action) : NULL;

        if (cause)
            return REFUSE(error, "%s %s", lnd->step_name(step), cause);
    }
    return 0;
}

static int read_status(const json_t *value, struct lnet_fault_spec *spec, struct error *error)
{
    uint64_t status;

    if ((spec->action == LNET_FAULT_STATUS) != (value != NULL))
        return REFUSE(error, "%s",
                      value ? "only the action 'status' takes a status"
                            : "the action 'status' needs the status to send");
    if (read_number("status", value, 0, UINT16_MAX, &status, error))
        return -EINVAL;
    if (value && status == 0)
        return REFUSE(error, "status 0 would pass a failure off as a success; choose another");
    spec->status = (int)status;
    return 0;
}

static int read_point(json_t *request, struct lnet_fault_spec *spec, struct error *error)
{
    struct fields fields = {0};
    unsigned action;

    if (unpack(request, error, "{" COMMON_FORMAT ", s:o, s:s, s?s, s?o}", COMMON_FIELDS(&fields),
               "step", &fields.step, "action", &fields.action, "peer", &fields.peer, "status",
               &fields.status) ||
        read_common(&fields, spec, error) ||
        read_pattern("peer", fields.peer, &spec->peer, error) ||
        read_steps(fields.step, spec, error) ||
        fault_read_word(&fault_actions, fields.action, &action, error))
        return -EINVAL;
    spec->action = action;
    return check_steps(spec, error) ? -EINVAL : read_status(fields.status, spec, error);
}

int fault_read_addition(enum fault_kind kind, json_t *request, struct lnet_fault_spec *spec,
                        struct error *error)
{
    *spec = (struct lnet_fault_spec){0};
    if (kind == FAULT_POINT)
        return read_point(request, spec, error);
    return kind == FAULT_DROP ? read_drop(request, spec, error) : read_delay(request, spec, error);
}

int fault_read_deletion(enum fault_kind kind, json_t *request, struct fault_choice *choice,
                        struct error *error)
{
    const char *source = NULL;
    const char *dest = NULL;
    json_t *id = NULL;
    int all = false;

    *choice = (struct fault_choice){.kind = kind};
    if (unpack(request, error, kind == FAULT_POINT ? "{s?b, s?o}" : "{s?b, s?o, s?s, s?s}", "all",
               &all, "id", &id, "source", &source, "dest", &dest) ||
        read_number("id", id, 1, INT64_MAX, &choice->id, error) ||
        read_pattern("source", source, &choice->source, error) ||
        read_pattern("dest", dest, &choice->destination, error))
        return -EINVAL;
    if (all + (id != NULL) + (source || dest) != 1 || !source != !dest)
        return REFUSE(error, "say which rules, in one way: %s",
                      kind == FAULT_POINT ? "all, or an id" : "all, an id, or source and dest");
    choice->all = all;
    return 0;
}
