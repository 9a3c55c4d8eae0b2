/* A recipe is a plan, together with what it was planned for. Jobs, runs and the plan cache share
 * it by references, and the last one destroys the plan. */
#ifndef DAEMON_CLUSTER_JOBS_RECIPES_H
#define DAEMON_CLUSTER_JOBS_RECIPES_H

#include "daemon/cluster/core/rank_set.h"
#include "daemon/planner/planner.h"

struct recipe {
    struct plan *plan;
    int references;
    uint64_t generation;    /* the cluster's, when it was planned */
    uint64_t *fingerprints; /* for each lookup, the fingerprint of the value found, or 0 */
    uint64_t first_run;     /* names it among a rank's kept plans; 0 until it has run */
    /* The ranks that are passed over if their disks do not answer, as queue/stalls.h explains. */
    struct rank_set dispensable;
    bool needs_one_answer; /* any rank is dispensable once another has reported without declining */
};

/* These two accept NULL. */
struct recipe *recipe_hold(struct recipe *recipe);
void recipe_release(struct recipe *recipe);
/* A plan with no steps, for a task on these ranks. */
struct plan *plan_of_task(const struct group *group, struct rank_list ranks);
/* The position of a rank among the plan's, or -1 if it takes no part. */
ptrdiff_t plan_position(const struct plan *plan, uint32_t rank);

#endif
