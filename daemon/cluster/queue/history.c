#include "daemon/cluster/queue/history.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_HELD_BYTES = 256 << 20, /* of results that wait in the daemon itself */
    HISTORY_JOBS = 1000,
};

void job_restore(struct cluster *cluster, const struct job_kind *kind, const Wire__SavedJob *saved)
{
    const Wire__Job *record = saved->job;
    struct job *job = heap_allocate(1, sizeof *job);
    *job = (struct job){.id = record->id,
                        .kind = kind,
                        .submitted = cluster->now - record->age_ms,
                        .ended = cluster->now - record->age_ms + record->duration_ms,
                        .detached = saved->detached,
                        .has_record = true,
                        .outcome = WIRE__JOB__INIT};
    job->record = *(Wire__Job *)wire_copy(&job->arena, &record->base);
    job->state = strcmp(record->state, "done") == 0        ? JOB_DONE
                 : strcmp(record->state, "cancelled") == 0 ? JOB_CANCELLED
                                                           : JOB_FAILED;
    if (job->state != JOB_DONE && !record->failure) {
        struct error error;
        error_set(&error, ERROR_UNAVAILABLE, "job %" PRIu64 " failed: the daemon restarted, and %s",
                  job->id, JOB_UNDONE);
        job->record.failure = wire_failure(&job->arena, &error);
    }
    HASH_ADD(hh, cluster->jobs, id, sizeof job->id, job);
    job_set_token(cluster, job, saved->token);
}

struct job *job_find(struct cluster *cluster, struct peer *peer,
                     const Wire__JobReference *reference, struct error *error)
{
    struct job *job;
    HASH_FIND(hh, cluster->jobs, &reference->job, sizeof reference->job, job);
    for (struct job *other = cluster->jobs; other && reference->job == 0; other = other->hh.next)
        if (other->peer_id == peer->id && other->request_id == reference->request)
            job = other;
    if (!job)
        error_set(error, ERROR_NOT_FOUND, "there is no job %" PRIu64 "%s", reference->job,
                  reference->job < cluster->next_job
                      ? " any more; the daemon remembers the last 1000"
                      : "");
    const ProtobufCBinaryData token = reference->token;
    if (!job || token.len == 0 ||
        (job->token.len == token.len && memcmp(job->token.data, token.data, token.len) == 0))
        return job;
    error_set(error, ERROR_UNREACHABLE,
              "the daemon now has another state folder, in which job %" PRIu64
              " is another job, so whether this one took effect is unknown",
              job->id);
    return NULL;
}

static void forget(struct cluster *cluster, struct job *job)
{
    job_release_results(cluster, job);
    if (job->state == JOB_DONE && job->token.len > 0 && job->record.tensor_count > 0 &&
        job->id > cluster->horizon)
        cluster->horizon = job->id;
    if (job->has_record)
        journal_forget_job(&cluster->journal, job->id);
    if (job->token.len > 0 && cluster->tokens)
        HASH_DELETE(by_token, cluster->tokens, job);
    /* NOLINTNEXTLINE(clang-analyzer-*): it assumes a table whose first job has one before it */
    HASH_DEL(cluster->jobs, job);
    arena_free(&job->arena);
    free(job);
}

/* A job whose results wait for their client stays, however old, and takes no other's place. */
void jobs_trim_history(struct cluster *cluster)
{
    for (struct job *job = cluster->jobs, *next; job; job = next) {
        next = job->hh.next;
        bool too_many = HASH_COUNT(cluster->jobs) >
                        cluster->active_count + cluster->holding_count + HISTORY_JOBS;
        if (!too_many && cluster->held_bytes <= MAX_HELD_BYTES)
            break;
        if (job_has_ended(job) && job->detached && cluster->held_bytes > MAX_HELD_BYTES)
            job_release_results(cluster, job);
        if (job_has_ended(job) && too_many && job->result_arena.bytes == 0)
            forget(cluster, job);
    }
}

void jobs_destroy(struct cluster *cluster)
{
    for (struct job *job = cluster->jobs, *next; job; job = next) {
        next = job->hh.next;
        forget(cluster, job);
    }
}
