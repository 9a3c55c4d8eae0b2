#include "agent/execute/steps_layer.h"

#include <inttypes.h>

#include "agent/execute/steps_given.h"

enum {
    INDICES_READ_AT_ONCE = 4096
};

static bool fits_formula(const struct formula *formula, const struct view *view,
                         struct error *error)
{
    return require(shape_equal(&view->shape, &formula->shape), "the shapes differ", error) &&
           require(dtype_is_real(view->dtype), "a view is complex", error);
}

/* What is written is the view less its reduced dims, so that is what the buffer is asked for. */
static bool read_reduced_view(struct run *run, const Wire__View *view,
                              const struct formula *formula, struct operand *operand,
                              struct error *error)
{
    const struct shape *shape = &formula->shape;
    if (!require(view && view->n_shape == (size_t)shape->dims && view->n_stride == view->n_shape,
                 "the shapes differ", error))
        return false;
    struct shape kept = *shape;
    for (int d = 0; d < shape->dims; d++) {
        bool reduced = formula->reduced >> d & 1;
        if (!require(view->shape[d] == shape->extent[d], "the shapes differ", error) ||
            !require(!reduced || view->stride[d] == 0 || shape->extent[d] == 1,
                     "a reduced dim has a stride", error))
            return false;
        if (reduced)
            kept.extent[d] = 1;
    }
    Wire__View written = *view;
    written.shape = kept.extent;
    if (!run_operand(run, &written, USE_WRITE, operand, error) ||
        !require(dtype_is_computable(operand->view.dtype),
                 "a reduced view is neither arithmetic nor bool", error))
        return false;
    operand->view.shape = *shape;
    for (int d = 0; d < shape->dims; d++)
        if (formula->reduced >> d & 1)
            operand->view.stride[d] = 0;
    return true;
}

static bool read_target(struct run *run, const Wire__FormulaTarget *message,
                        struct formula *formula, struct error *error)
{
    struct formula_target *target = &formula->targets[formula->target_count++];
    uint32_t reduction = message->reduction;
    target->instruction = (int)message->instruction;
    target->reduction = reduction;
    return require(message->instruction < (uint32_t)formula->instruction_count,
                   "a target's instruction is missing", error) &&
           require(reduction == REDUCTION_NONE || reduction == REDUCTION_SUM ||
                       reduction == REDUCTION_MAX || reduction == REDUCTION_MIN,
                   "the reduction is not a sum, max or min", error) &&
           (reduction == REDUCTION_NONE
                ? run_operand(run, message->view, USE_WRITE, &target->operand, error)
                : read_reduced_view(run, message->view, formula, &target->operand, error)) &&
           fits_formula(formula, &target->operand.view, error);
}

static bool index_is_sound(const Wire__Instruction *message, const struct formula *formula)
{
    switch (message->operation) {
    case OPERATION_LOAD:
        return message->index < (uint32_t)formula->source_count;
    case OPERATION_POSITION:
        return message->index < (uint32_t)formula->shape.dims;
    case OPERATION_CONVERT:
        return message->index < DTYPE_COUNT && dtype_is_real(message->index);
    default:
        return true;
    }
}

static bool type_is_sound(enum operation operation, uint32_t dtype)
{
    if (dtype == DTYPE_I64)
        return !operation_is_floating(operation);
    return (dtype == DTYPE_F32 || dtype == DTYPE_F64) && operation != OPERATION_POSITION;
}

static bool read_instruction(const struct run *run, const Wire__Instruction *message,
                             struct formula *formula, struct error *error)
{
    enum operation operation = message->operation;
    if (!require(message->operation < OPERATION_COUNT &&
                     message->n_arguments == (size_t)operation_arguments(operation),
                 "an operation is unknown, or has a wrong number of arguments", error) ||
        !require(type_is_sound(operation, message->dtype), "an operation cannot have that type",
                 error) ||
        !require(index_is_sound(message, formula), "an instruction names no source, dim or type",
                 error))
        return false;
    struct instruction instruction = {operation, message->dtype, .index = (int)message->index};
    if (!read_scalar(run, message->constant, &instruction.constant, error))
        return false;
    for (size_t a = 0; a < message->n_arguments; a++) {
        uint32_t argument = message->arguments[a];
        if (!require(argument < (uint32_t)formula->instruction_count,
                     "an argument is not an earlier instruction", error) ||
            !require(operation == OPERATION_CONVERT ||
                         formula->instructions[argument].dtype == instruction.dtype,
                     "an argument has another type than its instruction", error))
            return false;
        instruction.arguments[a] = (int)argument;
    }
    formula->instructions[formula->instruction_count++] = instruction;
    return true;
}

static bool read_formula_shape(const Wire__Formula *message, struct formula *formula,
                               struct error *error)
{
    const Wire__View *view = message->targets[0]->view;
    if (!require(view && view->n_shape <= MAX_DIMS, "a view is missing, or has too many dims",
                 error) ||
        !shape_make(&formula->shape, DTYPE_BOOL, view->n_shape, view->shape, error))
        return false;
    return require(shape_volume(&formula->shape) > 0, "a view is empty", error) &&
           require(message->reduced >> formula->shape.dims == 0, "a reduced dim is missing", error);
}

bool step_formula(struct run *run, const Wire__Step *step, struct error *error)
{
    const Wire__Formula *message = step->formula;
    if (!require(message->n_sources <= MAX_FORMULA_SOURCES &&
                     message->n_instructions <= MAX_INSTRUCTIONS && message->n_targets > 0 &&
                     message->n_targets <= MAX_FORMULA_TARGETS,
                 "it has no target, or too many sources, instructions or targets", error))
        return false;
    struct formula formula = {.reduced = message->reduced, .source_count = (int)message->n_sources};
    if (!read_formula_shape(message, &formula, error))
        return false;
    for (size_t i = 0; i < message->n_sources; i++)
        if (!run_operand(run, message->sources[i], USE_READ, &formula.sources[i], error) ||
            !fits_formula(&formula, &formula.sources[i].view, error))
            return false;
    for (size_t i = 0; i < message->n_instructions; i++)
        if (!read_instruction(run, message->instructions[i], &formula, error))
            return false;
    for (size_t i = 0; i < message->n_targets; i++)
        if (!read_target(run, message->targets[i], &formula, error))
            return false;
    return run->agent->backend->formula(run->agent->device, &formula, error);
}

static bool read_indexing(struct run *run, const Wire__Indexing *message, bool takes,
                          struct indexing *indexing, struct error *error)
{
    *indexing = (struct indexing){.dim = (int)message->dim, .first = message->first};
    if (!run_operand(run, message->index, USE_READ, &indexing->index, error) ||
        !run_operand(run, message->table, takes ? USE_READ : USE_WRITE, &indexing->table, error) ||
        !run_operand(run, message->picked, takes ? USE_WRITE : USE_READ, &indexing->picked, error))
        return false;
    const struct view *picked = &indexing->picked.view, *index = &indexing->index.view;
    struct view table = indexing->table.view;
    if (!require(message->dim < (uint32_t)picked->shape.dims, "the dim is missing", error))
        return false;
    table.shape.extent[message->dim] = picked->shape.extent[message->dim];
    bool takes_bool = takes && table.dtype == DTYPE_BOOL && picked->dtype == DTYPE_BOOL;
    return share_shape(picked, index, error) && share_shape(picked, &table, error) &&
           require(index->dtype == DTYPE_I64 || index->dtype == DTYPE_I32,
                   "the index is neither i64 nor i32", error) &&
           (takes_bool || share_arithmetic(picked, &table, error));
}

bool step_take(struct run *run, const Wire__Step *step, struct error *error)
{
    struct indexing indexing;
    return read_indexing(run, step->take, true, &indexing, error) &&
           run->agent->backend->take(run->agent->device, &indexing, error);
}

bool step_spread(struct run *run, const Wire__Step *step, struct error *error)
{
    struct indexing indexing;
    return read_indexing(run, step->spread, false, &indexing, error) &&
           run->agent->backend->spread(run->agent->device, &indexing, error);
}

bool step_select(struct run *run, const Wire__Step *step, struct error *error)
{
    const Wire__Selection *message = step->select;
    struct selection selection = {.preference = message->preference};
    if (!run_operand(run, message->source, USE_READ, &selection.source, error) ||
        !dense_operand(run, message->values, USE_WRITE, &selection.values, error) ||
        !dense_operand(run, message->indices, USE_WRITE, &selection.indices, error))
        return false;
    const struct shape *all = &selection.source.view.shape, *best = &selection.values.view.shape;
    return require(message->preference < PREFERENCE_COUNT, "the preference is unknown", error) &&
           require(all->dims == 2 && best->dims == 2 && best->extent[0] == all->extent[0] &&
                       best->extent[1] <= all->extent[1],
                   "the shapes are not [rows, n] and [rows, k]", error) &&
           share_shape(&selection.values.view, &selection.indices.view, error) &&
           share_arithmetic(&selection.values.view, &selection.source.view, error) &&
           require(selection.indices.view.dtype == DTYPE_I64, "the indices are not i64", error) &&
           run->agent->backend->select(run->agent->device, &selection, error);
}

static void report_bad_index(struct run *run, const Wire__Bounds *bounds, int64_t index)
{
    struct error error;
    error_set(&error, ERROR_INVALID, "%s %" PRId64 " is out of range; use %" PRId64 " to %" PRId64,
              bounds->what, index, bounds->least, bounds->most);
    run->done->bad_data = wire_failure(run->answer, &error);
    run->done->bad_step = run->agent->step;
}

bool step_bounds(struct run *run, const Wire__Step *step, struct error *error)
{
    const Wire__Bounds *message = step->bounds;
    struct operand source;
    if (!dense_operand(run, message->indices, USE_READ, &source, error) ||
        !require(source.view.dtype == DTYPE_I64, "the indices are not i64", error))
        return false;
    int64_t indices[INDICES_READ_AT_ONCE], size = sizeof *indices;
    int64_t total = shape_volume(&source.view.shape);
    for (int64_t done = 0; done < total && !run->done->bad_data; done += INDICES_READ_AT_ONCE) {
        int64_t count = min64(total - done, INDICES_READ_AT_ONCE);
        if (!run->agent->backend->read(run->agent->device, LANE_EXECUTOR, source.buffer,
                                       (source.view.offset + done) * size, indices, count * size,
                                       error))
            return false;
        for (int64_t i = 0; i < count && !run->done->bad_data; i++)
            if (indices[i] < message->least || indices[i] > message->most)
                report_bad_index(run, message, indices[i]);
    }
    return true;
}
