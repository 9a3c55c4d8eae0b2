#include "client/library/job.h"

#include <stdlib.h>
#include <utlist.h>

#include "client/library/describe.h"
#include "proto/base/entropy.h"

static void leave_list(tshard_job *job)
{
    /* The analyzer cannot know that the job is in its list. */
    if (job->list)
        DL_DELETE(*job->list, job); /* NOLINT(clang-analyzer-core.NullDereference) */
}

static void move_to(tshard_job *job, tshard_job **list)
{
    leave_list(job);
    job->list = list;
    DL_APPEND(*list, job);
}

static void job_destroy(tshard_job *job)
{
    leave_list(job);
    arena_free(&job->upload_arena);
    arena_free(&job->arena);
    free(job);
}

static tshard_job *job_create(struct jobs *jobs)
{
    tshard_job *job = heap_allocate(1, sizeof *job);
    job->jobs = jobs;
    move_to(job, &jobs->running);
    return job;
}

Wire__JobReference job_reference(const tshard_job *job)
{
    Wire__JobReference reference = WIRE__JOB_REFERENCE__INIT;
    reference.job = job->id;
    reference.request = job->id ? 0 : job->request;
    if (job->id && job->has_token)
        reference.token = (ProtobufCBinaryData){sizeof job->token, (uint8_t *)job->token};
    return reference;
}

/* Sends one of the requests whose body is a reference to the job. */
static bool tell(const tshard_job *job, Wire__Request__BodyCase kind, struct error *error)
{
    Wire__JobReference reference = job_reference(job);
    return connection_send(job->jobs->connection, kind, &reference, error);
}

bool job_resume(tshard_job *job, struct error *error)
{
    return job->interrupted || tell(job, WIRE__REQUEST__BODY_RESUME, error);
}

bool value_is_on_agents(const Wire__Value *value)
{
    for (size_t p = 0; p < value->n_pieces; p++)
        if (*value->pieces[p]->endpoint)
            return true;
    return false;
}

static bool has_results_on_agents(const Wire__Job *ending)
{
    for (size_t r = 0; ending && r < ending->n_results; r++)
        if (value_is_on_agents(ending->results[r]))
            return true;
    return false;
}

void job_release(tshard_job *job)
{
    struct error ignored; /* without a link, the daemon frees them by itself */
    if (!job->released && has_results_on_agents(job->ending))
        tell(job, WIRE__REQUEST__BODY_RELEASE, &ignored);
    job->released = true;
}

static void end(tshard_job *job, const tshard_job_info *outcome)
{
    job->outcome = outcome;
    if (job->abandoned) {
        job_release(job);
        job_destroy(job);
    } else {
        move_to(job, &job->jobs->unreported);
    }
}

void job_mark_reported(tshard_job *job)
{
    move_to(job, &job->jobs->reported);
}

static void end_with_error(tshard_job *job, const struct error *cause)
{
    end(job, describe_refusal(&job->arena, job->id, cause));
}

/* Ends a job whose outcome the daemon has not told, and never will. */
static void end_in_doubt(tshard_job *job, const struct error *cause)
{
    struct error error = *cause;
    if (job->has_token || !job->owned)
        error_set(&error, cause->code, "the outcome of a job that stores is unknown: %s",
                  cause->message);
    end_with_error(job, &error);
}

static void end_with_reply(tshard_job *job, const Wire__Job *ending)
{
    struct error error;
    const tshard_job_info *outcome = describe_job(&job->arena, ending, &error);
    job->id = ending->id;
    if (outcome && outcome->status != TSHARD_PENDING) {
        job->ending = outcome->status == TSHARD_OK ? ending : NULL;
        end(job, outcome);
        return;
    }
    if (outcome)
        error_set(&error, ERROR_PROTOCOL, "the daemon ended a job that is %s", ending->state);
    end_with_error(job, &error);
}

/* Asks for the end of a job that would not send it unasked. */
static bool follow(tshard_job *job, struct error *error)
{
    bool sent = tell(job, WIRE__REQUEST__BODY_JOB_WAIT, error);
    job->request = job->jobs->connection->last_request;
    return sent;
}

void jobs_deliver(struct jobs *jobs, struct arena *arena, const Wire__Reply *reply)
{
    /* Jobs mostly end in order, so the search mostly stops at the first. */
    tshard_job *job;
    DL_SEARCH_SCALAR(jobs->running, job, request, reply->id);
    if (!job)
        return;
    struct error error;
    if (reply->body_case == WIRE__REPLY__BODY_JOB) {
        arena_move(&job->arena, arena);
        end_with_reply(job, reply->job);
    } else if (reply->body_case == WIRE__REPLY__BODY_UPLOAD && !job->upload) {
        arena_move(&job->upload_arena, arena);
        job->upload = reply->upload;
    } else if (reply->body_case == WIRE__REPLY__BODY_ACCEPTED) {
        job->id = reply->accepted;
        if (!job->owned && !follow(job, &error))
            end_with_error(job, &error);
    } else {
        wire_read_failure(reply->body_case == WIRE__REPLY__BODY_FAILURE ? reply->failure : NULL,
                          &error);
        if (job->interrupted && error.code == ERROR_DENIED)
            end_in_doubt(job, &error);
        else
            end_with_error(job, &error);
    }
}

static bool is_followed_by_id(const tshard_job *job)
{
    return job->id && !job->owned;
}

void jobs_interrupt(struct jobs *jobs, const struct error *cause)
{
    tshard_job *job, *next;
    DL_FOREACH_SAFE (jobs->running, job, next) {
        job->interrupted = true;
        if (!job->has_token && !is_followed_by_id(job))
            end_with_error(job, cause);
    }
}

static bool send_start(tshard_job *job, const Wire__Start *start, struct error *error)
{
    bool sent = connection_send(job->jobs->connection, WIRE__REQUEST__BODY_START, start, error);
    job->request = job->jobs->connection->last_request;
    return sent;
}

static bool ask_by_token(tshard_job *job, struct error *error)
{
    Wire__Start start = WIRE__START__INIT;
    start.token = (ProtobufCBinaryData){sizeof job->token, job->token};
    start.since = job->since;
    start.cluster = job->cluster;
    start.again = true;
    return send_start(job, &start, error);
}

bool jobs_ask_again(struct jobs *jobs, struct error *error)
{
    tshard_job *job;
    DL_FOREACH (jobs->running, job) {
        if (!(is_followed_by_id(job) ? follow(job, error) : ask_by_token(job, error)) ||
            (job->cancelled && !tell(job, WIRE__REQUEST__BODY_JOB_CANCEL, error)))
            return false;
    }
    return true;
}

void jobs_fail(struct jobs *jobs, const struct error *cause)
{
    tshard_job *job, *next;
    DL_FOREACH_SAFE (jobs->running, job, next)
        end_in_doubt(job, cause);
}

void jobs_destroy(struct jobs *jobs)
{
    tshard_job *lists[] = {jobs->running, jobs->unreported, jobs->reported};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        tshard_job *job, *next;
        DL_FOREACH_SAFE (lists[i], job, next)
            job_destroy(job);
    }
}

static bool can_change_something(const Wire__Start *start)
{
    Wire__Start__KindCase kind = start->kind_case;
    return kind != WIRE__START__KIND_GET && kind != WIRE__START__KIND_EXPLAIN &&
           kind != WIRE__START__KIND_CHECKUP;
}

static bool give_token(tshard_job *job, Wire__Start *start, struct error *error)
{
    job->has_token = true;
    job->since = start->since = job->jobs->connection->next_job;
    job->cluster = start->cluster = job->jobs->connection->cluster;
    start->token = (ProtobufCBinaryData){sizeof job->token, job->token};
    return entropy_fill(job->token, sizeof job->token, error);
}

tshard_job *job_start(struct jobs *jobs, Wire__Start *start, struct error *error)
{
    tshard_job *job = job_create(jobs);
    job->owned = !start->detach;
    if ((!can_change_something(start) || give_token(job, start, error)) &&
        send_start(job, start, error))
        return job;
    job_destroy(job);
    return NULL;
}

tshard_job *job_open(struct jobs *jobs, uint64_t id, struct error *error)
{
    tshard_job *job = job_create(jobs);
    job->id = id;
    if (follow(job, error))
        return job;
    job_destroy(job);
    return NULL;
}

bool job_failure(const tshard_job *job, struct error *error)
{
    return fail(error, (enum error_code)job->outcome->status, "%s", job->outcome->message);
}

/* If there is no link, jobs_ask_again() sends the request on the next one. */
bool job_cancel(tshard_job *job, struct error *error)
{
    job->cancelled = true;
    return !connection_is_open(job->jobs->connection) ||
           tell(job, WIRE__REQUEST__BODY_JOB_CANCEL, error);
}

void job_drop(tshard_job *job)
{
    struct error ignored; /* a broken link cancels it too */
    if (job->owned && !job->outcome) {
        job->abandoned = true;
        job_cancel(job, &ignored);
        return;
    }
    if (job->owned)
        job_release(job);
    job_destroy(job);
}
