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
struct stat node_stat(const struct node *node);

/* A rising number. Take one before asking the servers about an inode. */
uint64_t nodes_ticket(void);

/* Keeps a complete inode, which it takes over, unless it has one with a later ticket. */
void node_store(struct node *node, struct inode *inode, uint64_t ticket);

/*
 * Within one system call, the kernel follows a lookup with a request for the same attributes. The
 * second call returns true once for such a request, which the servers then need not see.
 */
void node_note_lookup(struct node *node, pid_t thread);
bool node_take_lookup(struct node *node, pid_t thread);

/* The last close gives the node's watch to the caller, who ends it. */
void node_open(struct node *node);
struct watch node_close(struct node *node);
bool node_is_open(const struct node *node);

/*
 * Before each read(), one thread at a time checks the kernel's cache of the file.
 */

/*
 * Returns 1 once it is this thread's turn, or 0 if a check that began after this call has passed.
 * It asks is_interrupted() every second, and may then return -EINTR.
 */
int node_begin_check(struct node *node, bool (*is_interrupted)(void));
void node_end_check(struct node *node, bool has_passed);

/* For the thread whose turn it is. */
struct watch *node_watch(struct node *node);

/* Call it before reading for the kernel. */
void node_note_pages(struct node *node);

/* Whether the kernel may have an old size, or pages from before a change. */
bool node_is_stale(struct node *node, bool has_changed);

/* Counts a lookup, whose reply gives the kernel these attributes and makes it drop all pages. */
struct stat node_refresh(struct node *node);
