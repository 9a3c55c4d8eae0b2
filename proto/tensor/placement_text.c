/* From boxes back to words: guess a rule for each axis, and keep the guess if it gives the same
 * boxes again. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/tensor/placement.h"

static const char *list_text(struct arena *arena, const int64_t *items, size_t count)
{
    char *text = arena_allocate(arena, count + 1, sizeof "-9223372036854775808, ");
    char *end = stpcpy(text, "[");
    for (size_t i = 0; i < count; i++)
        end += sprintf(end, "%s%" PRId64, i ? ", " : "", items[i]);
    *end = ']';
    return text;
}

static const char *joined(struct arena *arena, const char **items, size_t count)
{
    size_t size = sizeof "[]";
    for (size_t i = 0; i < count; i++)
        size += strlen(items[i]) + 2;
    char *text = arena_allocate(arena, 1, size);
    char *end = stpcpy(text, "[");
    for (size_t i = 0; i < count; i++)
        end = stpcpy(stpcpy(end, i ? ", " : ""), items[i]);
    *end = ']';
    return text;
}

static const char *boxes_text(struct arena *arena, const struct box *boxes, size_t count)
{
    const char **offsets = ARENA_ARRAY(arena, const char *, count);
    const char **sizes = ARENA_ARRAY(arena, const char *, count);
    for (size_t i = 0; i < count; i++) {
        offsets[i] = list_text(arena, boxes[i].offset, boxes[i].dims);
        sizes[i] = list_text(arena, boxes[i].extent, boxes[i].dims);
    }
    return arena_format(arena, "boxes(offsets=%s, sizes=%s)", joined(arena, offsets, count),
                        joined(arena, sizes, count));
}

static const char *rule_text(struct arena *arena, const struct rule *rule)
{
    switch (rule->kind) {
    case RULE_AUTO:
        return "auto";
    case RULE_REPLICATE:
        return "replicate";
    case RULE_ON:
        return arena_format(arena, "on(%" PRId64 ")", rule->index);
    case RULE_PARTIAL:
        return arena_format(arena, "partial(%s)", reduction_name(rule->reduction));
    case RULE_BOXES:
        return boxes_text(arena, rule->boxes, rule->box_count);
    default:
        return arena_format(arena, "shard(%" PRId64 "%s%s%s%s)", rule->index,
                            rule->sizes ? ", sizes=" : "",
                            rule->sizes ? list_text(arena, rule->sizes, rule->size_count) : "",
                            rule->order ? ", order=" : "",
                            rule->order ? list_text(arena, rule->order, rule->order_count) : "");
    }
}

const char *rules_text(struct arena *arena, const struct rules *rules)
{
    const char *entries[MAX_MESH_AXES] = {""};
    for (int axis = 0; axis < rules->count; axis++)
        entries[axis] = rule_text(arena, &rules->rule[axis]);
    return rules->per_axis ? joined(arena, entries, rules->count) : entries[0];
}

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
    const char *text = boxes_text(arena, boxes, placement->size);
    if (!placement->partial)
        return text;
    return arena_format(arena, "partial(%s) over %s", reduction_name(placement->reduction), text);
}
