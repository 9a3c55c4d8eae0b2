/* How a value gets other shards, when they are rebuilt or moved.
 *
 * The shards are made in a run whose output is a *transient* value: one with no name, which lacks
 * every shard but those. If the run succeeds the two values exchange them, so whatever points to
 * the first sees the change, and the transient one is left with the shards that are to be freed.
 *
 * A partial value that is read from its file gets all of its shards anew, under a new id. So no
 * rank, stray or older record can ever offer an old contribution in the place of a new one.
 *
 * A *stray* is a transient that stays, for a shard that a replaced rank may still have. Strays are
 * part of a value's record, so that a later daemon does not have that rank free the only copies. */
#ifndef DAEMON_CLUSTER_CATALOG_TRANSIENTS_H
#define DAEMON_CLUSTER_CATALOG_TRANSIENTS_H

#include "daemon/cluster/catalog/residents.h"
#include "state.pb-c.h"

/* Makes a new value the transient one for `value`, with the `wanted` shards, or none if that is
 * NULL. It gets the same id, unless its group is of another size or `value` is NULL. */
void transient_adopt(struct cluster *cluster, struct resident *transient,
                     const struct resident *value, const bool *wanted);
/* Gives the value the transient's group and shards, in exchange for those that they replace. */
void transient_exchange(struct cluster *cluster, struct resident *transient,
                        struct resident *value);

/* Adds to a record the strays that the value will have once its successor, if any, takes over. */
void strays_save(struct arena *arena, const struct resident *value, Wire__SavedTensor *saved);
void strays_restore(struct cluster *cluster, struct resident *value,
                    const Wire__SavedTensor *saved);
/* Frees the strays whose members have the shard. Call it when the ranks and groups are written. */
void strays_release_needless(struct cluster *cluster);
/* A value that has a stray on the rank, or NULL. */
const struct resident *strays_find_owner(const struct cluster *cluster, const struct rank *rank);

#endif
