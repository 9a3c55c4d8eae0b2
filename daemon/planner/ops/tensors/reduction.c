/* Reductions over dims. Each member reduces its own shard, and the result is partial where members
 * hold different parts of those dims, so only statistics ever travel. */
#include "daemon/planner/graph/graph.h"
#include "daemon/planner/terms.h"

enum {
    INPUT,
    DIM,
    KEEPDIM
};

struct reducing {
    struct builder *builder;
    const struct tensor *input;
    enum reduction reduction;
    unsigned dims;
    bool keeps_dims;
};

/* The box of the result that a box of the input goes into. */
static struct box project(const struct reducing *r, const struct box *box)
{
    struct box result = {.absent = box->absent};
    for (int d = 0; d < box->dims; d++) {
        bool reduced = r->dims >> d & 1;
        if (reduced && !r->keeps_dims)
            continue;
        result.offset[result.dims] = reduced ? 0 : box->offset[d];
        result.extent[result.dims++] = reduced ? 1 : box->extent[d];
    }
    return box->absent ? box_absent(result.dims) : result;
}

static bool reducing_start(struct builder *builder, const struct node *node, struct reducing *r)
{
    *r = (struct reducing){builder, node->arguments[INPUT].tensor, node->op->variant,
                           .keeps_dims = node->arguments[KEEPDIM].number.integer != 0};
    return read_dims(&node->arguments[DIM], r->input, &r->dims, builder->error);
}

/* The result has the type in which it is accumulated, so that terms travel unrounded. */
static bool infer_reduction(struct builder *builder, struct node *node)
{
    struct reducing r;
    if (!reducing_start(builder, node, &r) ||
        !require_computable(r.input, "the input", builder->error))
        return false;
    const struct layout *input = &r.input->layout;
    for (int d = 0; r.reduction != REDUCTION_SUM && d < input->shape.dims; d++)
        if (r.dims >> d & 1 && input->shape.extent[d] == 0)
            return fail(builder->error, ERROR_INVALID,
                        "%s is %s, so dim %d has no element to choose",
                        tensor_label(r.input, "the input"), shape_text(&input->shape).text, d);
    const struct box whole = box_whole(&input->shape);
    const struct box box = project(&r, &whole);
    const struct shape shape = box_shape(&box);
    return node_add_result(builder, node, computing_type(input->dtype), &shape);
}

/* Each term of each cell of the input is a term of the result. A member whose chunk is empty
 * holds the identity, so that an uneven split is still plainly partial. */
static void number_terms(const struct reducing *r, struct placement *placement)
{
    const struct placement *input = r->input->layout.placement;
    /* From 1. Those of a cell's terms are kept at the positions of its first members. */
    int *numbers = ARENA_ARRAY(r->builder->arena, int, input->size);
    for (int c = 0; c < placement->cell_count; c++) {
        const struct cell *cell = &placement->cells[c];
        int terms = 0;
        for (int i = 0; i < cell->count; i++) {
            int member = cell->members[i];
            const struct shard *own = &input->shards[member];
            int *number =
                &numbers[own->cell < 0 ? member : input->cells[own->cell].members[own->term]];
            if (*number == 0)
                *number = ++terms;
            placement->shards[member].term = *number - 1;
        }
        if (terms > 1)
            placement->reduction = r->reduction;
    }
}

static const struct placement *place_result(const struct reducing *r, const struct shape *shape)
{
    struct arena *arena = r->builder->arena;
    const struct placement *input = r->input->layout.placement;
    struct placement *placement = placement_create(arena, input->size, REDUCTION_NONE);
    for (int member = 0; member < input->size; member++)
        placement->shards[member].box = project(r, &input->shards[member].box);
    placement_finish(arena, placement);
    /* Explicit boxes can overlap once dims are gone. Then every member holds a whole term. */
    if (!placement_tiles(placement, shape)) {
        for (int member = 0; member < input->size; member++)
            placement->shards[member].box = box_whole(shape);
        placement_finish(arena, placement);
    }
    number_terms(r, placement);
    return placement_finish(arena, placement);
}

static void emit_member(const struct reducing *r, const struct tensor *result, int member)
{
    const struct box own = project(r, tensor_box(r->input, member));
    bool is_idle = r->input->layout.placement->shards[member].cell < 0;
    if (is_idle || !box_equal(&own, tensor_box(result, member)))
        emit_identity(r->builder, &result->parts[member], r->reduction);
    if (is_idle)
        return;
    const struct part place = part_slice(&result->parts[member], tensor_box(result, member), &own);
    const struct instruction load = {OPERATION_LOAD, result->layout.dtype};
    struct formula_source formula = {
        r->dims,
        1,
        1,
        1,
        .sources = {r->input->parts[member]},
        .instructions = &load,
        .targets = {{place, 0, r->dims ? r->reduction : REDUCTION_NONE}}};
    struct view *target = &formula.targets[0].part.view;
    target->shape = formula.sources[0].view.shape;
    for (int d = 0, kept = 0; d < target->shape.dims; d++) {
        bool reduced = r->dims >> d & 1;
        target->stride[d] = reduced ? 0 : place.view.stride[kept];
        kept += !reduced || r->keeps_dims;
    }
    emit_formula(r->builder, &formula);
}

static bool lower_reduction(struct builder *builder, struct node *node)
{
    struct reducing r;
    reducing_start(builder, node, &r);
    struct layout layout = node_layout(node, 0);
    const struct layout *input = &r.input->layout;
    layout.group = input->group;
    /* Terms can wait if they are to be reduced in the same way, unless their sum may wrap or is
     * rounded. */
    if (input->placement->reduction != r.reduction || input->dtype == DTYPE_I32 ||
        layout_awaits_rounding(input))
        r.input = tensor_reduced(builder, r.input);
    layout.placement = shape_volume(&input->shape) > 0 ? place_result(&r, &layout.shape)
                                                       : placement_auto(builder, &layout);
    const struct tensor *result = tensor_allocate(builder, &layout);
    for (int member = 0; member < layout.placement->size; member++)
        if (layout_shard_bytes(&layout, member) > 0)
            emit_member(&r, result, member);
    node_set_result(node, 0, result);
    return true;
}

/* Defines `dim`, the dims that were broadcast from that size. */
static bool check_size(struct builder *builder, struct node *node)
{
    const struct tensor *input = node->arguments[0].tensor;
    const struct shape *shape = &input->layout.shape;
    const struct value *size = &node->arguments[1];
    struct shape wanted;
    struct shape joint;
    if (!shape_make(&wanted, input->layout.dtype, size->count, read_integers(builder->arena, size),
                    builder->error))
        return false;
    if (!broadcast_shapes(shape, &wanted, &joint) || !shape_equal(&joint, shape))
        return fail(builder->error, ERROR_INVALID, "%s is %s, to which %s does not broadcast",
                    tensor_label(input, "the input"), shape_text(shape).text,
                    shape_text(&wanted).text);
    int64_t dims[MAX_DIMS];
    size_t count = 0;
    for (int d = 0, own = wanted.dims - shape->dims; d < shape->dims; d++, own++)
        if (shape->extent[d] != (own < 0 ? 1 : wanted.extent[own]))
            dims[count++] = d;
    node_define(builder, node, "dim", value_of_integers(builder->arena, dims, count));
    /* PyTorch sums, and so gives i64 for integers, unless it can return a tensor that has dims. */
    bool sums = !dtype_is_float(input->layout.dtype) && (wanted.dims < shape->dims || !wanted.dims);
    if (count == 0)
        node->definition = sums ? "reshape(cast(input, i64), size)" : "reshape(input, size)";
    return true;
}

/* Defines `kept`, the shape that a reduction of `like` has with keepdim. */
static bool check_unreduce(struct builder *builder, struct node *node)
{
    const struct tensor *like = node->arguments[1].tensor;
    struct shape kept = like->layout.shape;
    unsigned dims;
    if (!read_dims(&node->arguments[2], like, &dims, builder->error))
        return false;
    for (int d = 0; d < kept.dims; d++)
        if (dims >> d & 1)
            kept.extent[d] = 1;
    node_define(builder, node, "kept", value_of_integers(builder->arena, kept.extent, kept.dims));
    return true;
}

// clang-format off
#define OVER(text) {"input", PARAMETER_TENSOR, .gradient = (text)}, \
    {"dim", PARAMETER_INTEGERS, OPTIONAL}, {"keepdim", PARAMETER_BOOLEAN, OPTIONAL, "false"}
#define DTYPE {"dtype", PARAMETER_DTYPE, KEYWORD}
#define BY(reduction) infer_reduction, lower_reduction, reduction, .is_internal = true
#define SHARED_BY_TIES \
    "best = input == unreduce(result, input, dim);" \
    "best * cast(widen(unreduce(grad, input, dim)) / sum(best, dim, true), dtype(input))"

const struct op reduction_ops[] = {
    {"sum_of", {OVER("expand_like(cast(unreduce(grad, input, dim), dtype(input)), input)")},
     BY(REDUCTION_SUM)},
    {"max_of", {OVER(NULL)}, BY(REDUCTION_MAX)},
    {"min_of", {OVER(NULL)}, BY(REDUCTION_MIN)},
    {"sum", {OVER(NULL), DTYPE},
     .definition = "x = if(given(dtype), cast(input, dtype), input);"
                   "total = sum_of(x, dim, keepdim);"
                   "if(given(dtype) + is_floating(x), cast(total, dtype(x)), total)"},
    {"mean", {OVER(NULL), DTYPE},
     .definition = "x = if(given(dtype), cast(input, dtype), input);"
                   "require(is_floating(x), 'a mean is f64, f32, bf16 or f16; give dtype=f32');"
                   "cast(sum_of(x, dim, keepdim) / count(x, dim), dtype(x))"},
    {"amax", {OVER(SHARED_BY_TIES)},
     .definition = "cast(max_of(input, dim, keepdim), dtype(input))"},
    {"amin", {OVER(SHARED_BY_TIES)},
     .definition = "cast(min_of(input, dim, keepdim), dtype(input))"},
    {"logsumexp",
     {OVER("unreduce(grad, input, dim) * exp(input - unreduce(result, input, dim))")},
     .definition = "x = if(is_floating(input), input, cast(input, f32));"
                   "top = if(count(x, dim) == 0, sum(x, dim, keepdim), amax(x, dim, keepdim));"
                   "top = where(abs(top) == inf, 0, top);"
                   "log(sum(exp(x - unreduce(top, x, dim)), dim, keepdim)) + top",
     .widens = true},
    {"sum_to_size", {{"input", PARAMETER_TENSOR}, {"size", PARAMETER_INTEGERS}}, check_size,
     .definition = "reshape(sum(input, dim, true), size)"},
    {"unbroadcast", {{"input", PARAMETER_TENSOR}, {"size", PARAMETER_INTEGERS}}, check_size,
     .definition = "reshape(sum_of(input, dim, true), size)", .is_internal = true},
    {"unreduce",
     {{"input", PARAMETER_TENSOR}, {"like", PARAMETER_TENSOR}, {"dim", PARAMETER_INTEGERS, OPTIONAL}},
     check_unreduce, .definition = "if(dims(input) == dims(like), input, reshape(input, kept))",
     .is_internal = true},
    {NULL},
};
// clang-format on
