/* The ops that a program's names and statements stand for. */
#include "daemon/planner/graph/arguments.h"
#include "daemon/planner/placement/fetch.h"
#include "daemon/planner/traffic/results.h"

/* Gives the layout that a store replaces, if it has been placed by now. */
static const struct layout *replaced_layout(const struct placer *placer, const struct access *store)
{
    const struct placed *earlier =
        store && store->earlier ? placer->placed->tensors[store->earlier->number] : NULL;
    return earlier ? &earlier->layout : store ? store->found : NULL;
}

/* Replacing a tensor of the same shape keeps its place, unless the program asks for another. */
static bool keeps_place(const struct placer *placer, const struct tensor *tensor,
                        const struct layout *old)
{
    const struct group *named = placer->planner->world->group;
    struct error unsuitable;
    return old && !tensor->is_placed && shape_equal(&old->shape, &tensor->shape) &&
           !(tensor->is_input && named && named != old->group) &&
           reduction_check(tensor->dtype, old->placement->reduction, &unsuitable);
}

static void emit_resident(struct builder *builder, const struct placed_node *placed)
{
    const struct placed *result = placed->results[0];
    emit_buffers(builder, result, WIRE__BUFFER__KIND__VALUE, result->resident.index);
}

static struct placed *add_resident(struct placer *placer, const struct layout *layout,
                                   struct reference lookup)
{
    placer_add(placer, NULL, emit_resident, NULL, NULL, 0);
    return placer_add_result(placer, placed_look_up(placer->planner, layout, lookup));
}

static bool place_stored(struct placer *placer, const struct node *node)
{
    return placer_set_result(placer, 0,
                             add_resident(placer, node->access->found, node->access->lookup));
}

/* Chooses where the client is to send a large input. */
static bool await_input(struct placer *placer, const struct node *node, struct layout *layout)
{
    struct planner *planner = placer->planner;
    const struct tensor *input = node->results[0];
    const struct layout *replaced = replaced_layout(placer, input->replaces);
    /* An input that replaces a tensor goes straight to that tensor's place. */
    if (keeps_place(placer, input, replaced)) {
        layout->group = replaced->group;
        layout->placement = replaced->placement;
    } else if (!layout_place(planner, layout, node->arguments[0].rules)) {
        return false;
    }
    layout->placement = placement_without_terms(planner->arena, layout->placement);
    for (int member = 0; member < layout->placement->size; member++) {
        const struct shape shape = box_shape(&layout->placement->shards[member].box);
        planner_require_room(planner, layout->group->members.ranks[member], layout->dtype, &shape);
    }
    layout_promise(planner, layout);
    *ARENA_APPEND(planner->arena, placer->placed->awaited, placer->placed->awaited_count) =
        (struct awaited_input){node->access->name, *layout};
    return !planner->failed;
}

static bool place_input(struct placer *placer, const struct node *node)
{
    struct planner *planner = placer->planner;
    const struct tensor *input = node->results[0];
    if (node->access->input->upload) {
        struct reference lookup;
        const struct layout *uploaded =
            planner_look_up(planner, node->access->name, SCOPE_JOB, &lookup);
        struct layout layout = uploaded ? *uploaded : placer_layout(placer, 0);
        if (!uploaded && !await_input(placer, node, &layout))
            return false;
        struct placed *tensor = add_resident(placer, &layout, lookup);
        tensor->base.kind = REFERENCE_NONE;
        placer_set_result(placer, 0, tensor);
    } else {
        placer->riders[input->number] =
            arena_copy(planner->arena, &(struct rider){node->access}, sizeof(struct rider));
    }
    if (!input->is_placed)
        return true;
    struct layout layout = placer_layout(placer, 0);
    if (!layout_place(planner, &layout, node->arguments[0].rules))
        return false;
    const struct placed *given = placer_near(placer, input, layout.group);
    placer->riders[input->number] = NULL;
    return placer_set_result(placer, 0, placer_move(placer, given, &layout));
}

static void emit_store(struct builder *builder, const struct placed_node *placed)
{
    emit_output(builder, placed->inputs[0]);
}

static bool place_store(struct placer *placer, const struct node *node)
{
    struct planner *planner = placer->planner;
    const struct tensor *tensor = node->arguments[0].tensor;
    const struct layout *replaced = replaced_layout(placer, node->access);
    struct placed *value = placer->placed->tensors[tensor->number];
    struct layout layout = value ? value->layout : placer_layout(placer, 0);
    if (keeps_place(placer, tensor, replaced)) {
        layout.group = replaced->group;
        layout.placement = replaced->placement;
    } else if (!value) {
        layout.placement = placement_auto(planner, &layout);
    }
    if (!*layout.group->name)
        return fail(planner->error, ERROR_INVALID,
                    "a job that lists its ranks cannot leave tensors there; create a group");
    if (!value || layout.group != value->layout.group ||
        layout.placement != value->layout.placement)
        value = placer_move(placer, placer_near(placer, tensor, layout.group), &layout);
    if (placed_keep(planner, value))
        placer_add(placer, NULL, emit_store, NULL, (const struct placed *[]){value}, 1);
    plan_add_write(planner->plan, node->access->name, node->access->scope, value->resident);
    planner->plan->writes[planner->plan->write_count - 1].source = value->source;
    return placer_set_result(placer, 0, value);
}

static void emit_return(struct builder *builder, const struct placed_node *placed)
{
    const struct value *list = &placed->node->arguments[0];
    const char **names = ARENA_ARRAY(builder->arena, const char *, list->count);
    for (size_t i = 0; i < list->count; i++)
        names[i] = tensor_label(list->items[i].tensor, "");
    emit_results(builder, (struct placed *const *)placed->inputs, names, list->count, -1);
}

static bool place_return(struct placer *placer, const struct node *node)
{
    const struct placed **tensors = placer->operands[0];
    size_t count = node->arguments[0].count;
    for (size_t i = 0; i < count && planner_spend(placer->planner, 0); i++) {
        if (!tensors[i]->layout.placement->partial)
            continue;
        const struct layout layout = layout_for_client(placer->planner, &tensors[i]->layout);
        tensors[i] = placer_move(placer, tensors[i], &layout);
    }
    placer_add(placer, NULL, emit_return, NULL, tensors, count);
    return true;
}

// clang-format off
#define STORES {{"value", .gradient = "grad"}}, NULL, place_store, .has_effect = true

const struct op statement_ops[] = {
    {"input", .place = place_input, .is_internal = true},
    {"stored", .place = place_stored, .is_internal = true},
    {"store", STORES, .is_internal = true},
    {"keep", STORES, .is_internal = true},
    {"return", .place = place_return, .has_effect = true, .is_internal = true},
    {NULL},
};
// clang-format on
