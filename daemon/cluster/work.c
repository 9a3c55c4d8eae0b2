/* What the kinds of job share, and the simplest ones: get, delete and checkup. */
#include <ctype.h>
#include <string.h>

#include "daemon/cluster/monitor.h"
#include "proto/base/utf8.h"

enum {
    SUMMARY_BYTES = 120,
};

struct plan *plan_of_task(const struct group *group, struct rank_list ranks)
{
    struct plan *plan = heap_allocate(1, sizeof *plan);
    plan->group = group;
    struct rank_set set = {0};
    for (int i = 0; i < ranks.count; i++)
        rank_set_add(&set, ranks.ranks[i]);
    for (uint32_t rank = 0; plan->rank_count < (size_t)ranks.count; rank++)
        if (rank_set_has(&set, rank))
            ARENA_APPEND(&plan->arena, plan->ranks, plan->rank_count)->rank = rank;
    return plan;
}

bool job_fix_group(struct survey *survey, const struct group *used, struct error *error)
{
    struct job *job = survey->job;
    if (!job->group) {
        job->group = used ? group_entry_of(used) : group_find(survey->cluster, "default", error);
        if (!job->group)
            return false;
        job->group->references++;
        job->group->job_count++;
    }
    survey->world.group = &job->group->group;
    return true;
}

/* Names with no value count too: the job that is deleting one may yet be undone. */
static void survey_glob(struct survey *survey, const char *glob, struct name_entry *kept)
{
    survey->job->selects_by_glob = true;
    const struct name_entry *const tables[] = {kept, survey->cluster->stored};
    for (size_t t = 0; t < COUNT_OF(tables); t++)
        for (const struct name_entry *entry = tables[t]; entry; entry = entry->hh.next)
            if ((entry->writer || entry->promised) && name_matches(glob, entry->name))
                survey_find(survey, entry->name, t == 0 ? SCOPE_KEPT : SCOPE_STORED);
}

struct name_entry **survey_select(struct survey *survey, struct selection selection, size_t *count,
                                  struct error *error)
{
    survey->job->selects = true;
    selection.latest = true;
    selection.kept = selection.count ? survey->job->peer->kept : NULL;
    if (selection.count == 0)
        survey_glob(survey, "*", NULL);
    for (size_t i = 0; i < selection.count; i++) {
        survey_find(survey, selection.patterns[i], SCOPE_VISIBLE);
        if (selection_is_glob(&selection, selection.patterns[i]))
            survey_glob(survey, selection.patterns[i], selection.kept);
    }
    return names_select(survey->cluster, &selection, count, error);
}

const char *summary_of(struct arena *arena, const char *text)
{
    char *summary = arena_allocate(arena, 1, SUMMARY_BYTES + sizeof "...");
    size_t length = 0;
    for (; *text && length < SUMMARY_BYTES; text++)
        if (!isspace((unsigned char)*text) || (length > 0 && summary[length - 1] != ' '))
            summary[length++] = (char)(isspace((unsigned char)*text) ? ' ' : *text);
    /* Not half a character, nor bytes that were never text. */
    while (length > 0 && (summary[length - 1] == ' ' || !utf8_is_valid(summary)))
        summary[--length] = '\0';
    if (*text)
        memcpy(summary + length, "...", sizeof "...");
    return summary;
}

static const char *summarize_patterns(struct arena *arena, char *const *patterns, size_t count)
{
    const char *first = summary_of(arena, count ? patterns[0] : "*");
    return count > 1 ? arena_format(arena, "%s and %zu more", first, count - 1) : first;
}

Wire__Piece *piece_on_agent(struct cluster *cluster, struct arena *arena,
                            const struct resident *value, uint32_t rank, const struct box *box)
{
    Wire__Piece *piece = WIRE_NEW(arena, wire__piece);
    piece->box = wire_box(arena, box);
    piece->rank = rank;
    if (value) {
        piece->value = value->id;
        const Wire__Register *agent = cluster->ranks[rank]->agent;
        piece->endpoint = arena_string(arena, agent->data_endpoint);
        piece->key.len = agent->data_key.len;
        piece->key.data = arena_copy(arena, agent->data_key.data, agent->data_key.len);
    }
    return piece;
}

Wire__Value *value_message(struct arena *arena, const char *name, enum dtype dtype,
                           const struct shape *shape)
{
    Wire__Value *message = WIRE_NEW(arena, wire__value);
    message->name = arena_string(arena, name);
    message->type = wire_type(arena, dtype, shape);
    return message;
}

static void record_result(struct cluster *cluster, struct job *job, const struct run *run,
                          const struct plan_result *result)
{
    struct arena *arena = &job->result_arena;
    struct resident *value = resident_hold(run_value(run, result->value));
    if (value)
        *ARENA_APPEND(arena, job->held, job->held_count) = value;
    Wire__Value *message = value_message(arena, result->name, result->dtype, &result->shape);
    for (size_t i = 0; i < result->piece_count; i++) {
        const struct plan_piece *planned = &result->pieces[i];
        Wire__Piece *piece = piece_on_agent(cluster, arena, value, planned->rank, &planned->box);
        if (!value) {
            const Wire__Done *report =
                run->reports[plan_position(run->prepared->plan, planned->rank)];
            piece->data = report->emitted[planned->emitted];
            piece->data.data = arena_copy(arena, piece->data.data, piece->data.len);
        }
        *ARENA_APPEND(arena, message->pieces, message->n_pieces) = piece;
    }
    *ARENA_APPEND(arena, job->outcome.results, job->outcome.n_results) = message;
}

void record_tensor(struct job *job, const struct resident *value)
{
    job->record.tensor_count++;
    if (value)
        job->record.tensor_bytes += shape_bytes(&value->layout.shape, value->layout.dtype);
}

bool record_run(struct cluster *cluster, struct job *job, const struct run *run,
                struct error *error)
{
    (void)error;
    const struct plan *plan = run->prepared->plan;
    Wire__Job *record = &job->record;
    record->collectives = plan->launches;
    record->bytes_moved = plan->bytes_moved;
    for (size_t r = 0; r < plan->rank_count; r++) {
        record->rank_nanoseconds = max64(record->rank_nanoseconds, run->reports[r]->nanoseconds);
        record->peak_bytes = max64(record->peak_bytes, plan->ranks[r].peak);
        record->steps_done = record->steps += plan->ranks[r].step_count;
        cluster->ranks[plan->ranks[r].rank]->counters.busy_seconds +=
            (double)run->reports[r]->nanoseconds / 1e9;
    }
    if (run_is_timed(run)) {
        delays_record(cluster, job, run);
        trace_record(cluster, job, run);
    }
    for (size_t i = 0; i < plan->result_count; i++)
        record_result(cluster, job, run, &plan->results[i]);
    return true;
}

/* get */

static const char *summarize_get(struct arena *arena, const Wire__Start *request)
{
    return summarize_patterns(arena, request->get->patterns, request->get->n_patterns);
}

static bool plan_get_stage(struct survey *survey, struct job *job, bool reuse, struct error *error)
{
    (void)reuse;
    const Wire__Get *get = job->request->get;
    size_t count;
    struct name_entry **entries = survey_select(
        survey, (struct selection){get->patterns, get->n_patterns, get->literal}, &count, error);
    if (!entries)
        return false;
    const char **names = ARENA_ARRAY(survey->cluster->arena, const char *, count);
    for (size_t i = 0; i < count; i++)
        names[i] = entries[i]->name;
    job->is_last_stage = true;
    job->prepared =
        prepared_create(survey, plan_get(&survey->world, names, count,
                                         get->one_member ? (int64_t)get->member : -1, error));
    return job->prepared != NULL;
}

const struct work get_work = {"get", NULL, summarize_get, plan_get_stage, record_run};

/* delete. It needs no rank, but takes its turn among the jobs that use the tensors. */

static bool check_delete(const Wire__Start *request, struct error *error)
{
    return request->remove->n_patterns > 0 ||
           fail(error, ERROR_INVALID, "name the tensors to delete; '*' is all of them");
}

static const char *summarize_delete(struct arena *arena, const Wire__Start *request)
{
    return summarize_patterns(arena, request->remove->patterns, request->remove->n_patterns);
}

static bool plan_delete_stage(struct survey *survey, struct job *job, bool reuse,
                              struct error *error)
{
    (void)reuse;
    const Wire__Delete *remove = job->request->remove;
    size_t count;
    struct name_entry **entries =
        survey_select(survey,
                      (struct selection){remove->patterns, remove->n_patterns, remove->literal,
                                         .with_hidden = true},
                      &count, error);
    if (!entries)
        return false;
    names_sort(survey->cluster, entries, &count);
    struct plan *plan = plan_of_task(NULL, (struct rank_list){0});
    for (size_t i = 0; i < count; i++) {
        const char *name = arena_string(&plan->arena, entries[i]->name);
        enum scope scope =
            entries[i]->table == &survey->cluster->stored ? SCOPE_STORED : SCOPE_KEPT;
        *ARENA_APPEND(&plan->arena, plan->lookups, plan->lookup_count) =
            (struct lookup){name, scope};
        *ARENA_APPEND(&plan->arena, plan->writes, plan->write_count) =
            (struct plan_write){name, scope};
    }
    job->is_last_stage = true;
    job->prepared = prepared_create(survey, plan);
    return true;
}

const struct work delete_work = {"delete", check_delete, summarize_delete, plan_delete_stage,
                                 record_run};

/* checkup */

static bool plan_checkup_stage(struct survey *survey, struct job *job, bool reuse,
                               struct error *error)
{
    (void)reuse;
    if (!job_fix_group(survey, NULL, error))
        return false;
    job->task.task_case = WIRE__RUN__TASK_CHECKUP;
    job->task.checkup = job->request->checkup;
    job->is_last_stage = true;
    job->prepared =
        prepared_create(survey, plan_of_task(&job->group->group, job->group->group.members));
    return true;
}

static bool complete_checkup(struct cluster *cluster, struct job *job, const struct run *run,
                             struct error *error)
{
    (void)cluster;
    (void)error;
    struct arena *arena = &job->result_arena;
    for (size_t r = 0; r < run->prepared->plan->rank_count; r++) {
        Wire__Checkup checkup = WIRE__CHECKUP__INIT;
        checkup.rank = run->prepared->plan->ranks[r].rank;
        checkup.findings = run->reports[r]->findings;
        checkup.n_findings = run->reports[r]->n_findings;
        *ARENA_APPEND(arena, job->outcome.checkups, job->outcome.n_checkups) =
            wire_copy(arena, &checkup.base);
    }
    return true;
}

const struct work checkup_work = {"checkup",       NULL, NULL, plan_checkup_stage, complete_checkup,
                                  .unlisted = true};

bool check_path(const char *path, struct error *error)
{
    return path[0] == '/' || fail(error, ERROR_INVALID, "the path \"%s\" is not absolute", path);
}

struct prepared *task_on(struct survey *survey, struct rank_list ranks)
{
    return prepared_create(survey, plan_of_task(&survey->job->group->group, ranks));
}
