#include "lnet/match/exhausted.h"

static void set_bits(struct lnet_exhausted_bits *bits, const struct lnet_client *owner,
                     uint64_t ones, uint64_t zeros)
{
    atomic_store_explicit(&bits->ones, ones, memory_order_relaxed);
    atomic_store_explicit(&bits->zeros, zeros, memory_order_relaxed);
    atomic_store_explicit(&bits->owner, owner, memory_order_relaxed);
}

static const struct lnet_client *owner_of(const struct lnet_exhausted_bits *bits)
{
    return atomic_load_explicit(&bits->owner, memory_order_relaxed);
}

/* How good a place it is for the client's bits. Another client's is the last to be replaced. */
enum fit {
    FIT_FOREIGN,
    FIT_OWN,
    FIT_FREE,
    FIT_SAME
};

static enum fit fit_of(const struct lnet_exhausted_bits *bits, const struct lnet_client *client,
                       uint64_t ones, uint64_t zeros)
{
    if (owner_of(bits) != client)
        return owner_of(bits) ? FIT_FOREIGN : FIT_FREE;
    return atomic_load_explicit(&bits->ones, memory_order_relaxed) == ones &&
                   atomic_load_explicit(&bits->zeros, memory_order_relaxed) == zeros
               ? FIT_SAME
               : FIT_OWN;
}

void lnet_exhausted_update(struct lnet_exhausted *exhausted, const struct lnet_me *me,
                           uint32_t hash)
{
    uint64_t ones = me->spec.match_bits | me->spec.ignore_bits;
    uint64_t zeros = ~me->spec.match_bits | me->spec.ignore_bits;
    struct lnet_exhausted_bits *best = &exhausted->bits[hash % LNET_EXHAUSTED_MAX];
    enum fit best_fit = FIT_FOREIGN;

    for (unsigned i = 0; i < LNET_EXHAUSTED_MAX && best_fit != FIT_SAME; i++) {
        struct lnet_exhausted_bits *bits = &exhausted->bits[(hash + i) % LNET_EXHAUSTED_MAX];
        enum fit fit = fit_of(bits, me->client, ones, zeros);

        if (fit > best_fit) {
            best = bits;
            best_fit = fit;
        }
    }
    if (!atomic_load_explicit(&me->unlinked, memory_order_relaxed))
        set_bits(best, me->client, ones, zeros);
    else if (best_fit == FIT_SAME)
        set_bits(best, NULL, 0, 0);
}

bool lnet_exhausted_has(const struct lnet_exhausted *exhausted, uint64_t match_bits)
{
    for (unsigned i = 0; i < LNET_EXHAUSTED_MAX; i++) {
        const struct lnet_exhausted_bits *bits = &exhausted->bits[i];

        if (!(match_bits & ~atomic_load_explicit(&bits->ones, memory_order_relaxed)) &&
            !(~match_bits & ~atomic_load_explicit(&bits->zeros, memory_order_relaxed)))
            return true;
    }
    return false;
}

void lnet_exhausted_forget(struct lnet_exhausted *exhausted, const struct lnet_client *client)
{
    for (unsigned i = 0; i < LNET_EXHAUSTED_MAX; i++) {
        if (!client || owner_of(&exhausted->bits[i]) == client)
            set_bits(&exhausted->bits[i], NULL, 0, 0);
    }
}
