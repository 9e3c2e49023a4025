/* An offer is one entry that answers GETs from a copy of the caller's data. */
#include "client/offer.h"

#include "client/commands.h"
#include "client/events.h"
#include "client/region.h"

#include <stdlib.h>
#include <string.h>

struct efalnet_offer {
    LIST_ENTRY(efalnet_offer) link;
    struct efalnet *net;
    struct efalnet_region *region; /* NULL if the data is empty */
    uint32_t portal;
    efalnet_id id; /* 0 unless it is attached */
    int end_status;
    ssize_t answered;
};

static void on_event(void *owner, const struct efalnet_event *event)
{
    struct efalnet_offer *offer = owner;
    assert(offer->id == event->id);
    if (event->type == EFALNET_EVENT_GET && event->status == 0)
        offer->answered++;
    if (event->flags & EFALNET_FINAL) {
        offer->id = 0;
        offer->end_status = event->status < 0 ? event->status : -ESHUTDOWN;
    }
}

static int check_attached(const struct efalnet_offer *offer)
{
    if (offer->id)
        return 0;
    return CLIENT_FAIL(offer->end_status, "cannot answer GETs on portal %u: %s", offer->portal,
                       efalnet_status_text(offer->end_status));
}

static int offer_start(struct efalnet_offer *offer, uint64_t match_bits, const void *data,
                       size_t length)
{
    struct efalnet *net = offer->net;
    if (length) {
        int result =
            efalnet_region_create(net, length, EFALNET_REGION_PRIVATE_SOURCE, &offer->region);
        if (result < 0)
            return result;
        memcpy(offer->region->data, data, length);
    }
    struct efalnet_entry entry = {
        .region = offer->region,
        .length = length,
        .portal = offer->portal,
        .match_bits = match_bits,
        .flags = EFALNET_ALLOW_GET | EFALNET_MANAGE_REMOTE | EFALNET_TRUNCATE,
    };
    efalnet_id id = commands_set_handler(net, efalnet_queue_attach(net, &entry), on_event, offer);
    if (id < 0)
        return (int)id;
    offer->id = id;
    int result = efalnet_sync(net);
    return result < 0 ? result : check_attached(offer);
}

int efalnet_offer_open(struct efalnet *net, uint32_t portal, uint64_t match_bits, const void *data,
                       size_t length, struct efalnet_offer **offer)
{
    *offer = NULL;
    if (length > UINT32_MAX)
        return CLIENT_FAIL(-EFBIG, "LNet's offsets end at 4 GiB; offer the data in parts");
    struct efalnet_offer *new = malloc(sizeof *new);
    if (!new)
        return client_fail_errno("make an offer");
    *new = (struct efalnet_offer){.net = net, .portal = portal};
    LIST_INSERT_HEAD(&net->offers, new, link);

    int result = offer_start(new, match_bits, data, length);
    if (result < 0)
        efalnet_offer_close(new);
    else
        *offer = new;
    return result;
}

static bool is_detached(const void *owner)
{
    return !((const struct efalnet_offer *)owner)->id;
}

static bool is_answered_or_detached(const void *owner)
{
    return ((const struct efalnet_offer *)owner)->answered || is_detached(owner);
}

ssize_t efalnet_offer_wait(struct efalnet_offer *offer, int timeout_ms)
{
    int result = events_await(offer->net, is_answered_or_detached, offer, timeout_ms);
    if (result < 0)
        return result;
    ssize_t answered = offer->answered;
    offer->answered = 0;
    return answered ? answered : check_attached(offer);
}

void efalnet_offer_close(struct efalnet_offer *offer)
{
    if (!offer)
        return;
    const struct error_text before = client_error;
    commands_force_unlink(offer->net, offer->id);
    events_await_end(offer->net, is_detached, offer);
    efalnet_region_destroy(offer->region); /* or else efalnet_close() does */
    LIST_REMOVE(offer, link);
    free(offer);
    client_error = before;
}

void offers_free(struct efalnet *net)
{
    for (struct efalnet_offer *offer = LIST_FIRST(&net->offers), *next; offer; offer = next) {
        next = LIST_NEXT(offer, link);
        free(offer);
    }
}
