/* What elementwise ops and reductions move, and what they refuse. */
#include "tests/unit/planner/world.h"

/* x is [8, 1024] on a 2x2 mesh, so a row's statistics are 32 bytes in f32. */
static const struct {
    const char *source, *expression, *placement, *launches;
    int64_t bytes;
} reductions[] = {
    {"shard(0)", "sum(x, 1)", "shard(0)", "", 0},
    {"shard(1)", "sum(x, 1)", "partial(sum)", "", 0},
    {"shard(1)", "mean(x)", "partial(sum)", "", 0},
    {"shard(1, sizes=[1000, 0, 24, 0])", "amax(x, 1, true)", "partial(max)", "", 0},
    {"[shard(0), shard(1)]", "sum(x, 1)", "[shard(0), partial(sum)]", "", 0},
    {"[partial(sum), shard(1)]", "sum(x, 1)", "partial(sum)", "", 0},
    {"on(2)", "amin(x, 0)", "on(2)", "", 0},
    {"shard(1)", "x - mean(x, 1, true)", "shard(1)", "all_reduce", 6 * 32},
    {"shard(1)", "sum(cast(x, bf16), 1)", "replicate", "all_reduce", 6 * 32},
    {"shard(1)", "where(x > 0, x, zeros_like(x))", "shard(1)", "", 0},
    {"shard(1)", "dropout(gelu(x), 0.1)", "shard(1)", "", 0},
};

START_TEST(only_statistics_move)
{
    world_start(4, GIB);
    world.group = add_group("mesh", 0, 2, 2);
    run(TEXT("store x = ones(8, 1024, placement=%s)", reductions[_i].source));
    const struct plan *plan = run(TEXT("store y = %s", reductions[_i].expression));
    ck_assert_str_eq(stored("y")->placement->text, reductions[_i].placement);
    ck_assert_str_eq(launches_of(plan), reductions[_i].launches);
    ck_assert_int_eq(plan->bytes_moved, reductions[_i].bytes);
}
END_TEST

static const struct {
    const char *text, *launches;
} repeats[] = {
    {"store a, b = exp(p), p * p + transpose(p)", "all_reduce"},
    {"q = all_reduce(p); store a, b = q, exp(p)", "all_reduce"},
    {"store a, b = p + rows, p * rows", "reduce_scatter"},
    {"store a, b = p + rows, exp(p)", "reduce_scatter all_gather"},
    {"store a, b = linear(rows, wide), linear(rows, wide * 2)", "all_gather"},
    {"all_reduce(p); all_reduce(p)", "all_reduce all_reduce"},
    {"unused = exp(all_reduce(p)); store a = rows", ""},
};

START_TEST(a_value_travels_once_unless_the_program_says_otherwise)
{
    world_start(4, GIB);
    run("store p = ones(8, 8, placement=partial(sum)); store rows = ones(8, 8, placement=shard(0));"
        "store wide = ones(400, 8, placement=shard(0))");
    ck_assert_str_eq(launches_of(plan_of(repeats[_i].text)), repeats[_i].launches);
}
END_TEST

static const struct {
    const char *text, *words;
} refusals[] = {
    {"x = ones(2, 3)\ny = logsumexp(x, 2)", "2:5: logsumexp: x is [2, 3], so it has no dim 2"},
    {"sum(ones(2, 3), [1, -1])", "1:1: sum: dim 1 is named twice"},
    {"amax(ones(2, 0), 1)", "1:1: amax: the input is [2, 0], so dim 1 has no element"},
    {"mean(ones(2, dtype=i64))", "1:1: mean: a mean is f64, f32, bf16 or f16; give dtype=f32"},
    {"sum(ones(2), 0, 2)", "keepdim must be true or false"},
    {"gelu(ones(2), 'fast')", "must be \"none\" or \"tanh\""},
    {"gelu(ones(2), none)", "approximate must be a string"},
    {"n = ones(2, dtype=i32); silu(n)", "silu: n is i32, but must be f64, f32, bf16 or f16"},
    {"clamp(ones(2))", "1:1: clamp: give min, max or both"},
    {"x = ones(2); c = ones(3); clamp(x, c)", "1:27: clamp: x is [2] but c is [3]"},
    {"where(ones(2), 1, 0)", "the condition is f32, but must be bool"},
    {"m = ones(2) > 0; m - m", "both sides are bool"},
    {"pow(ones(2, dtype=i64), -1)", "integers have no negative powers"},
    {"pow(2, 63)", "does not fit in 64 bits"},
    {"dropout(ones(2), 1.5)", "p is 1.5, but must be from 0 to 1"},
    {"0 < ones(2) < 1", "1:13: expected one comparison"},
    {"expand(ones(2), 3)", "only dims of 1 can grow"},
    {"widen(ones(2))", "there is no op \"widen\""},
    {"if(1, 2, 3)", "there is no op \"if\""},
};

START_TEST(an_error_names_the_op_that_the_program_wrote)
{
    world_start(2, GIB);
    expect_refusal(refusals[_i].text, refusals[_i].words);
}
END_TEST

START_TEST(the_names_of_a_program_do_not_reach_a_definition)
{
    world_start(2, GIB);
    run("inf = 1; f32 = 2; x = 3; sum = ones(2, 4, dtype=i32)\n"
        "store y = sum(logsumexp(sum, 1)) + as_partial(sum, sum)");
    ck_assert_int_eq(stored("y")->dtype, DTYPE_F32);
    ck_assert_str_eq(shape_text(&stored("y")->shape).text, "[4]");
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("planner reductions");
    TCase *tests = suite_add_case(suite, "reductions");
    tcase_add_loop_test(tests, only_statistics_move, 0, COUNT_OF(reductions));
    tcase_add_loop_test(tests, a_value_travels_once_unless_the_program_says_otherwise, 0,
                        COUNT_OF(repeats));
    tcase_add_loop_test(tests, an_error_names_the_op_that_the_program_wrote, 0, COUNT_OF(refusals));
    tcase_add_test(tests, the_names_of_a_program_do_not_reach_a_definition);
    return suite;
}
