#include "server.h"

#include "lib/verify.h"

#include <errno.h>

#define REPLY_OFFSET 224
#define SLOTS 64U
#define PATIENCE (300 * SECOND)

struct server server;

static struct slot {
    struct rpc *rpc;
    struct answer answer;
    nanos due;
} slots[SLOTS];

static struct span copy_of_span(struct span span)
{
    uint8_t *bytes = malloc(MAX(span.length, 1));

    REQUIRE(bytes);
    if (span.length)
        memcpy(bytes, span.bytes, span.length);
    return (struct span){bytes, span.length};
}

static void bare_reply(struct message *reply, uint32_t type, int status)
{
    uint8_t room[256];

    message_create(reply, (struct span){room, sizeof room}, (uint32_t[]){BODY_SIZE}, 1);
    store_le32(reply->buffers[0].bytes + BODY_TYPE, type);
    store_le32(reply->buffers[0].bytes + BODY_STATUS, (uint32_t)status);
    REQUIRE(message_parse(reply, copy_of_span((struct span){room, reply->length})));
}

void answer_fail(struct answer *answer, int status)
{
    free(answer->reply.bytes);
    bare_reply(&answer->reply, BODY_ERROR, status);
    answer->is_bulk_lost = true;
}

void answer_replace(struct answer *answer, struct span body, struct span more)
{
    size_t room = 1024 + body.length + more.length;

    message_create(&answer->reply, (struct span){realloc(answer->reply.bytes, room), room},
                   (uint32_t[]){BODY_SIZE, (uint32_t)body.length, (uint32_t)more.length}, 3);
    store_le32(answer->reply.buffers[0].bytes + BODY_TYPE, BODY_REPLY);
    memcpy(answer->reply.buffers[1].bytes, body.bytes, body.length);
    if (more.length)
        memcpy(answer->reply.buffers[2].bytes, more.bytes, more.length);
}

static void prepare(struct answer *answer, const struct rpc *rpc)
{
    const struct exchange *exchange = recording_find(rpc);

    *answer = (struct answer){.rpc = rpc, .is_bulk_lost = !rpc->bulk.length};
    if (exchange) {
        REQUIRE(message_parse(&answer->reply, copy_of_span(exchange->reply)));
        answer->bulk = copy_of_span(exchange->bulk);
    } else if (rpc->type == RPC_PING) {
        bare_reply(&answer->reply, BODY_REPLY, 0);
    } else {
        server.unknown++;
        answer_fail(answer, -ENOENT);
    }
}

static void release(struct ptlrpc *ptlrpc, struct rpc *rpc)
{
    struct slot *slot = rpc->slot;

    REQUIRE(ptlrpc == &server.ptlrpc && slot->rpc == rpc);
    free(slot->answer.reply.bytes);
    free(slot->answer.bulk.bytes);
    *slot = (struct slot){0};
    server.in_flight--;
}

static int send(struct ptlrpc *ptlrpc, struct rpc *rpc)
{
    struct slot *slot = slots;

    if (server.is_full || server.in_flight == SLOTS)
        return -EAGAIN;
    while (slot->rpc)
        slot++;
    slot->rpc = rpc;
    rpc->slot = slot;
    server.in_flight++;
    server.sent[rpc->type]++;
    memcpy(server.last_sent[rpc->type], rpc->request.bytes, rpc->request.length);
    prepare(&slot->answer, rpc);
    if (server.script)
        server.script(&slot->answer);
    slot->due = slot->answer.is_lost ? NEVER : server.now + slot->answer.delay;
    int status = slot->answer.send_failure;

    if (status)
        release(ptlrpc, rpc);
    return status;
}

static void run(struct ptlrpc *ptlrpc)
{
    ptlrpc_run(ptlrpc, server.now);
}

static void send_early_reply(struct slot *slot)
{
    struct message early;

    bare_reply(&early, BODY_REPLY, 0);
    store_le32(early.buffers[0].bytes + BODY_TIMEOUT, slot->answer.early_seconds);
    slot->answer.early_seconds = 0;
    ptlrpc_take_reply(slot->rpc, 0, (struct span){early.bytes, early.length});
    free(early.bytes);
}

/* Delivers one message, which may end any request. False if none is due. */
static bool deliver(struct slot *slot)
{
    struct answer *answer = &slot->answer;

    if (answer->early_seconds) {
        send_early_reply(slot);
    } else if (!slot->rpc || slot->due > server.now) {
        return false;
    } else if (!answer->is_bulk_lost && !answer->is_bulk_late) {
        answer->is_bulk_lost = true;
        ptlrpc_take_bulk(slot->rpc, answer->bulk);
    } else {
        slot->due = answer->is_bulk_lost ? NEVER : server.now;
        answer->is_bulk_late = false;
        ptlrpc_take_reply(slot->rpc, slot->rpc->type == RPC_CONNECT ? 0 : REPLY_OFFSET,
                          (struct span){answer->reply.bytes, answer->reply.length});
    }
    return true;
}

static void step(struct ptlrpc *ptlrpc, struct rpc *awaited)
{
    bool has_delivered = false;

    (void)awaited;
    for (size_t i = 0; i < SLOTS; i++)
        has_delivered |= deliver(&slots[i]);
    if (!has_delivered && server.real_second_us) {
        pthread_mutex_unlock(&ptlrpc->lock);
        usleep(server.real_second_us);
        pthread_mutex_lock(&ptlrpc->lock);
    }
    if (!has_delivered)
        server.now += SECOND;
    run(ptlrpc);
}

void server_pass(nanos time)
{
    for (nanos end = server.now + time; server.now < end;)
        step(&server.ptlrpc, NULL);
}

const uint8_t *server_last(enum rpc_type type, unsigned index)
{
    struct message request;

    REQUIRE(message_parse(&request, (struct span){server.last_sent[type], RPC_REQUEST_MAX}));
    return request.buffers[index].bytes;
}

void server_start(nanos patience, void (*script)(struct answer *))
{
    static const struct ptlrpc_driver driver = {send, release, run, step};

    REQUIRE(!server.in_flight);
    server = (struct server){.script = script};
    ptlrpc_init(&server.ptlrpc, &driver, 1, patience);
}

int server_connect(struct caller *caller, const char *address, void (*script)(struct answer *))
{
    struct lustre_address parsed;

    server_start(PATIENCE, script);
    *caller = (struct caller){0};
    REQUIRE(lustre_parse_address(address, &parsed, &caller->error) == 0);
    return lustre_connect(caller, &server.ptlrpc, &parsed);
}
