/* The plans that the daemon has this agent keep. The daemon bounds their packed size, and at most
 * MAX_PREPARED_STEPS of their steps stay prepared, which bounds the host memory that they take.
 * These calls are for the executor's thread, while no run is under way or lingers. */
#ifndef AGENT_EXECUTE_KEPT_PLANS_H
#define AGENT_EXECUTE_KEPT_PLANS_H

#include "agent/execute/segments.h"

enum {
    /* A prepared step takes a few kilobytes. A plan that finds no room is prepared as it runs. */
    MAX_PREPARED_STEPS = 1 << 15
};

/* A zeroed one is empty. */
struct kept_plans {
    struct kept_plan {
        struct arena arena;
        struct plan *plan;
    } entries[MAX_KEPT_PLANS];
    size_t count, prepared_steps;
    struct arena scratch; /* for the segments of whichever plan is prepared as it runs */
};

/* The plan that a run carries or names, or NULL on failure. One that is not to be kept is put in
 * `arena`. A kept one lasts until the next call. */
struct plan *kept_plans_find(struct kept_plans *kept, const Wire__Run *request, struct arena *arena,
                             struct error *error);
void kept_plans_clear(struct kept_plans *kept);

#endif
