add_library(tshard_module STATIC base/module.c)
target_link_libraries(tshard_module PUBLIC tshard_base ${CMAKE_DL_LIBS})

pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

# All but main(), so that tests can link it.
file(GLOB agent_sources CONFIGURE_DEPENDS base/*.c data/*.c checkpoint/*.c execute/*.c control/*.c)
list(FILTER agent_sources EXCLUDE REGEX "/module\\.c$")
add_library(tshard_agent STATIC ${agent_sources})
target_link_libraries(tshard_agent PUBLIC tshard_proto tshard_service PkgConfig::XXHASH)

add_executable(tshard-agent main.c)
target_link_libraries(tshard-agent PRIVATE tshard_agent tshard_module)

# tshard_backend_module(TARGET NAME FOLDER SOURCES...) builds FOLDER/tshard-NAME.so.
function(tshard_backend_module target name folder)
  add_library(${target} MODULE ${ARGN})
  target_link_libraries(${target} PRIVATE tshard_base Threads::Threads)
  set_target_properties(${target} PROPERTIES
    PREFIX "" OUTPUT_NAME tshard-${name} LIBRARY_OUTPUT_DIRECTORY ${folder})
endfunction()

add_subdirectory(cpu)
add_subdirectory(cuda)
