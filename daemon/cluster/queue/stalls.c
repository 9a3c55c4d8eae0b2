#include "daemon/cluster/queue/stalls.h"

#include <inttypes.h>

#include "daemon/cluster/jobs/job_status.h"
#include "daemon/cluster/queue/endings.h"
#include "daemon/cluster/queue/run_reports.h"
#include "daemon/cluster/queue/settle.h"
#include "proto/base/log.h"

enum {
    /* A stall that no heartbeat has mentioned for this long is over. */
    LAPSE_MS = 1200,
    FIRST_PATIENCE_MS = 2000,
    MAX_DOUBLINGS = 16,
};

static bool can_do_without(const struct job *job, const struct rank *rank)
{
    /* A job that has been set aside has its plan back. */
    const struct recipe *recipe = job->run ? job->run->recipe : job->recipe;
    if (!recipe || job_is_committing(job))
        return false;
    bool has_answer = false;
    for (size_t r = 0; job->run && r < recipe->plan->rank_count; r++)
        has_answer |= job->run->reports[r] && !job->run->reports[r]->declined;
    return rank_set_has(&recipe->dispensable, rank->number) ||
           (recipe->needs_one_answer && has_answer);
}

static void pass_over(struct cluster *cluster, struct job *job, struct rank *rank)
{
    struct error error;
    error_set(&error, ERROR_TIMEOUT, "the disk of %s does not answer", rank_label(rank).text);
    if (job->run && job->run->is_task) {
        log_event(LOG_WARNING, "job %" PRIu64 " goes on, though %s", job->id, error.message);
        run_excuse(cluster, job->run, rank, &error);
    } else {
        job_fail(cluster, job, &error);
    }
}

static bool awaits_report(const struct run *run, const struct rank *rank)
{
    ptrdiff_t position = plan_position(run->recipe->plan, rank->number);
    return position >= 0 && !run->reports[position];
}

void stalls_hear(struct cluster *cluster, struct rank *rank, const Wire__Heartbeat *heartbeat)
{
    for (size_t i = 0; i < heartbeat->n_stalls; i++) {
        const Wire__Stall *stall = heartbeat->stalls[i];
        struct job *job = cluster->active;
        while (job && (job->run ? job->run->id : job->stall.run) != stall->run)
            job = job->next;
        if (!job || !stall->run || (job->run && !awaits_report(job->run, rank)))
            continue;
        job->stall.run = stall->run;
        job->stall.rank = rank->number;
        job->stall.heard = cluster->now;
        job->stall.milliseconds = max64(stall->milliseconds, 0);
        if (job_is_hung(job) && can_do_without(job, rank))
            pass_over(cluster, job, rank);
    }
}

static bool is_in_the_way(const struct cluster *cluster, const struct run *run)
{
    for (const struct job *job = cluster->active; job; job = job->next)
        if (job->peer != run->peer && rank_sets_meet(&job->footprint, &run->footprint) &&
            !(job->run && job->run->is_task))
            return true;
    return false;
}

/* Setting a run aside throws away all that it did, so a run may stall for as long as it has worked.
 * The least time that it gets doubles with each attempt, so that a job on a disk that is merely
 * slow still ends. */
static bool has_run_out_of_patience(const struct job *job)
{
    int64_t worked = job->stall.heard - job->run->sent - job->stall.milliseconds;
    int64_t least = (int64_t)FIRST_PATIENCE_MS << min64(job->stall.attempts, MAX_DOUBLINGS);
    return job->stall.milliseconds >= max64(worked, least);
}

static void set_aside(struct cluster *cluster, struct job *job)
{
    log_event(LOG_WARNING, "job %" PRIu64 " makes way for others, as it is %s", job->id,
              stall_reason(cluster, job));
    job->stall.attempts++;
    job->stall.is_set_aside = true;
    runs_undo(cluster, (struct rank_set){0}, job->run);
}

void stalls_tend(struct cluster *cluster)
{
    cluster->has_stall = false;
    for (struct job *job = cluster->active, *next; job; job = next) {
        next = job->next;
        if (job->stall.run && cluster->now - job->stall.heard > LAPSE_MS) {
            job->stall = (struct stall){.attempts = job->stall.attempts};
            cluster->queue_changed = true;
        }
        if (!job_is_stalled(job))
            continue;
        cluster->has_stall = cluster->queue_changed = true;
        const struct run *run = job->run;
        if (job->is_unwanted)
            job_cancel(cluster, job, "", &(struct error){0});
        else if (run && !run->is_task && !run->failure && run->reports_missing > 0 &&
                 has_run_out_of_patience(job) && !run_blocker(cluster, run) &&
                 is_in_the_way(cluster, run))
            set_aside(cluster, job);
    }
}
