/* Ops whose result has the shape, the group and the boxes of an argument, of which they may
 * read nothing else. They are what keeps a gradient as sharded as its value. */
#include "daemon/planner/graph/arguments.h"
#include "daemon/planner/placement/fetch.h"
#include "daemon/planner/placement/formula.h"
#include "daemon/planner/placement/piece.h"
#include "daemon/planner/traffic/reshard.h"

/* Gives the node's result the group and the boxes of one of its arguments. */
static struct layout layout_like(const struct placer *placer, int parameter)
{
    const struct layout *like = &placer_operand(placer, parameter)->layout;
    return (struct layout){placer->node->results[0]->dtype, like->shape, like->group,
                           placement_without_terms(placer->planner->arena, like->placement)};
}

static bool place_same(struct placer *placer, const struct node *node)
{
    (void)node;
    return placer_set_result(placer, 0, placer_operand(placer, 0));
}

static bool place_reduced(struct placer *placer, const struct node *node)
{
    (void)node;
    return placer_set_result(placer, 0, placer_reduce(placer, placer_operand(placer, 0)));
}

/* The parameters start with `input` and `like`. */
static bool infer_like(struct planner *planner, struct node *node)
{
    return node_add_result(planner, node, argument_dtype(node, 0), argument_shape(node, 1));
}

static bool place_expand_like(struct placer *placer, const struct node *node)
{
    (void)node;
    struct split *split = split_of_node(placer);
    const struct layout layout = layout_like(placer, 1);
    split_follow(placer, split, &layout);
    split_fetch(placer, split);
    return placer_set_result(placer, 0, split_compute(placer, split));
}

/* Moves a tensor to the boxes of argument 1, unless it has those and is partial. */
static const struct placed *moved_like(struct placer *placer, const struct placed *tensor)
{
    const struct layout *own = &tensor->layout;
    if (own->placement->partial && layouts_have_same_boxes(own, &placer_operand(placer, 1)->layout))
        return tensor;
    struct layout layout = layout_like(placer, 1);
    layout.dtype = own->dtype;
    return layout.placement == own->placement && layout.group == own->group
               ? tensor
               : placer_fetch_now(placer, tensor, &layout);
}

static bool place_like(struct placer *placer, const struct node *node)
{
    (void)node;
    return placer_set_result(placer, 0, moved_like(placer, placer_operand(placer, 0)));
}

/* The 8-bit types have no arithmetic, so their gradients are held in f32. */
static bool infer_accumulate(struct planner *planner, struct node *node)
{
    enum dtype dtype = argument_dtype(node, 1);
    return node_add_result(planner, node, dtype_is_float8(dtype) ? DTYPE_F32 : dtype,
                           argument_shape(node, 1));
}

/* Adds in f32 at least. `sum` may be NULL. */
static const struct placed *add_to(struct placer *placer, const struct placed *sum,
                                   const struct placed *term)
{
    if (!sum)
        return term;
    struct layout layout = sum->layout;
    layout.dtype = computing_type(promote_types(layout.dtype, term->layout.dtype));
    sum = place_cast_unreduced(placer, sum, layout.dtype);
    return place_sum(placer, layout, sum, place_cast_unreduced(placer, term, layout.dtype));
}

/* Sums the gradients that reach a tensor. Those that are partial alike are added first, so that
 * they are reduced together or not at all, unless each has yet to be rounded. */
static bool place_accumulate(struct placer *placer, const struct node *node)
{
    const struct placed **terms = placer->operands[0];
    size_t count = node->arguments[0].count;
    const struct placed *total = NULL;
    for (size_t i = 0; i < count && planner_spend(placer->planner, 0); i++) {
        const struct placed *sum = terms[i];
        if (!sum)
            continue;
        const struct layout *first = &sum->layout;
        bool joins = first->placement->partial && !layout_awaits_rounding(first);
        for (size_t j = i + 1; joins && j < count; j++) {
            const struct layout *other = terms[j] ? &terms[j]->layout : NULL;
            if (planner_spend(placer->planner, VISIT_EFFORT) && other &&
                other->group == first->group && !layout_awaits_rounding(other) &&
                placement_equal(other->placement, first->placement)) {
                sum = add_to(placer, sum, terms[j]);
                terms[j] = NULL;
            }
        }
        total = add_to(placer, total, moved_like(placer, sum));
    }
    return total && placer_set_result(placer, 0,
                                      place_cast_unreduced(placer, total, node->results[0]->dtype));
}

static bool infer_unnarrow(struct planner *planner, struct node *node)
{
    return read_plain_dim(node, 2, 0, planner->error) && infer_like(planner, node);
}

static void emit_unnarrow(struct builder *builder, const struct placed_node *placed)
{
    const struct placed *input = placed->inputs[0], *result = placed->results[0];
    int dim = (int)placed->node->arguments[2].number.integer;
    struct box range = box_whole(&input->layout.shape);
    range.offset[dim] = placed->node->arguments[3].number.integer;
    emit_temporaries(builder, result);
    for (int member = 0; member < result->layout.placement->size; member++)
        if (!box_contains(&range, placed_box(result, member)))
            emit_constant(builder, &result->parts[member], (struct scalar){0});
    struct exchange exchange = {.builder = builder};
    fetch_into(&exchange, result, dim, range.offset[dim], input);
    exchange_run(&exchange);
}

/* A partial sum stays one if its boxes, stretched along the dim, are those of the result. */
static bool place_unnarrow(struct placer *placer, const struct node *node)
{
    const struct placed *input = placer_operand(placer, 0);
    struct layout layout = layout_like(placer, 1), stretched = input->layout;
    int dim = (int)node->arguments[2].number.integer;
    bool is_sum = stretched.placement->partial && stretched.placement->reduction == REDUCTION_SUM;
    stretched.shape = layout.shape;
    stretched.placement = is_sum ? placement_stretched(placer->planner->arena, &input->layout, dim,
                                                       layout.shape.extent[dim])
                                 : NULL;
    if (stretched.placement && layouts_have_same_boxes(&stretched, &layout))
        layout = stretched;
    else
        input = placer_reduce(placer, input);
    placer_add(placer, NULL, emit_unnarrow, NULL, &input, 1);
    return placer_set_result(placer, 0, placer_yield(placer, &layout));
}

static bool infer_position(struct planner *planner, struct node *node)
{
    return (!argument_is_given(node, 1) || read_plain_dim(node, 1, 0, planner->error)) &&
           node_add_result(planner, node, DTYPE_I64, argument_shape(node, 0));
}

/* Gives each element its position along the dim, as a view of one line of positions. */
static void emit_position(struct builder *builder, const struct placed_node *placed)
{
    const struct placed *result = placed->results[0];
    int64_t dim = placed->node->arguments[1].number.integer;
    for (int member = 0; member < result->layout.placement->size; member++) {
        const struct box *box = placed_box(result, member);
        if (!placed_is_held(result, member))
            continue;
        const struct shape line = {1, {box->dims ? box->extent[dim] : 1}};
        const struct box whole = box_whole(&line);
        const struct fill_source range = {FILL_RANGE, {0, box->offset[dim]}, {1, 1}};
        struct part *part = &result->parts[member];
        *part =
            part_allocate(builder, result->layout.group->members.ranks[member], DTYPE_I64, &line);
        emit_fill(builder, &range, part, &whole, &line);
        part->view = (struct view){DTYPE_I64, 0, box_shape(box)};
        part->view.stride[dim] = 1;
    }
}

static bool infer_random(struct planner *planner, struct node *node)
{
    enum dtype dtype =
        argument_is_given(node, 2) ? node->arguments[2].dtype : argument_dtype(node, 0);
    if (!dtype_is_float(dtype))
        return fail(planner->error, ERROR_INVALID, "dtype cannot be %s; use f64, f32, bf16 or f16",
                    dtype_name(dtype));
    return node_add_result(planner, node, dtype, argument_shape(node, 0));
}

static bool place_filled(struct placer *placer, const struct node *node)
{
    const struct layout layout = layout_like(placer, 0);
    if (node->op->variant != FILL_RANGE)
        placer_add_draw(placer, node->op->variant, &node->arguments[1]);
    else if (argument_is_given(node, 1))
        placer_add(placer, NULL, emit_position, NULL, NULL, 0);
    else /* the positions are those in the flattened tensor */
        placer_add_fill(placer, (struct fill_source){FILL_RANGE, .step = {1, 1}});
    return placer_set_result(placer, 0, placer_yield(placer, &layout));
}

// clang-format off
#define INPUT {"input", PARAMETER_TENSOR}
#define PASSED_THROUGH {"input", PARAMETER_TENSOR, .gradient = "grad"}
#define LIKE {"like", PARAMETER_TENSOR}
#define DIM {"dim", PARAMETER_INTEGER}
#define DTYPE {"dtype", PARAMETER_DTYPE, KEYWORD}
#define SEED {"seed", PARAMETER_INTEGER, KEYWORD, .varies = true}

const struct op like_ops[] = {
    {"detach", {INPUT}, infer_same, place_same, .factors = "*->*"},
    {"same", {PASSED_THROUGH}, infer_same, place_same, .factors = "*->*", .is_internal = true},
    {"reduced", {PASSED_THROUGH}, infer_same, place_reduced, .factors = "*->*", .is_internal = true},
    {"full_like", {INPUT, {"fill_value", PARAMETER_NUMBER, .varies = true}, DTYPE},
     .definition = "type = if(given(dtype), dtype, dtype(input));"
                   "expand_like(full([], fill_value, dtype=type), input)"},
    {"zeros_like", {INPUT, DTYPE}, .definition = "full_like(input, 0, dtype=dtype)"},
    {"ones_like", {INPUT, DTYPE}, .definition = "full_like(input, 1, dtype=dtype)"},
    {"rand_like", {INPUT, SEED, DTYPE}, infer_random, place_filled, FILL_UNIFORM},
    {"randn_like", {INPUT, SEED, DTYPE}, infer_random, place_filled, FILL_NORMAL},
    {"expand_like", {PASSED_THROUGH, LIKE}, infer_like, place_expand_like, .factors = "*->*",
     .compute = compute_view, .is_internal = true},
    {"place_like", {PASSED_THROUGH, LIKE}, infer_like, place_like, .is_internal = true},
    {"accumulate", {{"terms", PARAMETER_TENSOR_LIST, .gradient = "grad"}, LIKE}, infer_accumulate,
     place_accumulate, .is_internal = true},
    {"unnarrow",
     {{"input", PARAMETER_TENSOR, .gradient = "narrow(grad, dim, start, size(input, dim))"}, LIKE,
      DIM, {"start", PARAMETER_INTEGER}},
     infer_unnarrow, place_unnarrow, .is_internal = true},
    {"position", {LIKE, {"dim", PARAMETER_INTEGER, OPTIONAL}}, infer_position, place_filled,
     FILL_RANGE, .is_internal = true},
    {NULL},
};
// clang-format on
