/* Elementwise arithmetic and casts, with PyTorch's broadcasting and type promotion. */
#include <math.h>

#include "daemon/planner/graph.h"
#include "daemon/planner/split.h"

enum dtype promote_types(enum dtype a, enum dtype b)
{
    if ((a == DTYPE_BF16 && b == DTYPE_F16) || (a == DTYPE_F16 && b == DTYPE_BF16))
        return DTYPE_F32;
    /* The types of arithmetic are listed from the one that wins most. */
    return a < b ? a : b;
}

bool broadcast_shapes(const struct shape *a, const struct shape *b, struct shape *result)
{
    *result = a->dims >= b->dims ? *a : *b;
    const struct shape *shorter = a->dims >= b->dims ? b : a;
    for (int d = 0; d < shorter->dims; d++) {
        int64_t *extent = &result->extent[result->dims - shorter->dims + d];
        if (*extent == 1)
            *extent = shorter->extent[d];
        else if (shorter->extent[d] != 1 && shorter->extent[d] != *extent)
            return false;
    }
    return true;
}

const struct tensor *tensor_reduced(struct builder *builder, const struct tensor *tensor)
{
    if (tensor->layout.placement->reduction == REDUCTION_NONE)
        return tensor;
    struct layout layout = tensor->layout;
    layout.placement = placement_without_terms(builder->arena, layout.placement);
    return reshard_now(builder, tensor, &layout);
}

const struct tensor *tensor_cast(struct builder *builder, const struct tensor *tensor,
                                 enum dtype dtype)
{
    if (tensor->layout.dtype == dtype)
        return tensor;
    /* Rounding each term is not rounding their reduction. */
    tensor = tensor_reduced(builder, tensor);
    struct layout layout = tensor->layout;
    layout.dtype = dtype;
    struct tensor *result = tensor_allocate(builder, &layout);
    for (int member = 0; member < layout.placement->size; member++)
        if (layout_shard_bytes(&layout, member) > 0)
            emit_copy(builder, &result->parts[member], &tensor->parts[member]);
    return result;
}

static bool infer_cast(struct builder *builder, struct node *node)
{
    const struct tensor *input = node->arguments[0].tensor;
    enum dtype dtype = node->arguments[1].dtype;
    if (dtype != input->layout.dtype && !require_arithmetic(input, "the input", builder->error))
        return false;
    if (dtype != input->layout.dtype && !dtype_is_arithmetic(dtype))
        return fail(builder->error, ERROR_INVALID,
                    "cannot convert to %s; use f64, f32, bf16, f16, i64 or i32", dtype_name(dtype));
    return node_add_result(builder, node, dtype, &input->layout.shape);
}

static bool lower_cast(struct builder *builder, struct node *node)
{
    node_set_result(node, 0,
                    tensor_cast(builder, node->arguments[0].tensor, node->arguments[1].dtype));
    return true;
}

/* A tensor with dims outranks a 0-d one, which outranks a number. What is outranked matters only
 * if it is floating and the other is not. */
static int operand_rank(const struct value *operand, enum dtype *dtype)
{
    if (operand->kind == VALUE_NUMBER) {
        *dtype = operand->number.is_real ? DTYPE_F32 : DTYPE_I64;
        return 0;
    }
    *dtype = operand->tensor->layout.dtype;
    return operand->tensor->layout.shape.dims ? 2 : 1;
}

static enum dtype result_type(const struct node *node)
{
    enum dtype left;
    enum dtype right;
    int lead = operand_rank(&node->arguments[0], &left) - operand_rank(&node->arguments[1], &right);
    enum dtype dtype = lead > 0 ? left : right;
    if (lead == 0 || dtype_is_float(left) != dtype_is_float(right))
        dtype = promote_types(left, right);
    return node->op->variant == MAP_DIVIDE && !dtype_is_float(dtype) ? DTYPE_F32 : dtype;
}

static bool infer_binary(struct builder *builder, struct node *node)
{
    const char *labels[] = {"the left side", "the right side"};
    struct shape shapes[2] = {0};
    for (int i = 0; i < 2; i++) {
        const struct value *operand = &node->arguments[i];
        if (operand->kind == VALUE_NUMBER)
            continue;
        if (!require_arithmetic(operand->tensor, labels[i], builder->error))
            return false;
        shapes[i] = operand->tensor->layout.shape;
        labels[i] = tensor_label(operand->tensor, labels[i]);
    }
    struct shape shape;
    if (!broadcast_shapes(&shapes[0], &shapes[1], &shape))
        return fail(builder->error, ERROR_INVALID,
                    "%s is %s but %s is %s; counting from the last, their dims must match or be 1",
                    labels[0], shape_text(&shapes[0]).text, labels[1], shape_text(&shapes[1]).text);
    return node_add_result(builder, node, result_type(node), &shape);
}

static bool is_linear_in_terms(const struct value *operand, const struct layout *result)
{
    if (operand->kind != VALUE_TENSOR)
        return false;
    const struct layout *layout = &operand->tensor->layout;
    enum reduction reduction = layout->placement->reduction;
    return layout->dtype == result->dtype && layout->group == result->group &&
           shape_equal(&layout->shape, &result->shape) &&
           (reduction == REDUCTION_SUM ||
            (reduction == REDUCTION_AVG && dtype_is_float(layout->dtype)));
}

/* A zero term times infinity would be NaN, where the value times infinity may not be. */
static bool is_safe_factor(const struct value *operand, bool divides)
{
    if (operand->kind != VALUE_NUMBER)
        return false;
    double factor = divides ? 1 / operand->number.real : operand->number.real;
    return isfinite((float)factor);
}

/* The partial placement in which the op can be done term by term, if there is one. */
static const struct placement *stays_partial(enum map_function function,
                                             const struct layout *result,
                                             const struct value operands[2])
{
    bool left = is_linear_in_terms(&operands[0], result);
    bool right = is_linear_in_terms(&operands[1], result);
    const struct placement *placement =
        left || right ? operands[!left].tensor->layout.placement : NULL;
    if (function == MAP_ADD || function == MAP_SUBTRACT)
        return left && right && placement_equal(placement, operands[1].tensor->layout.placement)
                   ? placement
                   : NULL;
    if (function == MAP_DIVIDE)
        return left && is_safe_factor(&operands[1], true) ? placement : NULL;
    return is_safe_factor(&operands[left], false) ? placement : NULL;
}

const struct tensor *lower_elementwise(struct builder *builder, enum map_function function,
                                       struct layout layout, struct value left, struct value right)
{
    const struct value operands[2] = {left, right};
    struct split split = {.builder = builder, .result = layout, .depth = 1};
    const struct split_operand *lined_up[2] = {0};
    for (int i = 0; i < 2; i++) {
        if (operands[i].kind == VALUE_TENSOR) {
            const struct tensor *tensor = operands[i].tensor;
            lined_up[i] = &split.operands[split.count];
            split.operands[split.count++] = split_broadcast(tensor, tensor->layout.shape.dims,
                                                            &layout.shape, layout.shape.dims);
        }
    }
    const struct placement *partial = stays_partial(function, &layout, operands);
    split_choose(&split);
    split.result.placement = partial ? partial : split.result.placement;

    struct exchange exchange = {.builder = builder};
    const struct tensor *fetched[2] = {0};
    for (int i = 0; i < 2; i++)
        if (lined_up[i])
            fetched[i] = partial ? operands[i].tensor : split_fetch(&split, &exchange, lined_up[i]);
    exchange_run(&exchange);

    struct tensor *result = tensor_allocate(builder, &split.result);
    for (int member = 0; member < layout.group->members.count; member++) {
        if (layout_shard_bytes(&split.result, member) == 0)
            continue;
        struct part parts[2];
        struct map_operand sides[2] = {0};
        for (int i = 0; i < 2; i++) {
            if (lined_up[i]) {
                parts[i] = split_part(&split, lined_up[i], fetched[i], member, NULL);
                sides[i].part = &parts[i];
            } else {
                sides[i].scalar =
                    (struct scalar){operands[i].number.real, operands[i].number.integer};
            }
        }
        emit_map(builder, function, &result->parts[member], sides[0], sides[1]);
    }
    return result;
}

static bool lower_binary(struct builder *builder, struct node *node)
{
    node_set_result(node, 0,
                    lower_elementwise(builder, node->op->variant, node_layout(node, 0),
                                      node->arguments[0], node->arguments[1]));
    return true;
}

// clang-format off
#define SIDES {{"the left side", PARAMETER_OPERAND}, {"the right side", PARAMETER_OPERAND}}
// clang-format on

const struct op arithmetic_ops[] = {
    {"+", SIDES, infer_binary, lower_binary, MAP_ADD},
    {"-", SIDES, infer_binary, lower_binary, MAP_SUBTRACT},
    {"*", SIDES, infer_binary, lower_binary, MAP_MULTIPLY},
    {"/", SIDES, infer_binary, lower_binary, MAP_DIVIDE},
    {"cast", {{"input", PARAMETER_TENSOR}, {"dtype", PARAMETER_DTYPE}}, infer_cast, lower_cast},
    {NULL},
};
