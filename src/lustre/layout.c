#include "lustre/layout.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#define MAGIC_PLAIN 0x0BD10BD0U
#define MAGIC_WITH_POOL 0x0BD30BD0U
#define MAGIC_COMPOSITE 0x0BD60BD0U
#define MAGIC_FOREIGN 0x0BD70BD0U
#define MAGIC_FOREIGN_DIRECTORY 0x0CD50CD0U

/* lov_mds_md and lov_ost_data */
enum {
    PLAIN_PATTERN = 4,
    PLAIN_STRIPE_SIZE = 24,
    PLAIN_STRIPE_COUNT = 28,
    PLAIN_OBJECTS = 32
};
enum {
    POOL_OBJECTS = 48,
    OBJECT_OST = 20,
    OBJECT_SIZE = 24
};
enum {
    PATTERN_STRIPED = 0x1,
    PATTERN_MDT = 0x100,
    PATTERN_OVERSTRIPED = 0x201
};
#define PATTERN_RELEASED 0x80000000U
#define STRIPE_UNIT 65536U

/* lov_comp_md and its entries */
enum {
    COMPOSITE_FLAGS = 12,
    COMPOSITE_COUNT = 14,
    COMPOSITE_ENTRIES = 32
};
enum {
    ENTRY_ID = 0,
    ENTRY_FLAGS = 4,
    ENTRY_START = 8,
    ENTRY_END = 16,
    ENTRY_OFFSET = 24
};
enum {
    ENTRY_LENGTH = 28,
    ENTRY_SIZE = 48
};
enum {
    ENTRY_STALE = 0x1,
    ENTRY_HAS_OBJECTS = 0x10,
    ENTRY_PARITY = 0x80
};
#define MIRRORS_STATE 0x3U
#define MIRRORS_READ_ONLY 0x1U
#define ENTRY_HINTS 0x66U /* preferred, not to be synchronised, and room to extend into */

static int malformed(struct error *error)
{
    return FAIL(error, -EPROTO, "the file's layout is malformed");
}

static int unsupported(struct error *error, const char *field, uint32_t value)
{
    return FAIL(error, -EOPNOTSUPP,
                "the file's layout has %s %#x, which efalnetfs does not support", field, value);
}

static int parse_stripes(struct component *component, struct span plain, size_t objects,
                         struct error *error)
{
    static const uint8_t no_id[OBJECT_ID_SIZE];

    component->kind = COMPONENT_ON_OSTS;
    component->stripe_size = load_le32(plain.bytes + PLAIN_STRIPE_SIZE);
    component->stripe_count = load_le16(plain.bytes + PLAIN_STRIPE_COUNT);
    if (!component->stripe_size || component->stripe_size % STRIPE_UNIT ||
        !component->stripe_count ||
        objects + (size_t)component->stripe_count * OBJECT_SIZE > plain.length)
        return malformed(error);
    component->objects = plain.bytes + objects;
    for (uint32_t i = 0; i < component->stripe_count; i++)
        if (memcmp(component_object_id(component, i), no_id, sizeof no_id) == 0)
            return malformed(error);
    return 0;
}

static int parse_plain(struct component *component, struct span plain, bool has_objects,
                       struct error *error)
{
    uint32_t magic = plain.length >= 4 ? load_le32(plain.bytes) : MAGIC_PLAIN;

    if (magic != MAGIC_PLAIN && magic != MAGIC_WITH_POOL)
        return unsupported(error, "the magic", magic);
    if (plain.length < PLAIN_OBJECTS)
        return malformed(error);
    uint32_t pattern = load_le32(plain.bytes + PLAIN_PATTERN);

    if (pattern & PATTERN_RELEASED)
        return FAIL(error, -ENODATA, "it is released to an archive");
    if (!has_objects)
        return 0;
    if (pattern == PATTERN_STRIPED || pattern == PATTERN_OVERSTRIPED)
        return parse_stripes(component, plain, magic == MAGIC_PLAIN ? PLAIN_OBJECTS : POOL_OBJECTS,
                             error);
    if (pattern != PATTERN_MDT)
        return unsupported(error, "the pattern", pattern);
    component->kind = COMPONENT_ON_MDT;
    return component->start ? malformed(error) : 0;
}

static int parse_entry(struct component *component, struct span bytes, const uint8_t *entry,
                       struct error *error)
{
    uint32_t flags = load_le32(entry + ENTRY_FLAGS);
    uint64_t offset = load_le32(entry + ENTRY_OFFSET);
    uint64_t length = load_le32(entry + ENTRY_LENGTH);

    component->start = load_le64(entry + ENTRY_START);
    component->end = load_le64(entry + ENTRY_END);
    if (flags & ~(ENTRY_HAS_OBJECTS | ENTRY_HINTS))
        return unsupported(error, "the flags", flags);
    if (offset + length > bytes.length || component->start > component->end)
        return malformed(error);
    return parse_plain(component, (struct span){bytes.bytes + offset, length},
                       flags & ENTRY_HAS_OBJECTS, error);
}

static const uint8_t *entry_at(struct span bytes, size_t index)
{
    return bytes.bytes + COMPOSITE_ENTRIES + index * ENTRY_SIZE;
}

static uint32_t mirror_id(const uint8_t *entry)
{
    return load_le32(entry + ENTRY_ID) >> 16 & 0x7fff;
}

/* Adds the mirror that the entries from `first` to before `end` make, if it can be read. */
static int parse_mirror(struct layout *layout, struct span bytes, size_t first, size_t end,
                        struct error *error)
{
    struct component *components = layout->components;

    for (size_t i = first; i < end; i++)
        if (load_le32(entry_at(bytes, i) + ENTRY_FLAGS) & (ENTRY_STALE | ENTRY_PARITY))
            return 0;
    for (size_t i = first; i < end; i++) {
        int status = parse_entry(&components[i], bytes, entry_at(bytes, i), error);

        if (status)
            return status;
        if (components[i].start != (i == first ? 0 : components[i - 1].end))
            return malformed(error);
    }
    layout->mirrors[layout->mirror_count++] = (struct mirror){&components[first], end - first};
    return 0;
}

static int parse_composite(struct layout *layout, struct span bytes, size_t count,
                           struct error *error)
{
    uint64_t total = 0;

    /* Entries that shared their objects could make millions of requests. */
    for (size_t i = 0; i < count; i++)
        total += load_le32(entry_at(bytes, i) + ENTRY_LENGTH);
    if (total > bytes.length)
        return malformed(error);
    for (size_t first = 0, end = 1; first < count; end++) {
        if (end < count && mirror_id(entry_at(bytes, end)) == mirror_id(entry_at(bytes, first)))
            continue;
        int status = parse_mirror(layout, bytes, first, end, error);

        if (status)
            return status;
        first = end;
    }
    return layout->mirror_count ? 0 : FAIL(error, -EIO, "every mirror of the file is stale");
}

static int parse_single(struct layout *layout, struct span bytes, struct error *error)
{
    layout->components->end = UINT64_MAX;
    layout->mirrors[layout->mirror_count++] = (struct mirror){layout->components, 1};
    /* A file with no layout can still have a size. */
    return bytes.length ? parse_plain(layout->components, bytes, true, error) : 0;
}

static bool has_entries(struct span bytes)
{
    return bytes.length >= COMPOSITE_ENTRIES && load_le32(bytes.bytes) == MAGIC_COMPOSITE;
}

/* A release marks every component, so the first one tells. */
enum layout_state layout_state(struct span bytes)
{
    bool is_composite = has_entries(bytes) && bytes.length >= COMPOSITE_ENTRIES + ENTRY_SIZE;
    size_t first = is_composite ? load_le32(entry_at(bytes, 0) + ENTRY_OFFSET) : 0;

    if (bytes.length >= 4 && (load_le32(bytes.bytes) == MAGIC_FOREIGN ||
                              load_le32(bytes.bytes) == MAGIC_FOREIGN_DIRECTORY))
        return LAYOUT_FOREIGN;
    if (first + PLAIN_OBJECTS > bytes.length)
        return LAYOUT_WRITABLE;
    uint32_t magic = load_le32(bytes.bytes + first);

    if ((magic == MAGIC_PLAIN || magic == MAGIC_WITH_POOL) &&
        load_le32(bytes.bytes + first + PLAIN_PATTERN) & PATTERN_RELEASED)
        return LAYOUT_RELEASED;
    if (is_composite && (bytes.bytes[COMPOSITE_FLAGS] & MIRRORS_STATE) == MIRRORS_READ_ONLY)
        return LAYOUT_READ_ONLY;
    return LAYOUT_WRITABLE;
}

int layout_parse(struct layout *layout, struct span bytes, struct error *error)
{
    bool is_composite = has_entries(bytes);
    size_t count = is_composite ? load_le16(bytes.bytes + COMPOSITE_COUNT) : 1;
    int status;

    if (is_composite && (!count || COMPOSITE_ENTRIES + count * ENTRY_SIZE > bytes.length))
        return malformed(error);
    *layout = (struct layout){.mirrors = calloc(count, sizeof *layout->mirrors),
                              .components = calloc(count, sizeof *layout->components)};
    if (!layout->mirrors || !layout->components)
        status = FAIL(error, -ENOMEM, "out of memory");
    else if (is_composite)
        status = parse_composite(layout, bytes, count, error);
    else
        status = parse_single(layout, bytes, error);
    if (status)
        layout_free(layout);
    return status;
}

void layout_free(struct layout *layout)
{
    free(layout->mirrors);
    free(layout->components);
}

const uint8_t *component_object_id(const struct component *component, uint32_t stripe)
{
    assert(stripe < component->stripe_count);
    return component->objects + (size_t)stripe * OBJECT_SIZE;
}

uint32_t component_ost(const struct component *component, uint32_t stripe)
{
    return load_le32(component_object_id(component, stripe) + OBJECT_OST);
}

/* Stripes count from the start of the file, not of the component. */
struct extent component_map(const struct component *component, uint64_t offset)
{
    assert(offset >= component->start && offset < component->end);
    if (component->kind != COMPONENT_ON_OSTS)
        return (struct extent){0, offset, component->end - offset};
    uint64_t size = component->stripe_size;
    uint64_t unit = offset / size;

    return (struct extent){
        .stripe = (uint32_t)(unit % component->stripe_count),
        .offset = unit / component->stripe_count * size + offset % size,
        .length = MIN(component->stripe_count > 1 ? size - offset % size : UINT64_MAX,
                      component->end - offset),
    };
}

uint64_t component_file_size(const struct component *component, uint32_t stripe,
                             uint64_t object_size)
{
    if (component->kind != COMPONENT_ON_OSTS || object_size == 0)
        return object_size;
    uint64_t size = component->stripe_size;
    uint64_t last = object_size - 1;
    uint64_t unit = last / size * component->stripe_count + stripe;

    return unit > INT64_MAX / size ? UINT64_MAX : unit * size + last % size + 1;
}
