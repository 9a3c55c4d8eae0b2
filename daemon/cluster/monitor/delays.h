/* Finds the rank that the others waited for.
 *
 * Ranks meet at each collective, and at the end of the job. At a collective the one that stayed
 * longest has waited, and the blame goes to the one that came latest after it. The clocks of two
 * nodes may differ, so between nodes a rank is blamed for no more than the durations confirm. */
#ifndef DAEMON_CLUSTER_MONITOR_DELAYS_H
#define DAEMON_CLUSTER_MONITOR_DELAYS_H

#include "daemon/cluster/jobs/runs.h"

/* Whether each of the run's ranks has reported a possible time for each step. */
bool run_is_timed(const struct run *run);
/* Whether the steps really took those times. A GPU only times their queueing, unless asked. */
bool run_times_are_exact(const struct cluster *cluster, const struct run *run);
/* Adds to each rank's counter how long it kept others waiting in a timed run, and names the slowest
 * rank in the job's record. */
void delays_record(struct cluster *cluster, struct job *job, const struct run *run);

#endif
