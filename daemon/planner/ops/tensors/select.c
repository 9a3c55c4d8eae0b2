/* topk, argmax and argmin. Members choose among their own elements, and exchange only those. */
#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

#include "daemon/planner/graph/arguments.h"

/* The dim is cut wherever a shard starts or ends, and each piece gives its best as candidates. */
struct contest {
    struct builder *builder;
    enum preference preference;
    int dim;
    int64_t k;
    int pieces;
    int64_t *cuts;  /* where each piece starts, and where the last ends */
    int64_t *slots; /* the same among the candidates */
};

struct winners {
    struct part values, indices;
};

static void cut_pieces(struct contest *contest, const struct layout *input)
{
    int count = input->placement->cell_count + 1;
    int64_t *cuts = ARENA_ARRAY(contest->builder->arena, int64_t, count);
    int64_t *slots = ARENA_ARRAY(contest->builder->arena, int64_t, count);
    cuts[0] = input->shape.extent[contest->dim];
    for (int i = 1; i < count; i++)
        cuts[i] = input->placement->cells[i - 1].box->offset[contest->dim];
    qsort(cuts, count, sizeof *cuts, compare64);
    for (int i = 1; i < count; i++) {
        int last = contest->pieces;
        if (cuts[i] > cuts[last]) {
            slots[last + 1] = slots[last] + min64(cuts[i] - cuts[last], contest->k);
            cuts[++contest->pieces] = cuts[i];
        }
    }
    contest->cuts = cuts;
    contest->slots = slots;
}

static int piece_at(const struct contest *contest, int64_t cut)
{
    const int64_t *found = bsearch(&cut, contest->cuts, contest->pieces + 1, sizeof cut, compare64);
    assert(found);
    return (int)(found - contest->cuts);
}

static struct part with_dim_moved(struct part part, int from, int to)
{
    for (int d = from, step = to > from ? 1 : -1; d != to; d += step) {
        const struct view before = part.view;
        part.view.shape.extent[d] = before.shape.extent[d + step];
        part.view.shape.extent[d + step] = before.shape.extent[d];
        part.view.stride[d] = before.stride[d + step];
        part.view.stride[d + step] = before.stride[d];
    }
    return part;
}

/* The best `count` along the dim of one part, with their positions in it. */
static struct winners select_best(const struct contest *contest, struct part part, int64_t count)
{
    struct builder *builder = contest->builder;
    int last = part.view.shape.dims - 1;
    part = with_dim_moved(part, contest->dim, last);
    struct view outer = part.view;
    outer.shape.dims = last;
    view_coalesce(&outer, 1);
    struct shape rows = {2, {shape_volume(&outer.shape), part.view.shape.extent[last]}};
    struct part source = part;
    if (outer.shape.dims == 1)
        source.view = (struct view){
            outer.dtype, part.view.offset, rows, {outer.stride[0], part.view.stride[last]}};
    else
        source = part_reshaped(builder, &part, &rows);
    rows.extent[1] = part.view.shape.extent[last] = count;
    const struct part values = part_allocate(builder, part.rank, part.view.dtype, &rows);
    const struct part indices = part_allocate(builder, part.rank, DTYPE_I64, &rows);
    emit_select(builder, contest->preference, &values, &indices, &source);
    return (struct winners){
        with_dim_moved(part_reshaped(builder, &values, &part.view.shape), last, contest->dim),
        with_dim_moved(part_reshaped(builder, &indices, &part.view.shape), last, contest->dim)};
}

static void emit_shifted(struct builder *builder, const struct part *target,
                         const struct part *source, int64_t shift)
{
    const struct instruction instructions[] = {
        {OPERATION_LOAD, DTYPE_I64},
        {OPERATION_CONSTANT, DTYPE_I64, .constant.integer = shift},
        {OPERATION_ADD, DTYPE_I64, {0, 1}},
    };
    emit_formula(builder, &(struct formula_source){.source_count = 1,
                                                   .instruction_count = COUNT_OF(instructions),
                                                   .target_count = 1,
                                                   .sources = {*source},
                                                   .instructions = instructions,
                                                   .targets = {{*target, 2}}});
}

static struct box piece_of(struct box box, int dim, const int64_t *edges, int first, int end)
{
    box.offset[dim] = edges[first];
    box.extent[dim] = edges[end] - edges[first];
    return box;
}

/* Values and indices, in the order of their pieces, so that the first of equals is the lowest. */
static void nominate(const struct contest *contest, const struct tensor *input,
                     struct tensor *candidates[2])
{
    struct builder *builder = contest->builder;
    int dim = contest->dim;
    struct layout layout = input->layout;
    struct placement *boxes =
        placement_create(builder->arena, layout.placement->size, REDUCTION_NONE);
    for (int member = 0; member < boxes->size; member++) {
        const struct box *held = tensor_box(input, member);
        boxes->shards[member].box =
            box_volume(held) == 0
                ? box_absent(held->dims)
                : piece_of(*held, dim, contest->slots, piece_at(contest, held->offset[dim]),
                           piece_at(contest, held->offset[dim] + held->extent[dim]));
    }
    layout.shape.extent[dim] = contest->slots[contest->pieces];
    layout.placement = placement_finish(builder->arena, boxes);
    candidates[0] = tensor_allocate(builder, &layout);
    layout.dtype = DTYPE_I64;
    candidates[1] = tensor_allocate(builder, &layout);
    for (int member = 0; member < boxes->size; member++) {
        const struct box *held = tensor_box(input, member);
        const struct box *own = &boxes->shards[member].box;
        if (box_volume(held) == 0)
            continue;
        for (int piece = piece_at(contest, held->offset[dim]);
             contest->cuts[piece] < held->offset[dim] + held->extent[dim] && !builder->failed;
             piece++) {
            const struct box range = piece_of(*held, dim, contest->cuts, piece, piece + 1);
            const struct box slots = piece_of(*held, dim, contest->slots, piece, piece + 1);
            const struct winners best = select_best(
                contest, part_slice(&input->parts[member], held, &range), slots.extent[dim]);
            const struct part values = part_slice(&candidates[0]->parts[member], own, &slots);
            const struct part indices = part_slice(&candidates[1]->parts[member], own, &slots);
            emit_copy(builder, &values, &best.values);
            emit_shifted(builder, &indices, &best.indices, contest->cuts[piece]);
        }
    }
}

/* Each member decides the rows that it has a part of, or all if such rows would overlap. */
static struct layout whole_rows(const struct contest *contest, struct layout layout, int64_t length)
{
    struct builder *builder = contest->builder;
    layout.shape.extent[contest->dim] = length;
    struct placement *rows =
        placement_create(builder->arena, layout.placement->size, REDUCTION_NONE);
    for (int member = 0; member < rows->size; member++)
        rows->shards[member].box = piece_of(layout.placement->shards[member].box, contest->dim,
                                            (int64_t[]){0, length}, 0, 1);
    layout.placement = placement_finish(builder->arena, rows);
    if (!placement_tiles(rows, &layout.shape))
        layout.placement = placement_replicated(builder, &layout);
    return layout;
}

static bool lower_best(struct builder *builder, struct node *node)
{
    const struct tensor *input = tensor_reduced(builder, node->arguments[0].tensor);
    struct contest contest = {.builder = builder,
                              .k = node->arguments[1].number.integer,
                              .dim = (int)node->arguments[2].number.integer,
                              .preference = node->arguments[3].number.integer};
    cut_pieces(&contest, &input->layout);
    bool is_split = contest.pieces > 1 && contest.k > 0;
    struct tensor *candidates[2] = {0};
    struct layout layout = input->layout;
    if (is_split) {
        nominate(&contest, input, candidates);
        struct exchange exchange = {.builder = builder};
        layout = whole_rows(&contest, layout, contest.slots[contest.pieces]);
        input = reshard(&exchange, candidates[0], &layout);
        layout.dtype = DTYPE_I64;
        candidates[1] = reshard(&exchange, candidates[1], &layout);
        exchange_run(&exchange);
    }
    layout = layout_resized(builder, &input->layout, &node->results[0]->layout.shape,
                            ~(1U << contest.dim));
    struct tensor *values = tensor_create(builder, &layout);
    layout.dtype = DTYPE_I64;
    struct tensor *indices = (is_split ? tensor_allocate : tensor_create)(builder, &layout);
    for (int member = 0; member < layout.placement->size; member++) {
        if (layout_shard_bytes(&layout, member) == 0)
            continue;
        const struct winners best = select_best(&contest, input->parts[member], contest.k);
        values->parts[member] = best.values;
        if (is_split)
            emit_take(builder,
                      &(struct indexing_source){candidates[1]->parts[member],
                                                indices->parts[member], best.indices, contest.dim});
        else
            indices->parts[member] = best.indices;
    }
    node_set_result(node, 0, values);
    node_set_result(node, 1, indices);
    return true;
}

static bool infer_best(struct builder *builder, struct node *node)
{
    struct shape shape = *argument_shape(node, 0);
    shape.extent[node->arguments[2].number.integer] = node->arguments[1].number.integer;
    return node_add_result(builder, node, argument_dtype(node, 0), &shape) &&
           node_add_result(builder, node, DTYPE_I64, &shape);
}

static bool infer_flat_position(struct builder *builder, struct node *node)
{
    return node_add_result(builder, node, DTYPE_I64, argument_shape(node, 0));
}

static bool lower_flat_position(struct builder *builder, struct node *node)
{
    static const struct fill_source count = {FILL_RANGE, .step = {1, 1}};
    struct layout layout = node->arguments[0].tensor->layout;
    layout.dtype = DTYPE_I64;
    struct tensor *result = tensor_allocate(builder, &layout);
    for (int member = 0; member < layout.placement->size; member++)
        if (layout_shard_bytes(&layout, member) > 0)
            emit_fill(builder, &count, &result->parts[member], tensor_box(result, member),
                      &layout.shape);
    node_set_result(node, 0, result);
    return true;
}

/* Gives the texts `dim` as a plain position. */
static bool check_choice(struct builder *builder, struct node *node, const struct value *given,
                         int64_t k)
{
    const struct tensor *input = node->arguments[0].tensor;
    const struct shape *shape = &input->layout.shape;
    int dim;
    if (!require_arithmetic(input, "input", builder->error) ||
        !read_dim(given, input, &dim, builder->error))
        return false;
    int64_t length =
        given->kind == VALUE_NONE || shape->dims == 0 ? shape_volume(shape) : shape->extent[dim];
    if (k < 0 || k > length)
        return fail(builder->error, ERROR_INVALID,
                    "%s is %s, so %" PRId64 " cannot be chosen from the %" PRId64 " in a row",
                    argument_label(node, 0), shape_text(shape).text, k, length);
    define_integer(builder, node, "dim", dim);
    return true;
}

static bool infer_topk(struct builder *builder, struct node *node)
{
    bool largest = node->arguments[3].number.integer;
    define_integer(builder, node, "preference", largest ? PREFERENCE_LARGEST : PREFERENCE_SMALLEST);
    if (argument_shape(node, 0)->dims == 0)
        node->definition = "v, i = best(reshape(input, 1), 1, 0, preference);"
                           "return reshape(v, []), reshape(i, [])";
    return check_choice(builder, node, &node->arguments[2], node->arguments[1].number.integer);
}

/* Flattening a split tensor could move it, so the best of all its elements is found in place. */
static bool infer_best_index(struct builder *builder, struct node *node)
{
    int dims = argument_shape(node, 0)->dims;
    define_integer(builder, node, "preference", node->op->variant);
    define_integer(builder, node, "largest", node->op->variant == PREFERENCE_LARGEST);
    if (dims == 0 || (dims > 1 && !argument_is_given(node, 1)))
        node->definition = "x = reduced(input); top = if(largest, amax(x), amin(x));"
                           "hit = logical_or(x == top, x != x);"
                           "amin(where(hit, flat_position(x), numel(x)), [], keepdim)";
    return check_choice(builder, node, &node->arguments[1], 1);
}

// clang-format off
#define BEST_INDEX(name, preference) \
    {name, \
     {{"input", PARAMETER_TENSOR}, {"dim", PARAMETER_INTEGER, OPTIONAL}, \
      {"keepdim", PARAMETER_BOOLEAN, OPTIONAL, "false"}}, \
     infer_best_index, .variant = (preference), \
     .definition = "v, i = best(input, 1, dim, preference); if(keepdim, i, squeeze(i, dim))"}
// clang-format on

const struct op select_ops[] = {
    {"topk",
     {{"input", PARAMETER_TENSOR},
      {"k", PARAMETER_INTEGER},
      {"dim", PARAMETER_INTEGER, OPTIONAL, "-1"},
      {"largest", PARAMETER_BOOLEAN, OPTIONAL, "true"},
      {"sorted", PARAMETER_BOOLEAN, OPTIONAL, "true"}},
     infer_topk,
     .definition = "best(input, k, dim, preference)",
     .result_count = 2},
    BEST_INDEX("argmax", PREFERENCE_LARGEST),
    BEST_INDEX("argmin", PREFERENCE_NAN_OR_SMALLEST),
    {"best",
     {{"input", PARAMETER_TENSOR, .gradient = "spread(input, result1, dim, grad)"},
      {"k", PARAMETER_INTEGER},
      {"dim", PARAMETER_INTEGER},
      {"preference", PARAMETER_INTEGER}},
     infer_best,
     lower_best,
     .result_count = 2,
     .is_internal = true},
    {"flat_position",
     {{"like", PARAMETER_TENSOR}},
     infer_flat_position,
     lower_flat_position,
     .is_internal = true},
    {NULL},
};
