#include "tests/unit/planner/world.h"

#include <string.h>

struct arena scratch;
struct world world;
Wire__Program request;

static struct {
    struct plan **plans;
    const struct group **groups;
    struct entry {
        const char *name;
        const struct layout *layout;
    } * entries;
    size_t plan_count, group_count, entry_count;
} state;

static const struct layout *find_tensor(void *context, const char *name, enum scope scope)
{
    (void)context;
    for (size_t i = state.entry_count;
         i-- > 0 && (scope == SCOPE_VISIBLE || scope == SCOPE_STORED);)
        if (strcmp(state.entries[i].name, name) == 0)
            return state.entries[i].layout;
    return NULL;
}

static void suggest_tensor(void *context, struct suggestion *suggestion)
{
    (void)context;
    for (size_t i = 0; i < state.entry_count; i++)
        suggestion_offer(suggestion, state.entries[i].name);
}

static const struct group *find_group(void *context, const char *name, struct error *error)
{
    (void)context;
    for (size_t i = 0; i < state.group_count; i++)
        if (strcmp(state.groups[i]->name, name) == 0)
            return state.groups[i];
    error_set(error, ERROR_NOT_FOUND, "there is no group \"%s\"", name);
    return NULL;
}

static bool is_unshared(void *context, const char *name, enum scope scope)
{
    const struct layout *layout = find_tensor(context, name, scope);
    for (size_t i = 0; i < state.entry_count; i++)
        if (state.entries[i].layout == layout && strcmp(state.entries[i].name, name) != 0)
            return false;
    return true;
}

void world_start(int ranks, int64_t memory)
{
    for (size_t i = 0; i < state.plan_count; i++)
        plan_destroy(state.plans[i]);
    memset(&state, 0, sizeof state);
    arena_free(&scratch);
    wire__program__init(&request);
    struct rank_facts *facts = ARENA_ARRAY(&scratch, struct rank_facts, ranks);
    for (int rank = 0; rank < ranks; rank++)
        facts[rank] = (struct rank_facts){.memory_limit = memory, .memory_free = memory};
    world = (struct world){NULL, find_tensor, suggest_tensor, find_group,
                           NULL, facts,       ranks,          is_unshared};
    add_group("default", 0, 1, ranks);
}

const struct group *add_group(const char *name, int first, int rows, int columns)
{
    uint32_t *ranks = ARENA_ARRAY(&scratch, uint32_t, (size_t)rows * columns);
    for (int member = 0; member < rows * columns; member++)
        ranks[member] = first + member;
    struct group *group = ARENA_NEW(&scratch, struct group);
    *group = (struct group){name, {rows * columns, ranks}, {1, {columns}}};
    if (rows > 1)
        group->mesh = (struct mesh){2, {rows, columns}};
    return *ARENA_APPEND(&scratch, state.groups, state.group_count) = group;
}

void add_input(const char *name, enum dtype dtype, struct shape shape)
{
    Wire__Input *input = WIRE_NEW(&scratch, wire__input);
    input->name = arena_string(&scratch, name);
    input->type = wire_type(&scratch, dtype, &shape);
    input->upload = shape_volume(&shape) * dtype_size(dtype) > MAX_INLINE_BYTES;
    *ARENA_APPEND(&scratch, request.inputs, request.n_inputs) = input;
}

const struct plan *plan_hold(struct plan *plan)
{
    return *ARENA_APPEND(&scratch, state.plans, state.plan_count) = plan;
}

static const struct plan *try_plan(const char *text, struct error *error)
{
    request.text = arena_string(&scratch, text);
    return plan_hold(plan_program(&world, &request, error));
}

const struct plan *plan_of(const char *text)
{
    struct error error = {0};
    const struct plan *plan = try_plan(text, &error);
    ck_assert_msg(plan, "%.200s: %s", text, error.message);
    return plan;
}

const struct plan *run(const char *text)
{
    const struct plan *plan = plan_of(text);
    for (size_t i = 0; i < plan->write_count; i++) {
        const struct reference *value = &plan->writes[i].value;
        const struct layout *layout = value->kind == REFERENCE_OUTPUT
                                          ? &plan->outputs[value->index]
                                          : stored(plan->lookups[value->index].name);
        *ARENA_APPEND(&scratch, state.entries, state.entry_count) =
            (struct entry){plan->writes[i].name, layout};
    }
    return plan;
}

const struct layout *stored(const char *name)
{
    const struct layout *layout = find_tensor(NULL, name, SCOPE_STORED);
    ck_assert_msg(layout, "%s is not stored", name);
    return layout;
}

struct error expect_refusal(const char *text, const char *words)
{
    struct error error = {0};
    ck_assert_msg(!try_plan(text, &error), "%.200s was not refused", text);
    ck_assert_msg(strstr(error.message, words), "%.200s: \"%s\" lacks \"%s\"", text, error.message,
                  words);
    return error;
}

const char *launches_of(const struct plan *plan)
{
    const char *text = "";
    for (size_t i = 0; i < plan->stage_count; i++)
        for (int launch = 0; launch < plan->stages[i].launches; launch++)
            text = TEXT("%s%s%s", text, *text ? " " : "", plan->stages[i].primitive);
    return text;
}

int64_t peak_of(const struct plan *plan)
{
    int64_t peak = 0;
    for (size_t i = 0; i < plan->rank_count; i++)
        peak = max64(peak, plan->ranks[i].peak);
    return peak;
}

const char *repeated(const char *before, const char *item, size_t count, const char *after)
{
    char *text =
        arena_allocate(&scratch, 1, strlen(before) + count * strlen(item) + strlen(after) + 1);
    char *end = stpcpy(text, before);
    for (size_t i = 0; i < count; i++)
        end = stpcpy(end, item);
    stpcpy(end, after);
    return text;
}
