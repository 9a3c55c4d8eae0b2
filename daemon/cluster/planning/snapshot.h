/* A snapshot is a copy of all that a survey could show the planner, for planning on another thread.
 * It copies layouts and holds no value, so it keeps nothing from being freed or donated. It
 * remembers the planner's questions, so that they can be put to the catalog again afterwards. */
#ifndef DAEMON_CLUSTER_PLANNING_SNAPSHOT_H
#define DAEMON_CLUSTER_PLANNING_SNAPSHOT_H

#include "daemon/cluster/planning/survey.h"

struct snapshot;

/* Copying takes time in proportion to the catalog, so only a large job is worth a snapshot. */
struct snapshot *snapshot_take(const struct survey *survey);
/* Keeps one more group in memory, for a plan that is to use it. */
void snapshot_pin(struct snapshot *snapshot, const struct group *group);
/* Returns the planner's view of the copy. One thread at a time may use it, until
 * snapshot_close(). */
const struct world *snapshot_open(struct snapshot *snapshot);
/* Frees the copy and lets go of the groups. Only the questions and their answers stay. */
void snapshot_close(struct snapshot *snapshot);
void snapshot_destroy(struct snapshot *snapshot);

/* Whether the survey gives every answer that the snapshot gave. */
bool snapshot_holds(const struct snapshot *snapshot, struct survey *survey);
/* Whether the plan's ranks have as much memory free as they had in the snapshot. */
bool snapshot_memory_holds(const struct snapshot *snapshot, const struct cluster *cluster,
                           const struct plan *plan);

#endif
