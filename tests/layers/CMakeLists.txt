add_test(NAME layers
  COMMAND ${TSHARD_TEST_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/check.py --build ${PROJECT_BINARY_DIR})
add_test(NAME layers.planted COMMAND ${TSHARD_TEST_PYTHON} -B -m unittest -v layers.test_check
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests)
set_tests_properties(layers.planted PROPERTIES ENVIRONMENT CC=${CMAKE_C_COMPILER})
