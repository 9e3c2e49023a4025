#include "recording.h"

#include "lib/verify.h"
#include "lustre/lock.h"

#include <stdio.h>

static struct exchange exchanges[512];
static size_t exchange_count;

/* A line is words of hex, and words of "+N" for N zeros. */
static struct span decode(char *text)
{
    static uint8_t bytes[2 * RPC_BULK_MAX];
    size_t length = 0;
    char *rest;

    for (char *word = strtok_r(text, " \n", &rest); word; word = strtok_r(NULL, " \n", &rest)) {
        size_t count = *word == '+' ? strtoul(word, NULL, 10) : strlen(word) / 2;

        REQUIRE(length + count <= sizeof bytes);
        memset(bytes + length, 0, count);
        for (size_t i = 0; *word != '+' && i < count; i++)
            bytes[length + i] =
                (uint8_t)strtoul((char[]){word[2 * i], word[2 * i + 1], 0}, NULL, 16);
        length += count;
    }
    return (struct span){memcpy(malloc(length + 1), bytes, length), length};
}

static void load(void)
{
    FILE *file = fopen(EXCHANGES_PATH, "r");
    struct exchange *exchange = exchanges;
    char *line = NULL, *rest;
    size_t size = 0;

    REQUIRE(file);
    while (getline(&line, &size, file) > 0) {
        if (*line == '>') {
            REQUIRE(exchange_count < ARRAY_LENGTH(exchanges));
            exchange = &exchanges[exchange_count++];
            exchange->portal = (uint32_t)strtoul(line + 1, &rest, 10);
            exchange->request = decode(rest);
        } else if (*line == '<' || *line == '=') {
            *(*line == '<' ? &exchange->reply : &exchange->bulk) = decode(line + 1);
        }
    }
    free(line);
    fclose(file);
}

static void normalise(struct message *message, enum rpc_type type)
{
    uint8_t *body = message->buffers[0].bytes;

    store_le64(body + BODY_HANDLE, 0);
    memset(body + BODY_CONNECT_FLAGS, 0, BODY_TIMEOUT + 4 - BODY_CONNECT_FLAGS);
    store_le64(body + BODY_BULK_BITS, 0);
    if (type == RPC_CONNECT) {
        memset(message->buffers[2].bytes, 0, message->buffers[2].length);
        memset(message->buffers[3].bytes, 0, message->buffers[3].length);
    } else if (type == RPC_ENQUEUE) {
        store_le64(message->buffers[1].bytes + LOCK_HANDLE, 0);
    } else if (type == RPC_CANCEL || type == RPC_CLOSE) {
        memset(message->buffers[1].bytes, 0, message->buffers[1].length);
    }
}

struct span request_normalise(struct span request, enum rpc_type type,
                              uint8_t room[RPC_REQUEST_MAX])
{
    const struct span copy = {memcpy(room, request.bytes, request.length), request.length};
    struct message message;

    REQUIRE(message_parse(&message, copy));
    normalise(&message, type);
    return copy;
}

const struct exchange *recording_find(const struct rpc *rpc)
{
    uint8_t ours[RPC_REQUEST_MAX];
    const struct span request =
        request_normalise((struct span){rpc->request.bytes, rpc->request.length}, rpc->type, ours);

    if (!exchange_count)
        load();
    for (const struct exchange *each = exchanges; each < exchanges + exchange_count; each++)
        if (each->portal == rpc->format->portal && spans_equal(each->request, request))
            return each;
    return NULL;
}
