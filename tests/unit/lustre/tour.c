#include "recording.h"

#include "lustre/client.h"

#include <stdlib.h>

#define READ_SIZE (256U << 10)
#define DEPTH_MAX 2
#define OSTS 2U

/* A target gets either checksum, depending on whether it is connected yet. */
static void choose_checksum(struct caller *caller, bool is_crc32c)
{
    struct import *ost;

    for (uint32_t index = 0; index < OSTS; index++)
        if (lustre_import(caller, TARGET_OST, index, &ost) == 0)
            ost->has_crc32c = is_crc32c;
}

/* From two mirrors, with each checksum. */
static unsigned read_file(struct caller *caller, struct inode *inode)
{
    const struct span buffer = {malloc(READ_SIZE), READ_SIZE};
    struct open_handle handle;
    bool failed = lustre_open(caller, inode, &handle) != 0;

    if (!failed) {
        for (unsigned i = 0; i < 4; i++) {
            inode->mirror = i % 2;
            choose_checksum(caller, i / 2);
            failed |= lustre_read(caller, inode, 0, buffer) < 0;
        }
        lustre_close(caller, &handle);
    }
    free(buffer.bytes);
    return failed;
}

/* NOLINTNEXTLINE(misc-no-recursion): DEPTH_MAX bounds it */
static unsigned visit(struct caller *caller, struct inode *inode, int depth)
{
    char target[PATH_MAX];
    struct listing listing;
    unsigned failures = lustre_stat(caller, inode) != 0;

    if (S_ISLNK(inode->mode))
        return failures + (lustre_readlink(caller, inode, target) != 0);
    if (!S_ISDIR(inode->mode) || depth == DEPTH_MAX)
        return failures + read_file(caller, inode);
    failures += lustre_list(caller, inode, &listing) != 0;
    for (size_t i = 0; i < listing.count; i++) {
        struct inode child = {0};

        failures += lustre_lookup(caller, inode, listing.entries[i].name, &child)
                        ? 1
                        : visit(caller, &child, depth + 1);
        inode_free(&child);
    }
    listing_free(&listing);
    return failures;
}

unsigned tour(struct caller *caller)
{
    struct inode inode = {0};
    struct statvfs space;
    unsigned failures = lustre_statfs(caller, &space) != 0;

    failures += lustre_resolve(caller, "tour/missing", true, &inode) == 0;
    failures += lustre_resolve(caller, "tour", true, &inode) ? 1 : visit(caller, &inode, 0);
    inode_free(&inode);
    return failures;
}
