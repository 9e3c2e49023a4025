/*
 * An interface is deleted and added under load: no old completion is taken for a new one (Lustre
 * LU-20497). Each message has its own entry, buffer and bytes, so one that ended another's would
 * leave a success without its data, or a second final event.
 */
#include "system/fault/support.h"

#include <poll.h>
#include <stdlib.h>

#define ROUNDS (!FULL_RUN ? 10U : SANITIZED ? 50U : 200U)
#define WORKERS 3
#define LANES 4   /* pairs of clients, which send both ways */
#define SLOTS 384 /* messages that may be unfinished in a lane */
#define DEPTH 6   /* of them, those begun since the last change */
#define LONG 20000U
#define TIMEOUT_MS 1000

enum end {
    NEAR,
    FAR
};

struct message {
    uint64_t serial; /* 0 while the slot is free */
    unsigned era;
    enum end initiator;
    bool is_get;
    uint32_t length;
    efalnet_id entry;
    bool ended[2];
    bool succeeded[2];
};

static struct lane {
    struct client *clients[2];
    struct message messages[SLOTS];
    unsigned next;
} lanes[LANES];

static unsigned era;
static unsigned successes[2]; /* of long messages begun in this era, by initiator */
static unsigned failures;

TestSuite(churn, .fini = daemons_stop, .timeout = 240);

static uint32_t source_offset(const struct message *message)
{
    return (uint32_t)(message->serial * 8 % (EFALNET_MTU - LONG));
}

static enum end receiver_of(const struct message *message)
{
    return message->is_get ? message->initiator : !message->initiator;
}

static uint8_t *sink_of(const struct lane *lane, const struct message *message, enum end end)
{
    return lane->clients[end]->sink + (message - lane->messages) * LONG;
}

static void begin(struct lane *lane, struct message *message)
{
    static uint64_t serial;
    uint64_t kind = ++serial * 0x9e3779b97f4a7c15U >> 60;
    uint64_t slot = message - lane->messages;

    *message = (struct message){serial, era, kind & 1, kind & 2, .length = kind & 12 ? LONG : 64};
    struct client *from = lane->clients[message->initiator];
    struct client *to = lane->clients[!message->initiator];
    uint64_t offsets[] = {source_offset(message), SINK_OFFSET + slot * LONG};

    cr_assert(is_zero(sink_of(lane, message, receiver_of(message)), LONG),
              "a buffer was written after its final event");
    message->entry = client_attach(
        to,
        (struct efalnet_entry){.user_data = serial * SLOTS + slot,
                               .offset = offsets[!message->is_get],
                               .length = message->length,
                               .match_bits = serial,
                               .threshold = 1,
                               .flags = EFALNET_AUTO_UNLINK |
                                        (message->is_get ? EFALNET_ALLOW_GET : EFALNET_ALLOW_PUT)});
    (message->is_get ? client_get : client_put)(
        from, to,
        (struct efalnet_transfer){.user_data = serial * SLOTS + slot,
                                  .offset = offsets[message->is_get],
                                  .length = message->length,
                                  .match_bits = serial,
                                  .flags = message->is_get ? 0 : EFALNET_ACK,
                                  .timeout_ms = TIMEOUT_MS});
    MUST(efalnet_submit(from->net));
}

static void finish(struct message *message)
{
    if (!message->succeeded[message->initiator]) {
        failures++;
    } else {
        cr_assert(message->succeeded[receiver_of(message)], "a PUT that failed was acknowledged");
        successes[message->initiator] += message->era == era && message->length == LONG;
    }
    message->serial = 0;
}

static void take_event(struct lane *lane, enum end end, const struct efalnet_event *event)
{
    struct message *message = &lane->messages[event->user_data % SLOTS];
    uint8_t *sink = sink_of(lane, message, end);

    if (message->serial != event->user_data / SLOTS || message->ended[end])
        cr_assert_fail("event %u came after the final one", event->type);
    if (event->status == 0 && event->type != EFALNET_EVENT_UNLINK) {
        const uint8_t *sent = lane->clients[!end]->source + source_offset(message);

        message->succeeded[end] = true;
        if (event->length != message->length ||
            (end == receiver_of(message) && memcmp(sink, sent, message->length) != 0))
            cr_assert_fail("event %u reports bytes that did not arrive", event->type);
    }
    if (!(event->flags & EFALNET_FINAL))
        return;
    message->ended[end] = true;
    memset(sink, 0, LONG);
    if (message->ended[!end])
        finish(message);
    else if (end == message->initiator && event->status) /* it may have ended just now */
        (void)efalnet_queue_unlink(lane->clients[!end]->net, message->entry);
}

/* Returns how many are unfinished. */
static unsigned serve_lane(struct lane *lane, bool sending)
{
    struct efalnet_event event;
    unsigned unfinished = 0;
    unsigned recent = 0;

    for (enum end end = NEAR; end <= FAR; end++) {
        while (MUST(efalnet_wait(lane->clients[end]->net, &event, 1, 0)))
            take_event(lane, end, &event);
    }
    for (const struct message *it = lane->messages; it < lane->messages + SLOTS; it++) {
        unfinished += it->serial != 0;
        recent += it->serial && it->era == era;
    }
    for (; sending && recent < DEPTH && unfinished < SLOTS; recent++, unfinished++) {
        while (lane->messages[lane->next].serial)
            lane->next = (lane->next + 1) % SLOTS;
        begin(lane, &lane->messages[lane->next]);
    }
    return unfinished;
}

static unsigned serve(bool sending)
{
    unsigned unfinished = 0;

    for (struct lane *lane = lanes; lane < lanes + LANES; lane++)
        unfinished += serve_lane(lane, sending);
    return unfinished;
}

static void change_under_load(const struct daemon *daemon, const char *const *words)
{
    struct process *process = ctl_start(daemon, words);

    do {
        serve(true);
        poll(NULL, 0, 1);
    } while (!process_has_ended(process));
    process_expect(process, 0);
    era++;
    successes[NEAR] = successes[FAR] = 0;
}

static void churn(const char *net)
{
    const char *settings = "transaction_timeout: 4";
    struct daemon *near = dual_start(WORKERS, settings);
    struct daemon *far[] = {dual_start(WORKERS, settings), dual_start(1, settings)};
    const char *name = *net == 'e' ? efa_device_name(near->address) : near->address;

    for (unsigned i = 0; i < LANES; i++) {
        lanes[i].clients[NEAR] = client_on(near, net);
        lanes[i].clients[FAR] = client_on(far[i % 2], net);
    }
    for (unsigned round = 0; round <= ROUNDS; round++) {
        AWAIT(serve(true) && successes[NEAR] && successes[FAR]);
        if (round == ROUNDS)
            break;
        change_under_load(near, WORDS("net", "del", "--net", net));
        change_under_load(near, WORDS("net", "add", "--net", net, "--if", name));
    }
    AWAIT(serve(false) == 0);
    cr_assert_gt(failures, 0, "no deletion met a message");
    for (unsigned i = 0; i < LANES; i++) {
        await_drained(lanes[i].clients[NEAR]->daemon);
        await_drained(lanes[i].clients[FAR]->daemon);
        assert_healthy(lanes[i].clients[NEAR], lanes[i].clients[FAR]);
    }
}

Test(churn, efa)
{
    churn("efa");
}

Test(churn, tcp)
{
    churn("tcp");
}

/* Without an answer, the peer would find the interface gone, and fail with ECOMM. */
Test(churn, net_del_answers_what_it_owes)
{
    struct client *from = client_open(dual_start(1, ""));
    struct client *to = client_open(dual_start(WORKERS, ""));

    client_attach(to, (struct efalnet_entry){.length = BULK, .flags = EFALNET_ALLOW_GET});
    client_attach(to, (struct efalnet_entry){
                          .offset = SINK_OFFSET, .length = BULK, .flags = EFALNET_ALLOW_PUT});

    RUN(to->daemon, "fault", "delay", "add", "-s*", "-d*", "-p40", "-r1", "-l1000");

    client_put(from, to, (struct efalnet_transfer){.length = BULK});
    client_get(from, to, (struct efalnet_transfer){.offset = SINK_OFFSET, .length = BULK});
    MUST(efalnet_submit(from->net));
    AWAIT(statistic(to->daemon, "msgs_alloc") == 2);

    RUN(to->daemon, "net", "del", "--net", "efa");
    for (unsigned i = 0; i < 2; i++)
        cr_expect_eq(client_next(from).status, -EREMOTEIO);
    cr_assert(is_zero(from->sink, BULK) && is_zero(to->sink, BULK));
    await_drained(to->daemon);
}
