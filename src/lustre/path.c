/* Addresses as a user types them, and paths from the root. */
#include "lustre/client.h"

#include <stdio.h>
#include <stdlib.h>

#define LINKS_MAX 40U
#define FSNAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

/* An IPv6 address has colons too, so a NID ends at the first separator after its '@'. */
static int parse_nids(const char *text, const char *end, struct nid_list *list, struct error *error)
{
    while (text <= end) {
        const char *at = memchr(text, '@', (size_t)(end - text));
        int length = (int)((at ? at + strcspn(at, ",:") : end) - text);
        char one[2 * EFALNET_NID_TEXT_SIZE];
        struct efalnet_nid nid;

        snprintf(one, sizeof one, "%.*s", length, text);
        if (!at)
            return FAIL(error, -EINVAL, "'%s' is not a NID, such as 10.0.0.1@NET", one);
        if (efalnet_nid_parse(one, &nid))
            return FAIL(error, -EINVAL, "%s", efalnet_error());
        nid_list_add(list, &nid);
        text += length + 1;
    }
    return 0;
}

int lustre_parse_address(const char *text, struct lustre_address *address, struct error *error)
{
    const char *end = strstr(text, ":/");

    if (!end)
        return FAIL(error, -EINVAL, "expected MGSNID:/FSNAME/PATH");
    const char *fsname = end + 2;
    size_t length = strcspn(fsname, "/");

    if (length == 0 || length > FSNAME_MAX || strspn(fsname, FSNAME_LETTERS) != length)
        return FAIL(error, -EINVAL, "a file system's name has 1 to %u letters, digits, '-' or '_'",
                    FSNAME_MAX);
    *address = (struct lustre_address){.path = fsname + length};
    memcpy(address->fsname, fsname, length);
    return parse_nids(text, end, &address->mgs, error);
}

struct walk {
    struct caller *caller;
    struct inode here;
    struct fid *parents; /* from the root down, for ".." */
    size_t depth, room;
    unsigned links;
    char path[PATH_MAX];
    const char *rest; /* in `path` */
};

/* Puts the link's target in front of the rest of the path. */
static int follow_link(struct walk *walk, const struct inode *link)
{
    struct error *error = &walk->caller->error;
    char target[PATH_MAX];

    if (++walk->links > LINKS_MAX)
        return FAIL(error, -ELOOP, "%s", strerror(ELOOP));
    int status = lustre_readlink(walk->caller, link, target);

    if (status)
        return status;
    size_t length = strlen(target);

    if (target[0] == '/')
        return FAIL(error, -EXDEV,
                    "a symbolic link leads to '%.200s', which only a mount can follow", target);
    if (length + strlen(walk->rest) >= PATH_MAX)
        return FAIL(error, -ENAMETOOLONG, "%s", strerror(ENAMETOOLONG));
    memmove(walk->path + length, walk->rest, strlen(walk->rest) + 1);
    memcpy(walk->path, target, length);
    walk->rest = walk->path;
    return 0;
}

static int descend(struct walk *walk, struct inode *child)
{
    struct fid *parents = array_grow(walk->parents, walk->depth, &walk->room, sizeof *parents);

    if (!parents)
        return OUT_OF_MEMORY(&walk->caller->error);
    walk->parents = parents;
    parents[walk->depth++] = walk->here.fid;
    inode_replace(&walk->here, child);
    return 0;
}

static int ascend(struct walk *walk)
{
    if (!walk->depth)
        return FAIL(&walk->caller->error, -EXDEV, "the path leads out of the file system");
    return lustre_getattr(walk->caller, walk->parents[--walk->depth], &walk->here);
}

static int step(struct walk *walk, bool follow)
{
    char name[NAME_MAX + 2]; /* a longer one stays too long */
    struct inode child = {0};

    if (!S_ISDIR(walk->here.mode))
        return FAIL(&walk->caller->error, -ENOTDIR, "%s", strerror(ENOTDIR));
    walk->rest += strspn(walk->rest, "/");
    size_t length = strcspn(walk->rest, "/");

    snprintf(name, sizeof name, "%.*s", (int)length, walk->rest);
    walk->rest += length;
    if (!length || strcmp(name, ".") == 0)
        return 0;
    if (strcmp(name, "..") == 0)
        return ascend(walk);
    int status = lustre_lookup(walk->caller, &walk->here, name, &child);

    if (!status)
        status = S_ISLNK(child.mode) && (follow || *walk->rest) ? follow_link(walk, &child)
                                                                : descend(walk, &child);
    inode_free(&child);
    return status;
}

int lustre_resolve(struct caller *caller, const char *path, bool follow, struct inode *inode)
{
    struct walk walk = {.caller = caller, .rest = walk.path};

    if (snprintf(walk.path, sizeof walk.path, "%s", path) >= PATH_MAX)
        return FAIL(&caller->error, -ENAMETOOLONG, "%s", strerror(ENAMETOOLONG));
    int status = lustre_getattr(caller, lustre_root(caller->fs), &walk.here);

    while (!status && *walk.rest)
        status = step(&walk, follow);
    if (!status)
        inode_replace(inode, &walk.here);
    inode_free(&walk.here);
    free(walk.parents);
    return status;
}
