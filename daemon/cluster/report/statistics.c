#include "daemon/cluster/report/statistics.h"

#include "daemon/cluster/jobs/jobs.h"
#include "daemon/cluster/report/report.h"

struct statistics cluster_statistics(struct cluster *cluster, int64_t now, struct arena *arena)
{
    cluster->arena = arena;
    cluster->now = now;
    jobs_refresh_default(cluster);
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
