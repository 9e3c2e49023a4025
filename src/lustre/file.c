/*
 * Regular files, read without holding a lock. A layout can change at any time and OSTs do not check
 * it, so data counts only if the MDT shows the same layout afterwards.
 */
#include "lustre/object.h"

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

static int run_on_any_mirror(struct caller *caller, const struct inode *inode,
                             const struct job *job)
{
    struct layout layout;
    int status = layout_parse(&layout, inode->layout, &caller->error);

    if (status)
        return status;
    for (size_t i = 0; i < layout.mirror_count; i++) {
        const struct object_access access = {caller, inode->fid, &layout.mirrors[i],
                                             i + 1 == layout.mirror_count};

        status = run_on_mirror(&access, job);
        if (status >= 0 || status == -EINTR)
            break;
    }
    layout_free(&layout);
    return status;
}

/* Objects that a migration has replaced still hold every write from before it, or are gone. */
int file_complete(struct caller *caller, struct inode *inode)
{
    for (int attempt = 0; attempt < LAYOUT_ATTEMPTS; attempt++) {
        struct inode sum = {0};
        int status = run_on_any_mirror(caller, inode, &(struct job){.sum = &sum});

        if (!status) {
            inode->size = sum.size;
            inode->has_size = true;
            inode->has_unversioned_data = sum.has_unversioned_data;
            inode_merge(inode, &(struct object_attributes){sum.size, sum.blocks, sum.version,
                                                           sum.atime, sum.mtime, sum.ctime});
            return 0;
        }
        int change = status == -EINTR ? status : inode_confirm_layout(caller, inode);

        if (change != -EAGAIN)
            return change ? change : status;
        if (inode->has_size)
            return 0;
    }
    return LAYOUT_KEEPS_CHANGING(&caller->error);
}

static int file_stat(struct caller *caller, struct inode *inode)
{
    int status = inode_confirm_layout(caller, inode);

    return status && status != -EAGAIN ? status : lustre_complete(caller, inode);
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
    int status = result == -EINTR ? result : inode_fetch_again(caller, inode, &after);

    if (!status && has_zeros)
        status = lustre_complete(caller, &after);
    if (!status && (!spans_equal(inode->layout, after.layout) ||
                    (has_zeros && !is_fresh && after.version != inode->version)))
        result = -EAGAIN;
    if (!status && (has_zeros || result == -EAGAIN))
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
        bool is_inside = inode->has_size && !inode_is_released(inode) && offset <= inode->size &&
                         buffer.length <= inode->size - offset;
        ssize_t result = is_inside ? 0 : file_stat(caller, inode);

        if (result == 0)
            result = inode_refuse_foreign(inode, &caller->error);
        if (result == 0 && offset < inode->size)
            result = lustre_restore(caller, inode);
        if (result == 0 && buffer.length)
            result = read_once(caller, inode, !is_inside || attempt > 0, offset, buffer);
        if (result != -EAGAIN)
            return result;
    }
    return LAYOUT_KEEPS_CHANGING(&caller->error);
}
