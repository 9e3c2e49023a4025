/* A slow receiver slows its senders and loses nothing, and an ACK outlives the daemon. */
#include "lib/raw.h"

#include <unistd.h>

#define OTHER_PORTAL 41
#define QUIET_MS 10000 /* with no arrival for this long, the rest counts as lost */

TestSuite(delivery, .fini = daemons_stop);

static struct client *start_on(const char *net)
{
    static unsigned host;

    if (strcmp(net, "efa") == 0)
        return client_start(1);
    const char *yaml = text_of("net: [{net type: tcp, local NI(s): [interfaces: {0: %s}]}]\n"
                               "efalnetd: {workers: 1, accept_port: 19988}\n",
                               loopback_address(++host));
    struct client *client = zeroed(sizeof *client);

    client->daemon = daemon_start((struct daemon_options){.yaml = yaml, .host = host});
    client->nid = daemon_nid(client->daemon, net);
    client->net = daemon_open(client->daemon);
    MUST(efalnet_region_create(client->net, 2 * EFALNET_MTU, BOTH_KINDS, &client->region));
    client->source = efalnet_region_data(client->region);
    fill_pattern(client->source, 2 * EFALNET_MTU, host);
    return client;
}

static struct efalnet_inbox *inbox_of(struct client *client, uint32_t portal)
{
    struct efalnet_inbox *inbox;

    MUST(efalnet_inbox_open(client->net, portal, 0, 0, &inbox));
    return inbox;
}

/* PUT number n has n as its header data, and begins n bytes into the source. */
static void queue_puts(struct client *from, struct client *to, unsigned count, uint32_t length,
                       uint32_t flags)
{
    for (unsigned i = 0; i < count; i++)
        client_put(from, to,
                   (struct efalnet_transfer){
                       .offset = i, .length = length, .header_data = i, .flags = flags});
    MUST(efalnet_submit(from->net));
}

/* Takes the final events that are there, which must be successes. Returns their number. */
static unsigned take_successes(struct client *client, int timeout_ms)
{
    struct efalnet_event events[256];
    int count = (int)MUST(efalnet_wait(client->net, events, ARRAY_LENGTH(events), timeout_ms));

    for (int i = 0; i < count; i++)
        MUST(events[i].status);
    return (unsigned)count;
}

static void await_successes(struct client *client, unsigned count)
{
    AWAIT((count -= take_successes(client, 10)) == 0);
}

Test(delivery, tcp_senders_that_flood_a_slow_inbox_lose_nothing)
{
    const unsigned each = FULL_RUN ? 100000 : 12000;
    struct client *to = start_on("tcp");
    struct efalnet_inbox *inbox = inbox_of(to, PORTAL);
    struct client *senders[4];
    const unsigned total = each * ARRAY_LENGTH(senders);
    char message[64];

    for (size_t i = 0; i < ARRAY_LENGTH(senders); i++)
        senders[i] = start_on("tcp");
    for (size_t i = 0; i < ARRAY_LENGTH(senders); i++)
        queue_puts(senders[i], to, each, sizeof message, 0);

    /* The senders get a turn after every few messages, and so are always ahead. */
    int64_t arrived_at = clock_ms();
    for (unsigned received = 0; received < total;) {
        for (size_t i = 0; i < ARRAY_LENGTH(senders); i++)
            take_successes(senders[i], 0);
        usleep(200);
        for (int i = 0; i < 16 && efalnet_receive(inbox, message, sizeof message, NULL, 0) > 0;
             i++) {
            received++;
            arrived_at = clock_ms();
        }
        if (clock_ms() - arrived_at > QUIET_MS)
            cr_assert_fail("only %u of %u arrived", received, total);
    }
    /* The response to a push or a ping may come too late, behind the flood, and is dropped. */
    json_t *dropped = json_at(ctl_json(to->daemon, WORDS("net", "show", "-v", "3")),
                              "net/1/local NI(s)/0/dropped_stats");

    cr_assert(number_at(dropped, "put") == 0 && number_at(dropped, "get") == 0);
}

static void check_paused_inbox(const char *net, unsigned count, uint32_t length, bool fits_the_pool)
{
    struct client *to = start_on(net);
    struct client *from = start_on(net);
    struct efalnet *bystander = daemon_open(from->daemon);
    struct efalnet_inbox *inbox = inbox_of(to, PORTAL);
    uint8_t *message = zeroed(length);
    bool *seen = zeroed(count);
    struct efalnet_event event;

    inbox_of(to, OTHER_PORTAL);
    queue_puts(from, to, count, length, EFALNET_ACK);
    sleep(2);
    efalnet_set_timeout(bystander, QUIET_MS);
    if (fits_the_pool)
        MUST(efalnet_put(bystander, &to->nid, OTHER_PORTAL, 0, message, BULK - 1));
    for (unsigned i = 0; i < count; i++) {
        cr_assert_eq(efalnet_receive(inbox, message, length, &event, QUIET_MS), length,
                     "only %u of %u arrived", i, count);
        cr_assert(event.header_data < count && !seen[event.header_data]);
        seen[event.header_data] = true;
        cr_assert_eq(memcmp(message, from->source + event.header_data, length), 0);
    }
    await_successes(from, count);
    MUST(efalnet_put(bystander, &to->nid, OTHER_PORTAL, 0, message, 1));
}

Test(delivery, a_paused_inbox_loses_nothing_over_efa)
{
    check_paused_inbox("efa", 400, 65536, true);
}

Test(delivery, a_paused_inbox_leaves_a_tcp_connection_free)
{
    check_paused_inbox("tcp", 40, EFALNET_MTU, true);
}

Test(delivery, a_paused_inbox_holds_a_tcp_sender_back_beyond_the_pool)
{
    check_paused_inbox("tcp", 100, EFALNET_MTU, false);
}

/* Receives until the library reports the daemon's end. Returns which PUTs came. */
static bool *drain(struct efalnet_inbox *inbox, const struct client *from, unsigned count)
{
    bool *seen = zeroed(count);
    struct efalnet_event event;
    uint8_t message[64];
    ssize_t result;

    while ((result = efalnet_receive(inbox, message, sizeof message, &event, PATIENCE_MS)) >= 0) {
        cr_assert(event.header_data < count && !seen[event.header_data] &&
                  memcmp(message, from->source + event.header_data, sizeof message) == 0);
        seen[event.header_data] = true;
    }
    cr_assert_eq(result, -ESHUTDOWN);
    return seen;
}

/* The receiver reads nothing until its daemon has ended, which it does after 5000 ACKs. */
static void check_acks_outlive_daemon(unsigned count, void (*end)(struct daemon *))
{
    struct client *to = client_start(2);
    struct client *from = client_start(1);
    struct efalnet_inbox *inbox = inbox_of(to, PORTAL);
    bool *acknowledged = zeroed(count);
    struct efalnet_event event;

    queue_puts(from, to, count, 64, EFALNET_ACK);
    for (unsigned i = 0; i < 5000; i++)
        acknowledged[EXPECT_EVENT(from, ACK, 0).header_data] = true;
    end(to->daemon);
    while (efalnet_wait(from->net, &event, 1, BRIEF_MS) == 1)
        acknowledged[event.header_data] |= event.status == 0;

    const bool *seen = drain(inbox, from, count);
    unsigned lost = 0;

    for (unsigned i = 0; i < count; i++)
        lost += acknowledged[i] && !seen[i];
    cr_assert_eq(lost, 0, "%u acknowledged PUTs were lost", lost);
}

Test(delivery, acknowledged_puts_outlive_a_stop)
{
    check_acks_outlive_daemon(5000, daemon_stop);
}

Test(delivery, acknowledged_puts_outlive_a_kill_in_mid_stream)
{
    check_acks_outlive_daemon(12000, daemon_kill);
}

/* A client with no overflow area, as those of release 0.1.0 are. */
static void check_acks_wait_for_events(enum carrier carrier, const char *net)
{
    const unsigned count = 8 * EFALNET_RING_RECORDS;
    struct client *to = client_start(2);
    struct client *from = strcmp(net, "lo") == 0 ? client_open(to->daemon) : client_start(1);
    struct raw *raw = raw_open(to->daemon, carrier);
    unsigned acknowledged = 0;

    to->nid = daemon_nid(to->daemon, net);
    raw_command(raw, COMMAND(ATTACH, .slot = 9, .flags = EFALNET_ALLOW_PUT, .portal = PORTAL));
    raw_sync(raw);
    queue_puts(from, to, count, 0, EFALNET_ACK);
    MUST(efalnet_sync(from->net)); /* the library submits what it holds only within its calls */
    AWAIT((acknowledged += take_successes(from, 10), statistic(to->daemon, "recv_count") >= count));
    for (unsigned more; (more = take_successes(from, BRIEF_MS));)
        acknowledged += more;
    cr_assert_leq(acknowledged, carrier == BY_RINGS ? EFALNET_RING_RECORDS : count / 2);
    for (unsigned i = 0; i < count; i++)
        cr_assert_eq(raw_event(raw).type, EFALNET_EVENT_PUT);
    await_successes(from, count - acknowledged);
    await_drained(to->daemon);
}

Test(delivery, an_ack_waits_until_its_event_is_in_the_ring)
{
    check_acks_wait_for_events(BY_RINGS, device_net);
}

Test(delivery, an_ack_waits_until_its_event_is_in_the_socket)
{
    check_acks_wait_for_events(BY_SOCKET, "lo");
}
