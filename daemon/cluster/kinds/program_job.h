/* The jobs that take a program. */
#ifndef DAEMON_CLUSTER_KINDS_PROGRAM_JOB_H
#define DAEMON_CLUSTER_KINDS_PROGRAM_JOB_H

#include "daemon/cluster/jobs/jobs.h"

/* A program with large inputs has a first phase that makes room for its client to upload them. */
extern const struct job_kind program_kind;
/* The first explain on a group has a phase that measures the group's rates, if its ranks are idle
 * and have room. */
extern const struct job_kind explain_kind;

#endif
