#include "proto/tensor/placement.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static int mesh_size(const struct mesh *mesh)
{
    int size = 1;
    for (int axis = 0; axis < mesh->axes; axis++)
        size *= mesh->extent[axis];
    return size;
}

int mesh_coordinate(const struct mesh *mesh, int member, int axis)
{
    for (int later = mesh->axes - 1; later > axis; later--)
        member /= mesh->extent[later];
    return member % mesh->extent[axis];
}

struct placement *placement_create(struct arena *arena, int size, enum reduction reduction)
{
    struct placement *placement = ARENA_NEW(arena, struct placement);
    placement->size = size;
    placement->reduction = reduction;
    placement->shards = ARENA_ARRAY(arena, struct shard, size);
    return placement;
}

static int compare_members(const void *left, const void *right, void *shards)
{
    int i = *(const int *)left;
    int j = *(const int *)right;
    const struct box *a = &((struct shard *)shards)[i].box;
    const struct box *b = &((struct shard *)shards)[j].box;
    for (int d = 0; d < a->dims; d++) {
        if (a->offset[d] != b->offset[d])
            return a->offset[d] < b->offset[d] ? -1 : 1;
        if (a->extent[d] != b->extent[d])
            return a->extent[d] < b->extent[d] ? -1 : 1;
    }
    return i - j;
}

const struct placement *placement_finish(struct arena *arena, struct placement *placement)
{
    int *holders = ARENA_ARRAY(arena, int, placement->size);
    int count = 0;
    for (int member = 0; member < placement->size; member++) {
        placement->shards[member].cell = -1;
        if (box_volume(&placement->shards[member].box) > 0)
            holders[count++] = member;
    }
    qsort_r(holders, count, sizeof *holders, compare_members, placement->shards);

    placement->cells = ARENA_ARRAY(arena, struct cell, count);
    placement->cell_count = 0;
    placement->partial = false;
    struct cell *cell = NULL;
    for (int i = 0; i < count; i++) {
        struct shard *shard = &placement->shards[holders[i]];
        if (!cell || !box_equal(cell->box, &shard->box)) {
            cell = &placement->cells[placement->cell_count++];
            *cell = (struct cell){.box = &shard->box, .members = &holders[i]};
        }
        shard->cell = placement->cell_count - 1;
        cell->count++;
        cell->terms = (int)max64(cell->terms, shard->term + 1);
        placement->partial |= cell->terms > 1;
    }
    return placement;
}

const struct placement *placement_without_terms(struct arena *arena,
                                                const struct placement *placement)
{
    if (placement->reduction == REDUCTION_NONE)
        return placement;
    struct placement *plain = placement_create(arena, placement->size, REDUCTION_NONE);
    for (int member = 0; member < plain->size; member++)
        plain->shards[member].box = placement->shards[member].box;
    return placement_finish(arena, plain);
}

const struct placement *placement_copy(struct arena *arena, const struct placement *placement)
{
    struct placement *copy = placement_create(arena, placement->size, placement->reduction);
    memcpy(copy->shards, placement->shards, copy->size * sizeof *copy->shards);
    copy->text = placement->text ? arena_string(arena, placement->text) : NULL;
    return placement_finish(arena, copy);
}

bool placement_equal(const struct placement *a, const struct placement *b)
{
    if (a->size != b->size || (a->partial && a->reduction != b->reduction))
        return false;
    for (int member = 0; member < a->size; member++) {
        const struct shard *x = &a->shards[member];
        const struct shard *y = &b->shards[member];
        if (!box_equal(&x->box, &y->box) || (x->cell >= 0 && x->term != y->term))
            return false;
    }
    return true;
}

bool placement_tiles(const struct placement *placement, const struct shape *shape)
{
    int64_t volume = 0;
    for (int c = 0; c < placement->cell_count; c++)
        volume += box_volume(placement->cells[c].box);
    return volume == shape_volume(shape);
}

/* One rule being applied to the members along one axis. */
struct axis_context {
    struct arena *arena;
    const struct shape *shape;
    const struct mesh *mesh;
    int axis, extent;
    struct placement *placement;
    struct error *error;
};

static bool apply_on(const struct axis_context *at, const struct rule *rule)
{
    if (rule->index < 0 || rule->index >= at->extent)
        return fail(at->error, ERROR_INVALID, "there is no member %" PRId64 "; they are 0 to %d",
                    rule->index, at->extent - 1);
    for (int member = 0; member < at->placement->size; member++)
        if (mesh_coordinate(at->mesh, member, at->axis) != rule->index)
            at->placement->shards[member].box = box_absent(at->shape->dims);
    return true;
}

static bool apply_partial(const struct axis_context *at, const struct rule *rule)
{
    struct placement *placement = at->placement;
    if (placement->reduction != REDUCTION_NONE && placement->reduction != rule->reduction)
        return fail(at->error, ERROR_INVALID,
                    "a placement has one kind of reduction, not both %s and %s",
                    reduction_name(placement->reduction), reduction_name(rule->reduction));
    placement->reduction = rule->reduction;
    for (int member = 0; member < placement->size; member++) {
        int *term = &placement->shards[member].term;
        *term = *term * at->extent + mesh_coordinate(at->mesh, member, at->axis);
    }
    return true;
}

/* Returns which chunk each coordinate holds. */
static const int *chunks_in_order(const struct axis_context *at, const struct rule *rule)
{
    if (rule->order && rule->order_count != (size_t)at->extent) {
        error_set(at->error, ERROR_INVALID, "order has %zu entries, but there are %d members",
                  rule->order_count, at->extent);
        return NULL;
    }
    int *chunk_of = ARENA_ARRAY(at->arena, int, at->extent);
    memset(chunk_of, -1, at->extent * sizeof *chunk_of);
    for (int chunk = 0; chunk < at->extent; chunk++) {
        int64_t holder = rule->order ? rule->order[chunk] : chunk;
        if (holder < 0 || holder >= at->extent || chunk_of[holder] >= 0) {
            error_set(at->error, ERROR_INVALID,
                      "order must name each member from 0 to %d once, so %" PRId64
                      " cannot be its entry %d",
                      at->extent - 1, holder, chunk);
            return NULL;
        }
        chunk_of[holder] = chunk;
    }
    return chunk_of;
}

/* Returns where each explicit chunk starts, and then their total. */
static const int64_t *chunk_starts(const struct axis_context *at, const struct rule *rule)
{
    if (rule->size_count != (size_t)at->extent) {
        error_set(at->error, ERROR_INVALID, "sizes has %zu entries, but there are %d members",
                  rule->size_count, at->extent);
        return NULL;
    }
    int64_t *starts = ARENA_ARRAY(at->arena, int64_t, at->extent + 1);
    for (int chunk = 0; chunk < at->extent; chunk++) {
        if (rule->sizes[chunk] < 0 || rule->sizes[chunk] > MAX_TENSOR_BYTES) {
            error_set(at->error, ERROR_INVALID, "%" PRId64 " is not a possible size for a chunk",
                      rule->sizes[chunk]);
            return NULL;
        }
        starts[chunk + 1] = starts[chunk] + rule->sizes[chunk];
    }
    return starts;
}

static bool apply_shard(const struct axis_context *at, const struct rule *rule)
{
    int dims = at->shape->dims;
    if (rule->index < -dims || rule->index >= dims)
        return fail(at->error, ERROR_INVALID, "a tensor of shape %s has no dim %" PRId64 "%s",
                    shape_text(at->shape).text, rule->index,
                    dims ? "" : "; use replicate or on(I)");
    int d = (int)(rule->index + dims) % dims;
    const int *chunk_of = chunks_in_order(at, rule);
    const int64_t *starts = chunk_of && rule->sizes ? chunk_starts(at, rule) : NULL;
    if (!chunk_of || (rule->sizes && !starts))
        return false;
    for (int member = 0; member < at->placement->size; member++) {
        struct box *box = &at->placement->shards[member].box;
        if (box->absent)
            continue;
        int chunk = chunk_of[mesh_coordinate(at->mesh, member, at->axis)];
        int64_t whole = box->extent[d];
        if (starts && starts[at->extent] != whole)
            return fail(at->error, ERROR_INVALID,
                        "the sizes add up to %" PRId64 ", but dim %d has %" PRId64 " to share",
                        starts[at->extent], d, whole);
        int64_t even = divide_up(whole, at->extent);
        int64_t start = starts ? starts[chunk] : min64(whole, chunk * even);
        box->offset[d] += start;
        box->extent[d] = starts ? rule->sizes[chunk] : min64(whole - start, even);
    }
    return true;
}

static int64_t covered_volume(const struct rule *rule, const struct box *region)
{
    int64_t volume = 0;
    for (size_t i = 0; i < rule->box_count; i++) {
        struct box common = box_intersect(&rule->boxes[i], region);
        volume += box_volume(&common);
    }
    return volume;
}

/* Finds the first element that disjoint boxes leave out, by halving the region that has it. */
static struct shape find_gap(const struct rule *rule, struct box region)
{
    struct shape element = {.dims = region.dims};
    for (int d = 0; d < region.dims; d++) {
        while (region.extent[d] > 1) {
            struct box half = region;
            half.extent[d] /= 2;
            if (covered_volume(rule, &half) == box_volume(&half)) {
                half.offset[d] += half.extent[d];
                half.extent[d] = region.extent[d] - half.extent[d];
            }
            region = half;
        }
        element.extent[d] = region.offset[d];
    }
    return element;
}

static bool check_box(const struct axis_context *at, const struct rule *rule, int index)
{
    const struct box *box = &rule->boxes[index];
    if (box->dims != at->shape->dims)
        return fail(at->error, ERROR_INVALID, "box %d has %d dims, but the tensor is %s", index,
                    box->dims, shape_text(at->shape).text);
    for (int d = 0; d < box->dims; d++)
        if (box->offset[d] < 0 || box->extent[d] < 0 ||
            box->extent[d] > at->shape->extent[d] - box->offset[d])
            return fail(at->error, ERROR_INVALID,
                        "box %d sticks out of the tensor %s: in dim %d it has offset %" PRId64
                        " and size %" PRId64,
                        index, shape_text(at->shape).text, d, box->offset[d], box->extent[d]);
    for (int earlier = 0; earlier < index; earlier++) {
        struct box common = box_intersect(box, &rule->boxes[earlier]);
        if (box_volume(&common) > 0)
            return fail(at->error, ERROR_INVALID, "boxes %d and %d overlap at %s", earlier, index,
                        box_text(&common).text);
    }
    return true;
}

static bool apply_boxes(const struct axis_context *at, const struct rule *rule)
{
    if (at->mesh->axes > 1)
        return fail(at->error, ERROR_INVALID,
                    "boxes() places a tensor on the whole group, so it cannot be in a list");
    if (rule->box_count != (size_t)at->extent)
        return fail(at->error, ERROR_INVALID, "there are %zu boxes for %d members", rule->box_count,
                    at->extent);
    for (int member = 0; member < at->extent; member++) {
        if (!check_box(at, rule, member))
            return false;
        at->placement->shards[member].box = rule->boxes[member];
    }
    struct box whole = box_whole(at->shape);
    if (covered_volume(rule, &whole) == box_volume(&whole))
        return true;
    struct shape gap = find_gap(rule, whole);
    return fail(at->error, ERROR_INVALID, "the boxes leave a gap: none holds the element at %s",
                shape_text(&gap).text);
}

static bool apply_rule(const struct axis_context *at, const struct rule *rule)
{
    switch (rule->kind) {
    case RULE_REPLICATE:
        return true;
    case RULE_ON:
        return apply_on(at, rule);
    case RULE_SHARD:
        return apply_shard(at, rule);
    case RULE_BOXES:
        return apply_boxes(at, rule);
    case RULE_PARTIAL:
        return apply_partial(at, rule);
    default:
        return fail(at->error, ERROR_INVALID, "auto is for the whole group, not for one axis");
    }
}

const struct placement *placement_from_rules(struct arena *arena, const struct rules *rules,
                                             const struct shape *shape, const struct mesh *mesh,
                                             struct error *error)
{
    const struct mesh flat = {1, {mesh_size(mesh)}};
    const char *text = rules_text(arena, rules);
    if (rules->per_axis && rules->count != mesh->axes) {
        error_set(error, ERROR_INVALID,
                  "%.200s has %d entries, but the group's mesh has %d %s (see group create --mesh)",
                  text, rules->count, mesh->axes, mesh->axes == 1 ? "axis" : "axes");
        return NULL;
    }
    struct placement *placement = placement_create(arena, flat.extent[0], REDUCTION_NONE);
    placement->text = text;
    for (int member = 0; member < placement->size; member++)
        placement->shards[member].box = box_whole(shape);
    struct axis_context at = {.arena = arena,
                              .shape = shape,
                              .mesh = rules->per_axis ? mesh : &flat,
                              .placement = placement,
                              .error = error};
    for (at.axis = 0; at.axis < rules->count; at.axis++) {
        at.extent = at.mesh->extent[at.axis];
        if (!apply_rule(&at, &rules->rule[at.axis])) {
            error_prefix(error, "%.200s", text);
            return NULL;
        }
    }
    return placement_finish(arena, placement);
}

const struct placement *placement_from_rule(struct arena *arena, struct rule rule,
                                            const struct shape *shape, const struct mesh *mesh)
{
    struct error error;
    const struct rules rules = {.count = 1, .rule = {rule}};
    const struct placement *placement = placement_from_rules(arena, &rules, shape, mesh, &error);
    assert(placement);
    return placement;
}
