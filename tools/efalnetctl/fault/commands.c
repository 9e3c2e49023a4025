/* `fault`: each option becomes the key of that name in a control request. */
#include "config/fault_rule.h"
#include "efalnetctl/command.h"

enum {
    OPTION_DEST = OPTION_OWN,
    OPTION_STEP,
    OPTION_ACTION,
    OPTION_STATUS,
    OPTION_PEER,
    OPTION_LOCAL_NID,
    OPTION_MESSAGE,
    OPTION_RATE,
    OPTION_INTERVAL,
    OPTION_LATENCY,
    OPTION_HEALTH_ERROR,
    OPTION_RANDOM,
    OPTION_DROP_ALL,
    OPTION_ALL,
    OPTION_ID,
};

static const struct option_spec options[OPTION_LIMIT] = {
    [OPTION_SOURCE] = {"source", "NID", "messages from this NID, range, *@NET or *",
                       .kind = VALUE_TEXT, .letter = 's'},
    [OPTION_DEST] = {"dest", "NID", "messages for this NID, range, *@NET or *", .kind = VALUE_TEXT,
                     .letter = 'd'},
    [OPTION_PORTAL] = {"portal", "P", "only PUTs and GETs for this portal; may be repeated",
                       .kind = VALUE_TEXTS, .letter = 'p'},
    [OPTION_COUNT] = {"count", "N", "fire N times at most", VALUE_NUMBER, 1, .most = INT64_MAX},
    [OPTION_STEP] =
        {"step", "STEP",
         "on EFA: CONN_PROBE, CONN_PROBE_RESP, CONN_REQ, CONN_REQ_ACK, IMMEDIATE, NACK, "
         "PUTR_REQ, PUTR_DONE, GETR_REQ, GETR_ACK, GETR_DONE or READ; on o2ib: a frame, "
         "such as PUT_REQ, or WRITE; may be repeated",
         .kind = VALUE_TEXTS},
    [OPTION_ACTION] = {"action", "ACTION",
                       "fail_post, fail_completion, withhold, status, ignore or no_buffer",
                       .kind = VALUE_TEXT},
    [OPTION_STATUS] = {"status", "N", "what the action 'status' sends, such as 21 for no match",
                       VALUE_NUMBER, 0, .most = UINT16_MAX},
    [OPTION_PEER] = {"peer", "NID", "only with this NID or range", .kind = VALUE_TEXT},
    [OPTION_LOCAL_NID] = {"local_nid", "NID", "only on this interface of ours", .kind = VALUE_TEXT,
                          .letter = 'o'},
    [OPTION_MESSAGE] = {"message", "TYPE", "only PUT, ACK, GET or REPLY; may be repeated",
                        .kind = VALUE_TEXTS, .letter = 'm'},
    [OPTION_RATE] = {"rate", "N", "fire for one in N", VALUE_C_NUMBER, 1, UINT32_MAX, 'r'},
    [OPTION_INTERVAL] = {"interval", "S", "fire once in S seconds", .kind = VALUE_SECONDS,
                         .letter = 'i'},
    [OPTION_LATENCY] = {"latency", "S", "hold a message for S seconds", .kind = VALUE_SECONDS,
                        .letter = 'l'},
    [OPTION_HEALTH_ERROR] = {"health_error", "E",
                             "fail what we send instead, as with local_timeout, remote_dropped or "
                             "random; may be repeated",
                             .kind = VALUE_TEXTS, .letter = 'e'},
    [OPTION_RANDOM] = {"random", "", "with --interval: fire for half of them, by chance",
                       .kind = VALUE_NONE, .letter = 'n'},
    [OPTION_DROP_ALL] = {"drop_all", "", "drop all that arrive, and fail all that we send",
                         .kind = VALUE_NONE, .letter = 'x'},
    [OPTION_ALL] = {"all", "", "every rule of this kind", .kind = VALUE_NONE, .letter = 'a'},
    [OPTION_ID] = {"id", "N", "the rule with this id", VALUE_NUMBER, 1, .most = INT64_MAX},
};

/* What is no number stays text, for the reader of the request to refuse. */
static json_t *list_item(const struct option_use *use)
{
    uint64_t number;
    const char *end = use->id == OPTION_PORTAL ? c_number_scan(use->text, &number) : NULL;

    return end && !*end ? json_integer((json_int_t)number) : json_string(use->text);
}

static json_t *list_of(const struct arguments *arguments, int id)
{
    json_t *list = json_array();

    for (int i = 0; i < arguments->use_count; i++) {
        if (arguments->uses[i].id == id &&
            json_array_append_new(list, list_item(&arguments->uses[i])) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

/* lnetctl takes only whole seconds, and 010 for 8. */
static double seconds_of(const struct arguments *arguments, int id)
{
    uint64_t whole;
    const char *end = c_number_scan(arguments->text[id], &whole);

    return end && !*end ? (double)whole : (double)arguments->number[id] / 1000;
}

static json_t *value_of(const struct arguments *arguments, int id)
{
    switch (options[id].kind) {
    case VALUE_NONE:
        return json_true();
    case VALUE_TEXT:
        return json_string(arguments->text[id]);
    case VALUE_TEXTS:
        return list_of(arguments, id);
    case VALUE_SECONDS:
        return json_real(seconds_of(arguments, id));
    default:
        return json_integer((json_int_t)arguments->number[id]);
    }
}

typedef int request_check(enum fault_kind kind, json_t *request, struct error *error);

static int change(struct session *session, request_check *check, json_t **answer)
{
    const struct arguments *arguments = &session->arguments;
    json_t *request = json_object();
    struct error error;
    int status = EXIT_SUCCESS;

    for (int id = 0; id < OPTION_LIMIT && !status; id++) {
        if (options[id].name && arguments->given >> id & 1 &&
            json_object_set_new(request, options[id].name, value_of(arguments, id)) != 0)
            status = FAILURE("out of memory");
    }
    if (!status && check && check(fault_kind_of_command(session->command), request, &error))
        status = MISUSE("%s", error.text);
    if (status) {
        json_decref(request);
        return status;
    }
    json_object_set_new(request, "command", json_string(session->command));
    return session_control(session, request, answer);
}

static int check_addition(enum fault_kind kind, json_t *request, struct error *error)
{
    return fault_read_addition(kind, request, &(struct lnet_fault_spec){0}, error);
}

static int check_deletion(enum fault_kind kind, json_t *request, struct error *error)
{
    return fault_read_deletion(kind, request, &(struct fault_choice){0}, error);
}

static int command_add(struct session *session)
{
    return change(session, check_addition, NULL);
}

/* It prints the rule, whose id is how it is deleted. */
static int command_add_point(struct session *session)
{
    json_t *answer;
    int status = change(session, check_addition, &answer);

    return status ? status : output_tree(session, answer, INDENT_WIDE);
}

static int command_delete(struct session *session)
{
    return change(session, check_deletion, NULL);
}

static int command_reset(struct session *session)
{
    return change(session, NULL, NULL);
}

static int command_show(struct session *session)
{
    enum fault_kind kind = fault_kind_of_command(session->command);
    json_t *answer;
    int status = session_control(session,
                                 json_pack("{s:s, s:s*}", "command", "fault show", fault_kinds.key,
                                           kind < FAULT_KINDS ? fault_kinds.name(kind) : NULL),
                                 &answer);

    return status ? status : output_tree(session, answer, INDENT_WIDE);
}

#define ENDS (WITH(SOURCE) | WITH(DEST))
#define ANY_RULE (WITH(LOCAL_NID) | WITH(RATE) | WITH(INTERVAL) | WITH(COUNT))
#define MESSAGE_RULE (ANY_RULE | WITH(PORTAL) | WITH(MESSAGE))
#define CHOICE (WITH(ALL) | WITH(ID))

static const struct command commands[] = {
    {"fault show", "", "List the rules that inject faults, of every kind", "fault show",
     .run = command_show},
    {"fault drop add",
     "-s NID -d NID [-r N | -i S [-n] | -x] [--count N] [-m TYPE] [-p P] [-o NID] [-e E]",
     "Drop messages that arrive, or fail those that we send",
     "fault drop add -s '*@efa' -d '*' -m PUT -r 100", command_add, ENDS,
     .optional = MESSAGE_RULE | WITH(HEALTH_ERROR) | WITH(RANDOM) | WITH(DROP_ALL)},
    {"fault drop del", "-a | -s NID -d NID | --id N", "Delete drop rules", "fault drop del -a",
     command_delete, .optional = CHOICE | ENDS},
    {"fault drop show", "", "List the drop rules", "fault drop show", .run = command_show},
    {"fault drop reset", "", "Zero the counters of the drop rules", "fault drop reset",
     .run = command_reset},
    {"fault delay add", "-s NID -d NID -l S [-r N | -i S] [--count N] [-m TYPE] [-p P] [-o NID]",
     "Hold messages up, in either direction", "fault delay add -s '*' -d '*@tcp' -r 10 -l 3",
     command_add, ENDS | WITH(LATENCY), .optional = MESSAGE_RULE},
    {"fault delay del", "-a | -s NID -d NID | --id N", "Delete delay rules", "fault delay del -a",
     command_delete, .optional = CHOICE | ENDS},
    {"fault delay show", "", "List the delay rules", "fault delay show", .run = command_show},
    {"fault delay reset", "", "Zero the counters of the delay rules", "fault delay reset",
     .run = command_reset},
    {"fault point add",
     "--step STEP --action ACTION [--status N] [--peer NID] [-o NID] [-r N | -i S] [--count N]",
     "Make a step of an EFA or o2ib handshake or transfer go wrong",
     "fault point add --step PUTR_DONE --action withhold --count 1", command_add_point,
     WITH(STEP) | WITH(ACTION), .optional = ANY_RULE | WITH(STATUS) | WITH(PEER)},
    {"fault point del", "-a | --id N", "Delete rules for steps", "fault point del --id 1",
     command_delete, .optional = CHOICE},
    {"fault point show", "", "List the rules for steps", "fault point show", .run = command_show},
    {"fault point reset", "", "Zero the counters of the rules for steps", "fault point reset",
     .run = command_reset},
};

const struct command_group fault_commands = {"Inject faults", options, commands,
                                             ARRAY_LENGTH(commands)};
