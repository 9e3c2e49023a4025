/* The steps that operations and entries share. They are inline, since every message takes them. */
#pragma once

#include "server/session.h"
#include "wire/bytes.h"

#include <errno.h>

#define COMMAND_BATCH 128U
#define LUSTRE_DATA_PORTAL 8
#define LUSTRE_DIRECTORY_PORTAL 14

static inline bool has_reserved_bits(const struct efalnet_wire_command *command)
{
    const uint8_t *bytes = (const uint8_t *)command->reserved;

    _Static_assert(sizeof command->reserved == 16, "two words");
    return load_le64(bytes) | load_le64(bytes + 8);
}

static inline const struct nid *nid_of(const struct efalnet_nid *given)
{
    return (const struct nid *)given;
}

/* NULL if it stands for any. */
static inline const struct nid *optional_nid_of(const struct efalnet_nid *given)
{
    const uint8_t *bytes = given->bytes;

    if (LIKELY(!(load_le64(bytes) | load_le64(bytes + 8) | load_le32(bytes + 16))))
        return NULL;
    return nid_is_any(nid_of(given)) ? NULL : nid_of(given);
}

/* Checks the command's region, bounds and direction, and fills in `buffer`. */
static inline int find_buffer(const struct session *session,
                              const struct efalnet_wire_command *command, bool as_source,
                              bool as_sink, struct lnet_buffer *buffer)
{
    if (command->length == 0) {
        *buffer = (struct lnet_buffer){0};
        return 0;
    }
    if (command->region >= EFALNET_REGIONS || !session->regions[command->region])
        return -EBADF;
    struct session_region *region = session->regions[command->region];
    size_t size = region->lnet.whole.length;

    if (command->region_offset > size || command->length > size - command->region_offset)
        return -EFAULT;
    if ((as_source && !(region->flags & REGION_SOURCE_FLAGS)) ||
        (as_sink && !(region->flags & EFALNET_REGION_SINK)))
        return -EACCES;
    *buffer = lnet_region_buffer(&region->lnet, command->region_offset, command->length);
    return 0;
}

static inline bool has_quota(struct session *session, struct quota_cache *cache)
{
    return cache->used < cache->granted || session_refill_quota(session, cache);
}

/* Of a buffer that find_buffer() gave. NULL if it is empty. */
static inline struct lnet_region *region_of(const struct lnet_buffer *buffer)
{
    return buffer->slices ? CONTAINER_OF(buffer->slices, struct lnet_region, whole) : NULL;
}

static inline bool is_lustre_bulk(const struct efalnet_wire_command *attach)
{
    return (attach->portal == LUSTRE_DATA_PORTAL || attach->portal == LUSTRE_DIRECTORY_PORTAL) &&
           attach->threshold == 1 &&
           (attach->flags & ~EFALNET_NO_WAKE) == (EFALNET_ALLOW_PUT | EFALNET_AUTO_UNLINK);
}

/* `region` is that of its buffer. */
static inline void occupy_slot(struct session *session, const struct efalnet_wire_command *command,
                               struct lnet_region *region, void *object, enum slot_kind kind)
{
    struct slot *slot = &session->slots[command->slot];

    slot->object = object;
    slot->region = region;
    slot->kind = (uint8_t)kind;
    slot->flags = command->flags;
    if (region)
        CONTAINER_OF(region, struct session_region, lnet)->users++;
    if (kind == SLOT_ENTRY) {
        slot->portal = (uint8_t)command->portal;
        session->entries.used++;
        session->portal_entries[command->portal]++;
        slot->is_bulk = is_lustre_bulk(command);
        session->bulk_entries += slot->is_bulk;
    } else {
        session->operations.used++;
    }
    if (command->slot >= session->slots_touched)
        session->slots_touched = command->slot + 1;
}

static inline void free_slot(struct session *session, uint32_t index)
{
    struct slot *slot = &session->slots[index];

    if (slot->region)
        CONTAINER_OF(slot->region, struct session_region, lnet)->users--;
    if (slot->kind == SLOT_ENTRY) {
        session->entries.used--;
        session->portal_entries[slot->portal]--;
        session->bulk_entries -= slot->is_bulk;
    } else {
        session->operations.used--;
    }
    slot->object = NULL;
}
