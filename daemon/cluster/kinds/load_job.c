#include "daemon/cluster/kinds/load_job.h"

#include <assert.h>
#include <string.h>

#include "daemon/cluster/catalog/origins.h"
#include "daemon/cluster/kinds/results.h"
#include "daemon/cluster/kinds/ties.h"
#include "daemon/cluster/planning/planning.h"

enum {
    LOAD_FIND,    /* every member: can you see it, and which files are they? */
    LOAD_INSPECT, /* one of those that can: what is in it? */
    LOAD_COMPARE, /* one rank for each copy, if there are several: what are its checksums? */
    LOAD_READ,
};

struct loading {
    const Wire__Load *load;
    int next_phase;
    bool readers[MAX_RANKS];
    uint32_t *copy_ranks;          /* for each copy, the first rank that has it */
    const Wire__Manifest **copies; /* for each copy, its files */
    size_t copy_count;
    Wire__Manifest *manifest;
    const Wire__Entry **compared;
    size_t compared_count;
};

static bool check_load(const Wire__Start *request, struct error *error)
{
    return check_path(request->load->path, error) &&
           (request->n_ranks == 0 || fail(error, ERROR_INVALID, "a load needs a group"));
}

static const char *summarize_load(struct arena *arena, const Wire__Start *request)
{
    return summary_of(arena, request->load->path);
}

/* The entry that each of a load's writes comes from. Both lists have the same order. */
static const Wire__Entry **entries_of(struct arena *arena, const struct job *job,
                                      const struct plan *plan)
{
    const Wire__Manifest *manifest = ((const struct loading *)job->kind_state)->manifest;
    const Wire__Entry **entries = ARENA_ARRAY(arena, const Wire__Entry *, plan->write_count);
    size_t prefix = strlen(job->request->load->prefix);
    for (size_t i = 0, next = 0; next < plan->write_count; i++)
        if (strcmp(manifest->entries[i]->name, plan->writes[next].name + prefix) == 0)
            entries[next++] = manifest->entries[i];
    return entries;
}

static struct plan *make_load(struct brief *brief, const struct world *world, struct error *error)
{
    const struct loading *loading = brief->subject;
    return plan_load(world, loading->load, loading->manifest, loading->readers, error);
}

static struct recipe *plan_reading(struct survey *survey, struct job *job, struct error *error)
{
    struct loading *loading = job->kind_state;
    const Wire__Load *load = loading->load = job->request->load;
    struct recipe *recipe = planning_ask(survey, &(struct brief){make_load, loading}, error);
    const struct plan *plan = recipe ? recipe->plan : NULL;
    const Wire__Entry **entries = plan ? entries_of(survey->cluster->arena, job, plan) : NULL;
    for (size_t i = 0; plan && i < plan->write_count; i++) {
        if (!*entries[i]->tied_to)
            continue;
        /* The check looks at values, and the plan's lookups vouch only for layouts. */
        job->selects = true;
        if (!tie_check(survey, load, loading->manifest->files[entries[i]->file]->path, entries[i],
                       error)) {
            recipe_release(recipe);
            return NULL;
        }
    }
    return recipe;
}

/* Only the tensors that will be loaded are compared, and a load that is refused compares none. */
static bool choose_samples(struct survey *survey, struct job *job, struct error *error)
{
    struct loading *loading = job->kind_state;
    struct arena *arena = &job->request_arena;
    Wire__Inspect *inspect = job->task.inspect;
    if (!loading->compared) {
        struct recipe *reading = plan_reading(survey, job, error);
        if (!reading)
            return false;
        loading->compared = entries_of(arena, job, reading->plan);
        loading->compared_count = reading->plan->write_count;
        recipe_release(reading);
    }
    for (size_t i = 0; i < loading->compared_count; i++) {
        Wire__Sample *sample = WIRE_NEW(arena, wire__sample);
        sample->file = loading->compared[i]->file;
        sample->offset = loading->compared[i]->offset;
        sample->bytes = loading->compared[i]->bytes;
        *ARENA_APPEND(arena, inspect->samples, inspect->n_samples) = sample;
    }
    job->selects = false;
    return true;
}

static bool plan_load_phase(struct survey *survey, struct job *job, struct error *error)
{
    if (!survey_fix_group(survey, NULL, error))
        return false;
    if (!job->kind_state)
        job->kind_state = ARENA_NEW(&job->request_arena, struct loading);
    const struct loading *loading = job->kind_state;
    int phase = loading->next_phase;
    if (phase == LOAD_READ) {
        job->is_last_phase = true;
        job->recipe = plan_reading(survey, job, error);
        return job->recipe != NULL;
    }
    job->task.task_case = WIRE__RUN__TASK_INSPECT;
    job->task.inspect = WIRE_NEW(&job->request_arena, wire__inspect);
    job->task.inspect->path = job->request->load->path;
    job->task.inspect->entries = phase == LOAD_INSPECT;
    if (phase == LOAD_COMPARE && !choose_samples(survey, job, error))
        return false;
    const struct rank_list some = {phase == LOAD_COMPARE ? (int)loading->copy_count : 1,
                                   loading->copy_ranks};
    job->recipe = recipe_of_task(survey, phase == LOAD_FIND ? job->group->group.members : some);
    job->recipe->needs_one_answer = phase == LOAD_FIND;
    return true;
}

static bool is_sound(const Wire__Manifest *manifest)
{
    bool sound = manifest->n_files > 0;
    for (size_t i = 0; i < manifest->n_files; i++)
        sound = sound && manifest->files[i]->n_stamps == 1;
    for (size_t i = 0; i < manifest->n_entries; i++)
        sound = sound && manifest->entries[i]->file < manifest->n_files &&
                manifest->entries[i]->offset >= 0 && manifest->entries[i]->offset <= INT64_MAX / 2;
    return sound;
}

/* Returns NULL if the rank has declined. */
static const Wire__Manifest *manifest_of(const Wire__Done *report)
{
    return report->declined ? NULL : report->manifest;
}

static bool have_same_stamps(const Wire__Manifest *a, const Wire__Manifest *b)
{
    bool same = a->n_files == b->n_files;
    for (size_t i = 0; same && i < a->n_files; i++)
        same = strcmp(a->files[i]->path, b->files[i]->path) == 0 &&
               a->files[i]->stamps[0] == b->files[i]->stamps[0];
    return same;
}

/* Says how two copies differ, or returns NULL if they could still be equal. */
static const char *difference_of_files(struct arena *arena, const Wire__Manifest *a,
                                       const Wire__Manifest *b)
{
    for (size_t i = 0; i < a->n_files && i < b->n_files; i++) {
        const Wire__File *first = a->files[i], *second = b->files[i];
        if (strcmp(first->path, second->path) != 0)
            return arena_format(arena, "one has %s where the other has %s", first->path,
                                second->path);
        if (first->bytes != second->bytes || first->header_checksum != second->header_checksum)
            return arena_format(arena, "%s has another header or size", first->path);
    }
    return a->n_files == b->n_files
               ? NULL
               : arena_format(arena, "one has %zu files and the other %zu", a->n_files, b->n_files);
}

static bool refuse_copies(struct cluster *cluster, const struct job *job, uint32_t first,
                          uint32_t second, const char *difference, struct error *error)
{
    return fail(error, ERROR_INVALID,
                "%s differs between %s and %s: %s; unless it was being replaced just now, make the "
                "copies the same, or remove one",
                job->request->load->path, rank_label(cluster->ranks[first]).text,
                rank_label(cluster->ranks[second]).text, difference);
}

/* Explains why no rank can read the checkpoint. A fault in the file on one rank is preferred to its
 * absence on another. */
static bool explain_decline(struct cluster *cluster, const struct run *run, struct error *error)
{
    const struct plan *plan = run->recipe->plan;
    size_t best = 0;
    for (size_t r = 0; r < plan->rank_count; r++) {
        const Wire__Failure *declined = run->reports[r]->declined;
        if (declined && declined->code != ERROR_NOT_FOUND && declined->code != ERROR_DENIED)
            best = r;
    }
    const struct rank *rank = cluster->ranks[plan->ranks[best].rank];
    wire_read_failure(run->reports[best]->declined, error);
    if (error->code == ERROR_NOT_FOUND || error->code == ERROR_DENIED)
        error_set(error, error->code, "%s (on node %s; the agents read the files, not the client)",
                  error->message, rank->agent->node);
    else if (error->code == ERROR_SYSTEM)
        error_prefix(error, "%s", rank_label(rank).text);
    return false;
}

static bool find_readers(struct cluster *cluster, struct job *job, const struct run *run,
                         struct error *error)
{
    const struct plan *plan = run->recipe->plan;
    struct arena *arena = &job->request_arena;
    struct loading *loading = job->kind_state;
    loading->copy_ranks = ARENA_ARRAY(arena, uint32_t, plan->rank_count);
    loading->copies = ARENA_ARRAY(arena, const Wire__Manifest *, plan->rank_count);
    for (size_t r = 0; r < plan->rank_count; r++) {
        const Wire__Manifest *manifest = manifest_of(run->reports[r]);
        uint32_t rank = plan->ranks[r].rank;
        loading->readers[rank] = manifest != NULL;
        size_t copy = 0;
        while (manifest && copy < loading->copy_count &&
               !have_same_stamps(loading->copies[copy], manifest))
            copy++;
        if (!manifest || copy < loading->copy_count)
            continue;
        loading->copy_ranks[copy] = rank;
        loading->copies[loading->copy_count++] = wire_copy(arena, &manifest->base);
        const char *difference = difference_of_files(cluster->arena, loading->copies[0], manifest);
        if (difference)
            return refuse_copies(cluster, job, loading->copy_ranks[0], rank, difference, error);
    }
    return loading->copy_count > 0 || explain_decline(cluster, run, error);
}

/* Each rank that was asked again must still have the files that it had at first. */
static bool check_copies_stayed(struct cluster *cluster, const struct job *job,
                                const struct run *run, struct error *error)
{
    const struct loading *loading = job->kind_state;
    const struct plan *plan = run->recipe->plan;
    for (size_t copy = 0; copy < plan->rank_count; copy++) {
        const Wire__Done *report = run->reports[plan_position(plan, loading->copy_ranks[copy])];
        if (!manifest_of(report)) {
            wire_read_failure(report->declined, error);
            return plan->rank_count == 1
                       ? explain_decline(cluster, run, error)
                       : fail_within(error, "%s",
                                     rank_label(cluster->ranks[loading->copy_ranks[copy]]).text);
        }
        if (!have_same_stamps(loading->copies[copy], report->manifest))
            return fail(error, ERROR_INVALID,
                        "%s: the checkpoint has changed since the load began; load again",
                        job->request->load->path);
    }
    return true;
}

/* Keeps the manifest with the stamps of every copy, so that the reads accept any of them. The load
 * reads only if the copies prove equal. */
static void keep_manifest(struct job *job, const Wire__Manifest *manifest)
{
    struct loading *loading = job->kind_state;
    loading->manifest = wire_copy(&job->request_arena, &manifest->base);
    for (size_t i = 0; i < manifest->n_files; i++) {
        Wire__File *file = loading->manifest->files[i];
        file->n_stamps = loading->copy_count;
        file->stamps = ARENA_ARRAY(&job->request_arena, uint64_t, loading->copy_count);
        for (size_t copy = 0; copy < loading->copy_count; copy++)
            file->stamps[copy] = loading->copies[copy]->files[i]->stamps[0];
    }
}

static bool compare_checksums(struct cluster *cluster, const struct job *job, const struct run *run,
                              struct error *error)
{
    const struct loading *loading = job->kind_state;
    const struct plan *plan = run->recipe->plan;
    const Wire__Done *first = run->reports[0];
    for (size_t r = 0; r < plan->rank_count; r++) {
        const Wire__Done *other = run->reports[r];
        if (other->n_extents != loading->compared_count)
            return fail(error, ERROR_PROTOCOL, "an agent gave the wrong number of checksums");
        for (size_t i = 0; i < other->n_extents; i++)
            if (other->extents[i]->checksum != first->extents[i]->checksum)
                return refuse_copies(cluster, job, plan->ranks[0].rank, plan->ranks[r].rank,
                                     arena_format(cluster->arena,
                                                  "tensor \"%.200s\" has other values",
                                                  loading->compared[i]->name),
                                     error);
    }
    return true;
}

static void record_loaded(struct cluster *cluster, const struct loading *loading,
                          const struct run *run)
{
    const struct plan *plan = run->recipe->plan;
    const struct extents extents = extents_of_reports(cluster->arena, plan, run->reports);
    const Wire__Load *load = run->job->request->load;
    for (size_t i = 0; i < plan->write_count; i++) {
        Wire__Origin origin = WIRE__ORIGIN__INIT;
        origin.path = loading->manifest->files[plan->places[i].file]->path;
        origin.resolved = loading->manifest->files[plan->places[i].file]->resolved;
        origin.checkpoint = load->path;
        origin.name = (char *)plan->writes[i].name + strlen(load->prefix);
        origin_record(cluster, run_value(run, plan->writes[i].value), origin, &extents,
                      &plan->places[i]);
    }
}

/* Equal bytes prove equal values only if the types match and neither value is partial, since a file
 * does not hold a value's terms. */
static bool is_proven_equal(const struct resident *a, const struct resident *b)
{
    return a->layout.dtype == b->layout.dtype && a->layout.placement->reduction == REDUCTION_NONE &&
           b->layout.placement->reduction == REDUCTION_NONE && origins_share_bytes(a, b);
}

/* A loaded value that equals the one which it replaces keeps that one's files too. The replaced
 * value may be from an earlier run whose commit still waits for the disk. */
static void keep_older_origins(struct cluster *cluster, const struct run *run)
{
    struct name_entry *waiting = NULL;
    for (const struct run *earlier = cluster->runs; earlier != run; earlier = earlier->next) {
        const struct plan *plan = earlier->recipe->plan;
        for (size_t i = 0; earlier->journaling != JOURNALING_NONE && i < plan->write_count; i++)
            if (plan->writes[i].scope == SCOPE_STORED)
                name_add(&waiting, plan->writes[i].name)->latest =
                    run_value(earlier, plan->writes[i].value);
    }
    const struct plan *plan = run->recipe->plan;
    for (size_t i = 0; i < plan->write_count; i++) {
        const struct name_entry *entry = name_find(waiting, plan->writes[i].name);
        const struct resident *old = entry ? entry->latest : run->written[i]->committed;
        struct resident *value = run_value(run, plan->writes[i].value);
        if (old && is_proven_equal(value, old))
            origins_inherit(value, old);
    }
    names_clear(cluster, &waiting);
}

static bool complete_load(struct cluster *cluster, struct job *job, const struct run *run,
                          struct error *error)
{
    if (job->is_last_phase) {
        record_loaded(cluster, job->kind_state, run);
        keep_older_origins(cluster, run);
        return record_run(cluster, job, run, error);
    }
    for (size_t r = 0; r < run->recipe->plan->rank_count; r++)
        if (manifest_of(run->reports[r]) && !is_sound(run->reports[r]->manifest))
            return fail(error, ERROR_PROTOCOL, "an agent described a checkpoint wrongly");
    struct loading *loading = job->kind_state;
    int finished = loading->next_phase++;
    if (finished == LOAD_FIND)
        return find_readers(cluster, job, run, error);
    if (!check_copies_stayed(cluster, job, run, error))
        return false;
    if (finished == LOAD_COMPARE)
        return compare_checksums(cluster, job, run, error);
    const Wire__Manifest *manifest = run->reports[0]->manifest;
    assert(manifest);
    keep_manifest(job, manifest);
    if (loading->copy_count == 1)
        loading->next_phase = LOAD_READ;
    return true;
}

const struct job_kind load_kind = {"load", check_load, summarize_load, plan_load_phase,
                                   complete_load};
