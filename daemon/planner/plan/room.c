#include "daemon/planner/plan/room.h"

#include "daemon/planner/plan/types.h"

enum {
    SMALL_TENSOR_BYTES = 1 << 20,
    /* `auto` replicates a small tensor only if it is at most this share of each member's room. */
    SMALL_TENSOR_SHARE = 16,
};

static const struct rules replicated = {.count = 1, .rule = {{.kind = RULE_REPLICATE}}};

static struct remembered_placement *slot_for(struct planner *planner, const struct shape *shape)
{
    uint64_t hash = 0;
    for (int d = 0; d < shape->dims; d++)
        hash = hash * 31 + shape->extent[d];
    return &planner->placements[hash % REMEMBERED_PLACEMENTS];
}

/* Gives the placement that the rules make. It is remembered by the rules' address, so they must
 * last as long as the planner. */
static const struct placement *apply_rules(struct planner *planner, const struct layout *layout,
                                           const struct rules *rules)
{
    struct remembered_placement *slot = slot_for(planner, &layout->shape);
    if (slot->rules == rules && slot->group == layout->group &&
        shape_equal(&slot->shape, &layout->shape))
        return slot->placement;
    /* Explicit boxes are checked pair by pair. */
    size_t boxes = rules->rule[0].box_count;
    if (boxes > 0 && !planner_spend(planner, 8 * boxes * boxes))
        return NULL;
    const struct placement *placement = placement_from_rules(planner->arena, rules, &layout->shape,
                                                             &layout->group->mesh, planner->error);
    if (placement)
        *slot = (struct remembered_placement){rules, layout->group, layout->shape, placement};
    return placement;
}

/* Copies the layout's placement, with its text, to the plan's arena. */
static const struct placement *placement_keep(struct planner *planner, const struct layout *layout)
{
    struct remembered_placement *slot = slot_for(planner, &layout->shape);
    bool is_remembered = slot->placement == layout->placement;
    if (is_remembered && slot->kept)
        return slot->kept;
    struct placement named = *layout->placement;
    named.text = placement_text(planner->arena, &named, &layout->shape, &layout->group->mesh);
    const struct placement *kept = placement_copy(&planner->plan->arena, &named);
    if (is_remembered)
        slot->kept = kept;
    return kept;
}

void layout_add_output(struct planner *planner, struct layout layout)
{
    struct plan *plan = planner->plan;
    layout.placement = placement_keep(planner, &layout);
    *ARENA_APPEND(&plan->arena, plan->outputs, plan->output_count) = layout;
}

static int64_t room_of(struct planner *planner, const struct group *group, int member)
{
    uint32_t rank = group->members.ranks[member];
    planner_use_rank(planner, rank);
    return max64(planner->world->ranks[rank].memory_free - planner->ranks[rank].promised, 0);
}

int dim_to_split(const struct shape *shape, int members)
{
    int longest = 0;
    for (int d = 0; d < shape->dims; d++) {
        int64_t extent = shape->extent[d];
        if (extent >= 8 * (int64_t)members || (extent > 0 && extent % members == 0))
            return d;
        if (extent > shape->extent[longest])
            longest = d;
    }
    return longest;
}

/* Gives the sizes of chunks that are in proportion to each member's free memory. As far as the
 * tensor allows, each member first keeps back the scratch memory of a launch. */
static const int64_t *sizes_by_room(struct planner *planner, const struct group *group,
                                    int64_t extent, int64_t bytes)
{
    int count = group->members.count;
    double spare = -(double)bytes;
    for (int member = 0; member < count; member++)
        spare += (double)room_of(planner, group, member);
    int64_t margin = min64(2 * planner->scratch_bytes, max64((int64_t)(spare / count / 2), 0));
    int64_t *sizes = ARENA_ARRAY(planner->arena, int64_t, count);
    double total = 0;
    for (int member = 0; member < count; member++) {
        sizes[member] = max64(room_of(planner, group, member) - margin, 1);
        total += (double)sizes[member];
    }
    double before = 0;
    int64_t start = 0;
    for (int member = 0; member < count; member++) {
        before += (double)sizes[member];
        int64_t end = member == count - 1 ? extent : (int64_t)(before / total * (double)extent);
        sizes[member] = end - start;
        start = end;
    }
    return sizes;
}

const struct placement *placement_by_rule(struct planner *planner, const struct layout *layout,
                                          struct rule rule)
{
    return placement_from_rule(planner->arena, rule, &layout->shape, &layout->group->mesh);
}

static const struct placement *choose(struct planner *planner, const struct layout *layout,
                                      bool crowded)
{
    const struct group *group = layout->group;
    const struct shape *shape = &layout->shape;
    int count = group->members.count;
    int64_t bytes = shape_bytes(shape, layout->dtype);
    int64_t least = INT64_MAX;
    int64_t most = 0;
    for (int member = 0; member < count; member++) {
        least = min64(least, room_of(planner, group, member));
        most = max64(most, room_of(planner, group, member));
    }
    bool small = bytes <= SMALL_TENSOR_BYTES;
    if (shape->dims == 0 || bytes == 0 ||
        (small && !crowded && bytes <= least / SMALL_TENSOR_SHARE))
        return apply_rules(planner, layout, &replicated);
    struct rule rule = {.kind = RULE_SHARD, .index = dim_to_split(shape, count)};
    int64_t extent = shape->extent[rule.index];
    int64_t chunk = bytes / extent * ((extent + count - 1) / count);
    bool uneven = crowded ? most - least > most / 16 : chunk + 2 * planner->scratch_bytes > least;
    if (uneven && most - least > bytes / extent) {
        rule.sizes = sizes_by_room(planner, group, extent, bytes);
        rule.size_count = count;
    }
    planner->plan->depends_on_memory |= small || rule.sizes;
    return placement_by_rule(planner, layout, rule);
}

const struct placement *placement_auto(struct planner *planner, const struct layout *layout)
{
    return choose(planner, layout, false);
}

const struct placement *placement_replicated(struct planner *planner, const struct layout *layout)
{
    return placement_by_rule(planner, layout, replicated.rule[0]);
}

void layout_promise(struct planner *planner, const struct layout *layout)
{
    planner_use_group(planner, layout->group);
    for (int member = 0; member < layout->placement->size; member++)
        planner->ranks[layout->group->members.ranks[member]].promised +=
            layout_shard_bytes(layout, member);
}

void layouts_place_auto(struct planner *planner, struct layout **layouts, size_t count)
{
    if (count == 0)
        return;
    const struct group *group = layouts[0]->group;
    int64_t each_needs = 2 * planner->scratch_bytes;
    for (size_t i = 0; i < count; i++) {
        int64_t bytes = shape_bytes(&layouts[i]->shape, layouts[i]->dtype);
        each_needs += bytes <= SMALL_TENSOR_BYTES ? bytes : bytes / group->members.count;
    }
    bool crowded = false;
    for (int member = 0; member < group->members.count; member++)
        crowded |= each_needs > room_of(planner, group, member);
    for (size_t i = 0; i < count && planner_spend(planner, 0); i++) {
        layouts[i]->placement = choose(planner, layouts[i], crowded);
        layout_promise(planner, layouts[i]);
    }
}

bool layout_place(struct planner *planner, struct layout *layout, const struct rules *rules)
{
    bool is_auto = !rules || rules_are_auto(rules);
    layout->placement =
        is_auto ? placement_auto(planner, layout) : apply_rules(planner, layout, rules);
    return layout->placement &&
           reduction_check(layout->dtype, layout->placement->reduction, planner->error);
}
