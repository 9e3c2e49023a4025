#include "server/control/region_ref.h"

#include "server/session.h"

#include <errno.h>

/* Reading `regions` is safe: only a request changes it, and this call is the session's request. */
int region_ref_get(struct region_ref *ref, struct control_call *call, json_int_t number)
{
    struct session_region *region =
        number >= 0 && number < EFALNET_REGIONS ? call->session->regions[number] : NULL;

    if (!region)
        return FAIL(&call->error, -EBADF, "there is no region %" JSON_INTEGER_FORMAT, number);
    if (region->lnet.dmabuf)
        return FAIL(&call->error, -EINVAL, "the daemon cannot write to a dma-buf");
    atomic_fetch_add_explicit(&region->refs, 1, memory_order_relaxed);
    ref->region = region;
    ref->memory = region->lnet.whole.data;
    ref->size = region->lnet.whole.length;
    list_join(&ref->node, &call->session->refs);
    return 0;
}

void region_ref_put(struct region_ref *ref)
{
    if (ref->region)
        atomic_fetch_sub_explicit(&ref->region->refs, 1, memory_order_relaxed);
    ref->region = NULL;
    list_leave(&ref->node);
}

void session_drop_region_refs(struct session *session)
{
    struct cds_list_head *node;

    while ((node = list_pop(&session->refs))) {
        struct region_ref *ref = CONTAINER_OF(node, struct region_ref, node);

        region_ref_put(ref);
        ref->ended(ref);
    }
}
