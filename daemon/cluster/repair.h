/* Getting shards back when an agent has lost them, and moving them when a rank is replaced.
 *
 * A value's shards are made again in a run whose output is a *transient* value: one with no name,
 * which lacks every shard but those. If the run succeeds the two values exchange them, so whatever
 * points to the first sees the change, and the transient one leaves with what is to be freed. */
#ifndef DAEMON_CLUSTER_REPAIR_H
#define DAEMON_CLUSTER_REPAIR_H

#include "daemon/cluster/job.h"
#include "daemon/planner/rebuild.h"

/* origins.c: the file that a value was last loaded from or saved to. */

/* What a run's ranks read or wrote. */
struct extents {
    struct extent *items;
    size_t count;
};

struct extents extents_of_run(struct arena *arena, const struct run *run);
/* Leaves the value as it is unless the extents cover it. */
void origin_record(struct cluster *cluster, struct resident *value, const struct extents *extents,
                   const char *path, const struct file_place *place);
/* Copies it. False if it does not suit the value. */
bool origin_set(struct resident *value, const Wire__Origin *origin);
/* NULL if it has none. */
const Wire__Origin *origin_of(struct arena *arena, const struct resident *value);
/* Whether the extents, which are of its file, show that a span has changed. */
bool origin_is_refuted(const Wire__Origin *origin, const struct extents *extents);

/* shards.c: which shards of a value exist, and what follows from that. */

enum remedy {
    REMEDY_NOT_NEEDED,
    REMEDY_REPLICA,
    REMEDY_FILE,
    REMEDY_NONE,
};

void ids_sort(uint64_t *ids, size_t count);
bool ids_have(const uint64_t *sorted, size_t count, uint64_t id);
/* An empty shard is never missing. */
void shard_set_missing(struct cluster *cluster, struct resident *value, int member, bool missing);
/* Of every value but those that are `held`. */
void shards_lose(struct cluster *cluster, const struct rank *rank, const uint64_t *held,
                 size_t held_count);
/* For each member, the rank that has its shard, or NO_RANK. In the event's arena. With `only_up`,
 * ranks that are down have nothing. */
int *shards_holders(struct cluster *cluster, const struct resident *value, bool only_up);
/* What it would take to make the value whole from these holders. */
enum remedy shards_remedy(const struct resident *value, const int *holders);
enum remedy resident_remedy(struct cluster *cluster, const struct resident *value);
/* Whether the rank has its shard of it. */
bool resident_is_held_by(const struct resident *value, const struct rank *rank);
/* The state, and why unless it is "ready". */
const char *resident_state(struct cluster *cluster, const struct resident *value,
                           const char **reason);
/* Since when it has not been ready. */
int64_t resident_troubled_since(const struct cluster *cluster, const struct resident *value);
/* Fails unless the value is ready. One that is being rebuilt is an obstacle. */
bool survey_check(struct survey *survey, const struct resident *value, const char *name,
                  struct error *error);
/* Whether its missing shards can be rebuilt now. */
bool resident_can_rebuild(struct cluster *cluster, const struct resident *value);
/* Makes a new value the transient one for `value`, with the `wanted` shards; NULL is none. It gets
 * the same id unless its group is of another size. */
void transient_adopt(struct cluster *cluster, struct resident *transient,
                     const struct resident *value, const bool *wanted);
/* The value gets the transient's group and shards, and gives up those that they replace. */
void transient_exchange(struct cluster *cluster, struct resident *transient,
                        struct resident *value);
/* A name that it has, in quotes, for a message. */
const char *resident_label(struct cluster *cluster, const struct resident *value);
/* Why it cannot be rebuilt for now, which is copied; NULL forgets any earlier failure. */
void resident_note_trouble(struct resident *value, const char *why);

/* rebuild.c */

/* Starts a job for whatever can be rebuilt and has none. */
void rebuilds_start(struct cluster *cluster);
/* The rank has registered, so what has failed in its groups may now work. */
void rebuilds_reconsider(struct cluster *cluster, const struct rank *rank);
/* Has the job hold the value under a name of its own, which it gives. */
const char *job_hold_value(struct cluster *cluster, struct job *job, struct resident *value);
/* The set's ranks, as the group lists them if they are its own. In the event's arena. */
struct rank_list rank_list_of(struct cluster *cluster, const struct rank_set *set,
                              const struct group_entry *group);

/* succession.c: a group that gets other ranks is replaced by a new one of its name. */

/* `stand_ins` has, for each rank, the one that takes its place or NO_RANK. Those in `absent` keep
 * their place but are no members for now. The result has one reference; NULL if none is left. */
struct group_entry *group_plan_successor(struct cluster *cluster, const struct group_entry *old,
                                         const int *stand_ins, const struct rank_set *absent,
                                         struct error *error);
/* Its name and its jobs pass to the successor. Its values are for the caller to move. */
void group_succeed(struct cluster *cluster, struct group_entry *old, struct group_entry *successor);
/* Leaves out the ranks that do not exist. False unless the members are among the rest, in order. */
bool group_set_full(struct cluster *cluster, struct group_entry *group, struct rank_list ranks,
                    struct mesh mesh);
/* The first named group that the rank is a member of; NULL if none. */
const struct group_entry *group_with_rank(const struct cluster *cluster, const struct rank *rank);

/* spares.c */

bool rank_is_spare(const struct cluster *cluster, const struct rank *rank);
/* A ready spare, not among `excluded`, that could hold all of the rank's shards; NULL if none. */
struct rank *spare_for(struct cluster *cluster, const struct rank *rank,
                       const struct rank_set *excluded);
/* For each rank NO_RANK, in the event's arena. */
int *no_stand_ins(struct cluster *cluster);
/* Why no spare takes this rank's place, though it is due and one is ready; else NULL. */
const char *spare_obstacle(struct cluster *cluster, const struct rank *rank);
void spares_replace_dead(struct cluster *cluster);

/* moves.c */

/* Has the job hold the old group's values, and appends where each goes, in the event's arena. Those
 * that are only a job's results stay where their client was told that they are. */
bool group_list_moves(struct cluster *cluster, struct job *job, const struct group_entry *old,
                      const struct group_entry *new, struct transplant **moves, size_t *count,
                      struct error *error);
/* transient_adopt(), for one of those. */
void move_adopt(struct cluster *cluster, struct resident *transient, const struct resident *value,
                const struct transplant *move);
/* Before values and their successors exchange shards: results keep the old ones until released. */
void moves_keep_results(struct cluster *cluster);

/* work_node.c */

/* The ranks on which nothing else may start, because they are being drained or undrained. */
struct rank_set node_fence(const struct cluster *cluster);
bool rank_is_leaving(const struct cluster *cluster, const struct rank *rank);

extern const struct work rebuild_work, drain_work, undrain_work, remove_node_work;

#endif
