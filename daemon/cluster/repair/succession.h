/* A group that gets other ranks is replaced by a new one, which takes its name and its jobs. */
#ifndef DAEMON_CLUSTER_REPAIR_SUCCESSION_H
#define DAEMON_CLUSTER_REPAIR_SUCCESSION_H

#include "daemon/cluster/membership/groups.h"

/* `stand_ins` has, for each rank, the one that takes its place or NO_RANK. The ranks in `absent`
 * keep their places, but are no members for now. The caller gets the new group's one reference, or
 * NULL if it would have no member. */
struct group_entry *group_plan_successor(struct cluster *cluster, const struct group_entry *old,
                                         const int *stand_ins, const struct rank_set *absent,
                                         struct error *error);
/* Passes the old group's name and jobs to the successor. The caller moves its values. */
void group_succeed(struct cluster *cluster, struct group_entry *old, struct group_entry *successor);
/* An array of stand-ins in which no rank has one, in the event's arena. */
int *no_stand_ins(struct cluster *cluster);

#endif
