/* Strays are the shards that a replaced rank may still have. They are part of a value's record, so
 * that a later daemon does not have that rank free the only copies when it returns. */
#include "daemon/cluster/repair.h"

bool shard_has_stray(const struct resident *value, int member)
{
    const struct resident *stray = value->shards[member].stray;
    return stray && !stray->shards[member].is_missing;
}

static uint32_t stray_rank(const struct resident *value, int member)
{
    return value->shards[member].stray->layout.group->members.ranks[member];
}

void strays_save(struct arena *arena, const struct resident *value, Wire__SavedTensor *saved)
{
    const struct resident *next = value->successor;
    for (int member = 0; member < value->layout.placement->size; member++) {
        bool is_replaced = next && (next->id != value->id || !next->shards[member].is_missing);
        if (is_replaced || !shard_has_stray(value, member))
            continue;
        Wire__Stray *stray = WIRE_NEW(arena, wire__stray);
        stray->member = member;
        stray->rank = stray_rank(value, member);
        *ARENA_APPEND(arena, saved->strays, saved->n_strays) = stray;
    }
}

static void restore_stray(struct cluster *cluster, struct resident *value, const Wire__Stray *saved)
{
    const struct rank_list *members = &value->layout.group->members;
    if (saved->member >= (uint32_t)members->count || value->shards[saved->member].stray)
        return;
    uint32_t *ranks = arena_copy(cluster->arena, members->ranks, members->count * sizeof *ranks);
    ranks[saved->member] = saved->rank;
    struct error removed;
    struct group_entry *group = group_of_ranks(cluster, ranks, members->count, &removed);
    if (!group)
        return;
    struct layout layout = value->layout;
    layout.group = &group->group;
    bool *held = ARENA_ARRAY(cluster->arena, bool, members->count);
    held[saved->member] = true;
    struct resident *stray = value->shards[saved->member].stray = resident_create(cluster, &layout);
    transient_adopt(cluster, stray, value, held);
    group_release(group);
}

/* No shard is called missing until its rank has registered, since the record may be older than a
 * rebuild. */
void strays_restore(struct cluster *cluster, struct resident *value, const Wire__SavedTensor *saved)
{
    for (size_t i = 0; i < saved->n_strays; i++)
        restore_stray(cluster, value, saved->strays[i]);
}

/* A daemon that starts from a disk which still names the replaced rank has the spare free its
 * copies. So a stray stays until the disk names the spare. A rank that is down may have lost its
 * shard, and the members are written again when it registers. */
void stray_release_if_needless(struct cluster *cluster, struct resident *value, int member)
{
    struct shard_state *shard = &value->shards[member];
    if (!shard->stray || shard->is_missing || cluster->journal.members != SAVING_NONE ||
        !cluster->ranks[value->layout.group->members.ranks[member]]->peer)
        return;
    resident_release(cluster, shard->stray);
    shard->stray = NULL;
    journal_note_value(cluster, value);
}

void strays_release_needless(struct cluster *cluster)
{
    for (struct resident *value = cluster->residents; value; value = value->next)
        for (int member = 0; !value->is_transient && member < value->layout.placement->size;
             member++)
            stray_release_if_needless(cluster, value, member);
}

const struct resident *strays_find_owner(const struct cluster *cluster, const struct rank *rank)
{
    for (const struct resident *value = cluster->residents; value; value = value->next)
        for (int member = 0; !value->is_transient && member < value->layout.placement->size;
             member++)
            if (shard_has_stray(value, member) && stray_rank(value, member) == rank->number)
                return value;
    return NULL;
}
