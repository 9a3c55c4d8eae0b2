/* Getting shards back when an agent has lost them, and moving them when a rank is replaced.
 *
 * A value's shards are made again in a run whose output is a *transient* value: one with no name,
 * which lacks every shard but those. If the run succeeds the two values exchange them, so whatever
 * points to the first sees the change, and the transient one leaves with what is to be freed.
 *
 * A partial value that is read from its file gets all of its shards anew, under a new id. So no
 * rank, stray or older record can ever offer an old contribution in the place of a new one. */
#ifndef DAEMON_CLUSTER_REPAIR_H
#define DAEMON_CLUSTER_REPAIR_H

#include "daemon/cluster/job.h"
#include "daemon/planner/checkpoint/rebuild.h"
#include "state.pb-c.h"

struct search;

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
/* Fails unless the value is ready. One that is being rebuilt is an obstacle, and so is a lost one
 * until its files have been searched once more. */
bool survey_check(struct survey *survey, struct resident *value, const char *name,
                  struct error *error);
/* Whether its shards are of no more use: it has none, or lacks one that nothing can give back. */
bool resident_is_past_saving(const struct resident *value);
/* Whether it is time to try to rebuild its missing shards. */
bool resident_can_rebuild(struct cluster *cluster, const struct resident *value);
/* Makes a new value the transient one for `value`, with the `wanted` shards; NULL is none. It gets
 * the same id, unless its group is of another size or `value` is NULL. */
void transient_adopt(struct cluster *cluster, struct resident *transient,
                     const struct resident *value, const bool *wanted);
/* The value gets the transient's group and shards, and gives up those that they replace. */
void transient_exchange(struct cluster *cluster, struct resident *transient,
                        struct resident *value);
/* A name that it has, in quotes, for a message. */
const char *resident_label(const struct cluster *cluster, const struct resident *value);
/* Why it cannot be rebuilt for now, which is copied; NULL forgets any earlier failure. */
void resident_note_trouble(struct resident *value, const char *why);

/* strays.c */

/* Whether a rank that was replaced may still have this member's shard. */
bool shard_has_stray(const struct resident *value, int member);
/* Adds those that the value will have once its successor, if any, has taken over. */
void strays_save(struct arena *arena, const struct resident *value, Wire__SavedTensor *saved);
void strays_restore(struct cluster *cluster, struct resident *value,
                    const Wire__SavedTensor *saved);
/* Frees the member's stray if the member has the shard, and the disk says that it is the member. */
void stray_release_if_needless(struct cluster *cluster, struct resident *value, int member);
/* The same for every value, when the ranks and groups have been written. */
void strays_release_needless(struct cluster *cluster);
/* A value that has a stray on the rank; NULL if none. */
const struct resident *strays_find_owner(const struct cluster *cluster, const struct rank *rank);

/* rebuild.c */

/* Starts a job for whatever can be rebuilt and has none. */
void rebuilds_start(struct cluster *cluster);
/* The rank has registered, so what has failed in its groups may now work. */
void rebuilds_reconsider(struct cluster *cluster, const struct rank *rank);
/* Has the files of a lost value searched again: at once for a job that is newer than the last
 * search, and without a job, as for a client that only looks, within a second. */
void rebuild_request(struct cluster *cluster, struct resident *value, const struct job *job);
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
/* The job that takeover_start() made for the rank has ended. `error` is NULL if it succeeded. */
void spares_note_takeover(struct cluster *cluster, struct rank *rank, const struct error *error);

/* moves.c */

/* Has the job hold the old group's values, and appends where each goes, in the event's arena. Those
 * that are only a job's results stay where their client was told that they are. The moves are
 * not final while the search has questions. */
bool group_list_moves(struct cluster *cluster, struct job *job, struct search *search,
                      const struct group_entry *old, const struct group_entry *new,
                      struct transplant **moves, size_t *count, struct error *error);
/* `lacking` has the members whose shards are to be read from files. A file has only the reduction
 * of a partial value, so if that lacks any, this has it lack them all, with no holders, and be made
 * anew. False if nothing changes. */
bool transplant_renew_if_partial(struct cluster *cluster, struct transplant *transplant,
                                 const struct resident *value, bool *lacking);
/* Adds the holders and the readers of the value's transplant to the set. */
void transplant_add_sources(const struct transplant *transplant, const struct resident *value,
                            struct rank_set *ranks);
/* transient_adopt(), for the output of a transplant. */
void move_adopt(struct cluster *cluster, struct resident *transient, const struct resident *value,
                const struct transplant *move);
/* Before values and their successors exchange shards: results keep the old ones until released.
 * If a rebuild is given, this concerns only its own values. */
void moves_keep_results(struct cluster *cluster, const struct job *rebuild);

/* removal.c */

bool rank_check_removable(const struct cluster *cluster, const struct rank *rank,
                          struct error *error);
/* Whether its removal is being written, and can still go ahead. */
bool rank_is_leaving(const struct cluster *cluster, const struct rank *rank);

/* work_node.c */

/* The ranks on which nothing else may start, because they are being drained or undrained. */
struct rank_set node_fence(const struct cluster *cluster);
/* Starts a job that makes a silent rank's shards on a spare, and only then gives that its place. */
void takeover_start(struct cluster *cluster, struct rank *rank);

extern const struct work rebuild_work, drain_work, undrain_work, remove_node_work;

#endif
