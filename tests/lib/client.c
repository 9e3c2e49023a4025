#include "lib/client.h"

/* What assert_healthy() uses: a portal, and the end of the sink. */
#define HEALTH_PORTAL 49
#define HEALTH_SINK (SINK_SIZE - BULK)

void fill_pattern(void *data, size_t length, uint64_t seed)
{
    uint64_t word = seed;

    for (size_t at = 0; at < length; at += sizeof word) {
        word = word * 6364136223846793005U + 1442695040888963407U;
        memcpy((uint8_t *)data + at, &word, MIN(sizeof word, length - at));
    }
}

const char *pattern_file(const char *name, size_t length)
{
    void *data = zeroed(length + 1);

    fill_pattern(data, length, length);
    return scratch_write(name, data, length);
}

void assert_same_files(const char *path, const char *other_path)
{
    size_t length;
    size_t other_length;
    const char *data = file_read(path, &length);
    const char *other = file_read(other_path, &other_length);

    cr_assert(length == other_length && memcmp(data, other, length) == 0,
              "%s (%zu bytes) differs from %s (%zu)", path, length, other_path, other_length);
}

struct client *client_open(struct daemon *daemon)
{
    return client_connect(daemon, 0);
}

struct client *client_connect(struct daemon *daemon, uint32_t flags)
{
    static uint64_t seed;
    struct client *client = zeroed(sizeof *client);

    client->daemon = daemon;
    client->nid = daemon_nid(daemon, device_net);
    client->net = daemon_connect(daemon, flags);
    MUST(efalnet_region_create(client->net, SINK_OFFSET + SINK_SIZE,
                               EFALNET_REGION_SOURCE | EFALNET_REGION_SINK, &client->region));
    client->source = efalnet_region_data(client->region);
    client->sink = client->source + SINK_OFFSET;
    fill_pattern(client->source, SINK_OFFSET, ++seed);
    return client;
}

struct client *client_start(unsigned workers)
{
    return client_open(daemon_start((struct daemon_options){.workers = workers}));
}

efalnet_id client_queue_entry(struct client *client, struct efalnet_entry entry)
{
    entry.region = client->region;
    entry.portal = entry.portal ? entry.portal : PORTAL;
    return MUST(efalnet_queue_attach(client->net, &entry));
}

efalnet_id client_attach(struct client *client, struct efalnet_entry entry)
{
    efalnet_id id = client_queue_entry(client, entry);

    MUST(efalnet_sync(client->net));
    return id;
}

static struct efalnet_transfer *aim(struct efalnet_transfer *transfer, const struct client *from,
                                    const struct client *to)
{
    transfer->region = from->region;
    transfer->target = to->nid;
    transfer->portal = transfer->portal ? transfer->portal : PORTAL;
    return transfer;
}

efalnet_id client_put(struct client *from, const struct client *to, struct efalnet_transfer put)
{
    return MUST(efalnet_queue_put(from->net, aim(&put, from, to)));
}

efalnet_id client_get(struct client *from, const struct client *to, struct efalnet_transfer get)
{
    return MUST(efalnet_queue_get(from->net, aim(&get, from, to)));
}

struct efalnet_event client_next(struct client *client)
{
    struct efalnet_event event;

    if (MUST(efalnet_wait(client->net, &event, 1, PATIENCE_MS)) == 0)
        cr_assert_fail("no event came. The log:\n%s", daemon_log(client->daemon));
    return event;
}

struct efalnet_event client_expect(struct client *client, uint16_t type, int status,
                                   const char *file, int line)
{
    struct efalnet_event event = client_next(client);

    if (event.type != type || event.status != status)
        cr_assert_fail("%s:%d: event %u with status %d, not %u with %d. The log:\n%s", file, line,
                       event.type, event.status, type, status, daemon_log(client->daemon));
    return event;
}

void assert_no_event(struct client *client)
{
    struct efalnet_event event = {0};

    MUST(efalnet_sync(client->net));
    cr_assert_eq(efalnet_wait(client->net, &event, 1, 0), 0, "event %u came, with status %d",
                 event.type, event.status);
}

static void assert_put_arrives(struct client *from, struct client *to, uint32_t length)
{
    memset(to->sink + HEALTH_SINK, 0, length);
    client_attach(to, (struct efalnet_entry){.offset = SINK_OFFSET + HEALTH_SINK,
                                             .length = length,
                                             .portal = HEALTH_PORTAL,
                                             .threshold = 1,
                                             .flags = EFALNET_ALLOW_PUT | EFALNET_AUTO_UNLINK});
    client_put(
        from, to,
        (struct efalnet_transfer){.length = length, .portal = HEALTH_PORTAL, .flags = EFALNET_ACK});
    cr_assert_eq(EXPECT_EVENT(from, ACK, 0).length, length);
    cr_assert_eq(memcmp(EXPECT_EVENT(to, PUT, 0).data, from->source, length), 0);
}

static void assert_get_arrives(struct client *from, struct client *to, uint32_t length)
{
    memset(from->sink + HEALTH_SINK, 0, length);
    client_attach(to, (struct efalnet_entry){.length = length,
                                             .portal = HEALTH_PORTAL,
                                             .threshold = 1,
                                             .flags = EFALNET_ALLOW_GET | EFALNET_AUTO_UNLINK});
    client_get(from, to,
               (struct efalnet_transfer){
                   .offset = SINK_OFFSET + HEALTH_SINK, .length = length, .portal = HEALTH_PORTAL});
    cr_assert_eq(memcmp(EXPECT_EVENT(from, REPLY, 0).data, to->source, length), 0);
    cr_assert_eq(EXPECT_EVENT(to, GET, 0).length, length);
}

void assert_healthy(struct client *from, struct client *to)
{
    assert_put_arrives(from, to, 100);
    assert_put_arrives(from, to, BULK);
    assert_get_arrives(from, to, 100);
    assert_get_arrives(from, to, BULK);
}

bool is_zero(const uint8_t *data, size_t length)
{
    return length == 0 || (data[0] == 0 && memcmp(data, data + 1, length - 1) == 0);
}

bool same_nid(const struct efalnet_nid *nid, const struct efalnet_nid *other)
{
    return memcmp(nid, other, sizeof *nid) == 0;
}

json_t *connection_of(const struct daemon *daemon, const char *role)
{
    json_t *connections = json_at(daemon_show(daemon, "conn show"), "conn");
    size_t index = 0;

    while (strcmp(text_at(connections, text_of("%zu/role", index)), role) != 0)
        index++;
    return json_array_get(connections, index);
}

void await_drained(const struct daemon *daemon)
{
    AWAIT(statistic(daemon, "msgs_alloc") == 0 && statistic(daemon, "rst_alloc") == 0);
}

int put_from_region(struct efalnet *net, struct efalnet_region *region, struct efalnet_nid target)
{
    const struct efalnet_transfer put = {
        .region = region, .length = EFALNET_MTU, .target = target, .portal = PORTAL + 9};

    struct efalnet_event event;

    MUST(efalnet_queue_put(net, &put));
    cr_assert_eq(efalnet_wait(net, &event, 1, PATIENCE_MS), 1);
    return event.status;
}
