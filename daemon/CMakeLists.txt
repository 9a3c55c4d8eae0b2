add_subdirectory(planner)

file(GLOB_RECURSE cluster_sources CONFIGURE_DEPENDS cluster/*.c)
add_library(tshard_cluster STATIC ${cluster_sources})
target_link_libraries(tshard_cluster PUBLIC tshard_planner)

pkg_check_modules(DAEMON_LIBRARIES REQUIRED IMPORTED_TARGET libuv sqlite3 libmicrohttpd)
file(GLOB server_sources CONFIGURE_DEPENDS server/*.c)
add_executable(tshardd ${server_sources})
target_link_libraries(tshardd PRIVATE tshard_cluster tshard_service PkgConfig::DAEMON_LIBRARIES)
# argp finds the version by this symbol, so it must not be hidden.
set_target_properties(tshardd PROPERTIES C_VISIBILITY_PRESET default)
