#include "daemon/planner/graph/arguments.h"

#include <math.h>

bool argument_is_given(const struct node *node, int parameter)
{
    return node->arguments[parameter].kind != VALUE_NONE;
}

const char *argument_label(const struct node *node, int parameter)
{
    return tensor_label(node->arguments[parameter].tensor, node->op->parameters[parameter].name);
}

const struct shape *argument_shape(const struct node *node, int parameter)
{
    return &node->arguments[parameter].tensor->layout.shape;
}

enum dtype argument_dtype(const struct node *node, int parameter)
{
    return node->arguments[parameter].tensor->layout.dtype;
}

bool refuse_shape(const struct node *node, int parameter, const char *advice, struct error *error)
{
    return fail(error, ERROR_INVALID, "%s is %s; %s", argument_label(node, parameter),
                shape_text(argument_shape(node, parameter)).text, advice);
}

bool refuse_shapes(const struct node *node, int first, int second, const char *advice,
                   struct error *error)
{
    return fail(error, ERROR_INVALID, "%s is %s but %s is %s; %s", argument_label(node, first),
                shape_text(argument_shape(node, first)).text, argument_label(node, second),
                shape_text(argument_shape(node, second)).text, advice);
}

bool require_indices(const struct node *node, int parameter, struct error *error)
{
    if (!argument_is_given(node, parameter))
        return true;
    enum dtype dtype = argument_dtype(node, parameter);
    const char *label = argument_label(node, parameter);
    return dtype == DTYPE_I64 || dtype == DTYPE_I32 ||
           fail(error, ERROR_INVALID, "%s is %s, but indices are i64 or i32; use cast(%s, i64)",
                label, dtype_name(dtype), label);
}

bool require_type_of(const struct node *node, int parameter, int model, struct error *error)
{
    if (!argument_is_given(node, parameter) ||
        argument_dtype(node, parameter) == argument_dtype(node, model))
        return true;
    const char *label = argument_label(node, parameter);
    const char *wanted = dtype_name(argument_dtype(node, model));
    return fail(error, ERROR_INVALID, "%s is %s but %s is %s; they must match: use cast(%s, %s)",
                argument_label(node, model), wanted, label,
                dtype_name(argument_dtype(node, parameter)), label, wanted);
}

bool require_shape(const struct node *node, int parameter, const struct shape *shape, int model,
                   struct error *error)
{
    if (!argument_is_given(node, parameter) || shape_equal(argument_shape(node, parameter), shape))
        return true;
    refuse_shapes(node, model, parameter, "", error);
    return fail(error, ERROR_INVALID, "%sit must be %s", error->message, shape_text(shape).text);
}

bool require_between(const struct value *value, const char *name, double least, double most,
                     struct error *error)
{
    if (value->kind != VALUE_NUMBER || (value->number.real >= least && value->number.real <= most))
        return true;
    if (isinf(most))
        return fail(error, ERROR_INVALID, "%s is %.12g; it must be %.12g or more", name,
                    value->number.real, least);
    return fail(error, ERROR_INVALID, "%s is %.12g; it must be from %.12g to %.12g", name,
                value->number.real, least, most);
}

void define_integer(struct builder *builder, struct node *node, const char *name, int64_t integer)
{
    node_define(builder, node, name, value_of_integer(integer));
}

void define_shape(struct builder *builder, struct node *node, const char *name,
                  const struct shape *shape)
{
    node_define(builder, node, name, value_of_integers(builder->arena, shape->extent, shape->dims));
}

struct layout layout_resized(struct builder *builder, const struct layout *layout,
                             const struct shape *shape, unsigned kept)
{
    const struct placement *before = layout->placement;
    struct placement *placement = placement_create(builder->arena, before->size, before->reduction);
    for (int member = 0; member < before->size; member++) {
        const struct shard *shard = &before->shards[member];
        struct box box = box_whole(shape);
        for (int d = 0; d < shape->dims; d++) {
            if (kept >> d & 1) {
                box.offset[d] = shard->box.offset[d];
                box.extent[d] = shard->box.extent[d];
            }
        }
        bool stays_empty = shard->cell < 0 && (shard->box.absent || box_volume(&box) > 0);
        placement->shards[member].box = stays_empty ? box_absent(shape->dims) : box;
        placement->shards[member].term = shard->term;
    }
    return (struct layout){layout->dtype, *shape, layout->group,
                           placement_finish(builder->arena, placement)};
}

struct part part_reshaped(struct builder *builder, const struct part *part,
                          const struct shape *shape)
{
    struct part dense = part_dense(builder, part, part->view.dtype);
    int64_t offset = dense.view.offset;
    dense.view = view_dense(dense.view.dtype, shape);
    dense.view.offset = offset;
    return dense;
}
