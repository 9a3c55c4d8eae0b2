pkg_check_modules(ZMQ REQUIRED IMPORTED_TARGET libzmq)
pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET libprotobuf-c)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
find_program(PROTOC protoc REQUIRED)
find_path(UTHASH_INCLUDE_DIR uthash.h REQUIRED)

file(GLOB schema_paths CONFIGURE_DEPENDS wire/*.proto)
list(TRANSFORM schema_paths REPLACE ".*/" "" OUTPUT_VARIABLE schemas)
set(generated_dir ${PROJECT_BINARY_DIR}/generated)
list(TRANSFORM schemas REPLACE "(.*)\\.proto" "${generated_dir}/\\1.pb-c.c" OUTPUT_VARIABLE generated)
file(MAKE_DIRECTORY ${generated_dir})
list(TRANSFORM generated REPLACE "\\.c$" ".h" OUTPUT_VARIABLE generated_headers)
add_custom_command(OUTPUT ${generated} ${generated_headers} DEPENDS ${schema_paths}
  COMMAND ${PROTOC} --c_out=${generated_dir} ${schemas}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/wire)

# The part with no third-party dependency, which is all that the back-end modules need.
file(GLOB base_sources CONFIGURE_DEPENDS base/*.c tensor/*.c)
add_library(tshard_base STATIC ${base_sources} process/host.c process/stacks.c)
target_include_directories(tshard_base PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(tshard_base PUBLIC m)

file(GLOB proto_sources CONFIGURE_DEPENDS format/*.c wire/*.c)
add_library(tshard_proto STATIC ${generated} ${proto_sources} process/flags.c process/output.c)
target_include_directories(tshard_proto SYSTEM PUBLIC ${generated_dir} ${UTHASH_INCLUDE_DIR})
target_link_libraries(tshard_proto PUBLIC
  tshard_base PkgConfig::ZMQ PkgConfig::PROTOBUF_C PkgConfig::JANSSON Threads::Threads)

if(NOT TSHARD_CLIENT_ONLY)
  pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET libsystemd)
  add_library(tshard_service STATIC process/startup.c process/watchdog.c)
  target_link_libraries(tshard_service PUBLIC tshard_base PkgConfig::SYSTEMD)
endif()
