#include "daemon/planner/graph/arguments.h"

#include <inttypes.h>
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
    return &node->arguments[parameter].tensor->shape;
}

enum dtype argument_dtype(const struct node *node, int parameter)
{
    return node->arguments[parameter].tensor->dtype;
}

bool infer_same(struct planner *planner, struct node *node)
{
    return node_add_result(planner, node, argument_dtype(node, 0), argument_shape(node, 0));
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

bool require_between(struct planner *planner, const struct value *value, const char *name,
                     double least, double most)
{
    if (value->kind != VALUE_NUMBER || number_is_between(planner, value->number, least, most))
        return true;
    if (isinf(most))
        return fail(planner->error, ERROR_INVALID, "%s is %.12g; it must be %.12g or more", name,
                    value->number.real, least);
    return fail(planner->error, ERROR_INVALID, "%s is %.12g; it must be from %.12g to %.12g", name,
                value->number.real, least, most);
}

bool read_dim(const struct value *value, const struct tensor *tensor, int *dim, struct error *error)
{
    /* As in PyTorch, a 0-d tensor answers to 0 and -1. */
    int64_t dims = max64(tensor->shape.dims, 1);
    int64_t given = value->kind == VALUE_NONE ? 0 : value->number.integer;
    if (given < -dims || given >= dims)
        return fail(error, ERROR_INVALID,
                    "%s is %s, so it has no dim %" PRId64 "; use %" PRId64 " to %" PRId64,
                    tensor_label(tensor, "the input"), shape_text(&tensor->shape).text, given,
                    -dims, dims - 1);
    *dim = (int)((given + dims) % dims);
    return true;
}

bool read_plain_dim(struct node *node, int parameter, int tensor, struct error *error)
{
    int dim;
    if (!read_dim(&node->arguments[parameter], node->arguments[tensor].tensor, &dim, error))
        return false;
    node->arguments[parameter] = value_of_integer(dim);
    return true;
}

bool read_dims(const struct value *list, const struct tensor *tensor, unsigned *dims,
               struct error *error)
{
    size_t count = list->kind == VALUE_LIST ? list->count : 0;
    unsigned all = (1U << tensor->shape.dims) - 1;
    *dims = count ? 0 : all;
    for (size_t i = 0; i < count; i++) {
        int dim;
        if (!read_dim(&list->items[i], tensor, &dim, error))
            return false;
        if (*dims >> dim & 1)
            return fail(error, ERROR_INVALID, "dim %d is named twice", dim);
        *dims |= 1U << dim;
    }
    *dims &= all;
    return true;
}

int64_t *read_integers(struct arena *arena, const struct value *list)
{
    int64_t *integers = ARENA_ARRAY(arena, int64_t, list->count);
    for (size_t i = 0; i < list->count; i++)
        integers[i] = list->items[i].number.integer;
    return integers;
}

bool require_arithmetic(const struct tensor *tensor, const char *label, struct error *error)
{
    return dtype_is_arithmetic(tensor->dtype) ||
           fail(error, ERROR_INVALID,
                "%s is %s, but arithmetic takes f64, f32, bf16, f16, i64 or i32%s",
                tensor_label(tensor, label), dtype_name(tensor->dtype),
                dtype_is_real(tensor->dtype) ? "; use cast" : "");
}

bool require_computable(const struct tensor *tensor, const char *label, struct error *error)
{
    return tensor->dtype == DTYPE_BOOL || require_arithmetic(tensor, label, error);
}
