/* Measures how fast a group computes and communicates, with an ordinary program. */
#ifndef DAEMON_PLANNER_COST_RATES_H
#define DAEMON_PLANNER_COST_RATES_H

#include "daemon/planner/plan/plan.h"

/* Gives the text of the program whose profile shows the group's rates. */
const char *rates_program(struct arena *arena, const struct group *group);
/* `profiles` has one Done for each of the plan's ranks. */
void rates_from_profile(const struct plan *plan, Wire__Done *const *profiles, Wire__Rates *rates);
/* Gives typical rates, for a group that cannot be measured. */
void rates_assume(const struct group *group, Wire__Rates *rates);

#endif
