/* A pool of threads that share loops. They spend their time waiting for servers. */
#include "efalnetfs/efalnetfs.h"

#define HELPERS 15U

struct loop {
    struct cds_list_head node; /* in `open`, while calls are left to begin */
    bool (*work)(void *, size_t);
    void *context;
    size_t next, count, running;
    pthread_cond_t ended;
};

static struct {
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    struct cds_list_head open;
    pthread_t helpers[HELPERS];
    size_t helper_count;
    bool is_ending;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER,
          .has_work = PTHREAD_COND_INITIALIZER,
          .open = CDS_LIST_HEAD_INIT(pool.open)};

static void run_one(struct loop *loop)
{
    size_t index = loop->next++;

    if (loop->next == loop->count)
        list_leave(&loop->node);
    loop->running++;
    pthread_mutex_unlock(&pool.lock);
    bool goes_on = loop->work(loop->context, index);

    pthread_mutex_lock(&pool.lock);
    if (!goes_on)
        list_leave(&loop->node);
    if (--loop->running == 0)
        pthread_cond_signal(&loop->ended);
}

/* The newest loop comes first, so that files are finished before others are begun. */
static void *help(void *unused)
{
    pthread_mutex_lock(&pool.lock);
    while (!pool.is_ending) {
        if (cds_list_empty(&pool.open))
            pthread_cond_wait(&pool.has_work, &pool.lock);
        else
            run_one(cds_list_entry(pool.open.prev, struct loop, node));
    }
    pthread_mutex_unlock(&pool.lock);
    return unused;
}

void parallel_for(size_t count, bool (*work)(void *context, size_t index), void *context)
{
    struct loop loop = {
        .work = work, .context = context, .count = count, .ended = PTHREAD_COND_INITIALIZER};

    if (count == 0)
        return;
    pthread_mutex_lock(&pool.lock);
    list_join(&loop.node, &pool.open);
    while (pool.helper_count < MIN(count - 1, HELPERS) &&
           pthread_create(&pool.helpers[pool.helper_count], NULL, help, NULL) == 0)
        pool.helper_count++;
    if (count > 1)
        pthread_cond_broadcast(&pool.has_work);
    while (list_is_member(&loop.node))
        run_one(&loop);
    while (loop.running)
        pthread_cond_wait(&loop.ended, &pool.lock);
    pthread_mutex_unlock(&pool.lock);
}

void parallel_end(void)
{
    pthread_mutex_lock(&pool.lock);
    pool.is_ending = true;
    pthread_cond_broadcast(&pool.has_work);
    pthread_mutex_unlock(&pool.lock);
    while (pool.helper_count)
        pthread_join(pool.helpers[--pool.helper_count], NULL);
}
