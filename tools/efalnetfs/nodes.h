/* The inodes that the kernel knows in a mount. Any thread may call these. */
#pragma once

#include "lustre/lustre.h"

struct node;

/* Finds or makes the node of an inode, and counts a lookup of it. NULL if there is no memory. */
struct node *node_get(const struct inode *inode, ino_t parent);
void node_forget(struct node *node, uint64_t lookups);
void nodes_free(void);

/* Copies what was last seen of it. */
int node_load(const struct node *node, struct inode *inode, struct error *error);
ino_t node_parent(const struct node *node);

/* Keeps a complete inode, which it takes over, and returns the attributes for the kernel. `now` is
 * the wall clock. */
struct stat node_store(struct node *node, struct inode *inode, nanos now);

void node_count_open(struct node *node, int change);
