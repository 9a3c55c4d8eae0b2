/* A job's life as its client sees it: submitted, accepted and ended. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/cluster/monitor.h"
#include "daemon/cluster/repair.h"
#include "daemon/cluster/stalls.h"

enum {
    DETACHED_RESULTS_MS = 60 * 60 * 1000,
    MAX_ACTIVE_JOBS = 16384,
    MAX_ACTIVE_BYTES = 1 << 30,
    MAX_CLIENT_JOBS = MAX_ACTIVE_JOBS / 4,
    MAX_CLIENT_BYTES = MAX_ACTIVE_BYTES / 4,
    MAX_WAITERS = 1024,
};

bool job_has_ended(const struct job *job)
{
    return job->state >= JOB_DONE;
}

bool job_is_committing(const struct job *job)
{
    return job->run && job->run->saving != SAVING_NONE;
}

static const struct work *const works[] = {[WIRE__START__WORK_PROGRAM] = &program_work,
                                           [WIRE__START__WORK_EXPLAIN] = &explain_work,
                                           [WIRE__START__WORK_GET] = &get_work,
                                           [WIRE__START__WORK_REMOVE] = &delete_work,
                                           [WIRE__START__WORK_LOAD] = &load_work,
                                           [WIRE__START__WORK_SAVE] = &save_work,
                                           [WIRE__START__WORK_CHECKUP] = &checkup_work,
                                           [WIRE__START__WORK_DRAIN] = &drain_work,
                                           [WIRE__START__WORK_UNDRAIN] = &undrain_work,
                                           [WIRE__START__WORK_REMOVE_NODE] = &remove_node_work};

static const struct work *work_of(const Wire__Start *request)
{
    if (request->again && request->work_case == WIRE__START__WORK__NOT_SET)
        return &inquiry_work;
    return request->work_case < COUNT_OF(works) ? works[request->work_case] : NULL;
}

const struct work *work_named(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(works); i++)
        if (works[i] && strcmp(works[i]->name, name) == 0)
            return works[i];
    return strcmp(name, rebuild_work.name) == 0 ? &rebuild_work : NULL;
}

bool job_is_for_admins(const Wire__Start *request)
{
    const struct work *work = work_of(request);
    return work && work->is_for_admins;
}

static bool check_start(const struct cluster *cluster, const struct peer *peer,
                        const Wire__Start *start, struct error *error)
{
    if (peer->active_count >= MAX_CLIENT_JOBS || peer->active_bytes > MAX_CLIENT_BYTES)
        return fail(
            error, ERROR_BUSY,
            "the daemon is busy with %zu jobs of this client; try again when some have ended",
            peer->active_count);
    if (cluster->active_count >= MAX_ACTIVE_JOBS || cluster->active_bytes > MAX_ACTIVE_BYTES)
        return fail(error, ERROR_BUSY,
                    "the daemon is busy with %zu jobs; try again when some have ended",
                    cluster->active_count);
    if (start->timeout_ms < 0)
        return fail(error, ERROR_INVALID, "a job's time-out cannot be negative");
    if (*start->group && start->n_ranks > 0)
        return fail(error, ERROR_INVALID, "a job names a group or lists ranks, not both");
    return true;
}

/* Takes the request's arena, and a reference to the group. The job is not yet in the queue. */
static struct job *create(struct cluster *cluster, struct peer *peer, const struct work *work,
                          const Wire__Start *start, struct arena request_arena,
                          struct group_entry *group)
{
    if (group)
        group->job_count++;
    struct job *job = heap_allocate(1, sizeof *job);
    *job = (struct job){
        .id = cluster->next_job++,
        .work = work,
        .submitted = cluster->now,
        .deadline =
            cluster->now +
            min64(start->timeout_ms ? start->timeout_ms : DEFAULT_JOB_TIMEOUT_MS, INT64_MAX / 2),
        .detached = start->detach,
        .peer_id = peer->id,
        .peer = peer,
        .request_arena = request_arena,
        .request = start,
        .group = group,
        .record = WIRE__JOB__INIT,
        .outcome = WIRE__JOB__INIT,
    };
    job->record.summary = work->summary ? (char *)work->summary(&job->arena, start) : "";
    job->record.group = arena_string(&job->arena, start->group);
    job->request_bytes = job->request_arena.bytes;
    peer->references++;
    peer->active_count++;
    peer->active_bytes += job->request_bytes;
    cluster->active_count++;
    cluster->active_bytes += job->request_bytes;
    cluster->queue_changed = true;
    HASH_ADD(hh, cluster->jobs, id, sizeof job->id, job);
    return job;
}

bool job_submit(struct cluster *cluster, struct peer *peer, const Wire__Request *request,
                struct error *error)
{
    const Wire__Start *start = request->start;
    const struct work *work = work_of(start);
    if (!work)
        return fail(error, ERROR_PROTOCOL, "this daemon does not know that kind of job");
    struct group_entry *group = NULL;
    if (!check_start(cluster, peer, start, error) || (work->check && !work->check(start, error)) ||
        (start->n_ranks &&
         !(group = group_of_ranks(cluster, start->ranks, start->n_ranks, error))) ||
        (*start->group && !(group = group_find(cluster, start->group, error))))
        return false;
    if (*start->group)
        group->references++;
    struct job *job = create(cluster, peer, work, start, cluster_take_message(cluster), group);
    job->request_id = request->id;
    DL_APPEND(cluster->active, job);
    token_add(cluster, job, start->token);
    return true;
}

struct job *job_submit_own(struct cluster *cluster, const struct work *work,
                           struct group_entry *group)
{
    struct arena arena = {0};
    const Wire__Start *start = WIRE_NEW(&arena, wire__start);
    struct peer *nobody = heap_allocate(1, sizeof *nobody);
    nobody->gone = true;
    if (group)
        group->references++;
    struct job *job = create(cluster, nobody, work, start, arena, group);
    DL_PREPEND(cluster->active, job);
    return job;
}

void job_accept(struct cluster *cluster, struct job *job)
{
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.body_case = WIRE__REPLY__BODY_ACCEPTED;
    reply.accepted = job->id;
    if (!job->accepted && job->detached) {
        peer_reply(cluster, job->peer, job->request_id, &reply);
        journal_note_job(cluster, job);
    }
    job->accepted = true;
}

static bool outlives_client(const struct job *job)
{
    return job->detached && job->accepted;
}

struct peer *waiting_peer(struct cluster *cluster, struct waiter waiter)
{
    struct peer *peer;
    HASH_FIND(hh, cluster->peers, &waiter.peer, sizeof waiter.peer, peer);
    return peer;
}

static void tell_outcome(struct cluster *cluster, const struct job *job, struct waiter waiter)
{
    struct peer *peer = waiting_peer(cluster, waiter);
    if (!peer)
        return;
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.body_case = WIRE__REPLY__BODY_JOB;
    reply.job = report_job(cluster, job);
    if (job->detached || waiter.peer == job->peer_id) {
        reply.job->results = job->outcome.results;
        reply.job->n_results = job->outcome.n_results;
        reply.job->explanation = job->outcome.explanation;
        reply.job->checkups = job->outcome.checkups;
        reply.job->n_checkups = job->outcome.n_checkups;
    } else {
        reply.job->results_gone |= job->outcome.n_results > 0;
    }
    peer_reply(cluster, peer, waiter.request, &reply);
}

bool job_wait(struct cluster *cluster, struct job *job, struct waiter waiter, struct error *error)
{
    if (job_has_ended(job)) {
        tell_outcome(cluster, job, waiter);
        return true;
    }
    for (size_t i = 0; i < job->waiter_count; i++) {
        if (!waiting_peer(cluster, job->waiters[i])) {
            job->waiters[i] = waiter;
            return true;
        }
    }
    if (job->waiter_count >= MAX_WAITERS)
        return fail(error, ERROR_BUSY, "%d requests are waiting for this job already", MAX_WAITERS);
    *ARENA_APPEND(&job->request_arena, job->waiters, job->waiter_count) = waiter;
    return true;
}

static void leave_stage(struct cluster *cluster, struct job *job)
{
    if (job->run)
        job->run->job = NULL;
    job->run = NULL;
    job->skip_stage_at = 0;
    job_unplan(cluster, job);
    cluster->queue_changed = true;
}

static void skip_stage(struct cluster *cluster, struct job *job)
{
    leave_stage(cluster, job);
    job->state = JOB_WAITING;
    job->footprint = (struct rank_set){0};
    job->stage++;
}

void job_end(struct cluster *cluster, struct job *job, const struct error *error)
{
    bool cancelled = error && (error->code == ERROR_CANCELLED || error->code == ERROR_TIMEOUT);
    job->state = !error ? JOB_DONE : cancelled ? JOB_CANCELLED : JOB_FAILED;
    job->ended = cluster->now;
    job->record.failure = error ? wire_failure(&job->arena, error) : NULL;
    statistics_count_job(cluster, job);
    leave_stage(cluster, job);
    journal_note_job(cluster, job);
    if (job->work->end)
        job->work->end(cluster, job, error);
    names_clear(cluster, &job->values);

    cluster->holding_count += job->result_arena.bytes > 0;
    cluster->held_bytes += job->result_arena.bytes;
    if (error)
        job_release_results(cluster, job);
    if (!outlives_client(job))
        tell_outcome(cluster, job, (struct waiter){job->peer_id, job->request_id});
    for (size_t i = 0; i < job->waiter_count; i++)
        tell_outcome(cluster, job, job->waiters[i]);
    if (!outlives_client(job) && (job->held_count == 0 || job->peer->gone))
        job_release_results(cluster, job);

    if (job->group)
        job->group->job_count--;
    group_release(job->group);
    job->peer->active_count--;
    job->peer->active_bytes -= job->request_bytes;
    peer_release(cluster, job->peer);
    arena_free(&job->request_arena);
    DL_DELETE(cluster->active, job);
    cluster->active_count--;
    cluster->active_bytes -= job->request_bytes;
}

void job_fail(struct cluster *cluster, struct job *job, const struct error *error)
{
    if (job->skip_stage_at) {
        log_event(LOG_INFO, "job %" PRIu64 " skips a stage: %s", job->id, error->message);
        skip_stage(cluster, job);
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
    bool is_publishing = job->work->commits_by_itself && job->is_last_stage;
    job->is_unwanted = true;
    if (job_is_committing(job) || (is_publishing && !job_is_stalled(job)))
        return fail(error, ERROR_INVALID, "job %" PRIu64 " is about to end; it is too late",
                    job->id);
    error_set(error, ERROR_CANCELLED, "job %" PRIu64 " was cancelled%s%s", job->id, why,
              is_publishing ? "; it has left either the old checkpoint or the new, whole" : "");
    log_event(LOG_INFO, "%s", error->message);
    job_end(cluster, job, error);
    return true;
}

void jobs_forget_peer(struct cluster *cluster, struct peer *peer)
{
    struct error error;
    for (struct job *job = cluster->jobs; job; job = job->hh.next) {
        if (job->peer_id != peer->id || outlives_client(job))
            continue;
        if (job_has_ended(job))
            job_release_results(cluster, job);
        else
            job_cancel(cluster, job, ", because its client went away", &error);
    }
}

void jobs_lose_uploads(struct cluster *cluster, const struct rank *rank)
{
    for (struct job *job = cluster->active, *next; job; job = next) {
        next = job->next;
        const struct name_entry *input = job->state == JOB_UPLOADING ? job->values : NULL;
        while (input && !resident_is_on(input->committed, rank))
            input = input->hh.next;
        if (!input)
            continue;
        struct error error;
        error_set(&error, ERROR_UNAVAILABLE, "%s %s while \"%s\" was being sent to it",
                  rank_label(rank).text, rank->reason, input->name);
        job_fail(cluster, job, &error);
    }
}

static void time_out(struct cluster *cluster, struct job *job)
{
    const char *cause = report_job(cluster, job)->reason;
    if (job->run && !*cause)
        cause = run_laggards(cluster, job->run);
    struct error error;
    error_set(&error, ERROR_TIMEOUT, "job %" PRIu64 " timed out after %s and %s: %s", job->id,
              duration_text((double)(job->deadline - job->submitted) / 1e3).text,
              job->work->commits_by_itself && job->is_last_stage
                  ? "has left either the old checkpoint or the new, whole"
                  : "stored nothing",
              cause);
    log_event(LOG_WARNING, "%s", error.message);
    job_end(cluster, job, &error);
}

void jobs_check_deadlines(struct cluster *cluster)
{
    for (struct job *job = cluster->jobs; job; job = job->hh.next) {
        if (job_is_committing(job))
            continue;
        if (job->skip_stage_at && cluster->now >= job->skip_stage_at)
            skip_stage(cluster, job);
        else if (!job_has_ended(job) && cluster->now >= job->deadline)
            time_out(cluster, job);
        else if (job_has_ended(job) && job->detached &&
                 cluster->now > job->ended + DETACHED_RESULTS_MS)
            job_release_results(cluster, job);
    }
}
