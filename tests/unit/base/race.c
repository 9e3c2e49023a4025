/* Uses the RCU wrapper rightly, or with the named mistake, for ThreadSanitizer to check. */
#include "base/rcu.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

struct item {
    struct rcu_table_node table_node;
    struct rcu_queue_node queue_node;
    struct rcu_callback grace;
    int value;
};

static struct rcu_table *table;
static struct rcu_queue queue;
static const char *mistake;

/* Relaxed, so that it orders the threads' steps without hiding anything from the sanitizer. */
static _Atomic int stage;

static void await_stage(int wanted)
{
    while (atomic_load_explicit(&stage, memory_order_relaxed) < wanted)
        sched_yield();
}

static void enter_stage(int next)
{
    atomic_store_explicit(&stage, next, memory_order_relaxed);
}

static bool any(const struct rcu_table_node *node, const void *key)
{
    (void)node, (void)key;
    return true;
}

static void *reader(void *sum)
{
    rcu_thread_begin();
    await_stage(1);
    *(int *)sum +=
        CONTAINER_OF(rcu_table_find(table, 1, any, NULL), struct item, table_node)->value;
    *(int *)sum += CONTAINER_OF(rcu_queue_pop(&queue), struct item, queue_node)->value;
    enter_stage(2);
    await_stage(3);
    rcu_thread_end();
    return NULL;
}

static void reuse(struct rcu_callback *callback)
{
    CONTAINER_OF(callback, struct item, grace)->value = 0;
}

static void plant(const char *name, struct item *item)
{
    if (strcmp(mistake, name) == 0)
        item->value = 7;
}

int main(int argc, char **argv)
{
    static struct item listed;
    static struct item queued;
    pthread_t thread;
    int sum = 0;

    mistake = argc > 1 ? argv[1] : "";
    rcu_thread_begin();
    table = rcu_table_create();
    rcu_queue_init(&queue);
    pthread_create(&thread, NULL, reader, &sum);

    listed.value = 1;
    rcu_table_add(table, 1, &listed.table_node);
    plant("write-after-add", &listed);
    queued.value = 2;
    rcu_queue_push(&queue, &queued.queue_node);
    plant("write-after-push", &queued);
    enter_stage(1);

    await_stage(2);
    rcu_table_remove(table, &listed.table_node);
    plant("reuse-before-grace", &listed);
    rcu_after_grace(&listed.grace, reuse);
    enter_stage(3);
    rcu_wait_for_callbacks();

    pthread_join(thread, NULL);
    rcu_table_destroy(table);
    rcu_thread_end();
    return sum == 3 && listed.value == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
