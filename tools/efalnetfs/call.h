/* One of the kernel's requests to a mount, from its beginning to its reply. */
#pragma once

#include "efalnetfs/operations.h"

#define GROUPS_MAX 1024 /* of a caller; the server learns of no later one */

struct call {
    fuse_req_t request;
    const struct mount *mount;
    struct node *node;
    struct inode inode; /* that the request is about */
    struct caller caller;
    uint64_t ticket;
    gid_t groups[GROUPS_MAX];
};

/* The kernel hands our pointers back as numbers. */
static inline void *pointer_of(uint64_t number)
{
    return (void *)(uintptr_t)number; /* NOLINT(performance-no-int-to-ptr) */
}

/* call_end() must follow, even if this fails. */
int call_begin(struct call *call, fuse_req_t request, fuse_ino_t number);

/* Replies if the call has failed. */
void call_end(struct call *call, int status);

/* Gives the caller its further groups, if they can matter for the call's inode. */
void call_find_groups(struct call *call);

/* For how many seconds the kernel may trust attributes that came with no check of its pages. */
uint32_t call_attribute_timeout(const struct call *call, const struct node *node);

/* Looks up a name in the call's directory. The entry counts as a lookup of its node. */
int call_look_up(const struct call *call, struct caller *caller, const char *name,
                 struct fuse_entry_param *entry);
