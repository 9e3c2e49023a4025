/*
 * A YAML file, read as checked values. The first error is kept as one line with the file, the line
 * and the key. From then on every value is absent, so a caller need only check at the end.
 */
#pragma once

#include "base/error.h"

#include <yaml.h>

#define DOCUMENT_SIZE_MAX (32U << 20)
#define DOCUMENT_NODES_MAX 2000000 /* keys, values, lists and mappings together */
#define DOCUMENT_DEPTH_MAX 16
#define DOCUMENT_REFERENCES_MAX 256 /* anchors, aliases and tags together */

/* A list of words for the functions below. */
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

struct document {
    yaml_document_t yaml;
    const char *path; /* NULL if it is no file, and so has no lines to name */
    struct error *error;
    int status;
    const char *noted[32]; /* the keys of value_note(), each once */
    size_t noted_count;
    size_t joined;    /* items and pairs that join.c has appended */
    bool is_empty;    /* it has no byte, as when the command that was to write it failed */
    bool is_modprobe; /* the root has a mapping of options for each module */
};

struct value {
    struct document *document;
    yaml_node_t *node; /* NULL if absent */
    const char *key;   /* its own, or that of the list it is in */
    size_t line;
};

/*
 * Returns the root. The document must be closed even if that is absent. Without `bytes`, it reads
 * them from the file.
 */
struct value document_open(struct document *document, const char *path, const void *bytes,
                           size_t length, struct error *error);

/* Writes one line that names the settings of value_note(), or "". */
void document_describe_notes(const struct document *document, char *line, size_t size);

/* Returns 0, or the first error's negative errno. */
int document_close(struct document *document);

/* Records the first error. A line of 0 stands for the whole file. */
void document_fail(struct document *document, int code, size_t line, const char *format, ...)
    PRINTF_LIKE(4);
bool document_node_is_null(const yaml_node_t *node);

/* join.c */

/* Adds the sections of a later document, which the caller still deletes. */
void document_append(struct document *document, yaml_document_t *next);

/* Makes one section of those that have the same key. */
void document_join(struct document *document);

/* modprobe.c */

/* Whether the first line that is no comment starts with one of modprobe's commands. */
bool modprobe_recognizes(const unsigned char *bytes, size_t length);
void modprobe_load(struct document *document, const unsigned char *bytes, size_t length);

/* value.c */

static inline bool value_is_present(struct value value)
{
    return value.node && value.document->status == 0;
}

static inline bool value_is(struct value value, yaml_node_type_t type)
{
    return value_is_present(value) && value.node->type == type;
}

/* Whether it is absent, or a key with nothing after it. */
bool value_is_empty(struct value value);

/* Records an error. The second form shows the value first. */
void value_fail(struct value value, const char *format, ...) PRINTF_LIKE(2);
void value_refuse(struct value value, const char *format, ...) PRINTF_LIKE(2);

/* Zeroed memory, or NULL and an error. */
void *value_allocate(struct value value, size_t count, size_t size);

/* Makes room for `count` items that is not zeroed. After an error, `items` is as it was. */
void *value_grow(struct value value, void *items, size_t count, size_t size);

/* Records that a setting of the kernel's, if it is there, means nothing here. */
void value_note(struct value value);

/* Each list may be NULL. */
struct keys {
    const char *const *known;
    const char *const *kernel;  /* numbers, which are checked and noted */
    const char *const *reports; /* states and statistics, which are passed over */
};

/* A list of keys that is put together at run time. It starts zeroed. */
struct key_list {
    const char *keys[96];
    size_t count;
};

bool key_list_has(const struct key_list *list, const char *key);

/* Adds those of `keys` that it lacks. `keys` is NULL, or ends in NULL. */
void key_list_add(struct key_list *list, const char *const *keys);

/* Demands a mapping, or nothing at all, whose keys are among these and each there once. */
void value_check_keys(struct value map, struct keys keys);
#define CHECK_KEYS(map, ...) value_check_keys(map, (struct keys){.known = __VA_ARGS__})

/* The members of a mapping whose keys are known to be plain text, in order. */
size_t value_pair_count(struct value map);
struct value value_pair(struct value map, size_t index);

struct value value_member(struct value map, const char *key);
struct value value_required(struct value map, const char *key);

/* Demands a list, or nothing at all, and returns its length. */
size_t value_length(struct value list, size_t limit);
struct value value_item(struct value list, size_t index);

/* Likewise for a mapping whose keys are numbers, a list, or one value that stands for a list. */
size_t value_series_length(struct value series, size_t limit);
struct value value_series_item(struct value series, size_t index);

/* These return NULL or `fallback` for a value that is absent or invalid. */
const char *value_text(struct value value);
int64_t value_number(struct value value, int64_t low, int64_t high, int64_t fallback);
bool value_flag(struct value value, bool fallback);
int value_choice(struct value value, const char *const *choices, int fallback);
