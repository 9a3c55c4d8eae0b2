/* The elementwise ops that are one operation of a formula, and cast. On numbers alone they are
 * worked out at once, as in Python but for the width of integers. */
#include <inttypes.h>
#include <math.h>

#include "daemon/planner/placement/formula.h"

enum {
    SWAPPED = 1 << 8 /* in a variant: a > b is b < a */
};

static bool infer_cast(struct builder *builder, struct node *node)
{
    const struct tensor *input = node->arguments[0].tensor;
    enum dtype dtype = node->arguments[1].dtype;
    if (dtype == input->layout.dtype)
        return true;
    if (!dtype_is_real(input->layout.dtype) || !dtype_is_real(dtype))
        return fail(builder->error, ERROR_INVALID,
                    "cannot convert %s from %s to %s; only real types can be cast",
                    tensor_label(input, "the input"), dtype_name(input->layout.dtype),
                    dtype_name(dtype));
    return node_add_result(builder, node, dtype, &input->layout.shape);
}

static bool lower_cast(struct builder *builder, struct node *node)
{
    node_set_result(node, 0,
                    tensor_cast(builder, node->arguments[0].tensor, node->arguments[1].dtype));
    return true;
}

static double fold_reals(enum operation operation, double a, double b)
{
    static double (*const functions[OPERATION_COUNT])(double) = {
        [OPERATION_ABS] = fabs,  [OPERATION_SQRT] = sqrt, [OPERATION_EXP] = exp,
        [OPERATION_LOG] = log,   [OPERATION_COS] = cos,   [OPERATION_SIN] = sin,
        [OPERATION_ACOS] = acos, [OPERATION_TANH] = tanh, [OPERATION_ERF] = erf};
    const double results[OPERATION_COUNT] = {[OPERATION_ADD] = a + b,
                                             [OPERATION_SUBTRACT] = a - b,
                                             [OPERATION_MULTIPLY] = a * b,
                                             [OPERATION_DIVIDE] = a / b,
                                             [OPERATION_MAXIMUM] = a > b || isnan(a) ? a : b,
                                             [OPERATION_MINIMUM] = a < b || isnan(a) ? a : b,
                                             [OPERATION_EQUAL] = a == b,
                                             [OPERATION_NOT_EQUAL] = a != b,
                                             [OPERATION_LESS] = a < b,
                                             [OPERATION_LESS_EQUAL] = a <= b};
    if (operation == OPERATION_POWER)
        return pow(a, b);
    return functions[operation] ? functions[operation](a) : results[operation];
}

static bool fold_power(int64_t base, int64_t exponent, int64_t *power)
{
    for (*power = 1; exponent > 0; exponent /= 2)
        if ((exponent % 2 && __builtin_mul_overflow(*power, base, power)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            return false;
    return true;
}

/* False if the result does not fit. */
static bool fold_integers(enum operation operation, int64_t a, int64_t b, int64_t *result)
{
    switch (operation) {
    case OPERATION_ABS:
        return !__builtin_mul_overflow(a, a < 0 ? -1 : 1, result);
    case OPERATION_ADD:
        return !__builtin_add_overflow(a, b, result);
    case OPERATION_SUBTRACT:
        return !__builtin_sub_overflow(a, b, result);
    case OPERATION_MULTIPLY:
        return !__builtin_mul_overflow(a, b, result);
    case OPERATION_POWER:
        return fold_power(a, b, result);
    case OPERATION_MAXIMUM:
    case OPERATION_MINIMUM:
        *result = (operation == OPERATION_MAXIMUM ? max64 : min64)(a, b);
        return true;
    default:
        *result = fold_reals(operation, (a > b) - (a < b), 0) != 0;
        return true;
    }
}

/* Leaves the value as argument 0. */
static bool fold(struct node *node, enum operation operation, struct error *error)
{
    struct value *arguments = node->arguments;
    const struct number a = arguments[0].number;
    const struct number b = arguments[operation_arguments(operation) > 1].number;
    enum dtype dtype = common_type(operation, arguments);
    int64_t integer;
    if (operation == OPERATION_WHERE)
        arguments[0] = arguments[a.real != 0 ? 1 : 2];
    else if (dtype_is_float(dtype) || (operation == OPERATION_POWER && b.integer < 0))
        arguments[0] = value_of_real(fold_reals(operation, a.real, b.real));
    else if (fold_integers(operation, a.integer, b.integer, &integer))
        arguments[0] = value_of_integer(integer);
    else
        return fail(error, ERROR_INVALID,
                    "%" PRId64 " %s %" PRId64 " does not fit in 64 bits; add .0 for a real number",
                    a.integer, node->op->name, b.integer);
    if (operation_compares(operation) ||
        (dtype == DTYPE_BOOL && (operation == OPERATION_MAXIMUM || operation == OPERATION_MINIMUM)))
        arguments[0] = value_of_boolean(arguments[0].number.real != 0);
    return true;
}

static bool broadcast_operands(const struct node *node, int count, struct shape *shape,
                               struct error *error)
{
    *shape = (struct shape){0};
    for (int i = 0; i < count; i++) {
        if (node->arguments[i].kind != VALUE_TENSOR)
            continue;
        const struct tensor *own = node->arguments[i].tensor;
        const char *label = tensor_label(own, node->op->parameters[i].name);
        if (!require_computable(own, label, error))
            return false;
        struct shape joint;
        for (int j = 0; j < i; j++) {
            const struct tensor *other = node->arguments[j].tensor;
            if (node->arguments[j].kind == VALUE_TENSOR &&
                !broadcast_shapes(&other->layout.shape, &own->layout.shape, &joint))
                return fail(
                    error, ERROR_INVALID,
                    "%s is %s but %s is %s; counting from the last, their dims must match or be 1",
                    tensor_label(other, node->op->parameters[j].name),
                    shape_text(&other->layout.shape).text, label,
                    shape_text(&own->layout.shape).text);
        }
        broadcast_shapes(shape, &own->layout.shape, &joint);
        *shape = joint;
    }
    return true;
}

static bool is_boolean_tensor(const struct value *value)
{
    return value->kind == VALUE_TENSOR && value->tensor->layout.dtype == DTYPE_BOOL;
}

static bool check_types(enum operation operation, const struct value *operands, struct error *error)
{
    if (operation == OPERATION_WHERE && operands[0].kind == VALUE_TENSOR &&
        !is_boolean_tensor(&operands[0]))
        return fail(error, ERROR_INVALID, "%s is %s, but must be bool; compare it, as in x != 0",
                    tensor_label(operands[0].tensor, "the condition"),
                    dtype_name(operands[0].tensor->layout.dtype));
    if (operation == OPERATION_SUBTRACT && common_type(operation, operands) == DTYPE_BOOL)
        return fail(error, ERROR_INVALID,
                    "both sides are bool; use logical_xor or logical_not, or cast one");
    if (operation == OPERATION_POWER && operands[1].kind == VALUE_NUMBER &&
        operands[1].number.real < 0 && !dtype_is_float(common_type(operation, operands)))
        return fail(error, ERROR_INVALID,
                    "integers have no negative powers; add .0 to the exponent for a real result");
    return true;
}

static enum operation operation_of(const struct node *node)
{
    return node->op->variant & ~SWAPPED;
}

static bool infer_operation(struct builder *builder, struct node *node)
{
    enum operation operation = operation_of(node);
    struct value *arguments = node->arguments;
    struct shape shape;
    if (!broadcast_operands(node, operation_arguments(operation), &shape, builder->error))
        return false;
    if (node->op->variant & SWAPPED) {
        const struct value left = arguments[0];
        arguments[0] = arguments[1];
        arguments[1] = left;
    }
    bool has_tensor = false;
    for (int i = 0; i < operation_arguments(operation); i++)
        has_tensor |= arguments[i].kind == VALUE_TENSOR;
    if (!has_tensor)
        return fold(node, operation, builder->error);
    enum dtype dtype =
        operation_compares(operation) ? DTYPE_BOOL : common_type(operation, arguments);
    return check_types(operation, arguments, builder->error) &&
           node_add_result(builder, node, dtype, &shape);
}

/* PyTorch takes these two powers as roots, which differ from pow() at -inf and -0. */
static bool infer_power(struct builder *builder, struct node *node)
{
    const struct value *exponent = &node->arguments[1];
    if (node->arguments[0].kind != VALUE_TENSOR || exponent->kind != VALUE_NUMBER ||
        fabs(exponent->number.real) != 0.5)
        return infer_operation(builder, node);
    node->definition = "if(exponent > 0, sqrt(input), rsqrt(input))";
    return true;
}

static bool lower_operation(struct builder *builder, struct node *node)
{
    node_set_result(
        node, 0,
        lower_elementwise(builder, operation_of(node), node_layout(node, 0), node->arguments));
    return true;
}

// clang-format off
#define OPERAND(name, text) {name, PARAMETER_OPERAND, .gradient = (text)}
#define SIDES(left, right) {OPERAND("the left side", left), OPERAND("the right side", right)}
#define PAIR(input, other) {OPERAND("input", input), OPERAND("other", other)}
#define INPUT(text) {OPERAND("input", text)}
#define AS(operation) infer_operation, lower_operation, OPERATION_##operation

const struct op elementwise_ops[] = {
    {"+", SIDES("grad", "grad"), AS(ADD)},
    {"-", SIDES("grad", "-grad"), AS(SUBTRACT)},
    {"*", SIDES("grad * `the right side`", "grad * `the left side`"), AS(MULTIPLY)},
    {"/",
     SIDES("grad / `the right side`",
           "-grad * (`the left side` / `the right side` / `the right side`)"),
     AS(DIVIDE), .widens = true},
    {"==", SIDES(NULL, NULL), AS(EQUAL)},
    {"!=", SIDES(NULL, NULL), AS(NOT_EQUAL)},
    {"<", SIDES(NULL, NULL), AS(LESS)},
    {"<=", SIDES(NULL, NULL), AS(LESS_EQUAL)},
    {">", SIDES(NULL, NULL), AS(LESS) | SWAPPED},
    {">=", SIDES(NULL, NULL), AS(LESS_EQUAL) | SWAPPED},
    {"eq", PAIR(NULL, NULL), AS(EQUAL)},
    {"ne", PAIR(NULL, NULL), AS(NOT_EQUAL)},
    {"lt", PAIR(NULL, NULL), AS(LESS)},
    {"le", PAIR(NULL, NULL), AS(LESS_EQUAL)},
    {"gt", PAIR(NULL, NULL), AS(LESS) | SWAPPED},
    {"ge", PAIR(NULL, NULL), AS(LESS_EQUAL) | SWAPPED},
    {"abs", INPUT("where(input > 0, grad, where(input < 0, -grad, grad * 0))"), AS(ABS)},
    {"sqrt", INPUT("grad / (2 * result)"), AS(SQRT)},
    {"exp", INPUT("grad * result"), AS(EXP)},
    {"log", INPUT("grad / input"), AS(LOG)},
    {"cos", INPUT("-grad * sin(input)"), AS(COS), .widens = true},
    {"sin", INPUT("grad * cos(input)"), AS(SIN), .widens = true},
    {"acos", INPUT("-grad / sqrt(1 - input * input)"), AS(ACOS), .widens = true},
    {"tanh", INPUT("grad * (1 - result * result)"), AS(TANH), .widens = true},
    {"erf", INPUT("grad * 1.1283791670955126 * exp(-input * input)"), AS(ERF), .widens = true},
    {"pow",
     {OPERAND("input", "where(exponent == 0, 0, grad * exponent * pow(input, exponent - 1))"),
      OPERAND("exponent", "base = input * ones_like(result);"
                          "grad * where(logical_and(base == 0, exponent >= 0), 0,"
                          "             pow(base, exponent) * log(base))")},
     infer_power, lower_operation, OPERATION_POWER, .widens = true},
    {"maximum",
     PAIR("where(input < other, 0, where(input == other, grad / 2, grad))",
          "where(input > other, 0, where(input == other, grad / 2, grad))"),
     AS(MAXIMUM)},
    {"minimum",
     PAIR("where(input > other, 0, where(input == other, grad / 2, grad))",
          "where(input < other, 0, where(input == other, grad / 2, grad))"),
     AS(MINIMUM)},
    {"where",
     {OPERAND("condition", NULL), OPERAND("input", "where(condition, grad, 0)"),
      OPERAND("other", "where(condition, 0, grad)")},
     AS(WHERE)},
    {"cast",
     {{"input", PARAMETER_TENSOR,
       .gradient = "if(is_float8(input), cast(cast(grad, dtype(input)), f32), grad)"},
      {"dtype", PARAMETER_DTYPE}},
     infer_cast, lower_cast},
    {NULL},
};
// clang-format on
