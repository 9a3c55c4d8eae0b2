/* Says how far a job has come and what it waits for. The texts are in the event's arena. */
#ifndef DAEMON_CLUSTER_JOBS_JOB_STATUS_H
#define DAEMON_CLUSTER_JOBS_JOB_STATUS_H

#include "daemon/cluster/jobs/runs.h"

enum {
    HUNG_MS = 15 * 1000
};

/* Whether its run has succeeded, so that only the daemon's disk can still fail it. */
bool job_is_committing(const struct job *job);
/* Whether the job's present run, or the one that was set aside, waits for an agent's disk. */
bool job_is_stalled(const struct job *job);
/* Whether that wait has lasted for HUNG_MS, after which nothing counts on its end. */
bool job_is_hung(const struct job *job);
/* Says what a stalled job waits for, as in "waiting for the disk of rank 3 (gpu07, cuda:3)". */
const char *stall_reason(struct cluster *cluster, const struct job *job);
/* The job as clients see it, without its results. */
Wire__Job *job_describe(struct cluster *cluster, const struct job *job);

/* Names a step of the rank at this position among the plan's, as in " in step 5 (all_reduce)". */
const char *step_text(struct cluster *cluster, const struct plan *plan, size_t position,
                      uint32_t step);
/* Names the step of the rank's last heartbeat in the same way, or gives "" if that was of another
 * run. */
const char *run_whereabouts(struct cluster *cluster, const struct run *run, size_t position);
/* Names the slowest ranks, as in "rank 3 (gpu07, cuda:3) was furthest behind in step 5
 * (all_reduce)". The text is empty if all the ranks have reported. */
const char *run_laggards(struct cluster *cluster, const struct run *run);

#endif
