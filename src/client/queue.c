/* The calls that queue transfers and entries: their checks, and the choice of one or many. */
#include "client/queue.h"
#include "client/commands.h"
#include "client/large.h"
#include "client/region.h"

#include <inttypes.h>

_Static_assert(sizeof(void *) != 8 || sizeof(struct efalnet_transfer) == 136, "a released layout");
_Static_assert(sizeof(void *) != 8 || sizeof(struct efalnet_entry) == 136, "a released layout");

int queue_check_buffer(const struct efalnet *net, const struct efalnet_region *region,
                       uint64_t offset, uint64_t length)
{
    if (!region && length == 0)
        return 0;
    if (!region || region->net != net)
        return CLIENT_FAIL(-EBADF, "the buffer needs a region that was created on this handle");
    if (offset > region->size || length > region->size - offset)
        return CLIENT_FAIL(-EFAULT,
                           "%" PRIu64 " bytes at offset %" PRIu64 " do not fit a region of %zu",
                           length, offset, region->size);
    return 0;
}

/* Reserved fields must be zero, so that later releases can use them. */
static int check_unused(uint64_t set, const uint32_t *reserved, size_t size)
{
    for (size_t i = 0; i < size / sizeof *reserved; i++)
        set |= reserved[i];
    if (set)
        return CLIENT_FAIL(-EINVAL, "a reserved field or flag is set; zero the struct first");
    return 0;
}

/* The daemon checks the low 16 flags, but two of those are not for the library's callers. */
static uint32_t library_flags(uint32_t flags)
{
    return flags & (~UINT32_C(0xffff) | EFALNET_REPLY_ADDRESS | EFALNET_ON_DEMAND);
}

int queue_check_transfer(const struct efalnet_transfer *transfer, bool is_large)
{
    uint32_t flags = library_flags(transfer->flags);
    int result = check_unused(is_large ? flags & ~(EFALNET_LARGE | EFALNET_PROGRESS)
                                       : flags | transfer->large_offset,
                              transfer->reserved, sizeof transfer->reserved);
    if (result == 0 && !is_large)
        result = commands_check_length(transfer->length);
    return result < 0 ? result : commands_check_portal(transfer->portal);
}

static efalnet_id queue_transfer(struct efalnet *net, const struct efalnet_transfer *transfer,
                                 uint16_t type)
{
    bool is_large = transfer->flags & EFALNET_LARGE;
    int result = queue_check_transfer(transfer, is_large);
    if (result == 0)
        result = queue_check_buffer(net, transfer->region, transfer->offset, transfer->length);
    if (result < 0)
        return result;
    return is_large ? large_transfer(net, transfer, type, 0)
                    : commands_transfer(net, transfer, type);
}

efalnet_id efalnet_queue_put(struct efalnet *net, const struct efalnet_transfer *transfer)
{
    return queue_transfer(net, transfer, EFALNET_COMMAND_PUT);
}

efalnet_id efalnet_queue_get(struct efalnet *net, const struct efalnet_transfer *transfer)
{
    return queue_transfer(net, transfer, EFALNET_COMMAND_GET);
}

efalnet_id efalnet_queue_attach(struct efalnet *net, const struct efalnet_entry *entry)
{
    bool is_large = entry->flags & EFALNET_LARGE;
    uint32_t flags = library_flags(entry->flags);
    int result = check_unused(flags & ~EFALNET_LARGE, entry->reserved, sizeof entry->reserved);
    if (result == 0 && !is_large && entry->length > UINT32_MAX)
        result = CLIENT_FAIL(-EFBIG, "an entry of 4 GiB or more needs EFALNET_LARGE");
    if (result == 0)
        result = commands_check_portal(entry->portal);
    if (result == 0)
        result = queue_check_buffer(net, entry->region, entry->offset, entry->length);
    if (result < 0)
        return result;
    return is_large ? large_attach(net, entry, entry->length) : commands_attach(net, entry);
}
