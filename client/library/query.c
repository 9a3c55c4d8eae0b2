/* The requests that the daemon answers by itself, with no job. */
#include <string.h>

#include "client/library/describe.h"
#include "client/library/job.h"
#include "client/library/trace.h"

/* Gives the description that a reply holds, or NULL. */
typedef const void *reply_reader(struct arena *arena, const Wire__Reply *reply,
                                 struct error *error);

struct query {
    Wire__Request__BodyCase request;
    Wire__Reply__BodyCase reply;
    reply_reader *read;
    size_t size; /* of the description */
};

static const void *read_cluster(struct arena *arena, const Wire__Reply *reply, struct error *error)
{
    return describe_cluster(arena, reply->status, error);
}

static const void *read_tensors(struct arena *arena, const Wire__Reply *reply, struct error *error)
{
    return describe_tensors(arena, reply->tensors, error);
}

static const void *read_tensor(struct arena *arena, const Wire__Reply *reply, struct error *error)
{
    const tshard_tensor_list *list = describe_tensors(arena, reply->tensors, error);
    if (list && list->count == 0)
        error_set(error, ERROR_PROTOCOL, "the daemon's answer lacks the tensor");
    return list && list->count ? list->tensors[0] : NULL;
}

static const void *read_group(struct arena *arena, const Wire__Reply *reply, struct error *error)
{
    (void)error;
    return describe_group(arena, reply->group);
}

static const void *read_jobs(struct arena *arena, const Wire__Reply *reply, struct error *error)
{
    return describe_jobs(arena, reply->jobs->jobs, reply->jobs->n_jobs, error);
}

static const void *read_job(struct arena *arena, const Wire__Reply *reply, struct error *error)
{
    return describe_job(arena, reply->job, error);
}

static const void *read_trace(struct arena *arena, const Wire__Reply *reply, struct error *error)
{
    return describe_trace(arena, reply->trace, error);
}

#define QUERY(request, reply, read, type)                                                          \
    {                                                                                              \
        WIRE__REQUEST__BODY_##request, WIRE__REPLY__BODY_##reply, read, sizeof(type)               \
    }

static const struct query cluster_show = QUERY(STATUS, STATUS, read_cluster, tshard_cluster_info);
static const struct query tensor_list = QUERY(TENSORS, TENSORS, read_tensors, tshard_tensor_list);
static const struct query tensor_show = QUERY(TENSORS, TENSORS, read_tensor, tshard_tensor_info);
static const struct query group_create = QUERY(GROUP_CREATE, GROUP, read_group, tshard_group_info);
static const struct query group_delete = {WIRE__REQUEST__BODY_GROUP_DELETE, WIRE__REPLY__BODY_OK};
static const struct query job_list = QUERY(JOB_LIST, JOBS, read_jobs, tshard_job_list);
static const struct query job_show = QUERY(JOB_SHOW, JOB, read_job, tshard_job_info);
static const struct query job_trace = QUERY(JOB_TRACE, TRACE, read_trace, tshard_trace_info);
static const struct query job_cancel = QUERY(JOB_CANCEL, JOB, read_job, tshard_job_info);

/* `place` is the caller's pointer to a description of any type, or NULL if none is wanted. */
static void give(void *place, const void *description)
{
    if (place)
        memcpy(place, &description, sizeof description);
}

static tshard_status refuse(tshard_client *client, void *place, const struct error *error)
{
    give(place, NULL);
    return client ? call_end(false, error) : call_without_handle();
}

static tshard_status ask(tshard_client *client, const struct query *query, const void *body,
                         void *place)
{
    give(place, NULL);
    if (!client)
        return call_without_handle();
    Wire__Request request = WIRE__REQUEST__INIT;
    request.body_case = query->request;
    request.hello = (void *)body; /* every body is a pointer in one union */
    struct error error;
    struct arena arena = {0};
    Wire__Reply *reply;
    bool answered = client_ask(client, &request, query->reply, &arena, &reply, &error);
    if (answered && place) {
        const void *description = query->read(&arena, reply, &error);
        answered = description != NULL;
        if (description)
            give(place, description_seal(&arena, description, query->size));
    }
    arena_free(&arena);
    return client_leave(client, answered, &error);
}

tshard_status tshard_cluster_show(tshard_client *client, const tshard_cluster_info **cluster)
{
    Wire__Empty empty = WIRE__EMPTY__INIT;
    return ask(client, &cluster_show, &empty, cluster);
}

tshard_status tshard_tensors(tshard_client *client, const tshard_selection *selection,
                             const tshard_tensor_list **list)
{
    struct error error;
    tshard_selection known;
    if (!call_selection(&known, selection, &error))
        return refuse(client, list, &error);
    Wire__TensorQuery query = WIRE__TENSOR_QUERY__INIT;
    query.patterns = (char **)known.patterns;
    query.n_patterns = known.pattern_count;
    query.literal = known.literal;
    return ask(client, &tensor_list, &query, list);
}

tshard_status tshard_tensor_show(tshard_client *client, const char *name,
                                 const tshard_tensor_info **tensor)
{
    struct error error;
    if (!call_require(name, "the tensor's name", &error))
        return refuse(client, tensor, &error);
    Wire__TensorQuery query = WIRE__TENSOR_QUERY__INIT;
    query.patterns = (char **)&name;
    query.n_patterns = 1;
    query.literal = true;
    return ask(client, &tensor_show, &query, tensor);
}

tshard_status tshard_group_create(tshard_client *client, const char *name,
                                  const tshard_group_options *options,
                                  const tshard_group_info **group)
{
    struct error error;
    tshard_group_options known;
    if (!call_require(name, "the group's name", &error) ||
        !call_options(&known, sizeof known, options, &error) ||
        !(known.mesh_axes == 0 || call_require(known.mesh, "the mesh", &error)) ||
        !(known.rank_count <= MAX_RANKS ||
          fail(&error, ERROR_INVALID, "a group has at most %d ranks", MAX_RANKS)))
        return refuse(client, group, &error);
    Wire__GroupCreate create = WIRE__GROUP_CREATE__INIT;
    create.name = (char *)name;
    create.ranks = (uint32_t *)known.ranks;
    create.n_ranks = known.ranks ? known.rank_count : 0;
    create.size = known.ranks ? 0 : (uint32_t)known.rank_count;
    create.mesh = (uint32_t *)known.mesh;
    create.n_mesh = known.mesh_axes;
    return ask(client, &group_create, &create, group);
}

tshard_status tshard_group_delete(tshard_client *client, const char *name)
{
    struct error error;
    if (!call_require(name, "the group's name", &error))
        return refuse(client, NULL, &error);
    return ask(client, &group_delete, name, NULL);
}

tshard_status tshard_jobs(tshard_client *client, const tshard_job_list **list)
{
    Wire__Empty empty = WIRE__EMPTY__INIT;
    return ask(client, &job_list, &empty, list);
}

tshard_status tshard_job_show(tshard_client *client, uint64_t id, const tshard_job_info **info)
{
    Wire__JobReference reference = job_reference(&(tshard_job){.id = id});
    return ask(client, &job_show, &reference, info);
}

tshard_status tshard_job_trace(tshard_client *client, uint64_t id, const tshard_trace_info **trace)
{
    Wire__JobReference reference = job_reference(&(tshard_job){.id = id});
    return ask(client, &job_trace, &reference, trace);
}

tshard_status tshard_job_cancel(tshard_client *client, uint64_t id, const tshard_job_info **info)
{
    Wire__JobReference reference = job_reference(&(tshard_job){.id = id});
    return ask(client, &job_cancel, &reference, info);
}

tshard_status tshard_job_progress(tshard_job *job, const tshard_job_info **info)
{
    if (!job)
        return refuse(NULL, info, NULL);
    if (!job->outcome) {
        Wire__JobReference reference = job_reference(job);
        tshard_status status = ask(job->client, &job_show, &reference, info);
        /* A job that ended meanwhile is no longer known by its request. */
        if (status != TSHARD_NOT_FOUND || !job->outcome)
            return status;
    }
    if (job->id)
        return tshard_job_show(job->client, job->id, info);
    struct error error;
    job_failure(job, &error);
    return refuse(job->client, info, &error);
}
