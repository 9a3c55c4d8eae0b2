# CPack runs this on the packages' files, to add what `cmake --install` must leave alone: /etc.
cmake_policy(VERSION 3.22)

function(stage package source destination)
  if(package IN_LIST CPACK_COMPONENTS_ALL)
    configure_file(${CMAKE_CURRENT_LIST_DIR}/${source}
      ${CPACK_TEMPORARY_DIRECTORY}/${package}/${destination} COPYONLY NO_SOURCE_PERMISSIONS)
  endif()
endfunction()

stage(tshardd ../systemd/tshardd.env etc/tshard/tshardd.env)
stage(tshard-agent ../systemd/agent.env etc/tshard/agent.env)
stage(tshard-agent needrestart.conf etc/needrestart/conf.d/tshard-agent.conf)
stage(tshardd needrestart.conf etc/needrestart/conf.d/tshardd.conf)

file(GLOB pages ${CPACK_TEMPORARY_DIRECTORY}/*/usr/share/man/*/*)
execute_process(COMMAND gzip -9n ${pages} COMMAND_ERROR_IS_FATAL ANY)
