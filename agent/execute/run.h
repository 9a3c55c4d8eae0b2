/* One run of a plan. It binds the plan to its values, inputs, communicators and parameters, and has
 * each segment executed in turn. These calls are for the executor's thread. */
#ifndef AGENT_EXECUTE_RUN_H
#define AGENT_EXECUTE_RUN_H

#include "agent/execute/segments.h"

/* A run with no plan is no run. Its owner sets the first three fields, and zeroes the rest. */
struct run {
    struct agent *agent;
    struct plan *plan;        /* the run owns it, unless it is kept */
    const Wire__Run *request; /* it must last until the deferred steps have been executed */

    size_t next_segment;
    struct progress deferred; /* of the deferred steps, which nobody times or watches */
};

/* Executes the steps that are not deferred, waits for them, and stores their outputs. The outputs
 * of deferred steps are only promised. It keeps the agent's progress up to date, and what it adds
 * to `done` is in the arena `answer`. */
bool run_execute(struct run *run, const struct communicators *communicators, struct arena *answer,
                 Wire__Done *done, struct error *error);
/* Executes the deferred steps, and stores those of their outputs that are still promised. After a
 * failure, another call goes on from the same step. */
bool run_execute_deferred(struct run *run, struct error *error);

/* Releases the buffers, so after a failure the device must have recovered first. */
void run_end(struct run *run);
/* Ends the run, and leaves its buffers to a device that will never recover. */
void run_abandon(struct run *run);

#endif
