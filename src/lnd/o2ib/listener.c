/* Only one rdma_cm ID can listen at an address, so the NIs of all networks there share a device. */
#include "lnd/o2ib/internal.h"

#include <stdlib.h>

struct o2ib_listener {
    struct rc_device *device;
    struct o2ib_options options;
    unsigned references;

    /* Those that take requests. The registrar changes the list while the control thread waits. */
    struct cds_list_head nis;
};

static struct o2ib_ni *first_ni(struct o2ib_listener *listener)
{
    assert(!cds_list_empty(&listener->nis));
    return cds_list_first_entry(&listener->nis, struct o2ib_ni, listener_node);
}

/* If the request names none of them, any NI can reject it. */
static struct o2ib_ni *find_receiver(struct o2ib_listener *listener,
                                     const struct rc_private_data *data)
{
    struct o2ib_frame frame;
    struct o2ib_ni *ni;

    if (o2ib_frame_decode(data->bytes, data->length, &frame))
        return first_ni(listener);
    cds_list_for_each_entry(ni, &listener->nis, listener_node) {
        if (ni->endpoint.nid == frame.receiver.nid)
            return ni;
    }
    return first_ni(listener);
}

static void take_request(void *listener, struct rc_connection *rc, const struct rc_request *details)
{
    o2ib_accept_request(&find_receiver(listener, &details->data)->lnet, rc, details);
}

static void take_loss(void *context, const char *cause)
{
    struct o2ib_listener *listener = context;

    while (!cds_list_empty(&listener->nis)) {
        struct lnet_ni *ni = &first_ni(listener)->lnet;

        lnet_ni_fail(ni, cause);
        o2ib_lnd.stop(ni);
    }
}

static struct o2ib_listener *find(const struct lnet_node *node, const struct o2ib_options *options)
{
    for (unsigned i = 0; i < lnet_node_ni_count(node); i++) {
        if (node->nis[i]->lnd != &o2ib_lnd || node->nis[i]->failed)
            continue;
        struct o2ib_listener *listener = o2ib_ni_of(node->nis[i])->listener;

        if (listener->options.address.s_addr == options->address.s_addr &&
            listener->options.kind == options->kind)
            return listener;
    }
    return NULL;
}

static int create(struct lnet_node *node, const struct o2ib_options *options,
                  struct o2ib_listener **created, struct error *error)
{
    struct o2ib_listener *listener = calloc(1, sizeof *listener);
    const struct rc_device_options device = {
        .kind = options->kind,
        .address = options->address,
        .port = options->service,
        .control = &node->control->loop,
        .registrar = &node->registrar.loop,
        .context = listener,
        .requested = take_request,
        .lost = take_loss,
    };

    if (!listener)
        return FAIL(error, -ENOMEM, "out of memory for a listener");
    int status = rc_device_open(&device, &listener->device, error);

    if (status) {
        free(listener);
        return status;
    }
    listener->options = *options;
    CDS_INIT_LIST_HEAD(&listener->nis);
    *created = listener;
    return 0;
}

int o2ib_listener_take(struct o2ib_ni *ni, const struct o2ib_options *options, struct error *error)
{
    ni->listener = find(ni->lnet.node, options);
    int status = ni->listener ? 0 : create(ni->lnet.node, options, &ni->listener, error);

    if (status)
        return status;
    ni->listener->references++;
    ni->device = ni->listener->device;
    return 0;
}

void o2ib_listener_release(struct o2ib_listener *listener)
{
    if (--listener->references)
        return;
    rc_device_close(listener->device);
    free(listener);
}

static void join(void *argument)
{
    struct o2ib_ni *ni = argument;

    list_join(&ni->listener_node, &ni->listener->nis);
}

void o2ib_listener_join(struct o2ib_ni *ni)
{
    worker_call(&ni->lnet.node->registrar.loop, join, ni);
    if (first_ni(ni->listener) == ni)
        rc_device_start(ni->device);
}

static void leave(void *ni)
{
    list_leave(&((struct o2ib_ni *)ni)->listener_node);
}

void o2ib_listener_leave(struct o2ib_ni *ni)
{
    const struct cds_list_head *nis = &ni->listener->nis;

    if (nis->next == &ni->listener_node && nis->prev == &ni->listener_node)
        rc_device_stop(ni->device);
    worker_call(&ni->lnet.node->registrar.loop, leave, ni);
}
