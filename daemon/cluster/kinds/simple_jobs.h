/* The kinds of job that have one short phase. */
#ifndef DAEMON_CLUSTER_KINDS_SIMPLE_JOBS_H
#define DAEMON_CLUSTER_KINDS_SIMPLE_JOBS_H

#include "daemon/cluster/jobs/jobs.h"

extern const struct job_kind get_kind, checkup_kind;
/* A delete needs no rank, but takes its turn among the jobs that use the tensors. */
extern const struct job_kind delete_kind;
/* An inquiry asks after a token that the daemon does not know. It takes the token, so that the
 * first request is refused too, should that still arrive. */
extern const struct job_kind inquiry_kind;

#endif
