/* What becomes of a group's values when a drain, an undrain or a spare replaces the group. The
 * change makes every shard that it gives up again, from a holder that is up or from a file. */
#ifndef DAEMON_CLUSTER_REPAIR_MOVES_H
#define DAEMON_CLUSTER_REPAIR_MOVES_H

#include "daemon/cluster/repair/search.h"

/* Has the job hold the old group's values, and appends where each goes, in the event's arena. A
 * value that is only a job's result stays where its client was told that it is. The moves are not
 * final while the search has questions. */
bool group_list_moves(struct cluster *cluster, struct job *job, struct search *search,
                      const struct group_entry *old, const struct group_entry *new,
                      struct transplant **moves, size_t *count, struct error *error);
/* `lacking` has the members whose shards are to be read from files. A file has only the reduction
 * of a partial value. So if such a value lacks any shard, this makes it lack them all, with no
 * holders, so that it is made anew. False if nothing changes. */
bool transplant_renew_if_partial(struct cluster *cluster, struct transplant *transplant,
                                 const struct resident *value, bool *lacking);
/* Adds the holders and the readers of the value's transplant to the set. */
void transplant_add_sources(const struct transplant *transplant, const struct resident *value,
                            struct rank_set *ranks);
/* Asks for the plan of transplants of the job's values, as planning_ask() does. */
struct recipe *transplants_plan(struct survey *survey, const struct transplant *transplants,
                                size_t count, struct error *error);
/* Calls transient_adopt() for the output of a transplant. */
void move_adopt(struct cluster *cluster, struct resident *transient, const struct resident *value,
                const struct transplant *move);
/* Call it before values and their successors exchange shards, so that results keep the old shards
 * until they are released. If a rebuild is given, this concerns only that job's values. */
void moves_keep_results(struct cluster *cluster, const struct job *rebuild);

#endif
