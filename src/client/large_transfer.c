/*
 * A transfer of any size keeps a window of pieces in flight, and the daemon picks a path for each.
 * Results count in order, so the first piece that is short or fails decides how the transfer ends.
 * Those behind it may lie beyond the end of the target's data, where failure is no error.
 */
#include "client/large.h"

#include "client/commands.h"
#include "client/compound.h"
#include "client/deadline.h"
#include "client/region.h"
#include "client/segment.h"

#include <stdlib.h>

#define WINDOW_MAX 256U
#define TRIES 3U

/* The window grows only while pieces take less than this, so a slow path causes no time-outs. */
#define PIECE_TIME (250 * MILLISECOND)

#define LIBRARY_FLAGS (EFALNET_LARGE | EFALNET_PROGRESS)

struct piece {
    efalnet_id id; /* 0 once it has ended */
    nanos queued_at;
    int status;
    uint32_t length;
    uint32_t moved;
    uint32_t tries;
};

struct large_transfer {
    struct compound compound;
    struct efalnet_transfer whole;
    uint16_t command_type;
    uint64_t wrap;
    uint64_t first; /* the number of the first piece whose result has not counted */
    uint64_t next;  /* and of the first that has not been queued */
    uint64_t moved; /* by the pieces before `first` */
    uint32_t window;
    uint32_t in_flight;
    bool has_record;
    bool ending;
    int status;
    struct piece pieces[WINDOW_MAX];
};

static struct piece *piece_at(struct large_transfer *large, uint64_t number)
{
    return &large->pieces[number % WINDOW_MAX];
}

static bool on_piece(void *owner, struct efalnet_event *event);

static int queue_piece(struct large_transfer *large, uint64_t number)
{
    struct efalnet *net = large->compound.net;
    struct piece *piece = piece_at(large, number);
    struct efalnet_transfer transfer = large->whole;
    uint64_t start = number * EFALNET_MTU;
    uint64_t position = transfer.large_offset + start;
    uint64_t segment = segment_reaching(position + piece->length);

    transfer.user_data = number;
    transfer.offset += large->wrap ? start % large->wrap : start;
    transfer.length = piece->length;
    transfer.match_bits = segment_bits(transfer.match_bits, segment);
    transfer.remote_offset = (uint32_t)(position - segment * SEGMENT_STRIDE);
    transfer.flags &= ~LIBRARY_FLAGS;
    efalnet_id id = commands_transfer(net, &transfer, large->command_type);
    if (commands_set_handler(net, id, on_piece, large) < 0)
        return (int)id;
    piece->id = id;
    piece->queued_at = monotonic_now();
    piece->tries++;
    large->in_flight++;
    return 0;
}

/* An empty transfer is one empty piece. */
static bool has_piece(const struct large_transfer *large, uint64_t number)
{
    return number == 0 || number * EFALNET_MTU < large->whole.length;
}

/* A piece that cannot be queued is tried again when another ends. */
static int fill_window(struct large_transfer *large)
{
    for (; large->next - large->first < large->window && has_piece(large, large->next);
         large->next++) {
        uint64_t left = large->whole.length - large->next * EFALNET_MTU;

        *piece_at(large, large->next) = (struct piece){.length = (uint32_t)MIN(left, EFALNET_MTU)};
        int result = queue_piece(large, large->next);
        if (result < 0)
            return large->in_flight ? 0 : result;
    }
    return 0;
}

static void begin_end(struct large_transfer *large, int status)
{
    if (large->ending)
        return;
    large->ending = true;
    large->status = status;
    for (uint64_t number = large->first; number < large->next; number++)
        commands_force_unlink(large->compound.net, piece_at(large, number)->id);
}

static void cancel(struct compound *compound, int status)
{
    begin_end(CONTAINER_OF(compound, struct large_transfer, compound), status);
}

/* Whether the failure may be the path's. Until a piece has arrived, a time-out means no match. */
static bool may_resend(const struct large_transfer *large, int status)
{
    /* Only a file's record can show that another offer has answered the later pieces. */
    if (large->wrap && !large->has_record && large->next > 1)
        return false;
    if (status == -ECOMM || status == -ECONNRESET)
        return true;
    return large->moved && (status == -ETIMEDOUT || status == -EHOSTUNREACH || status == -ENETDOWN);
}

static void adjust_window(struct large_transfer *large, const struct piece *piece)
{
    uint32_t most = large->wrap ? (uint32_t)(large->wrap / EFALNET_MTU) : WINDOW_MAX;

    if (monotonic_now() - piece->queued_at < PIECE_TIME)
        large->window = MIN(large->window + 1, most);
    else if (large->window > 1)
        large->window--;
}

static void take_result(struct large_transfer *large, const struct efalnet_event *event)
{
    struct piece *piece = piece_at(large, event->user_data);

    assert(piece->id == event->id && large->in_flight > 0);
    large->in_flight--;
    piece->id = 0;
    piece->status = event->status;
    piece->moved = MIN(event->length, piece->length);
    adjust_window(large, piece);
    if (!large->ending && piece->tries < TRIES && may_resend(large, piece->status))
        queue_piece(large, event->user_data); /* or else its failure stands */
}

static void count_results(struct large_transfer *large)
{
    while (!large->ending && large->first < large->next && !piece_at(large, large->first)->id) {
        const struct piece *piece = piece_at(large, large->first++);

        if (piece->status == 0)
            large->moved += piece->moved;
        if (piece->status || piece->moved < piece->length || !has_piece(large, large->first))
            begin_end(large, piece->status);
    }
}

static bool report(struct large_transfer *large, struct efalnet_event *event, bool final)
{
    event->type = final ? final_event_type(large->command_type, EFALNET_ACK)
                        : (uint16_t)EFALNET_EVENT_PROGRESS;
    event->flags = final ? EFALNET_FINAL : 0;
    event->status = final ? large->status : 0;
    event->data = region_at(large->whole.region, large->whole.offset);
    event->match_bits = large->whole.match_bits;
    event->offset = event->length = event->requested_length = 0;
    event->large_offset = large->whole.large_offset;
    event->large_length = large->moved;
    return compound_report(&large->compound, event);
}

static bool on_piece(void *owner, struct efalnet_event *event)
{
    struct large_transfer *large = owner;
    uint64_t before = large->moved;

    take_result(large, event);
    count_results(large);
    bool for_caller = large->moved > before && large->whole.flags & EFALNET_PROGRESS &&
                      report(large, event, false);
    int result = large->ending ? 0 : fill_window(large);
    if (result < 0)
        begin_end(large, result);
    commands_flush(large->compound.net); /* The next handler may take long. */
    return large->ending && !large->in_flight ? report(large, event, true) : for_caller;
}

efalnet_id large_transfer(struct efalnet *net, const struct efalnet_transfer *transfer,
                          uint16_t command_type, uint64_t wrap)
{
    assert(wrap % EFALNET_MTU == 0 && wrap / EFALNET_MTU <= WINDOW_MAX);
    if (transfer->remote_offset || transfer->flags & EFALNET_SEND_EVENT)
        return CLIENT_FAIL(-EINVAL, "a large transfer takes large_offset, and neither "
                                    "remote_offset nor EFALNET_SEND_EVENT");
    if (transfer->large_offset > SEGMENTS_END ||
        transfer->length > SEGMENTS_END - transfer->large_offset)
        return CLIENT_FAIL(-EFBIG, "a large transfer must end within 65535 times 2 GiB");
    struct large_transfer *large = calloc(1, sizeof *large);
    if (!large)
        return client_fail_errno("queue a large transfer");
    large->compound = (struct compound){.net = net, .unlink = cancel};
    large->whole = *transfer;
    large->whole.flags |= command_type == EFALNET_COMMAND_PUT ? EFALNET_ACK : 0;
    large->command_type = command_type;
    large->wrap = wrap;
    large->window = 1;

    int result = compound_begin(&large->compound, transfer->user_data);
    if (result == 0)
        result = fill_window(large);
    if (result == 0)
        return large->compound.id;
    compound_free(&large->compound);
    return result;
}

void large_transfer_take_record(struct efalnet *net, efalnet_id id, uint64_t length)
{
    struct compound *compound = slots_find(&net->slots, id)->compound;
    struct large_transfer *large = CONTAINER_OF(compound, struct large_transfer, compound);

    large->has_record = true;
    large->whole.length = MIN(large->whole.length, length);
    if (!has_piece(large, large->first))
        begin_end(large, 0);
}
