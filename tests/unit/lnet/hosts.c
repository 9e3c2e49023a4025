#include "hosts.h"

#include <fnmatch.h>
#include <stdio.h>

#define NIDS_MAX 8
#define MARKS "!~# "
#define PREFERRED_NET net_make(NET_TYPE_TCP, 5)
#define APPEND(text, ...) snprintf((text) + strlen(text), sizeof(text) - strlen(text), __VA_ARGS__)

struct error error;

static struct host hosts[4];
static size_t host_count;
static char sent[4096], result[sizeof reports.log];

const struct nid *at(const char *nid)
{
    static struct nid nids[64];
    static size_t next;
    char text[32];

    snprintf(text, sizeof text, "10.0.0.%.*s", (int)strcspn(nid, MARKS), nid);
    next = (next + 1) % ARRAY_LENGTH(nids);
    nids[next] = nid_named(text);
    return &nids[next];
}

static size_t read_nids(const char *text, struct nid *nids, char *marks)
{
    size_t count = 0;

    for (; *text; text += strspn(text, MARKS)) {
        char whole[32];
        int length = (int)strcspn(text, MARKS);

        snprintf(whole, sizeof whole, "10.0.0.%.*s", length, text);
        nids[count] = nid_named(whole);
        text += length;
        marks[count++] = *text;
    }
    return count;
}

#define SHORT(nid) (nid_text(nid).text + strlen("10.0.0."))

static uint32_t encode(const struct host *host, uint8_t bytes[PING_SIZE_MAX])
{
    struct nid nids[NIDS_MAX];
    char marks[NIDS_MAX];
    struct ping ping = {.features = host->features,
                        .count = (uint32_t)read_nids(host->nids, nids, marks)};

    for (size_t i = 0; i < ping.count; i++)
        ping.interfaces[i] = (struct ping_interface){.nid = nids[i], .up = marks[i] != '!'};
    uint32_t length = (uint32_t)ping_encode(&ping, bytes);

    return host->answers_badly ? 3 : length;
}

static struct host *find_owner(const struct nid *nid, char *mark)
{
    for (struct host *host = hosts; host < hosts + host_count; host++) {
        struct nid nids[NIDS_MAX];
        char marks[NIDS_MAX];

        for (size_t i = 0, count = read_nids(host->nids, nids, marks); i < count; i++) {
            *mark = marks[i];
            if (nid_equal(&nids[i], nid))
                return host;
        }
    }
    return NULL;
}

static void send_message(struct lnd_peer *to, struct lnet_message *message)
{
    const struct lnet_header *header = &message->header;
    bool is_ping = header->type == LNET_GET;
    bool is_push = header->type == LNET_PUT && header->put.portal == PING_PORTAL;
    uint8_t bytes[PING_SIZE_MAX];
    char mark;
    struct host *host = find_owner(&to->nid, &mark);

    APPEND(sent, "%s %u>%s; ",
           is_ping   ? "ping"
           : is_push ? "push"
                     : "put",
           to->queue->ni->nid.address[3], SHORT(&to->nid));
    if (!host || mark == '#') {
        lnet_message_undelivered(message, -EHOSTUNREACH);
        return;
    }
    if (is_push) {
        lnet_buffer_read(&message->buffer, bytes);
        cr_assert_null(ping_decode(bytes, message->buffer.length, &host->pushed));
    }
    if (mark != '~' && (is_ping || (is_push && !host->ignores_pushes))) {
        struct lnet_header response =
            response_to(header, is_ping ? encode(host, bytes) : header->payload_length);

        stub_receive(to, &response, bytes);
    }
    lnet_message_sent(message, 0);
}

static bool find_host(const struct lnet_node *lnet, const struct nid *nid, struct nid *host)
{
    (void)lnet;
    *host = nid_make(net_make(NET_TYPE_TCP, 0), nid->address, 4);
    return true;
}

void hosts_begin(const char *local_nids)
{
    static const struct lnet_lnd tcp = {
        .net_type = NET_TYPE_TCP, .title = "TCP", .fallback_key = "tcp_fallback"};
    static const struct lnet_lnd rdma = {
        .net_type = NET_TYPE_EFA, .title = "RDMA", .rank = LND_RANK_HIGH};
    struct nid nids[NIDS_MAX];
    char marks[NIDS_MAX];

    world_begin(0, NULL);
    node_create(&node, (struct lnet_settings){.transaction_timeout = TRANSACTION_TIMEOUT,
                                              .health_sensitivity = 100,
                                              .recovery_interval = SECOND,
                                              .discovery = true,
                                              .fallback = true});
    for (size_t i = 0, count = read_nids(local_nids, nids, marks); i < count; i++) {
        bool is_preferred = nid_net(&nids[i]) == PREFERRED_NET;

        stub = stub_ni_open(node.lnet,
                            (struct stub_options){.nid = nids[i],
                                                  .tunables = {.peer_credits = 8, .credits = 256},
                                                  .keeps_peers = true,
                                                  .send = send_message,
                                                  .ranks_as = is_preferred ? &rdma : &tcp});
        stub->lnd.find_host = is_preferred ? find_host : NULL;
    }
}

struct host *add_host(const char *nids)
{
    hosts[host_count] = (struct host){.nids = nids, .features = DISCOVERS};
    return &hosts[host_count++];
}

struct lnet_ni *ni_at(const char *nid)
{
    return lnet_node_find_ni(node.lnet, at(nid));
}

struct lnet_peer_ni *peer_ni_at(const char *nid)
{
    return lnet_peer_ni_find(node.lnet, at(nid));
}

struct lnd_peer *connection(uint8_t local, const char *nid)
{
    struct nid own = *at(nid);

    own.address[3] = local;
    return lnd_peer_get(lnet_node_find_ni(node.lnet, &own)->queues[0], at(nid));
}

int configure(const char *nids, bool multi_rail)
{
    struct nid list[NIDS_MAX];
    char marks[NIDS_MAX];

    return lnet_peer_configure(node.lnet, list, read_nids(nids, list, marks), multi_rail, &error);
}

struct outcome *put_to(const char *nid)
{
    struct lnet_operation_spec spec = node_operation(&node, at(nid), LNET_PUT, 0);

    spec.source = NULL;
    return node_run(&node, spec);
}

void push_from(const struct host *host, const char *nid)
{
    uint8_t bytes[PING_SIZE_MAX];
    struct lnd_peer *from = connection(1, nid);
    struct lnet_header push = request_from(at(nid), LNET_PUT, encode(host, bytes));

    push.destination = from->queue->ni->nid;
    push.put.portal = PING_PORTAL;
    push.match_bits = PING_MATCH_BITS;
    cr_assert_eq(stub_receive(from, &push, bytes), 0);
    run_until_idle();
}

void discover(const char *nid)
{
    lnet_discovery_start(node.lnet, at(nid));
    traffic();
}

void wait_for(nanos duration)
{
    for (nanos end = now + duration; now < end;)
        jump(MIN(end - now, end - now > 3 * SECOND ? SECOND : LNET_SWEEP_INTERVAL));
}

/* A timer that is set for now runs once the clock has moved. */
static void settle(void)
{
    for (int i = 0; i < 12; i++)
        jump(1);
    result[0] = 0;
}

static const char *take(char *text)
{
    settle();
    APPEND(result, "%s", text);
    *text = 0;
    return result;
}

const char *traffic(void)
{
    return take(sent);
}

const char *new_log(void)
{
    return take(reports.log);
}

const char *traffic_after(nanos delay)
{
    wait_for(delay - STEP);
    if (*sent)
        return "early";
    for (nanos end = now + 2 * STEP; now < end && !*sent;)
        jump(LNET_SWEEP_INTERVAL);
    return traffic();
}

const char *nids_of(const char *nid)
{
    const struct lnet_peer_ni *each;

    settle();
    if (!peer_ni_at(nid))
        return result;
    const struct nid primary = lnet_primary_nid(node.lnet, at(nid));

    APPEND(result, "%s:", SHORT(&primary));
    cds_list_for_each_entry(each, &peer_ni_at(nid)->peer->nis, peer_node)
        APPEND(result, " %s", SHORT(lnet_peer_ni_nid(each)));
    return result;
}

const char *paths_to(const char *nid)
{
    run_until_idle();
    const struct lnet_paths *paths = peer_ni_at(nid)->entry.to_node;

    result[0] = 0;
    for (uint32_t i = 0; paths && i < paths->count; i++)
        APPEND(result, "%s%u>%s%s", i ? " " : "", paths->path[i].source.address[3],
               SHORT(&paths->path[i].hop), paths->path[i].is_fallback ? " (fallback)" : "");
    return result;
}

void expect_match(const char *text, const char *pattern, int line)
{
    cr_expect_eq(fnmatch(pattern, text, 0), 0, "line %d: '%s', not '%s'", line, text, pattern);
}
