/* A whole job program: what its names mean, its statements, and the two passes over it. */
#include <string.h>
#include <uthash.h>

#include "daemon/planner/graph/evaluate.h"

/* What a name means. One name may have several meanings, in the order that they are looked for. */
struct symbol {
    const char *name;
    bool is_local;
    struct value local;
    struct node *unused_input;
    const char *bound_to;
    struct tensor *tensor;                   /* of the catalog, under this very name */
    const struct node *reading;              /* the node that gave that, until it is replaced */
    const struct layout *current[SCOPE_JOB]; /* what this program last stored or kept under it */
    UT_hash_handle hh;
};

struct program {
    struct evaluator evaluator; /* first, so that its callbacks can find the rest */
    struct builder *builder;
    const Wire__Program *request;
    struct symbol *symbols;
    const struct group *group;    /* of the stored tensors that are read */
    const char *group_from;       /* one of them */
    const struct group *replaced; /* of the first that is replaced */
};

static struct symbol *symbol_of(struct program *program, const char *name)
{
    struct symbol *symbol;
    HASH_FIND_STR(program->symbols, name, symbol);
    if (!symbol) {
        symbol = ARENA_NEW(program->builder->arena, struct symbol);
        symbol->name = name;
        HASH_ADD_KEYPTR(hh, program->symbols, name, strlen(name), symbol);
    }
    return symbol;
}

static bool read_stored(struct program *program, struct symbol *symbol)
{
    struct builder *builder = program->builder;
    struct reference lookup;
    const struct layout *layout = builder_look_up(builder, symbol->name, SCOPE_VISIBLE, &lookup);
    if (!layout)
        return false;
    if (program->group && program->group != layout->group && !builder->world->group) {
        builder->failed = true;
        return fail(
            builder->error, ERROR_INVALID,
            "\"%s\" is in group \"%s\" but \"%s\" is in group \"%s\"; say with --group where "
            "the job runs",
            program->group_from, program->group->name, symbol->name, layout->group->name);
    }
    program->group = layout->group;
    program->group_from = symbol->name;
    struct node node = {.op = &stored_op, .access = {.found = layout, .lookup = lookup}};
    node_add_result(builder, &node, layout->dtype, &layout->shape);
    symbol->reading = node_append(&program->evaluator, &node);
    symbol->tensor = symbol->reading->results[0];
    symbol->tensor->name = symbol->name;
    return true;
}

static bool resolve(struct evaluator *evaluator, const char *name, struct value *value)
{
    struct program *program = (struct program *)evaluator;
    struct symbol *symbol = symbol_of(program, name);
    if (symbol->unused_input && !symbol->is_local) {
        /* Only now does it join the job, so an input that is never read is never sent. */
        const struct node *input = node_append(evaluator, symbol->unused_input);
        symbol->local = value_of_tensor(input->results[0]);
        symbol->is_local = true;
    }
    if (symbol->is_local) {
        *value = symbol->local;
        return true;
    }
    struct symbol *stored = symbol->bound_to ? symbol_of(program, symbol->bound_to) : symbol;
    if (stored->tensor || read_stored(program, stored)) {
        *value = value_of_tensor(stored->tensor);
        return true;
    }
    if (symbol->bound_to && !program->builder->failed) {
        program->builder->failed = true;
        error_set(program->builder->error, ERROR_NOT_FOUND,
                  "%s is bound to \"%s\", but there is no such tensor", name, symbol->bound_to);
    }
    return false;
}

static void suggest(struct evaluator *evaluator, struct suggestion *suggestion)
{
    const struct program *program = (struct program *)evaluator;
    const struct world *world = program->builder->world;
    for (const struct symbol *symbol = program->symbols; symbol; symbol = symbol->hh.next)
        if (symbol->is_local || symbol->unused_input || symbol->bound_to)
            suggestion_offer(suggestion, symbol->name);
    world->suggest_tensor(world->context, suggestion);
}

static bool add_store(struct program *program, const struct statement *statement,
                      const struct symbol *target, struct value *value)
{
    struct builder *builder = program->builder;
    struct symbol *stored = symbol_of(program, target->bound_to ? target->bound_to : target->name);
    struct tensor *tensor = value_as_tensor(&program->evaluator, value, statement->position);
    if (!tensor)
        return false;
    if (!name_check(stored->name, "a tensor", builder->error))
        return fail_at(builder->error, statement->position);
    bool keeps = statement->kind == STATEMENT_KEEP;
    enum scope scope = keeps ? SCOPE_KEPT : SCOPE_STORED;
    struct node node = {.op = keeps ? &keep_op : &store_op,
                        .position = statement->position,
                        .arguments = {{VALUE_TENSOR, .tensor = tensor}},
                        .access = {stored->name, scope, stored->current[scope]}};
    if (!node.access.found)
        node.access.found = builder_look_up(builder, stored->name, scope, &node.access.lookup);
    if (stored->reading && stored->reading->access.found == node.access.found)
        node.access.replaced = stored->reading->access.lookup;
    stored->reading = NULL;
    if (node.access.found && !program->replaced)
        program->replaced = node.access.found->group;
    if (tensor->input && !tensor->replaces)
        tensor->replaces = node.access.found;
    node_add_result(builder, &node, tensor->layout.dtype, &tensor->layout.shape);
    stored->tensor = node_append(&program->evaluator, &node)->results[0];
    stored->current[scope] = &stored->tensor->layout;
    *value = value_of_tensor(stored->tensor);
    return !builder->failed || fail_at(builder->error, statement->position);
}

static bool add_return(struct program *program, const struct statement *statement,
                       struct value *values)
{
    for (size_t i = 0; i < values->count; i++) {
        struct tensor *tensor =
            value_as_tensor(&program->evaluator, &values->items[i], statement->position);
        if (!tensor)
            return false;
        values->items[i] = value_of_tensor(tensor);
    }
    node_append(
        &program->evaluator,
        &(struct node){.op = &return_op, .position = statement->position, .arguments = {*values}});
    return !program->builder->failed || fail_at(program->builder->error, statement->position);
}

static bool add_statement(struct program *program, const struct statement *statement)
{
    struct value values = {.kind = VALUE_LIST};
    for (size_t i = 0; i < statement->value_count; i++)
        if (!evaluate_all(&program->evaluator, statement->values[i], &values))
            return false;
    if (statement->kind == STATEMENT_RETURN)
        return add_return(program, statement, &values);
    /* What is called as a statement is there to be run, as in a benchmark. */
    for (size_t i = 0; statement->kind == STATEMENT_EVALUATE && i < values.count; i++)
        if (values.items[i].kind == VALUE_TENSOR)
            values.items[i].tensor->is_read = values.items[i].tensor->is_wanted = true;
    if (statement->kind != STATEMENT_EVALUATE && statement->target_count != values.count) {
        error_set(program->builder->error, ERROR_INVALID,
                  "the numbers of names (%zu) and of values (%zu) differ", statement->target_count,
                  values.count);
        return fail_at(program->builder->error, statement->position);
    }
    for (size_t i = 0; i < statement->target_count; i++) {
        struct symbol *target = symbol_of(program, statement->targets[i]);
        struct value *value = &values.items[i];
        if (statement->kind != STATEMENT_ASSIGN && !add_store(program, statement, target, value))
            return false;
        if (value->kind == VALUE_TENSOR && !value->tensor->name)
            value->tensor->name = target->name;
        target->local = *value;
        target->is_local = true;
    }
    return true;
}

static struct symbol *declare(struct program *program, const char *name)
{
    struct error *error = program->builder->error;
    if (!name_check(name, "an input", error))
        return NULL;
    struct symbol *symbol = symbol_of(program, name);
    if (!symbol->is_local && !symbol->unused_input && !symbol->bound_to)
        return symbol;
    error_set(error, ERROR_INVALID, "\"%s\" is bound twice", name);
    return NULL;
}

static bool declare_input(struct program *program, const Wire__Input *input, uint32_t index)
{
    struct builder *builder = program->builder;
    struct symbol *symbol = declare(program, input->name);
    const struct rules *rules = symbol ? rules_parse(builder, input->placement) : NULL;
    enum dtype dtype;
    struct shape shape;
    if (!rules || !wire_read_type(input->type, &dtype, &shape, builder->error))
        return symbol && fail_within(builder->error, "input %.100s", input->name);
    struct node *node = symbol->unused_input = ARENA_NEW(builder->arena, struct node);
    *node = (struct node){.op = &input_op,
                          .arguments = {{VALUE_PLACEMENT, .rules = rules}},
                          .access = {input->name, SCOPE_JOB}};
    node_add_result(builder, node, dtype, &shape);
    struct tensor *tensor = node->results[0];
    tensor->name = input->name;
    tensor->input = input;
    tensor->input_index = index;
    tensor->placed = !rules_are_auto(rules);
    return true;
}

static bool declare_all(struct program *program, const Wire__Program *request)
{
    for (size_t i = 0; i < request->n_inputs; i++)
        if (!declare_input(program, request->inputs[i], i))
            return false;
    for (size_t i = 0; i < request->n_numbers; i++) {
        const Wire__Number *given = request->numbers[i];
        struct symbol *symbol = declare(program, given->name);
        if (!symbol)
            return false;
        symbol->is_local = true;
        symbol->local.kind = VALUE_NUMBER;
        symbol->local.number = number_as_bound(given);
    }
    for (size_t i = 0; i < request->n_bindings; i++) {
        struct symbol *symbol = declare(program, request->bindings[i]->name);
        if (!symbol ||
            !name_check(request->bindings[i]->tensor, "a tensor", program->builder->error))
            return false;
        symbol->bound_to = request->bindings[i]->tensor;
    }
    return true;
}

static const struct group *job_group(const struct program *program)
{
    const struct world *world = program->builder->world;
    const struct group *const choices[] = {world->group, program->group, program->replaced};
    for (size_t i = 0; i < COUNT_OF(choices); i++)
        if (choices[i])
            return choices[i];
    return world->find_group(world->context, "default", program->builder->error);
}

static void note_lasting(bool *lasts, struct reference value)
{
    if (value.kind == REFERENCE_LOOKUP)
        lasts[value.index] = true;
}

/* Each replaced tensor goes to what replaces it, unless it lives on as a result or another name. */
static void offer_donations(struct builder *builder, const struct node *first)
{
    struct plan *plan = builder->plan;
    const struct world *world = builder->world;
    bool *lasts = ARENA_ARRAY(builder->arena, bool, plan->lookup_count);
    for (size_t i = 0; i < plan->write_count; i++)
        note_lasting(lasts, plan->writes[i].value);
    for (size_t i = 0; i < plan->result_count; i++)
        note_lasting(lasts, plan->results[i].value);
    builder->heirs = ARENA_ARRAY(builder->arena, struct reference, plan->lookup_count);
    for (const struct node *node = first; node; node = node->next) {
        size_t index = node->access.replaced.index;
        if (node->access.replaced.kind != REFERENCE_LOOKUP || lasts[index])
            continue;
        struct lookup *lookup = &plan->lookups[index];
        bool is_unshared = world->is_unshared(world->context, lookup->name, lookup->scope);
        lookup->donation = is_unshared ? DONATION_OFFERED : DONATION_REFUSED;
        if (is_unshared)
            builder->heirs[index] = node->results[0]->value;
    }
}

static bool build(void *context)
{
    struct program *program = context;
    const Wire__Program *request = program->request;
    struct builder *builder = program->builder;
    struct syntax syntax;
    if (!syntax_parse(builder->arena, request->text, &syntax, builder->error) ||
        !declare_all(program, request))
        return false;
    for (size_t i = 0; i < syntax.count; i++)
        if (!add_statement(program, &syntax.statements[i]))
            return false;
    const struct group *group = builder->plan->group = job_group(program);
    if (!group)
        return false;
    size_t most = MAX_MEMBER_OPS / group->members.count;
    if (program->evaluator.op_count > most)
        return fail(builder->error, ERROR_INVALID,
                    "the program has %zu ops; on %d members the limit is %zu, so split it into "
                    "several jobs",
                    program->evaluator.op_count, group->members.count, most);
    if (!lower_nodes(builder, program->evaluator.first, program->evaluator.last))
        return false;
    if (request->donate)
        offer_donations(builder, program->evaluator.first);
    return true;
}

/* A plan that only makes room for the inputs that the program awaits. NULL if there are none: the
 * second pass has seen to it that each shard is possible. */
static struct plan *plan_uploads(const struct builder *whole, const struct node *first)
{
    struct builder *builder = builder_create(whole->world, whole->error);
    struct plan *plan = builder->plan;
    builder_begin(builder, "input", 0);
    for (const struct node *node = first; node; node = node->next) {
        if (!node->access.awaited)
            continue;
        struct tensor *room = tensor_allocate(builder, node->access.awaited);
        plan_add_write(builder, node->access.name, SCOPE_JOB, tensor_keep(builder, room));
        for (int member = 0; member < room->layout.placement->size; member++)
            if (layout_shard_bytes(&room->layout, member) > 0)
                part_buffer(builder, &room->parts[member])->kind = WIRE__BUFFER__KIND__UPLOAD;
    }
    plan->is_upload = plan->write_count > 0;
    plan->group = whole->plan->group;
    plan->depends_on_memory = whole->plan->depends_on_memory;
    /* It asks what the program asks, and of the same ranks, so that it is refused as early. */
    for (size_t i = 0; plan->is_upload && i < whole->plan->lookup_count; i++) {
        struct lookup lookup = whole->plan->lookups[i];
        lookup.name = arena_string(&plan->arena, lookup.name);
        *ARENA_APPEND(&plan->arena, plan->lookups, plan->lookup_count) = lookup;
    }
    for (int rank = 0; plan->is_upload && rank < whole->world->rank_count; rank++)
        if (whole->ranks[rank])
            builder_rank(builder, rank);
    return builder_finish(builder, plan->is_upload);
}

static struct plan *plan_either(const struct world *world, const Wire__Program *request,
                                bool wants_whole, struct error *error)
{
    struct builder *builder = builder_create(world, error);
    struct program program = {.evaluator = {builder, .resolve = resolve, .suggest = suggest},
                              .builder = builder,
                              .request = request};
    builder_limit_memory(builder, strlen(request->text));
    bool built = builder_run(builder, build, &program);
    HASH_CLEAR(hh, program.symbols);
    struct plan *uploads = built ? plan_uploads(builder, program.evaluator.first) : NULL;
    struct plan *whole = builder_finish(builder, built);
    for (size_t i = 0; uploads && whole && i < whole->rank_count; i++)
        whole->ranks[i].peak = uploads->ranks[i].peak += whole->ranks[i].peak;
    bool gives_whole = wants_whole || !uploads || !whole;
    plan_destroy(gives_whole ? uploads : whole);
    return gives_whole ? whole : uploads;
}

static ProtobufCBinaryData pack_numbers(struct arena *arena, const Wire__Program *program)
{
    Wire__Program numbers = WIRE__PROGRAM__INIT;
    numbers.n_numbers = program->n_numbers;
    numbers.numbers = program->numbers;
    return wire_pack(arena, &numbers.base);
}

struct plan *plan_program(const struct world *world, const Wire__Program *program,
                          struct error *error)
{
    struct plan *plan = plan_either(world, program, false, error);
    if (plan)
        plan->numbers = pack_numbers(&plan->arena, program);
    return plan;
}

bool plan_bind(struct arena *arena, const struct plan *plan, const Wire__Program *program,
               Wire__Run *run)
{
    const ProtobufCBinaryData numbers = pack_numbers(arena, program);
    run->n_parameters = 0;
    return numbers.len == plan->numbers.len &&
           memcmp(numbers.data, plan->numbers.data, numbers.len) == 0;
}

struct plan *plan_program_whole(const struct world *world, const Wire__Program *program,
                                struct error *error)
{
    return plan_either(world, program, true, error);
}
