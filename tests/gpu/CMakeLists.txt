if(NOT TARGET tshard_cuda)
  return()
endif()

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/standin/CMakeLists.txt)
  add_subdirectory(standin)
endif()
