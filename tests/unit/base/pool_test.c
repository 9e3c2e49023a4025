#include "base/pool.h"

#include <criterion/criterion.h>

Test(pool, hands_out_each_object_once_and_keeps_freed_contents)
{
    struct pool pool;
    int *objects[3];

    cr_assert_eq(pool_init(&pool, 100, 3), 0);
    for (uint32_t i = 0; i < 3; i++) {
        objects[i] = pool_take(&pool);
        cr_assert_eq(*objects[i], 0);
        cr_assert_eq(pool_index(&pool, objects[i]), i);
        cr_assert_eq(pool_at(&pool, i), objects[i]);
        cr_assert_eq((uintptr_t)objects[i] % CACHE_LINE, 0);
    }
    cr_assert_null(pool_take(&pool));
    cr_assert_null(pool_at(&pool, 3));

    *objects[1] = 42;
    pool_give(&pool, objects[1]);
    cr_assert_eq(pool_in_use(&pool), 2);
    cr_assert_eq(pool_take(&pool), objects[1]);
    cr_assert_eq(*objects[1], 42);
    pool_destroy(&pool);
}
