/* Creates and deletes groups at an admin's request. A change takes effect at once, and is taken
 * back if it cannot be written to disk. */
#ifndef DAEMON_CLUSTER_MEMBERSHIP_GROUP_CHANGES_H
#define DAEMON_CLUSTER_MEMBERSHIP_GROUP_CHANGES_H

#include "daemon/cluster/membership/groups.h"

/* A creation or a deletion that is yet to be saved. It has a reference to its group. */
struct group_change {
    struct group_entry *group;
    bool created, in_write;
    struct waiter waiter;
    struct group_change *prev, *next;
};

/* Reads the request's mesh, for a group of `count` ranks. */
bool mesh_read(const Wire__GroupCreate *request, size_t count, struct mesh *mesh,
               struct error *error);
/* The group may take no rank of `fence`. The caller gets no reference of its own. */
struct group_entry *group_create(struct cluster *cluster, const Wire__GroupCreate *request,
                                 const struct rank_set *fence, struct error *error);
/* Gives the caller a reference to the deleted group. */
struct group_entry *group_delete(struct cluster *cluster, const char *name, struct error *error);
/* Takes over the caller's reference, and has the waiter answered once the change is saved. */
void group_change_add(struct cluster *cluster, struct group_entry *group, bool created,
                      struct waiter waiter);
/* Undoes a change that could not be saved. False if something depends on it. */
bool group_change_take_back(struct cluster *cluster, const struct group_change *change);
void group_change_drop(struct cluster *cluster, struct group_change *change);

#endif
