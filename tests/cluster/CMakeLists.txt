# Suites that start real daemons and agents. support/cluster.h lists the variables that steer them.
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
add_library(tshard_cluster_support STATIC support/array.c support/calls.c support/checkpoint.c
  support/cluster.c support/faults.c support/fixture.c support/folders.c support/layout.c
  support/loan.c support/raw.c support/reference.c support/upgrader.c support/usage.c)
target_link_libraries(tshard_cluster_support PUBLIC
  tshard tshard_proto tshard_suite PkgConfig::JANSSON)
add_executable(cluster_keeper support/keeper.c support/folders.c)
target_include_directories(cluster_keeper PRIVATE ${PROJECT_SOURCE_DIR})
set_target_properties(cluster_keeper PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
add_dependencies(tshard_cluster_support cluster_keeper)

set(cpu_variables TSHARD_TEST_BACKEND=cpu)
set(standin_variables
  TSHARD_TEST_BACKEND=cuda TSHARD_MODULE_DIR=${PROJECT_BINARY_DIR}/tests/standin)

# add_cluster_suites(GLOB BACKENDS ... [LABEL L]) adds each test_NAME.c as cluster.BACKEND.NAME.
function(add_cluster_suites glob)
  cmake_parse_arguments(ARG "" "LABEL" "BACKENDS" ${ARGN})
  file(GLOB suites CONFIGURE_DEPENDS ${glob})
  foreach(suite ${suites})
    string(REGEX REPLACE ".*/test_(.*)\\.c" "\\1" name ${suite})
    tshard_test_program(cluster_${name} SOURCES ${suite} LIBRARIES tshard_cluster_support)
    foreach(backend ${ARG_BACKENDS})
      set(test cluster.${backend}.${name})
      if(backend STREQUAL "cpu" OR TARGET tshard_cuda_standin)
        add_test(NAME ${test} COMMAND test_cluster_${name})
        set_tests_properties(${test} PROPERTIES
          ENVIRONMENT "${${backend}_variables}" LABELS "${ARG_LABEL}")
      endif()
    endforeach()
  endforeach()
endfunction()

add_cluster_suites(test_*.c BACKENDS cpu standin)
pkg_check_modules(SQLITE REQUIRED IMPORTED_TARGET sqlite3)
target_link_libraries(test_cluster_state PRIVATE PkgConfig::SQLITE)
target_link_libraries(test_cluster_chaos PRIVATE Threads::Threads)
# The stand-in adds nothing to it but time.
add_cluster_suites(soak/test_*.c BACKENDS cpu)
tshard_test_program(recovery_timing SOURCES recovery_timing.c LIBRARIES tshard_cluster_support)
add_cluster_suites(standin/test_*.c BACKENDS standin)
add_cluster_suites(slow/test_*.c BACKENDS cpu standin LABEL slow)
# Two of these at once would need twice the memory.
get_directory_property(huge TESTS)
list(FILTER huge INCLUDE REGEX huge)
set_tests_properties(${huge} PROPERTIES RUN_SERIAL ON)

if(NOT TARGET tshard_cuda_standin)
  add_test(NAME cluster.standin COMMAND sh -c "echo 'SKIPPED cluster.standin: no CUDA toolkit'")
  set_tests_properties(cluster.standin PROPERTIES SKIP_REGULAR_EXPRESSION SKIPPED)
endif()

add_subdirectory(ctl)
add_subdirectory(access)
add_subdirectory(released)
add_subdirectory(install)
add_subdirectory(stuck)
