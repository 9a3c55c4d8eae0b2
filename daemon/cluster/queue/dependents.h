/* Finds the runs that counted on a run whose results are discarded.
 *
 * A run that meets bad data goes on to its end, so its ranks stay sound and nothing is aborted.
 * The runs behind it go on too. Those that depend on it are marked here, and each is discarded
 * when its own turn to commit comes, which marks its dependents in turn. */
#ifndef DAEMON_CLUSTER_QUEUE_DEPENDENTS_H
#define DAEMON_CLUSTER_QUEUE_DEPENDENTS_H

#include "daemon/cluster/jobs/runs.h"

/* Sets `is_spoiled` or `is_misplanned` on the later runs. `runs_again` says that the job of `run`
 * goes back to the queue instead of failing. */
void dependents_mark(struct cluster *cluster, const struct run *run, bool runs_again);

#endif
