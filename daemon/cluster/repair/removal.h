/* Decides whether the daemon may forget a rank, and removes it. */
#ifndef DAEMON_CLUSTER_REPAIR_REMOVAL_H
#define DAEMON_CLUSTER_REPAIR_REMOVAL_H

#include "daemon/cluster/membership/ranks.h"

bool rank_check_removable(const struct cluster *cluster, const struct rank *rank,
                          struct error *error);
/* Whether its removal is being written, and can still go ahead. */
bool rank_is_leaving(const struct cluster *cluster, const struct rank *rank);
void rank_remove(struct cluster *cluster, struct rank *rank);

#endif
