/* Configuration logs that the recorded MGS did not have. */
#include "fixture.h"

#include "lustre/client.h"
#include "lustre/config_log.h"

#include <stdio.h>

#define BLOCK_SIZE 8192
#define RECORDS_PER_BLOCK 3
#define BITMAP_OFFSET 88

enum {
    SETUP = 0xcf003,
    ADD_NID = 0xcf005,
    ADD_FAILOVER = 0xcf00b,
    ADD_OST = 0xcf00d,
    DELETE_OST = 0xcf00e,
    MARKER = 0xcf010,
    ADD_MDT = 0xcf014,
    DELETE_MDT = 0xcf015,
};

/* A marker's flags follow four other bytes. */
#define START "....\x01\x01\x01"
#define END "....\x02\x01\x01"
#define START_SKIPPED "....\x05\x01\x01"
#define START_EXCLUDED "....\x11\x01\x01"

static const struct record {
    uint32_t command;
    bool is_cancelled, is_padding;
    const char *texts[3];
    uint64_t nid;
} records[] = {
    {MARKER, .texts = {"", START, ""}},
    {ADD_NID, .texts = {"", "a", ""}, .nid = 0x20000c6120001},
    {ADD_NID, .texts = {"", "b", "2001:db8::2@tcp"}},
    {ADD_NID, .texts = {"", "a", "198.18.0.3@tcp1"}},
    {ADD_NID, .texts = {"", "a", "4@nonet"}},
    {SETUP, .texts = {"lov", "layer", ""}},
    {SETUP, .texts = {"osc0", "failover", "a"}},
    {SETUP, .texts = {"mdc0", "last", "b"}},
    {ADD_FAILOVER, .texts = {"osc0", "b", ""}},
    {ADD_FAILOVER, .texts = {"osc0", "unknown", ""}},
    {ADD_FAILOVER, .texts = {"unknown", "b", ""}},
    {ADD_OST, .texts = {"lov", "failover", "10"}},
    {ADD_MDT, .texts = {"lmv", "last", "65535"}},
    {ADD_OST, .texts = {"lov", "unknown", "1"}},
    {DELETE_OST, .texts = {"lov", "failover", "10"}, .is_cancelled = true},
    {DELETE_OST, .texts = {"lov", "failover", "10"}, .is_cancelled = true},
    {DELETE_OST, .texts = {"lov", "failover", "10"}, .is_padding = true},
    {SETUP, .texts = {"osc1", "beyond", "unknown"}},
    {ADD_OST, .texts = {"lov", "beyond", "65536"}},
    {SETUP, .texts = {"osc2", "unnumbered", "unknown"}},
    {ADD_OST, .texts = {"lov", "unnumbered", "x"}},
    {SETUP, .texts = {"osc3", "deleted", "unknown"}},
    {ADD_OST, .texts = {"lov", "deleted", "3"}},
    {DELETE_OST, .texts = {"lov", "deleted", "3"}},
    {SETUP, .texts = {"mdc1", "removed", "unknown"}},
    {ADD_MDT, .texts = {"lmv", "removed", "1"}},
    {DELETE_MDT, .texts = {"lmv", "removed", "1"}},
    {SETUP, .texts = {"osc8", "nowhere", "unknown"}},
    {ADD_OST, .texts = {"lov", "nowhere", "8"}},
    {MARKER, .texts = {"", END, ""}},
    {SETUP, .texts = {"osc4", "outside", "a"}},
    {MARKER, .texts = {"", START_SKIPPED, ""}},
    {MARKER, .texts = {"", "....\x01\x01", ""}}, /* too short for flags */
    {SETUP, .texts = {"osc5", "skipped", "a"}},
    {MARKER, .texts = {"", START_EXCLUDED, ""}},
    {SETUP, .texts = {"osc6", "excluded", "unknown"}},
    {ADD_OST, .texts = {"lov", "excluded", "6"}},
    {SETUP, .texts = {"osc7", "escape\033", "unknown"}},
};

/* The log counts its records from 1. Returns the length. */
static size_t encode(uint32_t index, uint8_t *bytes)
{
    const struct record *record = &records[index - 1];
    uint32_t lengths[3];
    struct message config;

    for (size_t i = 0; i < 3; i++)
        lengths[i] = (uint32_t)strlen(record->texts[i]) + 1;
    message_create(&config, (struct span){bytes + 16, 256}, lengths, 3);
    for (size_t i = 0; i < 3; i++)
        memcpy(config.buffers[i].bytes, record->texts[i], lengths[i]);
    store_le32(config.bytes + 4, record->command);
    store_le64(config.bytes + 16, record->nid);
    store_le32(config.bytes + 28, 3);
    store_le32(bytes, (uint32_t)config.length + 24);
    store_le32(bytes + 4, index);
    store_le32(bytes + 8, record->is_padding ? 0x10600000 : 0x10620000);
    return config.length + 24;
}

/* Like a real one, a block may begin before the record that is wanted. */
static void serve_block(struct answer *answer)
{
    static uint32_t position;
    uint8_t body[48], block[BLOCK_SIZE] = {0};
    size_t length = 0;

    memcpy(body, rpc_buffer(answer->rpc, 1), sizeof body);
    uint32_t wanted = load_le32(body + 28);

    cr_assert(wanted == 1 ||
              (load_le32(body + 32) == position && load_le64(body + 40) == position + 1));
    cr_assert(wanted <= ARRAY_LENGTH(records) && !records[wanted - 1].is_cancelled);
    for (position = MAX(wanted - 1, 1);
         position < wanted + RECORDS_PER_BLOCK && position <= ARRAY_LENGTH(records); position++)
        length += encode(position, block + length);
    store_le32(body + 32, position);
    store_le64(body + 40, position + 1);
    answer_replace(answer, (struct span){body, sizeof body},
                   (struct span){block, wanted % 2 ? length : sizeof block});
}

static void serve_log(struct answer *answer)
{
    if (answer->rpc->type == RPC_LOG_BLOCK)
        serve_block(answer);
    if (answer->rpc->type != RPC_LOG_HEADER)
        return;
    uint8_t *header = memset(reply_buffer(answer, 1), 0, BLOCK_SIZE);

    store_le32(header + 28, BITMAP_OFFSET);
    store_le32(header + BLOCK_SIZE - 4, ARRAY_LENGTH(records));
    for (size_t index = 1; index <= ARRAY_LENGTH(records); index++)
        if (!records[index - 1].is_cancelled)
            header[BITMAP_OFFSET + index / 8] |= (uint8_t)(1U << index % 8);
}

static void begin(void)
{
    target_begin(TARGET_MGS, 2, 300 * SECOND);
}

TestSuite(config_log, .init = begin, .fini = target_end, .timeout = 30);

static void describe(FILE *stream, const struct log_item *device)
{
    char nid[EFALNET_NID_TEXT_SIZE];

    fputs(device->uuid, stream);
    if (device->kind != TARGET_MGS)
        fprintf(stream, " %s%u", device->kind == TARGET_OST ? "OST" : "MDT", device->index);
    for (unsigned i = 0; i < device->nodes.count; i++)
        fprintf(stream, " %s", efalnet_nid_format(&device->nodes.nids[i], nid));
    fputs("; ", stream);
}

Test(config_log, only_live_records_inside_a_marker_make_targets)
{
    struct config_log log = {0};
    char text[1024];
    FILE *stream = fmemopen(text, sizeof text, "w");

    server.script = serve_log;
    MUST(config_log_read(&log, &target, "rig", &caller.error));
    for (size_t i = 0; i < log.devices.count; i++)
        describe(stream, &log.devices.items[i]);
    fclose(stream);
    config_log_free(&log);
    cr_assert_str_eq(text,
                     "failover OST10 198.18.0.1@tcp 198.18.0.3@tcp1 2001:db8::2@tcp; "
                     "last MDT65535 2001:db8::2@tcp; "
                     "beyond; unnumbered; deleted; removed; nowhere OST8; excluded; escape?; ");
}

Test(config_log, a_target_that_is_added_later_is_found_if_it_has_a_node)
{
    struct import *ost;

    target_end();
    connect_plainly();
    server.script = serve_log;
    MUST(lustre_import(&caller, TARGET_OST, 10, &ost));
    cr_assert(strcmp(ost->uuid, "failover") == 0 && ost->nodes.count == 3);
    FAILS(lustre_import(&caller, TARGET_OST, 8, &ost), -EIO, "inactive");
    disconnect();
    FAILS(server_connect(&caller, RECORDED_ADDRESS, serve_log), -EIO, "rig-MDT0000 is inactive");
    cr_assert_null(caller.fs);
    begin();
}

Test(config_log, a_damaged_log_is_refused)
{
    static const struct {
        enum rpc_type type;
        unsigned buffer, offset;
        int value, result;
        const char *words;
    } rows[] = {
        {RPC_LOG_OPEN, STATUS, -ENOENT, -ENOENT, "the MGS has no file system 'rig'"},
        {RPC_LOG_OPEN, STATUS, -EPERM, -EPERM, "request 501"},
        {RPC_LOG_HEADER, STATUS, -EPERM, -EPERM, "request 503"},
        {RPC_LOG_BLOCK, STATUS, -EPERM, -EPERM, "request 502"},
        {RPC_LOG_HEADER, STATUS, 1, 0, NULL},
        {RPC_LOG_HEADER, 1, 28, BLOCK_SIZE + 1, -EPROTO, "configuration log"},
        {RPC_LOG_HEADER, 1, BLOCK_SIZE - 4, (BLOCK_SIZE - BITMAP_OFFSET) * 8, -EPROTO,
         "configuration log"},
        {RPC_LOG_HEADER, 1, BLOCK_SIZE - 4, 1, 0, NULL},
        {RPC_LOG_BLOCK, 2, 0, 0, -EPROTO, "configuration record"},
        {RPC_LOG_BLOCK, 2, 0, 23, -EPROTO, "configuration record"},
        {RPC_LOG_BLOCK, 2, 0, 55, -EPROTO, "configuration record"},
        {RPC_LOG_BLOCK, 2, 0, BLOCK_SIZE + 1, -EPROTO, "configuration record"},
        {RPC_LOG_BLOCK, 2, 4, 100000, -EPROTO, "configuration record"},
        {RPC_LOG_BLOCK, 2, 16 + 28, 1000, -EPROTO, "configuration record"},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        struct config_log log = {0};

        CHANGE({TARGET_MGS, rows[i].type, rows[i].buffer, rows[i].offset, rows[i].value});
        expect_result(i, config_log_read(&log, &target, "rig", &caller.error), rows[i].result,
                      rows[i].words);
        config_log_free(&log);
    }
}

Test(config_log, a_silent_mgs_gets_9_s_for_each_of_its_nids)
{
    server.is_full = true;
    cr_assert_eq(config_log_read(&(struct config_log){0}, &target, "rig", &caller.error), -EIO);
    cr_assert_eq(server.now, 19 * SECOND);
}
