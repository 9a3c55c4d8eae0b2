/* Takes the ranks' reports on a run, and puts their failures into words. */
#ifndef DAEMON_CLUSTER_QUEUE_RUN_REPORTS_H
#define DAEMON_CLUSTER_QUEUE_RUN_REPORTS_H

#include "daemon/cluster/jobs/runs.h"

/* Keeps the report, together with the arena of the message at hand. */
void run_take_report(struct cluster *cluster, struct rank *rank, Wire__Done *done);
/* Has a rank abandon a task on which it has yet to report, and counts the rank as having
 * declined. */
void run_excuse(struct cluster *cluster, struct run *run, struct rank *rank,
                const struct error *why);
/* Whether a rank has reported an index out of range. If so, the error names the first such rank.
 * Every rank must have reported. */
bool run_met_bad_data(struct cluster *cluster, const struct run *run, struct error *error);
/* Returns the end of a message about a rank that has failed. It names the donated tensors that have
 * a shard there, or else the first tensor that the run uses there. */
const char *run_tensors_affected(struct cluster *cluster, const struct run *run,
                                 const struct rank *rank);

#endif
