/* Control requests: a JSON object in, a JSON tree out. They run on the control thread. */
#pragma once

#include "lnet/core/node.h"

#include <jansson.h>

struct server;
struct session;

/* What a command returns when it will call control_finish() later. */
#define CONTROL_PENDING 1

struct control_call {
    struct lnet_node *node;
    struct server *server;
    struct session *session; /* the caller's; it stays until the call has finished */
    bool by_administrator;
    /* Takes over `text`: the reply, or the cause of a failure. It is NULL without memory. */
    void (*answer)(struct control_call *call, int status, char *text);

    /* For the command. */
    const struct control_command *command;
    json_t *request; /* without its "command" */
    void *context;   /* of its table */
    json_t *reply;   /* for it to set; NULL stands for an empty object */
    struct error error;
};

struct control_command {
    const char *name;
    /* Returns 0, CONTROL_PENDING, or a negative errno with the call's `error`. */
    int (*run)(struct control_call *call);
    bool for_anyone;                          /* others are for administrators */
    int (*change)(struct control_call *call); /* for a `run` that only queues it */
};

/* `groups` ends in NULL, and each group with a command that has no name. */
struct control_table {
    const struct control_command *const *groups;
    void *context;
};

/* The server's own group. */
extern const struct control_command client_commands[];

void control_run(struct control_call *call, const struct control_table *table, const char *text,
                 size_t length);
void control_finish(struct control_call *call, int status);

/* json_unpack() of the request, which may have no other keys. */
int control_unpack(struct control_call *call, const char *format, ...);

/* Sets the reply, which is NULL for want of memory. Returns what the command is to. */
int control_reply(struct control_call *call, json_t *reply);

int control_parse_nid(struct control_call *call, const char *text, struct nid *nid);
int control_parse_net(struct control_call *call, const char *text, net_id *net);

static inline json_t *json_nid(const struct nid *nid)
{
    return json_string(nid_text(nid).text);
}

static inline void json_set_count(json_t *object, const char *key, uint64_t count)
{
    json_object_set_new(object, key, json_integer((json_int_t)count));
}
