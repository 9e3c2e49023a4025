/*
 * The threads that answer the kernel's requests. A request may wait for a server or for another
 * request, so one thread is always free to read the next. libfuse's own loop stops at 10 threads
 * since 3.12, and older versions lack the call that raises that limit.
 */
#include "efalnetfs/refresh.h"

#include "base/list.h"

#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define IDLE_THREADS_MAX 32U
#define WAKE_SIGNAL SIGUSR1
#define WAKE_INTERVAL_US 1000

struct loop {
    struct fuse_session *fuse;
    sem_t end;
    _Atomic int status;
    _Atomic unsigned idle;
    pthread_mutex_t lock;
    struct cds_list_head threads; /* under the lock */
};

struct thread {
    struct loop *loop;
    struct cds_list_head node;
    pthread_t id;
};

static int add_thread(struct loop *loop);

static void request_end(void *loop)
{
    sem_post(&((struct loop *)loop)->end);
}

/* Returns whether this thread is still needed. */
static bool answer_next(struct loop *loop, struct fuse_buf *request)
{
    loop->idle++;
    int length = fuse_session_receive_buf(loop->fuse, request);
    bool was_last_idle = --loop->idle == 0;

    if (length == -EINTR)
        return true;
    if (length < 0)
        loop->status = length;
    if (length <= 0) {
        request_end(loop);
        return false;
    }
    if (was_last_idle)
        add_thread(loop); /* if that fails, the next request waits for a thread */
    fuse_session_process_buf(loop->fuse, request);
    return loop->idle < IDLE_THREADS_MAX;
}

static void *run_thread(void *context)
{
    struct thread *thread = context;
    struct loop *loop = thread->loop;
    struct fuse_buf request = {0};

    while (answer_next(loop, &request))
        ;
    free(request.mem);
    pthread_mutex_lock(&loop->lock);
    cds_list_del(&thread->node);
    free(thread);
    pthread_mutex_unlock(&loop->lock);
    return NULL;
}

static int add_thread(struct loop *loop)
{
    struct thread *thread = malloc(sizeof *thread);

    if (!thread)
        return -ENOMEM;
    thread->loop = loop;
    pthread_mutex_lock(&loop->lock);
    int status = -pthread_create(&thread->id, NULL, run_thread, thread);

    if (status) {
        free(thread);
    } else {
        pthread_detach(thread->id);
        cds_list_add(&thread->node, &loop->threads);
    }
    pthread_mutex_unlock(&loop->lock);
    return status;
}

static void do_nothing(int number)
{
    (void)number;
}

/* Returns whether any thread is left. */
static bool wake_threads(struct loop *loop)
{
    struct thread *thread;

    pthread_mutex_lock(&loop->lock);
    bool any = !cds_list_empty(&loop->threads);

    cds_list_for_each_entry(thread, &loop->threads, node)
        pthread_kill(thread->id, WAKE_SIGNAL);
    pthread_mutex_unlock(&loop->lock);
    return any;
}

/* A thread sees the end only when a signal interrupts its read, and one may come too early. */
static void end_threads(struct loop *loop)
{
    fuse_session_exit(loop->fuse);
    sigaction(WAKE_SIGNAL, &(struct sigaction){.sa_handler = do_nothing}, NULL);
    while (wake_threads(loop))
        usleep(WAKE_INTERVAL_US);
}

int loop_run(struct fuse_session *fuse)
{
    struct loop loop = {.fuse = fuse,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .threads = CDS_LIST_HEAD_INIT(loop.threads)};

    sem_init(&loop.end, 0, 0);
    stop_set_action(request_end, &loop);
    int started = add_thread(&loop);

    if (!started)
        TEMP_FAILURE_RETRY(sem_wait(&loop.end));
    stop_set_action(NULL, NULL);
    refresh_end_all();
    end_threads(&loop);
    sem_destroy(&loop.end);
    return started ? started : loop.status;
}
