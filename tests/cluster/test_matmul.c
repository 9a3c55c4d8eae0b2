/* matmul and linear. */
#include <inttypes.h>

#include "tests/cluster/support/calls.h"

static double product_tolerance(const struct operand *x, const struct operand *w)
{
    double inner = (double)x->value.shape.extent[x->value.shape.dims - 1];
    return inner * (2 * dtype_epsilon(x->value.dtype) * x->bound * w->bound +
                    x->tolerance * w->bound + w->tolerance * x->bound);
}

static void expect_result(const char *what, const char *text, enum dtype dtype,
                          struct array expected, double tolerance)
{
    struct outcome outcome = TRY(text);
    ck_assert_msg(outcome.status == TSHARD_OK, "%s; %s: %s", what, text, outcome.message);
    expect_close(TEXT("%s; %s", what, text), only_result(outcome), dtype, expected, tolerance);
}

static void expect_product(const struct operand *x, const struct operand *w)
{
    expect_result(TEXT("%s; %s", x->text, w->text),
                  random_between(0, 1) ? "return x @ w" : "return matmul(x, w)", x->value.dtype,
                  reference_matmul(x->value, w->value), product_tolerance(x, w));
}

/* A vector, a matrix, or a batch of matrices that broadcasts to `batch`. */
static struct shape random_side(const int64_t batch[2], int64_t rows, int64_t columns,
                                int64_t inner)
{
    int dims = (int)PICK(((int[]){1, 2, 2, 3, 3, 4}));
    if (dims == 1)
        return SHAPE(inner);
    struct shape shape = SHAPE(rows, columns);
    for (int dim = 1; dim >= 0 && shape.dims < dims; dim--)
        shape = shape_stacked(random_between(0, 3) ? batch[dim] : 1, shape);
    return shape;
}

static void check_matmul(const struct group *group)
{
    enum dtype dtype = random_arithmetic_dtype();
    int64_t batch[2] = {random_between(1, 3), random_extent() % 6}, inner = random_extent();
    struct shape left = random_side(batch, random_extent(), inner, inner);
    struct shape right = random_side(batch, inner, random_extent(), inner);
    struct operand x = operand_random(group, "x", dtype, left, occasional_reduction());
    struct operand w = operand_random(group, "w", dtype, right, occasional_reduction());
    expect_product(&x, &w);
}

static void check_linear(const struct group *group)
{
    enum dtype dtype = random_arithmetic_dtype();
    struct shape shape = random_shape(1, 3);
    int64_t inner = shape.extent[shape.dims - 1], outputs = random_extent();
    struct operand x = operand_random(group, "x", dtype, shape, occasional_reduction());
    struct operand w =
        operand_random(group, "w", dtype, SHAPE(outputs, inner), occasional_reduction());
    struct operand b = operand_random(group, "b", dtype, SHAPE(outputs), occasional_reduction());
    const char *what = TEXT("%s; %s; %s", x.text, w.text, b.text);
    struct array product = reference_matmul(x.value, reference_transpose(w.value, 0, 1));
    double tolerance = product_tolerance(&x, &w);
    expect_result(what, "return linear(x, w)", dtype, product, tolerance);
    expect_result(what,
                  random_between(0, 1) ? "return linear(x, w, b)" : "return linear(x, w, bias=b)",
                  dtype, reference_arithmetic('+', product, b.value),
                  tolerance + 4 * dtype_epsilon(dtype) * b.bound + b.tolerance);
}

START_TEST(products_match_the_reference_in_any_placement)
{
    const struct group *groups[2];
    random_seed(300 + _i);
    cluster_share_with_mesh(cluster_size(_i), groups);
    for (int i = 0; i < random_cases(90); i++) {
        check_matmul(PICK(groups));
        check_matmul(PICK(groups));
        check_linear(PICK(groups));
    }
}
END_TEST

enum {
    PLACEMENT_KINDS = 7
};

static struct operand matrix_of_kind(const struct group *group, const char *name, enum dtype dtype,
                                     struct shape shape, int kind)
{
    struct layout layouts[PLACEMENT_KINDS] = {
        layout_replicate(group, shape),
        layout_on(group, shape, 0),
        layout_on(group, shape, group->size - 1),
        layout_shard(group, shape, 0),
        layout_shard(group, shape, 1),
        layout_partial(group, shape, REDUCTION_SUM),
        layout_partial(group, shape, REDUCTION_MAX),
    };
    if (layouts[kind].reduction)
        return operand_partial(group, name, array_exact(dtype, shape_stacked(group->size, shape)),
                               layouts[kind]);
    return operand_plain(group, name, array_random(dtype, shape), layouts[kind]);
}

START_TEST(every_pair_of_placements_works_in_every_type)
{
    random_seed(310);
    const struct group *all = cluster_share(3);
    for (enum dtype dtype = DTYPE_F64; dtype <= DTYPE_I32; dtype++) {
        for (int left = 0; left < PLACEMENT_KINDS; left++) {
            struct operand x = matrix_of_kind(all, "x", dtype, SHAPE(5, 7), left);
            for (int right = 0; right < PLACEMENT_KINDS; right++) {
                struct operand w = matrix_of_kind(all, "w", dtype, SHAPE(7, 4), right);
                expect_product(&x, &w);
            }
        }
    }
}
END_TEST

START_TEST(a_big_weight_is_not_moved_for_a_small_input)
{
    static const char *const weights[] = {"shard(0)", "shard(1)", "on(1)", "replicate",
                                          "[shard(0), shard(1)]"};
    static const char *const inputs[] = {"replicate", "on(0)", "shard(0)", "shard(1)"};
    random_seed(320);
    cluster_share(4);
    const struct group *mesh = GROUP("mesh", SHAPE(2, 2), 0, 1, 2, 3);
    struct array x = array_random(DTYPE_F32, SHAPE(2, 515));
    struct array w = array_random(DTYPE_F32, SHAPE(1031, 515));
    struct array expected = reference_matmul(x, reference_transpose(w, 0, 1));
    for (size_t i = 0; i < COUNT_OF(weights); i++) {
        put(mesh, "w", w, weights[i]);
        for (size_t j = 0; j < COUNT_OF(inputs); j++) {
            const char *what = TEXT("w in %s, x in %s", weights[i], inputs[j]);
            struct outcome outcome =
                RUN("return linear(x, w), x @ transpose(w, 0, 1)", mesh, {{"x", x, inputs[j]}});
            ck_assert_msg(outcome.bytes_moved < (int64_t)array_bytes(w) / 8,
                          "%s: %" PRId64 " bytes moved", what, outcome.bytes_moved);
            expect_close(what, outcome.results[0], DTYPE_F32, expected, 1e-4);
            expect_close(what, outcome.results[1], DTYPE_F32, expected, 1e-4);
        }
    }
}
END_TEST

/* A back end may repack a resident weight for its GEMM. No other reader may notice. */
START_TEST(a_weight_is_unchanged_by_being_multiplied_often)
{
    static const enum dtype dtypes[] = {DTYPE_F32, DTYPE_BF16};
    random_seed(330);
    const struct group *all = cluster_share(2);
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        struct array w = array_random(dtypes[i], SHAPE(1205, 600));
        struct array transposed = reference_transpose(w, 0, 1);
        put(all, "w", w, "shard(0)");
        for (int call = 0; call < 5; call++) {
            struct array x = array_random(dtypes[i], SHAPE(call == 3 ? 9 : 2, 600));
            expect_close("linear", EVALUATE("return linear(x, w)", NULL, {{"x", x}}), dtypes[i],
                         reference_matmul(x, transposed), 2e-4 + 32 * dtype_epsilon(dtypes[i]));
        }
        expect_sharded("w", all, 0, w);
        expect_bytes("moved", EVALUATE("return reshard(w, shard(1))"), w);
        expect_equal("scaled", EVALUATE("return w * 1"), w);
    }
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("matmul");
    TCase *tests = cluster_add_case(suite, "matmul");
    cluster_add_sized_test(tests, products_match_the_reference_in_any_placement);
    tcase_add_test(tests, every_pair_of_placements_works_in_every_type);
    tcase_add_test(tests, a_big_weight_is_not_moved_for_a_small_input);
    tcase_add_test(tests, a_weight_is_unchanged_by_being_multiplied_often);
    return suite;
}
