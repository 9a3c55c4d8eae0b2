/* The jobs that take a node out of service, put it back, and forget it.
 *
 * Each is one run, which has the groups concerned to itself. It makes the shards that the new
 * groups lack beside the old ones, and its commit is the write of the new state. So until then
 * nothing has changed, and the old shards are freed only afterwards. If no rank that is up has a
 * shard, the run reads it from a file, which earlier phases have found.
 *
 * A drained rank gives its place to a spare, and is one itself when it is undrained. With no spare
 * its groups do without it, and grow back when it is undrained. A takeover is the daemon's own
 * drain of one silent rank, which needs a spare and leaves that rank a spare. */
#ifndef DAEMON_CLUSTER_KINDS_NODE_JOB_H
#define DAEMON_CLUSTER_KINDS_NODE_JOB_H

#include "daemon/cluster/jobs/jobs.h"

extern const struct job_kind drain_kind, undrain_kind, remove_node_kind;

/* Starts a job that makes a silent rank's shards on a spare, and only then gives the spare that
 * rank's place. */
void takeover_start(struct cluster *cluster, struct rank *rank);

#endif
