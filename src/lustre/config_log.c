#include "lustre/config_log.h"

#include "base/text.h"
#include "lustre/client.h"

#include <stdlib.h>

/* A wrong address should fail soon, so the MGS gets less time than a failover takes. */
#define PATIENCE_FOR_EACH_NID (9 * SECOND)

#define BLOCK_SIZE 8192U
#define LOG_IS_PLAIN 4U

/* llogd_body */
enum {
    LOG_ID_SIZE = 20,
    LOG_FLAGS = 24,
    LOG_WANTED_INDEX = 28,
    LOG_SAVED_INDEX = 32,
    LOG_LENGTH = 36,
    LOG_OFFSET = 40,
    LOG_BODY_SIZE = 48,
};

enum {
    HEADER_BITMAP_OFFSET = 28,
    HEADER_LAST_INDEX = BLOCK_SIZE - 4
};
enum {
    RECORD_LENGTH = 0,
    RECORD_INDEX = 4,
    RECORD_TYPE = 8,
    RECORD_HEAD = 16,
    RECORD_TAIL = 8
};
#define RECORD_IS_CONFIG 0x10620000U

/* lustre_cfg */
enum {
    CONFIG_COMMAND = 4,
    CONFIG_NID = 16,
    CONFIG_COUNT = 28
};

enum command {
    COMMAND_SETUP = 0xcf003,
    COMMAND_ADD_NID = 0xcf005,
    COMMAND_ADD_FAILOVER = 0xcf00b,
    COMMAND_ADD_OST = 0xcf00d,
    COMMAND_DELETE_OST = 0xcf00e,
    COMMAND_MARKER = 0xcf010,
    COMMAND_ADD_MDT = 0xcf014,
    COMMAND_DELETE_MDT = 0xcf015,
};

enum {
    MARKER_FLAGS = 4,
    MARKER_START = 0x1,
    MARKER_SKIP = 0x4,
    MARKER_EXCLUDE = 0x10
};

/*
 * Records
 */

/* Empty unless the buffer holds a string. */
static const char *text_of(const struct message *record, unsigned index)
{
    const struct span buffer = record->buffers[index];

    return buffer.length && memchr(buffer.bytes, 0, buffer.length) ? (char *)buffer.bytes : "";
}

/* A record mostly refers to the ones just before it. */
static struct log_item *find(const struct log_items *list, const char *text, bool by_uuid)
{
    for (size_t i = list->count; i-- > 0;)
        if (strcmp(by_uuid ? list->items[i].uuid : list->items[i].name, text) == 0)
            return &list->items[i];
    return NULL;
}

static struct log_item *append(struct log_items *list, const char *name)
{
    struct log_item *items = array_grow(list->items, list->count, &list->room, sizeof *items);

    if (!items)
        return NULL;
    struct log_item *item = &items[list->count++];

    list->items = items;
    *item = (struct log_item){.kind = TARGET_MGS};
    snprintf(item->name, sizeof item->name, "%s", name);
    return item;
}

static int add_nid(struct config_log *log, const struct message *record)
{
    uint64_t small = load_le64(record->bytes + CONFIG_NID);
    uint64_t big_endian = htobe64(small);
    struct efalnet_nid nid = {0};

    if (small)
        memcpy(nid.bytes, &big_endian, sizeof big_endian);
    else if (efalnet_nid_parse(text_of(record, 2), &nid))
        return 0; /* a kind of network that this node cannot be on */
    struct log_item *node = find(&log->nodes, text_of(record, 1), false);

    if (!node && !(node = append(&log->nodes, text_of(record, 1))))
        return -ENOMEM;
    nid_list_add(&node->nodes, &nid);
    return 0;
}

static void add_node(const struct config_log *log, struct log_item *device, const char *name)
{
    const struct log_item *node = find(&log->nodes, name, false);

    for (unsigned i = 0; device && node && i < node->nodes.count; i++)
        nid_list_add(&device->nodes, &node->nodes.nids[i]);
}

static int add_device(struct config_log *log, const struct message *record)
{
    if (!*text_of(record, 2))
        return 0; /* one of the client's own layers */
    struct log_item *device = append(&log->devices, text_of(record, 0));

    if (!device)
        return -ENOMEM;
    snprintf(device->uuid, sizeof device->uuid, "%s", text_of(record, 1));
    text_hide_controls(device->uuid);
    add_node(log, device, text_of(record, 2));
    return 0;
}

static void set_target(struct config_log *log, const struct message *record, enum target_kind kind)
{
    struct log_item *device = find(&log->devices, text_of(record, 1), true);
    char *end;
    unsigned long index = strtoul(text_of(record, 2), &end, 10);

    if (!device)
        return;
    bool is_usable =
        end != text_of(record, 2) && index <= TARGET_INDEX_MAX && !(log->marker & MARKER_EXCLUDE);

    device->kind = is_usable ? kind : TARGET_MGS;
    device->index = (uint32_t)index;
}

static int apply(struct config_log *log, struct span payload)
{
    struct message record;

    if (payload.length < MESSAGE_LENGTHS ||
        !message_split(&record, payload, load_le32(payload.bytes + CONFIG_COUNT)))
        return -EPROTO;
    uint32_t command = load_le32(payload.bytes + CONFIG_COMMAND);

    if (command == COMMAND_MARKER && record.buffers[1].length >= MARKER_FLAGS + 4)
        log->marker = load_le32(record.buffers[1].bytes + MARKER_FLAGS);
    if ((log->marker & (MARKER_START | MARKER_SKIP)) != MARKER_START)
        return 0;
    switch (command) {
    case COMMAND_ADD_NID:
        return add_nid(log, &record);
    case COMMAND_SETUP:
        return add_device(log, &record);
    case COMMAND_ADD_FAILOVER:
        add_node(log, find(&log->devices, text_of(&record, 0), false), text_of(&record, 1));
        return 0;
    case COMMAND_ADD_OST:
    case COMMAND_ADD_MDT:
        set_target(log, &record, command == COMMAND_ADD_OST ? TARGET_OST : TARGET_MDT);
        return 0;
    case COMMAND_DELETE_OST:
    case COMMAND_DELETE_MDT:
        set_target(log, &record, TARGET_MGS);
        return 0;
    default:
        return 0;
    }
}

/*
 * Blocks
 */

struct reader {
    struct config_log *log;
    struct import *mgs;
    uint8_t body[LOG_BODY_SIZE]; /* the log's id, and the position in it */
    const uint8_t *bitmap;       /* of the live records */
    uint32_t next, last;
};

static bool is_live(const struct reader *reader, uint32_t index)
{
    return index <= reader->last && reader->bitmap[index / 8] >> index % 8 & 1;
}

static int apply_block(struct reader *reader, struct span block)
{
    uint32_t first = reader->next;

    for (size_t at = 0, length; at + RECORD_HEAD <= block.length; at += length) {
        uint8_t *record = block.bytes + at;
        uint32_t index = load_le32(record + RECORD_INDEX);

        length = load_le32(record + RECORD_LENGTH);
        if (length == 0 || index > reader->last)
            break;
        if (length < RECORD_HEAD + RECORD_TAIL || length > block.length - at)
            return -EPROTO;
        if (index < reader->next)
            continue;
        const struct span payload = {record + RECORD_HEAD, length - RECORD_HEAD - RECORD_TAIL};
        bool applies =
            is_live(reader, index) && load_le32(record + RECORD_TYPE) == RECORD_IS_CONFIG;
        int status = applies ? apply(reader->log, payload) : 0;

        if (status)
            return status;
        reader->next = index + 1;
    }
    return reader->next > first ? 0 : -EPROTO;
}

static int call(struct reader *reader, struct rpc *rpc, size_t size, struct error *error)
{
    rpc->patience = MIN(rpc->patience, reader->mgs->nodes.count * PATIENCE_FOR_EACH_NID);
    memcpy(rpc_buffer(rpc, 1), reader->body, LOG_BODY_SIZE);
    int status = rpc_call(rpc, size, error);

    return MIN(status, 0);
}

static int read_block(struct reader *reader, struct error *error)
{
    struct rpc rpc;

    store_le32(reader->body + LOG_WANTED_INDEX, reader->next);
    RPC_INIT(&rpc, reader->mgs, RPC_LOG_BLOCK, BODY_SIZE, LOG_BODY_SIZE);
    int status = call(reader, &rpc, LOG_BODY_SIZE, error);

    if (!status) {
        const uint8_t *body = rpc.reply.buffers[1].bytes;

        memcpy(reader->body + LOG_SAVED_INDEX, body + LOG_SAVED_INDEX, 4);
        memcpy(reader->body + LOG_OFFSET, body + LOG_OFFSET, 8);
        status = apply_block(reader, rpc.reply.buffers[2]);
        if (status)
            status = status == -ENOMEM ? OUT_OF_MEMORY(error)
                                       : RPC_MALFORMED(&rpc, error, "configuration record");
    }
    rpc_free(&rpc);
    return status;
}

static int read_blocks(struct reader *reader, const struct rpc *rpc, struct error *error)
{
    const uint8_t *header = rpc->reply.buffers[1].bytes;
    uint32_t bitmap = load_le32(header + HEADER_BITMAP_OFFSET);
    int status = 0;

    reader->last = load_le32(header + HEADER_LAST_INDEX);
    if (bitmap >= BLOCK_SIZE || reader->last / 8 >= BLOCK_SIZE - bitmap)
        return RPC_MALFORMED(rpc, error, "configuration log");
    reader->bitmap = header + bitmap;
    store_le32(reader->body + LOG_LENGTH, BLOCK_SIZE);
    store_le64(reader->body + LOG_OFFSET, BLOCK_SIZE);
    for (reader->next = 1; !status && reader->next <= reader->last;) {
        if (is_live(reader, reader->next))
            status = read_block(reader, error);
        else
            reader->next++;
    }
    return status;
}

static int open_log(struct reader *reader, const char *fsname, struct error *error)
{
    char name[FSNAME_MAX + sizeof "-client"];
    uint32_t size = (uint32_t)snprintf(name, sizeof name, "%s-client", fsname) + 1;
    struct rpc rpc;

    RPC_INIT(&rpc, reader->mgs, RPC_LOG_OPEN, BODY_SIZE, LOG_BODY_SIZE, size, MDT_BODY_SIZE);
    memcpy(rpc_buffer(&rpc, 2), name, size);
    int status = call(reader, &rpc, LOG_BODY_SIZE, error);

    if (!status)
        memcpy(reader->body, rpc.reply.buffers[1].bytes, LOG_ID_SIZE);
    if (status == -ENOENT)
        error_format(error, "the MGS has no file system '%s'", fsname);
    rpc_free(&rpc);
    return status;
}

int config_log_read(struct config_log *log, struct import *mgs, const char *fsname,
                    struct error *error)
{
    struct reader reader = {.log = log, .mgs = mgs};
    struct rpc rpc;
    int status = open_log(&reader, fsname, error);

    if (status)
        return status;
    store_le32(reader.body + LOG_FLAGS, LOG_IS_PLAIN);
    RPC_INIT(&rpc, mgs, RPC_LOG_HEADER, BODY_SIZE, LOG_BODY_SIZE);
    status = call(&reader, &rpc, BLOCK_SIZE, error);
    if (!status)
        status = read_blocks(&reader, &rpc, error);
    rpc_free(&rpc);
    return status;
}

void config_log_free(struct config_log *log)
{
    free(log->nodes.items);
    free(log->devices.items);
}
