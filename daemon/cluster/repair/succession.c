#include "daemon/cluster/repair/succession.h"

#include <utlist.h>

#include "daemon/cluster/jobs/jobs.h"
#include "daemon/planner/checkpoint/rebuild.h"

struct group_entry *group_plan_successor(struct cluster *cluster, const struct group_entry *old,
                                         const int *stand_ins, const struct rank_set *absent,
                                         struct error *error)
{
    uint32_t *full = ARENA_ARRAY(cluster->arena, uint32_t, old->full.count);
    uint32_t *members = ARENA_ARRAY(cluster->arena, uint32_t, old->full.count);
    int count = 0;
    for (int i = 0; i < old->full.count; i++) {
        uint32_t rank = old->full.ranks[i];
        full[i] = stand_ins[rank] == NO_RANK ? rank : (uint32_t)stand_ins[rank];
        if (!rank_set_has(absent, full[i]))
            members[count++] = full[i];
    }
    if (count == 0) {
        error_set(error, ERROR_INVALID,
                  "group \"%s\" would have no rank left; start a spare (tshard-agent --spare) on "
                  "another node",
                  old->group.name);
        return NULL;
    }
    struct group_entry *group = group_of_ranks(cluster, members, count, error);
    if (!group)
        return NULL;
    group->group.name = arena_string(&group->arena, old->group.name);
    group->automatic = old->automatic;
    if (count == old->full.count)
        group->group.mesh = old->full_mesh;
    group_set_full(cluster, group, (struct rank_list){old->full.count, full}, old->full_mesh);
    return group;
}

void group_succeed(struct cluster *cluster, struct group_entry *old, struct group_entry *successor)
{
    for (struct job *job = cluster->active; job; job = job->next) {
        if (job->group != old)
            continue;
        job->group = successor;
        successor->references++;
        successor->job_count++;
        old->references--;
        old->job_count--;
    }
    successor->references++;
    DL_REPLACE_ELEM(cluster->groups, old, successor);
    group_release(old);
    cluster->generation++;
    cluster->journal.members = JOURNALING_DUE;
    cluster->default_is_stale = cluster->queue_changed = true;
}

int *no_stand_ins(struct cluster *cluster)
{
    int *stand_ins = ARENA_ARRAY(cluster->arena, int, cluster->rank_count);
    for (int number = 0; number < cluster->rank_count; number++)
        stand_ins[number] = NO_RANK;
    return stand_ins;
}
