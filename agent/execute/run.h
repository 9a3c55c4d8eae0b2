/* One run of a plan, and its buffers. agent/execute/steps.c does the steps. For the executor's
 * thread. */
#ifndef AGENT_EXECUTE_RUN_H
#define AGENT_EXECUTE_RUN_H

#include "agent/execute/communicators.h"

struct run {
    struct agent *agent;
    const struct communicators *communicators;
    /* These four are the caller's. After run_execute(), only run_finish() needs the first two. */
    const Wire__Run *request;
    const Wire__Plan *plan;
    struct arena *answer; /* for what goes into `done` */
    Wire__Done *done;

    struct arena arena;
    struct slot *slots; /* one for each of the plan's buffers */
    size_t slot_count;
    struct files *files;
    int64_t lap_start;
    size_t next_deferred; /* the step that run_finish() goes on from */
    /* Reused from step to step. */
    struct transfer *transfers;
    size_t transfer_room;
    int64_t emitted_bytes;
};

enum use {
    USE_READ,
    USE_WRITE
};

struct run *run_create(struct agent *agent, const struct communicators *communicators,
                       const Wire__Run *request, struct arena *answer, Wire__Done *done);
/* Runs the steps that are not deferred, waits for them, and stores their outputs. The outputs of
 * the others are promised. Keeps agent->step up to date. */
bool run_execute(struct run *run, const Wire__Plan *plan, struct error *error);
/* Runs the deferred steps, and stores those of their outputs that are still promised. */
bool run_finish(struct run *run, struct error *error);
/* Releases the buffers, so after a failure the device must have recovered. */
void run_destroy(struct run *run);
/* Leaves the buffers to a device that will never recover. */
void run_abandon(struct run *run);

/* Checks a view against its buffer, which comes into being if this is its first use. */
bool run_operand(struct run *run, const Wire__View *view, enum use use, struct operand *operand,
                 struct error *error);

#endif
