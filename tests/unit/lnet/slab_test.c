#include "support.h"

static struct lnet_slab_pool pool;

static void begin(void)
{
    node_begin();
    lnet_slab_pool_init(&pool, node.lnet, &node.lnet->workers[0].loop, 2 * lnet_slab_size(1024));
}

TestSuite(slab, .init = begin, .fini = node_end, .timeout = 60);

static struct lnet_slab *exposed_to(const struct nid *reader, uint32_t length)
{
    struct lnet_slab *slab = lnet_slab_take(&pool, length, reader);
    struct lnet_buffer buffer = lnet_slab_buffer(slab, length);

    cr_assert(lnet_buffer_expose(&buffer, reader));
    return slab;
}

Test(slab, a_reader_sees_nothing_of_earlier_users_and_keeps_its_slab_to_itself)
{
    struct lnet_slab *slab = lnet_slab_take(&pool, 1024, &nid_any);

    memset(slab->data, 7, 1024);
    lnet_slab_give(slab);
    cr_assert_eq(exposed_to(&near, 600), slab);
    cr_assert(slab->data[599] == 7 && slab->data[600] == 0 && slab->data[1023] == 0);

    struct lnet_buffer buffer = lnet_slab_buffer(slab, 600);
    cr_assert_not(lnet_buffer_expose(&buffer, &far));
    lnet_slab_give(slab);
    struct lnet_slab *other = exposed_to(&far, 600);
    cr_assert(other != slab && exposed_to(&near, 1000) == slab);
    lnet_slab_give(slab);
    lnet_slab_give(other);
    jump(5 * SECOND);
    cr_assert_eq(pool.budget->size, 0, "idle slabs are freed");
}

static unsigned wakings;

static void wake(struct flush *flush)
{
    (void)flush;
    wakings++;
}

Test(slab, a_full_pool_refuses_until_one_is_given_back_which_then_makes_room)
{
    struct lnet_slab *slabs[] = {exposed_to(&near, 1024), exposed_to(&near, 1024)};
    struct flush waiter = {.run = wake};

    cr_assert_null(lnet_slab_take(&pool, 1, &far));
    lnet_slab_pool_wait(&pool, &waiter);
    run_until_idle();
    cr_assert_eq(wakings, 0);
    lnet_slab_give(slabs[0]);
    run_until_idle();
    cr_assert_eq(wakings, 1);
    lnet_slab_give(exposed_to(&far, 1024));
    cr_assert_eq(pool.budget->size, pool.budget->limit);
    lnet_slab_give(slabs[1]);
    lnet_slab_pool_trim(&pool);
}
