#include "efalnetfs/call.h"

#include "efalnetfs/interrupt.h"

static struct node *node_of(const struct mount *mount, fuse_ino_t number)
{
    return number == FUSE_ROOT_ID ? mount->root : pointer_of(number);
}

int call_begin(struct call *call, fuse_req_t request, fuse_ino_t number)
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

/* Finding them reads /proc. */
void call_find_groups(struct call *call)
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
void call_end(struct call *call, int status)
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

/* Until its attributes expire, the kernel reads an open file's pages without asking us. */
uint32_t call_attribute_timeout(const struct call *call, const struct node *node)
{
    return node_is_open(node) ? 0 : call->mount->options->cache;
}

int call_look_up(const struct call *call, struct caller *caller, const char *name,
                 struct fuse_entry_param *entry)
{
    struct inode child = {0};
    struct node *node = NULL;
    int status = lustre_lookup(caller, &call->inode, name, &child);

    if (!status)
        status = lustre_complete(caller, &child);
    if (!status && !(node = node_get(&child, fid_inode_number(call->inode.fid))))
        status = OUT_OF_MEMORY(&caller->error);
    if (!status) {
        node_store(node, &child, call->ticket);
        *entry = (struct fuse_entry_param){.ino = (uintptr_t)node,
                                           .attr = node_stat(node),
                                           .attr_timeout = call_attribute_timeout(call, node),
                                           .entry_timeout = call->mount->options->cache};
    }
    inode_free(&child);
    return status;
}
