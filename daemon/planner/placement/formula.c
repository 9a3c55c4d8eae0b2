#include "daemon/planner/placement/formula.h"

#include <float.h>

#include "daemon/planner/placement/fetch.h"
#include "daemon/planner/placement/split.h"
#include "daemon/planner/plan/types.h"

enum {
    MAX_ARGUMENTS = 3
};

/* What a placed formula computes from its inputs. The last instruction gives its result. */
struct calculation {
    int count;
    struct instruction instructions[2 * MAX_ARGUMENTS + 1];
};

/* Gives a member's part of a tensor, repeated over a box of a shape that it broadcasts to. */
static struct part part_broadcast(const struct placed *tensor, int member, const struct box *box)
{
    const struct part *own = &tensor->parts[member];
    const struct box *held = placed_box(tensor, member);
    struct part part = {
        own->rank, own->buffer, {own->view.dtype, own->view.offset, box_shape(box)}};
    for (int d = 0, axis = box->dims - held->dims; d < held->dims; d++, axis++) {
        if (tensor->layout.shape.extent[d] == 1)
            continue;
        part.view.stride[axis] = own->view.stride[d];
        part.view.offset += (box->offset[axis] - held->offset[d]) * own->view.stride[d];
    }
    return part;
}

static void emit_calculation(struct builder *builder, const struct placed_node *placed)
{
    const struct calculation *calculation = placed->detail;
    const struct placed *result = placed->results[0];
    struct formula_source formula = {.source_count = (int)placed->input_count,
                                     .instruction_count = calculation->count,
                                     .target_count = 1,
                                     .instructions = calculation->instructions,
                                     .targets = {{.instruction = calculation->count - 1}}};
    emit_temporaries(builder, result);
    for (int member = 0; member < result->layout.placement->size; member++) {
        if (!placed_is_held(result, member))
            continue;
        for (int i = 0; i < formula.source_count; i++)
            formula.sources[i] =
                part_broadcast(placed->inputs[i], member, placed_box(result, member));
        formula.targets[0].part = result->parts[member];
        emit_formula(builder, &formula);
    }
}

static bool computes_alike(const struct placed_node *known, const struct calculation *calculation,
                           const struct layout *layout, const struct placed *const *inputs,
                           size_t count)
{
    const struct calculation *own = known->detail;
    const struct layout *result = &known->results[0]->layout;
    bool alike = known->input_count == count && own->count == calculation->count &&
                 result->dtype == layout->dtype && result->group == layout->group &&
                 result->placement == layout->placement;
    for (size_t i = 0; alike && i < count; i++)
        alike = known->inputs[i]->parts == inputs[i]->parts;
    for (int i = 0; alike && i < calculation->count; i++)
        alike = instructions_equal(&own->instructions[i], &calculation->instructions[i]);
    return alike;
}

/* Each member already holds the inputs as it needs them. A 0-d result is computed only once, since
 * each update in an optimizer's step works out the same few from its settings. */
static const struct placed *add_calculation(struct placer *placer, const char *name,
                                            const struct calculation *calculation,
                                            const struct layout *layout,
                                            const struct placed *const *inputs, size_t count)
{
    bool is_scalar = layout->shape.dims == 0;
    for (size_t i = 0; is_scalar && i < REMEMBERED_SCALARS && i < placer->scalar_count; i++) {
        const struct placed_node *known = &placer->placed->nodes[placer->scalars[i]];
        if (computes_alike(known, calculation, layout, inputs, count))
            return known->results[0];
    }
    if (is_scalar)
        placer->scalars[placer->scalar_count++ % REMEMBERED_SCALARS] = placer->placed->node_count;
    placer_add(placer, name, emit_calculation,
               arena_copy(placer->planner->arena, calculation, sizeof *calculation), inputs, count);
    return placer_yield(placer, layout);
}

const struct placed *place_cast(struct placer *placer, const struct placed *tensor,
                                enum dtype dtype)
{
    if (tensor->layout.dtype == dtype)
        return tensor;
    /* Rounding each term is not rounding their reduction. */
    tensor = placer_reduce(placer, tensor);
    struct layout layout = tensor->layout;
    const struct calculation calculation = {1, {cast_instruction(layout.dtype, dtype)}};
    layout.dtype = dtype;
    return add_calculation(placer, "cast", &calculation, &layout, &tensor, 1);
}

static void emit_cast_terms(struct builder *builder, const struct placed_node *placed)
{
    emit_retyped(builder, placed->results[0], placed->inputs[0]);
}

const struct placed *place_cast_unreduced(struct placer *placer, const struct placed *tensor,
                                          enum dtype dtype)
{
    struct layout layout = tensor->layout;
    enum dtype awaited = dtype_is_half(layout.dtype) ? layout.dtype : layout.rounding;
    bool widens = dtype_is_half(layout.dtype) && dtype == DTYPE_F32;
    bool narrows = layout.dtype == DTYPE_F32 && dtype_is_half(dtype) &&
                   (awaited == NO_ROUNDING || awaited == dtype);
    if (!layout.placement->partial || !(widens || narrows))
        return place_cast(placer, tensor, dtype);
    layout.dtype = dtype;
    layout.rounding = widens ? awaited : dtype;
    placer_add(placer, "cast", emit_cast_terms, NULL, &tensor, 1);
    return placer_yield(placer, &layout);
}

static bool is_linear_in_terms(const struct placed *tensor, const struct layout *result)
{
    if (!tensor)
        return false;
    const struct layout *layout = &tensor->layout;
    enum reduction reduction = layout->placement->reduction;
    return layout->dtype == result->dtype && layout->group == result->group &&
           shape_equal(&layout->shape, &result->shape) && !layout_awaits_rounding(layout) &&
           (reduction == REDUCTION_SUM ||
            (reduction == REDUCTION_AVG && dtype_is_float(layout->dtype)));
}

/* A zero term times infinity would be NaN, where the value times infinity may not be. */
static bool is_safe_factor(struct planner *planner, const struct formula_operand *operand,
                           bool divides)
{
    struct number factor = operand->number;
    if (operand->tensor)
        return false;
    if (divides)
        number_derive(planner, OPERATION_DIVIDE, (struct number[]){number_of_real(1), factor},
                      &factor);
    return number_is_between(planner, factor, -FLT_MAX, FLT_MAX);
}

/* Gives the partial placement in which the op can be done term by term, if there is one. */
static const struct placement *stays_partial(struct planner *planner, enum operation operation,
                                             const struct layout *result,
                                             const struct formula_operand *operands)
{
    if (operation < OPERATION_ADD || operation > OPERATION_DIVIDE)
        return NULL;
    bool left = is_linear_in_terms(operands[0].tensor, result);
    bool right = is_linear_in_terms(operands[1].tensor, result);
    if (!left && !(right && operation == OPERATION_MULTIPLY))
        return NULL;
    const struct placement *placement = operands[!left].tensor->layout.placement;
    bool stays = operation == OPERATION_ADD || operation == OPERATION_SUBTRACT
                     ? right && placement_equal(placement, operands[1].tensor->layout.placement)
                     : is_safe_factor(planner, &operands[left], operation == OPERATION_DIVIDE);
    return stays ? placement : NULL;
}

/* Most often the operands are placed alike or replicated, and there is nothing to weigh. */
static const struct placement *obvious_placement(const struct placed *const *tensors, size_t count,
                                                 const struct layout *result)
{
    const struct placement *shared = NULL;
    const struct placement *replicated = NULL;
    for (size_t i = 0; i < count; i++) {
        const struct layout *layout = &tensors[i]->layout;
        const struct placement *own = layout->placement;
        bool is_full = shape_equal(&layout->shape, &result->shape);
        if (layout->group != result->group || own->reduction != REDUCTION_NONE)
            return NULL;
        if (own->cell_count == 1 && own->cells[0].count == own->size)
            replicated = is_full ? own : replicated;
        else if (is_full && (!shared || shared == own || placement_equal(shared, own)))
            shared = own;
        else
            return NULL;
    }
    return shared ? shared : replicated;
}

/* Writes the instructions, and lists the tensors that they load. An operand is first rounded to the
 * common type, but in arithmetic a number is not, as in PyTorch. Gives the count of tensors. */
static size_t write_calculation(struct planner *planner, enum operation operation,
                                enum dtype common, const struct formula_operand *operands,
                                struct calculation *calculation, const struct placed **tensors)
{
    struct instruction last = {operation, computing_type(common)};
    struct instruction *next = calculation->instructions;
    int loaded = 0;
    for (int i = 0; i < operation_arguments(operation); i++) {
        bool rounds = dtype_is_half(common) && operation_compares(operation);
        if (operands[i].tensor) {
            enum dtype own = operands[i].tensor->layout.dtype;
            rounds = common != last.dtype && own != common && own != DTYPE_BOOL;
            *next = (struct instruction){OPERATION_LOAD, rounds ? computing_type(own) : last.dtype,
                                         .index = loaded};
            tensors[loaded++] = operands[i].tensor;
        } else {
            *next = instruction_of_number(planner, last.dtype, operands[i].number);
        }
        if (rounds)
            *++next =
                (struct instruction){OPERATION_CONVERT, last.dtype, {calculation->count++}, common};
        last.arguments[i] = calculation->count++;
        next++;
    }
    calculation->instructions[calculation->count++] = last;
    return loaded;
}

const struct placed *place_operation(struct placer *placer, const char *name,
                                     enum operation operation, enum dtype common,
                                     struct layout layout, const struct formula_operand *operands)
{
    struct calculation calculation = {0};
    const struct placed *tensors[MAX_OPERANDS] = {0};
    size_t count =
        write_calculation(placer->planner, operation, common, operands, &calculation, tensors);
    layout.placement = stays_partial(placer->planner, operation, &layout, operands);
    if (!layout.placement)
        layout.placement = obvious_placement(tensors, count, &layout);
    if (layout.placement)
        return add_calculation(placer, name, &calculation, &layout, tensors, count);
    struct split *split = split_create(placer, ELEMENTWISE_FACTORS, tensors, &layout);
    split_choose(placer, split);
    split_fetch(placer, split);
    return add_calculation(placer, name, &calculation, &split->result, split->operands, count);
}

const struct placed *place_sum(struct placer *placer, struct layout layout, const struct placed *a,
                               const struct placed *b)
{
    return place_operation(placer, "+", OPERATION_ADD,
                           promote_types(a->layout.dtype, b->layout.dtype), layout,
                           (struct formula_operand[]){{a}, {b}});
}
