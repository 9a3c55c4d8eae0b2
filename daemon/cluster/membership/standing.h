/* An agent's standing is the last revision of the catalog that it was told of (journal/lineage.h),
 * and its seat.
 *
 * A spare gets its shards under the ids that they had on the rank that it replaces. So each such
 * recruitment is a seat with an id of its own, and shards count only in the seat that got them. */
#ifndef DAEMON_CLUSTER_MEMBERSHIP_STANDING_H
#define DAEMON_CLUSTER_MEMBERSHIP_STANDING_H

#include "daemon/cluster/membership/ranks.h"

/* What the rank's agent is to remember, in the event's arena. */
Wire__Standing *rank_standing(struct cluster *cluster, const struct rank *rank);
/* Call it when a write is durable. If that is a revision, every agent is told of it, once. */
void standing_announce(struct cluster *cluster);
/* Whether an agent that has kept up so far is yet to confirm the last revision. */
bool standing_is_awaited(const struct cluster *cluster);
/* False if the agent holds shards of another catalog, or of a revision that this one lacks. `rank`
 * is the one with the agent's name, or NULL. */
bool standing_admits(struct cluster *cluster, struct peer *peer, struct rank *rank,
                     const Wire__Register *agent, struct error *error);
/* A line for the status about the agents that are kept out, or NULL if there are none. */
const char *standing_trouble(struct cluster *cluster);

/* Call it before a spare is sent any shard of another rank's. */
void rank_take_new_seat(struct cluster *cluster, struct rank *rank);
/* Whether the agent's shards were made for the seat that the rank has in this catalog. */
bool rank_has_seat_of(const struct rank *rank, const Wire__Register *agent);

#endif
