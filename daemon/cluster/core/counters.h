/* What the core counts for the daemon's metrics, from the daemon's start. */
#ifndef DAEMON_CLUSTER_CORE_COUNTERS_H
#define DAEMON_CLUSTER_CORE_COUNTERS_H

#include "proto/wire/wire.h"

/* The upper bound of each bucket in the histogram of the jobs' durations. */
static const int64_t duration_bucket_ms[] = {1,    3,    10,    30,    100,    300,
                                             1000, 3000, 10000, 30000, 100000, 600000};

enum {
    DURATION_BUCKETS = COUNT_OF(duration_bucket_ms)
};

struct job_counters {
    uint64_t done, failed, cancelled, timed_out;
    uint64_t durations[DURATION_BUCKETS]; /* each counts those of the buckets before it too */
    double seconds, bytes_moved;
    uint64_t plans, plan_reuses; /* for programs: the plans made, and those taken from the cache */
};

struct rank_counters {
    uint64_t outages;
    double busy_seconds, delay_seconds;
};

#endif
