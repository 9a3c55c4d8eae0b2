/* cat. The result is placed like its largest input, and stays partial if all are so alike. */
#include "daemon/planner/graph/graph.h"

/* PyTorch lets a tensor of shape [0] join tensors of any shape. */
static bool is_placeholder(const struct tensor *tensor)
{
    return tensor->layout.shape.dims == 1 && tensor->layout.shape.extent[0] == 0;
}

static bool join_input(const struct tensor *first, const struct tensor *input, size_t index,
                       int dim, struct layout *joined, struct error *error)
{
    enum dtype dtype = input->layout.dtype;
    if (dtype != joined->dtype &&
        !(dtype_is_computable(dtype) && dtype_is_computable(joined->dtype)))
        return fail(error, ERROR_INVALID, "%s and %s have no common type",
                    dtype_name(joined->dtype), dtype_name(dtype));
    joined->dtype = promote_types(joined->dtype, dtype);
    if (is_placeholder(input))
        return true;
    struct shape across = input->layout.shape;
    across.extent[dim] = joined->shape.extent[dim];
    if (!shape_equal(&across, &joined->shape))
        return fail(error, ERROR_INVALID,
                    "%s is %s but %s (tensor %zu) is %s; they may differ only in dim %d",
                    tensor_label(first, "the first"), shape_text(&first->layout.shape).text,
                    tensor_label(input, "another"), index, shape_text(&input->layout.shape).text,
                    dim);
    across.extent[dim] += input->layout.shape.extent[dim];
    return shape_make(&joined->shape, joined->dtype, across.dims, across.extent, error);
}

/* Leaves dim as a plain position. */
static bool infer_cat(struct builder *builder, struct node *node)
{
    const struct value *inputs = &node->arguments[0];
    const struct tensor *first = inputs->items[0].tensor;
    for (size_t i = 1; i < inputs->count && is_placeholder(first); i++)
        first = inputs->items[i].tensor;
    if (first->layout.shape.dims == 0)
        return fail(builder->error, ERROR_INVALID, "%s is 0-d; reshape it to [1] first",
                    tensor_label(first, "the first tensor"));
    int dim;
    if (!read_dim(&node->arguments[1], first, &dim, builder->error))
        return false;
    node->arguments[1] = value_of_integer(dim);
    struct layout joined = first->layout;
    joined.shape.extent[dim] = 0;
    int64_t *starts = ARENA_ARRAY(builder->arena, int64_t, inputs->count);
    for (size_t i = 0; i < inputs->count; i++) {
        starts[i] = joined.shape.extent[dim];
        if (!join_input(first, inputs->items[i].tensor, i, dim, &joined, builder->error))
            return false;
    }
    node_define(builder, node, "starts", value_of_integers(builder->arena, starts, inputs->count));
    return node_add_result(builder, node, joined.dtype, &joined.shape);
}

/* The model's boxes stretched along `dim` if it is whole there, else its rules applied anew. */
static const struct placement *placement_after(struct builder *builder, const struct layout *model,
                                               const struct layout *result, int dim)
{
    const struct placement *known = model->placement;
    bool whole = true;
    for (int c = 0; c < known->cell_count; c++)
        whole &= known->cells[c].box->extent[dim] == model->shape.extent[dim];
    if (whole) {
        struct placement *placement =
            placement_create(builder->arena, known->size, known->reduction);
        for (int member = 0; member < known->size; member++) {
            struct shard *shard = &placement->shards[member];
            *shard = known->shards[member];
            if (shard->box.extent[dim] == model->shape.extent[dim])
                shard->box.extent[dim] = result->shape.extent[dim];
        }
        return placement_finish(builder->arena, placement);
    }
    const struct mesh *mesh = &result->group->mesh;
    struct rules rules;
    if (!placement_to_rules(builder->arena, known, &model->shape, mesh, &rules))
        rules = (struct rules){.count = 1, .rule = {{.kind = RULE_SHARD, .index = dim}}};
    for (int axis = 0; axis < rules.count; axis++)
        if (rules.rule[axis].index == dim)
            rules.rule[axis].sizes = NULL;
    return placement_from_rules(builder->arena, &rules, &result->shape, mesh, builder->error);
}

/* Also sets the result's rounding. */
static const struct placement *choose_placement(struct builder *builder, const struct node *node,
                                                struct layout *result, int dim)
{
    const struct value *inputs = &node->arguments[0];
    const struct tensor *model = NULL;
    for (size_t i = 0; i < inputs->count; i++) {
        const struct tensor *input = inputs->items[i].tensor;
        if (input->layout.group == node->group &&
            tensor_bytes(input) > (model ? tensor_bytes(model) : 0))
            model = input;
    }
    const struct placement *placement =
        model ? placement_after(builder, &model->layout, result, dim) : NULL;
    if (!placement)
        return placement_auto(builder, result);
    int terms = uniform_terms(placement);
    result->rounding = model->layout.rounding;
    for (size_t i = 0; i < inputs->count; i++) {
        const struct layout *input = &inputs->items[i].tensor->layout;
        if (shape_volume(&input->shape) > 0 &&
            (input->dtype != result->dtype || input->rounding != result->rounding ||
             input->placement->reduction != placement->reduction || terms == 0 ||
             uniform_terms(input->placement) != terms))
            return placement_without_terms(builder->arena, placement);
    }
    return placement;
}

static bool lower_cat(struct builder *builder, struct node *node)
{
    const struct value *inputs = &node->arguments[0];
    int dim = (int)node->arguments[1].number.integer;
    struct layout layout = node_layout(node, 0);
    layout.placement = choose_placement(builder, node, &layout, dim);
    struct tensor *result = tensor_allocate(builder, &layout);
    struct exchange exchange = {.builder = builder};
    int64_t start = 0;
    for (size_t i = 0; i < inputs->count && builder_spend(builder, 0); i++) {
        if (tensor_bytes(inputs->items[i].tensor) == 0)
            continue;
        const struct tensor *input = tensor_cast(builder, inputs->items[i].tensor, layout.dtype);
        /* Else every replica would fetch every term. */
        if (!layout.placement->partial && layout.placement->cells[0].count > 1)
            input = tensor_reduced(builder, input);
        struct channel *channel = channel_between(builder, input->layout.group, layout.group);
        struct box range = box_whole(&input->layout.shape);
        range.offset[dim] = start;
        for (int member = 0; member < layout.placement->size; member++) {
            const struct shard *shard = &layout.placement->shards[member];
            struct box common = box_intersect(&shard->box, &range);
            if (box_volume(&common) == 0)
                continue;
            const struct part place = part_slice(&result->parts[member], &shard->box, &common);
            common.offset[dim] -= start;
            fetch_box(&exchange, channel, input, &common,
                      layout.placement->partial ? shard->term : ALL_TERMS, &place);
        }
        start += range.extent[dim];
    }
    exchange_run(&exchange);
    node_set_result(node, 0, result);
    return true;
}

const struct op cat_ops[] = {
    {"cat",
     {{"tensors", PARAMETER_TENSOR_LIST,
       .gradient = "if(numel(tensors) == 0, zeros_like(tensors),"
                   "   narrow(grad, dim, at(starts, item), size(tensors, dim)))"},
      {"dim", PARAMETER_INTEGER, OPTIONAL}},
     infer_cat,
     lower_cat},
    {NULL},
};
