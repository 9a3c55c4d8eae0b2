foreach(name values calls waiting layout examples)
  tshard_python_test(python.${name} python.test_${name} CC=${CMAKE_C_COMPILER})
endforeach()
