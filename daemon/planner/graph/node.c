#include "daemon/planner/graph/node.h"

#include <string.h>

struct local {
    struct local *next;
    const char *name;
    struct value value;
};

static const char *const expectations[] = {
    [PARAMETER_TENSOR] = "a tensor",
    [PARAMETER_FLOATING] = "a tensor",
    [PARAMETER_BOOLEAN] = "true or false",
    [PARAMETER_STRING] = "a string in \"quotes\"",
    [PARAMETER_PAIR] = "an integer or a list of two",
    [PARAMETER_OPERAND] = "a tensor or a number",
    [PARAMETER_TENSOR_LIST] = "a list of tensors",
    [PARAMETER_TENSORS] = "a tensor",
    [PARAMETER_INTEGER] = "an integer",
    [PARAMETER_NUMBER] = "a number",
    [PARAMETER_INTEGERS] = "a list of integers",
    [PARAMETER_DATA] = "a number or a list of numbers",
    [PARAMETER_DTYPE] = "a type, such as f32, bf16, i64, u8 or f8_e4m3",
    [PARAMETER_REDUCTION] = "a reduction (sum, avg, max, min or prod)",
    [PARAMETER_PLACEMENT] = "a placement, such as replicate, on(0), shard(0) or partial(sum)",
    [PARAMETER_GROUP] = "a group's name in \"quotes\"",
    [PARAMETER_NONE] = "none",
    [PARAMETER_FALSE] = "false",
};

static bool is_integer(const struct value *value)
{
    return value->kind == VALUE_NUMBER && !value->number.is_real;
}

static bool is_tensor(const struct value *value)
{
    return value->kind == VALUE_TENSOR;
}

static bool is_rule(const struct value *value)
{
    return value->kind == VALUE_RULE;
}

static bool is_list_of(const struct value *value, bool (*test)(const struct value *))
{
    for (size_t i = 0; value->kind == VALUE_LIST && i < value->count; i++)
        if (!test(&value->items[i]))
            return false;
    return value->kind == VALUE_LIST;
}

static bool suits(enum parameter_kind kind, const struct value *value)
{
    switch (kind) {
    case PARAMETER_OPERAND:
        return is_tensor(value) || value->kind == VALUE_NUMBER;
    case PARAMETER_TENSOR_LIST:
        return is_list_of(value, is_tensor) && value->count > 0;
    case PARAMETER_INTEGER:
        return is_integer(value);
    case PARAMETER_NUMBER:
        return value->kind == VALUE_NUMBER;
    case PARAMETER_INTEGERS:
        return is_integer(value) || is_list_of(value, is_integer);
    case PARAMETER_DATA:
        return value->kind == VALUE_NUMBER || value->kind == VALUE_LIST;
    case PARAMETER_DTYPE:
        return value->kind == VALUE_DTYPE;
    case PARAMETER_REDUCTION:
        return value->kind == VALUE_REDUCTION;
    case PARAMETER_PLACEMENT:
        return is_rule(value) ||
               (is_list_of(value, is_rule) && value->count > 0 && value->count <= MAX_MESH_AXES);
    case PARAMETER_BOOLEAN:
        return is_integer(value) && (value->number.integer == 0 || value->number.integer == 1);
    case PARAMETER_PAIR:
        return is_integer(value) ||
               (is_list_of(value, is_integer) && (value->count == 1 || value->count == 2));
    case PARAMETER_NONE:
        return value->kind == VALUE_NONE;
    case PARAMETER_FALSE:
        return is_integer(value) && value->number.integer == 0;
    case PARAMETER_ANY:
        return true;
    case PARAMETER_STRING:
    case PARAMETER_GROUP:
        return value->kind == VALUE_STRING;
    default:
        return is_tensor(value);
    }
}

static struct value placement_value(struct arena *arena, const struct value *value)
{
    struct rules *rules = ARENA_NEW(arena, struct rules);
    rules->per_axis = value->kind == VALUE_LIST;
    rules->count = rules->per_axis ? (int)value->count : 1;
    for (int axis = 0; axis < rules->count; axis++)
        rules->rule[axis] = *(rules->per_axis ? value->items[axis].rule : value->rule);
    return (struct value){.kind = VALUE_PLACEMENT, .rules = rules};
}

/* Says which entry of a list is at fault, if that is what is wrong. */
static bool refuse_argument(const struct parameter *wanted, const struct value *value,
                            struct error *error)
{
    static bool (*const entry_tests[PARAMETER_ANY + 1])(const struct value *) = {
        [PARAMETER_TENSOR_LIST] = is_tensor,
        [PARAMETER_INTEGERS] = is_integer,
        [PARAMETER_PAIR] = is_integer,
        [PARAMETER_PLACEMENT] = is_rule};
    const char *expected = expectations[wanted->kind];
    if (wanted->kind == PARAMETER_NONE || wanted->kind == PARAMETER_FALSE)
        return fail(error, ERROR_INVALID, "%s can only be %s here; leave it out", wanted->name,
                    expected);
    if (value->kind != VALUE_LIST || !entry_tests[wanted->kind])
        return fail(error, ERROR_INVALID, "%s must be %s, not %s", wanted->name, expected,
                    value_description(value));
    for (size_t i = 0; i < value->count; i++)
        if (!entry_tests[wanted->kind](&value->items[i]))
            return fail(error, ERROR_INVALID, "%s must be %s, but entry %zu of this list is %s",
                        wanted->name, expected, i, value_description(&value->items[i]));
    return fail(error, ERROR_INVALID, "%s must be %s, not a list of %zu entries", wanted->name,
                expected, value->count);
}

bool node_bind(struct planner *planner, struct node *node, int parameter, struct value value)
{
    struct arena *arena = planner->arena;
    struct error *error = planner->error;
    const struct parameter *wanted = &node->op->parameters[parameter];
    struct value *argument = &node->arguments[parameter];
    if (!wanted->varies)
        value_fix(planner, &value);
    /* dim=none is every dim, as an empty list is, even where the default is one of them. */
    if (value.kind == VALUE_NONE && wanted->kind == PARAMETER_INTEGERS && wanted->otherwise)
        value = (struct value){.kind = VALUE_LIST};
    /* reduction=none is a slip for "none", and must not become the default. */
    if (value.kind == VALUE_NONE && wanted->use != REQUIRED &&
        !(wanted->kind == PARAMETER_STRING && wanted->otherwise))
        return true;
    if (!suits(wanted->kind, &value))
        return refuse_argument(wanted, &value, error);
    if (wanted->kind == PARAMETER_FLOATING && !dtype_is_float(value.tensor->dtype))
        return fail(error, ERROR_INVALID, "%s is %s, but must be f64, f32, bf16 or f16; use cast",
                    tensor_label(value.tensor, wanted->name), dtype_name(value.tensor->dtype));
    if (wanted->kind == PARAMETER_PLACEMENT) {
        *argument = placement_value(arena, &value);
    } else if (wanted->kind == PARAMETER_PAIR) {
        *argument =
            (struct value){VALUE_LIST, .items = ARENA_ARRAY(arena, struct value, 2), .count = 2};
        for (size_t i = 0; i < 2; i++)
            argument->items[i] = value.kind == VALUE_LIST ? value.items[i % value.count] : value;
    } else if (wanted->kind == PARAMETER_TENSORS || wanted->kind == PARAMETER_TENSOR_LIST ||
               wanted->kind == PARAMETER_INTEGERS) {
        bool is_list = value.kind == VALUE_LIST;
        argument->kind = VALUE_LIST;
        for (size_t i = 0; i < (is_list ? value.count : 1); i++)
            *ARENA_APPEND(arena, argument->items, argument->count) =
                is_list ? value.items[i] : value;
    } else {
        *argument = value;
    }
    return true;
}

bool node_add_result(struct planner *planner, struct node *node, enum dtype dtype,
                     const struct shape *shape)
{
    struct tensor *result = ARENA_NEW(planner->arena, struct tensor);
    result->dtype = dtype;
    *ARENA_APPEND(planner->arena, node->results, node->result_count) = result;
    return shape_make(&result->shape, dtype, shape->dims, shape->extent, planner->error);
}

void node_define(struct planner *planner, struct node *node, const char *name, struct value value)
{
    const struct local local = {node->locals, name, value};
    node->locals = arena_copy(planner->arena, &local, sizeof local);
}

void define_integer(struct planner *planner, struct node *node, const char *name, int64_t integer)
{
    node_define(planner, node, name, value_of_integer(integer));
}

void define_shape(struct planner *planner, struct node *node, const char *name,
                  const struct shape *shape)
{
    node_define(planner, node, name, value_of_integers(planner->arena, shape->extent, shape->dims));
}

void define_dims(struct planner *planner, struct node *node, const char *name, int count,
                 unsigned dims)
{
    struct shape list = {0};
    for (int d = 0; d < count; d++)
        if (dims >> d & 1)
            list.extent[list.dims++] = d;
    define_shape(planner, node, name, &list);
}

bool node_resolve(const struct node *node, const char *name, struct value *value)
{
    for (const struct local *local = node->locals; local; local = local->next) {
        if (strcmp(local->name, name) == 0) {
            *value = local->value;
            return true;
        }
    }
    for (int p = 0; p < MAX_PARAMETERS && node->op->parameters[p].name; p++) {
        if (strcmp(node->op->parameters[p].name, name) == 0) {
            *value = node->arguments[p];
            return true;
        }
    }
    return false;
}

bool node_fail(const struct node *node, struct error *error)
{
    const struct access *access = node->access;
    if (access && node->position.line == 0)
        return fail_within(error, "%s%s", access->input ? "input " : "", access->name);
    error_prefix(error, "%s", node->caller ? node->caller : node->op->name);
    return fail_at(error, node->position);
}
