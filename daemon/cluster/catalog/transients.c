#include "daemon/cluster/catalog/transients.h"

#include "daemon/cluster/catalog/shards.h"
#include "daemon/cluster/membership/groups.h"
#include "daemon/planner/checkpoint/rebuild.h"

void transient_adopt(struct cluster *cluster, struct resident *transient,
                     const struct resident *value, const bool *wanted)
{
    int size = transient->layout.placement->size;
    transient->is_transient = true;
    if (value && size == value->layout.placement->size)
        transient->id = value->id;
    for (int member = 0; member < size; member++)
        shard_set_missing(cluster, transient, member, !wanted || !wanted[member]);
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
 * copies. So a stray stays until the disk names the spare. It also stays while the spare is down,
 * since that may have lost its shard. This is asked again when the spare registers, which has the
 * ranks written. */
static void stray_release_if_needless(struct cluster *cluster, struct resident *value, int member)
{
    struct shard_state *shard = &value->shards[member];
    if (!shard->stray || shard->is_missing || cluster->journal.members != JOURNALING_NONE ||
        !cluster->ranks[value->layout.group->members.ranks[member]]->peer)
        return;
    resident_release(cluster, shard->stray);
    shard->stray = NULL;
    resident_note_change(cluster, value);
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

#define SWAP(a, b)                                                                                 \
    do {                                                                                           \
        __typeof__(a) kept = (a);                                                                  \
        (a) = (b);                                                                                 \
        (b) = kept;                                                                                \
    } while (0)

static void exchange_shard(struct cluster *cluster, struct resident *transient,
                           struct resident *value, int member)
{
    struct shard_state *own = &value->shards[member];
    struct shard_state *other = &transient->shards[member];
    int change = other->is_missing - own->is_missing;
    value->missing_count += change;
    transient->missing_count -= change;
    SWAP(own->is_missing, other->is_missing);
    own->is_inherited = own->is_missing;
    /* A stray on a rank that is up is worth more than one on the rank that has just gone. */
    if (change <= 0 || shard_holder(cluster, value, member, true) != NO_RANK)
        return;
    resident_note_change(cluster, value);
    resident_release(cluster, own->stray);
    own->stray = resident_hold(transient);
}

/* Each shard stays with its rank throughout, so no rank's memory changes. */
void transient_exchange(struct cluster *cluster, struct resident *transient, struct resident *value)
{
    const uint32_t *old_ranks = value->layout.group->members.ranks;
    const uint32_t *new_ranks = transient->layout.group->members.ranks;
    value->missing_since = resident_troubled_since(cluster, value);
    if (transient->id == value->id) {
        for (int member = 0; member < value->layout.placement->size; member++)
            if (old_ranks[member] != new_ranks[member] || !transient->shards[member].is_missing)
                exchange_shard(cluster, transient, value, member);
        SWAP(value->layout.group, transient->layout.group);
        for (int member = 0; member < value->layout.placement->size; member++)
            stray_release_if_needless(cluster, value, member);
    } else {
        SWAP(value->id, transient->id);
        SWAP(value->layout, transient->layout);
        SWAP(value->arena, transient->arena);
        SWAP(value->shards, transient->shards);
        SWAP(value->missing_count, transient->missing_count);
        SWAP(value->full_placement, transient->full_placement);
        for (int member = 0; member < value->layout.placement->size; member++)
            value->shards[member].is_inherited = value->shards[member].is_missing;
    }
    value->fingerprint = layout_fingerprint(&value->layout);
    resident_note_trouble(value, NULL);
    cluster->next_rebuild = cluster->now;
}
