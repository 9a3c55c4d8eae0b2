#include "daemon/cluster/kinds/simple_jobs.h"

#include "daemon/cluster/kinds/results.h"
#include "daemon/cluster/planning/planning.h"

static const char *summarize_patterns(struct arena *arena, char *const *patterns, size_t count)
{
    const char *first = summary_of(arena, count ? patterns[0] : "*");
    return count > 1 ? arena_format(arena, "%s and %zu more", first, count - 1) : first;
}

static const char *summarize_get(struct arena *arena, const Wire__Start *request)
{
    return summarize_patterns(arena, request->get->patterns, request->get->n_patterns);
}

struct getting {
    const char **names;
    int64_t member;
};

static struct plan *make_get(struct brief *brief, const struct world *world, struct error *error)
{
    const struct getting *getting = brief->subject;
    return plan_get(world, getting->names, brief->count, getting->member, error);
}

static bool plan_get_phase(struct survey *survey, struct job *job, struct error *error)
{
    const Wire__Get *get = job->request->get;
    size_t count;
    struct name_entry **entries = survey_select(
        survey, (struct selection){get->patterns, get->n_patterns, get->literal}, &count, error);
    if (!entries)
        return false;
    struct brief brief = {make_get, .count = count};
    struct getting getting = {ARENA_ARRAY(&brief.arena, const char *, count),
                              get->one_member ? (int64_t)get->member : -1};
    for (size_t i = 0; i < count; i++)
        getting.names[i] = brief_keep_text(&brief, entries[i]->name);
    brief.subject = arena_copy(&brief.arena, &getting, sizeof getting);
    job->is_last_phase = true;
    job->recipe = planning_ask(survey, &brief, error);
    return job->recipe != NULL;
}

const struct job_kind get_kind = {"get", NULL, summarize_get, plan_get_phase, record_run};

static bool check_delete(const Wire__Start *request, struct error *error)
{
    return request->remove->n_patterns > 0 ||
           fail(error, ERROR_INVALID, "name the tensors to delete; '*' is all of them");
}

static const char *summarize_delete(struct arena *arena, const Wire__Start *request)
{
    return summarize_patterns(arena, request->remove->patterns, request->remove->n_patterns);
}

static bool plan_delete_phase(struct survey *survey, struct job *job, struct error *error)
{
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
    job->is_last_phase = true;
    job->recipe = recipe_create(survey, plan);
    return true;
}

const struct job_kind delete_kind = {"delete", check_delete, summarize_delete, plan_delete_phase,
                                     record_run};

static bool plan_checkup_phase(struct survey *survey, struct job *job, struct error *error)
{
    if (!survey_fix_group(survey, NULL, error))
        return false;
    job->task.task_case = WIRE__RUN__TASK_CHECKUP;
    job->task.checkup = job->request->checkup;
    job->is_last_phase = true;
    job->recipe = recipe_of_task(survey, job->group->group.members);
    return true;
}

static bool complete_checkup(struct cluster *cluster, struct job *job, const struct run *run,
                             struct error *error)
{
    (void)cluster;
    (void)error;
    struct arena *arena = &job->result_arena;
    for (size_t r = 0; r < run->recipe->plan->rank_count; r++) {
        Wire__Checkup checkup = WIRE__CHECKUP__INIT;
        checkup.rank = run->recipe->plan->ranks[r].rank;
        checkup.findings = run->reports[r]->findings;
        checkup.n_findings = run->reports[r]->n_findings;
        *ARENA_APPEND(arena, job->outcome.checkups, job->outcome.n_checkups) =
            wire_copy(arena, &checkup.base);
    }
    return true;
}

const struct job_kind checkup_kind = {
    "checkup", NULL, NULL, plan_checkup_phase, complete_checkup, .unlisted = true};

static bool say_it_never_ran(struct survey *survey, struct job *job, struct error *error)
{
    (void)survey;
    (void)job;
    return fail(error, ERROR_CANCELLED, "the connection to the daemon was lost, and %s",
                JOB_UNDONE);
}

const struct job_kind inquiry_kind = {"inquiry", NULL, NULL, say_it_never_ran, .unlisted = true};
