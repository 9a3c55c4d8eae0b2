/* Each pass alone: what it makes of the result of the pass before. */
#include <string.h>

#include "tests/unit/planner/world.h"

static const char *listing_of(const char *pass, const char *text)
{
    struct error error = {0};
    request.text = arena_string(&scratch, text);
    request.pass = arena_string(&scratch, pass);
    const char *listing = program_listing(&scratch, &world, &request, &error);
    request.pass = "";
    ck_assert_msg(listing, "%s: %s", text, error.message);
    return listing;
}

static void start(void)
{
    world_start(2, GIB);
    run("store w, x = ones(6, 4, placement=shard(1)), ones(3, 4, placement=replicate)");
}

START_TEST(the_syntax_shows_precedence_and_needs_no_tensors)
{
    start();
    ck_assert_str_eq(listing_of("syntax", "y, `a b` = -a + 2 * b @ c, f(1.0, k='s')\n\nreturn [y]"),
                     "  1: y, a b = ((-a) + (2 * b @ c)), f(1.0, k=\"s\")\n"
                     "  3: return [y]\n");
}
END_TEST

START_TEST(the_graph_has_shapes_and_factors_and_no_dead_nodes)
{
    start();
    ck_assert_str_eq(listing_of("graph", "unused = exp(x)\nreturn relu(linear(x, w))"),
                     "     %1 f32[3, 4] = stored `x`()\n"
                     "     %2 f32[6, 4] = stored `w`()\n"
                     "  2: %3 f32[3, 6] = linear(%1, %2)  *mk,nk->*mn\n"
                     "  2: %4 f32[3, 6] = maximum(%3, 0)  *,*,*->*\n"
                     "  2: return([%4])\n");
}
END_TEST

START_TEST(the_graph_does_not_depend_on_placements)
{
    static const char text[] = "return grad(sum(softmax(linear(x, w), 1)), w)";
    start();
    const char *before = listing_of("graph", text);
    run("store w = reshard(w, shard(0))");
    ck_assert_str_eq(listing_of("graph", text), before);
}
END_TEST

START_TEST(placement_puts_a_reshard_where_an_op_needs_one)
{
    start();
    ck_assert_str_eq(listing_of("placement", "store y = relu(linear(x, w))"),
                     "     %1 f32[3, 4] replicate = stored `x`()\n"
                     "     %2 f32[6, 4] shard(1) = stored `w`()\n"
                     "  1: %3 f32[3, 4] shard(1) = reshard(%1)\n"
                     "  1: %4 f32[3, 6] partial(sum) = linear(%3, %2)\n"
                     "  1: %5 f32[3, 6] replicate = reshard(%4)\n"
                     "  1: %6 f32[3, 6] replicate = maximum(%5)\n"
                     "  1: store `y`(%6)\n");
}
END_TEST

START_TEST(the_steps_are_one_for_each_op_until_fusion_joins_them)
{
    static const char text[] = "store y = exp(w) + 1";
    start();
    const char *steps = "  1: b1 f32[6, 2] = formula(b0 f32[6, 2])\n"
                        "  1: b2 f32[6, 2] = formula(b1 f32[6, 2])  releases b1\n";
    ck_assert_str_eq(listing_of("steps", text),
                     TEXT("rank 0, with a peak of 96 bytes\n%srank 1, with a peak of 96 bytes\n%s",
                          steps, steps));
    steps = "  1: b1 f32[6, 2] = formula(b0 f32[6, 2])\n";
    ck_assert_str_eq(listing_of("fusion", text),
                     TEXT("rank 0, with a peak of 48 bytes\n%srank 1, with a peak of 48 bytes\n%s",
                          steps, steps));
}
END_TEST

/* Each has two tensors of these sizes, `a` and `b`, and a vector `c`. */
static const struct {
    const char *op, *arguments, *a, *b, *c;
} whole_ops[] = {
    {"softmax", "a, 1", "4, 6, 2", "1", "1"},
    {"log_softmax", "a, -1", "4, 6, 2", "1", "1"},
    {"normalize", "a, dim=[0, 2]", "4, 6, 2", "1", "1"},
    {"layer_norm", "a, [6, 2], b, b", "4, 6, 2", "6, 2", "1"},
    {"rms_norm", "a, 2, c", "4, 6, 2", "1", "2"},
    {"batch_norm", "a, none, none, c, c, true", "4, 6, 2", "1", "6"},
    {"batch_norm", "a, c, c, c", "4, 6, 2", "1", "6"},
    {"scaled_dot_product_attention", "a, b, b, is_causal=true", "2, 4, 6, 2", "2, 4, 8, 2", "1"},
    {"scaled_dot_product_attention", "a, b, b, c", "2, 4, 6, 2", "4, 8, 2", "8"},
    {"scaled_dot_product_attention", "a, b, b, enable_gqa=true", "2, 4, 6, 2", "2, 2, 8, 2", "1"},
    {"conv2d", "a, b, c", "2, 4, 6, 6", "6, 4, 3, 3", "6"},
    {"conv2d", "a, b", "2, 4, 6, 6", "6, 4, 3, 3", "1"},
    {"conv2d", "a, b, groups=2", "2, 4, 6, 6", "6, 2, 3, 3", "1"},
};

static const char *placement_of(int dim, const char *sizes)
{
    int dims = 1;
    for (const char *at = sizes; *at; at++)
        dims += *at == ',';
    return dim < dims ? TEXT("shard(%d)", dim) : "replicate";
}

START_TEST(an_op_stays_one_node_only_where_it_needs_no_traffic)
{
    const char *op = whole_ops[_i].op;
    int split_and_whole = 0, in_parts = 0;
    for (int choice = 0; choice < 5 * 5 * 2; choice++) {
        world_start(2, GIB);
        run(TEXT("store a, b, c = ones(%s, placement=%s), ones(%s, placement=%s), ones(%s, "
                 "placement=%s)",
                 whole_ops[_i].a, placement_of(choice % 5, whole_ops[_i].a), whole_ops[_i].b,
                 placement_of(choice / 5 % 5, whole_ops[_i].b), whole_ops[_i].c,
                 placement_of(choice / 25, whole_ops[_i].c)));
        const char *text = TEXT("store y = %s(%s)", op, whole_ops[_i].arguments);
        const char *call = TEXT(" = %s(", op);
        ck_assert_ptr_nonnull(strstr(listing_of("graph", text), call));
        const char *placed = listing_of("placement", text);
        bool is_whole = strstr(placed, call);
        ck_assert_msg(!is_whole || plan_of(text)->launches == 0, "%s", placed);
        split_and_whole += is_whole && stored("a")->placement->cell_count > 1;
        in_parts += !is_whole;
    }
    ck_assert_int_gt(split_and_whole, 0);
    ck_assert_int_gt(in_parts, 0);
}
END_TEST

START_TEST(a_listing_has_a_limit)
{
    start();
    const char *listing = listing_of("graph", repeated("return x", " + x", 99000, ""));
    ck_assert_uint_lt(strlen(listing), 4 * MIB + 100);
    ck_assert_ptr_nonnull(strstr(listing, "*->*\n(the rest is left out"));
}
END_TEST

START_TEST(an_unknown_pass_is_refused)
{
    start();
    struct error error = {0};
    request.pass = "lower";
    ck_assert_ptr_null(program_listing(&scratch, &world, &request, &error));
    ck_assert_ptr_nonnull(strstr(error.message, "no pass \"lower\"; use syntax, graph"));
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("planner passes");
    TCase *tests = suite_add_case(suite, "passes");
    tcase_add_test(tests, the_syntax_shows_precedence_and_needs_no_tensors);
    tcase_add_test(tests, the_graph_has_shapes_and_factors_and_no_dead_nodes);
    tcase_add_test(tests, the_graph_does_not_depend_on_placements);
    tcase_add_test(tests, placement_puts_a_reshard_where_an_op_needs_one);
    tcase_add_test(tests, the_steps_are_one_for_each_op_until_fusion_joins_them);
    tcase_add_loop_test(tests, an_op_stays_one_node_only_where_it_needs_no_traffic, 0,
                        COUNT_OF(whole_ops));
    tcase_add_test(tests, a_listing_has_a_limit);
    tcase_add_test(tests, an_unknown_pass_is_refused);
    return suite;
}
