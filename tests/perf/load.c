#include "load.h"

#include "lib/verify.h"

#include <string.h>

#define CLIENTS_MAX 256U
#define PUT_PORTAL 40U
#define GET_PORTAL 41U
#define ENTRY_STRIDE 7919U /* a prime, so that the messages visit entries all over */
#define ATTACHED_AT_ONCE 128U
#define REST_TIME (10 * MILLISECOND)
#define RESTS_MAX 1000U

static struct client clients[ENDS][CLIENTS_MAX];
static uint32_t client_count;
static uint32_t entry_count = 1;
static uint32_t sent[CLIENTS_MAX];

static uint64_t match_bits(uint32_t client, uint32_t entry)
{
    return (uint64_t)client << 32 | entry;
}

static void attach(uint32_t client, uint32_t entry, bool for_get)
{
    const struct efalnet_wire_command command = {
        .type = EFALNET_COMMAND_ATTACH,
        .flags = (for_get ? EFALNET_ALLOW_GET : EFALNET_ALLOW_PUT) | EFALNET_MANAGE_REMOTE,
        .slot = for_get ? 0 : entry + 1,
        .region = for_get ? CLIENT_SOURCE : CLIENT_SINK,
        .length = EFALNET_MTU,
        .portal = for_get ? GET_PORTAL : PUT_PORTAL,
        .match_bits = match_bits(client, entry),
    };

    client_queue(&clients[TARGET][client], &command);
}

static void submit_entries(struct client *client)
{
    do
        client_submit(client);
    while (rig_step());
    client_take_events(client, 0); /* any would be a refusal */
}

void load_set_clients(uint32_t count)
{
    VERIFY(count <= CLIENTS_MAX, "too many clients");
    for (; client_count < count; client_count++) {
        client_open(&clients[INITIATOR][client_count], INITIATOR);
        client_open(&clients[TARGET][client_count], TARGET);
        attach(client_count, 0, false);
        attach(client_count, 0, true);
        submit_entries(&clients[TARGET][client_count]);
    }
}

void load_set_entries(uint32_t count)
{
    while (entry_count < count) {
        attach(0, entry_count++, false);
        if (entry_count % ATTACHED_AT_ONCE == 0 || entry_count == count)
            submit_entries(&clients[TARGET][0]);
    }
}

static void queue_batch(const struct load *load, uint32_t client)
{
    bool is_put = load->type == EFALNET_COMMAND_PUT;

    for (uint32_t i = 0; i < load->batch; i++) {
        uint64_t serial = sent[client]++;
        struct nid peer = rig_peer(load->first_peer +
                                   (uint32_t)((serial * load->clients + client) % load->peers));
        struct efalnet_wire_command command = {
            .type = load->type,
            .flags = load->flags,
            .slot = i,
            .region = is_put ? CLIENT_SOURCE : CLIENT_SINK,
            .length = load->size,
            .portal = is_put ? PUT_PORTAL : GET_PORTAL,
            .match_bits = match_bits(client, (uint32_t)(serial * ENTRY_STRIDE % load->entries)),
        };

        memcpy(&command.nid, &peer, sizeof peer);
        client_queue(&clients[INITIATOR][client], &command);
    }
}

static uint32_t tend_clients(const struct load *load)
{
    uint32_t events = 0;

    for (uint32_t i = 0; i < load->clients; i++) {
        events += client_take_events(&clients[INITIATOR][i], load->size) +
                  client_take_events(&clients[TARGET][i], load->size);
        client_submit(&clients[INITIATOR][i]);
    }
    return events;
}

void load_run(const struct load *load)
{
    uint32_t awaited = ENDS * load->clients * load->batch;
    unsigned rests = 0;

    for (uint32_t i = 0; i < load->clients; i++)
        queue_batch(load, i);
    for (;;) {
        awaited -= tend_clients(load);
        if (rig_step())
            continue;
        if (awaited == 0)
            return;
        VERIFY(rests++ < RESTS_MAX, "%u events never came", awaited);
        rig_rest(REST_TIME);
    }
}

void load_verify(struct load load)
{
    bool is_put = load.type == EFALNET_COMMAND_PUT;
    uint8_t *source = clients[is_put ? INITIATOR : TARGET][0].regions[CLIENT_SOURCE];
    uint8_t *sink = clients[is_put ? TARGET : INITIATOR][0].regions[CLIENT_SINK];

    load.batch = load.clients = 1;
    memset(source, 0xa5, load.size);
    memset(sink, 0, load.size);
    load_run(&load);
    VERIFY(memcmp(source, sink, load.size) == 0, "%u bytes did not arrive", load.size);
}

void load_compete(const struct load *load, unsigned steps, uint32_t *ended)
{
    memset(sent, 0, sizeof sent);
    memset(ended, 0, load->clients * sizeof *ended);
    while (steps--) {
        for (uint32_t i = 0; i < load->clients; i++) {
            ended[i] += client_take_events(&clients[INITIATOR][i], load->size);
            client_take_events(&clients[TARGET][i], load->size);
            if (ended[i] == sent[i])
                queue_batch(load, i);
            client_submit(&clients[INITIATOR][i]);
        }
        rig_step();
    }
}
