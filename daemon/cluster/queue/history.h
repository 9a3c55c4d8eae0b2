/* The jobs that the daemon remembers, and the results that wait in it for their clients. */
#ifndef DAEMON_CLUSTER_QUEUE_HISTORY_H
#define DAEMON_CLUSTER_QUEUE_HISTORY_H

#include "daemon/cluster/jobs/jobs.h"
#include "state.pb-c.h"

/* Adds a job to the history from its record. One that had not ended has failed. */
void job_restore(struct cluster *cluster, const struct job_kind *kind, const Wire__SavedJob *saved);
struct job *job_find(struct cluster *cluster, struct peer *peer,
                     const Wire__JobReference *reference, struct error *error);
/* Forgets the oldest jobs, and releases the oldest results, while there are too many. */
void jobs_trim_history(struct cluster *cluster);
void jobs_destroy(struct cluster *cluster);

#endif
