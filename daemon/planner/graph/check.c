/* program_check(): what can be said about a program without its tensors.
 *
 * An op's count of results can depend on whether an argument is `none` or false. No op turns a
 * tensor into either, so it is enough to evaluate the expressions that consist of numbers. */
#include <string.h>
#include <uthash.h>

#include "daemon/planner/graph/evaluate.h"

/* Stands for a tensor, or any other value that is no number. No elementwise op takes it. */
static const struct value unknown = {.kind = VALUE_LIST};

struct named_value {
    const char *name;
    struct value value;
    UT_hash_handle hh;
};

struct checker {
    struct evaluator evaluator; /* first, so that its callback can find the rest */
    const Wire__Program *request;
    struct named_value *names;
    uint32_t result_count;
};

static bool check_calls(struct arena *arena, const struct expression *expression,
                        struct error *error)
{
    if (expression->kind == EXPRESSION_CALL) {
        const struct op *op = op_find(expression->text, false, error);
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

static void define(struct checker *checker, const char *name, struct value value)
{
    struct named_value *named;
    HASH_FIND_STR(checker->names, name, named);
    if (!named) {
        named = ARENA_NEW(checker->evaluator.builder->arena, struct named_value);
        named->name = name;
        HASH_ADD_KEYPTR(hh, checker->names, name, strlen(name), named);
    }
    named->value = value;
}

static bool resolve(struct evaluator *evaluator, const char *name, struct value *value)
{
    const struct named_value *named;
    HASH_FIND_STR(((struct checker *)evaluator)->names, name, named);
    if (named)
        *value = named->value;
    return named != NULL;
}

static bool has_only_elementwise_calls(const struct expression *expression, struct error *error)
{
    if (expression->kind == EXPRESSION_CALL &&
        op_find(expression->text, false, error)->parameters[0].kind != PARAMETER_OPERAND)
        return false;
    for (size_t i = 0; i < expression->count; i++)
        if (!has_only_elementwise_calls(expression->items[i].value, error))
            return false;
    return true;
}

/* A number or `none`, if the expression is one. Its errors are for the planner to report. */
static struct value constant_of(struct checker *checker, const struct expression *expression)
{
    struct value list = {.kind = VALUE_LIST};
    struct error *error = checker->evaluator.builder->error;
    bool is_known = has_only_elementwise_calls(expression, error) &&
                    evaluate_all(&checker->evaluator, expression, &list) && list.count == 1 &&
                    (list.items[0].kind == VALUE_NUMBER || list.items[0].kind == VALUE_NONE);
    error->code = ERROR_NONE;
    return is_known ? list.items[0] : unknown;
}

static bool has_argument(struct checker *checker, const struct op *op,
                         const struct expression *call, const char *name)
{
    struct builder *builder = checker->evaluator.builder;
    const int *parameters = call_match(builder->arena, op, call, builder->error);
    for (size_t i = 0; parameters && i < call->count; i++) {
        if (strcmp(op->parameters[parameters[i]].name, name) != 0)
            continue;
        const struct value given = constant_of(checker, call->items[i].value);
        bool is_switch = op->parameters[parameters[i]].kind == PARAMETER_BOOLEAN;
        return is_switch && given.kind == VALUE_NUMBER ? given.number.real != 0
                                                       : given.kind != VALUE_NONE;
    }
    return false;
}

static uint32_t value_count(struct checker *checker, const struct expression *call)
{
    struct builder *builder = checker->evaluator.builder;
    const struct op *op =
        call->kind == EXPRESSION_CALL ? op_find(call->text, false, builder->error) : NULL;
    if (!op)
        return 1;
    for (size_t i = 0; i < COUNT_OF(op->results_with); i++)
        if (op->results_with[i] && !has_argument(checker, op, call, op->results_with[i]))
            return 1;
    if (op->result_count || op->has_no_result)
        return op->result_count;
    const int *parameters = call_match(builder->arena, op, call, builder->error);
    uint32_t tensors = 0;
    for (size_t i = 0; parameters && i < call->count; i++)
        tensors += op->parameters[parameters[i]].kind == PARAMETER_TENSORS;
    return tensors ? tensors : 1;
}

static void follow_statement(struct checker *checker, const struct statement *statement)
{
    struct arena *arena = checker->evaluator.builder->arena;
    struct value values = {.kind = VALUE_LIST};
    for (size_t i = 0; i < statement->value_count; i++) {
        uint32_t count = value_count(checker, statement->values[i]);
        bool may_be_constant = count == 1 && statement->kind == STATEMENT_ASSIGN;
        for (uint32_t k = 0; k < count; k++)
            *ARENA_APPEND(arena, values.items, values.count) =
                may_be_constant ? constant_of(checker, statement->values[i]) : unknown;
    }
    for (size_t i = 0; i < statement->target_count && i < values.count; i++)
        define(checker, statement->targets[i], values.items[i]);
    if (statement->kind == STATEMENT_RETURN)
        checker->result_count = (uint32_t)values.count;
}

static bool check_program(void *context)
{
    struct checker *checker = context;
    struct builder *builder = checker->evaluator.builder;
    struct syntax syntax;
    if (!syntax_parse(builder->arena, checker->request->text, &syntax, builder->error))
        return false;
    for (size_t i = 0; i < checker->request->n_numbers; i++) {
        const Wire__Number *given = checker->request->numbers[i];
        define(checker, given->name,
               (struct value){.kind = VALUE_NUMBER, .number = number_as_bound(given)});
    }
    for (size_t s = 0; s < syntax.count; s++) {
        const struct statement *statement = &syntax.statements[s];
        for (size_t i = 0; i < statement->value_count; i++)
            if (!check_calls(builder->arena, statement->values[i], builder->error))
                return false;
        follow_statement(checker, statement);
    }
    return true;
}

bool program_check(const Wire__Program *request, uint32_t *result_count, struct error *error)
{
    static const struct world no_cluster;
    struct builder *builder = builder_create(&no_cluster, error);
    struct checker checker = {.evaluator = {builder, .resolve = resolve}, .request = request};
    error->code = ERROR_NONE;
    builder_limit_memory(builder, strlen(request->text));
    bool valid = builder_run(builder, check_program, &checker);
    HASH_CLEAR(hh, checker.names);
    builder_finish(builder, false);
    *result_count = checker.result_count;
    return valid;
}
