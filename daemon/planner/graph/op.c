/* Finding an op, and fitting a call's arguments to its parameters. */
#include <string.h>

#include "daemon/planner/graph/graph.h"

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

const struct op *op_find(const char *name, bool may_be_internal, struct error *error)
{
    for (size_t t = 0; op_tables[t]; t++)
        for (const struct op *op = op_tables[t]; op->name; op++)
            if (*op->name == *name && strcmp(op->name, name) == 0 &&
                (may_be_internal || !op->is_internal))
                return op;
    /* For those who write torch.matmul or x.reshape. */
    const char *dot = strrchr(name, '.');
    struct suggestion suggestion = {.wanted = dot ? dot + 1 : name};
    for (size_t t = 0; op_tables[t]; t++)
        for (const struct op *op = op_tables[t]; op->name; op++)
            if (!op->is_internal)
                suggestion_offer(&suggestion, op->name);
    error_set(error, ERROR_INVALID, "there is no op \"%.100s\"", name);
    suggestion_fail(&suggestion, error);
    return NULL;
}

bool op_has_gradient(const struct op *op)
{
    for (int p = 0; p < MAX_PARAMETERS; p++)
        if (op->parameters[p].gradient)
            return true;
    return false;
}

static int parameter_count(const struct op *op)
{
    int count = 0;
    while (count < MAX_PARAMETERS && op->parameters[count].name)
        count++;
    return count;
}

static const char *signature(struct arena *arena, const struct op *op)
{
    const char *text = "";
    for (int p = 0; p < parameter_count(op); p++) {
        const struct parameter *parameter = &op->parameters[p];
        text = arena_format(arena, "%s%s%s%s%s", text, p ? ", " : "", parameter->name,
                            parameter->kind == PARAMETER_TENSORS ? "..." : "",
                            parameter->use == REQUIRED ? "" : "=");
    }
    return arena_format(arena, "%s(%s)", op->name, text);
}

/* How many of a call's arguments its first parameter takes. */
static size_t leading_count(const struct op *op, const struct expression *call)
{
    size_t count = 1;
    for (; op->parameters[0].kind == PARAMETER_TENSORS && count < call->count; count++) {
        const struct expression *argument = call->items[count].value;
        if (argument->kind == EXPRESSION_NEGATE)
            argument = argument->items[0].value;
        if (call->items[count].label || argument->kind == EXPRESSION_NUMBER)
            break;
    }
    return count;
}

static int positional_parameter(const struct op *op, const struct expression *call, size_t position)
{
    int count = 0;
    while (count < parameter_count(op) && op->parameters[count].use != KEYWORD)
        count++;
    if (position < (size_t)count)
        return (int)position;
    if (count > 1 && op->parameters[count - 1].kind == PARAMETER_TENSORS)
        return count - 1;
    bool takes_the_rest = count > 0 && op->parameters[count - 1].kind == PARAMETER_INTEGERS &&
                          call->items[count - 1].value->kind != EXPRESSION_LIST;
    return takes_the_rest ? count - 1 : -1;
}

static bool match_argument(const struct op *op, const struct expression *call, size_t index,
                           size_t leading, bool *given, int *parameter, struct error *error)
{
    const char *keyword = call->items[index].label;
    if (!keyword && index > 0 && call->items[index - 1].label)
        return fail(error, ERROR_INVALID, "an argument without a name follows one with a name");
    size_t position = index < leading ? 0 : index - leading + 1;
    *parameter = keyword ? -1 : positional_parameter(op, call, position);
    for (int p = 0; keyword && p < parameter_count(op); p++)
        if (strcmp(op->parameters[p].name, keyword) == 0)
            *parameter = p;
    if (*parameter < 0)
        return keyword ? fail(error, ERROR_INVALID, "there is no argument \"%.60s\"", keyword)
                       : fail(error, ERROR_INVALID, "there are too many arguments");
    if (keyword && given[*parameter])
        return fail(error, ERROR_INVALID, "%s is given twice", keyword);
    given[*parameter] = true;
    return true;
}

const int *call_match(struct arena *arena, const struct op *op, const struct expression *call,
                      struct error *error)
{
    int *parameters = ARENA_ARRAY(arena, int, call->count);
    bool given[MAX_PARAMETERS] = {0};
    size_t leading = leading_count(op, call);
    bool matches = true;
    for (size_t i = 0; i < call->count && matches; i++)
        matches = match_argument(op, call, i, leading, given, &parameters[i], error);
    for (int p = 0; p < parameter_count(op) && matches; p++)
        if (!given[p] && op->parameters[p].use == REQUIRED)
            matches = fail(error, ERROR_INVALID, "%s is missing", op->parameters[p].name);
    if (matches)
        return parameters;
    error_set(error, error->code, "%s; it is called as %s", error->message, signature(arena, op));
    return NULL;
}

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

bool node_bind(struct arena *arena, struct node *node, int parameter, struct value value,
               struct error *error)
{
    const struct parameter *wanted = &node->op->parameters[parameter];
    struct value *argument = &node->arguments[parameter];
    /* dim=none is every dim, as an empty list is, even where the default is one of them. */
    if (value.kind == VALUE_NONE && wanted->kind == PARAMETER_INTEGERS && wanted->otherwise)
        value = (struct value){.kind = VALUE_LIST};
    /* reduction=none is a slip for "none", and must not become the default. */
    if (value.kind == VALUE_NONE && wanted->use != REQUIRED &&
        !(wanted->kind == PARAMETER_STRING && wanted->otherwise))
        return true;
    if (!suits(wanted->kind, &value))
        return refuse_argument(wanted, &value, error);
    if (wanted->kind == PARAMETER_FLOATING && !dtype_is_float(value.tensor->layout.dtype))
        return fail(error, ERROR_INVALID, "%s is %s, but must be f64, f32, bf16 or f16; use cast",
                    tensor_label(value.tensor, wanted->name),
                    dtype_name(value.tensor->layout.dtype));
    if (wanted->kind == PARAMETER_PLACEMENT) {
        *argument = placement_value(arena, &value);
    } else if (wanted->kind == PARAMETER_PAIR) {
        *argument =
            (struct value){VALUE_LIST, .items = ARENA_ARRAY(arena, struct value, 2), .count = 2};
        for (size_t i = 0; i < 2; i++)
            argument->items[i] = value.kind == VALUE_LIST ? value.items[i % value.count] : value;
    } else if (wanted->kind == PARAMETER_TENSORS || wanted->kind == PARAMETER_TENSOR_LIST ||
               wanted->kind == PARAMETER_INTEGERS) {
        /* The node gets a list of its own, which the second pass may change. */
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
