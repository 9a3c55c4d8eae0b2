#include "daemon/planner/placement/split.h"

#include <assert.h>
#include <stdlib.h>

#include "daemon/planner/placement/fetch.h"

enum {
    DOMINANT_RATIO = 4
};

struct cost {
    double dominant_bytes, bytes, busiest;
};

struct split_operand split_broadcast(const struct tensor *tensor, int dims,
                                     const struct shape *result, int end)
{
    struct split_operand operand = {.tensor = tensor};
    for (int d = 0; d < dims; d++) {
        int axis = end - dims + d;
        bool repeats = tensor->layout.shape.extent[d] != result->extent[axis];
        operand.axis[d] = repeats ? AXIS_BROADCAST : axis;
    }
    return operand;
}

static int member_count(const struct split *split)
{
    return split->result.group->members.count;
}

bool work_is_idle(const struct work *work)
{
    return work->length == 0 || box_volume(&work->box) == 0;
}

static struct box operand_need(const struct split_operand *operand, const struct work *work)
{
    struct box need = box_whole(&operand->tensor->layout.shape);
    if (work_is_idle(work))
        return box_absent(need.dims);
    for (int d = 0; d < need.dims; d++) {
        int axis = operand->axis[d];
        if (axis != AXIS_BROADCAST) {
            need.offset[d] = axis == AXIS_SUMMED ? work->start : work->box.offset[axis];
            need.extent[d] = axis == AXIS_SUMMED ? work->length : work->box.extent[axis];
        }
    }
    return need;
}

/* Narrows work to what a member can do with its own shard of an operand. */
static void restrict_work(struct work *work, const struct split_operand *operand,
                          const struct box *held)
{
    struct box allowed = work->box;
    allowed.absent |= held->absent;
    for (int d = 0; d < held->dims; d++) {
        int axis = operand->axis[d];
        if (axis == AXIS_BROADCAST) {
            allowed.absent |= held->extent[d] == 0;
        } else if (axis == AXIS_SUMMED) {
            int64_t end = min64(work->start + work->length, held->offset[d] + held->extent[d]);
            work->start = max64(work->start, held->offset[d]);
            work->length = max64(end - work->start, 0);
        } else {
            allowed.offset[axis] = held->offset[d];
            allowed.extent[axis] = held->extent[d];
        }
    }
    work->box = box_intersect(&work->box, &allowed);
}

/* The work that needs nothing moved of the operands whose bits are set. */
static struct work *work_in_place(const struct split *split, unsigned operands)
{
    struct work *work = ARENA_ARRAY(split->builder->arena, struct work, member_count(split));
    for (int member = 0; member < member_count(split); member++) {
        work[member] = (struct work){box_whole(&split->result.shape), 0, split->depth};
        for (int i = 0; i < split->count; i++)
            if (operands >> i & 1)
                restrict_work(&work[member], &split->operands[i],
                              tensor_box(split->operands[i].tensor, member));
    }
    return work;
}

/* As `auto` would place the largest tensor that is new to the group: the result, or an operand
 * from another group, which must not be copied to every member. */
static struct work *work_of_auto(const struct split *split)
{
    const struct split_operand *largest = NULL;
    struct layout layout = split->result;
    for (int i = 0; i < split->count; i++) {
        const struct layout *own = &split->operands[i].tensor->layout;
        if (own->group != split->result.group &&
            shape_volume(&own->shape) > shape_volume(&layout.shape)) {
            largest = &split->operands[i];
            layout = (struct layout){own->dtype, own->shape, split->result.group};
        }
    }
    const struct placement *placement = placement_auto(split->builder, &layout);
    struct work *work = work_in_place(split, 0);
    for (int member = 0; member < member_count(split); member++) {
        if (largest)
            restrict_work(&work[member], largest, &placement->shards[member].box);
        else
            work[member].box = placement->shards[member].box;
    }
    return work;
}

struct meeting {
    unsigned __int128 cells;
    int member;
};

static int compare_meetings(const void *left, const void *right)
{
    unsigned __int128 a = ((const struct meeting *)left)->cells;
    unsigned __int128 b = ((const struct meeting *)right)->cells;
    return (a > b) - (a < b);
}

/* Members that hold different cells of the operands do disjoint work, so volumes can be added. */
static bool covers_everything(const struct split *split, const struct work *work, unsigned operands,
                              const struct tensor *model)
{
    int count = member_count(split);
    struct meeting *meetings = ARENA_ARRAY(split->builder->arena, struct meeting, count);
    for (int member = 0; member < count; member++) {
        meetings[member].member = member;
        meetings[member].cells = model ? 1 + model->layout.placement->shards[member].cell : 0;
        for (int i = 0; i < split->count; i++)
            if (operands >> i & 1)
                meetings[member].cells =
                    meetings[member].cells * (count + 1) + 1 +
                    split->operands[i].tensor->layout.placement->shards[member].cell;
    }
    qsort(meetings, count, sizeof *meetings, compare_meetings);
    __int128 covered = 0;
    for (int i = 0; i < count; i++) {
        const struct work *own = &work[meetings[i].member];
        if (i == 0 || meetings[i].cells != meetings[i - 1].cells)
            covered += (__int128)box_volume(&own->box) * own->length;
    }
    return covered == (__int128)shape_volume(&split->result.shape) * split->depth;
}

static double bytes_to_fetch(const struct split *split, const struct split_operand *operand,
                             const struct work *work)
{
    const struct layout *layout = &operand->tensor->layout;
    double elements = 0;
    for (int member = 0; member < member_count(split); member++) {
        const struct box need = operand_need(operand, &work[member]);
        elements += (double)box_volume(&need);
        if (layout->group == split->result.group && !layout->placement->partial) {
            const struct box held = box_intersect(&need, tensor_box(operand->tensor, member));
            elements -= (double)box_volume(&held);
        }
    }
    return elements * dtype_size(layout->dtype);
}

static bool has_model(const struct split *split)
{
    const struct tensor *model = split->model;
    return model && model->layout.group == split->result.group &&
           shape_equal(&model->layout.shape, &split->result.shape);
}

/* What members compute outside their own boxes of the model, and must then send away. */
static double bytes_to_deliver(const struct split *split, const struct work *work)
{
    double elements = 0;
    for (int member = 0; has_model(split) && member < member_count(split); member++) {
        const struct box own = box_intersect(&work[member].box, tensor_box(split->model, member));
        if (!work_is_idle(&work[member]))
            elements += (double)(box_volume(&work[member].box) - box_volume(&own));
    }
    return elements * dtype_size(split->result.dtype);
}

static struct cost cost_of(const struct split *split, const struct work *work)
{
    struct cost cost = {.bytes = bytes_to_deliver(split, work)};
    int64_t all = 0;
    for (int i = 0; i < split->count; i++)
        all += tensor_bytes(split->operands[i].tensor);
    if (has_model(split) && tensor_bytes(split->model) >= DOMINANT_RATIO * all)
        cost.dominant_bytes = cost.bytes;
    for (int i = 0; i < split->count; i++) {
        const struct tensor *tensor = split->operands[i].tensor;
        double bytes = bytes_to_fetch(split, &split->operands[i], work);
        cost.bytes += bytes;
        if (tensor_bytes(tensor) >= DOMINANT_RATIO * (all - tensor_bytes(tensor)))
            cost.dominant_bytes += bytes;
    }
    for (int member = 0; member < member_count(split); member++) {
        double own = (double)box_volume(&work[member].box) * (double)work[member].length;
        cost.busiest = own > cost.busiest ? own : cost.busiest;
    }
    return cost;
}

static bool is_cheaper(const struct cost *a, const struct cost *b)
{
    if (a->dominant_bytes != b->dominant_bytes)
        return a->dominant_bytes < b->dominant_bytes;
    return a->bytes != b->bytes ? a->bytes < b->bytes : a->busiest < b->busiest;
}

/* Where members would repeat each other's work, each does only its part of the model. */
static struct work *work_within_model(const struct split *split, struct work *work,
                                      unsigned operands)
{
    const struct tensor *model = split->model;
    if (!has_model(split))
        return work;
    struct work *less = arena_copy(split->builder->arena, work, member_count(split) * sizeof *work);
    for (int member = 0; member < member_count(split); member++)
        less[member].box = box_intersect(&work[member].box, tensor_box(model, member));
    return covers_everything(split, less, operands, model) ? less : work;
}

static struct work *cheapest_work(const struct split *split)
{
    if (split->depth == 0 || shape_volume(&split->result.shape) == 0)
        return work_in_place(split, 0);
    assert(split->count <= MAX_SPLIT_OPERANDS);
    unsigned local = 0;
    for (int i = 0; i < split->count; i++)
        local |= (unsigned)(split->operands[i].tensor->layout.group == split->result.group) << i;
    struct work *best = NULL;
    struct cost least = {0};
    for (unsigned operands = 1; operands < 1U << split->count; operands++) {
        if (operands & ~local)
            continue;
        struct work *work = work_in_place(split, operands);
        if ((operands & (operands - 1)) && !covers_everything(split, work, operands, NULL))
            continue;
        work = work_within_model(split, work, operands);
        const struct cost cost = cost_of(split, work);
        if (!best || is_cheaper(&cost, &least)) {
            best = work;
            least = cost;
        }
    }
    if (best && has_model(split)) {
        struct work *at_model = work_within_model(split, work_in_place(split, 0), 0);
        const struct cost cost = cost_of(split, at_model);
        if (is_cheaper(&cost, &least)) {
            best = at_model;
            least = cost;
        }
    }
    /* An operand from another group has to move anyway, so it can go where it is best. */
    if (best && (local == (1U << split->count) - 1 || least.bytes == 0))
        return best;
    struct work *spread = work_of_auto(split);
    const struct cost cost = cost_of(split, spread);
    return !best || is_cheaper(&cost, &least) ? spread : best;
}

/* Members of a cell that sum different ranges hold different terms. Those with nothing to sum
 * hold zeros, so that a split with empty chunks is still plainly partial(sum). */
static bool number_terms(const struct split *split, struct placement *placement,
                         const struct cell *cell, bool without_replicas)
{
    int terms = 0;
    for (int i = 0; i < cell->count; i++) {
        struct work *own = &split->work[cell->members[i]];
        int twin = own->length == 0 && split->depth > 0 ? i : 0;
        while (twin < i && (split->work[cell->members[twin]].start != own->start ||
                            split->work[cell->members[twin]].length != own->length))
            twin++;
        builder_spend(split->builder, twin);
        placement->shards[cell->members[i]].term =
            twin < i ? placement->shards[cell->members[twin]].term : terms++;
        if (twin < i && without_replicas)
            own->length = 0;
    }
    return terms > 1;
}

static const struct placement *result_placement(const struct split *split)
{
    struct arena *arena = split->builder->arena;
    struct placement *placement = placement_create(arena, member_count(split), REDUCTION_NONE);
    for (int member = 0; member < placement->size; member++)
        placement->shards[member].box = split->work[member].box;
    placement_finish(arena, placement);
    /* Explicit boxes can give work whose boxes overlap. Then each member adds its own to zeros. */
    bool overlaps = !placement_tiles(placement, &split->result.shape);
    for (int c = 0; c < placement->cell_count; c++)
        if (number_terms(split, placement, &placement->cells[c], overlaps))
            placement->reduction = REDUCTION_SUM;
    if (overlaps)
        return placement_from_rule(arena,
                                   (struct rule){.kind = RULE_PARTIAL, .reduction = REDUCTION_SUM},
                                   &split->result.shape, &split->result.group->mesh);
    return placement_finish(arena, placement);
}

void split_choose(struct split *split)
{
    split->work = cheapest_work(split);
    const struct placement *derived = result_placement(split);
    split->result.placement = derived;
    /* Keep an operand's own words for its placement, the last operand's before the first's. */
    for (int i = 0; i < split->count; i++) {
        const struct layout *layout = &split->operands[i].tensor->layout;
        if (layout->group == split->result.group &&
            shape_equal(&layout->shape, &split->result.shape) &&
            layout->placement->reduction == derived->reduction &&
            placement_equal(layout->placement, derived))
            split->result.placement = layout->placement;
    }
}

const struct tensor *split_fetch(const struct split *split, struct exchange *exchange,
                                 const struct split_operand *operand)
{
    struct arena *arena = split->builder->arena;
    struct placement *needs = placement_create(arena, member_count(split), REDUCTION_NONE);
    for (int member = 0; member < needs->size; member++)
        needs->shards[member].box = operand_need(operand, &split->work[member]);
    struct layout layout = operand->tensor->layout;
    layout.group = split->result.group;
    layout.placement = placement_finish(arena, needs);
    return tensor_fetch(exchange, operand->tensor, &layout);
}

struct part split_part(const struct split *split, const struct split_operand *operand,
                       const struct tensor *fetched, int member, int64_t *summed_stride)
{
    const struct part own = fetched->parts[member];
    struct part part = own;
    part.view = (struct view){own.view.dtype, own.view.offset, box_shape(&split->work[member].box)};
    for (int d = 0; d < own.view.shape.dims; d++) {
        if (operand->axis[d] == AXIS_SUMMED && summed_stride)
            *summed_stride = own.view.stride[d];
        else if (operand->axis[d] != AXIS_BROADCAST && operand->axis[d] != AXIS_SUMMED)
            part.view.stride[operand->axis[d]] = own.view.stride[d];
    }
    return part;
}
