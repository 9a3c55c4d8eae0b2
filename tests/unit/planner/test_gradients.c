/* Where gradients are, and what computing them moves. tests/ops/ checks their values. */
#include "tests/unit/planner/world.h"

#define MLP "y = linear(gelu(linear(x, w1, b1)), w2, b2); loss = mean(square(y));"

START_TEST(a_split_pair_of_layers_costs_one_all_reduce_each_way)
{
    world_start(4, GIB);
    run("store x, b2 = ones(2, 5, 64), ones(64);"
        "store w1, b1 = ones(250, 64, placement=shard(0)), ones(250, placement=shard(0));"
        "store w2 = ones(64, 250, placement=shard(1))");
    ck_assert_str_eq(launches_of(plan_of(MLP "return loss")), "all_reduce");
    ck_assert_str_eq(launches_of(run(MLP "store d1, e1, d2, e2 = grad(loss, w1, b1, w2, b2)")),
                     "all_reduce");
    ck_assert_str_eq(stored("d1")->placement->text, "shard(0)");
    ck_assert_str_eq(stored("d2")->placement->text, "shard(1)");
    const struct plan *plan = plan_of(MLP "dx, d1, d2 = grad(loss, x, w1, w2); store w1 = w1 - d1;"
                                          "store x = x - dx");
    ck_assert_str_eq(launches_of(plan), "all_reduce all_reduce");
    ck_assert_int_eq(plan->bytes_moved, 2 * 6 * (2 * 5 * 64 * 4LL));
}
END_TEST

/* x is [8, 6] and w is [4, 6], on a 2x2 mesh. */
static const struct {
    const char *x, *w, *loss, *gradient, *launches;
} places[] = {
    {"shard(0)", "replicate", "mean(linear(x, w))", "partial(sum)", ""},
    {"shard(0)", "replicate", "sum(linear(x, w)) + sum(tanh(x @ transpose(w)))", "partial(sum)",
     ""},
    {"shard(0)", "replicate", "sum(linear(cast(x, bf16), cast(w, bf16)))", "partial(sum)",
     "all_reduce"},
    {"shard(0)", "replicate", "sum(x * narrow(w, 0, 1, 1))", "partial(sum)", ""},
    {"shard(0)", "on(1)", "sum(linear(x, broadcast(w)))", "on(1)", "broadcast reduce"},
    {"shard(0)", "shard(0)", "sum(linear(x, all_gather(w)))", "shard(0)",
     "all_gather reduce_scatter"},
    {"[shard(0), replicate]", "[replicate, shard(0)]", "sum(linear(x, w))",
     "[partial(sum), shard(0)]", ""},
    {"replicate", "shard(1)", "sum(cat([x, w]))", "shard(1)", "send_receive"},
};

START_TEST(a_gradient_has_the_boxes_of_its_tensor_and_is_partial_if_it_can_be)
{
    world_start(4, GIB);
    world.group = add_group("mesh", 0, 2, 2);
    run(TEXT("store x, w = ones(8, 6, placement=%s), ones(4, 6, placement=%s)", places[_i].x,
             places[_i].w));
    const struct plan *plan = run(TEXT("store dw = grad(%s, w)", places[_i].loss));
    ck_assert_int_eq(stored("dw")->dtype, DTYPE_F32);
    ck_assert_str_eq(stored("dw")->placement->text, places[_i].gradient);
    ck_assert_str_eq(launches_of(plan), places[_i].launches);
}
END_TEST

START_TEST(partial_gradients_are_added_before_they_are_reduced)
{
    world_start(4, GIB);
    run("store x, w = ones(8, 16), ones(64, 16, placement=shard(0))");
    const struct plan *plan = plan_of("y = linear(x, w) * linear(x, w * 2) + linear(x, w * 3);"
                                      "store x = x - grad(sum(y), x)");
    ck_assert_str_eq(launches_of(plan), "all_reduce");
}
END_TEST

START_TEST(the_gradient_of_a_split_weight_never_exists_whole)
{
    world_start(8, 100 * MIB);
    run(TEXT("store w = ones(8192, 8192, placement=shard(%d)); store x = ones(2, 4, 8192)", _i));
    const struct plan *plan = plan_of("store dw = grad(sum(tanh(linear(x, w))), w)");
    ck_assert_int_le(peak_of(plan), 34 * MIB);
}
END_TEST

enum {
    SPLITS_WITHOUT_REPLICAS = 3
};

static const char *const splits[] = {"shard(0)",
                                     "shard(1)",
                                     "[shard(0), shard(1)]",
                                     "replicate",
                                     "[shard(0), replicate]",
                                     "[replicate, shard(0)]",
                                     "[replicate, shard(1)]"};

START_TEST(a_large_gradient_is_made_in_place_however_the_input_is_split)
{
    static const char *const layers[] = {"tanh(linear(x, w))", "square(x + x @ w)"};
    world_start(4, GIB);
    world.group = add_group("mesh", 0, 2, 2);
    run(TEXT("store w = ones(4096, 4096, placement=%s)", splits[_i]));
    int64_t shard = layout_shard_bytes(stored("w"), 0);
    for (size_t x = 0; x < COUNT_OF(splits); x++) {
        run(TEXT("store x = ones(16, 4096, placement=%s)", splits[x]));
        for (size_t i = 0; i < COUNT_OF(layers); i++) {
            const struct plan *plan =
                plan_of(TEXT("store dw, dx = grad(sum(%s), w, x)", layers[i]));
            ck_assert_int_le(peak_of(plan), shard + 2 * MIB);
            ck_assert_int_le(plan->bytes_moved, 8 * MIB);
        }
    }
}
END_TEST

START_TEST(the_gradient_of_a_mean_is_a_view)
{
    world_start(2, GIB);
    run("store x = ones(4096, 4096, placement=shard(0))");
    ck_assert_int_le(peak_of(plan_of("return sum(grad(mean(x), x))")), KIB);
}
END_TEST

START_TEST(a_bf16_activation_waits_for_the_backward_pass_as_bf16)
{
    world_start(1, GIB);
    run("store x = ones(512, 1024, dtype=bf16)");
    int64_t peaks[2];
    for (int i = 0; i < 2; i++)
        peaks[i] = peak_of(
            plan_of(repeated("y = x;", "y = gelu(y);", i ? 20 : 10, "store dx = grad(sum(y), x)")));
    ck_assert_int_le(peaks[1] - peaks[0], 10 * MIB);
}
END_TEST

START_TEST(a_gradient_goes_back_to_the_group_of_its_tensor)
{
    world_start(4, GIB);
    world.group = add_group("low", 0, 1, 2);
    add_group("high", 2, 1, 2);
    run("store w = ones(8, 8, placement=shard(1))");
    run("store dw = grad(sum(exp(reshard(w, shard(0), group='high'))), w)");
    ck_assert_str_eq(stored("dw")->group->name, "low");
    ck_assert_str_eq(stored("dw")->placement->text, "shard(1)");
}
END_TEST

START_TEST(a_backward_step_has_the_name_and_line_of_its_op)
{
    world_start(1, GIB);
    run("store x = ones(4)");
    const struct plan *plan = plan_of("y = gelu(x)\nstore dx = grad(y, x, grad_output=x)");
    const struct stage *last = &plan->stages[plan->stage_count - 1];
    ck_assert_str_eq(plan->stages[0].op, "gelu");
    ck_assert_str_eq(last->op, "grad of gelu");
    ck_assert_int_eq(last->line, 1);
}
END_TEST

static const struct {
    const char *text, *words;
} refusals[] = {
    {"grad(x, x)", "grad: x is [2, 3], not one number; take its sum or mean"},
    {"grad(x, x, grad_output=w)", "grad: x is [2, 3] but w is [3]; they must match"},
    {"grad(sum(x), n)", "grad: n is i64; only f64, f32, bf16 and f16 tensors have gradients"},
    {"grad(sum(n), x)", "grad: output is i64, but must be f64"},
    {"loss = sum(x); grad(loss, x, w)", "1:16: grad: loss does not depend on w"},
    {"grad(sum(detach(x) * (x > 0)), x)", "does not depend on x"},
    {"same = dropout(x, 0); grad(sum(x), same)", "does not depend on same"},
    {"loss = sum(x); store x = x + 1; grad(loss, x)", "loss does not depend on"},
    {"grad(sum(x))", "inputs is missing"},
};

START_TEST(a_gradient_that_makes_no_sense_is_refused)
{
    world_start(2, GIB);
    run("store x, w, n = ones(2, 3), ones(3), ones(3, dtype=i64)");
    expect_refusal(refusals[_i].text, refusals[_i].words);
}
END_TEST

START_TEST(a_program_says_how_many_gradients_it_returns)
{
    uint32_t count;
    struct error error;
    ck_assert(
        program_check(&(Wire__Program){.text = "return loss, grad(loss, a, b, c, grad_output=g)"},
                      &count, &error));
    ck_assert_uint_eq(count, 4);
}
END_TEST

START_TEST(the_parts_of_ops_do_not_count_towards_the_limit)
{
    world_start(1, GIB);
    run("store x = ones(4)");
    /* Over 100,000 nodes, of which the second pass needs none. */
    const char *text = repeated("y = x;", "y = gelu(y, 'tanh');", 4000, "dx = grad(sum(y), x)");
    ck_assert_uint_eq(plan_of(text)->stage_count, 0);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("planner gradients");
    TCase *tests = suite_add_case(suite, "gradients");
    tcase_add_test(tests, a_split_pair_of_layers_costs_one_all_reduce_each_way);
    tcase_add_loop_test(tests, a_gradient_has_the_boxes_of_its_tensor_and_is_partial_if_it_can_be,
                        0, COUNT_OF(places));
    tcase_add_test(tests, partial_gradients_are_added_before_they_are_reduced);
    tcase_add_loop_test(tests, the_gradient_of_a_split_weight_never_exists_whole, 0, 2);
    tcase_add_loop_test(tests, a_large_gradient_is_made_in_place_however_the_input_is_split, 0,
                        SPLITS_WITHOUT_REPLICAS);
    tcase_add_test(tests, the_gradient_of_a_mean_is_a_view);
    tcase_add_test(tests, a_bf16_activation_waits_for_the_backward_pass_as_bf16);
    tcase_add_test(tests, a_gradient_goes_back_to_the_group_of_its_tensor);
    tcase_add_test(tests, a_backward_step_has_the_name_and_line_of_its_op);
    tcase_add_loop_test(tests, a_gradient_that_makes_no_sense_is_refused, 0, COUNT_OF(refusals));
    tcase_add_test(tests, a_program_says_how_many_gradients_it_returns);
    tcase_add_test(tests, the_parts_of_ops_do_not_count_towards_the_limit);
    return suite;
}
