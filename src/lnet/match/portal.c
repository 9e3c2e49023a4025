/*
 * The match tables. Every worker walks the chains under RCU with no lock; those who change a chain
 * take one of a set of locks. MEs that ignore no bits are hashed by their match bits. Each
 * portal has its own buckets, and is charged for its long searches; see msg/throttle.h.
 */
#include "lnet/match/match.h"

#include "lnet/match/exhausted.h"

#include <sys/mman.h>

#define BUCKET_BITS 18
#define BUCKETS (1U << BUCKET_BITS)
#define LOCKS 256U

struct chain {
    struct lnet_me *_Atomic first;
};

struct portal {
    _Alignas(CACHE_LINE) struct chain wildcards;
    _Atomic int lazy_requests;
    _Alignas(CACHE_LINE) _Atomic uint64_t waiters;
    _Atomic uint32_t put_mes;
    struct lnet_exhausted exhausted;
    _Alignas(CACHE_LINE) struct chain buckets[BUCKETS];
};

struct lock {
    _Alignas(CACHE_LINE) pthread_mutex_t mutex;
};

struct lnet_portals {
    struct portal portals[LNET_PORTALS];
    struct lock locks[LOCKS];
};

struct lnet_portals *lnet_portals_create(void)
{
    struct lnet_portals *portals = mmap(NULL, sizeof *portals, PROT_READ | PROT_WRITE,
                                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (portals == MAP_FAILED)
        return NULL;
    for (unsigned i = 0; i < LOCKS; i++)
        pthread_mutex_init(&portals->locks[i].mutex, NULL);
    return portals;
}

void lnet_portals_destroy(struct lnet_portals *portals)
{
    if (portals)
        munmap(portals, sizeof *portals);
}

/* Fibonacci hashing, which spreads consecutive match bits evenly. */
static uint32_t bucket_of(const struct lnet_node *node, uint64_t match_bits)
{
    return (uint32_t)((match_bits ^ node->hash_key) * UINT64_C(0x9e3779b97f4a7c15) >>
                      (64 - BUCKET_BITS));
}

static struct chain *lock_chain(struct lnet_node *node, const struct lnet_me_spec *spec,
                                pthread_mutex_t **mutex)
{
    struct lnet_portals *portals = node->portals;
    uint32_t bucket = bucket_of(node, spec->match_bits);

    *mutex = &portals->locks[(spec->portal + (spec->ignore_bits ? 0 : bucket)) % LOCKS].mutex;
    pthread_mutex_lock(*mutex);
    return spec->ignore_bits ? &portals->portals[spec->portal].wildcards
                             : &portals->portals[spec->portal].buckets[bucket];
}

static void note_put_me_gone(struct lnet_node *node, const struct lnet_me *me)
{
    struct portal *portal = &node->portals->portals[me->spec.portal];

    atomic_fetch_sub_explicit(&portal->put_mes, 1, memory_order_relaxed);
    if (lnet_portal_is_lazy(node, me->spec.portal))
        lnet_exhausted_update(&portal->exhausted, me, bucket_of(node, me->spec.match_bits));
}

bool lnet_portal_has_exhausted(const struct lnet_node *node, uint32_t portal, uint64_t match_bits)
{
    return lnet_exhausted_has(&node->portals->portals[portal].exhausted, match_bits);
}

bool lnet_portal_takes_puts(const struct lnet_node *node, uint32_t portal)
{
    return atomic_load_explicit(&node->portals->portals[portal].put_mes, memory_order_relaxed) != 0;
}

void lnet_portal_insert(struct lnet_node *node, struct lnet_me *me)
{
    pthread_mutex_t *mutex;
    struct chain *chain = lock_chain(node, &me->spec, &mutex);
    struct lnet_me *first = atomic_load_explicit(&chain->first, memory_order_relaxed);
    bool at_head = !first || me->spec.insert_first;

    me->previous = first ? first->previous : me;
    atomic_store_explicit(&me->next, at_head ? first : NULL, memory_order_relaxed);
    if (first)
        first->previous = me;
    /* Release: a reader that finds the ME sees all of it. */
    atomic_store_explicit(at_head ? &chain->first : &me->previous->next, me, memory_order_release);
    pthread_mutex_unlock(mutex);
    if (me->spec.allow_put)
        atomic_fetch_add_explicit(&node->portals->portals[me->spec.portal].put_mes, 1,
                                  memory_order_relaxed);
}

/* The ME keeps its `next`, for readers that have reached it. */
void lnet_portal_remove(struct lnet_node *node, struct lnet_me *me)
{
    pthread_mutex_t *mutex;
    struct chain *chain = lock_chain(node, &me->spec, &mutex);
    struct lnet_me *first = atomic_load_explicit(&chain->first, memory_order_relaxed);
    struct lnet_me *next = atomic_load_explicit(&me->next, memory_order_relaxed);

    (next ? next : first)->previous = me->previous;
    atomic_store_explicit(me == first ? &chain->first : &me->previous->next, next,
                          memory_order_release);
    pthread_mutex_unlock(mutex);
    if (me->spec.allow_put)
        note_put_me_gone(node, me);
}

static inline enum lnet_match try_me(struct lnet_me *me, struct lnet_message *message,
                                     struct lnet_request request)
{
    if ((me->spec.match_bits ^ message->header.match_bits) & ~me->spec.ignore_bits)
        return LNET_MATCH_NONE;
    return lnet_me_take(me, message, request);
}

NOINLINE FLATTEN static enum lnet_match search_behind(struct lnet_me *me,
                                                      struct lnet_message *message)
{
    const struct lnet_request request = lnet_request_of(&message->header);
    enum lnet_match match = LNET_MATCH_NONE;
    uint32_t passed = 1;

    while ((me = atomic_load_explicit(&me->next, memory_order_acquire)) &&
           (match = try_me(me, message, request)) == LNET_MATCH_NONE)
        passed++;
    if (passed >= LNET_SEARCH_FREE)
        lnet_throttle_charge(message->pool_owner, request.portal, passed);
    return match;
}

/* The first ME of a chain nearly always takes the message, so the loop is out of line. */
static inline enum lnet_match search(const struct chain *chain, struct lnet_message *message,
                                     struct lnet_request request)
{
    struct lnet_me *first = atomic_load_explicit(&chain->first, memory_order_acquire);

    if (!first)
        return LNET_MATCH_NONE;
    enum lnet_match match = try_me(first, message, request);

    return LIKELY(match != LNET_MATCH_NONE) ? match : search_behind(first, message);
}

enum lnet_match lnet_portal_match(struct lnet_message *message, struct lnet_request request)
{
    const struct lnet_node *node = message->pool_owner->node;
    const struct portal *portal = node->portals->portals + request.portal;
    enum lnet_match match = search(&portal->wildcards, message, request);

    if (match != LNET_MATCH_NONE)
        return match;
    return search(&portal->buckets[bucket_of(node, message->header.match_bits)], message, request);
}

void lnet_portal_set_lazy(struct lnet_node *node, uint32_t portal, bool lazy)
{
    struct portal *changed = &node->portals->portals[portal];

    if (atomic_fetch_add_explicit(&changed->lazy_requests, lazy ? 1 : -1, memory_order_relaxed) ==
        0)
        lnet_exhausted_forget(&changed->exhausted, NULL); /* an earlier program's */
}

void lnet_client_leave_portal(struct lnet_client *client, uint32_t portal)
{
    struct lnet_node *node = client->home->node;

    lnet_exhausted_forget(&node->portals->portals[portal].exhausted, client);
    lnet_portal_set_lazy(node, portal, false);
}

bool lnet_portal_is_lazy(const struct lnet_node *node, uint32_t portal)
{
    return atomic_load_explicit(&node->portals->portals[portal].lazy_requests,
                                memory_order_relaxed) > 0;
}

void lnet_portal_add_waiter(struct lnet_node *node, uint32_t portal, unsigned worker)
{
    atomic_fetch_or_explicit(&node->portals->portals[portal].waiters, UINT64_C(1) << worker,
                             memory_order_acq_rel);
}

void lnet_portal_remove_waiter(struct lnet_node *node, uint32_t portal, unsigned worker)
{
    atomic_fetch_and_explicit(&node->portals->portals[portal].waiters, ~(UINT64_C(1) << worker),
                              memory_order_acq_rel);
}

uint64_t lnet_portal_waiters(struct lnet_node *node, uint32_t portal)
{
    /* Not a plain load: either we see a new waiter, or it sees the ME that we have inserted. */
    return atomic_fetch_or_explicit(&node->portals->portals[portal].waiters, 0,
                                    memory_order_acq_rel);
}
