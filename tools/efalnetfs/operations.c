#include "efalnetfs/operations.h"

#include "efalnetfs/interrupt.h"
#include "efalnetfs/refresh.h"

#include <errno.h>
#include <stdlib.h>

#define GROUPS_MAX 1024        /* of a caller; the server learns of no later one */
#define READS_AHEAD 32         /* beyond them, the kernel reads only what a program waits for */
#define READS_IN_BACKGROUND 96 /* some may wait long, for a restore or for one OST */
#define OPEN_FOR_EXEC 0x20     /* among the flags of an open by execve() */
#define ACL_ATTRIBUTE "system.posix_acl_access"

/* One request, and the inode that it is about. */
struct call {
    fuse_req_t request;
    const struct mount *mount;
    struct node *node;
    struct inode inode;
    struct caller caller;
    uint64_t ticket;
    gid_t groups[GROUPS_MAX];
};

/* The kernel hands our pointers back as numbers. */
static void *pointer_of(uint64_t number)
{
    return (void *)(uintptr_t)number; /* NOLINT(performance-no-int-to-ptr) */
}

static struct node *node_of(const struct mount *mount, fuse_ino_t number)
{
    return number == FUSE_ROOT_ID ? mount->root : pointer_of(number);
}

static int call_begin(struct call *call, fuse_req_t request, fuse_ino_t number)
{
    const struct mount *mount = fuse_req_userdata(request);
    const struct fuse_ctx *context = fuse_req_ctx(request);

    *call = (struct call){.request = request,
                          .mount = mount,
                          .node = node_of(mount, number),
                          .caller = {.fs = mount->fs, .uid = context->uid, .gid = context->gid},
                          .ticket = nodes_ticket()};
    interrupt_watch(request);
    return node_load(call->node, &call->inode, &call->caller.error);
}

/* Finding the caller's further groups reads /proc, so it is done only if they can matter. */
static void find_groups(struct call *call)
{
    const struct caller *caller = &call->caller;

    if (caller->uid == 0 || caller->uid == call->inode.uid ||
        (caller->gid == call->inode.gid && !call->inode.acl.length))
        return;
    int count = fuse_req_getgroups(call->request, GROUPS_MAX, call->groups);

    call->caller.groups = call->groups;
    call->caller.group_count = MIN(MAX(count, 0), GROUPS_MAX);
}

/* A program gets only the errno, so a cause that says more is logged. */
static void call_end(struct call *call, int status)
{
    static const int plain[] = {0, -ENOENT, -EACCES, -ESTALE, -ENAMETOOLONG, -EINTR};
    bool is_plain = false;
    char fid[FID_TEXT_SIZE];

    interrupt_watch(NULL);
    for (size_t i = 0; i < ARRAY_LENGTH(plain); i++)
        is_plain |= status == plain[i];
    if (!is_plain)
        complain(fid_format(call->inode.fid, fid), call->caller.error.text);
    if (status)
        fuse_reply_err(call->request, -status);
    inode_free(&call->inode);
}

static void on_init(void *mount, struct fuse_conn_info *connection)
{
    (void)mount;
    /* With the first, the kernel asks for the attributes before each read from its cache. */
    connection->want |= connection->capable & (FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_POSIX_ACL);
    connection->max_background = READS_IN_BACKGROUND;
    connection->congestion_threshold = READS_AHEAD;
}

/*
 * Names and attributes
 */

/* Until its attributes expire, the kernel reads an open file's pages without asking us. */
static uint32_t unchecked_timeout(const struct call *call, const struct node *node)
{
    return node_is_open(node) ? 0 : call->mount->options->cache;
}

static int reply_entry(struct call *call, struct inode *child)
{
    struct node *node = node_get(child, fid_inode_number(call->inode.fid));

    if (!node)
        return OUT_OF_MEMORY(&call->caller.error);
    node_store(node, child, call->ticket);
    node_note_lookup(node, fuse_req_ctx(call->request)->pid);
    const struct fuse_entry_param entry = {.ino = (uintptr_t)node,
                                           .attr = node_stat(node),
                                           .attr_timeout = unchecked_timeout(call, node),
                                           .entry_timeout = call->mount->options->cache};

    if (fuse_reply_entry(call->request, &entry))
        node_forget(node, 1);
    return 0;
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    struct inode child = {0};
    struct call call;

    if (parent == FUSE_ROOT_ID && refresh_take_lookup(request))
        return;
    int status = call_begin(&call, request, parent);

    find_groups(&call);
    if (!status)
        status = lustre_lookup(&call.caller, &call.inode, name, &child);
    if (!status)
        status = lustre_complete(&call.caller, &child);
    if (!status)
        status = reply_entry(&call, &child);
    inode_free(&child);
    call_end(&call, status);
}

static void on_forget(fuse_req_t request, fuse_ino_t number, uint64_t lookups)
{
    if (number != FUSE_ROOT_ID)
        node_forget(pointer_of(number), lookups);
    fuse_reply_none(request);
}

static int examine(struct call *call)
{
    if (node_take_lookup(call->node, fuse_req_ctx(call->request)->pid))
        return 0;
    int status = lustre_stat(&call->caller, &call->inode);

    if (!status)
        node_store(call->node, &call->inode, call->ticket);
    return status;
}

static int check_cache(struct call *call)
{
    struct caller *caller = &call->caller;
    uint64_t ticket = nodes_ticket();
    int status = lustre_stat(caller, &call->inode);
    int is_same = status ? status : watch_renew(caller, &call->inode, node_watch(call->node));

    if (is_same < 0)
        return is_same;
    node_store(call->node, &call->inode, ticket);
    return node_is_stale(call->node, !is_same)
               ? refresh_kernel(call->mount, call->node, &caller->error)
               : 0;
}

/* Afterwards the kernel's size and pages are up to date, whether or not it takes our reply. */
static int prepare_read(struct call *call)
{
    int status = node_begin_check(call->node, is_interrupted);

    if (status <= 0)
        return status;
    status = check_cache(call);
    node_end_check(call->node, !status);
    return status;
}

/* The kernel names an open file only before a read() or an lseek() to the end. */
static void on_getattr(fuse_req_t request, fuse_ino_t number, struct fuse_file_info *file)
{
    struct call call;
    int status = call_begin(&call, request, number);

    if (!status)
        status = file ? prepare_read(&call) : examine(&call);
    if (!status) {
        const struct stat stat = node_stat(call.node);

        fuse_reply_attr(request, &stat,
                        file ? call.mount->options->cache : unchecked_timeout(&call, call.node));
    }
    call_end(&call, status);
}

static void reply_acl(fuse_req_t request, struct span acl, size_t size)
{
    if (!acl.length)
        fuse_reply_err(request, ENODATA);
    else if (size == 0)
        fuse_reply_xattr(request, acl.length);
    else if (size < acl.length)
        fuse_reply_err(request, ERANGE);
    else
        fuse_reply_buf(request, (const char *)acl.bytes, acl.length);
}

/* The kernel asks for the access ACL right after the attributes, which brought it. */
static void on_getxattr(fuse_req_t request, fuse_ino_t number, const char *name, size_t size)
{
    bool is_default = strcmp(name, DEFAULT_ACL_ATTRIBUTE) == 0;
    struct span inherited = {0};
    struct call call;

    if (!is_default && strcmp(name, ACL_ATTRIBUTE) != 0) {
        fuse_reply_err(request, EOPNOTSUPP);
        return;
    }
    int status = call_begin(&call, request, number);

    if (!status && is_default && S_ISDIR(call.inode.mode))
        status = lustre_default_acl(&call.caller, &call.inode, &inherited);
    if (!status)
        reply_acl(request, is_default ? inherited : call.inode.acl, size);
    free(inherited.bytes);
    call_end(&call, status);
}

static void on_readlink(fuse_req_t request, fuse_ino_t number)
{
    char target[PATH_MAX];
    struct call call;
    int status = call_begin(&call, request, number);

    if (!status)
        status = lustre_readlink(&call.caller, &call.inode, target);
    if (!status)
        fuse_reply_readlink(request, target);
    call_end(&call, status);
}

static void on_statfs(fuse_req_t request, fuse_ino_t number)
{
    struct statvfs space;
    struct call call;
    int status = call_begin(&call, request, number);

    if (!status)
        status = lustre_statfs(&call.caller, &space);
    if (!status)
        fuse_reply_statfs(request, &space);
    call_end(&call, status);
}

/*
 * Files
 */

/* An open file or directory. */
struct opened {
    struct cds_list_head link;
    struct open_handle handle;
    struct listing listing;
    bool is_fresh;
};

/* The kernel does not release what is still open when the mount stops. */
static CDS_LIST_HEAD(all_opened);
static pthread_mutex_t opened_lock = PTHREAD_MUTEX_INITIALIZER;

static struct opened *opened_new(void)
{
    struct opened *opened = calloc(1, sizeof *opened);

    pthread_mutex_lock(&opened_lock);
    if (opened)
        list_join(&opened->link, &all_opened);
    pthread_mutex_unlock(&opened_lock);
    return opened;
}

static void opened_free(struct opened *opened)
{
    if (!opened)
        return;
    pthread_mutex_lock(&opened_lock);
    list_leave(&opened->link);
    pthread_mutex_unlock(&opened_lock);
    listing_free(&opened->listing);
    free(opened);
}

static void on_destroy(void *mount)
{
    struct opened *opened, *next;

    (void)mount;
    cds_list_for_each_entry_safe(opened, next, &all_opened, link)
        opened_free(opened);
}

static void close_file(struct call *call, struct opened *opened)
{
    struct watch watch = node_close(call->node);

    interrupt_watch(NULL);
    watch_end(&watch);
    lustre_close(&call->caller, &opened->handle);
    opened_free(opened);
}

static int open_file(struct call *call, struct fuse_file_info *file)
{
    if ((file->flags & O_ACCMODE) != O_RDONLY || file->flags & O_TRUNC)
        return FAIL(&call->caller.error, -EROFS, "efalnetfs cannot write");
    struct opened *opened = opened_new();
    int right = file->flags & OPEN_FOR_EXEC ? X_OK : R_OK;

    find_groups(call);
    int status = opened ? lustre_open(&call->caller, &call->inode, right, &opened->handle)
                        : OUT_OF_MEMORY(&call->caller.error);

    if (status) {
        opened_free(opened);
        return status;
    }
    node_open(call->node);
    file->fh = (uintptr_t)opened;
    file->direct_io = (file->flags & O_DIRECT) != 0;
    if (fuse_reply_open(call->request, file))
        close_file(call, opened);
    return 0;
}

static void on_open(fuse_req_t request, fuse_ino_t number, struct fuse_file_info *file)
{
    struct call call;
    int status = call_begin(&call, request, number);

    call_end(&call, status ? status : open_file(&call, file));
}

static void on_read(fuse_req_t request, fuse_ino_t number, size_t size, off_t offset,
                    struct fuse_file_info *file)
{
    const struct span buffer = {malloc(size), size};
    struct call call;
    ssize_t result = call_begin(&call, request, number);

    (void)file;
    node_note_pages(call.node);
    if (result == 0)
        result = buffer.bytes ? lustre_read(&call.caller, &call.inode, (uint64_t)offset, buffer)
                              : OUT_OF_MEMORY(&call.caller.error);
    if (result >= 0)
        fuse_reply_buf(request, (const char *)buffer.bytes, (size_t)result);
    free(buffer.bytes);
    call_end(&call, (int)MIN(result, 0));
}

static void on_release(fuse_req_t request, fuse_ino_t number, struct fuse_file_info *file)
{
    struct call call;

    call_begin(&call, request, number); /* closing needs no inode */
    close_file(&call, pointer_of(file->fh));
    fuse_reply_err(request, 0);
    call_end(&call, 0);
}

/*
 * Directories. One is read whole when it is opened or rewound, so that positions stay valid.
 */

static int list(struct call *call, struct opened *directory)
{
    listing_free(&directory->listing);
    find_groups(call);
    int status = lustre_list(&call->caller, &call->inode, &directory->listing);

    directory->is_fresh = !status;
    return status;
}

static void on_opendir(fuse_req_t request, fuse_ino_t number, struct fuse_file_info *file)
{
    struct opened *directory = opened_new();
    struct call call;
    int status = call_begin(&call, request, number);

    if (!status)
        status = directory ? list(&call, directory) : OUT_OF_MEMORY(&call.caller.error);
    file->fh = (uintptr_t)directory;
    if (status || fuse_reply_open(request, file))
        opened_free(directory);
    call_end(&call, status);
}

/* Positions 0 and 1 are "." and "..". Returns how much of the buffer is used. */
static size_t add_entries(struct call *call, const struct listing *listing, size_t position,
                          struct span buffer)
{
    size_t used = 0;

    for (; position < listing->count + 2; position++) {
        const struct directory_entry dot = {call->inode.fid, S_IFDIR, NULL};
        const struct directory_entry *entry = position < 2 ? &dot : &listing->entries[position - 2];
        const struct stat stat = {.st_ino = position == 1 ? node_parent(call->node)
                                                          : fid_inode_number(entry->fid),
                                  .st_mode = entry->type};
        const char *name = position >= 2 ? entry->name : position ? ".." : ".";
        size_t size = fuse_add_direntry(call->request, (char *)buffer.bytes + used,
                                        buffer.length - used, name, &stat, (off_t)position + 1);

        if (size > buffer.length - used)
            break;
        used += size;
    }
    return used;
}

static void on_readdir(fuse_req_t request, fuse_ino_t number, size_t size, off_t position,
                       struct fuse_file_info *file)
{
    struct opened *directory = pointer_of(file->fh);
    const struct span buffer = {malloc(size), size};
    struct call call;
    int status = call_begin(&call, request, number);

    if (!status && !buffer.bytes)
        status = OUT_OF_MEMORY(&call.caller.error);
    if (!status && position == 0 && !directory->is_fresh)
        status = list(&call, directory);
    directory->is_fresh = false;
    if (!status)
        fuse_reply_buf(request, (const char *)buffer.bytes,
                       add_entries(&call, &directory->listing, (size_t)position, buffer));
    free(buffer.bytes);
    call_end(&call, status);
}

static void on_releasedir(fuse_req_t request, fuse_ino_t number, struct fuse_file_info *file)
{
    (void)number;
    opened_free(pointer_of(file->fh));
    fuse_reply_err(request, 0);
}

const struct fuse_lowlevel_ops mount_operations = {
    .init = on_init,
    .destroy = on_destroy,
    .lookup = on_lookup,
    .forget = on_forget,
    .getattr = on_getattr,
    .getxattr = on_getxattr,
    .readlink = on_readlink,
    .statfs = on_statfs,
    .open = on_open,
    .read = on_read,
    .release = on_release,
    .opendir = on_opendir,
    .readdir = on_readdir,
    .releasedir = on_releasedir,
};
