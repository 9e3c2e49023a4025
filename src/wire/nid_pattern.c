#include "wire/nid_pattern.h"

#include <ctype.h>
#include <stdlib.h>

/* Each take_ function moves `text` past what it reads. */

static bool take_char(const char **text, char wanted)
{
    if (**text != wanted)
        return false;
    ++*text;
    return true;
}

static bool take_number(const char **text, uint32_t limit, uint32_t *number)
{
    char *end;

    if (!isdigit((unsigned char)**text))
        return false;
    unsigned long long value = strtoull(*text, &end, nid_number_base(*text));
    *text = end;
    *number = (uint32_t)value;
    return value <= limit;
}

/* `n`, `low-high` or `low-high/step` */
static bool take_range(const char **text, uint32_t limit, struct nid_pattern_range *range)
{
    if (!take_number(text, limit, &range->low))
        return false;
    range->high = range->low;
    range->step = 1;
    if (!take_char(text, '-'))
        return true;
    if (!take_number(text, limit, &range->high) || range->high < range->low)
        return false;
    return !take_char(text, '/') || (take_number(text, limit, &range->step) && range->step != 0);
}

/* `*`, `n` or `[range,range]` */
static bool take_list(const char **text, uint32_t limit, struct nid_pattern_list *list)
{
    struct nid_pattern_range *first = &list->ranges[0];

    list->count = 1;
    *first = (struct nid_pattern_range){0, limit, 1};
    if (take_char(text, '*'))
        return true;
    if (!take_char(text, '[')) {
        bool taken = take_number(text, limit, &first->low);

        first->high = first->low;
        return taken;
    }
    list->count = 0;
    do {
        if (list->count == NID_PATTERN_RANGES_MAX ||
            !take_range(text, limit, &list->ranges[list->count++]))
            return false;
    } while (take_char(text, ','));
    return take_char(text, ']');
}

static bool list_has(const struct nid_pattern_list *list, unsigned value)
{
    for (uint32_t i = 0; i < list->count; i++) {
        const struct nid_pattern_range *range = &list->ranges[i];

        if (value >= range->low && value <= range->high && (value - range->low) % range->step == 0)
            return true;
    }
    return false;
}

uint64_t nid_pattern_list_next(const struct nid_pattern_list *list, uint64_t from)
{
    uint64_t lowest = UINT64_MAX;

    for (uint32_t i = 0; i < list->count; i++) {
        const struct nid_pattern_range *range = &list->ranges[i];
        uint64_t steps = from > range->low ? (from - range->low - 1) / range->step + 1 : 0;
        uint64_t next = range->low + steps * range->step;

        if (next <= range->high && next < lowest)
            lowest = next;
    }
    return lowest;
}

static void allow(struct nid_pattern *pattern, unsigned place, unsigned value)
{
    pattern->address_sets[place][value / 8] |= (uint8_t)(1U << value % 8);
}

static const char *parse_net(const char *text, struct nid_pattern *pattern)
{
    const char *cause = net_type_parse(&text, &pattern->type);

    if (cause)
        return cause;
    if (*text == '\0')
        text = "0";
    if (!take_list(&text, UINT16_MAX, &pattern->numbers) || *text)
        return "the network's number must be from 0 to 65535, *, or a list such as [1-3]";
    return NULL;
}

/* One list, on a network such as kfi or gni. */
static const char *parse_numeric(const char *text, struct nid_pattern *pattern)
{
    uint32_t limit = pattern->type == NET_TYPE_LO ? 0 : UINT32_MAX;

    pattern->address_length = 4;
    if (take_list(&text, limit, &pattern->addresses) && *text == '@')
        return NULL;
    return limit ? "an address on this network must be a 32-bit number, *, or a list such as "
                   "[1,4-8,10-20/2] of at most 32 items"
                 : "the only address on lo is 0";
}

/* Four fields, each of them a list. */
static const char *parse_fields(const char *text, struct nid_pattern *pattern)
{
    struct nid_pattern_list list;

    pattern->address_length = 4;
    for (unsigned place = 0; place < 4; place++) {
        if (!take_list(&text, UINT8_MAX, &list) || !take_char(&text, place < 3 ? '.' : '@'))
            return "the address must have four fields, each from 0 to 255, *, or a list such as "
                   "[1,4-8,10-20/2] of at most 32 items";
        for (unsigned value = 0; value <= UINT8_MAX; value++)
            if (list_has(&list, value))
                allow(pattern, place, value);
    }
    return NULL;
}

static void allow_prefix(struct nid_pattern *pattern, const uint8_t *address, unsigned bits)
{
    for (unsigned place = 0; place < pattern->address_length; place++) {
        unsigned fixed = bits < 8 ? bits : 8;

        for (unsigned value = 0; value <= UINT8_MAX; value++)
            if ((value ^ address[place]) >> (8 - fixed) == 0)
                allow(pattern, place, value);
        bits -= fixed;
    }
}

/* One address, perhaps with the length of a prefix. */
static const char *parse_prefix(const char *text, struct nid_pattern *pattern)
{
    size_t length = strcspn(text, "/@");
    char single[sizeof pattern->text + sizeof(struct nid_text)];
    struct nid nid;

    memcpy(single, text, length);
    single[length] = '@';
    memcpy(single + length + 1, net_text(net_make(pattern->type, 0)).text, sizeof(struct nid_text));
    const char *cause = nid_parse(single, &nid);
    if (cause)
        return cause;

    pattern->address_length = 4 + nid.extra_length;
    uint32_t bits = 8U * pattern->address_length;
    text += length;
    if (take_char(&text, '/') && (!take_number(&text, bits, &bits) || *text != '@'))
        return "the prefix length must be from 0 to 32, or to 128 for IPv6";
    allow_prefix(pattern, nid.address, bits);
    return NULL;
}

static const char *parse(const char *text, struct nid_pattern *pattern)
{
    const char *at = strchr(text, '@');

    if (!at && strpbrk(text, ".:"))
        return "an address needs its network, as in 10.0.0.*@tcp";

    const char *cause = parse_net(at ? at + 1 : text, pattern);
    if (cause || !at || strncmp(text, "*@", 2) == 0)
        return cause;
    if (!net_type_is_dotted(pattern->type))
        return parse_numeric(text, pattern);
    return text + strcspn(text, "*[") < at ? parse_fields(text, pattern)
                                           : parse_prefix(text, pattern);
}

const char *nid_pattern_parse(const char *text, struct nid_pattern *pattern)
{
    struct nid_pattern parsed = {0};
    size_t length = strlen(text);

    if (length >= sizeof parsed.text)
        return "it is longer than 127 characters";
    memcpy(parsed.text, text, length);

    const char *cause = parse(text, &parsed);
    if (!cause)
        *pattern = parsed;
    return cause;
}

bool nid_pattern_matches(const struct nid_pattern *pattern, const struct nid *nid)
{
    if (nid->type != pattern->type || !list_has(&pattern->numbers, net_number(nid_net(nid))))
        return false;
    if (pattern->address_length != 0 && pattern->address_length != 4 + nid->extra_length)
        return false;
    if (pattern->address_length != 0 && !net_type_is_dotted(pattern->type))
        return list_has(&pattern->addresses, (uint32_t)nid_to_small(nid));
    for (unsigned place = 0; place < pattern->address_length; place++) {
        unsigned value = nid->address[place];

        if (!(pattern->address_sets[place][value / 8] >> value % 8 & 1))
            return false;
    }
    return true;
}

_Static_assert(sizeof(struct nid_pattern_list) <= sizeof((struct nid_pattern){0}.address_sets),
               "comparing the sets compares the list that shares their place");

bool nid_pattern_equal(const struct nid_pattern *a, const struct nid_pattern *b)
{
    return a->type == b->type && a->address_length == b->address_length &&
           memcmp(&a->numbers, &b->numbers, sizeof a->numbers) == 0 &&
           memcmp(a->address_sets, b->address_sets, sizeof a->address_sets) == 0;
}
