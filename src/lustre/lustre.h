/*
 * A read-only Lustre client that caches nothing and makes no writer wait for it. Calls block, and
 * any number of threads may make them, each with a caller of its own. A call that fails returns a
 * negative errno and leaves the cause in the caller's `error`.
 */
#pragma once

#include "lustre/ptlrpc.h"

#include <errno.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define FSNAME_MAX 8U
#define DEFAULT_ACL_ATTRIBUTE "system.posix_acl_default"
#define FID_TEXT_SIZE 40U
#define OUT_OF_MEMORY(error) FAIL(error, -ENOMEM, "out of memory")

struct lustre;

/* Where a file is: MGSNID[,NID][:NID]:/FSNAME[/PATH]. */
struct lustre_address {
    struct nid_list mgs;
    char fsname[FSNAME_MAX + 1];
    const char *path; /* in the text that was parsed */
};

/* Servers believe these ids. */
struct caller {
    struct lustre *fs;
    uid_t uid;
    gid_t gid;
    const gid_t *groups;
    size_t group_count;
    struct error error;
};

struct fid {
    uint64_t sequence;
    uint32_t object;
};

/* What the servers said about a file at one time. It starts zeroed, and inode_free() ends it. */
struct inode {
    struct fid fid;
    uint32_t mode, uid, gid, links, device;
    uint32_t block_size; /* of its MDT */
    int64_t atime, mtime, ctime;
    bool has_size;     /* until it is set, size, blocks and times are only the MDT's */
    bool size_is_mdts; /* as for a file that is released, has no objects, or has mirrors in sync */
    uint64_t size, blocks;
    uint64_t version; /* with has_size: differs after any write, but for the data of a watch */
    bool has_unversioned_data; /* on an OST */
    bool is_restoring;
    struct span layout; /* a file's objects, or a directory's stripes */
    struct span acl;    /* as the attribute system.posix_acl_access */
};

/* It keeps the data of an unlinked file, until the MDT evicts us. */
struct open_handle {
    struct import *mdt;
    struct fid fid;
    uint64_t cookie;
};

/* It tells whether a regular file's data has changed. It starts zeroed, and watch_end() ends it. */
struct watch {
    bool is_begun;
    uint64_t version;
    struct watch_lock *locks; /* on data that has no version; they are in no writer's way */
    size_t count;
};

struct directory_entry {
    struct fid fid;
    uint32_t type; /* as in a mode, or 0 if unknown */
    char *name;
};

/* Sorted by name, without "." and "..". */
struct listing {
    struct directory_entry *entries;
    size_t count, room;
    uint64_t page_bytes; /* that were read for it */
};

int lustre_parse_address(const char *text, struct lustre_address *address, struct error *error);

/* Finds the file system's targets and its root, and sets caller->fs. */
int lustre_connect(struct caller *caller, struct ptlrpc *ptlrpc,
                   const struct lustre_address *address);

/* Takes a few seconds at most. No other call may be running. */
void lustre_disconnect(struct lustre *fs);

/* A call that has waited for a second asks this, on its own thread, and may fail with -EINTR. */
void lustre_allow_interrupts(struct lustre *fs, bool (*is_interrupted)(void));

int lustre_statfs(struct caller *caller, struct statvfs *space);

/*
 * These three replace *inode if they succeed. Only a lookup checks the caller's rights. A path is
 * relative to the root, and `follow` is for a symbolic link at its end.
 */
int lustre_resolve(struct caller *caller, const char *path, bool follow, struct inode *inode);
int lustre_lookup(struct caller *caller, const struct inode *directory, const char *name,
                  struct inode *inode);
int lustre_getattr(struct caller *caller, struct fid fid, struct inode *inode);

/* Brings all of *inode up to date, which makes other clients flush their writes to the file. */
int lustre_stat(struct caller *caller, struct inode *inode);

/* The same for less, if *inode has only just come from a lookup or a getattr. */
int lustre_complete(struct caller *caller, struct inode *inode);

int lustre_readlink(struct caller *caller, const struct inode *link, char target[PATH_MAX]);

/* Empty if there is none. The caller frees its bytes. */
int lustre_default_acl(struct caller *caller, const struct inode *directory, struct span *acl);

/* Checks the caller's right to read the directory. listing_free() ends the result. */
int lustre_list(struct caller *caller, const struct inode *directory, struct listing *listing);
void listing_free(struct listing *listing);

/* The only check of the caller's right to read a file. With X_OK, the MDT keeps writers out. */
int lustre_open(struct caller *caller, const struct inode *inode, int right,
                struct open_handle *handle);
void lustre_close(struct caller *caller, const struct open_handle *handle);

/*
 * Returns every write that ended before the call, and is short only at the end of the file. It may
 * update *inode, which can be of any age. -ESTALE means that the file is gone.
 */
ssize_t lustre_read(struct caller *caller, struct inode *inode, uint64_t offset,
                    struct span buffer);

/* If a complete inode is released, waits until the file is restored. lustre_read() does so too. */
int lustre_restore(struct caller *caller, struct inode *inode);

/*
 * Takes an inode that is up to date. Returns 1 if no write has ended between the last renewal and
 * the making of that inode, and 0 if one may have.
 */
int watch_renew(struct caller *caller, const struct inode *inode, struct watch *watch);

/* False if a lock was lost. */
bool watch_end(struct watch *watch);

/* Replaces *copy. */
int inode_copy(struct inode *copy, const struct inode *inode, struct error *error);
void inode_free(struct inode *inode);

/* As a kernel client shows it. */
struct stat inode_stat(const struct inode *inode);
ino_t fid_inode_number(struct fid fid);
const char *fid_format(struct fid fid, char text[FID_TEXT_SIZE]);

static inline bool fids_equal(struct fid a, struct fid b)
{
    return a.sequence == b.sequence && a.object == b.object;
}
