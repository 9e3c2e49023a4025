/* A regular file's bytes, read in parallel and written in order. */
#pragma once

#include "efalnetfs/efalnetfs.h"

/*
 * Writes the file to `fd`, as far as it reached when the call began. With `is_sparse`, `fd` is a
 * new regular file, and long runs of zeros become holes. The inode must just have been looked up.
 */
int download(struct caller *caller, struct inode *inode, int fd, bool is_sparse);
