/* The last pass fuses each rank's steps, and packs them into the plan. */
#ifndef DAEMON_PLANNER_FUSION_FINISH_H
#define DAEMON_PLANNER_FUSION_FINISH_H

#include "daemon/planner/steps/builder.h"

/* Destroys the builder and its planner. Gives NULL if that failed or `succeeded` is false. */
struct plan *builder_finish(struct builder *builder, bool succeeded);

#endif
