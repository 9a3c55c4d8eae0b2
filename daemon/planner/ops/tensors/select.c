/* topk, argmax and argmin. Members choose among their own elements, and exchange only those. */
#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

#include "daemon/planner/graph/arguments.h"
#include "daemon/planner/placement/fetch.h"

/* The dim is cut wherever a shard starts or ends, and each stretch gives its best as candidates. */
struct contest {
    enum preference preference;
    int dim;
    int64_t k;
    int stretches;
    int64_t *cuts;  /* where each stretch starts, and where the last ends */
    int64_t *slots; /* where each stretch starts and ends among the candidates */
};

struct winners {
    struct part values, indices;
};

static void cut_dim(struct arena *arena, struct contest *contest, const struct layout *input)
{
    int count = input->placement->cell_count + 1;
    int64_t *cuts = ARENA_ARRAY(arena, int64_t, count);
    int64_t *slots = ARENA_ARRAY(arena, int64_t, count);
    cuts[0] = input->shape.extent[contest->dim];
    for (int i = 1; i < count; i++)
        cuts[i] = input->placement->cells[i - 1].box->offset[contest->dim];
    qsort(cuts, count, sizeof *cuts, compare64);
    for (int i = 1; i < count; i++) {
        int last = contest->stretches;
        if (cuts[i] > cuts[last]) {
            slots[last + 1] = slots[last] + min64(cuts[i] - cuts[last], contest->k);
            cuts[++contest->stretches] = cuts[i];
        }
    }
    contest->cuts = cuts;
    contest->slots = slots;
}

static int cut_at(const struct contest *contest, int64_t cut)
{
    const int64_t *found =
        bsearch(&cut, contest->cuts, contest->stretches + 1, sizeof cut, compare64);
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

/* Gives the best `count` along the dim of one part, with their positions in it. */
static struct winners select_best(struct builder *builder, const struct contest *contest,
                                  struct part part, int64_t count)
{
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

static struct box box_between(struct box box, int dim, const int64_t *edges, int first, int end)
{
    box.offset[dim] = edges[first];
    box.extent[dim] = edges[end] - edges[first];
    return box;
}

/* Its results are the candidates' values and indices. They are in the order of their stretches, so
 * that the first of equals is the lowest. */
static void emit_nominate(struct builder *builder, const struct placed_node *placed)
{
    const struct contest *contest = placed->detail;
    const struct placed *input = placed->inputs[0];
    struct placed *const *candidates = placed->results;
    int dim = contest->dim;
    emit_temporaries(builder, candidates[0]);
    emit_temporaries(builder, candidates[1]);
    for (int member = 0; member < input->layout.placement->size; member++) {
        const struct box *held = placed_box(input, member),
                         *own = placed_box(candidates[0], member);
        if (!placed_is_held(input, member))
            continue;
        for (int cut = cut_at(contest, held->offset[dim]);
             contest->cuts[cut] < held->offset[dim] + held->extent[dim] &&
             !builder->planner->failed;
             cut++) {
            const struct box range = box_between(*held, dim, contest->cuts, cut, cut + 1);
            const struct box slots = box_between(*held, dim, contest->slots, cut, cut + 1);
            const struct winners best =
                select_best(builder, contest, part_slice(&input->parts[member], held, &range),
                            slots.extent[dim]);
            const struct part values = part_slice(&candidates[0]->parts[member], own, &slots);
            const struct part indices = part_slice(&candidates[1]->parts[member], own, &slots);
            emit_copy(builder, &values, &best.values);
            emit_operation(builder, OPERATION_ADD, &indices, &best.indices, NULL,
                           (struct scalar){.integer = contest->cuts[cut]});
        }
    }
}

/* Adds two results of this layout to the last node: values, and their indices. */
static void yield_pair(struct placer *placer, struct layout layout, const struct placed *pair[2])
{
    pair[0] = placer_yield(placer, &layout);
    layout.dtype = DTYPE_I64;
    pair[1] = placer_yield(placer, &layout);
}

/* Gives the dim this length. Each member gets the rows that it has a part of, or all rows if those
 * of two members would overlap. */
static struct layout whole_rows(struct planner *planner, struct layout layout, int dim,
                                int64_t length)
{
    struct placement *rows = placement_like(planner->arena, layout.placement);
    layout.shape.extent[dim] = length;
    for (int member = 0; member < rows->size; member++)
        rows->shards[member].box =
            box_between(rows->shards[member].box, dim, (int64_t[]){0, length}, 0, 1);
    layout.placement = placement_finish(planner->arena, rows);
    if (!placement_tiles(rows, &layout.shape))
        layout.placement = placement_replicated(planner, &layout);
    return layout;
}

/* Replaces the input, pair[0], with the candidates of whole rows and their indices. */
static void gather_candidates(struct placer *placer, const struct contest *contest,
                              const struct placed *pair[2])
{
    struct planner *planner = placer->planner;
    const struct placed *input = pair[0];
    int dim = contest->dim;
    struct layout layout = input->layout;
    struct placement *boxes = placement_like(planner->arena, layout.placement);
    for (int member = 0; member < boxes->size; member++) {
        const struct box *held = placed_box(input, member);
        boxes->shards[member].box =
            placed_is_held(input, member)
                ? box_between(*held, dim, contest->slots, cut_at(contest, held->offset[dim]),
                              cut_at(contest, held->offset[dim] + held->extent[dim]))
                : box_absent(held->dims);
    }
    layout.shape.extent[dim] = contest->slots[contest->stretches];
    layout.placement = placement_finish(planner->arena, boxes);
    placer_add(placer, "candidates", emit_nominate, contest, &input, 1);
    yield_pair(placer, layout, pair);
    layout = whole_rows(planner, input->layout, dim, layout.shape.extent[dim]);
    for (int i = 0; i < 2; i++) {
        layout.dtype = pair[i]->layout.dtype;
        pair[i] = placer_move(placer, pair[i], &layout);
    }
}

/* Its second input, if there is one, has the indices that the first's elements stand for. */
static void emit_best(struct builder *builder, const struct placed_node *placed)
{
    const struct contest *contest = placed->detail;
    const struct placed *values = placed->results[0], *indices = placed->results[1];
    if (placed->inputs[1])
        emit_temporaries(builder, indices);
    for (int member = 0; member < values->layout.placement->size; member++) {
        if (!placed_is_held(values, member))
            continue;
        const struct winners best =
            select_best(builder, contest, placed->inputs[0]->parts[member], contest->k);
        values->parts[member] = best.values;
        if (placed->inputs[1])
            emit_take(builder, &(struct indexing_source){placed->inputs[1]->parts[member],
                                                         indices->parts[member], best.indices,
                                                         contest->dim});
        else
            indices->parts[member] = best.indices;
    }
}

static bool place_best(struct placer *placer, const struct node *node)
{
    const struct placed *pair[2] = {placer_reduce(placer, placer_operand(placer, 0))};
    struct contest *contest = ARENA_NEW(placer->planner->arena, struct contest);
    *contest = (struct contest){.k = node->arguments[1].number.integer,
                                .dim = (int)node->arguments[2].number.integer,
                                .preference = node->arguments[3].number.integer};
    cut_dim(placer->planner->arena, contest, &pair[0]->layout);
    if (contest->stretches > 1 && contest->k > 0)
        gather_candidates(placer, contest, pair);
    struct layout layout = pair[0]->layout;
    layout.placement =
        placement_stretched(placer->planner->arena, &layout, contest->dim, contest->k);
    if (!layout.placement) /* the dim is split, but nothing is chosen */
        layout = whole_rows(placer->planner, pair[0]->layout, contest->dim, 0);
    layout.shape = node->results[0]->shape;
    placer_add(placer, NULL, emit_best, contest, pair, 2);
    yield_pair(placer, layout, pair);
    return placer_set_result(placer, 0, pair[0]) && placer_set_result(placer, 1, pair[1]);
}

static bool infer_best(struct planner *planner, struct node *node)
{
    struct shape shape = *argument_shape(node, 0);
    shape.extent[node->arguments[2].number.integer] = node->arguments[1].number.integer;
    return node_add_result(planner, node, argument_dtype(node, 0), &shape) &&
           node_add_result(planner, node, DTYPE_I64, &shape);
}

/* Gives the texts `dim` as a plain position. */
static bool check_choice(struct planner *planner, struct node *node, const struct value *given,
                         int64_t k)
{
    const struct tensor *input = node->arguments[0].tensor;
    const struct shape *shape = &input->shape;
    int dim;
    if (!require_arithmetic(input, "input", planner->error) ||
        !read_dim(given, input, &dim, planner->error))
        return false;
    int64_t length =
        given->kind == VALUE_NONE || shape->dims == 0 ? shape_volume(shape) : shape->extent[dim];
    if (k < 0 || k > length)
        return fail(planner->error, ERROR_INVALID,
                    "%s is %s, so %" PRId64 " cannot be chosen from the %" PRId64 " in a row",
                    argument_label(node, 0), shape_text(shape).text, k, length);
    define_integer(planner, node, "dim", dim);
    return true;
}

static bool infer_topk(struct planner *planner, struct node *node)
{
    bool largest = node->arguments[3].number.integer;
    define_integer(planner, node, "preference", largest ? PREFERENCE_LARGEST : PREFERENCE_SMALLEST);
    if (argument_shape(node, 0)->dims == 0)
        node->definition = "v, i = best(reshape(input, 1), 1, 0, preference);"
                           "return reshape(v, []), reshape(i, [])";
    return check_choice(planner, node, &node->arguments[2], node->arguments[1].number.integer);
}

/* Flattening a split tensor could move it, so the best of all its elements is found in place. */
static bool infer_best_index(struct planner *planner, struct node *node)
{
    int dims = argument_shape(node, 0)->dims;
    define_integer(planner, node, "preference", node->op->variant);
    define_integer(planner, node, "largest", node->op->variant == PREFERENCE_LARGEST);
    if (dims == 0 || (dims > 1 && !argument_is_given(node, 1)))
        node->definition = "x = reduced(input); top = if(largest, amax(x), amin(x));"
                           "hit = logical_or(x == top, x != x);"
                           "amin(where(hit, position(x), numel(x)), [], keepdim)";
    return check_choice(planner, node, &node->arguments[1], 1);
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
     place_best,
     .is_internal = true},
    {NULL},
};
