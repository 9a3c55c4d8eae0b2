install(TARGETS tshardd tshard-agent tshardctl tshard tshard_static)
install(FILES ${PROJECT_SOURCE_DIR}/client/include/tshard.h TYPE INCLUDE)
# The agent looks in lib/tshard beside its own bin, whatever the system calls its library folder.
foreach(module tshard_cpu tshard_cuda)
  if(TARGET ${module})
    install(TARGETS ${module} DESTINATION lib/tshard)
  endif()
endforeach()

set(unit_dir lib/systemd/system)
install(FILES systemd/cpu.conf DESTINATION ${unit_dir}/tshard-agent@cpu.service.d)
install(FILES systemd/tshard.conf DESTINATION lib/sysusers.d)
install(FILES systemd/tshardd.env systemd/agent.env DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)

# Filled in as it is installed, because only then is `cmake --install --prefix` known.
function(install_template template destination)
  cmake_path(GET template STEM LAST_ONLY name)
  set(filled ${CMAKE_CURRENT_BINARY_DIR}/${name})
  install(CODE "
    get_filename_component(prefix \"\${CMAKE_INSTALL_PREFIX}/\" ABSOLUTE)
    get_filename_component(bin_dir \"${CMAKE_INSTALL_BINDIR}\" ABSOLUTE BASE_DIR \"\${prefix}\")
    get_filename_component(lib_dir \"${CMAKE_INSTALL_LIBDIR}\" ABSOLUTE BASE_DIR \"\${prefix}\")
    get_filename_component(include_dir \"${CMAKE_INSTALL_INCLUDEDIR}\" ABSOLUTE BASE_DIR \"\${prefix}\")
    set(version ${PROJECT_VERSION})
    configure_file(\"${CMAKE_CURRENT_SOURCE_DIR}/${template}\" \"${filled}\" @ONLY)")
  install(FILES ${filled} DESTINATION ${destination})
endfunction()

install_template(systemd/tshardd.service.in ${unit_dir})
install_template(systemd/tshard-agent@.service.in ${unit_dir})
install_template(tshard.pc.in ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
