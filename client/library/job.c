#include "client/library/job.h"

#include <inttypes.h>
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

static tshard_job *job_create(tshard_client *client)
{
    tshard_job *job = heap_allocate(1, sizeof *job);
    job->client = client;
    move_to(job, &client->running);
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

/* Sends one of the requests whose body is a reference, and ignores any reply to it. */
static bool tell(const tshard_job *job, Wire__Request__BodyCase kind, struct error *error)
{
    Wire__JobReference reference = job_reference(job);
    Wire__Request request = WIRE__REQUEST__INIT;
    request.body_case = kind;
    request.resume = &reference; /* they share a union */
    return client_send(job->client, &request, error);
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

static void release(tshard_job *job)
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
        release(job);
        job_destroy(job);
    } else {
        move_to(job, &job->client->unreported);
    }
}

static void end_with_error(tshard_job *job, const struct error *cause)
{
    end(job, describe_refusal(&job->arena, job->id, cause));
}

/* The daemon has not said how the job ended, and will not. */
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
    job->request = job->client->last_request;
    return sent;
}

static void take_arena(struct arena *to, struct arena *from)
{
    arena_free(to);
    *to = *from;
    *from = (struct arena){0};
}

void jobs_deliver(tshard_client *client, struct arena *arena, const Wire__Reply *reply)
{
    /* Jobs mostly end in order, so the search mostly stops at the first. */
    tshard_job *job;
    DL_SEARCH_SCALAR(client->running, job, request, reply->id);
    if (!job)
        return;
    struct error error;
    if (reply->body_case == WIRE__REPLY__BODY_JOB) {
        take_arena(&job->arena, arena);
        end_with_reply(job, reply->job);
    } else if (reply->body_case == WIRE__REPLY__BODY_UPLOAD && !job->upload) {
        take_arena(&job->upload_arena, arena);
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

void jobs_interrupt(tshard_client *client, const struct error *cause)
{
    tshard_job *job, *next;
    DL_FOREACH_SAFE (client->running, job, next) {
        job->interrupted = true;
        if (!job->has_token && !is_followed_by_id(job))
            end_with_error(job, cause);
    }
}

static bool ask_by_token(tshard_job *job, struct error *error)
{
    Wire__Start start = WIRE__START__INIT;
    start.token = (ProtobufCBinaryData){sizeof job->token, job->token};
    start.since = job->since;
    start.cluster = job->cluster;
    start.again = true;
    Wire__Request request = WIRE__REQUEST__INIT;
    request.body_case = WIRE__REQUEST__BODY_START;
    request.start = &start;
    bool sent = client_send(job->client, &request, error);
    job->request = request.id;
    return sent;
}

bool jobs_ask_again(tshard_client *client, struct error *error)
{
    tshard_job *job;
    DL_FOREACH (client->running, job) {
        if (!(is_followed_by_id(job) ? follow(job, error) : ask_by_token(job, error)) ||
            (job->cancelled && !tell(job, WIRE__REQUEST__BODY_JOB_CANCEL, error)))
            return false;
    }
    return true;
}

void jobs_fail(tshard_client *client, const struct error *cause)
{
    tshard_job *job, *next;
    DL_FOREACH_SAFE (client->running, job, next)
        end_in_doubt(job, cause);
}

void jobs_destroy(tshard_client *client)
{
    tshard_job *lists[] = {client->running, client->unreported, client->reported};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        tshard_job *job, *next;
        DL_FOREACH_SAFE (lists[i], job, next)
            job_destroy(job);
    }
}

static bool can_change_something(const Wire__Start *start)
{
    Wire__Start__WorkCase kind = start->work_case;
    return kind != WIRE__START__WORK_GET && kind != WIRE__START__WORK_EXPLAIN &&
           kind != WIRE__START__WORK_CHECKUP;
}

static bool give_token(tshard_job *job, Wire__Start *start, struct error *error)
{
    job->has_token = true;
    job->since = start->since = job->client->next_job;
    job->cluster = start->cluster = job->client->cluster;
    start->token = (ProtobufCBinaryData){sizeof job->token, job->token};
    return entropy_fill(job->token, sizeof job->token, error);
}

tshard_job *job_start(tshard_client *client, Wire__Start *start, struct error *error)
{
    Wire__Request request = WIRE__REQUEST__INIT;
    request.body_case = WIRE__REQUEST__BODY_START;
    request.start = start;
    if (!client_connect(client, error))
        return NULL;
    tshard_job *job = job_create(client);
    if ((can_change_something(start) && !give_token(job, start, error)) ||
        !client_send(client, &request, error)) {
        job_destroy(job);
        return NULL;
    }
    job->request = request.id;
    job->owned = !start->detach;
    return job;
}

bool job_failure(const tshard_job *job, struct error *error)
{
    return fail(error, (enum error_code)job->outcome->status, "%s", job->outcome->message);
}

bool job_wait(tshard_job *job, int64_t deadline, struct error *error)
{
    if (!job->outcome)
        client_catch_up(job->client);
    while (!job->outcome) {
        if (client_await(job->client, deadline, error))
            continue;
        if (error->code != ERROR_PENDING)
            return false;
        return job->id ? fail(error, ERROR_PENDING, "job %" PRIu64 " has not ended yet", job->id)
                       : fail(error, ERROR_PENDING, "the job has not ended yet");
    }
    move_to(job, &job->client->reported);
    return job->ending || job_failure(job, error);
}

/* Without a link, the next one carries it. */
static bool cancel(tshard_job *job, struct error *error)
{
    job->cancelled = true;
    return !job->client->daemon.socket || tell(job, WIRE__REQUEST__BODY_JOB_CANCEL, error);
}

void job_drop(tshard_job *job)
{
    struct error ignored; /* a broken link cancels it too */
    if (job->owned && !job->outcome) {
        job->abandoned = true;
        cancel(job, &ignored);
        return;
    }
    if (job->owned)
        release(job);
    job_destroy(job);
}

tshard_status tshard_wait(tshard_job *job, int64_t timeout_ms)
{
    if (!job)
        return call_without_handle();
    struct error error;
    return client_leave(job->client, job_wait(job, call_deadline(timeout_ms), &error), &error);
}

static bool has_running_job(const tshard_client *client)
{
    const tshard_job *job;
    DL_SEARCH_SCALAR(client->running, job, abandoned, false);
    return job != NULL;
}

static bool wait_any(tshard_client *client, int64_t deadline, tshard_job **job, struct error *error)
{
    *job = NULL;
    if (!client->unreported)
        client_catch_up(client);
    while (!client->unreported) {
        if (!has_running_job(client))
            return fail(error, ERROR_PENDING, "no job is in flight");
        if (!client_await(client, deadline, error))
            return false;
    }
    *job = client->unreported;
    move_to(*job, &client->reported);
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
    bool asked = job->outcome || cancel(job, &error);
    return client_leave(job->client, asked, &error);
}

void tshard_job_free(tshard_job *job)
{
    if (!job)
        return;
    tshard_client *client = job->client;
    job_drop(job);
    client_leave(client, true, NULL);
}

void tshard_release(tshard_job *job)
{
    if (!job || !job->outcome)
        return;
    release(job);
    client_leave(job->client, true, NULL);
}

tshard_status tshard_job_open(tshard_client *client, uint64_t id, tshard_job **job)
{
    if (job)
        *job = NULL;
    if (!client)
        return call_without_handle();
    struct error error;
    if (!call_require(job, "the place for the job", &error) ||
        !(id || fail(&error, ERROR_NOT_FOUND, "there is no job 0")) ||
        !client_connect(client, &error))
        return client_leave(client, false, &error);
    tshard_job *opened = job_create(client);
    opened->id = id;
    if (follow(opened, &error))
        *job = opened;
    else
        job_destroy(opened);
    return client_leave(client, *job != NULL, &error);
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
