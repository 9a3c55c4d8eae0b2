/* Runs that overwrite the values which they replace.
 *
 * Such a run has its ranks to itself, so that no other job's failure can undo it. An agent forgets
 * a value just before it first writes to it, so what it still holds is whole. If the run is undone,
 * its donated values are in doubt until each rank has said which of them it holds. */
#include "daemon/cluster/repair.h"

bool survey_is_unshared(struct survey *survey, const char *name, enum scope scope)
{
    const struct resident *value = survey_find(survey, name, scope);
    /* Runs hold it too. The job waits for them, and asks again. */
    return value->references == 1 ||
           has_run_within(survey->cluster, &group_entry_of(value->layout.group)->ranks);
}

const char *donation_obstacle(const struct cluster *cluster, const struct plan *plan,
                              struct resident *const *found, const struct rank_set *footprint)
{
    for (size_t i = 0; i < plan->lookup_count; i++)
        if (plan->lookups[i].read && found[i] && resident_is_doubted(cluster, found[i]))
            return DOUBT_OBSTACLE;
    for (const struct run *run = cluster->runs; run; run = run->next) {
        if (plan->overwrites && rank_sets_meet(&run->footprint, footprint))
            return "earlier jobs on its ranks, since it donates";
        if (run->prepared->plan->overwrites && rank_sets_meet(&run->footprint, footprint))
            return "an earlier job that donates";
    }
    return NULL;
}

void donations_doubt(struct cluster *cluster, const struct run *run)
{
    const struct plan *plan = run->prepared->plan;
    for (size_t i = 0; i < plan->lookup_count; i++) {
        if (plan->lookups[i].donation != DONATION_TAKEN)
            continue;
        struct resident *value = run->found[i];
        const struct rank_list *members = &value->layout.group->members;
        if (value->missing_count == 0)
            value->missing_since = cluster->now;
        for (int member = 0; member < members->count; member++)
            if (resident_is_held_by(value, cluster->ranks[members->ranks[member]]))
                rank_set_add(&value->doubters, members->ranks[member]);
    }
}

uint64_t *donations_doubted(struct cluster *cluster, const struct rank *rank, size_t *count)
{
    uint64_t *ids = NULL;
    *count = 0;
    for (const struct resident *value = cluster->residents; value; value = value->next)
        if (rank_set_has(&value->doubters, rank->number))
            *ARENA_APPEND(cluster->arena, ids, *count) = value->id;
    return ids;
}

bool resident_is_doubted(const struct cluster *cluster, const struct resident *value)
{
    const struct rank_list *members = &value->layout.group->members;
    if (!rank_sets_meet(&value->doubters, &group_entry_of(value->layout.group)->ranks))
        return false;
    for (int member = 0; member < members->count; member++)
        if (rank_set_has(&value->doubters, members->ranks[member]) &&
            cluster->ranks[members->ranks[member]]->peer)
            return true;
    return false;
}

void donations_take_census(struct cluster *cluster, struct rank *rank, Wire__Census *census)
{
    /* What an old one calls missing may have been rebuilt since. */
    if (census->number <= rank->last_census)
        return;
    rank->last_census = census->number;
    ids_sort(census->held, census->n_held);
    ids_sort(census->missing, census->n_missing);
    for (struct resident *value = cluster->residents; value; value = value->next) {
        bool is_missing = ids_have(census->missing, census->n_missing, value->id);
        if (is_missing || ids_have(census->held, census->n_held, value->id))
            rank_set_remove(&value->doubters, rank->number);
        if (!is_missing || !resident_is_held_by(value, rank))
            continue;
        int member = group_member(value->layout.group, rank->number);
        shard_set_missing(cluster, value, member, true);
        value->shards[member].was_overwritten = true;
    }
    cluster->next_rebuild = cluster->now;
    cluster->queue_changed = true;
}
