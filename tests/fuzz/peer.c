/* The imaginary peers, at the level of LNet messages. */
#include "node.h"

#define REQUESTS_KEPT 16U

enum listing {
    HIDES_EFA = 1 << 0,
    HIDES_TCP = 1 << 1,
    CLAIMS_NEIGHBOUR = 1 << 2,
    EFA_IS_DOWN = 1 << 3,
    SINGLE_RAIL = 1 << 4,
    NO_DISCOVERY = 1 << 5,
    SEQUENCE_SHIFT = 6,
};

static struct request {
    struct lnet_header header;
    const struct lnet_ni *ni; /* a routed request leaves on any of its gateway's networks */
    void *way;                /* NULL once it has had its honest response */
} requests[REQUESTS_KEPT];
static unsigned request_count;

void peers_begin(void)
{
    memset(requests, 0, sizeof requests);
    request_count = 0;
    for (unsigned i = 0; i < PEERS; i++)
        world.peers[i].epoch = 1000;
}

struct peer *peer_with_nid(const struct nid *nid)
{
    for (struct peer *peer = world.peers; peer < world.peers + PEERS; peer++) {
        if (nid_equal(nid, &peer->efa) || nid_equal(nid, &peer->tcp))
            return peer;
    }
    return NULL;
}

/* It restarts, with a later or an earlier clock, or lists other things. */
void peer_change(struct input *input)
{
    uint8_t what = take8(input);
    struct peer *peer = &world.peers[what & 1];

    if (what & 2) {
        peer->listing = take8(input);
    } else {
        peer->epoch += what & 4 ? -3 : 2;
        peer->has_shaken_hands = false;
    }
}

static void list(struct ping *ping, struct ping_interface interface)
{
    if (interface.nid.type)
        ping->interfaces[ping->count++] = interface;
}

static void attach_ping(struct message *message, const struct peer *peer)
{
    static uint8_t bytes[PING_SIZE_MAX];
    static struct ping ping;
    const struct peer *neighbour = &world.peers[peer == world.peers];
    unsigned listing = peer->listing;

    ping.features = PING_NI_STATUS | (listing & SINGLE_RAIL ? 0 : PING_MULTI_RAIL) |
                    (listing & NO_DISCOVERY ? 0 : PING_DISCOVERY);
    ping.pid = LNET_PID;
    ping.sequence = 1 + (listing >> SEQUENCE_SHIFT);
    ping.count = 0;
    if (!(listing & HIDES_TCP))
        list(&ping, (struct ping_interface){.nid = peer->tcp, .up = true});
    if (!(listing & HIDES_EFA)) {
        struct ping_interface efa = {peer->efa, !(listing & EFA_IS_DOWN), .has_metadata = true};

        efa_metadata_encode(&peer->address, efa.metadata);
        list(&ping, efa);
    }
    if (listing & CLAIMS_NEIGHBOUR)
        list(&ping, (struct ping_interface){.nid = world.efa ? neighbour->efa : neighbour->tcp});
    message->header.payload_length = (uint32_t)ping_encode(&ping, bytes);
    message->payload = bytes;
}

void peer_hear(const struct lnet_ni *ni, const struct lnet_header *header, void *way)
{
    if (!lnet_node_find_ni(world.node, &header->source)) {
        REQUIRE(world.router_memory);
        if (header->payload_length >= BULK_MIN && !trial.tainted)
            trial.reached |= header->destination.type == NET_TYPE_EFA ? BULK_FORWARDED_TO_EFA
                                                                      : BULK_FORWARDED_TO_TCP;
    }
    if (header->type == LNET_GET ||
        (header->type == LNET_PUT && !lnet_handle_is_none(&header->handle)))
        requests[request_count++ % REQUESTS_KEPT] = (struct request){*header, ni, way};
}

/* A REPLY does not say what it answers, so a handle tells whether it holds ping data. */
void peer_check_payload(const struct lnet_header *header, const uint8_t *bytes, size_t length)
{
    if (world.sends_any_payload || (world.router_memory && trial.tainted))
        return;
    if (header->type == LNET_REPLY && nid_equal(&header->source, &header->destination))
        return; /* the node may have pinged itself, and the client checks its own sinks */
    if (header->type == LNET_PUT ? header->put.portal != PING_PORTAL
                                 : !trial.tainted && header->handle.object != PING_PORTAL)
        REQUIRE(is_from_pattern(bytes, length));
}

static struct message response_to(const struct lnet_header *request, uint32_t length)
{
    const struct peer *peer = peer_with_nid(&request->destination);
    struct message response = {
        .header = {.destination = request->source,
                   .source = request->destination,
                   .destination_pid = LNET_PID,
                   .source_pid = LNET_PID,
                   .type = request->type == LNET_GET ? LNET_REPLY : LNET_ACK,
                   .handle = request->handle,
                   .match_bits = request->match_bits},
        .payload = pattern(),
    };

    if (request->type != LNET_GET)
        response.header.ack.length = length;
    else if (request->get.portal == PING_PORTAL && peer)
        attach_ping(&response, peer);
    else
        response.header.payload_length = length;
    return response;
}

void *peer_respond(const struct lnet_ni *ni, struct message *response)
{
    for (struct request *request = requests; request < requests + REQUESTS_KEPT; request++) {
        const struct lnet_header *header = &request->header;
        void *way = request->way;

        if (!way || request->ni != ni)
            continue;
        request->way = NULL;
        *response = response_to(header, header->type == LNET_GET ? header->get.sink_length
                                                                 : header->payload_length);
        return way;
    }
    return NULL;
}

/* For a router, a byte chooses a request's destination, and may forge its source. */
static void readdress(struct input *input, struct lnet_header *header)
{
    const struct nid large = nid_make(nid_net(&world.remote), (const uint8_t[16])HOST6(9), 16);
    const struct nid unrouted = nid_make(net_make(NET_TYPE_TCP, 2), (const uint8_t[4])HOST(9), 4);
    const struct nid others[] = {
        world.peers[0].efa, world.peers[1].efa, world.peers[0].tcp,
        world.peers[1].tcp, world.remote,       large,
        unrouted,
    };
    uint8_t choice = take8(input);

    if (choice & 7)
        header->destination = others[(choice & 7) - 1];
    if (choice & 7 && choice >> 5)
        header->source = others[(choice >> 5) - 1];
}

/* The bits of `how` are: GET, response, ping, portal, match bits, no ACK, offset. */
struct message peer_compose(struct input *input, struct peer *peer, const struct lnet_ni *ni)
{
    uint8_t how = take8(input);
    uint32_t length = take_size(input);
    uint32_t offset = how & 64 ? take_size(input) : 0;
    uint32_t portal = how & 4 ? PING_PORTAL : 1U + (how >> 3 & 1);
    struct message message = {
        .header = {.destination = ni->nid,
                   .source = ni == world.efa ? peer->efa : peer->tcp,
                   .destination_pid = LNET_PID,
                   .source_pid = LNET_PID,
                   .type = how & 1 ? LNET_GET : LNET_PUT,
                   .handle = how & 32 ? LNET_NO_HANDLE : (struct lnet_handle){1, portal},
                   .match_bits = how & 4 ? PING_MATCH_BITS : how >> 4 & 1},
        .payload = pattern(),
    };
    struct lnet_header *header = &message.header;

    if (how & 2)
        return response_to(&requests[(request_count - 1 - (how >> 2)) % REQUESTS_KEPT].header,
                           length);
    if (world.router_memory)
        readdress(input, header);
    if (header->type == LNET_GET) {
        header->handle = (struct lnet_handle){1, portal};
        header->get.portal = portal;
        header->get.offset = offset;
        header->get.sink_length = length;
        return message;
    }
    header->put.portal = portal;
    header->put.offset = offset;
    header->payload_length = length;
    if (portal == PING_PORTAL)
        attach_ping(&message, peer);
    return message;
}
