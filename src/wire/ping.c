#include "wire/ping.h"

#include "wire/bytes.h"

#include <byteswap.h>

#define MAGIC 0x70696e67U
#define STATUS_UP 0x15aac0deU
#define STATUS_DOWN 0xdeadfaceU
#define LAYOUT_FEATURES (PING_LARGE_ADDRESSES | PING_PRIMARY_LARGE | PING_METADATA)

#define CUT_SHORT "it is cut short"

enum {
    AT_FEATURES = 4,
    AT_PID = 8,
    AT_SMALL_COUNT = 12,
    AT_ENTRIES = 16,
    /* The first entry is 0@lo, whose other fields are put to a second use. */
    AT_SEQUENCE = 24,
    AT_LARGE_END = 28,

    SMALL_ENTRY_SIZE = 16,                  /* NID, status, zero */
    LARGE_ENTRY_MIN = 12,                   /* status, NID */
    METADATA_SIZE = 8 + PING_METADATA_SIZE, /* NID, the LND's bytes */
};

static bool needs_metadata(const struct ping *ping)
{
    for (uint32_t i = 0; i < ping->count; i++)
        if (nid_needs_metadata(&ping->interfaces[i].nid))
            return true;
    return false;
}

static size_t large_entry_size(uint8_t extra_length)
{
    return (LARGE_ENTRY_MIN + extra_length + 3U) & ~3U;
}

static uint32_t status_of(const struct ping_interface *interface)
{
    return interface->up ? STATUS_UP : STATUS_DOWN;
}

/* Each of these writes at `at`, and returns where it ended. */

static uint8_t *put_small_entry(uint8_t *at, const struct nid *nid, uint32_t status)
{
    store_le64(at, nid_to_small(nid));
    store_le32(at + 8, status);
    store_le32(at + 12, 0);
    return at + SMALL_ENTRY_SIZE;
}

static uint8_t *put_small_entries(uint8_t *at, const struct ping *ping, bool with_metadata)
{
    at = put_small_entry(at, &nid_loopback, ping->sequence);
    for (uint32_t i = 0; i < ping->count; i++) {
        const struct ping_interface *interface = &ping->interfaces[i];

        if (!nid_is_large(&interface->nid) &&
            (with_metadata || !nid_needs_metadata(&interface->nid)))
            at = put_small_entry(at, &interface->nid, status_of(interface));
    }
    return at;
}

static uint8_t *put_large_entries(uint8_t *at, const struct ping *ping)
{
    for (uint32_t i = 0; i < ping->count; i++) {
        const struct ping_interface *interface = &ping->interfaces[i];
        size_t size = large_entry_size(interface->nid.extra_length);

        if (!nid_is_large(&interface->nid) || size > 4 + sizeof interface->nid)
            continue;
        store_le32(at, status_of(interface));
        memcpy(at + 4, &interface->nid, size - 4);
        at += size;
    }
    return at;
}

static uint8_t *put_metadata(uint8_t *start, const struct ping *ping)
{
    uint8_t *at = start + 4;
    uint32_t count = 0;

    for (uint32_t i = 0; i < ping->count; i++) {
        const struct ping_interface *interface = &ping->interfaces[i];

        if (!nid_needs_metadata(&interface->nid) || !interface->has_metadata)
            continue;
        store_le64(at, nid_to_small(&interface->nid));
        memcpy(at + 8, interface->metadata, PING_METADATA_SIZE);
        at += METADATA_SIZE;
        count++;
    }
    store_le32(start, count);
    return at;
}

size_t ping_encode(const struct ping *ping, uint8_t *bytes)
{
    bool primary_large = ping->count != 0 && nid_is_large(&ping->interfaces[0].nid);
    bool with_metadata = !primary_large && needs_metadata(ping);
    uint32_t features = ping->features & ~(uint32_t)LAYOUT_FEATURES;
    uint8_t *small_end = put_small_entries(bytes + AT_ENTRIES, ping, with_metadata);

    /* A kernel looks for the metadata straight after the small entries, whatever lies there. */
    uint8_t *end =
        with_metadata ? put_metadata(small_end, ping) : put_large_entries(small_end, ping);

    if (with_metadata) {
        features |= PING_METADATA;
    } else if (end != small_end) {
        features |= PING_LARGE_ADDRESSES | (primary_large ? PING_PRIMARY_LARGE : 0);
        store_le32(bytes + AT_LARGE_END, (uint32_t)(end - bytes));
    }
    store_le32(bytes, MAGIC);
    store_le32(bytes + AT_FEATURES, features);
    store_le32(bytes + AT_PID, ping->pid);
    store_le32(bytes + AT_SMALL_COUNT,
               (uint32_t)(small_end - bytes - AT_ENTRIES) / SMALL_ENTRY_SIZE);
    return (size_t)(end - bytes);
}

/* A buffer in its sender's byte order, and where its parts end. */
struct reader {
    const uint8_t *bytes;
    size_t length;
    bool big_endian;
    size_t small_end;
    size_t large_end;
};

static uint32_t read32(const struct reader *reader, size_t at)
{
    uint32_t value = load_le32(reader->bytes + at);

    return reader->big_endian ? bswap_32(value) : value;
}

static struct nid read_small_nid(const struct reader *reader, size_t at)
{
    uint64_t value = load_le64(reader->bytes + at);

    return nid_from_small(reader->big_endian ? bswap_64(value) : value);
}

static struct ping_interface *find_interface(struct ping *ping, const struct nid *nid)
{
    for (uint32_t i = 0; i < ping->count; i++)
        if (nid_equal(&ping->interfaces[i].nid, nid))
            return &ping->interfaces[i];
    return NULL;
}

static const char *add_interface(struct ping *ping, const struct nid *nid, uint32_t status)
{
    bool names_interface = nid->type != 0 && nid->type != NET_TYPE_LO && !nid_is_any(nid);

    if (!names_interface || find_interface(ping, nid))
        return NULL;
    if (ping->count == PING_INTERFACES_MAX)
        return "it lists more than 128 interfaces";
    ping->interfaces[ping->count++] =
        (struct ping_interface){.nid = *nid, .up = status == STATUS_UP};
    return NULL;
}

static const char *read_small_entries(const struct reader *reader, struct ping *ping)
{
    const char *cause = NULL;

    for (size_t at = AT_ENTRIES; at < reader->small_end && !cause; at += SMALL_ENTRY_SIZE) {
        struct nid nid = read_small_nid(reader, at);

        cause = add_interface(ping, &nid, read32(reader, at + 8));
    }
    return cause;
}

/* Reads until `ping` has `enough` interfaces. */
static const char *read_large_entries(const struct reader *reader, struct ping *ping,
                                      uint32_t enough)
{
    const char *cause = NULL;
    size_t at = reader->small_end;

    while (at + LARGE_ENTRY_MIN <= reader->large_end && ping->count < enough && !cause) {
        uint8_t extra_length = reader->bytes[at + 4];
        size_t nid_size = LARGE_ENTRY_MIN - 4 + extra_length;
        struct nid nid = {0};

        if (large_entry_size(extra_length) > reader->large_end - at)
            return "a large NID runs past the end of its list";
        if (nid_size <= sizeof nid) {
            memcpy(&nid, reader->bytes + at + 4, nid_size);
            cause = add_interface(ping, &nid, read32(reader, at));
        }
        at += large_entry_size(extra_length);
    }
    return cause;
}

static const char *read_metadata(const struct reader *reader, struct ping *ping)
{
    size_t at = reader->large_end;

    /* Kernels take a NID that needs it, too, as a sign that metadata follows. */
    if (!(ping->features & PING_METADATA) && (!needs_metadata(ping) || at == reader->length))
        return NULL;
    if (reader->length - at < 4 || read32(reader, at) > (reader->length - at - 4) / METADATA_SIZE)
        return CUT_SHORT;

    uint32_t count = read32(reader, at);
    for (at += 4; count > 0; count--, at += METADATA_SIZE) {
        struct nid nid = read_small_nid(reader, at);
        struct ping_interface *interface =
            nid_needs_metadata(&nid) ? find_interface(ping, &nid) : NULL;

        if (!interface || interface->has_metadata)
            continue;
        interface->has_metadata = true;
        memcpy(interface->metadata, reader->bytes + at + 8, PING_METADATA_SIZE);
    }
    return NULL;
}

static const char *read_layout(struct reader *reader)
{
    if (reader->length < AT_ENTRIES + SMALL_ENTRY_SIZE)
        return CUT_SHORT;
    reader->big_endian = load_le32(reader->bytes) != MAGIC;
    if (read32(reader, 0) != MAGIC)
        return "it has a wrong magic number";

    uint32_t features = read32(reader, AT_FEATURES);
    uint32_t small_count = read32(reader, AT_SMALL_COUNT);
    if (!(features & PING_NI_STATUS))
        return "it gives no status for its interfaces";
    if (small_count == 0 || read_small_nid(reader, AT_ENTRIES).type != NET_TYPE_LO)
        return "it does not list 0@lo first";
    if (small_count > (reader->length - AT_ENTRIES) / SMALL_ENTRY_SIZE)
        return CUT_SHORT;

    reader->small_end = AT_ENTRIES + (size_t)small_count * SMALL_ENTRY_SIZE;
    reader->large_end =
        features & PING_LARGE_ADDRESSES ? read32(reader, AT_LARGE_END) : reader->small_end;
    if (reader->large_end < reader->small_end)
        return "its size is too small for its entries";
    return reader->large_end > reader->length ? CUT_SHORT : NULL;
}

const char *ping_decode(const uint8_t *bytes, size_t length, struct ping *ping)
{
    struct reader reader = {.bytes = bytes, .length = length};
    const char *cause = read_layout(&reader);

    if (cause)
        return cause;
    ping->features = read32(&reader, AT_FEATURES);
    ping->pid = read32(&reader, AT_PID);
    ping->sequence = read32(&reader, AT_SEQUENCE);
    ping->big_endian = reader.big_endian;
    ping->count = 0;

    if (ping->features & PING_PRIMARY_LARGE) {
        cause = read_large_entries(&reader, ping, 1);
        if (!cause && ping->count == 0)
            cause = "its primary NID is missing";
    }
    if (!cause)
        cause = read_small_entries(&reader, ping);
    if (!cause)
        cause = read_large_entries(&reader, ping, UINT32_MAX);
    return cause ? cause : read_metadata(&reader, ping);
}
