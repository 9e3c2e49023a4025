/*
 * A YAML file, read as checked values. The first fault is kept as one line with the file, the line
 * and the key. From then on every value is absent, so a caller need only check at the end.
 */
#pragma once

#include "base/error.h"

#include <yaml.h>

#define DOCUMENT_SIZE_MAX (8U << 20)
#define DOCUMENT_DEPTH_MAX 16
#define DOCUMENT_REFERENCES_MAX 256 /* anchors, aliases and tags together */

/* A list of words for the functions below. */
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

struct document {
    yaml_document_t yaml;
    const char *path;
    struct error *error;
    int status;
};

struct value {
    struct document *document;
    yaml_node_t *node; /* NULL if absent */
    const char *key;   /* its own, or that of the list it is in */
    size_t line;
};

/* Returns the root. The document must be closed even if that is absent. */
struct value document_open(struct document *document, const char *path, struct error *error);

/* Returns 0, or the first fault's negative errno. */
int document_close(struct document *document);

static inline bool value_is_present(struct value value)
{
    return value.node && value.document->status == 0;
}

static inline bool value_is(struct value value, yaml_node_type_t type)
{
    return value_is_present(value) && value.node->type == type;
}

/* Records a fault. The second form shows the value first. */
void value_fail(struct value value, const char *format, ...) PRINTF_LIKE(2);
void value_refuse(struct value value, const char *format, ...) PRINTF_LIKE(2);

/* Zeroed memory, or NULL and a fault. */
void *value_allocate(struct value value, size_t count, size_t size);

/* Demands a mapping, or nothing at all, whose keys are among these and each there once. */
void value_check_keys(struct value map, const char *const *known, const char *const *ignored);
struct value value_member(struct value map, const char *key);
struct value value_required(struct value map, const char *key);

/* Demands a list, or nothing at all, and returns its length. */
size_t value_length(struct value list, size_t limit);
struct value value_item(struct value list, size_t index);

/* Likewise for a mapping whose keys are numbers, a list, or one value that stands for a list. */
size_t value_series_length(struct value series, size_t limit);
struct value value_series_item(struct value series, size_t index);

/* These return NULL or `fallback` for a value that is absent or at fault. */
const char *value_text(struct value value);
int64_t value_number(struct value value, int64_t low, int64_t high, int64_t fallback);
bool value_flag(struct value value, bool fallback);
int value_choice(struct value value, const char *const *choices, int fallback);
