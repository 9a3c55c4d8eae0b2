#include "daemon/cluster/membership/groups.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

struct group_entry *group_entry_of(const struct group *group)
{
    return (struct group_entry *)group;
}

static void free_if_unused(struct group_entry *group)
{
    if (group->references > 0 || group->pins > 0)
        return;
    arena_free(&group->arena);
    free(group);
}

void group_release(struct group_entry *group)
{
    if (!group)
        return;
    group->references--;
    free_if_unused(group);
}

void group_unpin(struct group_entry *group)
{
    group->pins--;
    free_if_unused(group);
}

struct group_entry *group_named(struct cluster *cluster, const char *name)
{
    struct group_entry *group = cluster->groups;
    while (group && strcmp(group->group.name, name) != 0)
        group = group->next;
    return group;
}

void group_unlist(struct cluster *cluster, struct group_entry *group)
{
    DL_DELETE(cluster->groups, group);
    cluster->generation++;
    cluster->journal.members = JOURNALING_DUE;
    group_release(group);
}

void group_list(struct cluster *cluster, struct group_entry *group)
{
    DL_APPEND(cluster->groups, group);
    cluster->generation++;
    cluster->journal.members = JOURNALING_DUE;
}

static bool check_ranks(struct cluster *cluster, const uint32_t *ranks, size_t count,
                        struct rank_set *set, struct error *error)
{
    for (size_t i = 0; i < count; i++) {
        if (ranks[i] >= MAX_RANKS || !cluster->ranks[ranks[i]])
            return fail(error, ERROR_NOT_FOUND, "there is no rank %u; status lists the ranks",
                        ranks[i]);
        if (rank_set_has(set, ranks[i]))
            return fail(error, ERROR_INVALID, "rank %u is listed twice", ranks[i]);
        rank_set_add(set, ranks[i]);
        const struct rank *first = cluster->ranks[ranks[0]];
        if (rank_is_gpu(cluster->ranks[ranks[i]]) != rank_is_gpu(first))
            return fail(error, ERROR_INVALID, "a group has one back end, but %s and %s differ",
                        rank_label(first).text, rank_label(cluster->ranks[ranks[i]]).text);
    }
    return count > 0 || fail(error, ERROR_INVALID, "a group needs at least one rank");
}

struct group_entry *group_of_ranks(struct cluster *cluster, const uint32_t *ranks, size_t count,
                                   struct error *error)
{
    struct rank_set set = {0};
    if (!check_ranks(cluster, ranks, count, &set, error))
        return NULL;
    struct group_entry *entry = heap_allocate(1, sizeof *entry);
    entry->id = cluster->next_id++;
    entry->ranks = set;
    entry->references = 1;
    entry->group = (struct group){
        .name = "",
        .members = {(int)count, arena_copy(&entry->arena, ranks, count * sizeof *ranks)},
        .mesh = {1, {(int)count}},
        .on_gpus = rank_is_gpu(cluster->ranks[ranks[0]]),
    };
    entry->full = entry->group.members;
    entry->full_mesh = entry->group.mesh;
    return entry;
}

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

const struct group_entry *group_with_rank(const struct cluster *cluster, const struct rank *rank)
{
    const struct group_entry *group = cluster->groups;
    while (group && !rank_set_has(&group->ranks, rank->number))
        group = group->next;
    return group;
}

uint32_t *ready_ranks(struct cluster *cluster, bool gpus, size_t *count)
{
    uint32_t *ranks = ARENA_ARRAY(cluster->arena, uint32_t, cluster->rank_count);
    *count = 0;
    for (int number = 0; number < cluster->rank_count; number++) {
        const struct rank *rank = cluster->ranks[number];
        if (rank && rank->peer && !rank->role.spare && !rank->role.drained &&
            !rank->is_changing_role && rank_is_gpu(rank) == gpus)
            ranks[(*count)++] = number;
    }
    return ranks;
}

void groups_refresh_default(struct cluster *cluster)
{
    struct group_entry *old = cluster->default_is_stale ? group_named(cluster, "default") : NULL;
    /* After a restart, the group must not shrink to the ranks that were first to reconnect. */
    if (!cluster->default_is_stale || (old && (!old->automatic || old->resident_count > 0 ||
                                               old->job_count > 0 || cluster->awaited_until)))
        return;
    cluster->default_is_stale = false;
    size_t count;
    const uint32_t *ranks = ready_ranks(cluster, true, &count);
    if (count == 0)
        ranks = ready_ranks(cluster, false, &count);
    if (old && (size_t)old->group.members.count == count &&
        memcmp(old->group.members.ranks, ranks, count * sizeof *ranks) == 0)
        return;
    if (old)
        group_unlist(cluster, old);
    struct error none;
    struct group_entry *group = group_of_ranks(cluster, ranks, count, &none);
    if (group) {
        group->automatic = true;
        group->group.name = "default";
        group_list(cluster, group);
    }
}

void group_explain_absence(const struct suggestion *suggestion, struct error *error)
{
    if (strcmp(suggestion->wanted, "default") == 0) {
        error_set(error, ERROR_UNAVAILABLE,
                  "no rank is ready; start a tshard-agent for each device");
    } else {
        error_set(error, ERROR_NOT_FOUND, "there is no group \"%s\"", suggestion->wanted);
        suggestion_fail(suggestion, error);
    }
}

struct group_entry *group_find(struct cluster *cluster, const char *name, struct error *error)
{
    struct group_entry *group = group_named(cluster, name);
    if (group)
        return group;
    struct suggestion suggestion = {.wanted = name};
    DL_FOREACH (cluster->groups, group)
        suggestion_offer(&suggestion, group->group.name);
    group_explain_absence(&suggestion, error);
    return NULL;
}

struct rank_list rank_list_of(struct cluster *cluster, const struct rank_set *set,
                              const struct group_entry *group)
{
    if (rank_sets_equal(set, &group->ranks))
        return group->group.members;
    uint32_t *ranks = ARENA_ARRAY(cluster->arena, uint32_t, cluster->rank_count);
    struct rank_list list = {.ranks = ranks};
    for (int rank = 0; rank < cluster->rank_count; rank++)
        if (rank_set_has(set, rank))
            ranks[list.count++] = rank;
    return list;
}

void groups_destroy(struct cluster *cluster)
{
    while (cluster->groups)
        group_unlist(cluster, cluster->groups);
}
