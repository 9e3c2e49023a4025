#include "efalnetfs/operations.h"

#include "efalnetfs/call.h"
#include "efalnetfs/interrupt.h"
#include "efalnetfs/opened.h"
#include "efalnetfs/refresh.h"

#include <errno.h>
#include <stdlib.h>

#define READS_AHEAD 32         /* beyond them, the kernel reads only what a program waits for */
#define READS_IN_BACKGROUND 96 /* some may wait long, for a restore or for one OST */
#define ACL_ATTRIBUTE "system.posix_acl_access"

static void on_init(void *mount, struct fuse_conn_info *connection)
{
    /* With the first, the kernel asks for the attributes before each read from its cache. */
    connection->want |= connection->capable & (FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_POSIX_ACL);
    /* Attributes that come with a listing are of use only if the kernel may keep them. */
    if (!((const struct mount *)mount)->options->cache)
        connection->want &= ~(FUSE_CAP_READDIRPLUS | FUSE_CAP_READDIRPLUS_AUTO);
    connection->max_background = READS_IN_BACKGROUND;
    connection->congestion_threshold = READS_AHEAD;
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    struct fuse_entry_param entry;
    struct call call;

    if (parent == FUSE_ROOT_ID && refresh_take_lookup(request))
        return;
    int status = call_begin(&call, request, parent);

    call_find_groups(&call);
    if (!status)
        status = call_look_up(&call, &call.caller, name, &entry);
    if (!status) {
        node_note_lookup(pointer_of(entry.ino), fuse_req_ctx(request)->pid);
        if (fuse_reply_entry(request, &entry))
            node_forget(pointer_of(entry.ino), 1);
    }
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
                        file ? call.mount->options->cache
                             : call_attribute_timeout(&call, call.node));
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
    .readdirplus = on_readdirplus,
    .releasedir = on_releasedir,
};
