/* The end of a run. It is *committed* in its turn if it has succeeded. It is *discarded* if it met
 * bad data, or depends on a run that did. After any other failure it is *undone*, together with
 * every run that is connected to it, and the jobs of those are planned again. */
#ifndef DAEMON_CLUSTER_QUEUE_SETTLE_H
#define DAEMON_CLUSTER_QUEUE_SETTLE_H

#include "daemon/cluster/jobs/runs.h"

/* Ends every run whose turn has come and whose fate is known. */
void runs_settle(struct cluster *cluster);
/* Commits the runs of the write that has ended, or fails all that were to be written. */
void runs_written(struct cluster *cluster, const struct error *error);
/* Undoes every run that is connected to these ranks or to `cause`, which may be NULL. These ranks,
 * and the ranks of those runs, abort. */
void runs_undo(struct cluster *cluster, struct rank_set aborted, const struct run *cause);

#endif
