#include "daemon/cluster/requests/clients.h"

#include <string.h>

#include "daemon/cluster/jobs/job_status.h"
#include "daemon/cluster/kinds/kinds.h"
#include "daemon/cluster/membership/group_changes.h"
#include "daemon/cluster/monitor/traces.h"
#include "daemon/cluster/queue/endings.h"
#include "daemon/cluster/queue/history.h"
#include "daemon/cluster/report/report.h"
#include "daemon/cluster/requests/submission.h"

enum {
    EFFORT_PER_TEXT_BYTE = 128 /* what checking a program costs, as in struct patience */
};

/* A request as its handler sees it. A handler that sets no reply answers later, or never. */
struct call {
    struct cluster *cluster;
    struct peer *peer;
    const Wire__Request *request;
    struct job *job; /* if the request refers to one */
    Wire__Reply reply;
    struct error error;
};

static bool answer_ok(struct call *call)
{
    call->reply.body_case = WIRE__REPLY__BODY_OK;
    call->reply.ok = WIRE_NEW(call->cluster->arena, wire__empty);
    return true;
}

static struct plan *check_program(struct brief *brief, const struct world *world,
                                  struct error *error)
{
    (void)world;
    uint32_t count;
    if (program_check(brief->subject, &count, error))
        brief->result = arena_copy(&brief->arena, &count, sizeof count);
    return NULL;
}

void request_answer_check(struct cluster *cluster, const struct planning *planning)
{
    struct peer *peer = peer_find(cluster, planning->waiter.peer);
    const uint32_t *count = planning->brief.result;
    if (peer && count)
        peer_reply(cluster, peer, planning->waiter.request,
                   WIRE_REPLY(RESULT_COUNT, .result_count = *count));
    else if (peer)
        peer_refuse(cluster, peer, planning->waiter.request, &planning->error);
}

/* A long text is checked off the loop. If no thread is free, it is checked here instead of being
 * queued, so that a client cannot pile up such requests. */
static bool handle_prepare(struct call *call)
{
    struct cluster *cluster = call->cluster;
    const Wire__Program *program = call->request->prepare;
    if (!cluster->options.plan || !planning_has_room(cluster) ||
        strlen(program->text) * EFFORT_PER_TEXT_BYTE <= cluster->options.patience) {
        call->reply.body_case = WIRE__REPLY__BODY_RESULT_COUNT;
        return program_check(program, &call->reply.result_count, &call->error);
    }
    struct planning *planning = heap_allocate(1, sizeof *planning);
    *planning = (struct planning){{check_program, program},
                                  .request_arena = cluster_take_message(cluster),
                                  .waiter = {call->peer->id, call->request->id}};
    planning_start(cluster, planning);
    return true;
}

static bool handle_start(struct call *call)
{
    return job_start(call->cluster, call->peer, call->request, &call->error);
}

static bool handle_resume(struct call *call)
{
    if (call->job->state == JOB_UPLOADING && call->job->peer == call->peer) {
        call->job->state = JOB_WAITING;
        call->cluster->queue_changed = true;
    }
    return true;
}

static bool handle_release(struct call *call)
{
    if (job_has_ended(call->job) && (call->job->detached || call->job->peer_id == call->peer->id))
        job_release_results(call->cluster, call->job);
    return true;
}

static bool handle_job_wait(struct call *call)
{
    return job_wait(call->cluster, call->job, (struct waiter){call->peer->id, call->request->id},
                    &call->error);
}

static bool handle_job_show(struct call *call)
{
    call->reply.body_case = WIRE__REPLY__BODY_JOB;
    call->reply.job = job_describe(call->cluster, call->job);
    return true;
}

static bool handle_job_cancel(struct call *call)
{
    return job_cancel(call->cluster, call->job, "", &call->error) && handle_job_show(call);
}

static bool handle_job_trace(struct call *call)
{
    call->reply.body_case = WIRE__REPLY__BODY_TRACE;
    return trace_find(call->cluster, call->request->job_trace->job, &call->reply.trace,
                      &call->error);
}

static bool handle_job_list(struct call *call)
{
    call->reply.body_case = WIRE__REPLY__BODY_JOBS;
    call->reply.jobs = report_jobs(call->cluster);
    return true;
}

static bool handle_status(struct call *call)
{
    call->reply.body_case = WIRE__REPLY__BODY_STATUS;
    call->reply.status = report_status(call->cluster);
    return true;
}

static bool handle_tensors(struct call *call)
{
    call->reply.body_case = WIRE__REPLY__BODY_TENSORS;
    call->reply.tensors =
        report_tensors(call->cluster, call->peer, call->request->tensors, &call->error);
    return call->reply.tensors != NULL;
}

static bool answer_when_saved(struct call *call, struct group_entry *group, bool created)
{
    if (group)
        group_change_add(call->cluster, group, created,
                         (struct waiter){call->peer->id, call->request->id});
    return group != NULL;
}

static bool handle_group_create(struct call *call)
{
    const struct rank_set fence = node_fence(call->cluster);
    struct group_entry *group =
        group_create(call->cluster, call->request->group_create, &fence, &call->error);
    if (group)
        group->references++;
    return answer_when_saved(call, group, true);
}

static bool handle_group_delete(struct call *call)
{
    return answer_when_saved(
        call, group_delete(call->cluster, call->request->group_delete, &call->error), false);
}

static const struct handler {
    bool (*handle)(struct call *call);
    bool names_job;
    bool is_silent; /* it sends no reply, even if it fails */
    bool is_for_admins;
} handlers[] = {
    [WIRE__REQUEST__BODY_HELLO] = {answer_ok},
    [WIRE__REQUEST__BODY_PREPARE] = {handle_prepare},
    [WIRE__REQUEST__BODY_START] = {handle_start},
    [WIRE__REQUEST__BODY_RESUME] = {handle_resume, .names_job = true, .is_silent = true},
    [WIRE__REQUEST__BODY_RELEASE] = {handle_release, .names_job = true, .is_silent = true},
    [WIRE__REQUEST__BODY_JOB_WAIT] = {handle_job_wait, .names_job = true},
    [WIRE__REQUEST__BODY_JOB_SHOW] = {handle_job_show, .names_job = true},
    [WIRE__REQUEST__BODY_JOB_CANCEL] = {handle_job_cancel, .names_job = true},
    [WIRE__REQUEST__BODY_JOB_LIST] = {handle_job_list},
    [WIRE__REQUEST__BODY_JOB_TRACE] = {handle_job_trace},
    [WIRE__REQUEST__BODY_STATUS] = {handle_status},
    [WIRE__REQUEST__BODY_TENSORS] = {handle_tensors},
    [WIRE__REQUEST__BODY_GROUP_CREATE] = {handle_group_create, .is_for_admins = true},
    [WIRE__REQUEST__BODY_GROUP_DELETE] = {handle_group_delete, .is_for_admins = true},
};

void request_handle(struct cluster *cluster, struct peer *peer, unsigned rights,
                    const Wire__Request *request)
{
    struct call call = {cluster, peer, request, .reply = WIRE__REPLY__INIT};
    uint64_t id = request->id;
    if (request->body_case >= COUNT_OF(handlers) || !handlers[request->body_case].handle) {
        error_set(&call.error, ERROR_PROTOCOL,
                  "this daemon, version %s, does not know that request", TSHARD_VERSION);
        peer_refuse(cluster, peer, id, &call.error);
        return;
    }
    const struct handler *handler = &handlers[request->body_case];
    const struct job_kind *kind =
        request->body_case == WIRE__REQUEST__BODY_START ? kind_of_request(request->start) : NULL;
    bool is_for_admins = handler->is_for_admins || (kind && kind->is_for_admins);
    if (!(rights & (is_for_admins ? RIGHT_ADMIN : RIGHT_CLIENT))) {
        error_set(&call.error, ERROR_DENIED, "this needs a key with the role %s",
                  is_for_admins ? "admin" : "client or admin");
        peer_refuse(cluster, peer, id, &call.error);
        return;
    }
    jobs_refresh_default(cluster);
    /* The requests that name a job are one union of the same message. */
    if (handler->names_job)
        call.job = job_find(cluster, peer, request->job_show, &call.error);
    if ((handler->names_job && !call.job) || !handler->handle(&call)) {
        if (!handler->is_silent)
            peer_refuse(cluster, peer, id, &call.error);
    } else if (call.reply.body_case != WIRE__REPLY__BODY__NOT_SET) {
        peer_reply(cluster, peer, id, &call.reply);
    }
}
