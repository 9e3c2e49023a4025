/* cat and cp. */
#include "efalnetfs/download.h"
#include "efalnetfs/progress.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdlib.h>
#include <unistd.h>

int command_cat(struct caller *caller, const char *path, const struct options *options)
{
    struct inode inode = {0};
    int status = lustre_resolve(caller, path, true, &inode);

    if (!status)
        status = download(caller, &inode, STDOUT_FILENO, false);
    inode_free(&inode);
    if (status == -EPIPE)
        return EXIT_FAILURE; /* the reader has seen enough */
    return status ? complain(options->source, caller->error.text) : EXIT_SUCCESS;
}

static mode_t creation_mask;

/* One thing to copy. Its paths are on the heap, since a deep tree has many of them on the stack. */
struct item {
    const struct item *parent;
    struct caller caller;
    struct inode inode;
    char *source, *destination;
    struct listing listing;
    _Atomic bool has_failed; /* for a cause that has been reported */
};

static void copy_item(struct item *item);

static int local_failure(struct item *item, const char *action)
{
    return FAIL(&item->caller.error, -errno, "cannot %s %.300s: %s", action, item->destination,
                strerror(errno));
}

static mode_t local_mode(const struct item *item)
{
    return item->inode.mode & 0777 & ~creation_mask;
}

static char *join(const char *directory, const char *name)
{
    char *path;

    return asprintf(&path, "%s/%s", directory, name) < 0 ? NULL : path;
}

/* As with cp(1), a file that is replaced keeps its mode and its owner. */
static int inherit(const struct item *item, int fd)
{
    struct stat old;

    if (lstat(item->destination, &old) || !S_ISREG(old.st_mode))
        return fchmod(fd, local_mode(item));
    if (faccessat(AT_FDCWD, item->destination, W_OK, AT_EACCESS))
        return -1;
    /* Only root can give a file away. Another group must not get the old one's rights. */
    if (fchown(fd, old.st_uid, old.st_gid) && fchown(fd, (uid_t)-1, old.st_gid))
        old.st_mode &= ~S_IRWXG;
    return fchmod(fd, old.st_mode & 0777);
}

static int write_file(struct item *item, const char *path)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);

    if (fd < 0)
        return local_failure(item, "create");
    int status = inherit(item, fd) ? local_failure(item, "replace")
                                   : download(&item->caller, &item->inode, fd, true);

    return close(fd) && !status ? local_failure(item, "write") : status;
}

static int write_link(struct item *item, const char *path)
{
    char target[PATH_MAX];
    int status = lustre_readlink(&item->caller, &item->inode, target);

    return !status && symlink(target, path) ? local_failure(item, "create") : status;
}

/* The copy gets its name only once it is whole, so a failure loses no earlier file. */
static int copy_file(struct item *item)
{
    const char *slash = strrchr(item->destination, '/');
    char *temporary;

    if (asprintf(&temporary, "%.*s.efalnetfs-%016" PRIx64,
                 slash ? (int)(slash + 1 - item->destination) : 0, item->destination,
                 random_seed()) < 0)
        return local_failure(item, "create");
    int status = (S_ISLNK(item->inode.mode) ? write_link : write_file)(item, temporary);

    if (!status && rename(temporary, item->destination))
        status = local_failure(item, "create");
    if (status)
        unlink(temporary);
    free(temporary);
    return status;
}

static void item_free(struct item *item)
{
    inode_free(&item->inode);
    listing_free(&item->listing);
    free(item->source);
    free(item->destination);
}

static bool copy_entry(void *context, size_t index)
{
    struct item *parent = context;
    const char *name = parent->listing.entries[index].name;
    struct item item = {.parent = parent,
                        .caller = parent->caller,
                        .source = join(parent->source, name),
                        .destination = join(parent->destination, name)};

    if (!item.source || !item.destination)
        item.has_failed = complain(parent->source, "out of memory");
    else if (lustre_lookup(&item.caller, &parent->inode, name, &item.inode))
        item.has_failed = complain(item.source, item.caller.error.text);
    else
        copy_item(&item);
    if (item.has_failed)
        parent->has_failed = true;
    item_free(&item);
    return !stop_requested();
}

/* An existing directory is merged into, but a link to one is not: the source may have planted it.
 */
static int copy_directory(struct item *item)
{
    struct stat existing;

    for (const struct item *above = item->parent; above; above = above->parent)
        if (fids_equal(above->inode.fid, item->inode.fid))
            return FAIL(&item->caller.error, -ELOOP, "the directory contains itself");
    int status = lustre_list(&item->caller, &item->inode, &item->listing);

    if (status)
        return status;
    bool is_new = mkdir(item->destination, S_IRWXU) == 0;

    if (!is_new &&
        (errno != EEXIST || lstat(item->destination, &existing) || !S_ISDIR(existing.st_mode)))
        return local_failure(item, "create the directory");
    parallel_for(item->listing.count, copy_entry, item);
    if (is_new && chmod(item->destination, local_mode(item)))
        return local_failure(item, "set the mode of");
    return 0;
}

static void copy_item(struct item *item)
{
    int status;

    if (S_ISDIR(item->inode.mode))
        status = copy_directory(item);
    else if (S_ISREG(item->inode.mode) || S_ISLNK(item->inode.mode))
        status = copy_file(item);
    else
        status = FAIL(&item->caller.error, -EINVAL, "a device, socket or FIFO is not copied");
    if (status)
        item->has_failed = complain(item->source, item->caller.error.text);
}

/* Such as /dev/null or a pipe, which must not be replaced. */
static void copy_into_special(struct item *item)
{
    int fd = open(item->destination, O_WRONLY | O_CLOEXEC);

    if (fd < 0 ? local_failure(item, "open") : download(&item->caller, &item->inode, fd, false))
        item->has_failed = complain(item->source, item->caller.error.text);
    if (fd >= 0)
        close(fd);
}

/* As in cp(1), the copy goes into an existing directory, and a file's goes through a link. */
static void copy_top(struct item *item, const char *destination)
{
    char source[PATH_MAX];
    struct stat existing;
    bool exists = stat(destination, &existing) == 0;
    bool is_special = exists && !S_ISDIR(existing.st_mode) && !S_ISREG(existing.st_mode);

    snprintf(source, sizeof source, "%s", item->source);
    const char *name = basename(source);

    if (exists && S_ISDIR(existing.st_mode))
        item->destination = join(destination, strcmp(name, "..") == 0 ? "." : name);
    else
        item->destination = exists && !is_special && S_ISREG(item->inode.mode)
                                ? realpath(destination, NULL)
                                : strdup(destination);
    if (!item->destination)
        item->has_failed = complain(destination, strerror(errno));
    else if (is_special)
        copy_into_special(item);
    else
        copy_item(item);
}

int command_cp(struct caller *caller, const char *path, const struct options *options)
{
    struct item item = {.caller = *caller, .source = strdup(options->source)};

    creation_mask = umask(0);
    umask(creation_mask);
    progress_begin();
    if (!item.source)
        item.has_failed = complain(options->source, "out of memory");
    else if (lustre_resolve(&item.caller, path, !options->is_recursive, &item.inode))
        item.has_failed = complain(item.source, item.caller.error.text);
    else if (S_ISDIR(item.inode.mode) && !options->is_recursive)
        item.has_failed = complain(item.source, "it is a directory; give -r");
    else
        copy_top(&item, options->destination);
    progress_end();
    item_free(&item);
    if (stop_requested() && !item.has_failed)
        return complain(options->source, "interrupted");
    return item.has_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
