/* What the core keeps only so that operators can see it: jobs' traces, and counters. */
#ifndef DAEMON_CLUSTER_MONITOR_H
#define DAEMON_CLUSTER_MONITOR_H

#include "daemon/cluster/job.h"

/* delays.c */

/* Whether each of its ranks has reported a possible time for each step. */
bool run_is_timed(const struct run *run);
/* Whether those are the times of the work. A GPU's are only those of queueing it, unless asked. */
bool run_times_are_exact(const struct cluster *cluster, const struct run *run);
/* Of a timed run: adds to each rank's counter how long it kept others waiting, and names the
 * slowest in the job's record. */
void delays_record(struct cluster *cluster, struct job *job, const struct run *run);

/* traces.c. They are apart from the job history, which a busy cluster replaces within a second. */

/* Keeps a timed run as the job's trace, in place of the oldest if there are too many. */
void trace_record(struct cluster *cluster, const struct job *job, const struct run *run);
/* A packed Wire__Trace, which lasts until the next is recorded. */
bool trace_find(struct cluster *cluster, uint64_t id, ProtobufCBinaryData *packed,
                struct error *error);
void traces_destroy(struct cluster *cluster);

/* statistics.c */

/* The job has just ended. */
void statistics_count_job(struct cluster *cluster, const struct job *job);

#endif
