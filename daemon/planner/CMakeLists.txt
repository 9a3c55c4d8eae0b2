# Lists the table of each file of ops, as ops/ops.h says.
file(GLOB tables CONFIGURE_DEPENDS ops/*/*.c)
list(TRANSFORM tables REPLACE ".*/(.*)\\.c$" "\\1_ops")
list(JOIN tables "[], " declared)
list(JOIN tables ", " listed)
file(CONFIGURE OUTPUT all_ops.c @ONLY CONTENT [[
#include "daemon/planner/ops/ops.h"
extern const struct op @declared@[];
const struct op *const all_ops[] = {@listed@, NULL};
]])

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(tshard_planner STATIC ${sources} ${CMAKE_CURRENT_BINARY_DIR}/all_ops.c)
target_link_libraries(tshard_planner PUBLIC tshard_proto)
