add_library(tshard_planner STATIC
  planner/auto.c planner/builder.c planner/channel.c planner/emit.c planner/evaluate.c
  planner/exchange.c planner/explain.c planner/lexer.c planner/load.c planner/lower.c
  planner/names.c planner/ops.c
  planner/ops_arithmetic.c planner/ops_cat.c planner/ops_collective.c planner/ops_constructor.c
  planner/ops_matmul.c planner/ops_placement.c planner/ops_shape.c planner/parser.c
  planner/program.c planner/rates.c planner/reshard.c planner/save.c planner/slabs.c
  planner/split.c planner/tensor.c)
target_link_libraries(tshard_planner PUBLIC tshard_proto)

add_library(tshard_cluster STATIC
  cluster/admit.c cluster/catalog.c cluster/cluster.c cluster/communicators.c cluster/groups.c
  cluster/jobs.c cluster/journal.c cluster/plans.c cluster/ranks.c cluster/report.c
  cluster/requests.c cluster/restore.c cluster/runs.c cluster/settle.c cluster/tokens.c
  cluster/work.c cluster/work_checkpoint.c cluster/work_program.c)
target_link_libraries(tshard_cluster PUBLIC tshard_planner)

pkg_check_modules(DAEMON_LIBRARIES REQUIRED IMPORTED_TARGET libuv sqlite3 libsystemd)
add_executable(tshardd server/access.c server/main.c server/server.c server/store.c
  server/writer.c)
target_link_libraries(tshardd PRIVATE tshard_cluster PkgConfig::DAEMON_LIBRARIES)
# argp finds the version by this symbol, so it must not be hidden.
set_target_properties(tshardd PROPERTIES C_VISIBILITY_PRESET default)
