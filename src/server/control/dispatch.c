#include "server/control.h"

#include <errno.h>
#include <stdlib.h>

static const struct control_command *find(const struct control_command *command, const char *name)
{
    while (command->name && strcmp(command->name, name) != 0)
        command++;
    return command->name ? command : NULL;
}

static int dispatch(struct control_call *call, const struct control_table *table)
{
    const char *name = json_string_value(json_object_get(call->request, "command"));

    if (!name)
        return FAIL(&call->error, -EINVAL, "bad control request: it names no \"command\"");
    for (size_t i = 0; table->groups && table->groups[i]; i++) {
        const struct control_command *command = find(table->groups[i], name);

        if (!command)
            continue;
        if (!command->for_anyone && !call->by_administrator)
            return FAIL(&call->error, -EPERM,
                        "'%s' is for administrators: root, and the group that 'admin_group' names",
                        name);
        call->command = command;
        call->context = table->context;
        json_object_del(call->request, "command");
        return command->run(call);
    }
    return FAIL(&call->error, -EOPNOTSUPP, "the daemon has no command '%s'", name);
}

static bool end_step(struct control_call *call, int status)
{
    if (status != CONTROL_PENDING && status != CONTROL_UNFINISHED)
        control_finish(call, status);
    return status == CONTROL_UNFINISHED;
}

bool control_run(struct control_call *call, const struct control_table *table, const char *text,
                 size_t length)
{
    json_error_t cause;

    call->reply = NULL;
    call->request = json_loadb(text, length, JSON_REJECT_DUPLICATES, &cause);
    int status = call->request ? dispatch(call, table)
                               : FAIL(&call->error, -EINVAL, "the control request is not JSON: %s",
                                      cause.text);

    return end_step(call, status);
}

bool control_continue(struct control_call *call)
{
    return end_step(call, control_list_continue(call));
}

void control_finish(struct control_call *call, int status)
{
    char *text = call->list ? control_list_end(call->list) : NULL;

    call->list = NULL;
    if (status) {
        free(text);
        text = strdup(call->error.text);
    } else if (!text) {
        text = call->reply ? json_dumps(call->reply, CONTROL_JSON_FORMAT) : strdup("{}");
    }
    json_decref(call->request);
    json_decref(call->reply);
    call->answer(call, text || status ? status : -ENOMEM, text);
}

int control_unpack(struct control_call *call, const char *format, ...)
{
    json_error_t cause;
    va_list arguments;

    va_start(arguments, format);
    int failed = json_vunpack_ex(call->request, &cause, JSON_STRICT, format, arguments);
    va_end(arguments);
    return failed ? FAIL(&call->error, -EINVAL, "bad control request: %s", cause.text) : 0;
}

int control_reply(struct control_call *call, json_t *reply)
{
    call->reply = reply;
    return reply ? 0 : FAIL(&call->error, -ENOMEM, "the daemon is out of memory");
}

int control_parse_nid(struct control_call *call, const char *text, struct nid *nid)
{
    const char *cause = nid_parse(text, nid);

    return cause ? FAIL(&call->error, -EINVAL, "'%s' is not a NID: %s", text, cause) : 0;
}

int control_parse_net(struct control_call *call, const char *text, net_id *net)
{
    const char *cause = net_parse(text, net);

    return cause ? FAIL(&call->error, -EINVAL, "'%s' is not a network: %s", text, cause) : 0;
}
