/* What ops share: making and reading values, their results, and the rules of types and shapes. */
#include <inttypes.h>

#include "daemon/planner/graph/graph.h"

struct value value_of_integer(int64_t integer)
{
    return (struct value){VALUE_NUMBER, .number = {false, integer, (double)integer}};
}

struct value value_of_boolean(bool truth)
{
    return (struct value){VALUE_NUMBER, .number = {false, truth, truth, true}};
}

struct value value_of_real(double real)
{
    return (struct value){VALUE_NUMBER, .number = {true, 0, real}};
}

struct value value_of_tensor(const struct tensor *tensor)
{
    return (struct value){VALUE_TENSOR, .tensor = (struct tensor *)tensor};
}

struct value value_of_integers(struct arena *arena, const int64_t *integers, size_t count)
{
    struct value list = {.kind = VALUE_LIST};
    for (size_t i = 0; i < count; i++)
        *ARENA_APPEND(arena, list.items, list.count) = value_of_integer(integers[i]);
    return list;
}

const char *value_description(const struct value *value)
{
    static const char *const descriptions[] = {[VALUE_NONE] = "none",
                                               [VALUE_NUMBER] = "an integer",
                                               [VALUE_STRING] = "a string",
                                               [VALUE_LIST] = "a list",
                                               [VALUE_TENSOR] = "a tensor",
                                               [VALUE_DTYPE] = "a type",
                                               [VALUE_RULE] = "a placement",
                                               [VALUE_PLACEMENT] = "a placement",
                                               [VALUE_REDUCTION] = "a reduction"};
    bool is_real = value->kind == VALUE_NUMBER && value->number.is_real;
    return is_real ? "a real number" : descriptions[value->kind];
}

size_t value_tensors(struct value *argument, struct value **values)
{
    *values = argument->kind == VALUE_LIST ? argument->items : argument;
    size_t count = argument->kind == VALUE_LIST ? argument->count : 1;
    return count > 0 && (*values)->kind == VALUE_TENSOR ? count : 0;
}

void node_define(struct builder *builder, struct node *node, const char *name, struct value value)
{
    const struct local local = {node->locals, name, value};
    node->locals = arena_copy(builder->arena, &local, sizeof local);
}

bool node_add_result(struct builder *builder, struct node *node, enum dtype dtype,
                     const struct shape *shape)
{
    struct tensor *result = ARENA_NEW(builder->arena, struct tensor);
    result->layout.dtype = dtype;
    *ARENA_APPEND(builder->arena, node->results, node->result_count) = result;
    return shape_make(&result->layout.shape, dtype, shape->dims, shape->extent, builder->error);
}

struct layout node_layout(const struct node *node, size_t result)
{
    const struct layout *inferred = &node->results[result]->layout;
    return (struct layout){
        .dtype = inferred->dtype, .shape = inferred->shape, .group = node->group};
}

void node_set_result(struct node *node, size_t result, const struct tensor *tensor)
{
    struct tensor *own = node->results[result];
    own->layout = tensor->layout;
    own->parts = tensor->parts;
    own->value = tensor->value;
    own->base = tensor->base;
    own->forms = tensor->forms;
}

bool read_dim(const struct value *value, const struct tensor *tensor, int *dim, struct error *error)
{
    /* As in PyTorch, a 0-d tensor answers to 0 and -1. */
    int64_t dims = max64(tensor->layout.shape.dims, 1);
    int64_t given = value->kind == VALUE_NONE ? 0 : value->number.integer;
    if (given < -dims || given >= dims)
        return fail(error, ERROR_INVALID,
                    "%s is %s, so it has no dim %" PRId64 "; use %" PRId64 " to %" PRId64,
                    tensor_label(tensor, "the input"), shape_text(&tensor->layout.shape).text,
                    given, -dims, dims - 1);
    *dim = (int)((given + dims) % dims);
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
    return dtype_is_arithmetic(tensor->layout.dtype) ||
           fail(error, ERROR_INVALID,
                "%s is %s, but arithmetic takes f64, f32, bf16, f16, i64 or i32%s",
                tensor_label(tensor, label), dtype_name(tensor->layout.dtype),
                dtype_is_real(tensor->layout.dtype) ? "; use cast" : "");
}

bool require_computable(const struct tensor *tensor, const char *label, struct error *error)
{
    return tensor->layout.dtype == DTYPE_BOOL || require_arithmetic(tensor, label, error);
}

bool read_dims(const struct value *list, const struct tensor *tensor, unsigned *dims,
               struct error *error)
{
    size_t count = list->kind == VALUE_LIST ? list->count : 0;
    unsigned all = (1U << tensor->layout.shape.dims) - 1;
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

bool dtype_is_half(enum dtype dtype)
{
    return dtype == DTYPE_BF16 || dtype == DTYPE_F16;
}

enum dtype computing_type(enum dtype dtype)
{
    if (!dtype_is_float(dtype) && !dtype_is_float8(dtype))
        return DTYPE_I64;
    return dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
}

struct instruction cast_instruction(enum dtype from, enum dtype to)
{
    /* An i64 cannot hold every u64, and a GPU is quicker at a formula that has only f32. */
    bool is_other_integer = computing_type(from) == DTYPE_I64 && !dtype_is_computable(from);
    return (struct instruction){OPERATION_LOAD, computing_type(is_other_integer ? to : from)};
}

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
