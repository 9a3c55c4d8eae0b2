/* The public calls that the daemon answers by itself, with no job. Each asks a question, describes
 * the reply in the question's arena, and hands that arena to its caller. */
#include <string.h>

#include "client/library/client.h"
#include "client/library/describe.h"
#include "client/library/trace.h"

static bool ask(tshard_client *client, struct question *question, Wire__Request__BodyCase kind,
                const void *body)
{
    return client && client_ask(client, question, kind, body);
}

/* Ends the call, which has failed if there is no description. `place` is the caller's pointer to a
 * description of `size` bytes, or NULL if it wants none. */
static tshard_status answer(tshard_client *client, struct question *question,
                            const void *description, void *place, size_t size)
{
    if (place) {
        const void *sealed =
            description ? description_seal(&question->arena, description, size) : NULL;
        memcpy(place, &sealed, sizeof sealed);
    }
    arena_free(&question->arena);
    return client ? client_leave(client, description != NULL, &question->error)
                  : call_without_handle();
}

tshard_status tshard_cluster_show(tshard_client *client, const tshard_cluster_info **cluster)
{
    struct question question = {0};
    const tshard_cluster_info *info = NULL;
    if (ask(client, &question, WIRE__REQUEST__BODY_STATUS, NULL))
        info = describe_cluster(&question.arena, question.reply->status, &question.error);
    return answer(client, &question, info, cluster, sizeof *info);
}

static const tshard_tensor_list *find_tensors(tshard_client *client, struct question *question,
                                              const tshard_selection *selection)
{
    Wire__TensorQuery query = WIRE__TENSOR_QUERY__INIT;
    query.patterns = (char **)selection->patterns;
    query.n_patterns = selection->pattern_count;
    query.literal = selection->literal;
    if (!ask(client, question, WIRE__REQUEST__BODY_TENSORS, &query))
        return NULL;
    return describe_tensors(&question->arena, question->reply->tensors, &question->error);
}

tshard_status tshard_tensors(tshard_client *client, const tshard_selection *selection,
                             const tshard_tensor_list **list)
{
    struct question question = {0};
    tshard_selection known;
    const tshard_tensor_list *found = NULL;
    if (call_selection(&known, selection, &question.error))
        found = find_tensors(client, &question, &known);
    return answer(client, &question, found, list, sizeof *found);
}

tshard_status tshard_tensor_show(tshard_client *client, const char *name,
                                 const tshard_tensor_info **tensor)
{
    struct question question = {0};
    const tshard_selection named = {sizeof named, &name, 1, .literal = true};
    const tshard_tensor_list *found = NULL;
    if (call_require(name, "the tensor's name", &question.error))
        found = find_tensors(client, &question, &named);
    if (found && found->count == 0)
        error_set(&question.error, ERROR_PROTOCOL, "the daemon's answer lacks the tensor");
    const tshard_tensor_info *info = found && found->count ? found->tensors[0] : NULL;
    return answer(client, &question, info, tensor, sizeof *info);
}

static bool fill_group(Wire__GroupCreate *create, const char *name,
                       const tshard_group_options *given, struct error *error)
{
    tshard_group_options options;
    if (!call_require(name, "the group's name", error) ||
        !call_options(&options, sizeof options, given, error) ||
        !(options.mesh_axes == 0 || call_require(options.mesh, "the mesh", error)))
        return false;
    if (options.rank_count > MAX_RANKS)
        return fail(error, ERROR_INVALID, "a group has at most %d ranks", MAX_RANKS);
    create->name = (char *)name;
    create->ranks = (uint32_t *)options.ranks;
    create->n_ranks = options.ranks ? options.rank_count : 0;
    create->size = options.ranks ? 0 : (uint32_t)options.rank_count;
    create->mesh = (uint32_t *)options.mesh;
    create->n_mesh = options.mesh_axes;
    return true;
}

tshard_status tshard_group_create(tshard_client *client, const char *name,
                                  const tshard_group_options *options,
                                  const tshard_group_info **group)
{
    struct question question = {0};
    Wire__GroupCreate create = WIRE__GROUP_CREATE__INIT;
    const tshard_group_info *info = NULL;
    if (fill_group(&create, name, options, &question.error) &&
        ask(client, &question, WIRE__REQUEST__BODY_GROUP_CREATE, &create))
        info = describe_group(&question.arena, question.reply->group);
    return answer(client, &question, info, group, sizeof *info);
}

tshard_status tshard_group_delete(tshard_client *client, const char *name)
{
    struct question question = {0};
    bool deleted = call_require(name, "the group's name", &question.error) &&
                   ask(client, &question, WIRE__REQUEST__BODY_GROUP_DELETE, name);
    return answer(client, &question, deleted ? question.reply : NULL, NULL, 0);
}

tshard_status tshard_jobs(tshard_client *client, const tshard_job_list **list)
{
    struct question question = {0};
    const tshard_job_list *jobs = NULL;
    if (ask(client, &question, WIRE__REQUEST__BODY_JOB_LIST, NULL))
        jobs = describe_jobs(&question.arena, question.reply->jobs->jobs,
                             question.reply->jobs->n_jobs, &question.error);
    return answer(client, &question, jobs, list, sizeof *jobs);
}

tshard_status tshard_job_trace(tshard_client *client, uint64_t id, const tshard_trace_info **trace)
{
    struct question question = {0};
    Wire__JobReference reference = job_reference(&(tshard_job){.id = id});
    const tshard_trace_info *info = NULL;
    if (ask(client, &question, WIRE__REQUEST__BODY_JOB_TRACE, &reference))
        info = describe_trace(&question.arena, question.reply->trace, &question.error);
    return answer(client, &question, info, trace, sizeof *info);
}

static tshard_status ask_about_job(tshard_client *client, Wire__Request__BodyCase kind,
                                   const tshard_job *job, const tshard_job_info **place)
{
    struct question question = {0};
    Wire__JobReference reference = job_reference(job);
    const tshard_job_info *info = NULL;
    if (ask(client, &question, kind, &reference))
        info = describe_job(&question.arena, question.reply->job, &question.error);
    return answer(client, &question, info, place, sizeof *info);
}

tshard_status tshard_job_show(tshard_client *client, uint64_t id, const tshard_job_info **info)
{
    return ask_about_job(client, WIRE__REQUEST__BODY_JOB_SHOW, &(tshard_job){.id = id}, info);
}

tshard_status tshard_job_cancel(tshard_client *client, uint64_t id, const tshard_job_info **info)
{
    return ask_about_job(client, WIRE__REQUEST__BODY_JOB_CANCEL, &(tshard_job){.id = id}, info);
}

tshard_status tshard_job_progress(tshard_job *job, const tshard_job_info **info)
{
    if (!job)
        return tshard_job_show(NULL, 0, info);
    tshard_client *client = job->jobs->client;
    if (!job->outcome) {
        tshard_status status = ask_about_job(client, WIRE__REQUEST__BODY_JOB_SHOW, job, info);
        /* A job that ended meanwhile is no longer known by its request. */
        if (status != TSHARD_NOT_FOUND || !job->outcome)
            return status;
    }
    if (job->id)
        return tshard_job_show(client, job->id, info);
    struct question refused = {0};
    job_failure(job, &refused.error);
    return answer(client, &refused, NULL, info, 0);
}
