/* The steps of a plan. Each is checked against what agent/backend.h calls given, so a fault in
 * the planner is an ERROR_PROTOCOL and never a stray write on the device. */
#ifndef AGENT_EXECUTE_STEPS_H
#define AGENT_EXECUTE_STEPS_H

#include "agent/execute/run.h"

bool step_execute(struct run *run, const Wire__Step *step, struct error *error);

#endif
