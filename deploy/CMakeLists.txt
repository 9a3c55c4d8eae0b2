# What is installed. Each component is the Debian package of its name.

# Filled in as it is installed, because only then is `cmake --install --prefix` known.
function(install_template component type template destination)
  cmake_path(GET template STEM LAST_ONLY name)
  set(filled ${CMAKE_CURRENT_BINARY_DIR}/${name})
  install(CODE "
    get_filename_component(prefix \"\${CMAKE_INSTALL_PREFIX}/\" ABSOLUTE)
    get_filename_component(bin_dir \"${CMAKE_INSTALL_BINDIR}\" ABSOLUTE BASE_DIR \"\${prefix}\")
    get_filename_component(lib_dir \"${CMAKE_INSTALL_LIBDIR}\" ABSOLUTE BASE_DIR \"\${prefix}\")
    get_filename_component(include_dir \"${CMAKE_INSTALL_INCLUDEDIR}\" ABSOLUTE BASE_DIR \"\${prefix}\")
    set(version ${PROJECT_VERSION})
    configure_file(\"${CMAKE_CURRENT_SOURCE_DIR}/${template}\" \"${filled}\" @ONLY)"
    COMPONENT ${component})
  install(${type} ${filled} DESTINATION ${destination} COMPONENT ${component})
endfunction()

# Unless a binary is built with the search path that it is installed with, CMake pads the path with
# empty entries, and the loader takes those for the working folder.
function(build_as_installed)
  set_target_properties(${ARGN} PROPERTIES
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
endfunction()

# install_manual(COMPONENT NAME SECTION SOURCE) makes the page from a program or from the header.
file(GLOB manual_tools CONFIGURE_DEPENDS manual/*)
function(install_manual component name section source)
  set(page ${CMAKE_CURRENT_BINARY_DIR}/${name}.${section})
  add_custom_command(OUTPUT ${page} DEPENDS ${source} ${manual_tools} VERBATIM
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/manual/write ${page} ${PROJECT_VERSION} ${source})
  add_custom_target(manual_${name} ALL DEPENDS ${page})
  install(FILES ${page} DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section} COMPONENT ${component})
endfunction()

function(install_program name section)
  build_as_installed(${name})
  install(TARGETS ${name} COMPONENT ${name})
  install_manual(${name} ${name} ${section} $<TARGET_FILE:${name}>)
  install(FILES completion.bash RENAME ${name} COMPONENT ${name}
    DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
endfunction()

set(unit_dir lib/systemd/system)
function(install_service name unit settings)
  install_program(${name} 8)
  install_template(${name} FILES systemd/${unit}.service.in ${unit_dir})
  # A host may have either service alone, so each brings the user.
  install(FILES systemd/sysusers.conf RENAME ${name}.conf DESTINATION lib/sysusers.d
    COMPONENT ${name})
  install(FILES systemd/${settings} DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/${name}/examples
    COMPONENT ${name})
endfunction()

set(library libtshard${PROJECT_VERSION_MAJOR})
set(header ${PROJECT_SOURCE_DIR}/client/include/tshard.h)
build_as_installed(tshard)
install(TARGETS tshard tshard_static EXPORT tshard
  LIBRARY COMPONENT ${library} NAMELINK_COMPONENT libtshard-dev
  ARCHIVE COMPONENT libtshard-dev
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES ${header} TYPE INCLUDE COMPONENT libtshard-dev)
install_template(libtshard-dev FILES tshard.pc.in ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install_manual(libtshard-dev libtshard 3 ${header})
install(FILES ${PROJECT_SOURCE_DIR}/client/examples/linear.c COMPONENT libtshard-dev
  DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/libtshard-dev/examples)

include(CMakePackageConfigHelpers)
set(cmake_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tshard)
write_basic_package_version_file(tshardConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT tshard FILE tshardConfig.cmake NAMESPACE tshard:: DESTINATION ${cmake_dir}
  COMPONENT libtshard-dev)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tshardConfigVersion.cmake DESTINATION ${cmake_dir}
  COMPONENT libtshard-dev)

install_program(tshardctl 1)

if(NOT TSHARD_CLIENT_ONLY)
  install_service(tshardd tshardd tshardd.env)
  install(FILES alerts.yml DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/tshardd/examples
    COMPONENT tshardd)
  install_service(tshard-agent tshard-agent@ agent.env)
  install(FILES systemd/cpu.conf DESTINATION ${unit_dir}/tshard-agent@cpu.service.d
    COMPONENT tshard-agent)
  install_template(tshard-agent PROGRAMS systemd/tshard-enable-gpus.in ${CMAKE_INSTALL_BINDIR})
endif()
# The agent looks in lib/tshard beside its own bin, whatever the system calls its library folder.
foreach(backend cpu cuda)
  if(TARGET tshard_${backend})
    build_as_installed(tshard_${backend})
    install(TARGETS tshard_${backend} DESTINATION lib/tshard COMPONENT tshard-agent-${backend})
  endif()
endforeach()

include(debian/packages.cmake)
