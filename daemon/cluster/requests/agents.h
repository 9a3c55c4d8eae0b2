/* Handles what agents say: how they become ranks, report, go down and return. */
#ifndef DAEMON_CLUSTER_REQUESTS_AGENTS_H
#define DAEMON_CLUSTER_REQUESTS_AGENTS_H

#include "daemon/cluster/membership/ranks.h"

/* Takes any message of the present version that is neither a request nor a goodbye. */
void agent_handle(struct cluster *cluster, struct peer *peer, unsigned rights,
                  const Wire__ToDaemon *message);
/* `reason` follows the rank's label in a sentence, and must be a constant. With `for_good`, the
 * agent has exited, and its shards are gone. */
void rank_set_down(struct cluster *cluster, struct rank *rank, const char *reason, bool for_good);
void ranks_check_heartbeats(struct cluster *cluster);

#endif
