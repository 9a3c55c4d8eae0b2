/* A spare takes a dead rank's place in all of its groups.
 *
 * A rank that is only silent may be alive, so it keeps its place until a *takeover*, which is a job
 * (kinds/node_job.h), has made all of its shards on the spare. One whose connection has ended is
 * replaced at once, and the spare starts out with every shard missing.
 *
 * The rank that it replaces becomes a spare. Should that return after all, the shards that it still
 * has are strays, from which whatever is not yet rebuilt is copied. */
#ifndef DAEMON_CLUSTER_REPAIR_SPARES_H
#define DAEMON_CLUSTER_REPAIR_SPARES_H

#include "daemon/cluster/core/rank_set.h"
#include "daemon/cluster/membership/ranks.h"

bool rank_is_spare(const struct cluster *cluster, const struct rank *rank);
/* A ready spare, not among `excluded`, that could hold all of the rank's shards, or NULL. */
struct rank *spare_for(struct cluster *cluster, const struct rank *rank,
                       const struct rank_set *excluded);
/* Why no spare takes this rank's place, though that is due and one is ready. Otherwise NULL. */
const char *spare_obstacle(struct cluster *cluster, const struct rank *rank);
/* Replaces the ranks whose connections have ended. Returns the silent ranks for which the caller
 * is to start takeovers. */
struct rank_set spares_replace_dead(struct cluster *cluster);
/* Takes note that the rank's takeover has ended. `error` is NULL if it succeeded. */
void spares_note_takeover(struct cluster *cluster, struct rank *rank, const struct error *error);

#endif
