/* What layers, losses and optimizers move, how much memory they take, and what they refuse. */
#include "tests/unit/planner/world.h"

static const char block_weights[] =
    "store x = ones(2, 5, 16)\n"
    "store gain, shift = ones(16), zeros(16)\n"
    "store qkv, qkv_bias = ones(48, 16, placement=shard(0)), ones(48, placement=shard(0))\n"
    "store out = ones(16, 16, placement=shard(1))\n"
    "store up, up_bias = ones(64, 16, placement=shard(0)), ones(64, placement=shard(0))\n"
    "store down = ones(16, 64, placement=shard(1))\n";

static const char block[] =
    "h = linear(layer_norm(x, [16], gain, shift), qkv, qkv_bias)\n"
    "h = transpose(reshape(h, 2, 5, 4, 12), 1, 2)\n"
    "q, k, v = narrow(h, 3, 0, 4), narrow(h, 3, 4, 4), narrow(h, 3, 8, 4)\n"
    "a = scaled_dot_product_attention(q, k, v, is_causal=true)\n"
    "y = x + linear(reshape(transpose(a, 1, 2), 2, 5, 16), out, shift)\n"
    "y = y + linear(gelu(linear(layer_norm(y, [16], gain, shift), up, up_bias)), down, shift)\n";

START_TEST(a_transformer_block_costs_two_all_reduces_each_way)
{
    world_start(4, GIB);
    run(block_weights);
    int64_t all_reduce = 2 * 3 * (2 * 5 * 16 * 4);
    const struct plan *plan = plan_of(TEXT("%s store z = y", block));
    ck_assert_str_eq(launches_of(plan), "all_reduce all_reduce");
    ck_assert_int_eq(plan->bytes_moved, 2 * all_reduce);
    plan = plan_of(TEXT(
        "%s store z = y; store a, b, c, d, e = grad(sum(y * y), x, qkv, out, up, down)", block));
    ck_assert_str_eq(launches_of(plan), "all_reduce all_reduce all_reduce all_reduce");
    ck_assert_int_eq(plan->bytes_moved, 4 * all_reduce);
}
END_TEST

/* x is [6, classes], split by class. */
static const struct {
    const char *program;
    uint32_t launches;
} statistics[] = {
    {"store y = cross_entropy(x, target)", 3},
    {"store y = grad(cross_entropy(x, target), x)", 3},
    {"store y = cross_entropy(x, target, w, label_smoothing=0.1, reduction='none')", 6},
    {"store y = grad(cross_entropy(x, softmax(x, 1)), x)", 7},
    {"store y = softmax(x, 1)", 2},
    {"store y = grad(log_softmax(x, -1), x, grad_output=x)", 3},
    {"store y = normalize(x)", 1},
    {"store y, i = topk(x, 5)", 1},
    {"v, i = topk(x, 5); store y = grad(sum(v), x)", 1},
    {"store y = argmax(x, 1)", 1},
    {"store y = argmin(x)", 1},
    {"store y = take_along_dim(x, unsqueeze(target, 1), 1)", 0},
    {"store y = x - one_hot(target, CLASSES) * 0.5", 0},
    {"store y = layer_norm(x, [CLASSES], w, w)", 2},
    {"store y = rms_norm(x, [CLASSES], w)", 1},
};

static const struct plan *plan_for_classes(const char *program, int classes)
{
    run(TEXT("store x, w = ones(6, %d, placement=shard(1)), ones(%d, placement=shard(0))\n"
             "store target = zeros(6, dtype=i64)",
             classes, classes));
    return plan_of(TEXT("CLASSES = %d; %s", classes, program));
}

START_TEST(what_moves_does_not_grow_with_the_classes)
{
    world_start(4, GIB);
    const struct plan *few = plan_for_classes(statistics[_i].program, 101);
    const struct plan *many = plan_for_classes(statistics[_i].program, 100001);
    ck_assert_int_eq(many->bytes_moved, few->bytes_moved);
    ck_assert_uint_le(many->launches, statistics[_i].launches);
}
END_TEST

START_TEST(a_one_hot_margin_is_made_where_the_logits_are)
{
    world_start(4, GIB);
    world.group = add_group("mesh", 0, 2, 2);
    run("store x = ones(64, 1000, placement=[shard(0), shard(1)]); store t = zeros(64, dtype=i64)");
    const struct plan *plan = run("hot = one_hot(t, 1000); store y, h = x - hot * 0.5, hot");
    ck_assert_uint_eq(plan->launches, 0);
    ck_assert(placement_equal(stored("h")->placement, stored("x")->placement));
}
END_TEST

static const struct {
    const char *table, *index, *result, *gradient;
} embeddings[] = {
    {"shard(0)", "replicate", "partial(sum)", "shard(0)"},
    {"shard(1)", "replicate", "shard(2)", "shard(1)"},
    {"replicate", "shard(0)", "shard(0)", "partial(sum)"},
    {"[replicate, shard(1)]", "[shard(0), replicate]", "[shard(0), shard(2)]",
     "[partial(sum), shard(1)]"},
};

START_TEST(an_embedding_and_its_gradient_move_nothing)
{
    world_start(4, GIB);
    world.group = add_group("mesh", 0, 2, 2);
    run(TEXT("store w, i = ones(101, 10, placement=%s), ones(3, 5, dtype=i64, placement=%s)",
             embeddings[_i].table, embeddings[_i].index));
    ck_assert_uint_eq(run("store y = embedding(i, w); store dw = grad(sum(y), w)")->launches, 0);
    ck_assert_str_eq(stored("y")->placement->text, embeddings[_i].result);
    ck_assert_str_eq(stored("dw")->placement->text, embeddings[_i].gradient);
}
END_TEST

/* x is f32 [4, 8, 16, 16], so 32 KiB, and much larger than the weight. */
static const struct {
    const char *input, *weight;
    int groups;
    const char *result;
    int64_t bytes;
} convolutions[] = {
    {"shard(0)", "replicate", 1, "shard(0)", 0},
    {"replicate", "shard(0)", 1, "shard(1)", 0},
    {"shard(1)", "shard(0)", 1, "shard(1)", 3 * 32 * KIB},
    {"shard(0)", "shard(0)", 1, "shard(1)", 3 * 32 * KIB},
    {"shard(1)", "shard(1)", 1, "partial(sum)", 0},
    {"shard(0)", "shard(1)", 1, "partial(sum)", 24 * KIB},
    {"shard(1)", "shard(0)", 8, "shard(1)", 0},
    {"[shard(0), replicate]", "[replicate, shard(0)]", 1, "[shard(0), shard(1)]", 0},
};

START_TEST(a_convolution_moves_neither_its_weight_nor_its_windows)
{
    world_start(4, GIB);
    world.group = add_group("mesh", 0, 2, 2);
    int groups = convolutions[_i].groups;
    run(TEXT("store x, w = ones(4, 8, 16, 16, placement=%s), ones(8, %d, 3, 3, placement=%s)",
             convolutions[_i].input, 8 / groups, convolutions[_i].weight));
    const struct plan *plan = run(TEXT("store y = conv2d(x, w, padding=1, groups=%d)", groups));
    ck_assert_int_eq(plan->bytes_moved, convolutions[_i].bytes);
    ck_assert_str_eq(stored("y")->placement->text, convolutions[_i].result);
}
END_TEST

START_TEST(the_gradients_of_a_convolution_move_no_windows)
{
    world_start(4, GIB);
    run("store x, w = ones(4, 8, 16, 16, placement=shard(1)), ones(8, 8, 3, 3, "
        "placement=shard(0))");
    const struct plan *plan = run("y = conv2d(x, w, padding=1)\n"
                                  "store dx, dw = grad(y, x, w, grad_output=y)");
    /* x is gathered, and the terms of dx are reduced. */
    ck_assert_int_eq(plan->bytes_moved, 2 * 3 * 32 * KIB);
    ck_assert_str_eq(stored("dw")->placement->text, "shard(0)");
}
END_TEST

static const char *const updates[] = {
    "store w, m = sgd(w, dw, m, lr=0.1, momentum=0.9, weight_decay=0.01, nesterov=true)",
    "store w, m, v = adamw(w, dw, m, v, step=3)",
    "store w, m, v = adamw(w, dw, m, v, step=t, lr=t, betas=[0.9, t])",
};

START_TEST(split_state_makes_an_update_a_reduce_scatter_and_an_all_gather)
{
    world_start(4, GIB);
    run("store w, t = ones(8, 8, placement=replicate), 0.5\n"
        "store dw = ones(8, 8, dtype=bf16, placement=partial(sum))\n"
        "store m, v = zeros(8, 8, placement=shard(0)), zeros(8, 8, placement=shard(0))");
    const struct plan *plan = plan_of(updates[_i]);
    /* Terms that are exact in bf16 travel so, and the member that receives them adds them. */
    ck_assert_str_eq(launches_of(plan), "send_receive all_gather");
    ck_assert_int_eq(plan->bytes_moved, 3 * 128 + 3 * 256);

    run("x = ones(8, 8, dtype=bf16, placement=shard(0))\n"
        "store dw = grad(linear(x, cast(w, bf16)), w, grad_output=x)");
    plan = plan_of(updates[_i]);
    ck_assert_str_eq(launches_of(plan), "reduce_scatter all_gather");
    ck_assert_int_eq(plan->bytes_moved, 3 * 256 + 3 * 256);
}
END_TEST

START_TEST(a_deep_chain_needs_no_more_memory_than_a_short_one)
{
    world_start(4, GIB);
    run("store x, w = ones(64, 256, placement=shard(0)), ones(256, 256, placement=replicate)");
    const char *layer = "h = softmax(gelu(linear(layer_norm(h, [256]), w)), 1);";
    int64_t two = peak_of(plan_of(repeated("h = x;", layer, 2, "store y = h")));
    ck_assert_int_eq(peak_of(plan_of(repeated("h = x;", layer, 50, "store y = h"))), two);
}
END_TEST

static const struct {
    const char *program, *words;
} refusals[] = {
    {"embedding(ones(3), ones(4, 2))", "input is f32, but indices are i64 or i32"},
    {"embedding(i, ones(4))", "weight is [4]; it must be [rows, width]"},
    {"embedding(i, ones(4, 2), 4)", "padding_idx is 4; it must be from -4 to 3"},
    {"take_along_dim(x, i, 1)", "x is [3, 4] but i is [3]; they must have as many dims"},
    {"one_hot(i, -1)", "num_classes is -1"},
    {"topk(x, 5)", "x is [3, 4], so 5 cannot be chosen from the 4"},
    {"argmax(ones(2, 0), 1)", "1 cannot be chosen from the 0"},
    {"softmax(i, 0)", "i is i64; use dtype="},
    {"normalize(x, nan)", "p is nan"},
    {"layer_norm(x, [3])", "x is [3, 4] but normalized_shape is [3]"},
    {"rms_norm(x, [4], ones(3))", "weight is [3]; it must be [4]"},
    {"batch_norm(x)", "give both running_mean and running_var"},
    {"batch_norm(ones(1, 4), training=true)", "more than one value in each channel"},
    {"scaled_dot_product_attention(x, ones(3, 5), x)", "their last dims must match"},
    {"scaled_dot_product_attention(x, x, x, ones(2))", "does not broadcast to the scores' [3, 3]"},
    {"conv2d(image, ones(6, 3, 3, 3))", "weight is [6, 3, 3, 3]; a weight's dim 1 must be"},
    {"conv2d(image, ones(6, 1, 3, 3), groups=4)", "must divide the 4 in and the 6 out channels"},
    {"conv2d(image, ones(6, 4, 3, 7))", "its padded width is 5, but the kernel spans 7"},
    {"conv1d(ones(1, 1, 2), ones(1, 1, 5))", "input is [1, 1, 2], so its padded width is 2"},
    {"conv1d(ones(1, 1, 0), ones(1, 1, 1))", "input is [1, 1, 0]; only its batch may be empty"},
    {"conv2d(image, ones(6, 4, 3, 3), stride=0)", "stride is 0"},
    {"conv2d(image, ones(6, 4, 3, 3), stride=2, padding='same')", "\"same\" needs 1"},
    {"conv2d(image, ones(6, 4, 3, 3), padding='full')", "\"same\" or \"valid\""},
    {"conv2d(image, ones(6, 4, 3, 3), padding=2000000000)", "is too large"},
    {"max_pool2d(image, 2, padding=2)", "at most half of the kernel's 2"},
    {"adaptive_avg_pool2d(image, [2, -1])", "output_size is -1"},
    {"cross_entropy(x, zeros(4, dtype=i64))", "target is [4]; it must be [3]"},
    {"cross_entropy(x, i, reduction='avg')", "use \"mean\", \"sum\" or \"none\""},
    {"cross_entropy(x, i, label_smoothing=2)", "label_smoothing is 2; it must be from 0 to 1"},
    {"cross_entropy(x, i, none, false)", "size_average can only be none here"},
    {"mse_loss(x, x, size_average=true)", "size_average can only be none here"},
    {"relu(x, inplace=true)", "inplace can only be false here"},
    {"mse_loss(x, ones(3))", "x is [3, 4] but target is [3]"},
    {"sgd(x, x, momentum=0.9)", "momentum needs its buffer"},
    {"sgd(x, x, lr=x)", "lr is [3, 4]; it must be a number or a 0-d tensor"},
    {"adamw(x, x, x, x)", "step is missing"},
    {"adamw(x, x, x, ones(4), step=1)", "v is [4]; it must be [3, 4]"},
    {"adamw(x, x, x, x, step=1, betas=[0.9, 1])", "a beta is 1"},
};

START_TEST(a_wrong_call_is_refused_with_the_values_at_fault)
{
    world_start(2, GIB);
    run("store x, i, image = ones(3, 4), zeros(3, dtype=i64), ones(2, 4, 5, 5)");
    expect_refusal(refusals[_i].program, refusals[_i].words);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("planner layers");
    TCase *tests = suite_add_case(suite, "layers");
    tcase_add_test(tests, a_transformer_block_costs_two_all_reduces_each_way);
    tcase_add_loop_test(tests, what_moves_does_not_grow_with_the_classes, 0, COUNT_OF(statistics));
    tcase_add_test(tests, a_one_hot_margin_is_made_where_the_logits_are);
    tcase_add_loop_test(tests, an_embedding_and_its_gradient_move_nothing, 0, COUNT_OF(embeddings));
    tcase_add_loop_test(tests, a_convolution_moves_neither_its_weight_nor_its_windows, 0,
                        COUNT_OF(convolutions));
    tcase_add_loop_test(tests, split_state_makes_an_update_a_reduce_scatter_and_an_all_gather, 0,
                        COUNT_OF(updates));
    tcase_add_test(tests, the_gradients_of_a_convolution_move_no_windows);
    tcase_add_test(tests, a_deep_chain_needs_no_more_memory_than_a_short_one);
    tcase_add_loop_test(tests, a_wrong_call_is_refused_with_the_values_at_fault, 0,
                        COUNT_OF(refusals));
    return suite;
}
