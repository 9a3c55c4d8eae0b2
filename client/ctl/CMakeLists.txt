# All but main(), so that tests can link it.
file(GLOB ctl_sources CONFIGURE_DEPENDS */*.c)
add_library(tshardctl_parts STATIC ${ctl_sources})
target_link_libraries(tshardctl_parts PUBLIC tshard tshard_proto)

add_executable(tshardctl main.c)
target_link_libraries(tshardctl PRIVATE tshardctl_parts)
# It finds libtshard where that is installed, and where it is built.
file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(tshardctl PROPERTIES INSTALL_RPATH "$ORIGIN/${to_libraries};$ORIGIN/../lib")
