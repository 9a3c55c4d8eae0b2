/* load and save. The daemon touches no file: it asks the agents, in stages. */
#include <string.h>

#include "daemon/cluster/repair.h"

static bool check_path(const char *path, struct error *error)
{
    return path[0] == '/' || fail(error, ERROR_INVALID, "the path \"%s\" is not absolute", path);
}

static struct prepared *task_on(struct survey *survey, struct rank_list ranks)
{
    return prepared_create(survey, plan_of_task(&survey->job->group->group, ranks));
}

/* load */

enum {
    LOAD_FIND,    /* every member: can you see it, and is it the same? */
    LOAD_INSPECT, /* one of those that can: what is in it? */
    LOAD_READ,
};

struct loading {
    bool readers[MAX_RANKS];
    uint32_t first_reader;
    const Wire__Manifest *manifest;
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

static bool plan_load_stage(struct survey *survey, struct job *job, bool reuse, struct error *error)
{
    (void)reuse;
    if (!job_fix_group(survey, NULL, error))
        return false;
    const struct loading *loading = job->progress;
    if (job->stage == LOAD_READ) {
        job->is_last_stage = true;
        job->prepared =
            prepared_create(survey, plan_load(&survey->world, job->request->load, loading->manifest,
                                              loading->readers, error));
        return job->prepared != NULL;
    }
    job->task.task_case = WIRE__RUN__TASK_INSPECT;
    job->task.inspect = WIRE_NEW(&job->request_arena, wire__inspect);
    job->task.inspect->path = job->request->load->path;
    job->task.inspect->entries = job->stage == LOAD_INSPECT;
    job->prepared =
        task_on(survey, job->stage == LOAD_FIND ? job->group->group.members
                                                : (struct rank_list){1, &loading->first_reader});
    return true;
}

static bool same_files(const Wire__Manifest *a, const Wire__Manifest *b)
{
    bool same = a->n_files == b->n_files;
    for (size_t i = 0; same && i < a->n_files; i++)
        same = strcmp(a->files[i]->path, b->files[i]->path) == 0 &&
               a->files[i]->bytes == b->files[i]->bytes &&
               a->files[i]->fingerprint == b->files[i]->fingerprint;
    return same;
}

/* When no rank can read it, a fault in the file says more than its absence elsewhere. */
bool explain_decline(struct cluster *cluster, const struct run *run, struct error *error)
{
    const struct plan *plan = run->prepared->plan;
    size_t best = 0;
    for (size_t r = 0; r < plan->rank_count; r++) {
        const Wire__Failure *declined = run->reports[r]->declined;
        if (declined && declined->code != ERROR_NOT_FOUND && declined->code != ERROR_DENIED)
            best = r;
    }
    wire_read_failure(run->reports[best]->declined, error);
    if (error->code == ERROR_NOT_FOUND || error->code == ERROR_DENIED)
        error_set(error, error->code, "%s (on node %s%s)", error->message,
                  cluster->ranks[plan->ranks[best].rank]->agent->node,
                  run->job->work == &load_work ? "; the agents read the files, not the client"
                                               : "");
    return false;
}

static bool find_readers(struct cluster *cluster, struct job *job, const struct run *run,
                         struct error *error)
{
    const struct plan *plan = run->prepared->plan;
    struct loading *loading = job->progress = ARENA_NEW(&job->request_arena, struct loading);
    const Wire__Manifest *first = NULL;
    for (size_t r = 0; r < plan->rank_count; r++) {
        const Wire__Manifest *manifest =
            run->reports[r]->declined ? NULL : run->reports[r]->manifest;
        uint32_t rank = plan->ranks[r].rank;
        loading->readers[rank] = manifest != NULL;
        if (manifest && !first) {
            first = manifest;
            loading->first_reader = rank;
        } else if (manifest && !same_files(first, manifest)) {
            return fail(error, ERROR_INVALID,
                        "%s differs between %s and %s; make the copies the same, or remove one",
                        job->request->load->path,
                        rank_label(cluster->ranks[loading->first_reader]).text,
                        rank_label(cluster->ranks[rank]).text);
        }
    }
    return first || explain_decline(cluster, run, error);
}

static void record_loaded(struct cluster *cluster, const struct loading *loading,
                          const struct run *run)
{
    const struct plan *plan = run->prepared->plan;
    const struct extents extents = extents_of_run(cluster->arena, run);
    for (size_t i = 0; i < plan->write_count; i++)
        origin_record(cluster, run_value(run, plan->writes[i].value), &extents,
                      loading->manifest->files[plan->places[i].file]->path, &plan->places[i]);
}

static bool complete_load(struct cluster *cluster, struct job *job, const struct run *run,
                          struct error *error)
{
    if (job->is_last_stage) {
        record_loaded(cluster, job->progress, run);
        return record_run(cluster, job, run, error);
    }
    if (!job->progress)
        return find_readers(cluster, job, run, error);
    const Wire__Manifest *manifest = run->reports[0]->manifest;
    if (run->reports[0]->declined || !manifest)
        return explain_decline(cluster, run, error);
    for (size_t i = 0; i < manifest->n_entries; i++)
        if (manifest->entries[i]->file >= manifest->n_files || manifest->entries[i]->offset < 0 ||
            manifest->entries[i]->offset > INT64_MAX / 2)
            return fail(error, ERROR_PROTOCOL, "an agent described a checkpoint wrongly");
    ((struct loading *)job->progress)->manifest = wire_copy(&job->request_arena, &manifest->base);
    return true;
}

const struct work load_work = {"load", check_load, summarize_load, plan_load_stage, complete_load};

/* save */

enum {
    SAVE_STAGE, /* member 0 makes the files, in a folder beside the path */
    SAVE_PROBE, /* every rank: can you write there? */
    SAVE_WRITE,
    SAVE_PUBLISH, /* member 0 swaps them in */
};

struct save_progress {
    struct save_layout layout;
    Wire__Staging place; /* the staging, without its files */
    bool writers[MAX_RANKS];
    struct extents written;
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
    names_sort(entries, count);
    bool usable = *count > 0 || fail(error, ERROR_NOT_FOUND, "there is no stored tensor to save");
    for (size_t i = 0; i < *count; i++) {
        const struct group *group = entries[i]->latest->layout.group;
        const struct group *first = entries[0]->latest->layout.group;
        survey_find(survey, entries[i]->name, SCOPE_VISIBLE);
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
    if (!entries || !job_fix_group(survey, entries[0]->latest->layout.group, error))
        return false;
    struct save_progress *saving = ARENA_NEW(arena, struct save_progress);
    const char **names = ARENA_ARRAY(arena, const char *, count);
    for (size_t i = 0; i < count; i++) {
        struct name_entry *own = name_add(&job->values, entries[i]->name);
        name_commit(cluster, own, entries[i]->latest);
        names[i] = own->name;
        record_tensor(job, own->latest);
    }
    saving->layout = (struct save_layout){.names = names, .count = count};
    if (!save_layout_make(arena, &survey->world, job->request->save,
                          cluster->options.seed + job->id, &saving->layout, error))
        return false;
    saving->place = *saving->layout.staging;
    saving->place.n_files = 0;
    job->progress = saving;
    return true;
}

/* As they are now: a drain may have moved the values while the save waited for its turn. */
static struct rank_list holders_of(struct cluster *cluster, const struct job *job)
{
    struct rank_set holders = job->group->ranks;
    for (const struct name_entry *own = job->values; own; own = own->hh.next)
        rank_set_join(&holders, &group_entry_of(own->committed->layout.group)->ranks);
    return rank_list_of(cluster, &holders, job->group);
}

static bool plan_save_stage(struct survey *survey, struct job *job, bool reuse, struct error *error)
{
    (void)reuse;
    if (!job->progress && !begin_save(survey, job, error))
        return false;
    struct save_progress *saving = job->progress;
    if (job->stage == SAVE_WRITE) {
        job->prepared = prepared_create(
            survey, plan_save(&survey->world, &saving->layout, saving->writers, error));
        return job->prepared != NULL;
    }
    job->is_last_stage = job->stage == SAVE_PUBLISH;
    job->task.task_case = job->stage == SAVE_STAGE   ? WIRE__RUN__TASK_STAGE
                          : job->stage == SAVE_PROBE ? WIRE__RUN__TASK_PROBE
                                                     : WIRE__RUN__TASK_PUBLISH;
    /* The three tasks are one union of the same message. */
    job->task.stage = job->stage == SAVE_STAGE ? saving->layout.staging : &saving->place;
    job->prepared = task_on(survey, job->stage == SAVE_PROBE
                                        ? holders_of(survey->cluster, job)
                                        : (struct rank_list){1, job->group->group.members.ranks});
    return true;
}

static void record_saved(struct cluster *cluster, const struct job *job)
{
    const struct save_progress *saving = job->progress;
    const struct save_layout *layout = &saving->layout;
    const Wire__Staging *staging = layout->staging;
    for (size_t i = 0; i < layout->count; i++) {
        struct resident *value = name_find(job->values, layout->names[i])->committed;
        const struct file_place place = {layout->file[i], layout->offset[i], value->layout.dtype};
        const char *path = staging->one_file ? staging->path
                                             : arena_format(cluster->arena, "%s/%s", staging->path,
                                                            staging->files[place.file]->name);
        origin_record(cluster, value, &saving->written, path, &place);
        journal_note_value(cluster, value);
    }
}

static bool complete_save(struct cluster *cluster, struct job *job, const struct run *run,
                          struct error *error)
{
    struct save_progress *saving = job->progress;
    const struct plan *plan = run->prepared->plan;
    int finished = job->stage - 1;
    for (size_t r = 0; finished == SAVE_PROBE && r < plan->rank_count; r++)
        saving->writers[plan->ranks[r].rank] = !run->reports[r]->declined;
    saving->writers[job->group->group.members.ranks[0]] = true;
    if (finished == SAVE_WRITE)
        saving->written = extents_of_run(&job->request_arena, run);
    if (finished == SAVE_PUBLISH)
        record_saved(cluster, job);
    return finished != SAVE_WRITE || record_run(cluster, job, run, error);
}

static void end_save(struct cluster *cluster, struct job *job, const struct error *error)
{
    struct save_progress *saving = job->progress;
    if (!saving || !error)
        return;
    Wire__ToAgent message = WIRE__TO_AGENT__INIT;
    message.body_case = WIRE__TO_AGENT__BODY_DISCARD;
    message.discard = &saving->place;
    rank_send(cluster, cluster->ranks[job->group->group.members.ranks[0]], &message);
}

const struct work save_work = {
    "save",        check_save, summarize_save,       plan_save_stage,
    complete_save, end_save,   .is_journaled = true, .commits_by_itself = true};
