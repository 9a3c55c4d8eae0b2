#include "daemon/cluster/requests/submission.h"

#include <utlist.h>

#include "daemon/cluster/kinds/kinds.h"
#include "daemon/cluster/queue/endings.h"

enum {
    MAX_TOKEN_BYTES = 32,
    MAX_ACTIVE_JOBS = 16384,
    MAX_ACTIVE_BYTES = 1 << 30,
    MAX_CLIENT_JOBS = MAX_ACTIVE_JOBS / 4,
    MAX_CLIENT_BYTES = MAX_ACTIVE_BYTES / 4,
};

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

static bool submit(struct cluster *cluster, struct peer *peer, const Wire__Request *request,
                   struct error *error)
{
    const Wire__Start *start = request->start;
    const struct job_kind *kind = kind_of_request(start);
    if (!kind)
        return fail(error, ERROR_PROTOCOL, "this daemon does not know that kind of job");
    struct group_entry *group = NULL;
    if (!check_start(cluster, peer, start, error) || (kind->check && !kind->check(start, error)) ||
        (start->n_ranks &&
         !(group = group_of_ranks(cluster, start->ranks, start->n_ranks, error))) ||
        (*start->group && !(group = group_find(cluster, start->group, error))))
        return false;
    if (*start->group)
        group->references++;
    struct job *job = job_create(cluster, peer, kind, start, cluster_take_message(cluster), group);
    job->request_id = request->id;
    DL_APPEND(cluster->active, job);
    job_set_token(cluster, job, start->token);
    return true;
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
    /* Only the lost connection knew where the inputs were to go. A request without `again` is no
     * news of a loss, but a late copy from an older connection. */
    if (job && start->again && job->state == JOB_UPLOADING && job->peer != peer)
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
    return submit(cluster, peer, request, error);
}
