/* An agent's file work, as agent/base/errands.c and agent/control/tasks.c do it, and a disk that
 * gets stuck. */
#ifndef TESTS_SIMULATION_MODEL_ERRANDS_H
#define TESTS_SIMULATION_MODEL_ERRANDS_H

#include "tests/simulation/model/world.h"

/* For an agent that starts. */
void errands_reset(const struct agent *agent);
/* Takes a Run with a task, or an Abandon. False for any other message. */
bool errands_receive(struct agent *agent, const Wire__ToAgent *message);
void errands_abandon_all(struct agent *agent);
/* Carries out the oldest task whose file answers. False if there is none, or the disk is stuck. */
bool errands_work(struct agent *agent);
/* Whether the agent's present run must wait at this step. */
bool errands_block(const struct agent *agent, const Wire__Step *step);
void errands_list_stalls(const struct agent *agent, Wire__Heartbeat *heartbeat);

bool errands_are_stuck(const struct agent *agent);
/* Returns whether the agent's disk is stuck with a call under way. */
bool errands_hold_up_a_call(const struct agent *agent);
/* Every file call of the agent blocks from now on, or all that were blocked return. */
void errands_set_stuck(const struct agent *agent, bool stuck);
/* For when no other fault is left: requires that a job which needs no disk ends while the disks are
 * still stuck, and then frees them. */
void errands_heal(void);

#endif
