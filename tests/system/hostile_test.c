/* One user's clients misbehave, and another's checked traffic goes on through the same worker. */
#include "lib/users.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#define CONNECTIONS 80 /* a user's limit */
#define REGION_SIZE (1U << 20)
#define ADD_REGION REQUEST(REGION_ADD, .flags = BOTH_KINDS, .size = REGION_SIZE)

static struct daemon *node;
static struct client *bystander;
static struct client *remote;
static size_t descriptors_before;

TestSuite(hostile, .fini = daemons_stop);

static void assert_unharmed(void)
{
    assert_healthy(bystander, remote);
    assert_healthy(remote, bystander);
    handle_close(open_as(BOB, node)); /* the control thread works too */
}

static void start(void)
{
    node = daemon_start((struct daemon_options){
        .more = text_of("  user_limits: {connections: %d}\n", CONNECTIONS)});
    bystander = client_as(BOB, node);
    remote = client_start(1);
    assert_unharmed();
    descriptors_before = open_descriptors(node);
}

static void assert_nothing_is_left(void)
{
    AWAIT(shared_mappings(node) == 2 && open_descriptors(node) <= descriptors_before);
    assert_unharmed();
}

static struct raw *connect_as_alice(void)
{
    become(ALICE, ALICE, ALICE);
    struct raw *raw = raw_connect(node);

    become_root();
    return raw;
}

Test(hostile, scribbles_on_its_rings)
{
    start();
    const struct efalnet_nid self = daemon_nid(node, "lo");

    for (uint64_t seed = 0; seed < 16; seed++) {
        struct raw *raw = raw_as(ALICE, node, BY_RINGS);
        uint32_t noise[512][2];

        raw_add_region(raw, 0, REGION_SIZE, BOTH_KINDS);
        fill_pattern(noise, sizeof noise, seed);
        /* Good commands are spoilt while the daemon reads them, and at last the counts too. */
        for (uint32_t i = 0; i < ARRAY_LENGTH(noise); i++) {
            uint8_t *bytes = (uint8_t *)&raw->rings->commands[i];

            raw_command(raw,
                        COMMAND(PUT, .slot = i, .length = i * 100, .portal = PORTAL, .nid = self));
            bytes[8 + noise[i][1] % 32] = (uint8_t)(noise[i][1] >> 24);
        }
        fill_pattern(raw->rings->events, sizeof raw->rings->events, seed);
        assert_healthy(bystander, remote);
        fill_pattern(raw->rings, sizeof *raw->rings, seed);
        raw_wake(raw);
        raw_expect_goodbye(raw, -EPROTO, "");
    }
    assert_nothing_is_left();
}

Test(hostile, takes_its_memory_away)
{
    start();
    struct raw *raw = raw_as(ALICE, node, BY_SOCKET);
    int memfd = raw_memfd(REGION_SIZE, F_SEAL_SHRINK, NULL);
    int huge = memfd_create("huge", MFD_CLOEXEC | MFD_ALLOW_SEALING | MFD_HUGETLB);

    cr_assert_eq(
        raw_request(raw, ADD_REGION, raw_memfd(REGION_SIZE, F_SEAL_GROW | F_SEAL_SEAL, NULL)),
        -EINVAL);
    if (huge >= 0 && ftruncate(huge, 1 << 30) == 0 &&
        fcntl(huge, F_ADD_SEALS, F_SEAL_SHRINK) == 0) {
        cr_assert_eq(raw_request(raw, ADD_REGION, huge), -EINVAL);
        ASSERT_CONTAINS(raw_text(raw), "MFD_HUGETLB and holes");
    }
    cr_assert_eq(raw_request(raw, ADD_REGION, dup(memfd)), 0);
    raw_command(raw, COMMAND(ATTACH, .flags = EFALNET_ALLOW_PUT | EFALNET_MANAGE_REMOTE,
                             .length = REGION_SIZE, .portal = PORTAL));
    raw_sync(raw);
    cr_assert_neq(ftruncate(memfd, 0), 0);
    for (int round = 0; round < 4; round++) {
        client_put(remote, bystander,
                   (struct efalnet_transfer){.length = REGION_SIZE, .flags = EFALNET_ACK});
        if (round < 3)
            cr_assert_eq(
                fallocate(memfd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, REGION_SIZE), 0);
        else
            cr_assert_eq(fcntl(memfd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE | F_SEAL_GROW), 0);
        EXPECT_EVENT(remote, ACK, 0);
    }
    close(raw->socket);
    assert_nothing_is_left();
}

/* Its last close() blocks for an hour, since it has data that its peer does not read. */
static int lingering_socket(void)
{
    static const char data[4096];
    struct sockaddr_in address = {.sin_family = AF_INET};
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    int sender = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    inet_pton(AF_INET, loopback_address(1), &address.sin_addr);
    setsockopt(listener, SOL_SOCKET, SO_RCVBUF, &(int){1}, sizeof(int));
    setsockopt(sender, SOL_SOCKET, SO_SNDBUF, &(int){16384}, sizeof(int));
    cr_assert(bind(listener, (struct sockaddr *)&address, sizeof address) == 0 &&
              listen(listener, 1) == 0 &&
              getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}) ==
                  0 &&
              connect(sender, (struct sockaddr *)&address, sizeof address) == 0);
    while (send(sender, data, sizeof data, MSG_DONTWAIT) > 0)
        continue;
    cr_assert_eq(
        setsockopt(sender, SOL_SOCKET, SO_LINGER, &(struct linger){1, 3600}, sizeof(struct linger)),
        0);
    return sender;
}

/* The daemon is paused, so that the packet has the last reference. Harmless ones go first. */
static void send_lingering(struct raw *raw, const void *bytes, size_t length, size_t harmless)
{
    int descriptors[253];

    for (size_t i = 0; i < harmless; i++)
        descriptors[i] = raw_memfd(1, 0, NULL);
    descriptors[harmless] = lingering_socket();
    raw_send(raw, bytes, length, descriptors, harmless + 1);
}

Test(hostile, sends_descriptors_that_do_not_close)
{
    const struct {
        struct efalnet_wire_request record;
        size_t length;
        size_t harmless;
        int status;
        const char *goodbye; /* NULL if only the request fails */
    } cases[] = {
        {ADD_REGION, 16, 0, -EINVAL, NULL},
        {REQUEST(RINGS, .flags = 0x80), 16, 0, -EINVAL, NULL},
        {ADD_REGION, 16, 1, -EPROTO, "more than one descriptor"},
        {ADD_REGION, 16, 252, -EPROTO, "more than one descriptor"},
        {ADD_REGION, 15, 0, -EPROTO, "15 bytes"},
        {ADD_REGION, 0, 0, -EPIPE, "closed its end"},
        {{.type = EFALNET_NOTICE_WAKE}, 8, 0, -EPROTO, "a descriptor came"},
    };

    start();
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct raw *raw = raw_as(ALICE, node, BY_RINGS);

        daemon_pause(node);
        send_lingering(raw, &cases[i].record, cases[i].length, cases[i].harmless);
        if (cases[i].goodbye) { /* these are still in the socket when it ends */
            raw_send(raw, "", 0, NULL, 0);
            send_lingering(raw, "", 0, 0);
        }
        daemon_resume(node);
        if (cases[i].goodbye) {
            raw_expect_goodbye(raw, cases[i].status, cases[i].goodbye);
        } else {
            cr_assert_eq(raw_result(raw), cases[i].status);
            close(raw->socket);
        }
        assert_unharmed();
    }
    assert_nothing_is_left();
}

Test(hostile, floods_connections)
{
    struct raw *held[CONNECTIONS];
    struct raw *refused[100];

    start();
    for (size_t i = 0; i < CONNECTIONS; i++)
        held[i] = connect_as_alice();
    daemon_pause(node);
    for (size_t i = 0; i < ARRAY_LENGTH(refused); i++) {
        refused[i] = connect_as_alice();
        if (i % 2)
            send_lingering(refused[i], "x", 1, 0);
    }
    daemon_resume(node);
    assert_unharmed();
    for (size_t i = 0; i < ARRAY_LENGTH(refused); i++)
        raw_expect_goodbye(refused[i], -EDQUOT, "'connections' under 'user_limits'");
    cr_assert_leq(occurrences(daemon_log(node), "rejected a client"), 30);
    for (size_t i = 0; i < CONNECTIONS; i++)
        close(held[i]->socket);
    assert_nothing_is_left();
}

Test(hostile, floods_requests_and_reads_no_result)
{
    const struct {
        struct efalnet_wire_request record;
        char text[32];
    } packet = {REQUEST(CONTROL, .flags = 0), "{\"command\": \"client show\"}      "};
    struct raw *raws[CONNECTIONS / 4];

    start();
    for (size_t i = 0; i < ARRAY_LENGTH(raws); i++)
        raws[i] = raw_as(ALICE, node, i % 2 ? BY_RINGS : BY_SOCKET);
    /* Until its results fill each socket, and the daemon takes no more. */
    for (unsigned sent = 0, before = 1; sent != before;) {
        before = sent;
        for (size_t i = 0; i < ARRAY_LENGTH(raws); i++)
            while (send(raws[i]->socket, &packet, sizeof packet, MSG_DONTWAIT) > 0)
                cr_assert_lt(++sent, 100000, "they are never held back");
        assert_unharmed();
    }
    for (size_t i = 0; i < ARRAY_LENGTH(raws); i++) {
        cr_assert_eq(raw_result(raws[i]), 0);
        close(raws[i]->socket);
    }
    assert_nothing_is_left();
}

Test(hostile, floods_regions)
{
    unsigned added = 0;
    struct raw *raws[5];

    start();
    for (size_t i = 0; i < ARRAY_LENGTH(raws); i++) {
        struct efalnet_wire_request add =
            REQUEST(REGION_ADD, .flags = EFALNET_REGION_SINK, .size = 1);

        raws[i] = raw_as(ALICE, node, BY_SOCKET);
        for (; add.number < EFALNET_REGIONS &&
               raw_request(raws[i], add, raw_memfd(1, F_SEAL_SHRINK, NULL)) == 0;
             add.number++)
            added++;
    }
    cr_assert_eq(added, 4096, "%u: %s", added, raw_text(raws[4]));
    ASSERT_CONTAINS(raw_text(raws[4]), "limit of 4096 regions");
    struct client *newcomer = client_as(BOB, node);

    assert_healthy(newcomer, remote);
    handle_close(newcomer->net);
    for (size_t i = 0; i < ARRAY_LENGTH(raws); i++)
        close(raws[i]->socket);
    assert_nothing_is_left();
}

Test(hostile, is_stopped_while_a_peer_sends_to_it)
{
    /* The long ones wait on its lazy portal, and would hold all the peer's credits. */
    const unsigned messages = 600;

    start();
    struct process *listener = ctl_start(node, WORDS("listen", "--portal", text_of("%d", PORTAL)));
    struct client *sender = client_open(remote->daemon);

    process_pause(process_await(listener, "listening"));
    for (unsigned i = 0; i < messages; i++)
        client_put(sender, bystander, (struct efalnet_transfer){.length = i % 2 ? BULK : 100});
    MUST(efalnet_sync(sender->net));
    assert_unharmed();
    process_kill(listener);
    for (unsigned i = 0; i < messages; i++)
        cr_assert(client_next(sender).flags & EFALNET_FINAL);
    assert_nothing_is_left();
}

/* Takes the events that are there, and sends a PUT for each. Returns how many. */
static unsigned keep_busy(struct raw *raw)
{
    unsigned count = 0;

    for (; ring_available(&raw->events); count++) {
        struct efalnet_wire_event event = raw_event(raw);

        if (event.status)
            cr_assert_fail("a PUT ended with %d", event.status);
        raw_command(raw, COMMAND(PUT, .slot = event.slot, .portal = PORTAL, .nid = remote->nid));
    }
    return count;
}

Test(hostile, none_of_256_busy_clients_starves)
{
    enum {
        CLIENTS = 256,
        DEPTH = 16,
        ROUNDS = 12
    };
    struct raw *raws[CLIENTS];
    unsigned ended[CLIENTS] = {0};
    unsigned total = 0;

    start();
    for (size_t i = 0; i < CLIENTS; i++)
        raws[i] = raw_open(node, BY_RINGS);
    for (uint32_t i = 0; i < CLIENTS * DEPTH; i++)
        raw_command(raws[i % CLIENTS],
                    COMMAND(PUT, .slot = i / CLIENTS, .portal = PORTAL, .nid = remote->nid));
    for (int64_t until = clock_ms() + PATIENCE_MS; total < CLIENTS * DEPTH * ROUNDS;) {
        pause_before(until, "the PUTs", __FILE__, __LINE__);
        for (size_t i = 0; i < CLIENTS; i++) {
            unsigned count = keep_busy(raws[i]);

            ended[i] += count;
            total += count;
        }
    }
    for (size_t i = 0; i < CLIENTS; i++)
        cr_assert_geq(ended[i], DEPTH * ROUNDS / 4, "client %zu had %u of %u", i, ended[i], total);
}
