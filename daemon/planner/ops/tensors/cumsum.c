/* Running sums along one dim. That dim stays whole, so the sums are the same on every placement. */
#include "daemon/planner/graph/arguments.h"
#include "daemon/planner/placement/piece.h"

enum {
    INPUT,
    DIM,
    IS_REVERSED
};

static bool infer_scan(struct planner *planner, struct node *node)
{
    const struct tensor *input = node->arguments[INPUT].tensor;
    if (!read_plain_dim(node, DIM, INPUT, planner->error) ||
        !require_computable(input, "what is summed", planner->error))
        return false;
    node->factors = factors_with_whole(planner->arena, 1, input->shape.dims,
                                       1U << node->arguments[DIM].number.integer);
    return node_add_result(planner, node, computing_type(input->dtype), &input->shape);
}

/* To each element from `first` on, 2 * gap apart, this adds the one that is `gap` before it. A
 * reversed scan counts positions from the end. */
static void add_across(const struct piece *piece, struct part sums, int64_t first, int64_t gap)
{
    int64_t dim = piece->node->arguments[DIM].number.integer;
    bool is_reversed = piece->node->arguments[IS_REVERSED].number.integer;
    int64_t length = sums.view.shape.extent[dim], stride = sums.view.stride[dim];
    if (first >= length)
        return;
    int64_t count = divide_up(length - first, 2 * gap);
    sums.view.offset += stride * (is_reversed ? length - 1 - first - 2 * gap * (count - 1) : first);
    sums.view.shape.extent[dim] = count;
    sums.view.stride[dim] *= 2 * gap;
    struct part before = sums;
    before.view.offset += stride * (is_reversed ? gap : -gap);
    emit_operation(piece->builder, OPERATION_ADD, &sums, &sums, &before, (struct scalar){0});
}

/* Brent and Kung's scan sums up a tree and back down. It takes two additions for each element, in
 * 2 log n steps, and its error grows only with the tree's depth. */
static struct part compute_scan(const struct piece *piece)
{
    const struct part sums = piece_allocate(piece);
    int64_t length = sums.view.shape.extent[piece->node->arguments[DIM].number.integer];
    emit_copy(piece->builder, &sums, &piece->operands[INPUT]);
    int64_t gap = 1;
    for (; 2 * gap <= length; gap *= 2)
        add_across(piece, sums, 2 * gap - 1, gap);
    for (gap /= 2; gap > 0; gap /= 2)
        add_across(piece, sums, 3 * gap - 1, gap);
    return sums;
}

const struct op cumsum_ops[] = {
    {"cumsum",
     {{"input", PARAMETER_TENSOR}, {"dim", PARAMETER_INTEGER}, {"dtype", PARAMETER_DTYPE, KEYWORD}},
     .definition = "x = if(given(dtype), cast(input, dtype), input); sums = scan(x, dim, false);"
                   "if(given(dtype) + is_floating(x), cast(sums, dtype(x)), sums)"},
    {"scan",
     {{"input", PARAMETER_TENSOR, .gradient = "scan(grad, dim, 1 - is_reversed)"},
      {"dim", PARAMETER_INTEGER},
      {"is_reversed", PARAMETER_BOOLEAN}},
     infer_scan,
     .terms = TERMS_COMBINED,
     compute_scan,
     .is_internal = true},
    {NULL},
};
