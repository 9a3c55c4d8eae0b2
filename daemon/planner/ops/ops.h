/* Each file NAME.c in the folders here defines one table of ops, NAME_ops. The build lists the
 * tables, so a new op, or a new file of them, needs no change to any other file. */
#ifndef DAEMON_PLANNER_OPS_OPS_H
#define DAEMON_PLANNER_OPS_OPS_H

#include "daemon/planner/graph/op.h"

extern const struct op *const all_ops[];

#endif
