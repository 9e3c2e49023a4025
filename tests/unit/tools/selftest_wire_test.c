/* The message formats and the data pattern. */
#include "selftest/pattern.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

#define CONSOLE_NID UINT64_C(0x00020000c6120001) /* 198.18.0.1@tcp */

struct recording {
    char name[32];
    uint8_t bytes[SELFTEST_MESSAGE_SIZE];
};

static bool read_recording(FILE *file, struct recording *recording)
{
    char line[512];
    char hex[2 * SELFTEST_MESSAGE_SIZE + 1];
    do {
        if (!fgets(line, sizeof line, file))
            return false;
    } while (line[0] == '#');
    *recording = (struct recording){0};
    cr_assert_eq(sscanf(line, "%31s %320s", recording->name, hex), 2);
    for (size_t i = 0; hex[i]; i += 2)
        recording->bytes[i / 2] = (uint8_t)strtoul((char[]){hex[i], hex[i + 1], 0}, NULL, 16);
    return true;
}

static struct selftest_message recorded(const char *name)
{
    FILE *file = fopen(MESSAGES_PATH, "r");
    struct recording recording = {0};
    struct selftest_message message = {0};
    cr_assert(file);
    while (strcmp(recording.name, name) != 0)
        cr_assert(read_recording(file, &recording), "%s is not recorded", name);
    fclose(file);
    cr_assert(selftest_decode(recording.bytes, sizeof recording.bytes, &message));
    return message;
}

Test(wire, kernel_messages_decode_and_encode_back)
{
    FILE *file = fopen(MESSAGES_PATH, "r");
    struct recording recording;
    unsigned kinds = 0;
    cr_assert(file);
    while (read_recording(file, &recording)) {
        struct selftest_message message;
        uint8_t bytes[SELFTEST_MESSAGE_SIZE];
        cr_assert(selftest_decode(recording.bytes, sizeof bytes, &message), "%s", recording.name);
        cr_assert(message.is_reply || selftest_request_is_safe(&message), "%s", recording.name);
        memset(bytes, 0xff, sizeof bytes);
        selftest_encode(&message, bytes);
        cr_assert_arr_eq(bytes, recording.bytes, sizeof bytes, "%s", recording.name);
        kinds |= 1U << bytes[8];
    }
    fclose(file);
    cr_assert_eq(kinds, 0xffff);
}

Test(wire, fields_mean_what_lst_was_told)
{
    struct selftest_message m = recorded("make");
    cr_assert(m.service == SELFTEST_MAKE_SESSION && !m.is_reply && m.features == 1);
    cr_assert(m.session.nid == CONSOLE_NID && m.reply_id == UINT64_C(0x42c6000000000002));
    cr_assert_str_eq(m.name, "rig");
    m = recorded("debug-reply");
    cr_assert(m.service == SELFTEST_DEBUG && m.is_reply && m.timeout_seconds == 100);
    cr_assert_str_eq(m.name, "rig");
    cr_assert(selftest_same_session(recorded("remove-reply").session, SELFTEST_NO_SESSION));
    m = recorded("test-client-write");
    cr_assert(m.test_service == SELFTEST_BRW && m.batch == 7 && m.loop == 2 && m.concurrency == 1);
    cr_assert(m.is_client && m.stop_on_error && m.destination_count == 1);
    cr_assert(m.bulk.direction == SELFTEST_WRITE && m.bulk.check == SELFTEST_CHECK_SIMPLE);
    cr_assert(m.bulk.length == 4096 && m.bulk_id == UINT64_C(0x42c6000000000034));
    m = recorded("batch-query");
    cr_assert(m.action == SELFTEST_QUERY && m.batch == 5);
    m = recorded("brw-read-full");
    cr_assert(m.bulk.direction == SELFTEST_READ && m.bulk.check == SELFTEST_CHECK_FULL);
    cr_assert_eq(m.bulk.length, 4096);
    cr_assert_eq(recorded("ping-reply").ping_magic, SELFTEST_PING_MAGIC);
    struct selftest_counters counters = recorded("stat-reply").counters;
    cr_assert(counters.milliseconds == 9895 && counters.requests_received == 13);
    cr_assert(counters.bulk_fetched == 0x120000 && counters.bulk_sent == 0x20000);
    cr_assert(counters.send_count == 23 && counters.recv_count == 22);
    cr_assert(counters.send_length == 0x207e0 && counters.recv_length == 0x120850);
}

Test(wire, destination_as_a_kernel_lists_it)
{
    static const uint8_t kernel[] = {1, 0, 0x12, 0xc6, 0, 0, 2, 0, 0x39, 0x30, 0, 0};
    uint8_t bytes[SELFTEST_DESTINATION_SIZE];
    struct selftest_destination destination = selftest_destination_decode(kernel);
    cr_assert(destination.nid == CONSOLE_NID && destination.pid == SELFTEST_PID);
    selftest_destination_encode(destination, bytes);
    cr_assert_arr_eq(bytes, kernel, sizeof kernel);
}

Test(wire, wrong_length_magic_or_type_is_refused)
{
    struct selftest_message message = recorded("make");
    uint8_t bytes[SELFTEST_MESSAGE_SIZE + 1] = {0};
    selftest_encode(&message, bytes);
    cr_assert_not(selftest_decode(bytes, sizeof bytes, &message));
    cr_assert_not(selftest_decode(bytes, sizeof bytes - 2, &message));
    bytes[8] = 16;
    cr_assert_not(selftest_decode(bytes, SELFTEST_MESSAGE_SIZE, &message));
    bytes[8] = 0;
    memset(bytes + 52, 'x', 100);
    cr_assert(selftest_decode(bytes, SELFTEST_MESSAGE_SIZE, &message));
    cr_assert_eq(strlen(message.name), SELFTEST_NAME_SIZE - 1);
    bytes[0] ^= 1;
    cr_assert_not(selftest_decode(bytes, SELFTEST_MESSAGE_SIZE, &message));
}

Test(wire, lengths_in_pages_have_their_own_layout)
{
    struct selftest_message message = recorded("test-client-write");
    uint8_t bytes[SELFTEST_MESSAGE_SIZE];
    message.features = 0;
    message.bulk.pages = 7;
    selftest_encode(&message, bytes);
    cr_assert_arr_eq(bytes + 82, "\2\0\0\0\7\0\0\0\2\0\0\0", 12);
}

Test(wire, what_crashes_a_kernel_is_unsafe)
{
    static const uint32_t lengths[] = {0, 1, 4, 4100, SELFTEST_LENGTH_MAX + 8};
    struct selftest_message request = recorded("brw-read-full");
    struct selftest_message test = recorded("test-client-write");
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
        request.bulk.length = test.bulk.length = lengths[i];
        cr_assert_not(selftest_request_is_safe(&request), "%u", lengths[i]);
        cr_assert_not(selftest_request_is_safe(&test), "%u", lengths[i]);
    }
    test = recorded("test-client-write");
    test.bulk.offset = 8;
    cr_assert_not(selftest_request_is_safe(&test));
    test = recorded("test-client-write");
    test.features = 0; /* and no pages */
    cr_assert_not(selftest_request_is_safe(&test));
    test = recorded("test-client-ping");
    test.destination_count = SELFTEST_DESTINATIONS_MAX + 1;
    cr_assert_not(selftest_request_is_safe(&test));
}

Test(pattern, each_check_sees_exactly_its_bytes)
{
    static uint8_t data[4096 + 24];
    struct selftest_bulk simple = {.check = SELFTEST_CHECK_SIMPLE, .length = sizeof data};
    struct selftest_bulk full = {.check = SELFTEST_CHECK_FULL, .length = sizeof data};
    pattern_fill(data, sizeof data);
    cr_assert_arr_eq(data, "\xb3\xee\xb2\xee\xb1\xee\xb0\xee", 8);
    cr_assert(pattern_holds(data, &full));
    for (size_t i = 0; i < sizeof data; i++) {
        bool at_an_edge = i < 8 || (i >= 4088 && i < 4104) || i >= 4112;
        data[i] ^= 1;
        if (pattern_holds(data, &full) || pattern_holds(data, &simple) == at_an_edge)
            cr_assert_fail("byte %zu", i);
        data[i] ^= 1;
    }
    pattern_poison(data, &simple);
    pattern_fill(data, sizeof data - 8);
    cr_assert_not(pattern_holds(data, &simple));
    pattern_fill(data, sizeof data);
    pattern_poison(data, &full);
    cr_assert_not(pattern_holds(data, &full));
}
