#include "recording.h"

#include "lustre/object.h"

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

static bool read_mirrors(struct caller *caller, const struct inode *inode, struct span buffer)
{
    struct layout layout;
    bool failed = false;

    if (layout_parse(&layout, inode->layout, &caller->error))
        return true;
    buffer.length = MIN(buffer.length, inode->size);
    for (size_t i = 1; i < MIN(layout.mirror_count, 2); i++)
        failed |=
            objects_read(&(struct object_access){caller, inode->fid, &layout.mirrors[i], true}, 0,
                         buffer) < 0;
    layout_free(&layout);
    return failed;
}

/* From two mirrors, with each checksum. */
static unsigned read_file(struct caller *caller, struct inode *inode)
{
    const struct span buffer = {malloc(READ_SIZE), READ_SIZE};
    struct open_handle handle;
    struct watch watch = {0};
    bool failed = lustre_open(caller, inode, R_OK, &handle) != 0;

    if (!failed) {
        for (unsigned i = 0; i < 2; i++) {
            choose_checksum(caller, i);
            failed |= lustre_read(caller, inode, 0, buffer) < 0 ||
                      read_mirrors(caller, inode, buffer) || watch_renew(caller, inode, &watch) < 0;
        }
        watch_end(&watch);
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

/* No copytool runs, so the restore stays queued. */
static unsigned restore_in_vain(struct caller *caller, struct inode *inode)
{
    struct import *mdt;

    if (lustre_resolve(caller, "released", true, inode) ||
        lustre_import(caller, TARGET_MDT, 0, &mdt))
        return 1;
    nanos patience = mdt->ptlrpc->patience;

    mdt->ptlrpc->patience = 3 * SECOND;
    int status = lustre_restore(caller, inode);

    mdt->ptlrpc->patience = patience;
    return status != -ENODATA;
}

unsigned tour(struct caller *caller)
{
    struct inode inode = {0};
    struct statvfs space;
    unsigned failures = lustre_statfs(caller, &space) != 0;

    failures += lustre_resolve(caller, "tour/missing", true, &inode) == 0;
    failures += lustre_resolve(caller, "tour", true, &inode) ? 1 : visit(caller, &inode, 0);
    failures += restore_in_vain(caller, &inode);
    inode_free(&inode);
    return failures;
}
