/* matmul and linear. The result's dims are the batch dims, then the rows unless the left side is a
 * vector, then the columns unless the right side is. */
#include "daemon/planner/placement/formula.h"
#include "daemon/planner/placement/split.h"
#include "daemon/planner/terms.h"

enum {
    MATMUL,
    LINEAR,    /* the right side is stored transposed */
    UNROUNDED, /* a matmul whose result is f32 if its sides are bf16 or f16 */
};

struct product {
    const struct tensor *left, *right, *bias;
    int batch_dims;
    int row_axis, column_axis;       /* in the result; -1 if there is none */
    int right_summed, right_columns; /* dims of the right side */
};

static struct product product_of(const struct node *node)
{
    const struct value *bias = &node->arguments[2];
    struct product product = {.left = node->arguments[0].tensor,
                              .right = node->arguments[1].tensor,
                              .bias = bias->kind == VALUE_NONE ? NULL : bias->tensor};
    int left_dims = product.left->layout.shape.dims;
    int right_dims = product.right->layout.shape.dims;
    product.batch_dims = (int)max64(max64(left_dims, right_dims) - 2, 0);
    product.row_axis = left_dims > 1 ? product.batch_dims : -1;
    product.column_axis = right_dims > 1 ? product.batch_dims + (left_dims > 1) : -1;
    bool sums_last = node->op->variant == LINEAR || right_dims == 1;
    product.right_summed = right_dims - (sums_last ? 1 : 2);
    product.right_columns = right_dims - (sums_last ? 2 : 1);
    return product;
}

static bool check_types(const struct node *node, struct error *error)
{
    const struct tensor *first = node->arguments[0].tensor;
    for (int i = 0; i < 3 && node->arguments[i].kind == VALUE_TENSOR; i++) {
        const struct tensor *tensor = node->arguments[i].tensor;
        const char *label = tensor_label(tensor, node->op->parameters[i].name);
        if (!require_arithmetic(tensor, label, error))
            return false;
        if (i < 2 && tensor->layout.shape.dims == 0)
            return fail(error, ERROR_INVALID, "%s is 0-d; it needs a dim to sum over, or use *",
                        label);
        if (tensor->layout.dtype == first->layout.dtype)
            continue;
        const struct tensor *smaller = tensor_bytes(first) <= tensor_bytes(tensor) ? first : tensor;
        return fail(error, ERROR_INVALID,
                    "%s is %s but %s is %s; they must match: use cast(%s, %s)",
                    tensor_label(first, "input"), dtype_name(first->layout.dtype), label,
                    dtype_name(tensor->layout.dtype), tensor_label(smaller, "..."),
                    dtype_name((smaller == first ? tensor : first)->layout.dtype));
    }
    return true;
}

static enum dtype unrounded_type(enum dtype dtype)
{
    return dtype_is_half(dtype) ? DTYPE_F32 : dtype;
}

static bool infer_product(struct builder *builder, struct node *node)
{
    if (!check_types(node, builder->error))
        return false;
    const struct product product = product_of(node);
    const struct shape *left = &product.left->layout.shape;
    const struct shape *right = &product.right->layout.shape;
    bool is_linear = node->op->variant == LINEAR;
    struct shape batches[2] = {*left, *right};
    batches[0].dims = (int)max64(left->dims - 2, 0);
    batches[1].dims = (int)max64(right->dims - 2, 0);
    struct shape shape;
    const char *problem = NULL;
    if (is_linear && right->dims > 2)
        problem = "a weight has 1 or 2 dims; use matmul for batches";
    else if (left->extent[left->dims - 1] != right->extent[product.right_summed])
        problem = is_linear || right->dims == 1
                      ? "their last dims must match"
                      : "the last dim of the first must match the second to last of the second";
    else if (!broadcast_shapes(&batches[0], &batches[1], &shape))
        problem = "their batch dims must match or be 1";
    if (problem)
        return fail(builder->error, ERROR_INVALID, "%s is %s but %s is %s; %s",
                    tensor_label(product.left, "input"), shape_text(left).text,
                    tensor_label(product.right, node->op->parameters[1].name),
                    shape_text(right).text, problem);
    if (product.row_axis >= 0)
        shape.extent[shape.dims++] = left->extent[left->dims - 2];
    if (product.column_axis >= 0)
        shape.extent[shape.dims++] = right->extent[product.right_columns];
    struct shape with_bias;
    if (product.bias && (!broadcast_shapes(&shape, &product.bias->layout.shape, &with_bias) ||
                         !shape_equal(&shape, &with_bias)))
        return fail(
            builder->error, ERROR_INVALID,
            "%s is %s but the result is %s; a bias has one value for each row of the weight",
            tensor_label(product.bias, "bias"), shape_text(&product.bias->layout.shape).text,
            shape_text(&shape).text);
    enum dtype dtype = product.left->layout.dtype;
    return node_add_result(builder, node,
                           node->op->variant == UNROUNDED ? unrounded_type(dtype) : dtype, &shape);
}

/* A member's matrices: the work's batch dims, and then two more. */
struct matrices {
    struct part batch;
    int64_t extent[2], stride[2];
};

static bool is_gemm_ready(struct matrices *m)
{
    /* The stride of a dim with one element is free to choose. */
    for (int d = 0; d < 2; d++)
        if (m->extent[d] == 1)
            m->stride[d] = m->stride[!d] == 1 || m->extent[!d] == 1 ? m->extent[!d] : 1;
    view_coalesce(&m->batch.view, 1);
    return m->batch.view.shape.dims == 1 && ((m->stride[1] == 1 && m->stride[0] >= m->extent[1]) ||
                                             (m->stride[0] == 1 && m->stride[1] >= m->extent[0]));
}

static struct part matrices_part(const struct matrices *m)
{
    struct part part = m->batch;
    for (int d = 0; d < 2; d++) {
        part.view.shape.extent[part.view.shape.dims] = m->extent[d];
        part.view.stride[part.view.shape.dims++] = m->stride[d];
    }
    return part;
}

/* As the [batch, rows, columns] that GEMM takes, copying only if its strides cannot say that. */
static struct part gemm_operand(struct builder *builder, struct matrices m)
{
    bool ready = is_gemm_ready(&m);
    struct part part = matrices_part(&m);
    if (ready)
        return part;
    const struct shape shape = {3, {shape_volume(&m.batch.view.shape), m.extent[0], m.extent[1]}};
    struct part copy = part_allocate(builder, part.rank, part.view.dtype, &part.view.shape);
    emit_copy(builder, &copy, &part);
    copy.view = view_dense(part.view.dtype, &shape);
    return copy;
}

/* One weight for every batch is one taller product, which is faster. */
static void fold_batch(struct view *target, struct view *left, struct view *right)
{
    int64_t batch = left->shape.extent[0];
    int64_t rows = left->shape.extent[1];
    int64_t depth = left->shape.extent[2];
    int64_t row_stride = rows == 1 ? left->stride[0] : left->stride[1];
    if (right->stride[0] != 0 || left->stride[0] != rows * row_stride || left->stride[2] != 1 ||
        row_stride < depth)
        return;
    left->stride[1] = row_stride;
    left->shape.extent[1] = target->shape.extent[1] = batch * rows;
    left->shape.extent[0] = target->shape.extent[0] = right->shape.extent[0] = 1;
}

static void emit_product(const struct split *split, const struct product *product,
                         const struct tensor *const fetched[2], int member, const struct part *bias,
                         struct part target)
{
    const struct work *work = &split->work[member];
    const int axes[2] = {product->row_axis, product->column_axis};
    struct part sides[2];
    for (int side = 0; side < 2; side++) {
        struct matrices m = {0};
        m.extent[!side] = work->length;
        m.batch =
            split_part(split, &split->operands[side], fetched[side], member, &m.stride[!side]);
        m.extent[side] = axes[side] < 0 ? 1 : work->box.extent[axes[side]];
        m.stride[side] = axes[side] < 0 ? 0 : m.batch.view.stride[axes[side]];
        m.batch.view.shape.dims = product->batch_dims;
        sides[side] = gemm_operand(split->builder, m);
    }
    struct shape shape = sides[0].view.shape;
    shape.extent[2] = sides[1].view.shape.extent[2];
    target.view = view_dense(target.view.dtype, &shape);
    fold_batch(&target.view, &sides[0].view, &sides[1].view);
    emit_gemm(split->builder, &target, &sides[0], &sides[1], bias);
}

static void emit_member(const struct split *split, const struct product *product,
                        const struct tensor *const fetched[3], int member,
                        const struct tensor *result)
{
    struct builder *builder = split->builder;
    const struct work *work = &split->work[member];
    const struct part *shard = &result->parts[member];
    bool idle = work_is_idle(work);
    bool fills_shard = box_equal(&work->box, tensor_box(result, member));
    if (idle || !fills_shard)
        emit_constant(builder, shard, (struct scalar){0});
    if (idle)
        return;
    const struct shape shape = box_shape(&work->box);
    struct part target =
        fills_shard ? *shard : part_allocate(builder, shard->rank, shard->view.dtype, &shape);
    /* Of the terms of a sum, only the first has the bias. */
    bool biased = fetched[2] && work->start == 0;
    struct part bias = biased ? part_dense(builder, &fetched[2]->parts[member], target.view.dtype)
                              : (struct part){0};
    const struct placement *placement = result->layout.placement;
    builder->ranks[target.rank]->buffers[target.buffer].is_sole_product =
        placement->cells[placement->shards[member].cell].count == 1;
    emit_product(split, product, fetched, member, biased ? &bias : NULL, target);
    if (!fills_shard) {
        const struct part place = part_slice(shard, tensor_box(result, member), &work->box);
        emit_copy(builder, &place, &target);
    }
}

static void line_up(struct split *split, const struct product *product)
{
    const struct tensor *sides[2] = {product->left, product->right};
    for (int side = 0; side < 2; side++) {
        int dims = sides[side]->layout.shape.dims;
        struct split_operand *operand = &split->operands[split->count++];
        *operand = split_broadcast(sides[side], (int)max64(dims - 2, 0), &split->result.shape,
                                   product->batch_dims);
        operand->axis[side ? product->right_summed : dims - 1] = AXIS_SUMMED;
        if (dims > 1)
            operand->axis[side ? product->right_columns : dims - 2] =
                side ? product->column_axis : product->row_axis;
    }
    const struct tensor *larger = sides[tensor_bytes(sides[1]) >= tensor_bytes(sides[0])];
    if (larger->base.kind == REFERENCE_LOOKUP)
        split->builder->plan->lookups[larger->base.index].is_weight = true;
}

static bool lower_product(struct builder *builder, struct node *node)
{
    const struct product product = product_of(node);
    const struct shape *left = &product.left->layout.shape;
    struct split split = {.builder = builder,
                          .result = node_layout(node, 0),
                          .depth = left->extent[left->dims - 1],
                          .model = node->results[0]->model};
    line_up(&split, &product);
    split_choose(&split);

    const struct shape *bias = product.bias ? &product.bias->layout.shape : NULL;
    bool fuses_bias = bias && split.depth > 0 && product.column_axis >= 0 && bias->dims == 1 &&
                      bias->extent[0] == split.result.shape.extent[product.column_axis];
    /* A bias that a step of its own adds is still added before the sum is rounded. */
    if (bias && !fuses_bias)
        split.result.dtype = unrounded_type(split.result.dtype);
    layout_widen_terms(&split.result);
    const struct split_operand bias_operand = {product.bias, {product.column_axis}};
    struct exchange exchange = {.builder = builder};
    const struct tensor *fetched[3] = {0};
    fetched[0] = split_fetch(&split, &exchange, &split.operands[0]);
    fetched[1] = split_fetch(&split, &exchange, &split.operands[1]);
    if (fuses_bias)
        fetched[2] = split_fetch(&split, &exchange, &bias_operand);
    exchange_run(&exchange);

    struct tensor *sum = tensor_allocate(builder, &split.result);
    for (int member = 0; member < node->group->members.count; member++)
        if (layout_shard_bytes(&split.result, member) > 0)
            emit_member(&split, &product, fetched, member, sum);
    const struct value sides[] = {value_of_tensor(sum), node->arguments[2]};
    node_set_result(node, 0,
                    !bias || fuses_bias
                        ? sum
                        : lower_elementwise(builder, OPERATION_ADD, node_layout(node, 0), sides));
    return true;
}

static const char matmul_backward[] = "a = if(dims(input) == 1, unsqueeze(input, 0), input);"
                                      "b = if(dims(other) == 1, unsqueeze(other, 1), other);"
                                      "g = cast(reduced(grad), dtype(input));"
                                      "g = if(dims(other) == 1, unsqueeze(g, -1), g);"
                                      "g = if(dims(input) == 1, unsqueeze(g, -2), g)";

/* A weight's gradient is one product over all rows, and not a sum of one for each batch. */
static const char other_gradient[] =
    "d = if(dims(b) == 2, transpose(rows(a)) @ rows(g), transpose(a, -1, -2) @ g);"
    "if(dims(other) == 1, squeeze(d, 1), d)";

// clang-format off
#define MATMUL_OF(variant) \
    {{"input", PARAMETER_TENSOR, .gradient = "g @ transpose(b, -1, -2)"}, \
     {"other", PARAMETER_TENSOR, .gradient = other_gradient}}, \
    infer_product, lower_product, variant, .backward = matmul_backward
// clang-format on

const struct op matmul_ops[] = {
    {"matmul", MATMUL_OF(MATMUL)},
    {"unrounded_matmul", MATMUL_OF(UNROUNDED), .is_internal = true},
    {"linear",
     {{"input", PARAMETER_TENSOR, .gradient = "g @ rows(weight)"},
      {"weight", PARAMETER_TENSOR, .gradient = "transpose(rows(g)) @ rows(input)"},
      {"bias", PARAMETER_TENSOR, OPTIONAL, .gradient = "grad"}},
     infer_product,
     lower_product,
     LINEAR,
     .backward = "g = if(dims(weight) == 1, unsqueeze(reduced(grad), -1), reduced(grad))"},
    {"rows",
     {{"input", PARAMETER_TENSOR}},
     .definition = "if(dims(input) == 1, unsqueeze(input, 0), flatten(input, 0, -2))",
     .is_internal = true},
    {NULL},
};
