#include "daemon/planner/steps/builder.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/planner/fusion/optimize.h"
#include "proto/base/units.h"

enum {
    /* A launch may take this share of the fullest rank's free memory, within these bounds. */
    SCRATCH_SHARE = 16,
    MIN_SCRATCH_BYTES = 4 << 10,
    MAX_SCRATCH_BYTES = 16 << 20,
    /* A GPU may exceed that, up to this share of its memory: its links want long messages. */
    GPU_SCRATCH_SHARE = 256,
    /* A large rank that is nearly full gets this much, or a move would take too many rounds. */
    MIN_CROWDED_SCRATCH_BYTES = 1 << 20,
    /* About a million steps or transfers, and a second or two. */
    PLANNING_BUDGET = 1 << 30,
    /* The memory for planning a program. The budget bounds it too. */
    BASE_ALLOWANCE = 128 << 20,
    ALLOWANCE_PER_TEXT_BYTE = 4 << 10,
    ALLOWANCE_PER_RANK = 2 << 20,
    SENT_BYTES_PER_ALLOWED_BYTE = 256,
};

void plan_destroy(struct plan *plan)
{
    if (plan)
        arena_free(&plan->arena);
    free(plan);
}

enum dtype layout_held_type(const struct layout *layout)
{
    bool is_wide = layout->placement->partial && layout->rounding != NO_ROUNDING;
    return is_wide ? DTYPE_F32 : layout->dtype;
}

int64_t layout_shard_bytes(const struct layout *layout, int member)
{
    return box_volume(&layout->placement->shards[member].box) *
           dtype_size(layout_held_type(layout));
}

static size_t budget_of(const struct world *world)
{
    return world->patience ? world->patience->effort : PLANNING_BUDGET;
}

static void give_up(struct builder *builder)
{
    builder->failed = true;
    if (builder->world->patience)
        builder->world->patience->has_run_out = true;
}

struct builder *builder_create(const struct world *world, struct error *error)
{
    struct builder *builder = heap_allocate(1, sizeof *builder);
    struct arena *arena = heap_allocate(1, sizeof *arena);
    arena->allowance = &builder->allowance;
    *builder = (struct builder){
        .arena = arena,
        .scratch = {.allowance = &builder->allowance},
        .allowance = {.limit = budget_of(world)},
        .world = world,
        .plan = heap_allocate(1, sizeof(struct plan)),
        .scratch_bytes = MAX_TENSOR_BYTES,
        .error = error,
    };
    builder->plan->arena.allowance = &builder->allowance;
    builder->ranks = ARENA_ARRAY(arena, struct rank_builder *, world->rank_count);
    return builder;
}

static void allow(struct builder *builder, size_t bytes)
{
    size_t budget = budget_of(builder->world);
    builder->allowance.limit = bytes < budget ? bytes : budget;
}

void builder_limit_memory(struct builder *builder, size_t text_bytes)
{
    allow(builder, BASE_ALLOWANCE + ALLOWANCE_PER_TEXT_BYTE * text_bytes);
}

void builder_allow_traffic(struct builder *builder, int64_t bytes)
{
    allow(builder, builder->allowance.limit + bytes / SENT_BYTES_PER_ALLOWED_BYTE);
}

bool builder_run(struct builder *builder, bool (*pass)(void *context), void *context)
{
    jmp_buf escape;
    builder->allowance.escape = &escape;
    if (setjmp(escape) == 0) {
        bool passed = pass(context);
        builder->allowance.escape = NULL;
        return passed;
    }
    builder->allowance.escape = NULL;
    give_up(builder);
    return fail(builder->error, ERROR_INVALID,
                "the job is too large to plan: that takes over %s of the daemon's memory, which "
                "is the limit for a job of its length and size; split it into several jobs",
                size_text((int64_t)builder->allowance.limit).text);
}

struct rank_builder *builder_rank(struct builder *builder, uint32_t rank)
{
    if (!builder->ranks[rank]) {
        builder->ranks[rank] = ARENA_NEW(builder->arena, struct rank_builder);
        builder->ranks[rank]->arena.allowance = &builder->allowance;
        allow(builder, builder->allowance.limit + ALLOWANCE_PER_RANK);
        const struct rank_facts *facts = &builder->world->ranks[rank];
        int64_t share = min64(facts->memory_limit / SCRATCH_SHARE,
                              max64(facts->memory_free / SCRATCH_SHARE, MIN_CROWDED_SCRATCH_BYTES));
        int64_t most =
            max64(MAX_SCRATCH_BYTES, facts->is_gpu ? facts->memory_limit / GPU_SCRATCH_SHARE : 0);
        share = min64(max64(share, MIN_SCRATCH_BYTES), most);
        builder->scratch_bytes = min64(builder->scratch_bytes, share);
    }
    return builder->ranks[rank];
}

void builder_use_group(struct builder *builder, const struct group *group)
{
    for (int member = 0; member < group->members.count; member++)
        builder_rank(builder, group->members.ranks[member]);
}

bool builder_spend(struct builder *builder, size_t effort)
{
    builder->effort += effort;
    if (builder->effort + builder->allowance.used > budget_of(builder->world) && !builder->failed) {
        give_up(builder);
        error_set(builder->error, ERROR_INVALID,
                  "the job is too large to plan: the limit is about a million steps and transfers "
                  "on all ranks together; split it into several jobs");
    }
    return !builder->failed;
}

void builder_require_room(struct builder *builder, uint32_t rank, enum dtype dtype,
                          const struct shape *shape)
{
    int64_t bytes = shape_bytes(shape, dtype);
    int64_t limit = builder->world->ranks[rank].memory_limit;
    if (bytes <= limit || builder->failed)
        return;
    builder->failed = true;
    error_set(builder->error, ERROR_MEMORY,
              "a shard of shape %s needs %s of memory on rank %u, which has %s in all; use more "
              "ranks, or a placement that splits the tensor",
              shape_text(shape).text, size_text(bytes).text, rank, size_text(limit).text);
}

void builder_begin(struct builder *builder, const char *op, int line)
{
    builder->op = op;
    builder->line = line;
    builder->first_stage = builder->plan->stage_count;
}

struct stage *builder_stage(struct builder *builder, const char *primitive)
{
    struct plan *plan = builder->plan;
    for (size_t i = builder->first_stage; i < plan->stage_count; i++)
        if (strcmp(plan->stages[i].primitive, primitive) == 0)
            return &plan->stages[i];
    struct stage *stage = ARENA_APPEND(&plan->arena, plan->stages, plan->stage_count);
    *stage = (struct stage){.op = builder->op, .primitive = primitive, .line = builder->line};
    return stage;
}

const struct layout *builder_look_up(struct builder *builder, const char *name, enum scope scope,
                                     struct reference *reference)
{
    struct plan *plan = builder->plan;
    *reference = (struct reference){REFERENCE_LOOKUP, plan->lookup_count};
    *ARENA_APPEND(&plan->arena, plan->lookups, plan->lookup_count) =
        (struct lookup){.name = arena_string(&plan->arena, name), .scope = scope};
    return builder->world->find_tensor(builder->world->context, name, scope);
}

struct part part_of_buffer(struct builder *builder, uint32_t rank, Wire__Buffer__Kind kind,
                           uint32_t index, enum dtype dtype, const struct shape *shape)
{
    struct rank_builder *owner = builder_rank(builder, rank);
    struct part part = {.rank = rank, .buffer = owner->buffer_count, view_dense(dtype, shape)};
    int64_t bytes = view_bytes(&part.view);
    if (bytes == 0)
        return part;
    Wire__Buffer *message = WIRE_NEW(&owner->arena, wire__buffer);
    message->kind = kind;
    message->index = index;
    message->bytes = bytes;
    ARENA_APPEND(builder->arena, owner->buffers, owner->buffer_count)->message = message;
    /* Refusing here keeps a hopeless job from being planned in millions of rounds. */
    if (kind != WIRE__BUFFER__KIND__VALUE)
        builder_require_room(builder, rank, dtype, shape);
    return part;
}

struct part part_allocate(struct builder *builder, uint32_t rank, enum dtype dtype,
                          const struct shape *shape)
{
    return part_of_buffer(builder, rank, WIRE__BUFFER__KIND__TEMPORARY, 0, dtype, shape);
}

Wire__Buffer *part_buffer(struct builder *builder, const struct part *part)
{
    return builder->ranks[part->rank]->buffers[part->buffer].message;
}

struct part part_slice(const struct part *part, const struct box *held, const struct box *wanted)
{
    const struct box relative = box_within(wanted, held);
    return (struct part){part->rank, part->buffer, view_slice(&part->view, &relative)};
}

struct part part_flat(const struct part *part, enum dtype dtype)
{
    int64_t offset = part->view.offset * dtype_size(part->view.dtype) / dtype_size(dtype);
    int64_t count = view_bytes(&part->view) / dtype_size(dtype);
    return (struct part){part->rank, part->buffer, view_flat(dtype, offset, count)};
}

struct part part_dense(struct builder *builder, const struct part *part, enum dtype dtype)
{
    if (part->view.dtype == dtype && view_is_dense(&part->view))
        return *part;
    struct part copy = part_allocate(builder, part->rank, dtype, &part->view.shape);
    emit_copy(builder, &copy, part);
    return copy;
}

static struct rank_plan pack_rank(struct builder *builder, uint32_t number)
{
    struct rank_builder *rank = builder->ranks[number];
    if (!builder->is_unfused)
        steps_optimize(&builder->scratch, builder, number);
    struct rank_plan packed = steps_pack(&builder->scratch, &builder->plan->arena, rank,
                                         builder->files, builder->file_count);
    packed.rank = number;
    arena_free(&builder->scratch);
    arena_free(&rank->arena);
    return packed;
}

static bool pack_ranks(void *context)
{
    struct builder *builder = context;
    struct plan *plan = builder->plan;
    for (int rank = 0; rank < builder->world->rank_count; rank++) {
        if (builder->ranks[rank]) {
            struct rank_plan packed = pack_rank(builder, rank);
            *ARENA_APPEND(&plan->arena, plan->ranks, plan->rank_count) = packed;
        }
    }
    for (size_t i = 0; i < plan->stage_count; i++) {
        plan->launches += plan->stages[i].launches;
        plan->bytes_moved += plan->stages[i].bytes_moved;
    }
    return true;
}

struct plan *builder_finish(struct builder *builder, bool succeeded)
{
    struct plan *plan = builder->plan;
    if (succeeded && !builder->failed && builder_run(builder, pack_ranks, builder)) {
        plan->arena.allowance = NULL;
    } else {
        plan_destroy(plan);
        plan = NULL;
    }
    for (int rank = 0; rank < builder->world->rank_count; rank++)
        if (builder->ranks[rank])
            arena_free(&builder->ranks[rank]->arena);
    arena_free(&builder->scratch);
    arena_free(builder->arena);
    free(builder->arena);
    free(builder);
    return plan;
}
