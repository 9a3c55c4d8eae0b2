/* Ops whose result has the shape, the group and the boxes of another tensor, of which they read
 * nothing else. They are what keeps a gradient as sharded as its value. */
#include "daemon/planner/placement/formula.h"
#include "daemon/planner/placement/split.h"
#include "daemon/planner/terms.h"

static struct layout layout_like(struct builder *builder, const struct tensor *like,
                                 enum dtype dtype)
{
    struct layout layout = like->layout;
    layout.dtype = dtype;
    layout.placement = placement_without_terms(builder->arena, layout.placement);
    return layout;
}

/* For (input, like, ...). */
static bool infer_like(struct builder *builder, struct node *node)
{
    return node_add_result(builder, node, node->arguments[0].tensor->layout.dtype,
                           &node->arguments[1].tensor->layout.shape);
}

static bool lower_expand_like(struct builder *builder, struct node *node)
{
    const struct tensor *input = node->arguments[0].tensor;
    const struct layout layout =
        layout_like(builder, node->arguments[1].tensor, input->layout.dtype);
    struct split split = {.builder = builder, .result = layout, .depth = 1};
    split.work = ARENA_ARRAY(builder->arena, struct work, layout.placement->size);
    for (int member = 0; member < layout.placement->size; member++)
        split.work[member] = (struct work){layout.placement->shards[member].box, 0, 1};
    const struct split_operand operand =
        split_broadcast(input, input->layout.shape.dims, &layout.shape, layout.shape.dims);
    struct exchange exchange = {.builder = builder};
    const struct tensor *fetched = split_fetch(&split, &exchange, &operand);
    exchange_run(&exchange);
    struct tensor *result = tensor_create(builder, &layout);
    for (int member = 0; member < layout.placement->size; member++)
        if (layout_shard_bytes(&layout, member) > 0)
            result->parts[member] = part_broadcast(fetched, member, tensor_box(result, member));
    node_set_result(node, 0, result);
    return true;
}

static const struct tensor *place_like(struct builder *builder, const struct tensor *tensor,
                                       const struct tensor *like)
{
    if (tensor->layout.placement->partial &&
        layouts_have_same_boxes(&tensor->layout, &like->layout))
        return tensor;
    const struct layout layout = layout_like(builder, like, tensor->layout.dtype);
    return layout.placement == tensor->layout.placement && layout.group == tensor->layout.group
               ? tensor
               : tensor_fetch_now(builder, tensor, &layout);
}

static bool lower_place_like(struct builder *builder, struct node *node)
{
    node_set_result(node, 0,
                    place_like(builder, node->arguments[0].tensor, node->arguments[1].tensor));
    return true;
}

/* The 8-bit types have no arithmetic, so their gradients are held in f32. */
static bool infer_accumulate(struct builder *builder, struct node *node)
{
    const struct layout *like = &node->arguments[1].tensor->layout;
    return node_add_result(builder, node, dtype_is_float8(like->dtype) ? DTYPE_F32 : like->dtype,
                           &like->shape);
}

/* In f32 at least. `sum` may be NULL. */
static const struct tensor *add_to(struct builder *builder, const struct tensor *sum,
                                   const struct tensor *term)
{
    if (!sum)
        return term;
    struct layout layout = sum->layout;
    layout.dtype = computing_type(promote_types(layout.dtype, term->layout.dtype));
    const struct value sides[] = {
        value_of_tensor(tensor_cast_unreduced(builder, sum, layout.dtype)),
        value_of_tensor(tensor_cast_unreduced(builder, term, layout.dtype))};
    return lower_elementwise(builder, OPERATION_ADD, layout, sides);
}

/* The sum of the gradients that reach a tensor. Those that are partial alike are added first, so
 * that they are reduced together or not at all, unless each has yet to be rounded. */
static bool lower_accumulate(struct builder *builder, struct node *node)
{
    const struct value *terms = &node->arguments[0];
    const struct tensor *like = node->arguments[1].tensor;
    bool *added = ARENA_ARRAY(builder->arena, bool, terms->count);
    const struct tensor *total = NULL;
    for (size_t i = 0; i < terms->count && builder_spend(builder, 0); i++) {
        if (added[i])
            continue;
        const struct tensor *sum = terms->items[i].tensor;
        const struct layout first = sum->layout;
        bool joins = first.placement->partial && !layout_awaits_rounding(&first);
        for (size_t j = i + 1; joins && j < terms->count; j++) {
            const struct tensor *other = terms->items[j].tensor;
            if (builder_spend(builder, VISIT_EFFORT) && other->layout.group == first.group &&
                !layout_awaits_rounding(&other->layout) &&
                placement_equal(other->layout.placement, first.placement)) {
                sum = add_to(builder, sum, other);
                added[j] = true;
            }
        }
        total = add_to(builder, total, place_like(builder, sum, like));
    }
    if (total)
        node_set_result(node, 0,
                        tensor_cast_unreduced(builder, total, node->results[0]->layout.dtype));
    return total != NULL;
}

/* The input's own placement stretched along `dim`, if it is a partial sum and the boxes of the
 * result are just that. */
static const struct placement *stretched(struct builder *builder, const struct layout *input,
                                         const struct layout *result, int dim)
{
    const struct placement *known = input->placement;
    if (!known->partial || known->reduction != REDUCTION_SUM || input->group != result->group)
        return NULL;
    struct placement *placement = placement_create(builder->arena, known->size, REDUCTION_SUM);
    for (int member = 0; member < known->size; member++) {
        struct shard *shard = &placement->shards[member];
        *shard = known->shards[member];
        if (shard->box.extent[dim] == input->shape.extent[dim])
            shard->box.extent[dim] = result->shape.extent[dim];
        else if (shard->cell >= 0)
            return NULL;
        if (!box_equal(&shard->box, &result->placement->shards[member].box))
            return NULL;
    }
    return placement_finish(builder->arena, placement);
}

static bool lower_unnarrow(struct builder *builder, struct node *node)
{
    const struct tensor *input = node->arguments[0].tensor;
    struct layout layout = layout_like(builder, node->arguments[1].tensor, input->layout.dtype);
    int dim;
    if (!read_dim(&node->arguments[2], input, &dim, builder->error))
        return false;
    const struct placement *partial = stretched(builder, &input->layout, &layout, dim);
    layout.rounding = input->layout.rounding;
    if (partial)
        layout.placement = partial;
    else
        input = tensor_reduced(builder, input);
    const struct tensor *result = tensor_allocate(builder, &layout);
    struct exchange exchange = {.builder = builder};
    struct channel *channel = channel_between(builder, input->layout.group, layout.group);
    struct box range = box_whole(&input->layout.shape);
    range.offset[dim] = node->arguments[3].number.integer;
    for (int member = 0; member < layout.placement->size; member++) {
        const struct shard *shard = &layout.placement->shards[member];
        struct box common = box_intersect(&shard->box, &range);
        if (!box_equal(&common, &shard->box))
            emit_constant(builder, &result->parts[member], (struct scalar){0});
        if (box_volume(&common) == 0)
            continue;
        const struct part place = part_slice(&result->parts[member], &shard->box, &common);
        common.offset[dim] -= range.offset[dim];
        fetch_box(&exchange, channel, input, &common, partial ? shard->term : ALL_TERMS, &place);
    }
    exchange_run(&exchange);
    node_set_result(node, 0, result);
    return true;
}

static bool infer_position(struct builder *builder, struct node *node)
{
    const struct tensor *like = node->arguments[0].tensor;
    int dim;
    if (!read_dim(&node->arguments[1], like, &dim, builder->error))
        return false;
    node->arguments[1] = value_of_integer(dim);
    return node_add_result(builder, node, DTYPE_I64, &like->layout.shape);
}

static bool lower_position(struct builder *builder, struct node *node)
{
    const struct layout layout = layout_like(builder, node->arguments[0].tensor, DTYPE_I64);
    int64_t dim = node->arguments[1].number.integer;
    struct tensor *result = tensor_create(builder, &layout);
    for (int member = 0; member < layout.placement->size; member++) {
        const struct box *box = tensor_box(result, member);
        if (box_volume(box) == 0)
            continue;
        const struct shape line = {1, {box->dims ? box->extent[dim] : 1}};
        const struct box whole = box_whole(&line);
        const struct fill_source range = {FILL_RANGE, {0, box->offset[dim]}, {1, 1}};
        struct part *part = &result->parts[member];
        *part = part_allocate(builder, layout.group->members.ranks[member], DTYPE_I64, &line);
        emit_fill(builder, &range, part, &whole, &line);
        part->view = (struct view){DTYPE_I64, 0, box_shape(box)};
        part->view.stride[dim] = 1;
    }
    node_set_result(node, 0, result);
    return true;
}

static bool infer_random(struct builder *builder, struct node *node)
{
    const struct layout *like = &node->arguments[0].tensor->layout;
    enum dtype dtype =
        node->arguments[2].kind == VALUE_NONE ? like->dtype : node->arguments[2].dtype;
    if (!dtype_is_float(dtype))
        return fail(builder->error, ERROR_INVALID, "dtype cannot be %s; use f64, f32, bf16 or f16",
                    dtype_name(dtype));
    return node_add_result(builder, node, dtype, &like->shape);
}

static bool lower_random(struct builder *builder, struct node *node)
{
    const struct layout layout =
        layout_like(builder, node->arguments[0].tensor, node->results[0]->layout.dtype);
    const struct fill_source source = fill_of_draw(builder, node->op->variant, &node->arguments[1]);
    const struct tensor *result = tensor_allocate(builder, &layout);
    for (int member = 0; member < layout.placement->size; member++)
        if (layout_shard_bytes(&layout, member) > 0)
            emit_fill(builder, &source, &result->parts[member], tensor_box(result, member),
                      &layout.shape);
    node_set_result(node, 0, result);
    return true;
}

// clang-format off
#define INPUT {"input", PARAMETER_TENSOR}
#define PASSED_THROUGH {"input", PARAMETER_TENSOR, .gradient = "grad"}
#define LIKE {"like", PARAMETER_TENSOR}
#define DIM {"dim", PARAMETER_INTEGER}
#define DTYPE {"dtype", PARAMETER_DTYPE, KEYWORD}
#define SEED {"seed", PARAMETER_INTEGER, KEYWORD}

const struct op like_ops[] = {
    {"full_like", {INPUT, {"fill_value", PARAMETER_NUMBER}, DTYPE},
     .definition = "type = if(given(dtype), dtype, dtype(input));"
                   "expand_like(full([], fill_value, dtype=type), input)"},
    {"zeros_like", {INPUT, DTYPE}, .definition = "full_like(input, 0, dtype=dtype)"},
    {"ones_like", {INPUT, DTYPE}, .definition = "full_like(input, 1, dtype=dtype)"},
    {"rand_like", {INPUT, SEED, DTYPE}, infer_random, lower_random, FILL_UNIFORM},
    {"randn_like", {INPUT, SEED, DTYPE}, infer_random, lower_random, FILL_NORMAL},
    {"expand_like", {PASSED_THROUGH, LIKE}, infer_like, lower_expand_like, .is_internal = true},
    {"place_like", {PASSED_THROUGH, LIKE}, infer_like, lower_place_like, .is_internal = true},
    {"accumulate", {{"terms", PARAMETER_TENSOR_LIST, .gradient = "grad"}, LIKE}, infer_accumulate,
     lower_accumulate, .is_internal = true},
    {"unnarrow",
     {{"input", PARAMETER_TENSOR, .gradient = "narrow(grad, dim, start, size(input, dim))"}, LIKE,
      DIM, {"start", PARAMETER_INTEGER}},
     infer_like, lower_unnarrow, .is_internal = true},
    {"position", {LIKE, DIM}, infer_position, lower_position, .is_internal = true},
    {NULL},
};
// clang-format on
