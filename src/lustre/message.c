#include "lustre/message.h"

#include <assert.h>

#define MAGIC 0x0BD00BD3U

static uint64_t padded(uint64_t length)
{
    return (length + 7) & ~UINT64_C(7);
}

bool message_split(struct message *message, struct span whole, uint32_t count)
{
    uint64_t at = padded(MESSAGE_LENGTHS + 4 * (uint64_t)count);

    *message = (struct message){.bytes = whole.bytes};
    if (at > whole.length)
        return false;
    for (size_t i = 0; i < count; i++) {
        uint32_t length = load_le32(whole.bytes + MESSAGE_LENGTHS + 4 * i);

        if (at + length > whole.length)
            return false;
        if (i < MESSAGE_BUFFERS)
            message->buffers[i] = (struct span){whole.bytes + at, length};
        at += padded(length);
    }
    message->length = MIN(at, whole.length);
    return true;
}

void message_create(struct message *message, struct span room, const uint32_t *lengths,
                    uint32_t count)
{
    memset(room.bytes, 0, room.length);
    store_le32(room.bytes + MESSAGE_COUNT, count);
    store_le32(room.bytes + MESSAGE_MAGIC, MAGIC);
    for (size_t i = 0; i < count; i++)
        store_le32(room.bytes + MESSAGE_LENGTHS + 4 * i, lengths[i]);
    bool fits = message_split(message, room, count);

    assert(fits);
    (void)fits;
}

bool message_parse(struct message *message, struct span whole)
{
    return whole.length >= MESSAGE_LENGTHS && load_le32(whole.bytes + MESSAGE_MAGIC) == MAGIC &&
           message_split(message, whole, load_le32(whole.bytes + MESSAGE_COUNT)) &&
           message->buffers[0].length >= BODY_SIZE_MIN;
}
