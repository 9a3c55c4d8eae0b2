file(GLOB client_sources CONFIGURE_DEPENDS library/*.c)
add_library(tshard_objects OBJECT ${client_sources})
target_include_directories(tshard_objects PUBLIC include)
target_link_libraries(tshard_objects PUBLIC tshard_proto)

add_library(tshard SHARED $<TARGET_OBJECTS:tshard_objects>)
target_include_directories(tshard PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(tshard PRIVATE tshard_proto)
target_link_options(tshard PRIVATE -Wl,--no-undefined -Wl,--exclude-libs,ALL)
set_target_properties(tshard PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

# One object whose inner names are local, so that they cannot clash with a service's own.
set(merged ${CMAKE_CURRENT_BINARY_DIR}/tshard.o)
add_custom_command(OUTPUT ${merged} COMMAND_EXPAND_LISTS
  DEPENDS tshard_objects $<TARGET_OBJECTS:tshard_objects> tshard_proto tshard_base
  COMMAND ${CMAKE_LINKER} -r -o ${merged} $<TARGET_OBJECTS:tshard_objects>
          $<TARGET_FILE:tshard_proto> $<TARGET_FILE:tshard_base>
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${merged})
add_library(tshard_static STATIC ${merged})
target_include_directories(tshard_static PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
# Once installed, by name: the paths of the host that built it may not be those of its user.
target_link_libraries(tshard_static INTERFACE
  "$<BUILD_INTERFACE:${ZMQ_LINK_LIBRARIES};${PROTOBUF_C_LINK_LIBRARIES};${JANSSON_LINK_LIBRARIES}>"
  "$<INSTALL_INTERFACE:-lzmq;-lprotobuf-c;-ljansson>" -pthread m)
set_target_properties(tshard_static PROPERTIES
  OUTPUT_NAME tshard EXPORT_NAME static LINKER_LANGUAGE C)

add_executable(tshard-example-linear examples/linear.c)
target_link_libraries(tshard-example-linear PRIVATE tshard)

add_subdirectory(ctl)
