/* Evaluates expressions to values, adding a node for each op on tensors. */
#include "daemon/planner/graph/evaluate.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "proto/base/utf8.h"

static bool evaluate(struct evaluator *evaluator, const struct expression *expression,
                     bool words_first, struct value *value);

/* The text of an op is not the user's, so its errors get their place from the user's call. */
static bool fail_in(const struct evaluator *evaluator, const struct op *op,
                    struct position position)
{
    if (evaluator->caller)
        return false;
    if (op)
        error_prefix(evaluator->planner->error, "%s", op->name);
    return fail_at(evaluator->planner->error, position);
}

static bool read_word(const char *word, struct value *value)
{
    static const struct rule automatic = {.kind = RULE_AUTO};
    static const struct rule replicate = {.kind = RULE_REPLICATE};
    static const struct rule partial = {.kind = RULE_PARTIAL, .reduction = REDUCTION_SUM};
    static const struct {
        const char *word;
        struct value value;
    } words[] = {
        {"true", {VALUE_NUMBER, .number = {false, 1, 1, true}}},
        {"false", {VALUE_NUMBER, .number = {false, 0, 0, true}}},
        {"inf", {VALUE_NUMBER, .number = {true, 0, INFINITY}}},
        {"nan", {VALUE_NUMBER, .number = {true, 0, NAN}}},
        {"none", {VALUE_NONE}},
        {"auto", {VALUE_RULE, .rule = &automatic}},
        {"replicate", {VALUE_RULE, .rule = &replicate}},
        {"partial", {VALUE_RULE, .rule = &partial}},
    };
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (strcasecmp(word, words[i].word) == 0) {
            *value = words[i].value;
            return true;
        }
    }
    *value = (struct value){.kind = VALUE_DTYPE};
    if (dtype_parse(word, &value->dtype))
        return true;
    value->kind = VALUE_REDUCTION;
    return reduction_parse(word, &value->reduction);
}

/* Where a type, a reduction or a placement is expected, its word wins over a tensor so named. */
static bool evaluate_name(struct evaluator *evaluator, const struct expression *name,
                          bool words_first, struct value *value)
{
    if (evaluator->scope && node_resolve(evaluator->scope, name->text, value))
        return true;
    struct value word;
    bool is_word = !name->quoted && read_word(name->text, &word);
    if (!(is_word && words_first) && !evaluator->scope && evaluator->resolve &&
        evaluator->resolve(evaluator, name->text, value))
        return true;
    struct error *error = evaluator->planner->error;
    if (evaluator->planner->failed)
        return fail_in(evaluator, NULL, name->position);
    if (is_word) {
        *value = word;
        return true;
    }
    struct suggestion suggestion = {.wanted = name->text};
    if (words_first) {
        error_set(error, ERROR_INVALID,
                  "\"%.100s\" is not a type (f32, bf16, i64, u8, f8_e4m3, ...), a reduction (sum, "
                  "avg, max, min, prod) or a placement (auto, replicate, on(I), shard(D), "
                  "boxes(...), partial(sum))",
                  name->text);
    } else {
        error_set(error, ERROR_NOT_FOUND, "there is no tensor, input or local named \"%.200s\"",
                  name->text);
        if (evaluator->suggest)
            evaluator->suggest(evaluator, &suggestion);
    }
    suggestion_fail(&suggestion, error);
    return fail_in(evaluator, NULL, name->position);
}

static bool apply(struct evaluator *evaluator, struct node *call, struct value *list)
{
    return node_apply(evaluator, call, list) || fail_in(evaluator, call->op, call->position);
}

/* if(condition, a, b), which the texts of ops have, evaluates only the side that it gives. */
static bool evaluate_choice(struct evaluator *evaluator, const struct expression *call,
                            struct value *list)
{
    struct value condition;
    assert(call->count == 3);
    if (!evaluate(evaluator, call->items[0].value, false, &condition))
        return false;
    assert(condition.kind == VALUE_NUMBER);
    bool is_false = number_is_between(evaluator->planner, condition.number, 0, 0);
    return evaluate_all(evaluator, call->items[is_false ? 2 : 1].value, list);
}

/* Binds the arguments, and gives the position of the first that is refused, or their count. */
static size_t bind_all(struct planner *planner, struct node *node, const int *parameters,
                       const struct value *values, size_t count)
{
    size_t i = 0;
    while (i < count && node_bind(planner, node, parameters[i], values[i]) &&
           planner_spend(planner, 0))
        i++;
    return i;
}

/* Tries the later ops of the node's name. If none suits, the error is that of the last tried. */
static size_t bind_namesake(struct evaluator *evaluator, struct node *node,
                            const struct expression *call, const struct value *values, size_t wrong)
{
    struct planner *planner = evaluator->planner;
    struct error mismatch;
    for (const struct op *op = node->op;
         wrong < call->count && !planner->failed && (op = op_namesake(evaluator->ops, op));) {
        const int *parameters = call_match(planner->arena, evaluator->ops, &op, call, &mismatch);
        if (!parameters)
            break;
        *node = (struct node){.op = op, .position = call->position};
        wrong = bind_all(planner, node, parameters, values, call->count);
    }
    return wrong;
}

static bool evaluate_call(struct evaluator *evaluator, const struct expression *call,
                          struct value *list)
{
    struct planner *planner = evaluator->planner;
    struct error *error = planner->error;
    if (evaluator->scope && strcmp(call->text, "if") == 0)
        return evaluate_choice(evaluator, call, list);
    struct node node = {.op = op_find(evaluator->ops, call->text, evaluator->scope != NULL, error),
                        .position = call->position};
    const int *parameters =
        node.op ? call_match(planner->arena, evaluator->ops, &node.op, call, error) : NULL;
    if (!parameters)
        return fail_in(evaluator, node.op, call->position);
    struct value *values = ARENA_ARRAY(planner->arena, struct value, call->count);
    for (size_t i = 0; i < call->count; i++) {
        enum parameter_kind kind = node.op->parameters[parameters[i]].kind;
        bool wants_word =
            kind == PARAMETER_DTYPE || kind == PARAMETER_REDUCTION || kind == PARAMETER_PLACEMENT;
        if (!evaluate(evaluator, call->items[i].value, wants_word, &values[i]))
            return false;
    }
    size_t wrong = bind_all(planner, &node, parameters, values, call->count);
    wrong = bind_namesake(evaluator, &node, call, values, wrong);
    if (wrong < call->count)
        return fail_in(evaluator, node.op, call->items[wrong].position);
    return apply(evaluator, &node, list);
}

static bool is_comparable_word(const struct value *value)
{
    return value->kind == VALUE_STRING || value->kind == VALUE_DTYPE ||
           value->kind == VALUE_REDUCTION;
}

static bool words_equal(const struct value *a, const struct value *b)
{
    if (a->kind != b->kind)
        return false;
    if (a->kind == VALUE_STRING)
        return strcmp(a->string, b->string) == 0;
    return a->kind == VALUE_DTYPE ? a->dtype == b->dtype : a->reduction == b->reduction;
}

/* Applies the operator `symbol` to both values, and leaves the result in `left`. */
static bool evaluate_operator(struct evaluator *evaluator, const char *symbol,
                              struct position position, struct value *left, struct value right)
{
    struct planner *planner = evaluator->planner;
    if (evaluator->scope && strchr("=!", *symbol) &&
        (is_comparable_word(left) || is_comparable_word(&right))) {
        *left = value_of_boolean(words_equal(left, &right) == (*symbol == '='));
        return true;
    }
    struct node node = {
        .op = op_find(evaluator->ops, *symbol == '@' ? "matmul" : symbol, true, planner->error),
        .position = position};
    if (!node_bind(planner, &node, 0, *left) || !node_bind(planner, &node, 1, right))
        return fail_in(evaluator, node.op, position);
    struct value results = {.kind = VALUE_LIST};
    if (!apply(evaluator, &node, &results) || results.count == 0)
        return false;
    *left = results.items[0];
    return true;
}

static bool evaluate_chain(struct evaluator *evaluator, const struct expression *chain,
                           struct value *value)
{
    if (!evaluate(evaluator, chain->items[0].value, false, value))
        return false;
    if (chain->kind == EXPRESSION_NEGATE)
        return evaluate_operator(evaluator, "*", chain->position, value, value_of_integer(-1));
    for (size_t i = 1; i < chain->count; i++) {
        const struct item *item = &chain->items[i];
        struct value right;
        if (!evaluate(evaluator, item->value, false, &right) ||
            !evaluate_operator(evaluator, item->label, item->position, value, right))
            return false;
    }
    return true;
}

/* Names let a program nest lists deeper than its text does, and lists are walked by recursion. */
static bool evaluate_list(struct evaluator *evaluator, const struct expression *expression,
                          bool words_first, struct value *list)
{
    list->items = ARENA_ARRAY(evaluator->planner->arena, struct value, expression->count);
    list->count = expression->count;
    for (size_t i = 0; i < list->count; i++) {
        struct value *item = &list->items[i];
        if (!evaluate(evaluator, expression->items[i].value, words_first, item))
            return false;
        list->may_vary |= value_may_vary(item);
        if (item->kind == VALUE_LIST && item->depth >= list->depth)
            list->depth = item->depth + 1;
    }
    if (list->depth < MAX_NESTING)
        return true;
    error_set(evaluator->planner->error, ERROR_INVALID, "the list is nested more than %d deep",
              MAX_NESTING);
    return fail_in(evaluator, NULL, expression->position);
}

static bool evaluate(struct evaluator *evaluator, const struct expression *expression,
                     bool words_first, struct value *value)
{
    struct planner *planner = evaluator->planner;
    *value = (struct value){.kind = VALUE_LIST};
    switch (expression->kind) {
    case EXPRESSION_NUMBER:
        *value = (struct value){.kind = VALUE_NUMBER, .number = expression->number};
        return true;
    case EXPRESSION_STRING:
        *value = (struct value){.kind = VALUE_STRING, .string = expression->text};
        return true;
    case EXPRESSION_NAME:
        return evaluate_name(evaluator, expression, words_first, value);
    case EXPRESSION_LIST:
        return evaluate_list(evaluator, expression, words_first, value);
    case EXPRESSION_CALL:
        if (!evaluate_call(evaluator, expression, value))
            return false;
        if (value->count == 1) {
            *value = value->items[0];
            return true;
        }
        error_set(planner->error, ERROR_INVALID,
                  "%s gives %zu values where one is needed; call it in a statement of its own",
                  expression->text, value->count);
        return fail_in(evaluator, NULL, expression->position);
    default:
        return evaluate_chain(evaluator, expression, value);
    }
}

bool evaluate_all(struct evaluator *evaluator, const struct expression *expression,
                  struct value *list)
{
    if (expression->kind == EXPRESSION_CALL)
        return evaluate_call(evaluator, expression, list);
    return evaluate(evaluator, expression, false,
                    ARENA_APPEND(evaluator->planner->arena, list->items, list->count));
}

struct tensor *value_as_tensor(struct evaluator *evaluator, const struct value *value,
                               struct position position)
{
    struct error *error = evaluator->planner->error;
    if (value->kind == VALUE_TENSOR)
        return value->tensor;
    if (value->kind != VALUE_NUMBER) {
        const char *advice = "; write tensor([...]) for a list of numbers, and several tensors "
                             "without brackets";
        error_set(error, ERROR_INVALID, "a tensor is needed here, not %s%s",
                  value_description(value), value->kind == VALUE_LIST ? advice : "");
        (void)fail_at(error, position);
        return NULL;
    }
    const struct value dtype = {VALUE_DTYPE,
                                .dtype = value->number.is_real ? DTYPE_F32 : DTYPE_I64};
    struct node node = {.op = op_find(evaluator->ops, "tensor", false, error),
                        .position = position,
                        .arguments = {*value, dtype}};
    struct value results = {.kind = VALUE_LIST};
    if (!apply(evaluator, &node, &results) || results.count == 0)
        return NULL;
    if (!value->number.is_boolean)
        return results.items[0].tensor;
    struct value truth = results.items[0];
    return evaluate_operator(evaluator, "!=", position, &truth, value_of_integer(0)) ? truth.tensor
                                                                                     : NULL;
}

const struct rules *rules_parse(struct planner *planner, op_list ops, const char *text)
{
    static const struct op reader = {"placement", {{"it", PARAMETER_PLACEMENT}}};
    struct evaluator evaluator = {planner, ops};
    struct node node = {.op = &reader};
    struct syntax syntax;
    struct value value;
    bool parsed = syntax_parse(planner->arena, *text ? text : "auto", &syntax, planner->error);
    if (parsed && (syntax.count != 1 || syntax.statements[0].kind != STATEMENT_EVALUATE ||
                   syntax.statements[0].value_count != 1))
        parsed = fail(planner->error, ERROR_INVALID,
                      "write one placement, such as shard(0) or [shard(0), replicate]");
    if (parsed && planner_spend(planner, 0) &&
        evaluate(&evaluator, syntax.statements[0].values[0], true, &value) &&
        node_bind(planner, &node, 0, value))
        return node.arguments[0].rules;
    error_prefix(planner->error, "the placement \"%.100s\"", utf8_is_valid(text) ? text : "");
    return NULL;
}
