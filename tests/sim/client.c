#include "client.h"

#include "core.h"
#include "host.h"
#include "lnet/client.h"
#include "lnet/mem/region.h"
#include "rings.h"
#include "rules.h"

#include <errno.h>

#define JOBS_MAX 1024U
#define CLIENTS_MAX 256U
#define ARENA_SIZE (5U << 19)
#define GUARD 16U
#define TAPE_STRIDE 67U
#define TAPE_SIZE (ARENA_SIZE + JOBS_MAX * TAPE_STRIDE)
#define MATCH_SHIFT 8

/* A final event may wait for a READ's completion, a stalled thread, and the others of its key. */
#define LATENESS_MAX (30 * SECOND)

struct client {
    struct lnet_client lnet;
    struct rings *rings; /* NULL if it calls LNet itself */
    struct host *host;
    struct place *place;
    struct region {
        struct lnet_region lnet;
        struct client *client;
    } regions[2]; /* by whether it is the source */
    bool dying;
    unsigned regions_left; /* to be removed */
    unsigned live_jobs;
};

/* Where clients follow each other. Its memory is zero wherever no live job has a right to it. */
struct place {
    struct client *client;
    bool shares_source; /* else its payloads go through slabs */
    size_t used[2];
};

struct job {
    struct client *client;
    enum {
        PREPARED,
        LIVE,
        UNLINKED,
        ENDED,
    } state;
    bool is_entry;
    bool is_source;
    bool cancelled_early; /* before it was attached */
    bool must_succeed;
    struct lnet_buffer buffer;
    uint8_t *data;
    struct lnet_slice slices[2];
    uint32_t split; /* its bytes from here on come first in memory, as a second slice */
    int status;
    uint32_t length;   /* in the final event */
    unsigned aimed_at; /* by so many operations */

    struct lnet_me *attached;
    struct lnet_me_spec entry_spec;
    unsigned shares;
    unsigned failed_shares;

    struct lnet_operation *started;
    struct lnet_operation_spec spec;
    struct job *entry;
    nanos started_at;
    unsigned arrivals;
    uint32_t delivered_length;
};

static uint8_t arenas[HOSTS_MAX][CLIENTS_PER_HOST][2][ARENA_SIZE];
static struct place places[HOSTS_MAX][CLIENTS_PER_HOST];
static struct client clients[CLIENTS_MAX];
static unsigned client_count;
static struct job jobs[JOBS_MAX];
static unsigned job_count;
static unsigned timed_operations;

/*
 * A cut PUT's space is used again, perhaps before a client of the server has read its event. So
 * what it has left there is checked when its entry ends.
 */
static struct cut_put {
    const struct job *put;
    uint32_t offset;
} cut_puts[JOBS_MAX];
static unsigned cut_put_count;

/* Sources hold stretches of this, each from another offset. It has no zero. */
static uint8_t tape[TAPE_SIZE];

static unsigned id_of(const struct job *job)
{
    return (unsigned)(job - jobs);
}

static const uint8_t *bytes_of(const struct job *source)
{
    return tape + id_of(source) * TAPE_STRIDE;
}

static bool is_live(const struct job *job)
{
    return job->state == LIVE || job->state == UNLINKED;
}

static bool is_zero(const uint8_t *bytes, size_t length)
{
    return length == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, length - 1) == 0);
}

void clients_begin(void)
{
    struct random random = {0};

    for (size_t i = 0; !tape[TAPE_SIZE - 1]; i += sizeof(uint64_t)) {
        uint64_t word = random_next(&random) | UINT64_C(0x0101010101010101);

        memcpy(tape + i, &word, sizeof word);
    }
    memset(places, 0, sizeof places);
    client_count = job_count = timed_operations = cut_put_count = 0;
}

/* The longest contiguous run of the job's bytes that begins at `offset` and ends by `end`. */
static struct lnet_slice run_at(const struct job *job, uint32_t offset, uint32_t end)
{
    if (offset >= job->split)
        return (struct lnet_slice){.data = job->data + offset - job->split, .length = end - offset};
    return (struct lnet_slice){.data = job->data + job->buffer.length - job->split + offset,
                               .length = MIN(end, job->split) - offset};
}

/* A transfer that failed may have moved any part of its bytes. Leaves the memory zero again. */
static void take_run(const struct job *operation, struct lnet_slice run, const uint8_t *expected,
                     int status)
{
    uint8_t *bytes = run.data;
    bool right = memcmp(bytes, expected, run.length) == 0 || (status && is_zero(bytes, run.length));
    size_t at = 0;

    while (!right && at < run.length && (bytes[at] == expected[at] || (status && bytes[at] == 0)))
        at++;
    CHECK(right || at == run.length, "wrong byte: byte %zu of %zu that job %u moved", at,
          run.length, id_of(operation));
    memset(bytes, 0, run.length);
}

static void take_bytes(const struct job *operation, const struct job *holder, uint32_t offset,
                       const uint8_t *expected, uint32_t length, int status)
{
    for (size_t done = 0; done < length;) {
        struct lnet_slice run = run_at(holder, offset + (uint32_t)done, offset + length);

        take_run(operation, run, expected + done, status);
        done += run.length;
    }
}

static uint32_t length_that_fits(const struct job *operation, uint32_t offset)
{
    const struct job *entry = operation->entry;
    uint32_t room = entry->buffer.length - MIN(offset, entry->buffer.length);

    if (entry->entry_spec.max_size)
        room = MIN(room, entry->entry_spec.max_size);
    return MIN(operation->buffer.length, room);
}

static void take_put(struct job *entry, const struct lnet_event *event)
{
    struct job *put = &jobs[event->header_data % JOBS_MAX];

    CHECK(event->header_data < job_count && put->entry == entry && put->spec.type == LNET_PUT,
          "isolation: entry %u has taken a PUT that was meant for another", id_of(entry));
    /* TCP resends a frame that a reset has cut short, and the copy may end before the original. */
    CHECK(put->arrivals == 0 || event->status, "duplicate: job %u has arrived twice", id_of(put));
    uint32_t length = length_that_fits(put, event->offset);

    CHECK(!entry->entry_spec.manage_remote || event->offset == put->spec.offset,
          "wrong byte: job %u has arrived at offset %u", id_of(put), event->offset);
    CHECK(event->status || event->length == length, "wrong byte: job %u has moved %u, not %u",
          id_of(put), event->length, length);
    if (event->status && entry->client->rings) {
        CHECK(cut_put_count < ARRAY_LENGTH(cut_puts), "too many PUTs are cut");
        cut_puts[cut_put_count++] = (struct cut_put){put, event->offset};
    } else {
        take_bytes(put, entry, event->offset, bytes_of(put), length, event->status);
    }
    if (event->status == 0) {
        put->arrivals++;
        put->delivered_length = event->length;
    }
}

/* Clears the bytes that they have moved, and leaves any other. Such an entry has one slice. */
static void take_cut_puts(const struct job *entry)
{
    for (const struct cut_put *cut = cut_puts; cut < cut_puts + cut_put_count; cut++) {
        uint32_t length = cut->put->entry == entry ? length_that_fits(cut->put, cut->offset) : 0;

        for (uint32_t i = 0; i < length; i++) {
            if (entry->data[cut->offset + i] == bytes_of(cut->put)[i])
                entry->data[cut->offset + i] = 0;
        }
    }
}

static void take_share(struct job *entry, const struct lnet_event *event)
{
    uint32_t threshold = entry->entry_spec.threshold;

    CHECK(event->kind == (entry->is_source ? LNET_EVENT_GET : LNET_EVENT_PUT) &&
              event->match_bits >> MATCH_SHIFT == id_of(entry),
          "isolation: entry %u has taken what it does not match", id_of(entry));
    entry->shares++;
    entry->failed_shares += event->status != 0;
    CHECK(entry->shares - entry->failed_shares <= entry->aimed_at &&
              (!threshold ||
               entry->shares - (entry->is_source ? 0 : entry->failed_shares) <= threshold),
          "duplicate: entry %u has taken too many messages", id_of(entry));
    if (event->kind == LNET_EVENT_PUT)
        take_put(entry, event);
}

static void take_reply(struct job *get, const struct lnet_event *event)
{
    if (!get->entry || get->entry->state == PREPARED) {
        CHECK(event->status, "isolation: job %u has a reply from no entry", id_of(get));
        return;
    }
    uint32_t length = length_that_fits(get, get->spec.offset);

    CHECK(event->status || event->length == length, "wrong byte: job %u has fetched %u, not %u",
          id_of(get), event->length, length);
    take_bytes(get, get, 0, bytes_of(get->entry) + get->spec.offset, length, event->status);
}

static void end_operation(struct job *job, const struct lnet_event *event)
{
    enum lnet_event_kind kind = job->spec.ack ? LNET_EVENT_ACK : LNET_EVENT_SEND;

    CHECK(event->kind == (job->spec.type == LNET_GET ? LNET_EVENT_REPLY : kind),
          "final event: job %u ends with the wrong kind", id_of(job));
    CHECK(!job->must_succeed || event->status == 0, "progress: job %u fails without a cause: %s",
          id_of(job), strerror(-event->status));
    if (job->spec.timeout != NEVER) {
        CHECK(sim.now - job->started_at < job->spec.timeout + LATENESS_MAX,
              "final event: job %u ends long after its time-out", id_of(job));
        timed_operations--;
    }
    if (job->spec.type == LNET_GET)
        take_reply(job, event);
    sim.tallies[event->status ? TALLY_FAILURES : TALLY_SUCCESSES]++;
    sim.tallies[TALLY_TIME_OUTS] += event->status == -ETIMEDOUT;
}

static void take_back_buffer(struct job *job)
{
    const struct lnet_buffer *buffer = &job->buffer;

    if (job->is_source) {
        CHECK(!rules_may_read(job->data, buffer->length),
              "after the end: a peer can still read the buffer of job %u", id_of(job));
        take_bytes(job, job, 0, bytes_of(job), buffer->length, 0);
        return;
    }
    for (unsigned rail = 0; rail < RAILS_MAX; rail++) {
        const struct device *device = host_adapter(job->client->host, rail)->device;

        CHECK(!device || !device_may_write(device, job->data, buffer->length),
              "after the end: a READ can still write the buffer of job %u", id_of(job));
    }
    CHECK(!rc_peer_may_write(job->data, buffer->length),
          "after the end: a peer can still write the buffer of job %u", id_of(job));
    take_cut_puts(job);
    CHECK(is_zero(job->data, buffer->length), "wrong byte: job %u holds what no event names",
          id_of(job));
}

/* The place is free once both regions are. */
static void region_removed(struct lnet_region *region)
{
    struct client *client = CONTAINER_OF(region, struct region, lnet)->client;

    if (--client->regions_left == 0)
        client->place->client = NULL;
}

static void remove_regions(void *argument)
{
    struct client *client = argument;

    if (client->place->client != client || client->regions_left)
        return;
    if (client->rings) {
        rings_hang_up(client->rings);
        client->place->client = NULL;
        return;
    }
    struct lnet_node *node = client->host->node;

    if (!node->halted)
        world_enter(node->control);
    client->regions_left = 2;
    for (unsigned i = 0; i < 2; i++)
        lnet_region_remove(node, &node->control->loop, &client->regions[i].lnet, region_removed);
}

static void leave_if_done(struct client *client)
{
    if (client->dying && client->live_jobs == 0)
        sim_after(draw_time(MICROSECOND, MILLISECOND), remove_regions, client);
}

static void deliver(struct lnet_client *lnet, const struct lnet_event *event)
{
    static const char *const kinds[] = {"", "GET", "PUT", "REPLY", "ACK", "SEND", "UNLINK"};
    struct client *client = CONTAINER_OF(lnet, struct client, lnet);
    struct job *job = &jobs[event->tag % JOBS_MAX];

    TRACE("%c: job %u has %s%s, %u bytes: %s", client->host->name, event->tag,
          event->final ? "its final " : "an event, ", kinds[event->kind], event->length,
          strerror(-event->status));
    CHECK(event->tag < job_count && job->client == client,
          "isolation: another client gets an event of job %u", event->tag);
    CHECK(is_live(job), "final event: job %u has an event after it", event->tag);
    CHECK(client->rings || world.running == &lnet->home->loop || client->host->node->halted,
          "isolation: an event of job %u comes on another thread", event->tag);
    if (job->is_entry && event->kind != LNET_EVENT_UNLINK)
        take_share(job, event);
    else if (!job->is_entry && event->final)
        end_operation(job, event);
    if (!event->final)
        return;
    take_back_buffer(job);
    job->state = ENDED;
    job->status = event->status;
    job->length = event->length;
    client->live_jobs--;
    leave_if_done(client);
}

struct client *client_at(struct host *host, unsigned place)
{
    struct place *where = &places[host - world.hosts][place];

    if (where->client)
        return where->client->dying ? NULL : where->client;
    if (!host_is_up(host) || client_count == CLIENTS_MAX)
        return NULL;
    struct client *client = &clients[client_count];

    *client = (struct client){.host = host, .place = where};
    client->lnet.home = &host->node->workers[draw(host->plan.settings.workers)];
    client->lnet.deliver = deliver;
    bool uses_server = host->server && place == CLIENTS_PER_HOST - 1;

    /* The server may still hold the regions of the last client here, so they must be alike. */
    if (!uses_server || !where->used[true])
        where->shares_source = one_in(2);
    if (uses_server)
        client->rings =
            rings_open(host->socket_path, arenas[host - world.hosts][place][0],
                       arenas[host - world.hosts][place][1], ARENA_SIZE, where->shares_source);
    for (unsigned i = 0; i < 2; i++) {
        client->regions[i].client = client;
        lnet_region_init(&client->regions[i].lnet, LNET_MEMORY_MEMFD,
                         i && where->shares_source ? LNET_EXPOSE_TO_ALL : LNET_EXPOSE_NEVER,
                         arenas[host - world.hosts][place][i], ARENA_SIZE);
    }
    client_count++;
    return where->client = client;
}

void client_kill(struct client *client)
{
    TRACE("%c: client %td goes", client->host->name, client - clients);
    client->dying = true;
    leave_if_done(client);
    if (client->rings && one_in(2)) { /* the server has to unlink what is left */
        rings_hang_up(client->rings);
        return;
    }
    for (struct job *job = jobs; job < jobs + job_count; job++) {
        if (job->client == client)
            job_unlink(job);
    }
}

void client_set_congested(struct client *client, bool congested)
{
    if (client->dying)
        return;
    TRACE("%c: client %td %s", client->host->name, client - clients,
          congested ? "stops reading" : "reads again");
    world_enter(client->lnet.home);
    if (client->rings)
        rings_pause(client->rings, congested);
    else
        lnet_client_set_congested(&client->lnet, congested);
}

static struct client *server_client_of(const struct host *host)
{
    struct client *client = places[host - world.hosts][CLIENTS_PER_HOST - 1].client;

    return client && client->rings ? client : NULL;
}

void clients_poll(struct host *host)
{
    struct client *client = server_client_of(host);

    if (client)
        rings_poll(client->rings, &client->lnet);
}

static bool servers_have_caught_up(void)
{
    for (unsigned i = 0; i < world.host_count; i++) {
        const struct client *client = server_client_of(&world.hosts[i]);

        if (client && !rings_are_drained(client->rings))
            return false;
    }
    return true;
}

void clients_await_servers(void)
{
    CHECK(world_run_until(servers_have_caught_up, RECOVERY_TIME),
          "progress: a server takes no commands");
}

void clients_dismiss(struct host *host)
{
    for (unsigned i = 0; i < CLIENTS_PER_HOST; i++) {
        struct client *client = places[host - world.hosts][i].client;

        if (client && !client->dying)
            client_kill(client);
    }
}

void clients_remove(struct host *host)
{
    clients_poll(host);
    for (struct job *job = jobs; job < jobs + job_count; job++)
        CHECK(job->client->host != host || !is_live(job),
              "final event: job %u has had none, and its node has halted", id_of(job));
    for (unsigned i = 0; i < CLIENTS_PER_HOST; i++) {
        if (places[host - world.hosts][i].client)
            remove_regions(places[host - world.hosts][i].client);
    }
}

static void split_buffer(struct job *job, uint32_t split)
{
    job->split = split;
    job->slices[0] = run_at(job, 0, split);
    job->slices[1] = run_at(job, split, job->buffer.length);
    job->slices[0].region = job->slices[1].region = job->buffer.slices->region;
    job->buffer = (struct lnet_buffer){.slices = job->slices, .length = job->buffer.length};
}

static struct job *create_job(struct client *client, bool is_source, uint32_t length)
{
    struct lnet_region *region = &client->regions[is_source].lnet;
    size_t *used = &client->place->used[is_source];

    if (job_count == JOBS_MAX || *used + length + GUARD > ARENA_SIZE)
        return NULL;
    jobs[job_count] = (struct job){
        .client = client,
        .is_source = is_source,
        .buffer = lnet_region_buffer(region, *used, length),
        .data = region->whole.data + *used,
        .status = -EINPROGRESS,
    };
    *used += length + GUARD;
    if (length > 1 && !client->rings && one_in(world.split_rate))
        split_buffer(&jobs[job_count], 1 + draw(length - 1));
    return &jobs[job_count++];
}

static void begin_job(struct job *job)
{
    uint32_t rest = job->buffer.length - job->split;

    if (job->is_source) {
        memcpy(job->data + rest, bytes_of(job), job->split);
        memcpy(job->data, bytes_of(job) + job->split, rest);
    }
    job->state = LIVE;
    job->client->live_jobs++;
    world_enter(job->client->lnet.home);
}

struct job *entry_prepare(struct client *client, const struct lnet_me_spec *spec)
{
    struct job *job = create_job(client, spec->allow_get, spec->buffer.length);

    if (!job)
        return NULL;
    job->is_entry = true;
    job->entry_spec = *spec;
    job->entry_spec.tag = id_of(job);
    job->entry_spec.buffer = job->buffer;
    job->entry_spec.match_bits = id_of(job) << MATCH_SHIFT;
    return job;
}

void entry_attach(struct job *entry)
{
    if (entry->client->dying || entry->cancelled_early)
        return;
    TRACE("%c: job %u is an entry of %u bytes on portal %u, for client %td",
          entry->client->host->name, id_of(entry), entry->buffer.length, entry->entry_spec.portal,
          entry->client - clients);
    begin_job(entry);
    if (entry->client->rings)
        rings_attach(entry->client->rings, &entry->entry_spec);
    else
        entry->attached = lnet_me_attach(&entry->client->lnet, &entry->entry_spec);
}

struct job *operation_start(struct client *client, const struct lnet_operation_spec *spec,
                            struct job *entry, bool must_succeed)
{
    struct job *job = create_job(client, spec->type == LNET_PUT, spec->buffer.length);

    if (!job)
        return NULL;
    job->spec = *spec;
    job->spec.tag = id_of(job);
    job->spec.header_data = id_of(job);
    job->spec.buffer = job->buffer;
    job->spec.match_bits = id_of(entry ? entry : job) << MATCH_SHIFT;
    job->entry = entry;
    job->started_at = sim.now;
    job->must_succeed = must_succeed;
    if (entry)
        entry->aimed_at++;
    timed_operations += spec->timeout != NEVER;
    TRACE("%c: job %u is a %s of %u bytes to %s, bits %jx, by client %td", client->host->name,
          id_of(job), lnet_type_name(spec->type), job->buffer.length, nid_text(spec->target).text,
          job->spec.match_bits, client - clients);
    begin_job(job);
    if (client->rings) {
        rings_start(client->rings, &job->spec);
        return job;
    }
    job->started = lnet_operation_create(&client->lnet);
    lnet_operation_start(job->started, &job->spec);
    return job;
}

void job_unlink(struct job *job)
{
    job->cancelled_early = job->state == PREPARED;
    if (job->state != LIVE)
        return;
    TRACE("%c: job %u is unlinked", job->client->host->name, id_of(job));
    job->state = UNLINKED;
    world_enter(job->client->lnet.home);
    if (job->client->rings)
        rings_unlink(job->client->rings, id_of(job));
    else if (job->is_entry)
        lnet_me_unlink(job->attached);
    else
        lnet_operation_cancel(job->started);
}

struct job *job_draw_recent(void)
{
    return job_count ? &jobs[job_count - 1 - draw(MIN(job_count, 6))] : NULL;
}

int job_status(const struct job *job)
{
    return job->status;
}

bool operations_have_ended(void)
{
    return timed_operations == 0;
}

void jobs_unlink_all(void)
{
    for (unsigned i = 0; i < job_count; i++)
        job_unlink(&jobs[i]);
}

void clients_check_access(const uint8_t *memory, size_t length, const char *does)
{
    if ((uintptr_t)memory - (uintptr_t)arenas >= sizeof arenas)
        return;
    for (const struct job *job = jobs + job_count; job-- > jobs;) {
        if (memory >= job->data && memory + length <= job->data + job->buffer.length) {
            CHECK(is_live(job), "after the end: a device %s the buffer of job %u", does,
                  id_of(job));
            return;
        }
    }
    sim_fail("isolation: a device %s outside any one buffer", does);
}

void clients_check_remote_key(const uint8_t *memory, size_t length)
{
    uintptr_t offset = (uintptr_t)memory - (uintptr_t)arenas;
    uintptr_t place = offset / sizeof arenas[0][0];

    CHECK(offset >= sizeof arenas ||
              (offset / ARENA_SIZE % 2 == 1 && offset % ARENA_SIZE + length <= ARENA_SIZE &&
               places[place / CLIENTS_PER_HOST][place % CLIENTS_PER_HOST].shares_source),
          "isolation: a key lets peers read beyond one shared source region");
}

/* What its final event has told the sender must be what the receiver has seen. */
static void check_put(const struct job *put)
{
    if (put->status == 0 && (put->spec.ack || put->must_succeed))
        CHECK(put->arrivals && (!put->spec.ack || put->length == put->delivered_length),
              "final event: job %u has succeeded, but has not arrived so", id_of(put));
    CHECK(put->arrivals == 0 || (put->status != -EHOSTUNREACH && put->status != -ENODATA),
          "final event: job %u has arrived, but was told that it has not", id_of(put));
}

void clients_end(void)
{
    for (unsigned i = 0; i < client_count; i++) {
        if (clients[i].rings)
            rings_free(clients[i].rings);
    }
    for (const struct job *job = jobs; job < jobs + job_count; job++) {
        if (!job->is_entry && job->spec.type == LNET_PUT)
            check_put(job);
        CHECK(is_zero(job->data, job->buffer.length + GUARD),
              "after the end: the buffer of job %u, or its neighbourhood, was written to",
              id_of(job));
    }
}
