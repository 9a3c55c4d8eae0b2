# What is installed, and how the programs behave as services. ./trial does more, on request.
set(checks works searches)
if(TARGET tshard_cuda_standin)
  list(APPEND checks gpus)
endif()
# Nobody ships a sanitized build, and these run little of its code.
if(NOT TSHARD_SANITIZE)
  list(APPEND checks units library symbols manuals client packages)
endif()
foreach(check ${checks})
  add_test(NAME install.${check}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_install ${check} ${PROJECT_BINARY_DIR})
  set_tests_properties(install.${check} PROPERTIES SKIP_RETURN_CODE 77 RESOURCE_LOCK install
    TIMEOUT 600 ENVIRONMENT CC=${CMAKE_C_COMPILER})
endforeach()

# These build on the harness in ../ctl.
set(variables TSHARD_TEST_BUILD=${PROJECT_BINARY_DIR} PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR}/../ctl)
foreach(name notify completion)
  add_test(NAME install.${name} COMMAND ${CTL_TEST_PYTHON} -B -m unittest -v test_${name}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(install.${name} PROPERTIES TIMEOUT 600 ENVIRONMENT "${variables}")
endforeach()
