/* The threads on which the daemon plans. A planning is first done and then handed back, each when
 * the simulation says so, and in any order. */
#ifndef TESTS_SIMULATION_MODEL_PLANNERS_H
#define TESTS_SIMULATION_MODEL_PLANNERS_H

#include "daemon/cluster/cluster.h"

enum {
    /* A daemon starts with this much, so it plans every job of the model at once. */
    FULL_PATIENCE = 1 << 30
};

struct planners {
    struct planner {
        struct planning *planning; /* It is NULL while the thread is idle. */
        bool is_done;
    } threads[MAX_PLANNINGS];
    bool stalled;
};

/* This is the daemon's `plan` option. */
void planners_start(void *context, struct planning *planning);
/* Sets the effort above which the daemon plans a job on a thread. With 0, that is every job. */
void planners_set_patience(size_t patience);
/* Has one thread do its planning, or hand it back. Returns false if it could not. */
bool planner_step(int thread);
/* Does the same with the first thread that can. */
bool planners_step(void);

#endif
