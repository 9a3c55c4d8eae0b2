/* The phases of a load. The daemon touches no file itself, so it asks the agents.
 *
 * Several ranks read at once, so they must all see the same values. Ranks whose files have the same
 * stamps do. Other ranks have a copy, and each copy's tensors are compared by checksum first. */
#ifndef DAEMON_CLUSTER_KINDS_LOAD_JOB_H
#define DAEMON_CLUSTER_KINDS_LOAD_JOB_H

#include "daemon/cluster/jobs/jobs.h"

extern const struct job_kind load_kind;

#endif
