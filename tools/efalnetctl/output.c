/* Output: error messages, trees as YAML or JSON, and raw bytes. */
#include "base/text.h"
#include "efalnetctl/ctl.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>
#include <yaml.h>

static const char *destination = "standard output";

void complain(const char *format, ...)
{
    char text[1024] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    text_hide_controls(text);
    fprintf(stderr, "efalnetctl: %s\n", text);
}

static bool emit_scalar(yaml_emitter_t *emitter, const char *text, yaml_scalar_style_t style)
{
    yaml_event_t event;
    return yaml_scalar_event_initialize(&event, NULL, NULL, (yaml_char_t *)text, -1, true, true,
                                        style) &&
           yaml_emitter_emit(emitter, &event);
}

/*
 * libyaml quotes text that would break the syntax, but not text that reads as a number or boolean.
 */
static bool reads_as_text(const char *text)
{
    static const char *const words[] = {"y",   "n",    "yes",   "no",  "on",
                                        "off", "true", "false", "null"};
    for (size_t i = 0; i < ARRAY_LENGTH(words); i++)
        if (strcasecmp(text, words[i]) == 0)
            return false;
    return isalpha((unsigned char)*text) || strchr(text, '@');
}

static bool emit_leaf(yaml_emitter_t *emitter, const json_t *node)
{
    const char *text = json_string_value(node);
    if (text)
        return emit_scalar(emitter, text,
                           reads_as_text(text) ? YAML_PLAIN_SCALAR_STYLE
                                               : YAML_DOUBLE_QUOTED_SCALAR_STYLE);
    char literal[64] = "";
    if (json_is_real(node))
        snprintf(literal, sizeof literal, "%.3f", json_real_value(node));
    else if (!json_is_null(node))
        json_dumpb(node, literal, sizeof literal - 1, JSON_ENCODE_ANY);
    return emit_scalar(emitter, literal, YAML_PLAIN_SCALAR_STYLE);
}

/* NOLINTNEXTLINE(misc-no-recursion): jansson's parser bounds the depth. */
static bool emit_node(yaml_emitter_t *emitter, json_t *node)
{
    yaml_event_t event;
    json_t *child;
    bool ok;
    if (json_is_object(node)) {
        yaml_mapping_start_event_initialize(&event, NULL, NULL, true, YAML_BLOCK_MAPPING_STYLE);
        ok = yaml_emitter_emit(emitter, &event);
        const char *key;
        json_object_foreach(node, key, child)
            ok = ok && emit_scalar(emitter, key, YAML_PLAIN_SCALAR_STYLE) &&
                 emit_node(emitter, child);
        yaml_mapping_end_event_initialize(&event);
    } else if (json_is_array(node)) {
        yaml_sequence_start_event_initialize(&event, NULL, NULL, true, YAML_BLOCK_SEQUENCE_STYLE);
        ok = yaml_emitter_emit(emitter, &event);
        size_t index;
        json_array_foreach(node, index, child)
            ok = ok && emit_node(emitter, child);
        yaml_sequence_end_event_initialize(&event);
    } else {
        return emit_leaf(emitter, node);
    }
    return ok && yaml_emitter_emit(emitter, &event);
}

static bool print_yaml(json_t *tree, enum yaml_indent indent)
{
    yaml_emitter_t emitter;
    if (!yaml_emitter_initialize(&emitter))
        return false;
    yaml_emitter_set_output_file(&emitter, stdout);
    yaml_emitter_set_indent(&emitter, indent);
    yaml_emitter_set_width(&emitter, -1);
    yaml_event_t event;
    bool ok = yaml_emitter_open(&emitter) &&
              yaml_document_start_event_initialize(&event, NULL, NULL, NULL, true) &&
              yaml_emitter_emit(&emitter, &event) && emit_node(&emitter, tree) &&
              yaml_document_end_event_initialize(&event, true) &&
              yaml_emitter_emit(&emitter, &event) && yaml_emitter_close(&emitter);
    yaml_emitter_delete(&emitter);
    return ok;
}

static bool print_json(const json_t *tree)
{
    return json_dumpf(tree, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(12)) == 0 &&
           putchar('\n') != EOF;
}

static int fail_to_write(void)
{
    return FAILURE("cannot write to %s: %s", destination, strerror(errno));
}

int output_redirect(int descriptor, const char *name)
{
    destination = name;
    return dup2(descriptor, STDOUT_FILENO) >= 0 ? EXIT_SUCCESS : fail_to_write();
}

int output_tree(const struct session *session, json_t *tree, enum yaml_indent indent)
{
    if (!tree)
        return FAILURE("out of memory");
    bool ok = session->arguments.given & WITH(JSON) ? print_json(tree) : print_yaml(tree, indent);
    json_decref(tree);
    return ok ? EXIT_SUCCESS : fail_to_write();
}

int output_bytes(const void *data, size_t length)
{
    return length == 0 || fwrite(data, length, 1, stdout) == 1 ? EXIT_SUCCESS : fail_to_write();
}

int output_flush(void)
{
    return fflush(stdout) == 0 && !ferror(stdout) ? EXIT_SUCCESS : fail_to_write();
}
