/* The cluster in numbers, for the daemon's metrics. */
#ifndef DAEMON_CLUSTER_REPORT_STATISTICS_H
#define DAEMON_CLUSTER_REPORT_STATISTICS_H

#include "daemon/cluster/core/core.h"

struct statistics {
    const Wire__Status *status;
    struct rank_counters *ranks; /* in the order of the status */
    struct job_counters jobs;
    size_t client_count;
};

/* The result is in the caller's arena. It points into the cluster too, so use it before the next
 * event. */
struct statistics cluster_statistics(struct cluster *cluster, int64_t now, struct arena *arena);
/* Why the daemon's state cannot be written, or NULL if it can. */
const char *cluster_disk_trouble(const struct cluster *cluster);

#endif
