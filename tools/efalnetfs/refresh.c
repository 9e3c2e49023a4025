/*
 * The kernel drops a file's pages when it takes attributes with a new mtime. But it ignores a reply
 * if it has taken another since it asked, even an older one. A notification is no way out: it
 * carries no size, and a process that is killed while sending one can hang for ever. So a thread of
 * ours looks the file up through the mount, until it sees that the kernel has taken our reply.
 */
#include "efalnetfs/refresh.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/syscall.h>

#define ATTEMPTS 10000 /* each is lost only to another reply about the file */

struct refresh {
    struct cds_list_head link;
    const struct mount *mount;
    struct node *node;
    pid_t thread;
    int status;
    long mark; /* the mtime's nanoseconds in the latest reply; Lustre's are 0 */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t one_ended = PTHREAD_COND_INITIALIZER;
static CDS_LIST_HEAD(running);
static bool has_ended;

bool refresh_take_lookup(fuse_req_t request)
{
    static long last_mark;
    struct fuse_entry_param entry = {0};
    struct refresh *refresh;
    struct node *node = NULL;

    pthread_mutex_lock(&lock);
    cds_list_for_each_entry(refresh, &running, link) {
        if (refresh->thread == fuse_req_ctx(request)->pid) {
            node = refresh->node;
            entry.ino = (uintptr_t)node;
            entry.attr = node_refresh(node);
            last_mark = last_mark % (long)(SECOND - 1) + 1;
            entry.attr.st_mtim.tv_nsec = refresh->mark = last_mark;
        }
    }
    pthread_mutex_unlock(&lock);
    if (node && fuse_reply_entry(request, &entry))
        node_forget(node, 1);
    return node;
}

/* Returns 1 if the kernel has taken the reply. AT_STATX_DONT_SYNC shows what the kernel holds. */
static int look_up(struct refresh *refresh, const char *path)
{
    struct statx seen;

    if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC | AT_SYMLINK_NOFOLLOW, STATX_MTIME, &seen))
        return -errno;
    pthread_mutex_lock(&lock);
    bool is_taken = refresh->mark && seen.stx_mtime.tv_nsec == refresh->mark;

    pthread_mutex_unlock(&lock);
    return is_taken;
}

static void *run(void *context)
{
    struct refresh *refresh = context;
    char path[PATH_MAX + NAME_MAX];

    /* If we are killed, only closing /dev/fuse ends this thread's wait. So it must not hold it. */
    if (unshare(CLONE_FILES) == 0)
        syscall(SYS_close, refresh->mount->fd);
    snprintf(path, sizeof path, "%s/.efalnetfs-%jx", refresh->mount->directory,
             (uintmax_t)node_stat(refresh->node).st_ino);
    pthread_mutex_lock(&lock);
    refresh->thread = (pid_t)syscall(SYS_gettid);
    refresh->status = has_ended ? -ESHUTDOWN : 0;
    list_join(&refresh->link, &running);
    pthread_mutex_unlock(&lock);
    for (int attempt = 0; !refresh->status && attempt < ATTEMPTS; attempt++)
        refresh->status = look_up(refresh, path);
    pthread_mutex_lock(&lock);
    list_leave(&refresh->link);
    pthread_cond_signal(&one_ended);
    pthread_mutex_unlock(&lock);
    return NULL;
}

void refresh_end_all(void)
{
    pthread_mutex_lock(&lock);
    has_ended = true;
    while (!cds_list_empty(&running))
        pthread_cond_wait(&one_ended, &lock);
    pthread_mutex_unlock(&lock);
}

int refresh_kernel(const struct mount *mount, struct node *node, struct error *error)
{
    struct refresh refresh = {.mount = mount, .node = node};
    pthread_t thread;
    int status = -pthread_create(&thread, NULL, run, &refresh);

    if (!status) {
        pthread_join(thread, NULL);
        status = refresh.status ? refresh.status : -EBUSY;
    }
    if (status > 0)
        return 0;
    return FAIL(error, -EIO, "it has changed, and its cache cannot be dropped through %.300s: %s",
                mount->directory, strerror(-status));
}
