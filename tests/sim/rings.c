#include "rings.h"

#include "core.h"
#include "lib/kernel.h"
#include "plumbing.h"
#include "wire/ring.h"

#include <errno.h>
#include <unistd.h>

enum memory {
    SINK,
    SOURCE,
    RINGS,
    MEMORIES
};

struct rings {
    struct efalnet_wire_rings shared;
    struct ring_end commands;
    struct ring_end events;
    struct socket *socket;
    unsigned requests; /* that have had no result */
    uint32_t failed;   /* fail_untaken() has looked at the commands before this */
    int memfds[MEMORIES];
};

static void send_packet(struct rings *rings, struct packet packet, const void *bytes)
{
    if (rings->socket->ended)
        return;
    bytes_append(&rings->socket->input, &packet, sizeof packet);
    bytes_append(&rings->socket->input, bytes, packet.length);
}

static void notify(struct rings *rings, uint16_t type)
{
    const struct efalnet_wire_notice notice = {.type = type};

    send_packet(rings, (struct packet){.length = sizeof notice}, &notice);
}

/* `memfd` may be -1. */
static void request(struct rings *rings, struct efalnet_wire_request record, int memfd)
{
    rings->requests++;
    send_packet(rings, (struct packet){sizeof record, memfd >= 0, {memfd}}, &record);
}

struct rings *rings_open(const char *path, uint8_t *sink, uint8_t *source, size_t size,
                         bool shares_source)
{
    uint16_t source_flag = shares_source ? EFALNET_REGION_SOURCE : EFALNET_REGION_PRIVATE_SOURCE;
    union socket_address address = {.local.sun_family = AF_UNIX};
    struct rings *rings = calloc(1, sizeof *rings);

    snprintf(address.local.sun_path, sizeof address.local.sun_path, "%s", path);
    CHECK(rings && (rings->socket = kernel_call(&address)), "cannot connect to %s", path);
    rings->commands = ring_producer(&rings->shared.command_ring);
    rings->events = ring_consumer(&rings->shared.event_ring);
    rings->memfds[SINK] = memory_share(sink, size);
    rings->memfds[SOURCE] = memory_share(source, size);
    rings->memfds[RINGS] = memory_share(&rings->shared, sizeof rings->shared);
    request(rings,
            (struct efalnet_wire_request){EFALNET_REQUEST_HELLO, 0, EFALNET_PROTOCOL_VERSION, 0},
            -1);
    for (uint32_t region = SINK; region <= SOURCE; region++) {
        uint16_t flags = region == SINK ? EFALNET_REGION_SINK : source_flag;

        request(rings,
                (struct efalnet_wire_request){EFALNET_REQUEST_REGION_ADD, flags, region, size},
                rings->memfds[region]);
    }
    request(rings, (struct efalnet_wire_request){.type = EFALNET_REQUEST_RINGS},
            rings->memfds[RINGS]);
    return rings;
}

void rings_hang_up(struct rings *rings)
{
    rings->socket->ended = true;
}

void rings_free(struct rings *rings)
{
    for (unsigned i = 0; i < MEMORIES; i++)
        close(rings->memfds[i]);
    free(rings);
}

static void submit(struct rings *rings)
{
    if (!rings->requests && ring_publish(&rings->commands))
        notify(rings, EFALNET_NOTICE_WAKE);
}

static void queue_command(struct rings *rings, const struct efalnet_wire_command *command)
{
    CHECK(ring_available(&rings->commands), "a command ring is full");
    rings->shared.commands[ring_advance(&rings->commands)] = *command;
    submit(rings);
}

static uint16_t flag_if(bool condition, uint16_t flag)
{
    return condition ? flag : 0;
}

void rings_start(struct rings *rings, const struct lnet_operation_spec *spec)
{
    bool is_put = spec->type == LNET_PUT;
    struct efalnet_wire_command command = {
        .type = is_put ? EFALNET_COMMAND_PUT : EFALNET_COMMAND_GET,
        .flags = flag_if(spec->ack, EFALNET_ACK) | flag_if(spec->send_event, EFALNET_SEND_EVENT) |
                 flag_if(spec->exact_nid, EFALNET_EXACT_NID) |
                 flag_if(spec->truncate && !is_put, EFALNET_TRUNCATE),
        .slot = spec->tag,
        .region = is_put ? SOURCE : SINK,
        .length = spec->buffer.length,
        .region_offset = spec->buffer.offset,
        .match_bits = spec->match_bits,
        .portal = spec->portal,
        .header_data = is_put ? spec->header_data : 0,
        .remote_offset = spec->offset,
        .timeout_ms =
            spec->timeout == NEVER ? EFALNET_NO_TIMEOUT : (uint32_t)(spec->timeout / MILLISECOND),
    };

    memcpy(&command.nid, spec->target, sizeof command.nid);
    if (spec->source)
        memcpy(&command.source, spec->source, sizeof command.source);
    queue_command(rings, &command);
}

void rings_attach(struct rings *rings, const struct lnet_me_spec *spec)
{
    const struct efalnet_wire_command command = {
        .type = EFALNET_COMMAND_ATTACH,
        .flags = (spec->allow_put ? EFALNET_ALLOW_PUT : EFALNET_ALLOW_GET) |
                 flag_if(spec->manage_remote, EFALNET_MANAGE_REMOTE) |
                 flag_if(spec->auto_unlink, EFALNET_AUTO_UNLINK) |
                 flag_if(spec->truncate, EFALNET_TRUNCATE) |
                 flag_if(spec->ack_disable, EFALNET_ACK_DISABLE) |
                 flag_if(spec->insert_first, EFALNET_INSERT_FIRST),
        .slot = spec->tag,
        .region = spec->allow_put ? SINK : SOURCE,
        .length = spec->buffer.length,
        .region_offset = spec->buffer.offset,
        .match_bits = spec->match_bits,
        .ignore_bits = spec->ignore_bits,
        .portal = spec->portal,
        .threshold = spec->threshold,
        .max_size = spec->max_size,
    };

    queue_command(rings, &command);
}

void rings_unlink(struct rings *rings, uint32_t tag)
{
    queue_command(rings,
                  &(struct efalnet_wire_command){.type = EFALNET_COMMAND_UNLINK, .slot = tag});
}

void rings_pause(struct rings *rings, bool paused)
{
    notify(rings, paused ? EFALNET_NOTICE_PAUSE : EFALNET_NOTICE_RESUME);
}

static void take_notices(struct rings *rings)
{
    struct bytes *output = &rings->socket->output;
    struct efalnet_wire_notice notice;
    struct packet packet;

    while (output->length) {
        memcpy(&packet, output->data, sizeof packet);
        memcpy(&notice, output->data + sizeof packet, sizeof notice);
        CHECK(notice.status == 0 || notice.status == -ESHUTDOWN || rings->socket->ended,
              "the server refuses a client: %.*s", (int)(packet.length - sizeof notice),
              output->data + sizeof packet + sizeof notice);
        rings->requests -= notice.type == EFALNET_NOTICE_RESULT && notice.status == 0;
        bytes_consume(output, sizeof packet + packet.length);
    }
}

static void fail_untaken(struct rings *rings, struct lnet_client *client)
{
    for (uint32_t i = MAX(*rings->commands.their_count, rings->failed); i < rings->commands.count;
         i++) {
        const struct efalnet_wire_command *command =
            &rings->shared.commands[i % EFALNET_RING_RECORDS];
        struct lnet_event event = {
            .kind = LNET_EVENT_UNLINK, .final = true, .tag = command->slot, .status = -ESHUTDOWN};

        if (command->type == EFALNET_COMMAND_GET)
            event.kind = LNET_EVENT_REPLY;
        if (command->type == EFALNET_COMMAND_PUT)
            event.kind = command->flags & EFALNET_ACK ? LNET_EVENT_ACK : LNET_EVENT_SEND;
        if (command->type != EFALNET_COMMAND_UNLINK)
            client->deliver(client, &event);
    }
    rings->failed = rings->commands.count;
}

void rings_poll(struct rings *rings, struct lnet_client *client)
{
    take_notices(rings);
    submit(rings);
    while (ring_available(&rings->events)) {
        const struct efalnet_wire_event *event =
            &rings->shared.events[ring_advance(&rings->events)];

        sim.tallies[TALLY_RING_EVENTS]++;
        client->deliver(client, &(struct lnet_event){.kind = event->type,
                                                     .final = event->flags & EFALNET_FINAL,
                                                     .status = event->status,
                                                     .tag = event->slot,
                                                     .match_bits = event->match_bits,
                                                     .header_data = event->header_data,
                                                     .offset = event->offset,
                                                     .length = event->length});
    }
    if (ring_publish(&rings->events))
        notify(rings, EFALNET_NOTICE_WAKE);
    if (rings->socket->closed)
        fail_untaken(rings, client);
}

bool rings_are_drained(const struct rings *rings)
{
    return rings->socket->closed || *rings->commands.their_count == rings->commands.count;
}
