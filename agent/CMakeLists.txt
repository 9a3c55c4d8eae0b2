add_library(tshard_module STATIC module.c)
target_link_libraries(tshard_module PUBLIC tshard_base ${CMAKE_DL_LIBS})

# tshard_backend_module(TARGET NAME FOLDER SOURCES...) builds FOLDER/tshard-NAME.so.
function(tshard_backend_module target name folder)
  add_library(${target} MODULE ${ARGN})
  target_link_libraries(${target} PRIVATE tshard_base Threads::Threads)
  set_target_properties(${target} PROPERTIES
    PREFIX "" OUTPUT_NAME tshard-${name} LIBRARY_OUTPUT_DIRECTORY ${folder})
endfunction()

add_subdirectory(cpu)
add_subdirectory(cuda)
