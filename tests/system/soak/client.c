/*
 * A client of the soak: soak_client BOARD SOCKET INDEX SEED. It PUTs to and GETs from the others,
 * and serves them. When the promise is broken, it says how and exits with 1.
 */
#include "board.h"
#include "buffer.h"

#include "base/clock.h"
#include "base/random.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define FIRST_PORTAL 40U
#define TRANSFERS_PER_BEAT 12U
#define SMALL_MAX 16384U
#define LENGTH_BITS 21 /* a PUT's header data is its key, which ends in its length */
#define SLOTS_MAX 256U
#define COOLING_MS 20 /* a buffer lies idle so long at least, for a late write to show */
#define LOST_AFTER_MS 30000
#define NO_TIME INT64_MAX

enum role {
    ROLE_PUT,
    ROLE_GET,
    ROLE_SINK,
    ROLE_OFFER,
    ROLES
};

/* Also the match bits. */
enum bulk {
    BULK_SMALL,
    BULK_LARGE,
    BULKS
};

static const struct {
    const char *name;
    uint32_t region_flags;
    unsigned slots[BULKS];
} roles[ROLES] = {
    [ROLE_PUT] = {"the source of a PUT", EFALNET_REGION_SOURCE, {48, 4}},
    [ROLE_GET] = {"the sink of a GET", EFALNET_REGION_SINK, {48, 4}},
    [ROLE_SINK] = {"an entry for PUTs", EFALNET_REGION_SINK, {16, 3}},
    [ROLE_OFFER] = {"an entry for GETs", EFALNET_REGION_SOURCE, {3, 2}},
};

static const uint32_t longest[BULKS] = {SMALL_MAX, EFALNET_MTU};

/* A buffer, and the operation or entry that has it. */
struct slot {
    enum role role;
    enum bulk bulk;
    struct efalnet_region *region;
    struct buffer buffer;
    struct stretch stretch;
    struct stretch cut; /* covers the PUTs that failed and left its entry to others */
    efalnet_id id;      /* 0 while it is free */
    int64_t cool_at;
    int64_t unlink_at;
    int64_t due_at;
};

struct client {
    struct board *board;
    const char *socket_path;
    unsigned index;
    struct random random;
    int64_t now; /* in ms. It stands still while we are stopped, which is not the daemon's fault. */
    unsigned life;
    struct efalnet *net;
    struct slot slots[SLOTS_MAX];
    unsigned slot_count;
    unsigned open;
    uint64_t recent_keys[1 << 16];
};

static uint32_t draw(struct client *client, uint32_t bound)
{
    return (uint32_t)(random_next(&client->random) % bound);
}

static void tally(struct client *client, enum tally kind, uint64_t amount)
{
    atomic_fetch_add_explicit(&client->board->clients[client->index].tallies[kind], amount,
                              memory_order_relaxed);
}

static unsigned daemon_life(const struct client *client)
{
    return atomic_load(&client->board->lives[client->index % NODES]);
}

/* Nothing but a kill of the daemon excuses a failed call or a lost connection. */
static void expect_kill(const struct client *client, const char *cause)
{
    if (daemon_life(client) == client->life)
        errx(EXIT_FAILURE, "its daemon was not killed, and yet: %s", cause);
}

/*
 * Starting
 */

/* Every order of magnitude, and often the neighbours of a length at which a protocol changes. */
static uint32_t draw_length(struct client *client, enum bulk bulk)
{
    static const uint32_t edges[] = {4, 1024 - 96, 4096, 8743};

    if (bulk == BULK_LARGE)
        return draw(client, 8) ? 1 + draw(client, EFALNET_MTU >> draw(client, 5)) : EFALNET_MTU;
    if (draw(client, 4) == 0)
        return edges[draw(client, ARRAY_LENGTH(edges))] - 4 + draw(client, 9);
    return draw(client, 1 + (SMALL_MAX >> draw(client, 3) * draw(client, 6)));
}

static bool is_ready(const struct client *client, const struct slot *slot)
{
    return !slot->id && client->now >= slot->cool_at;
}

static void check_idle(const struct slot *slot)
{
    buffer_check(slot->buffer, (struct stretch){0}, "the start of a buffer that was handed back");
}

static uint64_t region_offset(const struct slot *slot)
{
    return slot->buffer.bytes - (uint8_t *)efalnet_region_data(slot->region);
}

static void note_start(struct client *client, struct slot *slot, efalnet_id id)
{
    if (id < 0) {
        expect_kill(client, efalnet_error());
        buffer_wipe(slot->buffer);
        return;
    }
    slot->id = id;
    client->open++;
    tally(client, TALLY_STARTED, 1);
}

static struct efalnet_transfer draw_transfer(struct client *client, const struct slot *slot,
                                             unsigned peer)
{
    return (struct efalnet_transfer){
        .user_data = slot - client->slots,
        .region = slot->region,
        .offset = region_offset(slot) + slot->stretch.offset,
        .length = slot->stretch.length,
        .target = board_target(client->board, client->index % NODES, peer % NODES,
                               draw(client, INTERFACES)),
        .portal = FIRST_PORTAL + peer,
        .match_bits = slot->bulk,
        .remote_offset = draw(client, BUFFER_SHIFT_MAX),
        .flags =
            (draw(client, 2) ? EFALNET_EXACT_NID : 0) | (draw(client, 8) ? 0 : EFALNET_SEND_EVENT),
        .timeout_ms = draw(client, 8) ? 200 + draw(client, 600) : 1 + draw(client, 30),
    };
}

static void start_transfer(struct client *client, struct slot *slot)
{
    unsigned peer = draw(client, CLIENTS);

    check_idle(slot);
    slot->stretch.offset = draw(client, BUFFER_SHIFT_MAX);
    slot->stretch.length = draw_length(client, slot->bulk);
    struct efalnet_transfer transfer = draw_transfer(client, slot, peer);

    slot->due_at = client->now + transfer.timeout_ms;
    slot->unlink_at = draw(client, 10) ? NO_TIME : client->now + draw(client, 3);
    if (slot->role == ROLE_GET) {
        slot->stretch.noise = noise_for(peer) + transfer.remote_offset;
        note_start(client, slot, efalnet_queue_get(client->net, &transfer));
        return;
    }
    transfer.flags |= draw(client, 4) ? EFALNET_ACK : 0;
    transfer.header_data = random_next(&client->random) << LENGTH_BITS | transfer.length;
    slot->stretch.noise = noise_for(transfer.header_data);
    buffer_write(slot->buffer, slot->stretch);
    note_start(client, slot, efalnet_queue_put(client->net, &transfer));
}

static void start_entry(struct client *client, struct slot *slot)
{
    bool offers = slot->role == ROLE_OFFER;
    struct efalnet_entry entry = {
        .user_data = slot - client->slots,
        .region = slot->region,
        .offset = region_offset(slot),
        .length = slot->buffer.size,
        .portal = FIRST_PORTAL + client->index,
        .match_bits = slot->bulk,
        .threshold = offers ? 1 + draw(client, 32) : 1,
        .flags = (offers ? EFALNET_ALLOW_GET : EFALNET_ALLOW_PUT) | EFALNET_MANAGE_REMOTE |
                 EFALNET_AUTO_UNLINK,
    };

    check_idle(slot);
    slot->stretch = (struct stretch){.length = slot->buffer.size};
    if (offers) {
        slot->stretch.noise = noise_for(client->index);
        buffer_write(slot->buffer, slot->stretch);
    }
    slot->due_at = NO_TIME;
    slot->unlink_at = client->now + draw(client, 3000);
    note_start(client, slot, efalnet_queue_attach(client->net, &entry));
}

static struct slot *find_ready(struct client *client, enum role role, enum bulk bulk)
{
    for (unsigned i = 0; i < client->slot_count; i++) {
        struct slot *slot = &client->slots[i];

        if (slot->role == role && slot->bulk == bulk && is_ready(client, slot))
            return slot;
    }
    return NULL;
}

static void start_beat(struct client *client)
{
    for (unsigned i = 0; i < client->slot_count; i++)
        if (client->slots[i].role >= ROLE_SINK && is_ready(client, &client->slots[i]))
            start_entry(client, &client->slots[i]);
    for (unsigned i = 0; i < TRANSFERS_PER_BEAT; i++) {
        enum role role = draw(client, 2) ? ROLE_PUT : ROLE_GET;
        struct slot *slot = find_ready(client, role, draw(client, 8) ? BULK_SMALL : BULK_LARGE);

        if (slot)
            start_transfer(client, slot);
    }
}

/*
 * Ending
 */

static struct stretch take_put(struct client *client, const struct slot *slot,
                               const struct efalnet_event *event)
{
    uint64_t key = event->header_data;
    uint64_t *recent = &client->recent_keys[random_mix(key) % ARRAY_LENGTH(client->recent_keys)];
    struct stretch stretch = {event->offset, key % (1U << LENGTH_BITS), noise_for(key)};

    if (*recent == key)
        errx(EXIT_FAILURE, "a PUT of %u bytes arrived twice", event->length);
    *recent = key;
    if (stretch.offset + stretch.length > slot->buffer.size)
        errx(EXIT_FAILURE, "a PUT arrived with a wrong header");
    return stretch;
}

/* What the buffer must hold at its final event. */
static struct stretch outcome(struct client *client, const struct slot *slot,
                              const struct efalnet_event *event)
{
    struct stretch stretch = slot->stretch;

    if (roles[slot->role].region_flags == EFALNET_REGION_SOURCE)
        return stretch;
    if (event->status < 0)
        return (struct stretch){stretch.offset, stretch.length, NULL};
    if (event->type == EFALNET_EVENT_UNLINK)
        return (struct stretch){0};
    if (slot->role == ROLE_SINK)
        stretch = take_put(client, slot, event);
    tally(client, TALLY_BYTES, stretch.length);
    return stretch;
}

static void tally_end(struct client *client, const struct efalnet_event *event)
{
    enum {
        NET_TCP = 2,
        NET_EFA = 18
    };
    bool answered = event->type == EFALNET_EVENT_ACK || event->type == EFALNET_EVENT_REPLY;

    if (event->status == -ESHUTDOWN) {
        expect_kill(client, efalnet_status_text(event->status));
        tally(client, TALLY_SHUT_DOWN, 1);
    } else if (event->status < 0) {
        tally(client, TALLY_FAILED, 1);
        tally(client, TALLY_TIMED_OUT, event->status == -ETIMEDOUT);
        tally(client, TALLY_CANCELED, event->status == -ECANCELED);
    } else {
        tally(client, event->type == EFALNET_EVENT_UNLINK ? TALLY_UNLINKED : TALLY_SUCCEEDED, 1);
        tally(client, TALLY_OVER_EFA, answered && event->sender.bytes[1] == NET_EFA);
        tally(client, TALLY_OVER_TCP, answered && event->sender.bytes[1] == NET_TCP);
        tally(client, TALLY_ROUTED,
              answered && memcmp(&event->sender, &event->source, sizeof event->source) != 0);
    }
}

/* The buffer is overwritten at once, so a peer that still reads it will find wrong bytes. */
static void finish(struct client *client, struct slot *slot, const struct efalnet_event *event)
{
    struct stretch stretch = outcome(client, slot, event);

    if (event->status == 0 && slot->role != ROLE_OFFER && event->length != stretch.length)
        errx(EXIT_FAILURE, "%s moved %u bytes, not %zu", roles[slot->role].name, event->length,
             stretch.length);
    buffer_wipe_around(slot->buffer, slot->cut, stretch);
    slot->cut = (struct stretch){0};
    buffer_check(slot->buffer, stretch, roles[slot->role].name);
    buffer_wipe(slot->buffer);
    slot->id = 0;
    slot->cool_at = client->now + COOLING_MS;
    client->open--;
    tally_end(client, event);
}

/* A PUT whose TCP frame was cut may have written some of its bytes. */
static void note_cut(struct slot *slot, const struct efalnet_event *event)
{
    size_t start = event->offset, end = start + event->requested_length;

    if (event->status == 0 || end > slot->buffer.size)
        errx(EXIT_FAILURE, "an entry for one PUT has taken more");
    if (slot->cut.length) {
        start = MIN(start, slot->cut.offset);
        end = MAX(end, slot->cut.offset + slot->cut.length);
    }
    slot->cut = (struct stretch){start, end - start, NULL};
}

static void take_event(struct client *client, const struct efalnet_event *event)
{
    if (event->user_data >= client->slot_count || !event->id ||
        client->slots[event->user_data].id != event->id)
        errx(EXIT_FAILURE, "an event of type %u, with flags %#x, came after the final one",
             event->type, event->flags);
    if (event->flags & EFALNET_FINAL)
        finish(client, &client->slots[event->user_data], event);
    else if (event->type == EFALNET_EVENT_PUT)
        note_cut(&client->slots[event->user_data], event);
}

static void unlink_due(struct client *client, bool all_entries)
{
    for (unsigned i = 0; i < client->slot_count; i++) {
        struct slot *slot = &client->slots[i];

        if (!slot->id || slot->unlink_at == NO_TIME ||
            (client->now < slot->unlink_at && !all_entries))
            continue;
        efalnet_queue_unlink(client->net, slot->id); /* if it fails, the event is on its way */
        slot->unlink_at = NO_TIME;
        slot->due_at = client->now;
    }
}

static void check_none_lost(const struct client *client, int64_t due_before)
{
    for (unsigned i = 0; i < client->slot_count; i++) {
        const struct slot *slot = &client->slots[i];

        if (slot->id && slot->due_at <= due_before)
            errx(EXIT_FAILURE, "lost final event: %s, with %zu bytes, was not handed back",
                 roles[slot->role].name, slot->stretch.length);
    }
}

/*
 * A connection's life
 */

static size_t slot_span(enum bulk bulk)
{
    return longest[bulk] + BUFFER_SHIFT_MAX + 2 * BUFFER_MARGIN;
}

static int add_slots(struct client *client, enum role role)
{
    const unsigned *counts = roles[role].slots;
    size_t size =
        counts[BULK_SMALL] * slot_span(BULK_SMALL) + counts[BULK_LARGE] * slot_span(BULK_LARGE);
    struct efalnet_region *region;
    int status = efalnet_region_create(client->net, size, roles[role].region_flags, &region);

    if (status < 0)
        return status;
    uint8_t *next = efalnet_region_data(region);

    for (unsigned i = 0; i < counts[BULK_SMALL] + counts[BULK_LARGE]; i++) {
        enum bulk bulk = i < counts[BULK_SMALL] ? BULK_SMALL : BULK_LARGE;
        struct buffer buffer = {next + BUFFER_MARGIN, longest[bulk] + BUFFER_SHIFT_MAX};

        buffer_wipe(buffer);
        client->slots[client->slot_count++] =
            (struct slot){.role = role, .bulk = bulk, .region = region, .buffer = buffer};
        next += slot_span(bulk);
    }
    return 0;
}

static bool join(struct client *client)
{
    client->slot_count = 0;
    client->net = NULL;
    client->life = daemon_life(client);
    if (client->life % 2)
        return false;
    int status = efalnet_open(client->socket_path, &client->net);

    if (status == -ETIMEDOUT) /* the machine is loaded, or we were stopped */
        return false;
    for (enum role role = 0; role < ROLES && status == 0; role++)
        status = add_slots(client, role);
    if (status == 0)
        status = efalnet_set_lazy(client->net, FIRST_PORTAL + client->index, 1);
    if (status < 0)
        expect_kill(client, efalnet_error());
    return status == 0;
}

static int64_t monotonic_ms(void)
{
    return (int64_t)(monotonic_now() / MILLISECOND);
}

/* Takes events until the next beat at the latest. False once the daemon has gone. */
static bool take_events(struct client *client, int64_t time)
{
    struct efalnet_event events[32];
    int count =
        efalnet_wait(client->net, events, ARRAY_LENGTH(events), (int)(BEAT_MS - time % BEAT_MS));

    for (int i = 0; i < count; i++)
        take_event(client, &events[i]);
    if (count >= 0 || count == -EINTR)
        return true;
    expect_kill(client, efalnet_error());
    return false;
}

static void work(struct client *client)
{
    int64_t time = monotonic_ms();
    bool is_lazy = true;

    while (!atomic_load(&client->board->over) && take_events(client, time)) {
        unsigned rest = atomic_load(&client->board->rest);
        int64_t before = time;

        time = monotonic_ms();
        client->now += MIN(time - before, 2 * BEAT_MS);
        if (is_lazy == (rest != 0)) { /* at rest, late PUTs would wait for an entry for ever */
            is_lazy = !rest;
            if (efalnet_set_lazy(client->net, FIRST_PORTAL + client->index, is_lazy) < 0)
                expect_kill(client, efalnet_error());
        }
        unlink_due(client, rest);
        check_none_lost(client, client->now - LOST_AFTER_MS);
        if (!rest && time / BEAT_MS != before / BEAT_MS)
            start_beat(client);
        if (rest && !client->open && daemon_life(client) == client->life)
            atomic_store(&client->board->clients[client->index].rested, rest);
    }
    check_none_lost(client, NO_TIME);
    for (unsigned i = 0; i < client->slot_count; i++)
        check_idle(&client->slots[i]);
}

int main(int count, char **words)
{
    static struct client client;

    if (count != 5)
        errx(2, "usage: soak_client BOARD SOCKET INDEX SEED");
    client.board = mmap(NULL, sizeof *client.board, PROT_READ | PROT_WRITE, MAP_SHARED,
                        open(words[1], O_RDWR | O_CLOEXEC), 0);
    if (client.board == MAP_FAILED)
        err(EXIT_FAILURE, "%s", words[1]);
    client.socket_path = words[2];
    client.index = (unsigned)strtoul(words[3], NULL, 10) % CLIENTS;
    client.random = (struct random){strtoull(words[4], NULL, 10)};
    noise_init();

    while (!atomic_load(&client.board->over)) {
        if (join(&client))
            work(&client);
        efalnet_close(client.net);
        usleep(BEAT_MS * 1000);
    }
    return EXIT_SUCCESS;
}
