/* A regular file's bytes, read in parallel and written in order. */
#pragma once

#include "efalnetfs/efalnetfs.h"

/*
 * Writes the file to `fd`, as far as it reached when the call began. With `is_sparse`, `fd` is a
 * new regular file, and long runs of zeros become holes.
 */
int download(struct caller *caller, struct inode *inode, int fd, bool is_sparse);

/* Between these, a line on standard error counts what download() moves, if that is a terminal. */
void progress_begin(void);
void progress_end(void);
