#include "daemon/cluster/kinds/save_job.h"

#include "daemon/cluster/catalog/origins.h"
#include "daemon/cluster/kinds/results.h"
#include "daemon/cluster/planning/planning.h"

enum {
    SAVE_MAKE_FILES, /* member 0 makes the files, in a staging folder, and names them */
    SAVE_PROBE,      /* every rank: can you write there? */
    SAVE_WRITE,
    SAVE_SYNC,    /* every rank that could write makes its host's writes durable */
    SAVE_PUBLISH, /* member 0 swaps them in */
};

enum {
    /* How long a save waits for the daemon's own disk before it swaps its files in. */
    RECORDING_MS = 3000
};

struct save_progress {
    struct save_layout layout;
    Wire__Staging place; /* the staging, without its files */
    bool writers[MAX_RANKS];
    struct extents written;
    struct journal_mark recorded; /* the new origins are on disk once this has passed */
    int64_t recording_until;
    struct rank_set wrote;
};

static bool check_save(const Wire__Start *request, struct error *error)
{
    return check_path(request->save->path, error);
}

static const char *summarize_save(struct arena *arena, const Wire__Start *request)
{
    return summary_of(arena, request->save->path);
}

/* The tensors to save, once no earlier job can still change them. */
static struct name_entry **select_to_save(struct survey *survey, size_t *count, struct error *error)
{
    const Wire__Save *save = survey->job->request->save;
    struct name_entry **entries =
        survey_select(survey, (struct selection){save->patterns, save->n_patterns}, count, error);
    if (!entries)
        return NULL;
    names_sort(survey->cluster, entries, count);
    bool usable = *count > 0 || fail(error, ERROR_NOT_FOUND, "there is no stored tensor to save");
    for (size_t i = 0; i < *count; i++) {
        const struct group *group = entries[i]->latest->layout.group;
        const struct group *first = entries[0]->latest->layout.group;
        if (survey_find(survey, entries[i]->name, SCOPE_VISIBLE) != entries[i]->latest && usable)
            usable = fail(error, ERROR_INVALID,
                          "the kept tensor \"%s\" hides the stored one that would be saved; store "
                          "it or delete it first, or name it to save the kept one",
                          entries[i]->name);
        if (usable && group != first && !survey->job->group)
            usable =
                fail(error, ERROR_INVALID,
                     "\"%s\" is in group \"%s\" but \"%s\" is in group \"%s\"; say with --group "
                     "whose member 0 has the path",
                     entries[0]->name, first->name, entries[i]->name, group->name);
        usable = usable && survey_check(survey, entries[i]->latest, entries[i]->name, error);
    }
    if (usable && (survey->uncommitted || survey->promised))
        usable = fail(error, ERROR_BUSY, "an earlier job is replacing a tensor");
    return usable ? entries : NULL;
}

/* Holds on to the values, so that the checkpoint is of one moment whatever is stored later. */
static bool begin_save(struct survey *survey, struct job *job, struct error *error)
{
    struct cluster *cluster = survey->cluster;
    struct arena *arena = &job->request_arena;
    size_t count;
    struct name_entry **entries = select_to_save(survey, &count, error);
    if (!entries || !survey_fix_group(survey, entries[0]->latest->layout.group, error))
        return false;
    struct save_progress *saving = ARENA_NEW(arena, struct save_progress);
    const char **names = ARENA_ARRAY(arena, const char *, count);
    for (size_t i = 0; i < count; i++) {
        struct name_entry *own = name_add(&job->values, entries[i]->name);
        name_commit(cluster, own, entries[i]->latest);
        names[i] = arena_string(arena, own->name);
        job_count_tensor(job, own->latest);
    }
    saving->layout = (struct save_layout){.names = names, .count = count};
    if (!save_layout_make(arena, &survey->world, job->request->save,
                          cluster->options.seed + job->id, &saving->layout, error))
        return false;
    saving->place = *saving->layout.staging;
    saving->place.n_files = 0;
    job->kind_state = saving;
    return true;
}

/* The ranks that hold the values now, for a drain may have moved them while the save waited. */
static struct rank_list holders_of(struct cluster *cluster, const struct job *job)
{
    struct rank_set holders = job->group->ranks;
    for (const struct name_entry *own = job->values; own; own = own->hh.next)
        rank_set_join(&holders, resident_ranks(own->committed));
    return rank_list_of(cluster, &holders, job->group);
}

static bool plan_sync(struct survey *survey, struct job *job)
{
    const struct save_progress *saving = job->kind_state;
    const Wire__Staging *staging = saving->layout.staging;
    struct arena *arena = &job->request_arena;
    job->task.task_case = WIRE__RUN__TASK_SYNC;
    Wire__Staging *names = job->task.sync = arena_copy(arena, staging, sizeof *staging);
    names->files = ARENA_ARRAY(arena, Wire__StagedFile *, staging->n_files);
    for (size_t i = 0; i < staging->n_files; i++) {
        names->files[i] = WIRE_NEW(arena, wire__staged_file);
        names->files[i]->name = staging->files[i]->name;
    }
    job->recipe = recipe_of_task(survey, rank_list_of(survey->cluster, &saving->wrote, job->group));
    return true;
}

static struct plan *make_save(struct brief *brief, const struct world *world, struct error *error)
{
    const struct save_progress *saving = brief->subject;
    return plan_save(world, &saving->layout, saving->writers, error);
}

static bool plan_save_phase(struct survey *survey, struct job *job, struct error *error)
{
    if (!job->kind_state && !begin_save(survey, job, error))
        return false;
    struct save_progress *saving = job->kind_state;
    if (job->phase == SAVE_WRITE) {
        job->recipe = planning_ask(survey, &(struct brief){make_save, saving}, error);
        return job->recipe != NULL;
    }
    if (job->phase == SAVE_SYNC)
        return plan_sync(survey, job);
    /* A disk that fails or hangs must not stop the save, which may be the tensors' last chance. */
    if (job->phase == SAVE_PUBLISH && survey->cluster->now < saving->recording_until &&
        !journal_has_passed(&survey->cluster->journal, saving->recorded))
        return survey_wait(survey, "the daemon's disk", error);
    job->is_last_phase = job->phase == SAVE_PUBLISH;
    job->task.task_case = job->phase == SAVE_MAKE_FILES ? WIRE__RUN__TASK_STAGE
                          : job->phase == SAVE_PROBE    ? WIRE__RUN__TASK_PROBE
                                                        : WIRE__RUN__TASK_PUBLISH;
    /* The three tasks are one union of the same message. */
    job->task.stage = job->phase == SAVE_MAKE_FILES ? saving->layout.staging : &saving->place;
    job->recipe = recipe_of_task(
        survey, job->phase == SAVE_PROBE ? holders_of(survey->cluster, job)
                                         : (struct rank_list){1, job->group->group.members.ranks});
    /* A rank that cannot write sends its shards to one that can, as member 0 must. */
    const struct plan *plan = job->recipe->plan;
    for (size_t r = 0; r < plan->rank_count; r++)
        if (plan->ranks[r].rank != job->group->group.members.ranks[0])
            rank_set_add(&job->recipe->dispensable, plan->ranks[r].rank);
    return true;
}

static void record_saved(struct cluster *cluster, const struct job *job,
                         Wire__Origin__Standing standing)
{
    const struct save_progress *saving = job->kind_state;
    const struct save_layout *layout = &saving->layout;
    const Wire__Staging *staging = layout->staging;
    const char **paths = ARENA_ARRAY(cluster->arena, const char *, staging->n_files);
    for (size_t i = 0; i < staging->n_files; i++)
        paths[i] = staging->one_file ? staging->path
                                     : arena_format(cluster->arena, "%s/%s", staging->path,
                                                    staging->files[i]->name);
    if (standing == WIRE__ORIGIN__STANDING__KNOWN)
        origins_supersede(cluster, staging->path, paths, staging->n_files, saving->writers);
    for (size_t i = 0; i < layout->count; i++) {
        struct resident *value = name_find(job->values, layout->names[i])->committed;
        const struct file_place place = {layout->file[i], layout->offset[i], value->layout.dtype};
        Wire__Origin origin = WIRE__ORIGIN__INIT;
        origin.path = (char *)paths[place.file];
        origin.checkpoint = staging->path;
        origin.name = (char *)layout->names[i];
        origin.standing = standing;
        origin_record(cluster, value, origin, &saving->written, &place);
    }
}

static bool take_names(struct job *job, const Wire__Staged *staged, struct error *error)
{
    struct save_progress *saving = job->kind_state;
    Wire__Staging *staging = saving->layout.staging;
    if (!staged || staged->n_names != staging->n_files)
        return fail(error, ERROR_PROTOCOL, "an agent described the staged files wrongly");
    saving->place.folder = staging->folder = arena_string(&job->request_arena, staged->folder);
    for (size_t i = 0; i < staging->n_files; i++)
        staging->files[i]->name = arena_string(&job->request_arena, staged->names[i]);
    return true;
}

static bool complete_save(struct cluster *cluster, struct job *job, const struct run *run,
                          struct error *error)
{
    struct save_progress *saving = job->kind_state;
    const struct plan *plan = run->recipe->plan;
    int finished = job->phase - 1;
    if (finished == SAVE_MAKE_FILES)
        return take_names(job, run->reports[0]->staged, error);
    for (size_t r = 0; finished == SAVE_PROBE && r < plan->rank_count; r++)
        saving->writers[plan->ranks[r].rank] = !run->reports[r]->declined;
    saving->writers[job->group->group.members.ranks[0]] = true;
    for (size_t r = 0; finished == SAVE_WRITE && r < plan->rank_count; r++)
        if (saving->writers[plan->ranks[r].rank])
            rank_set_add(&saving->wrote, plan->ranks[r].rank);
    if (finished == SAVE_WRITE)
        saving->written = extents_of_reports(&job->request_arena, plan, run->reports);
    if (job->phase == SAVE_PUBLISH) {
        record_saved(cluster, job, WIRE__ORIGIN__STANDING__EXPECTED);
        saving->recorded = journal_hurry(&cluster->journal);
        saving->recording_until = cluster->now + RECORDING_MS;
    }
    if (finished == SAVE_PUBLISH)
        record_saved(cluster, job, WIRE__ORIGIN__STANDING__KNOWN);
    return finished != SAVE_WRITE || record_run(cluster, job, run, error);
}

static void end_save(struct cluster *cluster, struct job *job, const struct error *error)
{
    struct save_progress *saving = job->kind_state;
    if (saving && error)
        rank_send(cluster, cluster->ranks[job->group->group.members.ranks[0]],
                  WIRE_TO_AGENT(DISCARD, .discard = &saving->place));
}

const struct job_kind save_kind = {"save",
                                   check_save,
                                   summarize_save,
                                   plan_save_phase,
                                   complete_save,
                                   end_save,
                                   .is_journaled = true,
                                   .commits_by_itself = true,
                                   .holds_tensors = true};
