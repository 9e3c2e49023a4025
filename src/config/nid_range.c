#include "config/nid_range.h"

#include "wire/nid_pattern.h"

#include <ctype.h>
#include <stdlib.h>

const char nid_range_too_many[] = "it stands for more than 1024 NIDs; give fewer at a time";

const char *range_number_error(const char *text)
{
    bool is_ipv6 = strchr(text, ':');

    while (*(text += strcspn(text, "0123456789"))) {
        char *end;
        unsigned long low = strtoul(text, &end, nid_number_base(text));

        /* Lustre reads 010 as 8 in a range, but as 10 in a single NID. */
        if (!is_ipv6 && text[0] == '0' && isdigit((unsigned char)text[1]) && low >= 8)
            return "a leading zero can mean octal; write the number without it";
        if (end[0] == '-' && isdigit((unsigned char)end[1]) &&
            strtoul(end + 1, NULL, nid_number_base(end + 1)) < low)
            return "a range is reversed; write its low end first";
        text = end;
    }
    return NULL;
}

/* The first value from `from` on that the field allows, or 256. */
static unsigned next_allowed(const struct nid_pattern *pattern, int field, unsigned from)
{
    while (from <= UINT8_MAX && !(pattern->address_sets[field][from / 8] >> from % 8 & 1))
        from++;
    return from;
}

/* Counts like an odometer. Returns false once it has come round to the first address. */
static bool advance(const struct nid_pattern *pattern, uint8_t *address)
{
    for (int field = pattern->address_length - 1; field >= 0; field--) {
        unsigned next = next_allowed(pattern, field, address[field] + 1U);

        address[field] = (uint8_t)(next <= UINT8_MAX ? next : next_allowed(pattern, field, 0));
        if (next <= UINT8_MAX)
            return true;
    }
    return false;
}

struct sink {
    nid_taker *take;
    void *context;
};

static bool append(const struct sink *sink, struct nid nid)
{
    return sink->take(sink->context, &nid);
}

static bool append_numeric(const struct nid_pattern_list *list, net_id net, const struct sink *sink)
{
    for (uint64_t address = 0; (address = nid_pattern_list_next(list, address)) <= UINT32_MAX;
         address++)
        if (!append(sink, nid_from_small((uint64_t)net << 32 | address)))
            return false;
    return true;
}

static bool append_addresses(const struct nid_pattern *pattern, net_id net, const struct sink *sink)
{
    uint8_t address[16];

    if (!net_type_is_dotted(pattern->type))
        return append_numeric(&pattern->addresses, net, sink);
    for (int field = 0; field < pattern->address_length; field++)
        address[field] = (uint8_t)next_allowed(pattern, field, 0);
    do {
        if (!append(sink, nid_make(net, address, pattern->address_length)))
            return false;
    } while (advance(pattern, address));
    return true;
}

static const char *expand_pattern(const char *text, const struct sink *sink)
{
    struct nid_pattern pattern;
    const char *cause = range_number_error(text);

    if (cause || (cause = nid_pattern_parse(text, &pattern)))
        return cause;
    if (pattern.address_length == 0)
        return nid_range_too_many;
    for (uint32_t i = 0; i < pattern.numbers.count; i++) {
        const struct nid_pattern_range *numbers = &pattern.numbers.ranges[i];

        for (unsigned number = numbers->low; number <= numbers->high; number += numbers->step)
            if (!append_addresses(&pattern, net_make(pattern.type, (uint16_t)number), sink))
                return nid_range_too_many;
    }
    return NULL;
}

static const char *expand_item(const char *text, const struct sink *sink)
{
    struct nid nid;

    if (strpbrk(text, "[*"))
        return expand_pattern(text, sink);

    const char *cause = nid_parse(text, &nid);
    if (cause)
        return cause;
    if (nid_is_any(&nid))
        return "expected one NID, such as " NID_EXAMPLE;
    return append(sink, nid) ? NULL : nid_range_too_many;
}

size_t range_item_length(const char *text, const char *separators)
{
    size_t length = 0;

    for (size_t depth = 0; text[length] && (depth || !strchr(separators, text[length])); length++) {
        depth += text[length] == '[' || text[length] == '(';
        depth -= depth && (text[length] == ']' || text[length] == ')');
    }
    return length;
}

const char *nid_range_visit(const char *text, nid_taker *take, void *context)
{
    const struct sink sink = {take, context};
    bool is_list = text[range_item_length(text, ", ")] != '\0';
    const char *cause;

    do {
        char item[128] = "";
        size_t length = range_item_length(text, ", ");

        if (length >= sizeof item)
            return "a NID or a range may have at most 127 characters";
        memcpy(item, text, length);
        if (is_list && !strchr(item, '@'))
            return "each NID of a list needs its network, as in " NID_LIST_EXAMPLE;
        cause = expand_item(item, &sink);
        text += length + strspn(text + length, ", ");
    } while (!cause && *text);
    return cause;
}

static bool add_to_range(void *context, const struct nid *nid)
{
    struct nid_range *range = context;

    if (range->count == NID_RANGE_MAX)
        return false;
    range->nids[range->count++] = *nid;
    return true;
}

const char *nid_range_expand(const char *text, struct nid_range *range)
{
    return nid_range_visit(text, add_to_range, range);
}
