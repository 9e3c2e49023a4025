#include "lnet/msg/full_portal.h"

#include "lnet/msg/receive.h"
#include "lnet/peer/route.h"

#define NOTICE_LIFETIME (5 * LNET_NOTICE_INTERVAL)

/* How many entries a key may lie in. */
#define PROBES 16U

static uint64_t key_of(const struct lnet_node *node, const struct nid *nid, uint64_t portal)
{
    struct nid primary = lnet_primary_nid(node, nid);

    return random_mix(random_mix(lnet_hash_nid(node, &primary)) + portal);
}

static nanos until_of(const struct lnet_full_portal *entry)
{
    return atomic_load_explicit(&entry->until, memory_order_relaxed);
}

/* The key's entry, or else the one that ends first. */
static struct lnet_full_portal *find(struct lnet_full_portals *table, uint64_t key, bool *found)
{
    struct lnet_full_portal *best = NULL;

    for (unsigned i = 0; i < PROBES; i++) {
        struct lnet_full_portal *entry = &table->entries[(key + i) % LNET_FULL_PORTALS];

        if ((*found = atomic_load_explicit(&entry->key, memory_order_acquire) == key))
            return entry;
        if (!best || until_of(entry) < until_of(best))
            best = entry;
    }
    return best;
}

static void note(struct lnet_full_portals *table, uint64_t key, nanos until)
{
    bool found;

    pthread_mutex_lock(&table->lock);
    struct lnet_full_portal *entry = find(table, key, &found);

    if (found || until) {
        atomic_store_explicit(&entry->until, until, memory_order_relaxed);
        atomic_store_explicit(&entry->key, key, memory_order_release);
    }
    if (until > atomic_load_explicit(&table->until, memory_order_relaxed))
        atomic_store_explicit(&table->until, until, memory_order_relaxed);
    pthread_mutex_unlock(&table->lock);
}

static void notice_received(struct lnet_worker *holder, struct lnet_message *notice, int status)
{
    const struct lnet_header *header = &notice->header;

    if (status == 0)
        note(&holder->node->full_portals, key_of(holder->node, &header->source, header->match_bits),
             header->ack.length ? holder->loop.now + NOTICE_LIFETIME : 0);
    lnet_receive_end(notice, status);
    lnet_message_free(holder, notice);
}

/* Only a gateway speaks for another node, and a user's process speaks for none. */
static bool is_credible(const struct lnet_message *notice)
{
    const struct nid *source = &notice->header.source;

    return notice->header.source_pid == LNET_PID &&
           (nid_equal(source, &notice->hop) ||
            lnet_routes_lead_through(notice->pool_owner->node, nid_net(source), notice->lnd_peer,
                                     false));
}

COLD bool lnet_full_portals_claim(struct lnet_message *response)
{
    if (response->header.type != LNET_ACK ||
        response->header.handle.instance != LNET_NOTICE_HANDLE.instance || !is_credible(response))
        return false;
    response->finalize = notice_received;
    return true;
}

COLD bool lnet_full_portals_refuse(const struct lnet_message *message)
{
    const struct lnet_worker *worker = message->lnd_peer->queue->owner;
    const struct lnet_header *header = &message->header;
    bool found;

    if (message->role != LNET_ROLE_REQUEST || header->type != LNET_PUT ||
        !lnet_full_portals_any(&worker->node->full_portals, worker->loop.now))
        return false;
    const struct lnet_full_portal *entry =
        find(&worker->node->full_portals,
             key_of(worker->node, &header->destination, header->put.portal), &found);

    return found && worker->loop.now < until_of(entry);
}
