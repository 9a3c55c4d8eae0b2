# What a release wrote must open whole. `record` made format-1/ with commit 4932d2b.
set(variables TSHARD_TEST_BUILD=${PROJECT_BINARY_DIR}
  PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR}/../ctl:${CMAKE_CURRENT_SOURCE_DIR}/../access)
add_test(NAME released.formats COMMAND ${CTL_TEST_PYTHON} -B -m unittest -v test_formats
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(released.formats PROPERTIES TIMEOUT 300 ENVIRONMENT "${variables}")
