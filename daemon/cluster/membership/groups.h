/* Groups, and their names. A group's ranks never change: it is replaced by a new group of the same
 * name instead. A group is freed when its last reference goes, and its name is one reference. */
#ifndef DAEMON_CLUSTER_MEMBERSHIP_GROUPS_H
#define DAEMON_CLUSTER_MEMBERSHIP_GROUPS_H

#include "daemon/cluster/core/rank_set.h"
#include "daemon/cluster/membership/ranks.h"

struct group_entry {
    struct group group; /* first, so that the planner's pointer leads here */
    struct arena arena;
    uint64_t id;
    struct rank_set ranks;
    /* The ranks and the mesh that the group has when none of its ranks is drained. */
    struct rank_list full;
    struct mesh full_mesh;
    struct group_entry *successor; /* set while its replacement is being written to disk */
    bool automatic;                /* it is the `default` that follows the ready ranks */
    int references, resident_count;
    int pins;      /* snapshots that need it to stay in memory, though they do not count as users */
    int job_count; /* the jobs that have settled on it, which keep `default` from changing */
    bool has_rates;
    Wire__Rates rates;
    struct group_entry *prev, *next; /* in `cluster->groups`, while it has its name */
};

struct group_entry *group_entry_of(const struct group *group);
/* Creates a group with no name, and gives the caller its one reference. */
struct group_entry *group_of_ranks(struct cluster *cluster, const uint32_t *ranks, size_t count,
                                   struct error *error);
void group_release(struct group_entry *group);
void group_unpin(struct group_entry *group);
/* Sets `full` to the ranks that exist. False unless the members are among them, in order. */
bool group_set_full(struct cluster *cluster, struct group_entry *group, struct rank_list ranks,
                    struct mesh mesh);
void groups_destroy(struct cluster *cluster);

/* Returns NULL if no group has the name. */
struct group_entry *group_named(struct cluster *cluster, const char *name);
/* Does the same, and sets an error for the user if there is no such group. */
struct group_entry *group_find(struct cluster *cluster, const char *name, struct error *error);
/* Sets that error, given a suggestion that has been offered every group's name. */
void group_explain_absence(const struct suggestion *suggestion, struct error *error);
/* The first named group that the rank is a member of, or NULL. */
const struct group_entry *group_with_rank(const struct cluster *cluster, const struct rank *rank);
/* Lists the group under its name, which takes over one of the caller's references. */
void group_list(struct cluster *cluster, struct group_entry *group);
void group_unlist(struct cluster *cluster, struct group_entry *group);
/* Makes the automatic `default` of the ranks that are ready, unless something is using it. */
void groups_refresh_default(struct cluster *cluster);

/* The ready ranks of one back end that are in service, in the event's arena. */
uint32_t *ready_ranks(struct cluster *cluster, bool gpus, size_t *count);
/* The set as a list, in the group's order if these are its ranks. It lasts for the event. */
struct rank_list rank_list_of(struct cluster *cluster, const struct rank_set *set,
                              const struct group_entry *group);

#endif
