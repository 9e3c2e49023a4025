/* An entry of any size is one ordinary entry for each segment. When one ends, so do the others. */
#include "client/large.h"

#include "client/commands.h"
#include "client/compound.h"
#include "client/segment.h"

#include <stdlib.h>

struct large_entry {
    struct compound compound;
    uint64_t match_bits;
    int status;
    uint32_t count;
    uint32_t attached;
    bool ending;
    efalnet_id segments[]; /* 0 unless attached */
};

static void unlink_segments(struct compound *compound, int status)
{
    struct large_entry *large = CONTAINER_OF(compound, struct large_entry, compound);

    (void)status;
    for (uint32_t i = 0; i < large->count && !large->ending; i++)
        commands_force_unlink(compound->net, large->segments[i]);
    large->ending = true;
}

static bool on_segment(void *owner, struct efalnet_event *event)
{
    struct large_entry *large = owner;

    if (event->flags & EFALNET_FINAL) {
        large->segments[event->user_data] = 0;
        large->attached--;
        unlink_segments(&large->compound, 0);
    }
    if (event->type == EFALNET_EVENT_UNLINK) {
        if (large->status == 0)
            large->status = event->status;
        if (large->attached)
            return false;
        event->status = large->status;
    } else {
        event->large_offset = event->user_data * SEGMENT_STRIDE + event->offset;
        event->large_length = event->length;
    }
    event->flags = (uint16_t)(large->attached ? 0 : EFALNET_FINAL);
    event->match_bits = large->match_bits;
    return compound_report(&large->compound, event);
}

static int attach_segments(struct large_entry *large, const struct efalnet_entry *whole,
                           uint64_t size)
{
    struct efalnet *net = large->compound.net;

    for (uint32_t i = 0; i < large->count; i++) {
        struct efalnet_entry entry = *whole;

        entry.user_data = i;
        entry.match_bits = segment_bits(whole->match_bits, i);
        entry.flags = (whole->flags & ~EFALNET_LARGE) | EFALNET_MANAGE_REMOTE;
        if (!(whole->flags & EFALNET_ON_DEMAND)) {
            entry.offset += i * SEGMENT_STRIDE;
            entry.length = MIN(size - i * SEGMENT_STRIDE, UINT32_MAX);
        }
        efalnet_id id = commands_attach(net, &entry);
        if (commands_set_handler(net, id, on_segment, large) < 0)
            return (int)id;
        large->segments[i] = id;
        large->attached++;
    }
    return 0;
}

efalnet_id large_attach(struct efalnet *net, const struct efalnet_entry *entry, uint64_t size)
{
    if (entry->threshold || entry->max_size || entry->ignore_bits)
        return CLIENT_FAIL(-EINVAL, "a large entry has no threshold, max_size or ignore_bits");
    assert(size < SEGMENTS_END);
    uint32_t count = (uint32_t)segment_reaching(size + EFALNET_MTU) + 1;
    struct large_entry *large = calloc(1, sizeof *large + count * sizeof *large->segments);
    if (!large)
        return client_fail_errno("attach a large entry");
    large->compound = (struct compound){.net = net, .unlink = unlink_segments};
    large->match_bits = entry->match_bits;
    large->count = count;

    int result = compound_begin(&large->compound, entry->user_data);
    if (result == 0)
        result = attach_segments(large, entry, size);
    if (large->attached == 0) {
        compound_free(&large->compound);
        return result;
    }
    large->status = result;
    if (result < 0)
        unlink_segments(&large->compound, 0);
    return large->compound.id;
}
