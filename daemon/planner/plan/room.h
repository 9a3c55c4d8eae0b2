/* Gives layouts their placements: by the rules that were written, or by `auto`, which goes by the
 * room that is left on each rank. */
#ifndef DAEMON_PLANNER_PLAN_ROOM_H
#define DAEMON_PLANNER_PLAN_ROOM_H

#include "daemon/planner/plan/planner_state.h"

/* Sets layout->placement, and gives false if the rules do not suit it. The rules must last as long
 * as the planner, unchanged. NULL stands for `auto`. */
bool layout_place(struct planner *planner, struct layout *layout, const struct rules *rules);
/* Replicates a small tensor. Splits another evenly or, if that would not fit, by free memory. */
const struct placement *placement_auto(struct planner *planner, const struct layout *layout);
/* Places many tensors of one group. If they are a tight fit together, even small ones are split. */
void layouts_place_auto(struct planner *planner, struct layout **layouts, size_t count);
/* Has later `auto` placements reckon with this tensor. */
void layout_promise(struct planner *planner, const struct layout *layout);

/* Applies one rule, which must suit the layout, to its whole group. */
const struct placement *placement_by_rule(struct planner *planner, const struct layout *layout,
                                          struct rule rule);
const struct placement *placement_replicated(struct planner *planner, const struct layout *layout);
/* Gives the first dim that splits about evenly, since its chunks are the longest runs in a file. */
int dim_to_split(const struct shape *shape, int members);
/* Adds an output with this layout to the plan. */
void layout_add_output(struct planner *planner, struct layout layout);

#endif
