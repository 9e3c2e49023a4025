#include "lnd/efa/frame.h"
#include "support.h"
#include "wire/ping.h"

#include <criterion/criterion.h>
#include <stdlib.h>

/* Recorded from kernels (Lustre commit c881f8ebcb), without the zeros that those with EFA add. */
#define KERNEL_TCP                                                           \
    "676e6970 1e000000 39300000 02000000 0000000000000900 02000000 00000000" \
    "010012c600000200 dec0aa15 00000000"
#define KERNEL_IPV6                                                          \
    "676e6970 7e000000 39300000 01000000 0000000000000900 02000000 38000000" \
    "dec0aa15 0c020000 20010002000000000000000000000001"
#define KERNEL_SMALL_EFA                                                     \
    "676e6970 9e000000 39300000 03000000 0000000000000900 03000000 00000000" \
    "020112c600000200 dec0aa15 00000000 1000020100001200 dec0aa15 00000000"  \
    "01000000 1000020100001200 fe8000000000000000000000c6120102 3000 11110000 (00*10)"
#define KERNEL_LARGE_EFA                                                     \
    "676e6970 fe000000 39300000 01000000 0000000000000900 02000000 38000000" \
    "dec0aa15 0c120000 0030c7550000000000000000c6120102"                     \
    "01000000 55c7300000001200 fe8000000000000000000000c6120102 3000 55c70000 (00*10)"

static struct ping decode(const char *hex)
{
    struct bytes bytes = bytes_of(hex);
    struct ping ping;
    const char *fault = ping_decode(bytes.data, bytes.length, &ping);

    cr_assert_null(fault, "%s", fault);
    return ping;
}

static void expect_nids(const struct ping *ping, const char *const *nids)
{
    uint32_t count = 0;

    for (; nids[count]; count++) {
        cr_assert_lt(count, ping->count);
        cr_assert_str_eq(nid_text(&ping->interfaces[count].nid).text, nids[count]);
    }
    cr_assert_eq(ping->count, count);
}

#define NIDS(...) ((const char *const[]){__VA_ARGS__, NULL})

static struct ping through_the_wire(const char *const *nids)
{
    struct ping ping = {.features = PING_NI_STATUS | PING_METADATA | PING_PRIMARY_LARGE};
    uint8_t bytes[PING_SIZE_MAX];

    for (; nids[ping.count]; ping.count++)
        ping.interfaces[ping.count] =
            (struct ping_interface){.nid = nid_of(nids[ping.count]), .has_metadata = true};
    cr_assert_null(ping_decode(bytes, ping_encode(&ping, bytes), &ping));
    return ping;
}

static void expect_small_efa(const struct ping *ping)
{
    const struct ping_interface *efa = &ping->interfaces[1];
    const struct efa_address address = efa_metadata_decode(efa->metadata, ping->big_endian);
    struct bytes gid = bytes_of("fe8000000000000000000000c6120102");

    expect_nids(ping, NIDS("198.18.1.2@tcp", "1.2.0.16@efa"));
    cr_assert(ping->pid == LNET_PID && ping->sequence == 3);
    cr_assert(efa->up && efa->has_metadata && !ping->interfaces[0].has_metadata);
    cr_assert(address.manager.number == 48 && address.manager.qkey == 0x1111);
    expect_bytes(address.gid, sizeof address.gid, &gid);
}

Test(ping, a_padded_buffer_gives_the_address_of_a_small_efa_nid)
{
    struct ping ping = decode(KERNEL_SMALL_EFA "(00*3852)");

    cr_assert_eq(ping.features, 0x9e);
    expect_small_efa(&ping);
}

Test(ping, a_big_endian_sender_reads_the_same)
{
    struct ping ping =
        decode("70696e67 0000009e 00003039 00000003 0009000000000000 00000003 00000000"
               "00020000c6120102 15aac0de 00000000 0012000001020010 15aac0de 00000000"
               "00000001 0012000001020010 fe8000000000000000000000c6120102 0030 00001111 (00*10)");

    expect_small_efa(&ping);
    ping = decode("70696e67 0000007e 00003039 00000001 0009000000000000 00000002 00000038"
                  "15aac0de 0c020000 20010002000000000000000000000001");
    expect_nids(&ping, NIDS("2001:2::1@tcp"));
    cr_assert(ping.interfaces[0].up);
}

Test(ping, metadata_is_read_without_its_feature_bit)
{
    struct bytes bytes = bytes_of(KERNEL_SMALL_EFA);
    struct ping ping;

    bytes.data[4] = 0x1e;
    cr_assert_null(ping_decode(bytes.data, bytes.length, &ping));
    expect_small_efa(&ping);
}

Test(ping, the_metadata_of_a_large_efa_nid_is_passed_over)
{
    struct ping ping = decode(KERNEL_LARGE_EFA "(00*172)");

    expect_nids(&ping, NIDS("30:c755::c612:102@efa"));
    cr_assert_not(ping.interfaces[0].has_metadata);
}

Test(ping, we_write_what_a_kernel_writes)
{
    const char *const buffers[] = {KERNEL_TCP, KERNEL_IPV6, KERNEL_SMALL_EFA};
    uint8_t encoded[PING_SIZE_MAX];

    for (size_t i = 0; i < 3; i++) {
        struct bytes bytes = bytes_of(buffers[i]);
        struct ping ping = decode(buffers[i]);

        memset(encoded, 0x5a, sizeof encoded);
        expect_bytes(encoded, ping_encode(&ping, encoded), &bytes);
    }
}

Test(ping, a_buffer_cut_anywhere_is_refused)
{
    const char *const buffers[] = {KERNEL_TCP, KERNEL_IPV6, KERNEL_SMALL_EFA, KERNEL_LARGE_EFA};
    struct ping ping;

    for (size_t i = 0; i < 4; i++) {
        struct bytes bytes = bytes_of(buffers[i]);

        for (size_t length = 0; length < bytes.length; length++) {
            uint8_t *cut = bytes_cut(&bytes, length);

            expect_fault(ping_decode(cut, length, &ping), "cut short");
            free(cut);
        }
    }
}

Test(ping, a_malformed_buffer_is_refused_with_its_cause)
{
    static const struct {
        const char *buffer;
        size_t offset;
        uint8_t value;
        const char *fault;
    } cases[] = {
        {KERNEL_TCP, 0, 0, "magic"},           {KERNEL_TCP, 4, 0x1c, "no status"},
        {KERNEL_TCP, 4, 0x5e, "primary"},      {KERNEL_TCP, 12, 0, "0@lo"},
        {KERNEL_TCP, 15, 0x10, "cut short"},   {KERNEL_TCP, 22, 2, "0@lo"},
        {KERNEL_IPV6, 28, 16, "too small"},    {KERNEL_IPV6, 31, 0xff, "cut short"},
        {KERNEL_IPV6, 36, 16, "past the end"}, {KERNEL_SMALL_EFA, 67, 0x20, "cut short"},
    };
    struct ping ping;

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct bytes bytes = bytes_of(cases[i].buffer);

        bytes.data[cases[i].offset] = cases[i].value;
        expect_fault(ping_decode(bytes.data, bytes.length, &ping), cases[i].fault);
    }
}

Test(ping, empty_repeated_and_overlong_entries_are_left_out)
{
    struct ping ping =
        decode("676e6970 3e000000 39300000 04000000 0000000000000900 01000000 84000000"
               "(010012c600000200 cefaadde 00000000*2) (00*16)"
               "dec0aa15 10020000 (77*20) dec0aa15 0c020000 (00*15) 01");

    expect_nids(&ping, NIDS("198.18.0.1@tcp", "::1@tcp"));
    cr_assert(!ping.interfaces[0].up && ping.interfaces[1].up);
}

Test(ping, the_primary_stays_first)
{
    struct ping ping = through_the_wire(NIDS("::1@tcp", "::2@tcp", "10.0.0.1@tcp"));

    expect_nids(&ping, NIDS("::1@tcp", "10.0.0.1@tcp", "::2@tcp"));
    ping = through_the_wire(NIDS("10.0.0.1@tcp", "5::1@efa"));
    expect_nids(&ping, NIDS("10.0.0.1@tcp", "5::1@efa"));
    cr_assert_eq(ping.features, PING_NI_STATUS | PING_LARGE_ADDRESSES);
}

Test(ping, small_efa_nids_and_large_nids_are_never_listed_together)
{
    struct ping ping = through_the_wire(NIDS("10.0.0.1@tcp", "::1@tcp1", "0.1.2.3@efa"));

    expect_nids(&ping, NIDS("10.0.0.1@tcp", "0.1.2.3@efa"));
    cr_assert_eq(ping.features, PING_NI_STATUS | PING_METADATA);
    ping = through_the_wire(NIDS("::1@tcp", "0.1.2.3@efa"));
    expect_nids(&ping, NIDS("::1@tcp"));
    cr_assert_not(ping.features & PING_METADATA);
}

Test(ping, the_most_interfaces_fit_and_one_more_is_refused)
{
    struct ping ping = {.features = PING_NI_STATUS, .count = PING_INTERFACES_MAX};
    uint8_t bytes[PING_SIZE_MAX];

    for (uint32_t i = 0; i < ping.count; i++)
        ping.interfaces[i] = (struct ping_interface){.nid = nid_from_small(0x0012000000000000 + i),
                                                     .has_metadata = true};
    size_t length = ping_encode(&ping, bytes);
    cr_assert_leq(length, PING_SIZE_MAX);
    cr_assert_null(ping_decode(bytes, length, &ping));
    cr_assert(ping.count == 128 && ping.interfaces[127].has_metadata);

    bytes[12]++;
    memcpy(bytes + 16 + 129 * 16, bytes_of("010012c600000200").data, 8);
    expect_fault(ping_decode(bytes, length, &ping), "more than 128");
}
