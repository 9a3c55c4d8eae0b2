/* Layers: known answers that other sharding libraries have got wrong, and that no placement changes
 * a result. tests/ops/ checks the values themselves, op by op. */
#include <math.h>

#include "tests/cluster/support/calls.h"

static void expect_f32(const char *text, struct array expected)
{
    expect_close(text, EVALUATE(text), DTYPE_F32, expected, 2e-6);
}

START_TEST(a_mean_weighs_uneven_shards_by_their_size)
{
    cluster_share(2);
    expect_f32("return mean(reshard(reshape(arange(12), 3, 4), shard(0)))",
               ARRAY(DTYPE_F64, SCALAR, 5.5));
    expect_f32("return sum(arange(10, placement=shard(0))) + 10", ARRAY(DTYPE_F64, SCALAR, 55));
}
END_TEST

START_TEST(cross_entropy_of_logits_that_are_split_by_class)
{
    cluster_share(2);
    RUN("keep x, y = tensor([[0, 1, 2, 3]], placement=shard(1)), tensor([3], dtype=i64)\n"
        "keep rows, w = cat([x, x, x]), tensor([1, 2, 3, 4], placement=shard(0))\n"
        "keep targets = tensor([3, 7, 1], dtype=i64)");
    expect_f32("return cross_entropy(x, y)", ARRAY(DTYPE_F64, SCALAR, 0.440190));
    expect_f32("return cross_entropy(x, y, label_smoothing=0.1)",
               ARRAY(DTYPE_F64, SCALAR, 0.590190));
    double all = log(1 + exp(1) + exp(2) + exp(3));
    expect_f32("return cross_entropy(rows, targets, w, ignore_index=7, reduction='none')",
               ARRAY(DTYPE_F64, SHAPE(3), 4 * (all - 3), 0, 2 * (all - 1)));
    expect_f32("return cross_entropy(rows, targets, w, ignore_index=7)",
               ARRAY(DTYPE_F64, SCALAR, (4 * (all - 3) + 2 * (all - 1)) / 6));
}
END_TEST

static const struct {
    const char *call, *index;
} out_of_range[] = {
    {"cross_entropy(x, tensor([0, 41, 1], dtype=i64))", "41"},
    {"grad(cross_entropy(x, tensor([0, 1, -17], dtype=i32, placement=shard(0))), x)", "-17"},
    {"embedding(tensor([[1], [3]], dtype=i64), x)", "index 3"},
    {"take_along_dim(x, tensor([[-5]], dtype=i64), 1)", "-5"},
    {"one_hot(tensor(23, dtype=i64, placement=on(1)), 23)", "class 23"},
};

START_TEST(an_index_out_of_range_fails_the_job_and_the_agents_live)
{
    const struct group *all = cluster_share(2);
    RUN("keep x = ones(3, 4, placement=shard(1))");
    for (size_t i = 0; i < COUNT_OF(out_of_range); i++) {
        EXPECT_FAILURE(TRY(TEXT("store y = %s", out_of_range[i].call)), ANY_FAILURE,
                       out_of_range[i].index);
        expect_group_works(all);
    }
}
END_TEST

START_TEST(a_convolution_that_is_split_by_output_channel)
{
    const struct group *all = cluster_share(4);
    struct outcome outcome =
        RUN("w = reshard(reshape(arange(8), 8, 1, 1, 1) * ones(8, 2, 3, 3), shard(0))\n"
            "store y = conv2d(ones(1, 2, 4, 4), w)");
    ck_assert_int_eq(outcome.bytes_moved, 0);
    struct array expected = array_zeros(DTYPE_F32, SHAPE(1, 8, 2, 2));
    for (int64_t channel = 0; channel < 8; channel++)
        for (int64_t i = 0; i < 4; i++)
            array_set(expected, 4 * channel + i, 18 * (double)channel);
    expect_sharded("y", all, 1, expected);
}
END_TEST

START_TEST(ties_take_the_lowest_index_whatever_the_order_of_members)
{
    cluster_share(3);
    RUN("keep x = tensor([[1, 7, 1, 7, 7, 1], [2, 0, 3, nan, 0, nan]],"
        "                placement=shard(1, order=[2, 1, 0]))");
    struct outcome outcome =
        RUN("v, i = topk(x, 2); return i, argmax(x, 1), argmin(x, 1), argmax(x)");
    expect_equal("topk", outcome.results[0], ARRAY(DTYPE_I64, SHAPE(2, 2), 1, 3, 3, 5));
    expect_equal("argmax", outcome.results[1], ARRAY(DTYPE_I64, SHAPE(2), 1, 3));
    expect_equal("argmin", outcome.results[2], ARRAY(DTYPE_I64, SHAPE(2), 0, 3));
    expect_equal("argmax of all", outcome.results[3], ARRAY(DTYPE_I64, SCALAR, 9));
}
END_TEST

START_TEST(a_first_step_of_either_optimizer_with_settings_that_are_tensors)
{
    cluster_share(2);
    RUN("keep w, m = tensor([1, 2, 3]), zeros(3, placement=shard(0))\n"
        "keep dw = as_partial(tensor([[1, -1, 4], [1, -3, 4]], dtype=bf16), sum)\n"
        "keep t, rate, beta = 1, 0.5, tensor(0.75, dtype=f64, placement=on(1))");
    /* Whatever the betas, Adam's first step is the rate against the gradient's sign. */
    expect_f32("w, m, v = adamw(w, dw, m, m, step=t, lr=rate, betas=[beta, 0.999],"
               "                weight_decay=rate); return w",
               ARRAY(DTYPE_F64, SHAPE(3), 0.25, 2, 1.75));
    const char *sgd =
        "w, m = sgd(w, dw, m, lr=rate, momentum=beta, dampening=beta, step=t); return w";
    expect_f32(sgd, ARRAY(DTYPE_F64, SHAPE(3), 0, 4, -1));
    expect_f32(TEXT("t = 2; %s", sgd), ARRAY(DTYPE_F64, SHAPE(3), 0.75, 2.5, 2));
}
END_TEST

/* Each makes y from a and b, and perhaps the indices i, which are 0 to 2. */
static const struct {
    const char *text;
    struct shape a, b, i;
} layers[] = {
    {"y = embedding(i, a, 1) * b", {2, {3, 5}}, {1, {5}}, {2, {3, 2}}},
    {"y = take_along_dim(a, i, 1) * b", {3, {1, 3, 5}}, {0}, {3, {3, 4, 5}}},
    {"y, at = topk(a, 3, 1); y = y * at + b * argmin(a)", {3, {3, 7, 2}}, {0}, {0}},
    {"y = cross_entropy(a, i, detach(b), ignore_index=2, label_smoothing=0.2, reduction='none') + "
     "sum(b)",
     {3, {4, 5, 2}},
     {1, {5}},
     {2, {4, 2}}},
    {"y = normalize(a) - one_hot(i, 5) * b", {2, {3, 5}}, {0}, {1, {3}}},
    {"y = layer_norm(a, [5], b, b) + rms_norm(a, [5], b)", {2, {3, 5}}, {1, {5}}, {0}},
    {"y, m, v = batch_norm(a, b, b, b, b, true)", {3, {3, 3, 2}}, {1, {3}}, {0}},
    {"y = scaled_dot_product_attention(a, b, b, is_causal=true, enable_gqa=true)",
     {3, {4, 3, 2}},
     {3, {2, 3, 2}},
     {0}},
    {"y = conv2d(a, b, stride=[2, 1], padding=1, groups=2)",
     {4, {3, 4, 4, 3}},
     {4, {6, 2, 3, 2}},
     {0}},
    {"y = adaptive_avg_pool2d(max_pool2d(a, 3, 2, 1, ceil_mode=true), [3, 2]) * b",
     {4, {2, 3, 6, 5}},
     {0},
     {0}},
    {"y, m, v = adamw(a, b, b, a * a + 1, step=2)", {2, {3, 5}}, {2, {3, 5}}, {0}},
};

static struct outcome layer_and_gradients(size_t layer, const struct group *group,
                                          const char *prefix)
{
    return RUN(TEXT("%s%s; da, db = grad(sum(square(y)), a, b); return y, da, db", prefix,
                    layers[layer].text),
               group);
}

static const struct group *usually(const struct group *group, const struct group *groups[2])
{
    return random_between(0, 3) ? group : groups[random_between(0, 1)];
}

static const char *keep_randomly(const struct group *group, const char *name, struct array value)
{
    enum reduction reduction = random_between(0, 4) ? REDUCTION_NONE : REDUCTION_SUM;
    const char *placement = layout_random(group, value.shape, reduction).text;
    RUN(TEXT("keep %s = reshard(x, %s)", name, placement), group, {{"x", value}});
    return placement;
}

START_TEST(no_placement_changes_a_layer_or_its_gradients)
{
    random_seed(1600 + _i);
    const struct group *groups[2];
    cluster_share_with_mesh(3 + _i, groups);
    for (int round = 0; round < random_cases(8); round++) {
        for (size_t layer = 0; layer < COUNT_OF(layers); layer++) {
            const struct group *group = groups[round % 2];
            struct array indices = array_zeros(DTYPE_I64, layers[layer].i);
            for (int64_t i = 0; i < array_numbers(indices); i++)
                array_set(indices, i, (double)random_between(0, 2));
            const char *a = keep_randomly(usually(group, groups), "a",
                                          array_random(DTYPE_F64, layers[layer].a));
            const char *b = keep_randomly(usually(group, groups), "b",
                                          array_random(DTYPE_F64, layers[layer].b));
            const char *i = keep_randomly(usually(group, groups), "i", indices);
            struct outcome placed = layer_and_gradients(layer, group, "");
            struct outcome whole =
                layer_and_gradients(layer, group, "a, b, i = all_gather(a, b, i);");
            for (size_t r = 0; r < 3; r++)
                expect_close(
                    TEXT("result %zu of %s with %s, %s and %s", r, layers[layer].text, a, b, i),
                    placed.results[r], DTYPE_F64, whole.results[r], 1e-8);
        }
    }
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("layers");
    TCase *tests = cluster_add_case(suite, "layers");
    tcase_add_test(tests, a_mean_weighs_uneven_shards_by_their_size);
    tcase_add_test(tests, cross_entropy_of_logits_that_are_split_by_class);
    tcase_add_test(tests, an_index_out_of_range_fails_the_job_and_the_agents_live);
    tcase_add_test(tests, a_convolution_that_is_split_by_output_channel);
    tcase_add_test(tests, ties_take_the_lowest_index_whatever_the_order_of_members);
    tcase_add_test(tests, a_first_step_of_either_optimizer_with_settings_that_are_tensors);
    tcase_add_loop_test(tests, no_placement_changes_a_layer_or_its_gradients, 0, 2);
    return suite;
}
