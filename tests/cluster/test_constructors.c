/* The ops that make a tensor from nothing, and cast. */
#include <inttypes.h>
#include <math.h>

#include "tests/cluster/support/calls.h"

static struct array filled(enum dtype dtype, struct shape shape, double first, double step)
{
    struct array array = array_zeros(dtype, shape);
    for (int64_t i = 0; i < array_numbers(array); i++)
        array_set(array, i, first + step * (double)i);
    return array;
}

/* "[[1, 2], [3, 4]]", from `dim` on. */
static const char *literal_text(struct array array, int dim, int64_t *position)
{
    if (dim == array.shape.dims)
        return TEXT("%g", array_get(array, (*position)++));
    const char *text = "";
    for (int64_t i = 0; i < array.shape.extent[dim]; i++)
        text = TEXT("%s%s%s", text, i ? ", " : "", literal_text(array, dim + 1, position));
    return TEXT("[%s]", text);
}

/* The start of a call, up to its keywords. */
static const char *random_constructor(enum dtype dtype, struct array *expected)
{
    struct shape shape = random_shape(0, 3);
    int64_t first = random_between(-20, 20), step = random_between(1, 3), count = random_extent();
    switch (random_between(0, 5)) {
    case 0:
        *expected = filled(dtype, shape, 0, 0);
        return TEXT("zeros(%s", shape_text(&shape).text);
    case 1:
        *expected = filled(dtype, shape, 1, 0);
        return TEXT("ones(%s", shape_text(&shape).text);
    case 2:
        *expected = filled(dtype, shape, (double)first, 0);
        return TEXT("full(%s, %" PRId64, shape_text(&shape).text, first);
    case 3:
        *expected = filled(dtype, SHAPE(count), 0, 1);
        return TEXT("arange(%" PRId64, count);
    case 4:
        *expected = filled(dtype, SHAPE(count), (double)first, (double)-step);
        return TEXT("arange(%" PRId64 ", %" PRId64 ", %" PRId64, first, first - step * count,
                    -step);
    default:
        for (int dim = 0; dim < shape.dims; dim++)
            shape.extent[dim] = random_between(1, 4);
        *expected = array_exact(dtype, shape);
        return TEXT("tensor(%s", literal_text(*expected, 0, &(int64_t){0}));
    }
}

static void check_constructor(const struct group *group)
{
    enum dtype dtype = random_arithmetic_dtype();
    struct array expected;
    const char *start = random_constructor(dtype, &expected);
    struct layout layout = layout_random(group, expected.shape, occasional_reduction());
    const char *text =
        TEXT("keep t = %s, dtype=%s, placement=%s)", start, dtype_name(dtype), layout.text);
    RUN(text, group);
    expect_held(text, "t", group, &layout, expected, 0);
}

static void check_cast(const struct group *group)
{
    enum dtype from = random_arithmetic_dtype(), to = random_arithmetic_dtype();
    enum reduction reduction = occasional_reduction();
    /* An average that is nearly whole could be truncated either way. */
    if (reduction == REDUCTION_AVG && dtype_is_float(from) && !dtype_is_float(to))
        reduction = REDUCTION_SUM;
    struct operand x = operand_random(group, "x", from, random_shape(0, 3), reduction);
    const char *text = TEXT("return cast(x, %s)", dtype_name(to));
    expect_close(TEXT("%s; %s", x.text, text), EVALUATE(text), to, reference_cast(x.value, to),
                 x.tolerance > 0 ? x.tolerance + reduce_tolerance(to, reduction) : 0);
}

/* Against the same draws made whole by one rank. */
static void check_random_values(const struct group *group, const struct group *alone)
{
    struct shape shape = random_shape(0, 3);
    const char *start = TEXT("%s(%s, seed=%d, dtype=%s", random_between(0, 1) ? "rand" : "randn",
                             shape_text(&shape).text, (int)random_between(0, 1000),
                             dtype_name((enum dtype)random_between(DTYPE_F64, DTYPE_F16)));
    struct array expected = EVALUATE(TEXT("return %s)", start), alone);
    struct layout layout = layout_random(group, shape, REDUCTION_NONE);
    const char *text = TEXT("keep r = %s, placement=%s)", start, layout.text);
    RUN(text, group);
    expect_held(text, "r", group, &layout, expected, EVERY_BIT);
}

START_TEST(constructors_and_cast_work_in_any_placement)
{
    const struct group *groups[2];
    random_seed(100 + _i);
    cluster_share_with_mesh(cluster_size(_i), groups);
    const struct group *alone = GROUP("alone", FLAT, 0);
    for (int i = 0; i < random_cases(90); i++) {
        check_constructor(PICK(groups));
        check_cast(PICK(groups));
        check_random_values(PICK(groups), alone);
    }
}
END_TEST

START_TEST(constructors_make_f32_unless_told)
{
    cluster_share(2);
    struct outcome outcome = RUN("return tensor([[1, 2], [3, 4]]), arange(3), full([2], 7), "
                                 "arange(0, 1, 0.25), tensor(2.5), tensor([])");
    struct array expected[] = {
        ARRAY(DTYPE_F32, SHAPE(2, 2), 1, 2, 3, 4),
        ARRAY(DTYPE_F32, SHAPE(3), 0, 1, 2),
        ARRAY(DTYPE_F32, SHAPE(2), 7, 7),
        ARRAY(DTYPE_F32, SHAPE(4), 0, 0.25, 0.5, 0.75),
        ARRAY(DTYPE_F32, SCALAR, 2.5),
        array_zeros(DTYPE_F32, SHAPE(0)),
    };
    ck_assert_uint_eq(outcome.result_count, COUNT_OF(expected));
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        expect_equal(TEXT("result %zu", i), outcome.results[i], expected[i]);
}
END_TEST

START_TEST(an_i64_keeps_digits_that_f64_lacks)
{
    cluster_share(2);
    const int64_t *values = EVALUATE("big = full([2], 9007199254740993, dtype=i64)\n"
                                     "return all_reduce(as_partial(big, sum)) + 1")
                                .data;
    ck_assert_int_eq(values[0], 2 * 9007199254740993 + 1);
}
END_TEST

START_TEST(a_partial_is_reduced_before_it_is_truncated)
{
    cluster_share(2);
    expect_equal("0.75 + 0.5", EVALUATE("return cast(as_partial(tensor([0.75, 0.5]), sum), i32)"),
                 ARRAY(DTYPE_I32, SCALAR, 1));
}
END_TEST

static double mean_of_product(struct array a, struct array b)
{
    return array_get(reference_matmul(a, b), 0) / (double)array_numbers(a);
}

/* With 100000 draws, each tolerance is more than four standard errors. */
START_TEST(random_values_have_their_distribution_and_follow_the_seed)
{
    cluster_share(3);
    struct array *draws = RUN("return rand([100000], seed=1, placement=shard(0)), "
                              "randn([100000], seed=1, placement=shard(0)), "
                              "randn([100000], seed=2, placement=shard(0))")
                              .results;
    struct array ones = filled(DTYPE_F64, draws[0].shape, 1, 0);
    for (int64_t i = 0; i < array_numbers(draws[0]); i++)
        if (!(array_get(draws[0], i) >= 0 && array_get(draws[0], i) < 1))
            ck_abort_msg("rand gave %g", array_get(draws[0], i));
    ck_assert_double_eq_tol(mean_of_product(draws[0], ones), 0.5, 0.005);
    ck_assert_double_eq_tol(mean_of_product(draws[0], draws[0]), 1.0 / 3, 0.005);
    ck_assert_double_eq_tol(mean_of_product(draws[1], ones), 0, 0.02);
    ck_assert_double_eq_tol(mean_of_product(draws[1], draws[1]), 1, 0.02);
    ck_assert_double_eq_tol(mean_of_product(draws[1], draws[2]), 0, 0.02);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("constructors");
    TCase *tests = cluster_add_case(suite, "constructors");
    cluster_add_sized_test(tests, constructors_and_cast_work_in_any_placement);
    tcase_add_test(tests, constructors_make_f32_unless_told);
    tcase_add_test(tests, an_i64_keeps_digits_that_f64_lacks);
    tcase_add_test(tests, a_partial_is_reduced_before_it_is_truncated);
    tcase_add_test(tests, random_values_have_their_distribution_and_follow_the_seed);
    return suite;
}
