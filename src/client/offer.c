/* An offer answers GETs from a copy of the caller's data, or from a file. */
#include "client/offer.h"

#include "client/commands.h"
#include "client/deadline.h"
#include "client/large.h"
#include "client/region.h"
#include "client/segment.h"
#include "client/served_file.h"
#include "client/wait.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

/* A file up to this size is copied, so that the daemon answers alone. */
#define COPIED_FILE_MAX (16 * EFALNET_MTU)

struct efalnet_offer {
    LIST_ENTRY(efalnet_offer) link;
    struct efalnet *net;
    struct efalnet_entry entry; /* its region is NULL if the data is empty */
    efalnet_id id;              /* 0 unless it is attached */
    efalnet_id record_id;       /* the same for a file's record */
    int end_status;
    ssize_t answered;
    struct served_file file; /* its descriptor is -1 if the offer has none */
};

static bool on_event(void *owner, struct efalnet_event *event)
{
    struct efalnet_offer *offer = owner;
    bool is_data = event->id == offer->id;
    assert(is_data || event->id == offer->record_id);
    if (is_data && offer->entry.flags & EFALNET_ON_DEMAND)
        served_file_take(&offer->file, event);
    if (is_data && event->type == EFALNET_EVENT_GET && event->status == 0)
        offer->answered++;
    offer->net->has_arrivals = true;
    if (event->flags & EFALNET_FINAL) {
        *(is_data ? &offer->id : &offer->record_id) = 0;
        offer->end_status = event->status < 0 ? event->status : -ESHUTDOWN;
    }
    return false;
}

static int check_attached(const struct efalnet_offer *offer)
{
    if (offer->file.failure)
        return served_file_fail(&offer->file);
    if (!offer->end_status)
        return 0;
    return CLIENT_FAIL(offer->end_status, "cannot answer GETs on portal %u: %s",
                       offer->entry.portal, efalnet_status_text(offer->end_status));
}

static int adopt(struct efalnet_offer *offer, efalnet_id id, efalnet_id *place)
{
    if (commands_set_handler(offer->net, id, on_event, offer) < 0)
        return (int)id;
    *place = id;
    return 0;
}

static int start_copy(struct efalnet_offer *offer, const void *data, size_t length)
{
    if (length) {
        int result = efalnet_region_create(offer->net, length, EFALNET_REGION_PRIVATE_SOURCE,
                                           &offer->entry.region);
        if (result < 0)
            return result;
        memcpy(offer->entry.region->data, data, length);
    }
    offer->entry.length = length;
    return adopt(offer, efalnet_queue_attach(offer->net, &offer->entry), &offer->id);
}

/* The record follows the data in the region. The time serves as its version. */
static int attach_record(struct efalnet_offer *offer, uint64_t size)
{
    const struct file_record record = {htole64(FILE_RECORD_MAGIC), htole64(size),
                                       htole64(monotonic_now())};
    struct efalnet_entry entry = offer->entry;

    entry.offset = entry.length;
    entry.length = sizeof record;
    entry.match_bits = segment_bits(entry.match_bits, SEGMENT_OF_RECORD);
    entry.flags &= ~EFALNET_ON_DEMAND;
    memcpy(entry.region->data + entry.offset, &record, sizeof record);
    return adopt(offer, efalnet_queue_attach(offer->net, &entry), &offer->record_id);
}

/* The region holds nothing but this file, which any peer may read, so it is a shared source. */
static int start_file(struct efalnet_offer *offer)
{
    struct efalnet_entry *entry = &offer->entry;
    uint64_t size = (uint64_t)offer->file.at_open.st_size;
    bool is_copied = size <= COPIED_FILE_MAX;

    entry->length = is_copied ? size : SERVED_FILE_BUFFERS * EFALNET_MTU;
    entry->flags |= is_copied ? 0 : EFALNET_ON_DEMAND;
    int result = efalnet_region_create(offer->net, entry->length + sizeof(struct file_record),
                                       EFALNET_REGION_SOURCE, &entry->region);
    if (result < 0)
        return result;
    offer->file.buffers = entry->region->data;
    if (is_copied && served_file_read(&offer->file, entry->region->data, size, 0) < 0)
        return served_file_fail(&offer->file);
    result = attach_record(offer, size);
    return result < 0 ? result : adopt(offer, large_attach(offer->net, entry, size), &offer->id);
}

static struct efalnet_offer *offer_create(struct efalnet *net, uint32_t portal, uint64_t match_bits)
{
    struct efalnet_offer *offer = calloc(1, sizeof *offer);
    if (!offer)
        return NULL;
    offer->net = net;
    offer->entry = (struct efalnet_entry){
        .portal = portal,
        .match_bits = match_bits,
        .flags = EFALNET_ALLOW_GET | EFALNET_MANAGE_REMOTE | EFALNET_TRUNCATE,
    };
    offer->file.fd = -1;
    LIST_INSERT_HEAD(&net->offers, offer, link);
    return offer;
}

/* `result` is that of queueing its entries. */
static int finish_opening(struct efalnet_offer *new, int result, struct efalnet_offer **offer)
{
    if (result == 0)
        result = efalnet_sync(new->net);
    if (result == 0)
        result = check_attached(new);
    if (result < 0)
        efalnet_offer_close(new);
    else
        *offer = new;
    return result;
}

int efalnet_offer_open(struct efalnet *net, uint32_t portal, uint64_t match_bits, const void *data,
                       size_t length, struct efalnet_offer **offer)
{
    *offer = NULL;
    if (length > UINT32_MAX)
        return CLIENT_FAIL(-EFBIG, "an offered copy must be below 4 GiB; offer a file, or attach "
                                   "a region with EFALNET_LARGE");
    struct efalnet_offer *new = offer_create(net, portal, match_bits);
    if (!new)
        return client_fail_errno("make an offer");
    return finish_opening(new, start_copy(new, data, length), offer);
}

int efalnet_offer_file(struct efalnet *net, uint32_t portal, uint64_t match_bits, int fd,
                       struct efalnet_offer **offer)
{
    *offer = NULL;
    struct efalnet_offer *new = offer_create(net, portal, match_bits);
    if (!new)
        return client_fail_errno("make an offer");
    int result = served_file_open(&new->file, net, fd);
    return finish_opening(new, result < 0 ? result : start_file(new), offer);
}

static bool has_result(const void *owner)
{
    const struct efalnet_offer *offer = owner;
    return offer->answered || offer->end_status || offer->file.failure;
}

ssize_t efalnet_offer_wait(struct efalnet_offer *offer, int timeout_ms)
{
    int result = wait_until(offer->net, has_result, offer, timeout_ms);
    if (result < 0)
        return result;
    ssize_t answered = offer->answered;
    offer->answered = 0;
    return answered ? answered : check_attached(offer);
}

static bool is_detached(const void *owner)
{
    const struct efalnet_offer *offer = owner;
    return !offer->id && !offer->record_id;
}

static void offer_free(struct efalnet_offer *offer)
{
    served_file_close(&offer->file);
    free(offer);
}

void efalnet_offer_close(struct efalnet_offer *offer)
{
    if (!offer)
        return;
    const struct error_text before = client_error;
    commands_force_unlink(offer->net, offer->id);
    commands_force_unlink(offer->net, offer->record_id);
    wait_until_ended(offer->net, is_detached, offer);
    efalnet_region_destroy(offer->entry.region); /* or else efalnet_close() does */
    LIST_REMOVE(offer, link);
    offer_free(offer);
    client_error = before;
}

void offers_free(struct efalnet *net)
{
    for (struct efalnet_offer *offer = LIST_FIRST(&net->offers), *next; offer; offer = next) {
        next = LIST_NEXT(offer, link);
        offer_free(offer);
    }
}
