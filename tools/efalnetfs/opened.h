/* The kernel's requests about open files and directories. */
#pragma once

#include "efalnetfs/operations.h"

void on_open(fuse_req_t request, fuse_ino_t number, struct fuse_file_info *file);
void on_read(fuse_req_t request, fuse_ino_t number, size_t size, off_t offset,
             struct fuse_file_info *file);
void on_release(fuse_req_t request, fuse_ino_t number, struct fuse_file_info *file);

void on_opendir(fuse_req_t request, fuse_ino_t number, struct fuse_file_info *file);
void on_readdir(fuse_req_t request, fuse_ino_t number, size_t size, off_t position,
                struct fuse_file_info *file);
void on_readdirplus(fuse_req_t request, fuse_ino_t number, size_t size, off_t position,
                    struct fuse_file_info *file);
void on_releasedir(fuse_req_t request, fuse_ino_t number, struct fuse_file_info *file);

/* Frees what is still open, which the kernel does not release when the mount stops. */
void on_destroy(void *mount);
