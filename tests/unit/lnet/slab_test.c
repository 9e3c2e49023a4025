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

Test(slab, sizes_are_powers_of_two_from_64)
{
    static const uint32_t rows[][2] = {{0, 64},    {64, 64},   {65, 128},
                                       {128, 128}, {129, 256}, {LNET_MTU, LNET_MTU}};

    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++)
        cr_assert_eq(lnet_slab_size(rows[i][0]), sizeof(struct lnet_slab) + rows[i][1]);
}

Test(slab, each_is_freed_after_its_own_5_idle_seconds)
{
    struct lnet_slab *slabs[] = {exposed_to(&near, 64), exposed_to(&near, 128)};

    lnet_slab_give(slabs[0]);
    cr_assert_eq(lnet_slab_pool_room(&pool), pool.budget->limit - lnet_slab_size(128));
    jump(SECOND);
    lnet_slab_give(slabs[1]);
    jump(4 * SECOND);
    cr_assert_eq(pool.budget->size, lnet_slab_size(128));
    jump(SECOND / 2);
    cr_assert_eq(pool.budget->size, lnet_slab_size(128));
    jump(SECOND / 2);
    cr_assert_eq(pool.budget->size, 0);
}

Test(slab, only_as_many_as_needed_give_way_and_count_until_they_are_deregistered)
{
    struct lnet_slab *slabs[] = {exposed_to(&near, 1024), exposed_to(&near, 1024)};
    struct flush waiter = {.run = wake};

    for (size_t i = 0; i < 2; i++) {
        register_on(stub, &slabs[i]->region);
        lnet_slab_give(slabs[i]);
    }
    for (size_t i = 0; i < 2; i++)
        cr_assert_null(lnet_slab_take(&pool, 1024, &nid_any));
    cr_assert_eq(lnet_slab_pool_room(&pool), pool.budget->limit);
    lnet_slab_pool_wait(&pool, &waiter);
    run_until_idle();
    cr_assert(wakings == 1 && registrations.count == 1);
    cr_assert_eq(lnet_slab_pool_room(&pool), pool.budget->limit);
    cr_assert_eq(exposed_to(&near, 1024), slabs[1]);
    lnet_slab_give(slabs[1]);
    lnet_slab_pool_trim(&pool);
}
