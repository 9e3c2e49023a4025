#include "stub_lnd.h"

#include "verify.h"

#include <errno.h>

static struct stub_ni *stub_of(struct lnet_ni *ni)
{
    return CONTAINER_OF(ni, struct stub_ni, ni);
}

static void send_message(struct lnd_peer *to, struct lnet_message *message)
{
    struct stub_ni *stub = stub_of(to->queue->ni);

    if (stub->stopped)
        lnet_message_sent(message, -ESHUTDOWN);
    else if (stub->options.send)
        stub->options.send(to, message);
    else
        cds_list_add_tail(&message->node, &stub->sent);
}

static void resume(struct lnet_message *message, int status)
{
    struct stub_ni *stub = stub_of(message->lnd_peer->queue->ni);

    stub->resumes++;
    stub->resume_status = status;
    if (status == 0)
        lnet_buffer_write(&message->buffer, stub->options.late_payload);
    lnet_message_received(message, status);
}

static void probe(struct lnd_peer *peer)
{
    stub_of(peer->queue->ni)->probes++;
}

static bool housekeep(struct lnd_peer *peer)
{
    return stub_of(peer->queue->ni)->options.keeps_peers;
}

static void stop(struct lnet_ni *ni)
{
    struct lnet_message *message;

    stub_of(ni)->stopped = true;
    while ((message = stub_next_sent(stub_of(ni))))
        lnet_message_sent(message, -ESHUTDOWN);
}

static void destroy(struct lnet_ni *ni)
{
    for (unsigned i = 0; i < ni->queue_count; i++)
        lnet_ni_queue_destroy(ni->queues[i]);
    free(stub_of(ni));
}

static const struct lnet_lnd stub_lnd = {
    .peer_size = sizeof(struct lnd_peer),
    .send = send_message,
    .resume = resume,
    .probe = probe,
    .housekeep = housekeep,
    .stop = stop,
    .destroy = destroy,
};

struct stub_ni *stub_ni_open(struct lnet_node *node, struct stub_options options)
{
    unsigned count = MAX(options.queues, 1);
    struct stub_ni *stub = calloc(1, sizeof *stub + count * sizeof *stub->queues);
    struct error error;

    VERIFY(stub, "out of memory");
    stub->options = options;
    CDS_INIT_LIST_HEAD(&stub->sent);
    stub->lnd = stub_lnd;
    if (options.resume)
        stub->lnd.resume = options.resume;
    if (options.ranks_as) {
        stub->lnd.net_type = options.ranks_as->net_type;
        stub->lnd.title = options.ranks_as->title;
        stub->lnd.rank = options.ranks_as->rank;
        stub->lnd.fallback_key = options.ranks_as->fallback_key;
        stub->lnd.silence_cause = options.ranks_as->silence_cause;
    }
    lnet_ni_init(&stub->ni, node, &stub->lnd,
                 &(struct lnet_ni_options){.interface = "stub", .tunables = options.tunables});
    stub->ni.nid = options.nid;
    for (unsigned i = 0; i < count; i++)
        VERIFY(lnet_ni_queue_init(&stub->queues[i], &stub->ni, &node->workers[i], &error) == 0,
               "%s", error.text);
    VERIFY(lnet_ni_add(&stub->ni, &error) == 0, "%s", error.text);
    return stub;
}

struct lnet_message *stub_next_sent(struct stub_ni *stub)
{
    struct cds_list_head *first = list_pop(&stub->sent);

    return first ? CONTAINER_OF(first, struct lnet_message, node) : NULL;
}

int stub_receive(struct lnd_peer *from, const struct lnet_header *header, const uint8_t *payload)
{
    struct lnet_message *message;
    int status = lnet_accept(from, header, LNET_PAYLOAD_FOLLOWS, &message);

    if (status || message->waiting)
        return status ? status : STUB_WAITS;
    lnet_buffer_write(&message->buffer, payload);
    lnet_message_received(message, 0);
    return 0;
}
