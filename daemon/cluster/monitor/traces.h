/* The traces of recent jobs, packed. They are apart from the job history, which a busy cluster
 * replaces within a second. Those that were asked for have a shelf of their own, so that the
 * traffic of other clients cannot push them out. */
#ifndef DAEMON_CLUSTER_MONITOR_TRACES_H
#define DAEMON_CLUSTER_MONITOR_TRACES_H

#include "daemon/cluster/jobs/runs.h"

void traces_create(struct cluster *cluster);
void traces_destroy(struct cluster *cluster);
/* Keeps a timed run as the job's trace, in place of the oldest if there are too many. */
void trace_record(struct cluster *cluster, const struct job *job, const struct run *run);
/* Finds a job's packed Wire__Trace, which lasts until the next one is recorded. */
bool trace_find(struct cluster *cluster, uint64_t id, ProtobufCBinaryData *packed,
                struct error *error);

#endif
