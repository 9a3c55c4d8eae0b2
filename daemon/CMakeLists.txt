add_library(tshard_planner STATIC
  planner/auto.c planner/builder.c planner/emit.c planner/evaluate.c planner/exchange.c
  planner/explain.c planner/lexer.c planner/load.c planner/lower.c planner/names.c planner/ops.c
  planner/ops_arithmetic.c planner/ops_cat.c planner/ops_collective.c planner/ops_constructor.c
  planner/ops_matmul.c planner/ops_placement.c planner/ops_shape.c planner/parser.c
  planner/program.c planner/rates.c planner/reshard.c planner/save.c planner/slabs.c
  planner/split.c planner/tensor.c)
target_link_libraries(tshard_planner PUBLIC tshard_proto)
