/* Requests that are sent again. A token runs at most once, and its fate can be asked for. */
#include "daemon/cluster/job.h"

enum {
    MAX_TOKEN_BYTES = 32
};

void token_add(struct cluster *cluster, struct job *job, ProtobufCBinaryData token)
{
    if (token.len == 0)
        return;
    job->token = (ProtobufCBinaryData){token.len, arena_copy(&job->arena, token.data, token.len)};
    HASH_ADD_KEYPTR(by_token, cluster->tokens, job->token.data, token.len, job);
}

void token_remove(struct cluster *cluster, struct job *job)
{
    if (job->token.len > 0 && cluster->tokens)
        HASH_DELETE(by_token, cluster->tokens, job);
}

bool job_start(struct cluster *cluster, struct peer *peer, const Wire__Request *request,
               struct error *error)
{
    const Wire__Start *start = request->start;
    if (start->token.len > MAX_TOKEN_BYTES)
        return fail(error, ERROR_PROTOCOL, "a job's token has at most %d bytes", MAX_TOKEN_BYTES);
    struct job *job = NULL;
    if (start->token.len > 0)
        HASH_FIND(by_token, cluster->tokens, start->token.data, start->token.len, job);
    /* Only the first connection knew where its inputs were to go. */
    if (job && job->state == JOB_UPLOADING && job->peer != peer)
        job_cancel(cluster, job, ", because its client lost its connection", error);
    if (job)
        return job_wait(cluster, job, (struct waiter){peer->id, request->id}, error);
    if (start->again && start->cluster && start->cluster != cluster->options.cluster)
        return fail(error, ERROR_UNREACHABLE,
                    "the connection was lost, and the daemon now has another state folder, so "
                    "whether the job took effect is unknown");
    /* If the client has seen a higher id than any here, the state is an older copy. */
    bool forgotten = cluster->horizon > 0 && cluster->horizon >= start->since;
    if (start->again && (forgotten || start->since > cluster->next_job))
        return fail(error, ERROR_UNREACHABLE,
                    "the connection was lost, and the daemon's history no longer goes back to this "
                    "job, so whether it took effect is unknown; look at its tensors");
    return job_submit(cluster, peer, request, error);
}

static bool say_it_never_ran(struct survey *survey, struct job *job, bool reuse,
                             struct error *error)
{
    (void)survey;
    (void)job;
    (void)reuse;
    return fail(error, ERROR_CANCELLED, "the connection to the daemon was lost, and %s",
                JOB_UNDONE);
}

/* It takes the token, so that the first request is refused too should it still arrive. */
const struct work inquiry_work = {"inquiry", NULL, NULL, say_it_never_ran, .unlisted = true};
