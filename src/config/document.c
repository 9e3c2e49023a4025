#include "config/document.h"

#include "config/nearest.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define QUOTED_MAX 48 /* how much of the file's own text a message shows */
#define NO_BREAK_SPACE "\xc2\xa0"

struct phrase {
    char text[256];
};

struct contents {
    const unsigned char *bytes;
    size_t length;
};

/* Records the first fault. A line of 0 stands for the whole file. */
PRINTF_LIKE(4)
static void fail(struct document *document, int code, size_t line, const char *format, ...)
{
    struct error cause;
    va_list arguments;

    if (document->status != 0)
        return;
    va_start(arguments, format);
    vsnprintf(cause.text, sizeof cause.text, format, arguments);
    va_end(arguments);

    document->status = code;
    if (!document->path)
        *document->error = cause;
    else if (line == 0)
        error_format(document->error, "%s: %s", document->path, cause.text);
    else
        error_format(document->error, "%s:%zu: %s", document->path, line, cause.text);
}

/* Loading */

/* Reads a byte more than the limit, if there is one. The caller frees the result. */
static unsigned char *read_file(struct document *document, size_t *length)
{
    FILE *file = fopen(document->path, "re");
    unsigned char *bytes = file ? malloc(DOCUMENT_SIZE_MAX + 1) : NULL;

    if (bytes)
        *length = fread(bytes, 1, DOCUMENT_SIZE_MAX + 1, file);
    if (!bytes || ferror(file))
        fail(document, -errno, 0, "cannot read the configuration: %s", strerror(errno));
    if (file)
        fclose(file);
    return bytes;
}

static size_t line_of_offset(struct contents contents, size_t offset)
{
    size_t line = 1;

    for (size_t i = 0; i < offset && i < contents.length; i++)
        line += contents.bytes[i] == '\n';
    return line;
}

static bool line_has(struct contents contents, size_t wanted, const char *text)
{
    size_t length = strlen(text);
    size_t line = 1;

    for (size_t i = 0; i + length <= contents.length && line <= wanted; i++) {
        if (line == wanted && memcmp(contents.bytes + i, text, length) == 0)
            return true;
        line += contents.bytes[i] == '\n';
    }
    return false;
}

static bool starts_with_any(struct contents contents, size_t offset, const char *const *texts)
{
    for (; *texts; texts++)
        if (strlen(*texts) <= contents.length - offset &&
            memcmp(contents.bytes + offset, *texts, strlen(*texts)) == 0)
            return true;
    return false;
}

/* The first line, up to `last`, with a command, a prompt or a fence that came with a copy; or 0. */
static size_t find_debris(struct contents contents, size_t last)
{
    size_t line = 1;
    bool is_comment = false;
    unsigned char before = '\n';

    for (size_t i = 0; i < contents.length && line <= last; before = contents.bytes[i++]) {
        unsigned char byte = contents.bytes[i];

        is_comment = byte != '\n' && (is_comment || (byte == '#' && isspace(before)));
        line += byte == '\n';
        if (!is_comment &&
            starts_with_any(contents, i, WORDS("lnetctl ", "]#", "]$", "~#", "~$", "```")))
            return line;
    }
    return 0;
}

static void fail_parsing(struct document *document, const yaml_parser_t *parser,
                         struct contents contents)
{
    size_t line = parser->problem_mark.line + 1;
    /* A key before a no-break space is read as text, which may fail only on the next line. */
    size_t spoilt = line_has(contents, line, NO_BREAK_SPACE) ? line : line - 1;
    size_t debris = find_debris(contents, line);

    if (!parser->problem)
        fail(document, -ENOMEM, 0, "out of memory");
    else if (parser->error == YAML_READER_ERROR)
        fail(document, -EINVAL, line_of_offset(contents, parser->problem_offset),
             "%s; save the file as UTF-8 text", parser->problem);
    else if (debris)
        fail(document, -EINVAL, debris,
             "not valid YAML: this line is a shell's command or prompt, or a Markdown fence; "
             "remove it");
    else if (parser->error == YAML_SCANNER_ERROR && line_has(contents, line, "\t"))
        fail(document, -EINVAL, line, "not valid YAML: use spaces in place of this line's tabs");
    else if (line_has(contents, spoilt, NO_BREAK_SPACE))
        fail(document, -EINVAL, spoilt, "not valid YAML: replace this line's no-break spaces");
    else if (parser->context)
        fail(document, -EINVAL, line, "not valid YAML: %s (%s from line %zu)", parser->problem,
             parser->context, parser->context_mark.line + 1);
    else
        fail(document, -EINVAL, line, "not valid YAML: %s", parser->problem);
}

/* libyaml's time grows with the square of depth and of references, so we count before it loads. */
static void check_limits(struct document *document, yaml_parser_t *parser)
{
    int depth = 0;
    int references = 0;
    int nodes = 0;
    yaml_token_t token;

    while (document->status == 0 && yaml_parser_scan(parser, &token) && token.type) {
        yaml_token_type_t type = token.type;
        size_t line = token.start_mark.line + 1;

        yaml_token_delete(&token);
        depth += type == YAML_BLOCK_SEQUENCE_START_TOKEN ||
                 type == YAML_FLOW_SEQUENCE_START_TOKEN || type == YAML_BLOCK_MAPPING_START_TOKEN ||
                 type == YAML_FLOW_MAPPING_START_TOKEN;
        depth -=
            depth > 0 && (type == YAML_BLOCK_END_TOKEN || type == YAML_FLOW_MAPPING_END_TOKEN ||
                          type == YAML_FLOW_SEQUENCE_END_TOKEN);
        references += type == YAML_ANCHOR_TOKEN || type == YAML_ALIAS_TOKEN ||
                      type == YAML_TAG_TOKEN || type == YAML_TAG_DIRECTIVE_TOKEN;
        nodes += type == YAML_KEY_TOKEN || type == YAML_VALUE_TOKEN ||
                 type == YAML_BLOCK_ENTRY_TOKEN || type == YAML_FLOW_ENTRY_TOKEN ||
                 type == YAML_FLOW_SEQUENCE_START_TOKEN || type == YAML_FLOW_MAPPING_START_TOKEN;
        if (nodes > DOCUMENT_NODES_MAX)
            fail(document, -EFBIG, line, "more than %d keys and values", DOCUMENT_NODES_MAX);
        if (depth > DOCUMENT_DEPTH_MAX)
            fail(document, -EINVAL, line, "nested more than %d deep", DOCUMENT_DEPTH_MAX);
        if (references > DOCUMENT_REFERENCES_MAX)
            fail(document, -EINVAL, line, "more than %d anchors, aliases and tags",
                 DOCUMENT_REFERENCES_MAX);
    }
}

static bool is_null(const yaml_node_t *node)
{
    if (node->type != YAML_SCALAR_NODE || node->data.scalar.style != YAML_PLAIN_SCALAR_STYLE)
        return false;

    const char *text = (const char *)node->data.scalar.value;
    return *text == '\0' || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0;
}

static void load(struct document *document, yaml_parser_t *parser)
{
    yaml_document_t next;
    bool more = yaml_parser_load(parser, &document->yaml);

    /* A last line of `---` starts an empty document, which does no harm. */
    while (more && yaml_parser_load(parser, &next)) {
        const yaml_node_t *root = yaml_document_get_root_node(&next);

        more = root && is_null(root);
        if (root && !more)
            fail(document, -EINVAL, next.start_mark.line + 1,
                 "a second YAML document starts here; remove the '---' to join the two");
        yaml_document_delete(&next);
    }
}

static void run_parser(struct document *document, struct contents contents,
                       void (*pass)(struct document *, yaml_parser_t *))
{
    yaml_parser_t parser;

    if (document->status != 0)
        return;
    if (yaml_parser_initialize(&parser)) {
        yaml_parser_set_input_string(&parser, contents.bytes, contents.length);
        pass(document, &parser);
    }
    if (parser.error != YAML_NO_ERROR)
        fail_parsing(document, &parser, contents);
    yaml_parser_delete(&parser);
}

struct value document_open(struct document *document, const char *path, const void *bytes,
                           size_t length, struct error *error)
{
    *document = (struct document){.path = path, .error = error};

    unsigned char *from_file = bytes ? NULL : read_file(document, &length);
    struct contents contents = {bytes ? bytes : from_file, length};
    if (length > DOCUMENT_SIZE_MAX)
        fail(document, -EFBIG, 0, "a configuration may be at most %u MiB", DOCUMENT_SIZE_MAX >> 20);
    run_parser(document, contents, check_limits);
    run_parser(document, contents, load);
    free(from_file);

    yaml_node_t *root = yaml_document_get_root_node(&document->yaml);
    return (struct value){document, root, NULL, root ? root->start_mark.line + 1 : 1};
}

int document_close(struct document *document)
{
    yaml_document_delete(&document->yaml);
    return document->status;
}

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
    fail(value.document, -EINVAL, value.line, "%s%s%s", value.key ? value.key : "",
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
    value_fail(value, "cannot use %s: %s", describe(value.node).text, cause.text);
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

void document_describe_notes(const struct document *document, char *line, size_t size)
{
    *line = '\0';
    if (document->noted_count)
        snprintf(line, size, "%.256s%signoring what only the kernel has a use for",
                 document->path ? document->path : "", document->path ? ": " : "");
    for (size_t i = 0; i < document->noted_count; i++) {
        size_t used = strlen(line);

        snprintf(line + used, size - used, "%s %s", i ? "," : ":", document->noted[i]);
    }
}

bool value_is_empty(struct value value)
{
    return !value_is_present(value) || is_null(value.node);
}

void *value_allocate(struct value value, size_t count, size_t size)
{
    void *memory = count ? calloc(count, size) : NULL;

    if (count && !memory)
        fail(value.document, -ENOMEM, 0, "out of memory");
    return memory;
}

void *value_grow(struct value value, void *items, size_t count, size_t size)
{
    void *grown = reallocarray(items, MAX(count, 1), size);

    if (!grown)
        fail(value.document, -ENOMEM, 0, "out of memory");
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

static size_t pair_count(struct value map)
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

/* The index of the first pair with that key, or the number of pairs. */
static size_t find_key(struct value map, const char *wanted)
{
    size_t index = 0;

    for (; index < pair_count(map); index++) {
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
        value_fail(key, "unknown key %s; did you mean '%s'?", describe(key.node).text,
                   nearest.word);
    else
        value_fail(key, "unknown key %s; the nearest is '%s', and the keys here are %s",
                   describe(key.node).text, nearest.word, join(keys.known).text);
}

void value_check_keys(struct value map, struct keys keys)
{
    if (!value_is_empty(map) && !value_is(map, YAML_MAPPING_NODE))
        value_refuse(map, "expected 'key: value' lines; the keys are %s", join(keys.known).text);

    for (size_t i = 0; i < pair_count(map); i++) {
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

    if (index < pair_count(map))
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
        return !is_null(series.node);
    if (!value_is(series, YAML_MAPPING_NODE))
        return value_length(series, limit);

    size_t length = within_limit(series, pair_count(series), limit);
    for (size_t i = 0; i < length; i++) {
        struct value key = key_at(series, i);
        const char *text = text_of(key.node);

        if (!text || text[strspn(text, "0123456789")] != '\0')
            value_fail(key, "unknown key %s; expected 0, 1 and so on", describe(key.node).text);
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
    else if (is_null(value.node) || *text == '\0')
        value_fail(value, "the value is missing");
    return value_is_present(value) ? text : NULL;
}

int64_t value_number(struct value value, int64_t low, int64_t high, int64_t fallback)
{
    if (!value_is_present(value))
        return fallback;

    const char *text = text_of(value.node);
    char *end = NULL;
    int64_t number = text ? strtoimax(text, &end, 10) : 0;
    if (text && end != text && *end == '\0' && number >= low && number <= high)
        return number;
    value_refuse(value, "expected a whole number from %" PRId64 " to %" PRId64, low, high);
    return fallback;
}

bool value_flag(struct value value, bool fallback)
{
    if (!value_is_present(value))
        return fallback;

    int index = index_of(text_of(value.node),
                         WORDS("false", "true", "0", "1", "no", "yes", "off", "on"), strcasecmp);
    if (index < 0)
        value_refuse(value, "expected true or false");
    return index < 0 ? fallback : index % 2 == 1;
}

int value_choice(struct value value, const char *const *choices, int fallback)
{
    if (!value_is_present(value))
        return fallback;

    int index = index_of(text_of(value.node), choices, strcasecmp);
    if (index < 0)
        value_refuse(value, "expected %s", join(choices).text);
    return index < 0 ? fallback : index;
}
