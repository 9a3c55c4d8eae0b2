# tshardctl as its users meet it, and the parts of it that a healthy cluster cannot exercise.
tshard_test_program(ctl_parts SOURCES test_parts.c LIBRARIES tshardctl_parts)
add_test(NAME ctl.parts COMMAND test_ctl_parts)

# The system's Python has the NumPy of its packages. Without one these fail, but the build works.
find_program(CTL_TEST_PYTHON python3 HINTS /usr/bin)
set(names usage dev values jobs catalog health nodes status trace metrics host syncing)
if(TARGET tshard_cuda_standin)
  list(APPEND names standin)
else()
  add_test(NAME ctl.standin COMMAND sh -c "echo 'SKIPPED ctl.standin: no CUDA toolkit'")
  set_tests_properties(ctl.standin PROPERTIES SKIP_REGULAR_EXPRESSION SKIPPED)
endif()
foreach(name ${names})
  add_test(NAME ctl.${name} COMMAND ${CTL_TEST_PYTHON} -B -m unittest -v test_${name}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(ctl.${name} PROPERTIES
    TIMEOUT 300 ENVIRONMENT "TSHARD_TEST_BUILD=${PROJECT_BINARY_DIR}")
endforeach()
