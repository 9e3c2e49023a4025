/* Calls that queue one operation and wait for its end. */
#include "client/blocking.h"

#include "client/commands.h"
#include "client/region.h"
#include "client/wait.h"

#include <inttypes.h>
#include <string.h>

bool blocking_store_event(void *owner, struct efalnet_event *event)
{
    if (owner)
        *(struct efalnet_event *)owner = *event;
    return false;
}

bool blocking_is_final(const void *owner)
{
    return ((const struct efalnet_event *)owner)->flags & EFALNET_FINAL;
}

int blocking_finish(struct efalnet *net, efalnet_id id, struct efalnet_event *final)
{
    *final = (struct efalnet_event){0};
    if (commands_set_handler(net, id, blocking_store_event, final) < 0)
        return (int)id;
    wait_until_ended(net, blocking_is_final, final);
    return final->status == -ESHUTDOWN ? connection_check(&net->conn) : 0;
}

int blocking_fail(const char *action, const struct efalnet_transfer *transfer, int status)
{
    char nid[EFALNET_NID_TEXT_SIZE];
    return CLIENT_FAIL(status, "%s %s (portal %u, match bits %#" PRIx64 ") failed: %s", action,
                       efalnet_nid_format(&transfer->target, nid), transfer->portal,
                       transfer->match_bits, efalnet_status_text(status));
}

int efalnet_sync(struct efalnet *net)
{
    struct efalnet_event final;
    int result = blocking_finish(net, efalnet_queue_sync(net, 0), &final);
    if (result == 0 && final.status < 0)
        return CLIENT_FAIL(final.status, "%s", efalnet_status_text(final.status));
    return result;
}

void efalnet_set_timeout(struct efalnet *net, uint32_t timeout_ms)
{
    net->timeout_ms = timeout_ms;
}

/* The data passes through a region that is made on first use. */
static int prepare_region(struct efalnet *net, size_t length, uint32_t flags,
                          struct efalnet_region **region)
{
    int result = commands_check_length(length);
    return result < 0 || *region ? result : efalnet_region_create(net, EFALNET_MTU, flags, region);
}

static ssize_t finish_transfer(struct efalnet *net, efalnet_id id, const char *action,
                               const struct efalnet_transfer *transfer)
{
    struct efalnet_event final;
    int result = blocking_finish(net, id, &final);
    if (result < 0)
        return result;
    if (final.status == 0)
        return final.length < transfer->length ? final.length : (ssize_t)transfer->length;
    return blocking_fail(action, transfer, final.status);
}

ssize_t efalnet_put(struct efalnet *net, const struct efalnet_nid *target, uint32_t portal,
                    uint64_t match_bits, const void *data, size_t length)
{
    int result = prepare_region(net, length, EFALNET_REGION_PRIVATE_SOURCE, &net->put_region);
    if (result < 0)
        return result;
    if (length)
        memcpy(net->put_region->data, data, length);
    struct efalnet_transfer put = {
        .region = net->put_region,
        .length = length,
        .target = *target,
        .portal = portal,
        .match_bits = match_bits,
        .flags = EFALNET_ACK,
        .timeout_ms = net->timeout_ms,
    };
    return finish_transfer(net, efalnet_queue_put(net, &put), "PUT to", &put);
}

ssize_t efalnet_get(struct efalnet *net, const struct efalnet_nid *target, uint32_t portal,
                    uint64_t match_bits, uint32_t offset, void *data, size_t size)
{
    int result = prepare_region(net, size, EFALNET_REGION_SINK, &net->get_region);
    if (result < 0)
        return result;
    struct efalnet_transfer get = {
        .region = net->get_region,
        .length = size,
        .target = *target,
        .portal = portal,
        .match_bits = match_bits,
        .remote_offset = offset,
        .flags = EFALNET_TRUNCATE,
        .timeout_ms = net->timeout_ms,
    };
    ssize_t length = finish_transfer(net, efalnet_queue_get(net, &get), "GET from", &get);
    if (length > 0)
        memcpy(data, net->get_region->data, (size_t)length);
    return length;
}
