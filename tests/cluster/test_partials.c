/* Partial values: known answers that other sharding libraries have got wrong. */
#include <math.h>

#include "tests/cluster/support/calls.h"

static const struct {
    int64_t rows, columns;
    enum reduction reduction;
} contributions[] = {
    {52, 21, REDUCTION_SUM},
    {48, 22, REDUCTION_MAX},
    {39, 21, REDUCTION_SUM},
    {34, 21, REDUCTION_MAX},
};

static struct operand partial(const struct group *group, const char *name, enum dtype dtype,
                              struct shape shape, enum reduction reduction)
{
    return operand_partial(group, name, array_exact(dtype, shape_stacked(group->size, shape)),
                           layout_partial(group, shape, reduction));
}

static void expect_reduced(const struct group *group, const struct operand *p, struct layout layout)
{
    RUN(TEXT("keep r = reshard(p, %s)", layout.text));
    expect_held(TEXT("%s to %s", p->text, layout.text), "r", group, &layout, p->value, 0);
}

static struct layout rows_in_order(const struct group *group, struct shape shape,
                                   const int64_t *order)
{
    struct layout plain = layout_shard(group, shape, 0), layout = plain;
    for (int chunk = 0; chunk < group->size; chunk++)
        layout.boxes[order[chunk]] = plain.boxes[chunk];
    layout.text = TEXT("shard(0, order=%s)", list_text(group->size, order));
    return layout;
}

static struct layout uneven_quarters(const struct group *group, struct shape shape)
{
    int64_t rows = shape.extent[0], columns = shape.extent[1];
    struct layout layout = layout_replicate(group, shape);
    layout.boxes[0] = (struct box){2, false, {7, 0}, {rows - 7, 9}};
    layout.boxes[1] = (struct box){2, false, {0, 0}, {7, 4}};
    layout.boxes[2] = (struct box){2, false, {7, 9}, {rows - 7, columns - 9}};
    layout.boxes[3] = (struct box){2, false, {0, 4}, {7, columns - 4}};
    layout.text = TEXT("boxes(offsets=[[7,0], [0,0], [7,9], [0,4]], sizes=[%s, %s, %s, %s])",
                       list_text(2, layout.boxes[0].extent), list_text(2, layout.boxes[1].extent),
                       list_text(2, layout.boxes[2].extent), list_text(2, layout.boxes[3].extent));
    return layout;
}

START_TEST(each_member_gets_its_part_of_the_reduction)
{
    random_seed(700);
    const struct group *all = cluster_share(4);
    for (size_t i = 0; i < COUNT_OF(contributions); i++) {
        struct shape shape = SHAPE(contributions[i].rows, contributions[i].columns);
        enum reduction reduction = contributions[i].reduction;
        struct operand p = partial(all, "p", DTYPE_F32, shape, reduction);
        for (int digits = 0; digits < 256; digits++) {
            int64_t order[MOST_RANKS] = {digits & 3, digits >> 2 & 3, digits >> 4 & 3, digits >> 6};
            if ((1 << order[0] | 1 << order[1] | 1 << order[2] | 1 << order[3]) == 15)
                expect_reduced(all, &p, rows_in_order(all, shape, order));
        }
        expect_reduced(all, &p, layout_shard(all, shape, 1));
        expect_reduced(all, &p, uneven_quarters(all, shape));
        p = partial(all, "p", DTYPE_C64, shape, REDUCTION_SUM);
        expect_reduced(all, &p, layout_shard(all, shape, 0));
        expect_reduced(all, &p, uneven_quarters(all, shape));
    }
}
END_TEST

START_TEST(subgroups_reduce_within_themselves)
{
    random_seed(710);
    cluster_share(4);
    const struct group *groups[] = {GROUP("even", FLAT, 0, 2), GROUP("odd", FLAT, 3, 1)};
    for (int i = 0; i < 4; i++) {
        const struct group *group = groups[i % 2];
        struct shape shape = SHAPE(i < 2 ? 48 : 39, 22);
        struct operand p =
            partial(group, "p", DTYPE_F32, shape, i < 2 ? REDUCTION_MAX : REDUCTION_SUM);
        expect_reduced(group, &p, layout_shard(group, shape, 0));
        expect_reduced(group, &p, rows_in_order(group, shape, (int64_t[MOST_RANKS]){1, 0}));
        expect_reduced(group, &p, layout_shard(group, shape, 1));
    }
}
END_TEST

static void expect_still_partial(const struct group *group, const char *expression,
                                 struct array value)
{
    struct outcome outcome = RUN(TEXT("store r = %s", expression));
    ck_assert_int_eq(outcome.bytes_moved, 0);
    ck_assert_uint_eq(outcome.collectives, 0);
    ck_assert_str_eq(describe("r").placement, "partial(sum)");
    struct layout layout = layout_partial(group, value.shape, REDUCTION_SUM);
    expect_held(expression, "r", group, &layout, value, 0);
}

START_TEST(transpose_and_cat_stay_partial_without_traffic)
{
    random_seed(720);
    const struct group *all = cluster_share(4);
    struct array a = partial(all, "a", DTYPE_F32, SHAPE(5, 10), REDUCTION_SUM).value;
    struct array b = partial(all, "b", DTYPE_F32, SHAPE(3, 10), REDUCTION_SUM).value;
    struct array c = partial(all, "c", DTYPE_F32, SHAPE(4, 10), REDUCTION_SUM).value;
    struct array d = partial(all, "d", DTYPE_F32, SHAPE(5, 12), REDUCTION_SUM).value;
    struct array e = partial(all, "e", DTYPE_F32, SHAPE(5, 11), REDUCTION_SUM).value;
    expect_still_partial(all, "transpose(a, 0, 1)", reference_transpose(a, 0, 1));
    expect_still_partial(all, "cat([a, b, c])", reference_cat(reference_cat(a, b, 0), c, 0));
    expect_still_partial(all, "cat([a, d, e], 1)", reference_cat(reference_cat(a, d, 1), e, 1));
}
END_TEST

START_TEST(cat_of_unlike_kinds_gives_the_right_value)
{
    random_seed(730);
    const struct group *all = cluster_share(4);
    struct array sum = partial(all, "s", DTYPE_F32, SHAPE(5, 10), REDUCTION_SUM).value;
    struct array max = partial(all, "m", DTYPE_F32, SHAPE(3, 10), REDUCTION_MAX).value;
    struct array plain = array_exact(DTYPE_F32, SHAPE(4, 10));
    put(all, "x", plain, "replicate");
    expect_equal("with plain", EVALUATE("return cat([s, x])"), reference_cat(sum, plain, 0));
    expect_equal("with max", EVALUATE("return cat([s, m])"), reference_cat(sum, max, 0));
}
END_TEST

START_TEST(a_bias_or_a_number_is_added_once)
{
    cluster_share(2);
    RUN("store x = tensor([1, 2], placement=shard(0)); store b = tensor([10])\n"
        "store w = tensor([[3, 4]], placement=shard(1))\n"
        "store halves = as_partial(tensor([10, 35], placement=shard(0)), sum)");
    expect_equal("bias", EVALUATE("return linear(x, w, b)"), ARRAY(DTYPE_F32, SHAPE(1), 21));
    expect_equal("number", EVALUATE("return halves + 10"), ARRAY(DTYPE_F32, SCALAR, 55));
    expect_equal(
        "product",
        EVALUATE("return arange(10, placement=shard(0)) @ ones([10], placement=shard(0)) + 10"),
        ARRAY(DTYPE_F32, SCALAR, 55));
}
END_TEST

START_TEST(max_and_min_keep_a_nan_from_either_member)
{
    static const char *const forms[] = {"p", "all_reduce(p)", "reduce_scatter(p)",
                                        "reduce(p, root=1)"};
    const struct group *all = cluster_share(2);
    for (enum dtype dtype = DTYPE_F64; dtype <= DTYPE_F16; dtype++) {
        struct array stacks[] = {ARRAY(dtype, SHAPE(2, 3), 1, NAN, 3, 1, 2, 3),
                                 ARRAY(dtype, SHAPE(2, 3), 1, 2, 3, 1, NAN, 3)};
        for (size_t i = 0; i < 4 * COUNT_OF(forms); i++) {
            const char *text =
                TEXT("p = as_partial(x, %s); return %s", i & 1 ? "max" : "min", forms[i / 4]);
            expect_equal(text, EVALUATE(text, all, {{"x", stacks[i >> 1 & 1], "shard(0)"}}),
                         ARRAY(dtype, SHAPE(3), 1, NAN, 3));
        }
    }
}
END_TEST

START_TEST(an_integer_average_truncates_the_exact_sum)
{
    const struct group *all = cluster_share(2);
    const char *text = "return all_reduce(as_partial(x, avg))";
    struct array narrow = ARRAY(DTYPE_I32, SHAPE(2, 5), 2, 1, -1, INT32_MAX, INT32_MIN, 4, 2, -2,
                                INT32_MAX - 1, INT32_MIN);
    expect_equal("i32", EVALUATE(text, all, {{"x", narrow, "shard(0)"}}),
                 ARRAY(DTYPE_I32, SHAPE(5), 3, 1, -1, INT32_MAX - 1, INT32_MIN));
    struct array wide = {DTYPE_I64, SHAPE(2, 3),
                         (int64_t[]){INT64_MAX, INT64_MIN, -7, INT64_MAX - 3, INT64_MIN + 1, 2}};
    expect_bytes(
        "i64", EVALUATE(text, all, {{"x", wide, "shard(0)"}}),
        (struct array){DTYPE_I64, SHAPE(3), (int64_t[]){INT64_MAX - 2, INT64_MIN + 1, -2}});
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("partials");
    TCase *tests = cluster_add_case(suite, "partials");
    tcase_add_test(tests, each_member_gets_its_part_of_the_reduction);
    tcase_add_test(tests, subgroups_reduce_within_themselves);
    tcase_add_test(tests, transpose_and_cat_stay_partial_without_traffic);
    tcase_add_test(tests, cat_of_unlike_kinds_gives_the_right_value);
    tcase_add_test(tests, a_bias_or_a_number_is_added_once);
    tcase_add_test(tests, max_and_min_keep_a_nan_from_either_member);
    tcase_add_test(tests, an_integer_average_truncates_the_exact_sum);
    return suite;
}
