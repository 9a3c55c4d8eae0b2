/* Which shards of a value exist, and so whether it is ready, can be rebuilt, or is lost. */
#ifndef DAEMON_CLUSTER_CATALOG_SHARDS_H
#define DAEMON_CLUSTER_CATALOG_SHARDS_H

#include "daemon/cluster/catalog/residents.h"

/* What it would take to make a value whole. */
enum remedy {
    REMEDY_NOT_NEEDED,
    REMEDY_REPLICA,
    REMEDY_FILE,
    REMEDY_NONE,
};

/* Marks the rank's shard of every value as missing, except for the values that are `held`. */
void shards_lose(struct cluster *cluster, const struct rank *rank, const uint64_t *held,
                 size_t held_count);
/* The rank that has this member's shard or a stray of it, or NO_RANK. With `only_up`, a rank that
 * is down has nothing. */
int shard_holder(const struct cluster *cluster, const struct resident *value, int member,
                 bool only_up);
/* Returns shard_holder() for every member, in the event's arena. */
int *shards_holders(struct cluster *cluster, const struct resident *value, bool only_up);

enum remedy resident_remedy(struct cluster *cluster, const struct resident *value);
/* Returns "ready", "unavailable" or "lost". The reason is empty if the value is ready. */
const char *resident_state(struct cluster *cluster, const struct resident *value,
                           const char **reason);
/* The time since which the value has not been ready. */
int64_t resident_troubled_since(const struct cluster *cluster, const struct resident *value);
/* Whether its shards are of no more use: it has none, or lacks one that nothing can give back. */
bool resident_is_past_saving(const struct resident *value);
/* Whether it is time to try to rebuild its missing shards. */
bool resident_can_rebuild(struct cluster *cluster, const struct resident *value);

/* Has the files of a lost value searched again: at once for a job that is newer than the last
 * search, and within a second if `job` is 0, as for a client that only looks. */
void rebuild_request(struct cluster *cluster, struct resident *value, uint64_t job);
/* Has the files of every lost value searched again at once. */
void rebuilds_search_again(struct cluster *cluster);
/* Forgets the failed rebuilds in the groups of a rank that has just registered. */
void rebuilds_reconsider(struct cluster *cluster, const struct rank *rank);

enum {
    LEAST_SEARCH_PAUSE_MS = 1000 /* between two searches for a value that is lost */
};

#endif
