#include "daemon/planner/placement/placer.h"

struct placed_node *placer_last(const struct placer *placer)
{
    return &placer->placed->nodes[placer->placed->node_count - 1];
}

void placer_add(struct placer *placer, const char *name, emitter *emit, const void *detail,
                const struct placed *const *inputs, size_t count)
{
    *ARENA_APPEND(placer->planner->arena, placer->placed->nodes, placer->placed->node_count) =
        (struct placed_node){placer->node, name ? name : placer->node->op->name, .emit = emit,
                             .detail = detail};
    for (size_t i = 0; i < count; i++)
        placer_add_input(placer, inputs[i]);
    placer->is_moving = false;
}

void placer_add_input(struct placer *placer, const struct placed *input)
{
    struct placed_node *last = placer_last(placer);
    *ARENA_APPEND(placer->planner->arena, last->inputs, last->input_count) = input;
}

struct placed *placer_add_result(struct placer *placer, struct placed *result)
{
    struct placed_node *last = placer_last(placer);
    result->number = ++placer->tensor_count;
    return *ARENA_APPEND(placer->planner->arena, last->results, last->result_count) = result;
}

struct placed *placer_yield(struct placer *placer, const struct layout *layout)
{
    return placer_add_result(placer, placed_create(placer->planner, layout));
}

const struct placed *placer_operand(const struct placer *placer, int parameter)
{
    return placer->operands[parameter] ? placer->operands[parameter][0] : NULL;
}

struct layout placer_layout(const struct placer *placer, size_t result)
{
    const struct tensor *tensor = placer->node->results[result];
    return (struct layout){tensor->dtype, tensor->shape, placer->group};
}

bool placer_set_result(struct placer *placer, size_t result, const struct placed *tensor)
{
    /* The entry is a copy, so that keeping it leaves other tensors with the same parts alone. */
    placer->placed->tensors[placer->node->results[result]->number] =
        arena_copy(placer->planner->arena, tensor, sizeof *tensor);
    return true;
}

bool placer_set_view(struct placer *placer, emitter *emit, const struct placed *input,
                     struct placement *boxes)
{
    struct layout layout = input->layout;
    layout.shape = placer->node->results[0]->shape;
    layout.placement = placement_finish(placer->planner->arena, boxes);
    placer_add(placer, NULL, emit, NULL, &input, 1);
    struct placed *result = placer_yield(placer, &layout);
    result->base = input->base;
    return placer_set_result(placer, 0, result);
}

static void emit_values(struct builder *builder, const struct placed_node *placed)
{
    const struct placed *result = placed->results[0];
    emit_temporaries(builder, result);
    for (int member = 0; member < result->layout.placement->size; member++)
        if (placed_is_held(result, member))
            emit_fill(builder, placed->detail, &result->parts[member], placed_box(result, member),
                      &result->layout.shape);
}

void placer_add_fill(struct placer *placer, struct fill_source source)
{
    placer_add(placer, NULL, emit_values,
               arena_copy(placer->planner->arena, &source, sizeof source), NULL, 0);
}

void placer_add_draw(struct placer *placer, enum fill_kind kind, const struct value *seed)
{
    struct fill_source source = {kind, .is_fresh = seed->kind == VALUE_NONE};
    if (source.is_fresh)
        source.seed = placer->draw_count++;
    else if (value_may_vary(seed))
        source.seed_parameter = number_parameter(placer->planner, seed->number);
    else
        source.seed = seed->number.integer;
    placer_add_fill(placer, source);
}

static void emit_input(struct builder *builder, const struct placed_node *placed)
{
    const struct access *access = placed->detail;
    emit_buffers(builder, placed->results[0], WIRE__BUFFER__KIND__INPUT, access->input_index);
}

struct placed *placer_near(struct placer *placer, const struct tensor *tensor,
                           const struct group *group)
{
    struct rider *rider = placer->riders[tensor->number];
    if (!rider)
        return placer->placed->tensors[tensor->number];
    if (!rider->near || rider->near->layout.group != group) {
        struct layout layout = {tensor->dtype, tensor->shape, group};
        layout.placement = placement_replicated(placer->planner, &layout);
        placer_add(placer, "input", emit_input, rider->access, NULL, 0);
        rider->near = placer_yield(placer, &layout);
    }
    return rider->near;
}
