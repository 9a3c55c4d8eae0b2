/* A disk that does not answer holds up only the job that needs it.
 *
 * Agents name the runs that wait for a disk in their heartbeats. A task waits beside the other
 * runs, so it needs no help. A plan that reads or writes files occupies its ranks, so once another
 * client has waited behind it for long enough it is *set aside*: the run is undone, and its job
 * starts the stage again when the disk has answered.
 *
 * A stage names the ranks that its job can do without. One of those is *passed over* when a single
 * file call of its own has waited for 15 s. In a task it then counts as having declined with
 * ERROR_TIMEOUT, and the other ranks' reports stand. A plan fails with that code. */
#ifndef DAEMON_CLUSTER_STALLS_H
#define DAEMON_CLUSTER_STALLS_H

#include "daemon/cluster/job.h"

void stalls_hear(struct cluster *cluster, struct rank *rank, const Wire__Heartbeat *heartbeat);
/* For each tick: sets runs aside, lets the jobs whose disks have answered go on, and cancels the
 * stalled jobs that had seemed about to end when they were cancelled. */
void stalls_tend(struct cluster *cluster);
/* Whether the job's present run, or the one that was set aside, waits for a disk. */
bool job_is_stalled(const struct job *job);
/* Whether that wait has lasted for 15 s, after which nothing counts on its end. */
bool job_is_hung(const struct job *job);
/* "waiting for the disk of rank 3 (gpu07, cuda:3)", for a stalled job. */
const char *stall_reason(struct cluster *cluster, const struct job *job);

#endif
