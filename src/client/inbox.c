/*
 * An inbox keeps a few buffers attached, as a Lustre server does. Messages are packed into one
 * until the longest might not fit, and it is attached again once they have all been received.
 * While every buffer is full, the lazy portal holds what comes.
 */
#include "client/inbox.h"

#include "client/commands.h"
#include "client/deadline.h"
#include "client/lazy.h"
#include "client/wait.h"

#include <stdlib.h>
#include <string.h>

#define BUFFERS 4
#define BUFFER_SIZE (2 * EFALNET_MTU)
#define BUFFER_MESSAGES 4096 /* bounds our queue, however short they are */

struct buffer {
    efalnet_id id; /* 0 unless it is attached */
    uint32_t unread;
};

struct message {
    struct efalnet_event event; /* its user data is the buffer's index */
    nanos taken_at;             /* from the ring */
};

struct efalnet_inbox {
    LIST_ENTRY(efalnet_inbox) link;
    struct efalnet *net;
    struct efalnet_entry entry; /* what the buffers have in common */
    struct buffer buffers[BUFFERS];
    struct fifo messages;
    int failure; /* why a buffer was refused, or a message could not be kept */
    bool holds_lazy;
};

static bool on_event(void *owner, struct efalnet_event *event)
{
    struct efalnet_inbox *inbox = owner;
    struct buffer *buffer = &inbox->buffers[event->user_data];
    assert(buffer->id == event->id);
    inbox->net->has_arrivals = true;
    if (event->flags & EFALNET_FINAL)
        buffer->id = 0;
    if (event->type == EFALNET_EVENT_UNLINK && event->status < 0)
        inbox->failure = event->status;
    if (event->type != EFALNET_EVENT_PUT || event->status < 0)
        return false;

    struct message *message = fifo_push(&inbox->messages);
    if (!message) {
        inbox->failure = -ENOMEM;
        return false;
    }
    *message = (struct message){*event, monotonic_now()};
    buffer->unread++;
    return false;
}

static bool buffer_is_free(const struct buffer *buffer)
{
    return !buffer->id && !buffer->unread;
}

static int attach_free_buffers(struct efalnet_inbox *inbox)
{
    for (uint32_t i = 0; i < BUFFERS; i++) {
        if (!buffer_is_free(&inbox->buffers[i]))
            continue;
        inbox->entry.user_data = i;
        inbox->entry.offset = i * BUFFER_SIZE;
        efalnet_id id = efalnet_queue_attach(inbox->net, &inbox->entry);
        if (commands_set_handler(inbox->net, id, on_event, inbox) < 0)
            return (int)id;
        inbox->buffers[i].id = id;
    }
    return efalnet_submit(inbox->net);
}

/* Reports a failure once. */
static int take_failure(struct efalnet_inbox *inbox)
{
    int failure = inbox->failure;
    inbox->failure = 0;
    if (failure == 0)
        return 0;
    if (failure == -ESHUTDOWN && inbox->net->conn.state != CONNECTION_OPEN)
        return connection_check(&inbox->net->conn);
    return CLIENT_FAIL(failure, "cannot receive on portal %u: %s", inbox->entry.portal,
                       efalnet_status_text(failure));
}

static int inbox_start(struct efalnet_inbox *inbox)
{
    struct efalnet *net = inbox->net;
    int result = efalnet_region_create(net, BUFFERS * BUFFER_SIZE, EFALNET_REGION_SINK,
                                       &inbox->entry.region);
    if (result == 0)
        result = attach_free_buffers(inbox);
    if (result == 0)
        result = efalnet_sync(net);
    if (result == 0)
        result = take_failure(inbox);
    if (result == 0)
        result = lazy_hold(net, inbox->entry.portal);
    inbox->holds_lazy = result == 0;
    return result;
}

int efalnet_inbox_open(struct efalnet *net, uint32_t portal, uint64_t match_bits,
                       uint64_t ignore_bits, struct efalnet_inbox **inbox)
{
    *inbox = NULL;
    struct efalnet_inbox *new = calloc(1, sizeof *new);
    if (!new)
        return client_fail_errno("make an inbox");
    new->net = net;
    new->messages.item_size = sizeof(struct message);
    new->entry = (struct efalnet_entry){
        .length = BUFFER_SIZE,
        .portal = portal,
        .match_bits = match_bits,
        .ignore_bits = ignore_bits,
        .threshold = BUFFER_MESSAGES,
        .flags = EFALNET_ALLOW_PUT | EFALNET_AUTO_UNLINK,
        .max_size = EFALNET_MTU,
    };
    LIST_INSERT_HEAD(&net->inboxes, new, link);

    int result = inbox_start(new);
    if (result < 0)
        efalnet_inbox_close(new);
    else
        *inbox = new;
    return result;
}

static bool needs_attention(const void *owner)
{
    const struct efalnet_inbox *inbox = owner;
    for (uint32_t i = 0; i < BUFFERS; i++)
        if (buffer_is_free(&inbox->buffers[i]))
            return true;
    return inbox->messages.length || inbox->failure;
}

static int await_message(struct efalnet_inbox *inbox, int timeout_ms)
{
    nanos deadline = deadline_after(timeout_ms);
    int result = 0;
    /* A buffer can be unlinked with no message in it, if the transfers into it failed. */
    while (result == 0 && !inbox->messages.length) {
        result = wait_until(inbox->net, needs_attention, inbox, deadline_remaining_ms(deadline));
        if (result == 0 && !inbox->messages.length)
            result = inbox->failure ? take_failure(inbox) : attach_free_buffers(inbox);
    }
    if (result == -ETIMEDOUT)
        client_set_error("no PUT arrived on portal %u within %d ms", inbox->entry.portal,
                         timeout_ms);
    return result;
}

struct efalnet *inbox_handle(const struct efalnet_inbox *inbox)
{
    return inbox->net;
}

bool inbox_is_empty(const struct efalnet_inbox *inbox)
{
    return inbox->messages.length == 0;
}

int inbox_peek(struct efalnet_inbox *inbox, int timeout_ms, struct efalnet_event *event,
               nanos *taken_at)
{
    int result = await_message(inbox, timeout_ms);
    if (result < 0)
        return result;
    const struct message *message = fifo_first(&inbox->messages);
    *event = message->event;
    *taken_at = message->taken_at;
    return 0;
}

void inbox_pop(struct efalnet_inbox *inbox)
{
    const struct message *message = fifo_first(&inbox->messages);
    struct buffer *buffer = &inbox->buffers[message->event.user_data];
    assert(buffer->unread > 0);
    buffer->unread--;
    fifo_pop(&inbox->messages);
    attach_free_buffers(inbox); /* If this fails, a later call tries again and reports it. */
}

ssize_t efalnet_receive(struct efalnet_inbox *inbox, void *data, size_t size,
                        struct efalnet_event *event, int timeout_ms)
{
    struct efalnet_event message;
    int result = inbox_peek(inbox, timeout_ms, &message, &(nanos){0});
    if (result < 0)
        return result;
    if (event) {
        *event = message;
        event->user_data = event->id = event->offset = 0; /* internal to the inbox */
        event->flags = 0;
        event->data = data;
    }
    if (message.length > size)
        return CLIENT_FAIL(-EMSGSIZE, "a message of %u bytes does not fit in %zu; give more room",
                           message.length, size);
    if (message.length)
        memcpy(data, message.data, message.length);
    inbox_pop(inbox);
    return message.length;
}

static bool is_detached(const void *owner)
{
    const struct efalnet_inbox *inbox = owner;
    for (uint32_t i = 0; i < BUFFERS; i++)
        if (inbox->buffers[i].id)
            return false;
    return true;
}

static void inbox_free(struct efalnet_inbox *inbox)
{
    fifo_free(&inbox->messages);
    free(inbox);
}

void efalnet_inbox_close(struct efalnet_inbox *inbox)
{
    if (!inbox)
        return;
    const struct error_text before = client_error;
    struct efalnet *net = inbox->net;
    if (inbox->holds_lazy)
        lazy_release(net, inbox->entry.portal);
    for (uint32_t i = 0; i < BUFFERS; i++)
        commands_force_unlink(net, inbox->buffers[i].id);
    wait_until_ended(net, is_detached, inbox);
    efalnet_region_destroy(inbox->entry.region); /* or else efalnet_close() does */
    LIST_REMOVE(inbox, link);
    inbox_free(inbox);
    client_error = before;
}

void inboxes_free(struct efalnet *net)
{
    for (struct efalnet_inbox *inbox = LIST_FIRST(&net->inboxes), *next; inbox; inbox = next) {
        next = LIST_NEXT(inbox, link);
        inbox_free(inbox);
    }
}
