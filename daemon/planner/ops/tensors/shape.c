/* Ops that rearrange elements. They are the same on each term, so partial values stay partial.
 * transpose, permute and narrow are views, and so is reshape where the boxes allow. */
#include <inttypes.h>

#include "daemon/planner/graph/arguments.h"

enum {
    MAX_RUNS = 64 /* in one shard of a reshape that has to move data */
};

/* A placement with the input's terms, whose boxes the caller sets. */
static struct placement *placement_like(struct builder *builder, const struct placement *input)
{
    struct placement *placement = placement_create(builder->arena, input->size, input->reduction);
    for (int member = 0; member < input->size; member++)
        placement->shards[member] = input->shards[member];
    return placement;
}

/* The result as a view of the input, in the input's group. The caller adjusts its parts. */
static struct tensor *view_result(struct builder *builder, struct node *node,
                                  struct placement *placement)
{
    const struct tensor *input = node->arguments[0].tensor;
    struct layout layout = node_layout(node, 0);
    layout.group = input->layout.group;
    layout.placement = placement_finish(builder->arena, placement);
    layout.rounding = input->layout.rounding;
    struct tensor *result = tensor_create(builder, &layout);
    for (int member = 0; member < placement->size; member++)
        result->parts[member] = input->parts[member];
    result->base = input->base;
    node_set_result(node, 0, result);
    return result;
}

static bool read_swap(const struct node *node, int *order, struct error *error)
{
    const struct tensor *input = node->arguments[0].tensor;
    int dims = input->layout.shape.dims;
    int given = (node->arguments[1].kind != VALUE_NONE) + (node->arguments[2].kind != VALUE_NONE);
    int a = 0;
    int b = dims == 2;
    if (given == 1 || (given == 0 && dims > 2))
        return fail(error, ERROR_INVALID,
                    "%s is %s; name the two dims to swap, as in transpose(x, 0, 1)",
                    tensor_label(input, "the input"), shape_text(&input->layout.shape).text);
    if (given == 2 && (!read_dim(&node->arguments[1], input, &a, error) ||
                       !read_dim(&node->arguments[2], input, &b, error)))
        return false;
    for (int d = 0; d < dims; d++)
        order[d] = d;
    order[a] = b;
    order[b] = a;
    return true;
}

/* Which dim of the input each dim of the result is. */
static bool read_order(const struct node *node, int *order, struct error *error)
{
    const struct tensor *input = node->arguments[0].tensor;
    const struct value *list = &node->arguments[1];
    if (list->kind != VALUE_LIST)
        return read_swap(node, order, error);
    int dims = input->layout.shape.dims;
    bool has_all = list->count == (size_t)dims;
    unsigned seen = 0;
    for (int d = 0; has_all && d < dims; d++) {
        if (!read_dim(&list->items[d], input, &order[d], error))
            return false;
        seen |= 1U << order[d];
    }
    return (has_all && seen == (1U << dims) - 1) ||
           fail(error, ERROR_INVALID, "%s is %s, so dims must name each of its %d dims once",
                tensor_label(input, "the input"), shape_text(&input->layout.shape).text, dims);
}

static void permute(int64_t *values, const int *order, int dims)
{
    int64_t before[MAX_DIMS] = {0};
    for (int d = 0; d < dims; d++)
        before[d] = values[d];
    for (int d = 0; d < dims; d++)
        values[d] = before[order[d]];
}

static bool infer_permute(struct builder *builder, struct node *node)
{
    const struct layout *input = &node->arguments[0].tensor->layout;
    int order[MAX_DIMS] = {0};
    if (!read_order(node, order, builder->error))
        return false;
    struct shape shape = input->shape;
    permute(shape.extent, order, shape.dims);
    int64_t inverse[MAX_DIMS] = {0};
    for (int d = 0; d < shape.dims; d++)
        inverse[order[d]] = d;
    node_define(builder, node, "inverse", value_of_integers(builder->arena, inverse, shape.dims));
    return node_add_result(builder, node, input->dtype, &shape);
}

static bool lower_permute(struct builder *builder, struct node *node)
{
    const struct layout *input = &node->arguments[0].tensor->layout;
    int dims = input->shape.dims;
    int order[MAX_DIMS] = {0};
    read_order(node, order, builder->error);
    struct placement *placement = placement_like(builder, input->placement);
    for (int member = 0; member < placement->size; member++) {
        permute(placement->shards[member].box.offset, order, dims);
        permute(placement->shards[member].box.extent, order, dims);
    }
    struct tensor *result = view_result(builder, node, placement);
    for (int member = 0; member < placement->size; member++) {
        permute(result->parts[member].view.shape.extent, order, dims);
        permute(result->parts[member].view.stride, order, dims);
    }
    return true;
}

/* The result's shape does not depend on the start, so that may be a value on the agents. */
static const char narrow_at_tensor[] =
    "n = size(input, dim); first = cast(in_range(start, -n, n - length, 'start'), i64);"
    "first = in_range(where(first < 0, first + n, first), 0, n - length, 'start');"
    "index = reshape(first + arange(length, dtype=i64, placement=replicate), line);"
    "take_along_dim(input, index, dim)";

static bool infer_narrow_at_tensor(struct builder *builder, struct node *node, int dim)
{
    struct shape line = *argument_shape(node, 0);
    if (argument_shape(node, 2)->dims > 0)
        return refuse_shape(node, 2, "it must be 0-d", builder->error);
    if (!require_indices(node, 2, builder->error) ||
        !require_between(&node->arguments[3], "length", 0, (double)line.extent[dim],
                         builder->error))
        return false;
    for (int d = 0; d < line.dims; d++)
        line.extent[d] = d == dim ? node->arguments[3].number.integer : 1;
    define_shape(builder, node, "line", &line);
    define_integer(builder, node, "dim", dim);
    node->definition = narrow_at_tensor;
    return true;
}

/* Leaves dim and start as plain positions. */
static bool infer_narrow(struct builder *builder, struct node *node)
{
    const struct tensor *input = node->arguments[0].tensor;
    struct shape shape = input->layout.shape;
    int dim;
    if (shape.dims == 0)
        return fail(builder->error, ERROR_INVALID, "%s is 0-d, so it has no dim to narrow",
                    tensor_label(input, "the input"));
    if (!read_dim(&node->arguments[1], input, &dim, builder->error))
        return false;
    if (node->arguments[2].kind == VALUE_TENSOR)
        return infer_narrow_at_tensor(builder, node, dim);
    if (node->arguments[2].number.is_real)
        return fail(builder->error, ERROR_INVALID, "start must be an integer, not a real number");
    int64_t given = node->arguments[2].number.integer;
    int64_t start = given < 0 ? given + shape.extent[dim] : given;
    int64_t length = node->arguments[3].number.integer;
    if (start < 0 || length < 0 || length > shape.extent[dim] - start)
        return fail(builder->error, ERROR_INVALID,
                    "%s is %s, so dim %d has no %" PRId64 " elements from %" PRId64 " on",
                    tensor_label(input, "the input"), shape_text(&shape).text, dim, length, given);
    node->arguments[1] = value_of_integer(dim);
    node->arguments[2] = value_of_integer(start);
    shape.extent[dim] = length;
    return node_add_result(builder, node, input->layout.dtype, &shape);
}

static bool lower_narrow(struct builder *builder, struct node *node)
{
    const struct tensor *input = node->arguments[0].tensor;
    /* Cells of one term may be all that is left, and then nothing would round them. */
    if (input->layout.rounding != NO_ROUNDING && uniform_terms(input->layout.placement) == 0) {
        input = tensor_reduced(builder, input);
        node->arguments[0] = value_of_tensor(input);
    }
    int64_t dim = node->arguments[1].number.integer;
    int64_t start = node->arguments[2].number.integer;
    int64_t length = node->arguments[3].number.integer;
    struct placement *placement = placement_like(builder, input->layout.placement);
    for (int member = 0; member < placement->size; member++) {
        struct box *box = &placement->shards[member].box;
        int64_t end = min64(max64(box->offset[dim] + box->extent[dim] - start, 0), length);
        box->offset[dim] = min64(max64(box->offset[dim] - start, 0), length);
        box->extent[dim] = end - box->offset[dim];
    }
    struct tensor *result = view_result(builder, node, placement);
    for (int member = 0; member < placement->size; member++) {
        struct box kept = *tensor_box(result, member);
        kept.offset[dim] += start;
        if (box_volume(&kept) > 0)
            result->parts[member] =
                part_slice(&input->parts[member], tensor_box(input, member), &kept);
    }
    return true;
}

static bool infer_reshape(struct builder *builder, struct node *node)
{
    const struct tensor *input = node->arguments[0].tensor;
    size_t dims = node->arguments[1].count;
    int64_t *extent = read_integers(builder->arena, &node->arguments[1]);
    size_t unknown = dims;
    for (size_t d = 0; d < dims; d++) {
        if (extent[d] == -1 && unknown < dims)
            return fail(builder->error, ERROR_INVALID,
                        "sizes %zu and %zu are both -1; only one can be left to work out", unknown,
                        d);
        if (extent[d] == -1)
            unknown = d;
    }
    if (unknown < dims)
        extent[unknown] = 1;
    struct shape shape;
    if (!shape_make(&shape, input->layout.dtype, dims, extent, builder->error))
        return false;
    int64_t volume = shape_volume(&input->layout.shape);
    int64_t known = shape_volume(&shape);
    if (unknown < dims)
        shape.extent[unknown] = known > 0 && volume % known == 0 ? volume / known : -1;
    if (unknown < dims ? shape.extent[unknown] < 0 : known != volume)
        return fail(builder->error, ERROR_INVALID,
                    "%s is %s, and its %" PRId64 " elements do not make the shape %s",
                    tensor_label(input, "the input"), shape_text(&input->layout.shape).text, volume,
                    shape_text(&shape).text);
    return node_add_result(builder, node, input->layout.dtype, &shape);
}

/* The box of shape `to` with the same elements as a box of shape `from`, if there is one. The dims
 * fall into stretches of equal volume on both sides; in each the box must be a run on both. */
static bool reshape_box(const struct box *box, const struct shape *from, const struct shape *to,
                        struct box *result)
{
    *result = (struct box){.dims = to->dims};
    for (int i = 0, j = 0; i < from->dims || j < to->dims;) {
        struct shape before = {0};
        struct shape after = {0};
        struct box part = {0};
        do {
            if (i < from->dims &&
                (j == to->dims || shape_volume(&before) <= shape_volume(&after))) {
                part.offset[part.dims] = box->offset[i];
                part.extent[part.dims++] = box->extent[i];
                before.extent[before.dims++] = from->extent[i++];
            } else {
                after.extent[after.dims++] = to->extent[j++];
            }
        } while (shape_volume(&before) != shape_volume(&after));
        const struct box run = box_of_run(&after, box_start(&part, &before), box_volume(&part));
        if (!box_is_run(&part, &before) || box_volume(&run) != box_volume(&part))
            return false;
        for (int d = 0; d < run.dims; d++) {
            result->offset[j - run.dims + d] = run.offset[d];
            result->extent[j - run.dims + d] = run.extent[d];
        }
    }
    return true;
}

/* For a member that holds nothing: an empty chunk at the end, so the placement reads as a shard. */
static struct box empty_beside(const struct box *held, const struct shape *shape)
{
    struct box box = box_whole(shape);
    for (int d = 0; d < shape->dims; d++) {
        if (held->extent[d] < shape->extent[d]) {
            box.offset[d] = shape->extent[d];
            box.extent[d] = 0;
            return box;
        }
    }
    return box_absent(shape->dims);
}

/* Gives a view that is not empty another shape, if strides can say that. */
static bool reshape_view(struct view *view, const struct shape *shape)
{
    struct view runs = *view;
    view_coalesce(&runs, 1);
    struct view result = {view->dtype, view->offset, *shape};
    int run = runs.shape.dims - 1;
    int64_t taken = 1;
    for (int d = shape->dims - 1; d >= 0; d--) {
        if (taken == runs.shape.extent[run] && run > 0) {
            run--;
            taken = 1;
        }
        result.stride[d] = runs.stride[run] * taken;
        taken *= shape->extent[d];
        if (runs.shape.extent[run] % taken != 0)
            return false;
    }
    *view = result;
    return true;
}

static bool reshape_in_place(struct builder *builder, struct node *node)
{
    const struct layout *input = &node->arguments[0].tensor->layout;
    const struct shape *shape = &node->results[0]->layout.shape;
    struct placement *placement = placement_like(builder, input->placement);
    struct box held = box_whole(shape);
    for (int member = 0; member < placement->size; member++) {
        struct shard *shard = &placement->shards[member];
        if (shard->cell >= 0 && !reshape_box(&shard->box, &input->shape, shape, &held))
            return false;
        shard->box = held;
    }
    for (int member = 0; member < placement->size && shape_volume(shape) > 0; member++)
        if (placement->shards[member].cell < 0)
            placement->shards[member].box = empty_beside(&held, shape);
    struct tensor *result = view_result(builder, node, placement);
    for (int member = 0; member < placement->size; member++) {
        if (placement->shards[member].cell < 0)
            continue;
        struct part *part = &result->parts[member];
        const struct shape own = box_shape(tensor_box(result, member));
        if (reshape_view(&part->view, &own))
            continue;
        *part = part_dense(builder, part, part->view.dtype);
        reshape_view(&part->view, &own);
    }
    return true;
}

/* Each cell of the input gets a chunk of the result, along a dim that makes it few runs. */
static const struct placement *chunks_for_reshape(struct builder *builder,
                                                  const struct placement *input,
                                                  const struct shape *shape, int *dim)
{
    bool shared = false;
    for (int c = 0; c < input->cell_count; c++)
        shared |= input->cells[c].count > 1;
    const struct mesh line = {1, {shared ? input->cell_count : input->size}};
    *dim = 0;
    for (int64_t d = 1, runs = shape->extent[0]; d < shape->dims && runs <= MAX_RUNS; d++) {
        if (shape->extent[*dim] < line.extent[0] && shape->extent[d] > shape->extent[*dim])
            *dim = (int)d;
        runs *= shape->extent[d];
    }
    const struct placement *chunks = placement_from_rule(
        builder->arena, (struct rule){.kind = RULE_SHARD, .index = *dim}, shape, &line);
    if (!shared)
        return chunks;
    struct placement *placement = placement_like(builder, input);
    for (int member = 0; member < input->size; member++) {
        int cell = input->shards[member].cell;
        placement->shards[member].box =
            cell < 0 ? box_absent(shape->dims) : chunks->shards[cell].box;
    }
    return placement_finish(builder->arena, placement);
}

static bool lower_reshape(struct builder *builder, struct node *node)
{
    if (reshape_in_place(builder, node))
        return true;
    const struct tensor *input = node->arguments[0].tensor;
    if (uniform_terms(input->layout.placement) == 0)
        input = tensor_reduced(builder, input);
    struct layout layout = node_layout(node, 0);
    int dim;
    layout.group = input->layout.group;
    layout.placement = chunks_for_reshape(builder, input->layout.placement, &layout.shape, &dim);
    layout.rounding = input->layout.rounding;
    struct tensor *result = tensor_allocate(builder, &layout);
    struct exchange exchange = {.builder = builder};
    struct channel *channel = channel_of(builder, layout.group->members);
    const struct view whole = view_dense(layout.dtype, &layout.shape);
    for (int member = 0; member < layout.placement->size; member++) {
        const struct shard *shard = &layout.placement->shards[member];
        int64_t run = shard->box.extent[dim] * whole.stride[dim];
        for (int64_t done = 0; done < box_volume(&shard->box) && !builder->failed;) {
            int64_t position = box_start(&shard->box, &layout.shape) + done % run +
                               done / run * layout.shape.extent[dim] * whole.stride[dim];
            const struct box box = box_of_run(&input->layout.shape, position, run - done % run);
            const struct shape shape = box_shape(&box);
            struct part place = result->parts[member];
            place.view = view_dense(place.view.dtype, &shape);
            place.view.offset = done;
            fetch_box(&exchange, channel, input, &box, shard->term, &place);
            done += box_volume(&box);
        }
    }
    exchange_run(&exchange);
    node_set_result(node, 0, result);
    return true;
}

const struct op shape_ops[] = {
    {"transpose",
     {{"input", PARAMETER_TENSOR, .gradient = "permute(grad, inverse)"},
      {"dim0", PARAMETER_INTEGER, OPTIONAL},
      {"dim1", PARAMETER_INTEGER, OPTIONAL}},
     infer_permute,
     lower_permute},
    {"permute",
     {{"input", PARAMETER_TENSOR, .gradient = "permute(grad, inverse)"},
      {"dims", PARAMETER_INTEGERS}},
     infer_permute,
     lower_permute},
    {"narrow",
     {{"input", PARAMETER_TENSOR,
       .gradient = "if(is_tensor(start), spread(input, index, dim, grad),"
                   "   unnarrow(grad, input, dim, start))"},
      {"dim", PARAMETER_INTEGER},
      {"start", PARAMETER_OPERAND},
      {"length", PARAMETER_INTEGER}},
     infer_narrow,
     lower_narrow},
    {"reshape",
     {{"input", PARAMETER_TENSOR, .gradient = "reshape(grad, shape(input))"},
      {"shape", PARAMETER_INTEGERS}},
     infer_reshape,
     lower_reshape},
    {NULL},
};
