/* Ops that give the same elements another shape or name, without a step. */
#include <inttypes.h>

#include "daemon/planner/placement/formula.h"

static bool infer_same(struct builder *builder, struct node *node)
{
    const struct layout *input = &node->arguments[0].tensor->layout;
    return node_add_result(builder, node, input->dtype, &input->shape);
}

static bool lower_same(struct builder *builder, struct node *node)
{
    (void)builder;
    node_set_result(node, 0, node->arguments[0].tensor);
    return true;
}

static bool lower_reduced(struct builder *builder, struct node *node)
{
    node_set_result(node, 0, tensor_reduced(builder, node->arguments[0].tensor));
    return true;
}

static bool define_reshape(struct builder *builder, struct node *node, const int64_t *extent,
                           int dims)
{
    node_define(builder, node, "extents", value_of_integers(builder->arena, extent, dims));
    return true;
}

static bool check_unsqueeze(struct builder *builder, struct node *node)
{
    const struct tensor *input = node->arguments[0].tensor;
    const struct shape *shape = &input->layout.shape;
    int dims = shape->dims + 1;
    int64_t given = node->arguments[1].number.integer;
    if (given < -dims || given >= dims)
        return fail(builder->error, ERROR_INVALID,
                    "%s is %s, so a new dim cannot be %" PRId64 "; use %d to %d",
                    tensor_label(input, "the input"), shape_text(shape).text, given, -dims,
                    dims - 1);
    int64_t extent[MAX_DIMS + 1];
    for (int d = 0, own = 0; d < dims; d++)
        extent[d] = d == (given + dims) % dims ? 1 : shape->extent[own++];
    return define_reshape(builder, node, extent, dims);
}

static bool check_squeeze(struct builder *builder, struct node *node)
{
    const struct tensor *input = node->arguments[0].tensor;
    const struct shape *shape = &input->layout.shape;
    unsigned dims;
    if (!read_dims(&node->arguments[1], input, &dims, builder->error))
        return false;
    /* An empty list names every dim of a reduction, but no dim here. */
    if (node->arguments[1].kind == VALUE_LIST && node->arguments[1].count == 0)
        dims = 0;
    struct shape kept = {0};
    for (int d = 0; d < shape->dims; d++)
        if (!(dims >> d & 1) || shape->extent[d] != 1)
            kept.extent[kept.dims++] = shape->extent[d];
    return define_reshape(builder, node, kept.extent, kept.dims);
}

static bool check_flatten(struct builder *builder, struct node *node)
{
    const struct tensor *input = node->arguments[0].tensor;
    const struct shape *shape = &input->layout.shape;
    int first;
    int last;
    if (!read_dim(&node->arguments[1], input, &first, builder->error) ||
        !read_dim(&node->arguments[2], input, &last, builder->error))
        return false;
    if (first > last)
        return fail(builder->error, ERROR_INVALID, "start_dim (%d) comes after end_dim (%d)", first,
                    last);
    struct shape flat = {shape->dims == 0, {1}};
    for (int d = 0; d < shape->dims; d++) {
        if (d <= first || d > last)
            flat.extent[flat.dims++] = 1;
        flat.extent[flat.dims - 1] *= shape->extent[d];
    }
    return define_reshape(builder, node, flat.extent, flat.dims);
}

static bool infer_expand(struct builder *builder, struct node *node)
{
    const struct tensor *input = node->arguments[0].tensor;
    const struct shape *own = &input->layout.shape;
    size_t dims = node->arguments[1].count;
    int64_t *extent = read_integers(builder->arena, &node->arguments[1]);
    for (size_t back = 1; back <= dims && back <= (size_t)own->dims; back++)
        if (extent[dims - back] == -1)
            extent[dims - back] = own->extent[own->dims - back];
    struct shape shape;
    struct shape joint;
    if (!shape_make(&shape, input->layout.dtype, dims, extent, builder->error))
        return false;
    if (!broadcast_shapes(own, &shape, &joint) || !shape_equal(&joint, &shape))
        return fail(builder->error, ERROR_INVALID,
                    "%s is %s, which does not expand to %s; only dims of 1 can grow",
                    tensor_label(input, "the input"), shape_text(own).text,
                    shape_text(&shape).text);
    return node_add_result(builder, node, input->layout.dtype, &shape);
}

static bool lower_expand(struct builder *builder, struct node *node)
{
    const struct tensor *input = node->arguments[0].tensor;
    const struct placement *known = input->layout.placement;
    struct layout layout = node_layout(node, 0);
    struct placement *placement = placement_create(builder->arena, known->size, known->reduction);
    for (int member = 0; member < known->size; member++) {
        const struct box *held = &known->shards[member].box;
        struct box box = box_whole(&layout.shape);
        for (int d = 0, axis = box.dims - held->dims; d < held->dims; d++, axis++) {
            int64_t repeats = input->layout.shape.extent[d] == 1 ? box.extent[axis] : 1;
            box.offset[axis] = held->offset[d] * repeats;
            box.extent[axis] = held->extent[d] * repeats;
        }
        placement->shards[member].box = held->absent ? box_absent(box.dims) : box;
        placement->shards[member].term = known->shards[member].term;
    }
    layout.group = input->layout.group;
    layout.placement = placement_finish(builder->arena, placement);
    layout.rounding = input->layout.rounding;
    struct tensor *result = tensor_create(builder, &layout);
    for (int member = 0; member < known->size; member++)
        if (layout_shard_bytes(&layout, member) > 0)
            result->parts[member] = part_broadcast(input, member, tensor_box(result, member));
    result->base = input->base;
    node_set_result(node, 0, result);
    return true;
}

// clang-format off
#define INPUT {"input", PARAMETER_TENSOR}
#define PASSED_THROUGH {"input", PARAMETER_TENSOR, .gradient = "grad"}
#define RESHAPED .definition = "reshape(input, extents)"

const struct op view_ops[] = {
    {"detach", {INPUT}, infer_same, lower_same},
    {"same", {PASSED_THROUGH}, infer_same, lower_same, .is_internal = true},
    {"reduced", {PASSED_THROUGH}, infer_same, lower_reduced, .is_internal = true},
    {"unsqueeze", {INPUT, {"dim", PARAMETER_INTEGER}}, check_unsqueeze, RESHAPED},
    {"squeeze", {INPUT, {"dim", PARAMETER_INTEGERS, OPTIONAL}}, check_squeeze, RESHAPED},
    {"flatten",
     {INPUT, {"start_dim", PARAMETER_INTEGER, OPTIONAL, "0"},
      {"end_dim", PARAMETER_INTEGER, OPTIONAL, "-1"}},
     check_flatten, RESHAPED},
    {"expand", {PASSED_THROUGH, {"size", PARAMETER_INTEGERS}}, infer_expand, lower_expand},
    {NULL},
};
// clang-format on
