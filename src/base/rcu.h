/*
 * The one wrapper round liburcu: grace periods, its hash table and its queue. The distribution's
 * library has no ThreadSanitizer annotations, so the order that it guarantees is declared here.
 * Other files use liburcu only through this one and list.h.
 *
 * The flavour is QSBR: what a thread has read stays valid until its next quiescent state.
 */
#pragma once

#include "base/common.h"

#include <urcu/urcu-qsbr.h>

#include <urcu/rculfhash.h>
#include <urcu/wfcqueue.h>

/* A thread that uses a table or reads shared pointers calls these first and last. */
void rcu_thread_begin(void);
void rcu_thread_end(void);

/* Reports a quiescent state: the caller holds no RCU-protected pointer. */
void rcu_quiesce(void);

/* Call these before and after blocking, so that a sleeping thread delays no grace period. */
void rcu_sleep_begin(void);
void rcu_sleep_end(void);

struct rcu_callback {
    struct rcu_head head;
    void (*run)(struct rcu_callback *callback);
};

/* Runs `run` on liburcu's thread, once every thread has been quiescent. */
void rcu_after_grace(struct rcu_callback *callback, void (*run)(struct rcu_callback *));

/* Waits until all earlier callbacks have run. It is a quiescent state of the caller. */
void rcu_wait_for_callbacks(void);

/* A hash table with one writer at a time and any number of readers. */
struct rcu_table;

struct rcu_table_node {
    struct cds_lfht_node node;
};

typedef bool rcu_table_match(const struct rcu_table_node *node, const void *key);

struct rcu_table_cursor {
    struct cds_lfht_iter iterator;
};

/* NULL when out of memory. */
struct rcu_table *rcu_table_create(void);

/* The table must be empty. */
void rcu_table_destroy(struct rcu_table *table);

/* Publishes all that the caller has written to the node's object. */
void rcu_table_add(struct rcu_table *table, uint64_t hash, struct rcu_table_node *node);

/* Readers may hold the node until a grace period has passed. */
void rcu_table_remove(struct rcu_table *table, struct rcu_table_node *node);

struct rcu_table_node *rcu_table_find(struct rcu_table *table, uint64_t hash,
                                      rcu_table_match *match, const void *key);

struct rcu_table_node *rcu_table_first(struct rcu_table *table, struct rcu_table_cursor *cursor);
struct rcu_table_node *rcu_table_next(struct rcu_table *table, struct rcu_table_cursor *cursor);

/* A wait-free queue from any number of threads to one. */
struct rcu_queue {
    struct __cds_wfcq_head head;
    struct cds_wfcq_tail tail;
};

struct rcu_queue_node {
    struct cds_wfcq_node node;
};

void rcu_queue_init(struct rcu_queue *queue);

/* A full memory barrier, as liburcu documents. */
void rcu_queue_push(struct rcu_queue *queue, struct rcu_queue_node *node);

/* The same for a queue that no other thread uses, with no locked instruction. */
void rcu_queue_push_private(struct rcu_queue *queue, struct rcu_queue_node *node);

/* Pushes all nodes of a private queue at once. */
void rcu_queue_splice(struct rcu_queue *queue, struct rcu_queue *from);

/* NULL if the queue is empty, or its next node is still being pushed. */
struct rcu_queue_node *rcu_queue_pop(struct rcu_queue *queue);
