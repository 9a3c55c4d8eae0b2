#include "daemon/cluster/monitor.h"

const int64_t duration_bucket_ms[DURATION_BUCKETS] = {1,    3,    10,    30,    100,    300,
                                                      1000, 3000, 10000, 30000, 100000, 600000};

void statistics_count_job(struct cluster *cluster, const struct job *job)
{
    struct job_counters *counters = &cluster->counters;
    bool timed_out = job->record.failure && job->record.failure->code == ERROR_TIMEOUT;
    counters->done += job->state == JOB_DONE;
    counters->failed += job->state == JOB_FAILED;
    counters->cancelled += job->state == JOB_CANCELLED && !timed_out;
    counters->timed_out += timed_out;
    int64_t milliseconds = job->ended - job->submitted;
    for (size_t i = 0; i < DURATION_BUCKETS; i++)
        counters->durations[i] += milliseconds <= duration_bucket_ms[i];
    counters->seconds += (double)milliseconds / 1e3;
    counters->bytes_moved += (double)job->record.bytes_moved;
}

struct statistics cluster_statistics(struct cluster *cluster, int64_t now, struct arena *arena)
{
    cluster->arena = arena;
    cluster->now = now;
    groups_refresh_default(cluster);
    struct statistics statistics = {report_status(cluster), .jobs = cluster->counters};
    cluster->arena = NULL;
    statistics.ranks = ARENA_ARRAY(arena, struct rank_counters, statistics.status->n_ranks);
    for (size_t i = 0; i < statistics.status->n_ranks; i++)
        statistics.ranks[i] = cluster->ranks[statistics.status->ranks[i]->rank]->counters;
    for (const struct peer *peer = cluster->peers; peer; peer = peer->hh.next)
        statistics.client_count += !peer->rank;
    return statistics;
}

const char *cluster_disk_trouble(const struct cluster *cluster)
{
    return cluster->journal.failing ? cluster->journal.failure.message : NULL;
}
