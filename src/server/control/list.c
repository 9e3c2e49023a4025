/* A reply with a long list. Its rows become text one by one, a few in each loop iteration. */
#include "server/control.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

/* One step ends at either of these. */
#define STEP_ROWS 256U
#define STEP_BYTES (64U << 10)

#define REPLY_MAX (256U << 20)

static int append(const char *bytes, size_t length, void *argument)
{
    struct control_list *list = argument;

    if (list->length + length >= list->capacity) {
        size_t capacity = 2 * list->length + length + 1;
        char *text = realloc(list->text, capacity);

        if (!text)
            return -1;
        list->text = text;
        list->capacity = capacity;
    }
    memcpy(list->text + list->length, bytes, length);
    list->length += length;
    list->text[list->length] = '\0';
    return 0;
}

/* Takes over the row. Returns false for want of memory. */
static bool append_row(struct control_list *list, json_t *row)
{
    if (json_is_null(row))
        return true;
    bool is_first = list->text[list->length - 1] == '[';
    bool appended = row && (is_first || append(",", 1, list) == 0) &&
                    json_dump_callback(row, append, list, CONTROL_JSON_FORMAT) == 0;

    json_decref(row);
    return appended;
}

static int step(struct control_call *call)
{
    struct control_list *list = call->list;
    size_t last_row = MIN(list->count, list->next + STEP_ROWS);
    size_t last_byte = list->length + STEP_BYTES;

    while (list->next < last_row && list->length < last_byte) {
        if (!append_row(list, list->row(list, list->next++)))
            return control_reply(call, NULL);
    }
    if (list->length > REPLY_MAX)
        return FAIL(&call->error, -EMSGSIZE,
                    "the reply would be over %u MiB; select fewer with --nid or --net, or lower -v",
                    REPLY_MAX >> 20);
    if (list->next < list->count)
        return CONTROL_UNFINISHED;
    return append(list->tail, strlen(list->tail), list) ? control_reply(call, NULL) : 0;
}

int control_reply_list(struct control_call *call, json_t *reply, const char *key,
                       struct control_list *list)
{
    char empty[64];
    int length = snprintf(empty, sizeof empty, "\"%s\":[]", key);

    call->list = list;
    list->frame = reply ? json_dumps(reply, CONTROL_JSON_FORMAT) : NULL;
    json_decref(reply);
    /* Quotes within strings are escaped, so this finds only a key. */
    const char *place = list->frame ? strstr(list->frame, empty) : NULL;

    if (!place)
        return control_reply(call, NULL);
    list->tail = place + length - 1;
    if (append(list->frame, (size_t)(list->tail - list->frame), list))
        return control_reply(call, NULL);
    return step(call);
}

int control_list_continue(struct control_call *call)
{
    struct control_list *list = call->list;

    if (lnet_node_is_stopping(call->node))
        return FAIL(&call->error, -ESHUTDOWN, "the daemon is stopping");
    int status = list->check ? list->check(list, &call->error) : 0;

    return status ? status : step(call);
}

char *control_list_end(struct control_list *list)
{
    char *text = list->text;

    free(list->frame);
    list->release(list);
    return text;
}
