/* A table from each request of a client to its handler. */
#ifndef DAEMON_CLUSTER_REQUESTS_CLIENTS_H
#define DAEMON_CLUSTER_REQUESTS_CLIENTS_H

#include "daemon/cluster/planning/planning.h"

void request_handle(struct cluster *cluster, struct peer *peer, unsigned rights,
                    const Wire__Request *request);

/* Answers the `prepare` whose text this planning has checked. It ignores a job's planning. */
void request_answer_check(struct cluster *cluster, const struct planning *planning);

#endif
