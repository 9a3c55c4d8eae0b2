#include "daemon/planner/checkpoint/slabs.h"

#include <string.h>

struct slabs slabs_create(struct builder *builder, const bool *has_files)
{
    int count = builder->planner->world->rank_count;
    return (struct slabs){builder, has_files, ARENA_ARRAY(builder->arena, int64_t, count),
                          ARENA_ARRAY(builder->arena, int64_t, count)};
}

bool placement_has_runs(const struct placement *placement, const struct shape *shape)
{
    for (int c = 0; c < placement->cell_count; c++)
        if (!box_is_run(placement->cells[c].box, shape))
            return false;
    return true;
}

int slabs_idlest(const struct slabs *slabs, const struct group *group, const struct cell *cell)
{
    const uint32_t *ranks = group->members.ranks;
    int best = -1;
    for (int i = 0; i < (cell ? cell->count : group->members.count); i++) {
        int member = cell ? cell->members[i] : i;
        if (slabs->has_files[ranks[member]] &&
            (best < 0 || slabs->load[ranks[member]] < slabs->load[ranks[best]]))
            best = member;
    }
    return best;
}

struct slab slabs_next(struct slabs *slabs, const struct group *group, const struct shape *shape,
                       int64_t start, int64_t end, int64_t element_bytes)
{
    int64_t limit = slabs->builder->planner->scratch_bytes / 2;
    struct slab slab = {.box = box_of_run(shape, start, min64(end - start, limit / element_bytes)),
                        .rank = group->members.ranks[slabs_idlest(slabs, group, NULL)]};
    int64_t bytes = box_volume(&slab.box) * element_bytes;
    slab.crowded = slabs->held[slab.rank] + bytes > limit;
    if (slab.crowded)
        memset(slabs->held, 0, slabs->builder->planner->world->rank_count * sizeof *slabs->held);
    slabs->held[slab.rank] += bytes;
    slabs->load[slab.rank] += bytes;
    return slab;
}
