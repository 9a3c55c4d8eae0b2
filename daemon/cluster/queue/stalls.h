/* A disk that does not answer holds up only the job that needs it.
 *
 * Agents name the runs that wait for a disk in their heartbeats. A task waits beside the other
 * runs, so it needs no help. A plan that reads or writes files occupies its ranks, so once another
 * client has waited behind it for long enough it is *set aside*: the run is undone, and its job
 * starts the phase again when the disk has answered.
 *
 * A phase names the ranks that its job can do without. One of those is *passed over* when a single
 * file call of its own has waited for 15 s. In a task it then counts as having declined with
 * ERROR_TIMEOUT, and the other ranks' reports stand. A plan fails with that code. */
#ifndef DAEMON_CLUSTER_QUEUE_STALLS_H
#define DAEMON_CLUSTER_QUEUE_STALLS_H

#include "daemon/cluster/membership/ranks.h"

/* Takes note of the stalls in a rank's heartbeat. */
void stalls_hear(struct cluster *cluster, struct rank *rank, const Wire__Heartbeat *heartbeat);
/* Call it at each tick. It sets runs aside, lets the jobs whose disks have answered go on, and
 * cancels the stalled jobs that had seemed about to end when they were cancelled. */
void stalls_tend(struct cluster *cluster);

#endif
