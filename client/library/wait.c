#include "client/library/wait.h"

#include <inttypes.h>
#include <utlist.h>

bool job_wait(tshard_job *job, int64_t deadline, struct error *error)
{
    if (!job->outcome)
        client_catch_up(job->jobs->client);
    while (!job->outcome) {
        if (client_await(job->jobs->client, deadline, error))
            continue;
        if (error->code != ERROR_PENDING)
            return false;
        return job->id ? fail(error, ERROR_PENDING, "job %" PRIu64 " has not ended yet", job->id)
                       : fail(error, ERROR_PENDING, "the job has not ended yet");
    }
    job_mark_reported(job);
    return job->ending || job_failure(job, error);
}

tshard_status tshard_wait(tshard_job *job, int64_t timeout_ms)
{
    if (!job)
        return call_without_handle();
    struct error error;
    return client_leave(job->jobs->client, job_wait(job, call_deadline(timeout_ms), &error),
                        &error);
}

static bool has_running_job(const tshard_client *client)
{
    const tshard_job *job;
    DL_SEARCH_SCALAR(client->jobs.running, job, abandoned, false);
    return job != NULL;
}

static bool wait_any(tshard_client *client, int64_t deadline, tshard_job **job, struct error *error)
{
    *job = NULL;
    if (!client->jobs.unreported)
        client_catch_up(client);
    while (!client->jobs.unreported) {
        if (!has_running_job(client))
            return fail(error, ERROR_PENDING, "no job is in flight");
        if (!client_await(client, deadline, error))
            return false;
    }
    *job = client->jobs.unreported;
    job_mark_reported(*job);
    return true;
}

tshard_status tshard_wait_any(tshard_client *client, int64_t timeout_ms, tshard_job **job)
{
    if (job)
        *job = NULL;
    if (!client)
        return call_without_handle();
    struct error error;
    bool found = call_require(job, "the place for the job", &error) &&
                 wait_any(client, call_deadline(timeout_ms), job, &error);
    return client_leave(client, found, &error);
}

tshard_status tshard_cancel(tshard_job *job)
{
    if (!job)
        return call_without_handle();
    struct error error;
    bool asked = job->outcome || job_cancel(job, &error);
    return client_leave(job->jobs->client, asked, &error);
}

void tshard_job_free(tshard_job *job)
{
    if (!job)
        return;
    tshard_client *client = job->jobs->client;
    job_drop(job);
    client_leave(client, true, NULL);
}

void tshard_release(tshard_job *job)
{
    if (!job || !job->outcome)
        return;
    job_release(job);
    client_leave(job->jobs->client, true, NULL);
}

tshard_status tshard_job_open(tshard_client *client, uint64_t id, tshard_job **job)
{
    if (job)
        *job = NULL;
    if (!client)
        return call_without_handle();
    struct error error;
    if (call_require(job, "the place for the job", &error) &&
        (id || fail(&error, ERROR_NOT_FOUND, "there is no job 0")) &&
        client_connect(client, &error))
        *job = job_open(&client->jobs, id, &error);
    return client_leave(client, job && *job, &error);
}

uint64_t tshard_job_id(const tshard_job *job)
{
    return job ? job->id : 0;
}

const tshard_job_info *tshard_job_outcome(const tshard_job *job)
{
    return job ? job->outcome : NULL;
}

void tshard_job_set_context(tshard_job *job, void *context)
{
    if (job)
        job->context = context;
}

void *tshard_job_context(const tshard_job *job)
{
    return job ? job->context : NULL;
}
