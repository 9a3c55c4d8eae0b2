#include "daemon/cluster/jobs/job_status.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/cluster/membership/communicators.h"

enum {
    SILENT_MS = 1000, /* two heartbeats */
    MAX_NAMED_LAGGARDS = 4,
};

bool job_is_committing(const struct job *job)
{
    return job->run && job->run->journaling != JOURNALING_NONE;
}

bool job_is_stalled(const struct job *job)
{
    return job->stall.run && !job_has_ended(job) &&
           (job->run ? job->run->id == job->stall.run : job->stall.is_set_aside);
}

bool job_is_hung(const struct job *job)
{
    return job_is_stalled(job) && job->stall.milliseconds >= HUNG_MS;
}

const char *stall_reason(struct cluster *cluster, const struct job *job)
{
    const struct rank *rank = cluster->ranks[job->stall.rank];
    return arena_format(cluster->arena, "waiting for the disk of %s",
                        rank ? rank_label(rank).text : "a rank that was removed");
}

static const char *job_reason(struct cluster *cluster, const struct job *job)
{
    const struct run *blocker = job->run ? run_blocker(cluster, job->run) : NULL;
    if (job->state == JOB_WAITING && cluster->awaited_until)
        return "waiting for the ranks to reconnect to the daemon";
    if (job_is_committing(job))
        return "waiting for the daemon's disk";
    if (job_is_stalled(job))
        return stall_reason(cluster, job);
    if (blocker && blocker->job)
        return arena_format(cluster->arena, "waiting for job %" PRIu64, blocker->job->id);
    const struct rank *late =
        job->recipe ? communicators_laggard(cluster, job->recipe->plan) : NULL;
    if (late)
        return arena_format(cluster->arena, "waiting for %s to join a communicator",
                            rank_label(late).text);
    if (blocker || job->state == JOB_WAITING)
        return arena_format(cluster->arena, "waiting for %s",
                            job->waits_for && !blocker ? job->waits_for
                                                       : "earlier jobs on its ranks");
    return job->state == JOB_UPLOADING ? "waiting for its client to send an input" : "";
}

Wire__Job *job_describe(struct cluster *cluster, const struct job *job)
{
    static const char *const states[] = {
        [JOB_WAITING] = "queued", [JOB_RUNNING] = "running", [JOB_UPLOADING] = "uploading",
        [JOB_DONE] = "done",      [JOB_FAILED] = "failed",   [JOB_CANCELLED] = "cancelled"};
    Wire__Job *report = arena_copy(cluster->arena, &job->record, sizeof job->record);
    report->id = job->id;
    report->kind = (char *)job->kind->name;
    report->reason = (char *)job_reason(cluster, job);
    bool is_queued = job->state == JOB_RUNNING && *report->reason && !job_is_stalled(job);
    report->state = (char *)states[is_queued ? JOB_WAITING : job->state];
    report->age_ms = cluster->now - job->submitted;
    report->duration_ms = (job_has_ended(job) ? job->ended : cluster->now) - job->submitted;
    const struct run *run = job->run;
    for (size_t r = 0; run && r < run->recipe->plan->rank_count; r++) {
        const struct rank_plan *planned = &run->recipe->plan->ranks[r];
        const struct rank *rank = cluster->ranks[planned->rank];
        report->steps += planned->step_count;
        report->steps_done += run->reports[r]                ? planned->step_count
                              : rank->current_run == run->id ? rank->current_step
                                                             : 0;
    }
    return report;
}

const char *step_text(struct cluster *cluster, const struct plan *plan, size_t position,
                      uint32_t step)
{
    const struct rank_plan *rank = &plan->ranks[position];
    if (step >= rank->step_count)
        return "";
    const struct stage *stage = &plan->stages[rank->stage_of[step]];
    if (stage->line == 0)
        return arena_format(cluster->arena, " in step %u (%s)", step + 1, stage->primitive);
    if (strcmp(stage->op, stage->primitive) == 0)
        return arena_format(cluster->arena, " in step %u (%s, line %d)", step + 1, stage->op,
                            stage->line);
    return arena_format(cluster->arena, " in step %u (%s for %s, line %d)", step + 1,
                        stage->primitive, stage->op, stage->line);
}

const char *run_whereabouts(struct cluster *cluster, const struct run *run, size_t position)
{
    const struct plan *plan = run->recipe->plan;
    const struct rank *rank = cluster->ranks[plan->ranks[position].rank];
    return rank->current_run == run->id ? step_text(cluster, plan, position, rank->current_step)
                                        : "";
}

/* Returns how far a rank has come in the run, where a lower number means further behind. Within a
 * stage of the plan, a rank whose heartbeats have stopped is the last. */
static int64_t progress_of(const struct cluster *cluster, const struct run *run, size_t position)
{
    const struct rank_plan *planned = &run->recipe->plan->ranks[position];
    const struct rank *rank = cluster->ranks[planned->rank];
    if (run->reports[position])
        return INT64_MAX;
    bool placed = rank->current_run == run->id && rank->current_step < planned->step_count;
    int64_t stage = placed ? (int64_t)planned->stage_of[rank->current_step] : -1;
    return 2 * stage + (cluster->now - rank->last_heard < SILENT_MS);
}

/* This names all the ranks that are level, since one that is stuck in a collective looks just like
 * those that wait for it there. */
const char *run_laggards(struct cluster *cluster, const struct run *run)
{
    const struct plan *plan = run->recipe->plan;
    int64_t least = INT64_MAX;
    for (size_t r = 0; r < plan->rank_count; r++)
        least = min64(least, progress_of(cluster, run, r));
    if (least == INT64_MAX)
        return "";
    const char *names = "";
    const char *where = "";
    size_t count = 0;
    for (size_t r = 0; r < plan->rank_count; r++) {
        if (progress_of(cluster, run, r) != least || ++count > MAX_NAMED_LAGGARDS)
            continue;
        names = arena_format(cluster->arena, "%s%s%s", names, count > 1 ? ", " : "",
                             rank_label(cluster->ranks[plan->ranks[r].rank]).text);
        where = count == 1 ? run_whereabouts(cluster, run, r) : where;
    }
    if (count > MAX_NAMED_LAGGARDS)
        names = arena_format(cluster->arena, "%s and %zu more", names, count - MAX_NAMED_LAGGARDS);
    return arena_format(cluster->arena, "%s %s behind%s", names,
                        count == 1 ? "was furthest" : "were equally far", where);
}
