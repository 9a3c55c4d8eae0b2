/* Plans that put resident values back together, or take them to other ranks. */
#ifndef DAEMON_PLANNER_REBUILD_H
#define DAEMON_PLANNER_REBUILD_H

#include "daemon/planner/planner.h"
#include "state.pb-c.h"

enum {
    NO_RANK = -1
};

/* One value, which becomes the plan's output of the same position. */
struct transplant {
    const char *name;          /* in SCOPE_JOB */
    const struct group *group; /* of the output */
    /* For each member of the value, a rank that can give its shard, or NO_RANK. If the group
     * changes size and this is NULL, the output is only placed, and gets no shards. */
    const int *holders;

    /* If the group keeps its size, the placement stays and only these members get a shard. */
    const bool *wanted;
    struct rank_list ranks;     /* the holders, those members and the readers */
    const Wire__Origin *origin; /* for what no holder has */

    /* Otherwise all do, in this placement if it suits the group. */
    const char *placement;
};

/* The origins must be in one file. `readers` says, for each rank, whether it can see that file, and
 * may be NULL if there is no origin. */
struct plan *plan_transplants(const struct world *world, const struct transplant *values,
                              size_t count, const bool *readers, struct error *error);
/* Only reads what that plan would, unverified, so that the ranks report the checksums. */
struct plan *plan_checksums(const struct world *world, const struct transplant *values,
                            size_t count, const bool *readers, struct error *error);

/* The first member whose shard is the same as this one's and has a holder, or -1. */
int replica_among(const struct placement *placement, const int *holders, int member);

#endif
