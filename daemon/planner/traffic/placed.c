#include "daemon/planner/traffic/placed.h"

#include <inttypes.h>

#include "daemon/planner/terms.h"
#include "daemon/planner/traffic/reshard.h"

int64_t tensor_bytes(const struct tensor *tensor)
{
    return shape_bytes(&tensor->layout.shape, tensor->layout.dtype);
}

const char *tensor_label(const struct tensor *tensor, const char *otherwise)
{
    return tensor->name ? tensor->name : otherwise;
}

const struct box *tensor_box(const struct tensor *tensor, int member)
{
    return &tensor->layout.placement->shards[member].box;
}

int group_member_of(const struct group *group, uint32_t rank)
{
    const struct rank_list *members = &group->members;
    if (rank < (uint32_t)members->count && members->ranks[rank] == rank)
        return (int)rank;
    for (int member = 0; member < members->count; member++)
        if (members->ranks[member] == rank)
            return member;
    return -1;
}

struct tensor *tensor_create(struct builder *builder, const struct layout *layout)
{
    struct tensor *tensor = ARENA_NEW(builder->arena, struct tensor);
    tensor->layout = *layout;
    if (!layout->placement->partial)
        tensor->layout.rounding = NO_ROUNDING;
    tensor->parts = ARENA_ARRAY(builder->arena, struct part, layout->placement->size);
    tensor->forms = ARENA_NEW(builder->arena, struct forms);
    builder_use_group(builder, layout->group);
    return tensor;
}

static struct tensor *tensor_of_buffers(struct builder *builder, const struct layout *layout,
                                        Wire__Buffer__Kind kind, uint32_t index)
{
    struct tensor *tensor = tensor_create(builder, layout);
    for (int member = 0; member < layout->placement->size; member++) {
        const struct shape shape = box_shape(tensor_box(tensor, member));
        if (layout_shard_bytes(layout, member) > 0)
            tensor->parts[member] = part_of_buffer(builder, layout->group->members.ranks[member],
                                                   kind, index, layout_held_type(layout), &shape);
    }
    return tensor;
}

struct tensor *tensor_allocate(struct builder *builder, const struct layout *layout)
{
    return tensor_of_buffers(builder, layout, WIRE__BUFFER__KIND__TEMPORARY, 0);
}

struct tensor *tensor_of_value(struct builder *builder, const struct layout *layout,
                               struct reference lookup)
{
    struct tensor *tensor =
        tensor_of_buffers(builder, layout, WIRE__BUFFER__KIND__VALUE, lookup.index);
    tensor->value = tensor->base = lookup;
    builder->plan->lookups[lookup.index].read = true;
    return tensor;
}

struct tensor *tensor_near(struct builder *builder, struct tensor *tensor,
                           const struct group *group)
{
    if (tensor->layout.group)
        return tensor;
    if (tensor->near && tensor->near->layout.group == group)
        return tensor->near;
    struct layout layout = tensor->layout;
    layout.group = group;
    layout.placement = placement_replicated(builder, &layout);
    tensor->near =
        tensor_of_buffers(builder, &layout, WIRE__BUFFER__KIND__INPUT, tensor->input_index);
    tensor->near->name = tensor->name;
    return tensor->near;
}

struct reference tensor_source(const struct tensor *tensor, const struct layout *layout)
{
    if (!tensor->layout.placement || tensor->layout.placement->reduction != REDUCTION_NONE ||
        layout->placement->reduction != REDUCTION_NONE)
        return (struct reference){REFERENCE_NONE};
    return tensor->value.kind == REFERENCE_LOOKUP ? tensor->value : tensor->source;
}

struct reference tensor_keep(struct builder *builder, struct tensor *tensor)
{
    if (tensor->value.kind != REFERENCE_NONE)
        return tensor->value;
    struct plan *plan = builder->plan;
    struct layout layout = tensor->layout;
    tensor->value = (struct reference){REFERENCE_OUTPUT, plan->output_count};
    for (int member = 0; member < layout.placement->size; member++) {
        int64_t bytes = layout_shard_bytes(&layout, member);
        if (bytes == 0)
            continue;
        const struct part *part = &tensor->parts[member];
        Wire__Buffer *buffer = part_buffer(builder, part);
        if (buffer->kind != WIRE__BUFFER__KIND__TEMPORARY || buffer->bytes != bytes ||
            !view_is_dense(&part->view)) {
            struct part own =
                part_allocate(builder, part->rank, part->view.dtype, &part->view.shape);
            emit_copy(builder, &own, part);
            buffer = part_buffer(builder, &own);
        }
        buffer->kind = WIRE__BUFFER__KIND__OUTPUT;
        buffer->index = plan->output_count;
    }
    layout_promise(builder, &layout);
    layout.placement = placement_keep(builder, &layout);
    *ARENA_APPEND(&plan->arena, plan->outputs, plan->output_count) = layout;
    return tensor->value;
}

void plan_add_write(struct builder *builder, const char *name, enum scope scope,
                    struct reference value)
{
    struct plan *plan = builder->plan;
    *ARENA_APPEND(&plan->arena, plan->writes, plan->write_count) =
        (struct plan_write){arena_string(&plan->arena, name), scope, value};
}

/* A partial tensor's value, each element of it on one member. */
static struct tensor *reduced_once(struct exchange *exchange, const struct tensor *tensor)
{
    struct builder *builder = exchange->builder;
    struct layout layout = tensor->layout;
    struct rule rule = {.kind = RULE_ON, .index = layout.placement->cells[0].members[0]};
    if (tensor_bytes(tensor) > MAX_INLINE_BYTES)
        rule = (struct rule){.kind = RULE_SHARD,
                             .index = dim_to_split(&layout.shape, layout.placement->size)};
    layout.placement =
        placement_from_rule(builder->arena, rule, &layout.shape, &layout.group->mesh);
    return reshard(exchange, tensor, &layout);
}

static void add_piece(struct builder *builder, struct plan_result *result,
                      const struct tensor *tensor, int member, const struct box *box)
{
    struct plan_piece piece = {.box = *box, .rank = tensor->parts[member].rank};
    if (result->value.kind == REFERENCE_NONE)
        piece.emitted = emit_result(builder, &tensor->parts[member]);
    *ARENA_APPEND(&builder->plan->arena, result->pieces, result->piece_count) = piece;
}

void plan_add_results(struct builder *builder, struct tensor **tensors, size_t count, int member)
{
    struct plan *plan = builder->plan;
    struct exchange exchange = {.builder = builder};
    struct tensor **ready = ARENA_ARRAY(builder->arena, struct tensor *, count);
    for (size_t i = 0; i < count; i++) {
        bool reduces = member < 0 && tensors[i]->layout.placement->partial;
        ready[i] =
            reduces ? reduced_once(&exchange, tensors[i]) : tensor_show_terms(builder, tensors[i]);
    }
    exchange_run(&exchange);

    int64_t inline_room = MAX_INLINE_JOB_BYTES;
    for (size_t i = 0; i < count && builder_spend(builder, 0); i++) {
        const struct layout *layout = &ready[i]->layout;
        struct plan_result result = {
            .name = arena_string(&plan->arena, tensor_label(tensors[i], "")),
            .dtype = layout->dtype,
            .shape = member < 0 ? layout->shape : box_shape(tensor_box(ready[i], member)),
        };
        if (member >= 0 && tensor_box(ready[i], member)->absent && result.shape.dims == 0)
            result.shape.dims = 1;
        int64_t bytes = shape_bytes(&result.shape, layout->dtype);
        if (bytes <= min64(MAX_INLINE_BYTES, inline_room))
            inline_room -= bytes;
        else
            result.value = tensor_keep(builder, ready[i]);
        const struct box whole = box_whole(&result.shape);
        if (member >= 0 && bytes > 0)
            add_piece(builder, &result, ready[i], member, &whole);
        for (int c = 0; member < 0 && c < layout->placement->cell_count; c++) {
            const struct cell *cell = &layout->placement->cells[c];
            add_piece(builder, &result, ready[i], cell->members[i % cell->count], cell->box);
        }
        *ARENA_APPEND(&plan->arena, plan->results, plan->result_count) = result;
    }
}

struct plan *plan_get(const struct world *world, const char *const *names, size_t count,
                      int64_t member, struct error *error)
{
    struct builder *builder = builder_create(world, error);
    builder_begin(builder, "get", 0);
    struct tensor **tensors = ARENA_ARRAY(builder->arena, struct tensor *, count);
    for (size_t i = 0; i < count; i++) {
        struct reference lookup;
        const struct layout *layout = builder_look_up(builder, names[i], SCOPE_VISIBLE, &lookup);
        if (member >= layout->placement->size) {
            error_set(error, ERROR_INVALID,
                      "\"%s\" has no member %" PRId64 "; its members are 0 to %d", names[i], member,
                      layout->placement->size - 1);
            return builder_finish(builder, false);
        }
        tensors[i] = tensor_of_value(builder, layout, lookup);
        tensors[i]->name = names[i];
        builder->plan->group = layout->group;
    }
    plan_add_results(builder, tensors, count, (int)member);
    return builder_finish(builder, true);
}
