/* Loading a YAML text within limits, and saying why one does not parse. */
#include "config/document.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define NO_BREAK_SPACE "\xc2\xa0"

struct contents {
    const unsigned char *bytes;
    size_t length;
};

void document_fail(struct document *document, int code, size_t line, const char *format, ...)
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

/* Reads more than the limit, if there is more. The caller frees the result. */
static unsigned char *read_file(struct document *document, size_t *length)
{
    FILE *file = fopen(document->path, "re");
    unsigned char *bytes = NULL;
    bool failed = !file;

    *length = 0;
    for (size_t size = 0; !failed && *length == size && size <= DOCUMENT_SIZE_MAX;) {
        unsigned char *grown = realloc(bytes, size = MIN(2 * size + BUFSIZ, DOCUMENT_SIZE_MAX + 1));

        if (grown) {
            bytes = grown;
            *length += fread(bytes + *length, 1, size - *length, file);
        }
        failed = !grown || ferror(file);
    }
    if (failed)
        document_fail(document, -errno, 0, "cannot read the configuration: %s", strerror(errno));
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
        document_fail(document, -ENOMEM, 0, "out of memory");
    else if (parser->error == YAML_READER_ERROR)
        document_fail(document, -EINVAL, line_of_offset(contents, parser->problem_offset),
                      "%s; save the file as UTF-8 text", parser->problem);
    else if (debris)
        document_fail(
            document, -EINVAL, debris,
            "not valid YAML: this line is a shell's command or prompt, or a Markdown fence; "
            "remove it");
    else if (parser->error == YAML_SCANNER_ERROR && line_has(contents, line, "\t"))
        document_fail(document, -EINVAL, line,
                      "not valid YAML: use spaces in place of this line's tabs");
    else if (line_has(contents, spoilt, NO_BREAK_SPACE))
        document_fail(document, -EINVAL, spoilt,
                      "not valid YAML: replace this line's no-break spaces");
    else if (parser->context)
        document_fail(document, -EINVAL, line, "not valid YAML: %s (%s from line %zu)",
                      parser->problem, parser->context, parser->context_mark.line + 1);
    else
        document_fail(document, -EINVAL, line, "not valid YAML: %s", parser->problem);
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
        nodes += type == YAML_DOCUMENT_START_TOKEN || type == YAML_KEY_TOKEN ||
                 type == YAML_VALUE_TOKEN || type == YAML_BLOCK_ENTRY_TOKEN ||
                 type == YAML_FLOW_ENTRY_TOKEN || type == YAML_FLOW_SEQUENCE_START_TOKEN ||
                 type == YAML_FLOW_MAPPING_START_TOKEN;
        if (nodes > DOCUMENT_NODES_MAX)
            document_fail(document, -EFBIG, line, "more than %d keys and values",
                          DOCUMENT_NODES_MAX);
        if (depth > DOCUMENT_DEPTH_MAX)
            document_fail(document, -EINVAL, line, "nested more than %d deep", DOCUMENT_DEPTH_MAX);
        if (references > DOCUMENT_REFERENCES_MAX)
            document_fail(document, -EINVAL, line, "more than %d anchors, aliases and tags",
                          DOCUMENT_REFERENCES_MAX);
    }
}

bool document_node_is_null(const yaml_node_t *node)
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

    while (more && document->status == 0 && yaml_parser_load(parser, &next)) {
        const yaml_node_t *root = yaml_document_get_root_node(&next);

        more = root;
        if (root && !document_node_is_null(root))
            document_append(document, &next);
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
        document_fail(document, -EFBIG, 0, "a configuration may be at most %u MiB",
                      DOCUMENT_SIZE_MAX >> 20);
    document->is_empty = length == 0;
    document->is_modprobe =
        contents.bytes && document->status == 0 && modprobe_recognizes(contents.bytes, length);
    if (document->is_modprobe) {
        modprobe_load(document, contents.bytes, length);
    } else if (contents.bytes) {
        run_parser(document, contents, check_limits);
        run_parser(document, contents, load);
    }
    free(from_file);
    document_join(document);

    yaml_node_t *root = yaml_document_get_root_node(&document->yaml);
    return (struct value){document, root, NULL, root ? root->start_mark.line + 1 : 1};
}

void document_describe_notes(const struct document *document, char *line, size_t size)
{
    *line = '\0';
    if (document->is_empty && document->path)
        snprintf(line, size, "%.256s is empty, so it sets nothing", document->path);
    if (document->noted_count)
        snprintf(line, size, "%.256s%signoring what only the kernel has a use for",
                 document->path ? document->path : "", document->path ? ": " : "");
    for (size_t i = 0; i < document->noted_count; i++) {
        size_t used = strlen(line);

        snprintf(line + used, size - used, "%s %s", i ? "," : ":", document->noted[i]);
    }
}

int document_close(struct document *document)
{
    yaml_document_delete(&document->yaml);
    return document->status;
}
