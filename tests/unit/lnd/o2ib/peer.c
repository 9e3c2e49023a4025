/* The scripted peer: an RC device whose workers the world steps. */
#include "support.h"

_Static_assert(sizeof(struct wire) == 4096 && offsetof(struct wire, request.sink) == 128 &&
                   offsetof(struct wire, ack.sink.fragments[1]) == 84 &&
                   sizeof(struct wire_reject) == 24,
               "the kernel's layout");

struct scripted_peer peer;

static struct {
    struct worker worker;
    struct worker lost_worker; /* for the connection that it loses */
    struct rc_device *device;
    struct rc_cq *cq;
    struct rc_cq *lost_cq;
    struct verbs_region region;
    struct wire connreq;
    struct link *links[80];
    size_t link_count;
} own;

static bool costs_credit(uint8_t type)
{
    return type == 0xd1 || type == 0xd2 || type == 0xd6;
}

static void take_connack(struct link *link)
{
    struct wire connack;

    memcpy(&connack, link->answer.bytes, 56);
    cr_assert(connack.type == O2IB_CONNACK && connack.length == 56 && connack.source_incarnation);
    link->head.target_incarnation = connack.source_incarnation;
    link->head.parameters = connack.parameters;
    link->depth = link->credits = link->node_credits = connack.parameters.depth;
}

static void established(void *context, const struct rc_private_data *data)
{
    struct link *link = context;

    link->is_established = true;
    link->answer = *data;
    if (link->is_caller)
        take_connack(link);
}

static void received(void *context, const uint8_t *bytes, uint32_t length)
{
    struct link *link = context;
    struct wire *frame = &link->frames[link->received % ARRAY_LENGTH(link->frames)];

    memcpy(frame, bytes, length);
    rc_repost(link->rc, bytes);
    cr_assert(frame->magic == 0x0be91b91 && frame->version == 0x12 && frame->length == length &&
              frame->checksum == 0);
    cr_assert(frame->source == link->head.target && frame->target == link->head.source &&
              frame->source_incarnation == link->head.target_incarnation &&
              frame->target_incarnation == link->head.source_incarnation);
    link->credits += frame->credits;
    cr_assert_leq(link->credits, link->depth, "the node returns credits that were not spent");
    if (costs_credit(frame->type))
        cr_assert_gt(link->node_credits--, 0, "the node sends without a credit");
    if (frame->type == O2IB_NOOP)
        link->noops++;
    else
        link->received++;
}

static void completed(void *context, struct verbs_wr_context wr, bool ok)
{
    (void)context, (void)wr, (void)ok;
}

static void failed(void *context, const struct rc_failure *failure)
{
    ((struct link *)context)->answer = failure->data;
}

static void closed(void *context)
{
    ((struct link *)context)->rc = NULL;
}

static void requested(void *context, struct rc_connection *connection,
                      const struct rc_request *request)
{
    (void)context;
    cr_assert_null(peer.requester, "the node makes two connections at once");
    cr_assert_eq(request->data.length, 56);
    memcpy(&own.connreq, request->data.bytes, request->data.length);
    peer.requester = connection;
    peer.requests++;
}

void peer_start(void)
{
    static const struct rc_handlers handlers = {established, received, completed, failed, closed};
    const struct rc_device_options options = {.kind = device_kind,
                                              .address = {host_address(PEER_HOST)},
                                              .port = 987,
                                              .control = &own.worker,
                                              .registrar = &own.worker,
                                              .requested = requested};
    struct error error;

    peer =
        (struct scripted_peer){nid_of(PEER_HOST), PEER_INCARNATION, .memory = calloc(2, LNET_MTU)};
    memcpy(peer.memory, test_data, LNET_MTU);
    cr_assert(worker_init(&own.worker, now, 0, &error) == 0 &&
                  rc_device_open(&options, &own.device, &error) == 0 &&
                  rc_cq_create(own.device, &own.worker, 0, &handlers, &own.cq, &error) == 0 &&
                  worker_init(&own.lost_worker, now, 0, &error) == 0 &&
                  rc_cq_create(own.device, &own.lost_worker, 0, &handlers, &own.lost_cq, &error) ==
                      0,
              "%s", error.text);
    own.region = (struct verbs_region){.device = rc_device_verbs(own.device),
                                       .registrar = &own.worker,
                                       .memory = peer.memory,
                                       .size = (size_t)2 * LNET_MTU};
    cr_assert_eq(verbs_region_register(&own.region, VERBS_LOCAL_WRITE, &error), 0);
    rc_device_start(own.device);
}

void peer_step(void)
{
    if (own.device && !peer.is_stalled)
        worker_step(&own.worker, now);
    if (own.device && !peer.has_lost)
        worker_step(&own.lost_worker, now);
}

void peer_stop(void)
{
    if (!own.device)
        return;
    if (peer.requester)
        rc_reject(peer.requester, &(struct rc_private_data){0});
    rc_device_stop(own.device);
    rc_cq_destroy(own.cq);
    rc_cq_destroy(own.lost_cq);
    verbs_region_deregister(&own.region);
    rc_device_close(own.device);
    worker_destroy(&own.worker);
    worker_destroy(&own.lost_worker);
    while (own.link_count)
        free(own.links[--own.link_count]);
    free(peer.memory);
    own.device = NULL;
}

/* Connecting */

static struct rc_options create_link(struct wire frame)
{
    struct link *link = calloc(1, sizeof *link);
    struct rc_options options = {.context = link,
                                 .frame_size = 4096,
                                 .receives = 2 * frame.parameters.depth + 2,
                                 .sends = 64,
                                 .writes = 4,
                                 .grants = 1,
                                 .retry_count = 5,
                                 .data.length = 56};

    cr_assert_lt(own.link_count, ARRAY_LENGTH(own.links));
    own.links[own.link_count++] = link;
    link->head = frame;
    link->depth = link->credits = link->node_credits = frame.parameters.depth;
    memcpy(options.data.bytes, &frame, options.data.length);
    return options;
}

struct wire peer_connreq(const struct node *to)
{
    return (struct wire){0x0be91b91,
                         0x12,
                         O2IB_CONNREQ,
                         .length = 56,
                         .source = nid_to_small(&peer.nid),
                         .source_incarnation = peer.incarnation,
                         .target = nid_to_small(&to->nid),
                         .parameters = {DEPTH, 257, 4096}};
}

struct link *peer_begin_call(const struct node *to, struct wire connreq)
{
    const struct rc_options options = create_link(connreq);
    struct link *link = options.context;
    struct in_addr address;

    memcpy(&address, to->nid.address, sizeof address);
    link->is_caller = true;
    link->rc = rc_connect(peer.loses_next ? own.lost_cq : own.cq, address, &options);
    peer.loses_next = false;
    return link;
}

struct link *peer_call(const struct node *to, struct wire connreq)
{
    struct link *link = peer_begin_call(to, connreq);

    UNTIL(link->is_established || !link->rc);
    return link;
}

uint8_t reject_reason(const struct link *link)
{
    struct wire_reject reject;

    cr_assert(!link->is_established && link->answer.length >= sizeof reject);
    memcpy(&reject, link->answer.bytes, sizeof reject);
    cr_assert(reject.magic == 0x0be91b91 && reject.version == 0x12 && reject.zero == 0 &&
              reject.incarnation != 0);
    return reject.reason;
}

struct link *peer_join(struct node *to)
{
    unsigned before = reports.established;

    if (!own.device)
        peer_start();
    struct link *link = peer_call(to, peer_connreq(to));

    cr_assert(link->is_established, "%s", reports.log);
    link_return(link, 0);
    UNTIL(reports.established > before);
    return link;
}

struct wire peer_await_call(void)
{
    UNTIL(peer.requester);
    return own.connreq;
}

struct wire connack_for(struct wire connreq)
{
    struct wire connack = connreq;

    connack.type = O2IB_CONNACK;
    connack.source = connreq.target;
    connack.source_incarnation = peer.incarnation;
    connack.target = connreq.source;
    connack.target_incarnation = connreq.source_incarnation;
    return connack;
}

struct link *peer_answer_call(struct wire connack)
{
    const struct rc_options options = create_link(connack);
    struct link *link = options.context;

    link->rc = peer.requester;
    peer.requester = NULL;
    rc_accept(link->rc, own.cq, &options, &(struct rc_private_data){0});
    return link;
}

struct link *peer_accept(struct wire connack)
{
    struct link *link = peer_answer_call(connack);

    UNTIL(link->is_established || !link->rc);
    return link;
}

struct wire_reject reject_for(uint8_t reason)
{
    return (struct wire_reject){0x0be91b91, 0x12, reason, .incarnation = peer.incarnation};
}

void peer_send_reject(struct wire_reject reject, uint8_t length)
{
    struct rc_private_data data = {.length = length};

    memcpy(data.bytes, &reject, length);
    rc_reject(peer.requester, &data);
    peer.requester = NULL;
}

void peer_reject(uint8_t reason, struct wire_parameters parameters)
{
    struct wire_reject reject = reject_for(reason);

    reject.parameters = parameters;
    peer_send_reject(reject, sizeof reject);
    run_briefly();
    jump(100 * MILLISECOND); /* the node's longest pause */
}

/* Frames */

struct wire link_frame(const struct link *link, uint8_t type)
{
    struct wire frame = link->head;

    frame.type = type;
    frame.length = type == O2IB_NOOP ? 48 : 60;
    return frame;
}

void wire_set_header(struct wire *frame, const struct lnet_header *header)
{
    lnet_header_encode_small(header, frame->request.header);
}

struct lnet_header wire_header(const struct wire *frame)
{
    struct lnet_header header;

    cr_assert_null(lnet_header_decode_small(frame->request.header, &header));
    return header;
}

struct wire link_request(const struct link *link, uint8_t type, enum lnet_type lnet_type,
                         uint32_t length)
{
    static uint64_t cookie = 0xc00c1e0000000000;
    struct wire frame = link_frame(link, type);
    struct lnet_header header = {.source = peer.nid,
                                 .destination = nid_from_small(frame.target),
                                 .source_pid = LNET_PID,
                                 .destination_pid = LNET_PID,
                                 .type = lnet_type};

    if (lnet_type == LNET_GET) {
        header.match_bits = SOURCE_BITS;
        header.get.portal = PORTAL;
        header.get.sink_length = length;
    } else {
        header.handle = LNET_NO_HANDLE;
        header.match_bits = SINK_BITS;
        header.put.portal = PORTAL;
        header.payload_length = length;
    }
    wire_set_header(&frame, &header);
    if (type == O2IB_IMMEDIATE) {
        memcpy(frame.immediate.payload, test_data, header.payload_length);
        frame.length = 120 + header.payload_length;
    } else {
        frame.request.cookie = ++cookie;
        frame.length = 128;
    }
    return frame;
}

void link_send(struct link *link, struct wire frame)
{
    UNTIL(!link->rc || rc_send_room(link->rc));
    cr_assert_not_null(link->rc, "the connection has closed; the log: %s", reports.log);
    link->credits -= link->credits && costs_credit(frame.type);
    link->node_credits += frame.credits;
    memcpy(rc_next_frame(link->rc), &frame, sizeof frame);
    rc_send(link->rc, MIN(frame.length, sizeof frame), (struct verbs_wr_context){0});
}

void link_return(struct link *link, uint8_t credits)
{
    struct wire noop = link_frame(link, O2IB_NOOP);

    noop.credits = credits;
    link_send(link, noop);
}

void link_end(struct link *link, uint8_t type, uint64_t cookie, int32_t status)
{
    struct wire frame = link_frame(link, type);

    frame.end.cookie = cookie;
    frame.end.status = status;
    link_send(link, frame);
}

struct wire link_expect(struct link *link, uint8_t type)
{
    UNTIL(link->taken < link->received);
    const struct wire *frame = &link->frames[link->taken++ % ARRAY_LENGTH(link->frames)];

    cr_assert_eq(frame->type, type, "%s came", o2ib_type_name(frame->type));
    return *frame;
}

bool link_is_quiet(struct link *link)
{
    run_briefly();
    return link->rc && link->taken == link->received;
}

/* Memory */

static void granted(struct rc_grant *grant, int status)
{
    cr_assert(status == 0 && grant->remote.key);
}

static void revoked(struct rc_grant *grant)
{
    grant->remote.key = 0;
}

/* The fragments lie in reverse order, so that one long WRITE would not do. */
void link_describe(struct link *link, struct wire *frame, uint32_t length, uint32_t count)
{
    struct wire_sink *sink = frame->type == O2IB_PUT_ACK ? &frame->ack.sink : &frame->request.sink;

    memset(peer.memory + LNET_MTU, 0, LNET_MTU);
    if (!link->grant.window) {
        link->grant = (struct rc_grant){.granted = granted, .revoked = revoked};
        rc_grant(link->rc, &link->grant, &own.region, peer.memory + LNET_MTU, LNET_MTU);
        UNTIL(link->grant.remote.key);
    }
    sink->rkey = link->grant.remote.key;
    sink->count = count;
    for (uint32_t i = 0, left = length; i < count; i++) {
        uint32_t part = i + 1 < count ? length / count : left;

        left -= part;
        sink->fragments[i] = (struct wire_fragment){part, link->grant.remote.address + left};
    }
    frame->length = (uint32_t)((uint8_t *)&sink->fragments[count] - (uint8_t *)frame);
}

void link_write(struct link *link, const struct wire_sink *sink, int32_t offset, uint32_t length)
{
    struct verbs_address local;

    cr_assert(sink->count == 1 && verbs_region_as_sink(&own.region, peer.memory, &local));
    rc_write(link->rc, local,
             (struct verbs_address){sink->fragments[0].address + offset, sink->rkey}, length,
             (struct verbs_wr_context){0});
}
