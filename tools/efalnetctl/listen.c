/*
 * listen. Senders choose their offsets, so each message needs a buffer of its own. The portal is
 * lazy, so that what comes while every buffer is taken waits for one.
 */
#include "efalnetctl/ctl.h"

#define BUFFERS 16

struct listener {
    struct session *session;
    struct efalnet_entry entry; /* what the buffers have in common */
    efalnet_id ids[BUFFERS];    /* 0 unless attached */
    unsigned attached;
    int failure;     /* it is returned once the acknowledged PUTs have been written */
    uint64_t wanted; /* messages yet to come. No more buffers than this are attached. */
};

static int attach_buffers(struct listener *listener)
{
    for (unsigned i = 0; i < BUFFERS && listener->attached < listener->wanted; i++) {
        if (listener->ids[i])
            continue;
        listener->entry.user_data = i;
        listener->entry.offset = i * EFALNET_MTU;
        efalnet_id id = efalnet_queue_attach(listener->session->net, &listener->entry);
        if (id < 0)
            return checked(id);
        listener->ids[i] = id;
        listener->attached++;
    }
    return EXIT_SUCCESS;
}

/* PUTs that were already acknowledged still arrive, and are written. */
static void unlink_buffers(struct listener *listener)
{
    for (unsigned i = 0; i < BUFFERS; i++)
        if (listener->ids[i])
            efalnet_queue_unlink(listener->session->net, listener->ids[i]);
}

static int take_event(struct listener *listener, const struct efalnet_event *event)
{
    if (event->flags & EFALNET_FINAL) {
        listener->ids[event->user_data] = 0;
        listener->attached--;
    }
    if (event->type == EFALNET_EVENT_UNLINK && !stop_requested() && !listener->failure)
        listener->failure =
            FAILURE("cannot listen on portal %u: %s", listener->entry.portal, unlink_cause(event));
    if (event->type != EFALNET_EVENT_PUT)
        return EXIT_SUCCESS;
    if (event->status < 0) {
        complain("a PUT did not arrive whole: %s", efalnet_status_text(event->status));
        return EXIT_SUCCESS;
    }
    listener->wanted--;
    return output_bytes(event->data, event->length);
}

static int take_events(struct listener *listener, const struct efalnet_event *events, int count)
{
    int status = checked(count);
    for (int i = 0; i < count && !status; i++)
        status = take_event(listener, &events[i]);
    if (!status)
        status = output_flush();
    if (status)
        return status;
    if (!stop_requested() && !listener->failure)
        listener->failure = attach_buffers(listener);
    if (stop_requested() || listener->failure)
        unlink_buffers(listener);
    return EXIT_SUCCESS;
}

static int start(struct listener *listener)
{
    struct efalnet *net = listener->session->net;
    size_t size = MAX(MIN(listener->wanted, BUFFERS), 1) * EFALNET_MTU;
    int status =
        checked(efalnet_region_create(net, size, EFALNET_REGION_SINK, &listener->entry.region));
    if (!status)
        status = attach_buffers(listener);
    if (!status)
        status = checked(efalnet_sync(net));
    /* An entry that was refused has had its event by now. */
    struct efalnet_event events[BUFFERS];
    if (!status)
        status = take_events(listener, events, efalnet_wait(net, events, BUFFERS, 0));
    if (!status)
        status = listener->failure;
    return status ? status : checked(efalnet_set_lazy(net, listener->entry.portal, 1));
}

int command_listen(struct session *session)
{
    const struct arguments *arguments = &session->arguments;
    struct efalnet_entry entry = {
        .length = EFALNET_MTU,
        .portal = (uint32_t)arguments->number[OPTION_PORTAL],
        .match_bits = arguments->number[OPTION_MATCH],
        .ignore_bits = arguments->given & WITH(MATCH) ? 0 : UINT64_MAX,
        .threshold = 1,
        .flags = EFALNET_ALLOW_PUT | EFALNET_MANAGE_REMOTE | EFALNET_TRUNCATE | EFALNET_AUTO_UNLINK,
    };
    struct listener listener = {
        .session = session,
        .entry = entry,
        .wanted = arguments_number(arguments, OPTION_COUNT, UINT64_MAX),
    };
    int status = session_connect_to_serve(session);
    if (!status)
        status = start(&listener);
    if (!status)
        catch_stop_and_say("listening");

    struct efalnet_event events[BUFFERS];
    while (!status && listener.attached)
        status = take_events(&listener, events, session_wait(session, events, BUFFERS));
    return status ? status : listener.failure;
}
