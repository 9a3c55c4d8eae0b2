pkg_check_modules(ZMQ REQUIRED IMPORTED_TARGET libzmq)
pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET libprotobuf-c)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
find_program(PROTOC protoc REQUIRED)
find_path(UTHASH_INCLUDE_DIR uthash.h REQUIRED)

set(schemas common.proto plan.proto checkpoint.proto control.proto client.proto data.proto
  envelope.proto state.proto)
set(generated_dir ${PROJECT_BINARY_DIR}/generated)
list(TRANSFORM schemas REPLACE "(.*)\\.proto" "${generated_dir}/\\1.pb-c.c" OUTPUT_VARIABLE generated)
file(MAKE_DIRECTORY ${generated_dir})
list(TRANSFORM generated REPLACE "\\.c$" ".h" OUTPUT_VARIABLE generated_headers)
add_custom_command(OUTPUT ${generated} ${generated_headers} DEPENDS ${schemas}
  COMMAND ${PROTOC} --c_out=${generated_dir} ${schemas}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})

# The part with no third-party dependency, which is all that the back-end modules need.
add_library(tshard_base STATIC arena.c box.c dtype.c error.c host.c log.c placement.c
  placement_text.c stacks.c units.c utf8.c view.c)
target_include_directories(tshard_base PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(tshard_base PUBLIC m)

add_library(tshard_proto STATIC ${generated}
  dial.c flags.c guard.c keys.c npy.c output.c parcel.c safetensors.c wire.c)
target_include_directories(tshard_proto SYSTEM PUBLIC ${generated_dir} ${UTHASH_INCLUDE_DIR})
target_link_libraries(tshard_proto PUBLIC
  tshard_base PkgConfig::ZMQ PkgConfig::PROTOBUF_C PkgConfig::JANSSON Threads::Threads)

if(NOT TSHARD_CLIENT_ONLY)
  pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET libsystemd)
  add_library(tshard_service STATIC startup.c watchdog.c)
  target_link_libraries(tshard_service PUBLIC tshard_base PkgConfig::SYSTEMD)
endif()
