/* A tensor of more than 2^31 elements. It needs about 9 GiB of memory, so it is in the slow tier.
 */
#include "tests/cluster/support/calls.h"

/* With the second, offsets within one shard pass 2^31 too. */
static const char *const placements[] = {"shard(1)", "on(1)"};

START_TEST(every_byte_past_two_to_the_31_survives_a_reshard)
{
    random_seed(1200);
    const struct group *all = CLUSTER_START(2, .memory = 3200 * MIB);
    struct array x = array_noise(DTYPE_U8, SHAPE(65536, 32769));
    put(all, "x", x, "shard(0)");
    RUN(TEXT("store x = reshard(x, %s)", placements[_i]));
    ck_assert_str_eq(describe("x").placement, placements[_i]);
    expect_bytes("x", get("x"), x);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("huge");
    TCase *tests = cluster_add_case(suite, "huge");
    tcase_set_timeout(tests, 600);
    tcase_add_loop_test(tests, every_byte_past_two_to_the_31_survives_a_reshard, 0,
                        COUNT_OF(placements));
    return suite;
}
