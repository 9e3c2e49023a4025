/* The Lua dissector against the o2ib LND: both must read the same from a frame, or find the same
 * fault. */
#include "base/common.h"
#include "lib/harness.h"
#include "lnd/o2ib/frame.h"
#include "tshark.h"
#include "wire/bytes.h"

#include "unit/wire/support.h"

#include <inttypes.h>

static const char *const fields[] = {
    "o2iblnd.type",
    "o2iblnd.credits",
    "o2iblnd.length",
    "o2iblnd.src",
    "o2iblnd.epoch",
    "o2iblnd.dst",
    "o2iblnd.dst_epoch",
    "o2iblnd.reason",
    "o2iblnd.queue_depth",
    "o2iblnd.max_fragments",
    "o2iblnd.message_size",
    "o2iblnd.cookie",
    "o2iblnd.sink_cookie",
    "o2iblnd.status",
    "o2iblnd.key",
    "o2iblnd.fragments",
    "o2iblnd.fragment_length",
    "o2iblnd.fragment_address",
    NULL,
};

static void expect_parameters(const struct o2ib_parameters *parameters)
{
    expect_field("o2iblnd.queue_depth", "%u", parameters->depth);
    expect_field("o2iblnd.max_fragments", "%u", parameters->fragments);
    expect_field("o2iblnd.message_size", "%u", parameters->frame_size);
}

static void expect_endpoint(const char *nid_field, const char *epoch_field,
                            const struct o2ib_endpoint *end)
{
    struct nid nid = nid_from_small(end->nid);

    expect_field(nid_field, "%s", nid_text(&nid).text);
    expect_field(epoch_field, "%" PRIu64, end->incarnation);
}

static void expect_descriptor(const struct o2ib_descriptor *descriptor)
{
    expect_field("o2iblnd.key", "0x%08x", descriptor->rkey);
    expect_field("o2iblnd.fragments", "%u", descriptor->count);
    for (uint32_t i = 0; i < descriptor->count; i++) {
        struct o2ib_fragment fragment = o2ib_descriptor_fragment(descriptor, i);

        expect_field("o2iblnd.fragment_length", "%u", fragment.length);
        expect_field("o2iblnd.fragment_address", "0x%016" PRIx64, fragment.address);
    }
}

static void expect_transfer(const struct o2ib_frame *frame)
{
    expect_field("o2iblnd.cookie", "0x%016" PRIx64, frame->cookie);
    if (frame->type == O2IB_PUT_ACK)
        expect_field("o2iblnd.sink_cookie", "0x%016" PRIx64, frame->sink_cookie);
    if (frame->type == O2IB_PUT_ACK || frame->type == O2IB_GET_REQ)
        expect_descriptor(&frame->descriptor);
    else if (frame->type != O2IB_PUT_REQ)
        expect_field("o2iblnd.status", "%d", frame->status);
}

static const char *expect_frame(const uint8_t *bytes, size_t length)
{
    struct o2ib_frame frame = {0};
    struct o2ib_reject reject;

    if (length == O2IB_REJECT_SIZE && o2ib_reject_decode(bytes, length, &reject)) {
        expect_field("o2iblnd.reason", "%u", reject.reason);
        expect_field("o2iblnd.epoch", "%" PRIu64, reject.incarnation);
        expect_parameters(&reject.parameters);
        return NULL;
    }
    const char *fault = o2ib_frame_decode(bytes, length, &frame);
    if (fault)
        return fault;
    expect_field("o2iblnd.type", "0x%02x", frame.type);
    expect_field("o2iblnd.credits", "%u", frame.credits);
    expect_field("o2iblnd.length", "%u", frame.length);
    expect_endpoint("o2iblnd.src", "o2iblnd.epoch", &frame.sender);
    expect_endpoint("o2iblnd.dst", "o2iblnd.dst_epoch", &frame.receiver);
    if (o2ib_type_has_header(frame.type))
        expect_header(&frame.header);
    if (frame.type < O2IB_NOOP)
        expect_parameters(&frame.parameters);
    else if (frame.type == O2IB_IMMEDIATE)
        expect_hex("efalnet.payload", bytes + O2IB_IMMEDIATE_HEAD, frame.header.payload_length);
    else if (frame.type != O2IB_NOOP)
        expect_transfer(&frame);
    return NULL;
}

static const struct dissection o2ib = {O2IB_TRACE_KIND, fields, expect_frame};

/* Every field has a value of its own. */
static size_t sample(uint8_t type, uint8_t *bytes)
{
    struct o2ib_frame frame = {
        .type = type,
        .credits = 3,
        .sender = {UINT64_C(0x000500010a000001), UINT64_MAX - 1},
        .receiver = {UINT64_C(0x00050001c8060708), 4},
        .parameters = {32, 257, 4096},
        .header = {nid_of("4660@kfi2"),
                   nid_of("1.2.3.4@efa"),
                   13,
                   14,
                   LNET_PUT,
                   2,
                   {15, 16},
                   17,
                   .put = {18, 19, 20}},
        .cookie = UINT64_C(0x8102030405060708),
        .sink_cookie = 9,
        .status = -61,
        .descriptor.rkey = 10,
        .sink = {UINT64_C(0xffff888000001000), 12},
    };

    if (type == O2IB_GET_REQ) {
        frame.header.type = LNET_GET;
        frame.header.payload_length = 0;
    }
    if (type != O2IB_IMMEDIATE)
        return o2ib_frame_encode(&frame, bytes);
    store_le16(bytes + O2IB_IMMEDIATE_HEAD, 0x6968);
    return o2ib_immediate_encode(&frame.sender, &frame.receiver, frame.credits, &frame.header,
                                 bytes);
}

static size_t sample_reject(uint8_t *bytes)
{
    o2ib_reject_encode(&(struct o2ib_reject){O2IB_VERSION, O2IB_REJECT_DEPTH, 5, {8, 257, 4096}},
                       bytes);
    return O2IB_REJECT_SIZE;
}

static void reverse(uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size / 2; i++) {
        uint8_t first = bytes[i];

        bytes[i] = bytes[size - 1 - i];
        bytes[size - 1 - i] = first;
    }
}

/* Most fields are as good in either order, so only those that are checked are swapped. */
static void make_big_endian(uint8_t *bytes)
{
    reverse(bytes, 4);
    reverse(bytes + 4, 2);
    reverse(bytes + 8, 4);
    if (bytes[6] == O2IB_PUT_ACK || bytes[6] == O2IB_GET_REQ)
        reverse(bytes + (bytes[6] == O2IB_PUT_ACK ? 68 : 132), 4);
}

static void add_variants(uint8_t *bytes, size_t length)
{
    /* The magic, version, type and length, fragment counts, and LNet's type and length. */
    static const size_t places[] = {0, 4, 6, 8, 11, 68, 72, 76, 78, 132};
    static const uint8_t replacements[] = {0, 2, 3, 0x11, 0x3b, 0xd6, 0xff};

    capture_add_frame(bytes, length);
    capture_add_frame(bytes, length - 1);
    capture_add_frame(bytes, length + 1);
    for (size_t i = 0; i < ARRAY_LENGTH(places) && places[i] < length; i++)
        for (size_t j = 0; j < ARRAY_LENGTH(replacements); j++)
            capture_add_changed(bytes, length, places[i], replacements[j]);
}

Test(o2ib_dissector, reads_every_type_in_both_byte_orders_and_finds_the_daemons_faults)
{
    uint8_t bytes[O2IB_FRAME_MAX + 1] = {0};

    capture_begin(&o2ib);
    for (uint8_t type = O2IB_CONNREQ - 1; type <= (uint8_t)O2IB_GET_DONE; type++) {
        if (type >= O2IB_CONNREQ && !o2ib_type_name(type))
            continue;
        size_t length = type < O2IB_CONNREQ ? sample_reject(bytes) : sample(type, bytes);

        add_variants(bytes, length);
        make_big_endian(bytes);
        add_variants(bytes, length);
    }
    sample(O2IB_PUT_ACK, bytes);
    for (uint32_t count = O2IB_FRAGMENTS_MAX; count <= O2IB_FRAGMENTS_MAX + 1; count++) {
        store_le32(bytes + 8, O2IB_FRAME_MAX);
        store_le32(bytes + 68, count);
        capture_add_frame(bytes, O2IB_FRAME_MAX);
    }
    store_le32(bytes + 8, O2IB_FRAME_MAX + 1);
    capture_add_frame(bytes, O2IB_FRAME_MAX + 1);
    capture_add_frame(bytes, 0);
    capture_compare();
}

Test(o2ib_dissector, sums_a_frame_up_and_tells_a_cut_from_a_fault)
{
    uint8_t bytes[O2IB_FRAME_MAX] = {0};
    struct trace_pseudo_header pseudo = capture_begin(&o2ib);
    size_t length = sample(O2IB_IMMEDIATE, bytes);

    capture_add_record(pseudo, bytes, O2IB_IMMEDIATE_HEAD, length);
    capture_add_record(pseudo, bytes, 70, length);
    capture_add_record(pseudo, bytes, 70, 70);
    capture_add_frame(bytes, sample(O2IB_GET_DONE, bytes));
    capture_add_frame(bytes, sample_reject(bytes));
    cr_assert_str_eq(capture_dissect(WORDS("o2iblnd.malformed", "_ws.col.Info")),
                     "|IMMEDIATE credits=3 PUT match=0x11 portal=19 length=2\n"
                     "|IMMEDIATE credits=3 [cut short by the capture]\n"
                     "1|[Malformed: its length is more than has arrived]\n"
                     "|GET_DONE credits=3 cookie=0x8102030405060708 status=-61\n"
                     "|REJECT reason=7 (queue depth) depth=8\n");
}
