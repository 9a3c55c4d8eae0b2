# Each test_NAME.c is one suite, on the libraries that need no running cluster.
file(GLOB suites CONFIGURE_DEPENDS test_*.c)
foreach(suite ${suites})
  string(REGEX REPLACE ".*/test_(.*)\\.c" "\\1" name ${suite})
  tshard_test_program(${name} SOURCES ${suite} LIBRARIES tshard_proto)
  add_test(NAME unit.${name} COMMAND test_${name})
endforeach()

add_subdirectory(agent)
add_subdirectory(planner)
add_subdirectory(server)
