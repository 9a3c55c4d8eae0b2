/* The phases of a save. The daemon touches no file itself, so it asks the agents.
 *
 * The new files are recorded as origins before the swap, and the old ones stay until the swap is
 * known to have happened. So whichever checkpoint a crash leaves can rebuild its tensors. */
#ifndef DAEMON_CLUSTER_KINDS_SAVE_JOB_H
#define DAEMON_CLUSTER_KINDS_SAVE_JOB_H

#include "daemon/cluster/jobs/jobs.h"

extern const struct job_kind save_kind;

#endif
