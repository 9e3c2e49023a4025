/* Several NIDs in one word, as lnetctl takes them: ranges, separated by commas. */
#pragma once

#include "base/common.h"
#include "wire/nid.h"

#define NID_RANGE_MAX 1024U

struct nid_range {
    size_t count;
    struct nid nids[NID_RANGE_MAX];
};

/* Appends the NIDs. Returns NULL, or a constant phrase that says what is wrong with the text. */
const char *nid_range_expand(const char *text, struct nid_range *range);

/* NULL, or such a phrase if the text has a `high-low` in it, or a number that may be octal. */
const char *range_number_error(const char *text);

/* The same for any number of NIDs. The phrase is nid_range_too_many if `take` returns false. */
typedef bool nid_taker(void *context, const struct nid *nid);
const char *nid_range_visit(const char *text, nid_taker *take, void *context);
extern const char nid_range_too_many[];

/* As strcspn(), but a separator in brackets or parentheses does not count. */
size_t range_item_length(const char *text, const char *separators);
