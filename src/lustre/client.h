/* What the parts of the client share: the table of targets, and the forms of an MDT's requests. */
#pragma once

#include "lustre/lustre.h"

/* Makes room for one more item. NULL if there is no memory, and `items` then stays as it is. */
void *array_grow(void *items, size_t count, size_t *room, size_t item_size);

/* False if there is no memory. */
bool span_copy(struct span *copy, struct span span);

struct fid lustre_root(const struct lustre *fs);

/* An import lasts as long as the file system's connection. */
int lustre_import(struct caller *caller, enum target_kind kind, uint32_t index,
                  struct import **import);

/* Also checks that the FID is fit to be sent. */
int lustre_mdt_of(struct caller *caller, struct fid fid, struct import **mdt);

#define FID_SIZE 16U

static inline struct fid load_fid(const uint8_t *bytes)
{
    /* No file has a FID with a version, so that becomes one that lustre_mdt_of() refuses. */
    return load_le32(bytes + 12) ? (struct fid){0}
                                 : (struct fid){load_le64(bytes), load_le32(bytes + 8)};
}

static inline void store_fid(uint8_t *bytes, struct fid fid)
{
    store_le64(bytes, fid.sequence);
    store_le32(bytes + 8, fid.object);
}

enum mdt_body_field {
    MDT_FID = 0,
    MDT_HANDLE = 32,
    MDT_VALID = 40,
    MDT_SIZE = 48,
    MDT_MTIME = 56,
    MDT_ATIME = 64,
    MDT_CTIME = 72,
    MDT_BLOCKS = 80,
    MDT_STATE = 96,
    MDT_FSUID = 104,
    MDT_FSGID = 108,
    MDT_CAPABILITIES = 112,
    MDT_MODE = 116,
    MDT_UID = 120,
    MDT_GID = 124,
    MDT_FLAGS = 128,
    MDT_DEVICE = 132,
    MDT_LINKS = 136,
    MDT_GROUP = 144,
    MDT_LAYOUT_SIZE = 148,
    MDT_ACL_SIZE = 152,
    MDT_DOM_SIZE = 176,
    MDT_DOM_BLOCKS = 184,
    MDT_BODY_SIZE = 216,
};

/* Which fields of an mdt_body or an obdo are set, or wanted. */
#define VALID_ID UINT64_C(0x1)
#define VALID_SIZE UINT64_C(0x10)
#define VALID_FLAGS UINT64_C(0x800)
#define VALID_DOM_SIZE UINT64_C(0x1000)
#define VALID_LAYOUT UINT64_C(0x20000)
#define VALID_LINK_TARGET UINT64_C(0x40000)
#define VALID_CHECKSUM UINT64_C(0x100000)
#define VALID_SEQUENCE UINT64_C(0x1000000)
#define VALID_DIRECTORY_LAYOUT UINT64_C(0x10000000)
#define VALID_REMOTE UINT64_C(0x100000000)
#define VALID_STRIPES UINT64_C(0x400000000)
#define VALID_XATTR UINT64_C(0x1000000000)
#define VALID_ACL UINT64_C(0x8000000000)
#define VALID_STATE UINT64_C(0x800000000)
#define VALID_SUM UINT64_C(0x10000000000)

#define FLAG_SERVER_LOCK 0x800U
#define NO_GROUP UINT32_MAX

#define RECORD_SIZE 136U /* of an mdt_rec_create or an mdt_rec_setattr */

/* Only one of the caller's further groups can travel: the one that decides on R_OK or X_OK. */
uint32_t caller_group(const struct caller *caller, const struct inode *inode, int right);

void mdt_fill_body(uint8_t *body, const struct caller *caller, struct fid fid, uint64_t valid,
                   uint32_t group);

/* lustre_getattr(), after a pause. */
int mdt_getattr_after(struct caller *caller, struct fid fid, nanos delay, struct inode *inode);

/* Looks in one directory, or in one stripe. */
int mdt_lookup(struct caller *caller, struct fid parent, uint32_t group, const char *name,
               struct inode *inode);

/* What one object adds to a file's attributes. */
struct object_attributes {
    uint64_t size, blocks, version;
    int64_t atime, mtime, ctime;
};

/* For the part of a file's data that is on its MDT. */
int mdt_glimpse(struct caller *caller, struct fid fid, struct object_attributes *attributes);

/* Adds the blocks and the version, and takes the later times. */
void inode_merge(struct inode *inode, const struct object_attributes *part);

/* Frees *inode, and moves *fresh there. */
void inode_replace(struct inode *inode, struct inode *fresh);

/* Asks the MDT for the same file. The caller frees *fresh, also after a failure. */
int inode_fetch_again(struct caller *caller, const struct inode *inode, struct inode *fresh);

/* Replaces *inode with the MDT's. -EAGAIN if its layout is no longer the same. */
int inode_confirm_layout(struct caller *caller, struct inode *inode);

#define LAYOUT_ATTEMPTS 10
#define LAYOUT_KEEPS_CHANGING(error) \
    FAIL(error, -EIO, "its layout changed %d times in a row", LAYOUT_ATTEMPTS)

/* Such a file shows a size of 0, which must not pass for its contents. */
int inode_refuse_foreign(const struct inode *inode, struct error *error);
bool inode_is_released(const struct inode *inode);

/* lustre_complete() for each kind of inode. */
int file_complete(struct caller *caller, struct inode *inode);
int directory_complete(struct caller *caller, struct inode *directory);
