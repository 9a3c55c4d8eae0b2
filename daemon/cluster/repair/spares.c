#include "daemon/cluster/repair/spares.h"

#include "daemon/cluster/catalog/name_table.h"
#include "daemon/cluster/catalog/shards.h"
#include "daemon/cluster/catalog/transients.h"
#include "daemon/cluster/membership/standing.h"
#include "daemon/cluster/queue/endings.h"
#include "daemon/cluster/repair/succession.h"
#include "daemon/planner/checkpoint/rebuild.h"
#include "proto/base/log.h"
#include "proto/base/units.h"

enum {
    /* An agent that is restarted at once keeps its place. */
    GRACE_MS = 1500,
    FIRST_RETRY_MS = 1000,
    MAX_DOUBLINGS = 6,
};

bool rank_is_spare(const struct cluster *cluster, const struct rank *rank)
{
    return rank->role.spare && !rank->role.drained && !group_with_rank(cluster, rank);
}

static int64_t bytes_due(const struct cluster *cluster, const struct rank *rank)
{
    int64_t bytes = 0;
    for (const struct resident *value = cluster->residents; value; value = value->next)
        if (!value->is_transient && resident_is_on(value, rank))
            bytes += layout_shard_bytes(&value->layout,
                                        group_member_of(value->layout.group, rank->number));
    return bytes;
}

/* A spare must be empty: a shard that it had as another member would have the id of a new one. */
struct rank *spare_for(struct cluster *cluster, const struct rank *rank,
                       const struct rank_set *excluded)
{
    for (int number = 0; number < cluster->rank_count; number++) {
        struct rank *spare = cluster->ranks[number];
        if (spare && spare->peer && !rank_set_has(excluded, number) &&
            rank_is_spare(cluster, spare) && rank_is_gpu(spare) == rank_is_gpu(rank) &&
            spare->memory_used == 0 &&
            rank_memory_free(cluster, spare, 0) >= bytes_due(cluster, rank))
            return spare;
    }
    return NULL;
}

static bool is_overdue(const struct cluster *cluster, const struct rank *rank)
{
    int64_t since =
        rank->has_left
            ? rank->state_since
            : max64(rank->state_since, rank->last_heard + cluster->options.heartbeat_timeout_ms);
    return !rank->peer && cluster->now - since >= GRACE_MS;
}

/* Whether a group needs the rank. `default` lets go of a dead one while it holds nothing. */
static bool is_missed(const struct cluster *cluster, const struct rank *rank)
{
    for (const struct group_entry *group = cluster->groups; group; group = group->next)
        if (rank_set_has(&group->ranks, rank->number) &&
            (!group->automatic || group->resident_count > 0))
            return true;
    return false;
}

/* A value that keeps a silent rank from being replaced, whatever the files hold; NULL if none. */
static const struct resident *only_copy_on(struct cluster *cluster, const struct rank *rank)
{
    if (rank->has_left)
        return NULL;
    for (const struct resident *value = cluster->residents; value; value = value->next)
        if (!value->is_transient && resident_is_held_by(value, rank) &&
            !resident_has_origins(value) && !resident_is_past_saving(value) &&
            replica_among(value->layout.placement, shards_holders(cluster, value, true),
                          group_member_of(value->layout.group, rank->number)) < 0)
            return value;
    return NULL;
}

const char *spare_obstacle(struct cluster *cluster, const struct rank *rank)
{
    if (!is_overdue(cluster, rank) || !is_missed(cluster, rank))
        return NULL;
    if (spare_for(cluster, rank, &(struct rank_set){0})) {
        const struct resident *value = only_copy_on(cluster, rank);
        if (!value && !rank->has_left && rank->takeover.failures > 0)
            return rank->takeover.trouble.message;
        return value ? arena_format(cluster->arena,
                                    "it may still have the only copy of %s; start that agent "
                                    "again, or delete the tensor",
                                    resident_label(cluster, value))
                     : NULL;
    }
    for (int number = 0; number < cluster->rank_count; number++) {
        const struct rank *other = cluster->ranks[number];
        if (other && other->peer && rank_is_spare(cluster, other))
            return arena_format(cluster->arena,
                                "none is empty, of its back end, and has room for %s",
                                size_text(bytes_due(cluster, rank)).text);
    }
    return NULL;
}

/* Fails the group's jobs that are past their first phase, as they built on the old ranks. */
static void fail_jobs_under_way(struct cluster *cluster, const struct group_entry *group,
                                const struct rank *rank)
{
    struct error error;
    error_set(&error, ERROR_UNAVAILABLE, "%s %s, and a spare has taken its place",
              rank_label(rank).text, rank->reason);
    for (struct job *job = cluster->active, *next; job; job = next) {
        next = job->next;
        if (job->group == group && job->phase > 0 && !(job->run && job->is_last_phase))
            job_fail(cluster, job, &error);
    }
}

static void replace_in_group(struct cluster *cluster, struct group_entry *old, const int *stand_ins)
{
    struct rank_set absent = {0};
    for (int i = 0; i < old->full.count; i++)
        if (!rank_set_has(&old->ranks, old->full.ranks[i]))
            rank_set_add(&absent, old->full.ranks[i]);
    struct error impossible;
    struct group_entry *group = group_plan_successor(cluster, old, stand_ins, &absent, &impossible);
    for (struct resident *value = cluster->residents; value; value = value->next) {
        if (value->is_transient || value->layout.group != &old->group)
            continue;
        struct layout layout = value->layout;
        layout.group = &group->group;
        struct resident *transient = resident_create(cluster, &layout);
        transient_adopt(cluster, transient, value, NULL);
        transient_exchange(cluster, transient, value);
        resident_release(cluster, transient);
    }
    group_succeed(cluster, old, group);
    group_release(group);
}

static void replace(struct cluster *cluster, struct rank *rank, struct rank *spare)
{
    log_event(LOG_WARNING, "the spare %s takes the place of %s", rank_label(spare).text,
              rank_label(rank).text);
    rank_take_new_seat(cluster, spare);
    int *stand_ins = no_stand_ins(cluster);
    stand_ins[rank->number] = (int)spare->number;
    for (struct group_entry *group = cluster->groups, *next; group; group = next) {
        next = group->next;
        if (!rank_set_has(&group->ranks, rank->number))
            continue;
        fail_jobs_under_way(cluster, group, rank);
        replace_in_group(cluster, group, stand_ins);
    }
    rank->role.spare = true;
    spare->role.spare = false;
    cluster->journal.urgent = true;
}

static bool takeover_is_due(const struct cluster *cluster, const struct rank *rank)
{
    const struct takeover_state *state = &rank->takeover;
    return !state->is_under_way &&
           (cluster->now >= state->not_before || bytes_due(cluster, rank) != state->bytes_due);
}

void spares_note_takeover(struct cluster *cluster, struct rank *rank, const struct error *error)
{
    struct takeover_state *state = &rank->takeover;
    if (!error) {
        *state = (struct takeover_state){0};
        return;
    }
    state->is_under_way = false;
    state->trouble = *error;
    state->not_before = cluster->now + (FIRST_RETRY_MS << min64(state->failures++, MAX_DOUBLINGS));
    state->bytes_due = bytes_due(cluster, rank);
}

/* After a restart, what an agent holds is judged by the groups on disk. So a spare waits until they
 * show it in no group, and until it has itself said that it holds nothing. */
struct rank_set spares_replace_dead(struct cluster *cluster)
{
    struct rank_set silent = {0};
    if (cluster->awaited_until || cluster->journal.members != JOURNALING_NONE ||
        (cluster->node_job && cluster->node_job->run))
        return silent;
    struct rank_set unproven = {0};
    for (int number = 0; number < cluster->rank_count; number++)
        if (cluster->ranks[number] && !cluster->ranks[number]->is_empty)
            rank_set_add(&unproven, number);
    for (int number = 0; number < cluster->rank_count; number++) {
        struct rank *rank = cluster->ranks[number];
        if (!rank || !is_overdue(cluster, rank) || !is_missed(cluster, rank))
            continue;
        struct rank *spare = spare_for(cluster, rank, &unproven);
        if (spare && rank->has_left)
            replace(cluster, rank, spare);
        else if (spare && takeover_is_due(cluster, rank) && !only_copy_on(cluster, rank))
            rank_set_add(&silent, number);
    }
    return silent;
}
