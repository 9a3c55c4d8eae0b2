/* Which shards of a value exist, and so whether it is ready, can be rebuilt, or is lost. */
#include <stdlib.h>

#include "daemon/cluster/origins.h"
#include "daemon/cluster/repair.h"

static struct rank *rank_of(const struct cluster *cluster, const struct resident *value, int member)
{
    return cluster->ranks[value->layout.group->members.ranks[member]];
}

void shard_set_missing(struct cluster *cluster, struct resident *value, int member, bool missing)
{
    int64_t bytes = layout_shard_bytes(&value->layout, member);
    if (bytes == 0 || value->shards[member].is_missing == missing)
        return;
    struct rank *rank = rank_of(cluster, value, member);
    if (value->missing_count == 0)
        value->missing_since = rank->peer ? cluster->now : rank->state_since;
    value->shards[member].is_missing = missing;
    value->missing_count += missing ? 1 : -1;
    rank->memory_used += missing ? -bytes : bytes;
}

bool resident_is_held_by(const struct resident *value, const struct rank *rank)
{
    return resident_is_on(value, rank) &&
           !value->shards[group_member_of(value->layout.group, rank->number)].is_missing;
}

static int compare_ids(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

void ids_sort(uint64_t *ids, size_t count)
{
    if (count > 0)
        qsort(ids, count, sizeof *ids, compare_ids);
}

bool ids_have(const uint64_t *sorted, size_t count, uint64_t id)
{
    return count > 0 && bsearch(&id, sorted, count, sizeof id, compare_ids);
}

void shards_lose(struct cluster *cluster, const struct rank *rank, const uint64_t *held,
                 size_t held_count)
{
    uint64_t *ids = arena_copy(cluster->arena, held, held_count * sizeof *held);
    ids_sort(ids, held_count);
    size_t count = 0;
    for (struct resident *value = cluster->residents; value; value = value->next) {
        if (resident_is_held_by(value, rank) && !ids_have(ids, held_count, value->id)) {
            shard_set_missing(cluster, value, group_member_of(value->layout.group, rank->number),
                              true);
            count += !value->is_transient;
        }
    }
    if (count > 0)
        log_event(LOG_WARNING, "%s has lost its shards of %zu values", rank_label(rank).text,
                  count);
}

static int holder_of(const struct cluster *cluster, const struct resident *value, int member,
                     bool only_up)
{
    const struct shard_state *shard = &value->shards[member];
    /* A rank that was replaced is not counted on to return. */
    if (shard->is_missing)
        return shard->stray ? holder_of(cluster, shard->stray, member, true) : NO_RANK;
    const struct rank *rank = rank_of(cluster, value, member);
    return rank->peer || !only_up ? (int)rank->number : NO_RANK;
}

int *shards_holders(struct cluster *cluster, const struct resident *value, bool only_up)
{
    int *holders = ARENA_ARRAY(cluster->arena, int, value->layout.placement->size);
    for (int member = 0; member < value->layout.placement->size; member++)
        holders[member] = holder_of(cluster, value, member, only_up);
    return holders;
}

/* The first member whose shard no holder has, or -1. */
static int first_without_replica(const struct resident *value, const int *holders)
{
    const struct placement *placement = value->layout.placement;
    for (int member = 0; member < placement->size; member++)
        if (placement->shards[member].cell >= 0 && replica_among(placement, holders, member) < 0)
            return member;
    return -1;
}

enum remedy shards_remedy(const struct resident *value, const int *holders)
{
    if (first_without_replica(value, holders) < 0)
        return REMEDY_REPLICA;
    return resident_has_origins(value) && !value->rebuild.files_have_failed ? REMEDY_FILE
                                                                            : REMEDY_NONE;
}

enum remedy resident_remedy(struct cluster *cluster, const struct resident *value)
{
    return value->missing_count == 0 ? REMEDY_NOT_NEEDED
                                     : shards_remedy(value, shards_holders(cluster, value, false));
}

/* A rebuild needs every member; reading needs only those that have a shard. */
static const struct rank *first_down(const struct cluster *cluster, const struct resident *value)
{
    for (int member = 0; member < value->layout.placement->size; member++) {
        const struct rank *rank = rank_of(cluster, value, member);
        if (!rank->peer &&
            (value->missing_count > 0 || layout_shard_bytes(&value->layout, member) > 0))
            return rank;
    }
    return NULL;
}

bool resident_can_rebuild(struct cluster *cluster, const struct resident *value)
{
    return value->missing_count > 0 && !value->is_transient &&
           cluster->now >= value->rebuild.not_before && !first_down(cluster, value) &&
           (resident_has_origins(value) || resident_remedy(cluster, value) != REMEDY_NONE);
}

bool resident_is_past_saving(const struct resident *value)
{
    const struct placement *placement = value->layout.placement;
    int holders[MAX_RANKS];
    bool has_any = false;
    for (int member = 0; member < placement->size; member++) {
        bool may_exist = !value->shards[member].is_missing || shard_has_stray(value, member);
        holders[member] = may_exist ? member : NO_RANK;
        has_any |= may_exist && placement->shards[member].cell >= 0;
    }
    bool files_can_complete = resident_has_origins(value) && !placement->partial;
    return !has_any || (!files_can_complete && first_without_replica(value, holders) >= 0);
}

static const char *why_lost(struct cluster *cluster, const struct resident *value)
{
    int member = first_without_replica(value, shards_holders(cluster, value, false));
    const struct shard_state *shard = &value->shards[member];
    const struct rank *rank = rank_of(cluster, value, member);
    const struct rank_label label = rank_label(rank);
    const char *what;
    if (shard->is_inherited)
        what = arena_format(cluster->arena, "its shard went with the rank that %s took over from",
                            label.text);
    else
        what =
            arena_format(cluster->arena, "its shard on %s went when that agent exited", label.text);
    if (!value->rebuild.files_have_failed)
        return arena_format(cluster->arena, "%s, and it has no replica and no file", what);
    return arena_format(cluster->arena, "%s, and no file can bring it back: %s", what,
                        value->rebuild.trouble);
}

const char *resident_state(struct cluster *cluster, const struct resident *value,
                           const char **reason)
{
    enum remedy remedy = resident_remedy(cluster, value);
    const struct rank *down = first_down(cluster, value);
    *reason = "";
    if (remedy == REMEDY_NONE) {
        *reason = why_lost(cluster, value);
        return "lost";
    }
    if (down)
        *reason = arena_format(cluster->arena, "%s %s", rank_label(down).text, down->reason);
    else if (remedy == REMEDY_NOT_NEEDED)
        return "ready";
    else if (cluster->now < value->rebuild.not_before)
        *reason =
            arena_format(cluster->arena, "its rebuild has failed, and will be tried again: %s",
                         value->rebuild.trouble);
    else
        *reason = remedy == REMEDY_FILE ? "it is being rebuilt from its file"
                                        : "it is being rebuilt from a replica";
    return "unavailable";
}

int64_t resident_troubled_since(const struct cluster *cluster, const struct resident *value)
{
    const struct rank *down = first_down(cluster, value);
    bool is_whole = value->missing_count == 0;
    return min64(down ? down->state_since : cluster->now,
                 is_whole ? cluster->now : value->missing_since);
}

bool survey_check(struct survey *survey, struct resident *value, const char *name,
                  struct error *error)
{
    struct cluster *cluster = survey->cluster;
    const char *reason;
    const char *state = resident_state(cluster, value, &reason);
    if (!*reason)
        return true;
    rebuild_request(cluster, value, survey->job);
    if (resident_can_rebuild(cluster, value))
        survey->obstacle = "a tensor to be rebuilt";
    bool lost = resident_remedy(cluster, value) == REMEDY_NONE;
    return fail(error, lost ? ERROR_LOST : ERROR_UNAVAILABLE, "\"%s\" is %s: %s%s", name, state,
                reason, lost ? "; load or put it again" : "");
}

const char *resident_label(const struct cluster *cluster, const struct resident *value)
{
    const struct name_entry *entry = cluster->stored;
    while (entry && entry->committed != value)
        entry = entry->hh.next;
    return entry ? arena_format(cluster->arena, "\"%s\"", entry->name)
                 : "a kept tensor or a result";
}

void resident_note_trouble(struct resident *value, const char *why)
{
    free(value->rebuild.trouble);
    value->rebuild.trouble = why ? heap_string(why) : NULL;
    if (!why)
        value->rebuild = (struct rebuild_state){.job = value->rebuild.job};
}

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
    if (change <= 0 || holder_of(cluster, value, member, true) != NO_RANK)
        return;
    journal_note_value(cluster, value);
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
