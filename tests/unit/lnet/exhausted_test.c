/* Which match bits a lazy portal remembers that its programs have wanted. */
#include "lnet/match/exhausted.h"

#include <criterion/criterion.h>

TestSuite(exhausted, .timeout = 60);

static struct lnet_exhausted exhausted;
static struct lnet_client clients[2];

static void end_entry(unsigned client, uint64_t bits, uint64_t ignore_bits, bool unlinked)
{
    const struct lnet_me me = {.spec = {.match_bits = bits, .ignore_bits = ignore_bits},
                               .client = &clients[client],
                               .unlinked = unlinked};

    lnet_exhausted_update(&exhausted, &me, (uint32_t)bits * 4);
}

/* A bit for each of the match bits below 64 that it remembers. */
static uint64_t remembered(void)
{
    uint64_t set = 0;

    for (unsigned bits = 0; bits < 64; bits++)
        set |= (uint64_t)lnet_exhausted_has(&exhausted, bits) << bits;
    return set;
}

Test(exhausted, bits_are_kept_until_their_own_client_unlinks_such_an_entry_or_leaves)
{
    cr_assert_eq(remembered(), 0);
    end_entry(0, 4, 1, false);
    end_entry(0, 4, 1, false);
    end_entry(1, 8, 0, false);
    end_entry(1, 4, 1, true);
    end_entry(0, 4, 0, true);
    end_entry(0, 5, 0, true);
    cr_assert_eq(remembered(), 0x130);
    end_entry(0, 4, 1, true);
    cr_assert_eq(remembered(), 0x100);
    end_entry(0, 1, 0, false);
    lnet_exhausted_forget(&exhausted, &clients[1]);
    cr_assert_eq(remembered(), 0x2);
    lnet_exhausted_forget(&exhausted, NULL);
    cr_assert_eq(remembered(), 0);
}

Test(exhausted, sixteen_are_kept_and_a_client_then_replaces_its_own_first)
{
    for (unsigned bits = 0; bits < LNET_EXHAUSTED_MAX; bits++)
        end_entry(0, bits, 0, false);
    cr_assert_eq(remembered(), 0xffff);
    for (unsigned bits = 32; bits < 64; bits++)
        end_entry(1, bits, 0, false);
    cr_assert(__builtin_popcountll(remembered() & 0xffff) == 15 && remembered() >> 32 == 1U << 31);
}
