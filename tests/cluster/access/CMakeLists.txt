# Keys and roles on the loopback interface, the data folders, two hosts in network namespaces, and
# starts that fail.
# These build on the harness in ../ctl.
set(variables TSHARD_TEST_BUILD=${PROJECT_BINARY_DIR} PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR}/../ctl)
foreach(name keys guards paths hosts startup)
  add_test(NAME access.${name} COMMAND ${CTL_TEST_PYTHON} -B -m unittest -v test_${name}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(access.${name} PROPERTIES TIMEOUT 600 ENVIRONMENT "${variables}")
endforeach()
set_tests_properties(access.hosts PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED access.hosts")
