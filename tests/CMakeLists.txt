pkg_check_modules(CHECK REQUIRED IMPORTED_TARGET check)

add_library(tshard_suite STATIC suite.c)
target_include_directories(tshard_suite PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(tshard_suite PUBLIC tshard_base PkgConfig::CHECK m)

# tshard_test_program(NAME SOURCES ... LIBRARIES ...) builds build/tests/bin/test_NAME.
function(tshard_test_program name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(test_${name} ${ARG_SOURCES})
  target_link_libraries(test_${name} PRIVATE ${ARG_LIBRARIES} tshard_suite)
  set_target_properties(test_${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endfunction()

# The system's Python has the NumPy of its packages. Without one these fail, but the build works.
find_program(TSHARD_TEST_PYTHON python3 HINTS /usr/bin)
set(python_variables PYTHONPATH=${PROJECT_SOURCE_DIR}/client/python OPENBLAS_NUM_THREADS=1
  TSHARD_LIBRARY=${PROJECT_BINARY_DIR}/lib/libtshard.so)
# The interpreter has no sanitizer, and never frees all. python/support.py takes these two
# variables away again, so that the servers keep their leak checks.
if(TSHARD_SANITIZE MATCHES "(a)ddress|(t)hread")
  execute_process(
    COMMAND ${CMAKE_C_COMPILER} -print-file-name=lib${CMAKE_MATCH_1}${CMAKE_MATCH_2}san.so
    OUTPUT_VARIABLE runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
  list(APPEND python_variables LD_PRELOAD=${runtime} ASAN_OPTIONS=detect_leaks=0)
endif()

# tshard_python_test(NAME MODULE [VARIABLE=VALUE...]) runs a unittest module that imports tshard.
function(tshard_python_test name module)
  add_test(NAME ${name} COMMAND ${TSHARD_TEST_PYTHON} -B -m unittest -v ${module}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests)
  set_tests_properties(${name} PROPERTIES TIMEOUT 900 ENVIRONMENT "${python_variables};${ARGN}"
    FAIL_REGULAR_EXPRESSION "(ERROR|WARNING): [A-Za-z]+Sanitizer;runtime error: ")
endfunction()

add_subdirectory(unit)
add_subdirectory(gpu)
# A first run starts the tests in this order. The longest come early, so that none ends up alone.
add_subdirectory(ops)
add_subdirectory(simulation)
add_subdirectory(docs)
add_subdirectory(backend)
add_subdirectory(cluster)
add_subdirectory(python)
add_subdirectory(fuzz)
add_subdirectory(sanitizers)
add_subdirectory(layers)
add_subdirectory(bench/programs)
