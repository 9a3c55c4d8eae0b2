/* Turns a rank's steps into the message that its agent runs. */
#ifndef DAEMON_PLANNER_STEPS_PACK_H
#define DAEMON_PLANNER_STEPS_PACK_H

#include "daemon/planner/steps/steps.h"

/* Packs the steps, releasing each buffer after its last use, and finds the most memory held at
 * once. The result lives in `kept`, and the caller sets its `rank`. */
struct rank_plan steps_pack(struct arena *scratch, struct arena *kept,
                            const struct rank_builder *rank, Wire__File **files, size_t file_count);

#endif
