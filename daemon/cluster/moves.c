/* What becomes of a group's values when a drain or an undrain replaces the group. */
#include "daemon/cluster/repair.h"

struct held_count {
    const struct resident *value;
    int count;
    UT_hash_handle hh;
};

/* How many of each value's references are from results. */
static struct held_count *count_results(struct cluster *cluster)
{
    struct held_count *table = NULL;
    for (const struct job *job = cluster->jobs; job; job = job->hh.next) {
        for (size_t i = 0; i < job->held_count; i++) {
            struct held_count *entry;
            HASH_FIND_PTR(table, &job->held[i], entry);
            if (!entry) {
                entry = ARENA_NEW(cluster->arena, struct held_count);
                entry->value = job->held[i];
                HASH_ADD_PTR(table, value, entry);
            }
            entry->count++;
        }
    }
    return table;
}

static bool refuse_only_copy(struct cluster *cluster, const struct resident *value,
                             struct error *error)
{
    const char *reason;
    resident_state(cluster, value, &reason);
    return fail(error, ERROR_UNAVAILABLE,
                "%s cannot be moved, as it has no replica and no file, and %s; start that agent "
                "again, or delete the tensor",
                resident_label(cluster, value), reason);
}

/* What no rank can give is left missing, for a rebuild from the file. */
static bool describe_move(struct cluster *cluster, const struct resident *value,
                          struct transplant *move, struct error *error)
{
    const struct placement *placement = value->layout.placement;
    const int *holders = shards_holders(cluster, value, true);
    enum remedy remedy = shards_remedy(value, holders);
    if (remedy == REMEDY_NONE && resident_remedy(cluster, value) != REMEDY_NONE)
        return refuse_only_copy(cluster, value, error);
    if (move->group->members.count != placement->size) {
        move->holders = remedy == REMEDY_REPLICA ? holders : NULL;
        move->placement = value->full_placement ? value->full_placement : placement->text;
        return true;
    }
    bool *wanted = ARENA_ARRAY(cluster->arena, bool, placement->size);
    for (int member = 0; member < placement->size; member++)
        wanted[member] =
            move->group->members.ranks[member] != value->layout.group->members.ranks[member] &&
            placement->shards[member].cell >= 0 && replica_among(placement, holders, member) >= 0;
    move->holders = holders;
    move->wanted = wanted;
    return true;
}

bool group_list_moves(struct cluster *cluster, struct job *job, const struct group_entry *old,
                      const struct group_entry *new, struct transplant **moves, size_t *count,
                      struct error *error)
{
    struct held_count *results = count_results(cluster);
    struct rank_set ranks = {0};
    for (int member = 0; member < new->group.members.count; member++)
        if (!rank_set_has(&old->ranks, new->group.members.ranks[member]))
            rank_set_add(&ranks, new->group.members.ranks[member]);
    size_t first = *count;
    bool possible = true;
    for (struct resident *value = cluster->residents; value && possible; value = value->next) {
        const struct held_count *held;
        HASH_FIND_PTR(results, &value, held);
        if (value->is_transient || value->layout.group != &old->group ||
            (held && held->count == value->references))
            continue;
        struct transplant *move = ARENA_APPEND(cluster->arena, *moves, *count);
        *move = (struct transplant){job_hold_value(cluster, job, value), &new->group};
        possible = describe_move(cluster, value, move, error);
        for (int member = 0; move->wanted && move->holders && member < old->group.members.count;
             member++)
            if (move->holders[member] != NO_RANK)
                rank_set_add(&ranks, move->holders[member]);
    }
    HASH_CLEAR(hh, results);
    const struct rank_list list = rank_list_of(cluster, &ranks, new);
    for (size_t i = first; i < *count; i++)
        (*moves)[i].ranks = list;
    return possible;
}

void move_adopt(struct cluster *cluster, struct resident *transient, const struct resident *value,
                const struct transplant *move)
{
    const struct group_entry *group = group_entry_of(move->group);
    int size = move->group->members.count;
    bool *all = ARENA_ARRAY(cluster->arena, bool, size);
    for (int member = 0; member < size; member++)
        all[member] = move->holders != NULL;
    transient_adopt(cluster, transient, value, move->wanted ? move->wanted : all);
    const char *full = move->wanted ? value->full_placement : move->placement;
    if (full && size < group->full.count)
        transient->full_placement = arena_string(&transient->arena, full);
}

void moves_keep_results(struct cluster *cluster)
{
    for (struct job *job = cluster->jobs; job; job = job->hh.next) {
        size_t count = job->held_count;
        if (count == 0)
            continue;
        cluster->held_bytes -= job->result_arena.bytes;
        for (size_t i = 0; i < count; i++) {
            struct resident *successor = resident_hold(job->held[i]->successor);
            if (successor)
                *ARENA_APPEND(&job->result_arena, job->held, job->held_count) = successor;
        }
        cluster->held_bytes += job->result_arena.bytes;
    }
}
