pkg_check_modules(CHECK REQUIRED IMPORTED_TARGET check)

add_library(tshard_suite STATIC suite.c)
target_include_directories(tshard_suite PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(tshard_suite PUBLIC PkgConfig::CHECK m)

# tshard_test_program(NAME SOURCES ... LIBRARIES ...) builds build/tests/bin/test_NAME.
function(tshard_test_program name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(test_${name} ${ARG_SOURCES})
  target_link_libraries(test_${name} PRIVATE ${ARG_LIBRARIES} tshard_suite)
  set_target_properties(test_${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endfunction()

add_subdirectory(unit)
add_subdirectory(gpu)
add_subdirectory(backend)
add_subdirectory(cluster)
add_subdirectory(simulation)
add_subdirectory(fuzz)
