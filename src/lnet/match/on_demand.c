/*
 * GETs of an on-demand ME. Such a GET waits on the client's home worker until the client has put
 * the data in the ME's buffer, so the daemon never blocks on a client's file. Meanwhile the LND
 * holds a direct GET, and any other holds a reference to the NI that its REPLY will leave by.
 */
#include "lnet/match/match.h"
#include "lnet/msg/receive.h"

#include <errno.h>

#define PENDING_MAX 4096U /* for each client */

static void resume_direct(struct task *task)
{
    struct lnet_message *get = lnet_task_message(task);

    lnet_message_resume(get, get->status);
}

static void respond(struct lnet_worker *home, struct lnet_message *get, int status)
{
    if (get->arrival != LNET_DIRECT_GET) {
        lnet_get_reply_late(home, get, status);
        return;
    }
    get->status = status;
    worker_post(&get->pool_owner->loop, &get->task, resume_direct);
}

static void end_wait(struct lnet_client *client, struct lnet_message *get, int status)
{
    assert(client->pending.count > 0);
    list_leave(&get->node);
    if (--client->pending.count == 0)
        worker_timer_cancel(&client->pending.sweep);
    respond(client->home, get, status);
}

static int overdue(const struct lnet_worker *home, const struct lnet_message *get)
{
    const struct lnet_ni_queue *queue =
        get->arrival == LNET_DIRECT_GET ? get->lnd_peer->queue : get->queue;

    if (atomic_load_explicit(get->unlinked, memory_order_relaxed))
        return -ENODATA;
    if (!lnet_ni_is_up(queue->ni))
        return -ENETDOWN;
    return home->loop.now < get->deadline ? 0 : -ETIMEDOUT;
}

static void sweep(struct timer *timer)
{
    struct lnet_client *client = CONTAINER_OF(timer, struct lnet_client, pending.sweep);
    struct lnet_message *get;
    struct lnet_message *next;

    worker_timer_ensure(&client->home->loop, timer, LNET_SWEEP_INTERVAL);
    cds_list_for_each_entry_safe(get, next, &client->pending.gets, node) {
        int status = overdue(client->home, get);

        if (status)
            end_wait(client, get, status);
    }
}

static void ask_client(struct task *task)
{
    struct lnet_message *get = lnet_task_message(task);
    struct lnet_client *client = get->me->client;
    struct lnet_pending_gets *pending = &client->pending;

    if (pending->count == PENDING_MAX) {
        respond(client->home, get, -ENOMEM);
        return;
    }
    if (pending->count++ == 0)
        CDS_INIT_LIST_HEAD(&pending->gets);
    cds_list_add_tail(&get->node, &pending->gets);
    pending->sweep.run = sweep;
    worker_timer_ensure(&client->home->loop, &pending->sweep, LNET_SWEEP_INTERVAL);
    get->ticket = pending->last_ticket = pending->last_ticket % UINT32_MAX + 1;

    const struct lnet_event event = {
        .kind = LNET_EVENT_DEMAND,
        .tag = get->me->spec.tag,
        .portal = (uint16_t)get->me->spec.portal,
        .match_bits = get->header.match_bits,
        .header_data = get->ticket,
        .offset = get->me_offset,
        .requested_length = get->header.get.sink_length,
        .source_pid = get->header.source_pid,
        .initiator = &get->initiator,
        .source = &get->header.source,
        .sender = &get->hop,
        .target = &get->header.destination,
    };
    client->deliver(client, &event);
}

NOINLINE void lnet_on_demand_ask(struct lnet_message *get)
{
    get->deadline = lnet_transfer_deadline(get->pool_owner);
    if (get->arrival == LNET_DIRECT_GET) {
        get->waiting = true;
    } else {
        get->queue = get->lnd_peer->queue;
        lnet_ni_get(get->queue->ni, get->pool_owner);
    }
    worker_post(&get->me->client->home->loop, &get->task, ask_client);
}

static struct lnet_message *find_pending(struct lnet_pending_gets *pending, uint64_t ticket)
{
    struct lnet_message *get;

    if (pending->count == 0)
        return NULL;
    cds_list_for_each_entry(get, &pending->gets, node) {
        if (get->ticket == ticket)
            return get;
    }
    return NULL;
}

void lnet_on_demand_answer(struct lnet_client *client, uint64_t ticket, uint64_t offset,
                           uint32_t length, int status)
{
    struct lnet_message *get = find_pending(&client->pending, ticket);

    if (!get)
        return;
    const struct lnet_buffer *whole = &get->me->spec.buffer;

    if (status == 0 && (offset > whole->length || length > whole->length - offset))
        status = -EFAULT;
    if (status == 0) {
        get->reply_length = MIN(length, MIN(get->header.get.sink_length, LNET_MTU));
        get->buffer = lnet_buffer_part(whole, (uint32_t)offset, get->reply_length);
    }
    end_wait(client, get, status);
}
