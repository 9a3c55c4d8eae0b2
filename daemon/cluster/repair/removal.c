#include "daemon/cluster/repair/removal.h"

#include "daemon/cluster/catalog/name_table.h"
#include "daemon/cluster/catalog/shards.h"
#include "daemon/cluster/catalog/transients.h"
#include "daemon/cluster/jobs/jobs.h"

bool rank_check_removable(const struct cluster *cluster, const struct rank *rank,
                          struct error *error)
{
    const struct group_entry *group = group_with_rank(cluster, rank);
    if (rank->peer)
        return fail(error, ERROR_INVALID, "%s is running; drain the node and stop its agents first",
                    rank_label(rank).text);
    if (group)
        return fail(error, ERROR_INVALID, "%s is a member of group \"%s\"; drain the node first",
                    rank_label(rank).text, group->group.name);
    const struct resident *owner = rank->has_left ? NULL : strays_find_owner(cluster, rank);
    if (owner)
        return fail(
            error, ERROR_UNAVAILABLE,
            "%s may still have a shard that %s lacks; start that agent again, or delete the "
            "tensor",
            rank_label(rank).text, resident_label(cluster, owner));
    bool is_used = rank->run_count > 0;
    for (const struct resident *value = cluster->residents; value; value = value->next)
        is_used |= !value->is_transient && rank_set_has(resident_ranks(value), rank->number);
    for (const struct job *job = cluster->active; job; job = job->next)
        is_used |= job->group && rank_set_has(&job->group->ranks, rank->number);
    return !is_used || fail(error, ERROR_BUSY,
                            "a job, or a result that has not been released, still refers to %s",
                            rank_label(rank).text);
}

/* The agent may start again while the removal is being written, and then the rank stays. */
bool rank_is_leaving(const struct cluster *cluster, const struct rank *rank)
{
    struct error reason;
    return rank->next_role && rank->next_role->removed &&
           rank_check_removable(cluster, rank, &reason);
}

void rank_remove(struct cluster *cluster, struct rank *rank)
{
    shards_lose(cluster, rank, NULL, 0);
    rank_forget(cluster, rank);
    for (struct group_entry *group = cluster->groups; group; group = group->next)
        group_set_full(cluster, group, group->full, group->full_mesh);
}
