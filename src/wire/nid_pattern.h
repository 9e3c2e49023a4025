/* A set of NIDs, as rules name it: `efa`, `tcp*`, `10.0.[1-4].*@tcp`, `[8-15]@kfi`. */
#pragma once

#include "wire/nid.h"

#define NID_PATTERN_RANGES_MAX 32U /* between one pair of brackets */

struct nid_pattern_list {
    uint32_t count;
    struct nid_pattern_range {
        uint32_t low;
        uint32_t high;
        uint32_t step;
    } ranges[NID_PATTERN_RANGES_MAX];
};

/* Plain data that may be copied. All zeros is the unset pattern. */
struct nid_pattern {
    char text[128]; /* as it was written */
    uint8_t type;
    struct nid_pattern_list numbers; /* of the network */
    uint8_t address_length;          /* 4 or 16; 0 for any address */
    union {
        uint8_t address_sets[16][32];      /* if dotted: for each byte, a bit for each value */
        struct nid_pattern_list addresses; /* otherwise */
    };
};

static inline bool nid_pattern_is_set(const struct nid_pattern *pattern)
{
    return pattern->type != 0;
}

/* Whether it names whole networks rather than NIDs on them. */
static inline bool nid_pattern_is_net(const struct nid_pattern *pattern)
{
    return nid_pattern_is_set(pattern) && !strchr(pattern->text, '@');
}

/* An unset pattern matches nothing. A network without a number is number 0, as in a NID. */
bool nid_pattern_matches(const struct nid_pattern *pattern, const struct nid *nid);

/* Whether they have the same network type, lists and addresses, however those are spelt. */
bool nid_pattern_equal(const struct nid_pattern *a, const struct nid_pattern *b);

/* The lowest number of the list that is `from` or more. It is above UINT32_MAX if there is none. */
uint64_t nid_pattern_list_next(const struct nid_pattern_list *list, uint64_t from);

/* As a filter, where one that is not set lets all pass. */
static inline bool nid_pattern_allows(const struct nid_pattern *pattern, const struct nid *nid)
{
    return !nid_pattern_is_set(pattern) || nid_pattern_matches(pattern, nid);
}

/* Returns NULL, or a constant phrase that says what is wrong with the text. */
const char *nid_pattern_parse(const char *text, struct nid_pattern *pattern);
