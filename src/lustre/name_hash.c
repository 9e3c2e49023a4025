#include "lustre/name_hash.h"

#include "base/common.h"

#include <fnmatch.h>

enum {
    HASH_SUM = 1,
    HASH_FNV = 2,
    HASH_CRUSH = 3,
    HASH_CRUSH2 = 4
};
#define CRUSH_GROUPS 4096U

static uint32_t sum_bytes(const char *name)
{
    uint32_t sum = 0;

    while (*name)
        sum += (uint8_t)*name++;
    return sum;
}

static uint64_t fnv_1a(const char *name)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325);

    while (*name)
        hash = (hash ^ (uint8_t)*name++) * UINT64_C(0x100000001b3);
    return hash;
}

/* Bob Jenkins' mix of three words. Every third step shifts left. */
static void mix(uint32_t *a, uint32_t *b, uint32_t *c)
{
    static const uint8_t shifts[] = {13, 8, 13, 12, 16, 5, 3, 10, 15};
    uint32_t *words[] = {a, b, c};

    for (size_t i = 0; i < ARRAY_LENGTH(shifts); i++) {
        uint32_t next = *words[(i + 1) % 3], last = *words[(i + 2) % 3];

        *words[i % 3] -= next + last;
        *words[i % 3] ^= i % 3 == 1 ? last << shifts[i] : last >> shifts[i];
    }
}

static uint32_t straw_length(uint32_t group, uint32_t stripe)
{
    uint32_t length = 1315423911U ^ group ^ stripe;

    mix(&group, &stripe, &length);
    mix(&(uint32_t){231232}, &group, &length);
    mix(&stripe, &(uint32_t){1232}, &length);
    return length;
}

/* CRUSH hashes only a part of some temporary and backup names, by rules that vary by release. */
static bool may_be_temporary(const char *name)
{
    static const char *const patterns[] = {".*.??????", "*.????????", "*~",
                                           "*.bak",     "*.sav",      "*.orig"};

    for (size_t i = 0; i < ARRAY_LENGTH(patterns); i++)
        if (fnmatch(patterns[i], name, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

/* The stripe with the longest straw takes the name's group. */
static int crush(const char *name, uint32_t count)
{
    uint32_t group = fnv_1a(name) % CRUSH_GROUPS;
    uint32_t longest = 0, winner = 0;

    for (uint32_t stripe = 0; stripe < count; stripe++) {
        uint32_t length = straw_length(group, stripe);

        if (length > longest) {
            longest = length;
            winner = stripe;
        }
    }
    return (int)winner;
}

int name_stripe(const char *name, uint32_t type, uint32_t count)
{
    switch (type) {
    case HASH_SUM:
        return (int)(sum_bytes(name) % count);
    case HASH_FNV:
        return (int)(fnv_1a(name) % count);
    case HASH_CRUSH:
    case HASH_CRUSH2:
        return may_be_temporary(name) ? -1 : crush(name, count);
    default:
        return -1;
    }
}
