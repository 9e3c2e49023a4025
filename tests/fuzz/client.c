/* Clients' packets, rings and control requests, through the real server, beside a bystander. */
#include "control/commands.h"
#include "lib/kernel.h"
#include "node.h"

#include "server/limits.h"
#include "server/server.h"
#include "wire/ring.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define CLIENTS 4U /* the first is the bystander */
#define SLOTS 8U
#define PORTAL 40U /* the bystander's */
#define MEMORY_SIZE sizeof(struct efalnet_wire_rings)
#define BYSTANDER_SIZE 4096U

enum memory_kind {
    NO_MEMORY,
    SEALED,
    UNSEALED,
    SHORT,
    TWICE,
    BYSTANDERS,
    MEMORY_KINDS
};

struct client {
    struct socket *socket;
    bool is_deaf;
    bool heard_goodbye;
    unsigned requests;        /* that have had no result */
    unsigned commands[SLOTS]; /* that have had no final event */

    int rings_memory;
    unsigned rings_request; /* its place among the requests, from 1; or 0 */
    struct efalnet_wire_rings *rings;
    struct ring_end command_end;
    struct ring_end event_end;
};

static struct {
    struct server *server;
    struct client clients[CLIENTS];
    struct client *current;
    int memories[MEMORY_KINDS];
} state;

static struct client *const bystander = state.clients;

static int memory_create(size_t size, bool sealed)
{
    int memory = memfd_create("fuzz", MFD_ALLOW_SEALING);

    REQUIRE(memory > 0 && ftruncate(memory, (off_t)size) == 0);
    REQUIRE(!sealed || fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
    return memory;
}

/* That seal is refused while the server still has the memory mapped. */
static void memory_destroy(int memory)
{
    if (memory)
        REQUIRE(fcntl(memory, F_ADD_SEALS, F_SEAL_WRITE) == 0 && close(memory) == 0);
}

static struct packet passing(enum memory_kind kind)
{
    int *memory = &state.memories[kind];

    if (kind == NO_MEMORY)
        return (struct packet){0};
    if (!*memory)
        *memory = memory_create(kind == SHORT ? 1 : MEMORY_SIZE, kind != UNSEALED);
    return (struct packet){.descriptor_count = 1 + (kind == TWICE),
                           .descriptors = {*memory, *memory}};
}

/* What a client sends */

static void send_packet(struct client *client, struct packet packet, void *bytes, size_t length)
{
    if (!client->socket || client->socket->ended)
        return;
    packet.length = client == bystander ? length : apply_damage(bytes, length);
    bytes_append(&client->socket->input, &packet, sizeof packet);
    bytes_append(&client->socket->input, bytes, packet.length);
}

static void notify(struct client *client, uint16_t type)
{
    struct efalnet_wire_notice notice = {.type = type};

    send_packet(client, (struct packet){0}, &notice, sizeof notice);
}

static void request(struct client *client, struct efalnet_wire_request record, struct packet packet)
{
    client->requests += record.type != EFALNET_REQUEST_CONTROL || !(record.flags & EFALNET_MORE);
    send_packet(client, packet, &record, sizeof record);
}

static void command(struct client *client, struct efalnet_wire_command record)
{
    if (client->rings && ring_available(&client->command_end) == 0)
        return;
    client->commands[record.slot] += record.type != EFALNET_COMMAND_UNLINK;
    if (!client->rings) {
        send_packet(client, (struct packet){0}, &record, sizeof record);
        return;
    }
    apply_damage((uint8_t *)&record, sizeof record);
    client->rings->commands[ring_advance(&client->command_end)] = record;
    if (ring_publish(&client->command_end))
        notify(client, EFALNET_NOTICE_WAKE);
}

static void join(struct client *client, uid_t user, bool greets)
{
    const struct efalnet_wire_request hello = {EFALNET_REQUEST_HELLO, 0, EFALNET_PROTOCOL_VERSION,
                                               0};

    client->socket = kernel_call(NULL);
    REQUIRE(client->socket);
    client->socket->user = user;
    if (greets)
        request(client, hello, (struct packet){0});
}

/* What it hears. Once the input is tainted, only the bystander knows what it has asked for. */

static void hear_event(struct client *client, const struct efalnet_wire_event *event)
{
    bool is_arrival = event->type == EFALNET_EVENT_GET || event->type == EFALNET_EVENT_PUT;

    if (client->rings && trial.tainted)
        return; /* it may have scribbled the event itself */
    REQUIRE(event->type >= EFALNET_EVENT_GET && event->type <= EFALNET_EVENT_DEMAND);
    REQUIRE(event->status <= 0 && event->reserved == 0);
    if (is_arrival && event->portal == PORTAL && state.server)
        REQUIRE(client == bystander || client->socket->user == 0);
    if (trial.tainted && client != bystander)
        return;
    REQUIRE(event->slot < SLOTS && client->commands[event->slot] > 0);
    client->commands[event->slot] -= event->flags & EFALNET_FINAL;
    trial.reached |= client->rings ? RINGS_USED : 0;
    if (is_arrival && event->status == 0 && event->length >= BULK_MIN)
        trial.reached |= event->type == EFALNET_EVENT_PUT ? BULK_RECEIVED : BULK_SERVED;
}

static void map_rings(struct client *client)
{
    void *memory =
        mmap(NULL, MEMORY_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, client->rings_memory, 0);

    REQUIRE(memory != MAP_FAILED); /* NOLINT(performance-no-int-to-ptr) */
    client->rings = memory;
    client->command_end = ring_producer(&client->rings->command_ring);
    client->event_end = ring_consumer(&client->rings->event_ring);
}

static void hear_result(struct client *client, struct efalnet_wire_notice result, struct input text)
{
    REQUIRE(result.status <= 0 && (result.status == 0 || (text.length && client != bystander)));
    if (result.flags & EFALNET_MORE)
        return;
    REQUIRE(client->requests > 0 || trial.tainted);
    client->requests -= client->requests > 0;
    if (client->rings_request && --client->rings_request == 0 && result.status == 0)
        map_rings(client);
    if (result.status)
        trial.reached |= INPUT_REFUSED;
    else if (text.length)
        trial.reached |= INPUT_ACCEPTED;
}

static void hear_packet(struct client *client, struct input packet)
{
    struct efalnet_wire_notice notice;
    struct efalnet_wire_event event;
    struct input text = packet;

    REQUIRE(packet.length >= sizeof notice && packet.length <= EFALNET_PACKET_MAX);
    REQUIRE(!client->heard_goodbye);
    take_into(&text, &notice, sizeof notice);
    if (notice.type == EFALNET_NOTICE_RESULT) {
        hear_result(client, notice, text);
    } else if (notice.type == EFALNET_NOTICE_GOODBYE) {
        REQUIRE(notice.status < 0 && text.length);
        client->heard_goodbye = true;
    } else if (notice.type != EFALNET_NOTICE_WAKE) {
        REQUIRE(packet.length % sizeof event == 0);
        while (packet.length) {
            take_into(&packet, &event, sizeof event);
            hear_event(client, &event);
        }
    }
}

static void hear(struct client *client)
{
    struct input output = {client->socket->output.data, client->socket->output.length};
    struct packet packet;

    while (output.length) {
        take_into(&output, &packet, sizeof packet);
        hear_packet(client, take_bytes(&output, packet.length));
    }
    client->socket->output.length = 0;
    if (!client->rings || client->is_deaf)
        return;
    for (uint32_t left = MIN(ring_available(&client->event_end), EFALNET_RING_RECORDS); left;
         left--)
        hear_event(client, &client->rings->events[ring_advance(&client->event_end)]);
    if (ring_publish(&client->event_end))
        notify(client, EFALNET_NOTICE_WAKE);
    ring_prepare_sleep(&client->event_end);
}

static void run_until_idle(void)
{
    node_run_until_idle();
    for (struct client *client = state.clients; client < state.clients + CLIENTS; client++) {
        if (client->socket)
            hear(client);
    }
}

/* Steps, each by the current client */

static void choose_client(struct input *input)
{
    static const uid_t users[] = {0, 54321, 54322};
    uint8_t how = take8(input);

    state.current = &state.clients[1 + (how & 3) % (CLIENTS - 1)];
    if (!state.current->socket)
        join(state.current, users[(how >> 2 & 3) % ARRAY_LENGTH(users)], !(how & 16));
}

static void send_request(struct input *input)
{
    struct efalnet_wire_request record = {.type = EFALNET_REQUEST_HELLO + take8(input) % 6};

    record.flags = take8(input) % 4;
    record.number = take8(input);
    record.size = take_size(input);
    trial.tainted |= record.type == EFALNET_REQUEST_RINGS; /* whose events it could not read */
    request(state.current, record, passing(take8(input) % BYSTANDERS));
}

static void ask_for_rings(struct input *input)
{
    struct client *client = state.current;

    (void)input;
    if (client->rings_memory)
        return;
    client->rings_memory = memory_create(MEMORY_SIZE, true);
    request(client, (struct efalnet_wire_request){.type = EFALNET_REQUEST_RINGS},
            (struct packet){.descriptor_count = 1, .descriptors = {client->rings_memory}});
    client->rings_request = client->requests;
}

/* A command's name and the rest of its object, or else any text. */
static void send_control(struct input *input)
{
    static const char *const names[] = {
        NULL,           "net show",    "stats show",  "peer show",       "route show",
        "udsp show",    "conn show",   "client show", "op show",         "status",
        "peer path",    "conn close",  "stats reset", "stats transfers", "traffic show",
        "process show", "trace start", "trace read",  "trace stop",
    };
    struct {
        struct efalnet_wire_request record;
        char text[512];
    } packet = {.record = {.type = EFALNET_REQUEST_CONTROL}};
    uint8_t how = take8(input);
    const char *name = names[(how & 0x7f) % ARRAY_LENGTH(names)];
    size_t length = name ? (size_t)sprintf(packet.text, "{\"command\":\"%s\"", name) : 0;
    uint8_t rest = take8(input);

    take_into(input, packet.text + length, rest);
    length += rest;
    if (name)
        packet.text[length++] = '}';
    packet.record.flags = how >> 7;
    state.current->requests += !packet.record.flags;
    send_packet(state.current, (struct packet){0}, &packet, sizeof packet.record + length);
}

static void send_commands(struct input *input)
{
    static const uint32_t portals[] = {PORTAL + 1, PORTAL, 1, 0};
    static const uint32_t timeouts[] = {0, 100, EFALNET_NO_TIMEOUT, 0};
    const struct nid nids[] = {{0}, nid_loopback, world.peers[0].efa, world.efa->nid};
    uint8_t what = take8(input);
    uint8_t where = take8(input);
    struct efalnet_wire_command record = {
        .type = (uint16_t)(EFALNET_COMMAND_PUT + (what & 7) % 5),
        .slot = what >> 3 & (SLOTS - 1),
        .portal = portals[where & 3],
        .timeout_ms = timeouts[where >> 4 & 3],
        .region = where >> 6 & 1,
        .threshold = where >> 7,
    };
    /* A burst of SYNCs fills the event ring of a client that does not read it. */
    int count = what == 0xc4 && state.current->rings ? 600 : 1;

    memcpy(&record.nid, &nids[where >> 2 & 3], sizeof record.nid);
    record.flags = take8(input);
    record.length = take_size(input);
    while (count--)
        command(state.current, record);
}

static void send_notice(struct input *input)
{
    notify(state.current, EFALNET_NOTICE_WAKE + take8(input) % 4);
}

static void send_raw(struct input *input)
{
    uint8_t how = take8(input);
    struct input raw = take_bytes(input, take16(input));
    size_t length = how >> 7 ? EFALNET_PACKET_MAX + (how >> 6 & 1) : raw.length;
    uint8_t *bytes = memcpy(allocate(length), raw.bytes, MIN(raw.length, length));

    trial.tainted = true;
    send_packet(state.current, passing((how & 7) % BYSTANDERS), bytes, length);
    free(bytes);
}

/* The counts, the flags and the records all begin at multiples of a record's size. */
static void scribble(struct input *input)
{
    size_t offset = take8(input) * sizeof(struct efalnet_wire_command);
    struct input bytes = take_bytes(input, take8(input));

    trial.tainted = true;
    if (state.current->rings)
        memcpy((uint8_t *)state.current->rings + offset, bytes.bytes, bytes.length);
}

static void misbehave(struct input *input)
{
    uint8_t how = take8(input);
    struct socket *socket = state.current->socket;

    state.current->is_deaf = how & 1;
    socket->may_write = how & 2 ? 0 : UNLIMITED;
    if (how >> 2 == 1) {
        socket->ended = true;
        socket->error = EPIPE;
    }
}

static void set_limits(struct input *input)
{
    uint8_t limit = take8(input);
    const struct server_policy policy = {
        .lustre_group = {.is_set = limit & 4, .id = 54321},
        .limits = {limit & 3, (limit & 3) * MEMORY_SIZE, limit & 3, limit & 3},
    };

    server_set_policy(state.server, &policy);
}

/* The beginning and the end */

static void seat_bystander(void)
{
    struct packet memory = passing(BYSTANDERS);

    REQUIRE(write(memory.descriptors[0], pattern(), BYSTANDER_SIZE) == BYSTANDER_SIZE);
    join(bystander, 54320, true);
    request(bystander,
            (struct efalnet_wire_request){EFALNET_REQUEST_REGION_ADD, EFALNET_REGION_SOURCE, 0,
                                          BYSTANDER_SIZE},
            memory);
    command(bystander, (struct efalnet_wire_command){
                           .type = EFALNET_COMMAND_ATTACH,
                           .flags = EFALNET_ALLOW_GET | EFALNET_MANAGE_REMOTE | EFALNET_TRUNCATE,
                           .length = BYSTANDER_SIZE,
                           .portal = PORTAL,
                       });
    run_until_idle();
}

/* It is still served, its entry is still there, and its memory is as it was. */
static void check_bystander(void)
{
    uint8_t bytes[BYSTANDER_SIZE];

    command(bystander, (struct efalnet_wire_command){.type = EFALNET_COMMAND_SYNC, .slot = 1});
    run_until_idle();
    REQUIRE(!bystander->heard_goodbye && bystander->requests == 0);
    REQUIRE(bystander->commands[0] == 1 && bystander->commands[1] == 0);
    REQUIRE(pread(state.memories[BYSTANDERS], bytes, sizeof bytes, 0) == sizeof bytes);
    REQUIRE(memcmp(bytes, pattern(), sizeof bytes) == 0);
}

static bool is_owed_something(const struct client *client)
{
    static const unsigned none[SLOTS];

    if (!client->socket || client->socket->ended || client->socket->closed || trial.tainted)
        return false;
    return client->requests || memcmp(client->commands, none, sizeof none) != 0;
}

/* A client that has kept the rules, and reads again, gets all its results and final events. */
static void collect_debts(struct client *client)
{
    for (int round = 0; is_owed_something(client); round++) {
        REQUIRE(round < 64);
        client->is_deaf = false;
        client->socket->may_write = UNLIMITED;
        for (uint32_t slot = 0; slot < SLOTS; slot++) {
            if (client->commands[slot])
                command(client, (struct efalnet_wire_command){.type = EFALNET_COMMAND_UNLINK,
                                                              .slot = slot});
        }
        efa_let_go();
        world.now += 10 * SECOND;
        run_until_idle();
    }
}

static void end(void)
{
    struct server *server = state.server;

    check_bystander();
    for (unsigned i = 1; i < CLIENTS && !(world.settings & SUDDEN_END); i++)
        collect_debts(&state.clients[i]);
    state.server = NULL;
    server_stop(server);
    node_finish(NULL);
    REQUIRE(server_client_count(server) == 0);
    hear(bystander);
    REQUIRE(bystander->heard_goodbye && bystander->commands[0] == 0);
    server_close(server);
    node_end();
    for (struct client *client = state.clients; client < state.clients + CLIENTS; client++) {
        if (client->rings)
            munmap(client->rings, MEMORY_SIZE);
        memory_destroy(client->rings_memory);
    }
    for (int kind = 0; kind < MEMORY_KINDS; kind++)
        memory_destroy(state.memories[kind]);
}

static void feed(struct input *input)
{
    static step *const steps[] = {
        choose_client, send_request, ask_for_rings,    send_control, send_commands,
        send_notice,   send_raw,     scribble,         misbehave,    set_limits,
        plan_damage,   node_wait,    efa_act_honestly,
    };
    struct error error;

    memset(&state, 0, sizeof state);
    node_begin(input);
    world.sends_any_payload = true;
    server_limits.in_flight = world.settings & SCARCITY ? 1 : SLOTS;
    efa_begin();
    /* Nothing can be made or removed at this path. */
    REQUIRE(server_open(world.node, "/dev/null/socket", &state.server, &error) == 0);
    server_extend(state.server, control_commands(NULL));
    seat_bystander();
    choose_client(input);
    play(input, steps, ARRAY_LENGTH(steps), run_until_idle);
    end();
}

const struct target client_target = {
    "client", feed, INPUT_ACCEPTED | INPUT_REFUSED | BULK_RECEIVED | BULK_SERVED | RINGS_USED};
