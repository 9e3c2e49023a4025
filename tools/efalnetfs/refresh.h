/* Making the kernel drop a file's cached pages and take its present size. */
#pragma once

#include "efalnetfs/operations.h"

/* Returns once that is done. Other threads must serve the kernel's requests meanwhile. */
int refresh_kernel(const struct mount *mount, struct node *node, struct error *error);

/* Waits for those that run, which need the mount to be served. Later ones fail. */
void refresh_end_all(void);

/* Replies to a lookup, and returns true, if refresh_kernel() has caused it. */
bool refresh_take_lookup(fuse_req_t request);
