/* Control requests: a JSON object in, a JSON tree out. They run on the control thread. */
#pragma once

#include "lnet/core/node.h"

#include <jansson.h>

struct server;
struct session;

/* What a command returns when it will call control_finish() later. */
#define CONTROL_PENDING 1

/* What control_reply_list() returns while rows are left. */
#define CONTROL_UNFINISHED 2

#define CONTROL_JSON_FORMAT (JSON_COMPACT | JSON_REAL_PRECISION(10))

/* The rows of a list that can be long. The node may change between one row and the next. */
struct control_list {
    size_t count;
    /* Returns the row, json_null() to leave it out, or NULL for want of memory. */
    json_t *(*row)(struct control_list *list, size_t index);
    /* Optional. Fails if the node has changed so that the rest cannot be shown. */
    int (*check)(const struct control_list *list, struct error *error);
    void (*release)(struct control_list *list);

    /* These start zeroed. */
    size_t next;
    char *frame;      /* the reply with the list empty */
    const char *tail; /* of the frame, from the list's end */
    char *text;
    size_t length;
    size_t capacity;
};

struct control_call {
    struct lnet_node *node;
    struct server *server;
    struct session *session; /* the caller's; it stays until the call has finished */
    bool by_administrator;
    /* Takes over `text`: the reply, or the cause of a failure. It is NULL without memory. */
    void (*answer)(struct control_call *call, int status, char *text);

    /* For the command. */
    const struct control_command *command;
    json_t *request;           /* without its "command" */
    void *context;             /* of its table */
    json_t *reply;             /* for it to set; NULL stands for an empty object */
    struct control_list *list; /* or NULL; it is released when the call finishes */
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

/* These return true if the call needs control_continue() in a later loop iteration. */
bool control_run(struct control_call *call, const struct control_table *table, const char *text,
                 size_t length);
bool control_continue(struct control_call *call);

void control_finish(struct control_call *call, int status);

/* json_unpack() of the request, which may have no other keys. */
int control_unpack(struct control_call *call, const char *format, ...);

/* Sets the reply, which is NULL for want of memory. Returns what the command is to. */
int control_reply(struct control_call *call, json_t *reply);

/* The same for a reply that has an empty list at `key`, for the rows. Takes over both. */
int control_reply_list(struct control_call *call, json_t *reply, const char *key,
                       struct control_list *list);

/* Between dispatch.c and list.c. The second releases the list, and returns its text. */
int control_list_continue(struct control_call *call);
char *control_list_end(struct control_list *list);

int control_parse_nid(struct control_call *call, const char *text, struct nid *nid);
int control_parse_net(struct control_call *call, const char *text, net_id *net);

static inline json_t *json_nid(const struct nid *nid)
{
    return json_string(nid_text(nid).text);
}

/* To the millisecond. A worker's clock may be ahead of the control thread's. */
static inline json_t *json_seconds_since(nanos then, nanos now)
{
    uint64_t milliseconds = (now - MIN(then, now)) / MILLISECOND;

    return json_real((double)milliseconds / 1000);
}

static inline void json_set_count(json_t *object, const char *key, uint64_t count)
{
    json_object_set_new(object, key, json_integer((json_int_t)count));
}
