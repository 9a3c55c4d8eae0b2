/* The steps from which layers are built, for the table in steps.c. */
#ifndef AGENT_EXECUTE_STEPS_LAYER_H
#define AGENT_EXECUTE_STEPS_LAYER_H

#include "agent/execute/run.h"

bool step_formula(struct run *run, const Wire__Step *step, struct error *error);
bool step_take(struct run *run, const Wire__Step *step, struct error *error);
bool step_spread(struct run *run, const Wire__Step *step, struct error *error);
bool step_select(struct run *run, const Wire__Step *step, struct error *error);
bool step_bounds(struct run *run, const Wire__Step *step, struct error *error);

#endif
