/* What a plan moves, in how many launches, and with how much memory. */
#include "tests/unit/planner/world.h"

/* x is f32 [8, 8], so 256 bytes, on 4 members. */
static const struct {
    const char *source, *target, *launches;
    int64_t bytes;
} patterns[] = {
    {"shard(0)", "replicate", "all_gather", 3 * 256},
    {"on(2)", "replicate", "broadcast", 3 * 256},
    {"partial(sum)", "replicate", "all_reduce", 6 * 256},
    {"partial(avg)", "shard(0)", "reduce_scatter", 3 * 256},
    {"partial(prod)", "on(1)", "reduce", 3 * 256},
    {"partial(max)", "shard(0)", "send_receive", 3 * 256}, /* NCCL's max would drop NaN */
    {"shard(0)", "shard(1)", "send_receive", 192},
    {"shard(0)", "on(3)", "send_receive", 192},
    {"shard(0)", "shard(0, order=[0, 1, 3, 2])", "send_receive", 128},
    {"shard(0)", "shard(0, sizes=[3, 1, 2, 2])", "send_receive", 32},
    {"shard(0, sizes=[8, 0, 0, 0])", "on(0)", "", 0},
    {"replicate", "shard(1)", "", 0},
    {"shard(1)", "partial(sum)", "", 0},
    {"shard(0)", "[shard(0), shard(0)]", "", 0},
    {"[shard(0), shard(0)]", "[shard(0), replicate]", "all_gather", 256},
    {"[partial(sum), shard(1)]", "[replicate, shard(1)]", "all_reduce", 2 * 256},
};

START_TEST(only_what_changes_owner_moves_and_by_a_native_collective_if_there_is_one)
{
    world_start(4, GIB);
    world.group = add_group("mesh", 0, 2, 2);
    run(TEXT("store x = ones(8, 8, placement=%s)", patterns[_i].source));
    const struct plan *plan = plan_of(TEXT("store y = reshard(x, %s)", patterns[_i].target));
    ck_assert_str_eq(launches_of(plan), patterns[_i].launches);
    ck_assert_int_eq(plan->bytes_moved, patterns[_i].bytes);
}
END_TEST

START_TEST(ranks_of_both_groups_keep_what_they_have)
{
    world_start(3, GIB);
    add_group("low", 0, 1, 2);
    add_group("high", 1, 1, 2);
    run("store x = reshard(ones(8), shard(0), group=\"low\")");
    ck_assert_int_eq(plan_of("reshard(x, shard(0, order=[1, 0]), group=\"high\")")->bytes_moved,
                     16);
}
END_TEST

START_TEST(a_group_of_one_needs_no_communicator)
{
    world_start(1, GIB);
    const struct plan *plan =
        plan_of("p = as_partial(ones(1, 4, 4), max); barrier(); return all_reduce(p) @ scatter(p)");
    ck_assert_uint_eq(plan->communicator_count, 0);
}
END_TEST

/* 13 over 4 is uneven, so each tensor takes six transfers on each rank. */
START_TEST(many_tensors_in_a_collective_are_one_launch)
{
    world_start(4, GIB);
    run("store x = ones(13, placement=shard(0))");
    const struct plan *plan = plan_of(repeated("all_gather(x", ", x", 999, ")"));
    ck_assert_str_eq(launches_of(plan), "send_receive");
    ck_assert_int_eq(plan->bytes_moved, 1000 * 3 * 52);
}
END_TEST

static const char *const stay_partial[] = {
    "transpose(p)",       "reshape(p, 2, 25)",
    "narrow(p, 1, 2, 3)", "cat([p, narrow(p, 0, 0, 3), narrow(p, 0, 1, 4)])",
    "cat([p, p], dim=1)", "-p / 4 + 3 * p",
};

START_TEST(a_partial_stays_partial_with_no_traffic)
{
    world_start(4, GIB);
    run("store p = ones(5, 10, placement=partial(sum))");
    ck_assert_uint_eq(run(TEXT("store y = %s", stay_partial[_i]))->launches, 0);
    ck_assert_str_eq(stored("y")->placement->text, "partial(sum)");
}
END_TEST

static const char *const get_reduced[] = {
    "p + 1", "p * p", "p * inf", "1 / p", "cast(p, bf16)", "m * 2", "m + m", "cat([p, m])",
};

START_TEST(a_partial_is_reduced_where_its_terms_would_give_another_value)
{
    world_start(4, GIB);
    run("store p, m = ones(8, placement=partial(sum)), ones(8, placement=partial(max))");
    ck_assert_uint_gt(run(TEXT("store y = %s", get_reduced[_i]))->launches, 0);
    ck_assert(!stored("y")->placement->partial);
}
END_TEST

START_TEST(cat_reduces_a_partial_once_for_all_replicas)
{
    world_start(8, GIB);
    run("store p = ones(262144, placement=partial(sum))");
    ck_assert_int_eq(plan_of("cat([p, ones(1)])")->bytes_moved, 2 * 7 * MIB);
}
END_TEST

static const char *const placements[] = {"replicate", "on(1)", "shard(0)", "shard(1)",
                                         "shard(1, sizes=[0, 500, 12, 0])"};

START_TEST(a_big_weight_stays_where_it_is)
{
    world_start(4, GIB);
    run(TEXT("store w = ones(8192, 512, placement=%s)", placements[_i]));
    for (size_t i = 0; i < COUNT_OF(placements); i++) {
        run(TEXT("store x = ones(2, 512, placement=%s)", placements[i]));
        ck_assert_int_le(plan_of("linear(x, w)")->bytes_moved, 3 * 4 * KIB);
        ck_assert_int_le(plan_of("w @ transpose(x)")->bytes_moved, 3 * 4 * KIB);
    }
}
END_TEST

START_TEST(a_weight_that_is_brought_to_another_group_is_split_there)
{
    world_start(6, GIB);
    add_group("home", 0, 1, 2);
    run("store w = reshard(ones(8192, 512), shard(0), group=\"home\")");
    world.group = add_group("away", 2, 1, 4);
    const struct plan *plan = plan_of("linear(ones(2, 512), w)");
    ck_assert_int_eq(plan->bytes_moved, 16 * MIB);
    ck_assert_int_lt(peak_of(plan), 5 * MIB);
}
END_TEST

START_TEST(a_small_input_is_on_a_rank_once_however_often_it_is_used)
{
    world_start(1, GIB);
    add_input("x", DTYPE_F32, (struct shape){1, {256}});
    ck_assert_int_eq(peak_of(plan_of("x + x")), 2 * KIB);
}
END_TEST

static const struct {
    const char *source, *call;
} strided[] = {
    {"shard(0)", "all_to_all(x, dim=1)"},
    {"shard(1)", "gather(x)"},
    {"partial(max)", "reduce_scatter(x, dim=1)"},
    {"partial(min)", "all_reduce(x)"},
    {"shard(1)", "reshape(x, -1)"},
    {"shard(1)", "cat([x, x], dim=1)"},
};

START_TEST(scratch_does_not_grow_with_the_tensor)
{
    for (int64_t rows = 1024; rows <= 262144; rows *= 16) {
        world_start(4, 64 * GIB);
        run(TEXT("store x = ones(%lld, 4096, placement=%s)", (long long)rows, strided[_i].source));
        const struct plan *plan = run(TEXT("store y = %s", strided[_i].call));
        for (int member = 0; member < 4; member++)
            ck_assert_int_le(plan->ranks[member].peak - layout_shard_bytes(stored("y"), member),
                             16 * MIB);
    }
}
END_TEST

START_TEST(gpus_exchange_most_of_their_memory_in_bounded_scratch)
{
    world_start(64, 80 * GIB);
    struct rank_facts *gpus = ARENA_ARRAY(&scratch, struct rank_facts, 64);
    for (int rank = 0; rank < 64; rank++)
        gpus[rank] = (struct rank_facts){0, 80 * GIB, 80 * GIB, .is_gpu = true};
    world.ranks = gpus;
    run("store x = ones(1048576, 262144, placement=shard(0))");
    ck_assert_int_le(peak_of(plan_of("store y = all_to_all(x)")), 16 * GIB + 320 * MIB);
}
END_TEST

START_TEST(scratch_shrinks_on_ranks_that_are_nearly_full)
{
    world_start(2, GIB);
    run("store x = ones(2048, 2048, placement=partial(max))");
    world.ranks = (struct rank_facts[]){{0, GIB, 12 * MIB}, {0, GIB, 12 * MIB}};
    ck_assert_int_le(peak_of(plan_of("store y = reduce_scatter(x, dim=1)")), 12 * MIB);
}
END_TEST

START_TEST(statistics_of_many_members_take_a_few_transfers_each)
{
    static const char *const texts[] = {"keep y = all_reduce(amax(x, 1))", "keep y = argmax(x, 1)"};
    size_t bytes[2] = {0};
    for (int i = 0; i < 2; i++) {
        world_start(i ? 1000 : 100, GIB);
        run("store x = ones([64, 85742], placement=shard(1))");
        const struct plan *plan = plan_of(texts[_i]);
        for (size_t r = 0; r < plan->rank_count; r++)
            bytes[i] += plan->ranks[r].packed.len;
    }
    ck_assert_uint_le(bytes[1], 11 * bytes[0]);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("planner traffic");
    TCase *tests = suite_add_case(suite, "traffic");
    tcase_add_loop_test(tests,
                        only_what_changes_owner_moves_and_by_a_native_collective_if_there_is_one, 0,
                        COUNT_OF(patterns));
    tcase_add_test(tests, ranks_of_both_groups_keep_what_they_have);
    tcase_add_test(tests, a_group_of_one_needs_no_communicator);
    tcase_add_test(tests, many_tensors_in_a_collective_are_one_launch);
    tcase_add_loop_test(tests, a_partial_stays_partial_with_no_traffic, 0, COUNT_OF(stay_partial));
    tcase_add_loop_test(tests, a_partial_is_reduced_where_its_terms_would_give_another_value, 0,
                        COUNT_OF(get_reduced));
    tcase_add_test(tests, cat_reduces_a_partial_once_for_all_replicas);
    tcase_add_loop_test(tests, a_big_weight_stays_where_it_is, 0, COUNT_OF(placements));
    tcase_add_test(tests, a_weight_that_is_brought_to_another_group_is_split_there);
    tcase_add_test(tests, a_small_input_is_on_a_rank_once_however_often_it_is_used);
    tcase_add_loop_test(tests, scratch_does_not_grow_with_the_tensor, 0, COUNT_OF(strided));
    tcase_add_test(tests, gpus_exchange_most_of_their_memory_in_bounded_scratch);
    tcase_add_test(tests, scratch_shrinks_on_ranks_that_are_nearly_full);
    tcase_add_loop_test(tests, statistics_of_many_members_take_a_few_transfers_each, 0, 2);
    return suite;
}
