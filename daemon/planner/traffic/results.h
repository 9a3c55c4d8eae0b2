/* Hands tensors to the client: small ones with each rank's report, and others as outputs. */
#ifndef DAEMON_PLANNER_TRAFFIC_RESULTS_H
#define DAEMON_PLANNER_TRAFFIC_RESULTS_H

#include "daemon/planner/traffic/placed.h"

/* Gives the layout to which a partial result is reduced, with each element on one member. */
struct layout layout_for_client(struct planner *planner, const struct layout *partial);
/* Adds the whole tensors, which are not partial, to the plan's results. If `member` is not -1, it
 * adds what that member holds of each instead. */
void emit_results(struct builder *builder, struct placed *const *tensors, const char *const *names,
                  size_t count, int member);

#endif
