/* The kernel's requests to a mount. */
#pragma once

#define FUSE_USE_VERSION 35

#include "efalnetfs/efalnetfs.h"
#include "efalnetfs/nodes.h"

#include <fuse_lowlevel.h>

/* The session's user data. */
struct mount {
    struct lustre *fs;
    const struct options *options;
    struct node *root;
    char *directory; /* where it is mounted */
    int fd;          /* of /dev/fuse */
};

extern const struct fuse_lowlevel_ops mount_operations;

/* Answers requests until an unmount or a stop. Returns 0 or a negative errno. */
int loop_run(struct fuse_session *fuse);
