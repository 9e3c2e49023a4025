/* The values of a document that has loaded, and what is said of a wrong one. */
#include "config/document.h"
#include "config/nearest.h"

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define QUOTED_MAX 48 /* how much of the file's own text a message shows */

struct phrase {
    char text[256];
};

/* Messages */

/* Shows a node on one line, whatever it holds. */
static struct phrase describe(const yaml_node_t *node)
{
    struct phrase out = {"'"};
    size_t used = 1;

    if (node->type != YAML_SCALAR_NODE)
        return node->type == YAML_MAPPING_NODE ? (struct phrase){"a mapping"}
                                               : (struct phrase){"a list"};
    for (size_t i = 0; i < node->data.scalar.length && i < QUOTED_MAX; i++) {
        unsigned char byte = node->data.scalar.value[i];

        used += (size_t)snprintf(out.text + used, sizeof out.text - used,
                                 byte >= ' ' && byte <= '~' ? "%c" : "\\x%02x", byte);
    }
    snprintf(out.text + used, sizeof out.text - used, "%s'",
             node->data.scalar.length > QUOTED_MAX ? "..." : "");
    return out;
}

static struct phrase join(const char *const *words)
{
    struct phrase out = {""};

    for (size_t i = 0; words[i]; i++) {
        size_t used = strlen(out.text);
        const char *separator = words[i + 1] ? ", " : " or ";

        snprintf(out.text + used, sizeof out.text - used, "%s%s", i ? separator : "", words[i]);
    }
    return out;
}

void value_fail(struct value value, const char *format, ...)
{
    struct error cause;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(cause.text, sizeof cause.text, format, arguments);
    va_end(arguments);
    document_fail(value.document, -EINVAL, value.line, "%s%s%s", value.key ? value.key : "",
                  value.key ? ": " : "", cause.text);
}

void value_refuse(struct value value, const char *format, ...)
{
    struct error cause;
    va_list arguments;

    if (!value_is_present(value))
        return;
    va_start(arguments, format);
    vsnprintf(cause.text, sizeof cause.text, format, arguments);
    va_end(arguments);
    if (document_node_is_null(value.node))
        value_fail(value, "no value is given: %s", cause.text);
    else
        value_fail(value, "cannot use %s: %s", describe(value.node).text, cause.text);
}

/* For a value that is not of its key's type. Scripts for lnetctl look for these words. */
static void fail_invalid(struct value value, const char *expected)
{
    if (document_node_is_null(value.node))
        value_refuse(value, "expected %s", expected);
    else
        value_fail(value, "invalid value %s: expected %s", describe(value.node).text, expected);
}

void value_note(struct value value)
{
    struct document *document = value.document;

    if (!value_is_present(value) || document->noted_count == ARRAY_LENGTH(document->noted))
        return;
    for (size_t i = 0; i < document->noted_count; i++)
        if (strcmp(document->noted[i], value.key) == 0)
            return;
    document->noted[document->noted_count++] = value.key;
}

bool value_is_empty(struct value value)
{
    return !value_is_present(value) || document_node_is_null(value.node);
}

void *value_allocate(struct value value, size_t count, size_t size)
{
    void *memory = count ? calloc(count, size) : NULL;

    if (count && !memory)
        document_fail(value.document, -ENOMEM, 0, "out of memory");
    return memory;
}

void *value_grow(struct value value, void *items, size_t count, size_t size)
{
    void *grown = reallocarray(items, MAX(count, 1), size);

    if (!grown)
        document_fail(value.document, -ENOMEM, 0, "out of memory");
    return grown ? grown : items;
}

/* Mappings and lists */

/* A scalar's text, or NULL for anything that a C string would misstate. */
static const char *text_of(const yaml_node_t *node)
{
    if (node->type != YAML_SCALAR_NODE)
        return NULL;

    const char *text = (const char *)node->data.scalar.value;
    return strlen(text) == node->data.scalar.length ? text : NULL;
}

static int index_of(const char *text, const char *const *words,
                    int (*compare)(const char *, const char *))
{
    for (int i = 0; text && words && words[i]; i++)
        if (compare(text, words[i]) == 0)
            return i;
    return -1;
}

/* The node of that index, under the key of `parent`. */
static struct value child(struct value parent, int index)
{
    parent.node = yaml_document_get_node(&parent.document->yaml, index);
    parent.line = parent.node->start_mark.line + 1;
    return parent;
}

size_t value_pair_count(struct value map)
{
    if (!value_is(map, YAML_MAPPING_NODE))
        return 0;
    return (size_t)(map.node->data.mapping.pairs.top - map.node->data.mapping.pairs.start);
}

static struct value key_at(struct value map, size_t index)
{
    return child(map, map.node->data.mapping.pairs.start[index].key);
}

static struct value value_at(struct value map, size_t index)
{
    struct value value = child(map, map.node->data.mapping.pairs.start[index].value);

    value.line = key_at(map, index).line;
    return value;
}

struct value value_pair(struct value map, size_t index)
{
    struct value value = value_at(map, index);

    value.key = text_of(key_at(map, index).node);
    assert(value.key);
    return value;
}

/* The index of the first pair with that key, or the number of pairs. */
static size_t find_key(struct value map, const char *wanted)
{
    size_t index = 0;

    for (; index < value_pair_count(map); index++) {
        const char *key = text_of(key_at(map, index).node);

        if (key && strcmp(key, wanted) == 0)
            break;
    }
    return index;
}

static void check_unrepeated(struct value map, size_t index)
{
    struct value key = key_at(map, index);
    size_t first = find_key(map, text_of(key.node));

    if (first < index)
        value_fail(key, "the key %s is already on line %zu; give it once", describe(key.node).text,
                   key_at(map, first).line);
}

static void fail_unknown(struct value key, struct keys keys)
{
    const char *text = text_of(key.node);
    struct nearest nearest = {.wanted = text ? text : ""};

    nearest_consider(&nearest, keys.known);
    nearest_consider(&nearest, keys.kernel);
    nearest_consider(&nearest, keys.reports);
    if (strcmp(nearest.wanted, "<<") == 0)
        value_fail(key, "YAML's merge key '<<' is not supported; use a plain alias, or a copy");
    else if (nearest_is_close(&nearest))
        value_fail(key, "invalid key %s; did you mean '%s'?", describe(key.node).text,
                   nearest.word);
    else
        value_fail(key, "invalid key %s; the nearest is '%s', and the keys here are %s",
                   describe(key.node).text, nearest.word, join(keys.known).text);
}

bool key_list_has(const struct key_list *list, const char *key)
{
    return index_of(key, list->keys, strcmp) >= 0;
}

void key_list_add(struct key_list *list, const char *const *keys)
{
    for (; keys && *keys; keys++) {
        assert(list->count + 1 < ARRAY_LENGTH(list->keys));
        if (!key_list_has(list, *keys))
            list->keys[list->count++] = *keys;
    }
}

void value_check_keys(struct value map, struct keys keys)
{
    if (!value_is_empty(map) && !value_is(map, YAML_MAPPING_NODE))
        value_refuse(map, "expected 'key: value' lines; the keys are %s", join(keys.known).text);

    for (size_t i = 0; i < value_pair_count(map); i++) {
        struct value key = key_at(map, i);
        const char *text = text_of(key.node);

        if (index_of(text, keys.known, strcmp) < 0 && index_of(text, keys.kernel, strcmp) < 0 &&
            index_of(text, keys.reports, strcmp) < 0)
            fail_unknown(key, keys);
        else
            check_unrepeated(map, i);
    }
    for (size_t i = 0; keys.kernel && keys.kernel[i]; i++) {
        struct value setting = value_member(map, keys.kernel[i]);

        value_number(setting, -1, UINT32_MAX, 0);
        value_note(setting);
    }
}

struct value value_member(struct value map, const char *key)
{
    size_t index = find_key(map, key);
    struct value member = {map.document, NULL, key, map.line};

    if (index < value_pair_count(map))
        member = value_at(map, index);
    member.key = key;
    return member;
}

struct value value_required(struct value map, const char *key)
{
    struct value member = value_member(map, key);

    if (!member.node)
        value_fail(map, "this entry needs the key '%s'", key);
    return member;
}

static size_t within_limit(struct value list, size_t length, size_t limit)
{
    if (length <= limit)
        return length;
    value_fail(list, "%zu entries are too many; at most %zu are allowed", length, limit);
    return 0;
}

size_t value_length(struct value list, size_t limit)
{
    if (value_is(list, YAML_SEQUENCE_NODE)) {
        const yaml_node_t *node = list.node;

        return within_limit(
            list, (size_t)(node->data.sequence.items.top - node->data.sequence.items.start), limit);
    }
    if (!value_is_empty(list))
        value_refuse(list, "expected a list, each entry of which starts with '- '");
    return 0;
}

struct value value_item(struct value list, size_t index)
{
    return child(list, list.node->data.sequence.items.start[index]);
}

size_t value_series_length(struct value series, size_t limit)
{
    if (value_is(series, YAML_SCALAR_NODE))
        return !document_node_is_null(series.node);
    if (!value_is(series, YAML_MAPPING_NODE))
        return value_length(series, limit);

    size_t length = within_limit(series, value_pair_count(series), limit);
    for (size_t i = 0; i < length; i++) {
        struct value key = key_at(series, i);
        const char *text = text_of(key.node);

        if (!text || text[strspn(text, "0123456789")] != '\0')
            value_fail(key, "invalid key %s; expected 0, 1 and so on", describe(key.node).text);
        else
            check_unrepeated(series, i);
    }
    return length;
}

struct value value_series_item(struct value series, size_t index)
{
    if (series.node->type == YAML_SCALAR_NODE)
        return series;
    return series.node->type == YAML_MAPPING_NODE ? value_at(series, index)
                                                  : value_item(series, index);
}

/* Scalars */

const char *value_text(struct value value)
{
    if (!value_is_present(value))
        return NULL;

    const char *text = text_of(value.node);
    if (!text)
        value_refuse(value, "expected one piece of text");
    else if (document_node_is_null(value.node) || *text == '\0')
        value_fail(value, "no value is given");
    return value_is_present(value) ? text : NULL;
}

int64_t value_number(struct value value, int64_t low, int64_t high, int64_t fallback)
{
    if (!value_is_present(value))
        return fallback;

    const char *text = text_of(value.node);
    char *end = NULL;
    int64_t number = text ? strtoimax(text, &end, 0) : 0;
    int64_t decimal = text ? strtoimax(text, NULL, 10) : 0;

    /* Commands and modules take 050 for octal, but lnetctl's readers of YAML disagree on it. */
    if (text && value.document->path && !value.document->is_modprobe && text[0] == '0' &&
        isdigit((unsigned char)text[1]) && number != decimal) {
        value_refuse(value, "a leading zero can mean octal; write the number without it");
        return fallback;
    }
    if (text && end != text && *end == '\0' && number >= low && number <= high)
        return number;

    struct phrase expected;
    snprintf(expected.text, sizeof expected.text, "a whole number from %" PRId64 " to %" PRId64,
             low, high);
    fail_invalid(value, expected.text);
    return fallback;
}

bool value_flag(struct value value, bool fallback)
{
    if (!value_is_present(value))
        return fallback;

    int index = index_of(
        text_of(value.node),
        WORDS("false", "true", "0", "1", "no", "yes", "off", "on", "0x0", "0x1", "00", "01"),
        strcasecmp);
    if (index < 0)
        fail_invalid(value, "true or false");
    return index < 0 ? fallback : index % 2 == 1;
}

int value_choice(struct value value, const char *const *choices, int fallback)
{
    if (!value_is_present(value))
        return fallback;

    int index = index_of(text_of(value.node), choices, strcasecmp);
    if (index < 0)
        fail_invalid(value, join(choices).text);
    return index < 0 ? fallback : index;
}
