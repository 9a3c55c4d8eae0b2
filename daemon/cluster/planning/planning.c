#include "daemon/cluster/planning/planning.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "daemon/cluster/planning/snapshot.h"

enum {
    MAX_OUTDATED_PLANS = 2,
    PATIENCE_SHARES = 8, /* for a brief that plans often */
};

void brief_note(struct brief *brief, const void *data, size_t size)
{
    brief->digest = fingerprint_mix(brief->digest, (int64_t)size);
    for (size_t i = 0; i < size; i++)
        brief->digest = fingerprint_mix(brief->digest, ((const uint8_t *)data)[i]);
}

void *brief_keep(struct brief *brief, const void *data, size_t size)
{
    brief_note(brief, data, data ? size : 0);
    return data ? arena_copy(&brief->arena, data, size) : NULL;
}

const char *brief_keep_text(struct brief *brief, const char *text)
{
    return brief_keep(brief, text, text ? strlen(text) + 1 : 0);
}

static void destroy(struct planning *planning)
{
    if (planning->recipe)
        recipe_release(planning->recipe);
    else
        plan_destroy(planning->plan);
    snapshot_destroy(planning->snapshot);
    arena_free(&planning->brief.arena);
    arena_free(&planning->request_arena);
    free(planning);
}

void planning_drop(struct job *job)
{
    struct planning *planning = job->planning;
    job->planning = NULL;
    if (planning && planning->is_done) {
        destroy(planning);
    } else if (planning) {
        planning->job = NULL;
        planning->request_arena = job->request_arena;
        job->request_arena = (struct arena){0};
    }
}

bool planning_has_room(const struct cluster *cluster)
{
    return cluster->planning_count < MAX_PLANNINGS;
}

void planning_start(struct cluster *cluster, struct planning *planning)
{
    DL_APPEND(cluster->plannings, planning);
    cluster->planning_count++;
    cluster->options.plan(cluster->options.context, planning);
}

void planning_run(struct planning *planning)
{
    const struct world *world = planning->snapshot ? snapshot_open(planning->snapshot) : NULL;
    planning->plan = planning->brief.make(&planning->brief, world, &planning->error);
}

static void count_plan(struct cluster *cluster, const struct job *job, const struct plan *plan)
{
    cluster->counters.plans += plan && job->request->kind_case == WIRE__START__KIND_PROGRAM;
}

void planning_finish(struct cluster *cluster, struct planning *planning)
{
    DL_DELETE(cluster->plannings, planning);
    cluster->planning_count--;
    cluster->queue_changed = planning->is_done = true;
    if (!planning->job) {
        destroy(planning);
        return;
    }
    snapshot_close(planning->snapshot);
    count_plan(cluster, planning->job, planning->plan);
}

static bool is_current(struct survey *survey, const struct planning *planning,
                       const struct brief *brief)
{
    return snapshot_holds(planning->snapshot, survey) && planning->brief.digest == brief->digest &&
           (!survey->wants_fresh_plan || !planning->plan ||
            snapshot_memory_holds(planning->snapshot, survey->cluster, planning->plan));
}

/* Gives the result of a planning that is done. The job keeps the planning even if it is a refusal,
 * because the job may have to wait and then ask again. */
static struct recipe *use(struct survey *survey, struct planning *planning, struct brief *brief,
                          struct error *error)
{
    planning->was_used = true;
    if (!planning->recipe)
        planning->recipe = recipe_create(survey, planning->plan);
    brief->result = planning->brief.result;
    *error = planning->error;
    return recipe_hold(planning->recipe);
}

/* Plans at once. Returns false if the job is too large to be planned on the loop. */
static bool plan_on_loop(struct survey *survey, struct brief *brief, struct recipe **recipe,
                         struct error *error)
{
    const struct cluster_options *options = &survey->cluster->options;
    struct job *job = survey->job;
    struct patience patience = {options->patience / (brief->plans_often ? PATIENCE_SHARES : 1)};
    struct world world = survey->world;
    if (options->plan && job->outdated_plans < MAX_OUTDATED_PLANS)
        world.patience = &patience;
    if (world.patience && job->is_large)
        return false;
    struct plan *plan = brief->make(brief, &world, error);
    if (patience.has_run_out) {
        plan_destroy(plan);
        job->is_large = true;
        return false;
    }
    count_plan(survey->cluster, job, plan);
    *recipe = recipe_create(survey, plan);
    return true;
}

static void plan_off_loop(struct survey *survey, struct brief *brief)
{
    struct planning *planning = survey->job->planning = heap_allocate(1, sizeof *planning);
    *planning = (struct planning){*brief, snapshot_take(survey), .job = survey->job};
    brief->arena = (struct arena){0};
    for (size_t i = 0; i < brief->group_count; i++)
        snapshot_pin(planning->snapshot, brief->groups[i]);
    planning_start(survey->cluster, planning);
}

struct recipe *planning_ask(struct survey *survey, struct brief *brief, struct error *error)
{
    struct job *job = survey->job;
    if (job->planning && !is_current(survey, job->planning, brief)) {
        job->outdated_plans += !job->planning->was_used;
        planning_drop(job);
    }
    struct recipe *recipe = NULL;
    if (job->planning)
        recipe = use(survey, job->planning, brief, error);
    else
        job->awaits_plan = !plan_on_loop(survey, brief, &recipe, error);
    if (job->awaits_plan && planning_has_room(survey->cluster))
        plan_off_loop(survey, brief);
    if (!job->awaits_plan)
        job->outdated_plans = 0;
    arena_free(&brief->arena);
    return recipe;
}
