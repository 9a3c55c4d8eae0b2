/* A table from each request of a client to its handler. */
#ifndef DAEMON_CLUSTER_REQUESTS_CLIENTS_H
#define DAEMON_CLUSTER_REQUESTS_CLIENTS_H

#include "daemon/cluster/membership/peers.h"

void request_handle(struct cluster *cluster, struct peer *peer, unsigned rights,
                    const Wire__Request *request);

#endif
