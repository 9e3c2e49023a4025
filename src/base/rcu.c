#include "base/rcu.h"

#include <semaphore.h>

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define HAPPENS_BEFORE(object) __tsan_release((void *)(object))
#define HAPPENS_AFTER(object) __tsan_acquire((void *)(object))
#else
#define HAPPENS_BEFORE(object) ((void)(object))
#define HAPPENS_AFTER(object) ((void)(object))
#endif

/* ThreadSanitizer's token for grace periods. Readers only release it, so their races still show. */
static const char quiescent_states;

void rcu_thread_begin(void)
{
    urcu_qsbr_register_thread();
}

void rcu_thread_end(void)
{
    HAPPENS_BEFORE(&quiescent_states);
    urcu_qsbr_unregister_thread();
}

void rcu_quiesce(void)
{
    HAPPENS_BEFORE(&quiescent_states);
    urcu_qsbr_quiescent_state();
}

void rcu_sleep_begin(void)
{
    HAPPENS_BEFORE(&quiescent_states);
    urcu_qsbr_thread_offline();
}

void rcu_sleep_end(void)
{
    urcu_qsbr_thread_online();
}

static void run_callback(struct rcu_head *head)
{
    struct rcu_callback *callback = CONTAINER_OF(head, struct rcu_callback, head);

    HAPPENS_AFTER(callback);
    HAPPENS_AFTER(&quiescent_states);
    callback->run(callback);
}

void rcu_after_grace(struct rcu_callback *callback, void (*run)(struct rcu_callback *))
{
    callback->run = run;
    HAPPENS_BEFORE(callback);
    urcu_qsbr_call_rcu(&callback->head, run_callback);
}

struct marker {
    struct rcu_callback callback;
    sem_t reached;
};

static void reach_marker(struct rcu_callback *callback)
{
    sem_post(&CONTAINER_OF(callback, struct marker, callback)->reached);
}

/* liburcu's own barrier frees memory across threads in a way that ThreadSanitizer cannot follow. */
void rcu_wait_for_callbacks(void)
{
    struct marker marker;

    sem_init(&marker.reached, 0, 0);
    rcu_after_grace(&marker.callback, reach_marker); /* its one thread runs them in order */
    rcu_sleep_begin();
    while (sem_wait(&marker.reached) != 0)
        continue; /* a signal */
    rcu_sleep_end();
    sem_destroy(&marker.reached);
}

static struct cds_lfht *library_table(struct rcu_table *table)
{
    return (struct cds_lfht *)table;
}

static struct rcu_table_node *published(struct cds_lfht_node *node)
{
    if (!node)
        return NULL;
    HAPPENS_AFTER(node);
    return CONTAINER_OF(node, struct rcu_table_node, node);
}

struct rcu_table *rcu_table_create(void)
{
    /* Fixed: resizing would take a thread of its own, and chains stay short at our limits. */
    const unsigned long buckets = 8192;

    return (struct rcu_table *)cds_lfht_new_flavor(buckets, buckets, buckets, 0, &urcu_qsbr_flavor,
                                                   NULL);
}

void rcu_table_destroy(struct rcu_table *table)
{
    cds_lfht_destroy(library_table(table), NULL);
}

void rcu_table_add(struct rcu_table *table, uint64_t hash, struct rcu_table_node *node)
{
    HAPPENS_BEFORE(&node->node);
    cds_lfht_add(library_table(table), hash, &node->node);
}

void rcu_table_remove(struct rcu_table *table, struct rcu_table_node *node)
{
    cds_lfht_del(library_table(table), &node->node);
}

struct search {
    rcu_table_match *match;
    const void *key;
};

static int matches(struct cds_lfht_node *node, const void *argument)
{
    const struct search *search = argument;

    return search->match(published(node), search->key);
}

struct rcu_table_node *rcu_table_find(struct rcu_table *table, uint64_t hash,
                                      rcu_table_match *match, const void *key)
{
    struct search search = {match, key};
    struct cds_lfht_iter iterator;

    cds_lfht_lookup(library_table(table), hash, matches, &search, &iterator);
    return published(cds_lfht_iter_get_node(&iterator));
}

struct rcu_table_node *rcu_table_first(struct rcu_table *table, struct rcu_table_cursor *cursor)
{
    cds_lfht_first(library_table(table), &cursor->iterator);
    return published(cds_lfht_iter_get_node(&cursor->iterator));
}

struct rcu_table_node *rcu_table_next(struct rcu_table *table, struct rcu_table_cursor *cursor)
{
    cds_lfht_next(library_table(table), &cursor->iterator);
    return published(cds_lfht_iter_get_node(&cursor->iterator));
}

void rcu_queue_init(struct rcu_queue *queue)
{
    __cds_wfcq_init(&queue->head, &queue->tail);
}

void rcu_queue_push(struct rcu_queue *queue, struct rcu_queue_node *node)
{
    cds_wfcq_node_init(&node->node);
    HAPPENS_BEFORE(node);
    cds_wfcq_enqueue(&queue->head, &queue->tail, &node->node);
}

void rcu_queue_push_private(struct rcu_queue *queue, struct rcu_queue_node *node)
{
    node->node.next = NULL;
    queue->tail.p->next = &node->node;
    queue->tail.p = &node->node;
}

void rcu_queue_splice(struct rcu_queue *queue, struct rcu_queue *from)
{
    HAPPENS_BEFORE(queue);
    __cds_wfcq_splice_blocking(&queue->head, &queue->tail, &from->head, &from->tail);
}

struct rcu_queue_node *rcu_queue_pop(struct rcu_queue *queue)
{
    struct cds_wfcq_node *node = __cds_wfcq_dequeue_nonblocking(&queue->head, &queue->tail);

    if (!node || node == CDS_WFCQ_WOULDBLOCK) /* NOLINT(performance-no-int-to-ptr) */
        return NULL;
    HAPPENS_AFTER(node);
    HAPPENS_AFTER(queue);
    return CONTAINER_OF(node, struct rcu_queue_node, node);
}
