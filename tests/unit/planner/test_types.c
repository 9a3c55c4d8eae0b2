/* The type, shape and placement of what a program stores. */
#include "tests/unit/planner/world.h"

/* As PyTorch gives them. */
static const struct {
    const char *expression, *result;
} results[] = {
    {"ones(2, dtype=bf16) + ones(2, dtype=f16)", "f32 [2]"},
    {"ones(2, dtype=i64) * ones(3, 1, dtype=f16)", "f16 [3, 2]"},
    {"ones(2, dtype=i32) - ones([], dtype=i64)", "i32 [2]"},
    {"ones(2, dtype=f16) + ones([], dtype=f64)", "f16 [2]"},
    {"ones(2, dtype=i32) + ones([], dtype=f64)", "f64 [2]"},
    {"ones([], dtype=bf16) * 0.5", "bf16 []"},
    {"ones(2, dtype=i64) * 0.5", "f32 [2]"},
    {"-ones(2, dtype=i32) / 2", "f32 [2]"},
    {"ones(0, 1) + ones(5)", "f32 [0, 5]"},
    {"ones(3) @ ones(3)", "f32 []"},
    {"ones(3) @ ones(7, 3, 2)", "f32 [7, 2]"},
    {"ones(5, 1, 2, 0) @ ones(4, 0, 3)", "f32 [5, 4, 2, 3]"},
    {"linear(ones(7, 2, 3), ones(3))", "f32 [7, 2]"},
    {"cat([ones(0, dtype=f64), ones(2, 3), ones(2, 1, dtype=i32)], -1)", "f64 [2, 4]"},
    {"permute(ones(2, 3, 4), -1, 0, 1)", "f32 [4, 2, 3]"},
    {"transpose(ones([]), 0, -1)", "f32 []"},
    {"narrow(ones(2, 9), 1, -3, 2)", "f32 [2, 2]"},
    {"reshape(ones(0, 4), 2, -1)", "f32 [2, 0]"},
    {"arange(10, 0, -3, dtype=i64)", "i64 [4]"},
    {"ones(2, 1) + 1 <= ones(3, dtype=i32) * 2", "bool [2, 3]"},
    {"(ones(2) > 0) * true", "bool [2]"},
    {"(ones(2) > 0) + 1", "i64 [2]"},
    {"(ones(2) > 0) * ones([], dtype=f16)", "f16 [2]"},
    {"where(ones(4, 1) > 0, ones(2, dtype=bf16), -inf)", "bf16 [4, 2]"},
    {"where(ones(2) > 0, 1, 0)", "i64 [2]"},
    {"exp(ones(2, dtype=i32))", "f32 [2]"},
    {"pow(ones(2, dtype=i32), 2)", "i32 [2]"},
    {"clamp(ones(2, dtype=i32), max=0.5)", "f32 [2]"},
    {"gelu(ones(2, dtype=bf16))", "bf16 [2]"},
    {"sum(ones(2, 3, dtype=i32), 1)", "i64 [2]"},
    {"sum(ones(2, 3) > 0)", "i64 []"},
    {"sum(ones(2, 0, dtype=f16), 1, true)", "f16 [2, 1]"},
    {"mean(ones(2, 3, 4, dtype=i32), [0, -1], dtype=f64)", "f64 [3]"},
    {"amax(ones(2, 3) > 0, 0)", "bool [3]"},
    {"logsumexp(ones(2, 0, dtype=i64), 1)", "f32 [2]"},
    {"flatten(ones([]))", "f32 [1]"},
    {"squeeze(ones(1, 2, 1), [0, 1])", "f32 [2, 1]"},
    {"expand(ones(3, 1), 2, -1, 4)", "f32 [2, 3, 4]"},
    {"zeros(pow(2, 3), maximum(1, 2))", "f32 [8, 2]"},
    {"1 < 2", "bool []"},
};

START_TEST(a_result_has_the_type_and_shape_of_pytorch)
{
    world_start(3, GIB);
    run(TEXT("store y = %s", results[_i].expression));
    const struct layout *y = stored("y");
    ck_assert_str_eq(TEXT("%s %s", dtype_name(y->dtype), shape_text(&y->shape).text),
                     results[_i].result);
}
END_TEST

static const struct {
    const char *text, *placement;
} placements[] = {
    {"store w = ones(8, 6) * 2", "shard(1)"},
    {"store w = reshard(w, on(2)) * 2", "shard(1)"},
    {"store w = cast(all_gather(w), bf16)", "shard(1)"},
    {"store w = all_gather(w)", "replicate"},
    {"y = reshard(w, on(2)); store w = y", "on(2)"},
    {"store w = ones(8, 6, placement=shard(0))", "shard(0)"},
    {"store w = transpose(w)", "shard(0)"},
    {"store w = narrow(w, 1, 1, 4)", "shard(1, sizes=[1, 2, 1, 0])"},
    {"store w = w @ ones(6, 3)", "partial(sum)"},
    {"store w = ones(512, 512)", "replicate"},
    {"store w = ones(513, 512)", "shard(0)"},
    {"store w = ones(3, 100000)", "shard(1)"},
};

START_TEST(a_stored_value_keeps_its_place_or_that_of_what_it_replaces)
{
    world_start(4, GIB);
    run("store w = ones(8, 6, placement=shard(1))");
    run(placements[_i].text);
    ck_assert_str_eq(stored("w")->placement->text, placements[_i].placement);
}
END_TEST

START_TEST(auto_splits_by_free_memory_if_an_even_split_would_not_fit)
{
    world_start(2, GIB);
    world.ranks = (struct rank_facts[]){{0, GIB, 100 * MIB}, {0, GIB, GIB}};
    const struct plan *plan = run("store w = ones(600, 262144)");
    ck_assert_int_le(plan->ranks[0].peak, 100 * MIB);
    ck_assert_int_eq(plan->ranks[0].peak + plan->ranks[1].peak, 600 * MIB);
    ck_assert(plan->depends_on_memory);
}
END_TEST

START_TEST(auto_fits_a_tensor_on_large_ranks_that_are_all_nearly_full)
{
    world_start(3, 80 * GIB);
    world.ranks = (struct rank_facts[]){
        {0, 80 * GIB, 16 * MIB}, {0, 80 * GIB, 3 * MIB}, {0, 80 * GIB, 16 * MIB}};
    const struct plan *plan = run("store w = ones(6144, 1024)");
    for (int rank = 0; rank < 3; rank++)
        ck_assert_int_le(plan->ranks[rank].peak, world.ranks[rank].memory_free);
}
END_TEST

static const struct {
    const char *source, *call, *result;
} along_axes[] = {
    {"[shard(0), shard(1)]", "all_gather(x, axis=0)", "[replicate, shard(1)]"},
    {"[partial(sum), shard(1)]", "reduce(x, root=1, axis=0)", "[on(1), shard(1)]"},
    {"partial(max)", "all_reduce(x, axis=-1)", "[partial(max), replicate]"},
    /* These are not placed axis by axis, or would not be afterwards. */
    {"shard(0)", "scatter(x, dim=1, axis=0)", "[shard(1), replicate]"},
    {"[replicate, shard(0, sizes=[1, 4])]", "scatter(x, dim=-2, axis=0)", "[shard(-2), shard(0)]"},
};

START_TEST(a_collective_along_an_axis_takes_any_source)
{
    world_start(4, GIB);
    world.group = add_group("mesh", 0, 2, 2);
    run(TEXT("x = ones(5, 6, placement=%s); store y = %s", along_axes[_i].source,
             along_axes[_i].call));
    ck_assert_str_eq(stored("y")->placement->text, along_axes[_i].result);
}
END_TEST

START_TEST(a_value_under_two_names_is_held_once_and_a_view_is_copied)
{
    world_start(2, GIB);
    const struct plan *plan =
        plan_of("x = ones(4, 4, placement=shard(0)); store a, b, c = x, x, reshape(x, 16)");
    ck_assert_uint_eq(plan->output_count, 2);
    ck_assert_uint_eq(plan->writes[0].value.index, plan->writes[1].value.index);
    ck_assert_int_eq(peak_of(plan), 64);
}
END_TEST

START_TEST(a_large_input_goes_straight_to_the_place_of_what_it_replaces)
{
    world_start(4, GIB);
    run("store w = ones(1024, 1024, placement=shard(1))");
    add_input("x", DTYPE_F32, (struct shape){2, {1024, 1024}});
    const struct plan *plan = plan_of("store w = x");
    ck_assert(plan->is_upload);
    ck_assert_str_eq(plan->outputs[0].placement->text, "shard(1)");
    ck_assert_int_eq(peak_of(plan), MIB);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("planner types");
    TCase *tests = suite_add_case(suite, "types");
    tcase_add_loop_test(tests, a_result_has_the_type_and_shape_of_pytorch, 0, COUNT_OF(results));
    tcase_add_loop_test(tests, a_stored_value_keeps_its_place_or_that_of_what_it_replaces, 0,
                        COUNT_OF(placements));
    tcase_add_test(tests, auto_splits_by_free_memory_if_an_even_split_would_not_fit);
    tcase_add_test(tests, auto_fits_a_tensor_on_large_ranks_that_are_all_nearly_full);
    tcase_add_loop_test(tests, a_collective_along_an_axis_takes_any_source, 0,
                        COUNT_OF(along_axes));
    tcase_add_test(tests, a_value_under_two_names_is_held_once_and_a_view_is_copied);
    tcase_add_test(tests, a_large_input_goes_straight_to_the_place_of_what_it_replaces);
    return suite;
}
