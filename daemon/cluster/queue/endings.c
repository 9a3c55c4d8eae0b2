#include "daemon/cluster/queue/endings.h"

#include <inttypes.h>
#include <utlist.h>

#include "daemon/cluster/jobs/job_status.h"
#include "daemon/cluster/planning/planning.h"
#include "proto/base/log.h"
#include "proto/base/units.h"

enum {
    DETACHED_RESULTS_MS = 60 * 60 * 1000,
    MAX_WAITERS = 1024,
};

static void tell_outcome(struct cluster *cluster, const struct job *job, struct waiter waiter)
{
    struct peer *peer = peer_find(cluster, waiter.peer);
    if (!peer)
        return;
    Wire__Job *report = job_describe(cluster, job);
    if (job->detached || waiter.peer == job->peer_id) {
        report->results = job->outcome.results;
        report->n_results = job->outcome.n_results;
        report->explanation = job->outcome.explanation;
        report->checkups = job->outcome.checkups;
        report->n_checkups = job->outcome.n_checkups;
    } else {
        report->results_gone |= job->outcome.n_results > 0;
    }
    peer_reply(cluster, peer, waiter.request, WIRE_REPLY(JOB, .job = report));
}

bool job_wait(struct cluster *cluster, struct job *job, struct waiter waiter, struct error *error)
{
    if (job_has_ended(job)) {
        tell_outcome(cluster, job, waiter);
        return true;
    }
    for (size_t i = 0; i < job->waiter_count; i++) {
        if (!peer_find(cluster, job->waiters[i].peer)) {
            job->waiters[i] = waiter;
            return true;
        }
    }
    if (job->waiter_count >= MAX_WAITERS)
        return fail(error, ERROR_BUSY, "%d requests are waiting for this job already", MAX_WAITERS);
    *ARENA_APPEND(&job->request_arena, job->waiters, job->waiter_count) = waiter;
    return true;
}

static void leave_phase(struct cluster *cluster, struct job *job)
{
    if (job->run)
        job->run->job = NULL;
    job->run = NULL;
    job->skip_phase_at = 0;
    job_unplan(cluster, job);
    cluster->queue_changed = true;
}

static void skip_phase(struct cluster *cluster, struct job *job)
{
    leave_phase(cluster, job);
    job->state = JOB_WAITING;
    job->footprint = (struct rank_set){0};
    job->phase++;
}

static void count_ending(struct cluster *cluster, const struct job *job)
{
    struct job_counters *counters = &cluster->counters;
    bool timed_out = job->record.failure && job->record.failure->code == ERROR_TIMEOUT;
    counters->done += job->state == JOB_DONE;
    counters->failed += job->state == JOB_FAILED;
    counters->cancelled += job->state == JOB_CANCELLED && !timed_out;
    counters->timed_out += timed_out;
    int64_t milliseconds = job->ended - job->submitted;
    for (size_t i = 0; i < DURATION_BUCKETS; i++)
        counters->durations[i] += milliseconds <= duration_bucket_ms[i];
    counters->seconds += (double)milliseconds / 1e3;
    counters->bytes_moved += (double)job->record.bytes_moved;
}

void job_end(struct cluster *cluster, struct job *job, const struct error *error)
{
    bool cancelled = error && (error->code == ERROR_CANCELLED || error->code == ERROR_TIMEOUT);
    job->state = !error ? JOB_DONE : cancelled ? JOB_CANCELLED : JOB_FAILED;
    job->ended = cluster->now;
    job->record.failure = error ? wire_failure(&job->arena, error) : NULL;
    count_ending(cluster, job);
    leave_phase(cluster, job);
    job_note_change(cluster, job);
    if (job->kind->end)
        job->kind->end(cluster, job, error);
    names_clear(cluster, &job->values);

    cluster->holding_count += job->result_arena.bytes > 0;
    cluster->held_bytes += job->result_arena.bytes;
    if (error)
        job_release_results(cluster, job);
    if (!job_outlives_client(job))
        tell_outcome(cluster, job, (struct waiter){job->peer_id, job->request_id});
    for (size_t i = 0; i < job->waiter_count; i++)
        tell_outcome(cluster, job, job->waiters[i]);
    if (!job_outlives_client(job) && (job->held_count == 0 || job->peer->gone))
        job_release_results(cluster, job);

    if (job->group)
        job->group->job_count--;
    group_release(job->group);
    job->peer->active_count--;
    job->peer->active_bytes -= job->request_bytes;
    peer_release(cluster, job->peer);
    planning_drop(job);
    arena_free(&job->request_arena);
    DL_DELETE(cluster->active, job);
    cluster->active_count--;
    cluster->active_bytes -= job->request_bytes;
}

void job_fail(struct cluster *cluster, struct job *job, const struct error *error)
{
    if (job->skip_phase_at) {
        log_event(LOG_INFO, "job %" PRIu64 " skips a phase: %s", job->id, error->message);
        skip_phase(cluster, job);
        return;
    }
    struct error whole = *error;
    error_prefix(&whole, "job %" PRIu64 " failed", job->id);
    log_event(LOG_INFO, "%s", whole.message);
    job_end(cluster, job, &whole);
}

bool job_cancel(struct cluster *cluster, struct job *job, const char *why, struct error *error)
{
    if (job_has_ended(job))
        return fail(error, ERROR_INVALID, "job %" PRIu64 " has already ended", job->id);
    bool is_publishing = job->kind->commits_by_itself && job->is_last_phase;
    job->is_unwanted = true;
    if (job_is_committing(job) || (is_publishing && !job_is_stalled(job)))
        return fail(error, ERROR_INVALID, "job %" PRIu64 " is about to end; it is too late",
                    job->id);
    error_set(error, ERROR_CANCELLED, "job %" PRIu64 " was cancelled%s%s", job->id, why,
              is_publishing ? "; it " SAVE_OUTCOME : "");
    log_event(LOG_INFO, "%s", error->message);
    job_end(cluster, job, error);
    return true;
}

void jobs_forget_peer(struct cluster *cluster, struct peer *peer)
{
    struct error error;
    for (struct job *job = cluster->jobs; job; job = job->hh.next) {
        if (job->peer_id != peer->id || job_outlives_client(job))
            continue;
        if (job_has_ended(job))
            job_release_results(cluster, job);
        else
            job_cancel(cluster, job, ", because its client went away", &error);
    }
}

static void time_out(struct cluster *cluster, struct job *job)
{
    const char *cause = job_describe(cluster, job)->reason;
    if (job->run && !*cause)
        cause = run_laggards(cluster, job->run);
    struct error error;
    error_set(&error, ERROR_TIMEOUT, "job %" PRIu64 " timed out after %s and %s: %s", job->id,
              duration_text((double)(job->deadline - job->submitted) / 1e3).text,
              job->kind->commits_by_itself && job->is_last_phase ? SAVE_OUTCOME : "stored nothing",
              cause);
    log_event(LOG_WARNING, "%s", error.message);
    job_end(cluster, job, &error);
}

void jobs_check_deadlines(struct cluster *cluster)
{
    for (struct job *job = cluster->jobs; job; job = job->hh.next) {
        if (job_is_committing(job))
            continue;
        if (job->skip_phase_at && cluster->now >= job->skip_phase_at)
            skip_phase(cluster, job);
        else if (!job_has_ended(job) && cluster->now >= job->deadline)
            time_out(cluster, job);
        else if (job_has_ended(job) && job->detached &&
                 cluster->now > job->ended + DETACHED_RESULTS_MS)
            job_release_results(cluster, job);
    }
}
