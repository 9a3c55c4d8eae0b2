/* An agent's calls to its disk, which may get stuck. The real agent makes each on an errand. */
#ifndef TESTS_SIMULATION_MODEL_ERRANDS_H
#define TESTS_SIMULATION_MODEL_ERRANDS_H

#include "tests/simulation/model/world.h"

/* Forgets the errands of an agent that is starting again. */
void errands_reset(const struct agent *agent);
/* Takes a Run that has a task, or an Abandon. Returns false for any other message. */
bool errands_receive(struct agent *agent, const Wire__ToAgent *message);
void errands_abandon_all(struct agent *agent);
/* Carries out the oldest task whose file answers. Returns false if there is none, or the disk is
 * stuck. */
bool errands_work(struct agent *agent);
/* Returns whether the agent's present run must wait for the disk at this step. */
bool errands_block(const struct agent *agent, const Wire__Step *step);
void errands_list_stalls(const struct agent *agent, Wire__Heartbeat *heartbeat);

bool errands_are_stuck(const struct agent *agent);
/* Returns whether the agent's disk is stuck with a call under way. */
bool errands_hold_up_a_call(const struct agent *agent);
/* Has every file call of the agent block, or lets all that were blocked return. */
void errands_set_stuck(const struct agent *agent, bool stuck);
/* Requires that a job which needs no disk ends while the disks are still stuck, and then frees the
 * disks. No other fault may be left. */
void errands_heal(void);

#endif
