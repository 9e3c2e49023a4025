/*
 * Regular files, read without holding a lock. A layout can change at any time and OSTs do not check
 * it, so whatever comes from objects counts only if the MDT shows the same layout afterwards.
 */
#include "lustre/object.h"

#define LAYOUT_ATTEMPTS 10

/* A range to read, or an inode that sums the objects' attributes. */
struct job {
    uint64_t offset;
    struct span buffer;
    struct inode *sum;
};

static int run_on_mirror(const struct object_access *access, const struct job *job)
{
    if (!job->sum)
        return objects_read(access, job->offset, job->buffer);
    *job->sum = (struct inode){0};
    return objects_stat(access, job->sum);
}

/* Leaves inode->mirror at one that works. */
static int run_on_any_mirror(struct caller *caller, struct inode *inode, const struct job *job)
{
    struct layout layout;
    int status = layout_parse(&layout, inode->layout, &caller->error);

    if (status)
        return status;
    for (size_t left = layout.mirror_count; left > 0; left--, inode->mirror++) {
        const struct mirror *mirror = &layout.mirrors[inode->mirror % layout.mirror_count];

        status = run_on_mirror(&(struct object_access){caller, inode->fid, mirror, left == 1}, job);
        if (status >= 0)
            break;
    }
    layout_free(&layout);
    return status;
}

/* Replaces *inode with the MDT's. Returns 1 if the layout is still the same, and 0 if not. */
static int confirm_layout(struct caller *caller, struct inode *inode)
{
    struct inode fresh = {0};
    int status = lustre_getattr(caller, inode->fid, &fresh);

    if (status)
        return status;
    bool is_same = spans_equal(inode->layout, fresh.layout);

    if (!S_ISREG(fresh.mode)) {
        inode_free(&fresh);
        return FAIL(&caller->error, -ESTALE, "it is no longer a regular file");
    }
    fresh.mirror = inode->mirror;
    inode_replace(inode, &fresh);
    return is_same;
}

static int keeps_changing(struct caller *caller)
{
    return FAIL(&caller->error, -EIO, "the file's layout changed %d times in a row",
                LAYOUT_ATTEMPTS);
}

int file_stat(struct caller *caller, struct inode *inode)
{
    for (int attempt = 0; attempt < LAYOUT_ATTEMPTS; attempt++) {
        struct inode sum = {0};
        bool asks_objects = !inode->size_is_mdts;
        int status =
            asks_objects ? run_on_any_mirror(caller, inode, &(struct job){.sum = &sum}) : 0;
        int is_same = confirm_layout(caller, inode);

        if (is_same < 0)
            return is_same;
        if (!inode->size_is_mdts && !(is_same && asks_objects))
            continue;
        if (inode->size_is_mdts)
            return 0;
        if (status)
            return status;
        inode->size = sum.size;
        inode->has_size = true;
        inode->version_is_weak = sum.version_is_weak;
        inode_merge(inode, &(struct object_attributes){sum.size, sum.blocks, sum.version, sum.atime,
                                                       sum.mtime, sum.ctime});
        return 0;
    }
    return keeps_changing(caller);
}

/*
 * Reads below a size from before the read: a later one could pass a page's padding off as appended
 * data. Zeros count only below a size from after it too, since they may come from a truncation.
 * Even then, a file that has changed since an old size may have shrunk before the read and grown
 * after it. -EAGAIN means that *inode is now newer, and that the read must be repeated.
 */
static ssize_t read_once(struct caller *caller, struct inode *inode, bool is_fresh, uint64_t offset,
                         struct span buffer)
{
    struct inode after = {0};

    if (offset >= inode->size)
        return 0;
    buffer.length = MIN(buffer.length, inode->size - offset);
    int result = run_on_any_mirror(caller, inode, &(struct job){offset, buffer, NULL});
    bool has_zeros = result == 1;
    int status = inode_copy(&after, inode, &caller->error);

    if (!status)
        status = has_zeros ? file_stat(caller, &after) : confirm_layout(caller, &after);
    if (status >= 0 && !spans_equal(inode->layout, after.layout))
        result = -EAGAIN;
    if (status >= 0 && has_zeros && !is_fresh && after.version != inode->version)
        result = -EAGAIN;
    if (status >= 0 && (has_zeros || result == -EAGAIN))
        inode_replace(inode, &after);
    inode_free(&after);
    if (status < 0 || result < 0)
        return status < 0 ? status : result;
    return (ssize_t)MIN(buffer.length, inode->size - MIN(offset, inode->size));
}

ssize_t lustre_read(struct caller *caller, struct inode *inode, uint64_t offset, struct span buffer)
{
    if (!S_ISREG(inode->mode))
        return FAIL(&caller->error, -EINVAL, "it is not a regular file");
    for (int attempt = 0; attempt < LAYOUT_ATTEMPTS; attempt++) {
        bool is_inside =
            inode->has_size && offset <= inode->size && buffer.length <= inode->size - offset;
        ssize_t result = is_inside ? 0 : file_stat(caller, inode);

        if (result == 0 && buffer.length)
            result = read_once(caller, inode, !is_inside || attempt > 0, offset, buffer);
        if (result != -EAGAIN)
            return result;
    }
    return keeps_changing(caller);
}
