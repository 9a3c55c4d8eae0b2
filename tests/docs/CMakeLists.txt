tshard_python_test(docs "docs.test_pages;docs.test_blocks" CC=${CMAKE_C_COMPILER}
  TSHARD_SANITIZE=${TSHARD_SANITIZE})
