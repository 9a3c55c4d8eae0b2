/* The result of cat is placed like its largest input. It stays partial if all inputs are partial in
 * the same way. */
#include "daemon/planner/graph/arguments.h"
#include "daemon/planner/placement/fetch.h"
#include "daemon/planner/placement/formula.h"
#include "daemon/planner/traffic/reshard.h"

/* PyTorch lets a tensor of shape [0] join tensors of any shape. */
static bool is_placeholder(const struct tensor *tensor)
{
    return tensor->shape.dims == 1 && tensor->shape.extent[0] == 0;
}

static bool join_input(const struct tensor *first, const struct tensor *input, size_t index,
                       int dim, struct tensor *joined, struct error *error)
{
    enum dtype dtype = input->dtype;
    if (dtype != joined->dtype &&
        !(dtype_is_computable(dtype) && dtype_is_computable(joined->dtype)))
        return fail(error, ERROR_INVALID, "%s and %s have no common type",
                    dtype_name(joined->dtype), dtype_name(dtype));
    joined->dtype = promote_types(joined->dtype, dtype);
    if (is_placeholder(input))
        return true;
    struct shape across = input->shape;
    across.extent[dim] = joined->shape.extent[dim];
    if (!shape_equal(&across, &joined->shape))
        return fail(error, ERROR_INVALID,
                    "%s is %s but %s (tensor %zu) is %s; they may differ only in dim %d",
                    tensor_label(first, "the first"), shape_text(&first->shape).text,
                    tensor_label(input, "another"), index, shape_text(&input->shape).text, dim);
    across.extent[dim] += input->shape.extent[dim];
    return shape_make(&joined->shape, joined->dtype, across.dims, across.extent, error);
}

/* Leaves dim as a plain position. */
static bool infer_cat(struct planner *planner, struct node *node)
{
    const struct value *inputs = &node->arguments[0];
    const struct tensor *first = inputs->items[0].tensor;
    for (size_t i = 1; i < inputs->count && is_placeholder(first); i++)
        first = inputs->items[i].tensor;
    if (first->shape.dims == 0)
        return fail(planner->error, ERROR_INVALID, "%s is 0-d; reshape it to [1] first",
                    tensor_label(first, "the first tensor"));
    int dim;
    if (!read_dim(&node->arguments[1], first, &dim, planner->error))
        return false;
    node->arguments[1] = value_of_integer(dim);
    struct tensor joined = *first;
    joined.shape.extent[dim] = 0;
    int64_t *starts = ARENA_ARRAY(planner->arena, int64_t, inputs->count);
    for (size_t i = 0; i < inputs->count; i++) {
        starts[i] = joined.shape.extent[dim];
        if (!join_input(first, inputs->items[i].tensor, i, dim, &joined, planner->error))
            return false;
    }
    node_define(planner, node, "starts", value_of_integers(planner->arena, starts, inputs->count));
    return node_add_result(planner, node, joined.dtype, &joined.shape);
}

/* Stretches the model's boxes along `dim` if it is whole there, and else applies its rules anew. */
static const struct placement *placement_after(struct planner *planner, const struct layout *model,
                                               const struct layout *result, int dim)
{
    const struct placement *stretched =
        placement_stretched(planner->arena, model, dim, result->shape.extent[dim]);
    if (stretched)
        return stretched;
    const struct mesh *mesh = &result->group->mesh;
    struct rules rules;
    if (!placement_to_rules(planner->arena, model->placement, &model->shape, mesh, &rules))
        rules = (struct rules){.count = 1, .rule = {{.kind = RULE_SHARD, .index = dim}}};
    for (int axis = 0; axis < rules.count; axis++)
        if (rules.rule[axis].index == dim)
            rules.rule[axis].sizes = NULL;
    return placement_from_rules(planner->arena, &rules, &result->shape, mesh, planner->error);
}

/* Gives the result's placement, and sets its rounding. */
static const struct placement *choose_placement(struct planner *planner,
                                                const struct placed *const *inputs, size_t count,
                                                struct layout *result, int dim)
{
    const struct placed *model = NULL;
    for (size_t i = 0; i < count; i++)
        if (inputs[i]->layout.group == result->group &&
            placed_bytes(inputs[i]) > (model ? placed_bytes(model) : 0))
            model = inputs[i];
    const struct placement *placement =
        model ? placement_after(planner, &model->layout, result, dim) : NULL;
    if (!placement)
        return placement_auto(planner, result);
    int terms = uniform_terms(placement);
    result->rounding = model->layout.rounding;
    for (size_t i = 0; i < count; i++) {
        const struct layout *input = &inputs[i]->layout;
        if (shape_volume(&input->shape) > 0 &&
            (input->dtype != result->dtype || input->rounding != result->rounding ||
             input->placement->reduction != placement->reduction || terms == 0 ||
             uniform_terms(input->placement) != terms))
            return placement_without_terms(planner->arena, placement);
    }
    return placement;
}

/* An input that is cast or reduced first is copied in at once, which frees it. So one cat may be
 * several placed nodes. They share their launches, and the last has the result. */
struct joining {
    struct exchange exchange;
    struct placed *result;
    int64_t start;
};

static void emit_cat(struct builder *builder, const struct placed_node *placed)
{
    struct joining *joining = (struct joining *)placed->detail;
    int dim = (int)placed->node->arguments[1].number.integer;
    if (!joining->exchange.builder)
        emit_temporaries(builder, joining->result);
    joining->exchange.builder = builder;
    for (size_t i = 0; i < placed->input_count && planner_spend(builder->planner, 0); i++) {
        fetch_into(&joining->exchange, joining->result, dim, joining->start, placed->inputs[i]);
        joining->start += placed->inputs[i]->layout.shape.extent[dim];
    }
    if (placed->result_count > 0)
        exchange_run(&joining->exchange);
}

static bool place_cat(struct placer *placer, const struct node *node)
{
    const struct placed **inputs = placer->operands[0];
    size_t count = node->arguments[0].count;
    struct layout layout = placer_layout(placer, 0);
    layout.placement = choose_placement(placer->planner, inputs, count, &layout,
                                        (int)node->arguments[1].number.integer);
    struct joining *joining = ARENA_NEW(placer->planner->arena, struct joining);
    joining->result = placed_create(placer->planner, &layout);
    for (size_t i = 0; i < count && planner_spend(placer->planner, 0); i++) {
        if (placed_bytes(inputs[i]) == 0)
            continue;
        const struct placed *input = place_cast(placer, inputs[i], layout.dtype);
        /* Without this, every replica would fetch every term. */
        if (!layout.placement->partial && layout.placement->cells[0].count > 1)
            input = placer_reduce(placer, input);
        if (placer_last(placer)->detail != joining)
            placer_add(placer, NULL, emit_cat, joining, NULL, 0);
        placer_add_input(placer, input);
    }
    if (placer_last(placer)->detail != joining)
        placer_add(placer, NULL, emit_cat, joining, NULL, 0);
    return placer_set_result(placer, 0, placer_add_result(placer, joining->result));
}

const struct op cat_ops[] = {
    {"cat",
     {{"tensors", PARAMETER_TENSOR_LIST,
       .gradient = "if(numel(tensors) == 0, zeros_like(tensors),"
                   "   narrow(grad, dim, at(starts, item), size(tensors, dim)))"},
      {"dim", PARAMETER_INTEGER, OPTIONAL}},
     infer_cat,
     place_cat},
    {NULL},
};
