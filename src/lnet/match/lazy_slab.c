/* The slabs that hold the payloads of lazy portals, and the limits on them. */
#include "lnet/match/lazy_internal.h"

static bool fits(const struct lnet_lazy_load *load, size_t bytes,
                 const struct lnet_lazy_load *limit)
{
    return load->count < limit->count && load->bytes + bytes <= limit->bytes;
}

static void change_load(struct lnet_lazy_load *load, const struct lnet_message *message, int sign)
{
    load->count += sign;
    load->bytes += sign * (ssize_t)message->header.payload_length;
}

struct lnet_slab *lnet_lazy_release_slab(struct lnet_message *message)
{
    change_load(&lnet_lazy_portal_of(message)->load, message, -1);
    change_load(&message->pool_owner->lazy.total, message, -1);
    return message->slab;
}

bool lnet_lazy_has_room(const struct lnet_worker *worker, const struct lnet_lazy_portal *portal,
                        uint32_t length)
{
    return fits(&portal->load, length, &worker->node->limits.lazy_portal) ||
           fits(&worker->lazy.total, length, &worker->node->limits.lazy_worker);
}

bool lnet_lazy_take_slab(struct lnet_message *message, lnet_finalizer *filled)
{
    struct lnet_lazy *lazy = &message->pool_owner->lazy;
    uint32_t length = message->header.payload_length;

    if (!(message->slab = lnet_slab_take(&lazy->slabs, length, &nid_any)))
        return false;
    change_load(&lnet_lazy_portal_of(message)->load, message, 1);
    change_load(&lazy->total, message, 1);
    message->buffer = lnet_slab_buffer(message->slab, length);
    message->finalize = filled;
    return true;
}

void lnet_lazy_slabs_init(struct lnet_worker *worker)
{
    /* The loads bound what is in use. A slab may be twice its payload, and idle ones give way. */
    const struct lnet_limits *limits = &worker->node->limits;
    size_t count = limits->lazy_worker.count + LNET_PORTALS * limits->lazy_portal.count;
    size_t bytes = limits->lazy_worker.bytes + LNET_PORTALS * limits->lazy_portal.bytes;

    lnet_slab_pool_init(&worker->lazy.slabs, worker->node, &worker->loop,
                        2 * bytes + count * lnet_slab_size(0));
}
