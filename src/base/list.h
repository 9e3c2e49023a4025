/* Additions to liburcu's single-threaded list: a node that is on no list has a NULL `next`. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <urcu/list.h>

/* For a node that starts zeroed and is only taken off with list_leave(). */
static inline bool list_is_member(const struct cds_list_head *node)
{
    return node->next != NULL;
}

/* Appends the node, unless it is on a list already. */
static inline void list_join(struct cds_list_head *node, struct cds_list_head *list)
{
    if (!list_is_member(node))
        cds_list_add_tail(node, list);
}

static inline void list_leave(struct cds_list_head *node)
{
    if (list_is_member(node)) {
        cds_list_del(node);
        node->next = NULL;
    }
}

/* Takes off the first node. NULL if there is none. */
static inline struct cds_list_head *list_pop(struct cds_list_head *list)
{
    struct cds_list_head *node = list->next;

    if (node == list)
        return NULL;
    list->next = node->next;
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it cannot tell that nodes differ */
    node->next->prev = list;
    node->next = NULL;
    return node;
}

/* Empties `from` into `to`, which need not have been initialised. */
static inline void list_take_all(struct cds_list_head *from, struct cds_list_head *to)
{
    CDS_INIT_LIST_HEAD(to);
    cds_list_splice(from, to);
    CDS_INIT_LIST_HEAD(from);
}
