/* A model agent's deferred steps. Like the real ones they write over the donor's own bytes, so a
 * value that is overwritten too early shows in the audits and the results. */
#ifndef TESTS_SIMULATION_MODEL_UPDATES_H
#define TESTS_SIMULATION_MODEL_UPDATES_H

#include "tests/simulation/model/world.h"

/* Drops the agent's update if it has been undone, and finishes it if it has been committed or
 * `is_needed`. The agent must be between runs. */
void update_settle(struct agent *agent, bool is_needed);

#endif
