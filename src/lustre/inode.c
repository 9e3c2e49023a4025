/* An inode's memory, and how programs see it. */
#include "lustre/client.h"
#include "lustre/layout.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sysmacros.h>

/* Programs size their reads by it, and each read costs a round trip. */
#define FILE_BLOCK_SIZE (4 << 20)
#define DIRECTORY_BLOCK_SIZE (1 << 20)
#define BLOCK_SIZE_MIN 4096U

void inode_free(struct inode *inode)
{
    free(inode->layout.bytes);
    free(inode->acl.bytes);
    *inode = (struct inode){0};
}

void inode_replace(struct inode *inode, struct inode *fresh)
{
    inode_free(inode);
    *inode = *fresh;
    *fresh = (struct inode){0};
}

bool span_copy(struct span *copy, struct span span)
{
    *copy = (struct span){span.length ? malloc(span.length) : NULL, span.length};
    if (copy->bytes)
        memcpy(copy->bytes, span.bytes, span.length);
    return copy->bytes || !span.length;
}

int inode_copy(struct inode *copy, const struct inode *inode, struct error *error)
{
    struct inode fresh = *inode;
    bool has_layout = span_copy(&fresh.layout, inode->layout);

    if (!span_copy(&fresh.acl, inode->acl) || !has_layout) {
        inode_free(&fresh);
        return OUT_OF_MEMORY(error);
    }
    inode_replace(copy, &fresh);
    return 0;
}

void inode_merge(struct inode *inode, const struct object_attributes *part)
{
    const uint64_t changing[] = {part->version, part->size, part->mtime, part->ctime};

    inode->blocks += part->blocks;
    inode->atime = MAX(inode->atime, part->atime);
    inode->mtime = MAX(inode->mtime, part->mtime);
    inode->ctime = MAX(inode->ctime, part->ctime);
    for (size_t i = 0; i < ARRAY_LENGTH(changing); i++)
        inode->version = random_mix(inode->version + changing[i]);
}

int inode_refuse_foreign(const struct inode *inode, struct error *error)
{
    if (layout_state(inode->layout) != LAYOUT_FOREIGN)
        return 0;
    return FAIL(error, -EOPNOTSUPP, "it has a foreign layout, which efalnetfs does not support");
}

int inode_fetch_again(struct caller *caller, const struct inode *inode, struct inode *fresh)
{
    int status = lustre_getattr(caller, inode->fid, fresh);

    if (!status && (fresh->mode ^ inode->mode) & S_IFMT)
        return FAIL(&caller->error, -ESTALE, "it has become a file of another type");
    return status;
}

int inode_confirm_layout(struct caller *caller, struct inode *inode)
{
    struct inode fresh = {0};
    int status = inode_fetch_again(caller, inode, &fresh);

    if (!status) {
        status = spans_equal(inode->layout, fresh.layout) ? 0 : -EAGAIN;
        inode_replace(inode, &fresh);
    }
    inode_free(&fresh);
    return status;
}

int lustre_complete(struct caller *caller, struct inode *inode)
{
    if (inode->has_size)
        return 0;
    return S_ISREG(inode->mode) ? file_complete(caller, inode) : directory_complete(caller, inode);
}

int lustre_stat(struct caller *caller, struct inode *inode)
{
    int status = lustre_getattr(caller, inode->fid, inode);

    return status ? status : lustre_complete(caller, inode);
}

const char *fid_format(struct fid fid, char text[FID_TEXT_SIZE])
{
    snprintf(text, FID_TEXT_SIZE, "[%#" PRIx64 ":%#x:0x0]", fid.sequence, fid.object);
    return text;
}

ino_t fid_inode_number(struct fid fid)
{
    /* A file from before Lustre 2.0 has its old number as its sequence. */
    if (fid.sequence <= UINT32_MAX)
        return fid.sequence;
    return (fid.sequence << 24) + (fid.sequence >> 24 & UINT64_C(0xffffff0000)) + fid.object;
}

struct stat inode_stat(const struct inode *inode)
{
    return (struct stat){
        .st_ino = fid_inode_number(inode->fid),
        .st_mode = inode->mode,
        .st_nlink = inode->links,
        .st_uid = inode->uid,
        .st_gid = inode->gid,
        .st_rdev = makedev(inode->device >> 8 & 0xff, inode->device & 0xff),
        .st_size = (off_t)inode->size,
        .st_blksize = S_ISREG(inode->mode)   ? FILE_BLOCK_SIZE
                      : S_ISDIR(inode->mode) ? DIRECTORY_BLOCK_SIZE
                                             : MAX(inode->block_size, BLOCK_SIZE_MIN),
        .st_blocks = (blkcnt_t)inode->blocks,
        .st_atim.tv_sec = inode->atime,
        .st_mtim.tv_sec = inode->mtime,
        .st_ctim.tv_sec = inode->ctime,
    };
}
