#include "daemon/planner/traffic/results.h"

struct layout layout_for_client(struct planner *planner, const struct layout *partial)
{
    struct layout layout = *partial;
    struct rule rule = {.kind = RULE_ON, .index = layout.placement->cells[0].members[0]};
    if (shape_bytes(&layout.shape, layout.dtype) > MAX_INLINE_BYTES)
        rule = (struct rule){.kind = RULE_SHARD,
                             .index = dim_to_split(&layout.shape, layout.placement->size)};
    layout.placement = placement_by_rule(planner, &layout, rule);
    return layout;
}

/* A client that asks what one member holds gets the terms in the tensor's own type. */
static struct placed *with_own_type(struct builder *builder, struct placed *tensor)
{
    struct layout layout = tensor->layout;
    if (layout_held_type(&layout) == layout.dtype)
        return tensor;
    layout.rounding = NO_ROUNDING;
    struct placed *shown = placed_create(builder->planner, &layout);
    emit_retyped(builder, shown, tensor);
    return shown;
}

static void add_piece(struct builder *builder, struct plan_result *result,
                      const struct placed *tensor, int member, const struct box *box)
{
    struct plan_piece piece = {.box = *box, .rank = tensor->parts[member].rank};
    if (result->value.kind == REFERENCE_NONE)
        piece.emitted = emit_result(builder, &tensor->parts[member]);
    *ARENA_APPEND(&builder->planner->plan->arena, result->pieces, result->piece_count) = piece;
}

void emit_results(struct builder *builder, struct placed *const *tensors, const char *const *names,
                  size_t count, int member)
{
    struct plan *plan = builder->planner->plan;
    int64_t inline_room = MAX_INLINE_JOB_BYTES;
    for (size_t i = 0; i < count && planner_spend(builder->planner, 0); i++) {
        struct placed *tensor = with_own_type(builder, tensors[i]);
        const struct layout *layout = &tensor->layout;
        struct plan_result result = {
            .name = arena_string(&plan->arena, names[i]),
            .dtype = layout->dtype,
            .shape = member < 0 ? layout->shape : box_shape(placed_box(tensor, member)),
        };
        if (member >= 0 && placed_box(tensor, member)->absent && result.shape.dims == 0)
            result.shape.dims = 1;
        int64_t bytes = shape_bytes(&result.shape, layout->dtype);
        if (bytes <= min64(MAX_INLINE_BYTES, inline_room))
            inline_room -= bytes;
        else
            result.value = placed_output(builder, tensor);
        const struct box whole = box_whole(&result.shape);
        if (member >= 0 && bytes > 0)
            add_piece(builder, &result, tensor, member, &whole);
        for (int c = 0; member < 0 && c < layout->placement->cell_count; c++) {
            const struct cell *cell = &layout->placement->cells[c];
            add_piece(builder, &result, tensor, cell->members[i % cell->count], cell->box);
        }
        *ARENA_APPEND(&plan->arena, plan->results, plan->result_count) = result;
    }
}
