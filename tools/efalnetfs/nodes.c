#include "efalnetfs/nodes.h"

#include "base/clock.h"

#include <assert.h>
#include <search.h>
#include <stdlib.h>

#define SYSTEM_CALL_TIME (50 * MILLISECOND) /* an open with O_PATH ends right after its lookup */

struct node {
    struct fid fid; /* first, as the tree's key */
    struct inode inode;
    ino_t parent;
    uint64_t lookups;
    int opens;
    uint64_t ticket; /* of `inode` */
    pid_t looked_up_by;
    nanos looked_up_at;

    /* The kernel's cache. */
    bool has_pages, is_stale;
    struct watch watch;
    uint64_t checking, checked; /* the tickets of a running check, and of the last that passed */
    pthread_cond_t check_ended;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *tree;
static _Atomic uint64_t last_ticket;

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
    *node = (struct node){.fid = fid, .inode.fid = fid, .check_ended = PTHREAD_COND_INITIALIZER};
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
    free(((struct node *)node)->watch.locks); /* the disconnect drops them */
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

struct stat node_stat(const struct node *node)
{
    pthread_mutex_lock(&lock);
    struct stat stat = inode_stat(&node->inode);

    pthread_mutex_unlock(&lock);
    return stat;
}

uint64_t nodes_ticket(void)
{
    return ++last_ticket;
}

/* What was asked for later answers the earlier question too. */
void node_store(struct node *node, struct inode *inode, uint64_t ticket)
{
    pthread_mutex_lock(&lock);
    if (ticket > node->ticket) {
        node->is_stale |= node->ticket && inode->size != node->inode.size;
        node->ticket = ticket;
        inode_free(&node->inode);
        node->inode = *inode;
        *inode = (struct inode){0};
    }
    pthread_mutex_unlock(&lock);
}

void node_note_lookup(struct node *node, pid_t thread)
{
    pthread_mutex_lock(&lock);
    node->looked_up_by = thread;
    node->looked_up_at = monotonic_now();
    pthread_mutex_unlock(&lock);
}

bool node_take_lookup(struct node *node, pid_t thread)
{
    pthread_mutex_lock(&lock);
    bool follows = thread && thread == node->looked_up_by &&
                   monotonic_now() < node->looked_up_at + SYSTEM_CALL_TIME;

    node->looked_up_by = 0;
    pthread_mutex_unlock(&lock);
    return follows;
}

void node_open(struct node *node)
{
    pthread_mutex_lock(&lock);
    node->opens++;
    pthread_mutex_unlock(&lock);
}

struct watch node_close(struct node *node)
{
    struct watch watch = {0};

    pthread_mutex_lock(&lock);
    assert(node->opens > 0);
    if (--node->opens == 0) {
        watch = node->watch;
        node->watch = (struct watch){0};
        node->has_pages = false; /* the kernel drops them at the next open */
    }
    free_if_unused(node);
    pthread_mutex_unlock(&lock);
    return watch;
}

bool node_is_open(const struct node *node)
{
    pthread_mutex_lock(&lock);
    bool is_open = node->opens;

    pthread_mutex_unlock(&lock);
    return is_open;
}

int node_begin_check(struct node *node, bool (*is_interrupted)(void))
{
    uint64_t arrival = nodes_ticket();
    nanos ask_at = monotonic_now() + SECOND;
    int result = 0;

    pthread_mutex_lock(&lock);
    while (!result && node->checking && node->checked < arrival) {
        pthread_cond_timedwait(&node->check_ended, &lock,
                               &(struct timespec){.tv_sec = time(NULL) + 2});
        if (monotonic_now() >= ask_at && is_interrupted())
            result = -EINTR;
    }
    if (!result && node->checked < arrival) {
        node->checking = nodes_ticket();
        result = 1;
    }
    pthread_mutex_unlock(&lock);
    return result;
}

void node_end_check(struct node *node, bool has_passed)
{
    pthread_mutex_lock(&lock);
    assert(node->checking);
    if (has_passed)
        node->checked = node->checking;
    else
        node->is_stale = true;
    node->checking = 0;
    pthread_cond_broadcast(&node->check_ended);
    pthread_mutex_unlock(&lock);
}

struct watch *node_watch(struct node *node)
{
    return &node->watch;
}

void node_note_pages(struct node *node)
{
    pthread_mutex_lock(&lock);
    node->has_pages = true;
    pthread_mutex_unlock(&lock);
}

bool node_is_stale(struct node *node, bool has_changed)
{
    pthread_mutex_lock(&lock);
    bool is_stale = node->is_stale || (has_changed && node->has_pages);

    pthread_mutex_unlock(&lock);
    return is_stale;
}

struct stat node_refresh(struct node *node)
{
    pthread_mutex_lock(&lock);
    struct stat stat = inode_stat(&node->inode);

    node->lookups++;
    node->has_pages = node->is_stale = false;
    pthread_mutex_unlock(&lock);
    return stat;
}
