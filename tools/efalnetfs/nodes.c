#include "efalnetfs/nodes.h"

#include <search.h>
#include <stdlib.h>

/* After either of these, another write would give a file a new ctime. */
#define UNCHANGED_TIME (2 * SECOND)
#define CTIME_AGE_SECONDS 60 /* allows for a writer whose clock is behind ours */

struct node {
    struct fid fid; /* first, as the tree's key */
    struct inode inode;
    ino_t parent;
    uint64_t lookups;
    int opens;
    long mtime_nanoseconds;
    nanos changed_at;    /* when its version was first seen */
    bool may_hide_write; /* that version may outlast a write */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *tree;

static int compare_fids(const void *left, const void *right)
{
    const struct fid *a = left, *b = right;

    if (a->sequence != b->sequence)
        return a->sequence < b->sequence ? -1 : 1;
    return (a->object > b->object) - (a->object < b->object);
}

static struct node *find_or_add(struct fid fid)
{
    struct node **found = tfind(&fid, &tree, compare_fids);

    if (found)
        return *found;
    struct node *node = calloc(1, sizeof *node);

    if (!node)
        return NULL;
    node->fid = node->inode.fid = fid;
    if (tsearch(node, &tree, compare_fids))
        return node;
    free(node);
    return NULL;
}

struct node *node_get(const struct inode *inode, ino_t parent)
{
    pthread_mutex_lock(&lock);
    struct node *node = find_or_add(inode->fid);

    if (node) {
        node->lookups++;
        node->parent = parent;
    }
    pthread_mutex_unlock(&lock);
    return node;
}

static void node_free(void *node)
{
    inode_free(&((struct node *)node)->inode);
    free(node);
}

static void free_if_unused(struct node *node)
{
    if (!node->lookups && !node->opens) {
        tdelete(node, &tree, compare_fids);
        node_free(node);
    }
}

void node_forget(struct node *node, uint64_t lookups)
{
    pthread_mutex_lock(&lock);
    node->lookups -= lookups;
    free_if_unused(node);
    pthread_mutex_unlock(&lock);
}

void nodes_free(void)
{
    tdestroy(tree, node_free);
    tree = NULL;
}

int node_load(const struct node *node, struct inode *inode, struct error *error)
{
    pthread_mutex_lock(&lock);
    int status = inode_copy(inode, &node->inode, error);

    pthread_mutex_unlock(&lock);
    return status;
}

ino_t node_parent(const struct node *node)
{
    pthread_mutex_lock(&lock);
    ino_t parent = node->parent;

    pthread_mutex_unlock(&lock);
    return parent;
}

/*
 * The kernel drops a file's cached pages when it is opened, and when its mtime changes. Lustre's
 * mtime has whole seconds, so each change that is seen while the file is open adds a nanosecond.
 */
struct stat node_store(struct node *node, struct inode *inode, nanos now)
{
    struct stat stat = inode_stat(inode);

    pthread_mutex_lock(&lock);
    bool has_changed = inode->version != node->inode.version;

    if (!node->opens)
        node->mtime_nanoseconds = 0;
    else if (has_changed || node->may_hide_write)
        node->mtime_nanoseconds = (node->mtime_nanoseconds + 1) % (long)SECOND;
    if (has_changed)
        node->changed_at = now;
    node->may_hide_write = inode->version_is_weak && now < node->changed_at + UNCHANGED_TIME &&
                           inode->ctime > (int64_t)(now / SECOND) - CTIME_AGE_SECONDS;
    stat.st_mtim.tv_nsec = node->mtime_nanoseconds;
    inode_free(&node->inode);
    node->inode = *inode;
    *inode = (struct inode){0};
    pthread_mutex_unlock(&lock);
    return stat;
}

void node_count_open(struct node *node, int change)
{
    pthread_mutex_lock(&lock);
    node->opens += change;
    free_if_unused(node);
    pthread_mutex_unlock(&lock);
}
