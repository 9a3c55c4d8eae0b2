/* The jobs that the daemon starts by itself, ahead of all others, to make missing shards again.
 *
 * One takes the values of a group that have a replica, or those that need the same file. A run
 * fails as a whole at the first wrong checksum, so the next job only reads the file, to learn which
 * values have changed in it. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/cluster/repair.h"

enum {
    MAX_JOB_VALUES = 4096,
    FIRST_RETRY_MS = 100,
    MAX_DOUBLINGS = 8,
};

struct rebuilding {
    const char *path; /* empty if replicas will do */
    bool has_suspects;
    bool *readers;                    /* by rank, once the members have looked for the file */
    const struct transplant *planned; /* in the arena of the event that planned them */
};

const char *job_hold_value(struct cluster *cluster, struct job *job, struct resident *value)
{
    struct name_entry *entry =
        name_add(&job->values, arena_format(cluster->arena, "%u", HASH_COUNT(job->values)));
    name_commit(cluster, entry, value);
    return entry->name;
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

/* NULL if replicas will do. */
static const Wire__Origin *origin_needed(struct cluster *cluster, const struct resident *value)
{
    return resident_remedy(cluster, value) == REMEDY_FILE ? origin_of(cluster->arena, value) : NULL;
}

static struct job *job_for(struct cluster *cluster, struct group_entry *group, const char *path,
                           uint64_t first_job)
{
    for (struct job *job = cluster->active; job && job->id >= first_job; job = job->next)
        if (job->group == group && HASH_COUNT(job->values) < MAX_JOB_VALUES &&
            strcmp(((struct rebuilding *)job->progress)->path, path) == 0)
            return job;
    struct job *job = job_submit_own(cluster, &rebuild_work, group);
    struct rebuilding *rebuilding = job->progress =
        ARENA_NEW(&job->request_arena, struct rebuilding);
    rebuilding->path = arena_string(&job->request_arena, path);
    job->record.summary = (char *)summary_of(&job->arena, *path ? path : "from replicas");
    return job;
}

void rebuilds_start(struct cluster *cluster)
{
    if (cluster->now < cluster->next_rebuild || cluster->is_stopping)
        return;
    cluster->next_rebuild = INT64_MAX;
    uint64_t first_job = cluster->next_job;
    for (struct resident *value = cluster->residents; value; value = value->next) {
        if (value->rebuild.not_before > cluster->now)
            cluster->next_rebuild = min64(cluster->next_rebuild, value->rebuild.not_before);
        if (value->rebuild.job || !resident_can_rebuild(cluster, value))
            continue;
        const Wire__Origin *origin = origin_needed(cluster, value);
        struct job *job = job_for(cluster, group_entry_of(value->layout.group),
                                  origin ? origin->path : "", first_job);
        job_hold_value(cluster, job, value);
        value->rebuild.job = job;
        ((struct rebuilding *)job->progress)->has_suspects |= origin && value->rebuild.is_suspect;
    }
}

void rebuilds_reconsider(struct cluster *cluster, const struct rank *rank)
{
    for (struct resident *value = cluster->residents; value; value = value->next)
        if (rank_set_has(&group_entry_of(value->layout.group)->ranks, rank->number))
            resident_note_trouble(value, NULL);
    cluster->next_rebuild = cluster->now;
}

static int compare_by_offset(const void *left, const void *right)
{
    const struct transplant *a = left;
    const struct transplant *b = right;
    int64_t first = a->origin ? a->origin->offset : -1;
    int64_t second = b->origin ? b->origin->offset : -1;
    return first != second ? (first > second) - (first < second) : strverscmp(a->name, b->name);
}

/* Those of the job's values that are still its to rebuild: another rank may have died since. */
static struct transplant *list_values(struct cluster *cluster, struct job *job, size_t *count)
{
    const struct rebuilding *rebuilding = job->progress;
    struct transplant *values =
        ARENA_ARRAY(cluster->arena, struct transplant, HASH_COUNT(job->values));
    struct rank_set ranks = job->group->ranks;
    *count = 0;
    for (const struct name_entry *entry = job->values; entry; entry = entry->hh.next) {
        const struct resident *value = entry->committed;
        const Wire__Origin *origin = origin_needed(cluster, value);
        if (value->layout.group != &job->group->group || !resident_can_rebuild(cluster, value) ||
            (origin && strcmp(origin->path, rebuilding->path) != 0))
            continue;
        const int *holders = shards_holders(cluster, value, true);
        bool *wanted = ARENA_ARRAY(cluster->arena, bool, value->layout.placement->size);
        for (int member = 0; member < value->layout.placement->size; member++) {
            wanted[member] = value->shards[member].is_missing;
            if (holders[member] != NO_RANK)
                rank_set_add(&ranks, holders[member]);
        }
        values[(*count)++] = (struct transplant){entry->name, value->layout.group, holders, wanted,
                                                 .origin = origin};
    }
    const struct rank_list list = rank_list_of(cluster, &ranks, job->group);
    for (size_t i = 0; i < *count; i++)
        values[i].ranks = list;
    qsort(values, *count, sizeof *values, compare_by_offset);
    return values;
}

static bool plan_rebuild_stage(struct survey *survey, struct job *job, bool reuse,
                               struct error *error)
{
    (void)reuse;
    struct rebuilding *rebuilding = job->progress;
    size_t count;
    rebuilding->planned = list_values(survey->cluster, job, &count);
    job->selects = true;
    if (count == 0)
        return true;
    struct plan *plan;
    if (*rebuilding->path && !rebuilding->readers) {
        job->task.task_case = WIRE__RUN__TASK_INSPECT;
        job->task.inspect = WIRE_NEW(&job->request_arena, wire__inspect);
        job->task.inspect->path = (char *)rebuilding->path;
        plan = plan_of_task(&job->group->group, job->group->group.members);
    } else {
        job->is_last_stage = !rebuilding->has_suspects;
        plan = (job->is_last_stage ? plan_transplants : plan_checksums)(
            &survey->world, rebuilding->planned, count, rebuilding->readers, error);
    }
    job->prepared = prepared_create(survey, plan);
    return plan != NULL;
}

static void adopt_rebuilt(struct cluster *cluster, struct job *job, struct run *run)
{
    const struct rebuilding *rebuilding = job->progress;
    for (size_t i = 0; i < run->prepared->plan->output_count; i++)
        transient_adopt(cluster, run->outputs[i], run->found[i], rebuilding->planned[i].wanted);
}

static void give_up_file(struct resident *value, const char *why)
{
    resident_note_trouble(value, why);
    value->rebuild.file_has_failed = true;
}

static bool find_readers(struct cluster *cluster, struct job *job, const struct run *run,
                         struct error *error)
{
    struct rebuilding *rebuilding = job->progress;
    const struct plan *plan = run->prepared->plan;
    rebuilding->readers = ARENA_ARRAY(&job->request_arena, bool, MAX_RANKS);
    bool found = false;
    for (size_t r = 0; r < plan->rank_count; r++)
        found |= rebuilding->readers[plan->ranks[r].rank] = !run->reports[r]->declined;
    return found || explain_decline(cluster, run, error);
}

static bool complete_rebuild(struct cluster *cluster, struct job *job, const struct run *run,
                             struct error *error)
{
    struct rebuilding *rebuilding = job->progress;
    const struct plan *plan = run->prepared->plan;
    if (job->is_last_stage) {
        for (size_t i = 0; i < plan->output_count; i++) {
            transient_exchange(cluster, run->outputs[i], run->found[i]);
            record_tensor(job, run->found[i]);
        }
        log_event(LOG_INFO, "job %" PRIu64 " has rebuilt the shards of %zu values (%s)", job->id,
                  plan->output_count, job->record.summary);
        return record_run(cluster, job, run, error);
    }
    if (!rebuilding->readers)
        return find_readers(cluster, job, run, error);
    const struct extents extents = extents_of_run(cluster->arena, run);
    for (size_t i = 0; i < plan->lookup_count; i++) {
        const Wire__Origin *origin = origin_needed(cluster, run->found[i]);
        if (origin && origin_is_refuted(origin, &extents))
            give_up_file(run->found[i],
                         arena_format(cluster->arena, "%s: the file has changed, by its checksum",
                                      origin->path));
    }
    rebuilding->has_suspects = false;
    return true;
}

static void note_failure(struct cluster *cluster, const struct job *job, struct resident *value,
                         const struct error *error)
{
    const struct rebuilding *rebuilding = job->progress;
    const Wire__Origin *origin = origin_needed(cluster, value);
    bool blames_file = origin && strcmp(origin->path, rebuilding->path) == 0 &&
                       (error->code == ERROR_INVALID || error->code == ERROR_NOT_FOUND ||
                        error->code == ERROR_DENIED);
    if (blames_file && job->is_last_stage && !value->rebuild.is_suspect) {
        value->rebuild.is_suspect = true;
    } else if (blames_file) {
        give_up_file(value, error->message);
    } else {
        resident_note_trouble(value, error->message);
        value->rebuild.not_before =
            cluster->now + (FIRST_RETRY_MS << min64(value->rebuild.failures++, MAX_DOUBLINGS));
    }
}

static void end_rebuild(struct cluster *cluster, struct job *job, const struct error *error)
{
    for (const struct name_entry *entry = job->values; entry; entry = entry->hh.next) {
        entry->committed->rebuild.job = NULL;
        /* A rank that went down is cause enough to try again when it returns. */
        if (error && error->code != ERROR_UNAVAILABLE &&
            resident_can_rebuild(cluster, entry->committed))
            note_failure(cluster, job, entry->committed, error);
    }
    cluster->next_rebuild = cluster->now;
}

const struct work rebuild_work = {"rebuild", .plan = plan_rebuild_stage,
                                  .complete = complete_rebuild, .end = end_rebuild,
                                  .adopt = adopt_rebuilt};
