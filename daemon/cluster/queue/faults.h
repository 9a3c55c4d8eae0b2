/* What becomes of the jobs when a rank goes down or cannot open a communicator. */
#ifndef DAEMON_CLUSTER_QUEUE_FAULTS_H
#define DAEMON_CLUSTER_QUEUE_FAULTS_H

#include "daemon/cluster/membership/ranks.h"

/* Fails the jobs that were running on the rank or uploading to it, and undoes the runs behind. */
void faults_lose_rank(struct cluster *cluster, const struct rank *rank);
/* Fails the jobs that wait for the communicator of a card that is a failure. */
void faults_lose_communicator(struct cluster *cluster, const struct rank *rank,
                              const Wire__Card *card);

#endif
