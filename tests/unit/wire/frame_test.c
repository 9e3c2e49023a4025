/* Frames and headers that the recorded kernels never sent. */
#include "lnd/efa/frame.h"
#include "support.h"

#include <criterion/criterion.h>
#include <errno.h>

#define GID "fe8000000000000000000000c6120101"
#define SMALL_NIDS "1000010100001200 1000020100001200"

static struct bytes encode(struct efa_frame frame)
{
    struct bytes bytes;

    frame.version = frame.version ? frame.version : EFA_VERSION;
    bytes.length = efa_frame_encode(&frame, bytes.data);
    return bytes;
}

static const char *decode(const struct bytes *bytes)
{
    struct efa_frame frame;

    return efa_frame_decode(bytes->data, bytes->length, &frame);
}

static struct efa_frame expect_round_trip(const char *hex)
{
    struct bytes bytes = bytes_of(hex);
    struct efa_frame frame = {0};
    uint8_t encoded[EFA_FRAME_MAX];

    cr_assert_null(efa_frame_decode(bytes.data, bytes.length, &frame));
    expect_bytes(encoded, efa_frame_encode(&frame, encoded), &bytes);
    return frame;
}

Test(frame, version_0x81_probe_has_small_nids)
{
    struct efa_frame frame = expect_round_trip("be92e02b 81 01 4d00" SMALL_NIDS "(00*8) ffffffff 00"
                                               "0201" GID "0700000000000000 1000 11110000 (00*8)");

    cr_assert_str_eq(nid_text(&frame.source).text, "1.1.0.16@efa");
    cr_assert_str_eq(nid_text(&frame.destination).text, "1.2.0.16@efa");
    cr_assert_eq(frame.epoch, 7);
    cr_assert_eq(frame.address.manager.qkey, 0x1111);
}

Test(frame, version_0x81_response_has_small_nids)
{
    struct efa_frame frame =
        expect_round_trip("be92e02b 81 02 3b00" SMALL_NIDS "0700000000000000 ffffffff 00"
                          "0201 1800 0900000000000000 (00*8) 81 82");

    cr_assert_eq(frame.destination_epoch, 7);
    cr_assert_eq(frame.epoch, 9);
    cr_assert_eq(frame.status, EFA_STATUS_BAD_VERSION);
    cr_assert_eq(frame.highest_version, EFA_VERSION);
}

/* kefalnd 1.0 ends its response before the range of versions. */
Test(frame, a_response_without_a_range_of_versions_means_0x81)
{
    struct bytes bytes = bytes_of("be92e02b 81 02 3900" SMALL_NIDS "0700000000000000 ffffffff 00"
                                  "0001 0000 0900000000000000 (00*8)");
    struct efa_frame frame;

    cr_assert_null(efa_frame_decode(bytes.data, bytes.length, &frame));
    cr_assert(frame.lowest_version == 0x81 && frame.highest_version == 0x81);
}

/* These are written out from the packed structs of kefalnd 1.1.1. */
#define SMALL_HEAD(type, length) "be92e02b 81" type length SMALL_NIDS "0700000000000000 ffffffff 00"
#define SMALL_HEADER(type, length) \
    "1000020100001200 1000010100001200 39300000 39300000" type length "(ff*16) 0500000000000000"
#define SMALL_PUT(length) SMALL_HEADER("01000000", length) "(00*8) 09000000 00000000"
#define DESCRIPTOR "77000000 0010000000000000 00000100"

Test(frame, version_0x81_has_every_type)
{
    struct efa_frame frame = expect_round_trip(
        SMALL_HEAD("03", "6b00") "0201" GID "0900000000000000 1000 11110000 (00*24)"
                                 "ffffffff 01000000 2000 44332211");
    cr_assert(frame.epoch == 9 && frame.qp_count == 1);

    frame = expect_round_trip(SMALL_HEAD("04", "4f00") "0201 0900000000000000 (00*16) 0000"
                                                       "ffffffff 01000000 2000 44332211");
    cr_assert(frame.epoch == 9 && frame.qp_count == 1);

    frame = expect_round_trip(SMALL_HEAD("05", "6f00") SMALL_PUT("02000000") "6869");
    cr_assert(frame.header.put.portal == 9 && frame.header.payload_length == 2);
    cr_assert_str_eq(nid_text(&frame.header.destination).text, "1.2.0.16@efa");

    frame =
        expect_round_trip(SMALL_HEAD("07", "8500") SMALL_PUT("00000100") "03 (00*7)" DESCRIPTOR);
    cr_assert(frame.cookie == 3 && frame.descriptor.key == 0x77 && frame.header.match_bits == 5);

    frame = expect_round_trip(SMALL_HEAD("09", "7500") SMALL_HEADER(
        "02000000", "00000000") "09000000 00000000 00000100 00000000 03 (00*7)");
    cr_assert(frame.cookie == 3 && frame.header.get.sink_length == 65536);

    frame = expect_round_trip(SMALL_HEAD("0a", "4500") "03 (00*7) 04 (00*7)" DESCRIPTOR);
    cr_assert(frame.source_cookie == 4 && frame.descriptor.length == 65536);

    cr_assert_eq(expect_round_trip(SMALL_HEAD("06", "2f00") "03 (00*7) 1500").status, 21);
    cr_assert_eq(expect_round_trip(SMALL_HEAD("08", "2f00") "03 (00*7) 0000").cookie, 3);
    cr_assert_eq(expect_round_trip(SMALL_HEAD("0b", "2f00") "04 (00*7) 0000").cookie, 4);
}

Test(frame, a_bad_start_is_named)
{
    static const struct {
        size_t offset;
        uint8_t value;
        const char *fault;
    } cases[] = {
        {0, 0x2b, "magic"},
        {4, 0x80, "protocol version"},
        {4, 0x83, "protocol version"},
        {5, 0, "unknown message type"},
        {5, 12, "unknown message type"},
        {6, 72, "length field"},
        {6, 70, "too short"},
        {9, 0xff, "wildcard"},
    };

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct bytes bytes = encode((struct efa_frame){.type = EFA_NACK});

        bytes.data[cases[i].offset] = cases[i].value;
        expect_fault(decode(&bytes), cases[i].fault);
    }
}

Test(frame, bytes_past_the_stated_length_are_ignored)
{
    struct bytes bytes = encode((struct efa_frame){.type = EFA_NACK});

    bytes.length += 10;
    cr_assert_null(decode(&bytes));
}

Test(frame, an_immediate_holds_8743_bytes_and_no_more)
{
    static const uint8_t payload[EFA_IMMEDIATE_MAX + 1];
    struct efa_frame frame = {.type = EFA_IMMEDIATE, .header.type = LNET_PUT, .payload = payload};

    frame.header.payload_length = 8743;
    struct bytes bytes = encode(frame);
    cr_assert_eq(bytes.length, EFA_FRAME_MAX);
    cr_assert_null(decode(&bytes));

    frame.header.payload_length = 8744;
    bytes = encode(frame);
    expect_fault(decode(&bytes), "8900");
}

Test(frame, qp_counts_that_need_an_answer_are_passed_on)
{
    static const uint8_t qps[257 * EFA_QP_SIZE];

    for (uint32_t count = 0; count <= 257; count += 257) {
        struct bytes bytes =
            encode((struct efa_frame){.type = EFA_CONN_REQ, .qp_count = count, .qps = qps});
        struct efa_frame frame;

        cr_assert_null(efa_frame_decode(bytes.data, bytes.length, &frame));
        cr_assert_eq(frame.qp_count, count);
    }
}

Test(frame, a_qp_count_cannot_wrap_round)
{
    struct bytes bytes = encode((struct efa_frame){.type = EFA_CONN_REQ_ACK});

    bytes.data[bytes.length - 1] = 0x80; /* times six, it is 0 in 32 bits */
    expect_fault(decode(&bytes), "queue pairs");
}

Test(frame, statuses_map_as_in_the_kernel)
{
    static const int both_ways[][2] = {
        {0, 0},         {1, -EOPNOTSUPP}, {2, -ENOMEM},           {20, -ECOMM},
        {21, -ENODATA}, {22, -EFAULT},    {24, -EPROTONOSUPPORT},
    };

    for (size_t i = 0; i < sizeof both_ways / sizeof *both_ways; i++) {
        cr_expect_eq(efa_status_to_errno((uint16_t)both_ways[i][0]), both_ways[i][1]);
        cr_expect_eq(efa_status_from_errno(both_ways[i][1]), both_ways[i][0]);
    }
    cr_expect_eq(efa_status_from_errno(-EIO), 23);
    cr_expect_eq(efa_status_from_errno(-ETIMEDOUT), 3);
    cr_expect_eq(efa_status_to_errno(23), -EREMOTEIO);
    cr_expect_eq(efa_status_to_errno(999), -EREMOTEIO);
}

Test(frame, a_large_nid_holds_its_address)
{
    struct nid nid = nid_of("5:1a2b::4a:5bff:fe6c:7d8e@efa2");
    struct efa_address address = efa_address_of_large_nid(&nid);
    struct bytes gid = bytes_of("fe80 (00*6) 004a 5bff fe6c 7d8e");

    cr_assert_eq(address.manager.number, 5);
    cr_assert_eq(address.manager.qkey, 0x1a2b);
    expect_bytes(address.gid, sizeof address.gid, &gid);

    struct nid again = efa_large_nid(net_make(NET_TYPE_EFA, 2), &address);
    cr_assert(nid_equal(&again, &nid));
}

Test(header, a_kernels_small_header_reads_and_writes_back)
{
    struct bytes bytes = bytes_of("020112c600000200 010112c600000200 39300000 39300000 02000000"
                                  "00000000 df794328a877f418 1500000000000000 0000000000000080"
                                  "00000000 00000000 780f0000 00000000");
    struct lnet_header header;
    uint8_t encoded[LNET_SMALL_HEADER_SIZE];

    cr_assert_null(lnet_header_decode_small(bytes.data, &header));
    cr_assert_str_eq(nid_text(&header.destination).text, "198.18.1.2@tcp");
    cr_assert_str_eq(nid_text(&header.source).text, "198.18.1.1@tcp");
    cr_assert_eq(header.type, LNET_GET);
    cr_assert_eq(header.match_bits, UINT64_C(1) << 63);
    cr_assert_eq(header.get.sink_length, 3960);
    lnet_header_encode_small(&header, encoded);
    expect_bytes(encoded, sizeof encoded, &bytes);
}

Test(header, unused_bytes_go_out_as_zeros)
{
    static const char *const bodies[LNET_TYPES] = {
        [LNET_ACK] = "(ee*28) (00*12)",
        [LNET_PUT] = "(ee*40)",
        [LNET_GET] = "(ee*36) (00*4)",
        [LNET_REPLY] = "(ee*16) (00*24)",
    };
    struct lnet_header header;
    uint8_t encoded[LNET_HEADER_SIZE];

    memset(&header, 0xee, sizeof header);
    for (header.type = 0; header.type < LNET_TYPES; header.type++) {
        struct bytes body = bytes_of(bodies[header.type]);

        lnet_header_encode(&header, encoded);
        expect_bytes(encoded + 56, 40, &body);
    }
}

static const char *header_fault(uint32_t type, uint32_t payload_length)
{
    struct lnet_header header = {.type = type, .payload_length = payload_length};
    uint8_t encoded[LNET_HEADER_SIZE];

    lnet_header_encode(&header, encoded);
    return lnet_header_decode(encoded, &header);
}

Test(header, a_payload_must_suit_the_type)
{
    cr_expect_null(header_fault(LNET_PUT, LNET_MTU));
    expect_fault(header_fault(LNET_PUT, LNET_MTU + 1), "1 MiB");
    expect_fault(header_fault(LNET_REPLY, UINT32_MAX), "1 MiB");
    expect_fault(header_fault(LNET_GET, 1), "with a payload");
    expect_fault(header_fault(LNET_ACK, 1), "with a payload");
    expect_fault(header_fault(4, 0), "unknown");
}
