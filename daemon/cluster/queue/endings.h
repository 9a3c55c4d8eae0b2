/* The ways in which a job ends, and the answers to those who wait for it. */
#ifndef DAEMON_CLUSTER_QUEUE_ENDINGS_H
#define DAEMON_CLUSTER_QUEUE_ENDINGS_H

#include "daemon/cluster/jobs/jobs.h"

/* Ends the job; `error` is NULL if it succeeded. A run that is still under way will be undone. */
void job_end(struct cluster *cluster, struct job *job, const struct error *error);
/* As job_end(), with "job N failed: " before the message. An optional phase is skipped instead. */
void job_fail(struct cluster *cluster, struct job *job, const struct error *error);
/* `why` follows "job N was cancelled". False if it is too late. */
bool job_cancel(struct cluster *cluster, struct job *job, const char *why, struct error *error);
/* Has the waiter told of the job's end, at once if it has ended. */
bool job_wait(struct cluster *cluster, struct job *job, struct waiter waiter, struct error *error);
/* Cancels the peer's jobs and releases their results, unless they outlive their client. */
void jobs_forget_peer(struct cluster *cluster, struct peer *peer);
/* Ends the jobs and the optional phases whose time is up, and releases results that are too old. */
void jobs_check_deadlines(struct cluster *cluster);

#endif
