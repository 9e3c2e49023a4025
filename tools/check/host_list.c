/* Slurm's host lists, such as rack[1-2]-node[08-12,20]. */
#include "check/cluster.h"
#include "config/nid_range.h"

#include <ctype.h>

#define DIGITS_MAX 9
#define BAD_RANGE "brackets hold numbers and ranges, as in node[01-16,20]"
#define TOO_LONG "a host name has at most 253 characters"

struct expansion {
    host_taker *take;
    void *context;
    char name[HOST_NAME_SIZE];
};

struct number_range {
    unsigned long low;
    unsigned long high;
    int width; /* of the low end, whose leading zeros all the numbers keep */
};

static bool scan_number(const char **text, unsigned long *number)
{
    size_t digits = strspn(*text, "0123456789");

    *number = strtoul(*text, NULL, 10);
    *text += digits;
    return digits > 0 && digits <= DIGITS_MAX;
}

/* Moves `text` to the comma or the bracket that ends the range. */
static const char *scan_range(const char **text, struct number_range *range)
{
    const char *start = *text;

    if (!scan_number(text, &range->low))
        return BAD_RANGE;
    range->width = (int)(*text - start);
    range->high = range->low;
    if (**text == '-') {
        ++*text;
        if (!scan_number(text, &range->high))
            return BAD_RANGE;
    }
    if (**text != ',' && **text != ']')
        return BAD_RANGE;
    return range->low <= range->high ? NULL : "a range is reversed; write its low end first";
}

/* `length` bytes of the name are made. NOLINTNEXTLINE(misc-no-recursion): each level adds one. */
static const char *expand(struct expansion *expansion, size_t length, const char *text)
{
    for (; *text && *text != '['; text++) {
        if (!isalnum((unsigned char)*text) && !strchr(".-_", *text))
            return "a host name has only letters, digits, dots, hyphens and underscores";
        if (length + 1 == HOST_NAME_SIZE)
            return TOO_LONG;
        expansion->name[length++] = *text;
    }
    expansion->name[length] = '\0';
    if (!*text)
        return expansion->take(expansion->context, expansion->name) ? NULL : nid_range_too_many;
    const char *end = strchr(text, ']');
    const char *cause = end ? NULL : "a bracket is not closed";

    while (!cause && text++ != end) {
        struct number_range range = {0};

        cause = scan_range(&text, &range);
        for (unsigned long number = range.low; !cause && number <= range.high; number++) {
            size_t longer = length + snprintf(expansion->name + length, HOST_NAME_SIZE - length,
                                              "%0*lu", range.width, number);

            cause = longer < HOST_NAME_SIZE ? expand(expansion, longer, end + 1) : TOO_LONG;
        }
    }
    return cause;
}

const char *host_list_visit(const char *text, host_taker *take, void *context)
{
    return expand(&(struct expansion){take, context, ""}, 0, text);
}
