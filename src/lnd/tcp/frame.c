#include "lnd/tcp/frame.h"

#include "wire/bytes.h"

#include <byteswap.h>
#include <errno.h>

#define REQUEST_MAGIC 0xacce7100U
#define HELLO_MAGIC 0x45726963U
#define V1_HELLO_MAGIC 0xeebc0dedU

#define MAGIC_SIZE 4
#define PREAMBLE_SIZE 8 /* the magic and the version */
#define REQUEST_SMALL 1U
#define REQUEST_LARGE 2U
#define ADDRESSES_MAX 16U

/* Offsets in the part of a hello that follows its two NIDs. */
enum {
    TAIL_PID = 0,
    TAIL_INCARNATION = 8,
    TAIL_TYPE = 24,
    TAIL_ADDRESSES = 28,
    TAIL_SIZE = 32
};

static uint32_t load32(const uint8_t *bytes, bool swapped)
{
    return swapped ? bswap_32(load_le32(bytes)) : load_le32(bytes);
}

static uint64_t load64(const uint8_t *bytes, bool swapped)
{
    return swapped ? bswap_64(load_le64(bytes)) : load_le64(bytes);
}

static bool has_magic(const uint8_t *bytes, uint32_t magic)
{
    return load32(bytes, false) == magic || load32(bytes, true) == magic;
}

static size_t nid_size(bool general)
{
    return general ? sizeof(struct nid) : sizeof(uint64_t);
}

static struct nid load_nid(const uint8_t *bytes, bool general, bool swapped)
{
    struct nid nid;

    if (!general)
        return nid_from_small(load64(bytes, swapped));
    memcpy(&nid, bytes, sizeof nid);
    return nid;
}

static uint8_t *store_nid(uint8_t *bytes, const struct nid *nid, bool general)
{
    if (general)
        memcpy(bytes, nid, sizeof *nid);
    else
        store_le64(bytes, nid_to_small(nid));
    return bytes + nid_size(general);
}

uint32_t socklnd_type_mirror(uint32_t type)
{
    if (type == SOCKLND_BULK_IN)
        return SOCKLND_BULK_OUT;
    return type == SOCKLND_BULK_OUT ? SOCKLND_BULK_IN : type;
}

const char *socklnd_type_name(uint32_t type)
{
    static const char *const names[SOCKLND_TYPES] = {"ANY", "CONTROL", "BULK_IN", "BULK_OUT"};

    return type < SOCKLND_TYPES ? names[type] : "NONE";
}

size_t socklnd_request_encode(const struct nid *called, uint8_t *bytes)
{
    bool general = nid_is_large(called);

    store_le32(bytes, REQUEST_MAGIC);
    store_le32(bytes + MAGIC_SIZE, general ? REQUEST_LARGE : REQUEST_SMALL);
    return (size_t)(store_nid(bytes + PREAMBLE_SIZE, called, general) - bytes);
}

int socklnd_request_decode(const uint8_t *bytes, size_t length, struct nid *called)
{
    if (length < MAGIC_SIZE)
        return PREAMBLE_SIZE;
    if (!has_magic(bytes, REQUEST_MAGIC))
        return has_magic(bytes, HELLO_MAGIC) ? -EPROTONOSUPPORT : -EPROTO;
    if (length < PREAMBLE_SIZE)
        return PREAMBLE_SIZE;

    bool swapped = load_le32(bytes) != REQUEST_MAGIC;
    uint32_t version = load32(bytes + MAGIC_SIZE, swapped);
    if (version != REQUEST_SMALL && version != REQUEST_LARGE)
        return -EPROTONOSUPPORT;

    size_t size = PREAMBLE_SIZE + nid_size(version == REQUEST_LARGE);
    if (length >= size)
        *called = load_nid(bytes + PREAMBLE_SIZE, version == REQUEST_LARGE, swapped);
    return (int)size;
}

size_t socklnd_hello_encode(const struct socklnd_hello *hello, uint8_t *bytes)
{
    bool general = hello->version == SOCKLND_V4;
    uint8_t *receiver = store_nid(bytes + PREAMBLE_SIZE, &hello->sender, general);
    uint8_t *tail = store_nid(receiver, &hello->receiver, general);

    store_le32(bytes, HELLO_MAGIC);
    store_le32(bytes + MAGIC_SIZE, hello->version);
    memset(tail, 0, TAIL_SIZE);
    store_le32(tail + TAIL_PID, hello->pid);
    store_le64(tail + TAIL_INCARNATION, hello->incarnation);
    store_le32(tail + TAIL_TYPE, hello->type);
    return (size_t)(tail + TAIL_SIZE - bytes);
}

/* Old kernels list their IPv4 addresses, which are only checked. Returns the hello's whole size. */
static int skip_addresses(const uint8_t *bytes, size_t length, size_t start, uint32_t count)
{
    if (count > ADDRESSES_MAX)
        return -EPROTO;

    size_t size = start + count * sizeof(uint32_t);
    for (size_t at = start; length >= size && at < size; at += sizeof(uint32_t))
        if (load_le32(bytes + at) == 0)
            return -EPROTO;
    return (int)size;
}

int socklnd_hello_decode(const uint8_t *bytes, size_t length, struct socklnd_hello *hello)
{
    if (length < MAGIC_SIZE)
        return PREAMBLE_SIZE;
    if (!has_magic(bytes, HELLO_MAGIC))
        return has_magic(bytes, V1_HELLO_MAGIC) ? -EPROTONOSUPPORT : -EPROTO;
    if (length < PREAMBLE_SIZE)
        return PREAMBLE_SIZE;

    bool swapped = load_le32(bytes) != HELLO_MAGIC;
    uint32_t version = load32(bytes + MAGIC_SIZE, swapped);
    if (version < SOCKLND_V2 || version > SOCKLND_V4)
        return -EPROTONOSUPPORT;

    bool general = version == SOCKLND_V4;
    size_t size = PREAMBLE_SIZE + 2 * nid_size(general) + TAIL_SIZE;
    if (length < size)
        return (int)size;

    const uint8_t *tail = bytes + size - TAIL_SIZE;
    *hello = (struct socklnd_hello){
        .version = version,
        .swapped = swapped,
        .sender = load_nid(bytes + PREAMBLE_SIZE, general, swapped),
        .receiver = load_nid(bytes + PREAMBLE_SIZE + nid_size(general), general, swapped),
        .pid = load32(tail + TAIL_PID, swapped),
        .incarnation = load64(tail + TAIL_INCARNATION, swapped),
        .type = load32(tail + TAIL_TYPE, swapped),
    };

    uint32_t addresses = load32(tail + TAIL_ADDRESSES, swapped);
    return general && addresses ? -EPROTO : skip_addresses(bytes, length, size, addresses);
}

static void encode_frame(uint32_t type, uint64_t acknowledge, uint8_t *bytes)
{
    store_le32(bytes, type);
    store_le32(bytes + 4, 0); /* no checksum */
    store_le64(bytes + 8, 0);
    store_le64(bytes + 16, acknowledge);
}

size_t socklnd_noop_encode(uint64_t acknowledge, uint8_t *bytes)
{
    encode_frame(SOCKLND_NOOP, acknowledge, bytes);
    return SOCKLND_FRAME_SIZE;
}

size_t socklnd_head_encode(const struct lnet_header *header, uint32_t version, uint8_t *bytes)
{
    encode_frame(SOCKLND_LNET, 0, bytes);
    if (version == SOCKLND_V4)
        lnet_header_encode(header, bytes + SOCKLND_FRAME_SIZE);
    else
        lnet_header_encode_small(header, bytes + SOCKLND_FRAME_SIZE);
    return socklnd_head_size(version);
}

struct socklnd_frame socklnd_frame_decode(const uint8_t *bytes, bool swapped)
{
    return (struct socklnd_frame){
        .type = load32(bytes, swapped),
        .request = load64(bytes + 8, swapped),
        .acknowledge = load64(bytes + 16, swapped),
    };
}
