/* Requests about the objects of one mirror. They all run at once, each under a server-side lock. */
#pragma once

#include "lustre/client.h"
#include "lustre/layout.h"

struct object_access {
    struct caller *caller;
    struct fid fid;
    const struct mirror *mirror;
    bool is_last; /* no other mirror is left, so its targets are worth the full wait */
};

/* Adds the objects' size, blocks, times and version to `sum`. */
int objects_stat(const struct object_access *access, struct inode *sum);

/*
 * Fills the buffer, with zeros where no object has data. Returns 1 if a piece ends in a zero, which
 * may then lie beyond the end of the file, since servers pad an object's last page.
 */
int objects_read(const struct object_access *access, uint64_t offset, struct span buffer);
