/*
 * The handshake, on the peer's worker. The manager only carries its frames.
 *
 *     initiator                              responder
 *     PROBE_TCP   (finds the address)
 *     PROBE_EFA   -- CONN_PROBE ---------->  (keeps nothing)
 *                 <----- CONN_PROBE_RESP --
 *     ESTABLISH   -- CONN_REQ ------------>  ACTIVE
 *     ACTIVE      <-------- CONN_REQ_ACK --
 */
#include "lnd/common/peer.h"
#include "lnd/efa/cm.h"
#include "lnd/efa/efa.h"
#include "lnd/efa/transfer.h"

#include <errno.h>

/* A kernel whose responder for us is half-open answers only after 480 s with no probe. */
#define PROBE_INTERVAL_MIN (500 * MILLISECOND)
#define PROBE_INTERVAL_MAX (600 * SECOND)

/* Longer than a device takes to fail a probe, so that the failure ends the handshake first. */
#define ADDRESS_FRESH_TIME (30 * SECOND)

#define STALE_ROUNDS_MAX 3
#define TRUSTED_FRAMES_PER_SECOND 8U

/* Fills in a handshake frame of ours. The encoder takes the fields that the type needs. */
static void compose(struct efa_cm_work *work, enum efa_type type, uint8_t version,
                    uint64_t peer_epoch, int status)
{
    const struct efa_ni *ni = work->ni;

    efa_qp_encode(efa_cm_ni_queue(work)->qp, work->qps);
    work->frame = (struct efa_frame){
        .version = version,
        .type = (uint8_t)type,
        .source = ni->lnet.nid,
        .destination = work->peer,
        .destination_epoch = peer_epoch,
        .status = efa_status_from_errno(status),
        .epoch = ni->epoch,
        .address = efa_ni_address(&ni->lnet),
        .lowest_version = EFA_VERSION_SMALL,
        .highest_version = EFA_VERSION,
        .qp_count = status ? 0 : 1,
        .qps = work->qps,
        .grants_windows = true,
    };
}

static void fail(struct efa_peer *peer, int status, const char *cause)
{
    lnd_peer_warn(&peer->lnet, "cannot connect: %s", cause);
    peer->initiator.state = EFA_INACTIVE;
    peer->initiator.counters.errors++;
    lnd_peer_report_failure(&peer->lnet);
    efa_transfers_fail_queued(peer, status);
}

static void fail_unreachable(struct efa_peer *peer, const char *cause)
{
    fail(peer, -EHOSTUNREACH, cause);
    lnd_peer_report_loss(&peer->lnet);
    efa_transfers_peer_lost(peer);
}

/* Enters the state, and returns the CM work for its step. NULL if out of memory. */
static struct efa_cm_work *enter(struct efa_peer *peer, enum efa_state state)
{
    struct efa_handshake *handshake = &peer->handshake;

    assert(state != EFA_INACTIVE && state != EFA_ACTIVE);
    peer->initiator.state = state;
    handshake->attempt++;
    handshake->retry_at = efa_now(peer) + handshake->interval;

    struct efa_cm_work *work = efa_cm_create(peer);
    if (!work)
        fail(peer, -ENOMEM, "out of memory");
    return work;
}

static void resolve(struct efa_peer *peer)
{
    struct efa_cm_work *work = enter(peer, EFA_PROBE_TCP);

    if (work)
        efa_cm_resolve(work);
}

static void send_step(struct efa_peer *peer, enum efa_state state, enum efa_type type)
{
    struct efa_cm_work *work = enter(peer, state);

    if (work) {
        compose(work, type, peer->handshake.version, type == EFA_CONN_REQ ? peer->epoch : 0, 0);
        efa_cm_send(work);
    }
}

static void probe(struct efa_peer *peer)
{
    send_step(peer, EFA_PROBE_EFA, EFA_CONN_PROBE);
}

static void report_established(struct efa_peer *peer)
{
    lnd_peer_established(&peer->lnet, peer->handshake.peer_restarted);
    peer->handshake.peer_restarted = false;
    efa_queue_schedule(peer);
}

static void connect_to_self(struct efa_peer *peer)
{
    struct efa_queue *queue = efa_queue_of(peer);
    uint8_t qp[EFA_QP_SIZE];

    efa_qp_encode(queue->qp, qp);
    peer->epoch = efa_ni_of(queue)->epoch;
    if (efa_connection_activate(&peer->initiator, EFA_VERSION, qp, 1, efa_now(peer)))
        fail(peer, -ENOMEM, "out of memory");
    else
        report_established(peer);
}

static uint8_t lowest_version(const struct efa_peer *peer)
{
    return nid_is_large(&peer->lnet.nid) || nid_is_large(&peer->lnet.queue->ni->nid)
               ? EFA_VERSION
               : EFA_VERSION_SMALL;
}

/* A probe above a kernel's versions costs it a receive buffer, so a known 0x81 peer gets none. */
static uint8_t first_version(const struct efa_peer *peer)
{
    return peer->initiator.version == EFA_VERSION_SMALL ||
                   peer->responder.version == EFA_VERSION_SMALL
               ? lowest_version(peer)
               : EFA_VERSION;
}

static void begin(struct efa_peer *peer)
{
    struct efa_handshake *handshake = &peer->handshake;

    if (peer->initiator.state == EFA_INACTIVE)
        peer->initiator.created_at = peer->initiator.used_at = efa_now(peer);
    handshake->version = first_version(peer);
    handshake->interval = PROBE_INTERVAL_MIN;
    handshake->begun_at = efa_now(peer);
    handshake->requested_at = 0;
    handshake->stale_rounds = 0;
    handshake->address_fresh_until = 0;
    if (peer->has_address && !peer->is_self)
        probe(peer);
    else
        resolve(peer);
}

/* A small NID may have moved to another address; a large one is its address. */
static bool may_have_moved(const struct efa_peer *peer)
{
    return !nid_is_large(&peer->lnet.nid) && efa_now(peer) >= peer->handshake.address_fresh_until;
}

void efa_handshake_drive(struct efa_peer *peer)
{
    struct efa_handshake *handshake = &peer->handshake;
    enum efa_state state = peer->initiator.state;

    if (state == EFA_INACTIVE)
        begin(peer);
    if (state == EFA_INACTIVE || state == EFA_ACTIVE)
        return;
    if (efa_now(peer) - handshake->begun_at >= LNET_STALL_TIME)
        lnd_peer_report_failure(&peer->lnet);
    if (state == EFA_PROBE_TCP || efa_now(peer) < handshake->retry_at)
        return;
    /* An unanswered CONN_REQ also restarts at the probe: a kernel may have lost its responder. */
    peer->initiator.counters.retries++;
    /* An old kernel drops a probe in 0x82. All answer one in 0x81, and name their highest. */
    handshake->version = lowest_version(peer);
    handshake->interval = MIN(2 * handshake->interval, PROBE_INTERVAL_MAX);
    if (may_have_moved(peer))
        resolve(peer);
    else
        probe(peer);
}

void efa_handshake_probe(struct efa_peer *peer)
{
    if (peer->is_self || efa_now(peer) - peer->heard_at < LNET_STALL_TIME)
        return;
    if (peer->initiator.state == EFA_ACTIVE)
        begin(peer);
    else
        efa_handshake_drive(peer);
}

bool efa_handshake_has_expired(const struct efa_peer *peer)
{
    return peer->initiator.state != EFA_PROBE_TCP &&
           efa_now(peer) + peer->handshake.interval >=
               peer->handshake.retry_at + PROBE_INTERVAL_MAX;
}

/* The work takes the old AH to the control thread, which releases it. */
static void adopt_address(struct efa_peer *peer, struct efa_cm_work *work)
{
    struct efa_channel *channel = &efa_queue_of(peer)->channel;

    if (channel->qp)
        efa_channel_flush(channel); /* the open batch may name the old AH */
    if (work->ah || !efa_peer_is_at(peer, &work->address))
        efa_peer_swap_ah(peer, &work->ah);
    peer->address = work->address;
    peer->has_address = true;
}

/* Goes on from PROBE_TCP, once the peer's address has been adopted. */
static void address_found(struct efa_peer *peer)
{
    peer->handshake.address_fresh_until = efa_now(peer) + ADDRESS_FRESH_TIME;
    peer->handshake.ended_attempt = peer->handshake.attempt; /* sent to the old address */
    if (peer->is_self)
        connect_to_self(peer);
    else
        probe(peer);
}

void efa_handshake_resolved(struct task *task)
{
    struct efa_cm_work *work = efa_cm_of_task(task);
    struct efa_peer *peer = efa_cm_peer(work);

    if (peer &&
        (peer->handshake.attempt != work->attempt || peer->initiator.state != EFA_PROBE_TCP))
        peer = NULL; /* the handshake has moved on */
    if (peer && work->out_of_ahs) {
        fail(peer, -ENOBUFS, work->cause);
    } else if (peer && work->cause) {
        fail_unreachable(peer, work->cause);
    } else if (peer) {
        adopt_address(peer, work);
        address_found(peer);
    }
    efa_cm_discard(work);
}

void efa_handshake_send_failed(struct task *task)
{
    struct efa_cm_work *work = efa_cm_of_task(task);
    struct efa_peer *peer = efa_cm_peer(work);

    /* Any probe of this handshake counts: the device may report it after we have retried. */
    if (peer && work->attempt > peer->handshake.ended_attempt &&
        (peer->initiator.state == EFA_PROBE_EFA || peer->initiator.state == EFA_ESTABLISH)) {
        peer->handshake.ended_attempt = peer->handshake.attempt;
        if (work->out_of_ahs)
            fail(peer, -ENOBUFS, work->cause);
        else if (may_have_moved(peer))
            resolve(peer);
        else
            fail_unreachable(peer, work->cause);
    }
    efa_cm_discard(work);
}

static void take_probe_response(struct efa_peer *peer, const struct efa_frame *frame)
{
    struct efa_handshake *handshake = &peer->handshake;
    int status = efa_status_to_errno(frame->status);
    uint8_t common = MIN(frame->highest_version, EFA_VERSION);
    bool is_shared = common >= MAX(frame->lowest_version, lowest_version(peer));

    assert(peer->initiator.state == EFA_PROBE_EFA);
    handshake->ended_attempt = handshake->attempt;
    handshake->interval = PROBE_INTERVAL_MIN;
    if (status == -EPROTONOSUPPORT && is_shared && common != handshake->version) {
        handshake->version = common;
        probe(peer);
    } else if (status == -EPROTONOSUPPORT || (status == 0 && !is_shared)) {
        fail(peer, -EPROTONOSUPPORT, "it shares no version of the EFA protocol with us");
    } else if (status) {
        fail(peer, status, "it refused the probe");
    } else {
        handshake->version = common;
        handshake->met_stale_responder =
            frame->destination_epoch != efa_ni_of(efa_queue_of(peer))->epoch;
        if (!handshake->requested_at)
            handshake->requested_at = efa_now(peer);
        send_step(peer, EFA_ESTABLISH, EFA_CONN_REQ);
    }
}

/*
 * A kernel that we left half-open before our restart answers to our old epoch. Our CONN_REQ has
 * made that responder active, and a probe with a new epoch replaces only an active one.
 */
static void replace_stale_responder(struct efa_peer *peer)
{
    if (peer->handshake.stale_rounds++ < STALE_ROUNDS_MAX)
        probe(peer);
    else
        fail(peer, -EPROTO, "it keeps answering to an earlier epoch of ours");
}

static void take_request_ack(struct efa_peer *peer, const struct efa_frame *frame)
{
    int status = efa_status_to_errno(frame->status);

    assert(peer->initiator.state == EFA_ESTABLISH);
    if (peer->handshake.met_stale_responder) {
        replace_stale_responder(peer);
        return;
    }
    if (frame->destination_epoch != efa_ni_of(efa_queue_of(peer))->epoch)
        return;
    peer->handshake.ended_attempt = peer->handshake.attempt;
    if (status) {
        fail(peer, status, "it refused the connection");
        return;
    }
    status = efa_connection_activate(&peer->initiator, peer->handshake.version, frame->qps,
                                     frame->qp_count, efa_peer_idle_since(peer));
    if (status == -ENOMEM)
        fail(peer, -ENOMEM, "out of memory");
    else if (status)
        fail(peer, -EPROTO, "it listed no data queue pair, or more than 256");
    else
        report_established(peer);
    if (peer->initiator.state == EFA_ACTIVE)
        efa_window_set_offered(peer, frame->grants_windows);
}

/* These return whether `work` now holds an answer to send. */

static bool take_probe(struct efa_peer *peer, struct efa_cm_work *work)
{
    const struct efa_frame *frame = &work->frame;

    /* An unknown lower epoch may be a delayed frame, so only a CONN_REQ changes to it. */
    if (peer && (frame->epoch >= peer->epoch || frame->epoch == peer->previous_epoch) &&
        !efa_peer_learn_epoch(peer, frame->epoch))
        return false;
    compose(work, EFA_CONN_PROBE_RESP, frame->version, frame->epoch, 0);
    return true;
}

static bool take_request(struct efa_cm_work *work)
{
    const struct efa_frame *frame = &work->frame;
    struct efa_peer *peer = efa_peer_of(lnd_peer_admit(&efa_cm_ni_queue(work)->lnet, &work->peer));
    int status = -ENOMEM;

    if (peer && !efa_peer_learn_epoch(peer, frame->epoch))
        return false;
    if (peer)
        status = efa_connection_activate(&peer->responder, frame->version, frame->qps,
                                         frame->qp_count, efa_now(peer));
    if (status == 0) {
        adopt_address(peer, work);
        /* The peer is alive, so our own handshake need not back off any longer. */
        if (peer->handshake.interval > PROBE_INTERVAL_MIN) {
            peer->handshake.interval = PROBE_INTERVAL_MIN;
            peer->handshake.retry_at = efa_now(peer);
        }
        /* Our ping may have gone to the instance before this one, and then ends in a failure. */
        if (peer->initiator.state == EFA_PROBE_TCP)
            address_found(peer);
        report_established(peer);
    }
    compose(work, EFA_CONN_REQ_ACK, frame->version, frame->epoch, status);
    return true;
}

/* Anyone can forge a NID, so a trusted frame also has the known GID and a modest rate. */
static bool is_trusted(struct efa_peer *peer, const struct efa_cm_work *work)
{
    struct efa_handshake *handshake = &peer->handshake;

    if (efa_now(peer) - handshake->received_since >= SECOND) {
        handshake->received_since = efa_now(peer);
        handshake->received = 0;
    }
    return (peer->initiator.state != EFA_INACTIVE || peer->has_requested || peer->completed_at) &&
           efa_peer_is_at(peer, &work->address) &&
           handshake->received++ < TRUSTED_FRAMES_PER_SECOND;
}

static bool take_frame(struct efa_cm_work *work)
{
    const struct efa_frame *frame = &work->frame;
    struct efa_peer *peer = efa_cm_peer(work);
    enum efa_state state = peer ? peer->initiator.state : EFA_INACTIVE;

    if (frame->type == EFA_CONN_PROBE || frame->type == EFA_CONN_REQ)
        work->untrusted = !peer || !is_trusted(peer, work);
    if (frame->type == EFA_CONN_PROBE)
        return take_probe(peer, work);
    if (frame->type == EFA_CONN_REQ)
        return take_request(work);
    if (frame->type == EFA_CONN_PROBE_RESP && state == EFA_PROBE_EFA &&
        efa_peer_learn_epoch(peer, frame->epoch))
        take_probe_response(peer, frame);
    else if (frame->type == EFA_CONN_REQ_ACK && state == EFA_ESTABLISH &&
             frame->epoch == peer->epoch)
        take_request_ack(peer, frame);
    return false; /* anything else answers a step that we have repeated */
}

void efa_handshake_take_frame(struct task *task)
{
    struct efa_cm_work *work = efa_cm_of_task(task);

    if (take_frame(work))
        efa_cm_send(work);
    else
        efa_cm_discard(work);
}
