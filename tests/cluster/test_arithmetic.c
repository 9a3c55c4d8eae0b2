/* + - * /, with PyTorch's broadcasting and type promotion. */
#include <math.h>

#include "tests/cluster/support/calls.h"

static const char symbols[] = {'+', '-', '*', '/'};

/* torch.result_type of two tensors. */
static enum dtype promote(struct array x, struct array y)
{
    if (dtype_is_float(x.dtype) != dtype_is_float(y.dtype))
        return dtype_is_float(x.dtype) ? x.dtype : y.dtype;
    if ((x.shape.dims == 0) != (y.shape.dims == 0))
        return x.shape.dims ? x.dtype : y.dtype;
    if (x.dtype != y.dtype && dtype_size(x.dtype) == dtype_size(y.dtype))
        return DTYPE_F32;
    return dtype_size(x.dtype) > dtype_size(y.dtype) ? x.dtype : y.dtype;
}

static struct shape random_broadcastable(struct shape full)
{
    int dropped = random_between(0, 2) == 0 ? (int)random_between(0, full.dims) : 0;
    struct shape shape = {full.dims - dropped};
    for (int dim = 0; dim < shape.dims; dim++)
        shape.extent[dim] = random_between(0, 4) == 0 ? 1 : full.extent[dropped + dim];
    return shape;
}

/* Its elements are 1 or more, so a quotient is as well conditioned as a product. */
static struct operand random_divisor(const struct group *group, enum dtype dtype,
                                     struct shape shape, enum reduction reduction)
{
    struct array value = array_zeros(dtype, reduction ? shape_stacked(group->size, shape) : shape);
    for (int64_t i = 0; i < array_numbers(value); i++)
        array_set(value, i, reduction ? (double)random_between(1, 2) : 3 + 2 * random_real());
    return (reduction ? operand_partial : operand_plain)(group, "y", value,
                                                         layout_random(group, shape, reduction));
}

/* Sums of contributions round in the operand's own type, which may be coarser than the result. */
static double operand_error(const struct operand *operand, enum dtype result)
{
    if (!operand->layout.reduction)
        return dtype_epsilon(result) * operand->bound;
    return 2 * dtype_epsilon(result) * operand->bound + operand->tolerance;
}

static void expect_arithmetic(const char *expression, char symbol, const struct operand *x,
                              const struct operand *y, enum dtype dtype)
{
    if (symbol == '/' && !dtype_is_float(dtype))
        dtype = DTYPE_F32;
    double tolerance = operand_error(x, dtype) + operand_error(y, dtype);
    if (symbol == '*' || symbol == '/')
        tolerance = operand_error(x, dtype) * y->bound + operand_error(y, dtype) * x->bound;
    const char *what = TEXT("%s; %s; %s", x->text, y->text, expression);
    struct outcome outcome = TRY(TEXT("return %s", expression));
    ck_assert_msg(outcome.status == TSHARD_OK, "%s: %s", what, outcome.message);
    expect_close(what, only_result(outcome), dtype,
                 reference_cast(reference_arithmetic(symbol, x->value, y->value), dtype),
                 tolerance);
}

static void check_two_tensors(const struct group *group)
{
    char symbol = PICK(symbols);
    struct shape full = random_shape(0, 4);
    for (int dim = 2; dim < full.dims; dim++)
        full.extent[dim] %= 6;
    enum dtype dtype = random_arithmetic_dtype();
    enum reduction reduction = occasional_reduction();
    struct operand x = operand_random(group, "x", dtype, random_broadcastable(full), reduction);
    if (random_between(0, 1))
        dtype = random_arithmetic_dtype();
    if (random_between(0, 1))
        reduction = occasional_reduction();
    struct shape shape = random_broadcastable(full);
    struct operand y = symbol == '/' ? random_divisor(group, dtype, shape, reduction)
                                     : operand_random(group, "y", dtype, shape, reduction);
    expect_arithmetic(TEXT("x %c y", symbol), symbol, &x, &y, promote(x.value, y.value));
}

/* A number never widens a tensor, except that a fraction makes an integer one f32. */
static void check_tensor_and_number(const struct group *group)
{
    static const double numbers[] = {2, -3, 7, 1.5, -2.25};
    char symbol = PICK(symbols);
    double value = PICK(numbers);
    struct operand number = {ARRAY(DTYPE_F64, SCALAR, value), .text = "a number",
                             .bound = fabs(value)};
    enum dtype dtype = random_arithmetic_dtype();
    enum dtype result = dtype_is_float(dtype) || value == trunc(value) ? dtype : DTYPE_F32;
    enum reduction reduction = random_between(0, 1) ? random_reduction() : REDUCTION_NONE;
    struct shape shape = random_shape(0, 3);
    if (random_between(0, 1)) {
        struct operand x = operand_random(group, "x", dtype, shape, reduction);
        expect_arithmetic(TEXT("x %c %g", symbol, value), symbol, &x, &number, result);
    } else {
        struct operand y = random_divisor(group, dtype, shape, reduction);
        expect_arithmetic(TEXT("%g %c y", value, symbol), symbol, &number, &y, result);
    }
}

START_TEST(arithmetic_matches_the_reference_in_any_placement)
{
    const struct group *groups[2];
    random_seed(200 + _i);
    cluster_share_with_mesh(cluster_size(_i), groups);
    for (int i = 0; i < random_cases(150); i++) {
        check_two_tensors(PICK(groups));
        check_tensor_and_number(PICK(groups));
    }
}
END_TEST

START_TEST(operators_bind_as_in_python)
{
    static const struct {
        const char *expression;
        double value;
    } cases[] = {
        {"x + x * x", 20},   {"(x + x) * x", 32}, {"x - 1 - 2", 1},     {"x / 2 / 4", 0.5},
        {"-x + 1", -3},      {"x - -x", 8},       {"2 * 3 + x", 10},    {"1 / 2 * x", 2},
        {"x * 1e-1 * 5", 2}, {"x / 0", INFINITY}, {"(x - 4) / 0", NAN},
    };
    cluster_share(1);
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_close(cases[i].expression,
                     EVALUATE(TEXT("x = tensor(4); return %s", cases[i].expression)), DTYPE_F32,
                     ARRAY(DTYPE_F64, SCALAR, cases[i].value), 1e-6);
}
END_TEST

START_TEST(operands_that_are_placed_alike_move_nothing)
{
    const struct group *all = cluster_share(3);
    struct array x = array_exact(DTYPE_F32, SHAPE(10, 7)), row = array_exact(DTYPE_F32, SHAPE(7));
    put(all, "x", x, "shard(1)");
    put(all, "row", row, "replicate");
    ck_assert_int_eq(RUN("store y = x * x + row").bytes_moved, 0);
    struct array y = reference_arithmetic('+', reference_arithmetic('*', x, x), row);
    expect_sharded("y", all, 1, reference_cast(y, DTYPE_F32));
}
END_TEST

START_TEST(only_sums_and_floating_averages_stay_partial_when_scaled_or_added)
{
    static const struct {
        enum dtype dtype;
        enum reduction reduction;
        bool stays;
    } cases[] = {
        {DTYPE_F32, REDUCTION_SUM, true},  {DTYPE_I32, REDUCTION_SUM, true},
        {DTYPE_F32, REDUCTION_AVG, true},  {DTYPE_I32, REDUCTION_AVG, false},
        {DTYPE_F32, REDUCTION_MAX, false}, {DTYPE_F32, REDUCTION_PROD, false},
    };
    const struct group *all = cluster_share(4);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        enum dtype dtype = cases[i].dtype;
        struct layout layout = layout_partial(all, SHAPE(9), cases[i].reduction);
        struct operand p = operand_partial(all, "p", array_exact(dtype, SHAPE(4, 9)), layout);
        struct operand q = operand_partial(all, "q", array_exact(dtype, SHAPE(4, 9)), layout);
        struct outcome outcome = RUN(TEXT("keep r%zu = p * -3 + q", i));
        ck_assert_msg((outcome.bytes_moved == 0) == cases[i].stays, "%s", p.text);
        struct array scaled = reference_arithmetic('*', p.value, ARRAY(DTYPE_F64, SCALAR, -3));
        expect_close(p.text, get(TEXT("r%zu", i)), dtype,
                     reference_arithmetic('+', scaled, q.value), 0);
    }
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("arithmetic");
    TCase *tests = cluster_add_case(suite, "arithmetic");
    cluster_add_sized_test(tests, arithmetic_matches_the_reference_in_any_placement);
    tcase_add_test(tests, operators_bind_as_in_python);
    tcase_add_test(tests, operands_that_are_placed_alike_move_nothing);
    tcase_add_test(tests, only_sums_and_floating_averages_stay_partial_when_scaled_or_added);
    return suite;
}
