# Only tests/bench/run builds these, as the target bench-programs. tests/run needs no MPI.
add_custom_target(bench-programs)

# tshard_bench_program(NAME LIBRARY...) builds build/tests/bin/bench-NAME from NAME.c.
function(tshard_bench_program name)
  add_executable(bench-${name} EXCLUDE_FROM_ALL ${name}.c)
  target_link_libraries(bench-${name} PRIVATE bench_side ${ARGN})
  set_target_properties(bench-${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  add_dependencies(bench-programs bench-${name})
endfunction()

pkg_check_modules(ZMQ REQUIRED IMPORTED_TARGET libzmq)
pkg_check_modules(OPEN_MPI IMPORTED_TARGET ompi-c)

add_library(bench_side STATIC EXCLUDE_FROM_ALL side.c)
target_link_libraries(bench_side PUBLIC tshard_base)

tshard_bench_program(agents tshard_proto)
tshard_bench_program(bulk PkgConfig::ZMQ)
tshard_bench_program(jobs tshard)
tshard_bench_program(pread Threads::Threads)
tshard_bench_program(relay PkgConfig::ZMQ)
if(DNNL_LIBRARY)
  tshard_bench_program(onednn ${DNNL_LIBRARY})
  target_include_directories(bench-onednn SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
endif()
if(OPEN_MPI_FOUND)
  tshard_bench_program(mpi PkgConfig::OPEN_MPI Threads::Threads)
endif()
