/* The jobs that the daemon starts by itself, ahead of all others, to make missing shards again.
 *
 * Each job takes the values of a group that have a replica, or those that have the same newest
 * file. Its first phases search the files, and its last makes the shards of every value that was
 * found.
 *
 * The first attempt reads each span only once, and so fails as a whole at a wrong checksum or a
 * read that hangs. The next one checks the spans beforehand. A value that no file holds is lost,
 * and its files are searched again whenever it is asked for, and otherwise at growing intervals. */
#ifndef DAEMON_CLUSTER_KINDS_REBUILD_JOB_H
#define DAEMON_CLUSTER_KINDS_REBUILD_JOB_H

#include "daemon/cluster/jobs/jobs.h"

extern const struct job_kind rebuild_kind;

/* Starts a job for every value that can be rebuilt and has none. */
void rebuilds_start(struct cluster *cluster);

#endif
