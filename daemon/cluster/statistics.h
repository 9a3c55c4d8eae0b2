/* The cluster in numbers, for the daemon's metrics. Counters run from the daemon's start. */
#ifndef DAEMON_CLUSTER_STATISTICS_H
#define DAEMON_CLUSTER_STATISTICS_H

#include "daemon/cluster/cluster.h"

enum {
    DURATION_BUCKETS = 12
};

/* The longest job that each bucket takes. */
extern const int64_t duration_bucket_ms[DURATION_BUCKETS];

struct job_counters {
    uint64_t done, failed, cancelled, timed_out;
    uint64_t durations[DURATION_BUCKETS]; /* each counts those of the buckets before it too */
    double seconds, bytes_moved;
};

struct rank_counters {
    uint64_t outages;
    double busy_seconds, delay_seconds;
};

struct statistics {
    const Wire__Status *status;
    struct rank_counters *ranks; /* in the order of the status */
    struct job_counters jobs;
    size_t client_count;
};

/* In the caller's arena. It points into the cluster too, so use it before the next event. */
struct statistics cluster_statistics(struct cluster *cluster, int64_t now, struct arena *arena);
/* Why the daemon's state cannot be written; NULL if it can. */
const char *cluster_disk_trouble(const struct cluster *cluster);

#endif
