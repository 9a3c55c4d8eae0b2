/* Picking elements of a table by index, and its adjoint, which adds them back.
 *
 * A member picks from the part of the table that it holds, and gets 0 for any other index. So a
 * table that is split along the indexed dim gives a partial sum, as the inner dim of a product
 * does.
 */
#include "daemon/planner/graph/arguments.h"
#include "daemon/planner/placement/split.h"
#include "daemon/planner/terms.h"

enum {
    ALONG_DIM,
    BY_ROWS, /* each index stands for a row of a matrix */
};

/* Who pairs which indices with which part of the table. */
struct pairing {
    struct split split; /* its result is what is picked, and its summed dim the indexed one */
    struct split_operand table, index;
    int dim;
    bool by_rows;
};

static struct pairing pairing_of(struct builder *builder, const struct node *node,
                                 const struct shape *picked)
{
    const struct tensor *table = node->arguments[0].tensor;
    const struct tensor *index = node->arguments[1].tensor;
    struct pairing pairing = {.by_rows = node->op->variant == BY_ROWS};
    int index_dims = index->layout.shape.dims;
    pairing.index = split_broadcast(index, index_dims, picked, index_dims);
    pairing.dim = pairing.by_rows ? 0 : (int)node->arguments[2].number.integer;
    pairing.table = pairing.by_rows ? (struct split_operand){table, {0, index_dims}}
                                    : split_broadcast(table, index_dims, picked, index_dims);
    pairing.table.axis[pairing.dim] = AXIS_SUMMED;
    pairing.split = (struct split){.builder = builder,
                                   .result = {table->layout.dtype, *picked, node->group},
                                   .depth = table->layout.shape.extent[pairing.dim],
                                   .operands = {pairing.table, pairing.index},
                                   .count = 2};
    split_choose(&pairing.split);
    return pairing;
}

/* What a member's work touches of the table, with any broadcast dims at their full size. */
static struct box table_box(const struct pairing *pairing, const struct work *work)
{
    struct box box = work->box;
    if (pairing->by_rows)
        box = (struct box){.dims = 2,
                           .offset = {0, work->box.offset[work->box.dims - 1]},
                           .extent = {0, work->box.extent[work->box.dims - 1]}};
    box.offset[pairing->dim] = work->start;
    box.extent[pairing->dim] = work->length;
    return box;
}

static struct part part_stretched(struct part part, const struct shape *shape)
{
    for (int d = 0; d < shape->dims; d++)
        if (part.view.shape.extent[d] != shape->extent[d])
            part.view.stride[d] = 0;
    part.view.shape = *shape;
    return part;
}

static struct indexing_source member_indexing(const struct pairing *pairing, int member,
                                              struct part table, struct part index,
                                              struct part picked)
{
    struct builder *builder = pairing->split.builder;
    const struct work *work = &pairing->split.work[member];
    const struct box touched = table_box(pairing, work);
    const struct shape table_shape = box_shape(&touched);
    if (pairing->by_rows) {
        const struct shape rows = {2, {shape_volume(&index.view.shape), table_shape.extent[1]}};
        index = part_reshaped(builder, &index, &(struct shape){2, {rows.extent[0], 1}});
        picked = part_reshaped(builder, &picked, &rows);
    }
    return (struct indexing_source){part_stretched(table, &table_shape), picked,
                                    part_stretched(index, &picked.view.shape), pairing->dim,
                                    work->start};
}

static bool lower_take(struct builder *builder, struct node *node)
{
    const struct pairing pairing = pairing_of(builder, node, &node->results[0]->layout.shape);
    const struct split *split = &pairing.split;
    struct exchange exchange = {.builder = builder};
    const struct tensor *table = split_fetch(split, &exchange, &pairing.table);
    const struct tensor *index = split_fetch(split, &exchange, &pairing.index);
    exchange_run(&exchange);

    struct tensor *result = tensor_allocate(builder, &split->result);
    for (int member = 0; member < node->group->members.count; member++) {
        const struct work *work = &split->work[member];
        const struct part *shard = &result->parts[member];
        bool fills_shard = !work_is_idle(work) && box_equal(&work->box, tensor_box(result, member));
        if (!fills_shard && layout_shard_bytes(&split->result, member) > 0)
            emit_constant(builder, shard, (struct scalar){0});
        if (work_is_idle(work))
            continue;
        const struct shape shape = box_shape(&work->box);
        const struct part picked =
            fills_shard ? *shard : part_allocate(builder, shard->rank, shard->view.dtype, &shape);
        const struct indexing_source source =
            member_indexing(&pairing, member, table->parts[member], index->parts[member], picked);
        emit_take(builder, &source);
        if (!fills_shard) {
            const struct part place = part_slice(shard, tensor_box(result, member), &work->box);
            emit_copy(builder, &place, &picked);
        }
    }
    node_set_result(node, 0, result);
    return true;
}

/* Members that add different indices to one part of the table hold its terms. One whose share of
 * the indices is empty holds zeros, so that the result is still plainly partial(sum). NULL if the
 * parts overlap. */
static const struct placement *spread_placement(const struct pairing *pairing,
                                                const struct layout *result)
{
    struct builder *builder = pairing->split.builder;
    const struct work *work = pairing->split.work;
    const struct layout *table = &pairing->table.tensor->layout;
    const struct tensor *index = pairing->index.tensor;
    bool alike = table->group == result->group && shape_equal(&table->shape, &result->shape);
    struct placement *placement =
        placement_create(builder->arena, result->group->members.count, REDUCTION_NONE);
    for (int member = 0; member < placement->size; member++) {
        struct box *box = &placement->shards[member].box;
        if (!work_is_idle(&work[member]))
            *box = table_box(pairing, &work[member]);
        else if (alike && index->layout.group == result->group &&
                 !tensor_box(index, member)->absent)
            *box = table->placement->shards[member].box;
        else
            *box = box_absent(result->shape.dims);
    }
    if (!placement_tiles(placement_finish(builder->arena, placement), &result->shape))
        return NULL;
    for (int c = 0; c < placement->cell_count; c++) {
        const struct cell *cell = &placement->cells[c];
        for (int i = 1, terms = 1; i < cell->count && builder_spend(builder, i); i++) {
            const struct work *own = &work[cell->members[i]];
            int twin = work_is_idle(own) ? i : 0;
            while (twin < i && (work_is_idle(&work[cell->members[twin]]) ||
                                !box_equal(&work[cell->members[twin]].box, &own->box)))
                twin++;
            placement->shards[cell->members[i]].term =
                twin < i ? placement->shards[cell->members[twin]].term : terms++;
            if (terms > 1)
                placement->reduction = REDUCTION_SUM;
        }
    }
    placement_finish(builder->arena, placement);
    return alike && table->placement->reduction == placement->reduction &&
                   placement_equal(table->placement, placement)
               ? table->placement
               : placement;
}

/* The work is that of the take, so no value of the table is read, and none moves. */
static bool lower_spread(struct builder *builder, struct node *node)
{
    const struct tensor *values = node->arguments[3].tensor;
    const struct shape *shape = &values->layout.shape;
    struct pairing pairing = pairing_of(builder, node, shape);
    struct split *split = &pairing.split;
    struct layout layout = node_layout(node, 0);
    layout.placement = spread_placement(&pairing, &layout);
    if (!layout.placement) {
        /* The table's own boxes never overlap. */
        split->count = 1;
        split_choose(split);
        layout.placement = spread_placement(&pairing, &layout);
    }
    if (!layout.placement) /* nothing was picked */
        layout.placement = placement_auto(builder, &layout);
    layout_widen_terms(&layout);
    const struct split_operand lined_up = split_broadcast(values, shape->dims, shape, shape->dims);
    struct exchange exchange = {.builder = builder};
    const struct tensor *picked = split_fetch(split, &exchange, &lined_up);
    const struct tensor *index = split_fetch(split, &exchange, &pairing.index);
    exchange_run(&exchange);

    struct tensor *result = tensor_allocate(builder, &layout);
    for (int member = 0; member < layout.placement->size; member++) {
        if (layout_shard_bytes(&layout, member) == 0)
            continue;
        if (work_is_idle(&split->work[member])) {
            emit_constant(builder, &result->parts[member], (struct scalar){0});
            continue;
        }
        struct part added = picked->parts[member];
        if (added.view.dtype != layout_held_type(&layout))
            added = part_dense(builder, &added, layout_held_type(&layout));
        const struct indexing_source source =
            member_indexing(&pairing, member, result->parts[member], index->parts[member], added);
        emit_spread(builder, &source);
    }
    node_set_result(node, 0, result);
    return true;
}

/* Leaves dim as a plain position. */
static bool infer_take(struct builder *builder, struct node *node)
{
    struct shape table = *argument_shape(node, 0);
    struct shape shape = *argument_shape(node, 1);
    if (node->op->variant == BY_ROWS) {
        if (shape.dims == MAX_DIMS)
            return refuse_shape(node, 1, "the result would have too many dims", builder->error);
        shape.extent[shape.dims++] = table.extent[1];
        return node_add_result(builder, node, argument_dtype(node, 0), &shape);
    }
    int dim;
    if (!read_dim(&node->arguments[2], node->arguments[0].tensor, &dim, builder->error))
        return false;
    node->arguments[2] = value_of_integer(dim);
    table.extent[dim] = 1;
    broadcast_shapes(&table, argument_shape(node, 1), &shape);
    return node_add_result(builder, node, argument_dtype(node, 0), &shape);
}

static bool infer_spread(struct builder *builder, struct node *node)
{
    struct shape shape = *argument_shape(node, 0);
    for (int d = 0; d < shape.dims && node->op->variant == ALONG_DIM; d++)
        if (d != node->arguments[2].number.integer)
            shape.extent[d] = argument_shape(node, 3)->extent[d];
    return node_add_result(builder, node, argument_dtype(node, 3), &shape);
}

// clang-format off
#define TABLE {"table", PARAMETER_TENSOR}
#define INDEX {"index", PARAMETER_TENSOR}
#define DIM {"dim", PARAMETER_INTEGER}
// clang-format on

const struct op take_ops[] = {
    {"take",
     {{"table", PARAMETER_TENSOR, .gradient = "spread(table, index, dim, grad)"}, INDEX, DIM},
     infer_take,
     lower_take,
     ALONG_DIM,
     .is_internal = true},
    {"take_rows",
     {{"table", PARAMETER_TENSOR,
       .gradient = "rows = if(given(frozen), where(index == frozen, -1, index), index);"
                   "spread_rows(table, rows, 0, grad)"},
      INDEX,
      {"frozen", PARAMETER_INTEGER, OPTIONAL}},
     infer_take,
     lower_take,
     BY_ROWS,
     .is_internal = true},
    {"spread",
     {TABLE, INDEX, DIM, {"values", PARAMETER_TENSOR, .gradient = "take(grad, index, dim)"}},
     infer_spread,
     lower_spread,
     ALONG_DIM,
     .is_internal = true},
    {"spread_rows",
     {TABLE, INDEX, DIM, {"values", PARAMETER_TENSOR, .gradient = "take_rows(grad, index)"}},
     infer_spread,
     lower_spread,
     BY_ROWS,
     .is_internal = true},
    {NULL},
};
