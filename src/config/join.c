/* Files that were made by appending: several documents, or a section that is given twice. */
#include "config/document.h"

#include <errno.h>
#include <string.h>

#define SECTIONS_MAX 64 /* that differ; the reader will refuse one of any more */

static yaml_node_t *node_at(struct document *document, int index)
{
    return yaml_document_get_node(&document->yaml, index);
}

static int node_count(const yaml_document_t *yaml)
{
    return (int)(yaml->nodes.top - yaml->nodes.start);
}

static bool check_memory(struct document *document, int result)
{
    if (!result)
        document_fail(document, -ENOMEM, 0, "out of memory");
    return document->status == 0;
}

static size_t length_of(const yaml_node_t *node)
{
    return node->type == YAML_MAPPING_NODE
               ? (size_t)(node->data.mapping.pairs.top - node->data.mapping.pairs.start)
           : node->type == YAML_SEQUENCE_NODE
               ? (size_t)(node->data.sequence.items.top - node->data.sequence.items.start)
               : 0;
}

static void renumber_children(yaml_node_t *node, int offset)
{
    for (size_t i = 0; i < length_of(node); i++) {
        if (node->type == YAML_SEQUENCE_NODE) {
            node->data.sequence.items.start[i] += offset;
        } else {
            node->data.mapping.pairs.start[i].key += offset;
            node->data.mapping.pairs.start[i].value += offset;
        }
    }
}

/* Appends the items or pairs of one node to another of its type. */
static void append_children(struct document *document, int to, int from)
{
    const yaml_node_t *source = node_at(document, from);
    size_t length = length_of(source);

    /* An alias costs the file nothing, so what it repeats is counted here. */
    if ((document->joined += length) > DOCUMENT_NODES_MAX)
        document_fail(document, -EFBIG, source->start_mark.line + 1, "more than %d keys and values",
                      DOCUMENT_NODES_MAX);
    for (size_t i = 0; i < length && document->status == 0; i++) {
        if (source->type == YAML_SEQUENCE_NODE) {
            check_memory(document, yaml_document_append_sequence_item(
                                       &document->yaml, to, source->data.sequence.items.start[i]));
        } else {
            yaml_node_pair_t pair = source->data.mapping.pairs.start[i];

            check_memory(document, yaml_document_append_mapping_pair(&document->yaml, to, pair.key,
                                                                     pair.value));
        }
    }
}

void document_append(struct document *document, yaml_document_t *next)
{
    const int offset = node_count(&document->yaml);

    /* libyaml makes the room, and `next` is left with its placeholders to free. */
    for (yaml_node_t *node = next->nodes.start; node < next->nodes.top; node++) {
        int index = yaml_document_add_scalar(&document->yaml, NULL, (yaml_char_t *)"", 0,
                                             YAML_PLAIN_SCALAR_STYLE);
        if (!check_memory(document, index))
            return;
        yaml_node_t placeholder = *node_at(document, index);

        renumber_children(node, offset);
        *node_at(document, index) = *node;
        *node = placeholder;
    }
    yaml_node_t *root = node_at(document, 1);
    yaml_node_t *added = node_at(document, offset + 1);

    if (root->type == YAML_MAPPING_NODE && added->type == YAML_MAPPING_NODE) {
        append_children(document, 1, offset + 1);
    } else if (document_node_is_null(root) || root->type == YAML_MAPPING_NODE) {
        const yaml_node_t first = *root; /* the reader refuses a root that is no mapping */

        *root = *added;
        *added = first;
    }
}

static bool is_same_text(const yaml_node_t *a, const yaml_node_t *b)
{
    return a->type == YAML_SCALAR_NODE && b->type == YAML_SCALAR_NODE &&
           a->data.scalar.length == b->data.scalar.length &&
           memcmp(a->data.scalar.value, b->data.scalar.value, a->data.scalar.length) == 0;
}

/* A copy that may grow. The original may have an alias elsewhere. */
static int copy_collection(struct document *document, int index)
{
    int copy = node_at(document, index)->type == YAML_MAPPING_NODE
                   ? yaml_document_add_mapping(&document->yaml, NULL, YAML_ANY_MAPPING_STYLE)
                   : yaml_document_add_sequence(&document->yaml, NULL, YAML_ANY_SEQUENCE_STYLE);

    if (!check_memory(document, copy))
        return index;
    node_at(document, copy)->start_mark = node_at(document, index)->start_mark;
    append_children(document, copy, index);
    return copy;
}

/* False if they are of different kinds. Nodes above `last_loaded` are copies. */
static bool join_section(struct document *document, yaml_node_pair_t *first, int second,
                         int last_loaded)
{
    yaml_node_type_t type = node_at(document, first->value)->type;

    if (document_node_is_null(node_at(document, second)))
        return true;
    if (document_node_is_null(node_at(document, first->value))) {
        first->value = second;
        return true;
    }
    if (type == YAML_SCALAR_NODE || type != node_at(document, second)->type)
        return false;
    if (first->value <= last_loaded)
        first->value = copy_collection(document, first->value);
    if (document->status == 0)
        append_children(document, first->value, second);
    return true;
}

void document_join(struct document *document)
{
    const int last_loaded = node_count(&document->yaml);

    if (document->status || !last_loaded || node_at(document, 1)->type != YAML_MAPPING_NODE)
        return;
    yaml_node_pair_t *pairs = node_at(document, 1)->data.mapping.pairs.start;
    size_t count = length_of(node_at(document, 1));
    size_t kept = 0;

    for (size_t i = 0; i < count; i++) {
        const size_t searched = MIN(kept, SECTIONS_MAX);
        size_t first = 0;

        while (first < searched &&
               !is_same_text(node_at(document, pairs[first].key), node_at(document, pairs[i].key)))
            first++;
        if (first == searched ||
            !join_section(document, &pairs[first], pairs[i].value, last_loaded))
            pairs[kept++] = pairs[i];
    }
    node_at(document, 1)->data.mapping.pairs.top = pairs + kept;
}
