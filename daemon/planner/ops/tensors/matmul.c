/* matmul and linear. The result's dims are the batch dims, then the rows unless the left side is a
 * vector, then the columns unless the right side is. */
#include "daemon/planner/graph/arguments.h"
#include "daemon/planner/placement/formula.h"
#include "daemon/planner/placement/piece.h"

enum {
    MATMUL,
    LINEAR,    /* the right side is stored transposed */
    UNROUNDED, /* a matmul whose result is f32 if its sides are bf16 or f16 */
};

enum {
    BIAS = 2
};

struct product {
    const struct tensor *left, *right, *bias;
    int batch_dims;
    int row_axis, column_axis;       /* in the result; -1 if there is none */
    int right_summed, right_columns; /* dims of the right side */
};

static struct product product_of(const struct node *node)
{
    const struct value *bias = &node->arguments[BIAS];
    struct product product = {.left = node->arguments[0].tensor,
                              .right = node->arguments[1].tensor,
                              .bias = bias->kind == VALUE_NONE ? NULL : bias->tensor};
    int left_dims = product.left->shape.dims;
    int right_dims = product.right->shape.dims;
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
        if (i < 2 && tensor->shape.dims == 0)
            return fail(error, ERROR_INVALID, "%s is 0-d; it needs a dim to sum over, or use *",
                        label);
        if (tensor->dtype == first->dtype)
            continue;
        bool is_larger =
            shape_bytes(&tensor->shape, tensor->dtype) >= shape_bytes(&first->shape, first->dtype);
        const struct tensor *smaller = is_larger ? first : tensor;
        return fail(error, ERROR_INVALID,
                    "%s is %s but %s is %s; they must match: use cast(%s, %s)",
                    tensor_label(first, "input"), dtype_name(first->dtype), label,
                    dtype_name(tensor->dtype), tensor_label(smaller, "..."),
                    dtype_name((smaller == first ? tensor : first)->dtype));
    }
    return true;
}

static enum dtype unrounded_type(enum dtype dtype)
{
    return dtype_is_half(dtype) ? DTYPE_F32 : dtype;
}

static bool infer_product(struct planner *planner, struct node *node)
{
    if (!check_types(node, planner->error))
        return false;
    const struct product product = product_of(node);
    const struct shape *left = &product.left->shape;
    const struct shape *right = &product.right->shape;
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
        return refuse_shapes(node, 0, 1, problem, planner->error);
    if (product.row_axis >= 0)
        shape.extent[shape.dims++] = left->extent[left->dims - 2];
    if (product.column_axis >= 0)
        shape.extent[shape.dims++] = right->extent[product.right_columns];
    struct shape with_bias;
    if (product.bias && (!broadcast_shapes(&shape, &product.bias->shape, &with_bias) ||
                         !shape_equal(&shape, &with_bias)))
        return fail(
            planner->error, ERROR_INVALID,
            "%s is %s but the result is %s; a bias has one value for each row of the weight",
            tensor_label(product.bias, "bias"), shape_text(&product.bias->shape).text,
            shape_text(&shape).text);
    bool has_rows = product.row_axis >= 0, has_columns = product.column_axis >= 0;
    const char *result = has_rows && has_columns ? "*mn"
                         : has_rows              ? "*m"
                         : has_columns           ? "*n"
                                                 : "*";
    node->factors = arena_format(planner->arena, "%s,%s%s%s->%s", has_rows ? "*mk" : "k",
                                 !has_columns ? "k"
                                 : is_linear  ? "nk"
                                              : "*kn",
                                 product.bias ? "," : "", product.bias ? result : "", result);
    enum dtype dtype = product.left->dtype;
    return node_add_result(planner, node,
                           node->op->variant == UNROUNDED ? unrounded_type(dtype) : dtype, &shape);
}

/* A member's matrices: its share's batch dims, and then two more. */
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

/* Gives the [batch, rows, columns] that GEMM takes. It copies only if strides cannot say that. */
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

/* Gives side 0 or 1 of the piece's product. */
static struct part side_of(const struct piece *piece, const struct product *product, int side)
{
    const struct view *own = &piece->operands[side].view;
    int axis = side ? product->column_axis : product->row_axis;
    struct matrices m = {piece_aligned(piece, side)};
    m.extent[!side] = piece->share->range.extent[0];
    m.stride[!side] = own->stride[side ? product->right_summed : own->shape.dims - 1];
    m.extent[side] = axis < 0 ? 1 : piece->share->box.extent[axis];
    m.stride[side] = axis < 0 ? 0 : m.batch.view.stride[axis];
    m.batch.view.shape.dims = product->batch_dims;
    return gemm_operand(piece->builder, m);
}

static struct part compute_product(const struct piece *piece)
{
    struct builder *builder = piece->builder;
    const struct product product = product_of(piece->node);
    const struct part result = piece_allocate(piece);
    /* Of the terms of a sum, only the first has the bias. */
    bool is_biased = piece->split->operands[BIAS] && piece->share->range.offset[0] == 0;
    const struct part bias =
        is_biased ? part_dense(builder, &piece->operands[BIAS], result.view.dtype) : result;
    const struct placement *placement = piece->result->layout.placement;
    builder->ranks[result.rank].buffers[result.buffer].is_sole_product =
        placement->cells[placement->shards[piece->member].cell].count == 1;
    struct part left = side_of(piece, &product, 0);
    struct part right = side_of(piece, &product, 1);
    struct part target = result;
    struct shape shape = left.view.shape;
    shape.extent[2] = right.view.shape.extent[2];
    target.view = view_dense(target.view.dtype, &shape);
    fold_batch(&target.view, &left.view, &right.view);
    emit_gemm(builder, &target, &left, &right, is_biased ? &bias : NULL);
    return result;
}

/* Whether the product's own step can add the bias. */
static bool fuses_bias(const struct node *node, const struct shape *bias)
{
    const struct product product = product_of(node);
    const struct shape *right = &product.right->shape;
    return product.column_axis >= 0 && right->extent[product.right_summed] > 0 && bias->dims == 1 &&
           bias->extent[0] == right->extent[product.right_columns];
}

static bool place_product(struct placer *placer, const struct node *node)
{
    struct split *split = split_of_node(placer);
    const struct placed *bias = split->operands[BIAS];
    const struct placed *larger =
        split->operands[placed_bytes(split->operands[1]) >= placed_bytes(split->operands[0])];
    if (larger->base.kind == REFERENCE_LOOKUP)
        placer->planner->plan->lookups[larger->base.index].is_weight = true;
    split->unweighed = 1 << BIAS;
    split_guide(placer, split, node->results[0]->guide);
    split_choose(placer, split);
    /* A bias that a step of its own adds is still added before the sum is rounded. */
    bool adds_bias = bias && !fuses_bias(node, &bias->layout.shape);
    if (adds_bias) {
        split->operands[BIAS] = NULL;
        split->result.dtype = unrounded_type(split->result.dtype);
    }
    layout_widen_terms(&split->result);
    split_fetch(placer, split);
    const struct placed *sum = split_compute(placer, split);
    return placer_set_result(
        placer, 0, adds_bias ? place_sum(placer, placer_layout(placer, 0), sum, bias) : sum);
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
    infer_product, place_product, variant, .compute = compute_product, .backward = matmul_backward
// clang-format on

const struct op matmul_ops[] = {
    {"matmul", MATMUL_OF(MATMUL)},
    {"unrounded_matmul", MATMUL_OF(UNROUNDED), .is_internal = true},
    {"linear",
     {{"input", PARAMETER_TENSOR, .gradient = "g @ rows(weight)"},
      {"weight", PARAMETER_TENSOR, .gradient = "transpose(rows(g)) @ rows(input)"},
      {"bias", PARAMETER_TENSOR, OPTIONAL, .gradient = "grad"}},
     infer_product,
     place_product,
     LINEAR,
     .compute = compute_product,
     .backward = "g = if(dims(weight) == 1, unsqueeze(reduced(grad), -1), reduced(grad))"},
    {"rows",
     {{"input", PARAMETER_TENSOR}},
     .definition = "if(dims(input) == 1, unsqueeze(input, 0), flatten(input, 0, -2))",
     .is_internal = true},
    {NULL},
};
