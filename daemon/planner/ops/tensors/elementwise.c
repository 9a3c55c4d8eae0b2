/* The elementwise ops that are one operation of a formula, and cast. On numbers alone they are
 * worked out at once, as in Python but for the width of integers. */
#include <inttypes.h>
#include <math.h>

#include "daemon/planner/graph/arguments.h"
#include "daemon/planner/placement/formula.h"

enum {
    SWAPPED = 1 << 8 /* in a variant: a > b is b < a */
};

static bool infer_cast(struct planner *planner, struct node *node)
{
    const struct tensor *input = node->arguments[0].tensor;
    enum dtype dtype = node->arguments[1].dtype;
    if (dtype == input->dtype)
        return true;
    if (!dtype_is_real(input->dtype) || !dtype_is_real(dtype))
        return fail(planner->error, ERROR_INVALID,
                    "cannot convert %s from %s to %s; only real types can be cast",
                    tensor_label(input, "the input"), dtype_name(input->dtype), dtype_name(dtype));
    return node_add_result(planner, node, dtype, &input->shape);
}

static bool place_cast_op(struct placer *placer, const struct node *node)
{
    return placer_set_result(
        placer, 0, place_cast(placer, placer_operand(placer, 0), node->arguments[1].dtype));
}

/* A tensor with dims outranks a 0-d one, which outranks a number. */
static int operand_rank(const struct value *operand, enum dtype *dtype)
{
    if (operand->kind == VALUE_NUMBER) {
        enum dtype whole = operand->number.is_boolean ? DTYPE_BOOL : DTYPE_I64;
        *dtype = operand->number.is_real ? DTYPE_F32 : whole;
        return 0;
    }
    *dtype = operand->tensor->dtype;
    return operand->tensor->shape.dims ? 2 : 1;
}

static int category(enum dtype dtype)
{
    return (dtype != DTYPE_BOOL) + dtype_is_float(dtype);
}

/* Gives the type in which the operands meet: that of the result, unless the operation compares. */
static enum dtype common_type(enum operation operation, const struct value *operands)
{
    enum dtype left;
    enum dtype right;
    const struct value *sides = operands + (operation == OPERATION_WHERE);
    int lead = operand_rank(&sides[0], &left) -
               operand_rank(&sides[operation_arguments(operation) > 1], &right);
    /* What is outranked matters only if it is of a higher category. */
    enum dtype dtype = lead > 0 ? left : right;
    if (lead == 0 || category(left) != category(right))
        dtype = promote_types(left, right);
    return operation_is_floating(operation) && !dtype_is_float(dtype) ? DTYPE_F32 : dtype;
}

/* Leaves the value as argument 0. */
static bool fold(struct planner *planner, struct node *node, enum operation operation)
{
    struct value *arguments = node->arguments;
    const struct number operands[] = {arguments[0].number, arguments[1].number,
                                      arguments[2].number};
    return number_derive(planner, operation, operands, &arguments[0].number) ||
           fail(planner->error, ERROR_INVALID,
                "%" PRId64 " %s %" PRId64 " does not fit in 64 bits; add .0 for a real number",
                operands[0].integer, node->op->name,
                operands[operation_arguments(operation) > 1].integer);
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
                !broadcast_shapes(&other->shape, &own->shape, &joint))
                return fail(
                    error, ERROR_INVALID,
                    "%s is %s but %s is %s; counting from the last, their dims must match or be 1",
                    tensor_label(other, node->op->parameters[j].name),
                    shape_text(&other->shape).text, label, shape_text(&own->shape).text);
        }
        broadcast_shapes(shape, &own->shape, &joint);
        *shape = joint;
    }
    return true;
}

static bool is_boolean_tensor(const struct value *value)
{
    return value->kind == VALUE_TENSOR && value->tensor->dtype == DTYPE_BOOL;
}

static bool check_types(struct planner *planner, enum operation operation,
                        const struct value *operands)
{
    struct error *error = planner->error;
    if (operation == OPERATION_WHERE && operands[0].kind == VALUE_TENSOR &&
        !is_boolean_tensor(&operands[0]))
        return fail(error, ERROR_INVALID, "%s is %s, but must be bool; compare it, as in x != 0",
                    tensor_label(operands[0].tensor, "the condition"),
                    dtype_name(operands[0].tensor->dtype));
    if (operation == OPERATION_SUBTRACT && common_type(operation, operands) == DTYPE_BOOL)
        return fail(error, ERROR_INVALID,
                    "both sides are bool; use logical_xor or logical_not, or cast one");
    if (operation == OPERATION_POWER && operands[1].kind == VALUE_NUMBER &&
        !dtype_is_float(common_type(operation, operands)) &&
        !number_is_between(planner, operands[1].number, 0, INFINITY))
        return fail(error, ERROR_INVALID,
                    "integers have no negative powers; add .0 to the exponent for a real result");
    return true;
}

static enum operation operation_of(const struct node *node)
{
    return node->op->variant & ~SWAPPED;
}

static bool infer_operation(struct planner *planner, struct node *node)
{
    enum operation operation = operation_of(node);
    struct value *arguments = node->arguments;
    struct shape shape;
    if (!broadcast_operands(node, operation_arguments(operation), &shape, planner->error))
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
        return fold(planner, node, operation);
    /* A formula reads its condition in the type of the choices, in which 0.5 could become 0. */
    if (operation == OPERATION_WHERE && arguments[0].kind == VALUE_NUMBER)
        number_derive(planner, OPERATION_NOT_EQUAL,
                      (struct number[]){arguments[0].number, number_of_integer(0)},
                      &arguments[0].number);
    enum dtype dtype =
        operation_compares(operation) ? DTYPE_BOOL : common_type(operation, arguments);
    return check_types(planner, operation, arguments) &&
           node_add_result(planner, node, dtype, &shape);
}

/* PyTorch takes these two powers as roots, which differ from pow() at -inf and -0. */
static bool infer_power(struct planner *planner, struct node *node)
{
    const struct value *exponent = &node->arguments[1];
    if (node->arguments[0].kind != VALUE_TENSOR || exponent->kind != VALUE_NUMBER ||
        !(number_is_between(planner, exponent->number, 0.5, 0.5) ||
          number_is_between(planner, exponent->number, -0.5, -0.5)))
        return infer_operation(planner, node);
    node->factors = NULL;
    node->definition = "if(exponent > 0, sqrt(input), rsqrt(input))";
    return true;
}

static bool place_elementwise(struct placer *placer, const struct node *node)
{
    enum operation operation = operation_of(node);
    struct formula_operand operands[3];
    for (int i = 0; i < operation_arguments(operation); i++) {
        operands[i] = (struct formula_operand){placer_operand(placer, i)};
        if (!operands[i].tensor)
            operands[i].number = node->arguments[i].number;
    }
    return placer_set_result(placer, 0,
                             place_operation(placer, NULL, operation,
                                             common_type(operation, node->arguments),
                                             placer_layout(placer, 0), operands));
}

// clang-format off
#define OPERAND(name, text) {name, PARAMETER_OPERAND, .gradient = (text), .varies = true}
#define SIDES(left, right) {OPERAND("the left side", left), OPERAND("the right side", right)}
#define PAIR(input, other) {OPERAND("input", input), OPERAND("other", other)}
#define INPUT(text) {OPERAND("input", text)}
#define AS(variant) infer_operation, place_elementwise, OPERATION_##variant, ELEMENTWISE_FACTORS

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
    {">", SIDES(NULL, NULL), AS(LESS | SWAPPED)},
    {">=", SIDES(NULL, NULL), AS(LESS_EQUAL | SWAPPED)},
    {"eq", PAIR(NULL, NULL), AS(EQUAL)},
    {"ne", PAIR(NULL, NULL), AS(NOT_EQUAL)},
    {"lt", PAIR(NULL, NULL), AS(LESS)},
    {"le", PAIR(NULL, NULL), AS(LESS_EQUAL)},
    {"gt", PAIR(NULL, NULL), AS(LESS | SWAPPED)},
    {"ge", PAIR(NULL, NULL), AS(LESS_EQUAL | SWAPPED)},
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
     infer_power, place_elementwise, OPERATION_POWER, ELEMENTWISE_FACTORS, .widens = true},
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
     infer_cast, place_cast_op, .factors = "*->*"},
    {NULL},
};
// clang-format on
