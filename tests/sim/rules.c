#include "rules.h"

#include "core.h"
#include "lnd/efa/frame.h"
#include "wire/bytes.h"

#include <inttypes.h>

#define REQUESTS_MAX 262144U
#define PAIRS_MAX 32U

/* What a kernel adds to its peer_timeout before it lets an idle responder go. */
#define RESPONDER_LIFE (300 * SECOND)

/* The first interval between probes, less what a busy control thread can take from it. */
#define PROBE_INTERVAL (200 * MILLISECOND)

#define FRAME_LENGTH_AT 6

/* A frame that is owed one answer. */
struct request {
    enum {
        TRAVELLING,
        OWED,
        ANSWERED,
    } state;
    uint8_t type;
    bool straggled; /* its sender had gone, and nothing in it tells which life that was */
    bool exposes;   /* the peer may still use `descriptor` */
    const struct device *asker;
    const struct device *asked;
    uint64_t cookie;
    uint32_t sink_length;
    unsigned setbacks; /* of `asked`, when it came */
    struct efa_descriptor descriptor;
};

/* What an interface has said to one NID. */
struct pair {
    struct nid peer;
    uint64_t newest_epoch;
    uint64_t responder_epoch; /* of the peer that was last asked for a responder */
    nanos responder_used_at;
    uint64_t listed_qps; /* a digest */
    bool probed;
    unsigned silent_probes;
    unsigned bounced_probes; /* which are posted again, and are no new ones */
    nanos first_silent_probe_at;
    unsigned setbacks;
    nanos backlog_until; /* after a setback, probes that had queued leave in a burst */
    enum {
        PEER_IS_FRESH,
        PEER_IS_HALF_OPEN,
        PEER_IS_STALE,
    } old_responder;
};

static struct interface {
    struct nid nid;
    uint64_t epoch; /* 0 until a frame has shown it */
    bool closed;
    unsigned pair_count;
    struct pair pairs[PAIRS_MAX];
} interfaces[DEVICES_MAX];

static struct request requests[REQUESTS_MAX];
static unsigned request_count;
static unsigned half_open_peers;

#define RULE(number, condition, work, text)                                        \
    CHECK(condition, "rule %d: %s to %s: %s", number, (work)->from->adapter->name, \
          (work)->to->name, text)

void rules_begin(unsigned half_open_rate)
{
    request_count = 0;
    half_open_peers = half_open_rate;
}

void rules_opened(const struct device *device)
{
    memset(&interfaces[device->id], 0, offsetof(struct interface, pairs));
}

static bool has_ended(const struct device *device)
{
    return device->gone || interfaces[device->id].closed;
}

/* Whether something that the fabric does not see may be keeping its frames back. */
static bool is_hindered(const struct device *device)
{
    return device->adapter->fakes_failures ||
           sim.now < device->adapter->stalled_until + MILLISECOND;
}

static struct pair *pair_of(const struct device *device, const struct nid *peer)
{
    struct interface *interface = &interfaces[device->id];
    struct pair *pair = interface->pairs;

    for (; pair < interface->pairs + interface->pair_count; pair++) {
        if (nid_equal(&pair->peer, peer))
            return pair;
    }
    CHECK(interface->pair_count++ < PAIRS_MAX, "an interface has too many peers");
    *pair = (struct pair){.peer = *peer};
    return pair;
}

static bool is_handshake(uint8_t type)
{
    return type <= EFA_CONN_REQ_ACK;
}

static bool carries_header(uint8_t type)
{
    return type == EFA_IMMEDIATE || type == EFA_PUTR_REQ || type == EFA_GETR_REQ;
}

/* The type that a frame of this type answers, or 0. */
static uint8_t question_of(uint8_t type)
{
    static const uint8_t questions[EFA_GETR_DONE + 1] = {
        [EFA_CONN_PROBE_RESP] = EFA_CONN_PROBE, [EFA_CONN_REQ_ACK] = EFA_CONN_REQ,
        [EFA_PUTR_DONE] = EFA_PUTR_REQ,         [EFA_NACK] = EFA_GETR_REQ,
        [EFA_GETR_ACK] = EFA_GETR_REQ,          [EFA_GETR_DONE] = EFA_GETR_ACK,
    };

    return questions[type];
}

static bool wants_answer(uint8_t type)
{
    return type == EFA_CONN_PROBE || type == EFA_CONN_REQ || type == EFA_PUTR_REQ ||
           type == EFA_GETR_REQ || type == EFA_GETR_ACK;
}

static struct efa_frame decode(const struct work *work)
{
    struct efa_frame frame = {0};
    const char *fault = efa_frame_decode(work->frame, work->length, &frame);

    RULE(4, !fault, work, fault);
    return frame;
}

static void trace_work(const struct work *work, const char *what)
{
    const char *from = work->from->adapter->name;

    if (work->wr.is_read) {
        sim_trace("%s > %s %-8s READ of %u bytes, key %u", from, work->to->name, what,
                  work->wr.local.length, work->wr.rkey);
        return;
    }
    struct efa_frame frame = decode(work);
    char lnet[64] = "";

    if (carries_header(frame.type))
        snprintf(lnet, sizeof lnet, " (%s, bits %" PRIx64 ", %u bytes)",
                 lnet_type_name(frame.header.type), frame.header.match_bits,
                 frame.header.payload_length);
    sim_trace("%s > %s %-8s %s%s, epoch %" PRIu64 ", cookie %" PRIx64 ", status %u", from,
              work->to->name, what, efa_type_name(frame.type), lnet,
              frame.destination_epoch / MICROSECOND % 1000000000, frame.cookie, frame.status);
}

static void check_form(const struct work *work, const struct efa_frame *frame)
{
    struct interface *interface = &interfaces[work->from->id];
    bool lists_qps = frame->type == EFA_CONN_REQ || frame->type == EFA_CONN_REQ_ACK;

    if (!interface->epoch) { /* only an interface's frames to itself need no handshake */
        interface->nid = frame->source;
        interface->epoch = is_handshake(frame->type) ? frame->epoch : frame->destination_epoch;
    }
    RULE(4,
         work->length <= EFA_FRAME_MAX && load_le16(work->frame + FRAME_LENGTH_AT) == work->length,
         work, "a wrong length");
    RULE(4, nid_equal(&frame->source, &interface->nid), work, "another's source NID");
    RULE(4, !is_handshake(frame->type) || frame->epoch == interface->epoch, work, "a second epoch");
    RULE(6, work->from_manager == is_handshake(frame->type), work,
         "the manager's is not the first QP");
    RULE(1, !lists_qps || frame->status || frame->qp_count, work, "no QPs with status 0");
    RULE(9, !lists_qps || frame->qps + frame->qp_count * EFA_QP_SIZE == work->frame + work->length,
         work, "a QP count that is not the frame's");
    /* No kernel sees an NI's frames to itself, such as a response that its sibling resends. */
    RULE(8,
         !carries_header(frame->type) || work->from->adapter->forwards ||
             work->from->adapter == work->to || nid_equal(&frame->header.source, &frame->source),
         work, "a header whose source is not the neighbour");
    RULE(8,
         frame->type != EFA_GETR_REQ || nid_equal(&frame->header.destination, &frame->destination),
         work, "a routed GETR_REQ");
}

static void check_descriptor(const struct work *work, const struct efa_frame *frame)
{
    const struct efa_descriptor *descriptor = &frame->descriptor;

    RULE(9, frame->type != EFA_PUTR_REQ || descriptor->length == frame->header.payload_length, work,
         "a descriptor that is not as long as the payload");
    RULE(7,
         mock_resolve(&work->from->mock, descriptor->key, descriptor->address, descriptor->length,
                      IBV_ACCESS_REMOTE_READ),
         work, "a descriptor that cannot be read");
}

static void check_qp_list(const struct work *work, const struct efa_frame *frame, struct pair *pair)
{
    uint64_t digest = 0;

    for (uint32_t i = 0; i < frame->qp_count * EFA_QP_SIZE; i++)
        digest = random_mix(digest + frame->qps[i] + 1);
    RULE(5, !pair->listed_qps || pair->listed_qps == digest, work, "other QPs in the same epoch");
    pair->listed_qps = digest;
}

static void check_back_off(const struct work *work, struct pair *pair)
{
    if (pair->bounced_probes) {
        pair->bounced_probes--;
        return;
    }
    if (pair->setbacks != work->from->setbacks)
        pair->backlog_until = sim.now + PROBE_INTERVAL;
    if (pair->silent_probes == 0 || sim.now < pair->backlog_until || is_hindered(work->from)) {
        pair->silent_probes = 0;
        pair->first_silent_probe_at = sim.now;
        pair->setbacks = work->from->setbacks;
    }
    nanos least = PROBE_INTERVAL * ((UINT64_C(1) << MIN(pair->silent_probes, 11)) - 1);

    /* The answer that earned the first of them may have come before it was posted. */
    RULE(10, pair->silent_probes < 4 || sim.now - pair->first_silent_probe_at >= least, work,
         "probes that do not back off");
    pair->silent_probes++;
}

static void take_probe(const struct work *work, struct pair *pair)
{
    if (!pair->probed && one_in(half_open_peers))
        pair->old_responder = PEER_IS_HALF_OPEN;
    pair->probed = true;
    /* A small NID's handshake also starts afresh when its lookup fails, which is not seen here. */
    if (nid_is_large(&pair->peer))
        check_back_off(work, pair);
}

static void check_connection(const struct work *work, const struct efa_frame *frame)
{
    struct pair *pair = pair_of(work->from, &frame->destination);

    if (frame->qp_count)
        check_qp_list(work, frame, pair);
    if (frame->type == EFA_CONN_PROBE)
        take_probe(work, pair);
    if (frame->type == EFA_CONN_REQ && frame->destination_epoch >= pair->responder_epoch) {
        pair->responder_epoch = frame->destination_epoch;
        pair->responder_used_at = sim.now;
    }
    if (!is_handshake(frame->type))
        RULE(4, frame->destination_epoch >= pair->newest_epoch, work, "an epoch known to be old");
    if (frame->type > EFA_CONN_PROBE_RESP)
        pair->newest_epoch = MAX(pair->newest_epoch, frame->destination_epoch);
    if (!carries_header(frame->type) || nid_equal(&frame->source, &frame->destination))
        return;
    RULE(4, frame->destination_epoch == pair->responder_epoch, work, "a request with no responder");
    RULE(4, sim.now - pair->responder_used_at < RESPONDER_LIFE, work,
         "a request whose responder may have expired");
    RULE(10, pair->old_responder == PEER_IS_FRESH, work, "a request to the old epoch's responder");
    pair->responder_used_at = sim.now;
}

/* Makes the answer that of a kernel whose responder is left over from the asker's last life. */
static void play_half_open_kernel(struct work *work, struct efa_frame *frame)
{
    struct pair *pair = pair_of(work->answers->asker, &frame->source);
    uint8_t stale[EFA_FRAME_MAX];

    if (frame->type == EFA_CONN_PROBE_RESP && pair->old_responder == PEER_IS_STALE)
        pair->old_responder = PEER_IS_FRESH;
    if (pair->old_responder == PEER_IS_FRESH)
        return;
    if (frame->type == EFA_CONN_REQ_ACK)
        pair->old_responder = PEER_IS_STALE;
    frame->destination_epoch -= SECOND;
    memcpy(work->frame, stale, efa_frame_encode(frame, stale));
}

/* An answer may expire if it cannot be posted for long. */
static bool is_excused(const struct request *request)
{
    return request->asked->setbacks - request->setbacks >= LONG_SETBACK;
}

/* Handshake frames have no cookie, so an answer is credited to a question that needs one. */
static struct request *find_question(const struct work *work, const struct efa_frame *frame)
{
    uint64_t cookie = is_handshake(frame->type) ? 0 : frame->cookie;
    struct request *excused = NULL;
    struct request *straggler = NULL;

    for (struct request *request = requests + request_count; request-- > requests;) {
        const struct interface *asker = &interfaces[request->asker->id];

        if (request->state != OWED || request->asked != work->from || request->cookie != cookie ||
            request->type != question_of(frame->type) ||
            !nid_equal(&asker->nid, &frame->destination))
            continue;
        if (asker->epoch == frame->destination_epoch && !is_excused(request))
            return request;
        if (asker->epoch == frame->destination_epoch)
            excused = excused ? excused : request;
        else if (request->straggled)
            straggler = request;
    }
    return excused ? excused : straggler;
}

static void take_answer(struct work *work, struct efa_frame *frame)
{
    struct request *request = find_question(work, frame);

    RULE(2, request, work, "a second answer, or one to what that epoch has not asked");
    RULE(1, frame->type != EFA_GETR_ACK || frame->descriptor.length <= request->sink_length, work,
         "a GETR_ACK longer than the sink");
    request->state = ANSWERED;
    request->exposes = false;
    work->answers = request;
    if (is_handshake(frame->type))
        play_half_open_kernel(work, frame);
}

static void take_question(struct work *work, const struct efa_frame *frame)
{
    bool exposes = frame->type == EFA_PUTR_REQ || frame->type == EFA_GETR_ACK;

    CHECK(request_count < REQUESTS_MAX, "too many requests were made");
    work->asks = &requests[request_count++];
    *work->asks = (struct request){
        .type = frame->type,
        .exposes = exposes && frame->descriptor.length,
        .asker = work->from,
        .cookie = frame->type == EFA_GETR_ACK ? frame->source_cookie : frame->cookie,
        .sink_length = frame->header.get.sink_length,
        .descriptor = frame->descriptor,
    };
    if (exposes)
        check_descriptor(work, frame);
}

void rules_posted(struct work *work)
{
    if (sim.trace)
        trace_work(work, "posted");
    if (work->wr.is_read)
        return;
    struct efa_frame frame = decode(work);

    check_form(work, &frame);
    check_connection(work, &frame);
    if (wants_answer(frame.type))
        take_question(work, &frame);
    if (question_of(frame.type))
        take_answer(work, &frame);
}

void rules_lost(const struct work *work)
{
    if (work->asks)
        work->asks->exposes = false;
}

void rules_received(const struct work *work, const struct device *device)
{
    struct request *request = work->asks;

    if (sim.trace)
        trace_work(work, "received");
    if (work->from_manager)
        pair_of(device, &interfaces[work->from->id].nid)->silent_probes = 0;
    if (!request)
        return;
    if (request->type != EFA_CONN_PROBE &&
        decode(work).destination_epoch != interfaces[device->id].epoch)
        return;
    request->state = OWED;
    request->asked = device;
    request->straggled = has_ended(work->from);
    request->setbacks = device->setbacks - (is_hindered(device) ? LONG_SETBACK : 0);
}

void rules_completed(const struct work *work, enum verbs_result result)
{
    if (sim.trace) {
        char what[16];

        snprintf(what, sizeof what, work->status ? "error %u" : "done", work->status);
        trace_work(work, what);
    }
    sim.tallies[TALLY_OVERTAKEN] +=
        work->asks && work->asks->state == ANSWERED && !work->from_manager;
    if (work->from_manager && result != VERBS_OK) {
        struct efa_frame frame = decode(work);
        struct pair *pair = pair_of(work->from, &frame.destination);

        pair->silent_probes = 0;
        pair->bounced_probes += frame.type == EFA_CONN_PROBE && result == VERBS_RNR;
    }
    if (work->answers && result == VERBS_RNR)
        work->answers->state = OWED;
}

static bool is_neglected(const struct request *request)
{
    const struct device *asked = request->asked;

    return request->state == OWED && !has_ended(request->asker) && !has_ended(asked) &&
           asked->posted.next == &asked->posted && !is_excused(request);
}

static void check_answered(const struct request *request)
{
    CHECK(!is_neglected(request), "rule 3: %s to %s: no answer to the %s with cookie %" PRIx64,
          request->asked->adapter->name, request->asker->adapter->name,
          efa_type_name(request->type), request->cookie);
}

bool rules_all_answered(void)
{
    for (unsigned i = 0; i < request_count; i++) {
        if (is_neglected(&requests[i]))
            return false;
    }
    return true;
}

void rules_check_answered(void)
{
    for (unsigned i = 0; i < request_count; i++)
        check_answered(&requests[i]);
}

/* An interface that stops in good order first answers what keeps a buffer of the peer's. */
void rules_closing(const struct device *device)
{
    if (interfaces[device->id].closed)
        return;
    for (unsigned i = 0; i < request_count && !device->closes_abruptly; i++) {
        if (requests[i].asked == device && !is_handshake(requests[i].type))
            check_answered(&requests[i]);
    }
    interfaces[device->id].closed = true;
}

bool rules_may_read(const uint8_t *memory, size_t length)
{
    for (struct request *request = requests; request < requests + request_count; request++) {
        const struct efa_descriptor *descriptor = &request->descriptor;

        if (!request->exposes)
            continue;
        const uint8_t *source =
            mock_resolve(&request->asker->mock, descriptor->key, descriptor->address,
                         descriptor->length, IBV_ACCESS_REMOTE_READ);

        if (source && source < memory + length && memory < source + descriptor->length)
            return true;
        request->exposes = source != NULL;
        sim.tallies[TALLY_REVOCATIONS] += !source;
    }
    return false;
}
