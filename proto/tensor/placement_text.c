/* Finds the rules that describe a placement. It guesses a rule for each axis, and keeps the guess
 * if that gives the same boxes again. */
#include <stdlib.h>

#include "proto/tensor/placement.h"

/* The members along one axis of the mesh, through a member that holds something. */
struct line {
    const struct shard *first;
    int count;
    ptrdiff_t stride;
    int dim;
};

static int compare_chunks(const void *left, const void *right, void *context)
{
    const struct line *line = context;
    int64_t i = *(const int64_t *)left;
    int64_t j = *(const int64_t *)right;
    const struct box *a = &line->first[i * line->stride].box;
    const struct box *b = &line->first[j * line->stride].box;
    if (a->offset[line->dim] != b->offset[line->dim])
        return a->offset[line->dim] < b->offset[line->dim] ? -1 : 1;
    if (a->extent[line->dim] != b->extent[line->dim])
        return a->extent[line->dim] < b->extent[line->dim] ? -1 : 1;
    return (int)(i - j);
}

static struct rule guess_shard(struct arena *arena, struct line *line, bool with_sizes)
{
    int64_t *order = ARENA_ARRAY(arena, int64_t, line->count);
    int64_t *sizes = ARENA_ARRAY(arena, int64_t, line->count);
    for (int i = 0; i < line->count; i++)
        order[i] = i;
    qsort_r(order, line->count, sizeof *order, compare_chunks, line);
    bool in_order = true;
    for (int i = 0; i < line->count; i++) {
        sizes[i] = line->first[order[i] * line->stride].box.extent[line->dim];
        in_order &= order[i] == i;
    }
    return (struct rule){.kind = RULE_SHARD,
                         .index = line->dim,
                         .sizes = with_sizes ? sizes : NULL,
                         .size_count = line->count,
                         .order = in_order ? NULL : order,
                         .order_count = line->count};
}

static struct rule guess_rule(struct arena *arena, const struct placement *placement,
                              const struct mesh *mesh, int axis, bool with_sizes)
{
    int anchor = placement->cell_count ? placement->cells[0].members[0] : 0;
    int coordinate = mesh_coordinate(mesh, anchor, axis);
    struct line line = {.count = mesh->extent[axis], .stride = 1};
    for (int later = axis + 1; later < mesh->axes; later++)
        line.stride *= mesh->extent[later];
    line.first = &placement->shards[anchor - coordinate * line.stride];

    const struct shard *own = &placement->shards[anchor];
    bool is_partial = placement->size == 1 && axis == 0 && placement->reduction != REDUCTION_NONE;
    for (int i = 0; i < line.count; i++) {
        const struct shard *other = &line.first[i * line.stride];
        if (other->box.absent)
            return (struct rule){.kind = RULE_ON, .index = coordinate};
        for (line.dim = 0; line.dim < own->box.dims; line.dim++)
            if (other->box.offset[line.dim] != own->box.offset[line.dim] ||
                other->box.extent[line.dim] != own->box.extent[line.dim])
                return guess_shard(arena, &line, with_sizes);
        is_partial |= other->term != own->term;
    }
    return (struct rule){.kind = is_partial ? RULE_PARTIAL : RULE_REPLICATE,
                         .reduction = placement->reduction};
}

static bool try_rules(struct arena *arena, const struct placement *placement,
                      const struct shape *shape, const struct mesh *mesh, bool with_sizes,
                      struct rules *rules)
{
    *rules = (struct rules){.per_axis = mesh->axes > 1, .count = mesh->axes};
    for (int axis = 0; axis < mesh->axes; axis++)
        rules->rule[axis] = guess_rule(arena, placement, mesh, axis, with_sizes);
    struct error error;
    const struct placement *again = placement_from_rules(arena, rules, shape, mesh, &error);
    return again && placement_equal(placement, again);
}

bool placement_to_rules(struct arena *arena, const struct placement *placement,
                        const struct shape *shape, const struct mesh *mesh, struct rules *rules)
{
    return try_rules(arena, placement, shape, mesh, false, rules) ||
           try_rules(arena, placement, shape, mesh, true, rules);
}

const char *placement_text(struct arena *arena, const struct placement *placement,
                           const struct shape *shape, const struct mesh *mesh)
{
    if (placement->text)
        return placement->text;
    const struct mesh flat = {1, {placement->size}};
    struct rules rules;
    for (int with_sizes = 0; with_sizes < 2; with_sizes++)
        if (try_rules(arena, placement, shape, &flat, with_sizes, &rules) ||
            (mesh->axes > 1 && try_rules(arena, placement, shape, mesh, with_sizes, &rules)))
            return rules_text(arena, &rules);

    struct box *boxes = ARENA_ARRAY(arena, struct box, placement->size);
    for (int member = 0; member < placement->size; member++)
        boxes[member] = placement->shards[member].box;
    const struct rule rule = {.kind = RULE_BOXES, .boxes = boxes, .box_count = placement->size};
    const char *text = rules_text(arena, &(struct rules){.count = 1, .rule = {rule}});
    if (!placement->partial)
        return text;
    return arena_format(arena, "partial(%s) over %s", reduction_name(placement->reduction), text);
}
