/* A group that gets other ranks is replaced by a new one, which takes its name and its jobs. */
#include "daemon/cluster/repair.h"

bool group_set_full(struct cluster *cluster, struct group_entry *group, struct rank_list ranks,
                    struct mesh mesh)
{
    const struct rank_list *members = &group->group.members;
    uint32_t *kept = ARENA_ARRAY(&group->arena, uint32_t, ranks.count);
    int count = 0;
    int matched = 0;
    struct rank_set seen = {0};
    for (int i = 0; i < ranks.count; i++) {
        if (ranks.ranks[i] >= MAX_RANKS || !cluster->ranks[ranks.ranks[i]] ||
            rank_set_has(&seen, ranks.ranks[i]))
            continue;
        rank_set_add(&seen, ranks.ranks[i]);
        kept[count++] = ranks.ranks[i];
        matched += matched < members->count && members->ranks[matched] == ranks.ranks[i];
    }
    group->full = (struct rank_list){count, kept};
    group->full_mesh = count == ranks.count ? mesh : (struct mesh){1, {count}};
    return matched == members->count;
}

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
    cluster->journal.members = SAVING_DUE;
    cluster->default_is_stale = cluster->queue_changed = true;
}

const struct group_entry *group_with_rank(const struct cluster *cluster, const struct rank *rank)
{
    const struct group_entry *group = cluster->groups;
    while (group && !rank_set_has(&group->ranks, rank->number))
        group = group->next;
    return group;
}
