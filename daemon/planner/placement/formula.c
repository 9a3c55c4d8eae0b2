#include "daemon/planner/placement/formula.h"

#include <math.h>
#include <string.h>

#include "daemon/planner/fusion/draft.h"
#include "daemon/planner/placement/split.h"
#include "daemon/planner/terms.h"

enum {
    MAX_OPERANDS = 3
};

static bool scalars_match(const struct remembered_scalar *a, const struct remembered_scalar *b)
{
    bool match = memcmp(a->sources, b->sources, sizeof a->sources) == 0 &&
                 a->instruction_count == b->instruction_count;
    for (int i = 0; match && i < a->instruction_count; i++)
        match = instructions_equal(&a->instructions[i], &b->instructions[i]);
    return match;
}

/* Gives the formula's result for tensors that each member already holds as it needs them. A 0-d
 * one is computed only once. */
static const struct tensor *compute(struct builder *builder, const struct layout *layout,
                                    struct formula_source *formula, const struct tensor **tensors)
{
    struct remembered_scalar scalar = {.instructions = formula->instructions,
                                       .instruction_count = formula->instruction_count};
    for (int i = 0; i < formula->source_count; i++)
        scalar.sources[i] = tensors[i]->parts;
    bool is_scalar = layout->shape.dims == 0;
    for (int i = 0; is_scalar && i < min64(REMEMBERED_SCALARS, (int64_t)builder->scalar_count);
         i++) {
        const struct layout *known = &builder->scalars[i].result->layout;
        if (scalars_match(&builder->scalars[i], &scalar) && known->dtype == layout->dtype &&
            known->group == layout->group && known->placement == layout->placement)
            return builder->scalars[i].result;
    }
    struct tensor *result = tensor_allocate(builder, layout);
    for (int member = 0; member < layout->placement->size; member++) {
        if (layout_shard_bytes(layout, member) == 0)
            continue;
        for (int i = 0; i < formula->source_count; i++)
            formula->sources[i] = part_broadcast(tensors[i], member, tensor_box(result, member));
        formula->targets[0].part = result->parts[member];
        emit_formula(builder, formula);
    }
    if (is_scalar) {
        scalar.result = result;
        scalar.instructions = arena_copy(builder->arena, scalar.instructions,
                                         scalar.instruction_count * sizeof *scalar.instructions);
        builder->scalars[builder->scalar_count++ % REMEMBERED_SCALARS] = scalar;
    }
    return result;
}

const struct tensor *tensor_cast(struct builder *builder, const struct tensor *tensor,
                                 enum dtype dtype)
{
    if (tensor->layout.dtype == dtype)
        return tensor;
    /* Rounding each term is not rounding their reduction. */
    tensor = tensor_reduced(builder, tensor);
    struct layout layout = tensor->layout;
    const struct instruction load = cast_instruction(layout.dtype, dtype);
    struct formula_source formula = {
        .source_count = 1, .instruction_count = 1, .target_count = 1, .instructions = &load};
    layout.dtype = dtype;
    return compute(builder, &layout, &formula, &tensor);
}

bool operation_compares(enum operation operation)
{
    return operation >= OPERATION_EQUAL && operation <= OPERATION_LESS_EQUAL;
}

/* A tensor with dims outranks a 0-d one, which outranks a number. */
static int operand_rank(const struct value *operand, enum dtype *dtype)
{
    if (operand->kind == VALUE_NUMBER) {
        enum dtype whole = operand->number.is_boolean ? DTYPE_BOOL : DTYPE_I64;
        *dtype = operand->number.is_real ? DTYPE_F32 : whole;
        return 0;
    }
    *dtype = operand->tensor->layout.dtype;
    return operand->tensor->layout.shape.dims ? 2 : 1;
}

static int category(enum dtype dtype)
{
    return (dtype != DTYPE_BOOL) + dtype_is_float(dtype);
}

enum dtype common_type(enum operation operation, const struct value *operands)
{
    enum dtype left;
    enum dtype right;
    const struct value *sides = operands + (operation == OPERATION_WHERE);
    int lead = operand_rank(&sides[0], &left) -
               operand_rank(&sides[operation_arguments(operation) > 1], &right);
    /* What is outranked matters only if it is of a higher category. */
    enum dtype dtype = lead > 0 ? left : right;
    if (lead == 0 || category(left) != category(right))
        dtype = promote_types(left, right);
    return operation_is_floating(operation) && !dtype_is_float(dtype) ? DTYPE_F32 : dtype;
}

static bool is_linear_in_terms(const struct value *operand, const struct layout *result)
{
    if (operand->kind != VALUE_TENSOR)
        return false;
    const struct layout *layout = &operand->tensor->layout;
    enum reduction reduction = layout->placement->reduction;
    return layout->dtype == result->dtype && layout->group == result->group &&
           shape_equal(&layout->shape, &result->shape) && !layout_awaits_rounding(layout) &&
           (reduction == REDUCTION_SUM ||
            (reduction == REDUCTION_AVG && dtype_is_float(layout->dtype)));
}

/* A zero term times infinity would be NaN, where the value times infinity may not be. */
static bool is_safe_factor(const struct value *operand, bool divides)
{
    if (operand->kind != VALUE_NUMBER)
        return false;
    double factor = divides ? 1 / operand->number.real : operand->number.real;
    return isfinite((float)factor);
}

/* The partial placement in which the op can be done term by term, if there is one. */
static const struct placement *stays_partial(enum operation operation, const struct layout *result,
                                             const struct value *operands)
{
    if (operation < OPERATION_ADD || operation > OPERATION_DIVIDE)
        return NULL;
    bool left = is_linear_in_terms(&operands[0], result);
    bool right = is_linear_in_terms(&operands[1], result);
    const struct placement *placement =
        left || right ? operands[!left].tensor->layout.placement : NULL;
    if (operation == OPERATION_ADD || operation == OPERATION_SUBTRACT)
        return left && right && placement_equal(placement, operands[1].tensor->layout.placement)
                   ? placement
                   : NULL;
    if (operation == OPERATION_DIVIDE)
        return left && is_safe_factor(&operands[1], true) ? placement : NULL;
    return is_safe_factor(&operands[left], false) ? placement : NULL;
}

/* Most often the operands are placed alike or replicated, and there is nothing to weigh. */
static const struct placement *obvious_placement(const struct formula_source *formula,
                                                 const struct tensor *const *tensors,
                                                 const struct layout *result)
{
    const struct placement *shared = NULL;
    const struct placement *replicated = NULL;
    for (int i = 0; i < formula->source_count; i++) {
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

/* Replaces each tensor with the parts of it that the members need. */
static const struct placement *bring_together(struct builder *builder, const struct layout *result,
                                              const struct tensor **tensors, int count)
{
    struct split split = {.builder = builder, .result = *result, .depth = 1, .count = count};
    for (int i = 0; i < count; i++)
        split.operands[i] = split_broadcast(tensors[i], tensors[i]->layout.shape.dims,
                                            &result->shape, result->shape.dims);
    split_choose(&split);
    struct exchange exchange = {.builder = builder};
    for (int i = 0; i < count; i++)
        tensors[i] = split_fetch(&split, &exchange, &split.operands[i]);
    exchange_run(&exchange);
    return split.result.placement;
}

struct part part_broadcast(const struct tensor *tensor, int member, const struct box *box)
{
    const struct part *own = &tensor->parts[member];
    const struct box *held = tensor_box(tensor, member);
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

/* Writes the instructions, and lists the tensors that they load. An operand is first rounded to
 * the common type, but in arithmetic a number is not, as in PyTorch. */
static void write_formula(enum operation operation, const struct value *operands,
                          struct instruction *instructions, struct formula_source *formula,
                          const struct tensor **tensors)
{
    enum dtype common = common_type(operation, operands);
    struct instruction last = {operation, computing_type(common)};
    int count = 0;
    for (int i = 0; i < operation_arguments(operation); i++) {
        const struct value *operand = &operands[i];
        bool rounds = dtype_is_half(common) && operation_compares(operation);
        if (operand->kind == VALUE_TENSOR) {
            enum dtype own = operand->tensor->layout.dtype;
            rounds = common != last.dtype && own != common && own != DTYPE_BOOL;
            instructions[count] =
                (struct instruction){OPERATION_LOAD, rounds ? computing_type(own) : last.dtype,
                                     .index = formula->source_count};
            tensors[formula->source_count++] = operand->tensor;
        } else {
            instructions[count] =
                (struct instruction){OPERATION_CONSTANT, last.dtype,
                                     .constant = {operand->number.real, operand->number.integer}};
        }
        if (rounds) {
            instructions[count + 1] =
                (struct instruction){OPERATION_CONVERT, last.dtype, {count}, common};
            count++;
        }
        last.arguments[i] = count++;
    }
    instructions[count] = last;
    formula->instructions = instructions;
    formula->targets[0].instruction = count;
    formula->instruction_count = count + 1;
}

const struct tensor *lower_elementwise(struct builder *builder, enum operation operation,
                                       struct layout layout, const struct value *operands)
{
    struct instruction instructions[2 * MAX_OPERANDS + 1];
    struct formula_source formula = {.target_count = 1};
    const struct tensor *tensors[MAX_OPERANDS];
    write_formula(operation, operands, instructions, &formula, tensors);
    layout.placement = stays_partial(operation, &layout, operands);
    if (!layout.placement)
        layout.placement = obvious_placement(&formula, tensors, &layout);
    if (!layout.placement)
        layout.placement = bring_together(builder, &layout, tensors, formula.source_count);
    return compute(builder, &layout, &formula, tensors);
}
