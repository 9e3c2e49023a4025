/* Lustre's messages: a header of 32 bytes, the buffers' lengths, and the buffers, padded to 8. */
#pragma once

#include "base/common.h"
#include "wire/bytes.h"

#define MESSAGE_BUFFERS 16U /* those beyond it are ignored */

struct span {
    uint8_t *bytes;
    size_t length;
};

static inline bool spans_equal(struct span a, struct span b)
{
    return a.length == b.length && (!a.length || memcmp(a.bytes, b.bytes, a.length) == 0);
}

struct message {
    uint8_t *bytes;
    size_t length;
    struct span buffers[MESSAGE_BUFFERS]; /* empty where the message has none */
};

enum message_field {
    MESSAGE_COUNT = 0,
    MESSAGE_FLAVOR = 4,
    MESSAGE_MAGIC = 8,
    MESSAGE_REPLY_ROOM = 12,
    MESSAGE_FLAGS = 20,
    MESSAGE_LENGTHS = 32,
};

/* Buffer 0 of every message is a ptlrpc_body. */
enum body_field {
    BODY_HANDLE = 0,
    BODY_TYPE = 8,
    BODY_VERSION = 12,
    BODY_OPCODE = 16,
    BODY_STATUS = 20,
    BODY_CONNECT_FLAGS = 60,
    BODY_CONNECTION = 64,
    BODY_TIMEOUT = 68,
    BODY_BULK_BITS = 120,
    BODY_SIZE_MIN = 152,
    BODY_SIZE = 184,
};

enum body_type {
    BODY_REQUEST = 4711,
    BODY_ERROR = 4712,
    BODY_REPLY = 4713,
};

/* Lays out zeroed buffers in `room`, which must be large enough. */
void message_create(struct message *message, struct span room, const uint32_t *lengths,
                    uint32_t count);

/* False unless `whole` is a little-endian message with a body. It then points into `whole`. */
bool message_parse(struct message *message, struct span whole);

/* Only finds `count` buffers. A configuration record has them in the same way. */
bool message_split(struct message *message, struct span whole, uint32_t count);
