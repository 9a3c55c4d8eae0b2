# Planted misuses of ZeroMQ and UCX, which the sanitizers must report in spite of ../*.supp. Every
# build has the targets, so that clang-tidy knows their flags, but only a sanitizer's builds them.
pkg_check_modules(ZMQ REQUIRED IMPORTED_TARGET libzmq)
pkg_check_modules(UCX IMPORTED_TARGET ucx)
pkg_check_modules(UCT IMPORTED_TARGET ucx-uct)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

add_library(zeromq_contracts STATIC EXCLUDE_FROM_ALL zeromq.c)
target_link_libraries(zeromq_contracts PUBLIC PkgConfig::ZMQ)
# GNU ld also wraps the calls that it sees in libtshard.so, and refuses to bind those to hidden names.
set_target_properties(zeromq_contracts PROPERTIES C_VISIBILITY_PRESET default)
file(STRINGS zeromq.c wrapped REGEX "^WRAP\\(")
list(TRANSFORM wrapped REPLACE "WRAP\\(([a-z_]+).*" "-Wl,--wrap=\\1")
target_link_libraries(zeromq_contracts INTERFACE ${wrapped})
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS zeromq.c)

add_executable(planted_races EXCLUDE_FROM_ALL races.c)
target_link_libraries(planted_races PRIVATE tshard_proto)
if(UCX_FOUND AND UCT_FOUND)
  add_executable(planted_leaks EXCLUDE_FROM_ALL leaks.c)
  # It takes the agent's options for the sanitizer from the file that has module_load().
  target_link_libraries(planted_leaks PRIVATE -Wl,--undefined=module_load
    tshard_module PkgConfig::ZMQ PkgConfig::UCX PkgConfig::UCT Threads::Threads)
endif()

# add_planted(PROGRAM CASE PATTERN) passes if the program's output matches.
function(add_planted program case pattern)
  set_target_properties(${program} PROPERTIES EXCLUDE_FROM_ALL OFF)
  add_test(NAME sanitizers.${case} COMMAND ${program} ${case})
  set_tests_properties(sanitizers.${case} PROPERTIES
    PASS_REGULAR_EXPRESSION "${pattern}" TIMEOUT 120 ENVIRONMENT "UCX_MEM_EVENTS=n")
endfunction()

if(TSHARD_SANITIZE MATCHES thread)
  target_link_libraries(tshard_proto INTERFACE zeromq_contracts)
  add_planted(planted_races shared_socket "data race.*send_in_turn.*share_socket")
  add_planted(planted_races lent_buffer "data race.*end_loan.*global 'lent'")
  add_planted(planted_races release_function "data race.*count_release.*global 'releases'")
  add_planted(planted_races right_use "^released 1\n$")
elseif(TSHARD_SANITIZE MATCHES address AND TARGET planted_leaks)
  add_planted(planted_leaks zeromq_message "Direct leak.*leak_message")
  add_planted(planted_leaks uct_list "Direct leak.*uct_query_components")
  add_planted(planted_leaks ucx_worker "leak of.*connect_workers")
  add_planted(planted_leaks dead_peer "the peer is gone\n")
  set_tests_properties(sanitizers.dead_peer PROPERTIES FAIL_REGULAR_EXPRESSION Sanitizer)
endif()
