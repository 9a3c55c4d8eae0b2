/* Finding an op, and fitting a call's arguments to its parameters. */
#include <inttypes.h>
#include <string.h>

#include "daemon/planner/graph.h"

static const char *const expectations[] = {
    [PARAMETER_TENSOR] = "a tensor",
    [PARAMETER_OPERAND] = "a tensor or a number",
    [PARAMETER_TENSOR_LIST] = "a list of tensors",
    [PARAMETER_TENSORS] = "a tensor",
    [PARAMETER_INTEGER] = "an integer",
    [PARAMETER_NUMBER] = "a number",
    [PARAMETER_INTEGERS] = "a list of integers",
    [PARAMETER_DATA] = "a number or a list of numbers",
    [PARAMETER_DTYPE] = "a type (f64, f32, bf16, f16, i64 or i32)",
    [PARAMETER_REDUCTION] = "a reduction (sum, avg, max, min or prod)",
    [PARAMETER_PLACEMENT] = "a placement, such as replicate, on(0), shard(0) or partial(sum)",
    [PARAMETER_GROUP] = "a group's name in \"quotes\"",
};

const struct op *op_find(const char *name, struct error *error)
{
    for (size_t t = 0; op_tables[t]; t++)
        for (const struct op *op = op_tables[t]; op->name; op++)
            if (strcmp(op->name, name) == 0)
                return op;
    /* For those who write torch.matmul or x.reshape. */
    const char *dot = strrchr(name, '.');
    struct suggestion suggestion = {.wanted = dot ? dot + 1 : name};
    for (size_t t = 0; op_tables[t]; t++)
        for (const struct op *op = op_tables[t]; op->name; op++)
            suggestion_offer(&suggestion, op->name);
    error_set(error, ERROR_INVALID, "there is no op \"%.100s\"", name);
    suggestion_fail(&suggestion, error);
    return NULL;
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
    static bool (*const entry_tests[PARAMETER_GROUP + 1])(const struct value *) = {
        [PARAMETER_TENSOR_LIST] = is_tensor,
        [PARAMETER_INTEGERS] = is_integer,
        [PARAMETER_PLACEMENT] = is_rule};
    const char *expected = expectations[wanted->kind];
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
    if (value.kind == VALUE_NONE && wanted->use != REQUIRED)
        return true;
    if (!suits(wanted->kind, &value))
        return refuse_argument(wanted, &value, error);
    if (wanted->kind == PARAMETER_PLACEMENT) {
        *argument = placement_value(arena, &value);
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
                "%s is %s, which can be stored and moved; arithmetic takes f64, f32, bf16, f16, "
                "i64 or i32",
                tensor_label(tensor, label), dtype_name(tensor->layout.dtype));
}

static bool check_calls(struct arena *arena, const struct expression *expression,
                        struct error *error)
{
    if (expression->kind == EXPRESSION_CALL) {
        const struct op *op = op_find(expression->text, error);
        if (op && !call_match(arena, op, expression, error))
            error_prefix(error, "%s", op->name);
        if (error->code != ERROR_NONE)
            return fail_at(error, expression->position);
    }
    for (size_t i = 0; i < expression->count; i++)
        if (!check_calls(arena, expression->items[i].value, error))
            return false;
    return true;
}

static uint32_t value_count(const struct expression *expression, struct error *error)
{
    const struct op *op =
        expression->kind == EXPRESSION_CALL ? op_find(expression->text, error) : NULL;
    if (!op)
        return 1;
    return op->has_no_result ? 0 : leading_count(op, expression);
}

bool program_check(const char *text, uint32_t *result_count, struct error *error)
{
    struct arena arena = {0};
    struct syntax syntax;
    *result_count = 0;
    error->code = ERROR_NONE;
    bool valid = syntax_parse(&arena, text, &syntax, error);
    for (size_t s = 0; valid && s < syntax.count; s++) {
        const struct statement *statement = &syntax.statements[s];
        for (size_t i = 0; valid && i < statement->value_count; i++) {
            valid = check_calls(&arena, statement->values[i], error);
            if (valid && statement->kind == STATEMENT_RETURN)
                *result_count += value_count(statement->values[i], error);
        }
    }
    arena_free(&arena);
    return valid;
}
