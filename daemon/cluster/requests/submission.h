/* Makes jobs of the clients' requests. A request may be sent again: its token runs at most once,
 * and its fate can be asked for. */
#ifndef DAEMON_CLUSTER_REQUESTS_SUBMISSION_H
#define DAEMON_CLUSTER_REQUESTS_SUBMISSION_H

#include "daemon/cluster/membership/peers.h"

/* Queues a job for a Start, or has the peer wait for the job that its token has made already. */
bool job_start(struct cluster *cluster, struct peer *peer, const Wire__Request *request,
               struct error *error);

#endif
