#include "fake_rcu.h"

#include "verify.h"

#define CALLBACKS_MAX 4096U

/* A list, which costs nothing to make. */
struct rcu_table {
    struct cds_lfht_node *first;
};

void (*grace_observer)(void);

static struct rcu_callback *callbacks[CALLBACKS_MAX];
static uint64_t callbacks_made;
static uint64_t callbacks_run;

bool grace_is_idle(void)
{
    return callbacks_run == callbacks_made;
}

static struct rcu_table_node *table_node(struct cds_lfht_node *node)
{
    return node ? CONTAINER_OF(node, struct rcu_table_node, node) : NULL;
}

static struct rcu_table_node *move_to(struct rcu_table_cursor *cursor, struct cds_lfht_node *node)
{
    cursor->iterator.next = node ? node->next : NULL;
    return table_node(node);
}

FAKE(rcu_quiesce);
FAKE(rcu_after_grace);
FAKE(rcu_wait_for_callbacks);
FAKE(rcu_table_create);
FAKE(rcu_table_destroy);
FAKE(rcu_table_add);
FAKE(rcu_table_remove);
FAKE(rcu_table_find);
FAKE(rcu_table_first);
FAKE(rcu_table_next);

void fake_rcu_quiesce(void)
{
}

void fake_rcu_after_grace(struct rcu_callback *callback, void (*run)(struct rcu_callback *))
{
    VERIFY(callbacks_made - callbacks_run < CALLBACKS_MAX, "too many RCU callbacks wait");
    if (grace_is_idle() && grace_observer)
        grace_observer();
    callback->run = run;
    callbacks[callbacks_made++ % CALLBACKS_MAX] = callback;
}

void fake_rcu_wait_for_callbacks(void)
{
    while (!grace_is_idle()) {
        struct rcu_callback *callback = callbacks[callbacks_run++ % CALLBACKS_MAX];

        callback->run(callback);
    }
}

struct rcu_table *fake_rcu_table_create(void)
{
    return calloc(1, sizeof(struct rcu_table));
}

void fake_rcu_table_destroy(struct rcu_table *table)
{
    VERIFY(!table->first, "leak: a table is destroyed with something in it");
    free(table);
}

/* In the order of the hashes, so that a walk's order varies with the seed. */
void fake_rcu_table_add(struct rcu_table *table, uint64_t hash, struct rcu_table_node *node)
{
    struct cds_lfht_node **place = &table->first;

    while (*place && (*place)->reverse_hash < hash)
        place = &(*place)->next;
    node->node = (struct cds_lfht_node){.next = *place, .reverse_hash = hash};
    *place = &node->node;
}

void fake_rcu_table_remove(struct rcu_table *table, struct rcu_table_node *node)
{
    struct cds_lfht_node **place = &table->first;

    for (; *place != &node->node; place = &(*place)->next)
        VERIFY(*place, "a node is removed from a table that lacks it");
    *place = node->node.next;
}

struct rcu_table_node *fake_rcu_table_find(struct rcu_table *table, uint64_t hash,
                                           rcu_table_match *match, const void *key)
{
    struct cds_lfht_node *node = table->first;

    while (node && !(node->reverse_hash == hash && match(table_node(node), key)))
        node = node->next;
    return table_node(node);
}

struct rcu_table_node *fake_rcu_table_first(struct rcu_table *table,
                                            struct rcu_table_cursor *cursor)
{
    return move_to(cursor, table->first);
}

struct rcu_table_node *fake_rcu_table_next(struct rcu_table *table, struct rcu_table_cursor *cursor)
{
    (void)table;
    return move_to(cursor, cursor->iterator.next);
}
