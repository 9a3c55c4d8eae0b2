/* The primitives, as the messages that agents run. */
#include <assert.h>

#include "daemon/planner/builder.h"

static bool is_dropped(const struct builder *builder, const struct part *part)
{
    return builder->failed || view_bytes(&part->view) == 0;
}

static Wire__Step *add_step(struct builder *builder, uint32_t number, const char *primitive,
                            Wire__Step__ActionCase action)
{
    struct rank_builder *rank = builder->ranks[number];
    Wire__Step *step = WIRE_NEW(builder->arena, wire__step);
    step->action_case = action;
    const struct stage *stage = builder_stage(builder, primitive);
    *ARENA_APPEND(builder->arena, rank->stage_of, rank->stage_count) =
        stage - builder->plan->stages;
    *ARENA_APPEND(builder->arena, rank->steps, rank->step_count) = step;
    builder_spend(builder, 0);
    return step;
}

/* Notes that the rank's newest step uses a buffer. */
static void touch(struct builder *builder, uint32_t number, const Wire__View *view)
{
    struct rank_builder *rank = builder->ranks[number];
    struct buffer_record *record = &rank->buffers[view->buffer];
    record->last_step = rank->step_count - 1;
    if (!record->used)
        record->first_step = record->last_step;
    record->used = true;
}

static Wire__View *view_message(struct builder *builder, const struct part *part)
{
    if (!part)
        return NULL;
    const struct view *view = &part->view;
    Wire__View *message = WIRE_NEW(builder->arena, wire__view);
    message->buffer = part->buffer;
    message->dtype = view->dtype;
    message->offset = view->offset;
    message->n_shape = message->n_stride = view->shape.dims;
    message->shape = arena_copy(builder->arena, view->shape.extent, message->n_shape * 8);
    message->stride = arena_copy(builder->arena, view->stride, message->n_stride * 8);
    return message;
}

static Wire__View *use(struct builder *builder, const struct part *part)
{
    Wire__View *message = view_message(builder, part);
    if (message)
        touch(builder, part->rank, message);
    return message;
}

static Wire__Scalar *scalar_message(struct builder *builder, struct scalar scalar)
{
    Wire__Scalar *message = WIRE_NEW(builder->arena, wire__scalar);
    message->real = scalar.real;
    message->integer = scalar.integer;
    return message;
}

void emit_copy(struct builder *builder, const struct part *target, const struct part *source)
{
    if (is_dropped(builder, target))
        return;
    assert(target->rank == source->rank && shape_equal(&target->view.shape, &source->view.shape));
    const char *primitive = target->view.dtype == source->view.dtype ? "copy" : "cast";
    Wire__Step *step = add_step(builder, target->rank, primitive, WIRE__STEP__ACTION_COPY);
    step->copy = WIRE_NEW(builder->arena, wire__copy);
    step->copy->target = use(builder, target);
    step->copy->source = use(builder, source);
}

static Wire__Instruction *instruction_message(struct builder *builder,
                                              const struct instruction *instruction)
{
    enum operation operation = instruction->operation;
    Wire__Instruction *message = WIRE_NEW(builder->arena, wire__instruction);
    message->operation = operation;
    message->dtype = instruction->dtype;
    message->n_arguments = operation_arguments(operation);
    message->arguments =
        arena_copy(builder->arena, instruction->arguments, sizeof instruction->arguments);
    message->index = instruction->index;
    if (operation == OPERATION_CONSTANT || operation == OPERATION_POSITION)
        message->constant = scalar_message(builder, instruction->constant);
    return message;
}

void emit_formula(struct builder *builder, const struct formula_source *source)
{
    const struct part *first = &source->targets[0].part;
    if (is_dropped(builder, first))
        return;
    struct arena *arena = builder->arena;
    Wire__Formula *formula = WIRE_NEW(arena, wire__formula);
    add_step(builder, first->rank, "formula", WIRE__STEP__ACTION_FORMULA)->formula = formula;
    formula->reduced = source->reduced;
    for (int i = 0; i < source->source_count; i++)
        *ARENA_APPEND(arena, formula->sources, formula->n_sources) =
            use(builder, &source->sources[i]);
    for (int i = 0; i < source->instruction_count; i++)
        *ARENA_APPEND(arena, formula->instructions, formula->n_instructions) =
            instruction_message(builder, &source->instructions[i]);
    for (int i = 0; i < source->target_count; i++) {
        Wire__FormulaTarget *target = WIRE_NEW(arena, wire__formula_target);
        target->view = use(builder, &source->targets[i].part);
        target->instruction = source->targets[i].instruction;
        target->reduction = source->targets[i].reduction;
        *ARENA_APPEND(arena, formula->targets, formula->n_targets) = target;
    }
}

static void emit_indexing(struct builder *builder, const struct indexing_source *source, bool takes)
{
    if (is_dropped(builder, &source->table) || is_dropped(builder, &source->picked))
        return;
    Wire__Indexing *indexing = WIRE_NEW(builder->arena, wire__indexing);
    if (takes)
        add_step(builder, source->table.rank, "take", WIRE__STEP__ACTION_TAKE)->take = indexing;
    else
        add_step(builder, source->table.rank, "spread", WIRE__STEP__ACTION_SPREAD)->spread =
            indexing;
    indexing->table = use(builder, &source->table);
    indexing->picked = use(builder, &source->picked);
    indexing->index = use(builder, &source->index);
    indexing->dim = source->dim;
    indexing->first = source->first;
}

void emit_take(struct builder *builder, const struct indexing_source *source)
{
    emit_indexing(builder, source, true);
}

void emit_spread(struct builder *builder, const struct indexing_source *source)
{
    emit_indexing(builder, source, false);
}

void emit_select(struct builder *builder, enum preference preference, const struct part *values,
                 const struct part *indices, const struct part *source)
{
    if (is_dropped(builder, values))
        return;
    Wire__Selection *selection = WIRE_NEW(builder->arena, wire__selection);
    add_step(builder, values->rank, "select", WIRE__STEP__ACTION_SELECT)->select = selection;
    selection->source = use(builder, source);
    selection->values = use(builder, values);
    selection->indices = use(builder, indices);
    selection->preference = preference;
}

void emit_bounds(struct builder *builder, const struct part *indices, int64_t least, int64_t most,
                 const char *what)
{
    if (is_dropped(builder, indices))
        return;
    Wire__Bounds *bounds = WIRE_NEW(builder->arena, wire__bounds);
    add_step(builder, indices->rank, "check", WIRE__STEP__ACTION_BOUNDS)->bounds = bounds;
    bounds->indices = use(builder, indices);
    bounds->least = least;
    bounds->most = most;
    bounds->what = arena_string(builder->arena, what);
}

void emit_reduce(struct builder *builder, enum reduction reduction, const struct part *target,
                 const struct part *source)
{
    if (is_dropped(builder, target))
        return;
    Wire__Reduce *reduce = WIRE_NEW(builder->arena, wire__reduce);
    add_step(builder, target->rank, "combine", WIRE__STEP__ACTION_REDUCE)->reduce = reduce;
    reduce->reduction = reduction;
    reduce->target = use(builder, target);
    reduce->source = use(builder, source);
}

void emit_gemm(struct builder *builder, const struct part *target, const struct part *left,
               const struct part *right, const struct part *bias)
{
    if (is_dropped(builder, target))
        return;
    Wire__Gemm *gemm = WIRE_NEW(builder->arena, wire__gemm);
    add_step(builder, target->rank, "gemm", WIRE__STEP__ACTION_GEMM)->gemm = gemm;
    gemm->target = use(builder, target);
    gemm->left = use(builder, left);
    gemm->right = use(builder, right);
    gemm->bias = use(builder, bias);
}

void emit_fill(struct builder *builder, const struct fill_source *source, const struct part *target,
               const struct box *box, const struct shape *shape)
{
    if (is_dropped(builder, target))
        return;
    Wire__Fill *fill = WIRE_NEW(builder->arena, wire__fill);
    add_step(builder, target->rank, "fill", WIRE__STEP__ACTION_FILL)->fill = fill;
    fill->kind = source->kind;
    fill->target = use(builder, target);
    fill->first = scalar_message(builder, source->first);
    fill->step = scalar_message(builder, source->step);
    fill->seed = source->seed;
    fill->position = box_start(box, shape);
    const struct view whole = view_dense(target->view.dtype, shape);
    fill->n_position_stride = shape->dims;
    fill->position_stride = arena_copy(builder->arena, whole.stride, sizeof whole.stride);
}

void emit_constant(struct builder *builder, const struct part *target, struct scalar value)
{
    const struct fill_source source = {.kind = FILL_CONSTANT, .first = value};
    const struct box box = box_whole(&target->view.shape);
    emit_fill(builder, &source, target, &box, &target->view.shape);
}

void emit_file_access(struct builder *builder, bool write, size_t file, int64_t offset,
                      const struct part *part)
{
    if (is_dropped(builder, part))
        return;
    Wire__FileAccess *access = WIRE_NEW(builder->arena, wire__file_access);
    if (write)
        add_step(builder, part->rank, "write", WIRE__STEP__ACTION_WRITE)->write = access;
    else
        add_step(builder, part->rank, "read", WIRE__STEP__ACTION_READ)->read = access;
    access->file = file;
    access->offset = offset;
    access->view = use(builder, part);
}

size_t emit_result(struct builder *builder, const struct part *part)
{
    struct part dense = part_dense(builder, part, part->view.dtype);
    if (is_dropped(builder, &dense))
        return 0;
    Wire__Step *step = add_step(builder, part->rank, "emit", WIRE__STEP__ACTION_EMIT);
    step->emit = use(builder, &dense);
    return builder->ranks[part->rank]->emit_count++;
}

void queue_transfer(struct builder *builder, enum transfer_kind kind, uint32_t communicator,
                    int peer, enum reduction reduction, const struct part *source,
                    const struct part *target)
{
    const struct part *either = source ? source : target;
    assert(either);
    struct rank_builder *rank = builder->ranks[either->rank];
    Wire__Transfer *transfer = WIRE_NEW(builder->arena, wire__transfer);
    transfer->kind = kind;
    transfer->communicator = communicator;
    transfer->peer = peer;
    transfer->reduction = reduction;
    transfer->source = view_message(builder, source);
    transfer->target = view_message(builder, target);
    *ARENA_APPEND(builder->arena, rank->transfers, rank->transfer_count) = transfer;
}

void emit_launch(struct builder *builder, uint32_t number, const char *primitive)
{
    struct rank_builder *rank = builder->ranks[number];
    if (rank->transfer_count == 0)
        return;
    Wire__Communicate *launch = WIRE_NEW(builder->arena, wire__communicate);
    add_step(builder, number, primitive, WIRE__STEP__ACTION_COMMUNICATE)->communicate = launch;
    launch->transfers = rank->transfers;
    launch->n_transfers = rank->transfer_count;
    for (size_t i = 0; i < launch->n_transfers; i++) {
        if (launch->transfers[i]->source)
            touch(builder, number, launch->transfers[i]->source);
        if (launch->transfers[i]->target)
            touch(builder, number, launch->transfers[i]->target);
    }
    rank->transfers = NULL;
    rank->transfer_count = 0;
}
