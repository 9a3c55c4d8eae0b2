# One program holds every back end to agent/backend.h. A new primitive is a file and a row of main.c.
tshard_test_program(backend
  SOURCES main.c harness.c launch.c number.c product.c ranks.c recipe.c tensor.c
          test_memory.c test_copy.c test_reduce.c test_gemm.c test_fill.c
          test_formula.c test_folding.c test_indexing.c test_select.c
          test_transfer.c test_failure.c test_cpu.c test_cpu_products.c test_pull.c
  LIBRARIES tshard_module Threads::Threads)

if(TARGET tshard_cpu)
  set(cpu TSHARD_TEST_BACKEND=cpu TSHARD_MODULE_DIR=${PROJECT_BINARY_DIR}/lib/tshard)
  add_test(NAME backend.cpu COMMAND test_backend)
  set_tests_properties(backend.cpu PROPERTIES ENVIRONMENT "${cpu}")
  # The loops for processors without AVX2, which are also those of other architectures.
  add_test(NAME backend.cpu-baseline COMMAND test_backend)
  set_tests_properties(backend.cpu-baseline PROPERTIES ENVIRONMENT
    "${cpu};ONEDNN_MAX_CPU_ISA=SSE41;CK_INCLUDE_TAGS=local")
endif()

if(TARGET tshard_cuda_standin)
  add_test(NAME backend.standin COMMAND test_backend)
  set_tests_properties(backend.standin PROPERTIES ENVIRONMENT
    "TSHARD_TEST_BACKEND=cuda;TSHARD_MODULE_DIR=${PROJECT_BINARY_DIR}/tests/standin")
endif()
