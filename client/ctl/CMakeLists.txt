pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)

# The parts that need no cluster, which the tests also link.
add_library(tshardctl_parts STATIC findings.c json.c narrow.c sample.c terminal.c)
target_link_libraries(tshardctl_parts PUBLIC tshard tshard_base PkgConfig::JANSSON)

add_executable(tshardctl
  bench.c checkpoint.c command.c describe.c dev.c dev_plan.c doctor.c explain.c folds.c grid.c group.c
  janitor.c job.c keygen.c main.c node.c overview.c program.c results.c session.c status.c submit.c table.c
  tensor.c transfer.c values.c workload.c)
target_link_libraries(tshardctl PRIVATE tshardctl_parts tshard_proto)
# It finds libtshard where that is installed, and where it is built.
file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(tshardctl PROPERTIES INSTALL_RPATH "$ORIGIN/${to_libraries};$ORIGIN/../lib")
